//! Layers that are removed, moved or destroyed.

use super::*;
use crate::kit::postgres::Database;

#[test]
fn a_removed_layer_passes_the_plan_check_and_keeps_its_resources_after_the_merge() {
    let world = World::create();
    let pull = planned(&world, ALICE.opens(&live(&world, &[APP, DB], []), removed(APP)));
    assert_snapshot!(transcript(&world, &pull));

    BOB.merges(&pull);
    assert_shows(&world, &pull, [(APP, "blocked")]);
    assert_live(&world, APP, "v1", 0);

    ALICE.commands(&pull, &format!("terrace plan --destroy {APP}"));
    assert_eq!(pull.wait_status(APP, "needs approval").counts, "+0 ~0 -1");
    BOB.commands(&pull, &format!("approve {APP}"));
    assert_shows(&world, &pull, [(APP, "applied")]);
    assert!(world.state(APP).resources().is_empty());
}

#[test]
fn nothing_short_of_its_full_name_approves_a_destruction() {
    let world = World::create();
    let pull = planned(&world, ALICE.opens(&live(&world, &[APP, DB], []), removed(APP)));
    ALICE.commands(&pull, &format!("terrace plan --destroy {APP}"));
    pull.wait_status(APP, "needs approval");

    for words in ["approve", "approve prod", "approve envs/*/app", "terrace apply envs/prod/app"] {
        BOB.says(&pull, words);
    }
    ERIN.reviews(&pull, Verdict::Approved);
    ERIN.merges(&pull);
    ALICE.says(&pull, &format!("approve {APP}"));

    assert_live(&world, APP, "v1", 0);
}

#[test]
fn a_layer_removed_by_a_direct_push_gets_an_issue_even_where_no_approval_is_needed() {
    let world = World::create();
    let repo = live(&world, &[APP, DB], rules(["{match: prod, approvals: 0}"]));

    ALICE.pushes_to(&repo, "main", removed(APP));

    let issue = repo.wait_issue(APP);
    assert_shows(&world, &issue, [(APP, "blocked")]);
    ALICE.pushes_to(&repo, "main", layer(APP, "v1"));
    issue.wait_closed();
    assert_live(&world, APP, "v1", 0);
}

#[test]
fn putting_the_layer_back_drops_its_destroy_plan() {
    let world = World::create();
    let pull = planned(&world, ALICE.opens(&live(&world, &[APP, DB], []), removed(APP)));
    ALICE.commands(&pull, &format!("terrace plan --destroy {APP}"));
    pull.wait_status(APP, "needs approval");

    ALICE.pushes(&pull, layer(APP, "v2"));

    assert_eq!(pull.wait_showing(APP, "needs approval", "v2").counts, "+0 ~1 -0");
}

#[test]
fn layers_are_destroyed_in_reverse_order() {
    let world = World::create();
    let repo = live(&world, &[FIRST, STAGING], hcl::reader(SECOND, FIRST));
    let pull = planned(&world, ALICE.opens(&repo, removed("envs/prod")));
    ALICE.commands(&pull, &format!("terrace plan --destroy {FIRST} {SECOND}"));
    assert_shows(&world, &pull, [(FIRST, "needs approval"), (SECOND, "needs approval")]);

    BOB.commands(&pull, &format!("approve {FIRST} {SECOND}"));

    assert_shows(&world, &pull, [(FIRST, "applied"), (SECOND, "applied")]);
    assert!(world.backend.requests("UNLOCK", SECOND)[0].at < world.backend.requests("LOCK", FIRST)[0].at);
    ALICE.merges(&pull);
    world.settle();
    assert!(repo.issues("").is_empty());
}

#[test]
fn closing_a_pull_request_that_destroyed_a_layer_offers_to_build_it_again() {
    let world = World::create();
    let repo = live(&world, &[APP, DB], []);
    let pull = planned(&world, ALICE.opens(&repo, removed(APP)));
    ALICE.commands(&pull, &format!("terrace plan --destroy {APP}"));
    pull.wait_status(APP, "needs approval");
    BOB.commands(&pull, &format!("approve {APP}"));
    pull.wait_status(APP, "applied");

    ALICE.closes(&pull);

    assert_eq!(repo.wait_issue(APP).wait_status(APP, "needs approval").counts, "+1 ~0 -0");
}

