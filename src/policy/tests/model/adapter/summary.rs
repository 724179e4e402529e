//! Reads a report as people would. The matches here have no wildcard, so a new blocker, stop or need for approval does
//! not compile until it has a `Gate`, and a new `Gate` not until it has a case that shows its promise breaking.

use super::super::{
    gates::Gate,
    people::{Row, Summary},
    repository::Layer,
    world::World,
};
use crate::policy::{
    self, ApprovalRule, Awaits, Blocker, CheckState, IssueState, MissingApproval, Report, Stage, Stop,
};

impl World {
    pub(super) fn summary(&self, report: &Report) -> Summary {
        let row = |row: &policy::Row| {
            let blockers = row.blockers.iter().filter_map(|blocker| gate_of_blocker(blocker, report.stop.as_ref()));
            let needs = row.missing.iter().map(|need| gate_of_need(&need.rule));
            Row {
                layer: Layer::named(&row.layer),
                status: row.status,
                plan: row.plan.as_ref().filter(|plan| !plan.preview).map(|plan| self.place_of_run(plan.run)),
                preview: row.plan.as_ref().filter(|plan| plan.preview).map(|plan| self.place_of_run(plan.run)),
                held_by: blockers.chain(needs).chain(row.awaits.as_ref().map(gate_of_wait)).collect(),
            }
        };
        let is_closed_issue = report.issue.as_ref().is_some_and(|issue| issue.state != IssueState::Open);
        Summary {
            takes_commands: report.stage != Stage::Closed && !is_closed_issue,
            is_stopped: report.stop.is_some(),
            is_green: report.checks.is_some_and(|checks| checks.apply == CheckState::Success),
            edit_held_by: report.edits.iter().flat_map(|edit| &edit.missing).map(gate_of_edits_need).collect(),
            rows: report.rows.iter().map(row).collect(),
        }
    }
}

fn gate_of_blocker(blocker: &Blocker, stop: Option<&Stop>) -> Option<Gate> {
    Some(match blocker {
        Blocker::Stopped => gate_of_stop(stop?),
        Blocker::Draft => Gate::Draft,
        Blocker::NewPowers(_) => Gate::GoAhead,
        Blocker::Denied { .. } => Gate::Denied,
        Blocker::ChangesRequested { .. } => Gate::ChangesRequested,
        Blocker::Locked { .. } => Gate::Locked,
        Blocker::SiblingLocked { .. } => Gate::SiblingLocked,
        Blocker::Frozen { .. } => Gate::Frozen,
        Blocker::Removed => Gate::Removed,
        Blocker::Fault(_) => Gate::Fault,
        Blocker::CheckFailed => Gate::CheckFailed,
        Blocker::Guard(_) => Gate::DenyingGuard,
        Blocker::DestroysImported(_) | Blocker::MovesBothWays(_) => unreachable!("the model's layers import nothing"),
        Blocker::CannotApprove { .. } => Gate::WriteAccess,
        Blocker::NoLinkedIssue => Gate::LinkedIssue,
        Blocker::OpenThreads(_) => Gate::ResolvedThreads,
        Blocker::ChecksNotPassed(_) => Gate::ChecksPassed,
        Blocker::CostTooHigh { .. } => Gate::CostTooHigh,
        Blocker::CostUnknown { .. } => Gate::CostUnknown,
        Blocker::NoSuchOwner { .. } => Gate::NoSuchOwner,
        Blocker::NoSuchEnvironment(_) => Gate::NoSuchEnvironment,
        Blocker::MissingPermission(_) => Gate::MissingPermission,
        Blocker::BranchNotAllowed { .. } => unreachable!("the model's environments admit every branch"),
    })
}

fn gate_of_stop(stop: &Stop) -> Gate {
    match stop {
        Stop::Untrusted => Gate::Fork,
        Stop::BreaksRules { .. } => Gate::BreaksRules,
        // All of these reach the policy in the same way: as a stop in place of the code.
        Stop::Conflict(_) | Stop::BrokenRules { .. } | Stop::Discovery(_) | Stop::Unreadable(_) => Gate::Conflict,
    }
}

fn gate_of_need(rule: &ApprovalRule) -> Gate {
    match rule {
        ApprovalRule::ChangedInput { .. } => Gate::InputOwner,
        ApprovalRule::LayerOwner { .. } => Gate::LayerOwner,
        ApprovalRule::Approvals(_) => Gate::Approvals,
        ApprovalRule::Approvers => Gate::Approvers,
        ApprovalRule::Guard(_) => Gate::Guard,
        ApprovalRule::Environment(_) => Gate::EnvironmentReviewer,
        ApprovalRule::Destroy => Gate::DestroyByName,
        ApprovalRule::Unasked | ApprovalRule::NewSettings => Gate::UnaskedChange,
        ApprovalRule::SecondPerson => Gate::RulesEdit,
    }
}

fn gate_of_edits_need(need: &MissingApproval) -> Gate {
    if matches!(need.rule, ApprovalRule::LayerOwner { .. }) { Gate::RulesEditLayerOwner } else { Gate::RulesEdit }
}

fn gate_of_wait(awaits: &Awaits) -> Gate {
    match awaits {
        Awaits::CommentOrMerge => Gate::Request,
        Awaits::Merge => Gate::ApplyOnMerge,
        Awaits::MergeThenComment | Awaits::Comment => Gate::ApplyManually,
        Awaits::Nothing => Gate::ApplyNever,
        Awaits::Layers(_) => Gate::Order,
        Awaits::Apply(_) | Awaits::StateLock(_) | Awaits::Pool { .. } => Gate::OtherApply,
        Awaits::Activity => Gate::Request,
        Awaits::Window(_) => Gate::Window,
        Awaits::ApplyElsewhere | Awaits::PlansOfImports(_) => {
            unreachable!("the model has one repository, whose layers import nothing")
        }
        Awaits::Pusher => Gate::PusherIsKnown,
        Awaits::MergeForEnvironment(_) | Awaits::WaitTimer { .. } => {
            unreachable!("the model's environments have no branch policy and no wait timer")
        }
    }
}
