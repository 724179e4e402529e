//! The rule `guards`.

use super::*;

fn guarded(guard: &str) -> Files {
    config(&format!("rules: [{{ match: prod, guards: [{guard}] }}]"))
}

#[track_caller]
fn replacing_the_database(world: &World, more: Files) -> Pull {
    let repo = live(world, &[], layer(APP, "v1").with(database(15)) + more);
    planned(world, ALICE.opens(&repo, layer(APP, "v2").with(database(16))))
}

#[test]
fn a_guard_names_what_set_it_off_and_adds_to_the_platforms() {
    let world = World::create();
    world.server().config("rules: [{ guards: [{ actions: replace, approvers: '@acme/on-call' }] }]").start();
    let pull = replacing_the_database(&world, guarded("{ attributes: triggers_replace, approvers: '@acme/dev' }"));
    assert_snapshot!(transcript(&world, &pull));
    assert_eq!(pull.check(APPLY).unwrap().title, "needs approval: 1 · replaces 1 resource");
    assert_eq!(pull.check(PLAN).unwrap().title, "1 layer: +1 ~1 -1 · replaces 1 resource");

    BOB.approves(&pull);
    CAROL.approves(&pull);
    assert_shows(&world, &pull, [(APP, "needs approval")]);
    OLGA.approves(&pull);

    assert_live(&world, APP, "v2", 1);
}

#[test]
fn a_guard_ends_a_request_that_came_before_the_plan_where_approvals_are_waived() {
    let world = World::create();
    let rule = rules(["{ match: prod, approvals: 0, guards: [{ resources: '*.database' }] }"]);
    let repo = live(&world, &[], layer(APP, "v1").with(database(15)) + rule);
    let slow_plan = world.backend.trap("GET", APP, 1);
    let pull = ALICE.opens(&repo, layer(APP, "v2").with(database(16)));
    slow_plan.wait_arrivals(1);
    ALICE.commands(&pull, "terrace apply");

    slow_plan.open();

    assert_shows(&world, &pull, [(APP, "needs approval")]);
    assert_eq!((pull.check(APPLY).unwrap().outcome(), world.applies(APP)), ("action_required", 0));
}

#[test]
fn a_guard_that_denies_yields_only_to_an_override() {
    let world = World::create();
    world.server().config(EMERGENCY).start();
    let pull = replacing_the_database(&world, guarded("{ actions: [destroy, replace], deny: true }"));

    BOB.approves(&pull);
    assert_shows(&world, &pull, [(APP, "blocked")]);
    assert_snapshot!(transcript(&world, &pull));
    OLGA.commands(&pull, &format!("terrace override {APP} it has been migrated"));

    assert_live(&world, APP, "v2", 1);
}

#[test]
fn a_guard_holds_for_a_plan_that_was_made_before_it_and_its_removal_starts_no_apply() {
    let world = World::create();
    let pull = replacing_the_database(&world, Files::default());
    DAVE.pushes_to(&pull.repo, "main", guarded("{ actions: replace, approvals: 2 }"));
    pull.wait_showing(APP, "needs approval", "actions: [replace]");
    assert_eq!(world.plans(APP), 1);
    BOB.merges(&pull);
    assert_shows(&world, &pull, [(APP, "needs approval")]);

    DAVE.pushes_to(&pull.repo, "main", removed(".terrace.yml"));

    assert_shows(&world, &pull, [(APP, "ready")]);
    assert_live(&world, APP, "v1", 0);
}

#[test]
fn a_merge_sheds_no_guard_by_removing_it() {
    let world = World::create();
    let repo = live(&world, &[], layer(APP, "v1").with(database(15)) + guarded("{ actions: replace, deny: true }"));
    let pull = planned(&world, ALICE.opens(&repo, layer(APP, "v2").with(database(16)) + removed(".terrace.yml")));

    BOB.merges(&pull);

    assert_shows(&world, &pull, [(APP, "blocked")]);
    assert_live(&world, APP, "v1", 0);
}

#[test]
fn terrace_plan_says_which_guards_are_set_off_and_whether_the_plan_is_routine() {
    let world = World::create();
    let rule = "{ match: prod, guards: [{ actions: replace, approvals: 2 }], routine: [{ actions: update }] }";
    let repo = world.create_repo("acme/infra", layer(APP, "v1").with(database(15)) + rules([rule]));
    repo.deploy(&[APP]);
    let checkout = repo.checkout("main");
    let verdicts = |version| {
        checkout.write(layer(APP, "v2").with(database(version)));
        let printed = checkout.terrace(&["plan"]).succeeds().stdout;
        let is_verdict = |line: &&str| ["Sets off", "Routine", "Not routine"].iter().any(|it| line.starts_with(it));
        printed.lines().filter(is_verdict).collect::<Vec<_>>().join("\n")
    };

    assert_snapshot!(verdicts(15), @"Routine by { actions: [update] }, unless the code also changes what no plan shows, such as a provisioner");
    assert_snapshot!(verdicts(16), @"
    Sets off the guard { actions: [replace], approvals: 2 } with terraform_data.database
    Not routine, so it needs its approvals
    ");
}