#[test]
fn a_layer_that_a_pull_request_made_and_then_dropped_is_not_lost_from_sight() {
    let world = World::create();
    let pull = planned(&world, ALICE.opens(&live(&world, &[DB], []), layer(APP, "v1")));
    BOB.approves(&pull);
    pull.wait_status(APP, "applied");

    ALICE.force_pushes(&pull, file("README.md", "Read me"));

    assert_shows(&world, &pull, [(APP, "blocked")]);
    ALICE.commands(&pull, &format!("terrace plan --destroy {APP}"));
    assert_eq!(pull.wait_status(APP, "needs approval").counts, "+0 ~0 -1");
}

#[test]
fn moving_a_layer_to_where_the_rules_are_looser_does_not_escape_the_old_ones() {
    let world = World::create();
    let repo = live(&world, &[APP], rules(["{match: staging, approvals: 0}"]));
    let pull = planned(&world, ALICE.opens(&repo, removed(APP) + hcl::root(STAGING, APP, "\"v2\"")));
    ALICE.says(&pull, "terrace apply").reply();

    ALICE.merges(&pull);

    assert_shows(&world, &pull, [(STAGING, "needs approval")]);
    assert_live(&world, APP, "v1", 0);
    BOB.approves(&pull);
    assert_live(&world, APP, "v2", 1);
}

#[test]
fn a_new_folder_cannot_take_over_the_state_of_another_layer() {
    let world = World::create();
    let repo = live(&world, &[APP], rules(["{match: staging, approvals: 0}"]));
    let pull = ALICE.opens(&repo, hcl::root(STAGING, APP, "\"v2\""));
    pull.wait_check(PLAN, "failure");
    assert_eq!(pull.status(STAGING), "blocked");

    ALICE.says(&pull, "terrace apply").reply();
    ALICE.merges(&pull);

    assert_live(&world, APP, "v1", 0);
}

#[test]
fn a_merge_that_removes_a_layer_and_its_rule_still_owes_that_rule() {
    let world = World::create();
    let repo = live(&world, &[APP, DB], rules([&format!("{{match: {APP}, approvers: ['@olga']}}")]));
    let pull = planned(&world, ALICE.opens(&repo, removed(&format!("{APP}/main.tf")) + removed(".terrace.yml")));
    ALICE.merges(&pull);
    ALICE.commands(&pull, &format!("terrace plan --destroy {APP}"));
    pull.wait_status(APP, "needs approval");

    BOB.commands(&pull, &format!("approve {APP}"));
    assert_live(&world, APP, "v1", 0);
    OLGA.commands(&pull, &format!("approve {APP}"));

    assert_shows(&world, &pull, [(APP, "applied")]);
}

#[test]
fn a_folder_that_moves_is_not_offered_for_destruction_if_the_server_says_where_its_state_is() {
    let (world, states) = (World::create(), Database::create());
    let (connection, socket) = (states.conn_str(), states.cluster.socket_folder().display());
    let launch = world.server().env("PG_CONN_STR", connection).env("TERRACE_PASS_ENV", "PG_CONN_STR");
    launch.env("TERRACE_SANDBOX_PATHS", format!("{socket}:rw")).start();
    let root = |dir: &str| {
        file(&format!("{dir}/main.tf"), "terraform {\n  backend \"pg\" {}\n}\n").with(hcl::resource("main", "1"))
    };
    let repo = world.repo(root("app") + rules(["{match: app, approvers: ['@olga']}"]));
    let pull = planned(&world, ALICE.opens(&repo, removed("app") + root("apps/shop")));
    assert_shows(&world, &pull, [("apps/shop", "needs approval")]);
    assert_holds(&pull.summary(), "in a new folder");

    BOB.approves(&pull);
    assert_shows(&world, &pull, [("apps/shop", "needs approval")]);
    OLGA.approves(&pull);
    assert_shows(&world, &pull, [("apps/shop", "ready")]);
    ALICE.merges(&pull);

    assert_shows(&world, &pull, [("apps/shop", "applied")]);
}

#[test]
fn a_new_layer_whose_state_gets_another_address_after_its_first_apply_is_applied_there() {
    let world = World::create();
    let pull = planned(&world, ALICE.opens(&live(&world, &[DB], []), hcl::root(APP, "mistyped", "\"v1\"")));
    BOB.approves(&pull);
    pull.wait_status(APP, "applied");
    ALICE.pushes(&pull, layer(APP, "v2"));
    pull.wait_showing(APP, "needs approval", "now names another state");

    BOB.merges(&pull);

    assert_shows(&world, &pull, [(APP, "applied")]);
    assert_live(&world, APP, "v2", 1);
    assert!(pull.repo.issues("").is_empty());
}
