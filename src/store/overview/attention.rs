//! Reads what is unfinished in several repositories at once: open changes, locks, freezes, and the runs in pools.

use std::collections::HashMap;

use chrono::{DateTime, Utc};
use sqlx::{PgExecutor, Result, query, query_as};

use crate::{
    common::ids::{RepoId, RunId},
    policy::{Freeze, RepoState, Report},
    store::{changes::CachedFacts, history::ChangeLabel},
};

pub struct ActiveChange {
    pub repo: RepoId,
    pub label: ChangeLabel,
    pub report: Report,
    pub facts: Option<CachedFacts>,
    /// When GitHub last had news of it.
    pub heard_at: DateTime<Utc>,
}

pub async fn active_changes(conn: impl PgExecutor<'_>, repos: &[RepoId]) -> Result<Vec<ActiveChange>> {
    query_as!(
        ActiveChange,
        r#"SELECT repo_id AS repo, label_of(id) AS "label!: _", report AS "report!: _", facts AS "facts: _", heard_at
           FROM changes WHERE repo_id = ANY($1) AND active AND report IS NOT NULL ORDER BY id"#,
        repos as &[RepoId],
    )
    .fetch_all(conn)
    .await
}

/// When each of these runs last moved on: when it ended, started or was queued.
pub async fn last_moves(conn: impl PgExecutor<'_>, runs: &[RunId]) -> Result<HashMap<RunId, DateTime<Utc>>> {
    let rows = query!(
        r#"SELECT id, coalesce(ended_at, started_at, queued_at) AS "at!" FROM runs WHERE id = ANY($1)"#,
        runs as &[RunId],
    );
    Ok(rows.fetch_all(conn).await?.into_iter().map(|row| (RunId(row.id), row.at)).collect())
}

pub struct LockedLayer {
    pub repo: RepoId,
    pub name: String,
    pub state: String,
    pub holder: ChangeLabel,
    pub since: DateTime<Utc>,
    /// The holder's newest run of the layer.
    pub run: Option<RunId>,
}

pub async fn locked_layers(conn: impl PgExecutor<'_>, repos: &[RepoId]) -> Result<Vec<LockedLayer>> {
    query_as!(
        LockedLayer,
        r#"SELECT layers.repo_id AS repo, name, state_key AS state, label_of(changes.id) AS "holder!: _",
                  coalesce((SELECT at FROM audit WHERE (repo_id, layer, event) = (layers.repo_id, name, 'locked')
                            AND change_id = changes.id ORDER BY id DESC LIMIT 1), heard_at) AS "since!",
                  (SELECT id FROM runs WHERE (repo_id, state_key, change_id) = (layers.repo_id, layers.state_key, changes.id)
                   ORDER BY seq DESC LIMIT 1) AS "run: _"
           FROM layers JOIN changes ON (changes.repo_id, key) = (layers.repo_id, locked_by)
           WHERE layers.repo_id = ANY($1) ORDER BY name"#,
        repos as &[RepoId],
    )
    .fetch_all(conn)
    .await
}

/// The freezes of those repositories that have any.
pub async fn freezes(conn: impl PgExecutor<'_>, repos: &[RepoId]) -> Result<Vec<(RepoId, Vec<Freeze>)>> {
    query!(
        r#"SELECT id, repo_state AS "repo_state!: RepoState" FROM repos WHERE id = ANY($1) AND repo_state -> 'freezes' <> '[]'"#,
        repos as &[RepoId],
    )
    .map(|row| (RepoId(row.id), row.repo_state.freezes))
    .fetch_all(conn)
    .await
}

/// When the freeze was asked for, and in which change's conversation.
pub async fn start_of_freeze(
    conn: impl PgExecutor<'_>,
    repo: RepoId,
    freeze: &Freeze,
) -> Result<Option<(DateTime<Utc>, Option<ChangeLabel>)>> {
    query!(
        r#"SELECT at, label_of(change_id) AS "change: ChangeLabel" FROM audit
           WHERE repo_id = $1 AND event = 'frozen' AND actor = $2 AND details ->> 'reason' = $3 ORDER BY id DESC LIMIT 1"#,
        repo.0,
        freeze.by,
        freeze.reason,
    )
    .map(|row| (row.at, row.change))
    .fetch_optional(conn)
    .await
}

/// A run that a pool has queued or is running.
pub struct PooledRun {
    pub id: RunId,
    pub repo: RepoId,
    pub pool: String,
    pub layer: String,
    pub kind: String,
    /// `queued` or `running`.
    pub state: String,
    pub change: ChangeLabel,
    pub since: DateTime<Utc>,
}

/// The running ones first, and then the queue from its front.
pub async fn pooled_runs(conn: impl PgExecutor<'_>, repos: &[RepoId]) -> Result<Vec<PooledRun>> {
    query_as!(
        PooledRun,
        r#"SELECT id, repo_id AS repo, pool AS "pool!", layer, kind, state, label_of(change_id) AS "change!: _",
                  coalesce(started_at, queued_at) AS "since!"
           FROM runs WHERE pool IS NOT NULL AND state <> 'ended' AND repo_id = ANY($1)
           ORDER BY state = 'queued', priority, seq"#,
        repos as &[RepoId],
    )
    .fetch_all(conn)
    .await
}
