//! The pools of runners: their runners' leases, and their share of the queue of runs.

use std::time::Duration;

use sqlx::{PgExecutor, PgPool, Result, query, query_as, query_scalar};

use super::{attempts::Attempt, changes, storable};
use crate::{
    common::ids::{Repo, RunId, WorkerId},
    run::{Failure, Outcome, RunSpec},
};

pub async fn renew(
    conn: impl PgExecutor<'_>,
    runner: WorkerId,
    lease: Duration,
    pool: &str,
    description: &str,
) -> Result<()> {
    query!(
        "INSERT INTO workers (id, alive_until, pool, description) VALUES ($1, now() + make_interval(secs => $2), $3, $4)
         ON CONFLICT (id) DO UPDATE SET alive_until = excluded.alive_until",
        runner.0,
        lease.as_secs_f64(),
        pool,
        description,
    )
    .execute(conn)
    .await
    .map(drop)
}

/// A hash that changes whenever a runner has something new to claim or to stop. It covers the pool's runs, or `only` one.
pub async fn digest_of_runs(conn: impl PgExecutor<'_>, pool: &str, only: Option<RunId>) -> Result<String> {
    query_scalar!(
        r#"SELECT encode(sha256(convert_to(coalesce(string_agg(
                      concat(runs.id, attempt, state_of_run, stop_wanted, kind_of_run = 'apply' AND heard > fetched),
                      '' ORDER BY seq), ''), 'UTF8')), 'hex') AS "digest!"
           FROM (SELECT id, seq, change_id, attempt, stop_wanted, state AS state_of_run, kind AS kind_of_run FROM runs
                 WHERE pool = $1 AND state <> 'ended' AND ($2::uuid IS NULL OR id = $2)) AS runs
           JOIN changes ON changes.id = change_id"#,
        pool,
        only.map(|run| run.0),
    )
    .fetch_one(conn)
    .await
}

/// For a Kubernetes Job: the pool of its run, and who has the attempt if it has been claimed. None if the attempt will
/// never be claimed, or the run has gone on to another.
pub async fn of_attempt(
    conn: impl PgExecutor<'_>,
    run: RunId,
    number: i32,
) -> Result<Option<(String, Option<WorkerId>)>> {
    query!(
        r#"SELECT pool AS "pool!", worker_id FROM runs
           WHERE id = $1 AND pool IS NOT NULL AND attempt = CASE state WHEN 'queued' THEN $2 - 1 ELSE $2 END"#,
        run.0,
        number,
    )
    .map(|row| (row.pool, row.worker_id.map(WorkerId)))
    .fetch_optional(conn)
    .await
}

/// A run that has not ended.
pub struct OpenRun {
    /// The attempt that is running, or for a queued run the one that comes next.
    pub attempt: Attempt,
    pub is_queued: bool,
    /// Whether the run has been put off for a while.
    pub is_postponed: bool,
    pub repo: Repo,
    pub spec: RunSpec,
    pub pool: Option<String>,
    pub delayed_by: Option<String>,
}

/// All queued runs, and those that a pool is running, in the order in which they are wanted.
pub async fn open_runs(conn: impl PgExecutor<'_>) -> Result<Vec<OpenRun>> {
    query!(
        r#"SELECT runs.id, change_id, attempt, state = 'queued' AS "is_queued!", spec AS "spec: RunSpec", pool, delayed_by,
                  coalesce(held_till > now(), false) AS "is_postponed!",
                  repo_id, installation_id, full_name, account_names_of(installation_id) AS "account_names!"
           FROM runs JOIN repos ON repos.id = repo_id
           WHERE state = 'queued' OR state = 'running' AND pool IS NOT NULL ORDER BY priority, seq"#,
    )
    .map(|row| OpenRun {
        attempt: Attempt { run: row.id.into(), change: row.change_id.into(), number: row.attempt + i32::from(row.is_queued) },
        is_queued: row.is_queued,
        is_postponed: row.is_postponed,
        repo: Repo {
            id: row.repo_id.into(),
            installation_id: row.installation_id.into(),
            full_name: row.full_name,
            account_names: row.account_names,
        },
        spec: row.spec,
        pool: row.pool,
        delayed_by: row.delayed_by,
    })
    .fetch_all(conn)
    .await
}

/// Gives a queued run to another pool, or to the workers.
pub async fn reassign(conn: impl PgExecutor<'_>, run: RunId, pool: Option<&str>) -> Result<()> {
    query!(
        "UPDATE runs SET pool = $2, delayed_by = NULL WHERE id = $1 AND state = 'queued'
         RETURNING pg_notify('terrace', 'runs')",
        run.0,
        pool,
    )
    .execute(conn)
    .await
    .map(drop)
}

/// Notes what keeps a queued run's Job from starting, so that the summary says so.
pub async fn set_delay(db: &PgPool, attempt: Attempt, cause: &str) -> Result<()> {
    let mut tx = db.begin().await?;
    query!(
        "UPDATE runs SET delayed_by = $2 WHERE id = $1 AND state = 'queued'",
        attempt.run.0,
        &*storable::text(cause)
    )
    .execute(&mut *tx)
    .await?;
    changes::mark_due(&mut tx, attempt.change).await?;
    tx.commit().await
}

/// Ends a run as failed, provided that it is still as `run` describes it.
pub async fn fail(db: &PgPool, run: &OpenRun, failure: Failure) -> Result<()> {
    let mut tx = db.begin().await?;
    query!(
        "UPDATE runs SET state = 'ended', outcome = $4::text::jsonb, preview = NULL, ended_at = now()
         WHERE id = $1 AND attempt = $2 AND state = $3",
        run.attempt.run.0,
        run.attempt.number - i32::from(run.is_queued),
        if run.is_queued { "queued" } else { "running" },
        storable::json(&Outcome::Failed(failure))?,
    )
    .execute(&mut *tx)
    .await?;
    changes::mark_due(&mut tx, run.attempt.change).await?;
    tx.commit().await
}

/// What one pool has to do, and who does it.
#[derive(Debug)]
pub struct Load {
    pub pool: String,
    /// The descriptions of the runners whose lease holds.
    pub runners: Vec<String>,
    pub queued: i64,
    pub oldest_queued_seconds: f64,
    pub running: i64,
}

/// In the order of `pools`.
pub async fn load(conn: impl PgExecutor<'_>, pools: &[&str]) -> Result<Vec<Load>> {
    query_as!(
        Load,
        r#"SELECT name AS "pool!",
                  ARRAY(SELECT description FROM workers WHERE pool = name AND alive_until > now() ORDER BY 1) AS "runners!",
                  queued AS "queued!", running AS "running!",
                  coalesce(extract(epoch FROM now() - oldest), 0)::float8 AS "oldest_queued_seconds!"
           FROM unnest($1::text[]) WITH ORDINALITY AS pools (name, place), LATERAL (
               SELECT count(*) FILTER (WHERE state = 'queued') AS queued, count(*) FILTER (WHERE state = 'running') AS running,
                      min(queued_at) FILTER (WHERE state = 'queued') AS oldest
               FROM runs WHERE pool = name AND state <> 'ended') AS runs
           ORDER BY place"#,
        pools as &[&str],
    )
    .fetch_all(conn)
    .await
}
