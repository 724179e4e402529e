//! The rule `routine`.

use super::*;

const ROUTINE: &str = "{ match: prod, routine: [{ actions: update, attributes: [input, output] }] }";

fn provisioned(command: &str) -> String {
    format!(
        "resource \"terraform_data\" \"job\" {{\n  provisioner \"local-exec\" {{\n    command = local.command\n  }}\n}}\n\n\
         locals {{\n  command = \"{command}\"\n}}\n"
    )
}

#[test]
fn a_routine_plan_is_applied_by_its_authors_merge_and_the_audit_trail_says_why() {
    let world = World::create();
    let repo = live(&world, &[], layer(APP, "v1").with(provisioned("true")) + rules([ROUTINE]));
    let pull = planned(&world, ALICE.opens(&repo, layer(APP, "v2").with(provisioned("true"))));
    assert_shows(&world, &pull, [(APP, "ready")]);
    assert_snapshot!(transcript(&world, &pull));
    pull.wait_check(APPLY, "success");
    assert_live(&world, APP, "v1", 0);

    ALICE.merges(&pull);

    assert_live(&world, APP, "v2", 1);
    let entries = world.database.rows("SELECT details FROM audit WHERE event = 'apply_started'");
    assert_eq!(entries[0]["details"]["routine"][0], "actions: [update], attributes: [input, output]");
}

#[test]
fn a_direct_push_of_a_routine_change_waits_for_a_comment() {
    let world = World::create();
    let repo = live(&world, &[APP], rules([ROUTINE]));

    ALICE.pushes_to(&repo, "main", layer(APP, "v2"));

    let issue = repo.wait_issue(APP);
    assert_shows(&world, &issue, [(APP, "ready")]);
    assert_live(&world, APP, "v1", 0);
    ALICE.commands(&issue, "terrace apply");
    assert_live(&world, APP, "v2", 1);
}

#[test]
fn what_no_plan_shows_keeps_a_plan_from_being_routine() {
    let world = World::create();
    let unseen = [
        ("provisioner", layer("prod/provisioner", "v2").with(provisioned("false"))),
        (
            "backend",
            layer("prod/backend", "v2").with(provisioned("true")).replace(
                "\n  }\n}\n\nresource \"terraform_data\" \"main",
                "\n    retry_max      = 3\n  }\n}\n\nresource \"terraform_data\" \"main",
            ),
        ),
        (
            "provider",
            layer("prod/provider", "v2")
                .with(provisioned("true"))
                .with("provider \"terraform\" {\n  alias = \"other\"\n}\n"),
        ),
        ("script", layer("prod/script", "v2").with(provisioned("sh run.sh")) + file("prod/script/run.sh", "echo new")),
    ];
    let deployed = |name: &str| {
        layer(&format!("prod/{name}"), "v1").with(provisioned(if name == "script" { "sh run.sh" } else { "true" }))
    };
    let before: Files = unseen.iter().map(|(name, _)| deployed(name)).collect();
    let repo = live(&world, &[], before + file("prod/script/run.sh", "echo old") + rules([ROUTINE]));

    let pull = planned(&world, ALICE.opens(&repo, unseen.iter().map(|(_, files)| files.clone()).collect::<Files>()));

    for (name, _) in &unseen {
        assert_eq!(pull.status(&format!("prod/{name}")), "needs approval", "{name}");
    }
    assert_eq!(pull.summary().matches("**Not routine:**").count(), unseen.len());
}

#[test]
fn an_unapproved_provisioner_on_the_branch_does_not_ride_along_with_a_routine_change() {
    let world = World::create();
    let repo = live(&world, &[], layer(APP, "v1").with(provisioned("true")) + rules([ROUTINE]));
    ALICE.pushes_to(&repo, "main", layer(APP, "v2").with(provisioned("false")));
    repo.wait_issue(APP).wait_status(APP, "needs approval");

    let pull = planned(&world, ALICE.opens(&repo, layer(APP, "v3").with(provisioned("false"))));

    assert_shows(&world, &pull, [(APP, "needs approval")]);
}

#[test]
fn a_script_that_runs_after_the_apply_is_code_that_no_plan_shows() {
    let world = World::create();
    let script = |dir: &str, text| file(&format!("{dir}/notify.sh"), text);
    let hook = "{ match: prod, after_apply: [[sh, notify.sh]] }";
    let untracked = file(&format!("{DB}/helper.py"), "");
    let before = [APP, DB, FIRST].map(|dir| script(dir, "true")).into_iter().collect::<Files>() + untracked;
    let repo = live(&world, &[APP, DB, FIRST], before + rules([ROUTINE, hook]));

    let pull = planned(&world, ALICE.opens(&repo, layers(&[APP, DB, FIRST], "v2") + script(APP, "false")));

    assert_shows(&world, &pull, [(APP, "needs approval"), (DB, "needs approval"), (FIRST, "ready")]);
}

#[test]
fn a_repository_cannot_call_routine_what_the_platform_wants_approved() {
    let world = World::create();
    world.server().config("rules: [{ match: prod, approvals: 1 }]").start();

    let pull = proposed(&world, &[APP], rules([ROUTINE]));

    pull.wait_showing(APP, "needs approval", "has no effect");
}

#[test]
fn a_changed_flag_and_a_new_output_are_changes_like_any_other() {
    let world = World::create();
    let flag = |value| hcl::resource("flag", value);
    let guard = format!("{{ match: {DB}, guards: [{{ attributes: input, resources: '*.flag', deny: true }}] }}");
    let repo = live(&world, &[APP], layer(DB, "v1").with(flag("true")) + rules([ROUTINE, &guard]));

    let files = layer(APP, "v2").with(hcl::output("more", "1")) + layer(DB, "v1").with(flag("false"));

    assert_shows(&world, &planned(&world, ALICE.opens(&repo, files)), [(APP, "needs approval"), (DB, "blocked")]);
}
