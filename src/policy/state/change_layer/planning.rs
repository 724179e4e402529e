//! Moves a layer of a change (a pull request or an issue) from phase to phase as its plans start, end, expire and are
//! asked for again.
//!
//! The open plan is the newest one that no apply has used up. Plans that do the same form a series, and approvals
//! belong to the series. A request is a comment's or the merge's call for the layer's apply.

use chrono::{DateTime, Utc};

use super::{ChangeLayer, Joined};
use crate::{
    common::ids::StateKey,
    policy::{
        Renewal, RequestKind, Why,
        state::{Phase, Plan, PlanRun},
    },
    run::{Failure, PlanOptions, PlanSummary, Priority},
};

impl ChangeLayer {
    pub fn start_plan(&mut self, run: PlanRun, why: Why) {
        (self.history.last_run, self.history.why_planned) = (Some(run.id), Some(why));
        self.enter(Phase::Planning { run, renewal: self.phase.renewal(), shown_meanwhile: None, preview: None });
    }

    /// Starts a scheduled drift plan, during which the layer is shown as it was.
    pub fn start_drift_plan(&mut self, run: PlanRun, why: Why) {
        self.history.why_planned = Some(why);
        let shown_meanwhile = Some(Box::new(self.phase.clone()));
        self.enter(Phase::Planning { run, renewal: Some(Renewal::Drifted), shown_meanwhile, preview: None });
    }

    pub fn raise_plan_priority(&mut self) {
        if let Phase::Planning { run, .. } = &mut self.phase {
            run.priority = Priority::Wanted;
        }
    }

    /// The preview takes the place of the open plan, and continues that plan's series if it does the same.
    pub fn preview_succeeded(&mut self, summary: PlanSummary, made_at: DateTime<Utc>) {
        let Phase::Planning { run, .. } = &self.phase else { return };
        let PlanRun { id, options, source, .. } = run.clone();
        let mut plan = Plan { run: id, first: Plan::series_of_preview(id), options, source, summary, made_at };
        if let Some(earlier) = self.open_plan().filter(|earlier| earlier.is_equivalent_to(&plan)) {
            plan.first = earlier.first;
        }
        self.earlier_plan = None;
        if let Phase::Planning { preview, .. } = &mut self.phase {
            *preview = Some(Box::new(plan));
        }
    }

    /// A plan that does the same as the open one continues its series, and so keeps the approvals and the request.
    pub fn plan_succeeded(&mut self, summary: PlanSummary, made_at: DateTime<Utc>) {
        let Phase::Planning { run, renewal, preview, .. } = &self.phase else { return };
        let differs_from_preview = preview.as_ref().is_some_and(|it| it.summary.fingerprint != summary.fingerprint);
        let renewal = if differs_from_preview { Some(Renewal::DiffersFromPreview) } else { *renewal };
        let PlanRun { id, basis, options, source, .. } = run.clone();
        let mut plan = Plan { run: id, first: id, options, source, summary, made_at };
        match self.open_plan() {
            Some(earlier) if earlier.is_equivalent_to(&plan) => plan.first = earlier.first,
            Some(_) if !self.has_request(RequestKind::Merge) => self.request = None,
            _ => {}
        }
        if plan.has_changes() {
            self.stop_speculating();
        }
        (self.history.last_run, self.earlier_plan) = (Some(id), None);
        self.enter(Phase::Planned { plan, basis, renewal });
    }

    pub fn plan_failed(&mut self, failure: Failure) {
        let Phase::Planning { run, .. } = &self.phase else { return };
        self.history.last_run = Some(run.id);
        self.enter(Phase::Failed { failure, basis: run.basis.clone() });
        self.stop_speculating();
    }

    /// Gives up the plan that is due, under way or waiting to be applied.
    pub fn cancel(&mut self) {
        self.enter(Phase::Cancelled);
        self.stop_speculating();
    }

    /// The plan no longer holds.
    pub fn expire(&mut self, renewal: Renewal) {
        // `Outdated` lets the next plan be put off, but a layer is always owed its first plan.
        let awaits_first_plan =
            self.earlier_plan.is_none() && matches!(self.phase, Phase::Planning { .. } | Phase::Held { .. });
        if awaits_first_plan || self.is_speculative() {
            self.enter(Phase::Unplanned { renewal: Some(renewal) });
            self.earlier_plan = None;
        } else {
            self.enter(Phase::Outdated { renewal });
        }
    }

    /// The plan is older than `max_plan_age`, and its apply is due.
    pub fn renew_old_plan(&mut self) {
        self.enter(Phase::Outdated { renewal: Renewal::TooOld });
        if let Some(request) = &mut self.request {
            request.renewed = true;
        }
    }

    /// `terrace plan`. A request was made for the earlier flags, and ends if the flags change.
    pub fn plan_again(&mut self, flags: PlanOptions) {
        if self.flags != flags {
            self.request = None;
        }
        if self.is_speculative() {
            self.joined = Joined::Named;
        }
        (self.flags, self.history.applied_inputs) = (flags, None);
        self.enter(Phase::Unplanned { renewal: Some(Renewal::Asked) });
    }

    /// Follows a partial plan that had nothing to do with a full one.
    pub fn plan_in_full(&mut self) {
        self.flags = PlanOptions::default();
        let renewal = self.phase.renewal().filter(|renewal| *renewal != Renewal::DiffersFromPreview);
        self.enter(Phase::Unplanned { renewal });
    }

    /// The change has released its own lock on this state, which raises a generation but leaves the plan valid.
    pub fn allow_for_released_lock(&mut self, state: &StateKey) {
        if let Some(basis) = self.phase.basis_mut() {
            basis.generations.set(state, basis.generations.of(state) + 1);
        }
    }
}
