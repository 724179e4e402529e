//! Holds the layers that were found in one commit, with look-ups by name and by state. A layer is a root module or
//! Terragrunt unit with one state. Comparing two commits' catalogs tells a layer that moved from one that was removed.
use std::{
    collections::{BTreeSet, HashMap, HashSet},
    sync::Arc,
};

use super::{Layer, Unread, module, path};
use crate::common::ids::{Digest, LayerName, StateKey};

/// The layers of one tree.
#[derive(Clone, Debug, Default)]
pub struct Catalog {
    layers: Vec<Arc<Layer>>,
    names: HashMap<LayerName, usize>,
    states: HashMap<StateKey, usize>,
    folders: HashMap<String, Vec<usize>>,
    /// The files that more than one layer reads.
    shared: HashSet<String>,
    /// Indexes into `layers`, by the second identity that recognises a layer whose state key has changed.
    partial_addresses: HashMap<Digest, Vec<usize>>,
    /// The Terragrunt units that would be layers if they were not excluded.
    excluded: BTreeSet<LayerName>,
    pub unread: Unread,
    /// What was skipped or looks wrong, and belongs to no one layer.
    pub notes: Vec<String>,
}

impl Catalog {
    /// Whether an edit to these files, which are no layer's inputs, could give other layers or settings, or needs an
    /// approval of its own.
    pub fn may_be_reshaped_by(&self, paths: &BTreeSet<&str>) -> bool {
        let is_code = |file: &str| module::code_file(path::name(file)).is_some() || file.ends_with(".hcl");
        paths.iter().any(|file| is_code(file) || self.unread.values.contains_key(*file))
            || self.layers().iter().flat_map(|layer| layer.settings_files()).any(|file| paths.contains(file))
    }

    /// Takes layers in the order in which they apply.
    pub fn new(layers: Vec<Layer>, notes: Vec<String>) -> Self {
        let (mut seen, mut shared) = (HashSet::new(), HashSet::new());
        for path in layers.iter().flat_map(|layer| layer.inputs.paths()) {
            if !seen.insert(path) {
                shared.insert(path);
            }
        }
        let mut partial_addresses = HashMap::<_, Vec<_>>::new();
        let mut folders = HashMap::<_, Vec<_>>::new();
        for (index, layer) in layers.iter().enumerate() {
            folders.entry(layer.dir.clone()).or_default().push(index);
            if let Some(address) = &layer.partial_address {
                partial_addresses.entry(address.clone()).or_default().push(index);
            }
        }
        Self {
            partial_addresses,
            folders,
            names: layers.iter().enumerate().map(|(index, layer)| (layer.name.clone(), index)).collect(),
            states: layers.iter().enumerate().rev().map(|(index, layer)| (layer.state.clone(), index)).collect(),
            shared: shared.into_iter().map(str::to_owned).collect(),
            layers: layers.into_iter().map(Arc::new).collect(),
            excluded: BTreeSet::new(),
            unread: Unread::default(),
            notes,
        }
    }

    pub(super) fn with_leftovers(self, excluded: BTreeSet<LayerName>, unread: Unread) -> Self {
        Self { excluded, unread, ..self }
    }

    /// `change` must keep each layer's name, state and inputs, by which the catalog looks layers up.
    pub(super) fn with_rules_of_layers_changed(&self, change: impl Fn(&Arc<Layer>) -> Arc<Layer>) -> Self {
        Self { layers: self.layers.iter().map(change).collect(), ..self.clone() }
    }

    /// In the order in which they apply.
    pub fn layers(&self) -> &[Arc<Layer>] {
        &self.layers
    }

    pub fn get(&self, name: &str) -> Option<&Arc<Layer>> {
        self.names.get(name).map(|&index| &self.layers[index])
    }

    /// The layer with this state. Of several layers that share the state, the first.
    pub fn by_state(&self, state: &StateKey) -> Option<&Arc<Layer>> {
        self.states.get(state).map(|&index| &self.layers[index])
    }

