//! Keeps the tables of resource search: finds the backups that have yet to be read, and stores what they hold.

use chrono::{DateTime, Utc};
use sqlx::{PgExecutor, PgPool, Result, query, query_as, query_scalar};

use super::{
    resources::{searchable, searchable_names},
    storable,
};
use crate::{
    common::ids::{ChangeId, RepoId, RunId},
    resources::{Entry, Progress, Resource, Touch},
    run::Counts,
};

/// A state that has backups which are newer than its index.
pub struct Behind {
    pub state_key: String,
    /// The `seq` of the apply whose backup the index has. None if the state has no index yet.
    pub indexed: Option<i64>,
    /// The ids of the newer backups, newest first, and the `seq` of each one's apply.
    pub backups: Vec<i64>,
    pub seqs: Vec<i64>,
}

/// Which backup an index was made from.
#[derive(Clone, Copy)]
pub struct Version {
    pub seq: i64,
    pub taken_at: DateTime<Utc>,
}

pub struct EndedApply {
    pub touch: Touch,
    pub progress: Progress,
    pub plan: RunId,
}

/// The repositories that have a state which is [`Behind`].
pub async fn repos_behind(conn: impl PgExecutor<'_>) -> Result<Vec<RepoId>> {
    query_scalar!(
        r#"SELECT DISTINCT repo_id AS "repo_id!: RepoId"
           FROM backups JOIN runs ON runs.id = run_id LEFT JOIN indexed_states USING (repo_id, state_key)
           WHERE runs.seq > coalesce(indexed_states.seq, 0)"#
    )
    .fetch_all(conn)
    .await
}

/// In the order of their last applies. A backup that arrives after that of a later apply puts no state behind.
pub async fn states_behind(conn: impl PgExecutor<'_>, repo: RepoId) -> Result<Vec<Behind>> {
    query_as!(
        Behind,
        r#"SELECT state_key AS "state_key!", indexed_states.seq AS "indexed?",
                  array_agg(backups.id ORDER BY runs.seq DESC) AS "backups!",
                  array_agg(runs.seq ORDER BY runs.seq DESC) AS "seqs!"
           FROM backups JOIN runs ON runs.id = run_id LEFT JOIN indexed_states USING (repo_id, state_key)
           WHERE repo_id = $1 AND runs.seq > coalesce(indexed_states.seq, 0)
           GROUP BY state_key, indexed_states.seq ORDER BY max(runs.seq)"#,
        repo.0,
    )
    .fetch_all(conn)
    .await
}

/// The applies that may have changed the state, after the `seq` `after` and up to the `seq` `last`, oldest first.
pub async fn applies(
    conn: impl PgExecutor<'_>,
    repo: RepoId,
    state_key: &str,
    after: Option<i64>,
    last: i64,
) -> Result<Vec<EndedApply>> {
    query!(
        r#"SELECT change_id, ended_at AS "ended_at!", plan_id AS "plan_id!", outcome ->> 'kind' = 'applied' AS "finished!"
           FROM runs WHERE repo_id = $1 AND state_key = $2 AND kind = 'apply' AND seq > $3 AND seq <= $4
                       AND may_have_changed_state(outcome)
           ORDER BY seq"#,
        repo.0,
        state_key,
        after.unwrap_or_default(),
        last,
    )
    .map(|row| EndedApply {
        touch: Touch { change: ChangeId(row.change_id), at: row.ended_at },
        progress: if row.finished { Progress::Finished } else { Progress::Unfinished },
        plan: RunId(row.plan_id),
    })
    .fetch_all(conn)
    .await
}

/// A plan's text, which is empty if it is no longer kept, and its counts.
pub async fn plan(conn: impl PgExecutor<'_>, run: RunId) -> Result<(String, Counts)> {
    // A plan that only a check has failed is kept within the failure.
    let plan = query!(
        r#"SELECT plan_text, coalesce(outcome -> 'counts', outcome #> '{plan,counts}') AS "counts: Counts"
           FROM runs WHERE id = $1"#,
        run.0,
    );
    let plan = plan.fetch_optional(conn).await?;
    Ok(plan.map(|plan| (plan.plan_text.unwrap_or_default(), plan.counts.unwrap_or_default())).unwrap_or_default())
}

