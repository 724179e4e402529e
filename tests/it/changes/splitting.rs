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
