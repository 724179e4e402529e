//! The calls by which a run stores its log, its preview, its outcome, its saved plan and its state backup, and by which
//! an apply gets its saved plan. Each can be made again without harm. Sealed means encrypted.

use std::borrow::Cow;

use anyhow::{Result, bail, ensure};
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use tokio::task::spawn_blocking;
use tracing::{error, info, warn};

use super::{Bytes, Call, Run};
use crate::{
    common::ids::RunId,
    run::{Cause, Failure, Job, Outcome, PlanSummary, StateLock},
    runner::{DATA_LIMIT, TEXT_LIMIT},
    server::backups,
    store::{
        attempts::{self, AttemptState},
        backups::NewBackup,
        logs,
        plans::{self, Binding},
        storable::is_refusal,
    },
};

/// Room for a summary or an outcome, beside a call's text or file.
const OUTCOME_BYTES: usize = 32 << 20;

/// `offset` counts the bytes that the attempt has added so far.
#[derive(Serialize, Deserialize)]
pub struct AppendLog {
    pub offset: u32,
    pub text: String,
}

impl Call for AppendLog {
    type Caller = Run;
    type Answer = ();
    const NAME: &'static str = "log";
    const ALLOWED_WHILE: &'static [AttemptState] =
        &[AttemptState::Running, AttemptState::Interrupted, AttemptState::BackingUp];

    async fn answer(&self, run: &Run) -> Result<()> {
        let (db, attempt) = (&run.server().db, run.claimed.attempt);
        if run.is_in_a_pool() {
            // The log's last line, which says that it was cut, goes a little past the limit.
            let size = logs::size(db, attempt).await?.max(self.offset as usize);
            ensure!(size <= TEXT_LIMIT + (1 << 20), "the log is over its limit");
        }
        Ok(logs::append(db, attempt, self.offset, &run.vet_text(&self.text)).await?)
    }
}

#[derive(Serialize, Deserialize)]
pub struct StorePreview {
    pub summary: PlanSummary,
    pub text: String,
}

impl Call for StorePreview {
    type Caller = Run;
    type Answer = ();
    const NAME: &'static str = "preview";
    const MAX_BYTES: usize = TEXT_LIMIT + OUTCOME_BYTES;

    async fn answer(&self, run: &Run) -> Result<()> {
        let mut summary = self.summary.clone();
        if run.is_in_a_pool() {
            ensure!(run.claimed.spec.wants_preview, "this run has no preview");
            run.vet_summary(&mut summary)?;
        }
        Ok(attempts::set_preview(&run.server().db, run.claimed.attempt, &summary, &run.vet_text(&self.text)).await?)
    }
}

/// Notes the state lock that an apply is waiting for, or that the wait is over.
#[derive(Serialize, Deserialize)]
pub struct NoteAwaitedLock(pub Option<StateLock>);

impl Call for NoteAwaitedLock {
    type Caller = Run;
    type Answer = ();
    const NAME: &'static str = "awaited-lock";
    const MAX_BYTES: usize = 4 << 10;

    async fn answer(&self, run: &Run) -> Result<()> {
        Ok(attempts::set_awaited_lock(&run.server().db, run.claimed.attempt, self.0.as_ref()).await?)
    }
}

/// Asks whether the attempt still has the run.
#[derive(Serialize, Deserialize)]
pub struct IsRunning;

impl Call for IsRunning {
    type Caller = Run;
    type Answer = bool;
    const NAME: &'static str = "running";

    async fn answer(&self, run: &Run) -> Result<bool> {
        Ok(!attempts::is_over(&run.server().db, run.claimed.attempt).await?)
    }
}

/// Asks for the plan that the run is to apply. None if that is gone or cannot be read.
#[derive(Serialize, Deserialize)]
pub struct GetSavedPlan;

impl Call for GetSavedPlan {
    type Caller = Run;
    type Answer = Option<ByteBuf>;
    const NAME: &'static str = "saved-plan";
    const HAS_LARGE_ANSWER: bool = true;

    async fn answer(&self, run: &Run) -> Result<Self::Answer> {
        let Job::Apply { plan } = run.claimed.spec.job else { bail!("this run is no apply") };
        let Some(sealed) = plans::load(&run.server().db, plan).await? else { return Ok(None) };
        let (server, context) = (run.dispatcher.server.clone(), run.binding(plan).context());
        let opened = spawn_blocking(move || server.keyring.open(&context, &sealed)).await?;
        Ok(opened.inspect_err(|error| warn!("the saved plan cannot be read: {error}")).ok().map(ByteBuf::from))
    }
}

/// Ends the run. The attachment is stored in the same transaction as the outcome.
#[derive(Clone, Serialize, Deserialize)]
pub struct End(pub Outcome, pub Attachment);

#[derive(Clone, Serialize, Deserialize)]
pub enum Attachment {
    Nothing,
    Plan {
        text: String,
        bundle: Bytes,
    },
    /// A state that the backend refused, and that exists nowhere else.
    State(Bytes),
    /// Notes that the state is still being pulled, and that [`StoreBackup`] will follow.
    BackupToCome,
}

