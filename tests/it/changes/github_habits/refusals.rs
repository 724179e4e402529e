//! A 404 proves nothing, and a block on creating content holds up nothing else.

use super::*;

const ERINS_PERMISSION: &str = "GET .*/collaborators/erin/permission$";

#[test]
fn a_denial_is_taken_and_stands_until_github_says_that_its_giver_cannot_write() {
    let world = World::create();
    let pull = proposed(&world, &[APP], []);
    world.github.fail(ERINS_PERMISSION, usize::MAX, Fault::Refuse(404));

    ERIN.reviews(&pull, Verdict::ChangesRequested);
    pull.wait_showing(APP, "blocked", "asked for changes");
    ERIN.says(&pull, "deny").reply();
    BOB.says(&pull, "approve");
    pull.wait_showing(APP, "blocked", "`deny` from");
    assert_live(&world, APP, "v1", 0);

    pull.repo.grant(ERIN, Role::Read);
    world.github.recover();
    assert_shows(&world, &pull, [(APP, "ready")]);
    assert_live(&world, APP, "v1", 0);
}

#[test]
fn a_passing_404_costs_nobody_their_approval_and_a_lasting_one_allows_nothing() {
    let world = World::create();
    let pull = proposed(&world, &[APP], []);
    world.github.fail(ERINS_PERMISSION, usize::MAX, Fault::Refuse(404));
    let asked = ERIN.says(&pull, "approve");
    wait_until("Terrace to give up waiting", || {
        world.database.execute("UPDATE changes SET failures = 4 WHERE failures > 0").unwrap();
        !asked.replies().is_empty()
    });
    assert_holds(&asked.reply(), "GitHub does not say whether you have write access");
    assert_live(&world, APP, "v1", 0);

    world.github.recover();
    world.github.fail(ERINS_PERMISSION, 1, Fault::Refuse(404));
    ERIN.approves(&pull);

    assert_live(&world, APP, "v2", 1);
}

#[test]
fn a_check_run_that_is_not_found_at_first_is_finished_and_not_made_twice() {
    let world = World::create();
    let gate = world.gate("planning");
    let pull = ALICE.opens(&live(&world, &[APP], []), layer(APP, "v2").with(gate.in_plan()));
    pull.wait_check(APPLY, "in_progress");
    world.github.fail(r"PATCH .*/check-runs/\d+$", 4, Fault::Refuse(404));
    let unlisted = crate::kit::http::Reply::new(200, r#"{"check_runs": []}"#);
    world.github.fail("GET .*/check-runs$", usize::MAX, Fault::Answer(unlisted));

    gate.open();

    pull.wait_check(APPLY, "action_required");
    let outcomes: Vec<String> = pull.repo.look(|it| it.checks.iter().map(|run| run.outcome().into()).collect());
    assert_eq!(outcomes, ["success", "action_required"]);
}

#[test]
fn an_issue_that_is_not_found_at_first_gets_its_comments_and_no_twin() {
    let world = World::create();
    let repo = live(&world, &[APP], []);
    world.github.fail(r"/issues/\d+$", 4, Fault::Refuse(404));
    world.github.fail(r"POST .*/issues/\d+/comments$", 4, Fault::Refuse(404));

    ALICE.pushes_to(&repo, "main", layer(APP, "v2"));

    let issue = repo.wait_issue(APP);
    issue.wait_message("@acme/sre");
    assert_shows(&world, &issue, [(APP, "needs approval")]);
    assert_eq!((repo.issues("").len(), issue.messages().len()), (1, 1));
}

#[test]
fn during_a_block_on_creating_content_terrace_backs_off_and_still_applies_and_edits() {
    let world = World::create();
    let pull = proposed(&world, &[APP], []);
    world.github.block_creation(None);

    BOB.says(&pull, "approve");

    assert_shows(&world, &pull, [(APP, "applied")]);
    pull.wait_check(APPLY, "success");
    assert_eq!(world.github.calls("").iter().filter(|call| call.status == 403).count(), 1);
}

#[test]
fn what_a_block_has_held_back_is_created_afterwards_and_once() {
    let world = World::create();
    let repo = live(&world, &[APP, DB], []);
    world.github.block_creation(Some(1));
    let pull = ALICE.opens(&repo, layer(APP, "v2"));
    let asked = ALICE.says(&pull, "terrace help");
    DAVE.pushes_to(&repo, "main", layer(DB, "v2"));
    pull.wait_check(PLAN, "success");
    let needs_issue = "SELECT count(*) FROM changes WHERE report #>> '{issue,state}' = 'open'";
    wait_until("an issue to be wanted", || world.database.count(needs_issue) == 1);

    world.github.recover();

    assert_shows(&world, &repo.wait_issue(DB), [(DB, "needs approval")]);
    assert_shows(&world, &pull, [(APP, "needs approval")]);
    assert_eq!((asked.replies().len(), repo.issues("").len()), (1, 1));
}
