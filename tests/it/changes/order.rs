//! Layers that come after others.

use super::*;

#[test]
fn a_request_extends_to_approved_predecessors_and_to_nothing_else() {
    let world = World::create();
    let pull = proposed(&world, &[FIRST, SECOND, STAGING], []);
    BOB.reviews(&pull, Verdict::Approved);

    ALICE.commands(&pull, &format!("terrace apply {SECOND}"));

    assert_shows(&world, &pull, [(FIRST, "applied"), (SECOND, "applied"), (STAGING, "ready")]);
    assert!(world.backend.requests("UNLOCK", FIRST)[0].at < world.backend.requests("LOCK", SECOND)[0].at);
    assert_eq!(pull.messages().len(), 1, "one batch of applies, one comment");
}

#[test]
fn a_request_outlasts_waiting_for_a_predecessor_that_is_approved_later() {
    let world = World::create();
    let pull = proposed(&world, &[FIRST, SECOND], owners("* @acme/sre\n20_service/ @acme/dev"));

    CAROL.commands(&pull, &format!("approve {SECOND}"));
    assert_shows(&world, &pull, [(FIRST, "needs approval"), (SECOND, "waiting")]);
    assert_live(&world, SECOND, "v1", 0);

    BOB.commands(&pull, &format!("approve {FIRST}"));
    assert_shows(&world, &pull, [(FIRST, "applied"), (SECOND, "applied")]);
}

#[test]
fn a_later_layer_whose_plan_changes_after_the_first_apply_needs_approval_again() {
    let world = World::create();
    let service = |value| layer(SECOND, value).with(hcl::reads("network", FIRST)).with(upstream());
    let repo = live(&world, &[FIRST], service("v1"));
    let pull = planned(&world, ALICE.opens(&repo, layer(FIRST, "v2") + service("v2")));

    BOB.approves(&pull);

    assert_shows(&world, &pull, [(FIRST, "applied"), (SECOND, "needs approval")]);
    assert_snapshot!(transcript(&world, &pull));
    BOB.approves(&pull);
    assert_live(&world, SECOND, "v2", 1);
}

fn upstream() -> String {
    hcl::resource("link", "data.terraform_remote_state.network.outputs.value")
}

#[test]
fn changed_outputs_travel_down_a_chain_of_readers_one_approval_at_a_time() {
    let world = World::create();
    let repo = live(&world, &["a"], hcl::reader("b", "a") + hcl::reader("c", "b"));
    let pull = planned(&world, ALICE.opens(&repo, layer("a", "v2")));

    BOB.approves(&pull);
    assert_shows(&world, &pull, [("a", "applied"), ("b", "needs approval")]);
    assert_ne!(pull.check(APPLY).unwrap().outcome(), "success");
    BOB.approves(&pull);
    assert_shows(&world, &pull, [("a", "applied"), ("b", "applied"), ("c", "needs approval")]);
    BOB.approves(&pull);

    assert_live(&world, "c", "v2", 1);
    pull.wait_check(APPLY, "success");
}

#[test]
fn a_reader_that_joins_after_the_merge_calls_its_owners() {
    let world = World::create();
    let repo = live(&world, &["a"], hcl::reader("b", "a") + owners("* @acme/sre\n/b/ @acme/dev"));
    let pull = planned(&world, ALICE.opens(&repo, layer("a", "v2")));

    BOB.merges(&pull);

    assert_shows(&world, &pull, [("a", "applied"), ("b", "needs approval")]);
    assert!(mentions(&pull.messages().join("\n")).contains(&"@acme/dev".to_owned()));
    CAROL.approves(&pull);
    assert_live(&world, "b", "v2", 1);
}

#[test]
fn a_reader_that_was_left_unapplied_at_the_merge_is_not_forgotten() {
    let world = World::create();
    let repo = live(&world, &["a"], hcl::reader("b", "a"));
    let pull = planned(&world, ALICE.opens(&repo, layer("a", "v2")));
    BOB.approves(&pull);
    assert_shows(&world, &pull, [("a", "applied"), ("b", "needs approval")]);

    ALICE.merges(&pull);

    assert_shows(&world, &pull, [("a", "applied"), ("b", "needs approval")]);
    BOB.approves(&pull);
    assert_live(&world, "b", "v2", 1);
}

#[test]
fn changed_outputs_reach_a_reader_that_another_pull_request_has_applied_once_that_is_merged() {
    let world = World::create();
    let repo = live(&world, &["a"], hcl::reader("b", "a"));
    let holder = planned(&world, DAVE.opens(&repo, file("b/cache.tf", hcl::resource("cache", "1"))));
    BOB.approves(&holder);
    assert_shows(&world, &holder, [("b", "applied")]);
    BOB.merges(&planned(&world, ALICE.opens(&repo, layer("a", "v2"))));
    assert_live(&world, "a", "v2", 1);

    DAVE.merges(&holder);

    assert_shows(&world, &holder, [("b", "needs approval")]);
    BOB.approves(&holder);
    assert_live(&world, "b", "v2", 2);
}

#[test]
fn a_reader_is_not_let_go_on_a_plan_that_another_apply_has_overtaken() {
    let world = World::create();
    let slow = world.gate("plan-of-the-reader");
    slow.open();
    let after_reading = format!("{}?${{data.terraform_remote_state.upstream.outputs.value}}", slow.url());
    let reader = hcl::reader("c", "b").with(hcl::reads("unused", "a")).with(hcl::remote_state("gate", &after_reading));
    let repo = live(&world, &["a", "b"], reader);
    let pull = planned(&world, ALICE.opens(&repo, layers(&["a", "b"], "v2")));
    let before = slow.arrivals();
    slow.hold();
    BOB.commands(&pull, "approve a");
    slow.wait_arrivals(before + 1);

    BOB.commands(&pull, "approve b");
    pull.wait_status("b", "applied");
    slow.open();

    assert_shows(&world, &pull, [("a", "applied"), ("b", "applied"), ("c", "needs approval")]);
}

