//! What lists show of a change: its number, its title and its authors. Queries get that from the SQL function `label_of`.

use std::collections::HashMap;

use serde::Deserialize;
use sqlx::{PgExecutor, Result, query};

use crate::{
    common::ids::{ChangeId, IssueNumber, RepoId},
    policy::Stage,
};

#[derive(Clone, Debug, Deserialize)]
pub struct ChangeLabel {
    pub kind: String,
    pub number: Option<IssueNumber>,
    /// Of a pull request that has been read from GitHub.
    pub title: Option<String>,
    /// The login of whoever opened the pull request, or of everyone who pushed the code of a direct push.
    pub authors: Vec<String>,
    /// This and `layer` make up the title of a change that is no pull request.
    pub stage: Option<Stage>,
    pub layer: Option<String>,
}

impl ChangeLabel {
    /// Several pushers have commas between them.
    pub fn author(&self) -> Option<String> {
        (!self.authors.is_empty()).then(|| self.authors.join(", "))
    }
}

pub async fn labels(conn: impl PgExecutor<'_>, changes: &[ChangeId]) -> Result<HashMap<ChangeId, ChangeLabel>> {
    let rows = query!(
        r#"SELECT id, label_of(id) AS "label!: ChangeLabel" FROM changes WHERE id = ANY($1)"#,
        changes as &[ChangeId],
    );
    Ok(rows.fetch_all(conn).await?.into_iter().map(|row| (ChangeId(row.id), row.label)).collect())
}

/// Copies the authors of the direct pushes that are pending from the layers' records to their changes, for good.
pub async fn note_pushers(conn: impl PgExecutor<'_>, repo: RepoId) -> Result<()> {
    query!(
        "WITH pushers AS MATERIALIZED (
             SELECT DISTINCT pusher FROM pushes WHERE repo_id = $1 AND ref IN (
                 SELECT 'refs/heads/' || (record ->> 'branch') FROM layers WHERE repo_id = $1 AND pending LIKE 'push/%')),
         found AS (
             SELECT pending, array_agg(DISTINCT pusher ->> 'login') AS logins
             FROM layers JOIN pushers ON record #> '{unapplied,authors}' @> (pusher -> 'id')
             WHERE repo_id = $1 AND pending LIKE 'push/%' GROUP BY pending)
         UPDATE changes SET pushed_by = logins FROM found WHERE repo_id = $1 AND key = pending AND pushed_by <> logins",
        repo.0,
    )
    .execute(conn)
    .await
    .map(drop)
}
