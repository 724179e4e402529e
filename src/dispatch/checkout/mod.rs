//! Puts the files that a run needs into its folder, with the content of submodules and of Git LFS.

mod address;

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use tokio::fs;
use tracing::info;

use super::{Dispatcher, mirrors::Origin};
use crate::{
    common::ids::{Oid, Repo},
    github::LfsPointer,
    server::outage::is_outage,
};

const MOST_SUBMODULES: usize = 100;
const MOST_LFS_BYTES: u64 = 256 << 20;

/// Exports files for one run, and counts its submodules and LFS bytes against the limits.
pub struct Checkout<'a> {
    dispatcher: &'a Dispatcher,
    repo: &'a Repo,
    submodules: usize,
    lfs_bytes: u64,
}

impl<'a> Checkout<'a> {
    pub fn new(dispatcher: &'a Dispatcher, repo: &'a Repo) -> Self {
        Self { dispatcher, repo, submodules: 0, lfs_bytes: 0 }
    }

    /// A submodule or LFS file that cannot be had is an error if it is `needed`, and else is left out: an empty
    /// folder or a pointer never stands in for its content.
    pub async fn export(&mut self, treeish: &Oid, paths: &[String], dest: &Path, needed: Needed<'_>) -> Result<()> {
        let git = self.dispatcher.server.git(self.repo.id);
        let origin = Origin { full_name: self.repo.full_name.clone(), reader: self.repo.clone(), git };
        self.export_from(&origin, treeish, paths, dest, needed).await
    }

    async fn export_from(
        &mut self,
        origin: &Origin,
        treeish: &Oid,
        paths: &[String],
        dest: &Path,
        needed: Needed<'_>,
    ) -> Result<()> {
        let exported = origin.git.export(&*origin.git.tree(treeish).await?, paths, dest).await?;
        let left_out = |path: &str, result: Result<()>| match result {
            Ok(()) => Ok(false),
            Err(error) if needed(path) || is_outage(&error) => Err(error),
            Err(error) => {
                info!("left out of the run, whose layer does not read it: {error:#}");
                Ok(true)
            }
        };
        for path in &exported.lfs_pointers {
            let file = dest.join(path);
            let result = self.large_file(origin, &file).await;
            if left_out(path, result.with_context(|| format!("cannot fetch the Git LFS file `{path}`")))? {
                fs::remove_file(file).await?;
            }
        }
        for (path, commit) in &exported.submodules {
            let folder = dest.join(path);
            let result = Box::pin(self.submodule(origin, treeish, path, commit, &folder)).await;
            if left_out(path, result.with_context(|| format!("cannot fetch the submodule `{path}`")))? {
                fs::remove_dir_all(folder).await?;
            }
        }
        Ok(())
    }

    async fn large_file(&mut self, origin: &Origin, file: &Path) -> Result<()> {
        let pointer = LfsPointer::parse(&fs::read_to_string(file).await?).context("its pointer is malformed")?;
        ensure!(
            pointer.size <= MOST_LFS_BYTES - self.lfs_bytes,
            "a run may have {} MiB from Git LFS at most",
            MOST_LFS_BYTES >> 20
        );
        self.lfs_bytes += pointer.size;
        let content =
            self.dispatcher.server.github().await.lfs_object(&origin.full_name, &origin.reader, &pointer).await?;
        ensure!(pointer.matches(&content), "what GitHub sent is not what its pointer names");
        Ok(fs::write(file, content).await?)
    }

    async fn submodule(&mut self, parent: &Origin, treeish: &Oid, path: &str, commit: &Oid, dest: &Path) -> Result<()> {
        self.submodules += 1;
        ensure!(self.submodules <= MOST_SUBMODULES, "a run may have {MOST_SUBMODULES} submodules at most");
        let url = parent.git.submodule_url(treeish, path).await?.context(".gitmodules has no `url` for it")?;
        let github = self.dispatcher.server.settings.github.urls.web();
        let Some(name) = address::repository(&url, &github.parse()?, &parent.full_name) else {
            bail!("its `url` in .gitmodules is not a repository on {github}, and Terrace fetches from nowhere else");
        };
        let mirrors = &self.dispatcher.mirrors;
        ensure!(mirrors.allows(self.repo, &name), "`module_repos` in the server's TERRACE_CONFIG does not list {name}");
        let origin = mirrors.holding(self.repo, &name, commit).await;
        let origin =
            origin.with_context(|| format!("the App must be installed on {name}, and {commit} be pushed there"))?;
        let tree = origin.git.tree(commit).await?;
        let paths: Vec<_> = tree.iter().map(|(path, _)| path.to_string()).collect();
        self.export_from(&origin, commit, &paths, dest, &|_| true).await
    }
}

/// Tells whether the run cannot do without the file or submodule at this path.
pub type Needed<'a> = &'a (dyn Fn(&str) -> bool + Sync);
