//! Fetches a repository, and brings its ledger (the stored record of each layer) up to the new commits of its tracked
//! branches, which are those that layers deploy from. This file reads git, and `policy::follow_branch` judges each
//! step.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    sync::Arc,
};

use anyhow::Result;
use chrono::Utc;

use super::{
    Reconciler,
    code::{owners_blob, settings_blobs},
    late_merges::PushedPull,
    merges::KnownMerges,
};
use crate::{
    common::ids::{Digest, IssueNumber, Oid, Repo},
    github,
    layers::{self, Catalog},
    policy::{self, Branch, DiscoveryFailure, EarlierRules, Ledger, Snapshot},
    run::Source,
    server::{Server, code::Code},
    store::{self, pushes::Push, tasks::Task},
};

/// What following the branches has found so far. All of it is committed in one transaction.
pub(super) struct BranchUpdate {
    pub ledger: Ledger,
    pub known_merges: KnownMerges,
    /// The pull requests whose merges are among the new commits.
    merged: BTreeSet<IssueNumber>,
    /// The ids of the pushes whose pushers are now in the ledger.
    pub counted: Vec<i64>,
}

/// The hash of all but the code that decides which layers a repository has: the platform's rules, and the edition of
/// discovery.
pub(super) fn platform_rules_digest(server: &Server, repo: &Repo) -> Digest {
    Digest::of([&*format!("{:?}", server.platform.rules_for(repo)), layers::EDITION])
}

