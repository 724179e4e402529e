//! Whose word counts, and for which plan.

use super::*;

#[test]
fn a_codeowners_that_is_too_large_to_read_cannot_be_merged_and_lets_nothing_be_applied() {
    let world = World::create();
    let too_large = || owners(&"* @acme/sre\n".repeat(300_000));
    let pull = proposed(&world, &[APP], []);
    let edit = DAVE.opens(&pull.repo, too_large());
    edit.wait_check(APPLY, "failure");
    assert_holds(&edit.summary(), "CODEOWNERS is over the limit");

    DAVE.pushes_to(&pull.repo, "main", too_large());

    pull.wait_showing(APP, "blocked", "CODEOWNERS is over the limit");
    BOB.says(&pull, "approve");
    world.settle();
    assert_live(&world, APP, "v1", 0);
}

#[test]
fn each_changed_file_needs_one_of_its_own_owners() {
    let world = World::create();
    let repo = live(&world, &[APP], owners("* @acme/sre\n\n/envs/prod/app/alarms.tf @acme/dev @olga"));
    let alarms = file("envs/prod/app/alarms.tf", hcl::resource("alarm", "1"));
    let pull = planned(&world, ALICE.opens(&repo, layer(APP, "v2") + alarms));

    BOB.approves(&pull);
    assert_snapshot!(transcript(&world, &pull));
    assert_live(&world, APP, "v1", 0);

    OLGA.approves(&pull);
    assert_live(&world, APP, "v2", 1);
}

