//! When the world moves under a plan.

use super::*;

#[test]
fn a_merge_plans_again_only_the_open_pull_requests_that_it_bears_on() {
    let world = World::create();
    let repo = live(&world, &[APP, DB], []);
    let near = planned(&world, DAVE.opens(&repo, file("envs/prod/app/cache.tf", hcl::resource("cache", "1"))));
    let far = planned(&world, DAVE.opens(&repo, layer(DB, "v2")));
    let merged = planned(&world, ALICE.opens(&repo, layer(APP, "v2")));

    BOB.merges_by(&merged, MergeMethod::Squash);

    assert_live(&world, APP, "v2", 1);
    assert_shows(&world, &near, [(APP, "needs approval")]);
    assert_shows(&world, &far, [(DB, "needs approval")]);
    assert_eq!((near.row(APP).counts.as_str(), world.plans(DB)), ("+1 ~0 -0", 1));
}

#[test]
fn an_approval_applies_nothing_stale_when_the_base_has_moved_unheard() {
    let world = World::create();
    let pull = proposed(&world, &[APP], []);
    let cache = file("envs/prod/app/cache.tf", hcl::resource("cache", "1"));
    world.github.holding(|| drop(DAVE.pushes_to(&pull.repo, "main", cache)));

    BOB.says(&pull, "approve");

    pull.wait_showing(APP, "needs approval", "terraform_data.cache");
    assert_live(&world, APP, "v1", 0);
}

#[test]
fn a_plan_that_the_engine_calls_stale_is_renewed_and_applied_if_it_does_the_same() {
    let world = World::create();
    let repo = live(&world, &[], layer(APP, "v1").with(hcl::resource("other", "1")));
    let pull = planned(&world, ALICE.opens(&repo, layer(APP, "v2").with(hcl::resource("other", "1"))));
    repo.by_hand(APP, &["apply", "-auto-approve", "-replace=terraform_data.other"]);

    BOB.approves(&pull);

    assert_shows(&world, &pull, [(APP, "applied")]);
    assert_live(&world, APP, "v2", 1);
    assert_eq!((world.plans(APP), pull.messages().len()), (2, 1));
}

#[test]
fn a_refused_stale_plan_locks_nothing() {
    let world = World::create();
    let pull = proposed(&world, &[APP], []);
    pull.repo.tamper(APP, layer(APP, "by hand"));
    BOB.approves(&pull);
    pull.wait_showing(APP, "needs approval", "by hand");

    let other = DAVE.opens(&pull.repo, file("envs/prod/app/cache.tf", hcl::resource("cache", "1")));
    assert_shows(&world, &other, [(APP, "needs approval")]);
    ALICE.closes(&pull);

    world.settle();
    assert!(pull.repo.issues("").is_empty());
}

#[test]
fn an_old_plan_that_comes_out_differently_is_not_applied() {
    let world = World::create();
    world.backend.put("outside", "then");
    let repo = world.repo(rules(["{match: prod, max_plan_age: 1s}"]));
    let pull = planned(&world, ALICE.opens(&repo, hcl::reader(APP, "outside")));
    world.backend.put("outside", "now");
    let old = "SELECT count(*) FROM runs WHERE ended_at < now() - interval '3 seconds'";
    wait_until("the plan to grow old", || world.database.count(old) == 1);

    BOB.approves(&pull);

    pull.wait_showing(APP, "needs approval", "\"now\"");
    world.settle();
    assert_eq!(world.applies(APP), 0);
}

#[test]
fn the_saved_plan_is_applied_although_a_new_one_would_differ() {
    let world = World::create();
    world.backend.put("outside", "then");
    let pull = planned(&world, ALICE.opens(&world.repo(owners("* @bob")), hcl::reader(APP, "outside")));
    world.backend.put("outside", "now");

    BOB.merges_by(&pull, MergeMethod::Rebase);

    assert_live(&world, APP, "then", 1);
}

#[test]
fn a_change_of_settings_renews_open_plans() {
    let world = World::create();
    let size = |value: &str| rules([&format!("{{match: prod, env: {{TF_VAR_size: {value}}}}}")]);
    let repo = world.repo(size("small") + layer(APP, "v1") + layer(DB, "v1"));
    let pull = planned(&world, ALICE.opens(&repo, hcl::root(APP, APP, "var.size").with(hcl::variable("size"))));
    BOB.reviews(&pull, Verdict::Approved);
    pull.wait_showing(APP, "ready", "small");

    DAVE.pushes_to(&repo, "main", size("large"));

    pull.wait_showing(APP, "needs approval", "large");
    repo.wait_issue(DB).wait_showing(
        DB,
        "needs approval",
        "**Why:** its var files, backend config, workspace or variables",
    );
}

#[test]
fn a_change_of_who_approves_costs_no_plan() {
    let world = World::create();
    let pull = proposed(&world, &[APP], []);
    BOB.reviews(&pull, Verdict::Approved);
    pull.wait_status(APP, "ready");

    DAVE.pushes_to(&pull.repo, "main", rules(["{match: prod, approvals: 2}"]));

    assert_shows(&world, &pull, [(APP, "needs approval")]);
    ERIN.approves(&pull);
    assert_live(&world, APP, "v2", 1);
    assert_eq!(world.plans(APP), 1);
}

