//! Code that reaches the tracked branch before it is applied.

use std::collections::BTreeSet;

use super::*;
use crate::kit::http::Reply;

#[track_caller]
fn pushed(repo: &Repo, by: Person, dir: &str, value: &str) -> Conversation {
    by.pushes_to(repo, "main", layer(dir, value));
    let issue = repo.wait_issue(dir);
    issue.wait_showing(dir, "needs approval", value);
    issue
}

#[test]
fn a_direct_push_is_approved_on_its_issue_but_not_by_its_pusher() {
    let world = World::create();
    let repo = live(&world, &[APP], []);
    let issue = pushed(&repo, BOB, APP, "v2");
    assert_snapshot!("waiting", transcript(&world, &issue));

    BOB.says(&issue, "approve").reply();
    assert_live(&world, APP, "v1", 0);
    ERIN.approves(&issue);

    issue.wait_closed();
    assert_live(&world, APP, "v2", 1);
}

#[test]
fn reverting_a_direct_push_closes_its_issue() {
    let world = World::create();
    let repo = live(&world, &[APP], []);
    let before = repo.tip("main");
    let issue = pushed(&repo, ALICE, APP, "v2");

    ALICE.resets(&repo, "main", &before);

    issue.wait_closed();
    BOB.says(&issue, "approve").reply();
    assert_live(&world, APP, "v1", 0);
}

#[test]
fn force_pushing_away_what_was_applied_is_a_change_too() {
    let world = World::create();
    let repo = live(&world, &[APP], []);
    let before = repo.tip("main");
    BOB.merges(&planned(&world, ALICE.opens(&repo, layer(APP, "v2"))));
    assert_live(&world, APP, "v2", 1);

    ERIN.resets(&repo, "main", &before);

    let issue = repo.wait_issue(APP);
    issue.wait_status(APP, "needs approval");
    ERIN.says(&issue, "approve").reply();
    BOB.approves(&issue);
    assert_live(&world, APP, "v1", 2);
}

#[test]
fn a_second_push_makes_an_approval_on_the_issue_void() {
    let world = World::create();
    let repo = live(&world, &[APP], rules(["{match: prod, approvals: 2}"]));
    let issue = pushed(&repo, ALICE, APP, "v2");
    BOB.approves(&issue);

    ALICE.pushes_to(&repo, "main", layer(APP, "v2").with("# A remark.\n"));
    world.settle();
    ERIN.approves(&repo.wait_issue(APP));

    assert_live(&world, APP, "v1", 0);
    assert_eq!(repo.issues(APP).iter().filter(|issue| issue.is_open()).count(), 1);
}

#[test]
fn a_pull_request_that_applies_the_pushed_code_too_closes_the_issue() {
    let world = World::create();
    let repo = live(&world, &[APP], []);
    let issue = pushed(&repo, BOB, APP, "v2");
    let pull = planned(&world, ALICE.opens(&repo, file("envs/prod/app/cache.tf", hcl::resource("cache", "1"))));

    assert_holds(&BOB.says(&pull, "approve").reply(), "bob");
    ERIN.approves(&pull);
    assert_live(&world, APP, "v2", 1);
    ALICE.merges(&pull);

    issue.wait_closed();
    assert_live(&world, APP, "v2", 1);
}

#[test]
fn a_direct_push_takes_over_from_a_merged_pull_request() {
    let world = World::create();
    let pull = planned(&world, BOB.opens(&live(&world, &[APP], []), layer(APP, "v2")));
    BOB.merges(&pull);
    world.settle();

    let issue = pushed(&pull.repo, ALICE, APP, "v3");

    assert_shows(&world, &pull, [(APP, "superseded")]);
    ERIN.says(&pull, "approve").reply();
    // Bob's code is still among what would be applied.
    BOB.says(&issue, "approve").reply();
    assert_live(&world, APP, "v1", 0);
    ERIN.approves(&issue);
    assert_live(&world, APP, "v3", 1);
}

#[test]
fn an_issue_waits_for_the_pending_change_of_its_predecessor() {
    let world = World::create();
    let repo = live(&world, &[FIRST, SECOND], []);
    let (first, second) = (pushed(&repo, ALICE, FIRST, "v2"), pushed(&repo, ALICE, SECOND, "v2"));

    BOB.approves(&second);
    assert_shows(&world, &second, [(SECOND, "waiting")]);
    assert_live(&world, SECOND, "v1", 0);
    BOB.approves(&first);

    second.wait_closed();
    assert_live(&world, SECOND, "v2", 1);
}

