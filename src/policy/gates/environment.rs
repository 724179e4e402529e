//! Holds applies to the branch policy and the wait timer of a layer's `github_environment`. GitHub enforces these for
//! Actions jobs only. The environment's required reviewers are counted in `tally.rs`, which also blocks a layer whose
//! environment cannot be read.

use std::collections::BTreeSet;

use chrono::{DateTime, TimeDelta, Utc};
use globset::GlobBuilder;

use super::Gate;
use crate::{
    common::ids::LayerName,
    policy::{
        Blocker, BranchPolicy, Environment, LayerRecord, Lookup, Stage,
        draft::{Decided, Draft},
        view::{LayerView, View},
    },
};

/// The environments of all the layer's names, and those of earlier rules that its unapplied code still answers to.
fn environments<'a>(view: View<'a>, layer: LayerView<'a>) -> impl Iterator<Item = (&'a String, &'a Environment)> {
    let current = layer.code.current_and_former().flat_map(|named| &named.rules.github_environment);
    let earlier = layer.record.into_iter().flat_map(LayerRecord::earlier_approvals).flat_map(|it| &it.environment);
    BTreeSet::from_iter(current.chain(earlier)).into_iter().filter_map(move |name| {
        let Lookup::Found(environment) = view.github.environment(name) else { return None };
        Some((name, environment))
    })
}

/// Whether the policy lets the change deploy from where its code is now. For an open pull request, that is its own
/// branch or GitHub's test merge.
fn admits_change(view: View, policy: &BranchPolicy) -> bool {
    match (&view.facts.pull, view.facts.key.pull()) {
        (Some(pull), Some(number)) if view.stage == Stage::Open => {
            // A fork's branch can have any name, including that of a protected branch.
            (!pull.from_fork && admits(policy, &pull.head_branch))
                || (matches!(policy, BranchPolicy::Any | BranchPolicy::Patterns(_))
                    && admits(policy, &format!("refs/pull/{number}/merge")))
        }
        _ => admits(policy, &view.facts.code.branch),
    }
}

fn admits(policy: &BranchPolicy, branch: &str) -> bool {
    match policy {
        BranchPolicy::Any => true,
        BranchPolicy::Protected(branches) => branches.contains(branch),
        BranchPolicy::Patterns(patterns) => patterns.iter().any(|pattern| matches_pattern(pattern, branch)),
    }
}

/// GitHub matches as Ruby's `File.fnmatch` does for paths: braces are plain characters, and only `**/` crosses a `/`.
fn matches_pattern(pattern: &str, branch: &str) -> bool {
    let pattern = pattern.replace('{', "[{]").replace('}', "[}]");
    let pattern = pattern.strip_suffix("**").map_or(pattern.clone(), |start| format!("{start}*"));
    GlobBuilder::new(&pattern).literal_separator(true).build().is_ok_and(|glob| glob.compile_matcher().is_match(branch))
}

/// The environments that take the layer's apply neither now nor after the merge.
pub fn blockers(view: View, layer: LayerView) -> Vec<Blocker> {
    let branch = &view.facts.code.branch;
    environments(view, layer)
        .filter(|(_, it)| !admits_change(view, &it.branch_policy) && !admits(&it.branch_policy, branch))
        .map(|(name, _)| Blocker::BranchNotAllowed { environment: name.clone(), branch: branch.clone() })
        .collect()
}

/// An environment that takes no apply from the open pull request, so that the merge has to come first.
pub fn awaiting_merge(view: View, layer: LayerView) -> Option<String> {
    if view.stage != Stage::Open {
        return None;
    }
    environments(view, layer).find(|(_, it)| !admits_change(view, &it.branch_policy)).map(|(name, _)| name.clone())
}

/// The environment with the longest wait timer, and that timer.
fn longest_timer(view: View, layer: LayerView) -> Option<(String, TimeDelta)> {
    let timed = environments(view, layer).filter(|(_, environment)| environment.wait_minutes > 0);
    let (name, longest) = timed.max_by_key(|(_, environment)| environment.wait_minutes)?;
    Some((name.clone(), TimeDelta::minutes(longest.wait_minutes.into())))
}

/// The environment whose wait timer holds the layer's requested apply back, and when the timer ends.
pub fn running_timer(view: View, layer: LayerView) -> Option<(String, DateTime<Utc>)> {
    let started_at = layer.progress.request()?.timer_started_at().unwrap_or(view.facts.now);
    let (name, length) = longest_timer(view, layer)?;
    (view.facts.now < started_at + length).then(|| (name, started_at + length))
}

/// Starts a layer's wait timer at this time, or stops it.
pub struct TimerChange(LayerName, Option<DateTime<Utc>>);

/// A wait timer runs while the apply is requested and its gate is open, so that people have the whole time to object to
/// what has been approved.
pub fn timers(view: View) -> Vec<TimerChange> {
    let changes = view.layers().filter_map(|layer| {
        let is_started = layer.progress.request()?.timer_started_at().is_some();
        let should_run = longest_timer(view, layer).is_some() && Gate::for_request(view, layer).is_open();
        (should_run != is_started).then(|| TimerChange(layer.name.clone(), should_run.then_some(view.facts.now)))
    });
    changes.collect()
}

impl Decided for TimerChange {
    fn record(self, draft: &mut Draft) {
        draft.update_layer(&self.0, |layer| layer.set_timer_start(self.1));
    }
}

#[cfg(test)]
mod tests {
    use super::matches_pattern;

    #[test]
    fn patterns_match_as_on_github() {
        for (pattern, branch, matches) in [
            ("main", "main", true),
            ("main", "Main", false),
            ("main", "not/main", false),
            ("*", "release/1", false),
            ("release/*", "release/1", true),
            ("release/*", "release/1/fix", false),
            ("release/**", "release/1/fix", false),
            ("release/**/*", "release/1/fix", true),
            ("release/**/*", "release/1", true),
            ("v[0-9]?", "v1a", true),
            ("{main,next}", "main", false),
            ("[", "[", false),
        ] {
            assert_eq!(matches_pattern(pattern, branch), matches, "{pattern} and {branch}");
        }
    }
}
