//! Updates a layer's stored record when a change (a pull request or an issue) locks, applies or claims the layer.
//!
//! A lock keeps the layer for the pull request that has begun to apply it. To claim the layer is to become its pending
//! change, the one that is to apply it from the tracked branch. Raising `generation` outdates the plans made before.
//! The baseline is the code that was last applied in full. A record is marked uncertain when the baseline no longer
//! says what is deployed, which has the layer planned again.

use super::{LastApply, LayerRecord, Lock, LockEnd, OutputsOwner, Presence};
use crate::{
    common::ids::{IssueNumber, UserId},
    policy::state::{ChangeKey, Handover, OutputVersions, ResultingBaseline},
};

/// Locks.
impl LayerRecord {
    pub(in crate::policy) fn take_lock(&mut self, holder: IssueNumber) {
        self.lock.get_or_insert(Lock { holder, applied: false, ending: None });
    }

    /// Has the lock released as soon as no apply is running. The first reason stays.
    pub(in crate::policy) fn end_lock(&mut self, end: LockEnd) {
        if let Some(lock) = &mut self.lock {
            lock.ending.get_or_insert(end);
        }
    }

    /// The holder is merged. If its apply has left anything to do, the holder becomes the pending change.
    pub(in crate::policy) fn release_merged_lock(&mut self, has_stale_outputs: bool) {
        let Some(lock) = self.release_lock() else { return };
        if lock.applied && (self.differs() || has_stale_outputs) {
            self.pending.get_or_insert(ChangeKey::Pull(lock.holder));
        }
    }

    /// The holder is closed or has unlocked the layer. Whatever it applied needs a way back: a change that undoes it.
    pub(in crate::policy) fn release_unmerged_lock(&mut self) {
        let Some(lock) = self.release_lock().filter(|lock| lock.applied) else { return };
        // Inputs that equal the branch's prove nothing here: the apply may have been a destroy or a replacement.
        // There is something to undo if the tracked branch has the layer (its `tip`), or if any of it is deployed.
        let needs_way_back = self.tip().is_some() || self.is_deployed();
        if needs_way_back {
            self.mark_uncertain();
        }
        (self.pending, self.unapplied.abandoned_by) = (None, needs_way_back.then_some(lock.holder));
        self.outputs.changed_by.take_if(|owner| owner.change == ChangeKey::Pull(lock.holder));
    }

    fn release_lock(&mut self) -> Option<Lock> {
        self.generation += 1;
        self.lock.take()
    }
}

/// Applies and force-unlocks.
impl LayerRecord {
    pub(in crate::policy) fn start_apply(&mut self, change: ChangeKey) {
        self.busy = Some(change);
        self.generation += 1;
        // Terrace had stopped looking after a retired state. Once it applies there, the state is its concern again,
        // although the tracked branch still lacks the layer.
        if let Presence::Retired { last_code } = &self.presence {
            self.presence = Presence::Absent { last_code: last_code.clone() };
        }
    }

    /// The apply is over, or has been given up as interrupted.
    pub(in crate::policy) fn end_apply(&mut self) {
        self.busy = None;
        self.generation += 1;
    }

    /// An apply that was given up as interrupted has reported after all. Another apply may be running by now.
    pub(in crate::policy) fn end_interrupted_apply(&mut self) {
        self.generation += 1;
    }

    /// Records an apply that may have changed the state. `result` is None unless the apply is known to have succeeded.
    pub(in crate::policy) fn record_apply(&mut self, apply: LastApply, result: Option<&ResultingBaseline>) {
        if let Presence::Absent { last_code } | Presence::Retired { last_code } = &mut self.presence {
            *last_code = Some(apply.spec.source.clone());
        }
        if let Some(lock) = self.lock.as_mut().filter(|lock| ChangeKey::Pull(lock.holder) == apply.change) {
            lock.applied = true;
        }
        self.last_apply = Some(apply);
        match result {
            Some(ResultingBaseline::Full(baseline)) => self.set_baseline(Some(baseline.clone())),
            Some(ResultingBaseline::Nothing) => self.set_baseline(None),
            Some(ResultingBaseline::Partial) | None => self.mark_uncertain(),
        }
    }

    /// For an apply that has succeeded.
    pub(in crate::policy) fn record_handover(&mut self, handover: &Handover) {
        self.imported_objects.extend(handover.imported.iter().cloned());
        self.imported_objects.retain(|object| !handover.given_up.contains(object));
    }

    /// An interrupted apply reported only after a later one had run, so there is no telling which the state shows.
    pub(in crate::policy) fn record_overtaken_apply(&mut self) {
        self.mark_uncertain();
    }

    /// Notes that the outputs have changed, so that the layers which read them are planned again. That is up to the
    /// change in `owner` or, if None is given, to the one that was named before.
    pub(in crate::policy) fn change_outputs(&mut self, owner: Option<OutputsOwner>) {
        self.outputs.version += 1;
        self.outputs.changed_by = owner.or(self.outputs.changed_by.take());
    }

    /// The deployed layer has nothing to do about these versions of the outputs that it reads.
    pub(in crate::policy) fn catch_up_with(&mut self, versions: &OutputVersions) {
        if let Some(baseline) = self.baseline_mut() {
            baseline.catch_up(versions);
        }
    }

    pub(in crate::policy) fn start_force_unlock(&mut self, change: ChangeKey) {
        self.busy = Some(change);
    }

    pub(in crate::policy) fn end_force_unlock(&mut self) {
        self.busy = None;
    }
}

/// Which change is responsible.
impl LayerRecord {
    /// Makes `change` the pending change, so that no other change on the branch plans the layer meanwhile.
    pub(in crate::policy) fn claim(&mut self, change: ChangeKey) {
        self.pending = Some(change);
    }

    /// Does nothing while the branch has code that `change` has yet to apply.
    pub(in crate::policy) fn release_claim(&mut self, change: ChangeKey) {
        if self.pending == Some(change) && !self.differs() {
            (self.pending, self.unapplied.abandoned_by) = (None, None);
        }
    }

    pub(in crate::policy) fn add_unapplied_authors(&mut self, authors: impl IntoIterator<Item = UserId>) {
        self.unapplied.authors.extend(authors);
    }

    /// The drift change is over. The next round of drift makes a new one.
    pub(in crate::policy) fn end_drift_change(&mut self) {
        self.drift.change = None;
    }
}
