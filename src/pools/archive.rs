//! Carries a folder from the server to a runner, as a tar that is compressed with zstd.

use std::{fs, io, path::Path, time::Duration};

use anyhow::{Context as _, Result};
use serde_bytes::ByteBuf;
use tar::{Archive, Builder};
use tempfile::TempDir;
use tokio::task::spawn_blocking;

use crate::common::capped::Capped;

const MAX_BYTES: usize = 512 << 20;
/// The part of the data folder in which files wait to be packed, or have been unpacked.
const SCRATCH: &str = "transfers";
/// Longer than runs last.
const ABANDONED_AFTER: Duration = Duration::from_secs(7 * 24 * 3600);

/// An empty folder that no run can reach unless it is given the folder.
pub fn scratch(data_dir: &Path) -> io::Result<TempDir> {
    fs::create_dir_all(data_dir.join(SCRATCH))?;
    tempfile::tempdir_in(data_dir.join(SCRATCH))
}

/// Removes the scratch folders that dead processes have left. Blocks.
pub fn remove_abandoned(data_dir: &Path) {
    for entry in fs::read_dir(data_dir.join(SCRATCH)).into_iter().flatten().flatten() {
        let age = entry.metadata().and_then(|found| found.modified()).ok().and_then(|time| time.elapsed().ok());
        if age > Some(ABANDONED_AFTER) {
            let _ = fs::remove_dir_all(entry.path());
        }
    }
}

pub async fn pack(folder: &Path) -> Result<ByteBuf> {
    let folder = folder.to_owned();
    let pack = move || {
        let mut tar = Builder::new(zstd::Encoder::new(Capped::new(MAX_BYTES), 1)?);
        tar.follow_symlinks(false);
        tar.sparse(false);
        tar.append_dir_all(".", folder)?;
        io::Result::Ok(tar.into_inner()?.finish()?.into_bytes())
    };
    Ok(spawn_blocking(pack).await?.context("the files cannot be sent to the runner")?.into())
}

pub async fn unpack(archive: ByteBuf, dest: &Path) -> Result<()> {
    let dest = dest.to_owned();
    let unpack = move || Archive::new(zstd::Decoder::new(archive.as_slice())?).unpack(dest);
    spawn_blocking(unpack).await?.context("the files from the server cannot be unpacked")
}
