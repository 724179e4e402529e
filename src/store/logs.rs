//! The logs of runs, with secrets already masked. A log is stored in chunks, so that people can follow it live.

use sqlx::{PgExecutor, Result, query, query_as};

use super::{attempts::Attempt, storable};
use crate::common::ids::RunId;

#[derive(Clone, Debug)]
pub struct Chunk {
    /// Orders the chunks of a run. Always above 0.
    pub position: i64,
    pub text: String,
}

/// Tells a reader whether more of the log may follow.
pub struct End {
    /// The run has its outcome.
    pub ended: bool,
    /// A live worker is still taking the state backup, which writes to the log after the run has ended.
    pub backing_up: bool,
}

pub async fn end(conn: impl PgExecutor<'_>, run: RunId) -> Result<End> {
    query_as!(
        End,
        r#"SELECT state = 'ended' AS "ended!",
                  backing_up AND EXISTS (SELECT FROM workers WHERE id = worker_id AND alive_until > now()) AS "backing_up!"
           FROM runs WHERE id = $1"#,
        run.0,
    )
    .fetch_one(conn)
    .await
}

/// The chunks after this position. Position 0 gives the log from its start.
pub async fn after(conn: impl PgExecutor<'_>, run: RunId, position: i64, limit: i64) -> Result<Vec<Chunk>> {
    query_as!(
        Chunk,
        "SELECT position, text FROM logs WHERE run_id = $1 AND position > $2 ORDER BY position LIMIT $3",
        run.0,
        position,
        limit,
    )
    .fetch_all(conn)
    .await
}

/// The last chunks of the log: as few as hold this many bytes.
pub async fn tail(conn: impl PgExecutor<'_>, run: RunId, bytes: i64) -> Result<Vec<Chunk>> {
    query_as!(
        Chunk,
        "SELECT position, text FROM (
             SELECT *, sum(octet_length(text)) OVER (ORDER BY position DESC) - octet_length(text) AS bytes_after
             FROM logs WHERE run_id = $1
         ) AS chunks WHERE bytes_after < $2 ORDER BY position",
        run.0,
        bytes,
    )
    .fetch_all(conn)
    .await
}

/// How many bytes this attempt has added, counting some for each chunk.
pub async fn size(conn: impl PgExecutor<'_>, attempt: Attempt) -> Result<usize> {
    query!(
        r#"SELECT coalesce(sum(octet_length(text) + 8), 0) AS "bytes!" FROM logs WHERE run_id = $1 AND position >= $2"#,
        attempt.run.0,
        i64::from(attempt.number) << 32,
    )
    .map(|row| row.bytes.unsigned_abs() as usize)
    .fetch_one(conn)
    .await
}

/// Adds to the log, unless another attempt has begun. `offset` counts the bytes that this attempt has added so far,
/// which makes it harmless to add a chunk twice.
pub async fn append(conn: impl PgExecutor<'_>, attempt: Attempt, offset: u32, text: &str) -> Result<()> {
    let position = i64::from(attempt.number) << 32 | i64::from(offset);
    query!(
        "INSERT INTO logs (run_id, position, text) SELECT id, $3, $4 FROM runs WHERE id = $1 AND attempt = $2
         ON CONFLICT (run_id, position) DO NOTHING",
        attempt.run.0,
        attempt.number,
        position,
        storable::text(text),
    )
    .execute(conn)
    .await
    .map(drop)
}
