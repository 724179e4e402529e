//! Writes chosen files of a git tree to a folder, where Terraform can then run. They are written byte for byte: no git
//! filter, attribute or hook is applied.

use std::{
    collections::BTreeMap,
    fs,
    io::{self, Read, Write},
    os::unix::fs::{OpenOptionsExt, symlink},
    path::{Path, PathBuf},
};

use super::{Blobs, Repository, Result};
use crate::{
    common::ids::Oid,
    layers::{Entry, Kind, MAX_FILE_BYTES, Tree, path},
};

pub const LFS_POINTER: &[u8] = b"version https://git-lfs.github.com/spec/";
const MAX_POINTER_BYTES: u64 = 1024;

/// Replaces the target of a link that is not allowed, so that reading the link fails.
const BROKEN_TARGET: &str = "this link leaves the repository or goes in a circle";

/// The placeholders among the exported files, whose real content the caller has to fetch.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Exported {
    /// The path of each submodule's empty folder, and the commit that belongs there.
    pub submodules: Vec<(String, Oid)>,
    pub lfs_pointers: Vec<String>,
}

impl Repository {
    /// Writes `paths` below `dest`, leaving out those that the tree does not have. Nothing is written outside `dest`,
    /// and no link leads out of it.
    pub async fn export(&self, tree: &Tree, paths: &[impl AsRef<str>], dest: &Path) -> Result<Exported> {
        let entries = paths.iter().map(AsRef::as_ref).filter_map(|path| {
            let mut entry = tree.get(path)?.clone();
            if let Kind::Link(target) = &mut entry.kind
                && (target.is_empty() || target.contains('\0') || tree.resolve(path).target.is_none())
            {
                *target = BROKEN_TARGET.into();
            }
            Some((path.to_owned(), entry))
        });
        let (entries, dest) = (entries.collect(), dest.to_owned());
        Ok(self.with_blobs(move |blobs| write_all(&entries, &dest, blobs)).await??)
    }

    /// What `.gitmodules` gives as the address of the submodule at `path`.
    pub async fn submodule_url(&self, treeish: &Oid, path: &str) -> Result<Option<String>> {
        let Some(bytes) = self.read(treeish, ".gitmodules").await? else { return Ok(None) };
        if bytes.len() > MAX_FILE_BYTES {
            Err(io::Error::other(".gitmodules is larger than the limit of 4 MB"))?;
        }
        // The content goes through a file because git does not skip a byte-order mark when it reads a blob.
        let file = tempfile::NamedTempFile::new()?;
        fs::write(&file, bytes)?;
        let name = file.path().to_string_lossy();
        let listing = self.0.run(&["config", "--no-includes", "--file", &name, "--null", "--list"]).await?;
        let listing = String::from_utf8_lossy(&listing);
        let values: BTreeMap<_, _> = listing.split('\0').filter_map(|entry| entry.split_once('\n')).collect();
        let mut at_path = values.iter().filter(|(_, value)| value.trim_end_matches('/') == path);
        let section = at_path.find_map(|(key, _)| key.strip_suffix(".path"));
        Ok(section.and_then(|section| values.get(&*format!("{section}.url"))).map(|url| (*url).to_owned()))
    }
}

fn write_all(entries: &BTreeMap<String, Entry>, dest: &Path, blobs: &mut Blobs) -> io::Result<Exported> {
    fs::create_dir_all(dest)?;
    let mut exported = Exported::default();
    for (path, entry) in entries {
        write(path, entry, dest, blobs, &mut exported)
            .map_err(|error| io::Error::new(error.kind(), format!("cannot check out `{path}`: {error}")))?;
    }
    Ok(exported)
}

fn write(path: &str, entry: &Entry, dest: &Path, blobs: &mut Blobs, exported: &mut Exported) -> io::Result<()> {
    if path.split('/').any(|name| matches!(name, "" | "." | "..") || name.eq_ignore_ascii_case(".git")) {
        return Err(io::Error::other("git allows no such path"));
    }
    let place = make_folders(dest, path::parent(path))?.join(path::name(path));
    match &entry.kind {
        Kind::Link(target) => symlink(&**target, place),
        Kind::Submodule => {
            exported.submodules.push((path.to_owned(), entry.oid.clone()));
            make_folders(dest, path).map(drop)
        }
        Kind::File | Kind::Executable => {
            let mode = if entry.kind == Kind::Executable { 0o755 } else { 0o644 };
            let mut file = fs::OpenOptions::new().write(true).create_new(true).mode(mode).open(place)?;
            blobs.stream(&entry.oid, |content| {
                let mut start = Vec::new();
                content.take(MAX_POINTER_BYTES).read_to_end(&mut start)?;
                if start.starts_with(LFS_POINTER) && content.limit() == 0 {
                    exported.lfs_pointers.push(path.to_owned());
                }
                file.write_all(&start)?;
                io::copy(content, &mut file).map(drop)
            })
        }
    }
}

/// Unlike `create_dir_all`, this never follows a symbolic link.
fn make_folders(dest: &Path, dir: &str) -> io::Result<PathBuf> {
    let mut place = dest.to_owned();
    for name in path::segments(dir) {
        place.push(name);
        if !fs::symlink_metadata(&place).is_ok_and(|found| found.is_dir()) {
            fs::create_dir(&place)?;
        }
    }
    Ok(place)
}
