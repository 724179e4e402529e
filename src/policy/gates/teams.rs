//! Notes which teams each approver was not in. An approval counts for a team only if its giver was a member then, so
//! joining the team later does not complete an old request.

use super::opinions::approvals_of_any_subject;
use crate::policy::{
    ApprovalSource, Freshness, Lookup,
    draft::{Decided, Draft},
    view::View,
};

/// An approval, and the `org/slug` of a team that its giver is not in.
pub struct Outsider(ApprovalSource, String);

/// Goes by the teams that the gates have asked about. Remembered members may be from before the approval.
pub fn outsiders(view: View) -> Vec<Outsider> {
    let mut found = Vec::new();
    for (source, by) in approvals_of_any_subject(view).filter(|_| view.facts.freshness == Freshness::Fresh) {
        for (team, members) in &view.facts.answers.members {
            if matches!(members, Lookup::Found(logins) if !logins.contains(&by.login.to_lowercase())) {
                found.push(Outsider(source, team.clone()));
            }
        }
    }
    found
}

impl Decided for Outsider {
    fn record(self, draft: &mut Draft) {
        draft.change.note_outsider(self.0, self.1);
    }
}
