//! Tells whether a cached provider is still what was downloaded. A power cut, a full disk or a careless clean-up can
//! damage one, and every run that needs it would fail from then on.

use std::{
    collections::{BTreeSet, HashMap},
    fs::File,
    io::{self, Read as _},
    os::unix::fs::MetadataExt as _,
    path::{Path, PathBuf},
    sync::{Mutex, MutexGuard, PoisonError},
};

use aws_lc_rs::digest::{self, SHA256};
use base64::{Engine as _, prelude::BASE64_STANDARD};
use walkdir::WalkDir;

/// The packages that were found intact. Hashing a large provider takes a second, so a package is hashed again only once
/// its files were touched.
#[derive(Default)]
pub struct Verified(Mutex<HashMap<PathBuf, Vec<FileStamp>>>);

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct FileStamp {
    /// From the package's folder.
    name: String,
    size: u64,
    /// The inode's change time, which every write and every change of mode sets.
    changed_at: (i64, i64),
    is_executable: bool,
}

impl Verified {
    /// Whether the package's files match one of `hashes`, which the engine recorded for the download. Blocks the
    /// thread.
    pub fn is_intact(&self, package: &Path, hashes: &BTreeSet<String>) -> bool {
        let Ok(files) = stamps(package) else { return false };
        let is_untouched = self.packages().get(package) == Some(&files);
        let is_intact = files.iter().any(|file| file.is_executable)
            && (is_untouched || content_hash(package, &files).is_ok_and(|hash| hashes.contains(&hash)));
        if is_intact {
            self.packages().insert(package.to_owned(), files);
        }
        is_intact
    }

    /// Takes a package for intact that the engine has just unpacked and hashed itself.
    pub fn note_download(&self, package: &Path) {
        self.packages().extend(stamps(package).map(|files| (package.to_owned(), files)));
    }

    fn packages(&self) -> MutexGuard<'_, HashMap<PathBuf, Vec<FileStamp>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn stamps(package: &Path) -> io::Result<Vec<FileStamp>> {
    let mut files = Vec::new();
    for entry in WalkDir::new(package).follow_links(true) {
        let entry = entry?;
        let found = entry.metadata()?;
        if !found.is_dir() {
            let name = entry.path().strip_prefix(package).map_err(io::Error::other)?.to_string_lossy().into_owned();
            let (changed_at, is_executable) = ((found.ctime(), found.ctime_nsec()), found.mode() & 0o100 != 0);
            files.push(FileStamp { name, size: found.len(), changed_at, is_executable });
        }
    }
    files.sort();
    Ok(files)
}

/// The `h1:` hash of lock files: the SHA-256 of what `sha256sum` prints for the files, in the order of their names.
fn content_hash(package: &Path, files: &[FileStamp]) -> io::Result<String> {
    let (mut listing, mut buffer) = (String::new(), vec![0; 1 << 20]);
    for FileStamp { name, .. } in files {
        let (mut file, mut hash) = (File::open(package.join(name))?, digest::Context::new(&SHA256));
        while let read @ 1.. = file.read(&mut buffer)? {
            hash.update(&buffer[..read]);
        }
        listing += &format!("{}  {name}\n", hex::encode(hash.finish()));
    }
    Ok(format!("h1:{}", BASE64_STANDARD.encode(digest::digest(&SHA256, listing.as_bytes()))))
}
