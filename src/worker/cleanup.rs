//! Deletes old data, so that the database does not grow for ever.

use std::time::Duration;

use anyhow::Result;
use tracing::debug;

use crate::{
    server::{Server, backups, resource_index},
    store,
};

pub const EVERY: Duration = Duration::from_secs(3600);

/// The `Cleanup` task: deletes the rows and the state backups that are past their retention period. It runs when a
/// worker starts, so it also has the backups read that resource search lacks.
pub async fn database(server: &Server) -> Result<()> {
    resource_index::schedule_where_behind(&server.db).await?;
    let rows = store::retention::apply(&server.db).await?;
    debug!(rows, "the database has forgotten what was past its retention");
    backups::expire(&server.db).await
}
