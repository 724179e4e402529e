//! Updates a layer's stored record when the branch that it deploys from brings new code or new rules, or its drift
//! schedule falls due.
//!
//! The baseline is the code that counts as deployed. `pending` names the one change (a pull request or an issue) that
//! is to apply the branch's code while that differs from the baseline.

use std::collections::BTreeSet;

use chrono::{DateTime, Utc};

use super::{Handling, LayerRecord, OutputsOwner, Presence, Tip};
use crate::{
    common::ids::{Digest, IssueNumber, Oid},
    layers::{Inputs, Layer, Schedule},
    policy::{
        gates::{Conditions, RequiredApprovals},
        state::{Baseline, ChangeKey, OutputVersions},
    },
    run::Source,
};

impl LayerRecord {
    /// Takes these inputs of the branch to be deployed, unless the layer is known to have unapplied changes. This gives
    /// a layer its first baseline, and keeps settings that alter the list of inputs from making a pending change.
    pub(in crate::policy) fn take_as_deployed(&mut self, inputs: &Inputs) {
        let is_on_branch = self.tip().is_some();
        if self.may_have_unapplied_changes() || self.has_new_settings() || (self.lock.is_some() && !is_on_branch) {
            return;
        }
        let outputs_read = self.baseline().filter(|_| is_on_branch).map(|baseline| baseline.outputs_read().clone());
        let baseline = Baseline::new(inputs.clone(), outputs_read.unwrap_or_default(), self.settings_version);
        self.set_tip_inputs(baseline.digest().clone());
        self.set_baseline(Some(baseline));
    }

    /// A commit has changed the settings that feed the layer's plan, so what is deployed may no longer fit them.
    pub(in crate::policy) fn change_settings(&mut self) {
        self.settings_version += 1;
    }

    /// Notes the inputs at the tip, and leaves the rest of what is known about the tip to `follow_tip`.
    pub(in crate::policy) fn set_tip_inputs(&mut self, inputs: Digest) {
        match &mut self.presence {
            Presence::OnBranch(tip) => tip.inputs = inputs,
            other => *other = Presence::OnBranch(Tip { inputs, reads: BTreeSet::new(), handling: Handling::Applied }),
        }
    }

    /// `layer` is at the tip of `branch`. `current` has the present versions of the outputs that the layer reads.
    pub(in crate::policy) fn follow_tip(&mut self, layer: &Layer, branch: &str, tip: Tip, current: &OutputVersions) {
        if self.branch != branch {
            // The pending change holds the code of the branch that the layer has left.
            self.pending = None;
        }
        (self.name, self.environment) = (layer.name.clone(), layer.environment.clone());
        (self.after, self.branch) = (layer.after.clone(), branch.to_owned());

        let earlier = self.tip().cloned();
        self.presence = Presence::OnBranch(tip.clone());
        if tip.handling == Handling::PlanOnly {
            // Another tool applies the layer, so the branch is all that is known about what is deployed.
            if !self.unapplied.suspended {
                self.set_baseline(Some(Baseline::new(layer.inputs.clone(), current.clone(), self.settings_version)));
            }
            self.pending = None;
        } else if let Some(baseline) = self.baseline_mut() {
            if earlier.as_ref().is_some_and(|earlier| earlier.handling == Handling::PlanOnly) {
                baseline.catch_up(current);
            }
            // A read that is newly found says nothing about the past, and must not make the layer stale.
            let is_new = |state: &&_| earlier.as_ref().is_none_or(|earlier| !earlier.reads.contains(*state));
            for state in tip.reads.iter().filter(is_new) {
                baseline.add_read(state, current.of(state));
            }
            if *baseline.digest() == tip.inputs {
                baseline.keep_only_reads(&tip.reads);
            }
        }
    }

    /// A new edition of discovery lists `new` inputs for the code whose inputs had the hash `old`.
    pub(in crate::policy) fn relist_inputs(&mut self, old: &Digest, new: &Inputs) {
        if let Some(baseline) = self.baseline_mut().filter(|baseline| baseline.digest() == old) {
            baseline.relist(new);
        }
        if self.tip().is_some_and(|tip| tip.inputs == *old) {
            self.set_tip_inputs(new.digest());
        }
    }

