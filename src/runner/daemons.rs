//! Finds and kills the processes of a run that no supervisor of this worker knows: those of an unconfined run, or of a
//! worker or supervisor that died. A daemon leaves its process group, but keeps the run's `TMPDIR`, by which it is
//! recognised.

use std::{
    ffi::OsStr,
    fs::{self, Metadata},
    os::unix::{ffi::OsStrExt as _, fs::MetadataExt as _},
    path::Path,
};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};

/// The processes whose `TMPDIR` lies in the run's folder `root`.
pub fn find(root: &Path) -> Vec<Pid> {
    let Ok(root) = root.metadata() else { return Vec::new() };
    let of_this_run = |entry: fs::DirEntry| {
        let pid = entry.file_name().to_str()?.parse().ok()?;
        let folder = run_folder_of(&entry.path())?;
        ((folder.dev(), folder.ino()) == (root.dev(), root.ino())).then(|| Pid::from_raw(pid))
    };
    fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(of_this_run).collect()
}

/// Two runs of one layer have the same `TMPDIR`, so the path is looked up as that process sees it.
fn run_folder_of(process: &Path) -> Option<Metadata> {
    let environment = fs::read(process.join("environ")).ok()?;
    let tmp = environment.split(|byte| *byte == 0).find_map(|variable| variable.strip_prefix(b"TMPDIR=/"))?;
    process.join("root").join(OsStr::from_bytes(tmp.strip_suffix(b"/run/tmp")?)).metadata().ok()
}

/// Kills the processes of the run whose folder is `root`.
pub fn end(root: &Path) {
    // One may start another between the look and the kill.
    for _ in 0..20 {
        let left = find(root);
        if left.is_empty() {
            return;
        }
        for pid in left {
            let _ = kill(pid, Signal::SIGKILL);
        }
    }
}
