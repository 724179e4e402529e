//! Walks the descendants of a process in `/proc`. A supervisor adopts every orphan below it, so its descendants are all
//! that its command started, however they detach. Finds nothing on systems other than Linux.

use std::{
    fs, iter,
    path::{Path, PathBuf},
};

use nix::unistd::Pid;

pub struct Process {
    pub id: Pid,
    /// Each thread's folder in `/proc`.
    pub threads: Vec<PathBuf>,
}

impl Process {
    /// The folder and the `status` of a thread that is still at work. The process's own folder shows neither memory nor
    /// files once its first thread has ended.
    pub fn living_thread(&self) -> Option<(&Path, String)> {
        self.threads.iter().find_map(|thread| {
            let status = read_text(&thread.join("status"));
            status.contains("\nRssAnon:").then_some((thread.as_path(), status))
        })
    }
}

/// The `roots` and their descendants, each before its children.
pub fn families(roots: impl IntoIterator<Item = Pid>) -> impl Iterator<Item = Process> {
    let mut pending = Vec::from_iter(roots);
    iter::from_fn(move || {
        let id = pending.pop()?;
        let threads: Vec<_> = entries(Path::new(&format!("/proc/{id}/task"))).collect();
        for thread in &threads {
            let children = read_text(&thread.join("children"));
            pending.extend(children.split_whitespace().filter_map(|child| child.parse().ok().map(Pid::from_raw)));
        }
        Some(Process { id, threads })
    })
}

/// The links in `/proc` to the files that a thread has open.
pub fn open_files(thread: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    entries(&thread.join("fd"))
}

/// Whether the link leads to a file that lives in memory alone.
pub fn is_memory_file(link: &Path) -> bool {
    fs::read_link(link).is_ok_and(|target| target.as_os_str().as_encoded_bytes().starts_with(b"/memfd:"))
}

/// Empty if the process has ended. A process chooses its own name and its files' names, which need not be UTF-8.
pub fn read_text(file: &Path) -> String {
    String::from_utf8_lossy(&fs::read(file).unwrap_or_default()).into_owned()
}

/// The number on the line that starts with `name`, in a file such as `status`.
pub fn field(text: &str, name: &str) -> Option<u64> {
    text.lines().find_map(|line| line.strip_prefix(name)?.split_whitespace().next()?.parse().ok())
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}
