use super::{APP, apply, logs, planned, runs};
use crate::kit::{github::Delivery, prelude::*, server::Launch};

/// A server that is soon taken for dead. The price is that a very slow machine may take a live one for dead too.
fn mortal<'a>(world: &'a World, role: &'static str) -> Launch<'a> {
    world.server().role(role).env("TERRACE_LEASE_SECONDS", 4)
}

#[track_caller]
fn applying(repo: &Repo, gate: &Gate) -> Pull {
    let pull = planned(repo, layer(APP, "v2").with(gate.in_apply()));
    BOB.approves(&pull);
    gate.wait_arrivals(1);
    pull.wait_status(APP, "applying");
    pull
}

#[test]
fn the_plan_of_a_silent_worker_is_made_again_and_outlasts_its_return() {
    let world = World::create();
    world.server().role("web").start();
    let silent = mortal(&world, "worker").start();
    let gate = world.gate("plan");
    let pull = ALICE.opens(&world.deployed(layer(APP, "v1")), layer(APP, "v2").with(gate.in_plan()));
    gate.wait_arrivals(1);
    world.settle();

    silent.freeze();
    gate.open();
    mortal(&world, "worker").start();
    pull.wait_status(APP, "needs approval");
    let saved = world.database.rows("SELECT md5(sealed), attempt FROM plans JOIN runs ON id = run_id");
    silent.thaw();
    wait_until("the late plan to end", || silent.descendants().is_empty());
    silent.stop();

    assert_eq!(saved[0]["attempt"], 2);
    assert_eq!(world.database.rows("SELECT md5(sealed), attempt FROM plans JOIN runs ON id = run_id"), saved);
    apply(&pull);
}

#[test]
fn the_apply_of_a_silent_worker_is_interrupted_until_its_result_arrives() {
    let world = World::create();
    world.server().role("web").start();
    let silent = mortal(&world, "worker").start();
    let gate = world.gate("apply");
    let pull = applying(&world.deployed(layer(APP, "v1")), &gate);
    world.settle();

    silent.freeze();
    mortal(&world, "worker").start();
    pull.wait_status(APP, "interrupted");
    pull.wait_message("force-unlock");
    gate.open();
    world.wait_value(APP, "v2");
    silent.thaw();

    pull.wait_status(APP, "applied");
    assert_eq!((gate.arrivals(), world.applies(APP)), (1, 1));
}

#[test]
fn an_outage_of_the_database_that_outlasts_every_lease_interrupts_nothing() {
    let world = World::with_own_cluster();
    let servers = [mortal(&world, "all").start(), mortal(&world, "worker").start()];
    let gate = world.gate("apply");
    let pull = applying(&world.deployed(layer(APP, "v1")), &gate);

    world.database.cluster.stop();
    let stopped = std::time::Instant::now();
    wait_until("every lease to run out", || stopped.elapsed().as_secs() > 4);
    world.database.cluster.start();
    for server in &servers {
        wait_until("the lease to be renewed", || server.log().matches("holds its lease").count() > 1);
    }
    world.database.cluster.stop();
    gate.open();
    world.wait_value(APP, "v2");
    world.database.cluster.start();

    pull.wait_status(APP, "applied");
    assert!(!pull.repo.published().contains("interrupted"));
    wait_until("the state backup", || world.database.count("SELECT count(*) FROM backups") == 1);
}

#[test]
fn a_worker_that_is_told_to_stop_hands_its_plan_back_and_reports_its_apply() {
    let world = World::create();
    let leaving = world.server().env("TERRACE_LEASE_SECONDS", 3600).start();
    let repo = world.deployed(layer(APP, "v1") + layer("net", "v1"));
    let (in_plan, in_apply) = (world.gate("plan"), world.gate("apply"));
    let applied = applying(&repo, &in_apply);
    let waiting = DAVE.opens(&repo, layer("net", "v2").with(in_plan.in_plan()));
    in_plan.wait_arrivals(1);

    leaving.terminate();
    let queued = "SELECT count(*) FROM runs WHERE layer = 'net' AND state = 'queued'";
    wait_until("the plan to be handed back", || world.database.count(queued) == 1);
    in_plan.open();
    in_apply.open();
    assert!(leaving.wait_exit().success());
    assert_eq!(applied.status(APP), "applied");
    assert_eq!(world.database.count(queued), 1);

    world.server().start();
    waiting.wait_status("net", "needs approval");
}

