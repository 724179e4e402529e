//! When a layer is applied: the `apply` and `branch` rules, merge queues and automerge.

use super::*;
use crate::kit::github::model::now;

#[test]
fn a_layer_is_not_applied_before_the_merge_if_its_predecessor_is_not() {
    let world = World::create();
    let pull = proposed(&world, &[FIRST, SECOND], rules([&format!("{{match: {FIRST}, apply: merge}}")]));

    BOB.approves(&pull);
    pull.wait_check(APPLY, "success");
    assert_live(&world, SECOND, "v1", 0);
    ALICE.merges(&pull);

    assert_shows(&world, &pull, [(FIRST, "applied"), (SECOND, "applied")]);
}

#[test]
fn the_merge_promotes_from_staging_to_production_only_if_staging_works() {
    let world = World::create();
    let gate = world.gate("apply");
    gate.fail();
    let promotion = rules(["{match: staging, approvals: 0}", "{match: prod, apply: merge, after: [staging]}"]);
    let repo = live(&world, &[APP, STAGING], promotion);
    let pull = planned(&world, ALICE.opens(&repo, layer(STAGING, "v2").with(gate.in_apply()) + layer(APP, "v2")));
    BOB.reviews(&pull, Verdict::Approved);
    pull.wait_check(APPLY, "success");

    ALICE.merges(&pull);
    assert_shows(&world, &pull, [(APP, "waiting"), (STAGING, "apply failed")]);

    // The mend is another pull request, which production then follows.
    let mend = planned(&world, ALICE.opens(&repo, layer(STAGING, "v3")));
    assert_live(&world, APP, "v1", 0);
    ALICE.merges(&mend);
    assert_live(&world, APP, "v2", 1);
}

#[test]
fn a_denial_turns_a_green_check_back() {
    let world = World::create();
    let pull = proposed(&world, &[APP], rules(["{match: prod, apply: merge}"]));
    BOB.reviews(&pull, Verdict::Approved);
    pull.wait_check(APPLY, "success");

    DAVE.commands(&pull, "deny");
    pull.wait_check(APPLY, "action_required");
    BOB.merges(&pull);

    assert_shows(&world, &pull, [(APP, "blocked")]);
    assert_live(&world, APP, "v1", 0);
}

#[test]
fn a_manual_layer_that_needs_no_approval_still_waits_for_a_comment_after_a_direct_push() {
    let world = World::create();
    let repo = live(&world, &[APP], rules(["{match: prod, apply: manual, approvals: 0}"]));

    ALICE.pushes_to(&repo, "main", layer(APP, "v2"));

    let issue = repo.wait_issue(APP);
    assert_shows(&world, &issue, [(APP, "ready")]);
    ALICE.commands(&issue, "terrace apply");
    assert_live(&world, APP, "v2", 1);
}

#[test]
fn beside_another_tool_terrace_opens_nothing_and_calls_nobody() {
    let world = World::create();
    let pull = proposed(&world, &[APP, DB], rules(["{match: '**', apply: never, approval_issue: true}"]));
    pull.wait_check(APPLY, "success");

    ALICE.merges(&pull);
    ALICE.pushes_to(&pull.repo, "main", layer(APP, "v3") + removed(DB));

    assert_live(&world, APP, "v1", 0);
    assert!(pull.repo.issues("").is_empty() && pull.details().requested.is_empty());
    assert_eq!(mentions(&pull.repo.published()), [""; 0]);
}

#[test]
fn taking_over_from_another_tool_starts_from_the_branch_as_it_is() {
    let world = World::create();
    let repo = live(&world, &[APP], rules(["{match: '**', apply: never}"]));
    ALICE.pushes_to(&repo, "main", layer(APP, "v2"));
    repo.deploy(&[APP]);
    world.settle();

    ALICE.pushes_to(&repo, "main", removed(".terrace.yml"));

    world.settle();
    assert!(repo.issues("").is_empty());
    BOB.approves(&planned(&world, ALICE.opens(&repo, layer(APP, "v3"))));
    assert_live(&world, APP, "v3", 1);
}

