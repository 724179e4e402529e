//! Several pull requests on one layer.

use super::*;

/// A change to the layer that does not conflict with others.
fn addition(dir: &str, name: &str) -> Files {
    file(&format!("{dir}/{name}.tf"), hcl::resource(name, "1"))
}

#[track_caller]
fn applied(world: &World, repo: &Repo, files: Files) -> Pull {
    let pull = planned(world, ALICE.opens(repo, files));
    BOB.approves(&pull);
    pull.wait_check(APPLY, "success");
    world.settle();
    pull
}

#[test]
fn a_locked_layer_is_planned_once_however_often_its_holder_applies() {
    let world = World::create();
    let repo = live(&world, &[APP], []);
    let holder = applied(&world, &repo, layer(APP, "v2"));
    let other = planned(&world, DAVE.opens(&repo, addition(APP, "cache")));
    BOB.says(&other, "approve");
    assert_snapshot!(transcript(&world, &other));

    ALICE.pushes(&holder, layer(APP, "v3"));
    holder.wait_showing(APP, "needs approval", "v3");
    BOB.approves(&holder);
    assert_live(&world, APP, "v3", 2);
    assert_eq!(world.plans(APP), 3);

    ALICE.merges(&holder);
    assert_shows(&world, &other, [(APP, "needs approval")]);
    assert_eq!(other.row(APP).counts, "+1 ~0 -0");
}

#[test]
fn an_approval_survives_another_pull_requests_lock_but_asks_for_nothing_afterwards() {
    let world = World::create();
    let repo = live(&world, &[APP], []);
    let other = planned(&world, DAVE.opens(&repo, addition(APP, "cache")));
    BOB.reviews(&other, Verdict::Approved);
    let holder = applied(&world, &repo, layer(APP, "v2"));
    other.wait_status(APP, "blocked");
    assert_holds(&DAVE.says(&other, "terrace apply").reply(), "#2");

    ALICE.merges(&holder);

    assert_shows(&world, &other, [(APP, "ready")]);
    assert_live(&world, APP, "v2", 1);
}

#[test]
fn a_merge_waits_for_the_lock_and_never_undoes_what_its_holder_applied() {
    let world = World::create();
    let repo = live(&world, &[APP], []);
    let other = planned(&world, DAVE.opens(&repo, addition(APP, "cache")));
    let holder = applied(&world, &repo, layer(APP, "v2"));
    other.wait_status(APP, "blocked");

    BOB.merges(&other);
    assert_live(&world, APP, "v2", 1);
    assert_holds(&other.wait_message(APP), "#2");

    // The holder's code now includes what was merged, which its approver has not seen.
    assert_shows(&world, &holder, [(APP, "needs approval")]);
    ERIN.merges(&holder);
    assert_live(&world, APP, "v2", 2);
    assert_eq!(world.state(APP).resources(), ["terraform_data.cache", "terraform_data.main"]);
    assert_eq!(other.status(APP), "superseded");
}

#[test]
fn a_layer_without_changes_is_not_locked() {
    let world = World::create();
    let repo = live(&world, &[APP, DB], []);
    applied(&world, &repo, layer(APP, "v2") + file("envs/prod/db/notes.tf", "# A remark.\n"));

    applied(&world, &repo, layer(DB, "v2"));

    assert_live(&world, DB, "v2", 1);
}

#[test]
fn a_layer_that_joins_later_is_blocked_if_it_is_locked_elsewhere() {
    let world = World::create();
    let repo = live(&world, &[APP, DB], []);
    let first = applied(&world, &repo, layer(APP, "v2"));
    let second = applied(&world, &repo, layer(DB, "v2"));

    ALICE.pushes(&first, addition(DB, "replica"));
    assert_shows(&world, &first, [(APP, "applied"), (DB, "blocked")]);
    ALICE.merges(&second);
    first.wait_status(DB, "needs approval");
    BOB.approves(&first);

    assert_live(&world, DB, "v2", 2);
}

#[test]
fn a_failed_apply_keeps_the_lock() {
    let world = World::create();
    let gate = world.gate("apply");
    gate.fail();
    let repo = live(&world, &[APP], []);
    let holder = planned(&world, ALICE.opens(&repo, layer(APP, "v1").with(gate.in_apply())));
    BOB.approves(&holder);
    holder.wait_status(APP, "apply failed");

    let other = DAVE.opens(&repo, addition(APP, "cache"));

    assert_shows(&world, &other, [(APP, "blocked")]);
}

#[test]
fn closing_during_an_apply_ends_the_lock_only_after_it() {
    let world = World::create();
    let gate = world.gate("apply");
    let repo = live(&world, &[APP], []);
    let other = planned(&world, DAVE.opens(&repo, addition(APP, "cache")));
    let holder = planned(&world, ALICE.opens(&repo, layer(APP, "v2").with(gate.in_apply())));
    BOB.approves(&holder);
    gate.wait_arrivals(1);

    ALICE.closes(&holder);
    assert_shows(&world, &other, [(APP, "blocked")]);
    assert!(repo.issues(APP).is_empty());
    gate.open();

    let way_back = repo.wait_issue(APP);
    assert_eq!(way_back.wait_status(APP, "needs approval").counts, "+0 ~1 -1");
    assert_live(&world, APP, "v2", 1);
}

