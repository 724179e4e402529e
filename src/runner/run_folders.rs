//! Where runs' folders lie in `/tmp`: making one, giving a layer the same path every time, and removing what is left.
//!
//! Code can store an absolute path, with `path.cwd` or `abspath()`, so every run of a layer has to see the same one.
//! Where namespaces can be made, a run has a private folder that its processes see at the layer's path. Elsewhere it
//! works at the layer's path itself, and the layer's runs on that machine take turns.

use std::{
    fs::{self, DirBuilder, File, TryLockError},
    io,
    os::unix::fs::{DirBuilderExt as _, MetadataExt as _},
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use nix::unistd::geteuid;
use uuid::Uuid;

use super::{daemons, files::remove, namespace};

/// Not `TMPDIR`: a layer needs one path on all workers, and providers need a short one for their sockets.
pub(super) const PARENT: &str = "/tmp";
const PREFIX: &str = "terrace-run-";
/// A new folder is locked a moment after it is made.
const LOCKED_WITHIN: Duration = Duration::from_secs(60);
/// Removing a layer's empty folder would take the mount from a run that sees its files there, so it is kept for far
/// longer than any run lasts.
const EMPTY_FOLDER_KEPT: Duration = Duration::from_secs(7 * 24 * 3600);

/// The folder of one run. Dropping it removes the run's files.
pub(super) struct RunFolder {
    pub path: PathBuf,
    placement: Placement,
    /// Its lock tells other runs, and [`remove_abandoned`], that the folder is in use.
    _lock: File,
}

/// Where the run's processes see the folder: at its own random path, mounted at the layer's path, or at the layer's
/// path because it really lies there.
enum Placement {
    Private,
    MountedAt(PathBuf),
    AtLayersPath,
}

impl RunFolder {
    /// Makes a folder at a random path, for work that stores no path.
    pub fn private() -> io::Result<Self> {
        let path = path_of(&Uuid::new_v4().simple().to_string()[16..]);
        // Fails if the name is taken, so nobody can prepare the folder for us.
        DirBuilder::new().mode(0o700).create(&path)?;
        let lock = File::open(&path)?;
        lock.lock()?;
        Ok(Self { path, placement: Placement::Private, _lock: lock })
    }

    /// Makes a folder that the run's processes see under this name. Fails with `ResourceBusy` while it is another run's
    /// turn.
    pub fn named(name: &str) -> io::Result<Self> {
        let path = path_of(name);
        let folder = open_or_create(&path)?;
        if namespace::is_available() {
            folder.set_modified(SystemTime::now())?;
            let mut private = Self::private()?;
            private.placement = Placement::MountedAt(path);
            return Ok(private);
        }
        take_over(&path, &folder)?;
        Ok(Self { path, placement: Placement::AtLayersPath, _lock: folder })
    }

    /// Where the run's processes see the folder.
    pub fn shown_at(&self) -> &Path {
        match &self.placement {
            Placement::MountedAt(path) => path,
            Placement::Private | Placement::AtLayersPath => &self.path,
        }
    }

    /// The name for [`RunFolder::named`] that gives the same path again.
    pub fn name(&self) -> String {
        let name = self.shown_at().file_name().unwrap_or_default().to_string_lossy();
        name.trim_start_matches(PREFIX).to_owned()
    }
}

impl Drop for RunFolder {
    fn drop(&mut self) {
        match self.placement {
            Placement::Private | Placement::MountedAt(_) => remove(&self.path),
            Placement::AtLayersPath => remove_content(&self.path),
        }
    }
}

pub(super) fn is_run_folder(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(PREFIX.as_bytes()))
}

/// Empties this user's run folders that no process uses any more, and removes those that have long been empty.
pub(super) fn remove_abandoned() {
    for entry in fs::read_dir(PARENT).into_iter().flatten().flatten().filter(|entry| is_run_folder(&entry.path())) {
        let (path, found) = (entry.path(), entry.metadata().ok().filter(is_ours));
        let Some(age) = found.and_then(|found| found.modified().ok()?.elapsed().ok()) else { continue };
        if is_empty(&path) {
            if age > EMPTY_FOLDER_KEPT {
                let _ = fs::remove_dir(&path);
            }
        } else if age > LOCKED_WITHIN && File::open(&path).and_then(|folder| take_over(&path, &folder)).is_ok() {
            tracing::debug!(run.folder = %path.display(), "Emptied the folder of a run whose worker died");
        }
    }
}

fn path_of(name: &str) -> PathBuf {
    Path::new(PARENT).join(format!("{PREFIX}{name}"))
}

fn open_or_create(path: &Path) -> io::Result<File> {
    DirBuilder::new().mode(0o700).recursive(true).create(path)?;
    if !is_ours(&path.symlink_metadata()?) {
        return Err(io::Error::other(format!("{} belongs to another user; remove it", path.display())));
    }
    File::open(path)
}

/// Locks the folder, and removes what a dead worker left in it.
fn take_over(path: &Path, folder: &File) -> io::Result<()> {
    match folder.try_lock() {
        Err(TryLockError::WouldBlock) => return Err(io::ErrorKind::ResourceBusy.into()),
        locked => locked?,
    }
    // An engine that outlived its worker may still be saving state.
    if !is_empty(path) && !daemons::find(path).is_empty() {
        return Err(io::ErrorKind::ResourceBusy.into());
    }
    remove_content(path);
    Ok(())
}

fn remove_content(folder: &Path) {
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        if fs::remove_file(entry.path()).is_err() {
            remove(&entry.path());
        }
    }
}

fn is_empty(folder: &Path) -> bool {
    fs::read_dir(folder).is_ok_and(|mut entries| entries.next().is_none())
}

fn is_ours(folder: &fs::Metadata) -> bool {
    folder.is_dir() && folder.uid() == geteuid().as_raw()
}