impl Reconciler<'_> {
    /// Fetches the branches and the heads of `pulls_to_refresh` at once, and commits the ledger that follows from them.
    /// `heard` is the repository's count of events before the fetch. Returns the pull requests that are newly merged.
    pub async fn refresh(
        &mut self,
        heard: i64,
        pulls_to_refresh: &BTreeSet<IssueNumber>,
    ) -> Result<BTreeSet<IssueNumber>> {
        // Only the pushes that were delivered before the fetch are sure to be among the fetched commits.
        let newest_push = store::pushes::newest(&self.server.db).await?;
        // The refs are patterns, so that the fetch does not fail on a ref which GitHub has yet to make.
        let heads =
            pulls_to_refresh.iter().map(|number| format!("refs/pull/{number}/head*")).chain(["refs/heads/*".into()]);
        let refspecs: Vec<_> = heads.map(|pattern| format!("+{pattern}:{pattern}")).collect();
        let (settings, fetched) = tokio::join!(self.github.settings(), self.server.fetch(&self.repo, &refspecs));
        let (settings, heads) = (settings?, fetched?.refs("refs/heads/").await?);
        self.ensure_name_is(&settings.full_name).await?;

        let mut update = BranchUpdate {
            ledger: self.ledger.clone(),
            known_merges: KnownMerges::default(),
            merged: BTreeSet::new(),
            counted: Vec::new(),
        };
        update.ledger.repo.is_public = !settings.private;
        if let Some(tip) = heads.get(&settings.default_branch) {
            update.ledger.repo.default_branch = settings.default_branch;
            let failure = self.follow_all(&mut update, tip, &heads, newest_push).await?;
            policy::record_discovery_failure(&mut update.ledger, failure, tip);
        }

        let mut tx = self.begin().await?;
        let version = self.save_ledger(&mut tx, &update.ledger, None).await?;
        store::repos::mark_fetched(&mut *tx, self.repo.id, heard).await?;
        for number in update.merged.difference(pulls_to_refresh) {
            store::changes::request_pull_refresh(&mut *tx, self.repo.id, *number).await?;
        }
        if !update.counted.is_empty() {
            store::pushes::mark_counted(&mut *tx, &update.counted).await?;
            // An apply may have been waiting to hear who pushed.
            let waiting: BTreeSet<_> = update.ledger.records().filter_map(|(_, record)| record.pending()).collect();
            store::changes::wake(&mut *tx, self.repo.id, &Vec::from_iter(waiting)).await?;
        }
        if update.ledger.repo.is_public != self.ledger.repo.is_public {
            store::publishing::republish_recent(&mut tx, self.repo.id).await?;
        }
        self.commit(tx, update.ledger, version).await?;
        Ok(update.merged)
    }

    /// Fails if the repository or its account has been renamed, until `sync_installations` has stored the new name.
    /// GitHub redirects calls about the repository, but would not find the account's teams.
    async fn ensure_name_is(&self, full_name: &str) -> Result<()> {
        if full_name.eq_ignore_ascii_case(&self.repo.full_name) {
            return Ok(());
        }
        store::tasks::schedule(&self.server.db, Task::SyncInstallations).await?;
        Err(github::Error::lagging(format!("the repository is now called {full_name}")).into())
    }

    /// Follows all tracked branches or, if the layers of one cannot be worked out, none.
    /// `rules` is the tip of the default branch, and `heads` has the tips of all branches.
    async fn follow_all(
        &self,
        update: &mut BranchUpdate,
        rules: &Oid,
        heads: &BTreeMap<String, Oid>,
        newest_push: i64,
    ) -> Result<Option<DiscoveryFailure>> {
        let source = |tip: &Oid| Source { base: tip.clone(), head: None, rules: rules.clone() };
        let default = update.ledger.repo.default_branch.clone();
        let main = match self.load(&source(rules)).await? {
            Ok(code) => code,
            Err(stop) => return Ok(Some(DiscoveryFailure { stop, other_branch: None })),
        };
        // A layer that exists on its own branch alone is not in this catalog, so the branches followed so far stay.
        let named = main.catalog.layers().iter().filter_map(|layer| layer.rules.branch.as_ref());
        let names: BTreeSet<_> = named.chain(self.ledger.repo.tips.keys()).chain([&default]).collect();
        let mut branches = Vec::new();
        for (name, tip) in heads.iter().filter(|(name, _)| names.contains(name)) {
            let code = match self.load(&source(tip)).await? {
                Ok(code) => code,
                Err(stop) => {
                    return Ok(Some(DiscoveryFailure { stop, other_branch: Some((name.clone(), tip.clone())) }));
                }
            };
            let deploys = code.catalog.layers().iter().any(|layer| policy::tracked_branch(layer, &default) == name);
            if *name == default || deploys || self.ledger.records().any(|(_, it)| it.branch() == name && it.exists()) {
                branches.push((name, source(tip), code));
            }
        }

        // The default branch goes last, so that its commits find the layers whose settings they change on the others.
        branches.sort_by_key(|(name, ..)| **name == default);

        let platform_rules = Some(platform_rules_digest(self.server, &self.repo));
        let old = &self.ledger.repo;
        let same_rules = old.tips.get(&old.default_branch) == Some(rules) && old.platform_rules == platform_rules;
        update.ledger.repo.platform_rules = platform_rules;
        // A branch that is deleted keeps its last tip, to be followed from there if it is made again.
        let is_tracked = |name: &String| branches.iter().any(|(tracked, ..)| *tracked == name);
        update.ledger.repo.tips.retain(|name, _| is_tracked(name) || !heads.contains_key(name));
        for (name, source, code) in &branches {
            let reference = format!("refs/heads/{name}");
            let pushes = store::pushes::uncounted(&self.server.db, self.repo.id, &reference, newest_push).await?;
            if !same_rules || old.tips.get(*name) != Some(&source.base) {
                self.follow(update, name, source, &pushes).await?;
                policy::schedule_drift(&mut update.ledger, name, &code.catalog, Utc::now());
            }
            self.count_pushes(update, name, &code.catalog, &pushes).await?;
        }
        Ok(None)
    }

    /// Follows one branch up to `to`, push by push, so that only what was pushed together is judged as one.
    async fn follow(&self, update: &mut BranchUpdate, name: &str, to: &Source, pushes: &[Push]) -> Result<()> {
        // Terrace may first hear of a repository through a push. That push is a change, and no part of the baseline.
        let first = pushes.first().and_then(|push| push.before.as_ref()).filter(|_| self.ledger.repo.tips.is_empty());
        let mut from = self.ledger.repo.tips.get(name).or(first).unwrap_or(&to.base).clone();
        let commits = match from != to.base && self.fetch_commit(&from).await? {
            true => self.git.first_parents(&from, &to.base).await?,
            false => Vec::new(),
        };
        let is_default = name == update.ledger.repo.default_branch;
        let ends: HashSet<_> = pushes.iter().map(|push| &push.after).collect();
        // Each stop is the number of commits up to the end of one push. A push whose layers cannot be worked out is
        // judged together with the next.
        let stops = (1..commits.len()).filter(|&count| ends.contains(&commits[count - 1].0)).chain([commits.len()]);
        let mut done = 0;
        for stop in stops {
            let tip = if stop == commits.len() { &to.base } else { &commits[stop - 1].0 };
            let source =
                Source { base: tip.clone(), head: None, rules: if is_default { tip } else { &to.rules }.clone() };
            if let Ok(now) = self.load(&source).await? {
                self.step(update, name, &from, (&source, &now), &commits[done..stop]).await?;
                (from, done) = (tip.clone(), stop);
            }
        }
        Ok(())
    }

    /// Has the ledger follow the branch from the commit `from` to `source`, whose code is `now`.
    async fn step(
        &self,
        update: &mut BranchUpdate,
        name: &str,
        from: &Oid,
        (source, now): (&Source, &Code),
        commits: &[(Oid, Vec<String>)],
    ) -> Result<()> {
        let old_source = Source { base: from.clone(), ..source.clone() };
        let before = self.load_if_possible(&old_source).await?;
        let owners = self.owners(now).await?;
        let is_default = name == update.ledger.repo.default_branch;
        let edits_config =
            before.as_ref().is_some_and(|it| is_default && settings_blobs(&it.tree) != settings_blobs(&now.tree));
        let edits_rules =
            edits_config || before.as_ref().is_none_or(|it| owners_blob(&it.tree) != owners_blob(&now.tree));
        let by_earlier_rules =
            Source { rules: if edits_config { from } else { &source.rules }.clone(), ..old_source.clone() };
        // If the earlier rules cannot be read, these catalogs stay empty, and the policy asks for the default approvals.
        let (mut earlier_now, mut earlier_before, mut earlier_owners) =
            (Arc::<Catalog>::default(), Arc::<Catalog>::default(), owners.clone());
        if let Some(before) = before.as_ref().filter(|_| edits_rules) {
            earlier_now =
                self.catalog_if_possible(&Source { base: source.base.clone(), ..by_earlier_rules.clone() }).await?;
            earlier_before = self.catalog_if_possible(&by_earlier_rules).await?;
            earlier_owners = self.owners(before).await?;
        }
        let folders = earlier_before.layers().iter().map(|layer| layer.dir.as_str());
        let earlier = edits_rules.then(|| EarlierRules {
            now: &earlier_now,
            before: Snapshot { source: &by_earlier_rules, catalog: &earlier_before },
            owners: &earlier_owners,
            deleted_dirs: folders.filter(|dir| *dir != "." && !now.tree.is_folder(dir)).collect(),
        });

        let known_rules = self.ledger.repo.tips.get(&self.ledger.repo.default_branch);
        let by_earlier_settings = match known_rules.filter(|rules| !is_default && **rules != source.rules) {
            Some(rules) => Some(self.catalog_if_possible(&Source { rules: rules.clone(), ..source.clone() }).await?),
            None => edits_config.then(|| earlier_now.clone()),
        };

        let catalogs = [&*before.as_deref().unwrap_or(now).catalog, &earlier_before, &now.catalog];
        let traced = self.branch_commits(update, name, &catalogs, commits).await?;
        let pushed_pulls = self.wait_for_late_merges(&mut update.known_merges, name, (from, commits), &traced).await?;
        update.merged.extend(traced.iter().filter_map(|commit| Some(commit.pull?.0)));
        let branch = Branch {
            name,
            now: Snapshot { source, catalog: &now.catalog },
            before: before.as_ref().map(|code| Snapshot { source: &old_source, catalog: &code.catalog }),
            earlier,
            by_earlier_settings: by_earlier_settings.as_deref(),
            owners: &owners,
            commits: &traced,
        };
        policy::follow_branch(&mut update.ledger, &branch);
        // The code is theirs however it came, and GitHub may yet report the merge.
        for PushedPull { author, paths } in pushed_pulls {
            policy::record_direct_push(&mut update.ledger, name, &now.catalog, author, Some(&paths));
        }
        Ok(())
    }

    /// The layers of `source`, or none if that code is gone or cannot be read.
    async fn catalog_if_possible(&self, source: &Source) -> Result<Arc<Catalog>> {
        Ok(self.load_if_possible(source).await?.map(|code| code.catalog.clone()).unwrap_or_default())
    }
}