#[test]
fn merging_during_an_apply_applies_nothing_twice() {
    let world = World::create();
    let gate = world.gate("apply");
    let pull = applying_the_first(&world, &gate);

    ALICE.merges_by(&pull, MergeMethod::Rebase);
    world.settle();
    gate.open();

    assert_shows(&world, &pull, [(FIRST, "applied"), (SECOND, "applied")]);
    assert_live(&world, FIRST, "v2", 1);
    assert_eq!(world.plans(FIRST), 1);
    assert!(pull.repo.issues("").is_empty());
}

#[test]
fn the_way_back_needs_an_approve_where_no_approval_is_needed_otherwise() {
    let world = World::create();
    let pull = proposed(&world, &[APP, DB], rules(["{match: prod, approvals: 0}"]));
    ALICE.commands(&pull, &format!("terrace apply {APP}"));
    pull.wait_status(APP, "applied");

    ALICE.closes(&pull);

    let way_back = pull.repo.wait_issue(APP);
    assert_shows(&world, &way_back, [(APP, "needs approval")]);
    BOB.says(&way_back, "terrace apply").reply();
    BOB.approves(&way_back);
    way_back.wait_closed();
    assert_live(&world, APP, "v1", 2);
    assert!(pull.repo.issues(DB).is_empty(), "a layer that was only locked needs no way back");
    assert_snapshot!(transcript(&world, &way_back));
}

#[test]
fn reopening_and_merging_what_was_applied_closes_the_way_back() {
    let world = World::create();
    let repo = live(&world, &[APP], []);
    let pull = applied(&world, &repo, layer(APP, "v2"));
    ALICE.closes(&pull);
    let way_back = repo.wait_issue(APP);
    way_back.wait_status(APP, "needs approval");

    ALICE.reopens(&pull);
    world.settle();
    ALICE.merges(&pull);

    way_back.wait_closed();
    BOB.says(&way_back, "approve").reply();
    assert_live(&world, APP, "v2", 1);
}

#[test]
fn a_new_base_ends_the_lock_and_offers_the_way_back() {
    let world = World::create();
    let repo = live(&world, &[APP], []);
    ALICE.pushes_to(&repo, "feature", file("notes.md", "Notes"));
    let pull = applied(&world, &repo, layer(APP, "v2"));

    ALICE.retargets(&pull, "feature");

    let way_back = repo.wait_issue(APP);
    way_back.wait_status(APP, "needs approval");
    BOB.approves(&way_back);
    assert_live(&world, APP, "v1", 2);
}

#[test]
fn after_the_way_back_an_unlocked_pull_request_no_longer_claims_to_be_applied() {
    let world = World::create();
    let repo = live(&world, &[APP], []);
    let pull = applied(&world, &repo, layer(APP, "v2"));
    assert_holds(&CAROL.says(&pull, "terrace unlock").reply(), "acme/sre");
    BOB.commands(&pull, "terrace unlock");

    let way_back = repo.wait_issue(APP);
    way_back.wait_status(APP, "needs approval");
    ERIN.approves(&way_back);

    assert_live(&world, APP, "v1", 2);
    assert_shows(&world, &pull, [(APP, "needs approval")]);
    pull.wait_check(APPLY, "action_required");
}

#[test]
fn a_lock_follows_the_state_when_another_pull_request_renames_the_folder() {
    let world = World::create();
    let repo = live(&world, &[APP], []);
    applied(&world, &repo, addition(APP, "cache"));

    let renaming = DAVE.opens(&repo, removed(APP) + hcl::root("envs/prod/web", APP, "\"v2\""));

    assert_shows(&world, &renaming, [("envs/prod/web", "blocked")]);
}

#[test]
fn a_closed_pull_request_lets_go_of_a_layer_that_another_change_was_applying() {
    let world = World::create();
    let gate = world.gate("apply");
    let repo = live(&world, &[APP, DB], rules([&format!("{{match: {DB}, approvals: 0}}")]));
    let pull = planned(
        &world,
        ALICE.opens(&repo, layer(APP, "v2") + file(&format!("{DB}/more.tf"), hcl::resource("more", "1"))),
    );
    DAVE.pushes_to(&repo, "main", layer(DB, "v3").with(gate.in_apply()));
    gate.wait_arrivals(1);
    BOB.commands(&pull, &format!("approve {APP}"));
    pull.wait_status(APP, "applied");
    ALICE.closes(&pull);
    repo.wait_issue(APP);

    gate.open();

    wait_until("every lock to end", || {
        world.database.count("SELECT count(*) FROM layers WHERE record -> 'lock' <> 'null'") == 0
    });
}
