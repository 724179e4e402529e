//! Connects the policy, which does no I/O, with the world. For each change (a pull request or an issue) that is due, it
//! reads the facts from GitHub and git, has the policy decide, and commits the decision.
//!
//! One worker at a time does this for a repository. Locks, baselines and pending changes are shared by the
//! repository's changes, and a single writer rules out races for them. That is no bottleneck, because a decision takes
//! milliseconds, and the runs are shared among all workers.
//!
//! The ledger is the set of layer records that holds those shared things: which pull request has locked a layer, what
//! was last applied (the baseline), and which change is to apply it next (the pending change).

mod agents;
mod branches;
mod code;
mod commit;
mod decision;
mod edits;
mod elsewhere;
mod events;
mod installations;
mod intake;
mod late_merges;
mod merges;
mod other_rules;
mod pull;
mod pushers;
mod questions;
mod retry;
mod stacks;
mod unseen;
mod untrusted;

use std::collections::BTreeSet;

use anyhow::Result;
use chrono::Utc;
pub use installations::sync_installations;
pub use intake::intake;

use crate::{
    common::ids::{IssueNumber, Repo, RepoId},
    git,
    github::RepoClient,
    layers::Cache,
    policy::{self, Ledger},
    server::Server,
    store::{
        self,
        tasks::{Claim, Task},
    },
};

/// How many changes are decided in one go, so that a new webhook never waits behind many changes that were merely woken.
const CHANGES_PER_TURN: i64 = 16;

/// Each repository's ledger with its version, up to so many layers in all.
/// Reading a large ledger anew would cost more than all else in a decision.
static LEDGERS: Cache<RepoId, (i64, Ledger)> = Cache::new(20_000);

/// One worker's turn at one repository. Each file of this module adds the methods for one step of the turn.
struct Reconciler<'a> {
    server: &'a Server,
    /// This worker's sole right to the repository's task, which another worker can take over if this one falls silent.
    claim: &'a Claim,
    repo: Repo,
    github: RepoClient,
    git: git::Repository,
    /// The ledger as the database has it.
    ledger: Ledger,
    /// The version of `ledger`, which rises with every commit.
    version: i64,
}

/// Follows the repository's branches if GitHub has news of them, and decides on the changes that are due.
pub async fn run(server: &Server, claim: &Claim) -> Result<()> {
    let Task::Reconcile(id) = claim.task else { anyhow::bail!("{:?} is no repository's task", claim.task) };
    intake::wait_briefly(server).await?;
    let row = store::repos::load(&server.db, id).await?;
    let app = server.github().await;
    if !row.installed || !server.settings.serves(&row.repo, &app.identity().await?.owner) {
        return Ok(());
    }
    let ledger = match LEDGERS.get(&id) {
        Some((version, ledger)) if version == row.version => ledger,
        _ => Ledger::new(row.repo_state.unwrap_or_default(), store::layers::load(&server.db, id).await?),
    };
    let (github, git) = (app.repo(&row.repo), server.git(id));
    let mut reconciler = Reconciler { server, claim, repo: row.repo, github, git, ledger, version: row.version };

    let due = store::changes::due(&server.db, id, CHANGES_PER_TURN).await?;
    let pulls_to_refresh: BTreeSet<IssueNumber> =
        due.iter().filter(|it| it.needs_refresh).filter_map(|it| it.key.pull()).collect();
    // `heard` counts the events about the repository's branches, and `fetched` is what it was before the last fetch.
    let merged = match row.heard > row.fetched || due.iter().any(|change| change.needs_refresh) {
        true => reconciler.refresh(row.heard, &pulls_to_refresh).await,
        false => Ok(BTreeSet::new()),
    };
    for change in &due {
        match &merged {
            Err(error) if change.needs_refresh => reconciler.retry_later(change, error).await?,
            // This pull request has just been found merged. It is read afresh and decided in the next turn.
            Ok(merged) if !change.needs_refresh && change.key.pull().is_some_and(|number| merged.contains(&number)) => {
            }
            // While GitHub is unavailable, results of runs are still taken in, and what follows from them is planned.
            _ => reconciler.decide_or_retry_later(change).await?,
        }
    }
    reconciler.tell_other_repositories().await?;
    reconciler.follow_other_repositories(BTreeSet::new()).await?;
    merged?;
    reconciler.schedule().await
}

impl Reconciler<'_> {
    /// Starts the drift plans that are due, and sets the time of the next turn.
    async fn schedule(&mut self) -> Result<()> {
        let mut ledger = self.ledger.clone();
        let next_drift = policy::start_drift(&mut ledger, Utc::now());
        if ledger.edited_since(&self.ledger).next().is_some() {
            let mut tx = self.begin().await?;
            let version = self.save_ledger(&mut tx, &ledger, None).await?;
            self.commit(tx, ledger, version).await?;
        }
        let next_change = store::changes::next_due(&self.server.db, self.repo.id).await?;
        if let Some(time) = next_change.into_iter().chain(next_drift).min() {
            store::tasks::schedule_at(&self.server.db, self.claim.task, time).await?;
        }
        Ok(())
    }
}
