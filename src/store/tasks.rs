//! The queue of background tasks. One worker at a time does a task.
//!
//! A task is due while its counter `wanted` is above `done`, or once its timer `wake_at` has passed. So a task that is
//! scheduled twice runs once, and a task that is scheduled while it runs is run once more afterwards.

use std::time::Duration;

use chrono::{DateTime, Utc};
use sqlx::{PgExecutor, Result, query, query_scalar};

use crate::common::ids::{ChangeId, RepoId, WorkerId};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Task {
    /// Has the policy decide on the repository's changes that are due.
    Reconcile(RepoId),
    /// Makes GitHub show the change's report, and carries out the change's outbox.
    Publish(ChangeId),
    /// Sends the notification with this id.
    Notify(i64),
    /// Moves the state backup with this id from the database to the object store.
    MoveBackup(i64),
    /// Brings resource search up to the repository's newest state backups.
    IndexResources(RepoId),
    /// Fetches the webhook deliveries that never arrived.
    RecoverDeliveries,
    /// Asks GitHub which repositories the App is installed on.
    SyncInstallations,
    /// Keeps the queued runs in the right pools, and the Kubernetes Jobs in step with the runs.
    SyncPools,
    /// Deletes the data that is past its retention period.
    Cleanup,
}

/// A task without its subject, as the column `kind` stores it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, sqlx::Type)]
#[sqlx(type_name = "text", rename_all = "snake_case")]
pub enum Kind {
    Reconcile,
    Publish,
    Notify,
    MoveBackup,
    IndexResources,
    #[sqlx(rename = "recover")]
    RecoverDeliveries,
    #[sqlx(rename = "survey")]
    SyncInstallations,
    SyncPools,
    #[sqlx(rename = "tidy")]
    Cleanup,
}

impl Task {
    pub fn kind(self) -> Kind {
        self.key().0
    }

    /// The columns `kind` and `subject`.
    fn key(self) -> (Kind, i64) {
        match self {
            Self::Reconcile(RepoId(id)) => (Kind::Reconcile, id),
            Self::Publish(ChangeId(id)) => (Kind::Publish, id),
            Self::Notify(id) => (Kind::Notify, id),
            Self::MoveBackup(id) => (Kind::MoveBackup, id),
            Self::IndexResources(RepoId(id)) => (Kind::IndexResources, id),
            Self::RecoverDeliveries => (Kind::RecoverDeliveries, 0),
            Self::SyncInstallations => (Kind::SyncInstallations, 0),
            Self::SyncPools => (Kind::SyncPools, 0),
            Self::Cleanup => (Kind::Cleanup, 0),
        }
    }

    fn from_key(kind: Kind, subject: i64) -> Self {
        match kind {
            Kind::Reconcile => Self::Reconcile(RepoId(subject)),
            Kind::Publish => Self::Publish(ChangeId(subject)),
            Kind::Notify => Self::Notify(subject),
            Kind::MoveBackup => Self::MoveBackup(subject),
            Kind::IndexResources => Self::IndexResources(RepoId(subject)),
            Kind::RecoverDeliveries => Self::RecoverDeliveries,
            Kind::SyncInstallations => Self::SyncInstallations,
            Kind::SyncPools => Self::SyncPools,
            Kind::Cleanup => Self::Cleanup,
        }
    }
}

/// A worker's right to do a task. The right is lost when the worker's lease expires and another worker notices.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Claim {
    pub task: Task,
    /// How many tries in a row have failed before this one.
    pub failures: u32,
    worker: WorkerId,
    /// A fencing token: no two claims have the same number.
    number: i64,
    /// The task's counter `wanted` when the task was claimed.
    wanted: i64,
}

impl Claim {
    /// Whether the task is still this worker's. Within a transaction, true stays true until the transaction ends.
    pub async fn holds(&self, conn: impl PgExecutor<'_>) -> Result<bool> {
        let (kind, subject) = self.task.key();
        // `FOR KEY SHARE` blocks `release`, but not `schedule`.
        let row = query!(
            "SELECT FROM tasks WHERE kind = $1 AND subject = $2 AND worker_id = $3 AND claim = $4 FOR KEY SHARE",
            kind as Kind,
            subject,
            self.worker.0,
            self.number,
        );
        Ok(row.fetch_optional(conn).await?.is_some())
    }
}

/// Makes the task due as soon as the caller's transaction commits.
pub async fn schedule(conn: impl PgExecutor<'_>, task: Task) -> Result<()> {
    let (kind, subject) = task.key();
    query!(
        "INSERT INTO tasks (kind, subject) VALUES ($1, $2)
         ON CONFLICT (kind, subject) DO UPDATE SET wanted = tasks.wanted + 1
         RETURNING pg_notify('terrace', 'tasks')",
        kind as Kind,
        subject,
    )
    .execute(conn)
    .await
    .map(drop)
}

/// Sets the task's timer, unless an earlier time is set. The timer stays set if the task runs before that time.
pub async fn schedule_at(conn: impl PgExecutor<'_>, task: Task, time: DateTime<Utc>) -> Result<()> {
    let (kind, subject) = task.key();
    query!(
        "INSERT INTO tasks (kind, subject, wanted, wake_at) VALUES ($1, $2, 0, $3)
         ON CONFLICT (kind, subject) DO UPDATE SET wake_at = $3 WHERE tasks.wake_at IS NULL OR tasks.wake_at > $3
         RETURNING pg_notify('terrace', 'tasks')",
        kind as Kind,
        subject,
        time,
    )
    .execute(conn)
    .await
    .map(drop)
}

