//! The private folder of one run.
//!
//! ```text
//! /tmp/terrace-run-<name>/
//!     log         out of the run's reach
//!     given/      the run reads it: tokens, the plan under check, and trusted/
//!     run/        the run writes it: code/, tmp/ and home/
//!     check-<n>/  one check's copy of the code, in place of run/
//! ```

use std::{
    fs::{self, DirBuilder, File},
    io,
    os::unix::fs::{DirBuilderExt as _, MetadataExt as _},
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use nix::unistd::geteuid;

use super::{
    daemons,
    files::{read_within, remove},
    output::Log,
    room::Running,
    sandbox,
};

/// Not `TMPDIR`: a plan and its apply need one path on all workers, and providers need a short one for their sockets.
pub(super) const PARENT: &str = "/tmp";
const PREFIX: &str = "terrace-run-";

/// Removed, with every process that the run left, when it is dropped.
pub struct Workspace {
    name: String,
    root: PathBuf,
    pub(super) output: Log,
    /// Holds the lock that tells [`reap`] that the folder is in use.
    folder: File,
    pub(super) running: Arc<Running>,
}

impl Workspace {
    pub(super) fn create(name: &str, running: Arc<Running>) -> io::Result<Self> {
        let root = Path::new(PARENT).join(format!("{PREFIX}{name}"));
        // Fails if the name is taken, so nobody can prepare the folder for us.
        DirBuilder::new().mode(0o700).create(&root)?;
        let folder = File::open(&root)?;
        folder.lock()?;
        for part in ["given/trusted", "run/code", "run/tmp", "run/home"] {
            fs::create_dir_all(root.join(part))?;
        }
        let output = Log::create(&root.join("log"))?;
        Ok(Self { name: name.to_owned(), root, output, folder, running })
    }

    /// For a plan whose worker died after saving it.
    pub(super) fn remove_if_abandoned(name: &str) {
        let root = Path::new(PARENT).join(format!("{PREFIX}{name}"));
        if root.symlink_metadata().is_ok_and(|found| is_ours(&found)) {
            remove_if_unused(&root);
        }
    }

    /// Where the caller exports the repository.
    pub fn code(&self) -> PathBuf {
        self.root.join("run/code")
    }

    /// Where the caller exports tools' configuration and policies from the default branch. The run cannot alter it.
    pub fn trusted(&self) -> PathBuf {
        self.root.join("given/trusted")
    }

    /// A file that only grows, by whole lines of UTF-8 that are masked already.
    pub fn log(&self) -> PathBuf {
        self.root.join("log")
    }

    /// The run's `HOME`, which is not saved with the plan, and so the place for tools' reports and caches.
    pub fn home(&self) -> PathBuf {
        self.root.join("run/home")
    }

    /// Puts a file where the run can read but not alter it.
    pub fn give(&self, name: &str, content: &[u8]) -> io::Result<PathBuf> {
        let path = self.given().join(name);
        fs::write(&path, content)?;
        Ok(path)
    }

    /// Reads a file that the run may have made or replaced.
    pub async fn read(&self, path: &Path, limit: u64) -> io::Result<Vec<u8>> {
        let path = path.to_owned();
        self.visit(move |run| read_within(run, &path, limit)).await
    }

    /// Works on the run's files from a thread that can reach no others, whatever links the run has planted.
    pub(super) async fn visit<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Path) -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        visit(self.writable(), work).await
    }

    /// The same with the checks' folders and the trusted files, which only Terrace's own code may be given.
    pub(super) async fn visit_whole<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        visit(self.root.clone(), |_| work()).await
    }

    /// Ends the processes that outlived their commands, such as daemons.
    pub(super) async fn end_processes(&self) {
        let tmp = self.tmp();
        let _ = tokio::task::spawn_blocking(move || daemons::end(&tmp)).await;
    }

    pub(super) fn name(&self) -> &str {
        &self.name
    }

    pub(super) fn root(&self) -> &Path {
        &self.root
    }

    pub(super) fn given(&self) -> PathBuf {
        self.root.join("given")
    }

    pub(super) fn writable(&self) -> PathBuf {
        self.root.join("run")
    }

    pub(super) fn tmp(&self) -> PathBuf {
        self.root.join("run/tmp")
    }
}

impl Drop for Workspace {
    fn drop(&mut self) {
        daemons::end(&self.tmp());
        remove(&self.root);
        let _ = self.folder.unlock();
    }
}

async fn visit<T: Send + 'static>(
    run: PathBuf,
    work: impl FnOnce(&Path) -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    let (send, receive) = tokio::sync::oneshot::channel();
    // A thread stays confined for ever, so it cannot come from a pool.
    std::thread::Builder::new().spawn(move || send.send(sandbox::confine_thread(&run).and_then(|()| work(&run))))?;
    receive.await.map_err(io::Error::other)?
}

pub(super) fn is_run_folder(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(PREFIX.as_bytes()))
}

/// Removes this user's run folders that no process uses any more.
pub(super) fn reap() {
    for entry in fs::read_dir(PARENT).into_iter().flatten().flatten() {
        let root = entry.path();
        // A folder is locked a moment after it is made.
        let settled = |found: fs::Metadata| {
            let age = found.modified().ok().and_then(|time| time.elapsed().ok());
            is_ours(&found) && age > Some(Duration::from_secs(60))
        };
        if is_run_folder(&root) && entry.metadata().is_ok_and(settled) {
            remove_if_unused(&root);
        }
    }
}

fn is_ours(folder: &fs::Metadata) -> bool {
    folder.is_dir() && folder.uid() == geteuid().as_raw()
}

fn remove_if_unused(root: &Path) {
    // An engine that outlived its worker may still be saving state.
    if let Ok(folder) = File::open(root)
        && folder.try_lock().is_ok()
        && daemons::find(&root.join("run/tmp")).is_empty()
    {
        tracing::debug!(run.folder = %root.display(), "Removing the folder of a run whose worker died");
        remove(root);
    }
}