pub async fn load(conn: impl PgExecutor<'_>, repo: RepoId, state_key: &str) -> Result<Vec<Entry>> {
    query!(
        "SELECT address, type AS resource_type, name, cloud_id, digest, change_id, touched_at
         FROM resources JOIN indexed_states ON id = state_id WHERE repo_id = $1 AND state_key = $2",
        repo.0,
        state_key,
    )
    .map(|row| Entry {
        resource: Resource {
            address: row.address,
            r#type: row.resource_type,
            name: row.name,
            cloud_id: row.cloud_id,
            digest: row.digest,
        },
        touch: row.change_id.zip(row.touched_at).map(|(change, at)| Touch { change: ChangeId(change), at }),
    })
    .fetch_all(conn)
    .await
}

/// Replaces a state's resources, unless they are from this backup or a later one already. Only the rows that differ are
/// written.
pub async fn replace(db: &PgPool, repo: RepoId, state_key: &str, version: Version, entries: &[Entry]) -> Result<()> {
    let column = |of: fn(&Resource) -> Option<String>| Vec::from_iter(entries.iter().map(|it| of(&it.resource)));
    let digests = column(|it| Some(it.digest.clone()));
    let addresses = column(|it| Some(storable::text(&it.address)));
    let types = column(|it| Some(storable::text(&it.r#type)));
    let names = column(|it| Some(storable::text(&it.name)));
    let cloud_ids = column(|it| it.cloud_id.as_deref().map(storable::text));
    let lower_names = column(|it| Some(searchable_names(it)));
    let lower_ids = column(|it| it.cloud_id.as_deref().map(searchable));
    let (changes, times): (Vec<_>, Vec<_>) =
        entries.iter().map(|entry| entry.touch.map(|touch| (touch.change.0, touch.at)).unzip()).unzip();

    let mut tx = db.begin().await?;
    let advanced = query_scalar!(
        "INSERT INTO indexed_states (repo_id, state_key, seq, taken_at) VALUES ($1, $2, $3, $4)
         ON CONFLICT (repo_id, state_key) DO UPDATE SET seq = $3, taken_at = $4 WHERE indexed_states.seq < $3
         RETURNING id",
        repo.0,
        state_key,
        version.seq,
        version.taken_at,
    );
    let Some(state) = advanced.fetch_optional(&mut *tx).await? else { return tx.rollback().await };
    // `EXCEPT` takes linear time whatever the planner expects, and it expects few rows of a state that is new.
    query!(
        "DELETE FROM resources WHERE state_id = $1 AND digest = ANY(array(
             SELECT digest FROM resources WHERE state_id = $1 EXCEPT SELECT unnest($2::text[])))",
        state,
        &digests as &[Option<String>],
    )
    .execute(&mut *tx)
    .await?;
    query!(
        "INSERT INTO resources AS stored
             (state_id, digest, address, type, name, cloud_id, lower_names, lower_id, change_id, touched_at)
         SELECT $1, * FROM unnest($2::text[], $3::text[], $4::text[], $5::text[], $6::text[], $7::text[], $8::text[],
                                  $9::bigint[], $10::timestamptz[])
         ON CONFLICT (state_id, digest) DO UPDATE
         SET (address, cloud_id, lower_names, lower_id, change_id, touched_at, taken_over) = (excluded.address,
             excluded.cloud_id, excluded.lower_names, excluded.lower_id, excluded.change_id, excluded.touched_at, false)
         WHERE (stored.address, stored.cloud_id, stored.touched_at, stored.taken_over)
               IS DISTINCT FROM (excluded.address, excluded.cloud_id, excluded.touched_at, false)",
        state,
        &digests as &[Option<String>],
        &addresses as &[Option<String>],
        &types as &[Option<String>],
        &names as &[Option<String>],
        &cloud_ids as &[Option<String>],
        &lower_names as &[Option<String>],
        &lower_ids as &[Option<String>],
        &changes as &[Option<i64>],
        &times as &[Option<DateTime<Utc>>],
    )
    .execute(&mut *tx)
    .await?;
    // `OFFSET 0` has each resource looked up in the index, where a join of two tables without statistics could compare
    // each with each.
    query!(
        "UPDATE resources SET taken_over = true WHERE ctid = ANY(array(
             SELECT same.ctid
             FROM (SELECT DISTINCT type, coalesce(cloud_id, digest) AS identity FROM resources WHERE state_id = $1) AS own,
             LATERAL (SELECT ctid, state_id FROM resources
                      WHERE coalesce(cloud_id, digest) = identity AND type = own.type AND state_id <> $1 AND NOT taken_over
                      OFFSET 0) AS same
             WHERE same.state_id IN (SELECT id FROM indexed_states WHERE repo_id = $2 AND seq < $3)))",
        state,
        repo.0,
        version.seq,
    )
    .execute(&mut *tx)
    .await?;
    tx.commit().await
}