    /// The layer's code is gone from the branch, and its resources remain until someone plans their destruction.
    pub(in crate::policy) fn remove_from_branch(&mut self, last_code: Option<Source>) {
        (self.presence, self.unapplied.suspended) = (Presence::Absent { last_code }, false);
    }

    /// Terrace no longer looks after the state.
    pub(in crate::policy) fn retire(&mut self, last_code: Option<Source>) {
        self.presence = Presence::Retired { last_code };
    }

    /// The rules no longer have the layer applied from this branch. Code that is unapplied by now must not pass for
    /// deployed, or it would ride along without its approvals once the rules give the layer back.
    pub(in crate::policy) fn suspend(&mut self) {
        (self.unapplied.suspended, self.pending) = (self.has_unapplied_changes(), None);
        self.unapplied.conditions.iter_mut().for_each(Conditions::forbid_apply);
    }

    /// Undoes `suspend`: the rules have the layer applied from this branch again.
    pub(in crate::policy) fn resume(&mut self) {
        self.unapplied.suspended = false;
    }

    /// A commit has altered the layer's inputs. `merged` is the pull request that brought the commit, if any.
    pub(in crate::policy) fn follow_commit(&mut self, commit: Option<Oid>, merged: Option<IssueNumber>) {
        self.unapplied.last_commit = commit;
        if let Some(number) = merged.filter(|number| self.unapplied.abandoned_by == Some(*number)) {
            // The pull request had let go of what it applied, and is merged after all, so the outputs are its own again.
            let (change, branch) = (ChangeKey::Pull(number), self.branch.clone());
            self.outputs.changed_by.get_or_insert(OutputsOwner { change, branch });
        }
        if !self.may_differ() {
            // The branch is back at what is deployed.
            (self.pending, self.unapplied.abandoned_by) = (None, None);
            self.unapplied.clear_demands();
            return;
        }
        match (merged, self.pending) {
            (Some(number), _) => (self.pending, self.unapplied.abandoned_by) = (Some(ChangeKey::Pull(number)), None),
            // An issue that is open for the branch's code takes a further direct push along.
            (None, Some(ChangeKey::Push(_) | ChangeKey::WayBack(_))) => {}
            (None, _) => self.pending = None,
        }
    }

    /// The unapplied code also needs these approvals, whatever the rules say by the time of its apply.
    pub(in crate::policy) fn require_until_applied(&mut self, approvals: RequiredApprovals) {
        if !self.unapplied.earlier_approvals.contains(&approvals) {
            self.unapplied.earlier_approvals.push(approvals);
        }
    }

    /// New code has reached the branch under rules that set these conditions.
    pub(in crate::policy) fn note_conditions(&mut self, conditions: Conditions) {
        self.unapplied.conditions = Some(conditions);
    }

    /// A schedule that is unchanged keeps its next time.
    pub(in crate::policy) fn schedule_drift(&mut self, schedule: Option<&Schedule>, now: DateTime<Utc>) {
        if schedule != self.drift.next.as_ref().map(|(schedule, _)| schedule) {
            self.drift.next = schedule.and_then(|schedule| next_time(schedule.clone(), now));
        }
    }

    /// Moves the schedule on, and starts a round of drift if the layer is at rest. `new_change` makes the round's plan
    /// if the layer has no drift change yet.
    pub(in crate::policy) fn start_drift_round(&mut self, new_change: Option<ChangeKey>, now: DateTime<Utc>) {
        self.drift.next = self.drift.next.take().and_then(|(schedule, _)| next_time(schedule, now));
        if self.tip().is_some() && !self.may_differ() && self.lock.is_none() && self.pending.is_none() {
            self.drift.change = self.drift.change.or(new_change);
            self.drift.round += 1;
        }
    }
}

fn next_time(schedule: Schedule, now: DateTime<Utc>) -> Option<(Schedule, DateTime<Utc>)> {
    schedule.next_after(now).map(|next| (schedule, next))
}
