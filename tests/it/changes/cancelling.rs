//! Stopping what is under way.

use super::*;
use crate::kit::server::Process;

#[test]
fn cancelling_an_apply_leaves_no_process_and_no_state_lock_and_ends_later_requests() {
    let world = World::create();
    let gate = world.gate("apply");
    let pull = applying_the_first(&world, &gate);
    let running = world.servers()[0].descendants();
    assert!(running.iter().any(|process| process.name == "curl"));

    ALICE.commands(&pull, "terrace cancel");

    pull.wait_status(FIRST, "cancelled");
    wait_until("its processes to end", || running.iter().all(|process| Process::read(process.pid).is_none()));
    assert_eq!(world.backend.lock_id(FIRST), None);
    gate.open();
    ALICE.commands(&pull, &format!("terrace plan {FIRST}"));
    pull.wait_status(FIRST, "needs approval");
    BOB.commands(&pull, &format!("approve {FIRST}"));
    assert_shows(&world, &pull, [(FIRST, "applied"), (SECOND, "ready")]);
}

#[test]
fn cancelling_stops_only_this_changes_runs() {
    let world = World::create();
    let gate = world.gate("plan");
    let repo = live(&world, &[APP], []);
    let [mine, theirs] = ["v2", "v3"].map(|value| ALICE.opens(&repo, layer(APP, value).with(gate.in_plan())));
    gate.wait_arrivals(2);

    ALICE.commands(&mine, "terrace cancel");
    wait_until("the cancellation", || mine.rows().get(APP).is_some_and(|row| row.status != "planning"));
    gate.open();

    assert_shows(&world, &theirs, [(APP, "needs approval")]);
    assert_shows(&world, &mine, [(APP, "cancelled")]);
    mine.wait_check(PLAN, "cancelled");
}

/// A worker with one place, which another pull request's plan takes up until the gate opens.
fn approved_while_the_worker_is_busy(world: &World) -> (Pull, Gate) {
    world.server().env("TERRACE_CONCURRENCY", 1).start();
    let gate = world.gate("busy");
    let pull = proposed(world, &[APP], []);
    DAVE.opens(&pull.repo, layer(DB, "v1").with(gate.in_plan()));
    gate.wait_arrivals(1);
    BOB.approves(&pull);
    wait_until("the apply to be queued", || {
        world.database.count("SELECT count(*) FROM runs WHERE kind = 'apply'") == 1
    });
    (pull, gate)
}

#[test]
fn a_denial_stops_an_apply_that_is_still_queued() {
    let world = World::create();
    let (pull, gate) = approved_while_the_worker_is_busy(&world);

    ERIN.commands(&pull, "deny");
    gate.open();

    assert_shows(&world, &pull, [(APP, "blocked")]);
    assert_live(&world, APP, "v1", 0);
    ERIN.approves(&pull);
    assert_live(&world, APP, "v2", 1);
}

#[test]
fn closing_stops_an_apply_that_is_still_queued_and_needs_no_way_back() {
    let world = World::create();
    let (pull, gate) = approved_while_the_worker_is_busy(&world);

    ALICE.closes(&pull);
    world.wait_deliveries_taken_in();
    gate.open();

    assert_live(&world, APP, "v1", 0);
    assert!(pull.repo.issues("").is_empty());
}

#[test]
fn closing_stops_a_plan_and_ends_its_checks() {
    let world = World::create();
    let gate = world.gate("plan");
    let pull = ALICE.opens(&live(&world, &[APP], []), layer(APP, "v2").with(gate.in_plan()));
    gate.wait_arrivals(1);
    pull.wait_check(PLAN, "in_progress");

    ALICE.closes(&pull);

    for name in [PLAN, APPLY] {
        let conclusion = wait_for("the check to end", || pull.check(name)?.conclusion);
        assert_ne!(conclusion, "success");
    }
    gate.open();
    world.settle();
    assert!(!["queued", "planning"].contains(&pull.status(APP).as_str()));
}

#[test]
fn a_plan_that_passes_its_timeout_is_failed_and_says_so() {
    let world = World::create();
    let gate = world.gate("plan");
    let repo = world.repo(rules(["{match: prod, timeout: 2s}"]));

    let pull = ALICE.opens(&repo, layer(APP, "v1").with(gate.in_plan()));

    pull.wait_check(PLAN, "failure");
    assert_eq!(pull.status(APP), "failed");
    assert_holds(&pull.summary(), "timeout");
}

#[test]
fn a_cancelled_layer_that_is_merged_is_not_left_in_silence() {
    let world = World::create();
    let gate = world.gate("plan");
    let pull = ALICE.opens(&live(&world, &[APP], []), layer(APP, "v2").with(gate.in_plan()));
    gate.wait_arrivals(1);
    ALICE.commands(&pull, "terrace cancel");
    gate.open();
    assert_shows(&world, &pull, [(APP, "cancelled")]);

    BOB.merges(&pull);

    assert!(!mentions(&pull.wait_message(APP)).is_empty());
    assert_live(&world, APP, "v1", 0);
}

#[test]
fn cancelling_ends_the_request_of_a_merge_that_waits_for_the_rules_to_be_repaired() {
    let world = World::create();
    let pull = proposed(&world, &[APP], []);
    DAVE.pushes_to(&pull.repo, "main", file(".terrace.yml", "rules: ["));
    world.settle();
    BOB.merges(&pull);
    world.settle();

    ALICE.commands(&pull, "terrace cancel");
    DAVE.pushes_to(&pull.repo, "main", removed(".terrace.yml"));

    assert_shows(&world, &pull, [(APP, "ready")]);
    assert_live(&world, APP, "v1", 0);
}
