//! What the `Publish` task reads and records: a change's report, the summaries that GitHub holds of the report, and
//! when people could first see each plan.

use std::collections::HashMap;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use sqlx::{PgConnection, PgExecutor, Result, query, query_as, query_scalar, types::Json};

use super::tasks::{self, Task};
use crate::{
    common::ids::{ChangeId, CommentId, Digest, IssueNumber, LayerName, Oid, Repo, RepoId, RunId},
    policy::{PublicationKey, Report},
};

/// A change as the `Publish` task sees it.
#[derive(Debug)]
pub struct Change {
    pub repo: Repo,
    /// Whether the App is still installed on the repository.
    pub installed: bool,
    /// Whether anyone can read the repository.
    pub is_public: bool,
    pub active: bool,
    pub number: Option<IssueNumber>,
    pub report: Option<Report>,
    pub pace: Option<Pace>,
    /// The newest entry that was in the outbox when this report was read.
    pub last_outbox_id: Option<i64>,
    /// The time by the database's clock, which is the clock that wakes tasks.
    pub now: DateTime<Utc>,
}

/// How often a change's progress has been published since its runs began. `report::pace` spaces the edits out by it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pace {
    /// The commits of the report that was published last. The count starts again when either changes.
    pub commit: Oid,
    pub queue_commit: Option<Oid>,
    pub edits: u32,
    pub last_edit: DateTime<Utc>,
    pub showed_a_plan: bool,
}

pub async fn change(conn: impl PgExecutor<'_>, id: ChangeId) -> Result<Change> {
    let row = query!(
        r#"SELECT repo_id, installation_id, full_name, installed, active, number, report AS "report: Report",
                  account_names_of(installation_id) AS "account_names!",
                  coalesce((repo_state -> 'is_public')::boolean, false) AS "is_public!",
                  (SELECT pace FROM paces WHERE change_id = $1) AS "pace: Pace",
                  (SELECT max(id) FROM outbox WHERE change_id = $1) AS last_outbox_id, now() AS "now!"
           FROM changes JOIN repos ON repos.id = repo_id WHERE changes.id = $1"#,
        id.0,
    )
    .fetch_one(conn)
    .await?;
    Ok(Change {
        repo: Repo {
            id: row.repo_id.into(),
            installation_id: row.installation_id.into(),
            full_name: row.full_name,
            account_names: row.account_names,
        },
        installed: row.installed,
        is_public: row.is_public,
        active: row.active,
        number: row.number.map(IssueNumber),
        report: row.report,
        pace: row.pace,
        last_outbox_id: row.last_outbox_id,
        now: row.now,
    })
}

pub async fn set_pace(conn: impl PgExecutor<'_>, change: ChangeId, pace: Option<&Pace>) -> Result<()> {
    query!(
        "INSERT INTO paces (change_id, pace) VALUES ($1, $2) ON CONFLICT (change_id) DO UPDATE SET pace = $2",
        change.0,
        pace.map(Json) as _,
    )
    .execute(conn)
    .await
    .map(drop)
}

/// Records the issue that was opened for a change that is no pull request.
pub async fn set_number(conn: impl PgExecutor<'_>, change: ChangeId, issue: IssueNumber) -> Result<()> {
    query!("UPDATE changes SET number = $2 WHERE id = $1", change.0, issue.0).execute(conn).await.map(drop)
}

/// A summary on GitHub: a comment in a pull request, or the body of an issue.
#[derive(Clone, Debug)]
pub struct Posted {
    /// Empty, except for the approval issue of one layer.
    pub layer: String,
    pub number: IssueNumber,
    /// None for the body of an issue.
    pub comment_id: Option<CommentId>,
    /// A hash of the text that GitHub holds. None while the text is not known.
    pub written: Option<String>,
    pub closed: bool,
    /// A counter that rises whenever someone else may have edited, deleted or closed the summary.
    pub invalidated: i64,
    /// The value of `invalidated` when the summary was last read back from GitHub.
    pub verified: i64,
}

impl Posted {
    /// Whether `written` and `closed` cannot be trusted until the summary is read back from GitHub.
    pub fn is_invalidated(&self) -> bool {
        self.invalidated > self.verified
    }

