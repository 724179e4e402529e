//! Layers that read the outputs of one that was applied.

use super::*;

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
fn outputs_that_a_cancelled_apply_wrote_reach_a_reader_that_was_applied_before() {
    let world = World::create();
    let gate = world.gate("apply");
    let repo = live(&world, &["a"], hcl::reader("b", "a"));
    let pull = planned(&world, ALICE.opens(&repo, file("b/one.tf", hcl::resource("one", "1"))));
    BOB.approves(&pull);
    assert_shows(&world, &pull, [("b", "applied")]);
    let after_the_output = gate.in_apply().replacen("{\n", "{\n  depends_on = [terraform_data.main]\n\n", 1);
    ALICE.pushes(&pull, layer("a", "v2").with(after_the_output));
    pull.wait_status("a", "needs approval");
    BOB.commands(&pull, "approve a");
    gate.wait_arrivals(1);

    ALICE.commands(&pull, "terrace cancel");

    assert_shows(&world, &pull, [("a", "cancelled"), ("b", "waiting")]);
}

#[test]
fn the_readers_of_an_apply_that_ends_while_the_rules_are_broken_are_planned_after_the_repair() {
    let world = World::create();
    let gate = world.gate("apply");
    let repo = live(&world, &["a"], hcl::reader("b", "a"));
    let pull = planned(&world, ALICE.opens(&repo, layer("a", "v2").with(gate.in_apply())));
    BOB.merges(&pull);
    gate.wait_arrivals(1);
    DAVE.pushes_to(&repo, "main", file(".terrace.yml", "rules: ["));
    repo.wait_issue(".terrace.yml");
    gate.open();
    assert_shows(&world, &pull, [("a", "applied")]);

    DAVE.pushes_to(&repo, "main", removed(".terrace.yml"));

    assert_shows(&world, &pull, [("a", "applied"), ("b", "needs approval")]);
}

/// A layer with an output of its own, which also keeps that of `upstream`.
fn watcher(dir: &str, upstream: &str, value: &str) -> Files {
    let seen = hcl::resource("seen", "data.terraform_remote_state.upstream.outputs.value");
    layer(dir, value).with(hcl::reads("upstream", upstream)).with(seen)
}

#[test]
fn a_reader_whose_writer_is_applied_meanwhile_in_the_same_pull_request_is_planned_again() {
    let world = World::create();
    let gate = world.gate("apply");
    let repo = live(&world, &["a"], hcl::reader("b", "a"));
    let pull = planned(&world, ALICE.opens(&repo, file("b/slow.tf", gate.in_apply())));
    BOB.approves(&pull);
    gate.wait_arrivals(1);
    ALICE.pushes(&pull, layer("a", "v2"));
    pull.wait_status("a", "needs approval");
    world.settle();
    BOB.commands(&pull, "approve a");
    pull.wait_status("a", "applied");

    gate.open();

    assert_shows(&world, &pull, [("a", "applied"), ("b", "needs approval")]);
    assert_ne!(pull.check(APPLY).unwrap().outcome(), "success");
}

#[test]
fn a_reader_on_another_branch_gets_an_issue_even_if_that_branch_lacks_the_writer() {
    let world = World::create();
    let repo = live(&world, &["a"], hcl::reader("b", "a") + rules(["{match: b, branch: production, approvals: 0}"]));
    DAVE.pushes_to(&repo, "production", removed("a/main.tf"));
    world.settle();

    BOB.merges(&planned(&world, ALICE.opens(&repo, layer("a", "v2"))));

    let issue = repo.wait_issue("Apply b");
    assert_shows(&world, &issue, [("b", "needs approval")]);
    BOB.approves(&issue);
    issue.wait_closed();
    assert_live(&world, "b", "v2", 1);
    assert_snapshot!(transcript(&world, &issue));
}

#[test]
fn readers_in_a_circle_are_applied_in_turn_until_each_has_seen_the_other() {
    let world = World::create();
    let repo = live(&world, &["a"], watcher("b", "a", "v1"));
    let pull = planned(&world, ALICE.opens(&repo, watcher("a", "b", "v2") + watcher("b", "a", "v2")));

    BOB.approves(&pull);
    assert_shows(&world, &pull, [("a", "applied"), ("b", "needs approval")]);
    BOB.approves(&pull);
    assert_shows(&world, &pull, [("a", "needs approval"), ("b", "applied")]);
    BOB.approves(&pull);

    assert_shows(&world, &pull, [("a", "applied"), ("b", "applied")]);
    pull.wait_check(APPLY, "success");
}

