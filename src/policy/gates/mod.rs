//! Works out a layer's gate: all the blockers and missing approvals that stand between the layer and its apply. They
//! are found at once, so that people can clear them in one go.

mod approvals;
pub mod clearance;
mod conditions;
pub mod environment;
pub mod go_ahead;
pub mod handover;
mod locks;
mod opinions;
pub mod order;
pub mod plan_rules;
mod required;
mod requirements;
pub mod self_approval;
mod tally;
pub mod teams;

use chrono::{DateTime, Utc};

pub use self::{
    approvals::{authors_of_files, changed_inputs, pull_authors, why_not_counted},
    conditions::{Conditions, request_meets_its_conditions},
    locks::needs_lock,
    opinions::{Subject, standing_opinions, tally},
    required::{ChangedInputs, FormerRules, RequiredApprovals, layer_owners, owner_groups},
};
use super::{
    Approval, Blocker, MissingApproval, RequestKind, Stage,
    view::{LayerView, View},
};
use crate::layers::Mode;

/// The verdict of all gates on one layer.
#[derive(Default)]
pub struct Gate {
    pub blockers: Vec<Blocker>,
    pub missing: Vec<MissingApproval>,
    /// The approvals that count.
    pub approvals: Vec<Approval>,
}

impl Gate {
    /// The gate as it is now, with every approval and denial so far.
    pub fn of(view: View, layer: LayerView) -> Self {
        Self::as_of(view, layer, DateTime::<Utc>::MAX_UTC)
    }

    /// The gate that the layer's requested apply has to pass. A request by `terrace override` skips part of it.
    pub fn for_request(view: View, layer: LayerView) -> Self {
        match layer.progress.has_request(RequestKind::Override) {
            true => Self::for_override(view, layer),
            false => Self::of(view, layer),
        }
    }

    /// The gate without what `terrace override` sets aside: missing approvals, denials, guards, freezes and failed
    /// checks.
    pub fn for_override(view: View, layer: LayerView) -> Self {
        use Blocker::{CannotApprove, ChangesRequested, CheckFailed, Denied, Frozen, Guard, NoSuchOwner};
        let mut gate = Self::of(view, layer);
        gate.missing.clear();
        gate.blockers.retain(|blocker| {
            let is_about_people =
                matches!(blocker, Denied { .. } | ChangesRequested { .. } | NoSuchOwner { .. } | CannotApprove { .. });
            !is_about_people && !matches!(blocker, Frozen { .. } | CheckFailed | Guard(_))
        });
        // An override applies before the merge under any rule, and so takes locks as `apply: approval` does.
        locks::sibling_lock_in_the_way(view, layer).into_iter().for_each(|blocker| gate.block(blocker));
        gate
    }

    /// The gate without the approvals and denials that were given after `time`.
    pub fn as_of(view: View, layer: LayerView, time: DateTime<Utc>) -> Self {
        // A stop, such as a merge conflict, holds up the whole pull request, so there is nothing more to find out.
        if view.scope.stop().is_some() {
            return Self::blocked_by(vec![Blocker::Stopped]);
        }
        let mut gate = Self::blocked_by(go_ahead::blocker(layer).into_iter().chain(failed_check(layer)).collect());
        if layer.code.is_plan_only() {
            return gate;
        }
        let is_draft = view.stage == Stage::Open && view.facts.pull.as_ref().is_some_and(|pull| pull.draft);
        gate.blockers.extend(is_draft.then_some(Blocker::Draft));
        gate.blockers.extend(faults(layer));
        gate.blockers.extend(view.facts.code.owners.refusal.clone().map(Blocker::Fault));
        gate.blockers.extend((layer.code.removed && !can_be_planned(layer)).then_some(Blocker::Removed));
        gate.blockers.extend(locks::lock_in_the_way(view, layer));
        for freeze in &view.ledger.repo.freezes {
            if layer.code.current_and_former().any(|named| freeze.covers(named)) {
                gate.block(Blocker::Frozen { by: freeze.by.clone(), reason: freeze.reason.clone() });
            }
        }
        gate.blockers.extend(environment::blockers(view, layer));
        gate.blockers.extend(requirements::unmet(view, layer));
        gate.blockers.extend(requirements::exceeds_cost_limit(layer));
        gate.blockers.extend(handover::blockers(view, layer));
        approvals::weigh(view, layer, time, gate)
    }

    pub fn blocked_by(blockers: Vec<Blocker>) -> Self {
        Self { blockers, ..Self::default() }
    }

    pub fn is_open(&self) -> bool {
        self.blockers.is_empty() && self.missing.is_empty()
    }

    fn block(&mut self, blocker: Blocker) {
        if !self.blockers.contains(&blocker) {
            self.blockers.push(blocker);
        }
    }
}

/// The gate before a plan. Layers that share a state are not planned, and a removed layer only for its destruction.
pub fn can_be_planned(layer: LayerView) -> bool {
    !layer.code.shares_state() && (!layer.code.removed || layer.progress.flags().mode == Mode::Destroy)
}

fn failed_check(layer: LayerView) -> Option<Blocker> {
    layer.progress.open_plan()?.has_failed_checks().then_some(Blocker::CheckFailed)
}

/// What discovery has found wrong with the layer.
pub fn faults(layer: LayerView<'_>) -> impl Iterator<Item = Blocker> {
    layer.code.layer.faults.iter().map(|fault| Blocker::Fault(fault.to_string()))
}
