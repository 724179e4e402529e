//! One repository's work does not hold up another's, and idle repositories cost next to nothing.

use super::APP;
use crate::kit::prelude::*;

#[test]
fn slots_go_round_the_repositories_and_then_round_their_changes() {
    let world = World::create();
    world.server().env("TERRACE_CONCURRENCY", 1).start();
    let [monolith, shop] =
        ["acme/monolith", "acme/shop"].map(|name| world.install(world.create_repo(name, owners("* @acme/sre"))));
    let gate = world.gate("first");
    let large = ["b", "c", "d", "e"].map(|name| layer(&format!("large-{name}"), "v1")).into_iter().collect::<Files>();
    let large = ALICE.opens(&monolith, large + layer("large-a", "v1").with(gate.in_plan()));
    gate.wait_arrivals(1);
    DAVE.opens(&monolith, layer("small", "v1")).wait_status("small", "queued");
    DAVE.opens(&shop, layer("shop-a", "v1") + layer("shop-b", "v1")).wait_status("shop-b", "queued");

    gate.open();

    large.wait_check("terrace/plan", "success");
    let runs = world.database.rows("SELECT layer FROM runs ORDER BY started_at");
    let order: Vec<_> = runs.iter().map(|run| run["layer"].as_str().unwrap()).collect();
    assert_eq!(order, ["large-a", "shop-a", "small", "shop-b", "large-b", "large-c", "large-d", "large-e"]);
}

#[test]
fn a_dozen_fetches_that_hang_stall_no_other_repository() {
    let world = World::create();
    let quick = world.repo(layer(APP, "v1"));
    let hanging = (0..12).map(|number| {
        let gate = world.github.pause(&format!("GET /acme/slow{number}.git/info/refs"));
        world.github.set_installed(world.create_repo(&format!("acme/slow{number}"), layer(APP, "v1")).id, true);
        gate
    });
    Vec::from_iter(hanging).iter().for_each(|gate| gate.wait_arrivals(1));

    ALICE.opens(&quick, layer(APP, "v2")).wait_status(APP, "needs approval");
}

#[test]
fn the_survey_finds_a_push_that_was_never_logged_and_leaves_idle_repositories_alone() {
    let world = World::create();
    world.server().env("TERRACE_SURVEY_SECONDS", 1).start();
    world.install(world.create_repo("acme/idle", layer("idle", "v1")));
    let busy = world.repo(layer(APP, "v1") + rules(["{match: '**', approvals: 0}"]));
    let push_unheard = |value| {
        world.github.holding(|| drop(ALICE.pushes_to(&busy, "main", layer(APP, value))));
        world.wait_value(APP, value);
    };
    push_unheard("v2");
    let calls = || world.github.calls("acme/idle").len();
    let before = calls();

    push_unheard("v3");
    push_unheard("v4");

    assert_eq!(calls(), before);
}
