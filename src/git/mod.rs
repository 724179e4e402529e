//! Reads git repositories, by running the `git` program. This file lists a commit's files, and finds in them the
//! settings of .terrace.yml, the CODEOWNERS, and the catalog: the list of the commit's layers, each a root module or
//! Terragrunt unit with one state.

mod authorship;
mod blobs;
mod command;
mod export;
mod fetch;
mod history;
mod new_powers;
mod powers;
mod working_tree;

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
    sync::Arc,
};

pub use authorship::CoAuthored;
use blobs::Blobs;
use command::Git;
pub use export::{Exported, LFS_POINTER};
pub use fetch::Remote;
pub use history::Merged;
pub use new_powers::NewPowers;
pub use powers::Fetched;
pub use working_tree::{Affected, WorkingTree};

use crate::{
    common::ids::{Digest, Oid},
    layers::{self, Cache, Catalog, Config, ConfigError, DiscoveryError, Entry, Kind, ServerRules, ToolFile, Tree},
    owners::CodeOwners,
};

/// Trees and catalogs are cached, since the runs of one pull request all ask for the same ones. The weight of an entry
/// is its number of paths, which take some 100 bytes each.
static TREES: Cache<(PathBuf, Oid), Arc<Tree>> = Cache::new(200_000);
static CATALOGS: Cache<(PathBuf, Oid, Digest), Arc<Catalog>> = Cache::new(200_000);

/// The cache weight of a layer, besides the paths of its inputs.
const LAYER_WEIGHT: usize = 20;
/// The least weight of a cache entry. Small trees and catalogs are quick to make again, and at their true weight
/// hundreds of unused ones would pile up.
const LEAST_WEIGHT: usize = 2_000;

