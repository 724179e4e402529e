//! The workers' and runners' side of the queue of runs: claiming a run, recording its outcome, and giving it up.
//!
//! Every transaction here locks a run before the run's change, as the reconciler does, so the two cannot deadlock.

use std::time::Duration;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use sqlx::{PgConnection, PgExecutor, PgPool, Result, query, query_scalar};

use super::{changes, storable};
use crate::{
    common::ids::{ChangeId, Repo, RunId, WorkerId},
    run::{Cause, Failure, Outcome, PlanSummary, Priority, RunSpec, StateLock},
};

/// A plan that kills its worker, for example by using up the memory, must not kill all the other workers in turn.
const MAX_WORKER_DEATHS: i32 = 4;
/// GitHub's rate limits last an hour, and a runner must not be able to put a run off for good.
const LONGEST_POSTPONEMENT: Duration = Duration::from_secs(3600);
/// For how long a runner may still report on an apply that was given up. Its token is worth nothing after that.
const LATEST_RESULT: Duration = Duration::from_secs(7 * 24 * 3600);

/// One worker's try at a run. The number is a fencing token: once the run has been claimed again, the database ignores
/// whatever the earlier attempt writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Attempt {
    pub run: RunId,
    pub change: ChangeId,
    pub number: i32,
}

/// A run that a worker has just claimed, with all that the worker needs to carry it out.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Claimed {
    pub attempt: Attempt,
    pub repo: Repo,
    pub spec: RunSpec,
    /// None for a run on a worker.
    pub pool: Option<String>,
    pub queued_at: DateTime<Utc>,
    /// How long the layer's last successful plan took.
    pub last_plan_took: Option<Duration>,
}

/// A run that the database lists as running on a worker.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Held {
    pub attempt: Attempt,
    pub stop_wanted: bool,
}

/// How far an attempt has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AttemptState {
    Running,
    /// The apply was given up as interrupted. Its true outcome may still come.
    Interrupted,
    /// The apply has its outcome, and its state backup is still to come.
    BackingUp,
    Over,
}

/// Claims the next queued run of the worker's own pool, provided that the worker's lease is still valid. With `only`, it
/// claims no other than that attempt at that run.
///
/// Background plans go last. Otherwise the slots are shared among the repositories, and then among the changes of the
/// chosen repository. At both levels, the one with the fewest runs going on comes first, then those that have had no
/// turn since they began to wait, then the one whose turn was longest ago. Among equals, an apply goes first.
pub async fn claim(db: &PgPool, worker: WorkerId, only: Option<(RunId, i32)>) -> Result<Option<Claimed>> {
    let mut tx = db.begin().await?;
    // `heard > fetched` means that GitHub reported something about the change, such as a push or a denial, which the
    // policy has not read yet. The change's applies wait until the policy has.
    let row = query!(
        r#"WITH change_share AS MATERIALIZED (
               SELECT change_id,
                      (SELECT count(*) FROM runs WHERE state = 'running' AND change_id = waiting.change_id) AS running,
                      (SELECT max(claimed_at) FROM runs WHERE change_id = waiting.change_id AND claimed_at >= since) AS turn
               FROM (SELECT change_id, min(queued_at) AS since FROM runs WHERE state = 'queued' GROUP BY 1) AS waiting
           ), repo_share AS MATERIALIZED (
               SELECT repo_id,
                      (SELECT count(*) FROM runs WHERE state = 'running' AND repo_id = waiting.repo_id) AS running,
                      (SELECT max(claimed_at) FROM runs WHERE repo_id = waiting.repo_id AND claimed_at >= since) AS turn
               FROM (SELECT repo_id, min(queued_at) AS since FROM runs WHERE state = 'queued' GROUP BY 1) AS waiting
           )
           UPDATE runs SET state = 'running', worker_id = $1, attempt = attempt + 1, started_at = now(), claimed_at = now(),
               delayed_by = NULL
           FROM repos WHERE repos.id = repo_id AND runs.id = (
               SELECT runs.id FROM runs JOIN change_share USING (change_id) JOIN repo_share USING (repo_id)
                                        JOIN changes ON changes.id = change_id
               WHERE runs.state = 'queued' AND (runs.kind <> 'apply' OR heard <= fetched)
                 AND (held_till IS NULL OR held_till <= now())
                 AND (runs.kind <> 'apply' OR coalesce((spec ->> 'start_by')::timestamptz > now(), true))
                 AND EXISTS (SELECT FROM workers
                             WHERE id = $1 AND alive_until > now() AND pool IS NOT DISTINCT FROM runs.pool)
                 AND ($3::uuid IS NULL OR (runs.id, attempt + 1) = ($3, $4))
               ORDER BY priority = $2, repo_share.running, repo_share.turn NULLS FIRST,
                        change_share.running, change_share.turn NULLS FIRST, priority, seq
               LIMIT 1 FOR NO KEY UPDATE OF runs SKIP LOCKED)
           RETURNING runs.id, change_id, attempt, spec AS "spec: RunSpec", pool, queued_at,
                     repo_id, installation_id, full_name,
                     account_names_of(installation_id) AS "account_names!",
                     (SELECT extract(epoch FROM ended_at - started_at)::float8 FROM runs AS last
                      WHERE (last.repo_id, last.state_key) = (runs.repo_id, runs.state_key)
                        AND last.outcome ->> 'kind' = 'planned' ORDER BY seq DESC LIMIT 1) AS last_plan_seconds"#,
        worker.0,
        Priority::Background as i16,
        only.map(|(run, _)| run.0),
        only.map(|(_, attempt)| attempt),
    );
    let claimed = row.fetch_optional(&mut *tx).await?.map(|row| Claimed {
        attempt: Attempt { run: row.id.into(), change: row.change_id.into(), number: row.attempt },
        repo: Repo {
            id: row.repo_id.into(),
            installation_id: row.installation_id.into(),
            full_name: row.full_name,
            account_names: row.account_names,
        },
        spec: row.spec,
        pool: row.pool,
        queued_at: row.queued_at,
        last_plan_took: row.last_plan_seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok()),
    });
    if let Some(claimed) = &claimed {
        changes::mark_due_soon(&mut tx, claimed.attempt.change).await?;
    }
    tx.commit().await?;
    Ok(claimed)
}

