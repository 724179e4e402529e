//! How a plan's providers get to its apply. The apply links to the worker's cache or to a mirror. A provider that
//! neither can supply, such as one whose registry wants the plan's token, travels in the saved plan.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use anyhow::Context as _;

use super::{Need, link, lock, package_path};
use crate::{
    run::Cause,
    runner::{Error, Runner, Session, Subcommand, bundle, files::resolve_within},
};

/// A provider that a lock file in the run's folder names.
struct Locked {
    entry: lock::Entry,
    /// Where the engine looks for the package.
    path: PathBuf,
}

impl Session<'_> {
    /// The providers that `init` has written into the layer's own lock file.
    pub(in crate::runner) async fn chosen_providers(&self) -> Result<Vec<lock::Entry>, Error> {
        let dir = self.dir.clone();
        let read = self
            .workspace
            .visit(move |run| Ok(bundle::working_dirs_of(&dir).iter().flat_map(|dir| lock::read(run, dir)).collect()));
        Ok(read.await.context("reading the lock file")?)
    }

    /// Those of the layer, and those of the units whose outputs Terragrunt has fetched. This walks the run's whole folder.
    async fn locked_providers(&self) -> Result<Vec<Locked>, Error> {
        let read = self.workspace.visit(|run| {
            let in_dir = |dir: PathBuf| {
                let (entries, installed) = (lock::read(run, &dir), dir.join(".terraform/providers"));
                let locked = move |entry: lock::Entry| Locked {
                    path: package_path(&installed, &entry.source, &entry.version),
                    entry,
                };
                entries.into_iter().map(locked)
            };
            Ok(bundle::working_dirs(run).into_iter().flat_map(in_dir).collect())
        });
        Ok(read.await.context("reading lock files")?)
    }
}

impl Runner {
    /// The folders of the packages that have to be saved with the plan.
    pub(in crate::runner) async fn providers_to_save(&self, session: &Session<'_>) -> Result<Vec<PathBuf>, Error> {
        let mut own = Vec::new();
        for Locked { entry, path } in session.locked_providers().await? {
            if self.shared_copy(session, &entry).await?.is_some() {
                continue;
            }
            let installed = path.clone();
            let target = session.workspace.visit(move |_| fs::read_link(installed)).await;
            let target = target.map(|target| session.workspace.real(&target));
            // With a plugin cache, the package is a link into `HOME`, which is not saved.
            if let Some(target) = target.ok().filter(|target| target.starts_with(session.workspace.home())) {
                let installed = path.clone();
                let copy = session.workspace.visit(move |run| replace_link_by_copy(run, &installed, &target));
                copy.await.with_context(|| format!("saving the provider {}", entry.source))?;
            }
            own.push(path);
        }
        Ok(own)
    }

    /// Links take the place of `init`. The engine checks what they lead to against the plan's lock file.
    pub(in crate::runner) async fn restore_providers(&self, session: &Session<'_>) -> Result<(), Error> {
        let (mut links, mut is_complete) = (Vec::new(), true);
        for Locked { entry, path } in session.locked_providers().await? {
            if path.symlink_metadata().is_err() {
                match self.shared_copy(session, &entry).await? {
                    Some(package) => links.push((package, path)),
                    None => is_complete = false,
                }
            }
        }
        let link_all = session.workspace.visit(move |_| links.iter().try_for_each(|(package, at)| link(package, at)));
        link_all.await.context("linking providers")?;
        if !is_complete {
            let init = session.engine(Subcommand::Init).args(["-backend=false", "-lockfile=readonly"]);
            session.expect_success(init.run_past_hiccups().await?, Cause::Setup)?;
        }
        Ok(())
    }

    /// The package in this worker's cache, or in a mirror of unpacked providers.
    async fn shared_copy(&self, session: &Session<'_>, entry: &lock::Entry) -> Result<Option<PathBuf>, Error> {
        let Some(cache) = &self.providers else {
            let mut mirrored = self.cli_config.paths().map(|it| package_path(&it, &entry.source, &entry.version));
            return Ok(mirrored.find(|package| package.is_dir()));
        };
        let package = cache.obtain(self, session, &Need::exactly(entry)).await?;
        Ok(package.filter(|package| package.is_in(entry)).map(|package| package.path))
    }
}

/// Copies by hard links, since several of Terragrunt's folders may link to the same package.
fn replace_link_by_copy(run: &Path, link: &Path, package: &Path) -> io::Result<()> {
    let package = resolve_within(run, package)?;
    fs::remove_file(link)?;
    for entry in walkdir::WalkDir::new(&package) {
        let entry = entry?;
        let copy = link.join(entry.path().strip_prefix(&package).map_err(io::Error::other)?);
        if entry.file_type().is_dir() { fs::create_dir_all(copy)? } else { fs::hard_link(entry.path(), copy)? }
    }
    Ok(())
}
