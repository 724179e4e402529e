//! A layer's baseline, which is what it was last applied from: the files that it reads (its inputs), and the outputs of
//! other layers. Comparing with the baseline tells whether the layer has to be applied again.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::{
    common::ids::{Digest, StateKey},
    layers::Inputs,
};

/// For each state that a layer reads, a version of that state's outputs. The version rises when an apply changes the
/// outputs. A state that is not listed is at version 0.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct OutputVersions(BTreeMap<StateKey, u64>);

impl OutputVersions {
    pub fn of(&self, state: &StateKey) -> u64 {
        self.0.get(state).copied().unwrap_or_default()
    }

    /// The states whose outputs have changed between these versions and the `current` ones.
    pub fn behind<'a>(&'a self, current: &'a Self) -> impl Iterator<Item = &'a StateKey> {
        current.0.iter().filter(|(state, version)| self.of(state) < **version).map(|(state, _)| state)
    }

    pub fn is_behind(&self, current: &Self) -> bool {
        self.behind(current).next().is_some()
    }
}

impl FromIterator<(StateKey, u64)> for OutputVersions {
    fn from_iter<I: IntoIterator<Item = (StateKey, u64)>>(versions: I) -> Self {
        Self(versions.into_iter().collect())
    }
}

/// The inputs that were last applied in full, or merged with nothing to do, and the outputs that were read then.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Baseline {
    inputs: Inputs,
    /// The hash of `inputs`, stored because every decision compares it for every layer.
    digest: Digest,
    outputs_read: OutputVersions,
    /// The record's `settings_version` when the layer was planned.
    #[serde(default)]
    settings_version: u64,
}

impl Baseline {
    pub fn new(inputs: Inputs, outputs_read: OutputVersions, settings_version: u64) -> Self {
        Self { digest: inputs.digest(), inputs, outputs_read, settings_version }
    }

    pub fn inputs(&self) -> &Inputs {
        &self.inputs
    }

    pub fn digest(&self) -> &Digest {
        &self.digest
    }

    pub fn outputs_read(&self) -> &OutputVersions {
        &self.outputs_read
    }

    pub fn settings_version(&self) -> u64 {
        self.settings_version
    }

    /// The same code, for which discovery now lists other inputs.
    pub(super) fn relist(&mut self, inputs: &Inputs) {
        (self.inputs, self.digest) = (inputs.clone(), inputs.digest());
    }

    /// The live layer has turned out to fit these versions of the outputs too.
    pub(super) fn catch_up(&mut self, versions: &OutputVersions) {
        self.outputs_read.0.extend(versions.0.clone());
    }

    /// Starts counting a read that was not known before. A version that an apply has recorded for the read stays.
    pub(super) fn add_read(&mut self, state: &StateKey, current_version: u64) {
        self.outputs_read.0.entry(state.clone()).or_insert(current_version);
    }

    pub(super) fn keep_only_reads(&mut self, reads: &BTreeSet<StateKey>) {
        self.outputs_read.0.retain(|state, _| reads.contains(state));
    }
}
