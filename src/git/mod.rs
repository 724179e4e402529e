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
pub use powers::{Blob, Fetched};
use tokio::sync::Semaphore;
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
/// Parsed settings, by the entries of the files that they come from. The capacity is in `Config::size`.
static CONFIGS: Cache<Vec<Option<Oid>>, Result<Arc<Config>, ConfigError>> = Cache::new(4 << 20);

/// Discovery is the step that takes most memory, so only a few repositories go through it at once.
static DISCOVERIES: Semaphore = Semaphore::const_new(4);

/// The cache weight of a layer, besides the paths of its inputs.
const LAYER_WEIGHT: usize = 20;
/// The least weight of a cache entry. Small trees and catalogs are quick to make again, and at their true weight
/// hundreds of unused ones would pile up.
const LEAST_WEIGHT: usize = 2_000;

/// The longest link that Linux can store.
const MAX_LINK_BYTES: usize = 4095;
/// A tree can name the same folder many times over, so a few kilobytes can stand for billions of files.
const MAX_LISTING_BYTES: usize = 48 << 20;
pub const LISTING_LIMIT: &str = "48 MB for the list of its files and folders, which is some 400,000 of them";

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
    #[error("the repository is over the limit of {LISTING_LIMIT}")]
    TooManyFiles,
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
        // Folders are listed too, so that empty ones count against the limit.
        let args = ["ls-tree", "-r", "-t", "-z", "--full-tree", "--end-of-options", treeish];
        let listing = self.0.run_within(&args, MAX_LISTING_BYTES).await?.ok_or(Error::TooManyFiles)?;
        let tree = Arc::new(self.with_blobs(move |blobs| read_listing(&listing, blobs)).await??);
        TREES.put(key, tree.clone(), tree.iter().len().max(LEAST_WEIGHT));
        Ok(tree)
    }

    /// The content of a file, if there is one. Links are followed within the tree. A file of more than
    /// `MAX_FILE_BYTES` is cut off one byte after that, and the caller has to refuse it.
    pub async fn read(&self, treeish: &Oid, path: &str) -> Result<Option<Vec<u8>>> {
        let Some(entry) = self.tree(treeish).await?.file(path).cloned() else { return Ok(None) };
        Ok(Some(self.with_blobs(move |blobs| blobs.read(&entry.oid, layers::MAX_FILE_BYTES + 1)).await??))
    }

    /// `.terrace.yml`, or the defaults if there is none, with the files of other tools.
    pub async fn config(&self, treeish: &Oid) -> Result<Result<Arc<Config>, ConfigError>> {
        let tree = self.tree(treeish).await?;
        if tree.get(Config::PATH).is_some() && tree.file(Config::PATH).is_none() {
            return Ok(Err(ConfigError {
                line: 1,
                message: "it is a link that leads to no file of the repository".into(),
            }));
        }
        let key = Config::paths().map(|path| tree.file(path).map(|entry| entry.oid.clone())).collect();
        if let Some(config) = CONFIGS.get(&key) {
            return Ok(config);
        }
        let (tool_files, bytes) = (self.tool_files(treeish).await?, self.read(treeish, Config::PATH).await?);
        let parse = move || Ok(Arc::new(Config::parse(&bytes.unwrap_or_default())?.with_tool_files(tool_files)));
        let config: Result<_, ConfigError> = tokio::task::spawn_blocking(parse).await.map_err(std::io::Error::other)?;
        CONFIGS.put(key, config.clone(), config.as_ref().map_or(0, |config| config.size()) + 1_000);
        Ok(config)
    }

    /// The id of the empty file, which this also stores.
    pub async fn empty_blob(&self) -> Result<Oid> {
        Ok(Oid::new(String::from_utf8_lossy(&self.0.run(&["hash-object", "-w", "--stdin"]).await?).trim()))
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

    /// Like `catalog`, for files that need be no commit's. Nothing is cached.
    pub async fn discover(
        &self,
        tree: Arc<Tree>,
        config: &Config,
        rules: &ServerRules,
    ) -> Result<Result<Catalog, DiscoveryError>> {
        let _turn = DISCOVERIES.acquire().await;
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
        .filter(|(mode, ..)| *mode != "040000")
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
