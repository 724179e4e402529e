//! Spares a plan its `init`, which for a small layer is nearly half of the time, by giving it the files that an earlier
//! `init` of the layer left on this worker.
//!
//! The engine notices by itself if those files lack a module or a provider, and the plan then starts over with a real
//! `init`. What the engine would not reliably notice, such as another backend, is part of the files' key.

use std::{
    ffi::OsStr,
    fs, io,
    os::unix::{ffi::OsStrExt as _, fs::symlink},
    path::{Path, PathBuf},
    sync::{Arc, LazyLock},
    time::{Duration, Instant},
};

use anyhow::Context as _;
use regex::Regex;
use walkdir::WalkDir;

use super::{
    Credentials, Error, Session,
    files::{self, read_within, resolve_within, write_within},
    pattern,
    providers::lock,
};
use crate::{
    common::ids::Digest,
    layers::{Cache, MAX_FILE_BYTES, Tool},
};

/// The capacity is in bytes.
static KEPT: Cache<Digest, Option<Arc<InitFiles>>> = Cache::new(4 << 20);

const DATA_DIR: &str = ".terraform";
/// All that `init` writes, besides links, if it has downloaded nothing.
const RECORDS: [&str; 3] = ["terraform.tfstate", "modules/modules.json", "plugin_path"];
const MAX_RECORD_BYTES: u64 = 256 << 10;
const LIFETIME: Duration = Duration::from_secs(24 * 3600);
/// Without a lock file, a new release of a provider has to be noticed.
const LIFETIME_WITHOUT_LOCK_FILE: Duration = Duration::from_secs(10 * 60);

/// Any use of these words but `terraform.workspace` and `provider = …` may open a block that `init` reads.
static MAY_CONFIGURE_INIT: LazyLock<Regex> = LazyLock::new(|| pattern(r"\b(terraform|provider)\b\s*[^.=\s]"));
static HAS_BACKEND: LazyLock<Regex> = LazyLock::new(|| pattern(r"\b(backend|cloud|state_store)\b"));
static HAS_VARIABLE: LazyLock<Regex> = LazyLock::new(|| pattern(r"\b(var|local)\b|\\u"));

/// What one `init` left. Paths are relative to the data folder.
struct InitFiles {
    expires_at: Instant,
    lock_file: Option<String>,
    records: Vec<(PathBuf, Vec<u8>)>,
    links: Vec<(PathBuf, PathBuf)>,
}

/// A layer's folder before `init`, for which the files of an `init` can be kept and put back.
pub struct EarlierInit {
    key: Digest,
    own_lock_file: Option<String>,
}

impl EarlierInit {
    /// None if the layer's `init` depends on more than a key can cover.
    pub async fn for_layer(session: &Session<'_>, credentials: &Credentials) -> Option<Self> {
        let settings = session.settings;
        let is_plain = session.toolchain.terragrunt.is_none()
            && session.dialect.has_lock_file()
            && session.named_workspace().is_none()
            && settings.before_init.is_empty()
            && ["TF_CLI_ARGS", "TF_CLI_ARGS_init"].iter().all(|name| !session.env.contains_key(OsStr::new(name)))
            && settings.checks.iter().all(|check| check.tool != Tool::Test);
        if !is_plain {
            return None;
        }
        let given =
            format!("{:?}", (session.workspace.name(), session.toolchain.selection(), settings, &credentials.env));
        let (code, dir) = (session.workspace.code(), session.dir.clone());
        let backend_files = settings.backend_config.iter().filter(|item| !item.contains('='));
        let backend_files: Vec<_> = backend_files.map(|file| dir.join(file)).collect();
        let read = session.workspace.visit(move |run| {
            let Some(mut parts) = configuration(run, &code, &dir)? else { return Ok(None) };
            for file in backend_files {
                parts.push(read_within(run, &file, MAX_RECORD_BYTES)?);
            }
            let own_lock_file = lock::text(run, &dir);
            parts.extend([given, format!("{dir:?} {own_lock_file:?}", dir = dir.strip_prefix(&code))].map(Vec::from));
            Ok(Some(Self { key: Digest::of(parts), own_lock_file }))
        });
        read.await.ok().flatten()
    }

    /// Puts the files of an earlier `init` into the layer's folder. False if there are none.
    pub async fn restore(&self, session: &Session<'_>) -> Result<bool, Error> {
        let Some(kept) = KEPT.get(&self.key).flatten().filter(|kept| Instant::now() < kept.expires_at) else {
            return Ok(false);
        };
        let dir = session.dir.clone();
        session.workspace.visit(move |run| kept.write(run, &dir)).await.context("restoring the files of `init`")?;
        session.log("[Terrace uses the backend, modules and providers that an earlier `init` of this layer set up]");
        Ok(true)
    }

