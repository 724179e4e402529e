//! The policy's record of each of a repository's layers, by the key of the layer's state.

pub mod elsewhere;

use sqlx::{PgExecutor, Result, query, types::Json};

use crate::{
    common::ids::{RepoId, StateKey},
    policy::{ChangeKey, LayerRecord},
};

/// In the order of the layers' names.
pub async fn load(conn: impl PgExecutor<'_>, repo: RepoId) -> Result<Vec<(StateKey, LayerRecord)>> {
    query!(r#"SELECT state_key, record AS "record: LayerRecord" FROM layers WHERE repo_id = $1 ORDER BY name"#, repo.0)
        .map(|row| (row.state_key.into(), row.record))
        .fetch_all(conn)
        .await
}

/// Some fields of each record are copied into columns, for the foreign keys and for the dashboard's counts.
pub async fn save(conn: impl PgExecutor<'_>, repo: RepoId, records: &[(&StateKey, &LayerRecord)]) -> Result<()> {
    let states: Vec<_> = records.iter().map(|(state, _)| state.to_string()).collect();
    let lock_holder = |record: &LayerRecord| record.lock().map(|lock| ChangeKey::Pull(lock.holder).to_string());
    let lock_holders: Vec<_> = records.iter().map(|(_, record)| lock_holder(record)).collect();
    let records: Vec<_> = records.iter().map(|(_, record)| Json(*record)).collect();
    query!(
        "INSERT INTO layers (repo_id, state_key, name, environment, locked_by, pending, drift, record, has_news)
         SELECT $1, state_key, record ->> 'name', record ->> 'environment', locked_by, record ->> 'pending',
                record #>> '{drift,change}', record, record ->> 'busy' IS NOT NULL
         FROM unnest($2::text[], $3::text[], $4::jsonb[]) AS edited (state_key, locked_by, record)
         ON CONFLICT (repo_id, state_key) DO UPDATE
         SET (name, environment, locked_by, pending, drift, record) = (excluded.name, excluded.environment,
             excluded.locked_by, excluded.pending, excluded.drift, excluded.record),
             has_news = layers.has_news OR (layers.record -> 'busy', layers.record #> '{outputs,version}')
                 IS DISTINCT FROM (excluded.record -> 'busy', excluded.record #> '{outputs,version}')",
        repo.0,
        &states,
        &lock_holders as &[Option<String>],
        records as _,
    )
    .execute(conn)
    .await
    .map(drop)
}
