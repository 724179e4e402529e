//! GitHub comes to match the report, once and without needless writes, whatever goes wrong on the way.

use serde_json::json;

use crate::kit::prelude::*;

const NEW_COMMENT: &str = r"POST .*/issues/\d+/comments$";
const EDIT: &str = r"PATCH .*/issues/comments/\d+$";

fn planned(repo: &Repo) -> Pull {
    let pull = ALICE.opens(repo, layer("app", "v2"));
    pull.wait_status("app", "needs approval");
    pull
}

fn summary_id(pull: &Pull) -> i64 {
    pull.look(|issue| issue.comments.iter().find(|comment| comment.is_summary()).unwrap().id)
}

#[test]
fn comments_that_were_stored_despite_an_error_are_not_posted_again() {
    let world = World::create();
    let repo = world.repo(layer("app", "v1"));
    world.github.fail(NEW_COMMENT, 1, Fault::Misreport(502));
    let pull = planned(&repo);

    world.github.fail(NEW_COMMENT, 1, Fault::Misreport(502));
    BOB.approves(&pull);
    pull.wait_message("Applied 1 layer");
    world.settle();

    assert_eq!((pull.messages().len(), world.github.calls(NEW_COMMENT).len()), (1, 2));
}

#[test]
fn a_comment_that_lands_after_its_worker_died_is_not_posted_again() {
    let world = World::create();
    let first = world.server().env("TERRACE_LEASE_SECONDS", 2).start();
    let pull = planned(&world.repo(layer("app", "v1")));
    let slow = world.github.pause(NEW_COMMENT);
    let asked = BOB.says(&pull, "terrace help");
    slow.wait_arrivals(1);

    let looked = || world.github.calls(r"GET .*/issues/\d+/comments$").len();
    let before = looked();
    first.kill();
    // However long the next server takes to start, the request counts as still on its way.
    world.database.execute("UPDATE creations SET sent_at = now() + interval '1 hour'").unwrap();
    world.server().env("TERRACE_LEASE_SECONDS", 2).start();
    wait_until("the other worker to look twice", || looked() >= before + 2);
    slow.open();

    asked.reply();
    world.settle();
    assert_eq!(asked.replies().len(), 1);
}

#[test]
fn a_summary_that_someone_edits_or_deletes_is_put_back_and_a_copy_is_not_taken_for_it() {
    let world = World::create();
    let pull = planned(&world.repo(layer("app", "v1")));
    world.settle();
    let true_text = pull.summary();

    ALICE.edits_comment(&pull, summary_id(&pull), &true_text.replace("v2", "harmless"));
    wait_until("the edit to be undone", || pull.summary() == true_text);

    let copy = ALICE.blurts(&pull, &true_text);
    ALICE.deletes_comment(&pull, summary_id(&pull));
    wait_until("a new summary", || pull.summary() == true_text);

    world.settle();
    let edits = world.github.calls(EDIT).len();
    ALICE.edits_comment(&pull, copy.id, "Never mind");
    world.settle();
    assert_eq!(world.github.calls(EDIT).len(), edits, "a summary that is intact is not written");
}

#[test]
fn an_issue_is_opened_once_stays_open_while_needed_and_closes_after_its_last_comment() {
    let world = World::create();
    let repo = world.repo(layer("app", "v1"));
    world.github.fail("POST .*/issues$", 1, Fault::Misreport(502));
    ALICE.pushes_to(&repo, "main", layer("app", "v2"));
    let issue = repo.wait_issue("app");
    world.settle();

    ALICE.closes(&issue);
    wait_until("the issue to be reopened", || issue.is_open());
    ALICE.describes(&issue, "Nothing to see");
    issue.wait_status("app", "needs approval");

    BOB.approves(&issue);
    issue.wait_closed();
    assert_eq!(issue.status("app"), "applied");
    assert!(issue.messages().last().unwrap().contains("Applied 1 layer"));
    assert_eq!(repo.issues("").len(), 1);
}

#[test]
fn a_new_issue_that_nobody_touched_is_not_written_again() {
    let world = World::create();
    let repo = world.repo(layer("app", "v1"));

    ALICE.pushes_to(&repo, "main", layer("app", "v2"));

    repo.wait_issue("app").wait_status("app", "needs approval");
    world.settle();
    assert_eq!(world.github.calls(r"PATCH .*/issues/\d+$").len(), 0);
}

#[test]
fn a_command_on_an_issue_whose_number_terrace_has_yet_to_hear_is_answered() {
    let world = World::create();
    let repo = world.repo(layer("app", "v1"));
    world.github.fail("POST .*/issues$", 1, Fault::Misreport(502));
    let search = world.github.pause("GET .*/issues$");
    ALICE.pushes_to(&repo, "main", layer("app", "v2"));
    search.wait_arrivals(1);

    let issue = repo.wait_issue("app");
    BOB.says(&issue, "terrace help");
    world.wait_deliveries_taken_in();
    search.open();

    issue.wait_message("terrace force-unlock");
}

#[test]
fn an_issue_that_is_closed_before_terrace_hears_its_number_is_reopened() {
    let world = World::create();
    let repo = world.repo(layer("app", "v1"));
    let answer = world.github.delay_answer("POST .*/issues$");
    ALICE.pushes_to(&repo, "main", layer("app", "v2"));
    let issue = repo.wait_issue("app");

    ALICE.closes(&issue);
    world.wait_deliveries_taken_in();
    answer.open();

    world.settle();
    assert!(issue.is_open());
}

