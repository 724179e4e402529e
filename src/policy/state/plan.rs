//! A plan that succeeded, and the conditions under which a plan still holds.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::OutputVersions;
use crate::{
    common::ids::{Digest, RunId, StateKey},
    policy::PublicationKey,
    run::{PlanOptions, PlanSummary, Source},
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Plan {
    pub run: RunId,
    /// The first of an unbroken series of plans with this fingerprint. An approval covers the whole series. A series
    /// that begins with a preview has an id that is no run's.
    pub first: RunId,
    pub options: PlanOptions,
    pub source: Source,
    pub summary: PlanSummary,
    pub made_at: DateTime<Utc>,
}

impl Plan {
    /// The key under which Terrace stores when a summary first showed this series of plans. Only later approvals count.
    pub fn publication_key(&self) -> PublicationKey {
        PublicationKey::plan(self.first)
    }

    /// The id of a series that begins with the preview of this run. The run's own id is kept for the series that its
    /// full plan starts if that differs from the preview.
    pub(super) fn series_of_preview(run: RunId) -> RunId {
        RunId(Uuid::from_u128(!run.0.as_u128()))
    }

    /// Whether no earlier run's plan did the same.
    pub fn starts_its_series(&self) -> bool {
        [self.run, Self::series_of_preview(self.run)].contains(&self.first)
    }

    pub fn has_changes(&self) -> bool {
        !self.summary.counts.is_empty()
    }

    /// Such a plan is shown, and only `terrace override` can apply it.
    pub fn has_failed_checks(&self) -> bool {
        self.summary.checks.iter().any(|check| check.objection().is_some())
    }

    /// Whether both plans would do the same to the same resources. What was said about a plan with a failed check does
    /// not pass to one without, nor the other way round.
    pub fn is_equivalent_to(&self, other: &Self) -> bool {
        self.summary.fingerprint == other.summary.fingerprint
            && self.options == other.options
            && self.has_failed_checks() == other.has_failed_checks()
    }
}

/// Everything that a plan took for granted when it was started. The plan expires when any of this moves.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PlanBasis {
    /// The hash of the layer's inputs.
    pub inputs: Digest,
    /// The hash of the inputs together with the layer's settings.
    pub settings: Digest,
    /// The generations of the layer and of its predecessors.
    pub generations: Generations,
    /// The versions of the other layers' outputs that the plan read.
    pub outputs_read: OutputVersions,
}

impl PlanBasis {
    /// Whether a plan with this basis still holds, given the basis that a new plan would have.
    pub fn holds(&self, current: &Self) -> bool {
        self.inputs == current.inputs && self.settings == current.settings && !self.has_state_moved(current)
    }

    /// Whether the layer or a predecessor has been applied or unlocked since, or outputs that it reads have changed.
    pub fn has_state_moved(&self, current: &Self) -> bool {
        self.generations != current.generations || self.outputs_read.is_behind(&current.outputs_read)
    }
}

/// A generation for each of some states. A generation is a counter that rises when an apply of the state starts or
/// ends, or a pull request's lock on it is released. States at 0 are left out, so that equal values compare equal.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Generations(BTreeMap<StateKey, u64>);

impl Generations {
    pub fn of(&self, state: &StateKey) -> u64 {
        self.0.get(state).copied().unwrap_or_default()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn set(&mut self, state: &StateKey, generation: u64) {
        self.0.insert(state.clone(), generation);
    }
}

impl FromIterator<(StateKey, u64)> for Generations {
    fn from_iter<I: IntoIterator<Item = (StateKey, u64)>>(generations: I) -> Self {
        Self(generations.into_iter().filter(|(_, generation)| *generation > 0).collect())
    }
}
