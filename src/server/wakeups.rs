//! Wakes a process's loops when PostgreSQL sends a `NOTIFY` about new work. The loops also poll, slowly, so a lost
//! notification only delays the work.

use std::{hash::Hash, sync::Arc, time::Duration};

use sqlx::{
    PgPool,
    postgres::{PgListener, PgPoolOptions},
};
use tokio::{
    sync::Notify,
    time::{sleep, timeout},
};
use tokio_util::task::JoinMap;
use tracing::warn;

/// How long a loop waits for a notification before it looks anyway.
pub const POLL: Duration = Duration::from_secs(5);
/// How long to wait before the database is tried again.
pub const RETRY: Duration = Duration::from_millis(500);
/// A connection that a firewall has dropped looks like an idle connection, so one that is idle for this long is
/// replaced.
const LONGEST_SILENCE: Duration = Duration::from_secs(120);

/// One signal for each loop. A signal remembers a wake-up that came while its loop was busy.
#[derive(Default)]
pub struct Wakeups {
    pub deliveries: Notify,
    pub tasks: Notify,
    pub runs: Arc<Notify>,
}

impl Wakeups {
    pub fn wake_all(&self) {
        [&self.deliveries, &self.tasks, &*self.runs].into_iter().for_each(Notify::notify_one);
    }

    /// Never returns.
    pub async fn listen(&self, db: &PgPool) {
        let mut warned = false;
        loop {
            match self.relay(db).await {
                Ok(()) => warned = false,
                Err(error) => {
                    if !std::mem::replace(&mut warned, true) {
                        warn!(%error, "cannot listen to the database; trying until it answers");
                    }
                    sleep(RETRY).await;
                }
            }
        }
    }

    /// Passes notifications on for as long as one connection lasts.
    async fn relay(&self, db: &PgPool) -> sqlx::Result<()> {
        let own = PgPoolOptions::new().max_connections(1).connect_lazy_with((*db.connect_options()).clone());
        let mut listener = PgListener::connect_with(&own).await?;
        listener.eager_reconnect(false);
        listener.listen("terrace").await?;
        self.wake_all();
        while let Some(notification) = timeout(LONGEST_SILENCE, listener.try_recv()).await.unwrap_or(Ok(None))? {
            match notification.payload() {
                "deliveries" => self.deliveries.notify_one(),
                "tasks" => self.tasks.notify_one(),
                "runs" => self.runs.notify_one(),
                _ => {}
            }
        }
        Ok(())
    }
}

/// Waits for a wake-up or for one of the `running` jobs to end, but no longer than `longest`. Then removes the jobs
/// that have ended.
pub async fn wait_for_work<K: Eq + Hash>(wakeup: &Notify, running: &mut JoinMap<K, ()>, longest: Duration) {
    tokio::select! {
        Some(_) = running.join_next() => {}
        () = wakeup.notified() => {}
        () = sleep(longest) => {}
    }
    while running.try_join_next().is_some() {}
}
