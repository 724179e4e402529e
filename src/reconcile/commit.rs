//! Writes the policy's decision about a change (a pull request or an issue) to the database: all of it or none, and
//! only while this worker still holds its claim, the sole right to decide for the repository.
//!
//! The ledger is the set of layer records that all the repository's changes share. A change that is due, or woken, is
//! decided again. The report is what its summary and checks are to show.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use chrono::{DateTime, Utc};
use sqlx::{Postgres, Transaction};

use super::{LEDGERS, Reconciler};
use crate::{
    common::ids::ChangeId,
    policy::{AffectedChanges, ChangeKey, Decision, Ledger, Report},
    run::Priority,
    store::{
        self,
        changes::{CachedFacts, Due},
        runs::NewRun,
        tasks::Task,
    },
};

type Tx = Transaction<'static, Postgres>;

impl Reconciler<'_> {
    /// Begins a transaction, during which no other worker can take the repository over.
    pub async fn begin(&self) -> Result<Tx> {
        let mut tx = self.server.db.begin().await?;
        ensure!(self.claim.holds(&mut *tx).await?, "another worker has taken this repository over");
        Ok(tx)
    }

    /// Commits a transaction that has saved `ledger`, which from then on is the one in memory too.
    pub async fn commit(&mut self, tx: Tx, ledger: Ledger, version: i64) -> Result<()> {
        tx.commit().await?;
        LEDGERS.put(self.repo.id, (version, ledger.clone()), ledger.records().count() + 1);
        (self.ledger, self.version) = (ledger, version);
        Ok(())
    }

    /// Stores the ledger's edits, and makes every change due that they bear on, except the change `by` that made them.
    /// Returns the ledger's new version.
    pub async fn save_ledger(&self, tx: &mut Tx, ledger: &Ledger, by: Option<ChangeKey>) -> Result<i64> {
        let repo = self.repo.id;
        let version = store::repos::advance(&mut **tx, repo, self.version, &ledger.repo).await?;
        let version = version.context("the ledger was changed by another worker")?;

        let AffectedChanges { mut changes, states } = ledger.affected_changes_since(&self.ledger);
        if states.as_ref().is_none_or(|states| !states.is_empty()) {
            changes.extend(store::changes::watching(&mut **tx, repo, states.as_deref()).await?);
        }
        let woken: Vec<_> = changes.into_iter().filter(|key| Some(*key) != by).collect();
        if !woken.is_empty() {
            store::changes::wake(&mut **tx, repo, &woken).await?;
        }
        let edited: Vec<_> = ledger.edited_since(&self.ledger).collect();
        if !edited.is_empty() {
            store::layers::save(&mut **tx, repo, &edited).await?;
        }
        if edited.iter().any(|(_, record)| matches!(record.pending(), Some(ChangeKey::Push(_)))) {
            store::history::note_pushers(&mut **tx, repo).await?;
        }
        Ok(version)
    }

    /// Stores the decision with its runs, audit entries and actions. `shown` is the report that is stored so far, and
    /// `look_at` is when to decide again if no webhook comes.
    pub async fn save_decision(
        &mut self,
        due: &Due,
        cached: &CachedFacts,
        decision: Decision,
        shown: Option<&Report>,
        look_at: Option<DateTime<Utc>>,
    ) -> Result<()> {
        let (repo_id, change_id, effects) = (self.repo.id, due.id, &decision.effects);
        let mut tx = self.begin().await?;

        // Runs, then the repository, then changes, then tasks: every transaction takes its row locks in this order.
        let mut withdrawn = false;
        for run in &effects.stop {
            withdrawn |= store::runs::stop(&mut *tx, *run).await?;
        }
        for run in &effects.withdraw {
            withdrawn |= store::runs::withdraw(&mut *tx, *run).await?;
        }
        for run in &effects.hurry {
            store::runs::prioritise(&mut *tx, *run, Priority::Wanted).await?;
        }
        let mut needs_jobs = false;
        for run in effects.start.iter().cloned() {
            let pool = self.server.platform.pools.for_run(&self.repo, &run.spec);
            needs_jobs |= pool.is_some_and(|pool| pool.kubernetes().is_some());
            let pool = pool.map(|pool| pool.name.clone());
            store::runs::enqueue(
                &mut *tx,
                NewRun {
                    id: run.id,
                    repo_id,
                    change_id,
                    state_key: run.state,
                    priority: run.priority,
                    spec: run.spec,
                    pool,
                },
            )
            .await?;
        }

        let version = self.save_ledger(&mut tx, &decision.ledger, Some(due.key)).await?;
        if due.needs_refresh && !due.commands.is_empty() {
            store::commands::mark_handled(&mut *tx, change_id, &due.commands).await?;
        }
        store::changes::save(&mut *tx, due, cached, &decision, look_at).await?;
        if !effects.audit.is_empty() {
            store::audit::record(&mut *tx, repo_id, change_id, &effects.audit).await?;
        }
        for action in &effects.actions {
            store::outbox::push(&mut *tx, change_id, action).await?;
        }
        if shown != Some(&decision.report) {
            self.replace_report(&mut tx, change_id, shown, &decision.report).await?;
        } else if !effects.actions.is_empty() {
            store::tasks::schedule(&mut *tx, Task::Publish(change_id)).await?;
        }
        // A run that was taken off the queue has ended, and no worker will report that.
        if withdrawn {
            store::changes::mark_due(&mut tx, change_id).await?;
        }
        if needs_jobs {
            store::tasks::schedule(&mut *tx, Task::SyncPools).await?;
        }
        self.commit(tx, decision.ledger, version).await
    }

    /// Stores the report, and has it published.
    pub async fn replace_report(
        &self,
        tx: &mut Tx,
        change: ChangeId,
        before: Option<&Report>,
        now: &Report,
    ) -> Result<()> {
        store::changes::save_report(tx, change, now).await?;
        store::tasks::schedule(&mut **tx, Task::Publish(change)).await?;
        self.republish_same_head_pulls(tx, change, before, now).await
    }

    /// GitHub keeps check runs by commit, so the checks of pull requests with the same head depend on each other.
    async fn republish_same_head_pulls(
        &self,
        tx: &mut Tx,
        change: ChangeId,
        before: Option<&Report>,
        now: &Report,
    ) -> Result<()> {
        if before.is_some_and(|it| (it.stage, it.checks, &it.commit) == (now.stage, now.checks, &now.commit)) {
            return Ok(());
        }
        let with_checks = before.into_iter().chain([now]).filter(|report| report.checks.is_some());
        for head in BTreeSet::from_iter(with_checks.map(|report| &report.commit)) {
            for other in store::check_runs::same_head_pulls(&mut **tx, self.repo.id, change, head).await? {
                store::tasks::schedule(&mut **tx, Task::Publish(other.id)).await?;
            }
        }
        Ok(())
    }
}
