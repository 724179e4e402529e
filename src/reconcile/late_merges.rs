//! Tells a merge that GitHub has yet to report from a direct push.
//!
//! A branch can move seconds before its pull request reads as merged, and a squash or a rebase leaves no trace of the
//! pull request in its commits. What gives such a merge away is its content: the branch now holds the whole change of a
//! pull request that is open. Only then does Terrace wait, so that other direct pushes are followed at once.

use std::collections::{BTreeSet, HashSet};

use anyhow::{Result, ensure};
use chrono::{TimeDelta, Utc};

use super::{Reconciler, merges::KnownMerges};
use crate::{
    common::ids::{Oid, UserId},
    git::Merged,
    github,
    policy::BranchCommit,
    store,
};

/// How long Terrace waits for the merge to be reported. Someone may also have pushed the same change directly, which is
/// far less likely if GitHub itself has made the commit.
const PATIENCE: TimeDelta = TimeDelta::seconds(20);
const PATIENCE_FOR_GITHUBS_COMMIT: TimeDelta = TimeDelta::minutes(2);
/// How many of the newest commits that touch a pull request's files are compared with the pull request.
const COMPARED_COMMITS: usize = 20;

/// A pull request that reads as open.
#[derive(Clone)]
pub(super) struct OpenPull {
    author: UserId,
    head: Oid,
}

/// The change of an open pull request, which has reached the branch by a direct push.
pub(super) struct PushedPull {
    pub author: UserId,
    pub paths: BTreeSet<String>,
}

impl Reconciler<'_> {
    /// Fails while any of `commits`, which follow `from` on the branch, may be a merge that GitHub has yet to report.
    /// `traced` are those of the commits that alter a layer. Returns the pull requests that were waited for in vain.
    pub async fn wait_for_late_merges(
        &self,
        known: &mut KnownMerges,
        branch: &str,
        (from, commits): (&Oid, &[(Oid, Vec<String>)]),
        traced: &[BranchCommit],
    ) -> Result<Vec<PushedPull>> {
        if traced.iter().all(|commit| commit.pull.is_some()) {
            return Ok(Vec::new());
        }
        let merged: HashSet<_> = traced.iter().filter(|it| it.pull.is_some()).map(|it| &it.commit).collect();
        let unexplained: Vec<_> = commits.iter().filter(|(commit, _)| !merged.contains(commit)).collect();
        let mut pushed = Vec::new();
        for OpenPull { author, head } in self.open_pulls(known, branch).await? {
            let Some((commit, paths)) = self.commit_that_holds(&head, from, &unexplained).await? else { continue };
            let is_githubs = self.git.committer(commit).await?.starts_with("GitHub");
            let patience = if is_githubs { PATIENCE_FOR_GITHUBS_COMMIT } else { PATIENCE };
            let deadline = store::pushes::await_merge(&self.server.db, self.repo.id, commit).await? + patience;
            if Utc::now() < deadline {
                store::tasks::schedule_at(&self.server.db, self.claim.task, deadline).await?;
                return Err(github::Error::lagging(format!("it has yet to say whether {commit} is a merge")).into());
            }
            pushed.push(PushedPull { author, paths });
        }
        Ok(pushed)
    }

    /// The open pull requests into the branch, with their heads as git has them, since the API can show an old head.
    async fn open_pulls(&self, known: &mut KnownMerges, branch: &str) -> Result<Vec<OpenPull>> {
        if let Some(open) = known.open.get(branch) {
            return Ok(open.clone());
        }
        let listed = self.github.open_pulls(branch).await?;
        // A pull request that has turned merged since the commits were traced was in neither of the two answers.
        let merged_now = self.github.recent_merges(branch).await?.by_last_commit;
        let was_known = |commit| known.recent.get(branch).is_some_and(|it| it.by_last_commit.contains_key(commit));
        ensure!(merged_now.keys().all(was_known), github::Error::lagging("it has only just reported a merge"));

        let mut open = Vec::new();
        if !listed.is_empty() {
            let refspecs: Vec<_> =
                listed.iter().map(|it| format!("+refs/pull/{0}/head*:refs/pull/{0}/head*", it.number)).collect();
            let mut heads = self.server.fetch(&self.repo, &refspecs).await?.refs("refs/pull/").await?;
            open.extend(listed.iter().filter_map(|it| {
                Some(OpenPull { author: it.pull.author.id, head: heads.remove(&format!("{}/head", it.number))? })
            }));
        }
        known.open.insert(branch.to_owned(), open.clone());
        Ok(open)
    }

    /// One of `commits` that holds all that merging `head` would have added to `from`, and the files of that change.
    async fn commit_that_holds<'c>(
        &self,
        head: &Oid,
        from: &Oid,
        commits: &[&'c (Oid, Vec<String>)],
    ) -> Result<Option<(&'c Oid, BTreeSet<String>)>> {
        let Merged::Tree(merged) = self.git.merge(from, head).await? else { return Ok(None) };
        let paths = BTreeSet::from_iter(self.git.changed_paths(from, &merged).await?);
        let touching = commits.iter().filter(|(_, altered)| altered.iter().any(|path| paths.contains(path)));
        let touching: Vec<&'c Oid> = touching.map(|entry| &entry.0).collect();
        // Oldest first, so that the answer stays the same when more commits follow.
        for commit in &touching[touching.len().saturating_sub(COMPARED_COMMITS)..] {
            if let Merged::Tree(merged_again) = self.git.merge(commit, head).await?
                && self.git.changed_paths(commit, &merged_again).await?.is_empty()
            {
                return Ok(Some((commit, paths)));
            }
        }
        Ok(None)
    }
}
