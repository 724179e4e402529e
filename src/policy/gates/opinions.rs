//! Gathers what people have said for and against something: `approve` and `deny` comments, reviews, and the merge.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};

use super::{Gate, tally::Tally};
use crate::{
    common::ids::{Person, UserId},
    policy::{
        Access, ApprovalSource, Blocker, PullState, ReviewVerdict,
        state::{SelectedLayer, Stance},
        view::{LayerView, View},
    },
};

/// What is to be approved.
#[derive(Clone, Copy)]
pub enum Subject<'a> {
    Layer(LayerView<'a>),
    /// Something that is no layer, such as an edit to the rules. A comment that selects layers has no bearing on it.
    WholeChange,
}

/// An `approve`, a `deny`, a review or the merge, as it bears on one subject.
pub struct Opinion<'a> {
    pub by: &'a Person,
    pub at: DateTime<Utc>,
    pub stance: Stance,
    pub source: ApprovalSource,
    /// Whether a comment named the subject in full or by plan id.
    pub named: bool,
}

/// Blocks `gate` for each denial that stands at the time `until`, and returns the approvals up to that time.
pub fn tally<'a>(view: View<'a>, subject: Subject, until: DateTime<Utc>, gate: &mut Gate) -> Tally<'a> {
    let opinions = standing_opinions(view, subject).into_iter().filter(|opinion| opinion.at <= until);
    let (denials, approvals): (Vec<_>, Vec<_>) = opinions.partition(|opinion| opinion.stance == Stance::Deny);
    gate.blockers.extend(denials.iter().map(|denial| match (denial.source, denial.by.login.clone()) {
        (ApprovalSource::Review(_), by) => Blocker::ChangesRequested { by },
        (_, by) => Blocker::Denied { by },
    }));
    Tally::new(view, approvals)
}

/// For each writer: their denial if that is their last word on the subject, or else their approvals since they last
/// denied. A denial also stands while GitHub does not say whether its giver can write.
pub fn standing_opinions<'a>(view: View<'a>, subject: Subject) -> Vec<Opinion<'a>> {
    let mut by_person: BTreeMap<UserId, Vec<Opinion>> = BTreeMap::new();
    for opinion in all_opinions(view, subject) {
        let standing = by_person.entry(opinion.by.id).or_default();
        standing.retain(|earlier| earlier.stance == Stance::Approve && opinion.stance == Stance::Approve);
        match (view.github.access(opinion.by), opinion.stance) {
            (Access::Write, _) | (Access::Unknown, Stance::Deny) => standing.push(opinion),
            (Access::NoWrite, _) | (Access::Unknown, Stance::Approve) => {}
        }
    }
    by_person.into_values().flatten().collect()
}

/// Every approval in the change that can be told from its giver's later ones, with that giver.
pub fn approvals_of_any_subject(view: View<'_>) -> impl Iterator<Item = (ApprovalSource, &Person)> {
    let for_some_layers =
        view.change.verdicts().iter().filter(|it| it.layers.is_some() && it.stance == Stance::Approve);
    let for_all = all_opinions(view, Subject::WholeChange).into_iter().filter(|it| it.stance == Stance::Approve);
    (for_some_layers.map(|verdict| (ApprovalSource::Comment(verdict.comment), &verdict.by)))
        .chain(for_all.map(|opinion| (opinion.source, opinion.by)))
        .filter(|(source, _)| *source != ApprovalSource::Comment(None))
}

/// The comments, the reviews and the merge that bear on the subject, oldest first. Within one second, comments are
/// ordered by their ids, and any other tie goes to the denial.
pub fn all_opinions<'a>(view: View<'a>, subject: Subject) -> Vec<Opinion<'a>> {
    let is_subject = |selected: &&SelectedLayer| match subject {
        Subject::Layer(layer) => selected.state == *layer.state() || selected.name == layer.code.layer.name,
        Subject::WholeChange => false,
    };
    let comments = view.change.verdicts().iter().filter_map(|verdict| {
        let named = match &verdict.layers {
            None => false,
            Some(selected) => selected.iter().find(is_subject)?.named,
        };
        let source = ApprovalSource::Comment(verdict.comment);
        Some(Opinion { by: &verdict.by, at: verdict.at, stance: verdict.stance, source, named })
    });
    let reviews = view.facts.pull.iter().flat_map(|pull| &pull.reviews);
    let reviews = reviews.filter(|review| !view.change.is_review_void(review.id)).map(|review| {
        let stance = if review.verdict == ReviewVerdict::Approved { Stance::Approve } else { Stance::Deny };
        Opinion { by: &review.by, at: review.at, stance, source: ApprovalSource::Review(review.id), named: false }
    });
    let merge = match view.facts.pull.as_ref().map(|pull| &pull.state) {
        Some(PullState::Merged { by: Some(by), at, .. }) => {
            Some(Opinion { by, at: *at, stance: Stance::Approve, source: ApprovalSource::Merge, named: false })
        }
        _ => None,
    };
    let mut opinions: Vec<_> = comments.chain(reviews).chain(merge).collect();
    opinions.sort_by_key(|opinion| match (opinion.source, opinion.stance) {
        (ApprovalSource::Comment(id), _) => (opinion.at, 1, id),
        (_, Stance::Approve) => (opinion.at, 0, None),
        (_, Stance::Deny) => (opinion.at, 2, None),
    });
    opinions
}
