//! Writes the part of a summary that is about an edit which no plan shows, and whose approval it still needs. For an
//! edit to the rules, that is what it does to each layer. For a file that no layer reads, it is the entry to paste.

use super::{
    markdown::{code, codes, fenced, lines_within, list, person},
    words::{self, Advice, advice},
};
use crate::{
    common::ids::LayerName,
    layers::UnreadValues,
    policy::{EditDetails, EditKind, EditReview, EditStatus, KeyChange, LayerEffect},
};

/// How many characters an edit's details may take, and how many the list of approvals.
const ROOM_FOR_DETAILS: usize = 12_000;
const ROOM_FOR_APPROVALS: usize = 3_000;

/// What the reader has to do about the edit, if anything.
pub fn steps(edit: &EditReview) -> Vec<Advice> {
    let unblock = edit.blockers.iter().filter_map(|blocker| words::unblock(blocker, &LayerName::new("")));
    let approval = (!edit.missing.is_empty()).then(|| match edit.details.kind() {
        EditKind::Rules => advice(
            "Review the edit to the rules, then comment `approve`",
            "An approving review counts too. Until then, the check `terrace/apply` does not pass.",
        ),
        EditKind::UnreadValues => advice(
            "Tell Terrace which layer reads the changed files, or comment `approve`",
            "An `approve` lets them be merged with no plan. Until then, the check `terrace/apply` does not pass.",
        ),
    });
    unblock.chain(approval).collect()
}

/// A few words for a check's title. None for an edit that is approved.
pub fn title(edit: &EditReview) -> Option<&'static str> {
    (edit.status != EditStatus::Approved).then_some(match edit.details.kind() {
        EditKind::Rules => "The edit to the rules needs approval",
        EditKind::UnreadValues => "A changed file that no layer reads needs approval",
    })
}

pub fn section(edit: &EditReview) -> String {
    let files = codes(&edit.files);
    let details = match &edit.details {
        EditDetails::Rules(effects) => {
            format!(
                "**This edits the rules:** {files}.\n{}",
                lines_within(effects.iter().map(effect), ROOM_FOR_DETAILS)
            )
        }
        EditDetails::UnreadValues(unread) => format!(
            "**No layer reads {files}**, so Terrace has planned nothing for that. To have it planned, add the entry \
             below to `.terrace.yml`. Once a folder has an entry, Terrace no longer finds its layers by itself, so list \
             the others too.\n\n{}",
            entries(unread)
        ),
    };
    let needs = words::needs(&edit.missing).into_iter().map(|need| format!("- **Needs:** {need}"));
    let approvers = list(edit.approved_by.iter().map(|login| person(login)), "and");
    let approved = (!approvers.is_empty()).then(|| format!("- **Approved by:** {approvers}"));
    let waits = (edit.status == EditStatus::AwaitsPusher).then(|| {
        "- **Waits** for GitHub to report who pushed, because that person's approval does not count".to_owned()
    });
    format!("{details}{}\n", lines_within(needs.chain(approved).chain(waits), ROOM_FOR_APPROVALS))
}

fn entries(unread: &[UnreadValues]) -> String {
    let entries = unread.iter().map(|file| format!("  - {}", file.entry()));
    fenced("yaml", ["layers:".to_owned()].into_iter().chain(entries), ROOM_FOR_DETAILS).text
}

fn effect(effect: &LayerEffect) -> String {
    let change = |KeyChange { key, values, .. }: &KeyChange| match values {
        Some((from, to)) => format!("{} goes from {} to {}", code(key), code(from), code(to)),
        None => format!("{} changes", code(key)),
    };
    format!("- {}: {}", code(&effect.layer), effect.changes.iter().map(change).collect::<Vec<_>>().join("; "))
}
