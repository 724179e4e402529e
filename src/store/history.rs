//! Reads past runs and the audit trail, newest first, for the dashboard and the API.
//!
//! A page starts below a position in an index, never at an offset, so the last page costs as little as the first.

use chrono::{DateTime, NaiveDate, NaiveTime, Utc};
use serde_json::Value;
use sqlx::{PgExecutor, PgPool, PgTransaction, Result, query, query_as, query_scalar};

use super::changes;
use crate::{
    common::ids::{ChangeId, IssueNumber, Repo, RepoId, RunId},
    policy::Row,
    run::{Counts, Outcome},
};

#[derive(Clone, Debug, Default)]
pub struct RunFilter {
    pub layer: Option<String>,
    /// A state's key.
    pub state: Option<String>,
    pub kind: Option<String>,
    pub result: Option<String>,
    /// The number of a pull request or an issue.
    pub change: Option<i64>,
}

#[derive(Clone, Debug, Default)]
pub struct AuditFilter {
    pub layer: Option<String>,
    pub event: Option<String>,
    pub actor: Option<String>,
    /// The number of a pull request or an issue.
    pub change: Option<i64>,
    /// The first and the last day to include, in UTC.
    pub since: Option<NaiveDate>,
    pub until: Option<NaiveDate>,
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
    pub change_kind: String,
    pub change_number: Option<IssueNumber>,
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
    /// The layer's row in the change's report, for as long as the report shows this plan.
    pub row: Option<Row>,
}

#[derive(Debug)]
pub struct AuditRow {
    pub id: i64,
    pub at: DateTime<Utc>,
    pub event: String,
    pub actor: Option<String>,
    pub layer: Option<String>,
    pub run_id: Option<RunId>,
    pub change_kind: Option<String>,
    pub change_number: Option<IssueNumber>,
    pub details: Value,
}

/// One page of the runs whose `seq` is below `before`.
pub async fn runs(
    db: &PgPool,
    repo: RepoId,
    filter: &RunFilter,
    before: Option<i64>,
    limit: i64,
) -> Result<Vec<RunRow>> {
    let change = change_to_match(db, repo, filter.change).await?;
    let mut tx = begin_with_custom_plans(db).await?;
    let page = query_as!(
        RunRow,
        r#"SELECT id, seq, layer, state_key, kind, coalesce(outcome ->> 'kind', state) AS "result!",
                  outcome -> 'counts' AS "counts: _",
                  coalesce(spec #>> '{source,head}', spec #>> '{source,base}') AS "commit!",
                  (SELECT kind FROM changes WHERE id = change_id) AS "change_kind!",
                  (SELECT number FROM changes WHERE id = change_id) AS "change_number: _",
                  queued_at, started_at, ended_at
           FROM runs
           WHERE repo_id = $1 AND seq < $2
             AND ($3::text IS NULL OR layer = $3)
             AND ($4::text IS NULL OR state_key = $4)
             AND ($5::text IS NULL OR kind = $5)
             AND ($6::text IS NULL OR coalesce(outcome ->> 'kind', state) = $6)
             AND ($7::bigint IS NULL OR change_id = $7)
           ORDER BY seq DESC LIMIT $8"#,
        repo.0,
        before.unwrap_or(i64::MAX),
        filter.layer,
        filter.state,
        filter.kind,
        filter.result,
        change,
        limit,
    )
    .fetch_all(&mut *tx)
    .await?;
    tx.commit().await?;
    Ok(page)
}

/// One page of the audit entries whose `id` is below `before`.
pub async fn audit(
    db: &PgPool,
    repo: RepoId,
    filter: &AuditFilter,
    before: Option<i64>,
    limit: i64,
) -> Result<Vec<AuditRow>> {
    let midnight = |day: NaiveDate| day.and_time(NaiveTime::MIN).and_utc();
    let change = change_to_match(db, repo, filter.change).await?;
    let mut tx = begin_with_custom_plans(db).await?;
    let page = query_as!(
        AuditRow,
        r#"SELECT id, at, event, actor, layer, run_id AS "run_id: _", details,
                  (SELECT kind FROM changes WHERE id = change_id) AS change_kind,
                  (SELECT number FROM changes WHERE id = change_id) AS "change_number: _"
           FROM audit
           WHERE repo_id = $1 AND id < $2
             AND ($3::text IS NULL OR layer = $3 OR details -> 'layers' ? $3)
             AND ($4::text IS NULL OR event = $4)
             AND ($5::text IS NULL OR lower(actor) = $5)
             AND ($6::timestamptz IS NULL OR at >= $6)
             AND ($7::timestamptz IS NULL OR at < $7)
             AND ($8::bigint IS NULL OR change_id = $8)
           ORDER BY id DESC LIMIT $9"#,
        repo.0,
        before.unwrap_or(i64::MAX),
        filter.layer,
        filter.event,
        filter.actor.as_deref().map(str::to_lowercase),
        filter.since.map(midnight),
        filter.until.and_then(|day| day.succ_opt()).map(midnight),
        change,
        limit,
    )
    .fetch_all(&mut *tx)
    .await?;
    tx.commit().await?;
    Ok(page)
}

/// Has PostgreSQL plan each query of the transaction for the actual arguments. The planner then drops the filters that
/// are not set, and picks the index of the rarest filter that is. A generic plan could use none of those indexes.
async fn begin_with_custom_plans(db: &PgPool) -> Result<PgTransaction<'static>> {
    let mut tx = db.begin().await?;
    query!("SET LOCAL plan_cache_mode = force_custom_plan").execute(&mut *tx).await?;
    Ok(tx)
}

/// The id of the change that a filter names by its number. The id is looked up apart from the page, since the planner
/// cannot tell how rare the result of a subquery is.
async fn change_to_match(db: &PgPool, repo: RepoId, number: Option<i64>) -> Result<Option<i64>> {
    /// Ids start at 1, so an unknown number gives an empty page.
    const NO_CHANGE: ChangeId = ChangeId(0);

    let Some(number) = number else { return Ok(None) };
    Ok(Some(changes::by_number(db, repo, IssueNumber(number)).await?.unwrap_or(NO_CHANGE).0))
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

/// Whether the report of the run's change says that the run's layer has the rule `public_plans`.
pub async fn has_public_plans(conn: impl PgExecutor<'_>, run: RunId) -> Result<bool> {
    query_scalar!(
        r#"SELECT coalesce(report -> 'public_plans' ? layer, false) AS "has!"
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
                  changes.kind AS change_kind, number, runs.queued_at, started_at, ended_at,
                  outcome AS "outcome: Outcome", plan_run, apply_run,
                  (SELECT outcome FROM runs WHERE id = plan_run) AS "plan_outcome: Outcome",
                  (SELECT plan_text FROM runs WHERE id = plan_run) AS plan_text,
                  (SELECT details FROM audit WHERE run_id = apply_run AND event = 'apply_started' LIMIT 1) AS apply_started,
                  jsonb_path_query_first(report, '$.rows[*] ? (@.plan.run == $run)', jsonb_build_object('run', plan_run))
                      AS "row: Row"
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
            change_kind: found.change_kind,
            change_number: found.number.map(IssueNumber),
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
        row: found.row,
    })
}
