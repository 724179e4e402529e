//! Works out the two check runs of a pull request, `terrace/plan` and `terrace/apply`.
//!
//! Branch protection can require them. `terrace/plan` says whether the layers could be planned, and `terrace/apply`
//! whether all that must be applied before the merge has been. Both are judged from the rows of the summary, one for
//! each layer. A reader is a layer that is planned because another layer's outputs changed. It is speculative, and has
//! no row, until its plan turns out to have something to do.

use super::rows::status_for_checks;
use crate::{
    layers::Trigger,
    policy::{
        CheckState, Checks, EditReview, EditStatus, Row, Stage, Status, Stop,
        gates::{can_be_planned, order, plan_rules},
        state::{ChangeLayer, Joined, Phase},
        view::{LayerView, View},
    },
};

/// The state of both checks. None for an issue, and on a base branch from which no layer deploys.
pub fn checks(view: View, rows: &[Row], edits: &[EditReview]) -> Option<Checks> {
    let mut checks = checks_of_layers(view, rows)?;
    // An edit such as one to the rules holds the merge back, also if it is the repair of broken rules.
    let has_edit = |status| edits.iter().any(|edit| edit.status == status);
    if checks.apply == CheckState::Success && has_edit(EditStatus::Unapproved) {
        checks.apply = CheckState::ActionRequired;
    } else if checks.apply == CheckState::Success && has_edit(EditStatus::AwaitsPusher) {
        checks.apply = CheckState::InProgress;
    }
    Some(checks)
}

fn checks_of_layers(view: View, rows: &[Row]) -> Option<Checks> {
    if view.facts.pull.is_none() || view.is_on_untracked_branch() {
        return None;
    }
    if let Some(stop) = view.scope.stop().filter(|_| view.stage == Stage::Open) {
        let state = state_when_stopped(view, stop);
        return Some(Checks { plan: state, apply: state });
    }
    let has_speculative_readers = view.change.layers().any(|(_, layer)| layer.is_speculative());
    if has_speculative_readers || view.layers().any(|layer| has_plan_coming(view, layer)) {
        return Some(Checks { plan: CheckState::InProgress, apply: CheckState::InProgress });
    }
    Some(Checks { plan: plan_check(view, rows), apply: apply_check(view, rows) })
}

/// The state of both checks while `stop`, such as a merge conflict, holds up the whole pull request.
fn state_when_stopped(view: View, stop: &Stop) -> CheckState {
    match stop {
        Stop::Untrusted => CheckState::ActionRequired,
        // This pull request repairs the rules, so it must be able to merge. Its layers are planned after the merge.
        Stop::BrokenRules { .. } | Stop::Discovery(_) if view.facts.code.edits_rules => CheckState::Success,
        _ => CheckState::Failure,
    }
}

/// Whether a plan of the head is due, under way, or to follow an apply of older code.
fn has_plan_coming(view: View, layer: LayerView) -> bool {
    let is_responsible = view.is_responsible_for(layer.state());
    match layer.phase() {
        Phase::Planning { .. } => true,
        Phase::Unplanned { .. } => is_responsible && view.may_run() && can_be_planned(layer),
        Phase::Applying { basis, .. } => is_responsible && basis.inputs != layer.progress.code().inputs,
        _ => false,
    }
}

fn plan_check(view: View, rows: &[Row]) -> CheckState {
    // Closing a pull request cancels its layers too, but does not undo a plan that had succeeded.
    let was_cancelled = |layer: &ChangeLayer| {
        *layer.phase() == Phase::Cancelled && (layer.last_plan().is_none() || view.stage == Stage::Open)
    };
    if rows.iter().any(|row| row.status == Status::Failed) || view.layers().any(|layer| layer.code.shares_state()) {
        CheckState::Failure
    } else if view.change.layers().any(|(_, layer)| matches!(layer.phase(), Phase::Held { .. })) {
        CheckState::ActionRequired
    } else if view.change.layers().any(|(_, layer)| was_cancelled(layer)) {
        CheckState::Cancelled
    } else {
        CheckState::Success
    }
}

fn apply_check(view: View, rows: &[Row]) -> CheckState {
    if view.change.is_applying() {
        CheckState::InProgress
    } else if rows.iter().any(|row| matches!(row.status, Status::Failed | Status::ApplyFailed | Status::Interrupted)) {
        CheckState::Failure
    } else if rows.iter().all(|row| allows_merge(view, row)) {
        CheckState::Success
    } else {
        CheckState::ActionRequired
    }
}

/// Whether this layer lets `terrace/apply` pass. `trigger` is the `apply` rule that is in effect for the layer.
fn allows_merge(view: View, row: &Row) -> bool {
    let Some(layer) = view.layer(&row.layer) else { return row.status.is_done() };
    let trigger = order::trigger(view, layer);
    let needs_no_approval = plan_rules::is_routine(view, layer)
        || (layer.code.current_and_former().all(|named| named.rules.approvals == 0)
            && !plan_rules::sets_off_a_guard(layer));
    match status_for_checks(view, layer, row) {
        _ if layer.needs_full_plan() => false,
        // After the merge, nothing applies a reader that has no request, as in a circle that does not come to rest.
        Status::Ready if view.stage == Stage::Merged && trigger != Trigger::Manual && is_unrequested_reader(layer) => {
            false
        }
        // The merge will apply such a layer, or has to come before its apply.
        Status::Ready | Status::Waiting => trigger != Trigger::Approval || needs_no_approval,
        Status::NeedsApproval => trigger == Trigger::Manual,
        status => status.is_done(),
    }
}

/// Whether the layer joined because of changed outputs, and neither a comment nor the merge is calling for its apply.
fn is_unrequested_reader(layer: LayerView) -> bool {
    let is_reader = matches!(layer.progress.joined(), Joined::Reader { .. });
    is_reader && layer.progress.request().is_none() && !layer.code.is_plan_only()
}
