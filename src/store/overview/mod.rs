//! Reads the current condition of repositories and their layers, for the dashboard and the API.

mod attention;
mod layer;

use sqlx::{PgExecutor, Result, query_as, query_scalar};

pub use self::{attention::*, layer::*};
use super::history::ChangeLabel;
use crate::{
    common::ids::{Repo, RepoId},
    policy::RepoState,
};

/// How many layers a repository has, and how many of them need attention.
#[derive(Debug)]
pub struct RepoCounts {
    pub full_name: String,
    pub layers: i64,
    pub pending: i64,
    pub locked: i64,
    pub drifting: i64,
    pub frozen: bool,
}

/// One layer's status in one active change.
#[derive(Debug)]
pub struct OpenRow {
    pub state_key: String,
    pub change: ChangeLabel,
    pub status: String,
}

pub async fn installed(conn: impl PgExecutor<'_>) -> Result<Vec<Repo>> {
    query_as!(
        Repo,
        r#"SELECT id, installation_id, full_name, account_names_of(installation_id) AS "account_names!"
           FROM repos WHERE installed"#
    )
    .fetch_all(conn)
    .await
}

/// The repository of this name. If the name has passed from one repository to another, the one that has the name now.
pub async fn named(conn: impl PgExecutor<'_>, full_name: &str) -> Result<Option<Repo>> {
    query_as!(
        Repo,
        r#"SELECT id, installation_id, full_name, account_names_of(installation_id) AS "account_names!"
           FROM repos WHERE lower(full_name) = lower($1) ORDER BY installed DESC, id DESC LIMIT 1"#,
        full_name,
    )
    .fetch_optional(conn)
    .await
}

pub async fn counts(conn: impl PgExecutor<'_>, repos: &[RepoId]) -> Result<Vec<RepoCounts>> {
    // A drift change has a number only once it has found drift and opened an issue.
    query_as!(
        RepoCounts,
        r#"SELECT full_name, counts.*, coalesce(jsonb_array_length(repo_state -> 'freezes'), 0) > 0 AS "frozen!"
           FROM repos, LATERAL (
               SELECT count(*) FILTER (WHERE record -> 'presence' ? 'on_branch') AS "layers!", count(pending) AS "pending!",
                      count(locked_by) AS "locked!", count(drift.number) AS "drifting!"
               FROM layers
               LEFT JOIN changes AS drift ON (drift.repo_id, drift.key) = (layers.repo_id, layers.drift) AND drift.active
               WHERE layers.repo_id = repos.id
           ) AS counts
           WHERE repos.id = ANY($1) ORDER BY lower(full_name)"#,
        repos as &[RepoId],
    )
    .fetch_all(conn)
    .await
}

/// The tips of the repository's tracked branches, and its freezes.
pub async fn repo_state(conn: impl PgExecutor<'_>, repo: RepoId) -> Result<RepoState> {
    let repo_state: Option<RepoState> =
        query_scalar!(r#"SELECT repo_state AS "repo_state: _" FROM repos WHERE id = $1"#, repo.0)
            .fetch_one(conn)
            .await?;
    Ok(repo_state.unwrap_or_default())
}

pub async fn open_rows(conn: impl PgExecutor<'_>, repo: RepoId) -> Result<Vec<OpenRow>> {
    // `OFFSET 0` keeps the planner from reading the layers of every change there ever was.
    query_as!(
        OpenRow,
        r#"WITH open AS MATERIALIZED (SELECT id, label_of(id) AS label FROM changes WHERE repo_id = $1 AND active)
           SELECT state_key, label AS "change!: _", status
           FROM open, LATERAL (SELECT state_key, status FROM change_layers WHERE change_id = id OFFSET 0) AS rows
           ORDER BY id"#,
        repo.0,
    )
    .fetch_all(conn)
    .await
}
