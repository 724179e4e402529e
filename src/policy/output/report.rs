//! What people are to be shown of a change (a pull request, or an issue that Terrace opens). The policy says what is
//! so, and `crate::report` finds the words.
//!
//! Reports are stored as JSON, so a change of shape needs a migration.

use std::{collections::BTreeSet, fmt};

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use crate::{
    common::ids::{Digest, IssueNumber, LayerName, Oid, RunId, StateKey},
    layers::Opening,
    policy::{Blocker, ChangeKey, EditReview, MissingApproval, Stop, StopKind, Successor},
    run::{Failure, Outcome, PlanOptions, PlanSummary, StateLock},
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Report {
    pub stage: Stage,
    /// The base branch, or the tracked branch.
    pub branch: String,
    /// The pull request's head, or the branch's tip.
    pub commit: Oid,
    /// Set while a writer has to vouch for the head: the summary then names `commit`.
    pub head_publication_key: Option<PublicationKey>,
    /// What stands in the way of the whole change.
    pub stop: Option<Stop>,
    pub notes: Vec<Note>,
    /// The edits that need an approval of their own, such as one to the rules.
    #[serde(default)]
    pub edits: Vec<EditReview>,
    /// In the order of applying. With no rows, edits or stop, a summary is updated if one exists, but none is posted.
    pub rows: Vec<Row>,
    /// For `commit` and `queue_commit`. None for an issue, and on a base branch that Terrace leaves alone.
    pub checks: Option<Checks>,
    /// The merge queue's commit for this pull request.
    pub queue_commit: Option<Oid>,
    /// For a change that is no pull request.
    pub issue: Option<Issue>,
    pub automerge: Automerge,
    /// The layers with the rule `public_plans`, whose values a public repository shows to everyone.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub public_plans: BTreeSet<LayerName>,
}

/// What is to become of a merge that waits in the outbox.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Automerge {
    /// The merge is still wanted.
    Asked,
    /// Someone has denied the change since. No row shows that, because all layers are applied by then.
    Denied,
    /// No merge has been asked for since the change last started over, as it does on a new base branch.
    Unasked,
}

impl Report {
    /// Whether a plan is out of date, and stays so until someone shows an interest in the pull request.
    pub fn is_left_out_of_date(&self) -> bool {
        self.rows.iter().any(|row| row.awaits == Some(Awaits::Activity))
    }

    /// For a pull request of which nothing is known but its head.
    pub fn undecided(commit: Oid) -> Self {
        Self {
            stage: Stage::Open,
            branch: String::new(),
            commit,
            head_publication_key: None,
            stop: None,
            notes: Vec::new(),
            edits: Vec::new(),
            rows: Vec::new(),
            checks: Some(Checks { plan: CheckState::InProgress, apply: CheckState::InProgress }),
            queue_commit: None,
            issue: None,
            automerge: Automerge::Asked,
            public_plans: BTreeSet::new(),
        }
    }
}

/// What kind of change this is and, for a pull request, how far it has got.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    Open,
    Merged,
    Closed,
    /// A direct push to a tracked branch.
    Push,
    /// Undoes what this pull request applied and never merged.
    WayBack(IssueNumber),
    Drift,
    /// Brings a layer up to outputs that a change on another branch, or an unmerged one, has changed.
    Outputs,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Issue {
    /// For the title.
    pub layer: LayerName,
    pub state: IssueState,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum IssueState {
    /// Nobody has had to act so far, so no issue is opened.
    Unneeded,
    Open,
    /// The issue is closed, once its last summary and comments are posted.
    Done,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Note {
    /// The pull request changes `.terrace.yml` validly, which takes effect after the merge.
    RulesChangeAfterMerge,
    /// Outputs changed, and so many layers that read them are being planned.
    CheckingReaders(usize),
    /// The pull request changes these files of Terraform code, which no layer reads.
    UnreadCode(Vec<String>),
    /// So many layers of other repositories read outputs that the change alters.
    ReadersElsewhere(usize),
}

/// Names a plan or a head commit that people must have been able to see before they approve it or vouch for it. The
/// publisher records under this key when, by GitHub's clock, a summary first showed the plan or the commit.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct PublicationKey(pub String);

impl PublicationKey {
    /// `first` is the first of a series of plans with the same fingerprint.
    pub fn plan(first: RunId) -> Self {
        Self(format!("plan/{first}"))
    }

    /// `power` is the id of a new power of the layer.
    pub fn power(layer: &LayerName, power: &Digest) -> Self {
        Self(format!("power/{}", Digest::of([layer.as_str(), power])))
    }

    /// Heads are counted, since a force-push can bring back a commit that was published before.
    pub fn head(count: u32) -> Self {
        Self(format!("head/{count}"))
    }

    /// One version of an edit that needs an approval of its own.
    pub fn edit(version: u32) -> Self {
        Self(format!("edit/{version}"))
    }
}

/// One layer in the summary.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Row {
    pub layer: LayerName,
    pub state: StateKey,
    pub status: Status,
    pub why: Why,
    /// The newest run, for a link.
    pub run: Option<RunId>,
    /// The plan to show: the current one, the one being renewed, or the one that was applied.
    pub plan: Option<ShownPlan>,
    /// Why the newest run failed. Also set for a layer that is `waiting` because its plan needs a predecessor's outputs.
    pub failure: Option<Failure>,
    pub blockers: Vec<Blocker>,
    /// What `Blocker::Stopped` stands for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stopped_by: Option<StopKind>,
    pub missing: Vec<MissingApproval>,
    pub approved_by: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub routine: Option<Routine>,
    /// What a layer that is `queued`, `ready`, `waiting` or `applying` is waiting for.
    pub awaits: Option<Awaits>,
    /// Why approvals given to an earlier plan do not cover this one.
    pub renewal: Option<Renewal>,
    /// Set if the status is `superseded`.
    pub superseded_by: Option<Successor>,
    /// Remarks from discovery and warnings from the apply, as plain text.
    pub remarks: Vec<String>,
    /// The `approval_issue` rule's issue for this layer alone.
    pub approval_issue: IssueState,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ShownPlan {
    /// The plan's text is stored with this run.
    pub run: RunId,
    pub publication_key: PublicationKey,
    pub options: PlanOptions,
    /// Whether the plan leaves part of the code unapplied, so a full plan has to follow.
    pub partial: bool,
    /// Whether this was planned without the refresh, while the full plan is still running.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub preview: bool,
    pub summary: PlanSummary,
}

/// What follows for a plan whose every change is routine.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Routine {
    /// It needs no approval, by these entries of the rule.
    By(Vec<String>),
    /// It needs its approvals all the same, since the code also changes something that no plan shows.
    ButForUnseenCode,
}

/// Why a layer is part of a change.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Why {
    /// For the first few changed inputs, the chain from the file to the layer; and how many more there are.
    Inputs {
        chains: Vec<Vec<String>>,
        more: usize,
    },
    /// The layer reads the outputs of this other layer, and they have changed.
    Reads(LayerName),
    /// The layer reads the outputs of a layer in another repository, and they have changed.
    ReadsElsewhere,
    /// `terrace plan` named the layer.
    Named,
    /// The var files, backend config, workspace or variables that feed the plan have changed.
    Settings,
    /// What is live differs from this code, because of an earlier apply.
    Applied,
    Removed,
    Drift,
}