#[test]
fn a_circle_that_never_agrees_stops_applying_itself() {
    let world = World::create();
    let repo = live(&world, &["a"], hcl::reader("b", "a") + rules(["{match: '**', approvals: 0}"]));
    let ever_longer =
        hcl::root("a", "a", "\"${data.terraform_remote_state.b.outputs.value}+\"").with(hcl::reads("b", "b"));
    let pull = planned(&world, ALICE.opens(&repo, ever_longer));

    ALICE.merges(&pull);

    assert_shows(&world, &pull, [("a", "ready"), ("b", "applied")]);
    assert_eq!(world.applies("a"), 6);
}

#[test]
fn the_reader_of_an_abandoned_apply_is_left_alone_if_the_way_back_restores_the_outputs() {
    let world = World::create();
    let repo = live(&world, &["a"], hcl::reader("b", "a"));
    let pull = planned(&world, ALICE.opens(&repo, layer("a", "v2")));
    BOB.approves(&pull);
    assert_shows(&world, &pull, [("a", "applied"), ("b", "needs approval")]);
    ALICE.closes(&pull);
    let way_back = repo.wait_issue("Undo");
    assert_shows(&world, &way_back, [("a", "needs approval")]);

    BOB.approves(&way_back);

    way_back.wait_closed();
    assert_live(&world, "b", "v1", 0);
    assert_eq!(repo.issues("").len(), 1);
}

#[test]
fn a_reader_that_was_left_unapplied_moves_on_to_the_next_change_of_the_outputs() {
    let world = World::create();
    let repo = live(&world, &["a"], hcl::reader("b", "a"));
    let first = planned(&world, ALICE.opens(&repo, layer("a", "v2")));
    BOB.merges(&first);
    assert_shows(&world, &first, [("a", "applied"), ("b", "needs approval")]);

    let second = planned(&world, DAVE.opens(&repo, layer("a", "v3")));
    BOB.merges(&second);

    assert_shows(&world, &second, [("a", "applied"), ("b", "needs approval")]);
    assert_shows(&world, &first, [("a", "applied"), ("b", "superseded")]);
    assert_ne!(second.check(APPLY).unwrap().outcome(), "success");
    BOB.approves(&second);
    assert_live(&world, "b", "v3", 1);
}

#[test]
fn an_issue_that_only_a_reader_needs_is_named_after_the_reader() {
    let world = World::create();
    let repo = live(&world, &["base"], hcl::reader("reader", "base") + rules(["{match: base, approvals: 0}"]));

    ALICE.pushes_to(&repo, "main", layer("base", "v2"));

    assert_shows(&world, &repo.wait_issue("reader"), [("base", "applied"), ("reader", "needs approval")]);
}

#[test]
fn a_merged_circle_that_never_comes_to_rest_stops_and_is_not_green() {
    let world = World::create();
    let grows = |own, other| {
        hcl::root(own, own, "\"${try(data.terraform_remote_state.it.outputs.value, \"\")}x\"")
            .with(hcl::reads("it", other))
    };
    world.backend.put("right", "");
    let repo = world.deployed(grows("left", "right") + grows("right", "left") + rules(["{match: '**', approvals: 0}"]));
    let pull = planned(&world, ALICE.opens(&repo, file("left/more.tf", hcl::resource("more", "1"))));

    ALICE.merges(&pull);

    pull.wait_check(APPLY, "action_required");
    world.settle();
    assert_eq!(pull.check(APPLY).unwrap().outcome(), "action_required");
}

#[test]
fn a_reader_is_offered_again_when_its_writers_pull_request_is_reopened() {
    let world = World::create();
    let repo = live(&world, &["a"], hcl::reader("b", "a"));
    let pull = planned(&world, ALICE.opens(&repo, layer("a", "v2")));
    BOB.approves(&pull);
    assert_shows(&world, &pull, [("a", "applied"), ("b", "needs approval")]);
    ALICE.closes(&pull);
    world.settle();

    ALICE.reopens(&pull);

    assert_shows(&world, &pull, [("a", "no changes"), ("b", "needs approval")]);
    pull.wait_check(APPLY, "action_required");
    BOB.merges(&pull);
    assert_live(&world, "b", "v2", 1);
}
