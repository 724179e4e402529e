//! Merge queues, and stacks of pull requests.

use super::*;

fn stacked_on(lower: &Pull, author: Person, files: Files) -> Pull {
    let upper = author.proposes(&lower.repo, files, Proposal { base: &lower.details().branch, ..Proposal::default() });
    author.stacks(&[lower, &upper]);
    upper
}

fn allow_merging(world: &World) {
    world.github.hub().app.permissions.insert("contents".into(), "write".into());
}

#[test]
fn an_owner_who_enqueues_approves_nothing_even_if_no_webhook_tells_of_the_queue() {
    let world = World::create();
    let repo = live(&world, &[APP, DB], []);
    let [heard, unheard] = [APP, DB].map(|dir| planned(&world, ALICE.opens(&repo, layer(dir, "v2"))));
    BOB.says(&unheard, "terrace help").reply();

    BOB.enqueues(&heard).merge();
    let deliveries = world.github.holding(|| BOB.enqueues(&unheard).merge());
    world.github.deliver(deliveries.into_iter().filter(|delivery| delivery.payload["action"] == "closed"));

    for (pull, dir) in [(&heard, APP), (&unheard, DB)] {
        pull.wait_message("@acme/sre");
        assert_shows(&world, pull, [(dir, "needs approval")]);
    }
}

#[test]
fn automerge_enqueues_where_the_branch_has_a_queue() {
    let world = World::create();
    allow_merging(&world);
    let pull = proposed(&world, &[APP], rules(["{match: prod, automerge: squash}"]));
    pull.repo.look(|repository| repository.queued_branches.insert("main".into()));

    BOB.approves(&pull);

    wait_until("the pull request to be in the queue", || pull.details().is_in_queue);
    world.settle();
    assert_eq!((world.github.calls("PUT .*/merge$").len(), pull.messages().len()), (0, 1));
}

#[test]
fn an_upper_pull_request_is_judged_against_the_stacks_base_and_has_the_authors_of_those_below() {
    let world = World::create();
    let repo = live(&world, &[APP, DB], []);
    let lower = BOB.opens(&repo, layer(APP, "v2"));
    let upper = stacked_on(&lower, ALICE, layer(DB, "v2"));
    assert_shows(&world, &upper, [(APP, "needs approval"), (DB, "needs approval")]);
    upper.wait_check(PLAN, "success");

    BOB.approves(&upper);

    assert_shows(&world, &upper, [(APP, "needs approval"), (DB, "applied")]);
    upper.wait_check(APPLY, "action_required");
}

#[test]
fn an_upper_pull_request_keeps_its_lock_when_the_one_below_is_merged_and_never_merges_that_one() {
    let world = World::create();
    allow_merging(&world);
    let repo = live(&world, &[APP], rules(["{match: prod, automerge: merge}"]));
    let lower = ALICE.opens(&repo, file("README.md", "Read me"));
    let upper = planned(&world, stacked_on(&lower, ALICE, layer(APP, "v2")));
    BOB.approves(&upper);
    upper.wait_message("below it in its stack");

    ALICE.merges(&lower);
    ALICE.retargets(&upper, "main");

    assert_shows(&world, &upper, [(APP, "applied")]);
    assert!(upper.is_open() && repo.issues("").is_empty());
}
