//! One row for each apply, and the filters of all lists.

use serde_json::{Value, json};

use super::{applied, assert_holds, page_for, script_of, titled};
use crate::kit::prelude::*;

const PROD: &str = "envs/prod/shop";
const STAGING: &str = "envs/staging/shop";

#[test]
fn an_apply_is_one_row_with_its_author_its_approvers_its_override_and_its_result() {
    let world = World::create();
    world.server().config("emergency: ['@acme/on-call']").start();
    let repo = world.deployed(layer(PROD, "v1") + layer(STAGING, "v1") + layer("dns", "v1") + owners("* @acme/sre"));
    let reviewed = ALICE.proposes(&repo, layer(PROD, "v2"), titled("=Grow, the shop"));
    reviewed.wait_status(PROD, "needs approval");
    BOB.reviews(&reviewed, Verdict::Approved);
    reviewed.wait_status(PROD, "ready");
    CAROL.commands(&reviewed, "terrace apply");
    reviewed.wait_status(PROD, "applied");
    let gate = world.gate("apply");
    gate.fail();
    let urgent = ALICE.opens(&repo, layer(STAGING, "v2").with(gate.in_apply()));
    urgent.wait_status(STAGING, "needs approval");
    OLGA.commands(&urgent, &format!("terrace override {STAGING} the site is down"));
    urgent.wait_status(STAGING, "apply failed");
    DAVE.pushes_to(&repo, "main", layer("dns", "v2"));
    let issue = repo.wait_issue("dns");
    issue.wait_status("dns", "needs approval");
    ERIN.approves(&issue);
    issue.wait_closed();
    world.settle();

    let get = script_of(&world, RITA);
    let rows = |query: &str| get(&format!("/repos/acme/infra/applies.json?{query}")).json();
    let fields = ["layer", "environment", "author", "approvers", "requested_by", "override", "result"];
    let outline =
        |rows: Value| json!(Vec::from_iter(rows.as_array().unwrap().iter().map(|row| fields.map(|it| &row[it]))));
    let expected = json!([
        ["dns", null, "dave", ["erin"], null, null, "applied"],
        [STAGING, "staging", "alice", [], "olga", {"by": "olga", "reason": "the site is down"}, "failed"],
        [PROD, "prod", "alice", ["bob"], "carol", null, "applied"],
    ]);
    assert_eq!(outline(rows("")), expected);
    let csv = get("/repos/acme/infra/applies.csv?layer=prod").text();
    let plan = format!(",{},{},0,1,0,alice,bob,carol,,,applied,", reviewed.head(), reviewed.plan_id(PROD));
    assert_holds(csv.lines().nth(1).unwrap(), &[",envs/prod/shop,prod,1,\"'=Grow, the shop\",", &plan]);
    for query in
        ["layer=+PROD", "layer=envs/prod/*", "layer=./envs/prod/shop/", "actor=%40Bob", "actor=carol", "change=%231"]
    {
        assert_eq!(outline(rows(query)), json!([expected[2]]), "{query}");
    }
    assert_eq!(outline(rows("actor=dave")), json!([expected[0]]));
    assert_eq!(outline(rows("Result=Failed")), json!([expected[1]]));
    assert_eq!(outline(rows("layer=dns&layer=prod")), json!([expected[0], expected[2]]));
    // Bob only reviewed, and Carol started the apply.
    assert_eq!(get("/repos/acme/infra/audit.json?actor=bob&event=Apply+started").json()[0]["actor"], "carol");
    assert_holds(
        &page_for(&world, RITA, "/repos/acme/infra/applies"),
        &["=Grow, the shop #1 by alice +0 ~1 -0", "nobody override by olga the site is down", "direct push #3 by dave"],
    );

    let before = rows("");
    world.database.execute("TRUNCATE runs CASCADE").unwrap();
    let after = rows("");
    assert_eq!(outline(after.clone()), expected, "the rows outlast the runs");
    assert_eq!(after[2]["counts"], before[2]["counts"]);
}

#[test]
fn a_value_that_names_nothing_is_refused_with_the_choices() {
    let world = World::create();
    applied(&world);
    let get = script_of(&world, RITA);
    for (query, says) in [
        ("applies.csv?layer=prdo", "Did you mean “prod”? The choices are: prod, envs/prod/app."),
        ("runs?layer=envs/dev/*", "The choices are: prod, envs/prod/app."),
        ("audit.csv?event=applied", "apply_started"),
        ("audit?actor=bbo", "Did you mean “bob”? The choices are: alice, bob."),
        ("runs.json?kind=destroy", "The choices are: plan, apply, force_unlock."),
        ("applies?result=ok", "applied, failed"),
        ("runs?change=7", "The choices are: 1."),
        ("runs?state=abc", "(envs/prod/app)"),
        ("audit?since=yesterday", "2026-03-01"),
        ("applies?since=2026-03-02&until=2026-03-01", "Swap them"),
        (&format!("runs?{}", "layer=prod&".repeat(51)), "at most 50 times"),
        ("applies?result=failed&result=applied", "Give result once"),
        ("runs?limit=many", "whole number"),
    ] {
        let refusal = get(&format!("/repos/acme/infra/{query}"));
        assert_eq!(refusal.status, 400, "{query}");
        assert_holds(refusal.json()["message"].as_str().unwrap(), &[says]);
    }
    assert_holds(&page_for(&world, RITA, "/repos/acme/infra/applies?layer=prdo"), &["Filter Clear", "Did you mean"]);
}

#[test]
fn an_apply_stays_under_the_environment_that_it_had_and_counts_what_it_only_moved() {
    let world = World::create();
    let orders = |name| layer("shop", "v1").with(hcl::resource(name, "1"));
    let environment = |name| file(".terrace.yml", format!("layers: [{{dir: shop, name: shop, environment: {name}}}]"));
    let repo = world.deployed(orders("old") + environment("prod") + owners("* @acme/sre"));
    let moved = "moved {\n  from = terraform_data.old\n  to   = terraform_data.new\n}\n";
    let renaming = ALICE.opens(&repo, orders("new").with(moved));
    renaming.wait_status("shop", "needs approval");
    BOB.merges(&renaming);
    renaming.wait_status("shop", "applied");
    world.settle();
    BOB.pushes_to(&repo, "main", environment("legacy"));
    world.settle();
    ALICE.opens(&repo, orders("newer")).wait_status("shop", "needs approval");

    let get = script_of(&world, RITA);
    let csv = get("/repos/acme/infra/applies.csv?layer=prod").text();
    assert!(csv.lines().nth(1).is_some_and(|row| row.contains(",shop,prod,") && row.ends_with(",0,1,0")), "{csv}");
    assert_eq!(get("/repos/acme/infra/applies.json?layer=legacy").json(), json!([]));
    assert_holds(&page_for(&world, RITA, "/repos/acme/infra/applies"), &["+0 ~0 -0 1 moved"]);
}
