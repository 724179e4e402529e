//! What the policy asks a worker to run.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use crate::{
    common::ids::{Digest, LayerName, Oid, RunId},
    layers::{Layer, Mode},
};

/// Code that any worker can reproduce from git.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Source {
    /// A commit of the tracked branch.
    pub base: Oid,
    /// A pull request's head, to be merged into `base`.
    pub head: Option<Oid>,
    /// The commit of the default branch that `.terrace.yml`, and tools' configuration and policies, are read from.
    pub rules: Oid,
}

impl Source {
    pub fn without_head(&self) -> Self {
        Self { head: None, ..self.clone() }
    }

    /// The default branch's own code, under the same rules.
    pub fn default_branch(&self) -> Self {
        Self { base: self.rules.clone(), head: None, rules: self.rules.clone() }
    }

    /// The commit by which people know this code.
    pub fn commit(&self) -> &Oid {
        self.head.as_ref().unwrap_or(&self.base)
    }
}

/// The flags of `terrace plan`, or the layer's `mode` rule.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PlanOptions {
    pub mode: Mode,
    pub targets: Vec<String>,
    pub replace: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Job {
    Plan {
        options: PlanOptions,
        /// The inputs that the change altered, which are all that `fmt` judges. Empty for drift.
        changed: Vec<String>,
    },
    /// Applies the plan that the run `plan` saved.
    Apply { plan: RunId },
    /// Releases the backend's state lock.
    ForceUnlock { lock_id: String },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RunSpec {
    pub layer: LayerName,
    pub dir: String,
    pub environment: Option<String>,
    pub source: Source,
    pub job: Job,
    /// For the plan and the apply that destroy a removed layer: the code that no longer has the layer. `source` is
    /// then the last code that had it. The run is refused if a layer of this code has the same state.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub removed_in: Option<Source>,
    #[serde(default, skip_serializing_if = "GoAheads::is_empty")]
    pub go_aheads: GoAheads,
    /// For a plan: whether the worker is also to plan without the refresh, if the plan turns out to be slow.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub wants_preview: bool,
    /// The layer's `timeout`, which bounds the life of the run's tokens.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub timeout: Option<Duration>,
    /// For an apply: when its window closes. It is not taken from the queue after that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub start_by: Option<DateTime<Utc>>,
}

/// What a run may run, read or reach, besides what the default branch's code could.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct GoAheads {
    /// For each layer, the ids of the powers that have had a go-ahead.
    pub given: BTreeMap<LayerName, BTreeSet<Digest>>,
    /// The run's own layer has the very code that was last applied, which needs no go-ahead.
    pub is_deployed_code: bool,
}

impl GoAheads {
    fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

impl RunSpec {
    pub fn new(layer: &Layer, source: &Source, job: Job) -> Self {
        let (dir, environment) = (layer.dir.clone(), layer.environment.clone());
        let (timeout, layer, source) = (Some(layer.settings.timeout), layer.name.clone(), source.clone());
        Self {
            layer,
            dir,
            environment,
            source,
            job,
            removed_in: None,
            go_aheads: GoAheads::default(),
            wants_preview: false,
            timeout,
            start_by: None,
        }
    }
}

/// Which queued run goes first. Stored as its number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Priority {
    Apply = 0,
    /// A plan that someone is waiting for.
    Wanted = 1,
    Background = 2,
}
