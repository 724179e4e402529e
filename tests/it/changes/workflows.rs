//! Rules about who approves, where, and on what condition.

use super::*;

#[test]
fn everything_in_the_way_is_shown_at_once() {
    let world = World::create();
    let rule =
        "{match: prod, approvals: 2, approvers: ['@olga'], require: [linked_issue, resolved_threads, checks_passed]}";
    let pull = proposed(&world, &[APP], rules([rule]));

    pull.repo.post_check(&pull.head(), "unit tests", Some("failure"));
    CAROL.starts_thread(&pull);
    DAVE.reviews(&pull, Verdict::ChangesRequested);

    assert_snapshot!(transcript(&world, &pull));
}

#[test]
fn one_person_is_one_approver_however_they_approve() {
    let world = World::create();
    let pull = proposed(&world, &[APP], rules(["{match: prod, approvals: 2}"]));

    BOB.approves(&pull);
    BOB.reviews(&pull, Verdict::Approved);
    BOB.merges(&pull);

    assert_live(&world, APP, "v1", 0);
    DAVE.reviews(&pull, Verdict::Approved);
    assert_live(&world, APP, "v2", 1);
}

#[test]
fn what_does_not_exist_blocks_and_is_named() {
    let world = World::create();
    let lines = [
        format!("{{match: {APP}, approvers: ['@acme/nobody']}}"),
        format!("{{match: {DB}, approvers: ['@ghost']}}"),
        format!("{{match: {STAGING}, github_environment: nowhere}}"),
    ];
    let pull = proposed(&world, &[APP, DB, STAGING], rules(lines.each_ref().map(String::as_str)));

    BOB.says(&pull, "approve");

    assert_shows(&world, &pull, [(APP, "blocked"), (DB, "blocked"), (STAGING, "blocked")]);
    ["acme/nobody", "ghost", "nowhere"].iter().for_each(|name| assert_holds(&pull.summary(), name));
}

#[test]
fn a_permission_that_the_app_lacks_blocks_and_is_named() {
    let world = World::create();
    world.github.hub().app.permissions.retain(|name, _| name != "members" && name != "actions");
    let setup = owners("/envs/prod/app/ @acme/sre") + rules([&format!("{{match: {DB}, github_environment: prod}}")]);
    let pull = proposed(&world, &[APP, DB], setup);

    BOB.says(&pull, "approve");

    assert_shows(&world, &pull, [(APP, "blocked"), (DB, "blocked")]);
    ["members", "actions"].iter().for_each(|name| assert_holds(&pull.summary().to_lowercase(), name));
}

#[test]
fn a_reviewer_who_cannot_be_requested_does_not_keep_the_others_from_it() {
    let world = World::create();
    let pull =
        proposed(&world, &[APP], rules(["{match: prod, reviewers: ['@ghost', '@Alice', '@carol', '@acme/nobody']}"]));

    assert_eq!(Vec::from_iter(pull.details().requested), ["acme/sre", "carol"]);
    world.take_complaints();
}

#[test]
fn a_condition_that_stops_holding_unheard_stops_the_apply() {
    let world = World::create();
    let pull = proposed(&world, &[APP], rules(["{match: prod, require: [checks_passed]}"]));
    pull.repo.post_status(&pull.head(), "ci/build", "success");
    BOB.reviews(&pull, Verdict::Approved);
    assert_shows(&world, &pull, [(APP, "ready")]);
    world.github.holding(|| pull.repo.post_status(&pull.head(), "ci/build", "failure"));

    ALICE.says(&pull, "terrace apply");

    assert_shows(&world, &pull, [(APP, "blocked")]);
    assert_holds(&pull.summary(), "ci/build");
    assert_live(&world, APP, "v1", 0);
}

#[test]
fn a_commit_status_is_noticed_as_soon_as_it_passes() {
    let world = World::create();
    let repo = live(&world, &[APP], rules(["{match: prod, require: [checks_passed]}"]));
    let pull = ALICE.opens(&repo, layer(APP, "v2"));
    repo.post_status(&pull.head(), "ci/build", "pending");
    repo.post_check(&pull.head(), "lint", Some("skipped"));
    assert_shows(&world, &pull, [(APP, "blocked")]);

    repo.post_status(&pull.head(), "ci/build", "success");

    world.settle();
    assert_eq!(pull.status(APP), "needs approval");
}

/// A status fails while GitHub's answer about the earlier ones is held at the gate.
#[track_caller]
fn assert_blocked_by_a_failure_during(world: &World, pull: &Pull, answer: &Gate) {
    answer.wait_arrivals(1);

    pull.repo.post_status(&pull.head(), "ci/build", "failure");
    world.wait_deliveries_taken_in();
    answer.open();

    world.settle();
    assert_eq!(pull.status(APP), "blocked");
}

#[test]
fn a_status_that_fails_while_terrace_reads_an_older_one_is_not_missed() {
    let world = World::create();
    let repo = live(&world, &[APP], rules(["{match: prod, require: [checks_passed]}"]));
    let pull = planned(&world, ALICE.opens(&repo, layer(APP, "v2")));
    let answer = world.github.delay_answer("GET .*/status$");
    repo.post_status(&pull.head(), "ci/build", "success");

    assert_blocked_by_a_failure_during(&world, &pull, &answer);
}

#[test]
fn a_status_that_fails_while_terrace_first_reads_those_of_a_head_is_not_missed() {
    let world = World::create();
    let repo = live(&world, &[APP], rules(["{match: prod, require: [checks_passed]}"]));
    let answer = world.github.delay_answer("GET .*/status$");
    let pull = ALICE.opens(&repo, layer(APP, "v2"));

    assert_blocked_by_a_failure_during(&world, &pull, &answer);
}

