//! Starts the plans that are due, and says how urgent each is.
//!
//! A layer of the change (the pull request or issue) is due if it has no plan yet, if its plan is outdated, or if its
//! drift schedule says so. Plans that nobody waits for run in the background, behind the others.

use super::previews;
use crate::{
    common::ids::{LayerName, RunId, StateKey},
    policy::{
        Renewal, Stage, Why,
        draft::{Decided, Draft},
        gates::{Gate, can_be_planned, order},
        output::rows::why_affected,
        state::{ChangeLayer, Phase, PlanBasis, PlanRun},
        view::{LayerView, View},
    },
    run::{Job, PlanOptions, Priority, RunSpec},
};

#[derive(Default)]
pub struct DuePlans {
    new: Vec<NewPlan>,
    /// The plans that were started in the background, and that someone has come to wait for.
    hurried: Vec<(LayerName, RunId)>,
    /// Set if the layer's drift schedule has fallen due since the last decision.
    drift_round: Option<u64>,
}

struct NewPlan {
    name: LayerName,
    state: StateKey,
    occasion: Occasion,
    spec: RunSpec,
    basis: PlanBasis,
    options: PlanOptions,
    priority: Priority,
    why: Why,
}

enum Occasion {
    /// The layer has no plan that holds.
    Needed,
    DriftSchedule,
}

pub fn due_plans(view: View) -> DuePlans {
    if !view.may_run() {
        return DuePlans::default();
    }
    let drifting = view.ledger.records().find(|(_, record)| record.drift_change() == Some(view.facts.key));
    let drift_round = drifting.map(|(_, it)| it.drift_round()).filter(|round| *round != view.change.drift_round());
    let mut due = DuePlans { drift_round, ..DuePlans::default() };
    for layer in view.names_in_apply_order().iter().filter_map(|name| view.layer(name)) {
        if let Phase::Planning { run, .. } = layer.phase() {
            if run.priority == Priority::Background && priority(view, layer) == Priority::Wanted {
                due.hurried.push((layer.name.clone(), run.id));
            }
        } else if needs_plan(view, layer) {
            due.new.push(NewPlan::new(view, layer, Occasion::Needed));
        } else if drift_round.is_some() && is_at_rest(view, layer) {
            due.new.push(NewPlan::new(view, layer, Occasion::DriftSchedule));
        }
    }
    due
}

/// Whether the layer lacks a plan that holds, and this change should make one now.
fn needs_plan(view: View, layer: LayerView) -> bool {
    // On the branch, a layer with `apply: never` has no pending change. Each change that has the layer plans it.
    let is_own = view.is_responsible_for(layer.state()) || (layer.code.is_plan_only() && view.is_on_branch());
    is_own
        && can_be_planned(layer)
        && match layer.phase() {
            // A pull request's author gets a plan at once, even one that another change is about to outdate.
            Phase::Unplanned { .. } => order::applying_change(view, layer)
                .is_none_or(|applying| applying != view.facts.key && view.stage == Stage::Open),
            Phase::Outdated { renewal } => may_renew(view, layer, *renewal),
            _ => false,
        }
}

/// Whether a new plan of an outdated layer is worth making now, and would not just be outdated again.
pub fn may_renew(view: View, layer: LayerView, renewal: Renewal) -> bool {
    let is_about_to_be_applied = |ahead: LayerView| {
        matches!(ahead.phase(), Phase::ApplyUnsuccessful { .. })
            || (ahead.progress.request().is_some() && Gate::of(view, ahead).is_open())
    };
    let is_premature = renewal == Renewal::StateMoved && order::layers_ahead(view, layer).any(is_about_to_be_applied);
    let is_free = order::applying_change(view, layer).is_none() && view.other_lock_holder(layer.state()).is_none();
    is_free && !is_premature && !is_left_out_of_date(view, layer)
}

/// Whether the layer's next plan waits for the pull request's next command, review or push, because nobody has shown an
/// interest in it lately. Otherwise each merge would plan every open pull request of the layer again.
pub fn is_left_out_of_date(view: View, layer: LayerView) -> bool {
    view.stage == Stage::Open
        && view.facts.idle_on.contains(layer.state())
        && view.may_run()
        && !view.holds_a_lock()
        && view.change.layers().all(|(_, layer)| layer.request().is_none())
        && Gate::of(view, layer).approvals.is_empty()
}

/// Whether a scheduled drift plan would disturb nothing.
fn is_at_rest(view: View, layer: LayerView) -> bool {
    matches!(layer.phase(), Phase::Planned { .. } | Phase::Failed { .. } | Phase::Settled { .. } | Phase::Cancelled)
        && layer.progress.request().is_none()
        && view.is_responsible_for(layer.state())
}

/// `Wanted` if a person or a requested apply is likely to be waiting for the plan, and else `Background`.
fn priority(view: View, layer: LayerView) -> Priority {
    let someone_waits = match view.stage {
        _ if layer.progress.request().is_some() || layer.phase().renewal() == Some(Renewal::Asked) => true,
        Stage::Drift => view.change.is_applying() || !view.change.unannounced_applies().is_empty(),
        Stage::Open => {
            matches!(layer.phase(), Phase::Unplanned { .. })
                || view.holds_a_lock()
                || !Gate::of(view, layer).approvals.is_empty()
        }
        _ => true,
    };
    if someone_waits { Priority::Wanted } else { Priority::Background }
}

impl NewPlan {
    fn new(view: View, layer: LayerView, occasion: Occasion) -> Self {
        let (code, options) = (&view.facts.code, layer.plan_options());
        // The `fmt` check judges only these. Code that is on the branch already cannot be mended by this change.
        let edited = code.own_files.keys().filter(|path| !layer.destroys() && layer.code.layer.inputs.contains(path));
        let job = Job::Plan { options: options.clone(), changed: edited.cloned().collect() };
        Self {
            name: layer.name.clone(),
            state: layer.state().clone(),
            occasion,
            spec: RunSpec {
                wants_preview: previews::is_wanted(view, layer),
                ..layer.run_spec(view, &layer.code.source, job)
            },
            basis: layer.code.basis(view.ledger),
            options,
            priority: priority(view, layer),
            why: why_affected(view, layer),
        }
    }
}

impl Decided for NewPlan {
    fn record(self, draft: &mut Draft) {
        let Self { name, state, occasion, spec, basis, options, priority, why } = self;
        let source = spec.source.clone();
        let run = PlanRun { id: draft.start_run(&state, priority, spec), basis, options, source, priority };
        draft.update_layer(&name, |layer| match occasion {
            Occasion::Needed => layer.start_plan(run, why),
            Occasion::DriftSchedule => layer.start_drift_plan(run, why),
        });
    }
}

impl Decided for DuePlans {
    fn record(self, draft: &mut Draft) {
        self.new.record(draft);
        for (name, run) in self.hurried {
            draft.update_layer(&name, ChangeLayer::raise_plan_priority);
            draft.effects.hurry.push(run);
        }
        if let Some(round) = self.drift_round {
            draft.change.begin_drift_round(round);
        }
    }
}
