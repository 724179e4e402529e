//! The processes that are running, each with its rules from `TERRACE_CONFIG`, and which of those rules are in force.

use std::time::Duration;

use sqlx::{PgConnection, PgExecutor, Result, query, query_as, query_scalar};
use uuid::Uuid;

use super::tasks::{self, Task};
use crate::common::ids::RepoId;

/// What a process says of itself. None of it changes while the process runs.
pub struct Registration {
    pub id: Uuid,
    pub description: String,
    pub rules_digest: String,
    pub sealed_rules: Vec<u8>,
}

pub struct Process {
    pub description: String,
    pub rules_digest: String,
    /// Whether the process takes no more work, and only lets its applies finish.
    pub stopping: bool,
    /// Whether the process's lease has expired. The process may be dead, or only cut off from the database.
    pub silent: bool,
}

/// Both fields hold digests of rules.
#[derive(PartialEq, Eq)]
pub struct Agreement {
    /// The rules of the processes that take work.
    pub in_force: String,
    /// The rules of all processes, sorted.
    pub running: Vec<String>,
}

/// Within a transaction, other processes wait here until that transaction ends.
pub async fn lock_agreement(conn: impl PgExecutor<'_>) -> Result<Agreement> {
    query_as!(Agreement, "SELECT in_force, running FROM agreement FOR UPDATE").fetch_one(conn).await
}

/// Stores the agreement, and has every open change decided again, since other rules hold now. No apply that was cleared
/// under the earlier rules starts before that decision.
pub async fn change_agreement(tx: &mut PgConnection, agreement: &Agreement) -> Result<()> {
    query!("UPDATE agreement SET in_force = $1, running = $2", agreement.in_force, &agreement.running)
        .execute(&mut *tx)
        .await?;
    let repos = query_scalar!(
        "WITH woken AS (UPDATE changes SET wanted = wanted + 1 WHERE active OR heard > fetched RETURNING repo_id)
         SELECT DISTINCT repo_id FROM woken ORDER BY repo_id"
    );
    let repos = repos.fetch_all(&mut *tx).await?;
    // A statement of its own, so that it sees the applies of the decisions that the one above had to wait for. A
    // decision that is still being made can queue an apply only if its change has `heard > fetched`.
    query!(
        "UPDATE changes SET heard = heard + 1
         WHERE heard > fetched OR id IN (SELECT change_id FROM runs WHERE state = 'queued' AND kind = 'apply')"
    )
    .execute(&mut *tx)
    .await?;
    for repo in repos {
        tasks::schedule(&mut *tx, Task::Reconcile(RepoId(repo))).await?;
    }
    Ok(())
}

pub async fn renew(conn: impl PgExecutor<'_>, process: &Registration, stopping: bool, lease: Duration) -> Result<()> {
    query!(
        "INSERT INTO processes (id, description, rules_digest, sealed_rules, stopping, alive_until)
         VALUES ($1, $2, $3, $4, $5, now() + make_interval(secs => $6))
         ON CONFLICT (id) DO UPDATE SET stopping = excluded.stopping, alive_until = excluded.alive_until",
        process.id,
        process.description,
        process.rules_digest,
        process.sealed_rules,
        stopping,
        lease.as_secs_f64(),
    )
    .execute(conn)
    .await
    .map(drop)
}

pub async fn remove(conn: impl PgExecutor<'_>, id: Uuid) -> Result<()> {
    query!("DELETE FROM processes WHERE id = $1", id).execute(conn).await.map(drop)
}

pub async fn remove_silent(conn: impl PgExecutor<'_>) -> Result<()> {
    query!("DELETE FROM processes WHERE alive_until <= now()").execute(conn).await.map(drop)
}

/// The oldest first.
pub async fn all(conn: impl PgExecutor<'_>) -> Result<Vec<Process>> {
    query_as!(
        Process,
        r#"SELECT description, rules_digest, stopping, alive_until <= now() AS "silent!"
           FROM processes ORDER BY started_at"#
    )
    .fetch_all(conn)
    .await
}

/// The encrypted rules of the processes that have another digest than this one, once for each digest.
pub async fn other_rules(conn: impl PgExecutor<'_>, rules_digest: &str) -> Result<Vec<Vec<u8>>> {
    query_scalar!(
        "SELECT DISTINCT ON (rules_digest) sealed_rules FROM processes WHERE rules_digest <> $1",
        rules_digest
    )
    .fetch_all(conn)
    .await
}
