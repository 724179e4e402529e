//! A runner does all that a worker does.

use super::*;
use crate::kit::{Output, tools};

#[test]
fn a_pools_runs_wait_for_its_runner_and_the_others_stay_on_the_worker() {
    let world = World::create();
    let server = server(&world, "", "").start();
    let repo = world.deployed(layer(APP, "v1") + layer(STAGING, "v1"));
    let pull = ALICE.opens(&repo, layer(APP, "v2") + layer(STAGING, "v2"));
    pull.wait_statuses([(APP, "queued"), (STAGING, "needs approval")]);
    assert!(pull.summary().contains("**queued** for a runner of the pool `inner`"), "{}", pull.summary());
    let metrics = server.get("/metrics").text();
    assert!(
        metrics.contains("terrace_pool_queue_depth{pool=\"inner\"} 1\n") && metrics.contains("terrace_queue_depth 0\n")
    );
    assert!(server.run(&["doctor"]).stdout.contains("inner has no runner, so its runs wait; 0 runs going, 1 queued"));

    let runner = runner(&world, server.url(), "runner").spawn();
    pull.wait_status(APP, "needs approval");
    BOB.approves(&pull);

    pull.wait_statuses([(APP, "applied"), (STAGING, "applied")]);
    assert_eq!([APP, STAGING].map(|state| who(&world, "LOCK", state)), [["runner"], ["worker"]]);
    wait_backups(&world, 2);
    runner.stop();
    assert!(server.get("/metrics").text().contains("terrace_pool_runners{pool=\"inner\"} 0\n"));
}

#[test]
fn a_runner_applies_a_workers_plan_with_its_lock_file_and_the_files_that_it_left_out() {
    let world = World::create();
    let server = server(&world, "phases: [apply]", "").start();
    runner(&world, server.url(), "runner").spawn();
    let repo = world.repo(layer(APP, "v1") + file(&format!("{APP}/recording.bin"), vec![7; 2 << 20]));
    let script = "test $(cat $(echo cmVjb3JkaW5nLmJpbg== | base64 -d) | wc -c) = 2097152";
    let pet = format!(
        "resource \"random_pet\" \"a\" {{\n  provisioner \"local-exec\" {{\n    command = {script:?}\n  }}\n}}\n"
    );
    let pull = planned(&repo, layer(APP, "v2").with(pet));
    assert_eq!(who(&world, "GET", APP), ["worker"]);

    BOB.approves(&pull);

    pull.wait_status(APP, "applied");
    assert_eq!(who(&world, "LOCK", APP), ["runner"]);
}

#[test]
fn a_private_module_reaches_the_runner_and_its_new_powers_wait_for_a_go_ahead() {
    let world = World::create();
    let server = server(&world, "", "module_repos: acme/tf-*").start();
    runner(&world, server.url(), "runner").spawn();
    let repo = world.deployed(layer(APP, "v1"));
    let reads = hcl::output("host", "file(\"/etc/hostname\")");
    world.install(world.create_repo("acme/tf-parts", hcl::module("part", "from-the-module").with(reads)));
    let source = format!("git::{}/acme/tf-parts.git//part?ref=main", world.github.url());

    let pull = ALICE.opens(&repo, layer(APP, "v2").with(hcl::uses("remote", &source)));
    pull.wait_showing(APP, "blocked", "/etc/hostname");
    ERIN.commands(&pull, "terrace plan");

    pull.wait_showing(APP, "needs approval", "from-the-module");
    assert_eq!(who(&world, "GET", APP), ["runner"]);
}

#[test]
fn the_servers_secrets_are_masked_in_what_a_runner_shows_and_its_own_variables_stay_with_it() {
    let world = World::create();
    let secret = "what-an-apply-has-left-in-a-state";
    let server = server(&world, "", "").env("TERRACE_APPLY_ENV_CLOUD_SECRET", secret);
    let server = server.env("TERRACE_PLAN_ENV_TF_HTTP_PASSWORD", "the-workers-own").start();
    runner(&world, server.url(), "runner").spawn();
    world.backend.put("outside", secret);

    let pull = planned(&world.repo(layer(APP, "v1")), hcl::reader(APP, "outside"));

    assert!(pull.summary().contains("***") && !pull.summary().contains(secret), "{}", pull.summary());
    assert_eq!(world.database.count(&format!("SELECT count(*) FROM logs WHERE text LIKE '%{secret}%'")), 0);
    assert_eq!(world.backend.requests("GET", APP)[0].basic_auth(), Some(("runner".into(), String::new())));
}

