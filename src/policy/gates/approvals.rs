//! Works out which approvals a layer still needs, and whether one person's approval counts for it.
//!
//! The result goes into the layer's `Gate`, the list of all that stands before its apply. An approval counts only if it
//! came after the summary comment first showed the layer's open plan (the one that no apply has used up). What must be
//! approved is the difference from the layer's baseline, the code that was last applied.

use std::collections::BTreeSet;

use chrono::{DateTime, Utc};

use super::{
    ChangedInputs, Gate, RequiredApprovals, Subject, layer_owners, opinions,
    order::failed_for_lack_of_predecessor,
    plan_rules::PlanUnderRules,
    self_approval,
    tally::{RulesVersion, Tally},
};
use crate::{
    common::ids::{Person, UserId},
    layers::Inputs,
    policy::{
        ApprovalRule, LayerRecord, NotCounted, Stage,
        scope::ResolvedLayer,
        view::{LayerView, View},
    },
};

/// Adds the denials and approvals up to the time `until` to `gate`, with the approvals that are still missing.
pub fn weigh(view: View, layer: LayerView, until: DateTime<Utc>, mut gate: Gate) -> Gate {
    let (tally, owners) = (tally(view, layer, until, &mut gate), &view.facts.code.owners);
    let (changed, plan) = (inputs_to_approve(view, layer), PlanUnderRules::of(view, layer));
    for named in layer.code.current_and_former() {
        tally.check(&RequiredApprovals::new(named, &changed, owners), plan, RulesVersion::Current, &mut gate);
    }
    for required in layer.record.into_iter().flat_map(LayerRecord::earlier_approvals) {
        tally.check(required, plan, RulesVersion::Earlier, &mut gate);
    }

    // These hold whatever the rules say, even under `approvals: 0`.
    let self_approval = self_approval::is_set(layer);
    if layer.destroys() {
        for named in layer.code.current_and_former() {
            tally.check_destroy(&layer_owners(named, owners), self_approval, &mut gate);
        }
    } else if is_unasked(view, layer) && gate.missing.is_empty() {
        gate.require(1, ApprovalRule::Unasked, &tally.counting(self_approval), RulesVersion::Current);
    } else if layer.has_new_settings() && gate.missing.is_empty() {
        gate.require(1, ApprovalRule::NewSettings, &tally.counting(self_approval), RulesVersion::Current);
    }
    gate
}

/// Whether Terrace itself proposes the layer's plan. That includes a merged pull request's reader, once the plan also
/// brings what another repository has changed.
fn is_unasked(view: View, layer: LayerView) -> bool {
    let follows_elsewhere =
        |record: &LayerRecord| !record.differs() && view.ledger.is_behind_another_repository(record);
    matches!(view.stage, Stage::Drift | Stage::WayBack(_) | Stage::Outputs)
        || (view.is_on_branch() && layer.record.is_some_and(follows_elsewhere))
}

/// Whether the layer's approvals so far would satisfy `required`.
pub fn suffice(view: View, layer: LayerView, required: &RequiredApprovals) -> bool {
    let mut gate = Gate::default();
    tally(view, layer, DateTime::<Utc>::MAX_UTC, &mut gate).check(
        required,
        PlanUnderRules::of(view, layer),
        RulesVersion::Current,
        &mut gate,
    );
    gate.is_open()
}

/// The approvals that could count for the layer when they were given. Standing denials block `gate`.
fn tally<'a>(view: View<'a>, layer: LayerView, until: DateTime<Utc>, gate: &mut Gate) -> Tally<'a> {
    let plan = layer.progress.open_plan().map(|plan| plan.publication_key());
    opinions::tally(view, Subject::Layer(layer), until, gate)
        .shown_before(view, plan.as_ref())
        .with_authors(authors(view, layer))
        .with_self_approval(layer.progress.self_approval())
}

pub fn inputs_to_approve(view: View, layer: LayerView) -> ChangedInputs {
    let code = &view.facts.code;
    let mut changed = ChangedInputs::new(&layer.code.layer, changed_inputs(layer), &code.catalog);
    if layer.destroys() || layer.has_new_settings() || changed.was_shared_in(&code.base) {
        changed.require_layer_owners();
    }
    changed
}

/// Why an approval by this person at that time does not count for the layer. None if the approval counts.
pub fn why_not_counted(view: View, layer: LayerView, by: &Person, at: DateTime<Utc>) -> Option<NotCounted> {
    if !layer.progress.self_approval().held_at(at) && authors(view, layer).contains(&by.id) {
        return Some(if self_approval::is_set(layer) { NotCounted::BeforeSelfApproval } else { NotCounted::OwnChange });
    }
    match layer.progress.open_plan().filter(|plan| plan.has_changes()) {
        Some(plan) if plan.has_failed_checks() => Some(NotCounted::CheckFailed),
        Some(plan) if view.was_published_before(&plan.publication_key(), at) => None,
        Some(_) => Some(NotCounted::TooEarly),
        None if layer.phase().awaits_plan() || failed_for_lack_of_predecessor(view, layer) => {
            Some(NotCounted::TooEarly)
        }
        None => Some(NotCounted::NoPlan),
    }
}

/// Whoever opened the pull request, or pushed or contributed to the layer's inputs or new settings in it.
pub fn pull_authors(view: View, code: &ResolvedLayer) -> BTreeSet<UserId> {
    // The baseline's inputs count too, because a push can delete a file.
    let record = view.ledger.get(&code.layer.state);
    let baseline = record.and_then(LayerRecord::baseline_inputs);
    let has_new_settings = record.is_some_and(LayerRecord::has_new_settings);
    authors_of_files(view, |path| {
        code.current_and_former().map(|named| &named.inputs).chain(baseline).any(|it| it.contains(path))
            || (has_new_settings && code.layer.settings_files().any(|file| file == path))
    })
}

pub fn authors_of_files(view: View, is_relevant: impl Fn(&String) -> bool) -> BTreeSet<UserId> {
    view.facts.pull.as_ref().map(|pull| pull.authors_of(is_relevant)).unwrap_or_default()
}

/// The pull request's authors, and those of earlier code that is on the branch and not applied.
fn authors(view: View, layer: LayerView) -> BTreeSet<UserId> {
    let mut authors = pull_authors(view, layer.code);
    authors.extend(layer.record.into_iter().flat_map(LayerRecord::unapplied_authors));
    authors
}

/// The inputs that differ from the baseline. Comparing with the base branch would let unapproved code ride along.
pub fn changed_inputs(layer: LayerView) -> Vec<String> {
    let nothing = Inputs::default();
    let baseline = layer.record.and_then(LayerRecord::baseline_inputs).unwrap_or(&nothing);
    let inputs = if layer.code.removed { &nothing } else { &layer.code.layer.inputs };
    inputs.differing(baseline)
}
