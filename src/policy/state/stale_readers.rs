//! Works out which deployed layers rest on another layer's old outputs, and which change is to plan them.
//!
//! Each state has a version of its outputs, and each baseline has the versions that it read. A reader is stale for as
//! long as one of those is behind. Nothing has to be passed on, so the order of events cannot matter.
//!
//! A reader is a layer that reads the outputs of another, the writer. A baseline is what a layer was last applied from.
//! A change is a pull request or an issue, and a layer's pending change is the one that is to plan and apply it next.

use super::{ChangeKey, Handling, LayerRecord, Ledger};
use crate::common::ids::StateKey;

/// Where a reader that is stale because of one writer is planned.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Venue {
    /// In the change that changed the outputs, whose code is on the reader's tracked branch.
    ChangeOnBranch(ChangeKey),
    /// In an issue of the reader's own, because the outputs were changed from another branch or repository, or by no
    /// change at all.
    OwnIssue,
    /// In the open pull request that changed the outputs. An open pull request is never a layer's pending change.
    OpenPull(ChangeKey),
    /// Nowhere yet, because the writer's unmerged apply is about to be undone, which restores the outputs.
    AfterWayBack,
}

impl Ledger {
    /// The records of the states whose outputs have changed since the reader was last applied or had nothing to do.
    pub(in crate::policy) fn writers_ahead_of<'a>(
        &'a self,
        reader: &'a LayerRecord,
    ) -> impl Iterator<Item = &'a LayerRecord> {
        let reads = reader.tip().into_iter().flat_map(|tip| &tip.reads);
        reads.filter_map(move |state| self.writer_ahead_of(reader, state))
    }

    /// The record of the state `read`, if its outputs have changed since the reader's baseline.
    pub(in crate::policy) fn writer_ahead_of(&self, reader: &LayerRecord, read: &StateKey) -> Option<&LayerRecord> {
        let version_read = reader.baseline()?.outputs_read().of(read);
        self.writer_here(read).filter(|_| version_read < self.outputs_version(read))
    }

    pub(in crate::policy) fn is_stale_reader(&self, record: &LayerRecord) -> bool {
        self.writers_ahead_of(record).next().is_some() || self.is_behind_another_repository(record)
    }

    pub(super) fn open_pulls_that_made_stale<'a>(&'a self, reader: &'a LayerRecord) -> impl Iterator<Item = ChangeKey> {
        self.writers_ahead_of(reader).filter_map(|writer| match venue(reader, writer) {
            Venue::OpenPull(pull) => Some(pull),
            _ => None,
        })
    }

    /// Gives a pending change to a stale reader that has none, unless the reader is planned elsewhere or not at all.
    pub(super) fn assign_stale_reader(&mut self, state: &StateKey) {
        let Some(reader) = self.get(state) else { return };
        let can_be_applied = reader.tip().is_some_and(|tip| tip.handling == Handling::Applied);
        // A pull request that has applied the reader plans it again itself. The branch's code would undo its work.
        let is_applied_by_pull = reader.lock().is_some_and(|lock| lock.applied);
        if !can_be_applied || is_applied_by_pull || reader.has_unapplied_changes() {
            return;
        }
        // One plan sees the outputs of all writers, so the first venue will do.
        let first = self.writers_ahead_of(reader).map(|writer| venue(reader, writer)).min();
        // What another repository has changed always needs an approval here, which only the issue asks for.
        let change = match self.is_behind_another_repository(reader).then_some(Venue::OwnIssue).or(first) {
            Some(Venue::ChangeOnBranch(change)) => change,
            Some(Venue::OwnIssue) => self.new_change(ChangeKey::Outputs),
            Some(Venue::OpenPull(_) | Venue::AfterWayBack) | None => return,
        };
        self.update(state, |reader| reader.claim(change));
    }

    /// Moves a stale reader from a change that left it unapplied to a later one that has changed the outputs again.
    /// The later change's checks would otherwise pass while the reader waits in a pull request that nobody looks at.
    pub(super) fn pass_on_to_latest_writer(&mut self, state: &StateKey) {
        let Some(reader) = self.get(state).filter(|reader| !reader.may_have_unapplied_changes()) else { return };
        let Some(holder @ (ChangeKey::Pull(_) | ChangeKey::Push(_))) = reader.pending() else { return };
        let venues: Vec<_> = self.writers_ahead_of(reader).map(|writer| venue(reader, writer)).collect();
        // A change keeps a reader that it has applied itself, and one that is stale because of it.
        let has_applied = reader.last_apply().is_some_and(|apply| apply.change == holder);
        if !has_applied
            && !venues.contains(&Venue::ChangeOnBranch(holder))
            && let Some(Venue::ChangeOnBranch(latest)) = venues.into_iter().min()
        {
            self.update(state, |reader| reader.claim(latest));
        }
    }
}

fn venue(reader: &LayerRecord, writer: &LayerRecord) -> Venue {
    // A pull request holds the lock of each layer that it has applied for as long as it is open.
    let is_open = |change| writer.lock().is_some_and(|lock| ChangeKey::Pull(lock.holder) == change);
    match writer.outputs_owner() {
        Some(owner) if owner.branch != reader.branch() => Venue::OwnIssue,
        Some(owner) if is_open(owner.change) => Venue::OpenPull(owner.change),
        Some(owner) => Venue::ChangeOnBranch(owner.change),
        None if writer.abandoned_by().is_some() && writer.differs() => Venue::AfterWayBack,
        None => Venue::OwnIssue,
    }
}
