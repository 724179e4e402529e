//! Bare copies of the GitHub repositories that modules and submodules come from. Terrace fetches these mirrors itself,
//! so that runs need no token.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Result;
use serde_bytes::ByteBuf;

use crate::{
    common::{
        ids::{Digest, Oid, Repo},
        slots::Slots,
    },
    git, github,
    pools::archive,
    server::{Server, code},
};

/// Where a mirror keeps the commit of the remote's `HEAD`.
const DEFAULT_TIP: &str = "refs/terrace/default/tip";
/// How long the answer to "is the App installed on this repository" is cached.
const LOOK_UP_EVERY: Duration = Duration::from_secs(60);

pub struct Mirrors {
    server: Arc<Server>,
    folder: PathBuf,
    status: Slots<PathBuf, tokio::sync::Mutex<MirrorStatus>>,
}

/// What this process has learnt about one mirror. The lock around it makes runs that need the mirror take turns.
#[derive(Default)]
struct MirrorStatus {
    /// When GitHub was last asked, and the repository if the App is installed on it.
    installed: Option<(Instant, Option<Repo>)>,
    /// When the last fetch of all branches and tags began.
    refreshed: Option<Instant>,
}

/// A mirrored repository. `reader` is the repository whose token fetches it: the repository itself, or for a public
/// repository without the App, the one that uses it.
pub struct Origin {
    pub full_name: String,
    pub reader: Repo,
    pub git: git::Repository,
}

impl Mirrors {
    pub fn new(server: &Arc<Server>) -> Self {
        Self { folder: server.settings.data_dir().join("mirrors"), server: server.clone(), status: Slots::default() }
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// Whether the runs of the repository `user` may read the repository `full_name`. That name comes from code that
    /// nobody has reviewed.
    pub fn allows(&self, user: &Repo, full_name: &str) -> bool {
        let is_name = |part: &str| {
            !matches!(part, "" | "." | "..") && part.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
        };
        full_name.split_once('/').is_some_and(|(owner, name)| is_name(owner) && is_name(name))
            && (user.names().any(|own| own.eq_ignore_ascii_case(full_name))
                || self.server.platform.module_repos.matches(full_name))
    }

    /// The path of a mirror whose branches and tags were fetched after `since`. None if the App is not installed on the
    /// repository, in which case a run can still fetch a public repository by itself.
    pub async fn current(&self, full_name: &str, since: Instant) -> Result<Option<PathBuf>> {
        let (git, status) = self.open(full_name);
        let mut status = status.lock().await;
        let Some(reader) = self.installed(full_name, &mut status).await? else { return Ok(None) };
        let origin = Origin { full_name: reader.full_name.clone(), reader, git };
        if status.refreshed < Some(since) {
            let began = Instant::now();
            let head = format!("HEAD:{DEFAULT_TIP}");
            self.fetch(&origin, &["refs/heads/*:refs/heads/*", "refs/tags/*:refs/tags/*", &head]).await?;
            point_head(&origin.git).await?;
            status.refreshed = Some(began);
        }
        Ok(Some(origin.git.path().to_owned()))
    }

    /// An archive of a mirror, which no fetch alters meanwhile.
    pub async fn pack(&self, full_name: &str) -> Result<ByteBuf> {
        let (git, status) = self.open(full_name);
        let _turn = status.lock().await;
        archive::pack(git.path()).await
    }

    /// A mirror that has this commit, for a submodule of the repository `user`.
    pub async fn holding(&self, user: &Repo, full_name: &str, commit: &Oid) -> Result<Origin> {
        let (git, status) = self.open(full_name);
        let mut status = status.lock().await;
        let reader = self.installed(full_name, &mut status).await?.unwrap_or_else(|| user.clone());
        let origin = Origin { full_name: full_name.to_owned(), reader, git };
        if !origin.git.has(commit).await {
            self.fetch(&origin, &[&format!("{commit}:refs/terrace/submodules/{commit}")]).await?;
        }
        Ok(origin)
    }

    fn open(&self, full_name: &str) -> (git::Repository, Arc<tokio::sync::Mutex<MirrorStatus>>) {
        let path = self.folder.join(&Digest::of([full_name.to_ascii_lowercase()])[..32]);
        let git = git::Repository::open_bare(&path);
        code::mark_used(&git);
        (git, self.status.get(path))
    }

    async fn installed(&self, full_name: &str, status: &mut MirrorStatus) -> Result<Option<Repo>> {
        if let Some((at, repo)) = &status.installed
            && at.elapsed() < LOOK_UP_EVERY
        {
            return Ok(repo.clone());
        }
        let repo = github::found(self.server.github().await.repository(full_name).await)?;
        status.installed = Some((Instant::now(), repo.clone()));
        Ok(repo)
    }

    async fn fetch(&self, Origin { full_name, reader, git }: &Origin, refspecs: &[&str]) -> Result<()> {
        self.server.fetch_into(git, full_name, reader, refspecs).await
    }
}

/// A module source without a `ref` means the default branch, which a clone learns from the mirror's `HEAD`.
async fn point_head(git: &git::Repository) -> Result<()> {
    let (defaults, branches) = tokio::try_join!(git.refs("refs/terrace/default/"), git.refs("refs/heads/"))?;
    if let Some((branch, _)) = branches.iter().find(|(_, tip)| defaults.values().any(|default| default == *tip)) {
        // Written under another name and then renamed, since runs may be reading the mirror.
        let next = git.path().join("HEAD.next");
        tokio::fs::write(&next, format!("ref: refs/heads/{branch}\n")).await?;
        tokio::fs::rename(next, git.path().join("HEAD")).await?;
    }
    Ok(())
}
