//! Layers that read the state of a layer in another repository.

use super::*;

const READER: &str = "salaries";

#[track_caller]
fn with_reader(world: &World, name: &str, folder: &str, more: Files) -> Repo {
    let repo = world.create_repo(name, hcl::reader(folder, "net") + more);
    repo.deploy(&[folder]);
    world.install(repo)
}

#[test]
fn a_reader_gets_an_issue_at_home_and_neither_side_learns_a_name() {
    let world = World::create();
    let upstream = world.deployed(hcl::root("backbone", "net", "\"v1\"") + owners("* @acme/sre"));
    let payroll = with_reader(&world, "acme/payroll", READER, rules(["{ match: '**', approvals: 0 }"]));
    let idle = world.create_repo("acme/idle", layer("idle", "v1").with(hcl::reads("net", "net")));
    idle.deploy(&["idle"]);
    let idle = world.install(idle);
    let pull = planned(&world, ALICE.opens(&upstream, hcl::root("backbone", "net", "\"v2\"")));
    assert_holds(&pull.summary(), "read by 2 layers in other repositories");

    BOB.approves(&pull);

    let issue = payroll.wait_issue(READER);
    assert_shows(&world, &issue, [(READER, "needs approval")]);
    assert_snapshot!(transcript(&world, &issue));
    assert!(!["payroll", READER].iter().any(|name| upstream.published().contains(name)));
    assert!(!["acme/infra", "backbone"].iter().any(|name| payroll.published().contains(name)));
    assert_eq!((idle.issues("").len(), world.plans("idle")), (0, 1));
    DAVE.approves(&issue);
    assert_live(&world, READER, "v2", 1);
    issue.wait_closed();
}

#[test]
fn a_new_readers_apply_waits_for_the_writers_and_its_plan_is_renewed() {
    let world = World::create();
    let (upstream, gate) = (live(&world, &["net"], []), world.gate("apply"));
    let shop = world.install(world.create_repo("acme/shop", owners("* @acme/sre")));
    let reader = planned(&world, DAVE.opens(&shop, hcl::reader("app", "net")));
    BOB.approves(&planned(&world, ALICE.opens(&upstream, layer("net", "v2").with(gate.in_apply()))));
    gate.wait_arrivals(1);

    ERIN.approves(&reader);
    reader.wait_showing("app", "waiting", "for another repository");
    gate.open();

    reader.wait_showing("app", "needs approval", "v2");
    assert_eq!(world.applies("app"), 0);
    ERIN.approves(&reader);
    assert_live(&world, "app", "v2", 1);
}

#[test]
fn outputs_that_changed_before_a_reader_was_known_plan_nothing() {
    let world = World::create();
    BOB.merges(&proposed(&world, &["net"], []));
    assert_live(&world, "net", "v2", 1);

    with_reader(&world, "acme/payroll", READER, Files::default());

    world.settle();
    assert_eq!(world.plans(READER), 0);
}
