//! Works out the summary's row for one layer: its status, and everything that explains the status.
//!
//! The status follows from the layer's phase (how far it has got in this pull request or issue) and, for a layer that
//! is still to be applied, from its gate (the blockers and missing approvals).

use std::collections::BTreeSet;

use crate::{
    common::ids::{LayerName, RunId},
    layers::{Layer, Trigger},
    policy::{
        Awaits, Blocker, IssueState, Progress, Renewal, Row, ShownPlan, Stage, Status, Stop, Why,
        gates::{self, Gate, clearance, environment, order, plan_rules},
        runs::plans::is_left_out_of_date,
        scope::ResolvedLayer,
        state::{ChangeLayer, Joined, Phase, Plan},
        view::{LayerView, View},
    },
    run::{Cause, Failure, Outcome, PlanSummary},
};

/// How many changed inputs a row traces to its layer.
const TRACED_INPUTS: usize = 3;

struct LayerStatus {
    status: Status,
    /// Empty for a status in which no gate has a say.
    gate: Gate,
    awaits: Option<Awaits>,
}

/// None if the change has no layer of this name. `progress` is what is stored of the layer, and `layer` adds its code,
/// which may be unreadable just now.
pub fn row(view: View, name: &str) -> Option<Row> {
    let (progress, layer) = (view.change.layer(name)?, view.layer(name));
    let phase = shown_phase(progress);
    let LayerStatus { status, gate, awaits } = match (status_of_phase(view, progress, phase), layer) {
        (Some(status), _) => LayerStatus { status, gate: Gate::default(), awaits: awaited_by_run(view, layer, phase) },
        (None, Some(layer)) => mark_if_out_of_date(view, layer, status_at_gate(view, layer, phase)),
        (None, None) => {
            LayerStatus { status: Status::Blocked, gate: Gate::blocked_by(vec![Blocker::Stopped]), awaits: None }
        }
    };
    let approved_by: BTreeSet<_> = gate.approvals.into_iter().map(|approval| approval.by.login).collect();
    let mut remarks = layer.map(|layer| remarks(view, layer.code)).unwrap_or_default();
    if let Phase::Applied { warnings, .. } = phase {
        remarks.extend(warnings.iter().cloned());
    }
    Some(Row {
        layer: LayerName::new(name),
        state: progress.state().clone(),
        status,
        why: match (layer, progress.why_planned()) {
            (Some(layer), _) if layer.code.removed => Why::Removed,
            (_, Some(why)) => why.clone(),
            (Some(layer), None) => why_affected(view, layer),
            (None, None) => Why::Applied,
        },
        run: progress.last_run().map(|run| linked_run(view, progress, run)),
        plan: shown_plan(view, progress, layer).filter(|_| !matches!(phase, Phase::Failed { .. })),
        failure: match phase {
            Phase::Failed { failure, .. } | Phase::ApplyUnsuccessful { outcome: Outcome::Failed(failure), .. } => {
                Some(failure.clone())
            }
            Phase::ApplyUnsuccessful { outcome: Outcome::Interrupted { cause: Some(cause) }, .. } => {
                Some(Failure::new(Cause::Killed, cause))
            }
            _ if status == Status::Failed => progress.open_plan().and_then(|plan| Failure::of_checks(&plan.summary)),
            _ => None,
        },
        stopped_by: view.scope.stop().filter(|_| gate.blockers.contains(&Blocker::Stopped)).map(Stop::kind),
        blockers: gate.blockers,
        missing: if progress.open_plan().is_some() { gate.missing } else { Vec::new() },
        approved_by: approved_by.into_iter().collect(),
        routine: layer.and_then(|layer| plan_rules::routine(view, layer)),
        awaits,
        renewal: phase.renewal().filter(|renewal| match renewal {
            Renewal::DiffersFromPreview => matches!(status, Status::NeedsApproval | Status::Ready),
            _ => status == Status::NeedsApproval && may_have_lost_approvals(view, progress),
        }),
        superseded_by: if let Phase::Superseded { by } = phase { Some(by.clone()) } else { None },
        remarks,
        approval_issue: IssueState::Unneeded,
    })
}

/// During a scheduled drift plan, the issue goes on showing the last result, unless someone has asked for its apply.
fn shown_phase(progress: &ChangeLayer) -> &Phase {
    match progress.phase() {
        Phase::Planning { shown_meanwhile: Some(earlier), .. } if progress.request().is_none() => earlier,
        phase => phase,
    }
}