/// What has to happen before a layer's apply starts or goes on.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Awaits {
    /// `terrace apply` or the merge.
    CommentOrMerge,
    Merge,
    /// The merge, because this GitHub environment does not admit the pull request's branch.
    MergeForEnvironment(String),
    /// The end of this GitHub environment's wait timer.
    WaitTimer {
        environment: String,
        until: DateTime<Utc>,
    },
    Window(Opening),
    /// `terrace apply`, once it is merged.
    MergeThenComment,
    /// `terrace apply`.
    Comment,
    /// The layer has `apply: never`, so nothing will start an apply.
    Nothing,
    /// These layers have to be applied first.
    Layers(Vec<LayerName>),
    /// This change is applying the same state, a predecessor, or a layer that reads or is read by this one.
    Apply(ChangeKey),
    /// Another repository is applying a layer whose outputs this one reads.
    ApplyElsewhere,
    /// The plans of these layers, which may import what this one destroys or forgets.
    PlansOfImports(Vec<LayerName>),
    /// GitHub has yet to say who pushed the head.
    Pusher,
    /// A command, a review or a push. The plan is out of date, and is not renewed until then.
    Activity,
    /// The running apply waits for this lock in the backend.
    StateLock(StateLock),
    /// The queued plan or apply waits for a runner of this pool.
    Pool {
        name: String,
        /// What keeps its Kubernetes Job from starting.
        delayed_by: Option<String>,
    },
}

/// Why a layer is planned again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Renewal {
    Pushed,
    BaseMoved,
    SettingsChanged,
    /// The layer's state, a predecessor's, or outputs that the layer reads have changed.
    StateMoved,
    TooOld,
    /// By `terrace plan`.
    Asked,
    /// By the `drift` schedule.
    Drifted,
    /// The full plan has taken the place of a preview that does something else.
    DiffersFromPreview,
}

/// The status word of a layer in the summary.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Queued,
    Planning,
    Waiting,
    NoChanges,
    Failed,
    NeedsApproval,
    Blocked,
    Ready,
    Applying,
    Applied,
    ApplyFailed,
    Interrupted,
    Cancelled,
    Superseded,
}

impl Status {
    /// The status of a layer whose apply ended with this outcome. None if the engine is known to have changed nothing.
    pub(in crate::policy) fn after_apply(outcome: &Outcome) -> Option<Self> {
        match outcome {
            Outcome::Stale | Outcome::Withdrawn => None,
            Outcome::Applied { .. } => Some(Self::Applied),
            Outcome::Cancelled => Some(Self::Cancelled),
            Outcome::Interrupted { .. } => Some(Self::Interrupted),
            Outcome::Failed(_) | Outcome::Planned(_) | Outcome::Held { .. } | Outcome::Unlocked => {
                Some(Self::ApplyFailed)
            }
        }
    }

    pub fn is_running(self) -> bool {
        matches!(self, Self::Queued | Self::Planning | Self::Applying)
    }

    /// Nothing is left to apply.
    pub fn is_done(self) -> bool {
        matches!(self, Self::NoChanges | Self::Applied | Self::Superseded)
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Queued => "queued",
            Self::Planning => "planning",
            Self::Waiting => "waiting",
            Self::NoChanges => "no changes",
            Self::Failed => "failed",
            Self::NeedsApproval => "needs approval",
            Self::Blocked => "blocked",
            Self::Ready => "ready",
            Self::Applying => "applying",
            Self::Applied => "applied",
            Self::ApplyFailed => "apply failed",
            Self::Interrupted => "interrupted",
            Self::Cancelled => "cancelled",
            Self::Superseded => "superseded",
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Checks {
    pub plan: CheckState,
    pub apply: CheckState,
}

/// There is no `neutral` or `skipped`: branch protection takes both for a pass.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CheckState {
    InProgress,
    Success,
    Failure,
    ActionRequired,
    Cancelled,
}
