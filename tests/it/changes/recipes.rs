//! The recipes of the manual, word for word.

use super::*;

/// The first block in that language below the heading.
fn recipe(heading: &str, language: &str) -> &'static str {
    let (_, section) = include_str!("../../../docs/recipes.md").split_once(&format!("\n## {heading}\n")).unwrap();
    let (_, block) = section.split_once(&format!("```{language}\n")).unwrap();
    block.split_once("```").unwrap().0
}

#[test]
fn staging_then_production() {
    let world = World::create();
    let pull = proposed(&world, &[STAGING, APP], config(recipe("Staging, then production", "yaml")));

    ALICE.commands(&pull, "terrace apply staging");
    assert_shows(&world, &pull, [(STAGING, "applied"), (APP, "needs approval")]);
    BOB.approves(&pull);
    pull.wait_check(APPLY, "success");
    assert_live(&world, APP, "v1", 0);
    ALICE.merges(&pull);

    assert_live(&world, APP, "v2", 1);
}

#[test]
fn a_branch_per_environment() {
    let world = World::create();
    let repo = live(&world, &[STAGING, APP], config(recipe("A branch per environment", "yaml")));
    DAVE.pushes_to(&repo, "production", file("NOTES.md", "Promote from main.\n"));
    world.settle();
    let pull = ALICE.opens(&repo, layers(&[STAGING, APP], "v2"));
    assert_shows(&world, &pull, [(STAGING, "needs approval")]);
    BOB.merges(&pull);
    assert_live(&world, STAGING, "v2", 1);
    assert_live(&world, APP, "v1", 0);

    let promotion =
        ALICE.proposes(&repo, [], Proposal { base: "production", branch: Some("main"), ..Proposal::default() });
    assert_shows(&world, &promotion, [(APP, "needs approval")]);
    ERIN.merges(&promotion);

    assert_live(&world, APP, "v2", 1);
}

#[test]
fn a_var_file_per_environment() {
    let code = |suffix: &str| {
        let value = hcl::output("value", &format!("\"${{var.size}}-{suffix}\""));
        file("src/main.tf", format!("terraform {{\n  backend \"http\" {{}}\n}}\n\n{}\n{value}", hcl::variable("size")))
    };
    let environment = |name: &str| {
        file(&format!("src/env/{name}.tfvars"), format!("size = \"{name}\"\n"))
            + file(&format!("src/env/{name}.tfbackend"), format!("address = \"{}\"\n", hcl::state_address(name)))
    };
    let world = World::create();
    let lines = recipe("One folder, a var file per environment", "codeowners");
    let repo = world.repo(code("v1") + environment("staging") + environment("prod") + owners(lines));
    let pull = planned(&world, ALICE.opens(&repo, code("v2")));

    CAROL.approves(&pull);
    assert_shows(&world, &pull, [("src:staging", "applied"), ("src:prod", "needs approval")]);
    BOB.approves(&pull);

    world.wait_value("prod", "prod-v2");
    world.wait_value("staging", "staging-v2");
}

#[test]
fn an_audited_set_up() {
    let world = World::create();
    let pull = proposed(&world, &[APP], config(recipe("An audited set-up", "yaml")));
    assert_shows(&world, &pull, [(APP, "blocked")]);
    ALICE.describes(&pull, &format!("Closes #{}", ALICE.opens_issue(&pull.repo, "Grow the app").number));

    BOB.reviews(&pull, Verdict::Approved);
    assert_shows(&world, &pull, [(APP, "needs approval")]);
    DAVE.reviews(&pull, Verdict::Approved);
    pull.wait_check(APPLY, "success");
    ALICE.merges(&pull);

    assert_live(&world, APP, "v2", 1);
}

#[test]
fn guarding_a_database() {
    let world = World::create();
    let guards = config(recipe("Guarding a database", "yaml"));
    let repo = live(&world, &[], layer(APP, "v1").with(database(15)) + guards);
    let pull = planned(&world, ALICE.opens(&repo, layer(APP, "v2")));
    assert_shows(&world, &pull, [(APP, "blocked")]);

    ALICE.pushes(&pull, layer(APP, "v2").with(database(16)));
    pull.wait_status(APP, "needs approval");
    BOB.approves(&pull);
    assert_live(&world, APP, "v1", 0);
    OLGA.approves(&pull);

    assert_live(&world, APP, "v2", 1);
}

#[test]
fn no_approval_for_small_changes() {
    let world = World::create();
    let code = |name: &str| layer(APP, "v1").with(format!("resource \"terraform_data\" \"{name}\" {{}}\n"));
    let repo = live(&world, &[], code("old") + config(recipe("No approval for small changes", "yaml")));
    let moved = "moved {\n  from = terraform_data.old\n  to   = terraform_data.new\n}\n";
    let pull = planned(&world, ALICE.opens(&repo, code("new").with(moved)));

    ALICE.commands(&pull, "terrace apply");

    assert_live(&world, APP, "v1", 1);
}

#[test]
fn applies_in_working_hours() {
    use chrono::{Datelike, Timelike, Utc};
    let world = World::create();
    let pull = proposed(&world, &[APP], config(recipe("Applies in working hours", "yaml")));
    let expected_now = || {
        let now = Utc::now().with_timezone(&chrono_tz::Europe::Paris);
        if now.weekday().number_from_monday() <= 4 && (9..16).contains(&now.hour()) { "applied" } else { "waiting" }
    };
    let expected = expected_now();

    BOB.approves(&pull);

    wait_until("the layer to be applied or to wait", || [expected, expected_now()].contains(&&*pull.status(APP)));
}

#[test]
fn importing_moving_and_forgetting() {
    let plain = |name: &str| format!("resource \"terraform_data\" \"{name}\" {{}}\n");
    let world = World::create();
    let repo = world.deployed(layer(APP, "v1").with(plain("old_name")).with(plain("handed_over")));
    let edits = recipe("Importing, moving and forgetting resources", "hcl");
    let pull = ALICE.opens(&repo, layer(APP, "v1").with(plain("new_name")).with(edits));
    pull.wait_showing(APP, "needs approval", "+0 ~0 -0");

    BOB.approves(&pull);
    assert_live(&world, APP, "v1", 1);

    let resources = repo.by_hand(APP, &["state", "list"]).stdout;
    let names: Vec<_> = resources.lines().map(|line| line.trim_start_matches("terraform_data.")).collect();
    assert_eq!(names, ["adopted", "main", "new_name"]);
}

#[test]
fn beside_atlantis() {
    let world = World::create();
    let pull = proposed(&world, &[APP], config(recipe("Beside Atlantis", "yaml")));
    pull.wait_check(APPLY, "success");

    BOB.merges(&pull);

    assert_live(&world, APP, "v1", 0);
    assert_eq!((pull.messages().len(), pull.repo.issues("").len()), (0, 0));
}
