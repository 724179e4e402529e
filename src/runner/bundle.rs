//! Packs and unpacks the bundle in which a plan is saved, so that any worker can apply it later. The bundle is a tar,
//! compressed with zstd, of a manifest, the engine's plan file, and then the files of the folder in which the plan was
//! made.

use std::{
    fs::{self, Metadata},
    io::{self, Read, Write},
    os::unix::fs::MetadataExt as _,
    path::{Component, Path, PathBuf},
};

use anyhow::{Context as _, ensure};
use nix::{
    fcntl::AT_FDCWD,
    sys::{
        stat::{UtimensatFlags, utimensat},
        time::TimeSpec,
    },
};
use serde::{Deserialize, Serialize};
use tar::{Archive, Builder, Entry, EntryType, Header};
use walkdir::{DirEntry, WalkDir};

use super::{
    extra_arguments::UnitArguments,
    files::{open_plain, resolve_within},
    init::StatePresence,
    mask::Secrets,
    output::DATA_LIMIT,
    planfile::SavedVariables,
    unread_files::UnreadFiles,
    versions::Selection,
};
use crate::{
    common::capped::Capped,
    layers::{Mode, RunSettings},
};

pub const FORMAT: u32 = 1;
/// The PAX extension that holds a file's time with its fraction.
const EXACT_TIME: &str = "mtime";
/// The PAX extension that marks an empty entry as standing for this file of the repository.
const LEFT_OUT: &str = "TERRACE.left-out";
pub const PACKED_LIMIT: usize = 256 << 20;
const UNPACKED_LIMIT: u64 = 2 << 30;
const MANIFEST_LIMIT: u64 = 64 << 20;

/// What the apply has to know about how the plan was made.
#[derive(Serialize, Deserialize)]
pub struct Manifest {
    pub format: u32,
    /// The name of the folder that the plan's processes saw.
    pub folder: String,
    /// The layer's folder within the repository.
    pub dir: String,
    /// The layer's settings for running the engine, as they were for the plan.
    pub settings: RunSettings,
    /// The versions of the engine and of Terragrunt that made the plan, which the apply must use too.
    pub programs: Selection,
    /// Whether the backend had the layer's state, or the plan was made against an empty one.
    pub state: StatePresence,
    /// Whether this is a normal, a destroy or a refresh-only plan.
    #[serde(default)]
    pub mode: Mode,
    /// The values of the plan's input variables, which newer engines must be given again at the apply.
    #[serde(default)]
    pub variables: SavedVariables,
    /// What a Terragrunt unit's `extra_arguments` add to the plan and the apply.
    #[serde(default)]
    pub unit_arguments: UnitArguments,
    /// What the plan and its state mark as sensitive, for the apply to mask.
    #[serde(default)]
    pub secrets: Secrets,
    /// Whether those are all the sensitive values that the state will have after the apply.
    #[serde(default)]
    pub has_all_secrets: bool,
    /// The repository's files that the bundle may have only an empty entry for.
    #[serde(default)]
    pub left_out: Vec<String>,
}

/// The format alone is read first, so that a manifest of another format gets a clear error.
#[derive(Deserialize)]
struct Versioned {
    format: u32,
}

/// Packs the folder `run`. Follows no link, and leaves out sockets, pipes and devices. Of the providers, it takes only
/// those in `own_providers`, which the applying worker could not get by itself.
pub fn pack(
    run: &Path,
    manifest: &Manifest,
    plan: &[u8],
    own_providers: &[PathBuf],
    unread: &UnreadFiles,
) -> io::Result<Vec<u8>> {
    let mut tar = Builder::new(zstd::Encoder::new(Capped::new(PACKED_LIMIT), 3)?);
    for (name, content) in [("manifest.json", &serde_json::to_vec(manifest)?[..]), ("plan", plan)] {
        tar.append_data(&mut header(EntryType::Regular, 0o600, content.len() as u64), name, content)?;
    }
    let mut unpacked = 0;
    let mut walk = WalkDir::new(run).min_depth(1).into_iter();
    while let Some(entry) = walk.next() {
        let entry = entry?;
        let (kind, name) = (entry.file_type(), entry.path().strip_prefix(run).map_err(io::Error::other)?);
        if is_never_saved(&entry, own_providers) {
            if kind.is_dir() {
                walk.skip_current_dir();
            }
        } else if kind.is_dir() {
            tar.append_data(&mut header(EntryType::Directory, 0o755, 0), name, io::empty())?;
        } else if kind.is_symlink() {
            append_extensions(&mut tar, &entry.metadata()?, None)?;
            tar.append_link(&mut header(EntryType::Symlink, 0o777, 0), name, entry.path().read_link()?)?;
        } else if kind.is_file() {
            let file = open_plain(entry.path())?;
            let found = file.metadata()?;
            let original = unread.original_of(name, entry.path())?;
            let size = if original.is_some() { 0 } else { found.len() };
            unpacked += size;
            if unpacked > UNPACKED_LIMIT {
                return Err(io::Error::new(
                    io::ErrorKind::FileTooLarge,
                    format!("it is over {} GiB", UNPACKED_LIMIT >> 30),
                ));
            }
            let mut header = header(EntryType::Regular, found.mode() & 0o777, size);
            header.set_mtime(found.mtime().unsigned_abs());
            append_extensions(&mut tar, &found, original)?;
            // A file that shrinks meanwhile must not shift the entries after it.
            let mut content = file.chain(io::repeat(0)).take(size);
            tar.append_data(&mut header, name, &mut content)?;
        }
    }
    Ok(tar.into_inner()?.finish()?.into_bytes())
}

