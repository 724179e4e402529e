//! GitHub keeps checks by commit, so pull requests with one head share them.

use super::*;

/// `release` holds new code for a layer that deploys from `main`, and for one that deploys from `production`.
fn with_release(world: &World, staging: Files) -> Repo {
    let repo = live(world, &[STAGING, APP], rules(["{match: prod, branch: production}"]));
    DAVE.resets(&repo, "production", &repo.tip("main"));
    ALICE.pushes_to(&repo, "release", staging + layer(APP, "v2"));
    repo
}

fn promote(repo: &Repo, base: &str) -> Pull {
    ALICE.proposes(repo, [], Proposal { base, branch: Some("release"), ..Proposal::default() })
}

fn outcome(world: &World, pull: &Pull, check: &str) -> String {
    world.settle();
    pull.check(check).unwrap().conclusion.unwrap_or_default()
}

#[test]
fn a_check_passes_only_once_it_has_passed_for_both() {
    let world = World::create();
    let repo = with_release(&world, layer(STAGING, "v2"));
    let (production, staging) = (promote(&repo, "production"), promote(&repo, "main"));
    assert_shows(&world, &staging, [(STAGING, "needs approval")]);

    BOB.approves(&staging);
    assert_shows(&world, &staging, [(STAGING, "applied")]);
    assert_eq!(outcome(&world, &staging, APPLY), "action_required");
    assert_holds(&repo.published(), &format!("#{} has the same head", production.number));

    ALICE.closes(&production);
    assert_eq!(outcome(&world, &staging, APPLY), "success");

    ALICE.reopens(&production);
    assert_shows(&world, &production, [(APP, "needs approval")]);
    ALICE.merges(&staging);
    assert_eq!(outcome(&world, &production, APPLY), "action_required");
}

#[test]
fn the_newer_run_of_one_that_is_closed_does_not_hide_the_others_result() {
    let world = World::create();
    let gate = world.gate("plan");
    let repo = with_release(&world, layer(STAGING, "v2").with(gate.in_plan()));
    let staging = promote(&repo, "main");
    staging.wait_check(PLAN, "in_progress");
    let production = promote(&repo, "production");
    production.wait_check(PLAN, "action_required");

    ALICE.closes(&production);
    staging.wait_check(PLAN, "in_progress");
    gate.open();

    assert_shows(&world, &staging, [(STAGING, "needs approval")]);
    assert_eq!(outcome(&world, &staging, PLAN), "success");
}

#[test]
fn automerge_waits_until_the_checks_have_passed_for_both() {
    let world = World::create();
    world.github.hub().app.permissions.insert("contents".into(), "write".into());
    let repo = with_release(&world, layer(STAGING, "v2"));
    ALICE.pushes_to(&repo, "main", rules(["{match: prod, branch: production}", "{match: staging, automerge: merge}"]));
    let (production, staging) = (promote(&repo, "production"), promote(&repo, "main"));
    assert_shows(&world, &production, [(APP, "needs approval")]);
    assert_shows(&world, &staging, [(STAGING, "needs approval")]);

    BOB.approves(&staging);
    assert_shows(&world, &staging, [(STAGING, "applied")]);
    assert!(staging.is_open());

    ALICE.closes(&production);
    staging.wait_closed();
    world.settle();
    assert_eq!(world.github.calls("PUT .*/merge$").len(), 1);
}
