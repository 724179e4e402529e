//! Works out which files each person pushed to a pull request. Whoever pushed to a layer's files is one of its authors,
//! whose approval of that layer does not normally count.

use std::collections::BTreeSet;

use anyhow::Result;

use super::{Reconciler, code::is_gone};
use crate::{
    common::ids::{IssueNumber, Oid},
    git::{self, Merged},
    policy::{Pull, PullState, Push},
    store,
};

impl Reconciler<'_> {
    /// Adds the newly delivered pushes to those that are `known`. A known push is not worked out again, because a
    /// force-push or the merge may since have hidden what it did.
    pub async fn pushes(&self, number: IssueNumber, pull: &Pull, mut known: Vec<Push>) -> Result<Vec<Push>> {
        let tips = &self.ledger.repo.tips;
        let mut references = vec![format!("refs/pull/{number}/head")];
        // Pushes from before the pull request was opened count too, unless its head is a tracked branch that is promoted.
        if !pull.from_fork && !tips.contains_key(&pull.head_branch) && pull.state == PullState::Open {
            references.push(format!("refs/heads/{}", pull.head_branch));
        }
        let pushes = store::pushes::to_refs(&self.server.db, self.repo.id, &references).await?;
        let creation = pushes.iter().rposition(|push| push.is_to_a_branch() && push.before.is_none()).unwrap_or(0);
        for (place, push) in pushes.into_iter().enumerate() {
            if known.iter().any(|it| it.by == push.by.id && it.head == push.after) {
                continue;
            }
            // A push from before the branch's creation was to an earlier branch of that name, unless the pull request has
            // the pushed commit, in which case only the webhooks were out of order.
            if place < creation && push.is_to_a_branch() && !self.is_own_commit(pull, &push.after).await {
                continue;
            }
            let paths = match tips.get(&pull.base) {
                // The author cannot approve in any case.
                _ if push.by.id == pull.author.id => Some(BTreeSet::new()),
                Some(base) => self.pushed_paths(&push, base).await?,
                // The push is worked out later, if the pull request ever gets a base that is tracked.
                None => continue,
            };
            known.push(Push { by: push.by.id, head: push.after, paths });
        }
        Ok(known)
    }

    /// Whether the commit is one of the pull request's own. A commit that git lacks is not.
    async fn is_own_commit(&self, pull: &Pull, commit: &Oid) -> bool {
        let Some(base) = self.ledger.repo.tips.get(&pull.base) else { return false };
        let is_in = async |tip| self.git.is_ancestor(commit, tip).await.unwrap_or(false);
        is_in(&pull.head).await && !is_in(base).await
    }

    /// The files that a push altered, or None if git can no longer tell.
    /// Leaves out what merely came along from the base, so that "Update branch" makes nobody an author.
    async fn pushed_paths(&self, push: &store::pushes::Push, base: &Oid) -> Result<Option<BTreeSet<String>>> {
        if !self.fetch_commit(&push.after).await? {
            return Ok(None);
        }
        // Git would hold the whole difference in memory, however many files it has.
        match self.git.tree(&push.after).await {
            Err(git::Error::TooManyFiles) => return Ok(None),
            tree => drop(tree?),
        }
        let own = self.own_paths(&push.after, base).await?;
        // A branch that was made with no commit of its own holds nobody's work.
        let Some(before) = &push.before else { return Ok(Some(own.unwrap_or_default())) };
        if !self.fetch_commit(before).await? {
            return Ok(None);
        }
        let updated = match self.fork_point(&push.after, base).await? {
            Some(fork) => self.git.merge(&fork, before).await?,
            None => Merged::Conflict(Vec::new()),
        };
        let start = if let Merged::Tree(cleanly_updated) = &updated { cleanly_updated } else { before };
        let mut paths = BTreeSet::from_iter(self.git.changed_paths(start, &push.after).await?);
        if let Some(own) = own {
            let own_before = self.own_paths(before, base).await?.unwrap_or_default();
            paths.retain(|path| own.contains(path) || own_before.contains(path));
        }
        Ok(Some(paths))
    }

    /// The files that differ between a commit and its fork point. None once the base contains the commit.
    pub async fn own_paths(&self, commit: &Oid, base: &Oid) -> Result<Option<BTreeSet<String>>> {
        match self.fork_point(commit, base).await? {
            Some(fork) => Ok(Some(self.git.changed_paths(&fork, commit).await?.into_iter().collect())),
            None => Ok(None),
        }
    }

    /// Where the commit branched off from `base`. None if `base` contains the commit, or shares no history with it.
    async fn fork_point(&self, commit: &Oid, base: &Oid) -> Result<Option<Oid>> {
        Ok(self.git.merge_base(base, commit).await?.filter(|fork| fork != commit))
    }

    /// Fetches a commit unless git has it already. Returns false if GitHub no longer has the commit.
    pub async fn fetch_commit(&self, commit: &Oid) -> Result<bool> {
        if self.git.has(commit).await {
            return Ok(true);
        }
        match self.server.fetch(&self.repo, &[commit.as_str()]).await {
            Err(error) if is_gone(&error) => Ok(false),
            fetched => fetched.map(|_| true),
        }
    }
}