#[test]
fn a_push_that_needs_no_apply_leaves_no_issue_open_and_moves_the_baseline() {
    let world = World::create();
    let repo = live(&world, &[APP], owners("* @acme/sre\nnotes.tf @acme/dev"));
    ALICE.pushes_to(&repo, "main", file("envs/prod/app/notes.tf", "# A remark.\n"));
    world.settle();
    assert!(!repo.issues(APP).iter().any(Conversation::is_open));

    BOB.approves(&planned(&world, ALICE.opens(&repo, layer(APP, "v2"))));

    assert_live(&world, APP, "v2", 1);
}

#[test]
fn a_push_of_very_many_commits_costs_a_bounded_number_of_calls_and_stays_its_pushers() {
    let world = World::create();
    let repo = live(&world, &[APP], []);
    let on_top = |parent: String, n| repo.commit(&parent, BOB.0, layer(APP, &format!("v{n}")));
    BOB.resets(&repo, "main", &(2..=250).fold(repo.tip("main"), on_top));
    let issue = repo.wait_issue(APP);
    issue.wait_showing(APP, "needs approval", "v250");

    BOB.says(&issue, "approve").reply();

    assert_live(&world, APP, "v1", 0);
    let asked = world.github.calls(r"GET .*/commits/\w+/pulls$");
    assert_eq!(BTreeSet::from_iter(asked.iter().map(|call| &call.line)).len(), 200);
}

#[test]
fn closing_the_issue_by_hand_does_not_leave_the_branch_unapplied_in_silence() {
    let world = World::create();
    let repo = live(&world, &[APP], []);
    ALICE.closes(&pushed(&repo, ALICE, APP, "v2"));
    world.settle();

    let issue = pushed(&repo, ALICE, APP, "v3");

    BOB.approves(&issue);
    assert_live(&world, APP, "v3", 1);
}

#[test]
fn rules_loosened_by_the_same_merge_do_not_judge_it() {
    let world = World::create();
    let repo = live(&world, &[APP], []);
    let loosening = rules(["{match: prod, approvals: 0}"]) + owners("* @dave");
    let pull = planned(&world, ALICE.opens(&repo, layer(APP, "v2") + loosening));

    DAVE.merges(&pull);
    assert_shows(&world, &pull, [(APP, "needs approval")]);
    // Nor does a later push, which the new rules alone would let through, carry it along.
    ALICE.pushes_to(&repo, "main", layer(APP, "v3"));
    let issue = repo.wait_issue(APP);
    assert_shows(&world, &issue, [(APP, "needs approval")]);
    assert_live(&world, APP, "v1", 0);

    BOB.approves(&issue);
    assert_live(&world, APP, "v3", 1);
    ALICE.pushes_to(&repo, "main", layer(APP, "v4"));
    assert_live(&world, APP, "v4", 2);
}

#[test]
fn merges_that_are_heard_of_at_once_each_apply_their_own_layer() {
    let world = World::create();
    let repo = live(&world, &[APP, DB], []);
    let pulls = [APP, DB].map(|dir| planned(&world, ALICE.opens(&repo, layer(dir, "v2"))));

    let merges = world.github.holding(|| {
        BOB.merges_by(&pulls[0], MergeMethod::Rebase);
        BOB.merges_by(&pulls[1], MergeMethod::Squash);
    });
    world.github.deliver(merges.into_iter().rev());

    assert_live(&world, APP, "v2", 1);
    assert_live(&world, DB, "v2", 1);
    assert_eq!((world.plans(APP), world.plans(DB), repo.issues("").len()), (1, 1, 0));
}

#[test]
fn a_merge_whose_push_is_never_heard_of_is_applied_all_the_same() {
    let world = World::create();
    let pull = proposed(&world, &[APP], []);

    let merge = world.github.holding(|| drop(BOB.merges(&pull)));
    world.github.deliver(merge.into_iter().filter(|delivery| delivery.event != "push"));

    assert_live(&world, APP, "v2", 1);
}

#[test]
fn an_apply_that_fails_after_the_merge_starts_over_on_the_merged_pull_request() {
    let world = World::create();
    let gate = world.gate("apply");
    gate.fail();
    let pull = planned(&world, ALICE.opens(&live(&world, &[APP], []), layer(APP, "v2").with(gate.in_apply())));
    BOB.merges(&pull);
    assert_shows(&world, &pull, [(APP, "apply failed")]);
    assert!(!mentions(&pull.messages().join("\n")).is_empty());

    gate.open();
    ALICE.commands(&pull, "terrace plan");
    assert_shows(&world, &pull, [(APP, "needs approval")]);
    BOB.approves(&pull);

    assert_shows(&world, &pull, [(APP, "applied")]);
    assert_eq!(gate.arrivals(), 2);
}

