//! Searches and lists the live resources. `resource_index.rs` keeps the tables that are read here.

use std::str::FromStr;

use chrono::{DateTime, Utc};
use sqlx::{PgExecutor, PgPool, Result, query};

use crate::{
    common::ids::{ChangeId, IssueNumber, RepoId},
    resources::{LONGEST_TEXT, Resource},
};

/// The most resources that one call returns.
pub const LARGEST_PAGE: u32 = 1000;

/// A text to look for. Letter case and surrounding spaces do not count, and no character has a special meaning.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Query(String);

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadQuery {
    #[error("there is nothing to search for; give a resource's address, type, name or cloud id, or a part of one")]
    Empty,
    #[error("a search can be up to {LONGEST_TEXT} bytes long; give a part of the address or the cloud id")]
    TooLong,
}

impl FromStr for Query {
    type Err = BadQuery;

    fn from_str(text: &str) -> Result<Self, BadQuery> {
        match text.trim() {
            "" => Err(BadQuery::Empty),
            text if text.len() > LONGEST_TEXT => Err(BadQuery::TooLong),
            text => Ok(Self(searchable(text))),
        }
    }
}

/// The form in which a query and a resource are compared. The database's own `lower` knows only ASCII in some locales.
pub(super) fn searchable(text: &str) -> String {
    text.chars().flat_map(char::to_lowercase).map(|it| if it.is_control() { '\u{fffd}' } else { it }).collect()
}

/// The column `lower_names`. A match between two line breaks is an exact one.
pub(super) fn searchable_names(Resource { address, r#type, name, .. }: &Resource) -> String {
    let names = [address, &format!("{type}.{name}"), r#type, name].map(|text| searchable(text));
    format!("\n{}\n", names.join("\n"))
}

/// A repository that the viewer may read.
#[derive(Clone, Copy, Debug)]
pub struct Readable {
    pub repo: RepoId,
    pub cloud_ids: CloudIds,
}

/// A cloud id is a value, which a public repository shows only to its writers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CloudIds {
    Shown,
    /// They are neither returned nor searched.
    Hidden,
}

/// Which of the results to return. A `limit` above [`LARGEST_PAGE`] counts as that.
#[derive(Clone, Copy, Debug)]
pub struct Window {
    pub offset: u32,
    pub limit: u32,
}

#[derive(Clone, Debug)]
pub struct Found {
    pub repo_id: RepoId,
    /// `owner/name`
    pub repository: String,
    pub state_key: String,
    pub layer: String,
    pub environment: Option<String>,
    pub address: String,
    pub r#type: String,
    pub name: String,
    /// None if the resource has no id, or if the id is sensitive or hidden.
    pub cloud_id: Option<String>,
    /// None if no change is known to have touched the resource, as for one that is older than Terrace.
    pub last_change: Option<LastChange>,
    /// When the backup was taken that the resource is known from.
    pub as_of: DateTime<Utc>,
    /// The layer has been applied since `as_of`, and no backup of that apply has been read.
    pub is_outdated: bool,
    /// Terrace no longer looks after the state: its layer is ignored, or now has another state.
    pub is_retired: bool,
}

#[derive(Clone, Debug)]
pub struct LastChange {
    pub id: ChangeId,
    /// `pull`, `push`, `way_back`, `drift` or `outputs`.
    pub kind: String,
    /// Of the pull request, or of the issue if one was opened.
    pub number: Option<IssueNumber>,
    /// When its apply ended.
    pub at: DateTime<Utc>,
}

#[derive(Debug)]
pub struct Matches {
    pub items: Vec<Found>,
    /// Whether more follow the window.
    pub has_more: bool,
}

#[derive(Debug)]
pub struct OfLayer {
    pub items: Vec<Found>,
    /// How many resources the layer has, within the window or not.
    pub total: i64,
    /// When the newest backup that has been read was taken. None if there is none, so that nothing is known.
    pub as_of: Option<DateTime<Utc>>,
}

/// The resources that have the query in their address, type, name or cloud id. Exact matches come first, and then the
/// order is by repository, layer and address.
pub async fn search(conn: impl PgExecutor<'_>, repos: &[Readable], query: &Query, window: Window) -> Result<Matches> {
    select(conn, repos, None, &query.0, window).await
}

/// The resources of the layer with this state, by address.
pub async fn of_layer(db: &PgPool, repo: Readable, state_key: &str, window: Window) -> Result<OfLayer> {
    let state_key = super::storable::text(state_key);
    let summary = query!(
        r#"SELECT (SELECT count(*) FROM live_states JOIN resources ON state_id = id
                   WHERE repo_id = $1 AND state_key = $2 AND NOT (is_retired AND taken_over)) AS "total!",
                  (SELECT taken_at FROM indexed_states WHERE repo_id = $1 AND state_key = $2) AS as_of"#,
        repo.repo.0,
        state_key,
    );
    let summary = summary.fetch_one(db).await?;
    let items = select(db, &[repo], Some(&state_key), "", window).await?.items;
    Ok(OfLayer { items, total: summary.total, as_of: summary.as_of })
}

