//! The commands that only the people in the server's `emergency` setting may give.
//!
//! `terrace override` applies one layer past its gate (the approvals and blockers that stand before an apply). `terrace
//! freeze` blocks the applies of some layers in the whole repository, until `terrace unfreeze`. Each function returns
//! the edits to record, or the reply that refuses the command. A selector is a word of a command that picks layers.

use std::collections::BTreeSet;

use super::{
    CommandComment, Edit, Handled,
    apply::nothing_to_apply,
    audit, ensure_not_stopped,
    parse::next_word,
    select::{self, Among},
};
use crate::policy::{
    Action, Audit, AuditEvent, Freeze, NotCounted, Reply, RequestKind,
    gates::{Gate, clearance::rule_allows, layer_owners},
    output::blockers::missing_owners,
    scope::ResolvedLayer,
    state::{Request, SelectedLayer},
    view::View,
};

/// Requests the apply of one layer despite missing approvals, a denial, a freeze, a failed check, or an `apply` rule
/// that waits for the merge. The summary comment must have shown the layer's plan before the command was given.
/// The layer's owners are told.
pub(super) fn override_gates(view: View, comment: &CommandComment, text: &str) -> Result<Handled, Reply> {
    ensure_emergency_member_everywhere(view, comment)?;
    ensure_not_stopped(view)?;
    let (selectors, reason) = split_reason(view, comment, text, Among::Change)?;
    // `named` says that the selector was the layer's full name or its plan's id.
    let SelectedLayer { name, named, .. } = select::select_one(view, comment, &selectors, Among::Change)?;
    let refusal = || nothing_to_apply(view, std::slice::from_ref(&name));
    let layer = view.layer(&name).ok_or_else(refusal)?;
    let plan = layer.progress.open_plan().filter(|plan| plan.has_changes()).ok_or_else(refusal)?;
    if view.change.was_cancelled_after(comment.id) {
        return Err(Reply::Overtaken);
    }
    if !view.was_published_before(&plan.publication_key(), comment.at) {
        return Err(Reply::NotCounted(vec![(name, NotCounted::TooEarly)]));
    }
    let mut owners = missing_owners(&Gate::of(view, layer).missing);
    // Even in an emergency, a destroy has to name its layer.
    let can_apply = layer.phase().is_before_apply() && (named || !layer.destroys());
    if !can_apply || !rule_allows(view, layer, RequestKind::Override) || !Gate::for_override(view, layer).is_open() {
        return Err(refusal());
    }
    owners.extend(layer.code.current_and_former().flat_map(|named| layer_owners(named, &view.facts.code.owners)));
    let (by, owners) = (comment.by.login.clone(), owners.into_iter().collect());
    Ok(Handled::accepted(vec![
        Edit::Act(Action::Overridden { layer: name.clone(), by, reason: reason.clone(), owners }),
        Edit::Audit(Audit::new(AuditEvent::Overridden { reason }).by(&comment.by).for_layer(&name)),
        Edit::RequestApply(name, Request::new(RequestKind::Override, Some(comment.by.clone()))),
        Edit::NoteRunRequest(comment.id),
    ]))
}

/// Adds a freeze on the selected layers. `text` holds the selectors and then the reason.
pub(super) fn freeze(view: View, comment: &CommandComment, text: &str) -> Result<Handled, Reply> {
    ensure_emergency_member(view, comment)?;
    let (selectors, reason) = split_reason(view, comment, text, Among::Repository)?;
    let selected = select::select(view, comment, &selectors, Among::Repository)?;
    let states = selected.iter().map(|layer| layer.state.clone()).collect();
    let mut freezes = view.ledger.repo.freezes.clone();
    freezes.push(Freeze::new(selectors, states, comment.by.login.clone(), reason.clone()));
    let event = AuditEvent::Frozen { layers: select::names(&selected), reason };
    Ok(Handled::accepted(vec![Edit::SetFreezes(freezes), audit(comment, event)]))
}

/// Takes the selected layers out of every freeze that covers them, also under the name that they had before a move.
pub(super) fn unfreeze(view: View, comment: &CommandComment, selectors: &[String]) -> Result<Handled, Reply> {
    ensure_emergency_member_everywhere(view, comment)?;
    let selected = select::select(view, comment, selectors, Among::Repository)?;
    let selected: Vec<_> = selected.iter().filter_map(|it| ResolvedLayer::find(view, &it.name, &it.state)).collect();
    let (mut remaining, mut unfrozen) = (Vec::new(), BTreeSet::new());
    for freeze in &view.ledger.repo.freezes {
        let covered = selected.iter().filter(|code| code.current_and_former().any(|named| freeze.covers(named)));
        let (names, states): (Vec<_>, Vec<_>) =
            covered.map(|it| (it.layer.name.clone(), it.layer.state.clone())).unzip();
        remaining.extend(if names.is_empty() { Some(freeze.clone()) } else { freeze.after_lifting(states, selectors) });
        unfrozen.extend(names);
    }
    if unfrozen.is_empty() {
        return Err(Reply::NothingFrozen);
    }
    let event = AuditEvent::Unfrozen { layers: unfrozen.into_iter().collect() };
    Ok(Handled::accepted(vec![Edit::SetFreezes(remaining), audit(comment, event)]))
}

fn ensure_emergency_member(view: View, comment: &CommandComment) -> Result<(), Reply> {
    let people = &view.facts.emergency;
    if view.github.is_among(&comment.by, people) { Ok(()) } else { Err(Reply::NotEmergency(people.clone())) }
}

/// For the commands that let an apply through, which no running process's `TERRACE_CONFIG` may forbid.
fn ensure_emergency_member_everywhere(view: View, comment: &CommandComment) -> Result<(), Reply> {
    ensure_emergency_member(view, comment)?;
    let is_member = |people: &Vec<_>| view.github.is_among(&comment.by, people);
    if view.facts.other_emergency.iter().all(is_member) { Ok(()) } else { Err(Reply::NotEmergencyEverywhere) }
}

/// Splits a command's text into its selectors and its reason, which starts at the first word that selects nothing.
fn split_reason(
    view: View,
    comment: &CommandComment,
    mut text: &str,
    among: Among,
) -> Result<(Vec<String>, String), Reply> {
    let mut selectors = Vec::new();
    while let Ok(Some((word, rest))) = next_word(text) {
        if select::matching(view, comment, word, among).is_empty() {
            if selectors.is_empty() {
                return Err(select::no_such_layer(view, word, among));
            }
            break;
        }
        selectors.push(word.to_owned());
        text = rest;
    }
    match (selectors.is_empty(), text) {
        (true, _) => Err(Reply::NeedsOneLayer),
        (false, "") => Err(Reply::NeedsReason),
        (false, reason) => Ok((selectors, reason.to_owned())),
    }
}
