//! The stored record of one layer's Terraform state, which all changes (pull requests and issues) share: what is
//! deployed, what the branch that the layer deploys from has, and which change may apply it. The baseline is the code
//! that was last applied in full.
//!
//! This file has the record and the questions that can be put to it. The transitions are in `applying.rs`, for what
//! changes do, and in `following.rs`, for what the tracked branch does.

mod applying;
mod following;

use std::collections::BTreeSet;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use super::{Baseline, ChangeKey};
use crate::{
    common::ids::{Digest, IssueNumber, LayerName, Oid, RunId, StateKey, UserId},
    layers::{Inputs, Layer, Schedule, Selector},
    policy::gates::{Conditions, RequiredApprovals},
    run::{RunSpec, Source},
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LayerRecord {
    name: LayerName,
    environment: Option<String>,
    /// The layers that have to be applied before this one.
    after: Vec<LayerName>,
    /// The tracked branch.
    branch: String,
    presence: Presence,
    live: Live,
    outputs: Outputs,
    /// Rises when an apply starts or ends, and when a lock is released. A plan made at another value is outdated.
    generation: u64,
    /// Rises when a commit changes the settings that feed the layer's plan, such as its var files.
    #[serde(default)]
    settings_version: u64,
    lock: Option<Lock>,
    /// The change whose apply or force-unlock is queued or running.
    busy: Option<ChangeKey>,
    /// The one change that is to bring the layer up to its tracked branch, and to the outputs that it reads.
    pending: Option<ChangeKey>,
    unapplied: UnappliedChanges,
    last_apply: Option<LastApply>,
    drift: Drift,
    /// The hashes of the objects that the layer has imported and still has. No other layer may destroy them.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    imported_objects: BTreeSet<Digest>,
    /// The states whose imports the pending change waits for, though later changes have taken those over.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    awaited_importers: BTreeSet<StateKey>,
}

/// Whether the tracked branch has the layer. `last_code` is where the layer was last seen, for its destroy plan.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Presence {
    OnBranch(Tip),
    /// The layer is removed, or so far exists only in a pull request.
    Absent {
        last_code: Option<Source>,
    },
    /// Terrace no longer looks after the state: its layer is ignored, or now has another state.
    Retired {
        last_code: Option<Source>,
    },
}

/// The layer at the tip of its tracked branch.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Tip {
    /// The hash of the layer's inputs.
    pub inputs: Digest,
    /// The states whose outputs the layer reads.
    pub reads: BTreeSet<StateKey>,
    pub handling: Handling,
}

/// What Terrace can do with the layer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Handling {
    /// Terrace plans and applies the layer.
    Applied,
    /// The rule `apply: never` has the layer planned only.
    PlanOnly,
    /// The layer has no backend, or shares its state with another layer.
    WithoutOwnState,
}

/// What is deployed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Live {
    Nothing,
    Baseline(Baseline),
    /// An apply failed, was partial, or has to be undone, so what is deployed cannot be told from the last baseline.
    Uncertain(Option<Baseline>),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Outputs {
    /// Rises when an apply changes the state's outputs.
    version: u64,
    /// None if the pull request that last changed the outputs has let go of the layer without being merged.
    changed_by: Option<OutputsOwner>,
}

/// The change that last changed a state's outputs, and so takes in the stale readers on its branch.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct OutputsOwner {
    pub change: ChangeKey,
    pub branch: String,
}

/// What is known about the difference between the tracked branch and what is deployed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct UnappliedChanges {
    /// The commit that last altered the layer's inputs on the tracked branch.
    last_commit: Option<Oid>,
    /// Whoever wrote code that is on the branch and not applied. They cannot approve its apply.
    authors: BTreeSet<UserId>,
    /// What earlier rules, or the layer's earlier name, asked for code that is not applied yet.
    earlier_approvals: Vec<RequiredApprovals>,
    /// What the rules asked for when the code reached the branch. The request that this made goes by them.
    #[serde(default)]
    conditions: Option<Conditions>,
    /// The pull request that applied the layer and let go of it without a merge, until its work has been undone.
    abandoned_by: Option<IssueNumber>,
    /// The rules took the layer away from Terrace, or from this branch, while it had unapplied code. That code is not
    /// pending for now, and does not pass for live either.
    suspended: bool,
}