#[test]
fn a_file_outside_the_folder_also_needs_the_layers_own_owners() {
    let world = World::create();
    let reads_it = hcl::root(APP, APP, r#"file("${path.module}/../../../data/size.txt")"#);
    let repo = live(&world, &[], reads_it + file("data/size.txt", "small") + owners("* @acme/dev\n/envs/ @acme/sre"));
    let pull = planned(&world, ALICE.opens(&repo, file("data/size.txt", "large")));

    CAROL.approves(&pull);
    assert_live(&world, APP, "small", 0);
    BOB.approves(&pull);
    assert_live(&world, APP, "large", 1);
}

#[test]
fn deleting_a_file_needs_its_owners() {
    let world = World::create();
    let alarms = file("envs/prod/app/alarms.tf", hcl::resource("alarm", "1"));
    let repo = live(&world, &[APP], alarms + owners("* @acme/sre\nalarms.tf @acme/dev"));
    let pull = planned(&world, ALICE.opens(&repo, removed("envs/prod/app/alarms.tf")));

    BOB.approves(&pull);
    assert_shows(&world, &pull, [(APP, "needs approval")]);
    CAROL.approves(&pull);
    assert_shows(&world, &pull, [(APP, "applied")]);
}

#[test]
fn whoever_pushed_to_one_layer_may_still_approve_the_other() {
    let world = World::create();
    let pull = proposed(&world, &[APP, DB], []);
    BOB.pushes(&pull, layer(DB, "v3"));
    pull.wait_showing(DB, "needs approval", "v3");

    BOB.approves(&pull);

    assert_shows(&world, &pull, [(APP, "applied"), (DB, "needs approval")]);
}

#[test]
fn a_pusher_stays_one_after_the_author_has_squashed_their_commit_away() {
    let world = World::create();
    let pull = proposed(&world, &[APP], []);
    BOB.pushes(&pull, layer(APP, "v3"));
    ALICE.force_pushes(&pull, layer(APP, "v3"));
    pull.wait_showing(APP, "needs approval", "v3");

    BOB.says(&pull, "approve").reply();

    assert_live(&world, APP, "v1", 0);
}

#[test]
fn whoever_pushed_to_the_branch_before_it_was_proposed_cannot_approve() {
    let world = World::create();
    let repo = live(&world, &[APP], []);
    BOB.pushes_to(&repo, "bobs-work", layer(APP, "v2"));
    let pull =
        planned(&world, ALICE.proposes(&repo, [], Proposal { branch: Some("bobs-work"), ..Proposal::default() }));

    BOB.says(&pull, "approve").reply();

    assert_live(&world, APP, "v1", 0);
}

#[test]
fn pushes_to_an_earlier_branch_of_that_name_do_not_count_but_those_heard_before_its_creation_do() {
    let world = World::create();
    let repo = live(&world, &[APP], []);
    ERIN.pushes_to(&repo, "work", layer(APP, "abandoned"));
    ERIN.deletes_branch(&repo, "work");
    let creation = world.github.holding(|| ALICE.resets(&repo, "work", &repo.tip("main")));
    BOB.pushes_to(&repo, "work", layer(APP, "v2"));
    world.github.deliver(creation);
    let pull = planned(&world, ALICE.proposes(&repo, [], Proposal { branch: Some("work"), ..Proposal::default() }));

    BOB.says(&pull, "approve").reply();
    assert_live(&world, APP, "v1", 0);
    ERIN.approves(&pull);

    assert_live(&world, APP, "v2", 1);
}

#[test]
fn updating_the_branch_costs_no_approval_and_makes_nobody_a_pusher() {
    let world = World::create();
    let pull = proposed(&world, &[APP], rules(["{match: prod, approvals: 2}"]));
    ERIN.approves(&pull);
    DAVE.pushes_to(&pull.repo, "main", file("README.md", "Read me"));

    BOB.updates_branch(&pull);
    pull.wait_check(PLAN, "success");
    BOB.approves(&pull);

    assert_live(&world, APP, "v2", 1);
    assert_eq!(world.plans(APP), 1);
}

#[test]
fn a_push_drops_the_approval_even_if_the_plan_comes_out_the_same() {
    let world = World::create();
    let pull = proposed(&world, &[APP], []);
    BOB.reviews(&pull, Verdict::Approved);
    pull.wait_status(APP, "ready");

    ALICE.pushes(&pull, layer(APP, "v2").with("# A remark.\n"));

    assert_shows(&world, &pull, [(APP, "needs approval")]);
}

#[test]
fn going_back_to_the_approved_commit_does_not_bring_its_approval_back() {
    let world = World::create();
    let pull = proposed(&world, &[APP], []);
    let approved = pull.head();
    BOB.reviews(&pull, Verdict::Approved);
    ALICE.pushes(&pull, layer(APP, "v3"));
    pull.wait_showing(APP, "needs approval", "v3");

    ALICE.sets_head(&pull, approved);

    pull.wait_showing(APP, "needs approval", "v2");
    ALICE.says(&pull, "terrace apply").reply();
    assert_live(&world, APP, "v1", 0);
}

#[test]
fn an_approval_that_arrives_late_does_not_cover_what_was_pushed_meanwhile() {
    let world = World::create();
    let pull = proposed(&world, &[APP], []);
    let approval = world.github.holding(|| drop(BOB.says(&pull, "approve")));
    ALICE.pushes(&pull, layer(APP, "v3"));
    pull.wait_showing(APP, "needs approval", "v3");

    world.github.deliver(approval);

    pull.wait_message("bob");
    assert_live(&world, APP, "v1", 0);
}

#[test]
fn an_approval_applies_nothing_once_a_push_has_happened_that_terrace_has_not_heard_of() {
    let world = World::create();
    let pull = proposed(&world, &[APP], []);
    world.github.holding(|| drop(ALICE.pushes(&pull, layer(APP, "v3"))));

    BOB.says(&pull, "approve");

    pull.wait_showing(APP, "needs approval", "v3");
    assert_live(&world, APP, "v1", 0);
}

#[test]
fn a_request_for_changes_that_terrace_has_not_heard_of_still_stops_the_apply() {
    let world = World::create();
    let pull = proposed(&world, &[APP], []);
    world.github.holding(|| {
        ERIN.reviews(&pull, Verdict::ChangesRequested);
    });

    BOB.says(&pull, "approve");

    assert_shows(&world, &pull, [(APP, "blocked")]);
    assert_live(&world, APP, "v1", 0);
}

#[test]
fn a_denial_that_terrace_has_not_heard_of_still_stops_the_apply() {
    let world = World::create();
    let pull = proposed(&world, &[APP], []);
    world.github.holding(|| drop(ERIN.says(&pull, "deny")));

    BOB.says(&pull, "approve");

    assert_live(&world, APP, "v1", 0);
    assert_eq!(pull.status(APP), "blocked");
}

#[test]
fn a_persons_last_word_stands_whichever_delivery_comes_first() {
    let world = World::create();
    let pull = proposed(&world, &[APP], []);
    let words = world.github.holding(|| {
        BOB.says(&pull, "approve");
        BOB.says(&pull, "deny");
    });

    for delivery in words.into_iter().rev() {
        world.github.deliver([delivery]);
        world.settle();
    }

    assert_eq!(pull.status(APP), "blocked");
    assert_live(&world, APP, "v1", 0);
}

#[test]
fn a_remark_leaves_a_review_standing_and_a_reader_blocks_nothing() {
    let world = World::create();
    let pull = proposed(&world, &[APP], []);
    BOB.reviews(&pull, Verdict::Approved);
    BOB.reviews(&pull, Verdict::Commented);
    RITA.reviews(&pull, Verdict::ChangesRequested);
    RITA.says(&pull, "deny").reply();

    ALICE.commands(&pull, "terrace apply");

    assert_live(&world, APP, "v2", 1);
}

#[test]
fn a_comment_lifts_its_givers_request_for_changes_and_a_review_lifts_their_denial() {
    let world = World::create();
    let pull = proposed(&world, &[APP], []);
    DAVE.reviews(&pull, Verdict::ChangesRequested);
    CAROL.commands(&pull, "deny");
    BOB.reviews(&pull, Verdict::Approved);
    assert_shows(&world, &pull, [(APP, "blocked")]);

    DAVE.approves(&pull);
    assert_shows(&world, &pull, [(APP, "blocked")]);
    CAROL.reviews(&pull, Verdict::Approved);

    assert_shows(&world, &pull, [(APP, "ready")]);
    assert_live(&world, APP, "v1", 0);
}

#[test]
fn dismissing_a_request_for_changes_does_not_revive_the_approval_before_it() {
    let world = World::create();
    let pull = proposed(&world, &[APP], []);
    BOB.reviews(&pull, Verdict::Approved);
    let objection = BOB.reviews(&pull, Verdict::ChangesRequested);
    pull.wait_status(APP, "blocked");

    ALICE.dismisses(&pull, objection);

    assert_shows(&world, &pull, [(APP, "needs approval")]);
}

#[test]
fn an_approver_who_has_left_the_team_no_longer_speaks_for_it() {
    let world = World::create();
    let pull = proposed(&world, &[APP], []);
    BOB.reviews(&pull, Verdict::Approved);
    pull.wait_status(APP, "ready");
    world.github.set_team("acme/sre", &[ERIN.0]);

    ALICE.says(&pull, "terrace apply");

    assert_shows(&world, &pull, [(APP, "needs approval")]);
    assert_live(&world, APP, "v1", 0);
}

#[test]
fn a_maintainer_may_approve_and_someone_who_triages_may_not() {
    let world = World::create();
    let pull = proposed(&world, &[APP], owners("* @Bob @Erin"));
    pull.repo.grant(BOB, Role::Triage);
    pull.repo.grant(ERIN, Role::Maintain);

    assert_holds(&BOB.says(&pull, "approve").reply(), "write");
    assert_live(&world, APP, "v1", 0);
    ERIN.approves(&pull);
    assert_live(&world, APP, "v2", 1);
}

#[test]
fn new_owners_on_the_base_branch_take_effect_in_open_pull_requests() {
    let world = World::create();
    let pull = proposed(&world, &[APP], []);
    BOB.reviews(&pull, Verdict::Approved);
    pull.wait_status(APP, "ready");

    DAVE.pushes_to(&pull.repo, "main", owners("* @acme/dev"));

    assert_holds(&pull.wait_status(APP, "needs approval").text, "acme/dev");
    pull.wait_check(APPLY, "action_required");
    assert_eq!(world.plans(APP), 1);
}

#[test]
fn owners_who_cannot_be_found_are_named_and_never_count_as_a_pass() {
    let world = World::create();
    let pull = proposed(&world, &[APP, DB], owners("/envs/prod/app/ @acme/typo\n/envs/prod/db/ bob@example.com"));

    BOB.says(&pull, "approve");

    assert_live(&world, APP, "v1", 0);
    assert_live(&world, DB, "v1", 0);
    assert_eq!(pull.status(APP), "blocked");
    assert_holds(&pull.summary(), "acme/typo");
    assert_holds(&pull.summary(), "bob@example.com");
}

#[test]
fn an_owner_cannot_approve_their_own_change_by_merging_it() {
    let world = World::create();
    let pull = planned(&world, BOB.opens(&live(&world, &[APP], []), layer(APP, "v2")));

    BOB.merges_by(&pull, MergeMethod::Squash);

    assert_live(&world, APP, "v1", 0);
    assert_eq!(mentions(&pull.wait_message(APP)).iter().filter(|name| *name == "@acme/sre").count(), 1);
    // The merge's request is still open, so a review completes it.
    ERIN.reviews(&pull, Verdict::Approved);
    assert_live(&world, APP, "v2", 1);
}

#[test]
fn a_head_pushed_to_the_base_with_git_needs_approval_like_any_merge() {
    let world = World::create();
    let pull = proposed(&world, &[APP], []);

    ALICE.fast_forwards(&pull);

    assert_live(&world, APP, "v1", 0);
    BOB.approves(&pull);
    assert_live(&world, APP, "v2", 1);
}

#[test]
fn a_merge_before_the_plan_was_shown_approves_nothing() {
    let world = World::create();
    let gate = world.gate("plan");
    let pull = ALICE.opens(&live(&world, &[APP], []), layer(APP, "v2").with(gate.in_plan()));
    gate.wait_arrivals(1);

    BOB.merges(&pull);
    gate.open();

    assert_shows(&world, &pull, [(APP, "needs approval")]);
    assert_live(&world, APP, "v1", 0);
}

#[test]
fn the_audit_trail_says_which_plan_was_applied_on_whose_word() {
    let world = World::create();
    let pull = proposed(&world, &[APP], []);
    let plan_id = pull.plan_id(APP);
    BOB.reviews(&pull, Verdict::Approved);
    DAVE.commands(&pull, "terrace apply");
    assert_live(&world, APP, "v2", 1);

    let trail = world.database.rows("SELECT event, actor, details FROM audit WHERE event LIKE 'apply_%ed' ORDER BY id");
    let entry = |event: &str| trail.iter().find(|entry| entry["event"] == event).unwrap();
    let (started, details) = (entry("apply_started"), &entry("apply_started")["details"]);
    assert_eq!([&started["actor"], &details["plan_id"], &details["commit"]], ["dave", &plan_id, &pull.head()]);
    assert_eq!(details["approvals"][0]["by"]["login"], "bob");
    assert_eq!(details["approvals"][0]["satisfies"][0]["changed_input"]["line"], 1, "the line of CODEOWNERS");
    assert_eq!(entry("apply_ended")["details"]["result"], "applied");
    assert!(world.database.execute("DELETE FROM audit").is_err());
}

#[test]
fn making_the_branch_or_updating_it_within_the_same_file_makes_nobody_a_pusher() {
    let world = World::create();
    let notes = |first: &str, last: &str| file(&format!("{APP}/notes.tf"), format!("# {first}\n#\n#\n#\n# {last}\n"));
    let repo = live(&world, &[APP], notes("one", "two"));
    BOB.resets(&repo, "for-alice", &repo.tip("main"));
    ALICE.pushes_to(&repo, "for-alice", layer(APP, "v2") + notes("mine", "two"));
    let pull = ALICE.proposes(&repo, [], Proposal { branch: Some("for-alice"), ..Proposal::default() });
    DAVE.pushes_to(&repo, "main", notes("one", "theirs"));
    world.settle();

    BOB.updates_branch(&pull);
    BOB.approves(&planned(&world, pull));

    assert_live(&world, APP, "v2", 1);
}

#[test]
fn githubs_auto_merge_is_nobodys_approval() {
    let world = World::create();
    let pull = proposed(&world, &[APP], []);
    pull.repo.look(|repository| repository.pull_mut(pull.number).auto_merge = Some(BOB.0.to_owned()));

    BOB.merges(&pull);

    assert_shows(&world, &pull, [(APP, "needs approval")]);
}

#[test]
fn deleting_the_other_environment_does_not_take_productions_owners_off_the_shared_code() {
    let world = World::create();
    let code =
        |value: &str| file("src/main.tf", "terraform {\n  backend \"http\" {}\n}\n").with(hcl::resource("main", value));
    let environment = |name: &str| {
        let address = format!("address = \"{}\"\n", hcl::state_address(name));
        file(&format!("src/env/{name}.tfvars"), "") + file(&format!("src/env/{name}.tfbackend"), address)
    };
    let owned = owners("* @acme/dev\n/src/env/prod.tfvars @acme/sre");
    let repo = world.repo(code("1") + environment("prod") + environment("staging") + owned);
    let pull = planned(&world, ALICE.opens(&repo, code("2") + removed("src/env/staging.tfvars")));

    CAROL.commands(&pull, "approve src:prod");
    assert_shows(&world, &pull, [("src:prod", "needs approval"), ("src:staging", "blocked")]);
    CAROL.merges(&pull);
    assert_shows(&world, &pull, [("src:prod", "needs approval"), ("src:staging", "blocked")]);

    BOB.commands(&pull, "approve src:prod");
    pull.wait_status("src:prod", "applied");
}