/// A tar header has whole seconds. Terragrunt copies a unit's source anew, over what the plan's hooks made, if a file's
/// time differs by a microsecond.
fn append_extensions(tar: &mut Builder<impl Write>, file: &Metadata, left_out: Option<&str>) -> io::Result<()> {
    let time = format!("{}.{:09}", file.mtime(), file.mtime_nsec());
    let extensions = [(EXACT_TIME, &*time)].into_iter().chain(left_out.map(|path| (LEFT_OUT, path)));
    tar.append_pax_extensions(extensions.map(|(key, value)| (key, value.as_bytes())))
}

fn extension(entry: &mut Entry<impl Read>, key: &str) -> Option<String> {
    let extension = entry.pax_extensions().ok()??.flatten().find(|extension| extension.key() == Ok(key))?;
    extension.value().ok().map(str::to_owned)
}

fn exact_time(entry: &mut Entry<impl Read>) -> Option<TimeSpec> {
    let time = extension(entry, EXACT_TIME)?;
    let (seconds, nanoseconds) = time.split_once('.')?;
    Some(TimeSpec::new(seconds.parse().ok()?, nanoseconds.parse().ok()?))
}

/// Reads the bundle's manifest, and refuses a bundle of another format.
pub fn manifest(bundle: &[u8]) -> anyhow::Result<Manifest> {
    let mut tar = Archive::new(zstd::Decoder::new(bundle)?.take(MANIFEST_LIMIT));
    let text = io::read_to_string(tar.entries()?.next().context("it is empty")??)?;
    let Versioned { format } = serde_json::from_str(&text)?;
    ensure!(format == FORMAT, "another version of Terrace saved it, in format {format}. Comment `terrace plan`");
    Ok(serde_json::from_str(&text)?)
}

/// Unpacks the run's files into `run`, and gives the plan file. The files that the bundle has left out are taken from the
/// folder `left_out`, which is then removed.
pub fn unpack(bundle: &[u8], run: &Path, left_out: &Path) -> io::Result<Vec<u8>> {
    // A runner may have made the bundle. Besides the files, a true one has their headers and the plan.
    let mut tar = Archive::new(zstd::Decoder::new(bundle)?.take(2 * UNPACKED_LIMIT));
    let mut plan = Vec::new();
    for (index, entry) in tar.entries()?.enumerate().skip(1) {
        let mut entry = entry?;
        if index == 1 {
            entry.take(DATA_LIMIT as u64).read_to_end(&mut plan)?;
            continue;
        }
        // `unpack_in` would drop a leading `/`, which `join` below does not.
        if !entry.path()?.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir)) {
            return Err(io::Error::other("it names a file outside the run's folder"));
        }
        // `unpack_in` refuses a path that leads outside by way of a link.
        if !entry.unpack_in(run)? {
            continue;
        }
        let path = run.join(entry.path()?);
        if let Some(original) = extension(&mut entry, LEFT_OUT) {
            let permissions = path.metadata()?.permissions();
            fs::remove_file(&path)?;
            let copied = resolve_within(left_out, &left_out.join(&original)).and_then(|found| fs::copy(found, &path));
            copied.map_err(|error| io::Error::other(format!("`{original}` cannot be put back: {error}")))?;
            fs::set_permissions(&path, permissions)?;
        }
        if let Some(time) = exact_time(&mut entry) {
            utimensat(AT_FDCWD, &path, &time, &time, UtimensatFlags::NoFollowSymlink)?;
        }
    }
    let _ = fs::remove_dir_all(left_out);
    Ok(plan)
}

/// The folders in which the engine was initialised: the layer's, or those that Terragrunt made.
pub fn working_dirs(run: &Path) -> Vec<PathBuf> {
    let entries = WalkDir::new(run).into_iter().flatten();
    let data_dirs = entries.filter(|entry| entry.file_type().is_dir() && entry.file_name() == ".terraform");
    data_dirs.filter_map(|entry| Some(entry.path().parent()?.to_owned())).collect()
}

/// The working folders that belong to the layer in `dir`, and not to a unit whose outputs it reads.
pub fn working_dirs_of(dir: &Path) -> Vec<PathBuf> {
    let mut cached = working_dirs(&dir.join(".terragrunt-cache"));
    if cached.is_empty() {
        cached.push(dir.to_owned());
    }
    cached
}

/// Whether this file or folder stays out of the bundle.
fn is_never_saved(entry: &DirEntry, own_providers: &[PathBuf]) -> bool {
    let (name, path) = (entry.file_name(), entry.path());
    let is_provider = path.ancestors().any(|folder| folder.ends_with(".terraform/providers"));
    let is_own_provider = || own_providers.iter().any(|own| own.starts_with(path) || path.starts_with(own));
    // Tools keep the credentials that they were given in the home folder.
    (entry.depth() == 1 && name == "home")
        || (is_provider && !is_own_provider())
        || entry.path().ends_with(".terraform/plugin_path")
        || (name == ".git" && entry.file_type().is_dir())
        // One that the plan left would be taken for the apply's own.
        || name == "errored.tfstate"
}

fn header(kind: EntryType, mode: u32, size: u64) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_mode(mode);
    header.set_size(size);
    header
}
