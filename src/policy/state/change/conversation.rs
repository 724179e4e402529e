//! What people have said in the conversation of a change (a pull request or an issue), and what they have been told
//! there.

use super::Change;
use crate::{
    common::ids::CommentId,
    owners::Owner,
    policy::{
        ApprovalSource, EndedApply,
        state::{Notified, Verdict},
    },
};

impl Change {
    /// The `approve` and `deny` comments.
    pub(in crate::policy) fn verdicts(&self) -> &[Verdict] {
        &self.verdicts
    }

    pub(in crate::policy) fn add_verdict(&mut self, verdict: Verdict) {
        self.verdicts.push(verdict);
    }

    pub(in crate::policy) fn has_audited_review(&self, id: i64) -> bool {
        self.audited_reviews.contains(&id)
    }

    pub(in crate::policy) fn mark_review_audited(&mut self, id: i64) {
        self.audited_reviews.insert(id);
    }

    /// Whether the review can never count, because its giver was seen without write access after giving it.
    pub(in crate::policy) fn is_review_void(&self, id: i64) -> bool {
        self.void_reviews.contains(&id)
    }

    pub(in crate::policy) fn void_review(&mut self, id: i64) {
        self.void_reviews.insert(id);
    }

    /// Whether `owner` is a team outside which the approval's giver was seen after giving it.
    pub(in crate::policy) fn was_given_by_outsider(&self, approval: ApprovalSource, owner: &Owner) -> bool {
        let Owner::Team { org, slug } = owner else { return false };
        self.outsiders.contains(&(approval, format!("{org}/{slug}").to_lowercase()))
    }

    pub(in crate::policy) fn note_outsider(&mut self, approval: ApprovalSource, team: String) {
        self.outsiders.insert((approval, team));
    }

    /// Whether a `terrace cancel` is newer than this comment. Comment ids rise with time, so they order comments whose
    /// webhooks arrive out of order.
    pub(in crate::policy) fn was_cancelled_after(&self, comment: Option<CommentId>) -> bool {
        comment < self.last_cancel
    }

    pub(in crate::policy) fn was_run_requested_after(&self, comment: Option<CommentId>) -> bool {
        comment < self.last_run_request
    }

    pub(in crate::policy) fn note_cancel(&mut self, comment: Option<CommentId>) {
        self.last_cancel = self.last_cancel.max(comment);
    }

    pub(in crate::policy) fn note_run_request(&mut self, comment: Option<CommentId>) {
        self.last_run_request = self.last_run_request.max(comment);
    }

    pub(in crate::policy) fn notified(&self) -> &Notified {
        &self.notified
    }

    pub(in crate::policy) fn mark_notified(&mut self, notified: Notified) {
        self.notified = notified;
    }

    pub(in crate::policy) fn unannounced_applies(&self) -> &[EndedApply] {
        &self.unannounced_applies
    }

    /// Keeps an ended apply for the one comment that will report it together with the applies around it.
    pub(in crate::policy) fn announce_later(&mut self, apply: EndedApply) {
        self.unannounced_applies.push(apply);
    }

    pub(in crate::policy) fn mark_applies_announced(&mut self) {
        self.unannounced_applies.clear();
    }
}
