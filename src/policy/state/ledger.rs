//! The ledger is what the policy remembers about a repository across all its changes (pull requests and issues): a
//! record for each layer's Terraform state, the tips of the branches that layers deploy from, and the freezes.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use serde::{Deserialize, Serialize};

use super::{ChangeKey, Freeze, Generations, LayerRecord, OutputVersions, elsewhere::StateElsewhere};
use crate::{
    common::ids::{Digest, Oid, StateKey},
    layers::Layer,
    policy::Stop,
};

/// Cheap to clone: a decision works on a copy, and only the records that it has edited are stored.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Ledger {
    pub repo: RepoState,
    records: BTreeMap<StateKey, Arc<LayerRecord>>,
}

/// The part of the ledger that belongs to no one layer.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RepoState {
    pub default_branch: String,
    /// Whether anyone can read the repository, and so its comments and checks.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_public: bool,
    /// The tracked branches, each with the commit up to which the records have followed it.
    pub tips: BTreeMap<String, Oid>,
    /// Set while the layers of a tracked branch cannot be worked out. `tips` then stay at the last commits that worked.
    pub broken: Option<BrokenBranch>,
    /// The hash of the platform team's rules, and of the edition of discovery, by which the tips were read.
    pub platform_rules: Option<Digest>,
    pub freezes: Vec<Freeze>,
    /// The states that layers read, and that other repositories may write.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(super) elsewhere: BTreeMap<StateKey, StateElsewhere>,
    /// The number of the newest change that is no pull request.
    serial: i64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BrokenBranch {
    pub stop: Stop,
    /// The tip of the default branch.
    pub tip: Oid,
    /// The branch at fault and its tip, unless that is the default branch.
    pub other_branch: Option<(String, Oid)>,
    /// The change whose issue tells people about the fault.
    pub reported_in: ChangeKey,
}

/// The changes that have to be decided again after an edit of the ledger.
pub struct AffectedChanges {
    /// The changes that gain or lose a layer. Some of them may not exist yet.
    pub changes: BTreeSet<ChangeKey>,
    /// Besides, the active changes that watch any of these states. None means all active changes.
    pub states: Option<Vec<StateKey>>,
}

impl Ledger {
    pub fn new(repo: RepoState, records: impl IntoIterator<Item = (StateKey, LayerRecord)>) -> Self {
        Self { repo, records: records.into_iter().map(|(state, record)| (state, Arc::new(record))).collect() }
    }

    pub fn get(&self, state: &StateKey) -> Option<&LayerRecord> {
        self.records.get(state).map(|record| &**record)
    }

    pub fn records(&self) -> impl Iterator<Item = (&StateKey, &LayerRecord)> {
        self.records.iter().map(|(state, record)| (state, &**record))
    }