    /// Lowers `verified`, because `save` does not write `invalidated`.
    pub fn invalidate(&mut self) {
        self.verified = self.invalidated - 1;
    }
}

pub async fn summaries(conn: impl PgExecutor<'_>, change: ChangeId) -> Result<Vec<Posted>> {
    query_as!(
        Posted,
        r#"SELECT layer, number, comment_id AS "comment_id: _", written, closed, doubted AS invalidated, verified
           FROM summaries WHERE change_id = $1"#,
        change.0,
    )
    .fetch_all(conn)
    .await
}

/// Leaves `invalidated` alone, since a webhook may have raised the counter after `posted` was read.
pub async fn save(conn: impl PgExecutor<'_>, change: ChangeId, posted: &Posted) -> Result<()> {
    query!(
        "INSERT INTO summaries (change_id, layer, number, comment_id, written, closed)
         VALUES ($1, $2, $3, $4, $5, $6) ON CONFLICT (change_id, layer)
         DO UPDATE SET number = $3, comment_id = $4, written = $5, closed = $6, verified = $7",
        change.0,
        posted.layer,
        posted.number.0,
        posted.comment_id.map(|id| id.0),
        posted.written,
        posted.closed,
        posted.verified,
    )
    .execute(conn)
    .await
    .map(drop)
}

/// Deletes the record of a summary that someone deleted on GitHub.
pub async fn delete_summary(conn: impl PgExecutor<'_>, change: ChangeId, layer: &str) -> Result<()> {
    query!("DELETE FROM summaries WHERE change_id = $1 AND layer = $2", change.0, layer).execute(conn).await.map(drop)
}

/// Has the summary in this pull request or issue read back from GitHub, and restored if someone else altered it.
pub async fn invalidate_summary(conn: &mut PgConnection, repo: RepoId, number: IssueNumber) -> Result<()> {
    let changes = query_scalar!(
        "UPDATE summaries SET doubted = doubted + 1 FROM changes
         WHERE id = change_id AND repo_id = $1 AND summaries.number = $2 RETURNING id",
        repo.0,
        number.0,
    )
    .fetch_all(&mut *conn)
    .await?;
    for change in changes {
        tasks::schedule(&mut *conn, Task::Publish(ChangeId(change))).await?;
    }
    Ok(())
}

/// Has all of the change's summaries and check runs read back from GitHub, and restored where they differ.
pub async fn invalidate_all(conn: &mut PgConnection, change: ChangeId) -> Result<()> {
    query!(
        "WITH checks AS (UPDATE check_runs SET written = NULL WHERE change_id = $1)
         UPDATE summaries SET doubted = doubted + 1 WHERE change_id = $1",
        change.0,
    )
    .execute(&mut *conn)
    .await?;
    tasks::schedule(conn, Task::Publish(change)).await
}

/// Has the repository's open changes and its newest others published again. All of its history could take hours of GitHub's
/// rate limit, while new plans wait.
pub async fn republish_recent(conn: &mut PgConnection, repo: RepoId) -> Result<()> {
    const NEWEST: i64 = 100;

    let changes = query_scalar!(
        r#"SELECT id AS "id!" FROM changes WHERE repo_id = $1 AND active
           UNION (SELECT id FROM changes WHERE repo_id = $1 AND number IS NOT NULL ORDER BY id DESC LIMIT $2)"#,
        repo.0,
        NEWEST,
    )
    .fetch_all(&mut *conn)
    .await?;
    for change in changes {
        tasks::schedule(&mut *conn, Task::Publish(ChangeId(change))).await?;
    }
    Ok(())
}

/// If this issue is an approval issue: the pull request's change, and the layer that the issue takes commands for.
pub async fn approval_issue(
    conn: impl PgExecutor<'_>,
    repo: RepoId,
    number: IssueNumber,
) -> Result<Option<(ChangeId, LayerName)>> {
    query!(
        "SELECT id, layer FROM summaries JOIN changes ON id = change_id
         WHERE repo_id = $1 AND summaries.number = $2 AND layer <> ''",
        repo.0,
        number.0,
    )
    .map(|row| (ChangeId(row.id), row.layer.into()))
    .fetch_optional(conn)
    .await
}

