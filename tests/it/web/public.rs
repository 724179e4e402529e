//! What everyone can read of a public repository's runs, on GitHub and on the dashboard.

use serde_json::json;

use super::{Visitor, assert_holds, newest_run, page_for, script_of};
use crate::kit::{
    http::{self, CLIENT},
    prelude::*,
};

const VALUES: [&str; 3] = ["old-value", "new-value", "printed-value"];

pub(super) fn publicize(repo: &Repo) {
    repo.act(|repository| {
        repository.private = false;
        repository.emit("repository", BOB.0, json!({"action": "publicized"}));
    });
}

/// All that the dashboard and the API show a person of one run, of the layer `app`, and of what needs attention.
fn seen_by(world: &World, person: Person, run: &str) -> String {
    let server = &world.servers()[0];
    let page = Visitor::signed_in(world, server, person).get(&format!("{}/runs/{run}", server.url())).text();
    let token = world.github.personal_token(person.0);
    let get =
        |end: &str| http::send(CLIENT.get(format!("{}/api/v1/runs/{run}{end}", server.url())).bearer_auth(&token));
    let elsewhere = ["/", "/repos/acme/infra/layers/app"].map(|path| page_for(world, person, path)).concat()
        + &["/attention", "/repos/acme/infra/layers/app"].map(|path| script_of(world, person)(path).text()).concat();
    page + &elsewhere + &["", "/log", "/log.txt"].map(|end| get(end).text()).concat()
}

#[track_caller]
fn assert_no_values(text: &str) {
    assert!(!VALUES.iter().any(|value| text.contains(value)), "{text}");
}

#[test]
fn only_writers_see_the_values_in_plans_errors_and_logs() {
    let world = World::create();
    let repo = world.deployed(layer("app", "old-value") + owners("* @acme/sre"));
    publicize(&repo);
    let fails = "resource \"terraform_data\" \"fails\" {\n  provisioner \"local-exec\" {\n    command = \"echo printed-value; false\"\n  }\n}\n";
    let pull = ALICE.opens(&repo, layer("app", "new-value").with(fails));
    pull.wait_status("app", "needs approval");

    BOB.approves(&pull);

    pull.wait_status("app", "apply failed");
    world.settle();
    assert_snapshot!(steady(&pull.summary()));
    assert_no_values(&repo.published());
    let [plan, apply] = ["plan", "apply"].map(|kind| newest_run(&world, kind));
    assert_holds(&seen_by(&world, BOB, &apply), &VALUES);
    let outsiders = seen_by(&world, RITA, &plan) + &seen_by(&world, RITA, &apply);
    assert_no_values(&outsiders);
    assert_holds(&outsiders, &["terraform_data.main will be updated", "Error at main.tf line", "For writers only"]);
}

#[test]
fn the_rule_shows_its_layers_to_all_once_it_is_on_the_default_branch() {
    let world = World::create();
    let repo = world.deployed(layer("app", "old-value") + layer("docs", "v1") + owners("* @acme/sre"));
    publicize(&repo);
    let changes = layer("app", "new-value") + layer("docs", "for-all");
    let pull = ALICE.opens(&repo, changes);
    let own_rule = ALICE.opens(&repo, layer("app", "new-value") + rules(["{match: '**', public_plans: true}"]));
    own_rule.wait_status("app", "needs approval");
    pull.wait_statuses([("app", "needs approval"), ("docs", "needs approval")]);
    assert!(!pull.summary().contains("for-all"));

    BOB.pushes_to(&repo, "main", rules(["{match: docs, public_plans: true}"]));

    pull.wait_showing("docs", "needs approval", "for-all");
    assert_no_values(&repo.published());
    let run = world.database.rows("SELECT id FROM runs WHERE layer = 'docs'").remove(0);
    assert_holds(&seen_by(&world, RITA, run["id"].as_str().unwrap()), &["for-all", "$ "]);
}

#[test]
fn a_withheld_plan_stays_withheld_when_a_public_layer_takes_its_name() {
    let world = World::create();
    let repo = world.deployed(layer("app", "old-value") + rules(["{match: demo, public_plans: true}"]));
    publicize(&repo);
    let pull = ALICE.opens(&repo, removed("app") + hcl::root("demo", "app", "\"new-value\""));
    pull.wait_status("demo", "needs approval");
    let moved = newest_run(&world, "plan");

    ALICE.pushes(&pull, layer("app", "old-value") + layer("demo", "for-all"));

    pull.wait_showing("demo", "needs approval", "for-all");
    assert_no_values(&seen_by(&world, RITA, &moved));
}

#[test]
fn a_repository_that_turns_public_has_the_values_taken_out_of_its_summaries() {
    let world = World::create();
    let repo = world.deployed(layer("app", "old-value") + layer("net", "old-value") + owners("* @acme/sre"));
    let merged = ALICE.opens(&repo, layer("app", "new-value"));
    merged.wait_showing("app", "needs approval", "new-value");
    BOB.merges(&merged);
    merged.wait_status("app", "applied");
    ALICE.pushes_to(&repo, "main", layer("net", "new-value"));
    let issue = repo.wait_issue("net");
    issue.wait_showing("net", "needs approval", "new-value");

    publicize(&repo);

    merged.wait_showing("app", "applied", "This repository is public");
    issue.wait_showing("net", "needs approval", "This repository is public");
    assert_no_values(&(merged.summary() + &issue.summary() + &seen_by(&world, RITA, &newest_run(&world, "plan"))));
}