/// Claims due tasks, of each kind up to the given number. The tasks that were last claimed longest ago come first.
pub async fn claim(conn: impl PgExecutor<'_>, worker: WorkerId, free_slots: &[(Kind, i64)]) -> Result<Vec<Claim>> {
    let (kinds, free): (Vec<Kind>, Vec<i64>) = free_slots.iter().copied().unzip();
    query!(
        r#"WITH chosen AS MATERIALIZED (
               SELECT due.* FROM unnest($2::text[], $3::bigint[]) AS slots (kind, free), LATERAL (
                   SELECT kind, subject, coalesce(wake_at <= now(), false) AS timer_expired FROM tasks
                   WHERE kind = slots.kind AND worker_id IS NULL AND (wanted > done OR wake_at <= now())
                     AND (held_till IS NULL OR held_till <= now())
                   ORDER BY claim LIMIT slots.free FOR NO KEY UPDATE SKIP LOCKED) AS due
               WHERE EXISTS (SELECT FROM workers WHERE id = $1 AND alive_until > now()))
           UPDATE tasks SET worker_id = $1, claim = nextval('claims'), held_till = NULL,
               wanted = wanted + timer_expired::integer, wake_at = CASE WHEN NOT timer_expired THEN wake_at END
           FROM chosen WHERE (tasks.kind, tasks.subject) = (chosen.kind, chosen.subject)
           RETURNING tasks.kind AS "kind: Kind", tasks.subject, failures, claim, wanted"#,
        worker.0,
        &kinds as &[Kind],
        &free,
    )
    .map(|row| Claim {
        task: Task::from_key(row.kind, row.subject),
        failures: row.failures.unsigned_abs(),
        worker,
        number: row.claim,
        wanted: row.wanted,
    })
    .fetch_all(conn)
    .await
}

/// How long it is until an unclaimed task of these kinds is due. Zero if one is due already.
pub async fn next_due(conn: impl PgExecutor<'_>, kinds: &[Kind]) -> Result<Option<Duration>> {
    let seconds = query_scalar!(
        "SELECT extract(epoch FROM
             min(greatest(held_till, CASE WHEN wanted > done THEN now() ELSE wake_at END)) - now())::float8
         FROM tasks WHERE kind = ANY($1) AND worker_id IS NULL AND (wanted > done OR wake_at IS NOT NULL)",
        kinds as &[Kind],
    )
    .fetch_one(conn)
    .await?;
    Ok(seconds.map(|seconds| Duration::try_from_secs_f64(seconds).unwrap_or_default()))
}

/// How a try at a task ended.
#[derive(Clone, Copy, Debug)]
pub enum Ending {
    /// The task succeeded. A periodic task gives the time until it is due again.
    Done(Option<Duration>),
    /// The task is tried again after this time, or as soon as it is scheduled again.
    Failed(Duration),
    /// The task is tried again after this time and no sooner, because GitHub said how long to wait.
    HeldBack(Duration),
}

/// Gives up the claim and records how the try ended. Does nothing if the claim was lost.
pub async fn finish(conn: impl PgExecutor<'_>, claim: &Claim, ending: Ending) -> Result<()> {
    let (again_after, not_before) = match ending {
        Ending::Done(interval) => (interval, None),
        Ending::Failed(wait) => (Some(wait), None),
        Ending::HeldBack(wait) => (Some(wait), Some(wait)),
    };
    let (kind, subject) = claim.task.key();
    query!(
        "UPDATE tasks SET worker_id = NULL, done = $5,
             failures = CASE WHEN $8 THEN 0 ELSE failures + 1 END,
             wake_at = least(wake_at, now() + make_interval(secs => $6)),
             held_till = now() + make_interval(secs => $7)
         WHERE kind = $1 AND subject = $2 AND worker_id = $3 AND claim = $4
         RETURNING CASE WHEN wanted > done OR wake_at IS NOT NULL THEN pg_notify('terrace', 'tasks') END",
        kind as Kind,
        subject,
        claim.worker.0,
        claim.number,
        claim.wanted,
        again_after.map(|wait| wait.as_secs_f64()),
        not_before.map(|wait| wait.as_secs_f64()),
        matches!(ending, Ending::Done(_)),
    )
    .execute(conn)
    .await
    .map(drop)
}

/// Frees a worker's tasks for other workers, except for the claims in `keep`.
pub async fn release(conn: impl PgExecutor<'_>, worker: WorkerId, keep: &[&Claim]) -> Result<()> {
    let keep: Vec<i64> = keep.iter().map(|claim| claim.number).collect();
    query!(
        "UPDATE tasks SET worker_id = NULL WHERE (kind, subject) IN (
             SELECT kind, subject FROM tasks WHERE worker_id = $1 AND claim <> ALL($2) FOR UPDATE)
         RETURNING pg_notify('terrace', 'tasks')",
        worker.0,
        &keep,
    )
    .execute(conn)
    .await
    .map(drop)
}
