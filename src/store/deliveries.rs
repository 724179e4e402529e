//! The inbox: a webhook is stored here before it is acknowledged.

use std::collections::HashSet;

use sqlx::PgPool;

pub struct Delivery {
    pub guid: String,
    pub event: String,
    pub payload: Vec<u8>,
}

#[derive(PartialEq)]
pub enum Origin {
    Webhook,
    DeliveryLog,
}

/// Returns the ids of those that were not known already.
pub async fn insert(db: &PgPool, deliveries: &[Delivery], origin: Origin) -> sqlx::Result<HashSet<String>> {
    let sql = "INSERT INTO deliveries (guid, event, payload, recovered)
               SELECT *, $4 FROM unnest($1::text[], $2::text[], $3::bytea[]) ON CONFLICT DO NOTHING
               RETURNING guid, pg_notify('terrace', 'deliveries')";
    let (guids, events, payloads): (Vec<_>, Vec<_>, Vec<_>) =
        deliveries.iter().map(|it| (&*it.guid, &*it.event, &*it.payload)).collect();
    let query = sqlx::query_scalar(sql).bind(guids).bind(events).bind(payloads).bind(origin == Origin::DeliveryLog);
    Ok(query.fetch_all(db).await?.into_iter().collect())
}

#[derive(sqlx::FromRow)]
pub struct Waiting {
    pub guid: String,
    pub event: String,
    pub payload: Vec<u8>,
    pub received_at: chrono::DateTime<chrono::Utc>,
}

pub async fn any_waiting(db: &PgPool) -> sqlx::Result<bool> {
    sqlx::query_scalar("SELECT EXISTS (SELECT FROM deliveries WHERE payload IS NOT NULL)").fetch_one(db).await
}

/// The oldest deliveries that no other worker has. They count as handled once the caller's transaction commits.
pub async fn take(conn: impl sqlx::PgExecutor<'_>, limit: i64) -> sqlx::Result<Vec<Waiting>> {
    let sql = "WITH taken AS MATERIALIZED (
                   SELECT * FROM deliveries WHERE payload IS NOT NULL ORDER BY seq LIMIT $1 FOR UPDATE SKIP LOCKED),
               emptied AS (UPDATE deliveries SET payload = NULL WHERE guid IN (SELECT guid FROM taken))
               SELECT guid, event, payload, received_at FROM taken ORDER BY seq";
    sqlx::query_as(sql).bind(limit).fetch_all(conn).await
}
