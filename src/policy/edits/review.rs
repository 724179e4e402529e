//! Works out whose approval an edit still needs, such as one to the rules.
//!
//! It needs a writer who neither opened the pull request nor pushed the edit, whatever `approvals` and `self_approval`
//! say. It needs an owner of each edited file, and an owner of each layer whose approvers or apply it changes. Owners
//! are those of the base branch. An approval counts only if it came after the summary showed this version of the edit.

use std::collections::{BTreeMap, BTreeSet};

use chrono::{DateTime, Utc};

use super::{EditKind, EditReview, EditStatus, FileEdit};
use crate::{
    common::ids::{Digest, Person, UserId},
    owners::CodeOwners,
    policy::{
        ApprovalRule, NotCounted, PublicationKey, Stage,
        draft::{Decided, Draft},
        gates::{Gate, Subject, authors_of_files, clearance::pusher_deadline, owner_groups, tally},
        view::View,
    },
};

/// The edits that the pull request's head makes, with the hash of each.
pub struct SeenEdits(BTreeMap<EditKind, Digest>);

/// None while the head's edits are unknown, as during a conflict, so that their approvals outlast it.
pub fn follow(view: View) -> Option<SeenEdits> {
    let code = &view.facts.code;
    let is_known = view.stage == Stage::Open && (code.stop.is_none() || !code.edits.is_empty());
    is_known.then(|| SeenEdits(code.edits.iter().map(|edit| (edit.details.kind(), edit.digest())).collect()))
}

impl Decided for SeenEdits {
    fn record(self, draft: &mut Draft) {
        draft.change.see_edits(self.0);
    }
}

/// One edit of the open pull request.
#[derive(Clone, Copy)]
pub struct EditView<'a> {
    view: View<'a>,
    edit: &'a FileEdit,
    /// Counts the versions of the edit, because a force-push can bring back one that was approved before.
    version: u32,
}

pub fn edits(view: View<'_>) -> impl Iterator<Item = EditView<'_>> {
    let edits = view.facts.code.edits.iter().filter(move |_| view.stage == Stage::Open);
    edits.filter_map(move |edit| Some(EditView { view, edit, version: view.change.edit_version(edit.details.kind())? }))
}

impl EditView<'_> {
    pub fn kind(self) -> EditKind {
        self.edit.details.kind()
    }

    pub fn files(self) -> Vec<String> {
        self.edit.files.keys().cloned().collect()
    }

    pub fn review(self) -> EditReview {
        let gate = self.gate();
        let status = match (gate.is_open(), pusher_deadline(self.view)) {
            (false, _) => EditStatus::Unapproved,
            (true, Some(_)) => EditStatus::AwaitsPusher,
            (true, None) => EditStatus::Approved,
        };
        let approved_by: BTreeSet<_> = gate.approvals.into_iter().map(|approval| approval.by.login).collect();
        EditReview {
            files: self.files(),
            details: self.edit.details.clone(),
            publication_key: self.publication_key(),
            status,
            blockers: gate.blockers,
            missing: gate.missing,
            approved_by: approved_by.into_iter().collect(),
        }
    }

    pub fn gate(self) -> Gate {
        let guarded = self.edit.details.effects().iter().filter(|effect| effect.needs_layer_owners());
        let layers = guarded.map(|effect| effect.owner_path.clone());
        let mut groups = owner_groups(&self.view.facts.code.owners, self.edit.files.keys(), layers);

        let mut gate = Gate::default();
        let tally = tally(self.view, Subject::WholeChange, DateTime::<Utc>::MAX_UTC, &mut gate);
        let tally = tally.shown_before(self.view, Some(&self.publication_key())).with_authors(self.authors());
        // Owners who can never approve could not approve the edit that replaces them either.
        if self.edit.files.keys().any(|file| CodeOwners::LOCATIONS.contains(&file.as_str())) {
            groups.retain(|(owners, _)| !tally.has_no_approver_among(owners));
        }
        tally.check_edit(&groups, ApprovalRule::SecondPerson, &mut gate);
        gate
    }

    /// Why an approval by this person at that time does not count for the edit. None if the approval counts.
    pub fn why_not_counted(self, by: &Person, at: DateTime<Utc>) -> Option<NotCounted> {
        if self.authors().contains(&by.id) {
            Some(NotCounted::OwnEdit)
        } else {
            (!self.view.was_published_before(&self.publication_key(), at)).then_some(NotCounted::BeforeEdit)
        }
    }

    fn authors(self) -> BTreeSet<UserId> {
        authors_of_files(self.view, |path| self.edit.files.contains_key(path))
    }

    fn publication_key(self) -> PublicationKey {
        PublicationKey::edit(self.version)
    }
}
