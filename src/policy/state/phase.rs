//! How far a change (a pull request or an issue) has got with one layer. `change_layer/` has the transitions between
//! these phases. A phase's `basis` is what its plan took for granted, such as the code and the state.
//!
//! ```text
//! Unplanned ─▶ Planning ─▶ Planned ─▶ Applying ─▶ Applied
//!     Outdated ─▶ │  ├▶ Failed  └▶ Settled  └▶ ApplyUnsuccessful
//!                    └▶ Held
//! ```
//!
//! A push, a go-ahead or `terrace plan` leads back to `Unplanned`, and a plan that expires to `Outdated`.

use serde::{Deserialize, Serialize};

use super::{ChangeKey, Generations, Plan, PlanBasis};
use crate::{
    common::ids::{Oid, RunId},
    policy::Renewal,
    run::{Failure, Outcome, PlanOptions, Priority, Source},
};

/// Wherever a phase has a `renewal`, it says why the layer is planned again, and is None for a first plan.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    /// The code or the flags have had no plan yet, and someone is waiting for one.
    Unplanned {
        renewal: Option<Renewal>,
    },
    /// The last plan no longer holds. The next one may be put off, for example while the layer is locked elsewhere.
    Outdated {
        renewal: Renewal,
    },
    Planning {
        run: PlanRun,
        renewal: Option<Renewal>,
        /// During a scheduled drift plan: the earlier phase, which the drift issue goes on showing.
        shown_meanwhile: Option<Box<Phase>>,
        /// What a plan without the refresh has found. It can be approved, but only `Planned` leads to an apply.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        preview: Option<Box<Plan>>,
    },
    /// Nothing ran, because the code of `source` has new powers that wait for a go-ahead.
    Held {
        basis: PlanBasis,
        source: Source,
    },
    Planned {
        plan: Plan,
        basis: PlanBasis,
        renewal: Option<Renewal>,
    },
    Failed {
        failure: Failure,
        basis: PlanBasis,
    },
    /// Stopped before any apply, by `terrace cancel` or by closing the pull request.
    Cancelled,
    Applying {
        run: RunId,
        basis: PlanBasis,
    },
    Applied {
        basis: PlanBasis,
        warnings: Vec<String>,
    },
    /// The apply failed, or was cancelled or interrupted. Only a person starts over from here.
    ApplyUnsuccessful {
        run: RunId,
        outcome: Outcome,
        basis: PlanBasis,
    },
    /// The code is on the tracked branch and had nothing to do, so the layer is finished without an apply.
    /// `generations` has the apply counters of the layer and its predecessors at that time.
    Settled {
        generations: Generations,
    },
    /// Another change or a later commit has taken the layer over.
    Superseded {
        by: Successor,
    },
}

/// A plan that is queued or running.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PlanRun {
    pub id: RunId,
    pub basis: PlanBasis,
    pub options: PlanOptions,
    pub source: Source,
    pub priority: Priority,
}

/// Who took a layer over from a change on the tracked branch.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Successor {
    /// This change is now to apply the layer, or has locked it.
    Change(ChangeKey),
    /// At this commit the branch has nothing to apply: the code is live or reverted, or no longer deploys from there.
    Commit(Oid),
}

impl Phase {
    /// Whether a plan is due or under way.
    pub fn awaits_plan(&self) -> bool {
        matches!(self, Self::Unplanned { .. } | Self::Outdated { .. } | Self::Planning { .. })
    }

    /// Whether an apply can still follow without anyone starting over.
    pub fn is_before_apply(&self) -> bool {
        self.awaits_plan() || matches!(self, Self::Held { .. } | Self::Planned { .. })
    }

    /// Whether the change has nothing more to do for the layer.
    pub fn is_finished(&self) -> bool {
        matches!(self, Self::Applied { .. } | Self::Settled { .. } | Self::Superseded { .. })
    }

    pub fn is_applying(&self) -> bool {
        matches!(self, Self::Applying { .. })
    }

    pub fn renewal(&self) -> Option<Renewal> {
        match self {
            Self::Unplanned { renewal } | Self::Planning { renewal, .. } | Self::Planned { renewal, .. } => *renewal,
            Self::Outdated { renewal } => Some(*renewal),
            _ => None,
        }
    }

    /// The basis of the plan that this phase is about.
    pub fn basis(&self) -> Option<&PlanBasis> {
        match self {
            Self::Planning { run: PlanRun { basis, .. }, .. }
            | Self::Held { basis, .. }
            | Self::Planned { basis, .. }
            | Self::Failed { basis, .. }
            | Self::Applying { basis, .. }
            | Self::Applied { basis, .. }
            | Self::ApplyUnsuccessful { basis, .. } => Some(basis),
            _ => None,
        }
    }

    pub(super) fn basis_mut(&mut self) -> Option<&mut PlanBasis> {
        match self {
            Self::Planning { run: PlanRun { basis, .. }, .. }
            | Self::Held { basis, .. }
            | Self::Planned { basis, .. }
            | Self::Failed { basis, .. }
            | Self::Applying { basis, .. }
            | Self::Applied { basis, .. }
            | Self::ApplyUnsuccessful { basis, .. } => Some(basis),
            _ => None,
        }
    }
}
