//! Finds what blocks a layer's apply under the rules `require` and `max_monthly_increase` of `.terrace.yml`. What
//! cannot be verified counts as unmet.

use crate::{
    layers::Requirement,
    policy::{
        Blocker, Lookup,
        view::{LayerView, View},
    },
    run::Cost,
};

pub fn unmet(view: View, layer: LayerView) -> Vec<Blocker> {
    layer.code.requirements().into_iter().filter_map(|requirement| check(view, requirement)).collect()
}

fn check(view: View, requirement: Requirement) -> Option<Blocker> {
    let github = view.github;
    match requirement {
        // An issue is its own ticket, and has no review threads.
        Requirement::LinkedIssue | Requirement::ResolvedThreads if view.facts.pull.is_none() => None,
        Requirement::LinkedIssue => {
            judge(github.linked_issue(), |linked| (linked != Some(&true)).then_some(Blocker::NoLinkedIssue))
        }
        Requirement::ResolvedThreads => judge(github.open_threads(), |open| {
            (open != Some(&0)).then(|| Blocker::OpenThreads(open.copied().unwrap_or(1)))
        }),
        Requirement::ChecksPassed => judge(github.other_checks(), |unpassed| {
            let all_passed = unpassed.is_some_and(Vec::is_empty);
            (!all_passed).then(|| Blocker::ChecksNotPassed(unpassed.cloned().unwrap_or_default()))
        }),
    }
}

/// Turns GitHub's answer into a blocker, if any. `blocker_for` gets None if GitHub has no answer.
fn judge<T>(answer: &Lookup<T>, blocker_for: impl FnOnce(Option<&T>) -> Option<Blocker>) -> Option<Blocker> {
    match answer {
        Lookup::Found(found) => blocker_for(Some(found)),
        Lookup::Missing | Lookup::Unknown => blocker_for(None),
        Lookup::Forbidden(permission) => Some(Blocker::MissingPermission(permission.clone())),
    }
}

pub fn exceeds_cost_limit(layer: LayerView) -> Option<Blocker> {
    let limit =
        layer.code.current_and_former().filter_map(|named| named.rules.max_monthly_increase).reduce(f64::min)?;
    // A preview has no estimate. Its full plan is held to the limit.
    match &layer.progress.open_plan().filter(|_| !layer.progress.shows_preview())?.summary.cost {
        Some(Cost::Monthly { difference, .. }) if *difference <= limit => None,
        Some(Cost::Monthly { difference, currency }) => {
            Some(Blocker::CostTooHigh { increase: *difference, limit, currency: currency.clone() })
        }
        Some(Cost::Unknown { .. }) | None => Some(Blocker::CostUnknown { limit }),
    }
}
