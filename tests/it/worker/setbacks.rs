//! Trouble that lasts is told, and holds up nothing else.

use super::{APP, planned};
use crate::kit::{http::Reply, prelude::*};

/// Skips the minute for which Terrace tries on in silence.
fn let_it_last(world: &World) {
    wait_until("a first failure", || world.database.count("SELECT count(*) FROM changes WHERE failures > 0") == 1);
    let told = "SELECT count(*) FROM changes WHERE report -> 'stop' <> 'null'";
    wait_until("Terrace to give up its silence", || {
        world.database.execute("UPDATE changes SET failures = 6").unwrap();
        world.database.count(told) == 1
    });
}

#[test]
fn a_pull_request_that_github_describes_in_an_unknown_way_gets_failing_checks() {
    let world = World::create();
    let repo = world.deployed(layer(APP, "v1"));
    world.github.fail(r"GET .*/pulls/\d+$", usize::MAX, Fault::Answer(Reply::new(200, "{}")));
    let pull = ALICE.opens(&repo, layer(APP, "v2"));
    let_it_last(&world);

    pull.wait_check("terrace/plan", "failure");
    world.github.recover();
    ALICE.says(&pull, "terrace help");

    pull.wait_check("terrace/plan", "success");
}

#[test]
fn a_push_to_a_repository_that_cannot_be_fetched_gets_failing_checks() {
    let world = World::create();
    let pull = planned(&world.deployed(layer(APP, "v1")), layer(APP, "v2"));
    world.settle();
    world.github.fail(r"\.git/", usize::MAX, Fault::Refuse(404));
    ALICE.pushes(&pull, layer(APP, "v3"));
    let_it_last(&world);

    pull.wait_check("terrace/plan", "failure");
    assert!(pull.summary().contains("cannot fetch from GitHub"), "{}", pull.summary());
    world.github.recover();
    ALICE.says(&pull, "terrace help");

    pull.wait_showing(APP, "needs approval", "v3");
}

#[test]
fn rules_whose_fault_the_database_cannot_hold_are_reported_and_can_be_repaired() {
    let world = World::create();
    let (repo, broken) = (world.deployed(layer(APP, "v1")), || config(r#""a\0": 1"#));

    ALICE.opens(&repo, broken()).wait_check("terrace/plan", "failure");
    ALICE.pushes_to(&repo, "main", broken());
    repo.wait_issue(".terrace.yml");

    ALICE.opens(&repo, config("rules: []")).wait_check("terrace/plan", "success");
}

#[test]
fn an_installation_that_refuses_the_survey_is_neither_dropped_nor_in_anothers_way() {
    let world = World::create();
    let server = world.server().env("TERRACE_REPOS", "*/*").start();
    world.repo(layer(APP, "v1"));
    world.settle();
    server.stop();
    let other = world.create_repo("zeta/infra", layer(APP, "v1"));
    other.look(|repository| repository.installed = true);
    world.github.fail("GET .*/installation/repositories", 1, Fault::Refuse(403));

    server.restart();

    wait_until("the other repository", || world.database.count("SELECT count(*) FROM repos WHERE installed") == 2);
    assert_eq!(world.github.calls("GET .*/installation/repositories").iter().rev().nth(1).unwrap().status, 403);
}
