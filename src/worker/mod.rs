//! The part of a server that does the work: it handles webhook deliveries, has the policy decide, carries out runs, and
//! publishes the results. This file starts those loops and shuts them down.
//!
//! Workers share nothing but the database, so any number can run, and any can die. `docs/operations.md` lists what
//! happens when one dies.

mod checkout;
mod cleanup;
mod credentials;
mod execute;
mod lease;
mod log;
mod mirrors;
mod record;
mod recover;
mod rekey;
mod runs;
mod spare_slot;
mod tasks;
mod wakeups;

use std::{io, panic::AssertUnwindSafe, sync::Arc, time::Duration};

use anyhow::{Result, anyhow};
use futures_util::FutureExt;
use tokio::time::{sleep, timeout};
use tracing::{info, warn};
use uuid::Uuid;

pub use self::rekey::all as rekey;
use self::{
    mirrors::Mirrors,
    runs::Runs,
    tasks::Tasks,
    wakeups::{POLL, RETRY, Wakeups},
};
use crate::{
    common::{
        ids::{RepoId, WorkerId},
        slots::Slots,
    },
    reconcile,
    runner::{self, Confinement, Runner, sandbox::Grant},
    server::{Server, outage::backoff},
    store::{self, tasks::Task},
};

/// How long a worker that is shutting down goes on to publish the outcomes of its last applies. After this time,
/// another worker publishes them.
const FINAL_REPORTS_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a query may take. Long enough to store the largest saved plan.
const DATABASE_TIMEOUT: Duration = Duration::from_secs(5 * 60);
const GIVE_UP_TIMEOUT: Duration = Duration::from_secs(5);

struct Worker {
    id: WorkerId,
    server: Arc<Server>,
    runner: Runner,
    mirrors: Mirrors,
    wakeups: Wakeups,
    fetches: Slots<RepoId, execute::Fetches>,
}

/// Returns after the server's shutdown, once every apply has ended and been recorded.
pub async fn run(server: Arc<Server>) -> Result<()> {
    let worker = Arc::new(Worker {
        id: WorkerId(Uuid::new_v4()),
        runner: Runner::new(runner_settings(&server))?,
        mirrors: Mirrors::new(&server),
        wakeups: Wakeups::default(),
        fetches: Slots::default(),
        server,
    });
    if let Some(shortfall) = runner::sandbox::shortfall(worker.server.settings.runs.containment.sandbox) {
        warn!("{shortfall}");
    }
    if worker.server.shutdown.run_until_cancelled(worker.server.standing.wait_until_may_work()).await.is_none() {
        return Ok(());
    }
    // Each loop is a Tokio task of its own, so that a slow step in one loop delays no other.
    let mut background = tokio::task::JoinSet::new();
    let own = worker.clone();
    background.spawn(async move { lease::keep(&own).await });
    let own = worker.clone();
    background.spawn(async move { own.wakeups.listen(&own.server.db).await });
    background.spawn(cleanup::caches(worker.clone()));
    background.spawn(intake(worker.clone()));

    let runs = tokio::spawn(Runs::new(worker.clone()).work());
    let mut tasks = Tasks::new(worker.clone());
    let work = async {
        for task in [Task::SyncInstallations, Task::RecoverDeliveries, Task::Cleanup] {
            until_stored("start the sweep", || store::tasks::schedule(&worker.server.db, task)).await;
        }
        tasks.work().await;
    };
    worker.server.shutdown.run_until_cancelled(work).await;
    tasks.hand_back().await;
    if runs.await? {
        let _ = timeout(FINAL_REPORTS_TIMEOUT, tasks.report()).await;
        tasks.hand_back().await;
    }

    background.shutdown().await;
    match timeout(GIVE_UP_TIMEOUT, lease::give_up(&worker)).await {
        Ok(Ok(())) => info!(worker.id = %worker.id, "the worker has stopped"),
        _ => warn!(worker.id = %worker.id, "the worker has stopped, and could not tell the database"),
    }
    Ok(())
}

fn runner_settings(server: &Server) -> runner::Settings {
    let runs = &server.settings.runs;
    let paths =
        runs.sandbox_paths.iter().map(|it| if it.writable { Grant::write(&it.path) } else { Grant::read(&it.path) });
    runner::Settings {
        cache: server.settings.data_dir().join("cache"),
        engine: runs.engines.engine,
        downloads: runs.engines.downloads.clone(),
        confinement: Some(Confinement {
            mode: runs.containment.sandbox,
            limits: runs.containment.limits(),
            pass_env: runs.pass_env.clone(),
            paths: paths.collect(),
            hidden: server.settings.private_paths(),
            secrets: server.platform.masked().to_vec(),
            given: server.platform.given_variables().map(|(name, value)| (name.into(), value.into())).collect(),
        }),
    }
}

/// Handles stored webhook deliveries as they arrive, until the server shuts down.
async fn intake(worker: Arc<Worker>) {
    let server = &worker.server;
    let work = async {
        let mut failures = 0;
        loop {
            server.standing.wait_until_may_work().await;
            match catch_panic(with_database_timeout(reconcile::intake(server))).await {
                Ok(0) => {
                    failures = 0;
                    let _ = timeout(POLL, worker.wakeups.deliveries.notified()).await;
                }
                Ok(_) => failures = 0,
                Err(error) => {
                    warn!("cannot take in deliveries; trying on: {error:#}");
                    let _ = timeout(backoff(failures).min(POLL), worker.wakeups.deliveries.notified()).await;
                    failures += 1;
                }
            }
        }
    };
    server.shutdown.run_until_cancelled(work).await;
}

/// Turns a panic into an error, so that a bug in one piece of work does not take down the worker.
async fn catch_panic<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    AssertUnwindSafe(work).catch_unwind().await.unwrap_or_else(|_| Err(anyhow!("Terrace panicked; its log says where")))
}

/// Gives up after `DATABASE_TIMEOUT`. A query whose connection falls silent, as in a failover, would otherwise wait for
/// ever.
async fn with_database_timeout<T, E: From<io::Error>>(queries: impl Future<Output = Result<T, E>>) -> Result<T, E> {
    timeout(DATABASE_TIMEOUT, queries).await.map_err(io::Error::from)?
}

/// Retries `step` until it succeeds, however long the database is unavailable. `purpose` is for the log.
async fn until_stored<T, F: Future<Output = sqlx::Result<T>>>(purpose: &str, step: impl Fn() -> F) -> T {
    let mut failures = 0u32;
    loop {
        match with_database_timeout(step()).await {
            Ok(done) => return done,
            Err(error) => {
                if failures.is_multiple_of(60) {
                    warn!(%error, "cannot {purpose}; trying on");
                }
                failures += 1;
                sleep(RETRY).await;
            }
        }
    }
}
