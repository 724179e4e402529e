//! Starts the applies that are cleared, and takes queued ones back that no longer are. No other file starts an apply.
//!
//! An apply is cleared if its plan still holds, a comment or the merge has requested it, and nothing stands in its way
//! (see `gates/clearance.rs`). The functions only decide. Each `record` then writes the result into the draft of the
//! decision.

use std::{sync::Arc, time::Duration};

use super::locks::{NewLock, locks_for_apply};
use crate::{
    common::ids::{LayerName, RunId},
    layers::Layer,
    layers::Rules,
    policy::{
        Audit, AuditEvent, DeploymentState, Freshness, Progress, Routine,
        draft::{Decided, Draft},
        gates::{
            clearance::{Cleared, end_of_window, is_still_cleared},
            handover, plan_rules,
        },
        state::{Apply, ApplyProgress, ChangeLayer, Handover, Plan, ResultingBaseline},
        view::{LayerView, View},
    },
    run::{Counts, Job, Priority, RunSpec},
};

/// The default of `max_plan_age` for a plan that has read a token which expires within minutes.
const MAX_AGE_WITH_TOKEN: Duration = Duration::from_secs(5 * 60);

pub enum DueApply {
    Start(Box<NewApply>),
    /// The plan is too old. Its request stands, and applies the new plan if that does the same.
    RenewPlan(LayerName),
    /// An apply starts only on facts that were read for this very decision.
    ReadAfresh,
}

pub struct NewApply {
    name: LayerName,
    layer: Arc<Layer>,
    branch: String,
    /// Whether the apply is from the tracked branch, which makes this change the one that answers for the layer there.
    claims: bool,
    locks: Vec<NewLock>,
    spec: RunSpec,
    counts: Counts,
    /// What will count as the layer's last applied code if the apply succeeds.
    resulting_baseline: ResultingBaseline,
    handover: Handover,
    audit: Audit,
}

/// What to do about the layer's apply now. None if the apply is not cleared.
pub fn start_if_cleared(view: View, layer: LayerView) -> Option<DueApply> {
    let cleared = Cleared::check(view, layer)?;
    Some(if !cleared.request().has_renewed_plan() && is_too_old(view, layer, cleared.plan()) {
        DueApply::RenewPlan(layer.name.clone())
    } else if view.facts.freshness == Freshness::Fresh {
        DueApply::Start(Box::new(NewApply::new(view, layer, cleared)))
    } else {
        DueApply::ReadAfresh
    })
}

fn is_too_old(view: View, layer: LayerView, plan: &Plan) -> bool {
    let default = if plan.summary.holds_expiring_token { MAX_AGE_WITH_TOKEN } else { Rules::DEFAULT_MAX_PLAN_AGE };
    let limit = layer.code.layer.rules.max_plan_age.unwrap_or(default);
    (view.facts.now - plan.made_at).to_std().is_ok_and(|age| age > limit)
}

impl NewApply {
    fn new(view: View, layer: LayerView, cleared: Cleared) -> Self {
        let (plan, request) = (cleared.plan(), cleared.request());
        let resulting_baseline = if layer.code.is_partial(&plan.options) {
            ResultingBaseline::Partial
        } else if layer.code.removed {
            ResultingBaseline::Nothing
        } else {
            ResultingBaseline::Full(layer.baseline_after(cleared.basis()))
        };
        let event = AuditEvent::ApplyStarted {
            plan_run: plan.run,
            plan_id: plan.summary.id().to_owned(),
            fingerprint: plan.summary.fingerprint.clone(),
            commit: plan.source.commit().clone(),
            base: plan.source.base.clone(),
            request: request.kind,
            routine: match plan_rules::routine(view, layer) {
                Some(Routine::By(entries)) => entries,
                Some(Routine::ButForUnseenCode) | None => Vec::new(),
            },
            approvals: cleared.into_approvals(),
        };
        Self {
            name: layer.name.clone(),
            layer: layer.code.layer.clone(),
            branch: view.facts.code.branch.clone(),
            claims: view.is_on_branch(),
            locks: locks_for_apply(view, layer),
            spec: RunSpec {
                start_by: end_of_window(view, layer),
                ..layer.run_spec(view, &plan.source, Job::Apply { plan: plan.run })
            },
            counts: plan.summary.counts,
            resulting_baseline,
            handover: handover::of_plan(layer),
            audit: Audit { actor: request.by.clone(), ..Audit::new(event).for_layer(layer.name) },
        }
    }
}

impl Decided for NewApply {
    fn record(self, draft: &mut Draft) {
        let Self { name, layer, branch, claims, locks, spec, counts, resulting_baseline, handover, audit } = self;
        locks.record(draft);
        let run = draft.start_run(&layer.state, Priority::Apply, spec.clone());
        let record = draft.ledger.get_or_create(&layer, &branch);
        record.start_apply(draft.key);
        if claims {
            record.claim(draft.key);
        }
        let generation = record.generation();
        draft.update_layer(&name, |layer| layer.start_apply(run, generation));

        let (state, deployment) = (layer.state.clone(), layer.rules.github_environment.clone());
        let apply =
            Apply { run, state, spec, counts, resulting_baseline, deployment, progress: ApplyProgress::Live, handover };
        apply.deployment_status(DeploymentState::InProgress).record(draft);
        draft.change.add_apply(apply);
        audit.for_run(run).record(draft);
    }
}

impl Decided for DueApply {
    fn record(self, draft: &mut Draft) {
        match self {
            Self::Start(apply) => apply.record(draft),
            Self::RenewPlan(name) => draft.update_layer(&name, ChangeLayer::renew_old_plan),
            Self::ReadAfresh => draft.needs_fresh_facts = true,
        }
    }
}

/// A queued apply that is to be taken off the queue.
pub struct Withdrawal(RunId);

/// An apply can stand in the queue for a while. Until it starts, whatever would have kept it from being queued stops it.
pub fn withdrawals(view: View) -> Vec<Withdrawal> {
    let queued = view
        .change
        .live_applies()
        .filter(|apply| matches!(view.facts.runs.get(&apply.run), Some(Progress::Queued | Progress::Delayed(_))));
    let may_start = |apply: &Apply| {
        apply.spec.start_by.is_none_or(|end| view.facts.now < end)
            && view.layer(&apply.spec.layer).is_some_and(|layer| is_still_cleared(view, layer))
    };
    queued.filter(|apply| !may_start(apply)).map(|apply| Withdrawal(apply.run)).collect()
}

impl Decided for Withdrawal {
    fn record(self, draft: &mut Draft) {
        draft.effects.withdraw.push(self.0);
    }
}
