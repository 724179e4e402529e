//! Runners and servers that stop, die or lose each other.

use super::*;

#[test]
fn a_silent_runners_plan_is_made_again_and_its_late_result_thrown_away() {
    let world = World::create();
    let server = server(&world, "", "").start();
    let silent = runner(&world, server.url(), "silent").spawn();
    let gate = world.gate("plan");
    let pull = ALICE.opens(&world.deployed(layer(APP, "v1")), layer(APP, "v2").with(gate.in_plan()));
    gate.wait_arrivals(1);

    silent.freeze();
    gate.open();
    runner(&world, server.url(), "heir").spawn();
    pull.wait_status(APP, "needs approval");
    let stored = world.database.rows("SELECT attempt, ended_at FROM runs");
    silent.thaw();
    silent.stop();

    assert_eq!(
        (world.database.rows("SELECT attempt, ended_at FROM runs"), &stored[0]["attempt"]),
        (stored.clone(), &2.into())
    );
}

#[test]
fn the_apply_of_a_runner_that_dies_is_interrupted_and_not_retried() {
    let world = World::create();
    let server = server(&world, "", "").start();
    let doomed = runner(&world, server.url(), "doomed").spawn();
    let pull = applying(&world, &world.gate("apply"));

    doomed.kill();
    world.backend.unlock(APP);
    runner(&world, server.url(), "heir").spawn();

    pull.wait_status(APP, "interrupted");
    world.settle();
    assert_eq!(who(&world, "LOCK", APP), ["doomed"]);
}

#[test]
fn a_runner_that_is_cut_off_delivers_its_result_log_and_backup_later() {
    let world = World::create();
    let ingress = Ingress::before(&server(&world, "", "").start(), usize::MAX);
    runner(&world, ingress.url(), "runner").spawn();
    let gate = world.gate("apply");
    let pull = applying(&world, &gate);

    ingress.set_cut(true);
    pull.wait_status(APP, "interrupted");
    gate.open();
    world.wait_value(APP, "v2");
    ingress.set_cut(false);

    pull.wait_status(APP, "applied");
    wait_backups(&world, 1);
    assert_eq!(world.database.count("SELECT count(*) FROM logs WHERE text LIKE '%Apply complete%'"), 1);
}

#[test]
fn a_cancel_finds_an_apply_after_the_server_has_restarted() {
    let world = World::create();
    let server = server(&world, "", "").env("TERRACE_LEASE_SECONDS", 60).start();
    runner(&world, server.url(), "runner").spawn();
    let pull = applying(&world, &world.gate("apply"));

    server.restart();
    BOB.commands(&pull, "terrace cancel");

    pull.wait_status(APP, "cancelled");
    wait_backups(&world, 1);
    assert_eq!(world.backend.lock_id(APP), None);
}

#[test]
fn a_cancel_finds_an_apply_that_was_given_up_as_interrupted() {
    let world = World::create();
    let ingress = Ingress::before(&server(&world, "", "").start(), usize::MAX);
    runner(&world, ingress.url(), "runner").spawn();
    let pull = applying(&world, &world.gate("apply"));
    ingress.set_cut(true);
    pull.wait_status(APP, "interrupted");

    BOB.commands(&pull, "terrace cancel");
    ingress.set_cut(false);

    pull.wait_status(APP, "cancelled");
    assert_eq!(world.backend.lock_id(APP), None);
}

#[test]
fn sigterm_hands_a_runners_plan_back_and_lets_its_apply_finish() {
    let world = World::create();
    let server = server(&world, "", "").start();
    let leaving = runner(&world, server.url(), "leaving").spawn();
    let (in_apply, in_plan, db) = (world.gate("apply"), world.gate("plan"), "envs/prod/db");
    let pull = applying(&world, &in_apply);
    let other = DAVE.opens(&pull.repo, layer(db, "v1").with(in_plan.in_plan()));
    other.wait_status(db, "planning");
    in_plan.wait_arrivals(1);

    leaving.terminate();
    other.wait_status(db, "queued");
    assert_eq!((leaving.exit_status(), pull.status(APP).as_str()), (None, "applying"));
    // The engine takes no notice of an interrupt while it reads a state.
    in_plan.open();
    in_apply.open();

    assert!(leaving.wait_exit().success());
    pull.wait_status(APP, "applied");
}

#[test]
fn a_plan_that_a_proxy_finds_too_large_fails_and_says_so() {
    let world = World::create();
    let ingress = Ingress::before(&server(&world, "", "").start(), 100_000);
    runner(&world, ingress.url(), "runner").spawn();
    let mut noise = vec![0; 200_000];
    fastrand::Rng::with_seed(1).fill(&mut noise);

    let pull =
        ALICE.opens(&world.deployed(layer(APP, "v1")), layer(APP, "v2") + file(&format!("{APP}/noise.bin"), noise));

    pull.wait_showing(APP, "failed", "too large for the server, or for a proxy");
}