/// The status that the phase alone decides. None if the gate has a say.
fn status_of_phase(view: View, progress: &ChangeLayer, phase: &Phase) -> Option<Status> {
    let nothing_to_do = if progress.has_applied_its_code() { Status::Applied } else { Status::NoChanges };
    Some(match phase {
        Phase::Planning { run, .. } if view.facts.has_started(run.id) => Status::Planning,
        Phase::Applying { run, .. } if view.facts.has_started(*run) => Status::Applying,
        Phase::Planning { .. } | Phase::Applying { .. } => Status::Queued,
        Phase::Planned { plan, .. } if !plan.has_changes() => nothing_to_do,
        Phase::Settled { .. } => nothing_to_do,
        Phase::Applied { .. } => Status::Applied,
        Phase::ApplyUnsuccessful { outcome, .. } => Status::after_apply(outcome)?,
        Phase::Cancelled => Status::Cancelled,
        Phase::Superseded { .. } => Status::Superseded,
        Phase::Unplanned { .. }
        | Phase::Outdated { .. }
        | Phase::Held { .. }
        | Phase::Planned { .. }
        | Phase::Failed { .. } => return None,
    })
}

/// The status of a layer that is neither running nor finished: `failed`, `blocked`, `needs approval`, `waiting` or
/// `ready`.
fn status_at_gate(view: View, layer: LayerView, phase: &Phase) -> LayerStatus {
    let failed =
        || LayerStatus { status: Status::Failed, gate: Gate::blocked_by(gates::faults(layer).collect()), awaits: None };
    let has_failed = matches!(phase, Phase::Failed { .. });
    if has_failed && !order::failed_for_lack_of_predecessor(view, layer) {
        return failed();
    }
    let gate = Gate::for_request(view, layer);
    if gate.blockers.contains(&Blocker::CheckFailed) {
        return failed();
    }
    let can_be_approved = !has_failed && layer.progress.open_plan().is_some_and(|plan| plan.has_changes());
    let is_held_up = order::is_behind_unsuccessful_apply(view, layer);
    let (status, awaits) = if !gate.blockers.is_empty() {
        (Status::Blocked, None)
    } else if can_be_approved && !is_held_up && !gate.missing.is_empty() {
        (Status::NeedsApproval, None)
    } else if !matches!(phase, Phase::Planned { .. }) || is_held_up || layer.progress.request().is_some() {
        (Status::Waiting, clearance::wait(view, layer).map(|wait| wait.awaits))
    } else {
        (Status::Ready, Some(awaited_request(view, layer)))
    };
    LayerStatus { status, gate, awaits }
}

/// An idle pull request's outdated layer reads the same while other pull requests lock it, apply it and merge. Each
/// edit of a summary costs a call, and there may be a hundred such pull requests.
fn mark_if_out_of_date(view: View, layer: LayerView, found: LayerStatus) -> LayerStatus {
    let is_outdated = matches!(layer.phase(), Phase::Outdated { .. }) && found.status != Status::Failed;
    if !is_outdated || !is_left_out_of_date(view, layer) {
        return found;
    }
    let mut gate = found.gate;
    gate.blockers.retain(|blocker| !matches!(blocker, Blocker::Locked { .. } | Blocker::SiblingLocked { .. }));
    let status = if gate.blockers.is_empty() { Status::Waiting } else { Status::Blocked };
    LayerStatus { status, gate, awaits: Some(Awaits::Activity) }
}

/// The status by which the checks judge a row. Being out of date hides no missing approval and no lock from them.
pub fn status_for_checks(view: View, layer: LayerView, row: &Row) -> Status {
    if row.awaits == Some(Awaits::Activity) { status_at_gate(view, layer, layer.phase()).status } else { row.status }
}

/// The row of a layer that an unread pull request is likely to affect.
pub fn likely_row(view: View, layer: &Layer) -> Row {
    let own_files = view.facts.code.own_files.keys().filter(|path| layer.inputs.contains(path));
    Row {
        layer: layer.name.clone(),
        state: layer.state.clone(),
        status: Status::Blocked,
        why: why_by_inputs(layer, &Vec::from_iter(own_files.cloned())),
        run: None,
        plan: None,
        failure: None,
        blockers: vec![Blocker::Stopped],
        stopped_by: view.scope.stop().map(Stop::kind),
        missing: Vec::new(),
        approved_by: Vec::new(),
        routine: None,
        awaits: None,
        renewal: None,
        superseded_by: None,
        remarks: Vec::new(),
        approval_issue: IssueState::Unneeded,
    }
}

/// What would start the apply of a layer that is `ready`.
fn awaited_request(view: View, layer: LayerView) -> Awaits {
    match (order::trigger(view, layer), view.stage) {
        (Trigger::Never, _) => Awaits::Nothing,
        (Trigger::Approval, Stage::Open) => Awaits::CommentOrMerge,
        (Trigger::Merge, Stage::Open) => {
            environment::awaiting_merge(view, layer).map_or(Awaits::Merge, Awaits::MergeForEnvironment)
        }
        (Trigger::Manual, Stage::Open) => Awaits::MergeThenComment,
        _ => Awaits::Comment,
    }
}

