//! The private folder of one run, which has nothing to do with Terraform's workspaces.
//!
//! ```text
//! /tmp/terrace-run-<name>/
//!     log         out of the run's reach
//!     given/      the run reads it: tokens, the plan under check, and trusted/
//!     run/        the run writes it: code/, tmp/ and home/
//!     check-<n>/  one check's copy of the code, in place of run/
//! ```

use std::{
    fs, io,
    path::{Path, PathBuf},
    sync::Arc,
};

use super::{
    admission::Running,
    files::read_within,
    log::Log,
    namespace::Mount,
    network::Refusals,
    run_folders::RunFolder,
    sandbox::{self, Processes},
};

/// Removed, with every process that the run left, when it is dropped.
///
/// Its methods give real paths, which both Terrace and the run can use. The run's processes may also see the folder at
/// their layer's path, and start there: see [`Workspace::seen`].
pub struct Workspace {
    folder: RunFolder,
    pub(super) output: Log,
    pub(super) running: Arc<Running>,
    pub(super) processes: Processes,
    pub(super) refusals: Refusals,
}

impl Drop for Workspace {
    fn drop(&mut self) {
        self.processes.end(self.root());
    }
}

impl Workspace {
    pub(super) fn create(folder: RunFolder, running: Arc<Running>) -> io::Result<Self> {
        for part in ["given/trusted", "run/code", "run/tmp", "run/home"] {
            fs::create_dir_all(folder.path.join(part))?;
        }
        let output = Log::create(&folder.path.join("log"))?;
        Ok(Self { output, folder, running, processes: Processes::default(), refusals: Refusals::default() })
    }

    /// A real path as the run's processes know it. Whatever a plan or a state may store has to be given in this form.
    pub fn seen(&self, real: &Path) -> PathBuf {
        real.strip_prefix(self.root()).map_or(real.to_owned(), |inside| self.folder.shown_at().join(inside))
    }

    /// The reverse of [`Workspace::seen`].
    pub(super) fn real(&self, seen: &Path) -> PathBuf {
        seen.strip_prefix(self.folder.shown_at()).map_or(seen.to_owned(), |inside| self.root().join(inside))
    }

    /// What it takes for a command to see the folder as [`Workspace::seen`] says.
    pub(super) fn mount(&self) -> Option<Mount> {
        let (folder, shown_at) = (self.root(), self.folder.shown_at());
        (shown_at != folder).then(|| Mount { folder: folder.to_owned(), shown_at: shown_at.to_owned() })
    }

    /// Where the caller exports the repository.
    pub fn code(&self) -> PathBuf {
        self.root().join("run/code")
    }

    /// Where the caller exports tools' configuration and policies from the default branch. The run cannot alter it.
    pub fn trusted(&self) -> PathBuf {
        self.root().join("given/trusted")
    }

    /// Where the caller exports the files that a saved plan has left out, before the plan is unpacked.
    pub fn left_out_files(&self) -> PathBuf {
        self.home().join("left-out")
    }

    /// A file that only grows, by whole lines of UTF-8 that are masked already.
    pub fn log(&self) -> PathBuf {
        self.root().join("log")
    }

    /// The run's `HOME`, which is not saved with the plan, and so the place for tools' reports and caches.
    pub fn home(&self) -> PathBuf {
        self.root().join("run/home")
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

    /// Like [`Workspace::visit`], but also reaches `given/` and the checks' folders, which the run cannot alter.
    pub(super) async fn visit_whole<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        visit(self.root().to_owned(), |_| work()).await
    }

    /// Ends the processes that outlived their commands, such as daemons.
    pub(super) async fn end_processes(&self) {
        let (processes, root) = (self.processes.clone(), self.root().to_owned());
        let _ = tokio::task::spawn_blocking(move || processes.end(&root)).await;
    }

    pub(super) fn name(&self) -> String {
        self.folder.name()
    }

    pub(super) fn root(&self) -> &Path {
        &self.folder.path
    }

    pub(super) fn given(&self) -> PathBuf {
        self.root().join("given")
    }

    pub(super) fn writable(&self) -> PathBuf {
        self.root().join("run")
    }

    pub(super) fn tmp(&self) -> PathBuf {
        self.root().join("run/tmp")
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