/// An attempt that has been claimed, unless its run has gone back to the queue since, or ended long ago.
pub async fn find(conn: impl PgExecutor<'_>, run: RunId, number: i32) -> Result<Option<(Claimed, AttemptState)>> {
    query!(
        r#"SELECT change_id, spec AS "spec: RunSpec", pool, queued_at, repo_id, installation_id, full_name,
                  account_names_of(installation_id) AS "account_names!", state, backing_up, outcome ->> 'kind' AS result
           FROM runs JOIN repos ON repos.id = repo_id WHERE runs.id = $1 AND attempt = $2 AND state <> 'queued'
             AND (ended_at IS NULL OR ended_at > now() - make_interval(secs => $3))"#,
        run.0,
        number,
        LATEST_RESULT.as_secs_f64(),
    )
    .map(|row| {
        let state = match row.result.as_deref() {
            _ if row.state == "running" => AttemptState::Running,
            _ if row.backing_up => AttemptState::BackingUp,
            Some("interrupted") => AttemptState::Interrupted,
            _ => AttemptState::Over,
        };
        let (id, installation_id) = (row.repo_id.into(), row.installation_id.into());
        let claimed = Claimed {
            attempt: Attempt { run, change: row.change_id.into(), number },
            repo: Repo { id, installation_id, full_name: row.full_name, account_names: row.account_names },
            spec: row.spec,
            pool: row.pool,
            queued_at: row.queued_at,
            last_plan_took: None,
        };
        (claimed, state)
    })
    .fetch_optional(conn)
    .await
}

/// Whether any run is waiting for a slot in this pool, or without one for a worker's.
pub async fn any_queued(conn: impl PgExecutor<'_>, pool: Option<&str>) -> Result<bool> {
    query_scalar!(
        r#"SELECT EXISTS (SELECT FROM runs WHERE state = 'queued' AND pool IS NOT DISTINCT FROM $1
                                             AND (held_till IS NULL OR held_till <= now())) AS "any!""#,
        pool,
    )
    .fetch_one(conn)
    .await
}