/// Records that people could see these plans and commits from `at` on, unless an earlier time is recorded. Returns
/// true if a new record comes a second or more after `at`, by when someone may already have approved what they saw.
pub async fn record_published(
    conn: impl PgExecutor<'_>,
    change: ChangeId,
    keys: &[PublicationKey],
    at: DateTime<Utc>,
) -> Result<bool> {
    query_scalar!(
        r#"WITH new AS (INSERT INTO publications (change_id, key, published_at) SELECT $1, unnest($2::text[]), $3
                        ON CONFLICT DO NOTHING RETURNING published_at)
           SELECT EXISTS (SELECT FROM new WHERE now() >= published_at + interval '1 second') AS "late!""#,
        change.0,
        &as_text(keys),
        at,
    )
    .fetch_one(conn)
    .await
}

/// Whether any of these plans and commits has never been published.
pub async fn any_unpublished(conn: impl PgExecutor<'_>, change: ChangeId, keys: &[PublicationKey]) -> Result<bool> {
    query_scalar!(
        r#"SELECT EXISTS (SELECT unnest($2::text[]) EXCEPT SELECT key FROM publications WHERE change_id = $1) AS "any!""#,
        change.0,
        &as_text(keys),
    )
    .fetch_one(conn)
    .await
}

fn as_text(keys: &[PublicationKey]) -> Vec<String> {
    keys.iter().map(|key| key.0.clone()).collect()
}

/// The length of each run's printed plan in characters, counted no further than `limit`, and a hash of the text. A text
/// of over a megabyte has no hash, since each edit of a summary would have to read it whole.
pub async fn plan_sizes(
    conn: impl PgExecutor<'_>,
    runs: &[RunId],
    limit: usize,
) -> Result<Vec<(RunId, usize, Option<Digest>)>> {
    query!(
        r#"SELECT id, char_length(substr(plan_text, 1, $2)) AS "size!",
                  CASE WHEN octet_length(plan_text) <= 1000000 THEN encode(sha256(convert_to(plan_text, 'UTF8')), 'hex') END AS digest
           FROM runs WHERE id = ANY($1) AND plan_text IS NOT NULL"#,
        runs as &[RunId],
        i32::try_from(limit).unwrap_or(i32::MAX),
    )
    .map(|row| (RunId(row.id), row.size.unsigned_abs() as usize, row.digest.map(Digest::from)))
    .fetch_all(conn)
    .await
}

/// Of each run's printed plan, the lines that may be the heading of a resource, up to `limit` characters.
pub async fn plan_headings(conn: impl PgExecutor<'_>, runs: &[RunId], limit: usize) -> Result<HashMap<RunId, String>> {
    let headings = query!(
        r#"SELECT id, left(array_to_string(ARRAY(SELECT line FROM unnest(string_to_array(plan_text, E'\n')) AS line
                                                 WHERE line ~ '^ ? # [^(]'), E'\n'), $2) AS "text!"
           FROM runs WHERE id = ANY($1) AND plan_text IS NOT NULL"#,
        runs as &[RunId],
        i32::try_from(limit).unwrap_or(i32::MAX),
    );
    Ok(headings.fetch_all(conn).await?.into_iter().map(|row| (RunId(row.id), row.text)).collect())
}

/// The start of each run's printed plan, up to the number of characters that is given with the run.
pub async fn plan_texts(conn: impl PgExecutor<'_>, wanted: &[(RunId, usize)]) -> Result<HashMap<RunId, String>> {
    let (runs, sizes): (Vec<_>, Vec<_>) = wanted.iter().map(|(run, size)| (run.0, *size as i64)).unzip();
    let texts = query!(
        r#"SELECT runs.id, substr(plan_text, 1, size::integer) AS "text!"
           FROM unnest($1::uuid[], $2::bigint[]) AS wanted (id, size) JOIN runs USING (id)
           WHERE plan_text IS NOT NULL"#,
        &runs,
        &sizes,
    );
    Ok(texts.fetch_all(conn).await?.into_iter().map(|row| (RunId(row.id), row.text)).collect())
}
