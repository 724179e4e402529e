//! Processes whose `TERRACE_CONFIG` files differ.

use std::time::Instant;

use super::{APP, apply, planned};
use crate::kit::{prelude::*, server::Launch};

const ONE_APPROVAL: &str = "rules: [{ approvals: 1 }]";
const TWO_APPROVALS: &str = "rules: [{ approvals: 2 }]";
/// Short, so that a process is soon taken for dead.
const LEASE_SECONDS: u64 = 4;

fn server<'a>(world: &'a World, config: &str) -> Launch<'a> {
    world.server().env("TERRACE_LEASE_SECONDS", LEASE_SECONDS).config(config)
}

#[track_caller]
fn out_of_step(launch: Launch) -> Server {
    let server = launch.spawn();
    server.wait_ok("/healthz/database");
    assert!(is_out_of_step(&server));
    server
}

fn is_out_of_step(server: &Server) -> bool {
    let readiness = server.get("/readyz");
    readiness.status == 503 && readiness.text().contains("TERRACE_CONFIG")
}

#[test]
fn a_worker_without_the_file_takes_no_work_and_the_doctor_names_it() {
    let world = World::create();
    let web = server(&world, TWO_APPROVALS).role("web").start();
    let worker = server(&world, TWO_APPROVALS).role("worker").start();
    let pull = planned(&world.deployed(layer(APP, "v1") + rules(["{match: prod, approvals: 0}"])), layer(APP, "v2"));
    worker.stop();

    let stray = out_of_step(world.server().role("worker"));
    ALICE.says(&pull, "terrace apply");

    let findings = web.run(&["doctor"]).fails().stdout;
    let line = |standing| findings.lines().find(|line| line.contains(standing)).expect(&findings);
    assert!(line("takes no work: role worker").ends_with("with no TERRACE_CONFIG"));
    assert!(line("in force: role web").ends_with("platform.yml"));
    assert!(stray.get("/metrics").text().contains("\nterrace_out_of_step 1\n"));

    worker.restart();
    world.settle();
    assert_eq!(world.applies(APP), 0);
    ERIN.reviews(&pull, Verdict::Approved);
    apply(&pull);
    assert!(!stray.log().contains("holds its lease"), "the stray worker has started");
    stray.stop();
}

#[test]
fn a_stricter_file_binds_at_once_although_its_process_waits() {
    let world = World::create();
    server(&world, ONE_APPROVAL).start();
    let pull = planned(&world.deployed(layer(APP, "v1")), layer(APP, "v2"));

    out_of_step(server(&world, TWO_APPROVALS));
    BOB.says(&pull, "approve");

    world.settle();
    assert_eq!((world.applies(APP), &*pull.status(APP)), (0, "needs approval"));
    ERIN.approves(&pull);
    pull.wait_status(APP, "applied");
}

#[test]
fn rules_that_cannot_be_combined_block_until_their_process_is_gone_and_an_override_needs_every_file() {
    let world = World::create();
    server(&world, "emergency: ['@olga']").start();
    let pull = planned(&world.deployed(layer(APP, "v1")), layer(APP, "v2"));

    let newcomer = out_of_step(server(&world, "rules: [{ apply: never }]"));

    pull.wait_showing(APP, "blocked", "TERRACE_CONFIG");
    assert!(OLGA.says(&pull, &format!("terrace override {APP} it is down")).reply().contains("does not name you"));
    newcomer.stop();
    pull.wait_status(APP, "needs approval");
    assert_eq!(world.applies(APP), 0);
}

#[test]
fn an_apply_that_was_queued_under_the_old_file_is_judged_by_the_new_one() {
    let world = World::create();
    let old = server(&world, ONE_APPROVAL).env("TERRACE_CONCURRENCY", 1).start();
    let repo = world.deployed(layer(APP, "v1") + layer("net", "v1"));
    let queued = planned(&repo, layer(APP, "v2"));
    let gate = world.gate("apply");
    let running = ALICE.opens(&repo, layer("net", "v2").with(gate.in_apply()));
    running.wait_status("net", "needs approval");
    BOB.approves(&running);
    gate.wait_arrivals(1);
    BOB.approves(&queued);
    let is_queued = "SELECT count(*) FROM runs WHERE kind = 'apply' AND state = 'queued'";
    wait_until("the second apply to be queued", || world.database.count(is_queued) == 1);

    // The new process need not wait for the end of the old one's apply.
    old.terminate();
    server(&world, TWO_APPROVALS).start();

    wait_until("the apply to leave the queue", || world.database.count(is_queued) == 0);
    gate.open();
    running.wait_status("net", "applied");
    world.settle();
    assert_eq!((world.applies(APP), &*queued.status(APP)), (0, "needs approval"));
}

#[test]
fn of_two_newcomers_one_replaces_a_silent_process_which_is_out_of_step_on_its_return() {
    let world = World::create();
    let old = server(&world, ONE_APPROVAL).role("web").start();
    let files = [TWO_APPROVALS, "emergency: ['@olga']"];
    let newcomers = files.map(|config| out_of_step(server(&world, config).role("web")));

    old.freeze();
    let first = wait_for("a newcomer to take over", || newcomers.iter().position(|it| !is_out_of_step(it)));
    old.thaw();

    wait_until("the old process to stand back", || is_out_of_step(&old));
    assert!(is_out_of_step(&newcomers[1 - first]));
    old.kill();
    newcomers[first].stop();
    newcomers[1 - first].wait_ready();
}

#[test]
fn an_outage_of_the_database_that_outlasts_every_lease_puts_no_other_file_in_force() {
    let world = World::with_own_cluster();
    let old = server(&world, TWO_APPROVALS).role("web").start();
    // Its long lease makes it slow to take others for dead, however slow this machine is.
    let stray = out_of_step(world.server().role("web"));

    world.database.cluster.stop();
    let stopped = Instant::now();
    wait_until("the lease to run out", || stopped.elapsed().as_secs() > LEASE_SECONDS + 2);
    old.freeze();
    world.database.cluster.start();
    let alive = "SELECT count(*) FROM processes WHERE alive_until > now() + interval '26 seconds'";
    wait_until("the stray process to be back first", || world.database.count(alive) == 1);
    old.thaw();

    wait_until("both to be back", || {
        world.database.count("SELECT count(*) FROM processes WHERE alive_until > now()") == 2
    });
    old.wait_ready();
    assert!(is_out_of_step(&stray));
}

#[test]
fn processes_work_together_whose_files_differ_in_what_decides_no_apply() {
    let world = World::create();
    let web = server(&world, "rules: [{ match: prod, approvals: 1 }]").role("web").start();
    let config = "# For workers.\ncredentials: [{ plan: { env: { TOKEN: '${TOKEN}' } } }]\nmodule_repos: acme/*\n\
                  rules:\n  - approvals: 1\n    match: [prod]\n";

    server(&world, config).role("worker").env("TOKEN", "secret").start();

    assert!(web.run(&["doctor"]).stdout.contains("ok       rules"));
    let elsewhere = server(&world, TWO_APPROVALS).run(&["doctor"]).stdout;
    assert!(elsewhere.contains("warning  rules        this command's TERRACE_CONFIG"), "{elsewhere}");
}
