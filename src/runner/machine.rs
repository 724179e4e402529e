//! How much memory and disk, and how many processes, this machine or its container has room for. None means that the
//! system does not say.

use std::{
    fs,
    path::{Path, PathBuf},
};

use nix::sys::statvfs::statvfs;

use super::process_tree::{field, read_text};

const CONTROL_GROUPS: &str = "/sys/fs/cgroup";
const OWN_GROUPS: &str = "/proc/self/cgroup";

/// Where a control group says what memory it may use and does use.
struct MemoryFiles {
    limit: &'static str,
    used: &'static str,
    /// Starts the names in `memory.stat`.
    stat_prefix: &'static str,
}

const UNIFIED: MemoryFiles = MemoryFiles { limit: "memory.max", used: "memory.current", stat_prefix: "" };
const LEGACY: MemoryFiles =
    MemoryFiles { limit: "memory.limit_in_bytes", used: "memory.usage_in_bytes", stat_prefix: "total_" };

pub fn free_disk(folder: &Path) -> Option<u64> {
    let disk = statvfs(folder).ok()?;
    (u128::from(disk.blocks_available()) * u128::from(disk.fragment_size())).try_into().ok()
}

/// The least that the machine and each control group around this process have left, in bytes.
pub fn free_memory() -> Option<u64> {
    let in_groups = left_in_groups(CONTROL_GROUPS.as_ref(), &read_text(OWN_GROUPS.as_ref()));
    in_groups.into_iter().chain(of_meminfo("MemAvailable:")).min()
}

fn own_groups(controller: &str) -> Vec<PathBuf> {
    groups_around(CONTROL_GROUPS.as_ref(), &read_text(OWN_GROUPS.as_ref()), controller)
}

/// The least that the machine and each control group around this process have in all, in bytes.
pub fn total_memory() -> Option<u64> {
    let groups = own_groups("memory");
    let limits = groups.iter().flat_map(|group| [UNIFIED, LEGACY].map(|files| number(&group.join(files.limit))));
    limits.flatten().chain(of_meminfo("MemTotal:")).min()
}

/// How many processes and threads the machine and each control group around this process allow.
pub fn most_processes() -> Option<u64> {
    let groups = own_groups("pids");
    let of_kernel = ["/proc/sys/kernel/pid_max", "/proc/sys/kernel/threads-max"].map(PathBuf::from);
    let files = groups.iter().map(|group| group.join("pids.max")).chain(of_kernel);
    let of_user = field(&read_text("/proc/self/limits".as_ref()), "Max processes");
    files.filter_map(|file| number(&file)).chain(of_user).min()
}

/// How many processes of this container the kernel has killed for lack of memory.
pub fn memory_kills() -> Option<u64> {
    let groups = own_groups("memory");
    let mut files =
        groups.iter().flat_map(|group| ["memory.events", "memory.oom_control"].map(|name| group.join(name)));
    files.find_map(|file| field(&read_text(&file), "oom_kill "))
}

fn of_meminfo(name: &str) -> Option<u64> {
    field(&read_text("/proc/meminfo".as_ref()), name).map(|kibibytes| kibibytes << 10)
}

/// The folders of the process's control group and those above it, for cgroups v2 and v1. A container may not show the
/// path of its own group, but then has that group at the top.
fn groups_around(root: &Path, own_groups: &str, controller: &str) -> Vec<PathBuf> {
    let folders = |controller: &str| {
        let path_in = |line| str::split_once(line, ':')?.1.strip_prefix(controller)?.strip_prefix(":/");
        let own = Path::new(own_groups.lines().find_map(path_in).unwrap_or_default());
        own.ancestors().map(|group| root.join(controller).join(group)).collect::<Vec<_>>()
    };
    [folders(""), folders(controller)].concat()
}

fn left_in_groups(root: &Path, own_groups: &str) -> Option<u64> {
    let groups = groups_around(root, own_groups, "memory");
    groups.iter().filter_map(|group| left(group, &UNIFIED).or_else(|| left(group, &LEGACY))).min()
}

/// One control group's limit less its use, where the file cache counts as free.
fn left(group: &Path, files: &MemoryFiles) -> Option<u64> {
    let limit = number(&group.join(files.limit))?;
    let stat = read_text(&group.join("memory.stat"));
    let cached = ["inactive_file", "active_file"].map(|name| field(&stat, &format!("{}{name}", files.stat_prefix)));
    let used = number(&group.join(files.used))?.saturating_sub(cached.into_iter().flatten().sum());
    Some(limit.saturating_sub(used))
}

fn number(file: &Path) -> Option<u64> {
    fs::read_to_string(file).ok()?.trim().parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tightest_group_around_the_process_counts_in_either_layout() {
        let root = tempfile::tempdir().unwrap();
        let limit = |group: &str, names: [&str; 2], bytes: &str| {
            let folder = root.path().join(group);
            fs::create_dir_all(&folder).unwrap();
            fs::write(folder.join(names[0]), bytes).unwrap();
            fs::write(folder.join(names[1]), "100").unwrap();
        };
        limit("services", ["memory.max", "memory.current"], "500");
        limit("memory", ["memory.limit_in_bytes", "memory.usage_in_bytes"], "900");
        limit("memory/old", ["memory.limit_in_bytes", "memory.usage_in_bytes"], "300");

        assert_eq!(left_in_groups(root.path(), "0::/services/terrace\n"), Some(400));
        assert_eq!(left_in_groups(root.path(), "4:memory:/old/terrace\n0::/\n"), Some(200));
        assert_eq!(left_in_groups(root.path(), "4:memory:/not/shown\n"), Some(800));
    }

    #[test]
    fn a_control_group_has_its_file_cache_to_spare() {
        let group = tempfile::tempdir().unwrap();
        for (name, text) in [
            (UNIFIED.limit, "1000\n"),
            (UNIFIED.used, "900\n"),
            ("memory.stat", "anon 600\ninactive_file 200\nactive_file 100\n"),
        ] {
            fs::write(group.path().join(name), text).unwrap();
        }
        assert_eq!(left(group.path(), &UNIFIED), Some(400));

        fs::write(group.path().join(UNIFIED.limit), "max\n").unwrap();
        assert_eq!(left(group.path(), &UNIFIED), None);
    }
}
