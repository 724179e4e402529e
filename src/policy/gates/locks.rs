//! Finds out whether another pull request's lock blocks a layer's apply. A lock keeps a layer for the pull request that
//! has begun to apply it, and is not the backend's state lock. `runs/locks.rs` takes and releases locks.

use super::order::is_outstanding;
use crate::{
    layers::Trigger,
    policy::{
        Blocker, Stage,
        state::Phase,
        view::{LayerView, View},
    },
};

/// Whether a pull request's first apply has to lock this layer too, because the layer may have something to apply.
pub fn needs_lock(view: View, layer: LayerView) -> bool {
    let had_nothing_to_do = matches!(layer.phase(), Phase::Outdated { .. })
        && layer.progress.last_plan().is_some_and(|plan| !plan.has_changes());
    let is_idle = had_nothing_to_do || layer.progress.has_nothing_to_do();
    is_outstanding(view, layer) && !is_idle && !layer.code.is_plan_only() && !layer.progress.is_speculative()
}

/// The blocker, if another pull request has locked this layer, or another layer that this pull request has to lock.
pub fn lock_in_the_way(view: View, layer: LayerView) -> Option<Blocker> {
    if let Some(by) = layer.code.current_and_former().find_map(|named| view.other_lock_holder(&named.state)) {
        return Some(Blocker::Locked { by });
    }
    sibling_lock_in_the_way(view, layer).filter(|_| layer.code.own_trigger() == Trigger::Approval)
}

/// A pull request's first apply locks all of its layers or none. That concerns only applies before the merge.
pub fn sibling_lock_in_the_way(view: View, layer: LayerView) -> Option<Blocker> {
    if view.stage != Stage::Open || view.other_lock_holder(layer.state()).is_some() {
        return None;
    }
    let mut locked_siblings = view.scope.locked_elsewhere().iter().filter_map(|name| view.layer(name));
    let sibling = locked_siblings.find(|sibling| needs_lock(view, *sibling))?;
    let by = view.other_lock_holder(sibling.state())?;
    (!view.holds_a_lock()).then(|| Blocker::SiblingLocked { layer: sibling.name.clone(), by })
}
