//! Keeps backups of Terraform states. Each backup is compressed, encrypted and written to the database first. If the
//! server's `state_backups` setting names a bucket or a folder, a queued task then moves the backup there, so an outage
//! of that store loses nothing.

use anyhow::{Context, Result, bail};
use object_store::{
    ObjectStore, ObjectStoreExt,
    aws::{AmazonS3Builder, Checksum},
    local::LocalFileSystem,
    path::Path,
};
use sqlx::{PgConnection, PgPool};
use tokio::task::spawn_blocking;
use url::Url;

use crate::{
    common::{
        ids::{RepoId, RunId},
        secrets::{Keyring, OpenError},
    },
    server::Server,
    store::{
        backups::{self, Backup, NewBackup, Which},
        tasks::{self, Task},
    },
};

/// Backups are kept for 30 days, or 365 if the backend refused the state. Each state's newest ten never expire.
const EXPIRED: Which = Which::Expired { days: 30, errored_days: 365, newest: 10 };

/// Compresses and encrypts a state. `errored` says that the backend refused the state, so the backup is its only copy.
pub fn seal(keyring: &Keyring, repo: RepoId, run: RunId, state: &[u8], errored: bool) -> Result<NewBackup> {
    let sealed = keyring.seal(&encryption_context(repo, run), &zstd::encode_all(state, 0)?);
    Ok(NewBackup { size: state.len(), errored, header: keyring.current_prefix().to_vec(), sealed })
}

/// Stores a run's backup in the database, has resource search read it, and queues its move to `state_backups`. A run's
/// second backup is ignored.
pub async fn save(
    server: &Server,
    tx: &mut PgConnection,
    repo: RepoId,
    run: RunId,
    backup: &NewBackup,
) -> sqlx::Result<()> {
    let Some(id) = backups::insert(&mut *tx, run, backup).await? else { return Ok(()) };
    if server.platform.state_backups.is_some() {
        tasks::schedule(&mut *tx, Task::MoveBackup(id)).await?;
    }
    tasks::schedule(tx, Task::IndexResources(repo)).await
}

/// The state in a backup, as the engine wrote it.
pub async fn read(db: &PgPool, keyring: &Keyring, backup: &Backup) -> Result<Vec<u8>> {
    let (compressed, _) = fetch_and_decrypt(db, keyring, backup).await?;
    Ok(spawn_blocking(move || zstd::decode_all(&*compressed)).await??)
}

/// Moves a backup from the database to `state_backups`, unless it was moved or deleted meanwhile.
pub async fn move_to_store(server: &Server, id: i64) -> Result<()> {
    let found = backups::list(&server.db, Which::Id(id)).await?.pop().filter(|backup| backup.location.is_none());
    let (Some(backup), Some(store)) = (found, &server.platform.state_backups) else { return Ok(()) };
    let location =
        format!("{}/{}/{}.tfstate.sealed", store.as_str().trim_end_matches('/'), backup.repo_id, backup.run_id);
    let (compressed, _) = fetch_and_decrypt(&server.db, &server.keyring, &backup).await?;
    encrypt_and_write(&server.db, &server.keyring, &backup, &compressed, Some(&location)).await
}

/// Encrypts a backup with the newest key, and leaves it where it is.
pub async fn reseal(db: &PgPool, keyring: &Keyring, backup: &Backup) -> Result<()> {
    let (compressed, location) = fetch_and_decrypt(db, keyring, backup).await?;
    encrypt_and_write(db, keyring, backup, &compressed, location.as_deref()).await
}

/// Whether an error means that the backup is lost for good: no key opens it, or its file is gone.
pub fn is_unreadable(error: &anyhow::Error) -> bool {
    error.is::<OpenError>() || matches!(error.downcast_ref(), Some(object_store::Error::NotFound { .. }))
}

/// Deletes the expired backups, each from its store and then from the database.
pub async fn expire(db: &PgPool) -> Result<()> {
    for backup in backups::list(db, EXPIRED).await? {
        match delete_from_store(&backup).await {
            Ok(()) => backups::delete(db, backup.id).await?,
            // A bucket for backups often forbids deleting. The other expired backups are deleted all the same.
            Err(error) => tracing::warn!("an expired state backup stays: {error:#}"),
        }
    }
    Ok(())
}

async fn delete_from_store(backup: &Backup) -> Result<()> {
    let Some(location) = &backup.location else { return Ok(()) };
    let (store, path) = connect(location)?;
    match store.delete(&path).await {
        Ok(()) | Err(object_store::Error::NotFound { .. }) => Ok(()),
        Err(error) => Err(error).with_context(|| format!("cannot delete {location}")),
    }
}

/// Returns a backup's compressed state, and the URL that it was read from. A backup in the database has no URL.
async fn fetch_and_decrypt(db: &PgPool, keyring: &Keyring, backup: &Backup) -> Result<(Vec<u8>, Option<String>)> {
    let (sealed, location) = backups::content(db, backup.id).await?;
    let sealed = match &location {
        None => sealed.unwrap_or_default(),
        Some(location) => {
            let (store, path) = connect(location)?;
            let get = async { store.get(&path).await?.bytes().await };
            get.await.with_context(|| format!("cannot read {location}"))?.into()
        }
    };
    let compressed = keyring.open(&encryption_context(backup.repo_id, backup.run_id), &sealed);
    Ok((compressed.with_context(|| format!("cannot read the state backup of {}", backup.layer))?, location))
}

/// Encrypts a compressed state with the newest key, and writes it to `location`, or without one to the database.
async fn encrypt_and_write(
    db: &PgPool,
    keyring: &Keyring,
    backup: &Backup,
    compressed: &[u8],
    location: Option<&str>,
) -> Result<()> {
    let sealed = keyring.seal(&encryption_context(backup.repo_id, backup.run_id), compressed);
    let Some(location) = location else {
        return Ok(backups::replace(db, backup.id, keyring.current_prefix(), &sealed).await?);
    };
    let (store, path) = connect(location)?;
    store.put(&path, sealed.into()).await.with_context(|| format!("cannot write {location}"))?;
    Ok(backups::moved(db, backup.id, keyring.current_prefix(), location).await?)
}

/// The store that holds `location`, and the path within that store.
///
/// S3 takes its credentials, region and endpoint from the usual `AWS_` variables.
fn connect(location: &str) -> Result<(Box<dyn ObjectStore>, Path)> {
    let url = Url::parse(location)?;
    let store: Box<dyn ObjectStore> = match url.scheme() {
        "file" => Box::new(LocalFileSystem::new().with_fsync(true)),
        // A bucket with Object Lock refuses an upload that carries no checksum.
        "s3" => {
            Box::new(AmazonS3Builder::from_env().with_url(location).with_checksum_algorithm(Checksum::SHA256).build()?)
        }
        _ => bail!("{location} is neither file:// nor s3://"),
    };
    Ok((store, Path::from_url_path(url.path())?))
}

/// Ties the ciphertext to its repository and run, so that one backup cannot be passed off as another.
fn encryption_context(repo: RepoId, run: RunId) -> String {
    format!("backup {repo} {run}")
}
