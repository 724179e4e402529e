//! The processes that outlive a run's commands. A daemon leaves its process group, but keeps the `TMPDIR` that only
//! this run was given.

use std::{fs, path::Path};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};

pub fn find(tmp: &Path) -> Vec<Pid> {
    let mark = [b"TMPDIR=", tmp.as_os_str().as_encoded_bytes()].concat();
    let marked = |entry: fs::DirEntry| {
        let pid = entry.file_name().to_str()?.parse().ok()?;
        let environment = fs::read(entry.path().join("environ")).ok()?;
        environment.split(|byte| *byte == 0).any(|variable| variable == mark).then(|| Pid::from_raw(pid))
    };
    fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(marked).collect()
}

pub fn end(tmp: &Path) {
    // One may start another between the look and the kill.
    for _ in 0..20 {
        let left = find(tmp);
        if left.is_empty() {
            return;
        }
        for pid in left {
            let _ = kill(pid, Signal::SIGKILL);
        }
    }
}
