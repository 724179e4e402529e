//! Reads past runs, applies and the audit trail, newest first, for the dashboard and the API.
//!
//! A page starts below a position in an index, never at an offset, so the last page costs as little as the first.

mod applies;
mod audit;
pub mod choices;
mod labels;
mod runs;

use chrono::{DateTime, Utc};
use sqlx::{PgPool, PgTransaction, Result, query};

pub use self::{applies::*, audit::*, labels::*, runs::*};

/// One page of a list: at most `limit` items, whose positions are below `before`.
#[derive(Clone, Copy, Debug)]
pub struct Window {
    pub before: i64,
    pub limit: i64,
}

impl Window {
    pub fn newest(limit: i64) -> Self {
        Self { before: i64::MAX, limit }
    }
}

/// The times from `start` up to, and without, `end`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Period {
    pub start: Option<DateTime<Utc>>,
    pub end: Option<DateTime<Utc>>,
}

/// Has PostgreSQL plan each query of the transaction for the actual arguments. The planner then drops the filters that
/// are not set, and picks the index of the rarest filter that is. A generic plan could use none of those indexes.
async fn begin_with_custom_plans(db: &PgPool) -> Result<PgTransaction<'static>> {
    let mut tx = db.begin().await?;
    query!("SET LOCAL plan_cache_mode = force_custom_plan").execute(&mut *tx).await?;
    Ok(tx)
}
