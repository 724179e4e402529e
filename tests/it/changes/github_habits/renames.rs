//! The organisation is renamed.

use super::*;

#[test]
fn teams_and_the_platforms_rules_hold_under_the_old_name_with_or_without_the_webhook() {
    for is_delivered in [true, false] {
        let world = World::create();
        let server = world.server().config("rules: [{repos: acme/*, match: prod, approvals: 2}]").start();
        let pull = proposed(&world, &[APP], []);

        let deliveries = world.github.holding(|| world.github.rename_organization("acme", "apex"));
        world.github.deliver(deliveries.into_iter().filter(|_| is_delivered));
        BOB.approves(&pull);
        assert_shows(&world, &pull, [(APP, "needs approval")]);
        DAVE.approves(&pull);

        assert_live(&world, APP, "v2", 1);
        assert_holds(&server.run(&["doctor"]).succeeds().stdout, "apex used to be called acme");
    }
}

#[test]
fn a_list_of_repositories_that_names_the_old_organisation_still_serves_them_after_a_restart() {
    let world = World::create();
    let server = world.server().env("TERRACE_REPOS", "acme/*").start();
    let repo = live(&world, &[APP], []);
    server.stop();

    world.github.holding(|| world.github.rename_organization("acme", "apex"));
    server.restart();

    BOB.approves(&planned(&world, ALICE.opens(&repo, layer(APP, "v2"))));
    assert_live(&world, APP, "v2", 1);
}
