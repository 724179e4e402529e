//! Keeps a repository's layers in step with the layers of other repositories whose outputs they read. A reader's
//! repository looks the writers up before each decision. A writer's repository only wakes it, so that each ledger keeps
//! its single writer.

use std::collections::BTreeSet;

use anyhow::Result;

use super::Reconciler;
use crate::{
    common::ids::StateKey,
    store::{self, layers::elsewhere, tasks::Task},
};

impl Reconciler<'_> {
    /// Brings the ledger up to what other repositories have applied. `new_reads` are states that a change's code reads.
    pub async fn follow_other_repositories(&mut self, new_reads: BTreeSet<StateKey>) -> Result<()> {
        let mut states = self.ledger.states_elsewhere();
        states.extend(new_reads);
        // A writer that looked for readers just before these were stored has told nobody, hence the second look.
        while !states.is_empty() {
            let writers = elsewhere::writers(&self.server.db, &self.repo, &states).await?;
            let mut ledger = self.ledger.clone();
            ledger.follow_elsewhere(states.clone(), &writers);
            if ledger.repo == self.ledger.repo {
                break;
            }
            let mut tx = self.begin().await?;
            let version = self.save_ledger(&mut tx, &ledger, None).await?;
            self.commit(tx, ledger, version).await?;
        }
        Ok(())
    }

    /// Wakes the repositories that read a layer whose apply has started or ended. This is no part of the decision's
    /// transaction, in which two repositories that read each other would deadlock.
    pub async fn tell_other_repositories(&self) -> Result<()> {
        let db = &self.server.db;
        let states = elsewhere::states_with_news(db, self.repo.id).await?;
        if states.is_empty() {
            return Ok(());
        }
        for reader in elsewhere::reading_repos(db, &self.repo, &states).await? {
            let mut tx = db.begin().await?;
            store::repos::lock(&mut *tx, reader).await?;
            // Waking a change also holds its queued applies back until it has been decided again.
            let watching = store::changes::watching(&mut *tx, reader, Some(&states)).await?;
            store::changes::wake(&mut *tx, reader, &watching).await?;
            tx.commit().await?;
            store::tasks::schedule(db, Task::Reconcile(reader)).await?;
        }
        let mut tx = self.begin().await?;
        elsewhere::clear_news(&mut *tx, self.repo.id).await?;
        Ok(tx.commit().await?)
    }
}
