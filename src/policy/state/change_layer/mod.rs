//! What is remembered about one layer within one change (a pull request or an issue): why it is there, its code, how
//! far it has got (its phase), and whether its apply is requested.
//!
//! This file has the layer and the questions that can be put to it. Every transition of its [`Phase`] is in
//! `planning.rs`, `applying.rs` or `following.rs`.

mod applying;
mod following;
mod go_ahead;
mod planning;

use std::collections::BTreeSet;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

pub use self::applying::ApplyEnd;
use self::go_ahead::Powers;
use super::{Phase, Plan, Request, RequestKind};
use crate::{
    common::ids::{Digest, LayerName, RunId, StateKey},
    policy::Why,
    run::PlanOptions,
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ChangeLayer {
    state: StateKey,
    joined: Joined,
    code: CodeVersion,
    /// The flags of the last `terrace plan`.
    flags: PlanOptions,
    phase: Phase,
    /// The newest plan that succeeded, once the phase is no longer `Planned`.
    earlier_plan: Option<EarlierPlan>,
    request: Option<Request>,
    #[serde(default)]
    self_approval: SelfApproval,
    history: History,
    #[serde(default, skip_serializing_if = "Powers::is_empty")]
    powers: Powers,
}

/// Since when the rule `self_approval` has held for the layer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SelfApproval {
    Off,
    Since(DateTime<Utc>),
    /// The change has never seen the layer without the rule.
    #[default]
    Always,
}

impl SelfApproval {
    pub fn held_at(self, time: DateTime<Utc>) -> bool {
        match self {
            Self::Off => false,
            Self::Since(since) => since <= time,
            Self::Always => true,
        }
    }
}

/// Why the layer is part of the change.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Joined {
    /// The change alters the layer's inputs, or is about the layer in the first place, like drift.
    Affected,
    /// `terrace plan` named the layer.
    Named,
    /// The layer depends on the layer `of`, which has been applied since.
    Reader {
        /// None for a layer of another repository, whose name is not for this one to know.
        of: Option<LayerName>,
        /// A speculative reader is planned but not shown, and leaves again if its plan has nothing to do.
        speculative: bool,
    },
}

/// The code that the change has for the layer.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CodeVersion {
    /// The hash of the layer's inputs.
    pub inputs: Digest,
    /// The hash of those inputs that the pull request itself changes. A base branch that moves leaves this one alone.
    pub own_part: Digest,
    /// When the layer joined the change, or a push last altered it.
    pub altered_at: DateTime<Utc>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum EarlierPlan {
    /// The plan's approvals carry over to the next plan, if that has the same fingerprint.
    Open(Plan),
    /// An apply has used up the plan and its approvals. The plan is kept only to be shown.
    Used(Plan),
}

/// What outlasts the phases.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct History {
    /// The newest run, for the summary's link.
    last_run: Option<RunId>,
    /// Stored because the layer no longer differs from its baseline once it is applied.
    why_planned: Option<Why>,
    /// The hash of the inputs that this change last applied in full.
    applied_inputs: Option<Digest>,
    /// How often the change has had to take the layer up again after finishing with it.
    reopenings: u8,
    /// The hashes of the objects that this change's applies of the layer set out to import. No later plan lists them.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    imported_objects: BTreeSet<Digest>,
}

impl ChangeLayer {
    pub fn new(
        state: StateKey,
        joined: Joined,
        code: CodeVersion,
        flags: PlanOptions,
        request: Option<Request>,
    ) -> Self {
        let phase = Phase::Unplanned { renewal: None };
        Self {
            state,
            joined,
            code,
            flags,
            phase,
            earlier_plan: None,
            request,
            self_approval: SelfApproval::default(),
            history: History::default(),
            powers: Powers::default(),
        }
    }

    pub fn state(&self) -> &StateKey {
        &self.state
    }

    pub fn joined(&self) -> &Joined {
        &self.joined
    }

    pub fn is_speculative(&self) -> bool {
        matches!(self.joined, Joined::Reader { speculative: true, .. })
    }

    pub fn code(&self) -> &CodeVersion {
        &self.code
    }

    pub fn flags(&self) -> &PlanOptions {
        &self.flags
    }

    pub fn phase(&self) -> &Phase {
        &self.phase
    }

    /// The newest plan that succeeded, even if it has expired or been applied.
    pub fn last_plan(&self) -> Option<&Plan> {
        match &self.earlier_plan {
            Some(EarlierPlan::Used(plan)) => Some(plan),
            _ => self.open_plan(),
        }
    }

    /// The plan, or the preview, that approvals can be given to.
    pub fn open_plan(&self) -> Option<&Plan> {
        match (&self.phase, &self.earlier_plan) {
            (Phase::Planning { preview: Some(preview), .. }, _) => Some(preview),
            (Phase::Planned { plan, .. }, _) | (_, Some(EarlierPlan::Open(plan))) => Some(plan),
            _ => None,
        }
    }

    pub fn shows_preview(&self) -> bool {
        matches!(self.phase, Phase::Planning { preview: Some(_), .. })
    }

    pub fn has_nothing_to_do(&self) -> bool {
        matches!(&self.phase, Phase::Planned { plan, .. } if !plan.has_changes())
    }

    pub fn request(&self) -> Option<&Request> {
        self.request.as_ref()
    }

    pub fn has_request(&self, kind: RequestKind) -> bool {
        self.request.as_ref().is_some_and(|request| request.kind == kind)
    }

    pub fn self_approval(&self) -> SelfApproval {
        self.self_approval
    }

    pub fn last_run(&self) -> Option<RunId> {
        self.history.last_run
    }

    pub fn why_planned(&self) -> Option<&Why> {
        self.history.why_planned.as_ref()
    }

    pub fn imported_objects(&self) -> &BTreeSet<Digest> {
        &self.history.imported_objects
    }

    /// Whether this change has applied the layer's present code in full.
    pub fn has_applied_its_code(&self) -> bool {
        self.history.applied_inputs.as_ref() == Some(&self.code.inputs)
    }

    /// Every transition goes through here, so that a plan outlasts the phase that held it, and a request that was made
    /// for a preview does not outlast a run that gave no plan.
    fn enter(&mut self, phase: Phase) {
        if self.shows_preview() && !matches!(phase, Phase::Planned { .. }) && !self.has_request(RequestKind::Merge) {
            self.request = None;
        }
        if matches!(phase, Phase::Planned { .. } | Phase::Failed { .. }) {
            self.powers.stop_awaiting();
        }
        if let Phase::Planned { plan, .. } = std::mem::replace(&mut self.phase, phase) {
            self.earlier_plan = Some(EarlierPlan::Open(plan));
        }
    }
}
