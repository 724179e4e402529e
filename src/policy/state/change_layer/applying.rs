//! Moves a layer of a change (a pull request or an issue) from phase to phase as its apply is requested, starts and
//! ends.
//!
//! A request is a comment's or the merge's call for the apply. A generation is a counter for each state, which rises
//! when an apply starts or ends. The layer's own apply must not look like someone else's, so the new value is copied
//! into the basis, the record of what the plan took for granted.

use chrono::{DateTime, Utc};

use super::{ChangeLayer, EarlierPlan};
use crate::{
    common::ids::{Digest, RunId},
    layers::ChangeAction,
    policy::{
        Renewal, RequestKind,
        gates::Conditions,
        state::{Phase, Request},
    },
    run::{Outcome, PlanOptions},
};

/// How an apply ended, as far as the layer's phase is concerned.
pub enum ApplyEnd {
    /// The engine refused the plan as stale, and changed nothing.
    Refused,
    /// The apply was taken back before it changed anything, because its plan or its approval no longer held.
    Withdrawn,
    /// `terrace cancel` stopped the apply before it changed anything.
    CancelledEarly,
    Full {
        warnings: Vec<String>,
    },
    /// A targeted or refresh-only apply succeeded.
    Partial,
    Unsuccessful(Outcome),
}

impl ChangeLayer {
    /// Starts the wait timer of the layer's GitHub environment for the present request, or with None stops the timer.
    pub fn set_timer_start(&mut self, at: Option<DateTime<Utc>>) {
        if let Some(request) = &mut self.request {
            request.timer_started_at = at;
        }
    }

    pub fn request_apply(&mut self, request: Request) {
        self.request = Some(request);
    }

    /// Notes what the rules ask for at the time of the request.
    pub fn note_conditions(&mut self, conditions: Box<Conditions>) {
        if let Some(request) = &mut self.request {
            request.conditions = Some(conditions);
        }
    }

    pub fn end_request(&mut self) {
        self.request = None;
    }

    /// A plan that is past `max_plan_age` is made anew before its apply, but only once for each request. This allows it
    /// once more, because the request has to wait and the plan may have aged again by then.
    pub fn allow_another_renewal(&mut self) {
        if let Some(request) = &mut self.request {
            request.renewed = false;
        }
    }

    /// `generation` is the layer's own, which the start of the apply has raised.
    pub fn start_apply(&mut self, run: RunId, generation: u64) {
        let Phase::Planned { plan, basis, .. } = &self.phase else { return };
        let imports = plan.summary.changes.iter().flat_map(|changes| changes.resources_with(&[ChangeAction::Import]));
        self.history.imported_objects.extend(imports.filter_map(|changed| changed.object.clone()));
        let mut basis = basis.clone();
        basis.generations.set(&self.state, generation);
        self.history.last_run = Some(run);
        self.enter(Phase::Applying { run, basis });
    }

    /// Does nothing unless the layer is waiting for this run, or was given up as interrupted during it.
    /// `generation` is the layer's own, which the end of the apply has raised.
    pub fn end_apply(&mut self, run: RunId, end: &ApplyEnd, generation: u64) {
        let mut basis = match &self.phase {
            Phase::Applying { run: own, basis }
            | Phase::ApplyUnsuccessful { run: own, basis, outcome: Outcome::Interrupted { .. } }
                if *own == run =>
            {
                basis.clone()
            }
            _ => return,
        };
        basis.generations.set(&self.state, generation);
        let outdated = Phase::Outdated { renewal: Renewal::StateMoved };
        let applied_inputs = basis.inputs.clone();
        let next = match end {
            ApplyEnd::Refused => {
                self.request = self.request.take().and_then(Request::after_refusal);
                return self.enter(outdated);
            }
            ApplyEnd::Withdrawn => return self.enter(outdated),
            ApplyEnd::CancelledEarly => return self.enter(Phase::Cancelled),
            ApplyEnd::Full { warnings } => {
                self.history.applied_inputs = Some(applied_inputs.clone());
                Phase::Applied { basis, warnings: warnings.clone() }
            }
            ApplyEnd::Partial => Phase::Unplanned { renewal: None },
            ApplyEnd::Unsuccessful(outcome) => Phase::ApplyUnsuccessful { run, outcome: outcome.clone(), basis },
        };
        self.use_up_plan(&applied_inputs);
        self.enter(next);
    }

    /// An apply that may have changed something uses up its plan, its approvals, its flags and its request.
    fn use_up_plan(&mut self, applied_inputs: &Digest) {
        self.earlier_plan = self.last_plan().cloned().map(EarlierPlan::Used);
        self.flags = PlanOptions::default();
        let newer_code_is_merged = *applied_inputs != self.code.inputs && self.has_request(RequestKind::Merge);
        if !newer_code_is_merged {
            self.request = None;
        }
    }
}
