//! The policy's side of the queue of runs: adding runs, stopping them, and reading their progress. `attempts` is the
//! workers' side.

use chrono::{DateTime, Utc};
use sqlx::{PgExecutor, Result, query, query_as, query_scalar, types::Json};

use crate::{
    common::ids::{ChangeId, RepoId, RunId, StateKey},
    run::{Job, Outcome, PlanSummary, Priority, RunSpec, StateLock},
};

#[derive(Clone, Debug)]
pub struct NewRun {
    pub id: RunId,
    pub repo_id: RepoId,
    pub change_id: ChangeId,
    pub state_key: StateKey,
    pub priority: Priority,
    pub spec: RunSpec,
    /// None leaves the run to the workers.
    pub pool: Option<String>,
}

#[derive(Clone, Debug)]
pub struct Progress {
    pub id: RunId,
    /// False while the run is queued, also after a worker handed the run back, and if the run was withdrawn.
    pub started: bool,
    /// What keeps a queued run's Kubernetes Job from starting.
    pub delayed_by: Option<String>,
    pub outcome: Option<Outcome>,
    /// The backend's state lock that a running apply is waiting for.
    pub awaited_lock: Option<StateLock>,
    /// What a running plan's preview has found.
    pub preview: Option<PlanSummary>,
    pub started_at: Option<DateTime<Utc>>,
    pub ended_at: Option<DateTime<Utc>>,
}

pub async fn enqueue(conn: impl PgExecutor<'_>, run: NewRun) -> Result<()> {
    let (kind, plan) = match run.spec.job {
        Job::Plan { .. } => ("plan", None),
        Job::Apply { plan } => ("apply", Some(plan.0)),
        Job::ForceUnlock { .. } => ("force_unlock", None),
    };
    query!(
        "INSERT INTO runs (id, repo_id, change_id, state_key, layer, kind, spec, plan_id, priority, pool)
         VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10) RETURNING pg_notify('terrace', 'runs')",
        run.id.0,
        run.repo_id.0,
        run.change_id.0,
        run.state_key.as_str(),
        run.spec.layer.as_str(),
        kind,
        Json(&run.spec) as _,
        plan,
        run.priority as i16,
        run.pool,
    )
    .execute(conn)
    .await
    .map(drop)
}

/// Withdraws a queued run, or asks the worker of a running run to stop. An apply that was given up as interrupted may
/// still be running, and is asked too. Returns true if the run was withdrawn.
pub async fn stop(conn: impl PgExecutor<'_>, run: RunId) -> Result<bool> {
    // One statement, so that a worker cannot claim the run between the two cases.
    let update = query_scalar!(
        r#"WITH stopped AS (
               UPDATE runs SET stop_wanted = true,
                   state = CASE state WHEN 'queued' THEN 'ended' ELSE state END,
                   outcome = CASE state WHEN 'queued' THEN $2::jsonb ELSE outcome END,
                   ended_at = CASE state WHEN 'queued' THEN now() ELSE ended_at END
               WHERE id = $1 AND (state <> 'ended' OR outcome ->> 'kind' = 'interrupted')
               RETURNING outcome, pg_notify('terrace', 'runs'))
           SELECT EXISTS (SELECT FROM stopped WHERE outcome = $2) AS "withdrawn!""#,
        run.0,
        Json(Outcome::Withdrawn) as _,
    );
    update.fetch_one(conn).await
}

/// Withdraws a run unless a worker has claimed it already. Returns true if the run was withdrawn.
pub async fn withdraw(conn: impl PgExecutor<'_>, run: RunId) -> Result<bool> {
    let update = query!(
        "UPDATE runs SET state = 'ended', outcome = $2, ended_at = now() WHERE id = $1 AND state = 'queued'",
        run.0,
        Json(Outcome::Withdrawn) as _,
    );
    Ok(update.execute(conn).await?.rows_affected() > 0)
}

pub async fn prioritise(conn: impl PgExecutor<'_>, run: RunId, priority: Priority) -> Result<()> {
    query!(
        "UPDATE runs SET priority = $2 WHERE id = $1 AND state <> 'ended' AND priority <> $2
         RETURNING pg_notify('terrace', 'runs')",
        run.0,
        priority as i16,
    )
    .execute(conn)
    .await
    .map(drop)
}

pub async fn spec(conn: impl PgExecutor<'_>, run: RunId) -> Result<RunSpec> {
    query!(r#"SELECT spec AS "spec: RunSpec" FROM runs WHERE id = $1"#, run.0).map(|row| row.spec).fetch_one(conn).await
}

pub async fn progress(conn: impl PgExecutor<'_>, runs: &[RunId]) -> Result<Vec<Progress>> {
    query_as!(
        Progress,
        r#"SELECT id, started_at IS NOT NULL AS "started!", outcome AS "outcome: _", awaited_lock AS "awaited_lock: _",
                  preview AS "preview: _", delayed_by, started_at, ended_at
           FROM runs WHERE id = ANY($1)"#,
        runs as &[RunId],
    )
    .fetch_all(conn)
    .await
}
