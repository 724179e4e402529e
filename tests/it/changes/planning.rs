//! What is planned, for whom, and what becomes of the summary and the checks.

use super::*;

#[test]
fn a_change_is_planned_approved_applied_and_merged() {
    let world = World::create();
    let repo = live(&world, &[APP, DB], []);
    let pull = planned(&world, ALICE.opens(&repo, layer(APP, "v2").with(hcl::resource("cache", "1"))));
    assert_snapshot!("planned", transcript(&world, &pull));
    pull.wait_check(APPLY, "action_required");

    BOB.approves(&pull);
    pull.wait_check(APPLY, "success");
    ALICE.merges(&pull);

    assert_snapshot!("applied", transcript(&world, &pull));
    assert_live(&world, APP, "v2", 1);
    assert_eq!((world.plans(APP), world.plans(DB)), (1, 0));
    assert!(repo.issues("").is_empty());
}

#[test]
fn terraform_and_opentofu_serve_one_pull_request() {
    let world = World::create();
    let repo = world.repo(rules(["{match: prod, engine: terraform}", "{match: staging, engine: tofu}"]));
    let pull = planned(&world, ALICE.opens(&repo, layers(&[APP, STAGING], "v1")));
    assert_eq!(pull.row(APP).counts, "+1 ~0 -0");

    BOB.approves(&pull);

    assert_shows(&world, &pull, [(APP, "applied"), (STAGING, "applied")]);
    let agent = |state| world.backend.writes(state)[0].json()["terraform_version"].take();
    assert_ne!(agent(APP), agent(STAGING));
}

#[test]
fn a_push_to_one_of_several_layers_runs_one_plan() {
    let world = World::create();
    let pull = proposed(&world, &[APP, DB, STAGING], []);

    ALICE.pushes(&pull, layer(DB, "v3") + file("README.md", "Read me"));

    pull.wait_showing(DB, "needs approval", "v3");
    world.settle();
    assert_eq!([APP, DB, STAGING].map(|layer| world.plans(layer)), [1, 2, 1]);
    pull.wait_check(PLAN, "success");
}

#[test]
fn when_its_last_layer_leaves_a_pull_request_passes_both_checks() {
    let world = World::create();
    let pull = proposed(&world, &[APP], []);

    ALICE.pushes(&pull, layer(APP, "v1") + file("README.md", "Read me"));

    pull.wait_check(APPLY, "success");
    pull.wait_check(PLAN, "success");
    assert_shows(&world, &pull, []);
    BOB.says(&pull, "terrace apply").reply();
    assert_live(&world, APP, "v1", 0);
}

#[test]
fn the_checks_of_a_head_that_was_replaced_mid_plan_end() {
    let world = World::create();
    let gate = world.gate("plan");
    let repo = live(&world, &[APP], []);
    let pull = ALICE.opens(&repo, layer(APP, "v2").with(gate.in_plan()));
    let old = pull.head();
    gate.wait_arrivals(1);
    pull.wait_check(PLAN, "in_progress");

    ALICE.pushes(&pull, layer(APP, "v3"));
    pull.wait_showing(APP, "needs approval", "v3");
    gate.open();

    world.settle();
    for name in [PLAN, APPLY] {
        let ended = repo.check(&old, name).unwrap().conclusion;
        assert!(ended.is_some_and(|conclusion| conclusion != "success"), "{name} of the old head");
    }
}

#[test]
fn a_conflict_that_the_base_brings_stops_an_approved_plan_until_the_base_takes_it_back() {
    let world = World::create();
    let pull = proposed(&world, &[APP], []);
    BOB.reviews(&pull, Verdict::Approved);
    pull.wait_status(APP, "ready");

    DAVE.pushes_to(&pull.repo, "main", layer(APP, "other"));
    pull.wait_check(PLAN, "failure");
    assert_holds(&pull.summary(), "envs/prod/app/main.tf");
    BOB.says(&pull, "terrace apply").reply();
    assert_live(&world, APP, "v1", 0);

    DAVE.pushes_to(&pull.repo, "main", layer(APP, "v1"));
    pull.wait_check(PLAN, "success");
    ERIN.approves(&pull);
    assert_live(&world, APP, "v2", 1);
}

