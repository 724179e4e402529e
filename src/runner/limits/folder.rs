//! Measures the disk space that a run's folder takes, while code that wants to hide it may be at work there.

use std::{
    collections::HashSet,
    fs::{self, Metadata, Permissions},
    io,
    os::unix::fs::{MetadataExt as _, PermissionsExt as _},
    path::Path,
};

use nix::{
    errno::Errno,
    unistd::{AccessFlags, access},
};

/// What an empty file counts as, since a disk also runs out of inodes.
const SMALLEST_FILE: u64 = 4096;
const OWNER_MAY_LIST: u32 = 0o500;

/// Stops as soon as the answer is known. Follows no link, and counts a file with several names once.
pub fn takes_more_than(room: u64, root: &Path) -> bool {
    let (mut taken, mut counted, mut folders) = (0, HashSet::new(), vec![root.to_owned()]);
    while let Some(folder) = folders.pop() {
        let entries = match fs::read_dir(&folder) {
            Ok(entries) => entries,
            // What lies deeper than a path can reach could be of any size.
            Err(error) if error.kind() == io::ErrorKind::InvalidFilename => return true,
            Err(_) => continue,
        };
        for entry in entries.flatten() {
            let Ok(file) = entry.metadata() else { continue };
            if file.nlink() == 1 || counted.insert(file.ino()) {
                taken += bytes_on_disk(&file).max(SMALLEST_FILE);
            }
            if taken > room {
                return true;
            }
            if file.is_dir() {
                if access(&entry.path(), AccessFlags::R_OK | AccessFlags::X_OK) == Err(Errno::EACCES) {
                    let _ = fs::set_permissions(entry.path(), Permissions::from_mode(file.mode() | OWNER_MAY_LIST));
                }
                folders.push(entry.path());
            }
        }
    }
    false
}

/// Less than the length for a file with holes.
pub fn bytes_on_disk(file: &Metadata) -> u64 {
    file.blocks() * 512
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn holes_links_and_second_names_take_no_room_and_a_closed_folder_hides_nothing() {
        let (root, elsewhere) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        let (root, megabyte) = (root.path(), Vec::from_iter(std::iter::repeat_with(|| fastrand::u8(..)).take(1 << 20)));
        fs::write(elsewhere.path().join("large"), &megabyte).unwrap();
        symlink(elsewhere.path(), root.join("link")).unwrap();
        fs::File::create(root.join("hole")).unwrap().set_len(1 << 30).unwrap();
        fs::create_dir(root.join("closed")).unwrap();
        fs::write(root.join("closed/file"), &megabyte).unwrap();
        fs::hard_link(root.join("closed/file"), root.join("closed/again")).unwrap();
        fs::set_permissions(root.join("closed"), Permissions::from_mode(0o200)).unwrap();

        assert!(takes_more_than(1 << 20, root) && !takes_more_than(3 << 19, root));
    }
}
