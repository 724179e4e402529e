//! Runs outside the workers. A pool's runners call the web role for their work (`client.rs`, answered by
//! `web/runners/`). People start those runners, or Terrace starts one in a Kubernetes Job for each run (`jobs/`).
//! `docs/runners.md` says who is trusted with what.

pub mod archive;
mod client;
mod jobs;
mod process;
pub mod tokens;

use anyhow::Result;

pub use self::{
    client::{CALLS_PATH, Client, PROTOCOL_HEADER, RUNNER_HEADER, Refusal, time_for},
    process::run,
};
use crate::{server::Server, store};

/// The `SyncPools` task. Gives queued runs to the pools that `TERRACE_CONFIG` has for them now, and then sees to the Jobs.
pub async fn sync(server: &Server) -> Result<()> {
    let mut runs = store::pools::open_runs(&server.db).await?;
    for run in runs.iter_mut().filter(|run| run.is_queued) {
        let pool = server.platform.pools.for_run(&run.repo, &run.spec).map(|pool| pool.name.clone());
        if pool != run.pool {
            store::pools::reassign(&server.db, run.attempt.run, pool.as_deref()).await?;
            run.pool = pool;
        }
    }
    jobs::sync(server, &runs).await
}
