//! `deny`, and what it shares with `approve`. Both record a verdict, which is a stored comment that `gates/` weighs at
//! every decision. A `deny` also ends the requests to apply the denied layers.

use super::{
    CommandComment, Edit, Handled, audit, ensure_live,
    select::{self, Among},
};
use crate::{
    common::ids::LayerName,
    policy::{
        AuditEvent, Change, Reply, Stage,
        gates::{Subject, standing_opinions},
        state::{SelectedLayer, Stance, Verdict},
        view::View,
    },
};

pub(super) fn deny(view: View, comment: &CommandComment, selectors: &[String]) -> Result<Handled, Reply> {
    ensure_live(view)?;
    let selected = match select::select(view, comment, selectors, Among::Change) {
        // The denial will hold for the layers that a later push, or the end of a conflict, brings.
        Err(Reply::NoLayers) if is_about_whole_change(comment, selectors) && view.stage == Stage::Open => Vec::new(),
        selected => selected?,
    };
    let is_denied = |view: View, name: &LayerName| {
        view.layer(name).is_some_and(|layer| is_denied_by_author(view, comment, Subject::Layer(layer)))
    };
    let names = select::names(&selected);
    let is_repeated = !names.is_empty() && names.iter().all(|name| is_denied(view, name));

    let verdict = verdict(comment, Stance::Deny, selectors, selected);
    let denied = with_verdict(view.change, &verdict);
    let view = View { change: &denied, ..view };
    let mut edits = vec![Edit::AddVerdict(verdict)];
    // A denial that is delivered after its author's later approval is no longer their word, and ends no request.
    edits.extend(names.iter().filter(|name| is_denied(view, name)).cloned().map(Edit::EndRequest));
    edits.push(audit(comment, AuditEvent::Denied { layers: names }));
    Ok(if is_repeated { Handled::without_effect(edits, Reply::AlreadyDenied) } else { Handled::accepted(edits) })
}

pub fn is_about_whole_change(comment: &CommandComment, selectors: &[String]) -> bool {
    selectors.is_empty() && comment.approval_issue.is_none()
}

pub fn verdict(
    comment: &CommandComment,
    stance: Stance,
    selectors: &[String],
    selected: Vec<SelectedLayer>,
) -> Verdict {
    let layers = (!is_about_whole_change(comment, selectors)).then_some(selected);
    Verdict { by: comment.by.clone(), at: comment.at, comment: comment.id, stance, layers }
}

/// The change as it will be once the verdict is recorded, which decides what else the command does.
pub fn with_verdict(change: &Change, verdict: &Verdict) -> Change {
    let mut change = change.clone();
    change.add_verdict(verdict.clone());
    change
}

/// Whether the last word of the comment's author on the subject is a denial.
pub fn is_denied_by_author(view: View, comment: &CommandComment, subject: Subject) -> bool {
    let opinions = standing_opinions(view, subject);
    opinions.iter().any(|opinion| opinion.by.id == comment.by.id && opinion.stance == Stance::Deny)
}
