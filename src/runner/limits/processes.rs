//! Measures what all processes of a plan hold together: threads, memory, and files that are in no folder.

use std::{collections::HashMap, fs, os::unix::fs::MetadataExt as _, path::Path, thread, time::Duration};

use nix::unistd::Pid;

use super::{Limits, folder::bytes_on_disk};
use crate::runner::{
    process_tree::{self, field, read_text},
    run_folders::is_run_folder,
};

/// A process that is starting a program shows its parent's memory as its own for a moment.
const SECOND_LOOK_AFTER: Duration = Duration::from_millis(20);

#[derive(Default)]
pub struct Usage {
    pub threads: u64,
    /// Without the files that are mapped, such as programs, which the kernel can drop at any time.
    pub memory: u64,
    pub deleted_bytes: u64,
}

#[derive(Clone, Copy)]
enum SharedPages {
    /// Quick to find out, and never too little.
    CountForEach,
    /// The kernel has to go through all pages for this.
    CountOnce,
}

/// Exact only as far as it takes to tell whether a limit is exceeded.
pub fn measure(supervisors: &[Pid], limits: Limits) -> Usage {
    let rough = add_up(supervisors, limits, SharedPages::CountForEach);
    if rough.memory <= limits.memory || rough.threads > limits.processes {
        return rough;
    }
    thread::sleep(SECOND_LOOK_AFTER);
    add_up(supervisors, limits, SharedPages::CountOnce)
}

fn add_up(supervisors: &[Pid], limits: Limits, shared_pages: SharedPages) -> Usage {
    let (mut usage, mut shared_memory, mut nameless) = (Usage::default(), 0, NamelessFiles::default());
    for process in process_tree::families(supervisors.iter().copied()) {
        usage.threads += process.threads.len() as u64;
        if usage.threads > limits.processes {
            break;
        }
        let Some((thread, status)) = process.living_thread() else { continue };
        let rollup = match shared_pages {
            SharedPages::CountForEach => String::new(),
            SharedPages::CountOnce => read_text(&thread.join("smaps_rollup")),
        };
        let bytes = |once, for_each| field(&rollup, once).or_else(|| field(&status, for_each)).unwrap_or(0) << 10;
        usage.memory += bytes("Pss_Anon:", "RssAnon:") + bytes("SwapPss:", "VmSwap:") + bytes("VmPTE:", "VmPTE:");
        shared_memory += bytes("Pss_Shmem:", "RssShmem:");
        nameless.add_open(thread);
        nameless.add_mapped(thread);
    }
    // A file in memory that is mapped shows in both figures.
    usage.memory += shared_memory.max(nameless.in_memory.values().sum());
    nameless.mapped.retain(|inode, _| !nameless.open.contains_key(inode));
    usage.deleted_bytes = nameless.open.values().chain(nameless.mapped.values()).copied().fold(0, u64::saturating_add);
    usage
}

/// The sizes of files that were deleted or never had a name, by inode.
#[derive(Default)]
struct NamelessFiles {
    in_memory: HashMap<u64, u64>,
    open: HashMap<u64, u64>,
    mapped: HashMap<u64, u64>,
}

impl NamelessFiles {
    fn add_open(&mut self, thread: &Path) {
        for link in process_tree::open_files(thread) {
            let Some(file) = fs::metadata(&link).ok().filter(|file| file.is_file() && file.nlink() == 0) else {
                continue;
            };
            let sizes = if process_tree::is_memory_file(&link) { &mut self.in_memory } else { &mut self.open };
            sizes.insert(file.ino(), bytes_on_disk(&file));
        }
    }

    /// Without a privilege, all that can be known of such a file's size is how far its mappings reach.
    fn add_mapped(&mut self, thread: &Path) {
        for (inode, reach) in read_text(&thread.join("maps")).lines().filter_map(deleted_mapping) {
            let size = self.mapped.entry(inode).or_default();
            *size = reach.max(*size);
        }
    }
}

/// The inode and the end of the mapped part, if this line of `maps` is for a deleted file of a run's folder.
fn deleted_mapping(line: &str) -> Option<(u64, u64)> {
    let words: Vec<_> = line.strip_suffix(" (deleted)")?.split_whitespace().collect();
    let [range, _, offset, _, inode, path, ..] = words[..] else { return None };
    let (hex, (start, end)) = (|text| u64::from_str_radix(text, 16).ok(), range.split_once('-')?);
    let reach = hex(offset)?.saturating_add(hex(end)? - hex(start)?);
    Path::new(path).ancestors().any(is_run_folder).then_some((inode.parse().ok()?, reach))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_runs_own_deleted_files_count_among_its_mappings() {
        let line = |path| format!("7f0000001000-7f0000003000 rw-s 00001000 fe:00 77      {path}");

        assert_eq!(deleted_mapping(&line("/tmp/terrace-run-1/run/tmp/a b (deleted)")), Some((77, 0x3000)));
        assert_eq!(deleted_mapping(&line("/tmp/terrace-run-1/run/tmp/kept")), None);
        assert_eq!(deleted_mapping(&line("/usr/lib/upgraded.so (deleted)")), None);
    }
}
