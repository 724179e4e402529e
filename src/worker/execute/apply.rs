//! Carries out an apply that this worker has claimed from the queue: decrypts and unpacks the saved plan, has the
//! runner apply it, stores the outcome, and backs up the state. The outcome `Stale` has the layer planned again.

use std::time::Duration;

use anyhow::{Context as _, Result};
use tokio::{
    sync::watch,
    task::spawn_blocking,
    time::{sleep, timeout},
};
use tokio_util::sync::DropGuard;
use tracing::warn;

use super::{Ending, Execution};
use crate::{
    common::ids::RunId,
    run::{Cause, Failure, Outcome, StateLock},
    runner::{self, Applied, ApplyRequest, Backup, Restored, SavedPlan, Workspace},
    settings::Phase,
    store::{attempts, backups::NewBackup, plans},
    worker::{
        Worker,
        checkout::Checkout,
        credentials::{self, Holder},
        log::Log,
        record::{self, Attachment},
        until_stored,
        wakeups::RETRY,
    },
};

const WAIT_FOR_LEFT_OUT_FILES: Duration = Duration::from_secs(5 * 60);
const FOLDER_TAKEN: &str = "Another run of this layer kept the layer's folder on this worker for all of the `timeout`.";

impl Execution {
    pub(super) async fn apply(&self, plan: RunId, workspace_ready: DropGuard) -> Result<()> {
        let server = &self.worker.server;
        let restored = match self.restore(plan, workspace_ready).await? {
            Ok(restored) => restored,
            Err(outcome) => {
                self.end(Ending::Ended(outcome, Attachment::Nothing)).await;
                return Ok(());
            }
        };
        let holder = Holder::of_run(&self.claimed);
        let credentials = loop {
            match credentials::grant(server, holder, &restored.workspace, Phase::Apply, restored.timeout()).await {
                // An apply cannot go back to the queue, so it waits here for the database.
                Err(error) if error.is::<sqlx::Error>() => sleep(RETRY).await,
                granted => break granted?,
            }
        };
        // A worker that stood still since its claim must not start what people have been told was interrupted.
        if !until_stored("confirm an apply", || attempts::is_over(&server.db, self.claimed.attempt)).await {
            self.apply_restored(&restored, credentials).await;
        }
        Ok(spawn_blocking(move || drop(restored)).await?)
    }

    /// Unpacks the saved plan, or gives the outcome with which the run ends instead.
    async fn restore(&self, plan: RunId, workspace_ready: DropGuard) -> Result<Result<Restored, Outcome>> {
        let saved = match self.saved_plan(plan).await?.map(SavedPlan::read) {
            None => return Ok(Err(Outcome::Stale)),
            Some(Err(error)) => return Ok(Err(error.into())),
            Some(Ok(saved)) => saved,
        };
        let Some(workspace) = self.wait_for_folder(saved.folder(), saved.timeout(), workspace_ready).await? else {
            let timed_out = Outcome::Failed(Failure::new(Cause::Setup, FOLDER_TAKEN));
            return Ok(Err(if self.stop.is_cancelled() { Outcome::Withdrawn } else { timed_out }));
        };
        // Another layer may have taken the state over since the plan was made. The plan that follows says so.
        if (saved.is_destroy() || self.claimed.spec.removed_in.is_some()) && self.check_destroy().await?.is_err() {
            return Ok(Err(Outcome::Stale));
        }
        if !saved.left_out().is_empty() {
            let exported = timeout(WAIT_FOR_LEFT_OUT_FILES, self.export_left_out(&saved, &workspace)).await;
            if let Err(error) = exported.context("git took too long").flatten() {
                warn!("the layer is planned again, for want of the files that its saved plan left out: {error:#}");
                return Ok(Err(Outcome::Stale));
            }
        }
        Ok(saved.unpack(workspace).await.map_err(Outcome::from))
    }

    /// Takes from git the files that the saved plan has left out. The layer is not known to read them, but a script may.
    async fn export_left_out(&self, saved: &SavedPlan, workspace: &Workspace) -> Result<()> {
        let code = self.code(&self.claimed.spec.source).await?;
        let mut checkout = Checkout::new(&self.worker, &self.claimed.repo);
        checkout.export(&code.tree_id, saved.left_out(), &workspace.left_out_files(), &|_| true).await
    }

    /// None if the plan is gone or cannot be read, in which case the layer is planned again.
    async fn saved_plan(&self, plan: RunId) -> Result<Option<Vec<u8>>> {
        let server = self.worker.server.clone();
        let Some(sealed) = until_stored("load a saved plan", || plans::load(&server.db, plan)).await else {
            return Ok(None);
        };
        let context = record::binding(&self.claimed, plan).context();
        let opened = spawn_blocking(move || server.keyring.open(&context, &sealed)).await?;
        Ok(opened.inspect_err(|error| warn!("the saved plan cannot be read: {error}")).ok())
    }

    async fn apply_restored(&self, restored: &Restored, credentials: runner::Credentials) {
        let Worker { server, runner, .. } = &*self.worker;
        let mut log = Log::new(&server.db, self.claimed.attempt, restored.workspace.log());
        let (awaited_lock, lock_changes) = watch::channel(None);
        let apply = runner.apply(restored, ApplyRequest { credentials, stop: self.stop.clone(), awaited_lock });
        let Applied { outcome, backup } = tokio::select! {
            applied = log.during(apply) => applied,
            never = self.show_awaited_lock(lock_changes) => never,
        };
        log.copy().await;
        // A state that exists nowhere else must not wait for git.
        let is_urgent = matches!(backup, Some(Backup::Errored(_)));
        let outcome = if is_urgent { outcome } else { self.explain_missing_files(outcome).await };
        match backup {
            None => self.report(outcome, Attachment::Nothing).await,
            Some(errored @ Backup::Errored(_)) => {
                self.report(outcome, self.take(errored).await.map_or(Attachment::Nothing, Attachment::State)).await;
            }
            Some(in_backend) => {
                let ((), backup) = tokio::join!(self.report(outcome, Attachment::BackupToCome), self.take(in_backend));
                log.copy().await;
                record::backup(server, &self.claimed, backup.as_ref()).await;
            }
        }
    }

    /// Stores each change, so that the summary names the lock for as long as the apply waits for it. Never returns.
    async fn show_awaited_lock<T>(&self, mut changes: watch::Receiver<Option<StateLock>>) -> T {
        let (db, attempt) = (&self.worker.server.db, self.claimed.attempt);
        while changes.changed().await.is_ok() {
            let lock = changes.borrow_and_update().clone();
            until_stored("note a state lock", || attempts::set_awaited_lock(db, attempt, lock.as_ref())).await;
        }
        std::future::pending().await
    }

    /// Stores the outcome, and frees the run's slot.
    async fn report(&self, outcome: Outcome, with: Attachment) {
        self.end(Ending::Ended(outcome, with)).await;
        self.recorded.cancel();
        self.worker.wakeups.runs.notify_one();
    }

    /// Gets the state and encrypts it as a backup. None if there is no state, or after a failure, which is logged.
    async fn take(&self, backup: Backup<'_>) -> Option<NewBackup> {
        let errored = matches!(backup, Backup::Errored(_));
        let sealed = match backup.take().await {
            Ok(state) => record::seal_state(&self.worker.server, &self.claimed, state?, errored).await,
            Err(error) => Err(error.into()),
        };
        sealed.inspect_err(|error| warn!("no state backup could be taken: {error:#}")).ok()
    }
}