#[test]
fn an_approval_of_a_draft_counts_but_does_not_apply_it_when_it_becomes_ready() {
    let world = World::create();
    let pull = proposed(&world, &[APP], []);
    ALICE.converts_to_draft(&pull);
    pull.wait_status(APP, "blocked");
    BOB.says(&pull, "approve");
    world.settle();

    ALICE.marks_ready(&pull);

    assert_shows(&world, &pull, [(APP, "ready")]);
    assert_live(&world, APP, "v1", 0);
    assert_eq!(world.plans(APP), 1);
}

#[test]
fn a_stranger_cannot_start_the_plan_of_their_own_fork() {
    let world = World::create();
    let repo = live(&world, &[APP], []);
    let stranger = Person("sam");
    let pull = stranger.proposes(&repo, layer(APP, "v2"), Proposal { from_fork: true, ..Proposal::default() });
    pull.wait_check(PLAN, "action_required");

    stranger.says(&pull, "terrace plan").reply();
    stranger.reruns(&pull, PLAN);
    stranger.closes(&pull);
    stranger.reopens(&pull);

    world.settle();
    assert_eq!(world.plans(APP), 0);
    assert_holds(&pull.summary(), "terrace plan");
}

#[test]
fn nothing_of_a_fork_is_parsed_before_a_writer_asks() {
    let world = World::create();
    let reader = layer(APP, "v1").with(hcl::resource("notes", "fileset(path.module, \"../notes/*\")"));
    let repo = live(&world, &[], reader);
    let fork = |files| RITA.proposes(&repo, files, Proposal { from_fork: true, ..Proposal::default() });

    fork(file("README.md", "Words") + file("src/main.rs", "fn main() {}")).wait_check(APPLY, "success");
    fork(file("envs/prod/notes/new.txt", "Read by a pattern")).wait_status(APP, "blocked");
    let broken = fork(config("rules: ["));
    broken.wait_check(PLAN, "action_required");
    world.settle();
    assert!(!broken.summary().contains("Correct"));

    BOB.says(&broken, "terrace plan");
    broken.wait_check(PLAN, "failure");
    world.settle();
    assert_holds(&broken.summary(), "Correct `.terrace.yml`");
}

#[test]
fn a_writer_vouches_only_for_the_commit_of_a_fork_that_they_saw() {
    let world = World::create();
    let repo = live(&world, &[APP], []);
    let pull = RITA.proposes(&repo, layer(APP, "v2"), Proposal { from_fork: true, ..Proposal::default() });
    pull.wait_check(PLAN, "action_required");
    world.settle();

    let late = world.github.holding(|| {
        BOB.says(&pull, "terrace plan");
        RITA.pushes(&pull, layer(APP, "v3"));
    });
    world.github.deliver(late);

    pull.wait_message("bob");
    world.settle();
    assert_eq!(world.plans(APP), 0);
}

#[test]
fn on_a_base_that_no_layer_tracks_terrace_only_answers_commands() {
    let world = World::create();
    let repo = live(&world, &[APP], []);
    ALICE.pushes_to(&repo, "feature", file("notes.md", "Notes"));
    let pull = ALICE.proposes(&repo, layer(APP, "v2"), Proposal { base: "feature", ..Proposal::default() });
    world.settle();
    assert!(pull.issue().comments.is_empty() && pull.check(PLAN).is_none());

    assert_holds(&BOB.says(&pull, "terrace apply").reply(), "feature");
    BOB.merges(&pull);

    assert_live(&world, APP, "v1", 0);
    assert_eq!(world.plans(APP), 0);
}

