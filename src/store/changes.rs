//! Changes (pull requests, pushes, rollbacks and drift): which of them are due for a decision by the policy, and what
//! the last decision left.
//!
//! Two pairs of counters mark the work. A change is due while `wanted > decided`, and its facts need a refresh from
//! GitHub while `heard > fetched`. An event raises the first of a pair. A decision sets the second to the value that
//! the first had when the decision began, so an event that arrives meanwhile is not lost.

use std::collections::{BTreeMap, BTreeSet};

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use sqlx::{PgConnection, PgExecutor, Result, query, query_as, query_scalar, types::Json};

use super::{
    storable,
    tasks::{self, Task},
};
use crate::{
    common::ids::{ChangeId, IssueNumber, Oid, RepoId, StateKey},
    policy::{Answers, Change, ChangeKey, Decision, PublicationKey, Pull, Report},
};

pub(super) const SOON: std::time::Duration = std::time::Duration::from_millis(400);

/// A change that is due, with its counters as they stood before anything was read for the decision.
#[derive(Debug)]
pub struct Due {
    pub id: ChangeId,
    pub key: ChangeKey,
    pub wanted: i64,
    pub heard: i64,
    /// Whether the change's facts have to be read from GitHub again.
    pub needs_refresh: bool,
    /// Whether `look_at` has passed.
    pub timer_expired: bool,
    /// When to decide again even without an event: for a retry, or for a gate that no webhook reports.
    pub look_at: Option<DateTime<Utc>>,
    /// When a refresh was last requested.
    pub heard_at: DateTime<Utc>,
    /// How many tries at a decision have failed in a row.
    pub failures: i32,
    /// The sequence numbers of the oldest commands that are not handled yet.
    pub commands: Vec<i64>,
}

/// What was last read from GitHub. It is stored so that a decision about a run's result needs no call to GitHub.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CachedFacts {
    pub pull: Option<Pull>,
    pub answers: Answers,
}

/// A change's row. The last three fields are None until the first decision.
pub struct Stored {
    /// The number of the pull request, or of the change's issue once that is opened.
    pub number: Option<IssueNumber>,
    /// When the pull request was last reopened or given another base branch, by GitHub's clock.
    pub restarted_at: Option<DateTime<Utc>>,
    /// The commit that GitHub's merge queue made for the pull request.
    pub queue_commit: Option<String>,
    pub facts: Option<CachedFacts>,
    pub state: Option<Change>,
    pub report: Option<Report>,
}

/// Makes the change due, and schedules its repository's `Reconcile` task.
pub async fn mark_due(conn: &mut PgConnection, change: ChangeId) -> Result<()> {
    let repo = query_scalar!("UPDATE changes SET wanted = wanted + 1 WHERE id = $1 RETURNING repo_id", change.0)
        .fetch_one(&mut *conn)
        .await?;
    tasks::schedule(conn, Task::Reconcile(RepoId(repo))).await
}