/// Wakes the workers if an apply is queued. `claim` may have passed over the apply while its change needed a refresh.
pub async fn notify_of_queued_applies(conn: impl PgExecutor<'_>) -> Result<()> {
    query!("SELECT pg_notify('terrace', 'runs') FROM runs WHERE state = 'queued' AND kind = 'apply' LIMIT 1")
        .execute(conn)
        .await
        .map(drop)
}

pub async fn held_by(conn: impl PgExecutor<'_>, worker: WorkerId) -> Result<Vec<Held>> {
    query!("SELECT id, change_id, attempt, stop_wanted FROM runs WHERE state = 'running' AND worker_id = $1", worker.0)
        .map(|row| Held {
            attempt: Attempt { run: row.id.into(), change: row.change_id.into(), number: row.attempt },
            stop_wanted: row.stop_wanted,
        })
        .fetch_all(conn)
        .await
}

/// The worker's applies that were given up as interrupted, and that someone has cancelled.
pub async fn interrupted_to_stop(conn: impl PgExecutor<'_>, worker: WorkerId) -> Result<Vec<Attempt>> {
    query!(
        "SELECT id, change_id, attempt FROM runs WHERE worker_id = $1 AND stop_wanted AND outcome ->> 'kind' = 'interrupted'",
        worker.0,
    )
    .map(|row| Attempt { run: row.id.into(), change: row.change_id.into(), number: row.attempt })
    .fetch_all(conn)
    .await
}

/// Whether the run has ended, was queued again, or has gone to another attempt.
pub async fn is_over(conn: impl PgExecutor<'_>, attempt: Attempt) -> Result<bool> {
    query_scalar!(
        r#"SELECT NOT EXISTS (SELECT FROM runs WHERE id = $1 AND attempt = $2 AND state = 'running') AS "over!""#,
        attempt.run.0,
        attempt.number,
    )
    .fetch_one(conn)
    .await
}

/// Ends a run, or replaces the outcome `Interrupted` with what really happened. Returns false if the attempt is over.
/// After true, the caller marks the change as due, as the last step of the transaction.
pub async fn end(tx: &mut PgConnection, attempt: Attempt, outcome: &Outcome, plan_text: Option<&str>) -> Result<bool> {
    let update = query!(
        "UPDATE runs SET state = 'ended', outcome = $3::text::jsonb, plan_text = $4, preview = NULL, ended_at = now()
         WHERE id = $1 AND attempt = $2 AND (state = 'running' OR outcome ->> 'kind' = 'interrupted')",
        attempt.run.0,
        attempt.number,
        storable::json(outcome)?,
        plan_text.map(storable::text),
    );
    Ok(update.execute(tx).await?.rows_affected() > 0)
}

/// Has the policy look at a run that has just ended. That waits a moment while the change's runs are ending in a burst,
/// except for the first and the last of them.
pub async fn announce_end(tx: &mut PgConnection, attempt: Attempt) -> Result<()> {
    // Two runs that end at once would otherwise each take the other for still running.
    query!("SELECT FROM changes WHERE id = $1 FOR NO KEY UPDATE", attempt.change.0).execute(&mut *tx).await?;
    let is_amid_a_burst = query_scalar!(
        r#"SELECT EXISTS (SELECT FROM runs WHERE change_id = $1 AND state = 'running')
              AND EXISTS (SELECT FROM runs WHERE change_id = $1 AND id <> $2
                                             AND ended_at > now() - make_interval(secs => $3)) AS "amid!""#,
        attempt.change.0,
        attempt.run.0,
        changes::SOON.as_secs_f64(),
    );
    match is_amid_a_burst.fetch_one(&mut *tx).await? {
        true => changes::mark_due_soon(tx, attempt.change).await,
        false => changes::mark_due(tx, attempt.change).await,
    }
}

/// Stores a running plan's preview. One that an earlier attempt made stays, since people may have approved it.
pub async fn set_preview(db: &PgPool, attempt: Attempt, summary: &PlanSummary, text: &str) -> Result<()> {
    let mut tx = db.begin().await?;
    query!(
        "UPDATE runs SET preview = $3::text::jsonb, plan_text = $4
         WHERE id = $1 AND attempt = $2 AND state = 'running' AND preview IS NULL",
        attempt.run.0,
        attempt.number,
        storable::json(summary)?,
        &*storable::text(text),
    )
    .execute(&mut *tx)
    .await?;
    changes::mark_due(&mut tx, attempt.change).await?;
    tx.commit().await
}

