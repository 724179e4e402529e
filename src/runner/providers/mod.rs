//! The worker's cache of providers. Each package (one version of one provider) is unpacked once, and all runs share it
//! read-only.
//!
//! No run writes here. A missing provider is fetched by an `init` of Terrace's own, on a configuration that names
//! nothing but that provider, with none of a repository's code, variables or credentials.

mod integrity;
pub mod lock;
mod saved;

use std::{
    collections::{BTreeSet, HashMap},
    fs, io,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    sync::{Arc, LazyLock},
    time::{Duration, Instant, SystemTime},
};

use anyhow::{Context as _, ensure};
use regex::Regex;
use serde_json::json;
use walkdir::WalkDir;

use super::{
    Credentials, Error, Runner, Session, Subcommand, files, pattern,
    sandbox::Grant,
    versions::{Toolchain, platform},
};
use crate::{
    common::slots::Slots,
    layers::{Engine, RunSettings},
};

/// How long the answer to "which version is the newest that matches?" holds, and how long a failure does.
const ANSWER_HOLDS: Duration = Duration::from_secs(10 * 60);
const UNUSED_FOR: Duration = Duration::from_secs(30 * 24 * 3600);
const ABANDONED_AFTER: Duration = Duration::from_secs(24 * 3600);

const TERRAFORM_HOST: &str = "registry.terraform.io";
const TOFU_HOST: &str = "registry.opentofu.org";

static FINDING: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r#"(?m)^- Finding (?:latest version of )?(\w[\w.:-]*/)?([\w-]+/[\w-]+)(?: versions matching "([\w ,.<>=~!+-]+)")?\.\.\.$"#,
    )
});

/// A provider that a layer requires.
#[derive(Clone, Debug, PartialEq)]
pub struct Need {
    /// `host/namespace/type`
    source: String,
    constraint: Option<String>,
}

impl Need {
    pub fn exactly(entry: &lock::Entry) -> Self {
        Self { source: entry.source.clone(), constraint: Some(entry.version.clone()) }
    }

    /// The providers that `init` looked for because no lock file pins them, with the constraints of all modules.
    pub fn unlocked(init_output: &str, engine: Engine) -> Vec<Self> {
        let usual = if engine == Engine::Tofu { TOFU_HOST } else { TERRAFORM_HOST };
        let need = |found: regex::Captures| {
            let host = found.get(1).map_or(usual, |host| host.as_str().trim_end_matches('/'));
            Self { source: format!("{host}/{}", &found[2]), constraint: found.get(3).map(|it| it.as_str().to_owned()) }
        };
        FINDING.captures_iter(init_output).map(need).collect()
    }
}

#[derive(Clone)]
pub struct Package {
    version: String,
    pub path: PathBuf,
    hashes: BTreeSet<String>,
}

impl Package {
    /// Whether the lock file's entry stands for this very package.
    pub fn is_in(&self, lock: &lock::Entry) -> bool {
        self.version == lock.version
            && self.hashes.iter().any(|hash| hash.starts_with("h1:") && lock.hashes.contains(hash))
    }
}

/// For each constraint, when the registry was asked, and the version that matched unless the download failed.
type Answers = HashMap<Option<String>, (Instant, Option<String>)>;

pub struct Cache {
    folder: PathBuf,
    /// By source. Runs that want the same provider take turns, so that the first fetches it for all.
    answers: Slots<String, tokio::sync::Mutex<Answers>>,
    verified: Arc<integrity::Verified>,
}

impl Cache {
    pub fn new(folder: PathBuf) -> io::Result<Self> {
        let cache = Self { folder, answers: Slots::default(), verified: Arc::default() };
        fs::create_dir_all(cache.packages())?;
        fs::create_dir_all(cache.staging())?;
        Ok(cache)
    }

    /// The folder of all packages, laid out as a mirror.
    pub fn packages(&self) -> PathBuf {
        self.folder.join("packages")
    }