/// An [`Attachment`] as it goes into the database.
enum Sealed<'a> {
    Nothing,
    Plan { text: Cow<'a, str>, bundle: Vec<u8> },
    State(NewBackup),
    BackupToCome,
}

impl Call for End {
    type Caller = Run;
    type Answer = ();
    const NAME: &'static str = "end";
    const MAX_BYTES: usize = DATA_LIMIT + OUTCOME_BYTES;
    const ALLOWED_WHILE: &'static [AttemptState] = &[AttemptState::Running, AttemptState::Interrupted];

    async fn answer(&self, run: &Run) -> Result<()> {
        let Self(outcome, attachment) =
            if run.is_in_a_pool() { run.vet_end(self.clone()).await? } else { self.clone() };
        let outcome = match attachment {
            Attachment::Nothing | Attachment::BackupToCome => run.explain_missing_files(outcome).await,
            // A state that exists nowhere else must not wait for git.
            Attachment::State(_) | Attachment::Plan { .. } => outcome,
        };
        let is_stored = match run.write(&outcome, &run.seal(&attachment).await?).await {
            Err(error) if is_refusal(&error) => {
                error!(%error, "the database refuses the result of a run");
                let failure = Failure::new(Cause::Setup, format!("The run's result could not be stored: {error}"));
                run.write(&Outcome::Failed(failure), &Sealed::Nothing).await?
            }
            written => written?,
        };
        match is_stored {
            true => info!(run.outcome = serde_json::json!(outcome)["kind"].as_str(), "a run has ended"),
            false => info!("a run's result came after its turn was over, and was thrown away"),
        }
        Ok(())
    }
}

/// Ends the wait that [`Attachment::BackupToCome`] began. None if no backup could be taken.
#[derive(Serialize, Deserialize)]
pub struct StoreBackup(pub Option<Bytes>);

impl Call for StoreBackup {
    type Caller = Run;
    type Answer = ();
    const NAME: &'static str = "backup";
    const MAX_BYTES: usize = DATA_LIMIT + 1024;
    const ALLOWED_WHILE: &'static [AttemptState] = &[AttemptState::BackingUp];

    async fn answer(&self, run: &Run) -> Result<()> {
        let (server, id) = (run.server(), run.claimed.attempt.run);
        let backup = match &self.0 {
            Some(state) => Some(run.seal_state(state, false).await?),
            None => None,
        };
        let mut tx = server.db.begin().await?;
        attempts::end_backup(&mut *tx, id).await?;
        if let Some(backup) = &backup {
            backups::save(server, &mut tx, run.claimed.repo.id, id, backup).await?;
        }
        Ok(tx.commit().await?)
    }
}

impl Run {
    /// What the encryption of a saved plan is tied to, so that the plan cannot be decrypted for another run or layer.
    fn binding(&self, plan: RunId) -> Binding {
        let run = &self.claimed;
        Binding { repo_id: run.repo.id, change_id: run.attempt.change, layer: run.spec.layer.to_string(), run_id: plan }
    }

    async fn seal<'a>(&self, attachment: &'a Attachment) -> Result<Sealed<'a>> {
        Ok(match attachment {
            Attachment::Nothing => Sealed::Nothing,
            Attachment::BackupToCome => Sealed::BackupToCome,
            Attachment::State(state) => Sealed::State(self.seal_state(state, true).await?),
            Attachment::Plan { text, bundle } => {
                let (server, bundle) = (self.dispatcher.server.clone(), bundle.clone());
                let context = self.binding(self.claimed.attempt.run).context();
                let bundle = spawn_blocking(move || server.keyring.seal(&context, &bundle)).await?;
                Sealed::Plan { text: self.vet_text(text), bundle }
            }
        })
    }

    async fn seal_state(&self, state: &Bytes, errored: bool) -> Result<NewBackup> {
        let (server, state) = (self.dispatcher.server.clone(), state.clone());
        let (repo, run) = (self.claimed.repo.id, self.claimed.attempt.run);
        spawn_blocking(move || backups::seal(&server.keyring, repo, run, &state, errored)).await?
    }

    /// Stores everything in one transaction, and has the policy look at the result. Returns false, and stores nothing, if
    /// the attempt may no longer end the run.
    async fn write(&self, outcome: &Outcome, with: &Sealed<'_>) -> sqlx::Result<bool> {
        let (server, attempt) = (self.server(), self.claimed.attempt);
        let mut tx = server.db.begin().await?;
        let text = if let Sealed::Plan { text, .. } = with { Some(&**text) } else { None };
        if !attempts::end(&mut tx, attempt, outcome, text).await? {
            return tx.rollback().await.map(|()| false);
        }
        match with {
            Sealed::Nothing => {}
            Sealed::Plan { bundle, .. } => plans::save(&mut *tx, attempt.run, bundle).await?,
            Sealed::State(backup) => backups::save(server, &mut tx, self.claimed.repo.id, attempt.run, backup).await?,
            Sealed::BackupToCome => attempts::begin_backup(&mut *tx, attempt.run).await?,
        }
        if let Job::Apply { plan } = self.claimed.spec.job {
            plans::delete(&mut *tx, plan).await?;
        }
        attempts::announce_end(&mut tx, attempt).await?;
        tx.commit().await.map(|()| true)
    }
}
