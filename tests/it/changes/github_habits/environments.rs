//! The branch policy and the wait timer of a `github_environment`.

use super::*;
use crate::kit::github::model::{DeployingBranches, Environment};

fn deploying_to(world: &World, environment: Environment) -> Pull {
    let repo = live(world, &[APP], rules(["{match: prod, github_environment: live}"]));
    repo.set_environment("live", environment);
    planned(world, ALICE.opens(&repo, layer(APP, "v2")))
}

fn only(branches: DeployingBranches) -> Environment {
    Environment { branches, ..Environment::default() }
}

#[test]
fn a_policy_that_admits_only_the_base_lets_the_pull_request_merge_and_applies_then() {
    let world = World::create();
    let pull = deploying_to(&world, only(DeployingBranches::Protected));
    pull.wait_showing(APP, "blocked", "does not admit `main`");
    pull.repo.look(|repository| repository.protected_branches.insert("main".into()));
    pull.wait_status(APP, "needs approval");

    BOB.approves(&pull);
    pull.wait_showing(APP, "ready", "branch policy of the environment `live`");
    pull.wait_check(APPLY, "success");
    assert_live(&world, APP, "v1", 0);

    ALICE.merges(&pull);
    assert_live(&world, APP, "v2", 1);
}

#[test]
fn a_pattern_admits_a_branch_of_the_repository_but_not_a_forks_of_that_name() {
    let world = World::create();
    let own = deploying_to(&world, only(DeployingBranches::Matching(vec!["main", "change-*"])));
    let fork = ALICE.proposes(&own.repo, layer(APP, "v3"), Proposal { from_fork: true, ..Proposal::default() });
    fork.wait_status(APP, "blocked");
    BOB.commands(&fork, "terrace plan");
    BOB.approves(&planned(&world, fork.clone()));
    fork.wait_showing(APP, "ready", "branch policy");

    BOB.approves(&own);

    assert_live(&world, APP, "v2", 1);
}

#[test]
fn a_wait_timer_runs_from_the_approved_request_and_its_end_starts_the_apply() {
    let world = World::create();
    let server = world.server().start();
    let pull = deploying_to(&world, Environment { wait_minutes: 30, ..Environment::default() });
    BOB.approves(&pull);
    pull.wait_showing(APP, "waiting", "wait timer of the environment `live`");
    assert_live(&world, APP, "v1", 0);

    server.stop();
    let timer = format!("{{layers,{APP},request,timer_started_at}}");
    let time_passes = format!(
        "UPDATE tasks SET wake_at = wake_at - interval '30 minutes' WHERE kind = 'reconcile';
         UPDATE changes SET look_at = look_at - interval '30 minutes', state = jsonb_set(
             state, '{timer}', to_jsonb((state #>> '{timer}')::timestamptz - interval '30 minutes'))"
    );
    world.database.execute(&time_passes).unwrap();
    server.restart();

    world.wait_value(APP, "v2");
}