/// Like `mark_due`, for news that can wait a moment, so that one decision takes in that of many runs.
pub async fn mark_due_soon(conn: &mut PgConnection, change: ChangeId) -> Result<()> {
    let row =
        query!(r#"UPDATE changes SET wanted = wanted + 1 WHERE id = $1 RETURNING repo_id, now() AS "now!""#, change.0);
    let row = row.fetch_one(&mut *conn).await?;
    tasks::schedule_at(conn, Task::Reconcile(RepoId(row.repo_id)), row.now + SOON).await
}

/// Makes the change due, with its facts read from GitHub again. The caller schedules the repository's `Reconcile` task.
pub async fn request_refresh(conn: impl PgExecutor<'_>, change: ChangeId) -> Result<()> {
    query!("UPDATE changes SET wanted = wanted + 1, heard = heard + 1, heard_at = now() WHERE id = $1", change.0)
        .execute(conn)
        .await
        .map(drop)
}

/// Like `request_refresh`, for a pull request that may be new. Returns the pull request's change.
pub async fn request_pull_refresh(conn: impl PgExecutor<'_>, repo: RepoId, number: IssueNumber) -> Result<ChangeId> {
    query_scalar!(
        "INSERT INTO changes (repo_id, kind, key, number) VALUES ($1, 'pull', $2, $3)
         ON CONFLICT (repo_id, key) DO UPDATE
         SET wanted = changes.wanted + 1, heard = changes.heard + 1, heard_at = now() RETURNING id",
        repo.0,
        ChangeKey::Pull(number).to_string(),
        number.0,
    )
    .fetch_one(conn)
    .await
    .map(ChangeId)
}

pub async fn by_number(conn: impl PgExecutor<'_>, repo: RepoId, number: IssueNumber) -> Result<Option<ChangeId>> {
    query!("SELECT id FROM changes WHERE repo_id = $1 AND number = $2", repo.0, number.0)
        .map(|row| ChangeId(row.id))
        .fetch_optional(conn)
        .await
}

/// The active pull requests that have this commit as their head or as their commit in the merge queue.
pub async fn by_commit(conn: impl PgExecutor<'_>, repo: RepoId, commit: &Oid) -> Result<Vec<ChangeId>> {
    query!(
        "SELECT id FROM changes WHERE repo_id = $1 AND active AND $2 IN (facts #>> '{pull,head}', queue_commit)",
        repo.0,
        commit.as_str(),
    )
    .map(|row| ChangeId(row.id))
    .fetch_all(conn)
    .await
}

/// The active pull requests from this branch.
pub async fn by_head_branch(conn: impl PgExecutor<'_>, repo: RepoId, branch: &str) -> Result<Vec<ChangeId>> {
    query!(
        "SELECT id FROM changes WHERE repo_id = $1 AND active AND facts #>> '{pull,head_branch}' = $2",
        repo.0,
        branch
    )
    .map(|row| ChangeId(row.id))
    .fetch_all(conn)
    .await
}

/// Records that the pull request was reopened or given another base branch.
pub async fn record_restart(conn: impl PgExecutor<'_>, change: ChangeId, at: DateTime<Utc>) -> Result<()> {
    query!("UPDATE changes SET restarted_at = greatest(restarted_at, $2) WHERE id = $1", change.0, at)
        .execute(conn)
        .await
        .map(drop)
}

/// Records the merge queue's commit for the pull request, unless a commit that was made later is recorded already.
pub async fn enter_queue(
    conn: impl PgExecutor<'_>,
    change: ChangeId,
    commit: &Oid,
    at: Option<DateTime<Utc>>,
) -> Result<()> {
    query!(
        "UPDATE changes SET queue_commit = $2, queued_at = $3 WHERE id = $1 AND (queued_at > $3) IS NOT TRUE",
        change.0,
        commit.as_str(),
        at,
    )
    .execute(conn)
    .await
    .map(drop)
}

/// Clears the merge queue's commit, unless another commit has replaced this one.
pub async fn leave_queue(conn: impl PgExecutor<'_>, change: ChangeId, commit: &Oid) -> Result<()> {
    query!("UPDATE changes SET queue_commit = nullif(queue_commit, $2) WHERE id = $1", change.0, commit.as_str())
        .execute(conn)
        .await
        .map(drop)
}

/// Expires the timer of each change that waits for other apps' checks on this commit.
pub async fn wake_waiting_for_checks(conn: impl PgExecutor<'_>, repo: RepoId, commit: &Oid) -> Result<()> {
    query!(
        "UPDATE changes SET look_at = now() WHERE repo_id = $1 AND active AND shown_commit = $2
           AND jsonb_typeof(facts #> '{answers,gates,other_checks}') <> 'null'",
        repo.0,
        commit.as_str(),
    )
    .execute(conn)
    .await
    .map(drop)
}

/// Makes these changes due, and creates those that are new. A change with a queued apply is also marked for a refresh,
/// which keeps the apply from starting before the decision that may withdraw it.
pub async fn wake(conn: impl PgExecutor<'_>, repo: RepoId, keys: &[ChangeKey]) -> Result<()> {
    let kinds: Vec<_> = keys.iter().map(|key| key.kind().to_owned()).collect();
    let numbers: Vec<_> = keys.iter().map(|key| key.pull().map(|number| number.0)).collect();
    let keys: Vec<_> = keys.iter().map(ChangeKey::to_string).collect();
    query!(
        "INSERT INTO changes (repo_id, kind, key, number) SELECT $1, * FROM unnest($2::text[], $3::text[], $4::bigint[])
         ON CONFLICT (repo_id, key) DO UPDATE SET wanted = changes.wanted + 1, heard = changes.heard + (
             EXISTS (SELECT FROM runs WHERE change_id = changes.id AND state = 'queued' AND kind = 'apply'))::integer",
        repo.0,
        &kinds,
        &keys,
        &numbers as &[Option<i64>],
    )
    .execute(conn)
    .await
    .map(drop)
}

/// The active changes that depend on the record of any of these states. None gives all active changes.
pub async fn watching(conn: impl PgExecutor<'_>, repo: RepoId, states: Option<&[StateKey]>) -> Result<Vec<ChangeKey>> {
    let states = states.map(|states| Vec::from_iter(states.iter().map(StateKey::to_string)));
    query!(
        r#"SELECT key AS "key: ChangeKey" FROM changes
           WHERE repo_id = $1 AND active AND ($2::text[] IS NULL OR watching && $2)"#,
        repo.0,
        states.as_deref(),
    )
    .map(|row| row.key)
    .fetch_all(conn)
    .await
}

/// The changes that are due. Those that need a refresh come first, because someone has just acted on them and is
/// waiting. Otherwise the change that has waited longest comes first.
pub async fn due(conn: impl PgExecutor<'_>, repo: RepoId, limit: i64) -> Result<Vec<Due>> {
    query_as!(
        Due,
        r#"SELECT id, key AS "key: _", wanted, heard, heard > fetched AS "needs_refresh!",
                  coalesce(look_at <= now(), false) AS "timer_expired!", look_at, heard_at, failures,
                  array(SELECT seq FROM commands WHERE change_id = id AND NOT handled ORDER BY seq LIMIT 100) AS "commands!"
           FROM changes WHERE repo_id = $1 AND (wanted > decided OR look_at <= now())
           ORDER BY heard > fetched DESC, updated_at LIMIT $2"#,
        repo.0,
        limit,
    )
    .fetch_all(conn)
    .await
}

/// When the next of a repository's changes is due.
pub async fn next_due(conn: impl PgExecutor<'_>, repo: RepoId) -> Result<Option<DateTime<Utc>>> {
    query_scalar!(
        "SELECT min(CASE WHEN wanted > decided THEN now() ELSE look_at END) FROM changes
         WHERE repo_id = $1 AND (wanted > decided OR look_at IS NOT NULL)",
        repo.0,
    )
    .fetch_one(conn)
    .await
}

pub async fn load(conn: impl PgExecutor<'_>, change: ChangeId) -> Result<Stored> {
    query_as!(
        Stored,
        r#"SELECT number AS "number: _", restarted_at, queue_commit,
                  facts AS "facts: _", state AS "state: _", report AS "report: _"
           FROM changes WHERE id = $1"#,
        change.0,
    )
    .fetch_one(conn)
    .await
}

/// The change's states for which at least so many `others` of the open pull requests have been active more recently.
pub async fn states_with_newer_pulls(
    conn: impl PgExecutor<'_>,
    change: ChangeId,
    others: i64,
) -> Result<BTreeSet<StateKey>> {
    let states = query_scalar!(
        "WITH newer AS MATERIALIZED (
             SELECT other.id FROM changes AS own JOIN changes AS other USING (repo_id)
             WHERE own.id = $1 AND other.active AND other.heard_at > own.heard_at AND other.report ->> 'stage' = 'open')
         SELECT state_key FROM newer JOIN change_layers ON change_id = newer.id
         WHERE state_key IN (SELECT state_key FROM change_layers WHERE change_id = $1)
         GROUP BY state_key HAVING count(DISTINCT change_id) >= $2",
        change.0,
        others,
    );
    Ok(states.fetch_all(conn).await?.into_iter().map(StateKey::from).collect())
}

/// When people could first see each of the change's plans and head commits, by GitHub's clock.
pub async fn publication_times(
    conn: impl PgExecutor<'_>,
    change: ChangeId,
) -> Result<BTreeMap<PublicationKey, DateTime<Utc>>> {
    let rows =
        query!("SELECT key, published_at FROM publications WHERE change_id = $1", change.0).fetch_all(conn).await?;
    Ok(rows.into_iter().map(|row| (PublicationKey(row.key), row.published_at)).collect())
}

/// Stores a decision. The change stays due if commands are left unhandled, and keeps a timer that was set while the
/// decision was being made.
pub async fn save(
    conn: impl PgExecutor<'_>,
    due: &Due,
    facts: &CachedFacts,
    decision: &Decision,
    look_at: Option<DateTime<Utc>>,
) -> Result<()> {
    let watching: Vec<_> = decision.watching.iter().map(StateKey::to_string).collect();
    query!(
        "UPDATE changes SET decided = $2, fetched = $3, facts = $4, state = $5::text::jsonb, active = $6, watching = $7,
             look_at = least(nullif(look_at, $9), $8),
             failures = 0, updated_at = now(), wanted = wanted + left_over, heard = heard + left_over
         FROM (SELECT least(count(*), 1) AS left_over FROM commands WHERE change_id = $1 AND NOT handled) AS counted
         WHERE id = $1",
        due.id.0,
        due.wanted,
        due.heard,
        Json(facts) as _,
        storable::json(&decision.change)?,
        decision.active,
        &watching,
        look_at,
        due.look_at,
    )
    .execute(conn)
    .await
    .map(drop)
}

/// Stores the report, and each layer's status for the dashboard. The caller schedules the change's `Publish` task.
pub async fn save_report(conn: &mut PgConnection, change: ChangeId, report: &Report) -> Result<()> {
    query!(
        "WITH deleted AS (DELETE FROM change_layers WHERE change_id = $1)
         UPDATE changes SET report = $2::text::jsonb WHERE id = $1",
        change.0,
        storable::json(report)?,
    )
    .execute(&mut *conn)
    .await?;

    let names: Vec<_> = report.rows.iter().map(|row| row.layer.to_string()).collect();
    let states: Vec<_> = report.rows.iter().map(|row| row.state.to_string()).collect();
    let statuses: Vec<_> = report.rows.iter().map(|row| row.status.to_string()).collect();
    query!(
        "INSERT INTO change_layers (change_id, repo_id, name, state_key, status)
         SELECT id, repo_id, listed.* FROM changes, unnest($2::text[], $3::text[], $4::text[]) AS listed WHERE id = $1",
        change.0,
        &names,
        &states,
        &statuses,
    )
    .execute(conn)
    .await
    .map(drop)
}

/// After a failed decision, leaves the change alone until that time or until a new event arrives. A try that an event
/// brought forward does not count as a failure, or a burst of events would look like a lasting outage.
pub async fn postpone(conn: impl PgExecutor<'_>, due: &Due, until: DateTime<Utc>) -> Result<()> {
    let counts_as_failure = due.timer_expired || due.failures == 0;
    query!(
        "UPDATE changes SET decided = $2, updated_at = now(),
             look_at = CASE WHEN $4 THEN $3::timestamptz ELSE least(look_at, $3) END, failures = failures + $4::integer
         WHERE id = $1",
        due.id.0,
        due.wanted,
        until,
        counts_as_failure,
    )
    .execute(conn)
    .await
    .map(drop)
}