/// The longest link that Linux can store.
const MAX_LINK_BYTES: usize = 4095;
/// The limit of `read`. That function is for configuration files, which have lower limits of their own.
const MAX_READ_BYTES: usize = 16 << 20;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A new token may help.
    #[error("git's credentials were refused: {0}")]
    Refused(String),
    /// The repository, a ref or a commit is not on the remote.
    #[error("git did not find what it was to fetch: {0}")]
    NotFound(String),
    #[error("`git {0}` did not finish in time")]
    TimedOut(String),
    #[error("`git {command}` failed: {message}")]
    Failed { command: String, message: String },
    #[error("cannot run git: {0}")]
    Spawn(std::io::Error),
    #[error(transparent)]
    Io(#[from] std::io::Error),
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// One of the server's bare repositories, or a user's checkout.
#[derive(Clone, Debug)]
pub struct Repository(Arc<Git>);

impl Repository {
    /// Does not touch the disk. The first `fetch` creates the repository.
    pub fn open_bare(path: impl AsRef<Path>) -> Self {
        Self(Arc::new(Git::bare(path.as_ref())))
    }

    pub fn path(&self) -> &Path {
        &self.0.dir
    }

    /// The files of a commit or a tree.
    pub async fn tree(&self, treeish: &Oid) -> Result<Arc<Tree>> {
        let key = (self.0.dir.clone(), treeish.clone());
        if let Some(tree) = TREES.get(&key) {
            return Ok(tree);
        }
        let listing = self.0.run(&["ls-tree", "-r", "-z", "--full-tree", "--end-of-options", treeish]).await?;
        let tree = Arc::new(self.with_blobs(move |blobs| read_listing(&listing, blobs)).await??);
        TREES.put(key, tree.clone(), tree.iter().len().max(LEAST_WEIGHT));
        Ok(tree)
    }

    /// The content of a file, if there is one. Links are followed within the tree.
    pub async fn read(&self, treeish: &Oid, path: &str) -> Result<Option<Vec<u8>>> {
        let Some(entry) = self.tree(treeish).await?.file(path).cloned() else { return Ok(None) };
        Ok(Some(self.with_blobs(move |blobs| blobs.read(&entry.oid, MAX_READ_BYTES)).await??))
    }

    /// `.terrace.yml`, or the defaults if there is none, with the files of other tools.
    pub async fn config(&self, treeish: &Oid) -> Result<Result<Config, ConfigError>> {
        let tool_files = self.tool_files(treeish).await?;
        let config = match self.read(treeish, Config::PATH).await? {
            Some(bytes) => Config::parse(&bytes),
            None if self.tree(treeish).await?.get(Config::PATH).is_some() => {
                Err(ConfigError { line: 1, message: "it is a link that leads to no file of the repository".into() })
            }
            None => Ok(Config::default()),
        };
        Ok(config.map(|config| config.with_tool_files(tool_files)))
    }

    /// The files of Atlantis, Digger and Terrateam.
    pub async fn tool_files(&self, treeish: &Oid) -> Result<Vec<ToolFile>> {
        let mut files = Vec::<ToolFile>::new();
        for (tool, path) in ToolFile::PATHS {
            if files.iter().all(|file| file.tool != tool) {
                files.extend(self.read(treeish, path).await?.map(|bytes| ToolFile::parse(tool, path, &bytes)));
            }
        }
        Ok(files)
    }

    /// The CODEOWNERS file that GitHub would use, and its path.
    pub async fn code_owners(&self, treeish: &Oid) -> Result<Option<(&'static str, CodeOwners)>> {
        for path in CodeOwners::LOCATIONS {
            if let Some(bytes) = self.read(treeish, path).await? {
                return Ok(Some((path, CodeOwners::parse(&bytes))));
            }
        }
        Ok(None)
    }

    /// The layers of a commit or a tree. The outer error is git's, and may be temporary. The inner error is a fault in
    /// the code or the rules, to be shown to their author.
    pub async fn catalog(
        &self,
        treeish: &Oid,
        config: &Config,
        platform_rules: &ServerRules,
    ) -> Result<Result<Arc<Catalog>, DiscoveryError>> {
        let key = (self.0.dir.clone(), treeish.clone(), Digest::of([format!("{config:?}{platform_rules:?}")]));
        if let Some(catalog) = CATALOGS.get(&key) {
            return Ok(Ok(catalog));
        }
        let catalog = self.discover(self.tree(treeish).await?, config, platform_rules).await?.map(Arc::new);
        if let Ok(catalog) = &catalog {
            let paths: usize = catalog.layers().iter().map(|layer| layer.inputs.paths().len() + LAYER_WEIGHT).sum();
            CATALOGS.put(key, catalog.clone(), paths.max(LEAST_WEIGHT));
        }
        Ok(catalog)
    }

    async fn discover(
        &self,
        tree: Arc<Tree>,
        config: &Config,
        rules: &ServerRules,
    ) -> Result<Result<Catalog, DiscoveryError>> {
        let (config, rules) = (config.clone(), rules.clone());
        let found = self.with_blobs(move |blobs| {
            layers::discover(&tree, &config, &rules, &mut |oid| blobs.read(oid, layers::MAX_FILE_BYTES + 1))
        });
        match found.await? {
            Err(DiscoveryError::Read { error, .. }) => Err(error.into()),
            found => Ok(found),
        }
    }

    /// Runs `work` on a thread that may block, with a reader of this repository's blobs.
    async fn with_blobs<T: Send + 'static>(&self, work: impl FnOnce(&mut Blobs) -> T + Send + 'static) -> Result<T> {
        let mut blobs = Blobs::new(self.0.clone());
        Ok(tokio::task::spawn_blocking(move || work(&mut blobs)).await.map_err(std::io::Error::other)?)
    }
}

/// Parses the output of `git ls-tree`, and reads the target of each symbolic link.
fn read_listing(listing: &[u8], blobs: &mut Blobs) -> std::io::Result<Tree> {
    let mut links: HashMap<Oid, Arc<str>> = HashMap::new();
    let listing = String::from_utf8_lossy(listing);
    let lines = listing.split('\0').filter_map(|line| {
        let (about, path) = line.split_once('\t')?;
        Some((about.split(' ').next()?, Oid::new(about.rsplit(' ').next()?), path))
    });
    lines
        .map(|(mode, oid, path)| {
            let kind = match mode {
                "100755" => Kind::Executable,
                "160000" => Kind::Submodule,
                "120000" => Kind::Link(match links.get(&oid) {
                    Some(target) => target.clone(),
                    None => {
                        let target = String::from_utf8_lossy(&blobs.read(&oid, MAX_LINK_BYTES)?).into();
                        links.entry(oid.clone()).or_insert(target).clone()
                    }
                }),
                _ => Kind::File,
            };
            Ok((path, Entry { kind, oid }))
        })
        .collect()
}
