//! Finishes layers whose code is on the branch that they deploy from.
//!
//! A layer settles when its full plan has nothing to do: its code then becomes its baseline, as if it had been applied.
//! Once a layer is settled or applied, the change (the merged pull request or the issue) gives up its claim, which made
//! it the one change that is to apply the layer.

use crate::{
    common::ids::{LayerName, StateKey},
    policy::{
        draft::{Decided, Draft},
        gates::order,
        scope::on_branch::UnappliedAuthors,
        state::{Baseline, ChangeLayer, Generations, Phase},
        view::{LayerView, View},
    },
};

pub enum Settlement {
    /// The layer's full plan has nothing to do. `baseline` is None for a removed layer.
    Settled { name: LayerName, state: StateKey, baseline: Option<Baseline>, generations: Generations },
    /// A partial plan had nothing to do, and the rest of the code must not stay unapplied in silence.
    PlanInFull { name: LayerName, authors: Option<UnappliedAuthors> },
    /// The layer is applied, or settled earlier.
    Finished(StateKey),
    /// The layer's code is still to be applied.
    Unapplied(UnappliedAuthors),
}

/// None if the change does not answer for the layer on its branch, or there is nothing to record.
pub fn settle(view: View, layer: LayerView) -> Option<Settlement> {
    if !view.is_on_branch() || !view.may_run() || !view.is_responsible_for(layer.state()) {
        return None;
    }
    let (name, state) = (layer.name.clone(), layer.state().clone());
    let authors = UnappliedAuthors::of(view, layer.code);
    match layer.phase() {
        Phase::Planned { plan, .. } if !plan.has_changes() && order::is_outstanding(view, layer) => {
            Some(Settlement::PlanInFull { name, authors })
        }
        Phase::Planned { plan, basis, .. } if !plan.has_changes() && is_final(view, layer) => {
            let baseline = layer.baseline_after(basis);
            let (baseline, generations) = ((!layer.code.removed).then_some(baseline), basis.generations.clone());
            Some(Settlement::Settled { name, state, baseline, generations })
        }
        Phase::Applied { .. } | Phase::Settled { .. } if authors.is_none() => Some(Settlement::Finished(state)),
        _ => authors.map(Settlement::Unapplied),
    }
}

/// An empty plan may yet come to something once the layers before it are applied, or a running apply has ended.
fn is_final(view: View, layer: LayerView) -> bool {
    order::awaited_layers(view, layer).is_empty()
        && view.other_lock_holder(layer.state()).is_none()
        && order::applying_change(view, layer).is_none()
}

impl Decided for Settlement {
    fn record(self, draft: &mut Draft) {
        match self {
            Self::Settled { name, state, baseline, generations } => {
                draft.update_layer(&name, |layer| layer.settle(generations));
                draft.ledger.update(&state, |record| record.set_baseline(baseline));
                Self::Finished(state).record(draft);
            }
            Self::PlanInFull { name, authors } => {
                draft.update_layer(&name, ChangeLayer::plan_in_full);
                authors.record(draft);
            }
            Self::Finished(state) => draft.ledger.update(&state, |record| record.release_claim(draft.key)),
            Self::Unapplied(authors) => authors.record(draft),
        }
    }
}
