//! Works out which files a run may reach, as a list of grants: the system's folders and the run's own, without the
//! server's secrets or other runs' folders. The kernel's Landlock enforces the list.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};

use crate::runner::run_folders;

const SYSTEM: &[&str] = &[
    "/bin",
    "/etc",
    // Often a link into /run.
    "/etc/resolv.conf",
    "/lib",
    "/lib64",
    "/nix/store",
    "/proc",
    "/sbin",
    "/sys/devices/system/cpu",
    "/sys/fs/cgroup",
    "/sys/kernel/mm",
    "/usr",
];
const DEVICES: &[&str] = &["/dev/null", "/dev/zero", "/dev/random", "/dev/urandom"];
/// Root owns these, so a run under root could read them without any capability.
const SYSTEM_SECRETS: &[&str] =
    &["/etc/shadow", "/etc/shadow-", "/etc/gshadow", "/etc/gshadow-", "/etc/ssh", "/etc/ssl/private", "/etc/terrace"];

/// A file, or a folder with all that it holds.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Grant {
    pub path: PathBuf,
    pub access: Access,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Access {
    /// Names only.
    List,
    Read,
    Write,
}

impl Grant {
    pub fn read(path: impl Into<PathBuf>) -> Self {
        Self { path: path.into(), access: Access::Read }
    }

    pub fn write(path: impl Into<PathBuf>) -> Self {
        Self { path: path.into(), access: Access::Write }
    }
}

/// The files that a command may reach.
#[derive(Clone, Serialize, Deserialize)]
pub struct Files {
    /// What all runs are granted, out of which `hidden` is cut.
    shared: BTreeSet<Grant>,
    hidden: Vec<PathBuf>,
    /// What belongs to this run.
    pub own: Vec<Grant>,
    pub tcp: Tcp,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Tcp {
    Open,
    /// No connections, from Linux 6.7 on.
    Closed,
}

impl Files {
    pub fn new(extra: impl IntoIterator<Item = Grant>, hidden: &[PathBuf]) -> Self {
        Self {
            shared: SYSTEM.iter().map(Grant::read).chain(DEVICES.iter().map(Grant::write)).chain(extra).collect(),
            hidden: SYSTEM_SECRETS.iter().map(PathBuf::from).chain(hidden.iter().cloned()).collect(),
            own: Vec::new(),
            tcp: Tcp::Open,
        }
    }

    /// The grants with links resolved and hidden paths cut out. They are worked out anew for each command, since links
    /// move and mounted secrets are replaced.
    pub fn resolve(&self) -> BTreeSet<Grant> {
        let mut hidden: Vec<PathBuf> = self.hidden.iter().filter_map(|path| path.canonicalize().ok()).collect();
        // Stands for the folders of all runs.
        hidden.push(Path::new(run_folders::PARENT).join("*"));
        let mut resolved = BTreeSet::new();
        for grant in &self.shared {
            if let Ok(path) = grant.path.canonicalize() {
                carve(path, grant.access, &hidden, &mut resolved);
            }
        }
        resolved.extend(self.own.iter().cloned());
        resolved
    }
}

/// Landlock has no exceptions, so a folder that holds something hidden is granted entry by entry.
fn carve(path: PathBuf, access: Access, hidden: &[PathBuf], into: &mut BTreeSet<Grant>) {
    if hidden.contains(&path) || run_folders::is_run_folder(&path) {
        return;
    }
    if !hidden.iter().any(|secret| secret.starts_with(&path)) {
        into.insert(Grant { path, access });
        return;
    }
    for entry in fs::read_dir(&path).into_iter().flatten().flatten() {
        // What a link leads to is granted, or not, where it lies.
        if entry.file_type().is_ok_and(|kind| !kind.is_symlink()) {
            carve(entry.path(), access, hidden, into);
        }
    }
    if !Path::new(run_folders::PARENT).starts_with(&path) {
        into.insert(Grant { path, access: Access::List });
    }
}