#[test]
fn an_environments_branch_is_judged_by_its_own_owners_and_the_default_branchs_rules() {
    let world = World::create();
    let repo = live(&world, &[APP, STAGING], rules(["{match: prod, branch: production}"]));
    ALICE.pushes_to(&repo, "production", owners("* @acme/dev") + rules(["{match: prod, approvals: 0}"]));
    world.settle();
    ALICE.pushes_to(&repo, "main", layer(APP, "v2"));

    let promotion = Proposal { base: "production", branch: Some("main"), ..Proposal::default() };
    let pull = planned(&world, DAVE.proposes(&repo, [], promotion));
    BOB.approves(&pull);
    assert_shows(&world, &pull, [(APP, "needs approval")]);
    CAROL.merges(&pull);

    assert_live(&world, APP, "v2", 1);
    assert!(repo.issues("").is_empty());
}

#[test]
fn a_layer_tracked_elsewhere_cannot_be_applied_from_here_by_naming_it() {
    let world = World::create();
    let repo = live(&world, &[APP, STAGING], rules(["{match: prod, branch: production}"]));
    ALICE.resets(&repo, "production", &repo.tip("main"));
    let pull = planned(&world, ALICE.opens(&repo, layers(&[APP, STAGING], "v2")));

    ALICE.says(&pull, &format!("terrace plan {APP}"));
    world.settle();
    BOB.approves(&pull);

    assert_live(&world, STAGING, "v2", 1);
    assert_live(&world, APP, "v1", 0);
}

#[test]
fn a_merge_queues_commit_is_not_green_while_its_pull_request_is_not() {
    let world = World::create();
    let pull = proposed(&world, &[APP], rules(["{match: prod, apply: merge}"]));

    let queued = ALICE.enqueues(&pull);

    pull.repo.wait_check(&queued.commit, PLAN, "success");
    pull.repo.wait_check(&queued.commit, APPLY, "action_required");
    BOB.reviews(&pull, Verdict::Approved);
    pull.repo.wait_check(&queued.commit, APPLY, "success");
    queued.merge();
    assert_live(&world, APP, "v2", 1);
}

#[test]
fn the_merge_queues_bot_approves_nothing_by_merging() {
    let world = World::create();
    let pull = proposed(&world, &[APP], owners(""));

    ALICE.enqueues(&pull).merge();

    assert_shows(&world, &pull, [(APP, "needs approval")]);
    assert_live(&world, APP, "v1", 0);
}

#[test]
fn automerge_waits_for_the_last_layer_and_uses_its_method() {
    let world = World::create();
    world.github.hub().app.permissions.insert("contents".into(), "write".into());
    let pull = proposed(&world, &[APP, DB], rules(["{match: '**', automerge: squash}"]));

    BOB.commands(&pull, &format!("approve {APP}"));
    assert_live(&world, APP, "v2", 1);
    assert!(pull.is_open());
    BOB.commands(&pull, &format!("approve {DB}"));

    assert_eq!(wait_for("the merge", || pull.details().merge).commits.len(), 1);
    assert_live(&world, DB, "v2", 1);
}

#[test]
fn automerge_does_not_merge_what_was_pushed_after_the_approval() {
    let world = World::create();
    world.github.hub().app.permissions.insert("contents".into(), "write".into());
    let pull = proposed(&world, &[APP], rules(["{match: '**', automerge: merge}"]));
    let merging = world.github.pause("PUT .*/merge$");
    BOB.approves(&pull);
    merging.wait_arrivals(1);

    ALICE.pushes(&pull, layer(APP, "v3"));
    merging.open();

    pull.wait_showing(APP, "needs approval", "v3");
    world.settle();
    assert!(pull.is_open());
}

#[test]
fn automerge_that_is_waiting_for_github_waits_for_a_denial_too() {
    let world = World::create();
    world.github.hub().app.permissions.insert("contents".into(), "write".into());
    let pull = proposed(&world, &[APP], rules(["{match: '**', automerge: merge}"]));
    world.github.fail("PUT .*/merge$", 1000, Fault::Refuse(405));
    BOB.approves(&pull);
    wait_until("a first try", || !world.github.calls("PUT .*/merge$").is_empty());

    CAROL.commands(&pull, "deny");
    world.github.recover();

    // Whatever is published next comes with another look at the merge.
    BOB.says(&pull, "terrace help").reply();
    world.settle();
    assert!(pull.is_open());
    CAROL.says(&pull, "approve");
    pull.wait_closed();
}

