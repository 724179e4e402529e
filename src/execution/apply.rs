//! Carries out an apply: unpacks the saved plan, has the engine apply it, stores the outcome, and backs up the state. The
//! outcome `Stale` has the layer planned again.

use std::{sync::Arc, time::Duration};

use anyhow::{Context as _, Result};
use serde_bytes::ByteBuf;
use tokio::{sync::watch, task::spawn_blocking, time::timeout};
use tokio_util::sync::DropGuard;
use tracing::warn;

use super::{Ending, Execution, log::Log};
use crate::{
    dispatch::{
        Bytes, Target,
        code::Files,
        credentials::GetCredentials,
        results::{Attachment, GetSavedPlan, IsRunning, NoteAwaitedLock, StoreBackup},
    },
    run::{Cause, Failure, Outcome, StateLock},
    runner::{self, Applied, ApplyRequest, Backup, Restored, SavedPlan},
    server::outage::is_outage,
    settings::Phase,
};

const WAIT_FOR_LEFT_OUT_FILES: Duration = Duration::from_secs(5 * 60);
const FOLDER_TAKEN: &str =
    "Another run of this layer kept the layer's folder on this machine for all of the `timeout`.";

impl Execution {
    pub(super) async fn apply(&self, workspace_ready: DropGuard) -> Result<()> {
        let restored = match self.restore(workspace_ready).await? {
            Ok(restored) => restored,
            Err(outcome) => {
                self.end(Ending::Ended(outcome, Attachment::Nothing)).await;
                return Ok(());
            }
        };
        // An apply cannot go back to the queue, so it waits here for the server.
        let wanted = GetCredentials { layer: Target::Own, phase: Phase::Apply, timeout: restored.timeout() };
        let credentials = self.credentials(self.server.insist(&wanted).await?, Phase::Apply, &restored.workspace)?;
        // A process that stood still since its claim must not start what people have been told was interrupted.
        if self.server.insist(&IsRunning).await.unwrap_or(false) {
            self.apply_restored(&restored, credentials).await;
        }
        Ok(spawn_blocking(move || drop(restored)).await?)
    }

    /// Unpacks the saved plan, or gives the outcome with which the run ends instead.
    async fn restore(&self, workspace_ready: DropGuard) -> Result<Result<Restored, Outcome>> {
        let saved = match self.server.insist(&GetSavedPlan).await?.map(|bundle| SavedPlan::read(bundle.into_vec())) {
            None => return Ok(Err(Outcome::Stale)),
            Some(Err(error)) => return Ok(Err(error.into())),
            Some(Ok(saved)) => saved,
        };
        let Some(workspace) = self.wait_for_folder(saved.folder(), saved.timeout(), workspace_ready).await? else {
            let timed_out = Outcome::Failed(Failure::new(Cause::Setup, FOLDER_TAKEN));
            return Ok(Err(if self.stop.is_cancelled() { Outcome::Withdrawn } else { timed_out }));
        };
        if saved.is_destroy() || self.spec().removed_in.is_some() {
            // Another layer may have taken the state over since the plan was made. The plan that follows says so.
            match self.check_destroy().await {
                Ok(Ok(())) => {}
                Err(error) if !is_outage(&error) => return Err(error),
                Ok(Err(_)) | Err(_) => return Ok(Err(Outcome::Stale)),
            }
        }
        if !saved.left_out().is_empty() {
            // The layer is not known to read these files, but a script may.
            let (files, folder) = (Files::LeftOut(saved.left_out().to_vec()), workspace.left_out_files());
            let exported = timeout(WAIT_FOR_LEFT_OUT_FILES, self.server.export(&files, &folder)).await;
            if let Err(error) = exported.context("git took too long").flatten() {
                warn!("the layer is planned again, for want of the files that its saved plan left out: {error:#}");
                return Ok(Err(Outcome::Stale));
            }
        }
        Ok(saved.unpack(workspace).await.map_err(Outcome::from))
    }

    async fn apply_restored(&self, restored: &Restored, credentials: runner::Credentials) {
        let mut log = Log::new(&self.server, restored.workspace.log());
        let (awaited_lock, lock_changes) = watch::channel(None);
        let request = ApplyRequest { credentials, stop: self.stop.clone(), awaited_lock };
        let Applied { outcome, backup } = tokio::select! {
            applied = log.during(self.executor.runner.apply(restored, request)) => applied,
            never = self.show_awaited_lock(lock_changes) => never,
        };
        match backup {
            None => self.report(&mut log, outcome, Attachment::Nothing).await,
            Some(errored @ Backup::Errored(_)) => {
                self.report(&mut log, outcome, take(errored).await.map_or(Attachment::Nothing, Attachment::State)).await
            }
            Some(in_backend) => {
                // The state is pulled at once, also while the server is away, since the credentials may not last.
                let ((), state) =
                    tokio::join!(self.report(&mut log, outcome, Attachment::BackupToCome), take(in_backend));
                log.copy().await;
                if let Err(error) = self.server.insist(&StoreBackup(state)).await {
                    warn!("the state backup was not stored: {error:#}");
                    let _ = self.server.insist(&StoreBackup(None)).await;
                }
            }
        }
    }

    /// Stores the log and the outcome, and frees the run's slot.
    async fn report(&self, log: &mut Log<'_>, outcome: Outcome, with: Attachment) {
        log.copy().await;
        self.end(Ending::Ended(outcome, with)).await;
        self.recorded.cancel();
        self.executor.wakeup.notify_one();
    }

    /// Stores each change, so that the summary names the lock for as long as the apply waits for it. Never returns.
    async fn show_awaited_lock<T>(&self, mut changes: watch::Receiver<Option<StateLock>>) -> T {
        while changes.changed().await.is_ok() {
            let lock = changes.borrow_and_update().clone();
            let _ = self.server.insist(&NoteAwaitedLock(lock)).await;
        }
        std::future::pending().await
    }
}

/// None if there is no state, or after a failure, which is logged.
async fn take(backup: Backup<'_>) -> Option<Bytes> {
    let state = backup.take().await.inspect_err(|error| warn!("no state backup could be taken: {error:#}"));
    Some(Arc::new(ByteBuf::from(state.ok()??)))
}
