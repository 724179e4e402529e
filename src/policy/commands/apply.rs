//! `terrace apply` requests applies, and `terrace cancel` takes requests and runs back.
//!
//! A request is a stored call for one layer's apply. Nothing starts here: `runs/applies.rs` starts the apply once the
//! layer's turn has come. A command acts on the layers of the change (the pull request or issue) on which it was
//! commented, and is granted only for a layer whose gate is open, meaning that no approval is missing and nothing
//! blocks it.

use std::collections::BTreeSet;

use chrono::TimeDelta;

use super::{
    CommandComment, Edit, Handled, audit, ensure_not_stopped,
    select::{self, Among},
};
use crate::{
    common::ids::LayerName,
    layers::Trigger,
    policy::{
        AuditEvent, PullState, Renewal, Reply, RequestKind,
        gates::{Gate, can_be_planned, clearance::rule_allows, order, request_meets_its_conditions},
        output::rows::row,
        state::{ApplyProgress, Phase, Request},
        view::{LayerView, View},
    },
};

/// Allows for the difference between GitHub's clock and Terrace's, and for the time that it takes to notice a push.
const CLOCK_SLACK: TimeDelta = TimeDelta::seconds(5);

pub(super) fn apply(view: View, comment: &CommandComment, selectors: &[String]) -> Result<Handled, Reply> {
    ensure_not_stopped(view)?;
    let names = select::names(&select::select(view, comment, selectors, Among::Change)?);
    select::ensure_not_all_superseded(view, &names)?;
    let granted = layers_eligible_for_apply(view, comment, &names)?;
    Ok(Handled::accepted(requests_for(view, comment, granted)))
}

/// The layers whose apply this comment may request: those in `names` that are approved and not blocked, and the equally
/// ready layers that must be applied before them. If there are none, the error is the reply that says why.
pub fn layers_eligible_for_apply(
    view: View,
    comment: &CommandComment,
    names: &[LayerName],
) -> Result<BTreeSet<LayerName>, Reply> {
    if view.change.was_cancelled_after(comment.id) {
        return Err(Reply::Overtaken);
    }
    let mut granted = BTreeSet::new();
    for layer in names.iter().filter_map(|name| view.layer(name)).filter(|layer| can_request(view, *layer, comment)) {
        granted.insert(layer.name.clone());
        for ahead in order::layers_ahead(view, layer) {
            if !granted.contains(ahead.name) && can_request(view, ahead, comment) {
                granted.insert(ahead.name.clone());
            }
        }
    }
    if granted.is_empty() { Err(nothing_to_apply(view, names)) } else { Ok(granted) }
}

/// Whether the layer may have something to apply, the commenter could see its plan or code, and its gate is open.
fn can_request(view: View, layer: LayerView, comment: &CommandComment) -> bool {
    let plan = layer.progress.open_plan();
    let saw_plan = plan.is_some_and(|plan| view.was_published_before(&plan.publication_key(), comment.at));
    // Where nobody has to approve, a request may come before the plan, but not before the code.
    let saw_code = comment.at + CLOCK_SLACK >= layer.progress.code().altered_at;
    // The comment may have been meant for the preview, which the summary showed until a moment ago.
    let must_have_seen_plan = layer.phase().renewal() == Some(Renewal::DiffersFromPreview);
    // A comment can be delivered after a merge that came later, and `apply: manual` wants a comment after the merge.
    let pull_state = view.facts.pull.as_ref().map(|pull| &pull.state);
    let came_before_merge = matches!(pull_state, Some(PullState::Merged { at, .. }) if comment.at < *at);

    (layer.phase().is_before_apply() || order::failed_for_lack_of_predecessor(view, layer))
        && plan.is_none_or(|plan| plan.has_changes())
        && (saw_plan || (saw_code && !must_have_seen_plan))
        && rule_allows(view, layer, RequestKind::Comment)
        && !(came_before_merge && layer.code.own_trigger() == Trigger::Manual)
        && Gate::of(view, layer).is_open()
        // A comment can also be delivered after a review that was given later.
        && Gate::as_of(view, layer, comment.at).is_open()
}

/// The edits that request and audit the apply of the `granted` layers. A layer keeps a request that it has already, if
/// that request can start the apply too.
pub fn requests_for(view: View, comment: &CommandComment, granted: BTreeSet<LayerName>) -> Vec<Edit> {
    let lacks_request = |layer: &LayerView| {
        let is_allowed = layer.progress.request().is_some_and(|request| rule_allows(view, *layer, request.kind));
        !(is_allowed && request_meets_its_conditions(view, *layer))
    };
    let request = Request::new(RequestKind::Comment, Some(comment.by.clone()));
    let layers = granted.iter().filter_map(|name| view.layer(name)).filter(lacks_request);
    let mut edits: Vec<_> = layers.map(|layer| Edit::RequestApply(layer.name.clone(), request.clone())).collect();
    edits.push(Edit::NoteRunRequest(comment.id));
    edits.push(audit(comment, AuditEvent::ApplyRequested { layers: granted.into_iter().collect() }));
    edits
}

/// The reply that shows, for each of these layers, why no apply was started.
pub fn nothing_to_apply(view: View, names: &[LayerName]) -> Reply {
    Reply::NothingToApply(names.iter().filter_map(|name| row(view, name)).collect())
}

/// Stops the change's queued and running applies and its unfinished plans, and ends its requests.
pub(super) fn cancel(view: View, comment: &CommandComment) -> Result<Handled, Reply> {
    if view.change.was_run_requested_after(comment.id) {
        return Err(Reply::Overtaken);
    }
    let (mut edits, mut cancelled) = (vec![Edit::NoteCancel(comment.id)], BTreeSet::new());
    for apply in view.change.applies() {
        // An apply that was given up as interrupted may be running still, on a machine that was cut off.
        if apply.progress != ApplyProgress::Cancelling && comment.can_act_on(&apply.spec.layer) {
            edits.push(Edit::CancelApply(apply.run));
            cancelled.insert(apply.spec.layer.clone());
        }
    }
    // This includes layers whose code cannot be read just now, or their requests would come back with the code.
    for (name, layer) in view.change.layers().filter(|(name, _)| comment.can_act_on(name)) {
        let has_plan_coming = match layer.phase() {
            Phase::Planning { .. } => true,
            Phase::Unplanned { .. } => view.may_run() && view.layer(name).is_some_and(can_be_planned),
            _ => false,
        };
        if has_plan_coming || layer.request().is_some() {
            edits.push(Edit::EndRequest(name.clone()));
            edits.extend(has_plan_coming.then(|| Edit::CancelPlan(name.clone())));
            cancelled.insert(name.clone());
        }
    }
    if cancelled.is_empty() {
        return Ok(Handled::without_effect(edits, Reply::NothingRunning));
    }
    edits.push(audit(comment, AuditEvent::Cancelled { layers: cancelled.into_iter().collect() }));
    Ok(Handled::accepted(edits))
}
