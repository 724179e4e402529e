//! Takes in the plans, applies and force-unlocks that have ended.
//!
//! Each result moves its layer on within the change (the pull request or issue that started the run). An apply's result
//! also goes into the layer's record, which all changes share, and is announced.

use chrono::{DateTime, Utc};

use crate::{
    common::ids::LayerName,
    layers::powers::Power,
    policy::{
        Action, Audit, AuditEvent, DeploymentState, EndedApply, Event, LastApply, LayerRecord, Status,
        draft::{Decided, Draft},
        state::{Apply, ApplyEnd, ApplyProgress, ChangeLayer, ForceUnlock, OutputsOwner, Phase, ResultingBaseline},
        view::View,
    },
    run::{Cause, Failure, Outcome, PlanSummary},
};

pub enum EndedPlan {
    Succeeded { name: LayerName, summary: Box<PlanSummary>, made_at: DateTime<Utc>, audit: Box<Audit> },
    Held(LayerName, Vec<Power>),
    Failed(LayerName, Failure),
    Cancelled(LayerName),
}

pub fn ended_plans(view: View) -> Vec<EndedPlan> {
    let ended = view.change.layers().filter_map(|(name, layer)| {
        let Phase::Planning { run, .. } = layer.phase() else { return None };
        let ((outcome, made_at), name) = (view.facts.ended_run(run.id)?, name.clone());
        Some(match (outcome.plan(), outcome) {
            (Some(summary), _) => {
                let (commit, plan_id) = (run.source.commit().clone(), summary.id().to_owned());
                let audit = Audit::new(AuditEvent::Planned { commit, plan_id, counts: summary.counts });
                let audit = Box::new(audit.for_layer(&name).for_run(run.id));
                EndedPlan::Succeeded { name, summary: Box::new(summary.clone()), made_at, audit }
            }
            (_, Outcome::Failed(failure)) => EndedPlan::Failed(name, failure.clone()),
            (_, Outcome::Held { powers }) => EndedPlan::Held(name, powers.clone()),
            (_, Outcome::Cancelled | Outcome::Withdrawn) => EndedPlan::Cancelled(name),
            _ => EndedPlan::Failed(name, Failure::new(Cause::Setup, "The run ended without a plan.")),
        })
    });
    ended.collect()
}

impl Decided for EndedPlan {
    fn record(self, draft: &mut Draft) {
        match self {
            Self::Succeeded { name, summary, made_at, audit } => {
                draft.update_layer(&name, |layer| layer.plan_succeeded(*summary, made_at));
                audit.record(draft);
            }
            Self::Failed(name, failure) => draft.update_layer(&name, |layer| layer.plan_failed(failure)),
            Self::Held(name, powers) => draft.update_layer(&name, |layer| layer.plan_held(powers)),
            Self::Cancelled(name) => draft.update_layer(&name, ChangeLayer::cancel),
        }
    }
}

pub struct ApplyResult {
    apply: Apply,
    outcome: Outcome,
    /// None if the apply is known to have changed nothing.
    status: Option<Status>,
    timing: Timing,
    branch: String,
    now: DateTime<Utc>,
}

#[derive(Clone, Copy, PartialEq)]
enum Timing {
    OnTime,
    /// The apply had been given up as interrupted, and its true outcome has arrived after all.
    Late,
    /// Like `Late`, but another apply of the same state has come between.
    Overtaken,
}

pub fn ended_applies(view: View) -> Vec<ApplyResult> {
    let ended = view.change.applies().iter().filter_map(|apply| {
        let (outcome, _) = view.facts.ended_run(apply.run)?;
        let last_apply = view.ledger.get(&apply.state).and_then(LayerRecord::last_apply);
        let timing = match apply.progress {
            ApplyProgress::Live | ApplyProgress::Cancelling => Timing::OnTime,
            ApplyProgress::Interrupted if matches!(outcome, Outcome::Interrupted { .. }) => return None,
            ApplyProgress::Interrupted if last_apply.is_some_and(|last| last.run == apply.run) => Timing::Late,
            ApplyProgress::Interrupted => Timing::Overtaken,
        };
        Some(ApplyResult {
            apply: apply.clone(),
            outcome: outcome.clone(),
            status: Status::after_apply(outcome),
            timing,
            branch: view.facts.code.branch.clone(),
            now: view.facts.now,
        })
    });
    // A late result goes first, because any other apply of its state that ends now was started after it.
    let mut ended: Vec<_> = ended.collect();
    ended.sort_by_key(|result| result.timing == Timing::OnTime);
    ended
}

impl ApplyResult {
    fn succeeded(&self) -> bool {
        self.status == Some(Status::Applied)
    }

    /// An unsuccessful apply counts too. It may have written its outputs, and the next plan then no longer lists them.
    fn may_have_changed_outputs(&self) -> bool {
        self.status.is_some() && self.apply.counts.outputs > 0
    }