/// Reads every resource of the repositories, since an index for parts of a text would take an extension of PostgreSQL.
/// An empty `text` is part of every address.
async fn select(
    conn: impl PgExecutor<'_>,
    repos: &[Readable],
    state_key: Option<&str>,
    text: &str,
    window: Window,
) -> Result<Matches> {
    let (ids, shows_ids): (Vec<_>, Vec<_>) =
        repos.iter().map(|it| (it.repo.0, it.cloud_ids == CloudIds::Shown)).unzip();
    let limit = window.limit.min(LARGEST_PAGE) as usize;
    // A short text matches every resource, so `page` sorts as little of each as it can. The `CASE` keeps the planner from
    // comparing each text twice.
    let mut items = query!(
        r#"WITH states AS MATERIALIZED (
               SELECT live_states.*, full_name, shows_ids,
                      row_number() OVER (ORDER BY full_name COLLATE "C", layer COLLATE "C", live_states.id) AS position
               FROM unnest($1::bigint[], $2::boolean[]) AS readable (repo_id, shows_ids)
               JOIN repos ON repos.id = repo_id JOIN live_states USING (repo_id)
               WHERE $3::text IS NULL OR state_key = $3
           ), page AS (
               SELECT position, state_id, digest,
                      strpos(lower_names, $7) > 0 OR shows_ids AND coalesce(lower_id = $4, false) AS is_exact
               FROM states JOIN resources ON state_id = states.id
               WHERE NOT (is_retired AND taken_over)
                 AND CASE WHEN strpos(lower_names, $4) > 0 THEN true ELSE shows_ids AND strpos(lower_id, $4) > 0 END
               ORDER BY is_exact DESC, position, address, digest LIMIT $5 OFFSET $6
           )
           SELECT states.repo_id AS "repo_id!", full_name AS "repository!", state_key AS "state_key!", layer AS "layer!",
                  environment, address AS "address!", type AS "resource_type!", name AS "name!",
                  CASE WHEN shows_ids THEN cloud_id END AS cloud_id, change_id, changes.kind AS "change_kind?",
                  changes.number AS "number?", touched_at, taken_at AS "as_of!", is_retired AS "is_retired!",
                  EXISTS (SELECT FROM runs WHERE (repo_id, state_key) = (states.repo_id, states.state_key) AND kind = 'apply'
                                             AND seq > states.seq AND may_have_changed_state(outcome)) AS "is_outdated!"
           FROM page JOIN states USING (position) JOIN resources USING (state_id, digest)
           LEFT JOIN changes ON changes.id = change_id
           ORDER BY is_exact DESC, position, address, digest"#,
        &ids,
        &shows_ids,
        state_key,
        text,
        limit as i64 + 1,
        i64::from(window.offset),
        format!("\n{text}\n"),
    )
    .map(|row| Found {
        repo_id: RepoId(row.repo_id),
        repository: row.repository,
        state_key: row.state_key,
        layer: row.layer,
        environment: row.environment,
        address: row.address,
        r#type: row.resource_type,
        name: row.name,
        cloud_id: row.cloud_id,
        last_change: row.change_id.zip(row.change_kind).zip(row.touched_at).map(|((id, kind), at)| LastChange {
            id: ChangeId(id),
            kind,
            number: row.number.map(IssueNumber),
            at,
        }),
        as_of: row.as_of,
        is_outdated: row.is_outdated,
        is_retired: row.is_retired,
    })
    .fetch_all(conn)
    .await?;
    let has_more = items.len() > limit;
    items.truncate(limit);
    Ok(Matches { items, has_more })
}

/// How many layers of these repositories a search cannot speak for.
#[derive(Clone, Copy, Debug)]
pub struct Gaps {
    /// The layers on their branch that have no backup, mostly because Terrace has never applied them.
    pub without_backup: i64,
    /// The layers whose newest backup has not been read yet, or cannot be read.
    pub unread: i64,
}

pub async fn gaps(conn: impl PgExecutor<'_>, repos: &[RepoId]) -> Result<Gaps> {
    sqlx::query_as!(
        Gaps,
        r#"SELECT count(*) FILTER (WHERE standing = 'managed' AND newest IS NULL AND seq IS NULL) AS "without_backup!",
                  count(*) FILTER (WHERE newest > coalesce(seq, 0)) AS "unread!"
           FROM layers LEFT JOIN indexed_states USING (repo_id, state_key) LEFT JOIN (
               SELECT repo_id, state_key, max(seq) AS newest FROM backups JOIN runs ON runs.id = run_id
               WHERE repo_id = ANY($1) GROUP BY repo_id, state_key
           ) AS backed_up USING (repo_id, state_key)
           WHERE repo_id = ANY($1) AND standing <> 'destroyed'"#,
        repos as &[RepoId],
    )
    .fetch_one(conn)
    .await
}
