//! Reads what the page of one layer shows.

use chrono::{DateTime, Utc};
use sqlx::{PgExecutor, Result, query_as};

use crate::{
    common::ids::{RepoId, RunId, StateKey},
    policy::LayerRecord,
};

pub struct FoundLayer {
    pub state: StateKey,
    pub name: String,
    /// None for a layer that only pull requests have had, and that was never applied.
    pub record: Option<LayerRecord>,
}

/// The layer with this state's key, or else with this name. Of several that have had the name, today's is preferred.
pub async fn layer(conn: impl PgExecutor<'_>, repo: RepoId, state_or_name: &str) -> Result<Option<FoundLayer>> {
    query_as!(
        FoundLayer,
        r#"SELECT state_key AS "state!", name AS "name!", record AS "record: _" FROM (
               SELECT state_key, name, record, CASE WHEN record -> 'presence' ? 'on_branch' THEN 0 ELSE 1 END AS rank
               FROM layers WHERE repo_id = $1 AND (state_key = $2 OR lower(name) = lower($2))
               UNION ALL (SELECT state_key, name, NULL, 2 FROM change_layers WHERE repo_id = $1 AND state_key = $2 LIMIT 1)
               UNION ALL (SELECT state_key, layer, NULL, 3 FROM runs WHERE repo_id = $1 AND state_key = $2 LIMIT 1)
               UNION ALL (SELECT state_key, layer, NULL, 4 FROM runs WHERE repo_id = $1 AND layer = $2 LIMIT 1)
           ) AS found ORDER BY rank, name <> $2 LIMIT 1"#,
        repo.0,
        state_or_name,
    )
    .fetch_optional(conn)
    .await
}

pub struct BackupRow {
    pub run: RunId,
    pub taken_at: DateTime<Utc>,
    pub size: i64,
    pub errored: bool,
}

/// The backups of one state, in the order of their applies and newest first.
pub async fn backups(conn: impl PgExecutor<'_>, repo: RepoId, state: &StateKey, limit: i64) -> Result<Vec<BackupRow>> {
    query_as!(
        BackupRow,
        "SELECT run_id AS run, taken_at, size, errored FROM backups JOIN runs ON runs.id = run_id
         WHERE repo_id = $1 AND state_key = $2 ORDER BY seq DESC LIMIT $3",
        repo.0,
        state.as_str(),
        limit,
    )
    .fetch_all(conn)
    .await
}