    /// Marks the layer as no longer being applied, and stores what is live now. `owner` is the change that is to bring
    /// the readers of changed outputs up to date.
    fn update_record(&self, record: &mut LayerRecord, owner: OutputsOwner) {
        match self.timing {
            Timing::OnTime => record.end_apply(),
            Timing::Late | Timing::Overtaken => record.end_interrupted_apply(),
        }
        if self.status.is_none() {
            return;
        }
        if self.timing == Timing::Overtaken {
            record.record_overtaken_apply();
        } else {
            let last =
                LastApply { run: self.apply.run, change: owner.change, spec: self.apply.spec.clone(), at: self.now };
            record.record_apply(last, self.succeeded().then_some(&self.apply.resulting_baseline));
        }
        if self.succeeded() {
            record.record_handover(&self.apply.handover);
        }
        if self.may_have_changed_outputs() {
            // By the time that a late result arrives, its pull request may be closed and unable to take in readers.
            record.change_outputs((self.timing == Timing::OnTime).then_some(owner));
        }
    }

    fn end(&self) -> ApplyEnd {
        match (&self.outcome, &self.apply.resulting_baseline) {
            _ if self.status.is_none() && self.apply.progress == ApplyProgress::Cancelling => ApplyEnd::CancelledEarly,
            (Outcome::Stale, _) => ApplyEnd::Refused,
            (Outcome::Withdrawn, _) => ApplyEnd::Withdrawn,
            (Outcome::Applied { .. }, ResultingBaseline::Partial) => ApplyEnd::Partial,
            (Outcome::Applied { warnings }, _) => ApplyEnd::Full { warnings: warnings.clone() },
            (outcome, _) => ApplyEnd::Unsuccessful(outcome.clone()),
        }
    }

    /// Writes the audit entry, and queues the deployment's status, the webhook event and a line for the next comment.
    fn announce(&self, draft: &mut Draft) {
        let Apply { run, spec, counts, .. } = &self.apply;
        let result = self.status.map_or("not applied".to_owned(), |status| status.to_string());
        Audit::new(AuditEvent::ApplyEnded { result }).for_layer(&spec.layer).for_run(*run).record(draft);
        let (deployment, event) = match self.status {
            None => (DeploymentState::Error, None),
            Some(Status::Applied) => (DeploymentState::Success, Some(Event::Applied)),
            Some(Status::Interrupted) => (DeploymentState::Error, Some(Event::Interrupted)),
            Some(_) => (DeploymentState::Failure, Some(Event::ApplyFailed)),
        };
        self.apply.deployment_status(deployment).record(draft);
        if let Some(event) = event {
            let (layer, dir, environment) = (spec.layer.clone(), spec.dir.clone(), spec.environment.clone());
            Action::Notify { event, layer: layer.clone(), dir, environment, run: *run }.record(draft);
            draft.change.announce_later(EndedApply {
                layer,
                run: *run,
                outcome: self.outcome.clone(),
                counts: *counts,
            });
        }
    }
}

impl Decided for ApplyResult {
    fn record(self, draft: &mut Draft) {
        let (run, state) = (self.apply.run, &self.apply.state);
        let owner = OutputsOwner { change: draft.key, branch: self.branch.clone() };
        draft.ledger.update(state, |record| self.update_record(record, owner));
        let (end, generation) = (self.end(), draft.ledger.generation(state));
        // The layer is looked for by its run, because it may have been renamed or have left the change meanwhile.
        for layer in draft.change.layers_mut() {
            layer.end_apply(run, &end, generation);
        }
        if self.succeeded() || self.may_have_changed_outputs() {
            draft.change.note_applied(state, generation);
        }
        match self.outcome {
            Outcome::Interrupted { .. } => draft.change.set_apply_progress(run, ApplyProgress::Interrupted),
            _ => draft.change.remove_apply(run),
        }
        self.announce(draft);
    }
}

pub struct ForceUnlockResult {
    unlock: ForceUnlock,
    error: Option<String>,
}

pub fn ended_force_unlocks(view: View) -> Vec<ForceUnlockResult> {
    let ended = view.change.force_unlocks().iter().filter_map(|unlock| {
        let error = match view.facts.ended_run(unlock.run)?.0 {
            Outcome::Unlocked => None,
            Outcome::Failed(failure) => Some(failure.message.clone()),
            _ => Some("The run was stopped before it ended.".to_owned()),
        };
        Some(ForceUnlockResult { unlock: unlock.clone(), error })
    });
    ended.collect()
}

impl Decided for ForceUnlockResult {
    fn record(self, draft: &mut Draft) {
        draft.change.remove_force_unlock(self.unlock.run);
        draft.ledger.update(&self.unlock.state, LayerRecord::end_force_unlock);
        Action::ForceUnlocked { layer: self.unlock.layer, error: self.error }.record(draft);
    }
}