impl UnappliedChanges {
    /// The code is live or reverted, so it has no authors to bar and no approvals to wait for.
    fn clear_demands(&mut self) {
        (self.authors, self.earlier_approvals, self.conditions) = Default::default();
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Drift {
    /// The change that makes the layer's drift plans.
    change: Option<ChangeKey>,
    /// The `drift` rule, and when it next falls due.
    next: Option<(Schedule, DateTime<Utc>)>,
    /// Rises each time that a drift plan is due.
    round: u64,
}

/// Keeps a layer for the pull request that has begun to apply it. This is not the backend's lock on the state.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lock {
    pub holder: IssueNumber,
    /// Whether the holder has changed the layer's state.
    pub applied: bool,
    /// Set if the lock is to be released as soon as no apply is running.
    pub ending: Option<LockEnd>,
}

/// Why a lock ends. `Unmerged` covers every reason but the merge, such as closing or `terrace unlock`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LockEnd {
    Merged,
    Unmerged,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LastApply {
    pub run: RunId,
    pub change: ChangeKey,
    /// This code was approved, so `terrace force-unlock` may run it.
    pub spec: RunSpec,
    pub at: DateTime<Utc>,
}

impl LayerRecord {
    pub(super) fn new(layer: &Layer, branch: &str) -> Self {
        Self {
            name: layer.name.clone(),
            environment: layer.environment.clone(),
            after: layer.after.clone(),
            branch: branch.to_owned(),
            presence: Presence::Absent { last_code: None },
            live: Live::Nothing,
            outputs: Outputs::default(),
            generation: 0,
            settings_version: 0,
            lock: None,
            busy: None,
            pending: None,
            unapplied: UnappliedChanges::default(),
            last_apply: None,
            drift: Drift::default(),
            imported_objects: BTreeSet::new(),
            awaited_importers: BTreeSet::new(),
        }
    }

    pub fn name(&self) -> &LayerName {
        &self.name
    }

    pub fn environment(&self) -> Option<&str> {
        self.environment.as_deref()
    }

    pub fn after(&self) -> &[LayerName] {
        &self.after
    }

    pub fn branch(&self) -> &str {
        &self.branch
    }

    /// Guesses the layer's folder from its name, for when its code is not at hand. The guess is wrong for a layer that
    /// `.terrace.yml` gives a name of its own.
    pub(in crate::policy) fn dir_from_name(&self) -> &str {
        self.name.rsplit_once(':').map_or(&self.name, |(dir, _)| dir)
    }

    pub fn is_selected_by(&self, selector: &Selector) -> bool {
        selector.matches_parts(&self.name, self.dir_from_name(), self.environment())
    }

    pub(in crate::policy) fn tip(&self) -> Option<&Tip> {
        match &self.presence {
            Presence::OnBranch(tip) => Some(tip),
            Presence::Absent { .. } | Presence::Retired { .. } => None,
        }
    }

    /// Where a layer that is not on its branch was last seen.
    pub fn last_code(&self) -> Option<&Source> {
        match &self.presence {
            Presence::OnBranch(_) => None,
            Presence::Absent { last_code } | Presence::Retired { last_code } => last_code.as_ref(),
        }
    }

    fn is_retired(&self) -> bool {
        matches!(self.presence, Presence::Retired { .. })
    }

    /// Whether the layer has any code or infrastructure that Terrace looks after.
    pub fn exists(&self) -> bool {
        !self.is_retired() && (self.tip().is_some() || self.is_deployed() || self.lock.is_some())
    }

    pub(in crate::policy) fn is_deployed(&self) -> bool {
        self.live != Live::Nothing
    }

    pub(in crate::policy) fn baseline(&self) -> Option<&Baseline> {
        match &self.live {
            Live::Nothing => None,
            Live::Baseline(baseline) => Some(baseline),
            Live::Uncertain(baseline) => baseline.as_ref(),
        }
    }

    fn baseline_mut(&mut self) -> Option<&mut Baseline> {
        match &mut self.live {
            Live::Nothing => None,
            Live::Baseline(baseline) => Some(baseline),
            Live::Uncertain(baseline) => baseline.as_mut(),
        }
    }

    pub fn baseline_inputs(&self) -> Option<&Inputs> {
        self.baseline().map(Baseline::inputs)
    }

