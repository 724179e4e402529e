//! Updates the repository's stored records (the ledger) when a tracked branch moves. A tracked branch is one that
//! layers deploy from.
//!
//! A layer's record holds the code that was last applied (its baseline), the pull request or push that must apply it
//! next (its pending change), and its next drift check. `follow.rs` updates the first two and `drift.rs` the third.
//! `settings.rs` finds the layers whose settings a move has changed. This file describes a branch's move, and records direct pushes and branches whose layers cannot be worked out.

mod drift;
mod follow;
mod settings;

use std::collections::BTreeSet;

pub use self::{
    drift::{schedule_drift, start_drift},
    follow::follow_branch,
};
use super::{BrokenBranch, ChangeKey, LayerRecord, Ledger, Stop};
use crate::{
    common::ids::{IssueNumber, Oid, UserId},
    layers::{Catalog, Layer, path},
    owners::CodeOwners,
    run::Source,
};

/// One step of a tracked branch, from the tip that the ledger knows to a newer one.
pub struct Branch<'a> {
    pub name: &'a str,
    pub now: Snapshot<'a>,
    /// The earlier tip, read by today's rules, or `now` again if the branch is seen for the first time.
    /// None if a force-push has taken that commit away.
    pub before: Option<Snapshot<'a>>,
    /// Set if this step edits `.terrace.yml` or CODEOWNERS.
    pub earlier: Option<EarlierRules<'a>>,
    /// The new tip as the default branch's earlier `.terrace.yml` reads it, if that file or another tool's may differ.
    pub by_earlier_settings: Option<&'a Catalog>,
    /// CODEOWNERS at the new tip.
    pub owners: &'a CodeOwners,
    /// The first-parent commits between the two tips, oldest first.
    pub commits: &'a [BranchCommit],
}

/// Both tips of a step, as the rules from before the step read them.
pub struct EarlierRules<'a> {
    pub now: &'a Catalog,
    pub before: Snapshot<'a>,
    pub owners: &'a CodeOwners,
    /// The folders of the layers in `before` that the new tip no longer has.
    pub deleted_dirs: BTreeSet<&'a str>,
}

/// A commit (`source`) with the layers that were found in it (`catalog`).
#[derive(Clone, Copy)]
pub struct Snapshot<'a> {
    pub source: &'a Source,
    pub catalog: &'a Catalog,
}

/// One commit on a tracked branch, with the paths of the files that it altered.
pub struct BranchCommit {
    pub commit: Oid,
    pub paths: Vec<String>,
    /// The pull request that the commit merged, and that pull request's author. None for a direct push.
    pub pull: Option<(IssueNumber, UserId)>,
}

/// Why the layers of a tracked branch cannot be worked out.
pub struct DiscoveryFailure {
    /// The reason, in the form in which it is shown to people.
    pub stop: Stop,
    /// The branch at fault and its tip, unless that is the default branch.
    pub other_branch: Option<(String, Oid)>,
}

/// The branch that a layer deploys from.
pub fn tracked_branch<'a>(layer: &'a Layer, default_branch: &'a str) -> &'a str {
    layer.rules.branch.as_deref().unwrap_or(default_branch)
}

/// Makes whoever pushed straight to a tracked branch an author of the unapplied code, so that they cannot approve it.
/// `paths` is None if git can no longer tell what was pushed, which counts as everything.
pub fn record_direct_push(
    ledger: &mut Ledger,
    branch: &str,
    catalog: &Catalog,
    by: UserId,
    paths: Option<&BTreeSet<String>>,
) {
    let is_pushed_to = |record: &LayerRecord, layer: Option<&Layer>| {
        let inputs = [layer.map(|layer| &layer.inputs), record.baseline_inputs()];
        // The inputs of an ignored layer are unknown, so its whole folder counts.
        let is_ignored = layer.is_none() && record.is_suspended();
        let is_input = |file: &String| {
            inputs.iter().flatten().any(|inputs| inputs.contains(file))
                || (is_ignored && path::is_within(file, record.dir_from_name()))
        };
        paths.is_none_or(|paths| paths.iter().any(is_input))
    };
    for state in ledger.states_where(|record| record.branch() == branch && record.may_have_unapplied_changes()) {
        if ledger.get(&state).is_some_and(|record| is_pushed_to(record, catalog.by_state(&state).map(|it| &**it))) {
            ledger.update(&state, |record| record.add_unapplied_authors([by]));
        }
    }
    settings::record_direct_push(ledger, branch, catalog, by, paths);
}

/// Records whether the layers of all tracked branches can be worked out. While they cannot, one issue says so.
/// `tip` is that of the default branch.
pub fn record_discovery_failure(ledger: &mut Ledger, failure: Option<DiscoveryFailure>, tip: &Oid) {
    let open_issue = ledger.repo.broken.as_ref().map(|broken| broken.reported_in);
    ledger.repo.broken = failure.map(|DiscoveryFailure { stop, other_branch }| {
        let reported_in = open_issue.unwrap_or_else(|| ledger.new_change(ChangeKey::Push));
        BrokenBranch { stop, tip: tip.clone(), other_branch, reported_in }
    });
}