#[test]
fn a_worker_with_an_empty_cache_waits_for_github_instead_of_failing_the_plan() {
    let world = World::create();
    let first = world.server().start();
    let gate = world.gate("plan");
    let pull = ALICE.opens(&world.deployed(layer(APP, "v1")), layer(APP, "v2").with(gate.in_plan()));
    gate.wait_arrivals(1);
    first.terminate();
    wait_until("the plan to be handed back", || world.plans(APP) == 0);
    gate.open();
    first.wait_exit();

    world.github.fail(r"\.git/", usize::MAX, Fault::Refuse(503));
    let second = world.server().start();
    wait_until("the plan to be put off twice", || second.log().matches("a run is put off").count() > 1);
    world.github.recover();

    pull.wait_status(APP, "needs approval");
}

#[test]
fn a_lost_delivery_is_found_behind_a_full_page_of_others_and_handled_once() {
    let world = World::create();
    let server = world.server().start();
    let pull = planned(&world.deployed(layer(APP, "v1")), layer(APP, "v2"));
    world.settle();
    server.stop();

    let lost = world.github.holding(|| drop(BOB.says(&pull, "terrace help")));
    world.github.lose(lost.iter().chain(&lost).cloned());
    world.github.lose((0..120).map(|_| Delivery::new("ping", serde_json::json!({}))));
    server.restart();
    wait_until("the answer", || !pull.messages().is_empty());
    world.github.deliver(lost);
    world.settle();

    assert_eq!(pull.messages().len(), 1);
}

#[test]
fn a_delivery_from_before_a_renaming_does_not_bring_the_old_name_back() {
    let world = World::create();
    let repo = world.deployed(layer(APP, "v1"));
    let late = world.github.holding(|| drop(ALICE.pushes_to(&repo, "idea", layer(APP, "v2"))));
    let named = |name| world.database.count(&format!("SELECT count(*) FROM repos WHERE full_name = '{name}'")) == 1;
    repo.look(|repository| repository.full_name = "acme/platform".into());
    ALICE.pushes_to(&repo, "another", layer(APP, "v3"));
    wait_until("the new name", || named("acme/platform"));

    world.github.deliver(late);
    world.settle();

    assert!(named("acme/platform"));
}

#[test]
fn a_saved_plan_that_is_gone_or_belongs_to_another_run_is_made_again() {
    let world = World::create();
    let repo = world.deployed(layer(APP, "v1") + layer("net", "v1"));
    let pull = planned(&repo, layer(APP, "v2") + layer("net", "v2"));
    pull.wait_status("net", "needs approval");
    let net = "SELECT id FROM runs WHERE layer = 'net'";
    let swap = format!(
        "UPDATE plans SET sealed = (SELECT sealed FROM plans WHERE run_id IN ({net}));
         DELETE FROM plans WHERE run_id IN ({net})"
    );
    world.database.execute(&swap).unwrap();

    apply(&pull);

    pull.wait_status("net", "applied");
    assert_eq!([APP, "net"].map(|name| (world.plans(name), world.applies(name))), [(2, 1); 2]);
}

#[test]
fn a_log_is_stored_while_its_run_goes_on_whatever_bytes_it_holds() {
    let world = World::create();
    let gate = world.gate("apply");
    let command = format!(r"printf 'half\000way %s\n' $((6*7)); curl --silent --noproxy '*' {}; exit 1", gate.url());
    let pull = planned(&world.deployed(layer(APP, "v1")), layer(APP, "v2").with(runs(&command)));

    BOB.approves(&pull);
    wait_until("the log to show the line", || logs(&world).contains("way 42"));
    gate.open();

    pull.wait_status(APP, "apply failed");
    assert_eq!(logs(&world).matches("way 42").count(), 2, "once as it was printed, and once in the error");
}
