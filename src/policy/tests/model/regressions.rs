//! Histories that once broke a promise, as they were shrunk.

use super::{
    engine::{Flags, Luck},
    gates::{APPROVE, SETTLE, SETTLE_BUT_APPLIES, open},
    history::{Backlog, Edit, History, Step},
    people::{
        Origin,
        Person::{Alice, Bob, Erin},
        Remark, Verdict,
    },
    repository::{Branch, Copying, Environment, ExtraRule, File, Layer, Loosening, Reads, Setup},
    search::assert_keeps_promises,
};
use crate::layers::{Requirement, Trigger};

fn assert_passes(setup: Setup, steps: &[Step]) {
    assert_keeps_promises(&History { setup, steps: steps.to_vec() }, None);
}

#[test]
fn outputs_change_while_their_reader_is_applied() {
    let push = Step::Push(0, Alice, Edit::Change(File::BaseMain));
    let steps = [open(File::AppMain), SETTLE, APPROVE, SETTLE_BUT_APPLIES, push, SETTLE_BUT_APPLIES, APPROVE];
    let base_ends_first = [SETTLE_BUT_APPLIES, Step::Advance(1, Luck::Good), SETTLE_BUT_APPLIES];
    assert_passes(Setup::default(), &[&steps[..], &base_ends_first].concat());
}

#[test]
fn a_reader_deploys_from_another_branch() {
    let mut setup = Setup::default();
    setup.layers[Layer::App as usize].branch = Branch::Production;
    assert_passes(setup, &[open(File::BaseMain)]);
}

#[test]
fn layers_read_each_other_in_a_circle() {
    assert_passes(Setup { reads: Reads::Circle, ..Setup::default() }, &[open(File::BaseMain)]);
}

#[test]
fn a_layer_that_shares_a_state_is_merged() {
    assert_passes(
        Setup { copying: Copying::SortsLast, ..Setup::default() },
        &[open(File::CopyMain), SETTLE, Step::Merge(0, Bob)],
    );
}

#[test]
fn a_copy_is_merged_together_with_its_original_and_then_deleted() {
    let steps = [open(File::DnsMain), Step::Push(0, Alice, Edit::Change(File::CopyMain)), SETTLE];
    assert_passes(Setup { copying: Copying::SortsLast, ..Setup::default() }, &steps);
}

#[test]
fn a_merged_pull_request_outdates_a_reader_that_it_applied_and_that_another_has_taken_over() {
    let mut setup = Setup { reads: Reads::Circle, ..Setup::default() };
    setup.layers[Layer::Base as usize].approvals = 2;
    let push = Step::Push(0, Alice, Edit::Change(File::AppMain));
    let approve = Step::Say(2, Bob, Remark::Approve(None));
    assert_passes(setup, &[open(File::BaseMain), push, open(File::AppMain), SETTLE, approve, SETTLE]);
}

#[test]
fn a_blocked_layer_without_drift_is_planned_again_after_its_predecessors_apply() {
    let mut setup = Setup { reads: Reads::Chain, ..Setup::default() };
    let dns = &mut setup.layers[Layer::Dns as usize];
    (dns.drift, dns.extra) = (true, Some(ExtraRule::Environment(Environment::Missing)));
    let pending = [open(File::BaseMain), Step::Merge(0, Alice)];
    let approve = Step::Say(1, Bob, Remark::Approve(None));
    assert_passes(
        setup,
        &[&pending[..], &[open(File::BaseMain), Step::AnHourPasses, SETTLE, approve, SETTLE]].concat(),
    );
}

#[test]
fn a_copy_that_its_pull_request_had_locked_is_merged_and_then_deleted() {
    let steps = [open(File::CopyMain), Step::Push(0, Alice, Edit::Change(File::BaseMain)), SETTLE, APPROVE, SETTLE];
    assert_passes(Setup { copying: Copying::SortsLast, ..Setup::default() }, &steps);
}

#[test]
fn a_copy_is_merged_beside_an_original_that_has_nothing_to_do() {
    let comment = Step::Open(Alice, Branch::Main, Origin::Plain, Edit::Comment(File::DnsMain));
    let steps = [comment, SETTLE, Step::Push(0, Alice, Edit::Change(File::CopyMain)), SETTLE];
    assert_passes(Setup { copying: Copying::SortsLast, ..Setup::default() }, &steps);
}

#[test]
fn the_deleted_copy_of_a_layer_that_is_only_planned_leaves_its_change() {
    let mut setup = Setup { reads: Reads::Chain, copying: Copying::SortsLast, ..Setup::default() };
    setup.layers[Layer::Dns as usize].apply = Trigger::Never;
    assert_passes(setup, &[open(File::BaseMain), Step::Push(0, Alice, Edit::Change(File::CopyMain)), SETTLE]);
}

