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
