//! Whoever asked a coding agent for a change is its author.

use super::*;
use crate::kit::github::model::id_of;

const COPILOT: Person = Person("Copilot");
const OWN_CHANGE: &str = "Someone else has to approve";

fn noreply(person: Person) -> String {
    format!("{}+{}@users.noreply.github.com", id_of(person.0), person.0)
}

fn co_authored(repo: &Repo, parent: &str, maker: Person, address: &str, files: Files) -> String {
    repo.commit_saying(parent, maker.0, &format!("Do as asked\r\n\r\nCo-Authored-By: Someone <{address}>\r\n"), files)
}

#[test]
fn the_assignee_of_an_agents_pull_request_stays_its_author_but_an_updaters_is_none() {
    let world = World::create();
    let repo = live(&world, &[APP, DB], []);
    let agents = planned(&world, COPILOT.opens(&repo, layer(APP, "v2")));
    world.github.holding(|| COPILOT.assigns(&agents, BOB));
    repo.look(|repository| repository.pull_mut(agents.number).assignees.clear());
    let updaters = planned(&world, Person("renovate[bot]").opens(&repo, layer(DB, "v2")));
    ALICE.assigns(&updaters, BOB);

    assert_holds(&BOB.says(&agents, "approve").reply(), OWN_CHANGE);
    BOB.approves(&updaters);

    assert_live(&world, APP, "v1", 0);
    assert_live(&world, DB, "v2", 1);
}

#[test]
fn the_co_author_of_a_bots_commit_is_an_author_of_its_files_even_after_a_force_push() {
    let world = World::create();
    let repo = live(&world, &[APP, DB, STAGING], []);
    let pull = ALICE.opens(&repo, file("README.md", "Read me"));
    let agent = Person("helper[bot]");
    agent.sets_head(&pull, co_authored(&repo, &pull.head(), agent, &noreply(BOB), layer(APP, "v2")));
    agent.sets_head(&pull, co_authored(&repo, &pull.head(), agent, "bob@example.com", layer(DB, "v2")));
    ALICE.sets_head(&pull, co_authored(&repo, &pull.head(), ALICE, &noreply(BOB), layer(STAGING, "v2")));
    world.settle();
    ALICE.force_pushes(&pull, layers(&[APP, DB, STAGING], "v2"));

    BOB.approves(&planned(&world, pull.clone()));

    assert_shows(&world, &pull, [(APP, "needs approval"), (DB, "needs approval"), (STAGING, "applied")]);
}

#[test]
fn whoever_asked_cannot_approve_the_code_once_it_is_on_the_branch_either() {
    let world = World::create();
    let repo = live(&world, &[APP, DB], []);
    let agents = COPILOT.opens(&repo, layer(APP, "v2"));
    COPILOT.assigns(&agents, BOB);
    DAVE.merges(&planned(&world, agents));
    COPILOT.resets(&repo, "main", &co_authored(&repo, &repo.tip("main"), COPILOT, &noreply(BOB), layer(DB, "v2")));
    world.settle();

    let later = planned(&world, ALICE.opens(&repo, layer(APP, "v3")));

    assert_holds(&BOB.says(&later, "approve").reply(), OWN_CHANGE);
    assert_holds(&BOB.says(&repo.wait_issue(DB), "approve").reply(), OWN_CHANGE);
}