    /// Fetches what a lock file pins, and gives the lock file to use with the cache. None if the cache cannot serve it.
    pub async fn serve(&self, runner: &Runner, session: &Session<'_>, lock: &str) -> Result<Option<String>, Error> {
        let mut served = lock.to_owned();
        for mut entry in lock::entries(lock) {
            // OpenTofu moves such entries to its own registry, and keeps only their version.
            if session.toolchain.engine.release.engine == Engine::Tofu
                && let Some(name) = entry.source.strip_prefix(&format!("{TERRAFORM_HOST}/hashicorp/"))
            {
                (entry.source, entry.hashes) = (format!("{TOFU_HOST}/hashicorp/{name}"), BTreeSet::new());
            }
            let package = self.obtain(runner, session, &Need::exactly(&entry)).await?;
            let Some(admitted) = package.and_then(|package| lock::admit(served, &entry, &package.hashes)) else {
                return Ok(None);
            };
            served = admitted;
        }
        Ok(Some(served))
    }

    /// Finds a provider in the cache, or fetches it. None if it cannot be had without the run's own credentials or files.
    pub async fn obtain(&self, runner: &Runner, session: &Session<'_>, need: &Need) -> Result<Option<Package>, Error> {
        let exact = need.constraint.as_deref().and_then(|version| self.find(&need.source, version));
        if let Some(package) = exact
            && session.unless_halted(self.is_intact(&package)).await?
        {
            return Ok(Some(package));
        }
        let turn = self.answers.get(need.source.clone());
        let obtain = async {
            let mut answers = turn.lock().await;
            answers.retain(|_, (given, _)| given.elapsed() < ANSWER_HOLDS);
            let answer = answers.get(&need.constraint).map(|(_, version)| version.clone());
            for version in need.constraint.iter().chain(answer.iter().flatten()) {
                if let Some(package) = self.find_or_evict(session, &need.source, version).await {
                    return Some(package);
                }
            }
            if answer == Some(None) {
                return None;
            }
            session.log(&format!("[Terrace looks up {} for this worker's provider cache]", need.source));
            let package = self.fetch_intact(runner, session, need).await.inspect_err(|error| {
                let error = session.mask(&format!("{error:#}"));
                tracing::info!(provider.source = need.source, error, "A provider cannot be cached for all runs");
            });
            let version = package.as_ref().ok().map(|package| package.version.clone());
            // What one layer's network rules refuse, another layer may well fetch.
            if version.is_some() || !session.network.restricts_hosts() {
                answers.insert(need.constraint.clone(), (Instant::now(), version));
            }
            package.ok()
        };
        session.unless_halted(obtain).await
    }

    async fn is_intact(&self, package: &Package) -> bool {
        let (verified, package) = (self.verified.clone(), package.clone());
        tokio::task::spawn_blocking(move || verified.is_intact(&package.path, &package.hashes)).await.unwrap_or(false)
    }

    /// Removes the package if it is damaged. Only for a run that has the provider's turn.
    async fn find_or_evict(&self, session: &Session<'_>, source: &str, version: &str) -> Option<Package> {
        let package = self.find(source, version)?;
        if self.is_intact(&package).await {
            return Some(package);
        }
        session.log(&format!("[This worker's copy of {source} {version} is damaged, so Terrace replaces it]"));
        tracing::warn!(provider.source = source, provider.version = version, "Replacing a damaged provider");
        files::remove(&package.path);
        None
    }

    /// The engine may choose a version that the cache holds already, and that then turns out to be damaged.
    async fn fetch_intact(&self, runner: &Runner, session: &Session<'_>, need: &Need) -> anyhow::Result<Package> {
        for _ in 0..2 {
            let version = self.fetch(runner, session, need).await?;
            if let Some(package) = self.find_or_evict(session, &need.source, &version).await {
                return Ok(package);
            }
        }
        anyhow::bail!("the package does not have the hash that the engine recorded for it")
    }

    /// Removes the packages that no run has used for long, and what dead processes were fetching.
    pub fn tidy(&self) {
        let older = |entry: &walkdir::DirEntry, age| {
            entry.metadata().ok().and_then(|found| found.modified().ok()?.elapsed().ok()) > Some(age)
        };
        let at_depth = |folder, depth| WalkDir::new(folder).min_depth(depth).max_depth(depth).into_iter().flatten();
        for record in at_depth(self.records(), 4).filter(|record| older(record, UNUSED_FOR)) {
            if let (Ok(()), Ok(name)) = (fs::remove_file(record.path()), record.path().strip_prefix(self.records())) {
                files::remove(&self.packages().join(name));
            }
        }
        for abandoned in at_depth(self.staging(), 1).filter(|entry| older(entry, ABANDONED_AFTER)) {
            files::remove(abandoned.path());
        }
    }