#[test]
fn drift_stays_offered_when_another_layer_of_its_issue_is_taken_over() {
    let mut setup = Setup { copying: Copying::SortsFirst, ..Setup::default() };
    setup.layers[Layer::Dns as usize].drift = true;
    let (drift, wait) = ([Step::Tamper(Layer::Dns), Step::AnHourPasses], Step::CatchUp(Backlog::ButRuns, Luck::Good));
    let plan_app = Step::Say(1, Bob, Remark::Plan(Layer::App, Flags::Full));
    assert_passes(setup, &[&drift[..], &[open(File::AppMain), SETTLE, plan_app, wait]].concat());
    assert_passes(setup, &[&drift[..], &[open(File::CopyMain), SETTLE, Step::AnHourPasses, wait]].concat());
}

#[test]
fn a_destroy_and_two_merged_changes_do_not_wait_for_each_other() {
    let (push, destroy) =
        (Step::Push(0, Alice, Edit::Change(File::DnsMain)), Remark::Plan(Layer::Base, Flags::Destroy));
    let steps = [open(File::BaseMain), push, Step::Say(0, Bob, destroy), open(File::AppMain)];
    assert_passes(Setup { reads: Reads::Chain, ..Setup::default() }, &steps);
}

#[test]
fn an_authors_review_from_before_self_approval_is_no_go_ahead() {
    let rules = Step::Open(Alice, Branch::Main, Origin::Draft, Edit::Change(File::BaseMain));
    let loosen = Step::Push(0, Alice, Edit::SetRules(Loosening::SelfApproval));
    let own = Step::Open(Bob, Branch::Production, Origin::Plain, Edit::Change(File::AppMain));
    let held = Step::CatchUp(Backlog::Everything, Luck::PlanHasNewPower);
    let mut setup = Setup::default();
    setup.layers[Layer::App as usize].branch = Branch::Production;
    assert_passes(setup, &[rules, SETTLE, loosen, own, held, Step::Review(1, Bob, Verdict::Approved)]);
}

#[test]
fn self_approval_is_turned_on_while_a_removed_layer_leaves_its_change() {
    let mut setup = Setup::default();
    setup.layers[Layer::Dns as usize].extra = Some(ExtraRule::Require(Requirement::LinkedIssue));
    let delete = Step::Open(Alice, Branch::Main, Origin::Plain, Edit::Delete(File::DnsMain));
    let loosen = Step::Push(0, Alice, Edit::SetRules(Loosening::SelfApproval));
    let approve = Step::Say(4, Erin, Remark::Approve(None));
    assert_passes(setup, &[open(File::DnsMain), Step::Merge(0, Alice), delete, SETTLE, approve, loosen]);
}

#[test]
fn an_apply_outdates_a_layer_that_waits_for_the_merge_and_so_ends_the_request_behind_it() {
    let mut setup = Setup { reads: Reads::Chain, ..Setup::default() };
    setup.layers[Layer::App as usize].apply = Trigger::Merge;
    for layer in [Layer::Base, Layer::Dns] {
        setup.layers[layer as usize].extra = Some(ExtraRule::Environment(Environment::Guarded));
    }
    let [dns, app] = [Edit::Change(File::DnsMain), Edit::Comment(File::AppMain)].map(|edit| Step::Push(0, Alice, edit));
    assert_passes(setup, &[open(File::BaseMain), dns, app, SETTLE, Step::Say(0, Erin, Remark::Approve(None))]);
}

#[test]
fn a_reader_passes_to_the_later_merge_as_soon_as_its_writer_has() {
    let mut setup = Setup { reads: Reads::Chain, ..Setup::default() };
    setup.layers[Layer::Dns as usize].extra = Some(ExtraRule::CostLimit);
    let fork = Step::Open(Alice, Branch::Main, Origin::Fork, Edit::Change(File::AppMain));
    let (merge, approve) = (Step::Merge(0, Alice), |pick| Step::Say(pick, Bob, Remark::Approve(None)));
    let merged_twice = [fork, merge, fork, SETTLE, approve(0), SETTLE, merge];
    let reader = [open(File::DnsMain), SETTLE, approve(2), SETTLE, approve(1), SETTLE];
    assert_passes(setup, &[&merged_twice[..], &reader].concat());
}

#[test]
fn the_end_of_drift_does_not_settle_a_stale_reader_that_its_issue_has_taken_on() {
    let mut setup = Setup { reads: Reads::Circle, ..Setup::default() };
    setup.layers[Layer::App as usize].extra = Some(ExtraRule::CostLimit);
    setup.layers[Layer::Dns as usize].drift = true;
    let fails =
        [Step::AnHourPasses, Step::Decide(1), open(File::AppMain), Step::CatchUp(Backlog::Everything, Luck::PlanFails)];
    let words = [
        Step::Say(1, Bob, Remark::Plan(Layer::Base, Flags::Full)),
        Step::Say(0, Bob, Remark::Approve(Some(Layer::App))),
    ];
    assert_passes(setup, &[&fails[..], &words, &[open(File::DnsMain), SETTLE, Step::AnHourPasses]].concat());
}
