//! Resources that move from one layer's state to another's.

use super::*;

const DATABASE: &str = "resource \"terraform_data\" \"database\" {}\n";
const FORGET: &str = "removed {\n  from = terraform_data.database\n\n  lifecycle {\n    destroy = false\n  }\n}\n";

/// `FIRST` has the database, and is usually applied before `SECOND`.
#[track_caller]
fn monolith(world: &World) -> Repo {
    live(world, &[SECOND], layer(FIRST, "v1").with(DATABASE).with(hcl::output("id", "terraform_data.database.id")))
}

/// Under another address, since only the id says which object it is.
fn import(id: &str) -> String {
    format!(
        "import {{\n  to = terraform_data.adopted\n  id = \"{id}\"\n}}\n\nresource \"terraform_data\" \"adopted\" {{}}\n"
    )
}

fn import_of_database(world: &World) -> String {
    import(world.state(FIRST).output("id").as_str().unwrap())
}

fn has_database(world: &World) -> bool {
    world.state(FIRST).resources().iter().any(|address| address.ends_with("database"))
}

#[test]
fn a_destroy_of_what_another_layer_imports_is_blocked_until_it_is_forgotten_instead() {
    let world = World::create();
    let repo = monolith(&world);
    let pull = ALICE.opens(&repo, layer(FIRST, "v1") + layer(SECOND, "v1").with(import_of_database(&world)));
    let pull = planned(&world, pull);
    assert_shows(&world, &pull, [(FIRST, "blocked"), (SECOND, "needs approval")]);
    assert_snapshot!(transcript(&world, &pull));
    assert_holds(&pull.summary(), "removed {\n  from = terraform_data.database\n");

    BOB.approves(&pull);
    assert_shows(&world, &pull, [(FIRST, "blocked"), (SECOND, "waiting")]);
    assert!(has_database(&world));
    ALICE.pushes(&pull, layer(FIRST, "v1").with(FORGET));
    pull.wait_showing(FIRST, "needs approval", "1 forgotten");
    BOB.approves(&pull);

    pull.wait_status(FIRST, "applied");
    assert!(!has_database(&world) && world.applies(SECOND) == 1);
}

#[test]
fn a_destroy_stays_blocked_after_the_import_is_applied_and_planned_again() {
    let world = World::create();
    let repo = monolith(&world);
    let pull = ALICE.opens(&repo, layer(FIRST, "v1") + layer(STAGING, "v1").with(import_of_database(&world)));
    let pull = planned(&world, pull);

    BOB.approves(&pull);
    pull.wait_status(STAGING, "applied");
    BOB.commands(&pull, &format!("terrace plan {STAGING}"));
    world.settle();

    assert_eq!((pull.status(FIRST).as_str(), world.plans(STAGING)), ("blocked", 2));
}

#[test]
fn nothing_is_forgotten_unless_the_import_succeeds_whatever_the_usual_order() {
    let world = World::create();
    let (repo, gate) = (monolith(&world), world.gate("import"));
    let importer = layer(SECOND, "v1").with(import_of_database(&world)).with(gate.in_apply());
    let pull = planned(&world, ALICE.opens(&repo, layer(FIRST, "v1").with(FORGET) + importer));

    BOB.approves(&pull);
    gate.wait_arrivals(1);
    gate.fail();

    assert_shows(&world, &pull, [(FIRST, "waiting"), (SECOND, "apply failed")]);
    assert!(has_database(&world));
}

#[test]
fn a_destroy_waits_for_the_plan_of_a_new_import_and_goes_ahead_if_that_is_of_something_else() {
    let world = World::create();
    let repo = monolith(&world);
    let slow_plan = world.backend.trap("GET", SECOND, 1);
    let pull = ALICE.opens(&repo, layer(FIRST, "v1") + layer(SECOND, "v1").with(import("something-else")));
    pull.wait_status(FIRST, "needs approval");

    BOB.commands(&pull, &format!("approve {FIRST}"));
    pull.wait_showing(FIRST, "waiting", "which has new imports");
    slow_plan.open();

    pull.wait_status(FIRST, "applied");
    assert!(!has_database(&world));
}

#[test]
fn an_old_import_block_holds_no_destroy_up() {
    let world = World::create();
    let old_import = import("long-ago");
    let repo = live(&world, &[], layer(FIRST, "v1").with(DATABASE) + layer(SECOND, "v1").with(&old_import));
    let needs_new_output = hcl::root(SECOND, SECOND, "data.terraform_remote_state.first.outputs.new");
    let second = needs_new_output.with(hcl::reads("first", FIRST)).with(&old_import);
    let pull = ALICE.opens(&repo, layer(FIRST, "v1").with(hcl::output("new", "\"v2\"")) + second);
    assert_shows(&world, &pull, [(FIRST, "needs approval"), (SECOND, "waiting")]);

    BOB.commands(&pull, &format!("approve {FIRST}"));

    pull.wait_status(FIRST, "applied");
}

#[test]
fn a_later_pull_request_cannot_destroy_what_an_earlier_one_had_imported() {
    let world = World::create();
    let repo = monolith(&world);
    let first = planned(&world, ALICE.opens(&repo, layer(SECOND, "v1").with(import_of_database(&world))));
    BOB.merges(&first);
    first.wait_status(SECOND, "applied");

    let later = planned(&world, ALICE.opens(&repo, layer(FIRST, "v1")));

    assert_shows(&world, &later, [(FIRST, "blocked")]);
}

#[test]
fn nothing_is_forgotten_while_a_later_pull_request_has_the_import_to_apply() {
    let world = World::create();
    let (repo, gate) = (monolith(&world), world.gate("import"));
    let importer = |value| layer(SECOND, value).with(import_of_database(&world)).with(gate.in_apply());
    let pull = planned(&world, ALICE.opens(&repo, layer(FIRST, "v1").with(FORGET) + importer("v1")));
    gate.fail();
    BOB.merges(&pull);
    assert_shows(&world, &pull, [(FIRST, "waiting"), (SECOND, "apply failed")]);

    ALICE.pushes_to(&repo, "main", importer("v2"));

    assert_shows(&world, &pull, [(FIRST, "waiting"), (SECOND, "superseded")]);
    gate.open();
    let repair = repo.wait_issue(SECOND);
    repair.wait_status(SECOND, "needs approval");
    BOB.approves(&repair);
    pull.wait_status(FIRST, "applied");
}
