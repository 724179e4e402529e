//! What is kept of a plan besides its text and its file.

use serde::{Deserialize, Serialize};

use super::{CheckResult, PlanChanges};
use crate::common::ids::Digest;

/// What a plan would do, without any attribute's value. The plan's text is stored separately.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PlanSummary {
    /// A keyed hash that is equal for two plans that would do the same.
    pub fingerprint: Digest,
    pub counts: Counts,
    /// The addresses of the resources that would be destroyed or replaced.
    pub losses: Vec<Loss>,
    /// Whether the plan read a token that expires within minutes, such as `aws_eks_cluster_auth`.
    pub holds_expiring_token: bool,
    /// `tofu 1.11.5`
    pub engine: String,
    pub checks: Vec<CheckResult>,
    /// None if `infracost` is not among the checks.
    pub cost: Option<Cost>,
    #[serde(default)]
    pub cautions: Vec<Caution>,
    /// None in a report, which has no use for them, and for a plan that was stored without them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub changes: Option<PlanChanges>,
}

impl PlanSummary {
    /// The eight hex digits by which people name the plan.
    pub fn id(&self) -> &str {
        self.fingerprint.get(..8).unwrap_or(&self.fingerprint)
    }
}

/// What a reviewer should know before approving, and cannot see in the plan's text.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Caution {
    /// The state holds nothing. That is right for a new layer, and also how a slip in a backend's key looks.
    EmptyState,
    /// These resources were changed or deleted outside the engine, and the plan undoes that.
    UndoesDrift { addresses: Vec<String> },
    /// The plan keeps the token that a data source of this type fetched, and the apply has other credentials.
    KeepsPlanToken { data_source: String, ephemeral_resource: Option<String> },
    /// The plan keeps its own value of this input variable, and the apply's credentials have another.
    KeepsPlanVariable { name: String },
    /// The plan does not keep this ephemeral variable, and only the plan's credentials set it.
    ApplyLacksVariable { name: String },
}

/// A replacement counts in both `add` and `destroy`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counts {
    pub add: u32,
    pub change: u32,
    pub destroy: u32,
    pub import: u32,
    pub moved: u32,
    pub forget: u32,
    /// Data sources that can only be read during the apply.
    pub read: u32,
    /// Resources whose record a refresh-only plan would update.
    pub refresh: u32,
    pub outputs: u32,
}

impl Counts {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Loss {
    pub address: String,
    pub kind: LossKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LossKind {
    Destroyed,
    Replaced,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Cost {
    Monthly { difference: f64, currency: String },
    Unknown { why: String },
}
