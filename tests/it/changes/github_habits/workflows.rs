//! `checks_passed` and the workflows that have no check run yet.

use super::*;

fn requiring_checks(world: &World) -> Pull {
    proposed(world, &[APP], rules(["{match: prod, require: [checks_passed]}"]))
}

#[test]
fn a_workflow_counts_from_when_it_waits_to_be_allowed_until_it_has_passed() {
    let world = World::create();
    let pull = requiring_checks(&world);
    pull.repo.set_workflow(&pull.repo.tip("main"), "Of another commit", None);

    for unpassed in [Some("action_required"), None, Some("startup_failure")] {
        pull.repo.set_workflow(&pull.head(), "Lint", unpassed);
        pull.wait_showing(APP, "blocked", "`Lint`");
        pull.repo.set_workflow(&pull.head(), "Lint", Some("success"));
        pull.wait_status(APP, "needs approval");
    }
}

#[test]
fn without_leave_to_read_workflows_nothing_is_applied_until_that_is_granted() {
    let world = World::create();
    world.github.hub().app.permissions.remove("actions");
    let pull = requiring_checks(&world);
    BOB.reviews(&pull, Verdict::Approved);
    pull.wait_showing(APP, "blocked", "actions=read");

    world.github.hub().app.permissions.insert("actions".into(), "read".into());

    assert_shows(&world, &pull, [(APP, "ready")]);
}

#[test]
fn a_404_for_the_workflow_runs_passes_only_if_the_commit_has_none() {
    let world = World::create();
    world.github.fail("GET .*/actions/runs$", usize::MAX, Fault::Refuse(404));
    let pull = requiring_checks(&world);
    assert_shows(&world, &pull, [(APP, "needs approval")]);

    pull.repo.set_workflow(&pull.head(), "Lint", None);
    BOB.says(&pull, "approve");
    wait_until("a failed try", || world.database.count("SELECT count(*) FROM changes WHERE failures > 0") == 1);
    world.github.recover();

    assert_shows(&world, &pull, [(APP, "blocked")]);
    assert_live(&world, APP, "v1", 0);
}

#[test]
fn the_doctor_names_an_event_that_an_installation_has_yet_to_accept() {
    let world = World::create();
    world.repo(layer(APP, "v1"));
    world.github.hub().app.unaccepted_events.push("workflow_run".into());

    let findings = world.servers()[0].run(&["doctor"]).succeeds().stdout;

    assert_holds(&findings, "acme has not accepted the events workflow_run");
}
