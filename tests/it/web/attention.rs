//! The home page and `/api/v1/attention`.

use serde_json::{Value, json};

use super::{assert_holds, newest_run, page_for, script_of, titled};
use crate::kit::prelude::*;

const PROD: &str = "envs/prod/shop";
const STAGING: &str = "envs/staging/shop";

fn entries(world: &World, person: Person) -> Vec<Value> {
    script_of(world, person)("/attention").json()["items"].as_array().unwrap().clone()
}

/// Each entry as its reason and its layer, with a star if it waits for this person.
fn outline(world: &World, person: Person) -> Vec<String> {
    let line = |entry: &Value| {
        let subject = entry["layer"].as_str().or(entry["files"][0].as_str()).unwrap_or("-");
        format!(
            "{} {subject}{}",
            entry["reason"].as_str().unwrap(),
            if entry["waits_for_you"] == true { " *" } else { "" }
        )
    };
    entries(world, person).iter().map(line).collect()
}

#[test]
fn what_waits_for_the_viewer_comes_first_and_nothing_that_is_done_shows() {
    let world = World::create();
    let orders = layer(PROD, "v1").with(hcl::resource("orders", "1"));
    let repo = world.deployed(orders + layer(STAGING, "v1") + layer("dns", "v1") + owners("* @acme/sre\n/dns/ @carol"));
    let done = ALICE.proposes(&repo, layer(STAGING, "v2"), titled("Long since done"));
    done.wait_status(STAGING, "needs approval");
    BOB.merges(&done);
    done.wait_status(STAGING, "applied");
    world.settle();
    assert_holds(&page_for(&world, RITA, "/"), &["Nothing needs attention", "up to date"]);

    let retiring = ERIN.proposes(&repo, layer(PROD, "v1"), titled("Retire the orders"));
    retiring.wait_status(PROD, "needs approval");
    let plan = newest_run(&world, "plan");
    ALICE.opens(&repo, layer("dns", "v2")).wait_status("dns", "needs approval");
    DAVE.opens(&repo, hcl::root(STAGING, STAGING, "var.missing")).wait_status(STAGING, "failed");
    world.settle();

    assert_eq!(outline(&world, BOB), ["approval envs/prod/shop *", "failed envs/staging/shop", "approval dns"]);
    assert_eq!(outline(&world, CAROL), ["approval dns *", "failed envs/staging/shop", "approval envs/prod/shop"]);
    assert_eq!(outline(&world, DAVE), ["failed envs/staging/shop *", "approval dns", "approval envs/prod/shop"]);
    // Erin is in the team, but wrote the change.
    assert_eq!(outline(&world, ERIN), ["failed envs/staging/shop", "approval dns", "approval envs/prod/shop"]);
    let first = entries(&world, BOB).remove(0);
    assert_eq!(
        ["title", "author", "destroys", "run"].map(|field| &first[field]),
        [&json!("Retire the orders"), &json!("erin"), &json!(["terraform_data.orders"]), &json!(plan)]
    );
    assert!(first["github_url"].as_str().unwrap().ends_with(&format!("/acme/infra/pull/{}", retiring.number)));
    let home = page_for(&world, BOB, "/");
    assert_holds(
        &home,
        &["Waiting for you 1 Retire the orders acme/infra #2 by erin", "Destroys terraform_data.orders"],
    );
    assert_holds(&home, &["1 failed 2 waiting"]);
    assert!(!home.contains("up to date") && !home.contains("Long since done"), "{home}");

    repo.act(|repository| {
        repository.issue_mut(retiring.number).title = "Drop the orders".into();
        repository.announce(retiring.number, ERIN.0, "edited", json!({"changes": {"title": {"from": "Retire"}}}));
    });
    wait_until("the new title", || entries(&world, BOB)[0]["title"] == "Drop the orders");
    ERIN.closes(&retiring);
    wait_until("the closed pull request to go", || entries(&world, BOB).len() == 2);
}

#[test]
fn a_go_ahead_an_edit_to_the_rules_and_a_fork_wait_too() {
    let world = World::create();
    let prepared = file("app/prepare.sh", "true\n") + rules(["{match: app, before_init: [[sh, prepare.sh]]}"]);
    let repo = world.repo(layer("app", "v1") + layer("dns", "v1") + prepared + owners("* @acme/sre"));
    ALICE.opens(&repo, file("app/prepare.sh", "echo new\n")).wait_status("app", "blocked");
    let held = newest_run(&world, "plan");
    ALICE.opens(&repo, owners("* @acme/dev"));
    RITA.proposes(&repo, layer("dns", "v2"), Proposal { from_fork: true, ..Proposal::default() });
    world.settle();

    let sorted = |person| Vec::from_iter(std::collections::BTreeSet::from_iter(outline(&world, person)));
    assert_eq!(sorted(BOB), ["approval .github/CODEOWNERS *", "go_ahead app *", "go_ahead dns *"]);
    assert_eq!(sorted(ALICE), ["approval .github/CODEOWNERS", "go_ahead app", "go_ahead dns *"]);
    assert_eq!(sorted(RITA), ["approval .github/CODEOWNERS", "go_ahead app", "go_ahead dns"]);
    assert_holds(&page_for(&world, RITA, &format!("/runs/{held}")), &["blocked", "go-ahead", "prepare.sh"]);
}

#[test]
fn what_runs_has_drifted_or_is_locked_or_frozen_is_listed_only_for_those_who_can_read_it() {
    let world = World::create();
    world.server().config("emergency: ['@acme/on-call']").start();
    let layers = layer("app", "v1") + layer("drifted", "v1") + layer("held", "v1");
    let repo = world.deployed(layers + rules(["{match: drifted, drift: '*/2 * * * * *'}"]));
    repo.tamper("drifted", layer("drifted", "by hand"));
    OLGA.commands(&repo.wait_issue("drifted"), "terrace freeze held the sale is on");
    let gate = world.gate("apply");
    let pull = ALICE.opens(&repo, layer("app", "v2").with(gate.in_apply()));
    pull.wait_status("app", "needs approval");
    BOB.approves(&pull);
    pull.wait_status("app", "applying");

    wait_until("all four", || outline(&world, RITA) == ["drifted drifted", "running app", "locked app", "frozen held"]);
    assert_holds(&page_for(&world, RITA, "/"), &["Freeze: the sale is on acme/infra by olga", "Drift in drifted"]);
    let drift_plans = || {
        world.database.rows(
            "SELECT id FROM runs WHERE layer = 'drifted' AND outcome #> '{counts,change}' = '1' ORDER BY seq DESC",
        )
    };
    wait_until("the same drift to be found again", || drift_plans().len() > 1);
    let again = format!("/runs/{}", drift_plans()[0]["id"].as_str().unwrap());
    wait_until("its page to say what it waits for", || script_of(&world, RITA)(&again).json()["progress"].is_object());
    repo.grant(DAVE, Role::None);
    assert_eq!(entries(&world, DAVE), [] as [Value; 0]);
    assert_holds(&page_for(&world, DAVE, "/"), &["No repositories yet"]);
    gate.open();
    pull.wait_status("app", "applied");
}
