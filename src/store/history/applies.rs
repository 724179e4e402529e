//! Reads one row for each apply. The rows come from the audit trail, which is kept for longer than the runs are.

use chrono::{DateTime, Utc};
use sqlx::{PgPool, Result, query_as};

use super::{ChangeLabel, Period, Window, begin_with_custom_plans};
use crate::{
    common::ids::{ChangeId, RepoId, RunId},
    run::Counts,
};

#[derive(Clone, Debug)]
pub struct ApplyFilter {
    pub layers: Option<Vec<String>>,
    /// Besides those of `layers`, keeps the applies whose layer was in one of these at the time.
    pub environments: Vec<String>,
    /// The login, in lower case, of an author, of an approver, or of whoever asked for the apply.
    pub actor: Option<String>,
    pub result: Option<String>,
    pub change: Option<ChangeId>,
    pub period: Period,
}

#[derive(Debug)]
pub struct ApplyRow {
    /// The id of the audit entry with which the apply started, and so its position.
    pub id: i64,
    pub at: DateTime<Utc>,
    pub ended_at: Option<DateTime<Utc>>,
    pub run: RunId,
    pub layer: String,
    pub environment: Option<String>,
    pub change: ChangeLabel,
    pub commit: String,
    pub plan_id: String,
    pub counts: Option<Counts>,
    pub requested_by: Option<String>,
    pub approvers: Vec<String>,
    /// Set if the apply was an override.
    pub override_reason: Option<String>,
    pub result: String,
}

pub async fn applies(db: &PgPool, repo: RepoId, filter: &ApplyFilter, window: Window) -> Result<Vec<ApplyRow>> {
    let mut tx = begin_with_custom_plans(db).await?;
    // While the run is stored, its outcome goes before the audit trail's, since a late outcome replaces `interrupted`.
    let page = query_as!(
        ApplyRow,
        r#"SELECT started.id, started.at, coalesce(runs.ended_at, ended.at) AS ended_at, started.run_id AS "run!",
                  started.layer AS "layer!", label_of(started.change_id) AS "change!: _", actor AS requested_by,
                  details ->> 'commit' AS "commit!", details ->> 'plan_id' AS "plan_id!", result AS "result!",
                  environment,
                  coalesce((SELECT details -> 'counts' FROM audit
                            WHERE run_id = (started.details ->> 'plan_run')::uuid AND event = 'planned' LIMIT 1),
                           (SELECT outcome -> 'counts' FROM runs AS plan WHERE plan.id = runs.plan_id)) AS "counts: _",
                  ARRAY(SELECT DISTINCT approval #>> '{by,login}'
                        FROM jsonb_array_elements(details -> 'approvals') AS approval ORDER BY 1) AS "approvers!",
                  CASE details ->> 'request' WHEN 'override' THEN coalesce(
                      (SELECT details ->> 'reason' FROM audit
                       WHERE change_id = started.change_id AND id < started.id AND event = 'overridden'
                         AND layer = started.layer ORDER BY id DESC LIMIT 1), '')
                  END AS override_reason
           FROM audit AS started
           LEFT JOIN runs ON runs.id = started.run_id
           LEFT JOIN LATERAL (SELECT at, details ->> 'result' AS word FROM audit
                              WHERE run_id = started.run_id AND event = 'apply_ended' ORDER BY id DESC LIMIT 1) AS ended ON true,
           LATERAL (SELECT coalesce(outcome ->> 'kind', runs.state, ended.word, 'interrupted') AS stored) AS stored,
           LATERAL (SELECT CASE WHEN stored IN ('queued', 'running', 'applied', 'cancelled', 'interrupted') THEN stored
                                WHEN stored IN ('stale', 'withdrawn', 'not applied') THEN 'not_applied'
                                ELSE 'failed' END AS result) AS result,
           LATERAL (SELECT CASE WHEN runs.id IS NOT NULL THEN spec ->> 'environment'
                                ELSE (SELECT min(environment) FROM layers WHERE repo_id = $1 AND name = started.layer)
                           END AS environment) AS environment
           WHERE started.repo_id = $1 AND event = 'apply_started' AND started.id < $2
             AND ($3::text[] IS NULL OR started.layer = ANY($3)
                  OR (cardinality($10::text[]) > 0 AND environment = ANY($10)))
             AND ($4::text IS NULL OR lower(actor) = $4 OR approvers_in(details) ? $4
                  OR lower(label_of(started.change_id) ->> 'authors')::jsonb ? $4)
             AND ($5::text IS NULL OR result = $5)
             AND ($6::timestamptz IS NULL OR started.at >= $6)
             AND ($7::timestamptz IS NULL OR started.at < $7)
             AND ($8::bigint IS NULL OR started.change_id = $8)
           ORDER BY started.id DESC LIMIT $9"#,
        repo.0,
        window.before,
        filter.layers.as_deref(),
        filter.actor,
        filter.result,
        filter.period.start,
        filter.period.end,
        filter.change.map(|change| change.0),
        window.limit,
        &filter.environments,
    )
    .fetch_all(&mut *tx)
    .await?;
    tx.commit().await?;
    Ok(page)
}
