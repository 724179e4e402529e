//! What people type, and what they get for an answer.

use super::*;

#[test]
fn every_refusal_names_its_cause_and_the_way_out() {
    let world = World::create();
    let pull = proposed(&world, &[APP], []);
    let attempts = [
        (ALICE, "approve"),
        (RITA, "terrace plan"),
        (ALICE, "terrace apply"),
        (BOB, "terrace aply"),
        (BOB, "terrace approve envs/prod/ap"),
        (BOB, "terrace approve looks good"),
        (BOB, "terrace plan -lock=false"),
        (BOB, "terrace plan --target"),
        (BOB, "terrace plan --destroy --refresh-only"),
        (BOB, "terrace cancel"),
        (BOB, "terrace unlock"),
        (BOB, "terrace force-unlock envs/prod/app"),
        (BOB, "terrace override envs/prod/app it is urgent"),
        (BOB, "terrace freeze prod for the holidays"),
    ];

    let answers =
        attempts.map(|(person, text)| format!("{}: {text}\n\n{}\n", person.0, person.blurts(&pull, text).reply()));

    assert_snapshot!(steady(&answers.join("\n---\n\n")));
    assert_live(&world, APP, "v1", 0);
    assert_eq!((pull.messages().len(), world.plans(APP)), (attempts.len(), 1));
}

#[test]
fn a_selector_is_an_environment_a_glob_or_a_plan_id() {
    let world = World::create();
    let pull = proposed(&world, &[APP, DB, STAGING], []);

    BOB.commands(&pull, "approve STAGING");
    assert_shows(&world, &pull, [(APP, "needs approval"), (DB, "needs approval"), (STAGING, "applied")]);
    BOB.commands(&pull, &format!("@acme-terrace approve `{}`", pull.plan_id(DB)));
    assert_shows(&world, &pull, [(APP, "needs approval"), (DB, "applied"), (STAGING, "applied")]);
    BOB.commands(&pull, "\r\n/approve envs/*/app!\r\n\r\n> On Monday, Terrace wrote:\r\n> deny");
    assert_shows(&world, &pull, [(APP, "applied"), (DB, "applied"), (STAGING, "applied")]);
}

#[test]
fn a_lone_dot_is_the_root_layer_and_a_name_with_spaces_is_quoted() {
    let world = World::create();
    let odd = |value| hcl::root("team café/web app", "odd", &hcl::quoted(value));
    let repo = live(&world, &[".", APP], odd("v1"));
    let pull = planned(&world, ALICE.opens(&repo, layers(&[".", APP], "v2") + odd("v2")));

    BOB.commands(&pull, "approve .");
    assert_shows(&world, &pull, [(".", "applied"), (APP, "needs approval"), ("team café/web app", "needs approval")]);
    BOB.commands(&pull, "approve \"team café/web app\".");
    assert_shows(&world, &pull, [(".", "applied"), (APP, "needs approval"), ("team café/web app", "applied")]);
}

#[test]
fn one_wrong_selector_refuses_the_whole_command() {
    let world = World::create();
    let pull = proposed(&world, &[APP], []);

    assert_holds(&BOB.says(&pull, "terrace approve envs/prod/app envs/prod/apq").reply(), APP);
    let remark = BOB.says(&pull, "approve envs/prod/app once the freeze is over");

    assert_live(&world, APP, "v1", 0);
    assert!(remark.reactions().is_empty() && remark.replies().is_empty());
}

#[test]
fn the_id_of_a_plan_that_was_replaced_approves_nothing() {
    let world = World::create();
    let pull = proposed(&world, &[APP], []);
    let old = pull.plan_id(APP);
    ALICE.pushes(&pull, layer(APP, "v3"));
    pull.wait_showing(APP, "needs approval", "v3");

    assert_holds(&BOB.says(&pull, &format!("terrace approve {old}")).reply(), &old);

    assert_live(&world, APP, "v1", 0);
}

#[test]
fn a_request_that_came_before_the_approval_does_not_linger() {
    let world = World::create();
    let pull = proposed(&world, &[APP], []);
    ALICE.says(&pull, "terrace apply").reply();

    BOB.reviews(&pull, Verdict::Approved);

    assert_shows(&world, &pull, [(APP, "ready")]);
    assert_live(&world, APP, "v1", 0);
}

