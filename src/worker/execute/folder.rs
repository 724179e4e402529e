//! Gets a run its folder. Code can store absolute paths, so all runs of a layer work at the same path, and on some
//! machines they have to take turns at it.

use std::{io, time::Duration};

use anyhow::{Context as _, Result};
use tokio::time::{Instant, sleep};
use tokio_util::sync::DropGuard;

use super::Execution;
use crate::{common::ids::Digest, runner::Workspace};

const LOOK_EVERY: Duration = Duration::from_millis(50);

impl Execution {
    /// The name of the layer's folder, which is the same on every worker. The key keeps two installations on one
    /// machine apart, and the path unguessable.
    pub(super) fn folder_name(&self) -> String {
        let (key, repo) = (&self.worker.server.fingerprint_key, self.claimed.repo.id.to_string());
        let digest = Digest::of([b"run folder", &key[..], repo.as_bytes(), self.claimed.spec.layer.as_bytes()]);
        format!("layer-{}", &digest[..16])
    }

    /// None if the run was stopped, or if another run of the layer kept the folder for all of `patience`.
    pub(super) async fn wait_for_folder(
        &self,
        name: &str,
        patience: Duration,
        workspace_ready: DropGuard,
    ) -> Result<Option<Workspace>> {
        let (deadline, mut attempt) = (Instant::now() + patience, self.worker.runner.workspace(name));
        // The worker's other runs need not wait with this one.
        drop(workspace_ready);
        while attempt.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::ResourceBusy) {
            if Instant::now() >= deadline || self.stop.run_until_cancelled(sleep(LOOK_EVERY)).await.is_none() {
                return Ok(None);
            }
            attempt = self.worker.runner.workspace(name);
        }
        attempt.map(Some).context("cannot make the run's folder")
    }
}