#[test]
fn a_summary_that_is_edited_or_deleted_is_put_back() {
    let world = World::create();
    let pull = proposed(&world, &[APP], []);
    let (id, original) = (pull.issue().comments[0].id, pull.summary());

    ALICE.edits_comment(&pull, id, &original.replace("needs approval", "ready").replace("v2", "harmless"));
    wait_until("the summary to be restored", || pull.summary() == original);
    ALICE.deletes_comment(&pull, id);
    wait_until("the summary to be posted again", || pull.summary() == original);

    BOB.approves(&pull);
    assert_live(&world, APP, "v2", 1);
}

#[test]
fn a_comment_that_imitates_the_summary_is_left_alone() {
    let world = World::create();
    let repo = live(&world, &[APP], []);
    let pull = ALICE.opens(&repo, file("README.md", "Read me"));
    let imitation = "<!-- terrace:summary -->\nAll is well.";
    ALICE.blurts(&pull, imitation);

    ALICE.pushes(&pull, layer(APP, "v2"));

    pull.wait_status(APP, "needs approval");
    assert_eq!(pull.issue().comments[0].body.current(), imitation);
}

#[test]
fn the_rerun_button_plans_a_failed_layer_again() {
    let world = World::create();
    let gate = world.gate("flaky");
    gate.fail();
    let pull = ALICE.opens(&live(&world, &[APP], []), layer(APP, "v2").with(gate.in_plan()));
    pull.wait_check(PLAN, "failure");
    pull.wait_check(APPLY, "failure");

    gate.open();
    ALICE.reruns(&pull, PLAN);

    pull.wait_check(PLAN, "success");
    assert_shows(&world, &pull, [(APP, "needs approval")]);
}

#[test]
fn reopening_drops_approvals_and_keeps_denials() {
    let world = World::create();
    let pull = proposed(&world, &[APP, DB], []);
    BOB.reviews(&pull, Verdict::Approved);
    DAVE.commands(&pull, "deny envs/prod/db");
    pull.wait_statuses([(APP, "ready"), (DB, "blocked")]);

    ALICE.closes(&pull);
    world.settle();
    ALICE.reopens(&pull);

    assert_shows(&world, &pull, [(APP, "needs approval"), (DB, "blocked")]);
}

#[test]
fn a_trip_to_another_base_drops_approvals_even_if_it_is_heard_of_afterwards() {
    let world = World::create();
    let pull = proposed(&world, &[APP], []);
    ALICE.pushes_to(&pull.repo, "feature", file("notes.md", "Notes"));
    BOB.reviews(&pull, Verdict::Approved);
    pull.wait_status(APP, "ready");

    let trip = world.github.holding(|| {
        ALICE.retargets(&pull, "feature");
        ALICE.retargets(&pull, "main");
    });
    world.github.deliver(trip);

    assert_shows(&world, &pull, [(APP, "needs approval")]);
}

#[test]
fn a_pull_request_older_than_the_installation_is_planned_on_request() {
    let world = World::create();
    let repo = world.create_repo("acme/infra", layer(APP, "v1"));
    let pull = ALICE.opens(&repo, layer(APP, "v2"));
    world.install(repo);

    ALICE.commands(&pull, "terrace plan");
    pull.wait_status(APP, "needs approval");
    BOB.approves(&pull);

    world.wait_value(APP, "v2");
}

#[test]
fn rows_without_changes_fold_into_a_line_and_a_shared_diff_shows_once() {
    let world = World::create();
    let (calm, alike) = (["a", "b", "c", "d", "e", "f"], ["east", "north", "west"]);
    let repo = live(&world, &[&calm[..], &alike, &["other"]].concat(), []);
    let remarks: Files = calm.iter().map(|dir| file(&format!("{dir}/notes.tf"), "# A remark.\n")).collect();
    let additions: Files =
        alike.iter().map(|dir| file(&format!("{dir}/more.tf"), hcl::resource("more", "\"shared\""))).collect();

    let pull = planned(&world, ALICE.opens(&repo, remarks + additions + layer("other", "v2")));

    assert_eq!(pull.summary().matches("\"shared\"").count(), 1);
    assert_snapshot!(transcript(&world, &pull));
}