#[test]
fn an_approval_issue_closes_when_its_layer_leaves_the_pull_request() {
    let world = World::create();
    let repo = world.repo(layer("app", "v1") + layer("dns", "v1") + rules(["{match: '**', approval_issue: true}"]));
    let pull = ALICE.opens(&repo, layer("app", "v2") + layer("dns", "v2"));
    let (app, dns) = (repo.wait_issue("app"), repo.wait_issue("dns"));
    assert_eq!(dns.layers(), ["dns"]);

    ALICE.pushes(&pull, layer("dns", "v1"));

    dns.wait_closed();
    assert!(dns.summary().contains("no longer part of") && app.is_open());
}

#[test]
fn no_check_run_is_left_in_progress_on_an_older_head_even_if_its_creation_seemed_to_fail() {
    let world = World::create();
    let gate = world.gate("planning");
    let repo = world.repo(layer("app", "v1"));
    world.github.fail("POST .*/check-runs$", 1, Fault::Misreport(502));
    let pull = ALICE.opens(&repo, layer("app", "v2").with(gate.in_plan()));
    pull.wait_check("terrace/apply", "in_progress");
    let old = pull.head();

    ALICE.pushes(&pull, layer("app", "v3"));
    pull.wait_check("terrace/plan", "success");
    world.settle();

    let on_old: Vec<String> =
        repo.look(|repo| repo.checks.iter().filter(|run| run.commit == old).map(|run| run.outcome().into()).collect());
    assert_eq!(on_old, ["cancelled", "cancelled"]);
}

#[test]
fn every_finding_is_marked_once_even_if_a_batch_seemed_to_fail() {
    let result = |line| {
        let place = json!({ "artifactLocation": { "uri": "main.tf" }, "region": { "startLine": line } });
        json!({ "level": "error", "message": { "text": "Too open" }, "locations": [{ "physicalLocation": place }] })
    };
    let run = json!({ "tool": { "driver": { "name": "scan" } }, "results": (1..=120).map(result).collect::<Vec<_>>() });
    let findings = file("app/found.sarif", json!({ "version": "2.1.0", "runs": [run] }).to_string());
    let world = World::create();
    let gate = world.gate("planning");
    let check = rules(["{match: app, checks: [{name: scan, command: [cat, found.sarif]}]}"]);
    let repo = world.repo(layer("app", "v1") + findings + check);
    let pull = ALICE.opens(&repo, layer("app", "v2").with(gate.in_plan()));
    pull.wait_check("terrace/apply", "in_progress");

    world.github.fail(r"PATCH .*/check-runs/\d+$", 1, Fault::Misreport(502));
    gate.open();
    pull.wait_check("terrace/apply", "failure");

    let annotations = pull.wait_check("terrace/plan", "failure").annotations;
    let lines: Vec<u64> = annotations.iter().filter_map(|one| one["start_line"].as_u64()).collect();
    assert_eq!(lines, (1..=120).collect::<Vec<_>>());
}

#[test]
fn a_refused_action_is_explained_and_holds_nothing_up() {
    let world = World::create();
    let repo = world.repo(layer("app", "v1") + rules(["{match: app, automerge: squash}"]));
    let pull = planned(&repo);
    world.github.fail("POST .*/reactions$", 9, Fault::Refuse(403));

    BOB.says(&pull, "approve");

    assert!(pull.wait_message("could not merge").contains("lacks the permission contents=write"));
    assert!(BOB.says(&pull, "terrace help").reply().contains("these are the commands"));
    assert_eq!(world.github.calls("PUT .*/merge$").len(), 1);
}

#[test]
fn automerge_tries_again_while_github_does_not_allow_it_yet() {
    let world = World::create();
    world.github.hub().app.permissions.insert("contents".into(), "write".into());
    let pull = planned(&world.repo(layer("app", "v1") + rules(["{match: app, automerge: squash}"])));
    world.github.fail("PUT .*/merge$", 2, Fault::Refuse(405));

    BOB.approves(&pull);

    wait_until("the merge", || pull.details().merge.is_some());
    world.settle();
    assert_eq!(pull.messages().len(), 1);
}

#[test]
fn reviews_are_requested_only_from_those_whom_github_accepts() {
    let world = World::create();
    let reviewers = rules(["{match: app, reviewers: ['@dave', '@stranger', '@acme/dev', '@acme/gone', '@other/sre']}"]);
    let pull = planned(&world.repo(layer("app", "v1") + reviewers));
    world.settle();

    assert_eq!(Vec::from_iter(pull.details().requested), ["acme/dev", "dave"]);
    assert!(pull.messages().is_empty() && mentions(&pull.summary()).is_empty());
}

#[test]
fn a_deployment_that_was_stored_despite_an_error_is_not_created_again() {
    let world = World::create();
    let repo = world.repo(layer("app", "v1") + rules(["{match: app, github_environment: prod}"]));
    repo.add_environment("prod", &[]);
    let pull = planned(&repo);
    world.github.fail("POST .*/deployments$", 1, Fault::Misreport(502));

    BOB.approves(&pull);
    pull.wait_message("Applied 1 layer");
    world.settle();

    let states: Vec<_> = repo.deployments().into_iter().map(|deployment| deployment.states).collect();
    assert_eq!(states, [["in_progress", "success"]]);
}
