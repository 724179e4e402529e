//! Works out how each commit came to a tracked branch: by which pull request, or by whose direct push.
//!
//! A tracked branch is one that layers deploy from. The answer decides who is to apply a commit, and who counts as its
//! author and so cannot approve it.

use std::collections::{BTreeSet, HashMap, HashSet};

use anyhow::{Result, ensure};

use super::{Reconciler, branches::BranchUpdate, late_merges::OpenPull};
use crate::{
    common::ids::Oid,
    github::{self, MergedPull, RecentMerges},
    layers::Catalog,
    policy::{self, BranchCommit, LayerRecord},
    store::pushes::Push,
};

/// How many commits of one push are traced to their pull requests. Older ones count as pushed directly.
const LOOKUPS: usize = 200;

/// What GitHub has said about merges during this turn, by branch, so that nothing is asked twice.
#[derive(Default)]
pub(super) struct KnownMerges {
    of_commit: HashMap<(String, Oid), Option<MergedPull>>,
    pub recent: HashMap<String, RecentMerges>,
    pub open: HashMap<String, Vec<OpenPull>>,
}

impl Reconciler<'_> {
    /// The commits that alter an input or the settings of any layer in `catalogs`, each with the pull request that merged it.
    pub async fn branch_commits(
        &self,
        update: &mut BranchUpdate,
        branch: &str,
        catalogs: &[&Catalog],
        commits: &[(Oid, Vec<String>)],
    ) -> Result<Vec<BranchCommit>> {
        let layers = catalogs.iter().flat_map(|it| it.layers());
        let inputs: HashSet<_> = layers.flat_map(|layer| layer.inputs.paths().chain(layer.settings_files())).collect();
        let mut found = Vec::new();
        for (commit, paths) in commits.iter().rev() {
            if paths.iter().any(|path| inputs.contains(path.as_str())) {
                let pull = if found.len() < LOOKUPS { self.pull_of(update, branch, commit).await? } else { None };
                found.push(BranchCommit { commit: commit.clone(), paths: paths.clone(), pull });
            }
        }
        found.reverse();
        Ok(found)
    }

    /// Makes the pushers authors of the code that they pushed directly, together with whoever asked a bot for its push.
    /// GitHub reports a merge as a push too, but whoever merges is no author.
    pub async fn count_pushes(
        &self,
        update: &mut BranchUpdate,
        name: &str,
        catalog: &Catalog,
        pushes: &[Push],
    ) -> Result<()> {
        update.counted.extend(pushes.iter().map(|push| push.id));
        let is_unapplied = |record: &LayerRecord| {
            record.has_new_settings() || (record.branch() == name && record.may_have_unapplied_changes())
        };
        if pushes.is_empty() || !update.ledger.records().any(|(_, record)| is_unapplied(record)) {
            return Ok(());
        }
        for push in pushes {
            let paths = self.pushed_directly(update, name, push).await?;
            // Without `paths`, git no longer has the commits either.
            let requesters = if paths.is_some() { self.requesters_of_push(push).await? } else { BTreeSet::new() };
            for author in requesters.into_iter().chain([push.by.id]) {
                policy::record_direct_push(&mut update.ledger, name, catalog, author, paths.as_ref());
            }
        }
        Ok(())
    }

    /// The files that a push altered in commits that belong to no pull request. None if git can no longer tell.
    async fn pushed_directly(
        &self,
        update: &mut BranchUpdate,
        branch: &str,
        push: &Push,
    ) -> Result<Option<BTreeSet<String>>> {
        let Some(before) = &push.before else { return Ok(None) };
        if !self.fetch_commit(before).await? || !self.fetch_commit(&push.after).await? {
            return Ok(None);
        }
        if !self.git.is_ancestor(before, &push.after).await? {
            return Ok(Some(self.git.changed_paths(before, &push.after).await?.into_iter().collect()));
        }
        let mut pushed = BTreeSet::new();
        for (age, (commit, paths)) in self.git.first_parents(before, &push.after).await?.into_iter().rev().enumerate() {
            if age >= LOOKUPS || self.pull_of(update, branch, &commit).await?.is_none() {
                pushed.extend(paths);
            }
        }
        Ok(Some(pushed))
    }

    /// The pull request that brought a commit to the branch, with its author. None for a direct push.
    async fn pull_of(&self, update: &mut BranchUpdate, branch: &str, commit: &Oid) -> Result<Option<MergedPull>> {
        let (KnownMerges { of_commit, recent, .. }, key) =
            (&mut update.known_merges, (branch.to_owned(), commit.clone()));
        if let Some(known) = of_commit.get(&key) {
            return Ok(*known);
        }
        // The recent merges are listed first. In the other order, both calls would miss a merge that GitHub ties to its
        // commit between them.
        if !recent.contains_key(branch) {
            recent.insert(branch.to_owned(), self.github.recent_merges(branch).await?);
        }
        let merger = match recent[branch].by_last_commit.get(commit) {
            Some(merger) => Some(*merger),
            None => self.github.merged_by_pull(commit, branch).await?,
        };
        // The commit may belong to a rebase that GitHub has yet to report. Taking it for a direct push would make an
        // author of whoever merged.
        ensure!(
            merger.is_some() || !recent[branch].any_unassociated,
            github::Error::lagging(format!("it has yet to say what brought in {commit}"))
        );
        of_commit.insert(key, merger);
        Ok(merger)
    }
}
