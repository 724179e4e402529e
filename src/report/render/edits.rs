//! Writes the part of a summary that is about an edit to the rules: what it does to each layer, and whose approval it
//! still needs.

use super::{
    markdown::{code, codes, lines_within, list, person},
    words::{self, Advice, advice},
};
use crate::{
    common::ids::LayerName,
    policy::{EditKind, EditReview, EditStatus, KeyChange, LayerEffect},
};

/// How many characters the list of effects may take, and how many the list of approvals.
const ROOM_FOR_EFFECTS: usize = 12_000;
const ROOM_FOR_APPROVALS: usize = 3_000;

/// What the reader has to do about the edit, if anything.
pub fn steps(edit: &EditReview) -> Vec<Advice> {
    let unblock = edit.blockers.iter().filter_map(|blocker| words::unblock(blocker, &LayerName::new("")));
    let approval = (!edit.missing.is_empty()).then(|| match edit.kind {
        EditKind::Rules => advice(
            "Review the edit to the rules, then comment `approve`",
            "An approving review counts too. Until then, the check `terrace/apply` does not pass.",
        ),
    });
    unblock.chain(approval).collect()
}

/// A few words for a check's title. None for an edit that is approved.
pub fn title(edit: &EditReview) -> Option<&'static str> {
    (edit.status != EditStatus::Approved).then_some(match edit.kind {
        EditKind::Rules => "The edit to the rules needs approval",
    })
}

pub fn section(edit: &EditReview) -> String {
    let heading = match edit.kind {
        EditKind::Rules => format!("**This edits the rules:** {}.", codes(&edit.files)),
    };
    let needs = edit.missing.iter().map(|need| format!("- **Needs:** {}", words::need(need)));
    let approvers = list(edit.approved_by.iter().map(|login| person(login)), "and");
    let approved = (!approvers.is_empty()).then(|| format!("- **Approved by:** {approvers}"));
    let waits =
        (edit.status == EditStatus::AwaitsPusher).then(|| "- **Waits** for GitHub to say who pushed".to_owned());
    format!(
        "{heading}\n{}{}\n",
        lines_within(edit.effects.iter().map(effect), ROOM_FOR_EFFECTS),
        lines_within(needs.chain(approved).chain(waits), ROOM_FOR_APPROVALS)
    )
}

fn effect(effect: &LayerEffect) -> String {
    let change = |KeyChange { key, values, .. }: &KeyChange| match values {
        Some((from, to)) => format!("{} goes from {} to {}", code(key), code(from), code(to)),
        None => format!("{} changes", code(key)),
    };
    format!("- {}: {}", code(&effect.layer), effect.changes.iter().map(change).collect::<Vec<_>>().join("; "))
}
