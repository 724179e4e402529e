//! Reads, writes and removes files in a run's folder, where unreviewed code may have planted links, pipes or devices.
//! The parameter `run` is always the folder that a path must not leave.

use std::{
    fs::{self, File},
    io::{self, Read as _},
    os::unix::fs::{OpenOptionsExt as _, PermissionsExt as _},
    path::{Path, PathBuf},
};

use nix::libc;
use sha2::{Digest as _, Sha256};
use walkdir::WalkDir;

const SMALL_FILE: u64 = 1 << 20;

/// Resolves links, and refuses those that leave the run's folder. This is what holds where the kernel cannot confine.
pub fn resolve_within(run: &Path, path: &Path) -> io::Result<PathBuf> {
    let resolved = path.canonicalize()?;
    if resolved.starts_with(run.canonicalize()?) {
        Ok(resolved)
    } else {
        Err(io::Error::other(format!("{} is a link that leaves the run's folder", path.display())))
    }
}

/// Opens no link, device or pipe.
pub fn open_plain(path: &Path) -> io::Result<File> {
    let file = File::options().read(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(path)?;
    if file.metadata()?.is_file() {
        Ok(file)
    } else {
        Err(io::Error::other(format!("{} is not a plain file", path.display())))
    }
}

/// The SHA-256 of a plain file's content.
pub fn hash_of(path: &Path) -> io::Result<[u8; 32]> {
    let (mut file, mut hash, mut buffer) = (open_plain(path)?, Sha256::new(), [0; 16 << 10]);
    loop {
        match file.read(&mut buffer)? {
            0 => return Ok(hash.finalize().into()),
            read => hash.update(&buffer[..read]),
        }
    }
}

pub fn read_within(run: &Path, path: &Path, limit: u64) -> io::Result<Vec<u8>> {
    let file = open_plain(&resolve_within(run, path)?)?;
    let size = file.metadata()?.len();
    if size > limit {
        return Err(io::Error::other(format!("{} is larger than {} MiB", path.display(), limit >> 20)));
    }
    let mut content = Vec::with_capacity(size as usize);
    file.take(size).read_to_end(&mut content)?;
    Ok(content)
}

/// None if the file is missing, out of bounds or too large to be a setting or a source file. `file` is relative to `run`.
pub fn small_text(run: &Path, file: &Path) -> Option<String> {
    let bytes = read_within(run, &run.join(file), SMALL_FILE).ok()?;
    Some(String::from_utf8_lossy(&bytes).into_owned())
}

/// Replaces whatever has that name, without writing through it.
pub fn write_within(run: &Path, folder: &Path, name: &str, content: &[u8]) -> io::Result<()> {
    let path = resolve_within(run, folder)?.join(name);
    let _ = fs::remove_file(&path);
    io::Write::write_all(&mut File::create_new(path)?, content)
}

pub fn remove(root: &Path) {
    if fs::remove_dir_all(root).is_ok() {
        return;
    }
    // Some tools leave folders that are not writable.
    for entry in WalkDir::new(root).into_iter().flatten().filter(|entry| entry.file_type().is_dir()) {
        if let Ok(folder) =
            File::options().read(true).custom_flags(libc::O_NOFOLLOW | libc::O_DIRECTORY).open(entry.path())
        {
            let _ = folder.set_permissions(fs::Permissions::from_mode(0o700));
        }
    }
    if let Some(error) = fs::remove_dir_all(root).err().filter(|error| error.kind() != io::ErrorKind::NotFound) {
        tracing::warn!(run.folder = %root.display(), %error, "A run's folder could not be removed");
    }
}
