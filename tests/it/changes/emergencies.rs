//! `override`, `freeze` and `unfreeze`.

use super::*;

fn with_on_call() -> World {
    let world = World::create();
    world.server().config(EMERGENCY).start();
    world
}

#[test]
fn an_override_passes_a_freeze_and_its_reason_stays_text() {
    let world = with_on_call();
    let pull = proposed(&world, &[APP, DB], []);
    OLGA.commands(&pull, "terrace freeze prod end of quarter, ask @acme/dev");
    OLGA.says(&pull, &format!("terrace override {APP}")).reply();

    OLGA.commands(&pull, &format!("terrace override {APP} the site is down ``` @everyone"));

    assert_shows(&world, &pull, [(APP, "applied"), (DB, "blocked")]);
    let called = mentions(&pull.repo.published());
    assert!(called.contains(&"@acme/sre".into()) && !called.iter().any(|it| it == "@everyone" || it == "@acme/dev"));
    assert_snapshot!(transcript(&world, &pull));
}

#[test]
fn an_override_does_not_pass_another_pull_requests_lock() {
    let world = with_on_call();
    let holder = proposed(&world, &[APP], []);
    BOB.approves(&holder);
    holder.wait_status(APP, "applied");
    let other = planned(&world, DAVE.opens(&holder.repo, layer(APP, "v3")));

    assert_holds(&OLGA.says(&other, &format!("terrace override {APP} it is urgent")).reply(), "#1");

    assert_live(&world, APP, "v2", 1);
}

#[test]
fn an_override_covers_only_the_plan_that_was_on_show() {
    let world = with_on_call();
    let pull = proposed(&world, &[APP], []);
    pull.repo.tamper(APP, layer(APP, "by hand"));

    OLGA.commands(&pull, &format!("terrace override {APP} it is urgent"));

    pull.wait_showing(APP, "needs approval", "by hand");
    assert_live(&world, APP, "by hand", 0);
}

#[test]
fn an_override_ends_with_its_apply_although_the_base_moved_meanwhile() {
    let world = with_on_call();
    let gate = world.gate("apply");
    let repo = live(&world, &[APP], []);
    let pull = planned(&world, ALICE.opens(&repo, layer(APP, "v2").with(gate.in_apply())));
    OLGA.commands(&pull, &format!("terrace override {APP} it is urgent"));
    gate.wait_arrivals(1);

    DAVE.pushes_to(&repo, "main", file("envs/prod/app/cache.tf", hcl::resource("cache", "1")));
    world.settle();
    gate.open();

    pull.wait_showing(APP, "needs approval", "terraform_data.cache");
    assert_live(&world, APP, "v2", 1);
}

#[test]
fn a_freeze_holds_for_other_changes_and_new_layers_and_outlives_its_pull_request() {
    let world = with_on_call();
    let repo = live(&world, &[APP, STAGING], rules(["{match: '**', approvals: 0}"]));
    let notice = ALICE.opens(&repo, file("README.md", "Read me"));
    OLGA.commands(&notice, "terrace freeze prod for the holidays");
    ALICE.closes(&notice);

    ALICE.pushes_to(&repo, "main", layers(&[APP, DB, STAGING], "v2"));

    assert_live(&world, STAGING, "v2", 1);
    let (app, db) = (repo.wait_issue(APP), repo.wait_issue(DB));
    assert_shows(&world, &db, [(DB, "blocked")]);
    assert_holds(&app.summary(), "for the holidays");
    OLGA.commands(&app, "terrace unfreeze prod");
    assert_shows(&world, &app, [(APP, "ready")]);
    assert_live(&world, APP, "v1", 0);
}

#[test]
fn a_freeze_ends_a_request_that_was_waiting() {
    let world = with_on_call();
    let gate = world.gate("apply");
    let repo = live(&world, &[FIRST, SECOND], []);
    let pull = planned(&world, ALICE.opens(&repo, layer(FIRST, "v2").with(gate.in_apply()) + layer(SECOND, "v2")));
    BOB.approves(&pull);
    gate.wait_arrivals(1);

    OLGA.commands(&pull, "terrace freeze prod something is wrong");
    OLGA.commands(&pull, "terrace unfreeze prod");
    gate.open();

    assert_shows(&world, &pull, [(FIRST, "applied"), (SECOND, "ready")]);
}

#[test]
fn one_layer_can_be_thawed_out_of_a_wider_freeze() {
    let world = with_on_call();
    let pull = proposed(&world, &[APP, DB], []);
    OLGA.commands(&pull, "terrace freeze prod for the holidays");
    BOB.says(&pull, "terrace unfreeze prod").reply();

    OLGA.commands(&pull, &format!("terrace unfreeze {DB}"));

    assert_shows(&world, &pull, [(APP, "blocked"), (DB, "needs approval")]);
}

#[test]
fn an_override_applies_before_the_merge_and_passes_a_failed_check_but_no_failed_plan() {
    let world = with_on_call();
    let repo = live(&world, &[APP, DB], rules(["{match: prod, apply: manual}"]));
    let untidy = layer(APP, "v2").with("locals {\nhurry=true\n}\n");
    let pull = ALICE.opens(&repo, untidy + hcl::root(DB, DB, "var.undeclared"));
    assert_shows(&world, &pull, [(APP, "failed"), (DB, "failed")]);
    assert_holds(&pull.row(APP).text, "+0 ~1 -0");
    assert_holds(&BOB.says(&pull, &format!("approve {APP}")).reply(), "A check has failed");

    OLGA.says(&pull, &format!("terrace override {DB} the site is down")).reply();
    OLGA.commands(&pull, &format!("terrace override {APP} the site is down"));

    assert_shows(&world, &pull, [(APP, "applied"), (DB, "failed")]);
    ALICE.merges(&pull);
    assert_live(&world, APP, "v2", 1);
}