    /// Whether `layer`, of the catalog `earlier`, is still in this catalog: under its name, under its state, or moved.
    /// An excluded Terragrunt unit counts as still there, since its resources are meant to stay.
    pub fn carries_on(&self, layer: &Layer, earlier: &Self) -> bool {
        self.excluded.contains(&layer.name)
            || self.is_only_found_differently(layer)
            || self
                .get(&layer.name)
                .or(self.by_state(&layer.state))
                .or_else(|| self.counterpart(layer, earlier))
                .is_some()
    }

    /// Whether the layer's folder and values are still there, and only the evidence has changed: its workspace has another
    /// layer's name now, or the Makefile or script that told of it is gone. Neither asks for a destroy.
    fn is_only_found_differently(&self, layer: &Layer) -> bool {
        let Some(indexes) = self.folders.get(&layer.dir) else { return false };
        let neighbours = || indexes.iter().map(|index| &self.layers[*index]);
        let state_of = |layer: &Layer| Some((layer.settings.workspace.clone()?, layer.settings.backend_config.clone()));
        let is_renamed =
            state_of(layer).is_some_and(|state| neighbours().any(|it| state_of(it).as_ref() == Some(&state)));

        let is_unused = |file: &str| !neighbours().any(|it| it.command_files().any(|other| other == file));
        let own_values = layer.settings.var_files.last().and_then(|file| path::join(&layer.dir, file));
        let keeps_values = own_values.is_none_or(|file| {
            self.unread.values.contains_key(&file) || neighbours().any(|it| it.inputs.contains(&file))
        });
        is_renamed || (keeps_values && layer.command_files().any(is_unused))
    }

    /// Recognises a moved layer whose backend gives only part of its address. `layer` is of the catalog `other`.
    /// Returns the layer of this catalog with the same partial address, provided that each catalog has exactly one such
    /// layer that the other lacks.
    pub fn counterpart(&self, layer: &Layer, other: &Self) -> Option<&Arc<Layer>> {
        let address = layer.partial_address.as_ref().filter(|_| self.by_state(&layer.state).is_none())?;
        other.only_one_missing_from(self, address)?;
        self.only_one_missing_from(other, address)
    }

    /// The one layer with this partial address whose state `other` lacks. None if there are none or several.
    fn only_one_missing_from(&self, other: &Self, address: &Digest) -> Option<&Arc<Layer>> {
        let alike = self.partial_addresses.get(address)?.iter().map(|index| &self.layers[*index]);
        let mut missing = alike.filter(|layer| other.by_state(&layer.state).is_none());
        missing.next().filter(|_| missing.next().is_none())
    }

    /// Every layer that applies before `layer`, directly or not, in the order in which they apply.
    pub fn predecessors(&self, layer: &Layer) -> Vec<&Arc<Layer>> {
        let mut found = BTreeSet::new();
        let mut pending: Vec<_> = layer.after.iter().collect();
        while let Some(name) = pending.pop() {
            if let Some(&index) = self.names.get(name)
                && found.insert(index)
            {
                pending.extend(&self.layers[index].after);
            }
        }
        found.into_iter().map(|index| &self.layers[index]).collect()
    }

    /// The states whose outputs the layer reads, with those of layers that exist only on another branch.
    pub fn states_read_by(&self, layer: &Layer) -> BTreeSet<StateKey> {
        let here = layer.reads.iter().filter_map(|name| Some(&self.get(name)?.state));
        let elsewhere = layer.unmatched_reads.iter().filter(|state| self.by_state(state).is_none());
        here.chain(elsewhere).filter(|state| **state != layer.state).cloned().collect()
    }

    /// The states that layers read by their full address, and that belong to no layer of this tree.
    pub fn states_read_elsewhere(&self) -> impl Iterator<Item = &StateKey> {
        self.layers.iter().flat_map(|layer| &layer.unmatched_reads).filter(|state| self.by_state(state).is_none())
    }

    /// Whether a path is an input of more than one layer.
    pub fn is_shared(&self, path: &str) -> bool {
        self.shared.contains(path)
    }
}
