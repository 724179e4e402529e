//! Makes the last check before an apply. An apply starts only from a [`Cleared`], and only this file can make one.
//!
//! Three things must be so. The plan's basis (the code, settings, states and outputs that it took for granted) is
//! unchanged. A comment or the merge has requested the apply. And the gate is open: no approval is missing, and nothing
//! blocks.

use chrono::{DateTime, TimeDelta, Utc};

use super::{Gate, environment, handover, order, plan_rules, request_meets_its_conditions};
use crate::{
    layers::{Opening, Trigger, Windows},
    policy::{
        Approval, Awaits, LayerRecord, RequestKind, Stage,
        state::{Phase, Plan, PlanBasis, Request},
        view::{LayerView, View},
    },
};

/// How long an apply waits to hear who pushed. The sweep finds a lost delivery well within this time.
pub(super) const PUSHER_PATIENCE: TimeDelta = TimeDelta::minutes(5);

/// Proof that a plan still holds, that its apply is requested, and that every gate is open.
pub struct Cleared<'a> {
    plan: &'a Plan,
    basis: &'a PlanBasis,
    request: &'a Request,
    approvals: Vec<Approval>,
}

impl<'a> Cleared<'a> {
    /// None if the layer may not be applied now.
    pub fn check(view: View, layer: LayerView<'a>) -> Option<Self> {
        let (Phase::Planned { plan, basis, .. }, Some(request)) = (layer.phase(), layer.progress.request()) else {
            return None;
        };
        let plan_holds = basis.holds(&layer.code.basis(view.ledger))
            && plan.options == layer.plan_options()
            && !plan_rules::cannot_be_judged(layer);
        let lock_is_ending = layer.record.and_then(LayerRecord::lock).is_some_and(|lock| lock.ending.is_some());
        let is_due = plan_holds && plan.has_changes() && !lock_is_ending && rule_allows(view, layer, request.kind);
        if !is_due || wait(view, layer).is_some() {
            return None;
        }
        let gate = Gate::for_request(view, layer);
        (gate.is_open() && request_meets_its_conditions(view, layer)).then_some(Self {
            plan,
            basis,
            request,
            approvals: gate.approvals,
        })
    }

    pub fn plan(&self) -> &'a Plan {
        self.plan
    }

    pub fn basis(&self) -> &'a PlanBasis {
        self.basis
    }

    pub fn request(&self) -> &'a Request {
        self.request
    }

    pub fn into_approvals(self) -> Vec<Approval> {
        self.approvals
    }
}

/// Whether an apply that was cleared and is still in the queue may go on to start.
pub fn is_still_cleared(view: View, layer: LayerView) -> bool {
    let Phase::Applying { basis, .. } = layer.phase() else { return false };
    // A writer's apply can end, and change its outputs, before this change is decided again.
    let is_applying = |state| {
        view.ledger.get(state).is_some_and(|record| record.busy().is_some()) || view.ledger.is_applied_elsewhere(state)
    };
    basis.holds(&layer.code.basis(view.ledger))
        && !layer.code.reads.iter().any(is_applying)
        && layer.progress.request().is_some()
        && awaited_window(view, layer).is_none()
        && Gate::for_request(view, layer).is_open()
}

/// Whether the layer's `apply` rule lets this kind of request start an apply now.
pub fn rule_allows(view: View, layer: LayerView, kind: RequestKind) -> bool {
    // Pushing is no way to ask for an apply that nobody has approved.
    let is_routine_push =
        || kind == RequestKind::Merge && view.stage == Stage::Push && plan_rules::is_routine(view, layer);
    view.is_responsible_for(layer.state())
        && !is_routine_push()
        && match order::trigger(view, layer) {
            Trigger::Never => false,
            Trigger::Approval => true,
            // A move that is only guessed has two records, so no lock could guard the layer before the merge.
            _ if kind == RequestKind::Override => view.is_on_branch() || layer.code.guessed_former().is_none(),
            Trigger::Merge => view.is_on_branch(),
            Trigger::Manual => view.is_on_branch() && kind != RequestKind::Merge,
        }
}