#[test]
fn planning_again_keeps_the_plan_id_and_the_approval_if_nothing_differs() {
    let world = World::create();
    let pull = proposed(&world, &[APP], []);
    let id = pull.plan_id(APP);
    BOB.reviews(&pull, Verdict::Approved);

    ALICE.commands(&pull, "terrace plan");

    assert_shows(&world, &pull, [(APP, "ready")]);
    assert_eq!((world.plans(APP), pull.plan_id(APP)), (2, id));
}

#[test]
fn a_command_that_changes_nothing_gets_a_reply_and_one_delivered_twice_gets_one() {
    let world = World::create();
    let pull = proposed(&world, &[APP], []);
    BOB.approves(&pull);
    assert_live(&world, APP, "v2", 1);
    let before = pull.messages().len();

    let again = world.github.holding(|| drop(BOB.says(&pull, "approve")));
    world.github.deliver(again.iter().chain(&again).cloned());

    assert_live(&world, APP, "v2", 1);
    assert_eq!(pull.messages().len(), before + 1);
}

#[test]
fn commands_are_answered_on_a_closed_pull_request() {
    let world = World::create();
    let pull = proposed(&world, &[APP], []);
    ALICE.closes(&pull);

    assert_holds(&BOB.says(&pull, "terrace plan").reply(), "closed");
    assert_holds(&BOB.says(&pull, "approve").reply(), "closed");

    assert_live(&world, APP, "v1", 0);
}

#[test]
fn an_address_with_spaces_and_quotes_stays_one_argument() {
    let world = World::create();
    let many = |value: &str| {
        let block = format!(
            "resource \"terraform_data\" \"many\" {{\n  for_each = toset([\"a -destroy\", \"b\"])\n  input    = \"{value}\"\n}}\n"
        );
        layer(APP, value).with(block)
    };
    let pull = planned(&world, ALICE.opens(&live(&world, &[], many("v1")), many("v2")));
    assert_eq!(pull.row(APP).counts, "+0 ~3 -0");

    ALICE.commands(&pull, r#"terrace plan --target 'terraform_data.many["a -destroy"]'"#);

    world.settle();
    assert_eq!(pull.row(APP).counts, "+0 ~1 -0");
}

#[test]
fn an_approval_of_the_full_plan_does_not_cover_a_replacement_asked_for_later() {
    let world = World::create();
    let pull = proposed(&world, &[APP], []);
    BOB.reviews(&pull, Verdict::Approved);

    ALICE.commands(&pull, "terrace plan --replace terraform_data.main");

    assert_shows(&world, &pull, [(APP, "needs approval")]);
    assert_eq!(pull.row(APP).counts, "+1 ~0 -1");
}

#[test]
fn a_targeted_plan_with_nothing_to_do_does_not_turn_the_check_green() {
    let world = World::create();
    let repo = live(&world, &[APP], []);
    let pull = planned(&world, ALICE.opens(&repo, layer(APP, "v1").with(hcl::resource("cache", "1"))));

    ALICE.commands(&pull, "terrace plan --target terraform_data.main");
    world.settle();
    assert_ne!(pull.check(APPLY).unwrap().outcome(), "success");

    ALICE.merges(&pull);
    world.settle();
    assert_eq!((pull.status(APP).as_str(), pull.row(APP).counts.as_str()), ("needs approval", "+1 ~0 -0"));
}

#[test]
fn a_request_that_is_delivered_after_a_later_review_starts_nothing() {
    let world = World::create();
    let pull = proposed(&world, &[APP], []);
    let mut said = None;
    let late = world.github.holding(|| said = Some(ALICE.says(&pull, "terrace apply")));
    // Reviews wait for GitHub's clock to pass the summary's last edit, which puts a second between the two.
    DAVE.commands(&pull, "deny");
    pull.wait_status(APP, "blocked");
    DAVE.reviews(&pull, Verdict::Approved);
    BOB.reviews(&pull, Verdict::Approved);
    assert_shows(&world, &pull, [(APP, "ready")]);

    world.github.deliver(late);

    said.unwrap().reply();
    assert_live(&world, APP, "v1", 0);
}

#[test]
fn a_denial_by_environment_holds_although_the_rules_could_not_be_read_when_it_came() {
    let world = World::create();
    let pull = proposed(&world, &[APP], []);
    DAVE.pushes_to(&pull.repo, "main", config("rules: {"));
    pull.wait_check(PLAN, "failure");

    ERIN.says(&pull, "deny prod").accepted();
    DAVE.pushes_to(&pull.repo, "main", removed(".terrace.yml"));

    pull.wait_check(PLAN, "success");
    assert_shows(&world, &pull, [(APP, "blocked")]);
}