/// Records the state lock that an apply is waiting for, or that the wait is over, so that the summary says so.
pub async fn set_awaited_lock(db: &PgPool, attempt: Attempt, lock: Option<&StateLock>) -> Result<()> {
    let mut tx = db.begin().await?;
    query!(
        "UPDATE runs SET awaited_lock = $3::text::jsonb WHERE id = $1 AND attempt = $2 AND state = 'running'",
        attempt.run.0,
        attempt.number,
        lock.map(storable::json).transpose()?,
    )
    .execute(&mut *tx)
    .await?;
    changes::mark_due(&mut tx, attempt.change).await?;
    tx.commit().await
}

/// Records that an apply has ended but its state is still being backed up. Readers keep following the run's log until
/// `end_backup`, or until the worker's lease expires.
pub async fn begin_backup(conn: impl PgExecutor<'_>, run: RunId) -> Result<()> {
    query!("UPDATE runs SET backing_up = true WHERE id = $1", run.0).execute(conn).await.map(drop)
}

pub async fn end_backup(conn: impl PgExecutor<'_>, run: RunId) -> Result<()> {
    query!("UPDATE runs SET backing_up = false WHERE id = $1", run.0).execute(conn).await.map(drop)
}

/// Why an attempt ends without a result.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Abandoned {
    /// The worker gives the run up, for example because the worker is shutting down.
    HandedBack,
    /// The run cannot be prepared just now, and waits in the queue for this long.
    Postponed(Duration),
    WorkerDied,
}

/// Queues the run again. An apply ends as interrupted instead, since the engine would accept the same plan twice.
/// `cause` is a sentence for people on what happened to the process, if that is known.
pub async fn abandon(db: &PgPool, attempt: Attempt, why: Abandoned, cause: Option<&str>) -> Result<()> {
    let mut tx = db.begin().await?;
    let run = query!(
        "UPDATE runs SET deaths = deaths + $3 WHERE id = $1 AND attempt = $2 AND state = 'running'
         RETURNING kind, stop_wanted, deaths",
        attempt.run.0,
        attempt.number,
        i32::from(why == Abandoned::WorkerDied),
    );
    let Some(run) = run.fetch_optional(&mut *tx).await? else { return tx.rollback().await };

    if run.kind == "apply" {
        end(&mut tx, attempt, &Outcome::Interrupted { cause: cause.map(String::from) }, None).await?;
    } else if run.stop_wanted {
        end(&mut tx, attempt, &Outcome::Cancelled, None).await?;
    } else if run.deaths >= MAX_WORKER_DEATHS {
        let cause = cause.unwrap_or("It may need more memory than they have.");
        let message = format!(
            "{MAX_WORKER_DEATHS} workers or runners in a row stopped answering during this run. {cause} Comment \
             `terrace plan` to try again."
        );
        end(&mut tx, attempt, &Outcome::Failed(Failure::new(Cause::Setup, message)), None).await?;
    } else {
        let delay = if let Abandoned::Postponed(delay) = why { Some(delay.min(LONGEST_POSTPONEMENT)) } else { None };
        requeue(&mut tx, attempt.run, delay, cause).await?;
    }
    changes::mark_due(&mut tx, attempt.change).await?;
    tx.commit().await
}

/// Abandons every run that the worker or runner holds.
pub async fn abandon_all_of(db: &PgPool, holder: WorkerId, why: Abandoned) -> Result<()> {
    for held in held_by(db, holder).await? {
        abandon(db, held.attempt, why, None).await?;
    }
    Ok(())
}

async fn requeue(tx: &mut PgConnection, run: RunId, delay: Option<Duration>, cause: Option<&str>) -> Result<()> {
    query!(
        "UPDATE runs SET state = 'queued', worker_id = NULL, started_at = NULL,
             held_till = now() + make_interval(secs => $2), delayed_by = $3
         WHERE id = $1 RETURNING pg_notify('terrace', 'runs')",
        run.0,
        delay.map(|delay| delay.as_secs_f64()),
        cause,
    )
    .execute(tx)
    .await
    .map(drop)
}
