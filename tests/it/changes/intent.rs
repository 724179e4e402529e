//! Who meant what, and the answer that they get.

use super::*;

#[test]
fn an_approval_with_text_after_it_starts_nothing_not_even_what_a_merge_asked_for() {
    let world = World::create();
    let pull = proposed(&world, &[APP, DB], []);

    BOB.says(&pull, &format!("Approve {APP}. But please hold off until Saturday.")).reply();
    assert_shows(&world, &pull, [(APP, "ready"), (DB, "needs approval")]);
    ALICE.merges(&pull);
    assert_shows(&world, &pull, [(APP, "applied"), (DB, "needs approval")]);
    let reply = BOB.says(&pull, "Approved\r\n\r\nNot before Sunday.").reply();

    assert_snapshot!(steady(&reply));
    assert_shows(&world, &pull, [(APP, "applied"), (DB, "ready")]);
    ALICE.commands(&pull, "terrace apply");
    assert_live(&world, DB, "v2", 1);
}

#[test]
fn a_near_miss_is_told_its_likely_meaning_and_conversation_is_left_alone() {
    let world = World::create();
    let pull = proposed(&world, &[APP], []);

    for text in ["approve of the idea", "approved by security last week", "approve prod once staging is fine"] {
        BOB.says(&pull, text);
    }
    world.settle();
    assert_eq!(pull.messages(), [""; 0]);
    for (text, meant) in [
        ("approve prdo", "`approve prod`"),
        ("Approve prod please", "`approve prod`"),
        ("approve app 👍", "`approve envs/prod/app`"),
        ("aprove", "`approve`"),
        ("deny prdo", "`deny prod`"),
    ] {
        assert_holds(&BOB.says(&pull, text).reply(), meant);
    }

    assert_shows(&world, &pull, [(APP, "needs approval")]);
}

#[test]
fn a_review_that_is_not_enough_is_told_whose_approval_is_missing() {
    let world = World::create();
    let pull = proposed(&world, &[APP], []);

    DAVE.reviews(&pull, Verdict::Approved);

    assert_snapshot!(steady(&pull.wait_message("dave")));
}

#[test]
fn one_of_the_layers_own_owners_has_to_name_a_destroy_even_with_no_approvals() {
    let world = World::create();
    let pull = proposed(&world, &[APP], rules(["{match: prod, approvals: 0}"]));
    ALICE.commands(&pull, &format!("terrace plan --destroy {APP}"));
    pull.wait_status(APP, "needs approval");

    BOB.reviews(&pull, Verdict::Approved);
    assert_holds(&DAVE.says(&pull, &format!("approve {APP}")).reply(), "acme/sre");
    assert_live(&world, APP, "v1", 0);
    BOB.commands(&pull, &format!("approve {APP}"));

    pull.wait_status(APP, "applied");
}

#[test]
fn owners_who_can_never_approve_block_a_line_only_if_it_has_no_other() {
    let world = World::create();
    world.github.set_team("acme/auditors", &[RITA.0]);
    let lines =
        "/envs/prod/app/ ops@acme.example @rita @acme/auditors\n/envs/prod/db/ ops@acme.example @rita @acme/sre";
    let pull = proposed(&world, &[APP, DB], owners(lines));

    assert_snapshot!(transcript(&world, &pull));
    BOB.approves(&pull);

    assert_shows(&world, &pull, [(APP, "blocked"), (DB, "applied")]);
}

#[test]
fn an_approval_with_text_that_only_lifts_a_denial_starts_nothing() {
    let world = World::create();
    let pull = proposed(&world, &[APP], []);
    ALICE.commands(&pull, "deny");
    BOB.merges(&pull);
    assert_shows(&world, &pull, [(APP, "blocked")]);

    ALICE.says(&pull, "Approved but wait until Saturday").reply();

    assert_shows(&world, &pull, [(APP, "ready")]);
}
