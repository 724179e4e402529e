//! Connecting to PostgreSQL, and bringing its schema up to date.

use std::time::Duration;

use sqlx::{
    Connection, PgConnection, PgPool,
    postgres::{PgConnectOptions, PgPoolOptions},
};

/// Short, so that a webhook gets its 503 well within the ten seconds that GitHub waits.
const ACQUIRE_TIMEOUT: Duration = Duration::from_secs(3);
const MAX_CONNECTIONS: u32 = 16;
/// A connection answers a ping as it comes back to the pool, so one that is taken again so soon needs no other.
const JUST_USED: Duration = Duration::from_millis(200);

/// One connection, made at once: a pool would hide the cause of a failure behind its timeout.
pub async fn probe(options: &PgConnectOptions) -> sqlx::Result<PgConnection> {
    let connecting = tokio::time::timeout(ACQUIRE_TIMEOUT, PgConnection::connect_with(options));
    connecting.await.map_err(std::io::Error::from)?
}

/// Processes that start together take turns, by an advisory lock.
pub async fn migrate(mut conn: PgConnection) -> anyhow::Result<()> {
    sqlx::migrate!().run(&mut conn).await?;
    Ok(conn.close().await?)
}

/// A process that freezes within a transaction loses its row locks after `lease`, when others take over its work.
pub fn pool(options: PgConnectOptions, lease: Duration) -> PgPool {
    PgPoolOptions::new()
        .max_connections(MAX_CONNECTIONS)
        .acquire_timeout(ACQUIRE_TIMEOUT)
        .test_before_acquire(false)
        .before_acquire(|conn, about| {
            Box::pin(async move { Ok(about.idle_for < JUST_USED || conn.ping().await.is_ok()) })
        })
        // Each would otherwise keep room for the largest saved plan that it has carried.
        .after_release(|conn, _| {
            conn.shrink_buffers();
            Box::pin(async { Ok(true) })
        })
        .after_connect(move |conn, _| {
            let limit = sqlx::query("SELECT set_config('idle_in_transaction_session_timeout', $1, false)");
            Box::pin(async move { limit.bind(lease.as_millis().to_string()).execute(conn).await.map(drop) })
        })
        .connect_lazy_with(options)
}

pub async fn ping(db: &PgPool) -> sqlx::Result<()> {
    sqlx::query("SELECT 1").execute(db).await.map(drop)
}
