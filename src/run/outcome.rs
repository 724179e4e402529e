//! How a run ends.

use serde::{Deserialize, Serialize};

use super::{CheckResult, PlanSummary};
use crate::layers::powers::Power;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Outcome {
    Planned(PlanSummary),
    /// Nothing of the layer ran, because its plan has these new powers, which wait for a go-ahead.
    Held {
        powers: Vec<Power>,
    },
    Applied {
        /// Such as a failed `after_apply` command.
        warnings: Vec<String>,
    },
    Unlocked,
    Failed(Failure),
    /// The engine refused the saved plan because the state has moved on, and changed nothing.
    Stale,
    /// Stopped on request while it was at work.
    Cancelled,
    /// Stopped before it could change anything: in the queue, or while an apply waited for the state lock.
    Withdrawn,
    /// The worker or runner stopped answering during an apply. The true outcome replaces this one if it ever arrives.
    Interrupted {
        /// What happened to the process, if that is known, as it is for a Kubernetes pod.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        cause: Option<String>,
    },
}

impl Outcome {
    /// The outcome of a run in which the engine made a plan.
    pub fn of_plan(summary: PlanSummary) -> Self {
        match Failure::of_checks(&summary) {
            None => Self::Planned(summary),
            Some(failure) => {
                Self::Failed(Failure { plan: (!summary.counts.is_empty()).then(|| summary.into()), ..failure })
            }
        }
    }

    /// The plan that the run has saved, even if a check has failed.
    pub fn plan(&self) -> Option<&PlanSummary> {
        match self {
            Self::Planned(summary) => Some(summary),
            Self::Failed(failure) => failure.plan.as_deref(),
            _ => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Failure {
    pub cause: Cause,
    /// The engine's or the tool's own words, masked and cut to a size that a comment can hold.
    pub message: String,
    pub checks: Vec<CheckResult>,
    /// The plan, if it has changes and only a check has failed. It is saved, because `terrace override` can apply it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub plan: Option<Box<PlanSummary>>,
}

impl Failure {
    /// Starts the paragraph that lists what the network rules refused, which goes before the rest of a message.
    pub const REFUSALS: &str = "Terrace refused this run:";

    pub fn new(cause: Cause, message: impl Into<String>) -> Self {
        Self { cause, message: message.into(), checks: Vec::new(), plan: None }
    }

    /// The failure of the plan's blocking checks. None if they all passed.
    pub fn of_checks(summary: &PlanSummary) -> Option<Self> {
        let objections: Vec<_> = summary.checks.iter().filter_map(CheckResult::objection).collect();
        let failure = || Self { checks: summary.checks.clone(), ..Self::new(Cause::Check, objections.join("\n")) };
        (!objections.is_empty()).then(failure)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    /// The run could not be prepared: checkout, engine version, hooks or `init`.
    Setup,
    /// The code does not pass `validate`.
    Invalid,
    /// The code is valid and the engine failed on it, which a predecessor's apply may cure.
    Engine,
    /// A blocking check found something, or could not run.
    Check,
    Timeout,
    /// The plan was stopped at `TERRACE_PLAN_MAX_MEMORY`.
    MemoryLimit,
    /// The plan was stopped at `TERRACE_PLAN_MAX_PROCESSES`.
    ProcessLimit,
    /// The plan was stopped at `TERRACE_PLAN_MAX_DISK`.
    DiskLimit,
    /// A signal ended the apply before it could save its state or release its lock.
    Killed,
    /// The backend refused the new state, which is now the layer's newest backup.
    StateNotStored,
    /// Someone else held the state lock for as long as the apply could wait, so nothing was changed.
    StateLocked,
}

/// A lock on a state in its backend, as the engine describes it. Whoever took the lock chose these words.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StateLock {
    /// None, like `holder`, if the backend does not say.
    pub id: Option<String>,
    /// `user@host`
    pub holder: Option<String>,
}
