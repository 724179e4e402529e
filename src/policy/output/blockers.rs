//! Everything that can stand between a plan and its apply. Each value holds what is needed to name the way out.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::{
    common::ids::{IssueNumber, LayerName},
    layers::{GuardMatch, powers::Power},
    owners::Owner,
};

/// A reason why a whole change (a pull request or an issue) cannot go on, as opposed to one of its layers.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stop {
    /// These files conflict with the base branch.
    Conflict(Vec<String>),
    /// The pull request comes from a fork or from someone without write access, and no writer has said `terrace plan`
    /// for its head.
    Untrusted,
    /// `.terrace.yml` on the default branch cannot be read.
    BrokenRules { line: Option<u32>, message: String },
    /// This pull request would break `.terrace.yml`.
    BreaksRules { line: Option<u32>, message: String },
    /// The layers cannot be worked out: a cycle, or a limit.
    Discovery(String),
    /// GitHub or git keeps failing for this change. Terrace goes on trying.
    Unreadable(String),
}

/// A `Stop` without its details, which each row can afford to repeat.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StopKind {
    Conflict,
    Untrusted,
    BrokenRules,
    BreaksRules,
    Discovery,
    Unreadable,
}

impl Stop {
    pub fn kind(&self) -> StopKind {
        match self {
            Self::Conflict(_) => StopKind::Conflict,
            Self::Untrusted => StopKind::Untrusted,
            Self::BrokenRules { .. } => StopKind::BrokenRules,
            Self::BreaksRules { .. } => StopKind::BreaksRules,
            Self::Discovery(_) => StopKind::Discovery,
            Self::Unreadable(_) => StopKind::Unreadable,
        }
    }

    /// A pull request that would break the rules is still planned, by the rules that are in force.
    pub(in crate::policy) fn allows_runs(&self) -> bool {
        matches!(self, Self::BreaksRules { .. })
    }
}

/// A reason, other than a missing approval, why one layer cannot be applied. It gives the layer the status `blocked`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Blocker {
    /// See the change's `Stop`.
    Stopped,
    Draft,
    /// The layer is not even planned until these have had a go-ahead.
    NewPowers(Vec<Power>),
    /// Lifted when that person approves.
    Denied {
        by: String,
    },
    /// Lifted when that person approves, or the review is dismissed.
    ChangesRequested {
        by: String,
    },
    /// Another pull request has begun to apply the layer.
    Locked {
        by: IssueNumber,
    },
    /// A pull request locks all of its layers or none, and another pull request has locked this other layer.
    SiblingLocked {
        layer: LayerName,
        by: IssueNumber,
    },
    Frozen {
        by: String,
        reason: String,
    },
    /// The layer's code is gone and its resources remain, until `terrace plan --destroy`.
    Removed,
    /// From discovery, as plain text that gives the fix: a shared state, no backend.
    Fault(String),
    /// A blocking check has failed on the plan. Unlike the others, this blocker gives the status `failed`.
    CheckFailed,
    /// A guard with `deny`.
    Guard(GuardMatch),
    /// The plan destroys objects that other layers of the change import.
    DestroysImported(Vec<DestroyedImport>),
    /// Resources move from this layer to that one and, directly or not, back. Then neither import can go first.
    MovesBothWays(LayerName),
    NoLinkedIssue,
    OpenThreads(usize),
    /// The names of other checks that have failed or not finished.
    ChecksNotPassed(Vec<String>),
    CostTooHigh {
        increase: f64,
        limit: f64,
        currency: String,
    },
    CostUnknown {
        limit: f64,
    },
    /// A rule or CODEOWNERS names someone whom GitHub does not know.
    NoSuchOwner {
        owner: Owner,
        named_in: ApprovalRule,
    },
    /// A rule or CODEOWNERS names an e-mail address, someone without write access, or a team in which nobody has it.
    CannotApprove {
        owner: Owner,
        named_in: ApprovalRule,
    },
    NoSuchEnvironment(String),
    /// The branch policy of this GitHub environment does not admit the branch that the layer deploys from.
    BranchNotAllowed {
        environment: String,
        branch: String,
    },
    /// The App lacks this permission, which a gate needs.
    MissingPermission(String),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DestroyedImport {
    /// In the layer that would destroy the object.
    pub address: String,
    pub imported_by: LayerName,
}

/// An approval that is still missing.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct MissingApproval {
    pub from: Approver,
    pub rule: ApprovalRule,
    /// Whether `rule` is among the rules from before a merge that also edited them.
    pub earlier: bool,
}

/// The people and teams who could give these approvals, as far as GitHub can mention them.
pub(in crate::policy) fn missing_owners(missing: &[MissingApproval]) -> BTreeSet<Owner> {
    let owners = missing.iter().flat_map(|missing| match &missing.from {
        Approver::OneOf(owners) => owners.as_slice(),
        Approver::Writers(_) => &[],
    });
    owners.filter(|owner| !matches!(owner, Owner::Email(_))).cloned().collect()
}

/// Who can give a missing approval.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Approver {
    OneOf(Vec<Owner>),
    /// So many more people with write access.
    Writers(u32),
}

/// The CODEOWNERS line or the rule that asks for an approval. The audit trail exports these names.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ApprovalRule {
    /// This CODEOWNERS line owns a changed input, such as `path`.
    ChangedInput {
        line: u32,
        path: String,
    },
    /// This CODEOWNERS line owns the layer itself, by way of `path`.
    LayerOwner {
        line: u32,
        path: String,
    },
    /// The `approvals` rule, or its default of one.
    Approvals(u32),
    /// The `approvers` rule.
    Approvers,
    Guard(GuardMatch),
    /// The required reviewers of this GitHub environment.
    Environment(String),
    /// A destroy plan needs an `approve` that names the layer in full or by plan id, from one of the layer's own owners.
    Destroy,
    /// Terrace itself proposes to mend drift, to undo an unmerged apply, or to follow changed outputs. Nobody has asked
    /// for these, so they always need an `approve`.
    Unasked,
    /// The settings that feed the plan have changed. They take effect only with their merge, so nobody has seen the plan
    /// before it.
    NewSettings,
    /// An edit such as one to the rules needs a writer who is not among its authors.
    SecondPerson,
}
