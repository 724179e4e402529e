//! No change passes unseen: files that no layer reads are named, and merged settings that feed a plan are planned.

use super::*;

const SMALL: &str = "envs/prod/app/small.tfvars";
const LARGE: &str = "envs/prod/app/large.tfvars";

/// `APP` is live at `small`, its variable's default, and has a var file for either size.
fn sized(world: &World, settings: &str) -> Repo {
    let code = hcl::root(APP, APP, "var.size").with("variable \"size\" {\n  default = \"small\"\n}\n");
    let values = file(SMALL, "size = \"small\"") + file(LARGE, "size = \"large\"");
    let repo = world.deployed(code + values + owners(&format!("* @acme/dev\n/{LARGE} @acme/sre")) + with(settings));
    world.settle();
    repo
}

fn with(settings: &str) -> Files {
    rules([&format!("{{match: prod, approvals: 0, {settings}}}")])
}

#[test]
fn a_changed_var_file_that_no_layer_reads_waits_for_its_owner() {
    let world = World::create();
    let repo = sized(&world, "var_files: small.tfvars");
    let others = hcl::module("modules/orphan", "v1") + file("examples/demo.tfvars", "size = 1");
    let pull = planned(&world, ALICE.opens(&repo, file(LARGE, "size = \"huge\"") + others));

    CAROL.says(&pull, "approve").reply();
    pull.wait_check(APPLY, "action_required");
    assert_snapshot!(transcript(&world, &pull));

    BOB.approves(&pull);
    pull.wait_check(APPLY, "success");
    assert_live(&world, APP, "small", 0);
}

#[test]
fn changed_code_that_no_layer_reads_is_named_in_a_check_that_passes() {
    let world = World::create();
    let pull = planned(&world, ALICE.opens(&world.repo(layer(APP, "v1")), hcl::module("modules/orphan", "v1")));

    pull.wait_check(APPLY, "success");
    assert_holds(&pull.repo.published(), "No layer reads `modules/orphan/main.tf`");
}

#[test]
fn merged_settings_that_feed_the_plan_need_the_approve_of_someone_who_did_not_write_them() {
    for settings in ["var_files: large.tfvars", "var_files: [], env: {TF_VAR_size: large}"] {
        let world = World::create();
        let repo = sized(&world, "var_files: []");
        let pull = planned(&world, ALICE.opens(&repo, with(settings)));
        BOB.approves(&pull);
        BOB.merges(&pull);
        assert_shows(&world, &pull, [(APP, "needs approval")]);

        assert_holds(&ALICE.says(&pull, "approve").reply(), "Someone else has to approve");
        assert_live(&world, APP, "small", 0);
        CAROL.approves(&pull);
        assert_live(&world, APP, "large", 1);
    }
}

#[test]
fn pushed_settings_bother_nobody_unless_their_plan_has_something_to_do() {
    let world = World::create();
    let repo = sized(&world, "var_files: []");

    DAVE.pushes_to(&repo, "main", with("var_files: [], timeout: 2h, env: {TF_LOG_PATH: /dev/null}"));
    world.settle();
    assert_eq!(world.plans(APP), 0);

    DAVE.pushes_to(&repo, "main", with("var_files: small.tfvars"));
    world.settle();
    assert_eq!((world.plans(APP), repo.issues("").len()), (1, 0));

    DAVE.pushes_to(&repo, "main", with("var_files: large.tfvars"));
    let issue = repo.wait_issue(APP);
    assert_shows(&world, &issue, [(APP, "needs approval")]);
    assert_holds(&issue.summary(), "**Why:** changes to `envs/prod/app/large.tfvars`");
    assert_holds(&DAVE.says(&issue, "approve").reply(), "Someone else has to approve");
}

#[test]
fn settings_of_a_layer_on_another_branch_are_planned_too() {
    let world = World::create();
    let repo = sized(&world, "var_files: []");
    DAVE.resets(&repo, "release", &repo.tip("main"));
    DAVE.pushes_to(&repo, "main", with("branch: release, var_files: []"));
    world.settle();

    BOB.merges(&planned(&world, ALICE.opens(&repo, with("branch: release, var_files: large.tfvars"))));

    let issue = repo.wait_issue(APP);
    assert_shows(&world, &issue, [(APP, "needs approval")]);
    assert_holds(&ALICE.says(&issue, "approve").reply(), "Someone else has to approve");
}

#[test]
fn another_tools_commands_get_a_reply_unless_terrace_is_on_trial_beside_it() {
    let world = World::create();
    let pull = proposed(&world, &[APP], rules(["{match: prod, apply: never}"]));
    BOB.says(&pull, "atlantis plan");
    assert!(!transcript(&world, &pull).contains("@bob,"));

    DAVE.pushes_to(&pull.repo, "main", removed(".terrace.yml"));
    world.settle();
    assert_holds(&BOB.says(&pull, "atlantis apply -d envs/prod/app").reply(), "`terrace apply envs/prod/app`");
    assert_holds(&BOB.says(&pull, "terrace state rm terraform_data.main").reply(), "`removed` block");
    assert_live(&world, APP, "v1", 0);
}
