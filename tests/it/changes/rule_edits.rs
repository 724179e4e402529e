//! An edit to the rules needs an approval of its own, and rules that get looser apply nothing.

use super::*;
use crate::kit::{files::link, github::model::now};

const SPLIT_OWNERS: &str = "* @acme/dev\n/envs/prod/ @acme/sre";

/// Once Terrace has done all that it is going to, `terrace/apply` has this outcome.
#[track_caller]
fn assert_apply_check(world: &World, pull: &Pull, outcome: &str) {
    pull.wait_check(APPLY, outcome);
    world.settle();
    assert_eq!(pull.check(APPLY).unwrap().outcome(), outcome);
}

#[test]
fn a_waiver_of_approvals_needs_the_files_owner_and_the_layers() {
    let world = World::create();
    let repo = world.repo(layers(&[APP, STAGING], "v1") + owners(SPLIT_OWNERS));
    let pull = ERIN.opens(&repo, rules(["{match: prod, approvals: 0, timeout: 2h}", "{match: staging, env: {A: b}}"]));
    assert_apply_check(&world, &pull, "action_required");

    ERIN.says(&pull, "approve").reply();
    CAROL.says(&pull, "approve").reply();
    assert_apply_check(&world, &pull, "action_required");
    assert_snapshot!(transcript(&world, &pull));

    BOB.reviews(&pull, Verdict::Approved);
    assert_apply_check(&world, &pull, "success");
    assert_eq!(world.database.count("SELECT count(*) FROM audit WHERE event = 'edit_approved'"), 2);
    DAVE.commands(&pull, "deny");
    assert_apply_check(&world, &pull, "action_required");
}

#[test]
fn an_approval_outlasts_other_pushes_and_ends_with_one_that_changes_the_edit() {
    let world = World::create();
    let pull = ALICE.opens(&world.repo(layer(APP, "v1")), rules(["{match: prod, timeout: 2h}"]));
    assert_apply_check(&world, &pull, "action_required");
    BOB.approves(&pull);
    let approved = ALICE.pushes(&pull, file("README.md", "Read me"));
    assert_apply_check(&world, &pull, "success");

    BOB.pushes(&pull, rules(["{match: prod, approvals: 0}"]));
    assert_apply_check(&world, &pull, "action_required");
    assert_holds(&BOB.says(&pull, "approve").reply(), "pushed the edit");
    ALICE.sets_head(&pull, approved);

    assert_apply_check(&world, &pull, "action_required");
}