/// Something that delays an apply without ending its request.
pub struct Wait {
    pub awaits: Awaits,
    /// When the wait ends at the latest. None if only another event can end it.
    pub until: Option<DateTime<Utc>>,
}

/// What the layer has to wait for: layers that go first, another apply, its GitHub environment, its window, or word of
/// who pushed. None if nothing.
pub fn wait(view: View, layer: LayerView) -> Option<Wait> {
    let layers = order::awaited_layers(view, layer);
    if !layers.is_empty() {
        return Some(Wait { awaits: Awaits::Layers(layers), until: None });
    }
    let own_reader = || has_queued_reader(view, layer).then_some(view.facts.key);
    if let Some(change) = order::applying_change(view, layer).or_else(own_reader) {
        return Some(Wait { awaits: Awaits::Apply(change), until: None });
    }
    if layer.code.reads.iter().any(|state| view.ledger.is_applied_elsewhere(state)) {
        return Some(Wait { awaits: Awaits::ApplyElsewhere, until: None });
    }
    let importers = handover::unplanned_importers(view, layer);
    if !importers.is_empty() && !layer.progress.has_request(RequestKind::Override) {
        return Some(Wait { awaits: Awaits::PlansOfImports(importers), until: None });
    }
    if let Some(name) = environment::awaiting_merge(view, layer) {
        return Some(Wait { awaits: Awaits::MergeForEnvironment(name), until: None });
    }
    if let Some((environment, until)) = environment::running_timer(view, layer) {
        return Some(Wait { awaits: Awaits::WaitTimer { environment, until }, until: Some(until) });
    }
    if let Some(opening) = awaited_window(view, layer) {
        return Some(Wait { awaits: Awaits::Window(opening), until: Some(opening.at) });
    }
    let deadline = pusher_deadline(view).filter(|_| needs_approval(layer));
    deadline.map(|deadline| Wait { awaits: Awaits::Pusher, until: Some(deadline) })
}

/// The windows that the layer's requested apply has to start in. An override has none.
fn windows_of_request(layer: LayerView<'_>) -> Option<&Windows> {
    layer.progress.request().filter(|request| request.kind != RequestKind::Override)?;
    layer.code.windows()
}

pub fn awaited_window(view: View, layer: LayerView) -> Option<Opening> {
    windows_of_request(layer)?.awaited_opening(view.facts.now)
}

pub fn end_of_window(view: View, layer: LayerView) -> Option<DateTime<Utc>> {
    windows_of_request(layer)?.open_until(view.facts.now)
}

/// Whether this change has an apply in the queue for a layer that reads this one. That apply goes first, or the outputs
/// could change under a plan that is cleared already.
fn has_queued_reader(view: View, writer: LayerView) -> bool {
    let queued = view.change.live_applies().filter(|apply| !view.facts.has_started(apply.run));
    let mut layers = queued.filter_map(|apply| view.layer(&apply.spec.layer));
    layers.any(|reader| reader.code.reads.contains(writer.state()))
}

pub fn needs_approval(layer: LayerView) -> bool {
    let mut rules = layer.code.current_and_former().map(|named| &named.rules);
    rules.any(|rules| rules.approvals > 0 || rules.github_environment.is_some())
        || plan_rules::sets_off_a_guard(layer)
        || layer.destroys()
        || layer.has_new_settings()
        || layer.record.is_some_and(|record| !record.earlier_approvals().is_empty())
}

/// Until when approvals wait for the webhook that says who pushed the code. Without it, any approval may be the
/// pusher's own. None if there is no need to wait.
pub fn pusher_deadline(view: View) -> Option<DateTime<Utc>> {
    let has_pusher = matches!(view.stage, Stage::Open | Stage::Merged | Stage::Push);
    let deadline = view.change.head()?.seen_at + PUSHER_PATIENCE;
    (has_pusher && !view.facts.pusher_known && view.facts.now < deadline).then_some(deadline)
}
