//! The part of a server that does the work: it handles webhook deliveries, has the policy decide, carries out runs, and
//! publishes the results. This file starts those loops and shuts them down.
//!
//! Workers share nothing but the database, so any number can run, and any can die. `docs/operations.md` lists what
//! happens when one dies.

mod cleanup;
mod lease;
mod recover;
mod rekey;
mod tasks;

use std::{io, sync::Arc, time::Duration};

use anyhow::Result;
use tokio::time::{sleep, timeout};
use tracing::{info, warn};
use uuid::Uuid;

pub use self::rekey::all as rekey;
use self::tasks::Tasks;
use crate::{
    common::{ids::WorkerId, panics::catch_panic},
    dispatch::{Dispatcher, queue::Member},
    execution::{Executor, Intake, Link, Machine},
    reconcile,
    server::{
        Server,
        outage::backoff,
        wakeups::{POLL, RETRY, Wakeups},
    },
    store::{self, tasks::Task},
};

/// How long a worker that is shutting down goes on to publish the outcomes of its last applies. After this time,
/// another worker publishes them.
const FINAL_REPORTS_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a query may take.
const DATABASE_TIMEOUT: Duration = Duration::from_secs(5 * 60);
const GIVE_UP_TIMEOUT: Duration = Duration::from_secs(5);

struct Worker {
    id: WorkerId,
    server: Arc<Server>,
    wakeups: Wakeups,
}

/// Returns after the server's shutdown, once every apply has ended and been recorded.
pub async fn run(dispatcher: Arc<Dispatcher>) -> Result<()> {
    let server = dispatcher.server.clone();
    let worker = Arc::new(Worker { id: WorkerId(Uuid::new_v4()), server, wakeups: Wakeups::default() });
    let executor = executor(&worker, dispatcher)?;
    if worker.server.shutdown.run_until_cancelled(worker.server.standing.wait_until_may_work()).await.is_none() {
        return Ok(());
    }
    // Each loop is a Tokio task of its own, so that a slow step in one loop delays no other.
    let mut background = tokio::task::JoinSet::new();
    let own = worker.clone();
    background.spawn(async move { lease::keep(&own).await });
    let own = worker.clone();
    background.spawn(async move { own.wakeups.listen(&own.server.db).await });
    background.spawn(intake(worker.clone()));

    let runs = tokio::spawn(executor.work(Intake::UntilShutdown));
    let mut tasks = Tasks::new(worker.clone());
    let work = async {
        for task in [Task::SyncInstallations, Task::RecoverDeliveries, Task::SyncPools, Task::Cleanup] {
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

/// Carries out the runs that no pool takes.
fn executor(worker: &Worker, dispatcher: Arc<Dispatcher>) -> Result<Executor> {
    let Server { settings, platform, shutdown, .. } = &*worker.server;
    let (data_dir, private_paths) = (settings.data_dir().to_owned(), settings.private_paths());
    let machine = Machine { runs: &settings.runs, platform, data_dir, private_paths };
    let queue = Link::Local(Arc::new(Member { dispatcher, id: worker.id, pool: None, only: None }));
    Executor::new(machine, queue, worker.wakeups.runs.clone(), shutdown.clone())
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
