//! The figures for `/metrics` and `terrace doctor`. No query here reads past runs, so none slows as history grows.

use sqlx::{PgExecutor, Result, query_as};

/// The work that is waiting or under way, in all processes together. `pools.rs` has the runs that pools take.
#[derive(Debug)]
pub struct Load {
    pub queued: i64,
    pub oldest_queued_seconds: f64,
    pub running: i64,
    pub workers: i64,
    pub deliveries_waiting: i64,
    pub oldest_delivery_seconds: f64,
    pub deliveries_recovered: i64,
    pub tasks_failing: i64,
}

/// The runs of one kind and result that took at most `2 ^ bucket` seconds, and more than half of that.
#[derive(Debug)]
pub struct RunTotal {
    pub kind: String,
    pub result: String,
    pub bucket: i32,
    pub runs: i64,
    pub seconds: f64,
}

pub async fn load(conn: impl PgExecutor<'_>) -> Result<Load> {
    query_as!(
        Load,
        r#"SELECT * FROM
           (SELECT count(*) AS "queued!",
                   coalesce(extract(epoch FROM now() - min(queued_at)), 0)::float8 AS "oldest_queued_seconds!"
            FROM runs WHERE state = 'queued' AND pool IS NULL) AS queued,
           (SELECT count(*) AS "running!" FROM runs WHERE state = 'running' AND pool IS NULL) AS running,
           (SELECT count(*) AS "workers!" FROM workers WHERE alive_until > now() AND pool IS NULL) AS workers,
           (SELECT count(*) AS "deliveries_waiting!",
                   coalesce(extract(epoch FROM now() - min(received_at)), 0)::float8 AS "oldest_delivery_seconds!"
            FROM deliveries WHERE payload IS NOT NULL) AS waiting,
           (SELECT recovered AS deliveries_recovered FROM delivery_totals) AS recovered,
           (SELECT count(*) AS "tasks_failing!" FROM tasks
            WHERE (wanted > done OR wake_at IS NOT NULL) AND failures > 0) AS tasks"#,
    )
    .fetch_one(conn)
    .await
}

/// A trigger adds each run to these totals as the run ends.
pub async fn run_totals(conn: impl PgExecutor<'_>) -> Result<Vec<RunTotal>> {
    query_as!(RunTotal, "SELECT kind, result, bucket, runs, seconds FROM run_totals ORDER BY kind, result, bucket")
        .fetch_all(conn)
        .await
}
