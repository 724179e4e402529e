//! The repositories that the App is, or once was, installed on.

use sqlx::{PgExecutor, Result, query, query_scalar};

use super::storable;
use crate::{
    common::ids::{Digest, InstallationId, Repo, RepoId},
    policy::RepoState,
};

pub struct Row {
    pub repo: Repo,
    /// False once the App is removed from the repository. The repository's history stays.
    pub installed: bool,
    /// The branches have to be fetched again while `heard > fetched`. These are counters because a flag would lose a
    /// push that arrives during a fetch.
    pub heard: i64,
    pub fetched: i64,
    /// The tips of the tracked branches, and the freezes. None until the first decision.
    pub repo_state: Option<RepoState>,
    /// Raised by every decision, so that a worker can tell whether its cached copy of the layers' records is current.
    pub version: i64,
}

pub async fn load(conn: impl PgExecutor<'_>, id: RepoId) -> Result<Row> {
    let row = query!(
        r#"SELECT installation_id, full_name, installed, heard, fetched, repo_state AS "repo_state: RepoState", version,
                  account_names_of(installation_id) AS "account_names!"
           FROM repos WHERE id = $1"#,
        id.0,
    )
    .fetch_one(conn)
    .await?;
    Ok(Row {
        repo: Repo {
            id,
            installation_id: row.installation_id.into(),
            full_name: row.full_name,
            account_names: row.account_names,
        },
        installed: row.installed,
        heard: row.heard,
        fetched: row.fetched,
        repo_state: row.repo_state,
        version: row.version,
    })
}

/// Adds or updates a repository that GitHub lists as installed. Returns whether its branches have to be fetched, as
/// those of a new or reinstalled repository do.
pub async fn register(conn: impl PgExecutor<'_>, repo: &Repo) -> Result<bool> {
    query_scalar!(
        r#"INSERT INTO repos (id, installation_id, full_name) VALUES ($1, $2, $3)
           ON CONFLICT (id) DO UPDATE SET installation_id = $2, full_name = $3, installed = true,
               heard = repos.heard + (NOT repos.installed)::integer
           RETURNING heard > fetched AS "needs_refresh!""#,
        repo.id.0,
        repo.installation_id.0,
        repo.full_name,
    )
    .fetch_one(conn)
    .await
}

/// Adds the repository of a webhook if it is new, and locks its row. Returns whether the row disagrees with the
/// webhook. The row is not updated then, because the webhook may date from before a renaming.
pub async fn register_from_webhook(conn: impl PgExecutor<'_>, repo: &Repo) -> Result<bool> {
    query_scalar!(
        r#"INSERT INTO repos (id, installation_id, full_name) VALUES ($1, $2, $3)
           ON CONFLICT (id) DO UPDATE SET heard = repos.heard
           RETURNING (installation_id, full_name, installed) <> ($2, $3, true) AS "disagrees!""#,
        repo.id.0,
        repo.installation_id.0,
        repo.full_name,
    )
    .fetch_one(conn)
    .await
}

pub async fn installed(conn: impl PgExecutor<'_>) -> Result<Vec<(RepoId, InstallationId)>> {
    query!("SELECT id, installation_id FROM repos WHERE installed")
        .map(|row| (RepoId(row.id), InstallationId(row.installation_id)))
        .fetch_all(conn)
        .await
}

pub async fn uninstall(conn: impl PgExecutor<'_>, ids: &[RepoId]) -> Result<()> {
    query!("UPDATE repos SET installed = false WHERE id = ANY($1)", ids as &[RepoId]).execute(conn).await.map(drop)
}

/// Has the repository's branches fetched again. The caller schedules the repository's `Reconcile` task.
pub async fn request_refresh(conn: impl PgExecutor<'_>, id: RepoId) -> Result<()> {
    query!("UPDATE repos SET heard = heard + 1 WHERE id = $1", id.0).execute(conn).await.map(drop)
}

/// For each repository, the hash that `mark_surveyed` last stored.
pub async fn surveyed(conn: impl PgExecutor<'_>) -> Result<Vec<(RepoId, Digest)>> {
    query!(r#"SELECT id, surveyed AS "surveyed!" FROM repos WHERE surveyed IS NOT NULL"#)
        .map(|row| (RepoId(row.id), row.surveyed.into()))
        .fetch_all(conn)
        .await
}

/// Like `request_refresh`, and stores the hash of what the survey found.
pub async fn mark_surveyed(conn: impl PgExecutor<'_>, id: RepoId, found: &Digest) -> Result<()> {
    query!("UPDATE repos SET heard = heard + 1, surveyed = $2 WHERE id = $1", id.0, found.as_str())
        .execute(conn)
        .await
        .map(drop)
}

/// Whether a push to the branch can affect any layer. True also while the tracked branches are not known for sure.
pub async fn tracks(conn: impl PgExecutor<'_>, id: RepoId, branch: &str) -> Result<bool> {
    query_scalar!(
        r#"SELECT repo_state IS NULL OR repo_state -> 'tips' ? $2 OR repo_state ->> 'default_branch' = $2 OR heard > fetched
                  AS "tracked!"
           FROM repos WHERE id = $1"#,
        id.0,
        branch,
    )
    .fetch_one(conn)
    .await
}

/// `heard` is the counter's value from before the fetch.
pub async fn mark_fetched(conn: impl PgExecutor<'_>, id: RepoId, heard: i64) -> Result<()> {
    query!("UPDATE repos SET fetched = $2 WHERE id = $1", id.0, heard).execute(conn).await.map(drop)
}

/// Stores `repo_state` and raises the version. Returns the new version, or None if the row is no longer at `version`.
/// This locks the row, which every transaction that writes several of the repository's changes does first.
pub async fn advance(
    conn: impl PgExecutor<'_>,
    id: RepoId,
    version: i64,
    repo_state: &RepoState,
) -> Result<Option<i64>> {
    query_scalar!(
        "UPDATE repos SET repo_state = $3::text::jsonb, version = version + 1 WHERE id = $1 AND version = $2
         RETURNING version",
        id.0,
        version,
        storable::json(repo_state)?,
    )
    .fetch_optional(conn)
    .await
}

/// Locks the row as `advance` does, for a transaction that leaves the ledger alone.
pub async fn lock(conn: impl PgExecutor<'_>, id: RepoId) -> Result<()> {
    query!("SELECT FROM repos WHERE id = $1 FOR NO KEY UPDATE", id.0).execute(conn).await.map(drop)
}