/// What the layer's plan or apply is waiting for, besides a worker.
fn awaited_by_run(view: View, layer: Option<LayerView>, phase: &Phase) -> Option<Awaits> {
    let pools = layer.map(|layer| &layer.code.layer.rules.pools);
    let (run, pool) = match phase {
        Phase::Planning { run, .. } => (run.id, pools.and_then(|pools| pools.plan.clone())),
        Phase::Applying { run, .. } => (*run, pools.and_then(|pools| pools.apply.clone())),
        _ => return None,
    };
    match view.facts.runs.get(&run) {
        None | Some(Progress::Queued) => Some(Awaits::Pool { name: pool?, delayed_by: None }),
        Some(Progress::Delayed(cause)) => Some(Awaits::Pool { name: pool?, delayed_by: Some(cause.clone()) }),
        Some(Progress::AwaitsStateLock(lock)) => Some(Awaits::StateLock(lock.clone())),
        Some(Progress::Running | Progress::Previewed(_) | Progress::Ended { .. }) => None,
    }
}

fn shown_plan(view: View, progress: &ChangeLayer, layer: Option<LayerView>) -> Option<ShownPlan> {
    let plan = progress.last_plan()?;
    let is_partial =
        |layer: LayerView| layer.code.is_partial(&plan.options) || (!plan.has_changes() && layer.needs_full_plan());
    Some(ShownPlan {
        run: linked_run(view, progress, plan.run),
        publication_key: plan.publication_key(),
        options: plan.options.clone(),
        partial: layer.is_some_and(is_partial),
        preview: progress.shows_preview(),
        summary: PlanSummary { changes: None, ..plan.summary.clone() },
    })
}

/// A drift issue links to the first of its equal plans, so that a round without news does not edit the issue.
fn linked_run(view: View, progress: &ChangeLayer, run: RunId) -> RunId {
    progress.last_plan().filter(|plan| view.stage == Stage::Drift && plan.run == run).map_or(run, |plan| plan.first)
}

/// Whether to tell people why the layer was planned again (its renewal): someone has approved or denied, and the plan
/// differs from the one before it, so that earlier approvals do not cover it.
fn may_have_lost_approvals(view: View, progress: &ChangeLayer) -> bool {
    let has_reviews = view.facts.pull.as_ref().is_some_and(|pull| !pull.reviews.is_empty());
    (has_reviews || !view.change.verdicts().is_empty()) && progress.last_plan().is_some_and(Plan::starts_its_series)
}

/// The reason that the summary gives for the layer's being in the change.
pub fn why_affected(view: View, layer: LayerView) -> Why {
    let mut paths = gates::changed_inputs(layer);
    // The pull request's own files come first, then those that ride along.
    paths.sort_by_key(|path| !view.facts.code.own_files.contains_key(path));
    match layer.progress.joined() {
        _ if layer.code.removed => Why::Removed,
        _ if !paths.is_empty() => why_by_inputs(&layer.code.layer, &paths),
        Joined::Reader { of, .. } => of.clone().map_or(Why::ReadsElsewhere, Why::Reads),
        Joined::Named => Why::Named,
        Joined::Affected if view.stage == Stage::Drift => Why::Drift,
        Joined::Affected if layer.has_new_settings() => Why::Settings,
        // No file differs, so what is live must differ from the code because of an earlier apply.
        Joined::Affected => Why::Applied,
    }
}

fn why_by_inputs(layer: &Layer, paths: &[String]) -> Why {
    let chains = paths.iter().take(TRACED_INPUTS).map(|path| layer.why(path)).collect();
    Why::Inputs { chains, more: paths.len().saturating_sub(TRACED_INPUTS) }
}

/// Discovery's notes on the layer, and warnings about a state that may be left behind.
fn remarks(view: View, resolved: &ResolvedLayer) -> Vec<String> {
    let (layer, code) = (&resolved.layer, &view.facts.code);
    let had_other_state = |old: &Layer| old.name == layer.name && old.state != layer.state;
    let mut remarks = layer.notes.clone();
    let is_taken_for_move = resolved.guessed_former().is_some();
    if code.base.get(&layer.name).is_some_and(|old| had_other_state(old) && old.faults.is_empty() && !is_taken_for_move)
        || code.removed_layers.values().any(|removed| had_other_state(&removed.layer))
    {
        remarks.push(
            "Its backend now names another state. The resources in the old state stay, and nothing manages them."
                .into(),
        );
    }
    if let Some(former) = resolved.guessed_former().filter(|former| former.name != layer.name) {
        remarks.push(format!(
            "Terrace takes this for the layer `{}` in a new folder, since their backends are alike. If it has a state of its \
             own after all, nothing manages the resources in the old state any more.",
            former.name
        ));
    }
    remarks
}
