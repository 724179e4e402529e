//! Finds the plans that no longer hold, by comparing the basis of each with how things stand now.
//!
//! A plan's basis is what it took for granted: the layer's code and settings, the versions of the outputs that it read,
//! and the generations of its own and its predecessors' states. A generation is a counter that every apply raises.

use super::plans::may_renew;
use crate::{
    common::ids::LayerName,
    policy::{
        LayerRecord, Renewal, Stage,
        draft::{Decided, Draft},
        gates::{go_ahead, plan_rules},
        state::Phase,
        view::{LayerView, View},
    },
};

/// A layer that needs a new plan, with the reason (`renewal`).
pub struct Expired {
    name: LayerName,
    renewal: Renewal,
}

pub fn expired_plans(view: View) -> Vec<Expired> {
    if !view.may_run() {
        return Vec::new();
    }
    let is_own = |layer: &LayerView| view.is_responsible_for(layer.state()) || layer.progress.is_speculative();
    let expired = view.layers().filter(is_own).filter_map(|layer| {
        let renewal = reason_to_plan_again(view, layer)?;
        // A failure stays until a new plan can take its place. Otherwise the checks would turn green meanwhile.
        let shows_failure = matches!(layer.phase(), Phase::Failed { .. }) && layer.progress.request().is_none();
        (!shows_failure || may_renew(view, layer, renewal)).then(|| Expired { name: layer.name.clone(), renewal })
    });
    expired.collect()
}

/// None if the layer's plan, or its result, still holds.
fn reason_to_plan_again(view: View, layer: LayerView) -> Option<Renewal> {
    // `differs` says that the tracked branch has other code for the layer than was last applied.
    let differs = layer.record.is_some_and(LayerRecord::differs);
    let basis = match layer.phase() {
        // The branch has handed the layer back to a change that had finished with it.
        Phase::Settled { .. } | Phase::Superseded { .. } => {
            return (differs && view.stage != Stage::Drift).then_some(Renewal::StateMoved);
        }
        Phase::Applying { .. } => return None,
        Phase::Held { .. } => return go_ahead::reason_to_look_again(layer),
        phase => phase.basis()?,
    };
    let current = layer.code.basis(view.ledger);
    if basis.inputs != current.inputs {
        // A push during an apply has taken the plan away, but has left the phase for the apply to end.
        return Some(if layer.progress.last_plan().is_none() { Renewal::Pushed } else { Renewal::BaseMoved });
    }
    let has_state_moved = match layer.phase() {
        Phase::ApplyUnsuccessful { .. } => false,
        Phase::Applied { .. } if view.is_on_branch() => differs,
        Phase::Applied { .. } => basis.generations.of(layer.state()) != current.generations.of(layer.state()),
        _ if basis.settings != current.settings => return Some(Renewal::SettingsChanged),
        Phase::Planned { .. } if plan_rules::cannot_be_judged(layer) => return Some(Renewal::SettingsChanged),
        // A running plan is left to finish, or a predecessor that is applied often could keep it from ever being shown.
        Phase::Planning { .. } => false,
        _ => basis.has_state_moved(&current),
    };
    has_state_moved.then_some(Renewal::StateMoved)
}

impl Decided for Expired {
    fn record(self, draft: &mut Draft) {
        draft.update_layer(&self.name, |layer| layer.expire(self.renewal));
    }
}