#[test]
fn automerge_that_is_waiting_for_github_ends_with_a_new_base_branch() {
    let world = World::create();
    world.github.hub().app.permissions.insert("contents".into(), "write".into());
    let pull = proposed(&world, &[APP], rules(["{match: '**', automerge: merge}"]));
    DAVE.pushes_to(&pull.repo, "next", file("README.md", "Read me"));
    world.github.fail("PUT .*/merge$", 1000, Fault::Refuse(405));
    BOB.approves(&pull);
    wait_until("a first try", || !world.github.calls("PUT .*/merge$").is_empty());

    ALICE.retargets(&pull, "next");
    pull.repo.wait_issue(APP);
    world.github.recover();

    BOB.says(&pull, "terrace help").reply();
    world.settle();
    assert!(pull.is_open());
}

#[test]
fn automerge_without_the_permission_says_which_is_missing() {
    let world = World::create();
    world.github.hub().app.permissions.insert("contents".into(), "read".into());
    let pull = proposed(&world, &[APP], rules(["{match: '**', automerge: merge}"]));

    BOB.approves(&pull);

    wait_until("the permission to be named", || pull.repo.published().to_lowercase().contains("contents"));
    world.settle();
    assert!(pull.is_open());
}

#[test]
fn a_manual_layer_goes_by_when_a_comment_was_written_and_not_by_when_it_arrives() {
    let world = World::create();
    let pull = proposed(&world, &[APP, DB], rules(["{match: prod, apply: manual}"]));
    let early = world.github.holding(|| drop(BOB.says(&pull, "approve")));
    wait_for_second_after(now());

    let together = world.github.holding(|| {
        BOB.merges(&pull);
        ALICE.says(&pull, &format!("terrace apply {DB}"));
    });
    world.github.deliver(together.into_iter().rev());
    pull.wait_status(DB, "applied");
    world.github.deliver(early);

    assert_shows(&world, &pull, [(APP, "ready"), (DB, "applied")]);
}

#[test]
fn a_layer_that_gets_its_own_branch_leaves_what_was_pending_on_the_old_one() {
    for branch in ["production", "not-made-yet"] {
        let world = World::create();
        let pull = proposed(&world, &[APP], []);
        ALICE.resets(&pull.repo, "production", &pull.repo.tip("main"));
        ALICE.merges(&pull);
        assert_shows(&world, &pull, [(APP, "needs approval")]);

        ALICE.pushes_to(&pull.repo, "main", rules([&format!("{{match: prod, branch: {branch}}}")]));
        assert_shows(&world, &pull, [(APP, "superseded")]);
        ALICE.says(&pull, "terrace plan").reply();
        BOB.says(&pull, "approve").reply();

        assert_live(&world, APP, "v1", 0);
        assert!(pull.repo.issues("").is_empty());
    }
}

#[test]
fn code_that_is_merged_as_its_layer_is_taken_from_terrace_still_needs_approval_afterwards() {
    for taken in [rules(["{match: prod, apply: never}"]), config("ignore: [envs/prod]")] {
        let world = World::create();
        let repo = live(&world, &[APP], []);
        ERIN.pushes_to(&repo, "main", layers(&[APP, DB], "v2") + taken);
        world.settle();
        assert!(repo.issues("").is_empty());

        DAVE.pushes_to(&repo, "main", removed(".terrace.yml"));

        for old_or_new in [APP, DB] {
            let issue = repo.wait_issue(old_or_new);
            assert_shows(&world, &issue, [(old_or_new, "needs approval")]);
            ERIN.says(&issue, "approve").reply();
            BOB.approves(&issue);
            assert_live(&world, old_or_new, "v2", 1);
        }
    }
}

#[test]
fn the_late_webhook_of_an_older_merge_group_does_not_displace_the_newer_one() {
    let world = World::create();
    let pull = proposed(&world, &[APP], rules(["{match: prod, apply: merge}"]));
    let older = world.github.holding(|| drop(ALICE.enqueues(&pull)));
    let formed = now();
    DAVE.pushes_to(&pull.repo, "main", file("README.md", "Read me"));
    wait_for_second_after(formed);
    let newer = ALICE.enqueues(&pull);
    world.settle();

    world.github.deliver(older);
    BOB.reviews(&pull, Verdict::Approved);

    pull.repo.wait_check(&newer.commit, APPLY, "success");
}
