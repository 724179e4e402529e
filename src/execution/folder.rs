//! Gets a run its folder. Code can store absolute paths, so all runs of a layer work at the same path, and on some
//! machines they have to take turns at it.

use std::{io, time::Duration};

use anyhow::{Context as _, Result};
use tokio::time::{Instant, sleep};
use tokio_util::sync::DropGuard;

use super::Execution;
use crate::runner::Workspace;

const LOOK_EVERY: Duration = Duration::from_millis(50);

impl Execution {
    /// None if the run was stopped, or if another run of the layer kept the folder for all of `patience`.
    pub(super) async fn wait_for_folder(
        &self,
        name: &str,
        patience: Duration,
        workspace_ready: DropGuard,
    ) -> Result<Option<Workspace>> {
        let (deadline, mut attempt) = (Instant::now() + patience, self.executor.runner.workspace(name));
        // The process's other runs need not wait with this one.
        drop(workspace_ready);
        while attempt.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::ResourceBusy) {
            if Instant::now() >= deadline || self.stop.run_until_cancelled(sleep(LOOK_EVERY)).await.is_none() {
                return Ok(None);
            }
            attempt = self.executor.runner.workspace(name);
        }
        attempt.map(Some).context("cannot make the run's folder")
    }
}
