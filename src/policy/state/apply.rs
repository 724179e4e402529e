//! The applies and force-unlocks that a change (a pull request or an issue) has started.
//!
//! They are kept apart from the change's layers, because such a run goes on even if a push takes its layer away.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::Baseline;
use crate::{
    common::ids::{Digest, LayerName, RunId, StateKey},
    policy::{Action, DeploymentState},
    run::{Counts, RunSpec},
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Apply {
    pub run: RunId,
    pub state: StateKey,
    pub spec: RunSpec,
    /// What the applied plan does.
    pub counts: Counts,
    /// What will count as the layer's last applied code if the apply succeeds.
    pub resulting_baseline: ResultingBaseline,
    /// The GitHub environment in which the apply is recorded as a deployment.
    pub deployment: Option<String>,
    pub progress: ApplyProgress,
    #[serde(default)]
    pub handover: Handover,
}

/// The hashes of the objects that an apply imports, and of those imported earlier that it destroys or forgets.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Handover {
    pub imported: BTreeSet<Digest>,
    pub given_up: BTreeSet<Digest>,
}

/// What is live once an apply has succeeded.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ResultingBaseline {
    Full(Baseline),
    /// The apply destroys a removed layer.
    Nothing,
    /// The apply is targeted or refresh-only, so a full plan has to follow.
    Partial,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ApplyProgress {
    /// Queued or running.
    Live,
    Cancelling,
    /// The worker fell silent. The apply is remembered in case its result still arrives.
    Interrupted,
}

impl Apply {
    /// The action that gives the apply's deployment this status, if the layer has a `github_environment`.
    pub fn deployment_status(&self, state: DeploymentState) -> Option<Action> {
        let (environment, commit) = (self.deployment.clone()?, self.spec.source.commit().clone());
        Some(Action::Deployment { run: self.run, layer: self.spec.layer.clone(), environment, commit, state })
    }
}

/// A run of `terrace force-unlock`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ForceUnlock {
    pub run: RunId,
    pub layer: LayerName,
    pub state: StateKey,
}
