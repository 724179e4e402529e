//! Stores the outcome of a run that this worker has claimed, with its saved plan or state backup. The engine's work
//! cannot be repeated, so each step waits out any outage of the database. Sealed means encrypted.

use std::sync::Arc;

use anyhow::Result;
use tracing::{error, info};

use super::until_stored;
use crate::{
    common::ids::RunId,
    run::{Cause, Failure, Job, Outcome},
    server::{Server, backups},
    store::{
        attempts::{self, Claimed},
        backups::NewBackup,
        plans::{self, Binding},
        storable::is_refusal,
    },
};

/// What is stored with an outcome, in the same transaction.
pub enum Attachment {
    Nothing,
    Plan {
        text: String,
        sealed: Vec<u8>,
    },
    /// A state that the backend refused, and that exists nowhere else.
    State(NewBackup),
    /// Notes that the state is still being pulled, and that `backup` will store it.
    BackupToCome,
}

/// What the encryption of a saved plan is tied to, so that the plan cannot be decrypted for another run or layer.
pub fn binding(run: &Claimed, plan: RunId) -> Binding {
    Binding { repo_id: run.repo.id, change_id: run.attempt.change, layer: run.spec.layer.to_string(), run_id: plan }
}

/// Stores the outcome, or a failure in its place if the database refuses the content.
pub async fn outcome(server: &Server, run: &Claimed, outcome: Outcome, with: Attachment) {
    let store = || async {
        match write(server, run, &outcome, &with).await {
            Err(error) if is_refusal(&error) => {
                error!(%error, "the database refuses the result of a run");
                let failure = Failure::new(Cause::Setup, format!("The run's result could not be stored: {error}"));
                write(server, run, &Outcome::Failed(failure), &Attachment::Nothing).await
            }
            written => written,
        }
    };
    if until_stored("store the result of a run", store).await {
        info!(run.outcome = serde_json::json!(outcome)["kind"].as_str(), "a run has ended");
    } else {
        info!("a run's result came after its turn was over, and was thrown away");
    }
}

/// Stores everything in one transaction, and has the policy look at the result. Returns false, and stores nothing, if
/// the attempt may no longer end the run.
async fn write(server: &Server, run: &Claimed, outcome: &Outcome, with: &Attachment) -> sqlx::Result<bool> {
    let mut tx = server.db.begin().await?;
    let text = if let Attachment::Plan { text, .. } = with { Some(text.as_str()) } else { None };
    if !attempts::end(&mut tx, run.attempt, outcome, text).await? {
        return tx.rollback().await.map(|()| false);
    }
    match with {
        Attachment::Nothing => {}
        Attachment::Plan { sealed, .. } => plans::save(&mut *tx, run.attempt.run, sealed).await?,
        Attachment::State(backup) => backups::save(server, &mut tx, run.attempt.run, backup).await?,
        Attachment::BackupToCome => attempts::begin_backup(&mut *tx, run.attempt.run).await?,
    }
    if let Job::Apply { plan } = run.spec.job {
        plans::delete(&mut *tx, plan).await?;
    }
    attempts::announce_end(&mut tx, run.attempt).await?;
    tx.commit().await.map(|()| true)
}

pub async fn seal_state(server: &Arc<Server>, run: &Claimed, state: Vec<u8>, errored: bool) -> Result<NewBackup> {
    let (server, repo, run) = (server.clone(), run.repo.id, run.attempt.run);
    tokio::task::spawn_blocking(move || backups::seal(&server.keyring, repo, run, &state, errored)).await?
}

/// Ends the wait that `Attachment::BackupToCome` began, also if no backup could be taken.
pub async fn backup(server: &Server, run: &Claimed, backup: Option<&NewBackup>) {
    until_stored("store a state backup", || async {
        let mut tx = server.db.begin().await?;
        attempts::end_backup(&mut *tx, run.attempt.run).await?;
        if let Some(backup) = backup {
            backups::save(server, &mut tx, run.attempt.run, backup).await?;
        }
        tx.commit().await
    })
    .await;
}