#[test]
fn a_layer_that_the_base_adds_joins_a_pull_request_that_changes_its_module() {
    let world = World::create();
    let user = |dir| layer(dir, "v1").with(hcl::uses("shared", "../../../modules/shared"));
    let repo = live(&world, &[], user(APP) + hcl::module("modules/shared", "v1"));
    let pull = planned(&world, ALICE.opens(&repo, hcl::module("modules/shared", "v2")));
    BOB.reviews(&pull, Verdict::Approved);

    DAVE.pushes_to(&repo, "main", user(DB));

    assert_shows(&world, &pull, [(APP, "ready"), (DB, "needs approval")]);
}

#[test]
fn a_pull_request_whose_change_another_has_made_has_nothing_left() {
    let world = World::create();
    let first = proposed(&world, &[APP], []);
    let twin = planned(&world, DAVE.opens(&first.repo, layer(APP, "v2")));

    BOB.merges(&first);

    twin.wait_check(APPLY, "success");
    BOB.merges(&twin);
    assert_live(&world, APP, "v2", 1);
}

#[test]
fn a_failed_apply_is_not_tried_again_because_the_base_moved_meanwhile() {
    let world = World::create();
    let gate = world.gate("apply");
    let repo = live(&world, &[APP], rules(["{match: prod, approvals: 0}"]));
    let pull = planned(&world, ALICE.opens(&repo, layer(APP, "v2").with(gate.in_apply())));
    ALICE.commands(&pull, "terrace apply");
    gate.wait_arrivals(1);

    DAVE.pushes_to(&repo, "main", file("envs/prod/app/cache.tf", hcl::resource("cache", "1")));
    world.settle();
    gate.fail();

    pull.wait_showing(APP, "ready", "terraform_data.cache");
    assert_live(&world, APP, "v2", 1);
}

#[test]
fn a_failed_plan_stays_on_show_until_it_can_be_made_again() {
    let world = World::create();
    let gate = world.gate("apply");
    let repo = live(&world, &[APP], rules(["{match: prod, apply: merge}"]));
    let bad = file("envs/prod/app/cache.tf", hcl::resource("cache", "var.undeclared"));
    let failing = DAVE.opens(&repo, bad);
    assert_shows(&world, &failing, [(APP, "failed")]);
    let other = planned(&world, ALICE.opens(&repo, layer(APP, "v2").with(gate.in_apply())));

    BOB.merges(&other);
    gate.wait_arrivals(1);

    world.settle();
    assert_eq!(failing.status(APP), "failed");
    assert_eq!([PLAN, APPLY].map(|name| failing.check(name).unwrap().outcome().to_owned()), ["failure"; 2]);
}

#[test]
fn a_failed_plan_stays_on_show_while_another_pull_request_holds_the_lock() {
    let world = World::create();
    let holder = proposed(&world, &[APP], []);
    let bad = file("envs/prod/app/cache.tf", hcl::resource("cache", "var.later"));
    let failing = DAVE.opens(&holder.repo, bad);
    assert_shows(&world, &failing, [(APP, "failed")]);
    ALICE.pushes(&holder, file("envs/prod/app/later.tf", "variable \"later\" {\n  default = 1\n}\n"));
    world.settle();

    BOB.approves(&holder);

    assert_shows(&world, &holder, [(APP, "applied")]);
    assert_eq!(failing.check(PLAN).unwrap().outcome(), "failure");
    ALICE.merges(&holder);
    assert_shows(&world, &failing, [(APP, "needs approval")]);
}

#[test]
fn a_second_plan_of_a_layer_that_is_applied_already_goes_on_at_the_merge() {
    let world = World::create();
    let pull = proposed(&world, &[APP], []);
    BOB.approves(&pull);
    assert_shows(&world, &pull, [(APP, "applied")]);
    ALICE.commands(&pull, &format!("terrace plan {APP} --replace terraform_data.main"));
    assert_shows(&world, &pull, [(APP, "needs approval")]);

    BOB.merges(&pull);

    assert_shows(&world, &pull, [(APP, "applied")]);
    assert_live(&world, APP, "v2", 2);
}

#[test]
fn a_merge_leaves_idle_pull_requests_out_of_date_at_one_call_each() {
    let world = World::create();
    let repo = live(&world, &[APP], []);
    let adds = |name: &str| file(&format!("{APP}/{name}.tf"), hcl::resource(name, "1"));
    let approved = planned(&world, DAVE.opens(&repo, adds("approved")));
    ERIN.reviews(&approved, Verdict::Approved);
    let [idle, reviewed, recent @ .., last] = ["idle", "reviewed", "a", "b", "c", "d", "e", "last"]
        .map(|name| planned(&world, ALICE.opens(&repo, adds(name))));
    let edits = || idle.look(|issue| issue.summaries()[0].0.len());
    let (plans, edits_before, check) = (world.plans(APP), edits(), idle.check(APPLY).unwrap());

    BOB.approves(&last);
    last.wait_status(APP, "applied");
    ALICE.merges(&last);

    assert_shows(&world, &approved, [(APP, "ready")]);
    assert_shows(&world, &idle, [(APP, "waiting")]);
    assert_eq!((world.plans(APP) - plans, edits() - edits_before), (recent.len() as i64 + 1, 1));
    assert_eq!(idle.check(APPLY).unwrap().title, check.title);
    assert_snapshot!(steady(idle.summary().split("<details>").next().unwrap()));

    ERIN.reviews(&reviewed, Verdict::Approved);
    reviewed.wait_status(APP, "ready");
    BOB.approves(&idle);
    idle.wait_status(APP, "applied");
    assert_eq!(world.plans(APP) - plans, recent.len() as i64 + 3, "the outdated plan is made anew for its apply");
}
