//! Reads a page of the audit trail.

use chrono::{DateTime, Utc};
use serde_json::Value;
use sqlx::{PgPool, Result, query_as};

use super::{ChangeLabel, Period, Window, begin_with_custom_plans};
use crate::common::ids::{ChangeId, RepoId, RunId};

#[derive(Clone, Debug)]
pub struct AuditFilter {
    pub layers: Option<Vec<String>>,
    pub event: Option<String>,
    /// A login in lower case. It also matches the start of each apply that this person approved.
    pub actor: Option<String>,
    pub change: Option<ChangeId>,
    pub period: Period,
}

#[derive(Debug)]
pub struct AuditRow {
    pub id: i64,
    pub at: DateTime<Utc>,
    pub event: String,
    pub actor: Option<String>,
    pub layer: Option<String>,
    pub run_id: Option<RunId>,
    pub change: Option<ChangeLabel>,
    pub details: Value,
}

/// An entry's position is its `id`.
pub async fn audit(db: &PgPool, repo: RepoId, filter: &AuditFilter, window: Window) -> Result<Vec<AuditRow>> {
    let mut tx = begin_with_custom_plans(db).await?;
    let page = query_as!(
        AuditRow,
        r#"SELECT id, at, event, actor, layer, run_id AS "run_id: _", details, label_of(change_id) AS "change: _"
           FROM audit
           WHERE repo_id = $1 AND id < $2
             AND ($3::text[] IS NULL OR layer = ANY($3) OR details -> 'layers' ?| $3)
             AND ($4::text IS NULL OR event = $4)
             AND ($5::text IS NULL OR lower(actor) = $5 OR event = 'apply_started' AND approvers_in(details) ? $5)
             AND ($6::timestamptz IS NULL OR at >= $6)
             AND ($7::timestamptz IS NULL OR at < $7)
             AND ($8::bigint IS NULL OR change_id = $8)
           ORDER BY id DESC LIMIT $9"#,
        repo.0,
        window.before,
        filter.layers.as_deref(),
        filter.event,
        filter.actor,
        filter.period.start,
        filter.period.end,
        filter.change.map(|change| change.0),
        window.limit,
    )
    .fetch_all(&mut *tx)
    .await?;
    tx.commit().await?;
    Ok(page)
}
