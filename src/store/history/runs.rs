//! Reads past runs: a page of them, or one with all that its own page shows.

use chrono::{DateTime, Utc};
use serde_json::Value;
use sqlx::{PgExecutor, PgPool, Result, query, query_as, query_scalar};

use super::{ChangeLabel, Window, begin_with_custom_plans};
use crate::{
    common::ids::{ChangeId, Repo, RepoId, RunId},
    policy::Report,
    run::{Counts, Outcome},
};

#[derive(Clone, Debug, Default)]
pub struct RunFilter {
    /// The names that the layers had at the time.
    pub layers: Option<Vec<String>>,
    /// A state's key.
    pub state: Option<String>,
    pub kind: Option<String>,
    pub result: Option<String>,
    pub change: Option<ChangeId>,
}

/// A run as a list shows it.
#[derive(Debug)]
pub struct RunRow {
    pub id: RunId,
    pub seq: i64,
    pub layer: String,
    pub state_key: String,
    pub kind: String,
    /// The kind of the outcome, or `queued` or `running`.
    pub result: String,
    pub counts: Option<Counts>,
    pub commit: String,
    pub change: ChangeLabel,
    pub queued_at: DateTime<Utc>,
    pub started_at: Option<DateTime<Utc>>,
    pub ended_at: Option<DateTime<Utc>>,
}

/// A run as its own page shows it. A plan comes with its apply, and an apply with its plan.
#[derive(Debug)]
pub struct FullRun {
    pub run: RunRow,
    pub outcome: Option<Outcome>,
    pub plan_run: Option<RunId>,
    pub plan_outcome: Option<Outcome>,
    pub plan_text: Option<String>,
    pub apply_run: Option<RunId>,
    /// The details of the audit entry with which the apply started.
    pub apply_started: Option<Value>,
    /// The report of the run's change, as it is now.
    pub report: Option<Report>,
}

/// One page of the runs. A run's position is its `seq`.
pub async fn runs(db: &PgPool, repo: RepoId, filter: &RunFilter, window: Window) -> Result<Vec<RunRow>> {
    let mut tx = begin_with_custom_plans(db).await?;
    let page = query_as!(
        RunRow,
        r#"SELECT id, seq, layer, state_key, kind, coalesce(outcome ->> 'kind', state) AS "result!",
                  outcome -> 'counts' AS "counts: _",
                  coalesce(spec #>> '{source,head}', spec #>> '{source,base}') AS "commit!",
                  label_of(change_id) AS "change!: _", queued_at, started_at, ended_at
           FROM runs
           WHERE repo_id = $1 AND seq < $2
             AND ($3::text[] IS NULL OR layer = ANY($3))
             AND ($4::text IS NULL OR state_key = $4)
             AND ($5::text IS NULL OR kind = $5)
             AND ($6::text IS NULL OR coalesce(outcome ->> 'kind', state) = $6)
             AND ($7::bigint IS NULL OR change_id = $7)
           ORDER BY seq DESC LIMIT $8"#,
        repo.0,
        window.before,
        filter.layers.as_deref(),
        filter.state,
        filter.kind,
        filter.result,
        filter.change.map(|change| change.0),
        window.limit,
    )
    .fetch_all(&mut *tx)
    .await?;
    tx.commit().await?;
    Ok(page)
}

pub async fn repo_of(conn: impl PgExecutor<'_>, run: RunId) -> Result<Option<Repo>> {
    query_as!(
        Repo,
        r#"SELECT repos.id, installation_id, full_name, account_names_of(installation_id) AS "account_names!"
           FROM repos JOIN runs ON repo_id = repos.id WHERE runs.id = $1"#,
        run.0,
    )
    .fetch_optional(conn)
    .await
}

/// Whether the report of the run's change says that the run's layer has the rule `public_plans`. The state has to be the
/// same too, since a later push can give the layer's name to another.
pub async fn has_public_plans(conn: impl PgExecutor<'_>, run: RunId) -> Result<bool> {
    query_scalar!(
        r#"SELECT coalesce(report -> 'public_plans' ? layer AND report -> 'rows' @>
                           jsonb_build_array(jsonb_build_object('layer', layer, 'state', state_key)), false) AS "has!"
           FROM runs JOIN changes ON changes.id = change_id WHERE runs.id = $1"#,
        run.0,
    )
    .fetch_one(conn)
    .await
}

pub async fn full_run(conn: impl PgExecutor<'_>, id: RunId) -> Result<FullRun> {
    let found = query!(
        r#"SELECT runs.seq, layer, state_key, runs.kind, coalesce(outcome ->> 'kind', runs.state) AS "result!",
                  outcome -> 'counts' AS "counts: Counts",
                  coalesce(spec #>> '{source,head}', spec #>> '{source,base}') AS "commit!",
                  label_of(change_id) AS "change!: ChangeLabel", runs.queued_at, started_at, ended_at,
                  outcome AS "outcome: Outcome", plan_run, apply_run,
                  (SELECT outcome FROM runs WHERE id = plan_run) AS "plan_outcome: Outcome",
                  (SELECT plan_text FROM runs WHERE id = plan_run) AS plan_text,
                  (SELECT details FROM audit WHERE run_id = apply_run AND event = 'apply_started' LIMIT 1) AS apply_started,
                  report AS "report: Report"
           FROM runs JOIN changes ON changes.id = change_id,
                LATERAL (SELECT CASE runs.kind WHEN 'plan' THEN runs.id ELSE plan_id END AS plan_run) AS plan,
                LATERAL (SELECT (SELECT id FROM runs WHERE plan_id = plan_run) AS apply_run) AS apply
           WHERE runs.id = $1"#,
        id.0,
    )
    .fetch_one(conn)
    .await?;
    Ok(FullRun {
        run: RunRow {
            id,
            seq: found.seq,
            layer: found.layer,
            state_key: found.state_key,
            kind: found.kind,
            result: found.result,
            counts: found.counts,
            commit: found.commit,
            change: found.change,
            queued_at: found.queued_at,
            started_at: found.started_at,
            ended_at: found.ended_at,
        },
        outcome: found.outcome,
        plan_run: found.plan_run.map(RunId),
        plan_outcome: found.plan_outcome,
        plan_text: found.plan_text,
        apply_run: found.apply_run.map(RunId),
        apply_started: found.apply_started,
        report: found.report,
    })
}
