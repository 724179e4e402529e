//! The rule `windows`.

use chrono::{DateTime, TimeDelta, Utc};

use super::*;

fn window(opens: DateTime<Utc>, more: &str) -> Files {
    let cron = opens.format("%S %M %H * * *");
    rules([&format!("{{ match: prod, windows: [{{ cron: '{cron}', duration: 1h }}], {more} }}")])
}

#[test]
fn outside_its_window_a_layer_waits_across_a_restart_and_yields_to_an_override() {
    let world = World::create();
    let server = world.server().config(EMERGENCY).start();
    let opens = Utc::now() + TimeDelta::hours(6);
    let pull = proposed(&world, &[APP], window(opens, ""));

    BOB.approves(&pull);
    pull.wait_showing(APP, "waiting", &opens.format("for its apply window, until %a %Y-%m-%d %H:%M UTC").to_string());
    server.restart();
    assert_shows(&world, &pull, [(APP, "waiting")]);
    assert_live(&world, APP, "v1", 0);

    OLGA.commands(&pull, &format!("terrace override {APP} checkout is down"));
    assert_live(&world, APP, "v2", 1);
}

#[test]
fn the_apply_starts_when_the_window_opens_with_a_plan_that_is_renewed() {
    let world = World::create();
    let pull = proposed(&world, &[APP], []);
    let opens = Utc::now() + TimeDelta::seconds(10);
    DAVE.pushes_to(&pull.repo, "main", window(opens, "max_plan_age: 1s"));
    world.settle();

    BOB.approves(&pull);

    pull.wait_status(APP, "applied");
    let since_opening = format!("SELECT count(*) FROM runs WHERE queued_at >= to_timestamp({})", opens.timestamp());
    assert_eq!((world.database.count(&since_opening), world.plans(APP)), (2, 2));
}

#[test]
fn taking_a_window_away_starts_no_apply() {
    let world = World::create();
    let pull = proposed(&world, &[APP], window(Utc::now() + TimeDelta::hours(6), ""));
    BOB.approves(&pull);
    assert_shows(&world, &pull, [(APP, "waiting")]);

    DAVE.pushes_to(&pull.repo, "main", removed(".terrace.yml"));

    assert_shows(&world, &pull, [(APP, "ready")]);
}

#[test]
fn a_merge_that_takes_the_window_away_is_not_applied_outside_it() {
    let world = World::create();
    let repo = live(&world, &[APP], window(Utc::now() + TimeDelta::hours(6), ""));
    let pull = planned(&world, ALICE.opens(&repo, layer(APP, "v2") + removed(".terrace.yml")));

    BOB.merges(&pull);

    assert_shows(&world, &pull, [(APP, "ready")]);
}
