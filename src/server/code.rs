//! Loads the code that a plan or apply works on. A [`Source`] names the commits: a base, a commit to merge into it, and
//! the commit whose .terrace.yml counts. This file merges them, and finds the layers (root modules, each with one
//! state) in the result. The work is cached, because deciding what to run and each of the runs need the same result.

use std::{
    collections::BTreeSet,
    fs::File,
    path::PathBuf,
    sync::Arc,
    time::{Duration, Instant, SystemTime},
};

use futures_util::future::join_all;
use tokio::sync::Mutex;

use crate::{
    common::ids::{Oid, Repo},
    git::{self, Merged},
    layers::{Cache, Catalog, ConfigError, DiscoveryError, Tree},
    run::Source,
    server::Server,
    settings::Platform,
};

/// The merge of each source. Settings, trees and catalogs, which are large, have caches of their own in `git`.
static PREPARED: Cache<(PathBuf, Source), Arc<Mutex<Option<Prepared>>>> = Cache::new(1024);
/// No ref points to a merged tree, so git's garbage collection may delete the tree. After this long the merge is made
/// again.
const MERGE_LIFETIME: Duration = Duration::from_secs(3600);

/// The merged files of a source, and the layers in them.
#[derive(Debug)]
pub struct Code {
    pub tree_id: Oid,
    pub tree: Arc<Tree>,
    pub catalog: Arc<Catalog>,
}

#[derive(Debug, thiserror::Error)]
pub enum CodeError {
    #[error("the change conflicts with its base in {}", .0.join(", "))]
    Conflict(Vec<String>),
    #[error(transparent)]
    Config(ConfigError),
    #[error(transparent)]
    Discovery(DiscoveryError),
    /// Git or GitHub failed. The code is not at fault.
    #[error("{0:#}")]
    Unavailable(anyhow::Error),
}

impl From<git::Error> for CodeError {
    fn from(error: git::Error) -> Self {
        match error {
            git::Error::TooManyFiles => Self::Discovery(DiscoveryError::TooLarge(git::LISTING_LIMIT)),
            error => Self::Unavailable(error.into()),
        }
    }
}

/// The result of a source's merge, with the time at which it was made.
#[derive(Clone)]
struct Prepared {
    at: Instant,
    merged: Merged,
}

/// Loads a source's code. Fetches the commits only if this worker lacks them.
pub async fn load(server: &Server, repo: &Repo, source: &Source) -> Result<Arc<Code>, CodeError> {
    load_under(&server.platform, server, repo, source).await
}

/// Like `load`, under the rules of `platform`, which may be another process's.
pub async fn load_under(
    platform: &Platform,
    server: &Server,
    repo: &Repo,
    source: &Source,
) -> Result<Arc<Code>, CodeError> {
    let git = server.git(repo.id);
    let key = (git.path().to_owned(), source.clone());
    let slot = PREPARED.get(&key).unwrap_or_else(|| {
        let slot = Arc::default();
        PREPARED.put(key, Arc::clone(&slot), 1);
        slot
    });
    // The lock is held to the end, so that concurrent callers wait for the first caller's results and reuse them.
    let mut slot = slot.lock().await;
    let Prepared { merged, .. } = match slot.clone() {
        Some(known) if known.at.elapsed() < MERGE_LIFETIME && git.path().exists() => known,
        _ => slot.insert(prepare(server, repo, source).await?).clone(),
    };
    let tree_id = match merged {
        Merged::Tree(id) => id,
        Merged::Conflict(paths) => return Err(CodeError::Conflict(paths)),
    };
    let config = git.config(&source.rules).await?.map_err(CodeError::Config)?;
    let rules = platform.rules_for(repo);
    let catalog = git.catalog(&tree_id, &config, &rules).await?.map_err(CodeError::Discovery)?;
    Ok(Arc::new(Code { tree: git.tree(&tree_id).await?, tree_id, catalog }))
}

async fn prepare(server: &Server, repo: &Repo, source: &Source) -> Result<Prepared, CodeError> {
    fetch_missing(server, repo, source).await.map_err(CodeError::Unavailable)?;
    // A commit merged with itself gives its own tree.
    let merged = server.git(repo.id).merge(&source.base, source.commit()).await?;
    Ok(Prepared { at: Instant::now(), merged })
}

/// Fetches those of the source's commits that this worker lacks.
pub async fn fetch_missing(server: &Server, repo: &Repo, source: &Source) -> anyhow::Result<()> {
    let git = server.git(repo.id);
    mark_used(&git);
    let commits = BTreeSet::from([&source.base, source.commit(), &source.rules]);
    if git.has_all(&commits).await {
        return Ok(());
    }
    let present = join_all(commits.iter().map(|commit| git.has(commit))).await;
    let missing: Vec<_> = commits.iter().zip(present).filter(|(_, here)| !here).map(|(id, _)| id.to_string()).collect();
    if !missing.is_empty() {
        server.fetch(repo, &missing).await?;
    }
    Ok(())
}

/// Whether this process has loaded the source lately, and so has its commits.
pub fn was_loaded(server: &Server, repo: &Repo, source: &Source) -> bool {
    let path = server.git(repo.id).path().to_owned();
    let is_filled = |slot: Arc<Mutex<Option<Prepared>>>| slot.try_lock().is_ok_and(|slot| slot.is_some());
    path.exists() && PREPARED.get(&(path, source.clone())).is_some_and(is_filled)
}

/// Keeps a cached repository from being removed as unused.
pub fn mark_used(git: &git::Repository) {
    let _ = File::open(git.path()).and_then(|folder| folder.set_modified(SystemTime::now()));
}