    /// Takes back what `restore` did, and forgets those files.
    pub async fn discard(&self, session: &Session<'_>) -> Result<(), Error> {
        KEPT.put(self.key.clone(), None, 0);
        let dir = session.dir.clone();
        let remove = move |run: &Path| resolve_within(run, &dir).map(|dir| files::remove(&dir.join(DATA_DIR)));
        session.workspace.visit(remove).await.context("removing the files of `init`")?;
        session.log("[That may have failed for want of a new `init`, so Terrace starts over with one]");
        session.put(lock::FILE, self.own_lock_file.as_deref()).await
    }

    /// Keeps what `init` has just left, unless it has downloaded something. Other changes will get these files, so no
    /// program that the default branch lacks may have run in the folder.
    pub async fn keep(self, session: &Session<'_>) {
        let lifetime = if self.own_lock_file.is_some() { LIFETIME } else { LIFETIME_WITHOUT_LOCK_FILE };
        let (dir, code) = (session.dir.clone(), session.workspace.seen(&session.workspace.writable()));
        let read = session.workspace.visit(move |run| InitFiles::read(run, &dir, &code, Instant::now() + lifetime));
        if let Ok(Some(files)) = read.await {
            let bytes = files.records.iter().map(|(_, content)| content.len()).sum::<usize>()
                + files.lock_file.as_ref().map_or(0, String::len);
            KEPT.put(self.key, Some(Arc::new(files)), bytes + 1_000);
        }
    }
}

/// The links, and the files that may set a backend or a provider's version. None if the repository brings a data folder
/// of its own, or if a backend's settings may come from variables, as OpenTofu allows.
fn configuration(run: &Path, code: &Path, dir: &Path) -> io::Result<Option<Vec<Vec<u8>>>> {
    if dir.join(DATA_DIR).symlink_metadata().is_ok() {
        return Ok(None);
    }
    let mut parts = Vec::new();
    for entry in WalkDir::new(code).sort_by_file_name() {
        let entry = entry?;
        let path = entry.path().strip_prefix(code).map_err(io::Error::other)?.as_os_str().as_bytes();
        // `init` records where a link among a module's folders leads, and `plan` does not look again.
        if entry.path_is_symlink() {
            parts.extend([path, entry.path().read_link()?.as_os_str().as_bytes()].map(Vec::from));
        }
        let name = entry.file_name().to_string_lossy();
        let (is_json, name) = name.strip_suffix(".json").map_or((false, &*name), |name| (true, name));
        if entry.file_type().is_dir() || !(name.ends_with(".tf") || name.ends_with(".tofu")) {
            continue;
        }
        let content = read_within(run, entry.path(), MAX_FILE_BYTES as u64)?;
        let text = String::from_utf8_lossy(&content);
        if !is_json && !MAY_CONFIGURE_INIT.is_match(&text) {
            continue;
        }
        if (is_json || HAS_BACKEND.is_match(&text)) && HAS_VARIABLE.is_match(&text) {
            return Ok(None);
        }
        parts.extend([path.to_vec(), content]);
    }
    Ok(Some(parts))
}

impl InitFiles {
    /// None if there is more than the known records, and links that lead out of the run's folder. The run's processes
    /// see that folder at `seen_run`.
    fn read(run: &Path, dir: &Path, seen_run: &Path, expires_at: Instant) -> io::Result<Option<Self>> {
        let data_dir = resolve_within(run, &dir.join(DATA_DIR))?;
        let mut files = Self { expires_at, lock_file: lock::text(run, dir), records: Vec::new(), links: Vec::new() };
        for entry in WalkDir::new(&data_dir) {
            let entry = entry?;
            let name = entry.path().strip_prefix(&data_dir).map_err(io::Error::other)?.to_owned();
            if entry.file_type().is_symlink() {
                let target = entry.path().read_link()?;
                if target.is_relative() || target.starts_with(seen_run) {
                    return Ok(None);
                }
                files.links.push((name, target));
            } else if RECORDS.iter().any(|record| name == Path::new(record)) {
                files.records.push((name, read_within(run, entry.path(), MAX_RECORD_BYTES)?));
            } else if !entry.file_type().is_dir() && !is_install_lock(&entry) {
                return Ok(None);
            }
        }
        Ok(Some(files))
    }

    fn write(&self, run: &Path, dir: &Path) -> io::Result<()> {
        let data_dir = resolve_within(run, dir)?.join(DATA_DIR);
        let place = |name: &Path| {
            let path = data_dir.join(name);
            path.parent().map_or(Ok(()), fs::create_dir_all).map(|()| path)
        };
        for (name, content) in &self.records {
            fs::write(place(name)?, content)?;
        }
        for (name, target) in &self.links {
            symlink(target, place(name)?)?;
        }
        self.lock_file.iter().try_for_each(|text| write_within(run, dir, lock::FILE, text.as_bytes()))
    }
}

/// OpenTofu leaves an empty file beside each provider that it has installed.
fn is_install_lock(entry: &walkdir::DirEntry) -> bool {
    entry.path().extension().is_some_and(|it| it == "lock") && entry.metadata().is_ok_and(|it| it.len() == 0)
}
