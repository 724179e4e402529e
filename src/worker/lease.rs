//! Renews this worker's lease, which tells the other workers that it is alive, and frees the tasks and runs of workers
//! whose lease has expired.

use std::time::Duration;

use anyhow::Context;
use sqlx::PgConnection;
use tokio::{
    sync::Notify,
    time::{Instant, sleep, timeout},
};
use tracing::{info, warn};

use super::Worker;
use crate::{
    common::ids::WorkerId,
    server::wakeups::RETRY,
    store::{
        attempts::{self, Abandoned},
        connect, tasks, workers,
    },
};

const MAX_HEARTBEAT_INTERVAL: Duration = Duration::from_secs(5);

/// Never returns.
pub async fn keep(worker: &Worker) {
    let may_reap = Notify::new();
    tokio::join!(heartbeat(worker, &may_reap), async {
        loop {
            may_reap.notified().await;
            if let Err(error) = reap(worker).await {
                warn!(%error, "cannot look for silent workers");
            }
        }
    });
}

/// Renews the lease for ever, and notifies `may_reap` whenever it is safe to treat an expired lease as a dead worker.
///
/// After an outage of the database every lease has expired, although every worker is alive. So a worker reaps others
/// only after a streak of its own renewals that was long enough for the others to renew too.
async fn heartbeat(worker: &Worker, may_reap: &Notify) {
    let lease = worker.server.settings.lease;
    let interval = (lease / 5).min(MAX_HEARTBEAT_INTERVAL);
    let mut connection = None;
    let mut streak: Option<(Instant, Instant)> = None;
    loop {
        let renewed = timeout(lease / 2, renew(worker, connection.take())).await;
        match renewed.context("no answer in time").flatten() {
            Ok(open) => {
                connection = Some(open);
                let now = Instant::now();
                let since = match streak {
                    Some((since, last)) if now - last < interval * 3 => since,
                    _ => {
                        info!(worker.id = %worker.id, "the worker holds its lease");
                        worker.wakeups.wake_all();
                        now
                    }
                };
                streak = Some((since, now));
                if now - since >= interval * 3 {
                    may_reap.notify_one();
                }
                sleep(interval).await;
            }
            Err(error) => {
                if streak.take().is_some() {
                    warn!(worker.id = %worker.id, "cannot renew the worker's lease; trying on: {error:#}");
                }
                sleep(RETRY).await;
            }
        }
    }
}

/// Uses a connection of its own, so that a busy pool cannot make the lease expire. Returns the connection for reuse.
async fn renew(worker: &Worker, connection: Option<PgConnection>) -> anyhow::Result<PgConnection> {
    let mut connection = match connection {
        Some(open) => open,
        None => connect::single(&worker.server.db.connect_options()).await?,
    };
    workers::renew(&mut connection, worker.id, worker.server.settings.lease).await?;
    Ok(connection)
}

/// Frees the tasks and runs of the workers whose lease has expired.
async fn reap(worker: &Worker) -> sqlx::Result<()> {
    for expired in workers::expired(&worker.server.db).await? {
        warn!(worker.id = %expired, "a worker or a runner has stopped answering, and its work is taken from it");
        take_work_from(worker, expired, Abandoned::WorkerDied).await?;
    }
    Ok(())
}

/// Ends this worker's lease, and frees the tasks and runs that the worker still holds.
pub async fn give_up(worker: &Worker) -> sqlx::Result<()> {
    take_work_from(worker, worker.id, Abandoned::HandedBack).await?;
    workers::remove(&worker.server.db, worker.id).await
}

async fn take_work_from(worker: &Worker, holder: WorkerId, why: Abandoned) -> sqlx::Result<()> {
    let db = &worker.server.db;
    tasks::release(db, holder, &[]).await?;
    attempts::abandon_all_of(db, holder, why).await
}
