//! The entries of the audit trail. Their JSON is exported: add fields with a default, and rename none.

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use crate::{
    common::ids::{CommentId, Digest, LayerName, Oid, Person, RunId},
    layers::powers::{Place, PowerKind},
    policy::{ApprovalRule, EditKind, LockEnd, RequestKind},
    run::{Counts, PlanOptions},
};

#[derive(Clone, Debug, PartialEq)]
pub struct Audit {
    pub actor: Option<Person>,
    pub layer: Option<LayerName>,
    pub run: Option<RunId>,
    pub event: AuditEvent,
}

impl Audit {
    /// An entry for something that Terrace did by itself, and that concerns the change as a whole.
    pub(in crate::policy) fn new(event: AuditEvent) -> Self {
        Self { actor: None, layer: None, run: None, event }
    }

    pub(in crate::policy) fn by(self, actor: &Person) -> Self {
        Self { actor: Some(actor.clone()), ..self }
    }

    pub(in crate::policy) fn for_layer(self, layer: &LayerName) -> Self {
        Self { layer: Some(layer.clone()), ..self }
    }

    pub(in crate::policy) fn for_run(self, run: RunId) -> Self {
        Self { run: Some(run), ..self }
    }
}

/// The variant's name is stored in the column `event`, and its fields in the column `details`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "event", content = "details", rename_all = "snake_case")]
pub enum AuditEvent {
    /// `layers` are those for which the approval counted when it was given.
    Approved {
        by_means_of: ApprovalSource,
        layers: Vec<LayerName>,
    },
    /// An approval that counted for an edit which is no layer's code, such as one to the rules.
    EditApproved {
        by_means_of: ApprovalSource,
        kind: EditKind,
        files: Vec<String>,
    },
    Denied {
        layers: Vec<LayerName>,
    },
    PlanRequested {
        layers: Vec<LayerName>,
        options: PlanOptions,
    },
    /// The entry's layer may be planned with these new powers.
    GoAheadGiven {
        by_means_of: ApprovalSource,
        commit: Oid,
        powers: Vec<AllowedPower>,
    },
    ApplyRequested {
        layers: Vec<LayerName>,
    },
    Cancelled {
        layers: Vec<LayerName>,
    },
    Planned {
        commit: Oid,
        plan_id: String,
        counts: Counts,
    },
    ApplyStarted {
        plan_run: RunId,
        plan_id: String,
        fingerprint: Digest,
        /// The pull request's head, or the branch's tip.
        commit: Oid,
        /// The tip of the branch when the plan was made.
        base: Oid,
        request: RequestKind,
        approvals: Vec<Approval>,
        /// The entries of the rule `routine` that spared the plan its approvals.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        routine: Vec<String>,
    },
    /// `result` is a status word, or `not applied` if the engine never began.
    ApplyEnded {
        result: String,
    },
    Locked {},
    Unlocked {
        end: LockEnd,
    },
    UnlockRequested {
        layers: Vec<LayerName>,
    },
    ForceUnlockRequested {
        lock_id: String,
    },
    Overridden {
        reason: String,
    },
    Frozen {
        layers: Vec<LayerName>,
        reason: String,
    },
    Unfrozen {
        layers: Vec<LayerName>,
    },
}

/// Something that a plan could newly run, read or reach, as the summary showed it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AllowedPower {
    pub kind: PowerKind,
    pub what: String,
    #[serde(flatten)]
    pub place: Place,
}

/// An approval that counted for an apply.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Approval {
    pub by: Person,
    pub at: DateTime<Utc>,
    pub by_means_of: ApprovalSource,
    /// The CODEOWNERS lines and rules that the approval satisfies.
    pub satisfies: Vec<ApprovalRule>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ApprovalSource {
    Comment(Option<CommentId>),
    Review(i64),
    Merge,
}
