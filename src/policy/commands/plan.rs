//! Handles `terrace plan`, which marks layers to be planned again. `runs/plans.rs` starts the plans.
//!
//! The command can also add a layer to the change (the pull request or issue) if it gives the layer's full name. On a
//! pull request from a fork or an outsider, whose code is not run unasked, the command vouches for the present head
//! commit. For a layer that waits with new powers, the command is the go-ahead.

use super::{
    CommandComment, Edit, Handled, Response, audit, ensure_live, go_ahead,
    select::{self, Among},
};
use crate::{
    layers::Mode,
    policy::{
        AuditEvent, LayerRecord, PublicationKey, Reply, Stop,
        scope::{Join, ResolvedLayer, lacks_trust},
        state::{ChangeLayer, Joined, SelectedLayer},
        view::View,
    },
    run::PlanOptions,
};

/// Accepts the command if at least one selected layer can be planned. Otherwise the reply is the last layer's refusal.
pub(super) fn plan(
    view: View,
    comment: &CommandComment,
    selectors: &[String],
    flags: &PlanOptions,
) -> Result<Handled, Reply> {
    ensure_live(view)?;
    // A stop, such as a merge conflict, holds up the whole change. `Untrusted` is the stop that this command lifts.
    let stop = view.scope.stop().filter(|stop| !stop.allows_runs() && **stop != Stop::Untrusted);
    if let Some(conflict @ Stop::Conflict(_)) = stop {
        return Err(Reply::Stopped(conflict.clone()));
    }
    let mut edits = Vec::new();
    if lacks_trust(view) {
        ensure_head_was_seen(view, comment)?;
        edits.push(Edit::VouchForHead);
    }
    // The head is vouched for also if there is nothing to plan, so that the checks go on to judge its code.
    if let Some(stop) = stop {
        return Ok(Handled::without_effect(edits, Reply::Stopped(stop.clone())));
    }
    let selected = match select::select(view, comment, selectors, Among::ChangeOrNamed) {
        Err(Reply::NoLayers) => Vec::new(),
        selected => selected?,
    };
    let (mut planned, mut refusal) = (Vec::new(), Reply::NoLayers);
    for layer in selected {
        // The comment that admits a fork's code says nothing about its powers.
        let go_ahead =
            if lacks_trust(view) { Ok(Vec::new()) } else { go_ahead::by_comment(view, comment, &layer.name) };
        match go_ahead.and_then(|go_ahead| Ok((go_ahead, plan_layer(view, &layer, flags)?))) {
            Ok((go_ahead, layer_edits)) => {
                edits.extend(go_ahead.into_iter().chain(layer_edits));
                planned.push(layer.name);
            }
            // Of all refusals, a missing go-ahead is the one that its commenter must hear of.
            Err(_) if matches!(refusal, Reply::NoGoAhead(_)) => {}
            Err(reply) => refusal = reply,
        }
    }
    if planned.is_empty() {
        return Ok(Handled::without_effect(edits, refusal));
    }
    edits.push(Edit::NoteRunRequest(comment.id));
    edits.push(audit(comment, AuditEvent::PlanRequested { layers: planned, options: flags.clone() }));
    Ok(match refusal {
        Reply::NoGoAhead(_) => Handled { edits, response: Response::AcceptedInPart(refusal) },
        _ => Handled::accepted(edits),
    })
}

/// A writer vouches only for a head that they could see. A push can land between their comment and this decision.
fn ensure_head_was_seen(view: View, comment: &CommandComment) -> Result<(), Reply> {
    // A pull request without layers has no summary to name its head, so the time at which Terrace saw the head must do.
    let has_no_summary = view.scope.stop() != Some(&Stop::Untrusted);
    let was_seen = view.change.head().is_some_and(|head| {
        view.was_published_before(&PublicationKey::head(head.count), comment.at)
            || (has_no_summary && head.seen_at < comment.at)
    });
    if was_seen { Ok(()) } else { Err(Reply::HeadNotSeen) }
}

/// The edits that have one layer planned, or the reply that says why this change cannot plan it.
fn plan_layer(view: View, selected: &SelectedLayer, flags: &PlanOptions) -> Result<Vec<Edit>, Reply> {
    let SelectedLayer { name, state, .. } = selected;
    let superseded = || Reply::Superseded(vec![name.clone()]);
    let code = ResolvedLayer::find(view, name, state).ok_or_else(superseded)?;
    // On the tracked branch, only a layer's pending change plans it, unless nothing can be applied for the layer.
    let needs_claim = view.is_on_branch() && !code.is_plan_only();
    // A layer's pending change is the one change that is to apply its merged code. To claim a layer is to become that
    // change, which is refused if the layer may have unapplied code and is not this change's already.
    let is_taken = |record: &LayerRecord| record.pending() != Some(view.facts.key) && record.may_differ();
    let is_tracked_here = code.current_and_former().any(|named| view.is_tracked_here(named));
    if !is_tracked_here || (needs_claim && view.ledger.get(state).is_some_and(is_taken)) {
        return Err(superseded());
    }
    let known = view.change.layer(name);
    if known.is_some_and(|layer| layer.phase().is_applying()) {
        return Err(Reply::Applying(vec![name.clone()]));
    }
    let mut flags = flags;
    if code.removed && flags.mode != Mode::Destroy {
        // A plain `terrace plan` renews the destroy plan of a removed layer, but never makes the first.
        let destroy = known.map(ChangeLayer::flags).filter(|earlier| earlier.mode == Mode::Destroy);
        flags = destroy.ok_or_else(|| Reply::OnlyDestroy(vec![name.clone()]))?;
    }
    let mut edits = vec![match known {
        Some(_) => Edit::PlanAgain(name.clone(), flags.clone()),
        None => Edit::Join(Box::new(Join::with_flags(view, &code, Joined::Named, flags.clone()))),
    }];
    if needs_claim && !code.shares_state() && !view.is_responsible_for(state) {
        edits.push(Edit::Claim(state.clone()));
    }
    Ok(edits)
}
