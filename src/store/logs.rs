//! What runs printed, masked, in chunks.

use sqlx::{PgExecutor, Result};

use super::{attempts::Attempt, storable};
use crate::ids::RunId;

#[derive(Clone, Debug, sqlx::FromRow)]
pub struct Chunk {
    pub position: i64,
    pub text: String,
}

/// The chunks that follow that position, in order. The first follows 0.
pub async fn after(conn: impl PgExecutor<'_>, run: RunId, position: i64) -> Result<Vec<Chunk>> {
    let sql = "SELECT position, text FROM logs WHERE run_id = $1 AND position > $2 ORDER BY position";
    sqlx::query_as(sql).bind(run).bind(position).fetch_all(conn).await
}

/// Adds to the log, unless another attempt has begun. `offset` counts the bytes that this attempt has added so far,
/// which makes it harmless to add a chunk twice.
pub async fn append(conn: impl PgExecutor<'_>, attempt: Attempt, offset: u32, text: &str) -> Result<()> {
    let sql = "INSERT INTO logs (run_id, position, text) SELECT id, $3, $4 FROM runs WHERE id = $1 AND attempt = $2
               ON CONFLICT (run_id, position) DO NOTHING";
    let position = i64::from(attempt.number) << 32 | i64::from(offset);
    let query = sqlx::query(sql).bind(attempt.run).bind(attempt.number).bind(position).bind(storable::text(text));
    query.execute(conn).await.map(drop)
}