#[test]
fn adding_deleting_or_shadowing_any_kind_of_rule_is_an_edit() {
    let world = World::create();
    let reads_document = hcl::root(APP, APP, r#"file("${path.module}/../../../policy/iam.json")"#);
    let policies =
        file("policy/iam.json", "{}") + file("policy/tags.rego", "package main") + file("lint/rules.hcl", "");
    let settings = link(".tflint.hcl", "lint/rules.hcl") + file("CODEOWNERS", "/envs/ @acme/sre");
    let repo = world.repo(reads_document + policies + settings);

    for (edit, shown) in [
        (removed("policy/tags.rego"), "`policy/tags.rego`"),
        (file("envs/.trivyignore", "AVD-1"), "`envs/.trivyignore`"),
        (file("atlantis.yaml", "version: 3"), "`atlantis.yaml`"),
        (file("lint/rules.hcl", "config {}"), "`lint/rules.hcl`"),
        (file(".github/CODEOWNERS", "* @dave"), "`owners` goes from `@acme/sre` to `@dave`"),
        (file("CODEOWNERS", "/envs/ @acme/sre\nnew*.tf @dave"), "`owners of envs/prod/app/newx.tf` goes from"),
        (config("ignore: [envs/prod]"), "`managed by Terrace` goes from `yes` to `no`"),
    ] {
        let pull = ALICE.opens(&repo, edit);
        pull.wait_check(APPLY, "action_required");
        assert_holds(&pull.summary(), shown);
    }

    let pull = planned(&world, ALICE.opens(&repo, file("policy/iam.json", "[]") + file("policy/README.md", "Read me")));
    assert!(!pull.summary().contains("edits the rules"), "a layer's own document is no rule");
}

#[test]
fn the_repair_of_broken_rules_is_judged_against_the_last_that_worked() {
    let world = World::create();
    let repo = world.repo(layer(APP, "v1") + owners(SPLIT_OWNERS) + rules(["{match: prod, approvals: 2}"]));
    world.settle();
    DAVE.pushes_to(&repo, "main", config("rules: ["));
    let pull = planned(&world, DAVE.opens(&repo, rules(["{match: prod, approvals: 1}"])));
    assert_holds(&pull.summary(), "`approvals` goes from `2` to `1`");

    CAROL.approves(&pull);
    assert_apply_check(&world, &pull, "action_required");
    BOB.approves(&pull);
    assert_apply_check(&world, &pull, "success");
}

#[test]
fn automerge_waits_for_the_approval_of_an_edit_to_the_rules() {
    let world = World::create();
    let repo = live(&world, &[APP], rules(["{match: prod, approvals: 0, automerge: squash}"]));
    let pull = planned(&world, ALICE.opens(&repo, layer(APP, "v2") + file("policy/tags.rego", "package main")));

    ALICE.commands(&pull, "terrace apply");

    assert_live(&world, APP, "v2", 1);
    assert_apply_check(&world, &pull, "action_required");
    assert_eq!(world.github.calls("PUT .*/merge").len(), 0);
}

#[test]
fn neither_later_access_nor_a_later_self_approval_makes_an_approval() {
    let world = World::create();
    let pull = planned(&world, BOB.opens(&live(&world, &[APP], owners("* @bob @rita")), layer(APP, "v2")));
    RITA.reviews(&pull, Verdict::Approved);
    BOB.says(&pull, "approve").reply();
    world.settle();

    pull.repo.grant(RITA, Role::Write);
    DAVE.pushes_to(&pull.repo, "main", rules(["{match: prod, self_approval: true}"]));
    world.settle();
    ALICE.says(&pull, "terrace apply").reply();
    assert_shows(&world, &pull, [(APP, "needs approval")]);

    // A comment from the second of the new rule may have come before it.
    wait_for_second_after(now());
    BOB.approves(&pull);
    assert_live(&world, APP, "v2", 1);
}

#[test]
fn looser_rules_start_no_apply_of_what_was_merged_or_pushed_before_them() {
    let world = World::create();
    let server = world.server().start();
    let repo = live(&world, &[APP, DB], []);
    let pull = planned(&world, ALICE.opens(&repo, layer(APP, "v2")));
    ALICE.merges(&pull);
    assert_shows(&world, &pull, [(APP, "needs approval")]);
    server.stop();

    // Terrace hears of this push and of the new rules together.
    let pushes = world.github.holding(|| {
        ALICE.pushes_to(&repo, "main", layer(DB, "v2"));
        DAVE.pushes_to(&repo, "main", rules(["{match: prod, approvals: 0}"]));
    });
    server.restart();
    world.github.deliver(pushes);

    assert_shows(&world, &pull, [(APP, "ready")]);
    assert_live(&world, DB, "v1", 0);
    ALICE.commands(&pull, "terrace apply");
    assert_live(&world, APP, "v2", 1);
}

#[test]
fn joining_the_owners_team_makes_no_earlier_approval_an_owners() {
    let world = World::create();
    let pull = proposed(&world, &[APP], []);
    DAVE.merges(&pull);
    assert_shows(&world, &pull, [(APP, "needs approval")]);

    world.github.set_team("acme/sre", &[BOB.0, DAVE.0]);
    ALICE.says(&pull, "terrace apply").reply();
    assert_live(&world, APP, "v1", 0);

    DAVE.approves(&pull);
    assert_live(&world, APP, "v2", 1);
}

#[test]
fn owners_who_cannot_approve_are_passed_over_only_to_correct_them() {
    for owner in ["ops@acme.example", "@acme/typo"] {
        let world = World::create();
        let repo = world.repo(layer(APP, "v1") + owners(&format!("* {owner}")));
        for (edit, outcome) in
            [(rules(["{match: prod, approvals: 0}"]), "action_required"), (owners("* @bob"), "success")]
        {
            let pull = ALICE.opens(&repo, edit);
            assert_apply_check(&world, &pull, "action_required");
            DAVE.reviews(&pull, Verdict::Approved);
            assert_apply_check(&world, &pull, outcome);
        }
    }
}

#[test]
fn a_script_that_the_edit_itself_names_is_part_of_the_edit() {
    let world = World::create();
    let check = rules(["{match: prod, checks: [{name: own, command: [../../../ci/check.sh]}]}"]);
    let pull = ALICE.opens(&world.repo(layer(APP, "v1")), check + file("ci/check.sh", "exit 1"));
    assert_apply_check(&world, &pull, "action_required");
    BOB.approves(&pull);
    assert_apply_check(&world, &pull, "success");

    ALICE.pushes(&pull, file("ci/check.sh", "exit 0"));

    assert_apply_check(&world, &pull, "action_required");
}

#[test]
fn a_layer_that_is_only_on_another_branch_has_its_owners_asked_too() {
    let world = World::create();
    let repo = world.repo(layers(&[APP, DB], "v1") + owners("* @acme/dev\n/envs/prod/db/ @acme/sre"));
    DAVE.resets(&repo, "release", &repo.tip("main"));
    let on_release = "{match: prod, branch: release}";
    DAVE.pushes_to(&repo, "main", rules([on_release]) + removed(&format!("{DB}/main.tf")));
    world.settle();

    let pull = ALICE.opens(&repo, rules([on_release, &format!("{{match: {DB}, approvals: 0}}")]));
    assert_apply_check(&world, &pull, "action_required");
    CAROL.approves(&pull);

    assert_apply_check(&world, &pull, "action_required");
    assert_holds(&pull.summary(), "`approvals` goes from `1` to `0`");
}
