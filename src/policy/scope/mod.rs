//! Works out which layers belong to a change (a pull request or an issue), and what code the change has for each.

pub mod lifecycle;
mod membership;
pub mod on_branch;
pub mod open_pull;
pub mod pushes;
pub mod readers;
pub mod rediscovery;
mod resolved;
pub mod trust;

use std::collections::BTreeMap;

pub use self::{membership::Join, resolved::ResolvedLayer, trust::lacks_trust};
use super::{Stage, Stop, view::View};
use crate::common::ids::LayerName;

/// The code of a change's layers, looked up once for all the passes that follow.
#[derive(Default)]
pub struct Scope {
    /// A layer whose code cannot be found is missing here. Nothing is planned or applied for such a layer.
    layers: BTreeMap<LayerName, ResolvedLayer>,
    /// Kept as a list, because the gate of every layer asks which of its siblings are locked.
    locked_elsewhere: Vec<LayerName>,
    stop: Option<Stop>,
}

impl Scope {
    /// Looks up the code of each of the change's layers, and finds whether anything stops the change as a whole.
    pub fn resolve(view: View) -> Self {
        let layers: BTreeMap<_, _> = view
            .change
            .layers()
            .filter_map(|(name, layer)| Some((name.clone(), ResolvedLayer::find(view, name, layer.state())?)))
            .collect();
        let locked = layers.iter().filter(|(_, code)| view.other_lock_holder(&code.layer.state).is_some());
        let locked_elsewhere = locked.map(|(name, _)| name.clone()).collect();

        let code = &view.facts.code;
        let would_run = view.stage != Stage::Closed && code.is_readable() && view.change.layers().next().is_some();
        let stop = if would_run && lacks_trust(view) { Some(Stop::Untrusted) } else { code.stop.clone() };
        Self { layers, locked_elsewhere, stop }
    }

    pub fn get(&self, name: &str) -> Option<(&LayerName, &ResolvedLayer)> {
        self.layers.get_key_value(name)
    }

    /// The layers that another pull request has locked.
    pub fn locked_elsewhere(&self) -> &[LayerName] {
        &self.locked_elsewhere
    }

    /// What stands in the way of the whole change.
    pub fn stop(&self) -> Option<&Stop> {
        self.stop.as_ref()
    }
}
