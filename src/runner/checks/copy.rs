//! Fills a check's folder: first with the default branch's configuration and policies, then with the code under review.

use std::{fs, io, os::unix::fs::symlink, path::Path};

use walkdir::WalkDir;

use crate::layers::trusted::TrustedFiles;

/// Copies what a check takes from the default branch. Links are followed, since a link's target has to come from the
/// default branch too.
pub(super) fn copy_trusted(from: &Path, to: &Path, trusted_files: &TrustedFiles) -> io::Result<()> {
    let name = |file: &Path| file.strip_prefix(from).unwrap_or(file).to_string_lossy().into_owned();
    for entry in WalkDir::new(from).follow_links(true) {
        match entry {
            Ok(entry) if entry.file_type().is_file() && trusted_files.prefers_default_branch(&name(entry.path())) => {
                let copy = to.join(name(entry.path()));
                copy.parent().map(fs::create_dir_all).transpose()?;
                fs::copy(entry.path(), copy)?;
            }
            Err(error) if error.path().is_none_or(|file| trusted_files.prefers_default_branch(&name(file))) => {
                return Err(error.into());
            }
            _ => {}
        }
    }
    Ok(())
}

/// Copies the code, except `.git` folders and the files for which `is_excluded` is true. Links stay links. Whatever is
/// in `to` already is kept, so that the change cannot replace a file of the default branch's.
pub(super) fn copy_code(from: &Path, to: &Path, is_excluded: impl Fn(&str) -> bool) -> io::Result<()> {
    let mut entries = WalkDir::new(from).follow_root_links(false).into_iter();
    while let Some(entry) = entries.next() {
        let entry = entry?;
        let relative = entry.path().strip_prefix(from).map_err(io::Error::other)?;
        let (name, copy, kind) = (relative.to_string_lossy(), to.join(relative), entry.file_type());
        let existing = copy.symlink_metadata().ok();
        if kind.is_dir() {
            match existing {
                _ if entry.file_name() == ".git" => entries.skip_current_dir(),
                Some(existing) if !existing.is_dir() => entries.skip_current_dir(),
                _ => fs::create_dir_all(&copy)?,
            }
        } else if existing.is_some() || is_excluded(&name) || name.ends_with(".terraform/terraform.tfstate") {
            // `.terraform/terraform.tfstate` holds the backend's settings, which may include credentials.
        } else if kind.is_symlink() {
            symlink(fs::read_link(entry.path())?, &copy)?;
        } else if kind.is_file() && entry.path().to_string_lossy().contains("/.terraform/providers/") {
            // One provider can be most of a gigabyte.
            fs::hard_link(entry.path(), &copy).or_else(|_| fs::copy(entry.path(), &copy).map(drop))?;
        } else if kind.is_file() {
            fs::copy(entry.path(), &copy)?;
        }
    }
    Ok(())
}
