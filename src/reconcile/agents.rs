//! Works out who asked a coding agent for a change, and so is an author of it: the assignees of an agent's pull request,
//! and the co-authors of a bot's commits.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;

use super::Reconciler;
use crate::{
    common::ids::{Oid, UserId},
    git::CoAuthored,
    github::PullDetails,
    policy::{Contribution, PullState},
    store::pushes::Push,
};

/// Parts of the logins of bots that update dependencies, and assign their pull requests to whoever is to review them.
/// Any other bot is taken for an agent, since the opposite mistake would let someone approve their own change.
const UPDATERS: [&str; 8] =
    ["dependabot", "depfu", "pre-commit-ci", "pyup", "renovate", "scala-steward", "snyk", "updatecli"];
/// For so many commits, a co-author is an author of that commit's files. Those of older commits are authors of all files.
const TRACED_COMMITS: usize = 50;

impl Reconciler<'_> {
    /// What people have asked agents to do in this pull request, as far as it shows now.
    pub async fn requests_to_agents(&self, details: &PullDetails) -> Result<Vec<Contribution>> {
        let login = details.pull.author.login.to_lowercase();
        let is_agents = details.is_opened_by_bot && !UPDATERS.iter().any(|updater| login.contains(updater));
        let mut requests = Vec::new();
        if is_agents {
            // Anyone who can approve can also take themselves off the assignees.
            let ever_assigned = self.github.ever_assigned(details.number).await?;
            let assignees = ever_assigned.iter().chain(&details.assignees);
            requests.extend(assignees.map(|assignee| Contribution { by: assignee.id, paths: None }));
        }

        let mut commits = self.co_authored_in(details).await?;
        commits.retain(|commit| is_agents || is_made_by_bot(commit));
        let needs_look_up = commits.iter().flat_map(|it| &it.co_authors).any(|it| noreply_account(it).is_none());
        let accounts =
            if needs_look_up { self.github.accounts_in_commits(details.number).await? } else { BTreeMap::new() };
        for (age, CoAuthored { commit, co_authors, .. }) in commits.iter().enumerate() {
            // Whoever asked for a whole pull request is like someone who opened it.
            let paths = match is_agents || age >= TRACED_COMMITS {
                true => None,
                false => self.git.changed_paths(&Oid::new(format!("{commit}^")), commit).await.ok(),
            };
            let people = co_authors.iter().filter_map(|it| noreply_account(it).or_else(|| accounts.get(it).copied()));
            requests.extend(people.map(|by| Contribution { by, paths: paths.clone().map(BTreeSet::from_iter) }));
        }
        Ok(requests)
    }

    /// The pull request's own commits that have co-authors, newest first.
    async fn co_authored_in(&self, PullDetails { pull, .. }: &PullDetails) -> Result<Vec<CoAuthored>> {
        let tips = &self.ledger.repo.tips;
        let base = match (&pull.state, tips.get(&pull.base)) {
            // The authors of what one tracked branch promotes to another are no authors of the promotion.
            _ if !pull.from_fork && tips.contains_key(&pull.head_branch) => None,
            (PullState::Open, Some(tip)) => self.fetch_commit(tip).await?.then(|| tip.to_string()),
            (PullState::Merged { commit: Some(merge), .. }, Some(_)) => {
                self.fetch_commit(merge).await?.then(|| format!("{merge}^"))
            }
            _ => None,
        };
        match base {
            Some(base) if self.fetch_commit(&pull.head).await? => Ok(self.git.co_authored(&base, &pull.head).await?),
            _ => Ok(Vec::new()),
        }
    }

    /// The co-authors of the commits that a bot has pushed straight to a branch.
    pub async fn requesters_of_push(&self, push: &Push) -> Result<BTreeSet<UserId>> {
        let Some(before) = push.before.as_ref().filter(|_| push.by.is_bot()) else { return Ok(BTreeSet::new()) };
        let commits = self.git.co_authored(before, &push.after).await?;
        Ok(commits.iter().flat_map(|it| &it.co_authors).filter_map(|address| noreply_account(address)).collect())
    }
}

fn is_made_by_bot(commit: &CoAuthored) -> bool {
    commit.makers.iter().any(|name_or_address| name_or_address.contains("[bot]") || name_or_address == "Copilot")
}

/// The account in an address such as `583231+octocat@users.noreply.github.com`. An Enterprise Server has its own host.
fn noreply_account(address: &str) -> Option<UserId> {
    let (mailbox, _) = address.split_once("@users.noreply.")?;
    mailbox.split_once('+')?.0.parse().ok().map(UserId)
}
