//! The things that Terrace does once, such as posting a reply. The summary comment and the checks are not among them,
//! because those are kept current from the report.
//!
//! Actions wait in the outbox as JSON, so a change of shape needs a migration.

use serde::{Deserialize, Serialize};

use crate::{
    common::ids::{CommentId, IssueNumber, LayerName, Oid, RunId},
    layers::MergeMethod,
    owners::Owner,
    policy::{MissingApproval, Row, Stop},
    run::{Counts, Outcome},
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    /// Marks a command as accepted.
    React(CommentId),
    /// Answers a command or a review, in the change's own conversation unless `issue` names an approval issue.
    Reply { to: String, issue: Option<IssueNumber>, reply: Reply },
    /// The one new comment for a batch of applies: the applies that have ended, and the layers that are left.
    Outcome {
        ended: Vec<EndedApply>,
        left: Vec<LayerName>,
        /// The people to mention, because the apply of a merged layer was unsuccessful.
        call: Vec<Owner>,
    },
    /// These layers are merged and cannot go on. Mentions those who can act: each row's missing owners, and `others`.
    Call { rows: Vec<Row>, others: Vec<Owner> },
    /// Mentions the owners of a layer that is applied by `terrace override`.
    Overridden { layer: LayerName, by: String, reason: String, owners: Vec<Owner> },
    /// How `terrace force-unlock` ended.
    ForceUnlocked { layer: LayerName, error: Option<String> },
    /// Requests reviews from these people and teams, among whom the pull request's author never is.
    RequestReviews(Vec<Owner>),
    /// Creates the run's deployment, if there is none yet, and gives it this status.
    Deployment { run: RunId, layer: LayerName, environment: String, commit: Oid, state: DeploymentState },
    /// For the `automerge` rule.
    Merge { head: Oid, method: MergeMethod },
    /// For the webhooks in TERRACE_CONFIG's `notify` whose selectors match the layer.
    Notify { event: Event, layer: LayerName, dir: String, environment: Option<String>, run: RunId },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct EndedApply {
    pub layer: LayerName,
    pub run: RunId,
    /// `Applied`, `Failed`, `Cancelled` or `Interrupted`.
    pub outcome: Outcome,
    pub counts: Counts,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DeploymentState {
    InProgress,
    Success,
    Failure,
    /// Nobody knows how the apply ended, or it never began.
    Error,
}

/// What a `notify` webhook can subscribe to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Event {
    Applied,
    ApplyFailed,
    Interrupted,
    Drift,
}

/// The answer to a command that was refused or changed nothing.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reply {
    Help,
    Mistyped(Mistake),
    NeedsWriteAccess,
    /// GitHub does not say whether the commenter has write access.
    AccessUnknown,
    /// The word selects no layer of this change (or of the repository, for `plan` and `freeze`).
    NoSuchLayer {
        word: String,
        nearest: Vec<String>,
    },
    NoLayers,
    /// No layer deploys from this base branch.
    UntrackedBase(String),
    Closed,
    Stopped(Stop),
    /// `terrace plan` came before the summary named the current head, so its author cannot have vouched for that head.
    HeadNotSeen,
    /// A layer waits with new powers, and this `terrace plan` is no go-ahead for them.
    NoGoAhead(NoGoAhead),
    /// The approval counts for none of these layers.
    NotCounted(Vec<(LayerName, NotCounted)>),
    /// The approval counts, and leaves something open.
    Approved(Receipt),
    /// The comment is nearly this command, and does nothing.
    NearMiss(String),
    /// Nothing was started. Each row says why.
    NothingToApply(Vec<Row>),
    /// The command was delivered after a later comment that says the opposite.
    Overtaken,
    AlreadyDenied,
    /// These layers are being applied, so the command has to wait.
    Applying(Vec<LayerName>),
    /// Another change has taken these layers over.
    Superseded(Vec<LayerName>),
    /// These layers are removed, so only `--destroy` can be planned.
    OnlyDestroy(Vec<LayerName>),
    NothingRunning,
    NothingLocked,
    /// Only the layer's own owners may.
    NotOwner {
        layer: LayerName,
        owners: Vec<Owner>,
    },
    /// `force-unlock` runs only code that was approved, and this layer has none.
    NoApprovedCode(LayerName),
    /// Only these people may. The list is empty if TERRACE_CONFIG names no `emergency` people.
    NotEmergency(Vec<Owner>),
    /// A running process has another TERRACE_CONFIG, in which this person is none of the `emergency` people.
    NotEmergencyEverywhere,
    NeedsOneLayer,
    NeedsReason,
    NothingFrozen,
}

/// What an approval has left open. An edit, such as one to the rules, is listed under the name of its first file.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Receipt {
    pub started: Started,
    pub missing: Vec<(LayerName, Vec<MissingApproval>)>,
    pub not_counted: Vec<(LayerName, NotCounted)>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Started {
    /// As much as that kind of approval ever starts.
    #[default]
    WhatIsReady,
    /// Other text followed the word `approve`.
    Nothing,
}

/// Why a writer's word is no go-ahead for a layer's new powers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum NoGoAhead {
    /// The writer opened the change, or pushed the powers.
    OwnPower,
    /// The summary had not shown the powers yet.
    TooEarly,
    /// No webhook has said who pushed the head.
    PusherUnknown,
}

/// Why a comment that is meant as a command cannot be read as one.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Mistake {
    UnknownCommand {
        word: String,
        nearest: Option<String>,
    },
    UnknownFlag(String),
    MissingAddress(String),
    /// Not a resource address.
    BadAddress(String),
    /// These two flags exclude each other.
    ClashingFlags(String, String),
    UnclosedQuote,
    /// `import`, which other tools run outside any plan.
    Import,
    /// `state rm` or `state mv`, likewise.
    StateCommand,
    /// The command's arguments do not fit; this is its usage.
    Usage(String),
    TooLong {
        limit: usize,
    },
}

/// Why an approval does not count for a layer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum NotCounted {
    /// The approval came before the summary showed the plan.
    TooEarly,
    /// The approver opened the change, or pushed to the layer's inputs.
    OwnChange,
    /// There is no plan to approve: it failed, was used up, or has nothing to do.
    NoPlan,
    CheckFailed,
    /// An author approved before the rule `self_approval` held.
    BeforeSelfApproval,
    /// The approval came before the summary showed this version of an edit, such as one to the rules.
    BeforeEdit,
    /// The approver opened the pull request, or pushed the edit.
    OwnEdit,
}

impl NotCounted {
    /// Whether approving again would help.
    pub(in crate::policy) fn is_too_early(self) -> bool {
        matches!(self, Self::TooEarly | Self::BeforeSelfApproval | Self::BeforeEdit)
    }
}
