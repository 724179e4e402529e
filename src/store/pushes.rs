//! Who pushed which commits. A commit can name anyone as its author, so only the push's webhook can be trusted.

use chrono::{DateTime, Utc};
use sqlx::{PgExecutor, Result, query, query_as, query_scalar, types::Json};

use crate::common::ids::{Oid, Person, RepoId};

#[derive(Clone, Debug)]
pub struct Push {
    pub id: i64,
    /// `refs/heads/main`, or `refs/pull/12/head`.
    pub reference: String,
    /// None if the push created the ref.
    pub before: Option<Oid>,
    pub after: Oid,
    pub by: Person,
    pub received_at: DateTime<Utc>,
}

impl Push {
    pub fn is_to_a_branch(&self) -> bool {
        self.reference.starts_with("refs/heads/")
    }
}

pub async fn insert(
    conn: impl PgExecutor<'_>,
    repo: RepoId,
    reference: &str,
    (before, after): (Option<&Oid>, &Oid),
    by: &Person,
) -> Result<()> {
    query!(
        "INSERT INTO pushes (repo_id, ref, before, after, pusher) VALUES ($1, $2, $3, $4, $5)",
        repo.0,
        reference,
        before.map(Oid::as_str),
        after.as_str(),
        Json(by) as _,
    )
    .execute(conn)
    .await
    .map(drop)
}

/// The pushes to any of these refs, oldest first.
pub async fn to_refs(conn: impl PgExecutor<'_>, repo: RepoId, references: &[String]) -> Result<Vec<Push>> {
    query_as!(
        Push,
        r#"SELECT id, ref AS reference, before AS "before: _", after, pusher AS "by: _", received_at FROM pushes
           WHERE repo_id = $1 AND ref = ANY($2) ORDER BY id"#,
        repo.0,
        references,
    )
    .fetch_all(conn)
    .await
}

/// The id of the newest push, or zero.
pub async fn newest(conn: impl PgExecutor<'_>) -> Result<i64> {
    Ok(query_scalar!("SELECT max(id) FROM pushes").fetch_one(conn).await?.unwrap_or(0))
}

/// The pushes to this ref, up to the id `newest`, whose pusher is not yet in the layers' records. Oldest first.
pub async fn uncounted(conn: impl PgExecutor<'_>, repo: RepoId, reference: &str, newest: i64) -> Result<Vec<Push>> {
    query_as!(
        Push,
        r#"SELECT id, ref AS reference, before AS "before: _", after, pusher AS "by: _", received_at FROM pushes
           WHERE repo_id = $1 AND ref = $2 AND NOT counted AND id <= $3 ORDER BY id"#,
        repo.0,
        reference,
        newest,
    )
    .fetch_all(conn)
    .await
}

/// Records that the pushers of these pushes are now in the layers' records.
pub async fn mark_counted(conn: impl PgExecutor<'_>, ids: &[i64]) -> Result<()> {
    query!("UPDATE pushes SET counted = true WHERE id = ANY($1)", ids).execute(conn).await.map(drop)
}

/// Whether the push that moved the ref to the commit `after` has been counted.
pub async fn is_counted(conn: impl PgExecutor<'_>, repo: RepoId, reference: &str, after: &Oid) -> Result<bool> {
    query_scalar!(
        r#"SELECT EXISTS (SELECT FROM pushes WHERE repo_id = $1 AND ref = $2 AND after = $3 AND counted) AS "counted!""#,
        repo.0,
        reference,
        after.as_str(),
    )
    .fetch_one(conn)
    .await
}

/// Who moved the ref to the commit `after`, if a webhook has said so.
pub async fn pusher(conn: impl PgExecutor<'_>, repo: RepoId, reference: &str, after: &Oid) -> Result<Option<Person>> {
    query_scalar!(
        r#"SELECT pusher AS "pusher: Person" FROM pushes WHERE repo_id = $1 AND ref = $2 AND after = $3
           ORDER BY id LIMIT 1"#,
        repo.0,
        reference,
        after.as_str(),
    )
    .fetch_optional(conn)
    .await
}

/// Records that Terrace is waiting for GitHub to report the commit as a merge. Returns when that wait began.
pub async fn await_merge(conn: impl PgExecutor<'_>, repo: RepoId, commit: &Oid) -> Result<DateTime<Utc>> {
    query_scalar!(
        "INSERT INTO awaited_merges (repo_id, commit) VALUES ($1, $2)
         ON CONFLICT (repo_id, commit) DO UPDATE SET commit = $2 RETURNING first_seen_at",
        repo.0,
        commit.as_str(),
    )
    .fetch_one(conn)
    .await
}