#[test]
fn changed_outputs_reach_a_reader_that_another_change_is_applying() {
    let world = World::create();
    let gate = world.gate("apply");
    let repo = live(&world, &["a"], hcl::reader("b", "a"));
    let slow = planned(&world, DAVE.opens(&repo, file("b/slow.tf", gate.in_apply())));
    BOB.merges(&slow);
    gate.wait_arrivals(1);
    BOB.merges(&planned(&world, ALICE.opens(&repo, layer("a", "v2"))));
    assert_live(&world, "a", "v2", 1);

    gate.open();

    assert_shows(&world, &slow, [("b", "needs approval")]);
    BOB.approves(&slow);
    assert_live(&world, "b", "v2", 2);
}

#[test]
fn changed_outputs_reach_a_reader_that_a_later_change_has_taken_over_and_applied() {
    let world = World::create();
    let repo = live(&world, &["a"], hcl::reader("b", "a"));
    let first = planned(&world, ALICE.opens(&repo, layer("a", "v2") + file("b/one.tf", hcl::resource("one", "1"))));
    ALICE.merges(&first);
    world.settle();
    let later = planned(&world, DAVE.opens(&repo, file("b/two.tf", hcl::resource("two", "2"))));
    BOB.approves(&later);
    later.wait_status("b", "applied");
    DAVE.merges(&later);
    assert_shows(&world, &first, [("a", "needs approval"), ("b", "superseded")]);

    BOB.approves(&first);

    assert_shows(&world, &first, [("a", "applied"), ("b", "needs approval")]);
}

#[test]
fn outputs_that_a_failed_apply_wrote_reach_their_readers() {
    let world = World::create();
    let gate = world.gate("apply");
    gate.fail();
    let repo = live(&world, &["a"], hcl::reader("b", "a"));
    let pull = planned(&world, ALICE.opens(&repo, layer("a", "v2").with(gate.in_apply())));
    BOB.approves(&pull);
    pull.wait_status("a", "apply failed");
    world.settle();

    gate.open();
    ALICE.commands(&pull, "terrace plan a");
    pull.wait_status("a", "needs approval");
    BOB.commands(&pull, "approve a");

    assert_shows(&world, &pull, [("a", "applied"), ("b", "needs approval")]);
}

#[test]
fn invalid_code_is_failed_although_a_predecessor_is_still_to_be_applied() {
    let world = World::create();
    let repo = live(&world, &[FIRST, SECOND], []);

    let pull = ALICE.opens(&repo, layer(FIRST, "v2") + hcl::root(SECOND, SECOND, "var.undeclared"));

    assert_shows(&world, &pull, [(FIRST, "needs approval"), (SECOND, "failed")]);
    pull.wait_check(PLAN, "failure");
}

#[test]
fn a_layer_that_still_cannot_be_planned_after_its_predecessor_is_failed() {
    let world = World::create();
    let repo = live(&world, &[FIRST, SECOND], []);
    let missing = hcl::root(SECOND, SECOND, "data.terraform_remote_state.network.outputs.missing");
    let pull = planned(&world, ALICE.opens(&repo, layer(FIRST, "v2") + missing.with(hcl::reads("network", FIRST))));
    assert_shows(&world, &pull, [(FIRST, "needs approval"), (SECOND, "waiting")]);

    BOB.approves(&pull);

    assert_shows(&world, &pull, [(FIRST, "applied"), (SECOND, "failed")]);
    pull.wait_check(APPLY, "failure");
}

#[test]
fn order_holds_across_a_layer_in_between_that_the_change_does_not_touch() {
    let world = World::create();
    let gate = world.gate("apply");
    let repo = live(&world, &["a", "b", "c"], rules(["{match: b, after: [a]}", "{match: c, after: [b]}"]));
    let pull = planned(&world, ALICE.opens(&repo, layer("a", "v2").with(gate.in_apply()) + layer("c", "v2")));

    BOB.approves(&pull);
    gate.wait_arrivals(1);
    assert_shows(&world, &pull, [("a", "applying"), ("c", "waiting")]);
    gate.open();

    assert_shows(&world, &pull, [("a", "applied"), ("c", "applied")]);
}

#[test]
fn once_a_failed_predecessor_is_mended_the_layer_that_waited_goes_on() {
    let world = World::create();
    let gate = world.gate("apply");
    gate.fail();
    let repo = live(&world, &[FIRST, SECOND], []);
    let pull = planned(&world, ALICE.opens(&repo, layer(FIRST, "v2").with(gate.in_apply()) + layer(SECOND, "v2")));
    BOB.approves(&pull);
    assert_shows(&world, &pull, [(FIRST, "apply failed"), (SECOND, "waiting")]);

    ALICE.pushes(&pull, layer(FIRST, "v3"));
    pull.wait_showing(FIRST, "needs approval", "v3");
    BOB.commands(&pull, &format!("approve {FIRST}"));

    assert_shows(&world, &pull, [(FIRST, "applied"), (SECOND, "applied")]);
}

#[test]
fn a_layer_with_no_backend_holds_up_no_other() {
    let world = World::create();
    let repo = live(&world, &[SECOND], []);
    let stateless =
        file(&format!("{FIRST}/main.tf"), format!("provider \"null\" {{}}\n\n{}", hcl::resource("main", "1")));
    let pull = planned(&world, ALICE.opens(&repo, stateless + layer(SECOND, "v2")));

    BOB.approves(&pull);

    assert_shows(&world, &pull, [(FIRST, "blocked"), (SECOND, "applied")]);
}