#[test]
fn a_runner_shows_a_preview_and_releases_a_state_lock() {
    let world = World::create();
    let server = server(&world, "", "").env("TERRACE_PREVIEW_SECONDS", 1).start();
    runner(&world, server.url(), "runner").spawn();
    let repo = world.deployed(layer(APP, "v1"));
    let slow_plan = world.backend.trap("GET", "outside", 1);
    world.backend.put("outside", "v2");
    let pull = ALICE.opens(&repo, hcl::reader(APP, "outside"));
    pull.wait_showing(APP, "planning", "preview");
    slow_plan.open();
    pull.wait_status(APP, "needs approval");

    world.backend.lock(APP, "left-behind");
    BOB.commands(&pull, &format!("terrace force-unlock {APP} left-behind"));

    wait_until("the lock to go", || world.backend.lock_id(APP).is_none());
    assert_eq!(who(&world, "UNLOCK", APP), ["runner"]);
}

#[test]
fn a_destroy_reads_the_states_of_its_own_pool_alone() {
    let world = World::create();
    let server = server(&world, "", "").start();
    runner(&world, server.url(), "runner").spawn();
    let db = "envs/prod/db";
    let repo = world.deployed(layer(APP, "v1") + layer(db, "v1") + layer(STAGING, "v1"));
    let pull = ALICE.opens(&repo, removed(&format!("{APP}/main.tf")));
    pull.wait_status(APP, "blocked");

    BOB.commands(&pull, &format!("terrace plan --destroy {APP}"));
    pull.wait_status(APP, "needs approval");
    BOB.commands(&pull, &format!("approve {APP}"));

    pull.wait_status(APP, "applied");
    assert_eq!((who(&world, "GET", db), who(&world, "GET", STAGING)), (vec!["runner".to_owned()], vec![]));
}

#[test]
fn a_queued_run_follows_a_changed_config_and_a_token_is_rotated_without_downtime() {
    let world = World::create();
    let first = server(&world, "", "").start();
    let pull = ALICE.opens(&world.deployed(layer(APP, "v1")), layer(APP, "v2"));
    pull.wait_status(APP, "queued");
    first.stop();

    let both = format!("pools: [{{ name: renamed, token: [{OTHER_TOKEN}, {TOKEN}] }}]");
    let second = world.server().config(&both).start();
    pull.wait_showing(APP, "queued", "`renamed`");
    let old = runner(&world, second.url(), "old").spawn();
    pull.wait_status(APP, "needs approval");
    old.stop();
    runner(&world, second.url(), "new").env("TERRACE_RUNNER_TOKEN", OTHER_TOKEN).spawn();
    BOB.approves(&pull);

    pull.wait_status(APP, "applied");
    assert_eq!(who(&world, "LOCK", APP), ["new"]);
}

#[test]
fn a_runner_that_cannot_work_says_why_in_its_last_line() {
    let world = World::create();
    let server = server(&world, "", "").start();
    for (url, token, fault) in [
        (server.url(), OTHER_TOKEN, "the server refuses this runner's token"),
        (server.url(), "hunter2", "at least 32 characters"),
    ] {
        let output = world.runner(url, token).run(&["runner"]);
        assert!(output.code != 0 && output.stderr.lines().last().unwrap().contains(fault), "{}", output.stderr);
        assert!(!output.stderr.contains(token) && !server.log().contains(token));
    }
    let plain = Output::of(tools::command(tools::TERRACE).args(["runner", "--url=http://terrace.example"]));
    assert!(plain.stderr.contains("plain HTTP is for loopback only"), "{}", plain.stderr);
}
