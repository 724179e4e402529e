//! The `IndexResources` task, which brings resource search up to a repository's newest state backups. It goes by which
//! backups are stored, and not by which have just arrived, so it also reads those of an earlier version.

use anyhow::{Context as _, Result};
use sqlx::PgPool;
use tokio::task::spawn_blocking;
use tracing::warn;

use super::{Server, backups};
use crate::{
    common::ids::RepoId,
    resources::{self, Apply, Planned, Resource, UnreadableState},
    store::{
        self,
        backups::Which,
        resource_index::{self, Behind, EndedApply, Version},
        tasks::{self, Task},
    },
};

/// How many of a state's newest backups are read. The older ones only help to tell which change touched a resource, and
/// those beyond this number are recent enough for their plans' texts to tell it.
const MOST_BACKUPS: usize = 10;

/// Schedules the task for each repository that has backups to read. That starts the index after an upgrade, and tries
/// again the backups that could not be read.
pub async fn schedule_where_behind(db: &PgPool) -> sqlx::Result<()> {
    for repo in resource_index::repos_behind(db).await? {
        tasks::schedule(db, Task::IndexResources(repo)).await?;
    }
    Ok(())
}

pub async fn update(server: &Server, repo: RepoId) -> Result<()> {
    // A state that fails holds up no other.
    let mut result = Ok(());
    for state in resource_index::states_behind(&server.db, repo).await? {
        result = result.and(update_state(server, repo, &state).await);
    }
    result.context("resource search is behind the state backups")
}

/// Stores only the newest backup's resources, so a search never sees an older state on the way.
async fn update_state(server: &Server, repo: RepoId, state: &Behind) -> Result<()> {
    let (db, key) = (&server.db, &state.state_key);
    let backups = read_backups(server, state).await?;
    let Some(&(newest, _)) = backups.first() else { return Ok(()) };

    let mut after = state.indexed;
    let mut entries = match state.indexed {
        Some(_) => Some(resource_index::load(db, repo, key).await?),
        None => None,
    };
    for (version, resources) in backups.into_iter().rev() {
        let mut applies = Vec::new();
        for EndedApply { touch, progress, plan } in resource_index::applies(db, repo, key, after, version.seq).await? {
            let (text, counts) = resource_index::plan(db, plan).await?;
            applies.push(Apply {
                touch,
                progress,
                planned: spawn_blocking(move || Planned::read(&text, counts)).await?,
            });
        }
        entries = Some(resources::with_last_touches(resources, entries.as_deref(), &applies));
        after = Some(version.seq);
    }
    Ok(resource_index::replace(db, repo, key, newest, &entries.unwrap_or_default()).await?)
}

/// The resources of each backup that can be read, newest first. Fails if the newest may be readable on another try.
async fn read_backups(server: &Server, state: &Behind) -> Result<Vec<(Version, Vec<Resource>)>> {
    let mut read = Vec::new();
    for (&id, &seq) in state.backups.iter().zip(&state.seqs).take(MOST_BACKUPS) {
        let Some(backup) = store::backups::list(&server.db, Which::Id(id)).await?.pop() else { continue };
        let resources = async {
            let (json, key) =
                (backups::read(&server.db, &server.keyring, &backup).await?, server.fingerprint_key.clone());
            anyhow::Ok(spawn_blocking(move || resources::read_state(&json, &key)).await??)
        };
        match resources.await {
            Ok(resources) => read.push((Version { seq, taken_at: backup.taken_at }, resources)),
            Err(error) if backups::is_unreadable(&error) || error.is::<UnreadableState>() => {
                warn!(run.id = %backup.run_id, "resource search leaves out a backup of {}: {error:#}", backup.layer);
            }
            Err(error) if read.is_empty() || error.is::<sqlx::Error>() => return Err(error),
            // The store is away, or no longer lets Terrace in. What is live must not wait for its history.
            Err(error) => {
                warn!(run.id = %backup.run_id, "resource search leaves out older backups of {}: {error:#}", backup.layer);
                break;
            }
        }
    }
    Ok(read)
}
