//! `approve`. The command only records a verdict, which `gates/` weighs at every decision. It then requests the apply of
//! each layer that has all its approvals and no blocker, and tells its author what the approval left open.

use super::{
    CommandComment, Edit, Form, Handled, Response,
    apply::{layers_eligible_for_apply, nothing_to_apply, requests_for},
    audit, ensure_not_stopped,
    receipt::{Assessment, still_missing},
    select::{self, Among},
    verdicts::{is_about_whole_change, is_denied_by_author, verdict, with_verdict},
};
use crate::{
    common::ids::LayerName,
    policy::{
        ApprovalSource, NotCounted, Receipt, Reply, RequestKind, Started, Stop,
        edits::review::{EditView, edits},
        gates::{Gate, Subject, order},
        state::{SelectedLayer, Stance},
        view::View,
    },
};

pub(super) fn approve(
    view: View,
    comment: &CommandComment,
    selectors: &[String],
    form: Form,
) -> Result<Handled, Reply> {
    let file_edits: Vec<_> = edits(view).filter(|_| is_about_whole_change(comment, selectors)).collect();
    let selected = match select_layers(view, comment, selectors) {
        // A pull request may have an edit to approve and no layer, and the repair of broken rules has only that.
        Err(Reply::NoLayers | Reply::Stopped(Stop::BrokenRules { .. } | Stop::Discovery(_)))
            if !file_edits.is_empty() =>
        {
            Vec::new()
        }
        selected => selected?,
    };
    let names = select::names(&selected);
    let subjects = names.iter().filter_map(|name| view.layer(name)).map(Subject::Layer);
    let mut subjects = subjects.chain(file_edits.iter().map(|_| Subject::WholeChange));
    let lifts_denial = subjects.any(|subject| is_denied_by_author(view, comment, subject));
    let assessment = Assessment::new(view, &comment.by, comment.at, &names, &file_edits);
    let is_new = lifts_denial || adds_something(view, comment, &selected, &assessment, &file_edits);

    // Lifting a denial can complete a request too, even if the approval counts for nothing.
    let is_denied =
        |name: &LayerName| view.layer(name).is_some_and(|it| is_denied_by_author(view, comment, Subject::Layer(it)));
    let furthered = names.iter().filter(|name| assessment.layers.contains(name) || is_denied(name));
    let furthered: Vec<_> = furthered.cloned().collect();

    let verdict = verdict(comment, Stance::Approve, selectors, selected);
    let approved = with_verdict(view.change, &verdict);
    let mut changes = vec![Edit::AddVerdict(verdict)];
    if form == Form::BeforeText {
        changes.extend(waiting_merge_requests(view, &furthered).map(Edit::EndRequest));
    }
    let view = View { change: &approved, ..view };
    let events = assessment.audit_events(ApprovalSource::Comment(comment.id), lifts_denial);
    changes.extend(events.map(|event| audit(comment, event)));

    let granted = match form {
        Form::BeforeText => Default::default(),
        _ => layers_eligible_for_apply(view, comment, &names).unwrap_or_default(),
    };
    let missing = still_missing(view, &names, edits(view).filter(|_| comment.approval_issue.is_none()));
    let is_counted = !assessment.layers.is_empty() || !assessment.edits.is_empty();
    let holds_back = form == Form::BeforeText && !furthered.is_empty();
    if !is_new && granted.is_empty() && !holds_back {
        let reply = match (is_counted, assessment.not_counted) {
            (false, not_counted) if !not_counted.is_empty() => Reply::NotCounted(not_counted),
            _ if names.is_empty() => Reply::Approved(Receipt { missing, ..Receipt::default() }),
            _ => nothing_to_apply(view, &names),
        };
        return Ok(Handled::without_effect(changes, reply));
    }

    let mut not_counted = assessment.not_counted;
    not_counted.retain(|(name, why)| needs_remark(view, name, *why) && !granted.contains(name));
    if !granted.is_empty() {
        changes.extend(requests_for(view, comment, granted));
    }
    let started = if holds_back { Started::Nothing } else { Started::WhatIsReady };
    let receipt = Receipt { started, missing, not_counted };
    let response = if receipt == Receipt::default() {
        Response::Accepted
    } else {
        Response::AcceptedInPart(Reply::Approved(receipt))
    };
    Ok(Handled { edits: changes, response })
}

fn select_layers(view: View, comment: &CommandComment, selectors: &[String]) -> Result<Vec<SelectedLayer>, Reply> {
    ensure_not_stopped(view)?;
    let selected = select::select(view, comment, selectors, Among::Change)?;
    select::ensure_not_all_superseded(view, &select::names(&selected))?;
    Ok(selected)
}

/// Whether the approval counts for something that its author has not approved before.
fn adds_something(
    view: View,
    comment: &CommandComment,
    selected: &[SelectedLayer],
    assessment: &Assessment,
    file_edits: &[EditView],
) -> bool {
    let is_first = |gate: Gate| gate.approvals.iter().all(|approval| approval.by.id != comment.by.id);
    let mut layers = selected.iter().filter(|layer| assessment.layers.contains(&layer.name));
    let adds_to_layer = layers.any(|SelectedLayer { name, named, .. }| {
        // An earlier approval of a destroy may not have named the layer.
        view.layer(name).is_some_and(|layer| (*named && layer.destroys()) || is_first(Gate::of(view, layer)))
    });
    let mut counted_edits = file_edits.iter().filter(|edit| edit.why_not_counted(&comment.by, comment.at).is_none());
    adds_to_layer || counted_edits.any(|edit| is_first(edit.gate()))
}

/// The layers for which a merge or a push has asked for the apply, and is waiting. An approval that is to start nothing
/// would start them.
fn waiting_merge_requests<'a>(view: View<'a>, names: &'a [LayerName]) -> impl Iterator<Item = LayerName> {
    let layers = names.iter().filter_map(move |name| view.layer(name));
    let waiting =
        layers.filter(move |it| it.progress.has_request(RequestKind::Merge) && !Gate::of(view, *it).is_open());
    waiting.map(|layer| layer.name.clone())
}

/// Of the approvals that do not count, only one that came too early needs a remark. Not even that one does for a layer
/// which is applied all the same, or whose status `waiting` already says that it has no plan.
fn needs_remark(view: View, name: &LayerName, why: NotCounted) -> bool {
    let is_left_open = || {
        let layer = view.layer(name);
        layer.is_some_and(|it| it.progress.request().is_none() && !order::failed_for_lack_of_predecessor(view, it))
    };
    why == NotCounted::BeforeEdit || (why.is_too_early() && is_left_open())
}
