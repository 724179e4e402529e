//! Follows the states that a repository's layers read, and that other repositories of the same owner write. Nothing is
//! kept of those layers but counters, so no name can pass from one repository to another.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{LayerRecord, Ledger};
use crate::common::ids::StateKey;

/// What the other repositories' records say of a state just now. The default stands for a state that none of them has.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct WriterElsewhere {
    pub outputs_version: u64,
    pub is_applying: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StateElsewhere {
    last_seen: WriterElsewhere,
    /// How often the outputs have been seen to change. Counting from the first look keeps a read that is newly found from
    /// making its layer stale.
    changes: u64,
}

impl Ledger {
    /// The states to ask the other repositories about: those that are followed already, and any that a layer on its
    /// branch reads and no such layer has.
    pub fn states_elsewhere(&self) -> BTreeSet<StateKey> {
        let reads = self.records().filter_map(|(_, record)| record.tip()).flat_map(|tip| &tip.reads);
        let unwritten = reads.filter(|state| self.get(state).and_then(LayerRecord::tip).is_none());
        self.repo.elsewhere.keys().chain(unwritten).cloned().collect()
    }

    /// Takes in what is known of `states`, and gives the readers that this makes stale a change that plans them.
    pub fn follow_elsewhere(&mut self, states: BTreeSet<StateKey>, writers: &BTreeMap<StateKey, WriterElsewhere>) {
        let mut have_outputs_changed = false;
        for state in states {
            let seen = writers.get(&state).copied().unwrap_or_default();
            let known = self.repo.elsewhere.entry(state).or_insert(StateElsewhere { last_seen: seen, changes: 0 });
            if known.last_seen.outputs_version != seen.outputs_version {
                (known.changes, have_outputs_changed) = (known.changes + 1, true);
            }
            known.last_seen = seen;
        }
        if have_outputs_changed {
            self.assign_pending_changes();
        }
    }

    pub(in crate::policy) fn is_applied_elsewhere(&self, state: &StateKey) -> bool {
        self.repo.elsewhere.get(state).is_some_and(|known| known.last_seen.is_applying)
    }

    /// The counter that rises when an apply, here or in another repository, changes the state's outputs.
    pub(super) fn outputs_version(&self, state: &StateKey) -> u64 {
        let elsewhere = self.repo.elsewhere.get(state).map_or(0, |known| known.changes);
        self.get(state).map_or(0, LayerRecord::outputs_version) + elsewhere
    }

    /// The record of the layer that writes the state, unless that is another repository's. A layer that has moved there
    /// leaves a record here.
    pub(in crate::policy) fn writer_here(&self, state: &StateKey) -> Option<&LayerRecord> {
        let has_moved = |record: &&LayerRecord| {
            record.tip().is_none() && self.repo.elsewhere.get(state).is_some_and(|known| known.changes > 0)
        };
        self.get(state).filter(|record| !has_moved(record))
    }

    /// Whether another repository has changed outputs since the reader was last applied or had nothing to do.
    pub(in crate::policy) fn is_behind_another_repository(&self, reader: &LayerRecord) -> bool {
        let Some((tip, baseline)) = reader.tip().zip(reader.baseline()) else { return false };
        let is_behind = |state| baseline.outputs_read().of(state) < self.outputs_version(state);
        tip.reads.iter().any(|state| self.writer_here(state).is_none() && is_behind(state))
    }
}