#[test]
fn an_open_thread_beyond_the_first_hundred_blocks_too() {
    let world = World::create();
    let pull = proposed(&world, &[APP], rules(["{match: prod, require: [resolved_threads]}"]));
    pull.repo.look(|repository| repository.pull_mut(pull.number).threads = vec![true; 120]);

    let thread = CAROL.starts_thread(&pull);
    assert_shows(&world, &pull, [(APP, "blocked")]);
    ALICE.resolves(&pull, thread);

    assert_shows(&world, &pull, [(APP, "needs approval")]);
}

#[test]
fn linking_an_issue_after_the_merge_lets_the_merges_request_go_on() {
    let world = World::create();
    let pull = proposed(&world, &[APP], rules(["{match: prod, require: [linked_issue]}"]));
    let issue = ALICE.opens_issue(&pull.repo, "Grow the app");
    BOB.merges(&pull);
    assert_live(&world, APP, "v1", 0);

    ALICE.describes(&pull, &format!("Closes #{}", issue.number));

    assert_live(&world, APP, "v2", 1);
}

#[test]
fn gates_that_are_not_configured_cost_no_call() {
    let world = World::create();
    BOB.approves(&proposed(&world, &[APP], []));

    assert_live(&world, APP, "v2", 1);
    assert_eq!(world.github.calls("graphql|/environments|/deployments|/status$").len(), 0);
}

#[test]
fn an_approval_issue_speaks_for_its_own_layer_and_closes_with_the_pull_request() {
    let world = World::create();
    let pull = proposed(&world, &[APP, DB], rules(["{match: prod, approval_issue: true}"]));
    let (app, db) = (pull.repo.wait_issue(APP), pull.repo.wait_issue(DB));

    BOB.says(&app, &format!("terrace approve {DB}")).reply();
    DAVE.commands(&db, "deny");
    assert_shows(&world, &pull, [(APP, "needs approval"), (DB, "blocked")]);
    assert_shows(&world, &db, [(DB, "blocked")]);
    ALICE.closes(&pull);

    app.wait_closed();
    db.wait_closed();
}

#[test]
fn an_approval_issue_follows_a_push_and_its_layer_out_of_the_change() {
    let world = World::create();
    let pull = proposed(&world, &[APP, DB], rules(["{match: prod, approval_issue: true}"]));
    let (app, db) = (pull.repo.wait_issue(APP), pull.repo.wait_issue(DB));

    ALICE.pushes(&pull, layer(APP, "v3") + layer(DB, "v1"));

    db.wait_closed();
    app.wait_showing(APP, "needs approval", "v3");
    BOB.approves(&app);
    assert_live(&world, APP, "v3", 1);
    assert_eq!(pull.repo.issues("").len(), 2);
}

#[test]
fn an_environments_reviewers_are_needed_even_without_approvals_and_a_failure_is_recorded() {
    let world = World::create();
    let gate = world.gate("apply");
    gate.fail();
    let repo = live(&world, &[APP], rules(["{match: prod, approvals: 0, github_environment: 'aws/{environment} eu'}"]));
    repo.add_environment("aws/prod eu", &["acme/on-call"]);
    let pull = planned(&world, ALICE.opens(&repo, layer(APP, "v2").with(gate.in_apply())));
    BOB.approves(&pull);
    assert_shows(&world, &pull, [(APP, "needs approval")]);

    OLGA.approves(&pull);

    assert_shows(&world, &pull, [(APP, "apply failed")]);
    let [deployment] = &repo.deployments()[..] else { panic!("there should be one deployment") };
    assert_eq!((deployment.environment.as_str(), &deployment.commit), ("aws/prod eu", &pull.head()));
    assert_eq!(deployment.states.last().unwrap(), "failure");
}

#[test]
fn a_repository_cannot_slip_out_of_the_platforms_rules_by_renaming_its_environment() {
    let world = World::create();
    world
        .server()
        .config("rules: [{repos: acme/*, match: 'envs/prod/**', approvals: 2, self_approval: false}]")
        .start();
    let own = "layers: [{dir: envs/prod/app, environment: sandbox}]\nrules: [{match: '**', approvals: 0, self_approval: true}]";
    let pull = proposed(&world, &[APP], config(own));

    ALICE.says(&pull, "approve").reply();
    BOB.approves(&pull);

    assert_live(&world, APP, "v1", 0);
    ERIN.approves(&pull);
    assert_live(&world, APP, "v2", 1);
}

#[test]
fn a_job_that_failed_counts_until_its_own_workflow_has_run_again() {
    let world = World::create();
    let pull = proposed(&world, &[APP], rules(["{match: prod, require: [checks_passed]}"]));

    pull.repo.post_job(&pull.head(), 1, "test", "failure");
    pull.repo.post_job(&pull.head(), 2, "test", "success");
    assert_shows(&world, &pull, [(APP, "blocked")]);
    pull.repo.post_job(&pull.head(), 1, "test", "success");

    assert_shows(&world, &pull, [(APP, "needs approval")]);
}

#[test]
fn a_denial_in_an_approval_issue_stops_the_apply_before_its_webhook_arrives() {
    let world = World::create();
    let pull = proposed(&world, &[APP], rules(["{match: prod, approval_issue: true}"]));
    let issue = pull.repo.wait_issue(APP);
    world.github.holding(|| drop(ERIN.says(&issue, "deny")));

    BOB.says(&pull, "approve");

    assert_shows(&world, &pull, [(APP, "blocked")]);
    assert_live(&world, APP, "v1", 0);
}
