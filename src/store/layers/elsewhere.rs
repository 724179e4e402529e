//! Finds the readers and writers of states among the other repositories of one owner. An owner has one installation of
//! the App.

use std::collections::{BTreeMap, BTreeSet};

use sqlx::{PgExecutor, Result, query, query_scalar, types::Json};

use crate::{
    common::ids::{Repo, RepoId, StateKey},
    policy::WriterElsewhere,
};

fn texts<'a>(states: impl IntoIterator<Item = &'a StateKey>) -> Vec<String> {
    states.into_iter().map(StateKey::to_string).collect()
}

pub async fn writers(
    conn: impl PgExecutor<'_>,
    reader: &Repo,
    states: &BTreeSet<StateKey>,
) -> Result<BTreeMap<StateKey, WriterElsewhere>> {
    let rows = query!(
        r#"SELECT state_key, sum((record #> '{outputs,version}')::bigint)::bigint AS "version!",
                  bool_or(installed AND record ->> 'busy' IS NOT NULL) AS "is_applying!"
           FROM layers JOIN repos ON id = repo_id
           WHERE state_key = ANY($3) AND id <> $1 AND installation_id = $2 GROUP BY state_key"#,
        reader.id.0,
        reader.installation_id.0,
        &texts(states),
    )
    .map(|row| {
        (row.state_key.into(), WriterElsewhere { outputs_version: row.version as u64, is_applying: row.is_applying })
    });
    Ok(rows.fetch_all(conn).await?.into_iter().collect())
}

/// For each layer that reads any of the states: all the states that it reads.
pub async fn readers(conn: impl PgExecutor<'_>, writer: &Repo, states: &[StateKey]) -> Result<Vec<BTreeSet<StateKey>>> {
    query!(
        r#"SELECT record #> '{presence,on_branch,reads}' AS "reads!: Json<BTreeSet<StateKey>>"
           FROM layers JOIN repos ON id = repo_id
           WHERE record #> '{presence,on_branch,reads}' ?| $3 AND id <> $1 AND installation_id = $2 AND installed"#,
        writer.id.0,
        writer.installation_id.0,
        &texts(states),
    )
    .map(|row| row.reads.0)
    .fetch_all(conn)
    .await
}

/// The repositories in which a layer reads any of the states, on its branch or in a pull request.
pub async fn reading_repos(conn: impl PgExecutor<'_>, writer: &Repo, states: &[StateKey]) -> Result<Vec<RepoId>> {
    query!(
        "SELECT id FROM repos WHERE repo_state -> 'elsewhere' ?| $3 AND id <> $1 AND installation_id = $2 AND installed",
        writer.id.0,
        writer.installation_id.0,
        &texts(states),
    )
    .map(|row| RepoId(row.id))
    .fetch_all(conn)
    .await
}

/// The repository's states whose readers have yet to be told of an apply.
pub async fn states_with_news(conn: impl PgExecutor<'_>, repo: RepoId) -> Result<Vec<StateKey>> {
    let states = query_scalar!("SELECT state_key FROM layers WHERE repo_id = $1 AND has_news", repo.0);
    Ok(states.fetch_all(conn).await?.into_iter().map(StateKey::from).collect())
}

pub async fn clear_news(conn: impl PgExecutor<'_>, repo: RepoId) -> Result<()> {
    query!("UPDATE layers SET has_news = false WHERE repo_id = $1 AND has_news", repo.0).execute(conn).await.map(drop)
}
