//! Deletes old data, so that neither the database nor this worker's disk grows for ever.

use std::{fs, path::Path, sync::Arc, time::Duration};

use anyhow::Result;
use tracing::{debug, info, warn};

use super::Worker;
use crate::{
    server::{Server, backups},
    store,
};

pub const EVERY: Duration = Duration::from_secs(3600);
const UNUSED_REPOSITORY: Duration = Duration::from_secs(30 * 24 * 3600);

/// The `Cleanup` task: deletes the rows and the state backups that are past their retention period.
pub async fn database(server: &Server) -> Result<()> {
    let rows = store::retention::apply(&server.db).await?;
    debug!(rows, "the database has forgotten what was past its retention");
    backups::expire(&server.db).await
}

/// Removes what has long been unused from this worker's caches, once an hour. Never returns.
pub async fn caches(worker: Arc<Worker>) {
    loop {
        let own = worker.clone();
        let clean = move || {
            own.runner.tidy();
            remove_unused(&own.server.settings.data_dir().join("git"));
            remove_unused(own.mirrors.folder());
        };
        let _ = tokio::task::spawn_blocking(clean).await;
        tokio::time::sleep(EVERY).await;
    }
}

fn remove_unused(repositories: &Path) {
    for entry in fs::read_dir(repositories).into_iter().flatten().flatten() {
        let idle = entry.metadata().and_then(|found| found.modified()).ok().and_then(|time| time.elapsed().ok());
        if idle > Some(UNUSED_REPOSITORY) {
            // The folder is renamed first, so that nobody opens a half-deleted repository.
            let (path, doomed) = (entry.path(), entry.path().with_extension("unused"));
            match fs::rename(&path, &doomed).and_then(|()| fs::remove_dir_all(doomed)) {
                Ok(()) => info!(cache.path = %path.display(), "an unused repository was removed from the cache"),
                Err(error) => warn!(cache.path = %path.display(), %error, "cannot remove an unused repository"),
            }
        }
    }
}