    /// The records that are new or edited, compared with an earlier copy of the ledger.
    pub fn edited_since<'a>(&'a self, earlier: &'a Self) -> impl Iterator<Item = (&'a StateKey, &'a LayerRecord)> {
        // Comparing the pointers first spares comparing the many records that were never touched.
        let same =
            |state, record| earlier.records.get(state).is_some_and(|old| Arc::ptr_eq(old, record) || old == record);
        self.records
            .iter()
            .filter(move |(state, record)| !same(*state, record))
            .map(|(state, record)| (state, &**record))
    }

    /// Finds the changes that the difference between `earlier` and this ledger bears on.
    pub fn affected_changes_since(&self, earlier: &Self) -> AffectedChanges {
        let named_in = |record: &LayerRecord| {
            // A closed pull request watches nothing, but may be waiting for an apply to end so that its lock can.
            let releasing = record.lock().filter(|lock| lock.ending.is_some()).map(|lock| ChangeKey::Pull(lock.holder));
            [record.pending(), record.drift_change(), releasing].into_iter().flatten()
        };
        let (mut changes, mut states) = (BTreeSet::new(), Vec::new());
        for (state, record) in self.edited_since(earlier) {
            changes.extend(named_in(record).chain(earlier.get(state).into_iter().flat_map(named_in)));
            // An open pull request takes in its stale readers by itself, and does not watch them until it has.
            changes.extend(self.open_pulls_that_made_stale(record));
            states.push(state.clone());
        }
        let elsewhere = self.repo.elsewhere.clone();
        let has_news =
            |state: &&StateKey| earlier.repo.elsewhere.get(*state).is_some_and(|old| *old != elsewhere[*state]);
        states.extend(elsewhere.keys().filter(has_news).cloned());
        let repo_is_unchanged = RepoState { serial: self.repo.serial, elsewhere, ..earlier.repo.clone() } == self.repo;
        changes.extend(self.repo.broken.as_ref().filter(|_| !repo_is_unchanged).map(|broken| broken.reported_in));
        AffectedChanges { changes, states: repo_is_unchanged.then_some(states) }
    }

    /// The state's counter that rises when an apply starts or ends, or a lock is released. It is 0 without a record.
    pub(in crate::policy) fn generation(&self, state: &StateKey) -> u64 {
        self.get(state).map_or(0, LayerRecord::generation)
    }

    pub(in crate::policy) fn generations<'a>(&self, states: impl Iterator<Item = &'a StateKey>) -> Generations {
        states.map(|state| (state.clone(), self.generation(state))).collect()
    }

    /// For each of these states, the counter that rises when an apply changes its outputs.
    pub(in crate::policy) fn output_versions(&self, states: &BTreeSet<StateKey>) -> OutputVersions {
        states.iter().map(|state| (state.clone(), self.outputs_version(state))).collect()
    }

    pub(in crate::policy) fn states_where(&self, test: impl Fn(&LayerRecord) -> bool) -> Vec<StateKey> {
        self.records().filter(|(_, record)| test(record)).map(|(state, _)| state.clone()).collect()
    }

    /// Does nothing if the state has no record.
    pub(in crate::policy) fn update(&mut self, state: &StateKey, transition: impl FnOnce(&mut LayerRecord)) {
        if let Some(record) = self.records.get_mut(state) {
            transition(Arc::make_mut(record));
        }
    }

    pub(in crate::policy) fn get_or_create(&mut self, layer: &Layer, branch: &str) -> &mut LayerRecord {
        let new = || Arc::new(LayerRecord::new(layer, branch));
        Arc::make_mut(self.records.entry(layer.state.clone()).or_insert_with(new))
    }

    /// The key of a new change of that kind, such as `ChangeKey::Push`.
    pub(in crate::policy) fn new_change(&mut self, kind: fn(i64) -> ChangeKey) -> ChangeKey {
        self.repo.serial += 1;
        kind(self.repo.serial)
    }

    /// Gives a pending change, the one change that is to apply it next, to each layer that needs one and has none. A
    /// layer needs one if it differs from its tracked branch, or is a stale reader (outputs that it read have changed
    /// since). A way back undoes what a pull request applied and never merged.
    pub(in crate::policy) fn assign_pending_changes(&mut self) {
        let is_unattended = |record: &LayerRecord| record.pending().is_none() && record.busy().is_none();
        let differs = |record: &LayerRecord| is_unattended(record) && record.lock().is_none() && record.differs();
        for state in self.states_where(differs) {
            let was_abandoned = self.get(&state).is_some_and(|record| record.abandoned_by().is_some());
            let change = self.new_change(if was_abandoned { ChangeKey::WayBack } else { ChangeKey::Push });
            self.update(&state, |record| record.claim(change));
        }
        for state in self.states_where(|record| is_unattended(record) && self.is_stale_reader(record)) {
            self.assign_stale_reader(&state);
        }
        for state in self.states_where(|record| record.pending().is_some() && self.is_stale_reader(record)) {
            self.pass_on_to_latest_writer(&state);
        }
    }
}