    /// The folder with a file for each package, which lists its hashes. The file's time is that of the package's last
    /// use.
    fn records(&self) -> PathBuf {
        self.folder.join("hashes")
    }

    /// The folder in which downloads lie until they are whole.
    fn staging(&self) -> PathBuf {
        self.folder.join("staging")
    }

    fn find(&self, source: &str, version: &str) -> Option<Package> {
        let path = package_path(&self.packages(), source, version);
        let record = fs::File::open(self.records().join(source).join(version)).ok().filter(|_| path.is_dir())?;
        let _ = record.set_modified(SystemTime::now());
        let hashes = io::read_to_string(record).ok()?.lines().map(String::from).collect();
        Some(Package { version: version.to_owned(), path, hashes })
    }

    /// Has the engine download a provider into the cache, and gives the version that it chose.
    async fn fetch(&self, runner: &Runner, asking: &Session<'_>, need: &Need) -> anyhow::Result<String> {
        let (workspace, staging) = (runner.scratch()?, tempfile::tempdir_in(self.staging())?);
        let mut wanted = json!({ "source": need.source });
        if let Some(constraint) = &need.constraint {
            wanted["version"] = json!(constraint);
        }
        let config = json!({ "terraform": { "required_providers": { "wanted": wanted } } });
        fs::write(workspace.code().join("main.tf.json"), config.to_string())?;
        // With these in its plugin cache, the engine downloads only a version that is new.
        for known in fs::read_dir(self.records().join(&need.source)).into_iter().flatten().flatten() {
            let version = known.file_name().to_string_lossy().into_owned();
            let package = package_path(&self.packages(), &need.source, &version);
            if package.is_dir() {
                link(&package, &package_path(staging.path(), &need.source, &version))?;
            }
        }

        let settings = RunSettings { env: Default::default(), var_files: Vec::new(), ..asking.settings.clone() };
        let toolchain = Toolchain { terragrunt: None, ..asking.toolchain.clone() };
        // The code under review chose the provider's host, so the download is bound as its run is.
        let credentials = Credentials { network: asking.network.clone(), ..Credentials::default() };
        let mut session = runner.session(&workspace, ".", &settings, toolchain, credentials, Default::default())?;
        session.grants.push(Grant::write(staging.path()));
        session.env.retain(|name, _| !name.as_encoded_bytes().starts_with(b"TF_CLI_ARGS") && name != "TF_WORKSPACE");
        session.set("TF_PLUGIN_CACHE_DIR", staging.path());
        session.set("TF_PLUGIN_CACHE_MAY_BREAK_DEPENDENCY_LOCK_FILE", "1");
        let output = session.engine(Subcommand::Init).arg("-backend=false").run_past_hiccups().await?;
        ensure!(output.status.success(), output.complaint());

        let entry = lock::read(workspace.root(), &workspace.code()).pop().context("the engine locked no provider")?;
        if self.find(&need.source, &entry.version).is_none() {
            self.keep(&entry, staging.path())?;
        }
        Ok(entry.version)
    }

    /// Moves a download into the cache. Each step is atomic, since another process may share the folder.
    fn keep(&self, entry: &lock::Entry, staging: &Path) -> io::Result<()> {
        let (records, hashes) = (self.records().join(&entry.source), staging.join("hashes"));
        fs::create_dir_all(&records)?;
        fs::write(&hashes, entry.hashes.iter().map(|hash| format!("{hash}\n")).collect::<String>())?;
        fs::rename(hashes, records.join(&entry.version))?;

        let kept = package_path(&self.packages(), &entry.source, &entry.version);
        fs::create_dir_all(self.packages().join(&entry.source).join(&entry.version))?;
        let moved = fs::rename(package_path(staging, &entry.source, &entry.version), &kept);
        if moved.is_ok() {
            self.verified.note_download(&kept);
        }
        if kept.is_dir() { Ok(()) } else { moved }
    }
}

/// Where a mirror, a plugin cache or `.terraform/providers` keeps a package for this machine.
pub fn package_path(root: &Path, source: &str, version: &str) -> PathBuf {
    root.join(source).join(version).join(platform())
}

pub fn link(package: &Path, at: &Path) -> io::Result<()> {
    at.parent().map_or(Ok(()), fs::create_dir_all)?;
    symlink(package, at)
}