    /// Whether what is deployed may differ from the code on the tracked branch, so that a pending change is needed.
    pub fn differs(&self) -> bool {
        let other_code = self.tip().map(|tip| &tip.inputs) != self.baseline().map(Baseline::digest);
        let other_settings = self.tip().is_some() && self.has_new_settings();
        let uncertain = matches!(self.live, Live::Uncertain(_));
        !self.is_retired() && !self.unapplied.suspended && (uncertain || other_code || other_settings)
    }

    /// Whether the settings that feed the layer's plan have changed since it was last applied.
    pub fn has_new_settings(&self) -> bool {
        self.baseline().map_or(0, Baseline::settings_version) < self.settings_version
    }

    pub(in crate::policy) fn settings_version(&self) -> u64 {
        self.settings_version
    }

    /// Like `differs`, but also true during an apply, whose result may come to differ from the branch.
    pub(in crate::policy) fn may_differ(&self) -> bool {
        self.differs() || self.busy.is_some()
    }

    /// Like `differs`, but also true while the rules keep Terrace from applying the difference.
    pub(in crate::policy) fn has_unapplied_changes(&self) -> bool {
        self.differs() || self.unapplied.suspended
    }

    pub fn may_have_unapplied_changes(&self) -> bool {
        self.has_unapplied_changes() || self.busy.is_some()
    }

    pub(in crate::policy) fn is_suspended(&self) -> bool {
        self.unapplied.suspended
    }

    pub(in crate::policy) fn last_commit(&self) -> Option<&Oid> {
        self.unapplied.last_commit.as_ref()
    }

    pub(in crate::policy) fn unapplied_authors(&self) -> &BTreeSet<UserId> {
        &self.unapplied.authors
    }

    pub(in crate::policy) fn earlier_approvals(&self) -> &[RequiredApprovals] {
        &self.unapplied.earlier_approvals
    }

    pub(in crate::policy) fn conditions_at_merge(&self) -> Option<&Conditions> {
        self.unapplied.conditions.as_ref()
    }

    pub(in crate::policy) fn abandoned_by(&self) -> Option<IssueNumber> {
        self.unapplied.abandoned_by
    }

    pub(in crate::policy) fn outputs_version(&self) -> u64 {
        self.outputs.version
    }

    pub(in crate::policy) fn outputs_owner(&self) -> Option<&OutputsOwner> {
        self.outputs.changed_by.as_ref()
    }

    pub(in crate::policy) fn generation(&self) -> u64 {
        self.generation
    }

    pub(in crate::policy) fn imported_objects(&self) -> &BTreeSet<Digest> {
        &self.imported_objects
    }

    pub(in crate::policy) fn awaited_importers(&self) -> &BTreeSet<StateKey> {
        &self.awaited_importers
    }

    pub(in crate::policy) fn await_importers(&mut self, states: BTreeSet<StateKey>) {
        self.awaited_importers = states;
    }

    pub fn lock(&self) -> Option<Lock> {
        self.lock
    }

    pub fn busy(&self) -> Option<ChangeKey> {
        self.busy
    }

    pub fn pending(&self) -> Option<ChangeKey> {
        self.pending
    }

    pub fn last_apply(&self) -> Option<&LastApply> {
        self.last_apply.as_ref()
    }

    pub fn drift_change(&self) -> Option<ChangeKey> {
        self.drift.change
    }

    pub(in crate::policy) fn drift_round(&self) -> u64 {
        self.drift.round
    }

    pub(in crate::policy) fn next_drift(&self) -> Option<DateTime<Utc>> {
        self.drift.next.as_ref().map(|(_, due)| *due)
    }

    /// The change that plans and applies the tracked branch's code for the layer: the pending one, or else drift's.
    pub(in crate::policy) fn responsible_change(&self) -> Option<ChangeKey> {
        self.pending.or(self.drift.change.filter(|_| !self.differs()))
    }

    /// Records what is deployed now. None is for a layer of which nothing is deployed.
    pub(in crate::policy) fn set_baseline(&mut self, baseline: Option<Baseline>) {
        self.live = baseline.map_or(Live::Nothing, Live::Baseline);
        // Code that reached the branch during the apply still has its authors, and still needs its approvals.
        if !self.has_unapplied_changes() {
            self.unapplied.clear_demands();
        }
    }

    fn mark_uncertain(&mut self) {
        self.live = Live::Uncertain(self.baseline().cloned());
    }
}
