//! A branch or a head moves before the API says so.

use super::*;

/// Returns once Terrace has seen so many commits for which it awaits GitHub's report of a merge.
fn wait_for_doubt(world: &World, commits: i64) {
    wait_until("Terrace to await the merge", || world.database.count("SELECT count(*) FROM awaited_merges") == commits);
}

#[test]
fn a_merge_that_is_reported_late_keeps_its_approval_with_any_method_and_through_the_queue() {
    let world = World::create();
    let repo = live(&world, &[APP], rules(["{match: prod, apply: merge}"]));
    let methods = [Some(MergeMethod::Merge), Some(MergeMethod::Squash), Some(MergeMethod::Rebase), None];
    for (round, method) in (1..).zip(methods) {
        let value = format!("v{}", round + 1);
        let pull = ALICE.opens(&repo, layer(APP, &value));
        ALICE.pushes(&pull, file("README.md", &*value));
        BOB.reviews(&planned(&world, pull.clone()), Verdict::Approved);
        pull.wait_status(APP, "ready");

        let merge = match method {
            Some(method) => ALICE.merges_late(&pull, method),
            None => ALICE.enqueues(&pull).merge_late(),
        };
        wait_for_doubt(&world, round);
        merge.report();

        assert_shows(&world, &pull, [(APP, "applied")]);
        assert_live(&world, APP, &value, round as usize);
    }
    assert!(repo.issues("").is_empty());
}

#[test]
fn a_late_merge_of_a_pull_request_that_terrace_never_heard_of_keeps_its_author_across_a_restart() {
    let world = World::create();
    let server = world.server().start();
    let repo = live(&world, &[APP], []);
    server.stop();
    let mut opened = None;
    world.github.holding(|| {
        let pull = BOB.opens(&repo, layer(APP, "v2"));
        opened = Some((DAVE.merges_late(&pull, MergeMethod::Rebase), pull));
    });
    let (merge, pull) = opened.unwrap();

    server.restart();
    wait_for_doubt(&world, 1);
    merge.report();

    assert_shows(&world, &pull, [(APP, "needs approval")]);
    assert_holds(&BOB.says(&pull, "approve").reply(), "Someone else has to approve");
    assert!(repo.issues("").is_empty());
}

#[test]
fn a_direct_push_of_an_open_pull_requests_change_is_still_one_and_has_both_authors() {
    let world = World::create();
    let repo = live(&world, &[APP], owners(""));
    planned(&world, BOB.opens(&repo, layer(APP, "v2")));

    DAVE.pushes_to(&repo, "main", layer(APP, "v2"));
    wait_for_doubt(&world, 1);
    world.database.execute("UPDATE awaited_merges SET first_seen_at = now() - interval '1 minute'").unwrap();

    let issue = repo.wait_issue(APP);
    assert_shows(&world, &issue, [(APP, "needs approval")]);
    for author in [BOB, DAVE] {
        assert_holds(&author.says(&issue, "approve").reply(), "Someone else has to approve");
    }
    ERIN.approves(&issue);
    assert_live(&world, APP, "v2", 1);
}

#[test]
fn a_direct_push_of_other_code_does_not_wait_for_open_pull_requests() {
    let world = World::create();
    let pull = proposed(&world, &[APP], []);

    DAVE.pushes_to(&pull.repo, "main", layer(APP, "v3"));

    pull.repo.wait_issue(APP);
    assert_eq!(world.database.count("SELECT count(*) FROM awaited_merges"), 0);
}

#[test]
fn a_head_that_the_api_shows_late_is_planned_and_the_old_one_is_not_applied() {
    let world = World::create();
    let pull = proposed(&world, &[APP], []);
    let show = |head| pull.repo.look(|repository| repository.pull_mut(pull.number).stale_head = head);
    let reads = || world.github.calls(r"GET .*/pulls/\d+$").len();
    show(Some(pull.head()));

    ALICE.pushes(&pull, layer(APP, "v3"));
    BOB.says(&pull, "approve");
    world.wait_deliveries_taken_in();
    let before = reads();
    wait_until("Terrace to read the old head", || reads() > before);
    show(None);

    pull.wait_showing(APP, "needs approval", "v3");
    assert_live(&world, APP, "v1", 0);
}
