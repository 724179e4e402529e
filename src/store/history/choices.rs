//! The values that the filters of a repository's history can have: its layers, people, events and changes.
//!
//! The recursive queries step through an index from one distinct value to the next. They cost the same however long the
//! history is, which `SELECT DISTINCT` does not.

use sqlx::{PgExecutor, Result, query_as, query_scalar};

use crate::common::ids::RepoId;

/// A layer of today or of the past, with as much as is still known of it. One name may come several times.
pub struct KnownLayer {
    pub name: String,
    pub dir: Option<String>,
    pub environment: Option<String>,
    pub state: Option<String>,
}

pub async fn layers(conn: impl PgExecutor<'_>, repo: RepoId) -> Result<Vec<KnownLayer>> {
    query_as!(
        KnownLayer,
        r#"WITH RECURSIVE ran AS (
               SELECT min(layer) AS name FROM runs WHERE repo_id = $1 UNION ALL
               SELECT (SELECT min(layer) FROM runs WHERE repo_id = $1 AND layer > name) FROM ran WHERE name IS NOT NULL
           ), audited AS (
               SELECT min(layer) AS name FROM audit WHERE repo_id = $1 UNION ALL
               SELECT (SELECT min(layer) FROM audit WHERE repo_id = $1 AND layer > name) FROM audited WHERE name IS NOT NULL
           )
           SELECT name AS "name!", spec ->> 'dir' AS dir, spec ->> 'environment' AS environment, state_key AS state
           FROM ran, LATERAL (SELECT spec, state_key FROM runs WHERE repo_id = $1 AND layer <= name
                              ORDER BY layer DESC, seq DESC LIMIT 1) AS newest
           UNION SELECT name, NULL, environment, state_key FROM layers WHERE repo_id = $1
           UNION SELECT name, NULL, NULL, NULL FROM audited WHERE name IS NOT NULL
           UNION SELECT name, NULL, NULL, state_key FROM changes JOIN change_layers ON change_id = id
                 WHERE changes.repo_id = $1 AND active"#,
        repo.0,
    )
    .fetch_all(conn)
    .await
}

/// Each layer with every environment in which it was applied. This reads all applies.
pub async fn applied_layers(conn: impl PgExecutor<'_>, repo: RepoId) -> Result<Vec<KnownLayer>> {
    query_as!(
        KnownLayer,
        r#"SELECT DISTINCT layer AS name, spec ->> 'dir' AS dir, spec ->> 'environment' AS environment,
                  state_key AS "state?"
           FROM runs WHERE repo_id = $1 AND kind = 'apply'"#,
        repo.0,
    )
    .fetch_all(conn)
    .await
}

/// The logins, in lower case, of everyone who has an entry of their own in the audit trail.
pub async fn actors(conn: impl PgExecutor<'_>, repo: RepoId) -> Result<Vec<String>> {
    query_scalar!(
        r#"WITH RECURSIVE actors AS (
               SELECT min(lower(actor)) AS login FROM audit WHERE repo_id = $1 UNION ALL
               SELECT (SELECT min(lower(actor)) FROM audit WHERE repo_id = $1 AND lower(actor) > login)
               FROM actors WHERE login IS NOT NULL
           )
           SELECT login AS "login!" FROM actors WHERE login IS NOT NULL"#,
        repo.0,
    )
    .fetch_all(conn)
    .await
}

/// The logins, in lower case, of every author of a change and every approver of an apply. This reads all of both.
pub async fn authors_and_approvers(conn: impl PgExecutor<'_>, repo: RepoId) -> Result<Vec<String>> {
    query_scalar!(
        r#"SELECT lower(jsonb_array_elements_text(label_of(id) -> 'authors')) AS "login!" FROM changes WHERE repo_id = $1
           UNION SELECT jsonb_array_elements_text(approvers_in(details)) FROM audit
                 WHERE repo_id = $1 AND event = 'apply_started'"#,
        repo.0,
    )
    .fetch_all(conn)
    .await
}

/// The events that the repository's audit trail has.
pub async fn events(conn: impl PgExecutor<'_>, repo: RepoId) -> Result<Vec<String>> {
    query_scalar!(
        r#"WITH RECURSIVE events AS (
               SELECT min(event) AS name FROM audit WHERE repo_id = $1 UNION ALL
               SELECT (SELECT min(event) FROM audit WHERE repo_id = $1 AND event > name) FROM events WHERE name IS NOT NULL
           )
           SELECT name AS "name!" FROM events WHERE name IS NOT NULL"#,
        repo.0,
    )
    .fetch_all(conn)
    .await
}

/// The numbers of the repository's pull requests and of Terrace's issues, highest first.
pub async fn change_numbers(conn: impl PgExecutor<'_>, repo: RepoId) -> Result<Vec<i64>> {
    query_scalar!(
        r#"SELECT number AS "number!" FROM changes WHERE repo_id = $1 AND number IS NOT NULL ORDER BY number DESC"#,
        repo.0,
    )
    .fetch_all(conn)
    .await
}