#[test]
fn what_is_pushed_while_the_rules_are_broken_is_picked_up_when_they_are_mended() {
    let world = World::create();
    let relaxed = rules(["{match: staging, approvals: 0}"]);
    let repo = live(&world, &[APP, STAGING], relaxed.clone());

    ALICE.pushes_to(&repo, "main", config("rules: [{match: staging, aprovals: 0}]"));
    ALICE.pushes_to(&repo, "main", layers(&[APP, STAGING], "v2"));
    assert_live(&world, STAGING, "v1", 0);
    assert_holds(&repo.published(), "aprovals");
    ALICE.pushes_to(&repo, "main", relaxed);

    repo.wait_issue(APP).wait_status(APP, "needs approval");
    assert_live(&world, STAGING, "v2", 1);
}

#[test]
fn a_merge_that_drops_the_github_environment_still_owes_its_reviewers() {
    let world = World::create();
    let repo = live(&world, &[APP], rules(["{match: prod, github_environment: live}"]));
    repo.add_environment("live", &["olga"]);
    let pull = planned(&world, ALICE.opens(&repo, layer(APP, "v2") + removed(".terrace.yml")));

    BOB.merges(&pull);
    assert_live(&world, APP, "v1", 0);
    OLGA.approves(&pull);

    assert_live(&world, APP, "v2", 1);
}

#[test]
fn a_tracked_branch_that_is_made_again_is_not_taken_for_applied() {
    let world = World::create();
    let repo = live(&world, &[APP], rules(["{match: prod, branch: production}"]));
    DAVE.pushes_to(&repo, "production", file("NOTES.md", "Promote from main.\n"));
    world.settle();
    DAVE.deletes_branch(&repo, "production");
    world.settle();

    DAVE.pushes_to(&repo, "production", layer(APP, "v2"));

    repo.wait_issue(APP).wait_status(APP, "needs approval");
}

#[test]
fn a_merge_that_github_has_yet_to_tie_to_its_commits_is_no_push_by_the_merger() {
    for method in [MergeMethod::Squash, MergeMethod::Rebase] {
        let world = World::create();
        let pull = proposed(&world, &[APP], []);
        ALICE.pushes(&pull, file("README.md", "Read me"));
        let pull = planned(&world, pull);
        world.github.fail("GET .*/commits/.*/pulls$", 2, Fault::Answer(Reply::new(200, "[]")));

        BOB.merges_by(&pull, method);

        assert_shows(&world, &pull, [(APP, "applied")]);
        assert!(pull.repo.issues("").is_empty());
    }
}

#[test]
fn while_another_tracked_branch_is_broken_only_its_repair_passes_the_checks() {
    let world = World::create();
    let repo = live(&world, &[APP, DB], rules([&format!("{{match: {APP}, branch: production, after: [{DB}]}}")]));
    ALICE.pushes_to(&repo, "production", hcl::reader(DB, APP));
    repo.wait_issue(".terrace.yml");

    ALICE.opens(&repo, layer(DB, "v2")).wait_check(APPLY, "failure");
    let repair = ALICE.opens(&repo, rules([&format!("{{match: {APP}, branch: production}}")]));
    repair.wait_check(APPLY, "action_required");
    BOB.approves(&repair);

    repair.wait_check(APPLY, "success");
}

#[test]
fn a_revert_that_is_merged_during_the_apply_stays_its_authors_change() {
    let world = World::create();
    let gate = world.gate("apply");
    let repo = live(&world, &[APP], []);
    BOB.merges(&planned(&world, ALICE.opens(&repo, file("envs/prod/app/slow.tf", gate.in_apply()))));
    gate.wait_arrivals(1);
    let revert = ERIN.opens(&repo, removed("envs/prod/app/slow.tf"));
    assert_shows(&world, &revert, [(APP, "no changes")]);
    ERIN.merges(&revert);
    world.settle();

    gate.open();

    assert_shows(&world, &revert, [(APP, "needs approval")]);
    ERIN.says(&revert, "approve").reply();
    assert_live(&world, APP, "v1", 1);
    assert!(repo.issues("").is_empty());
}
