//! Gives the analysis of powers, which does no I/O, the files of a commit and of the modules that were fetched for it.

use std::{
    collections::HashMap,
    fs::File,
    io::{self, Read as _},
    path::PathBuf,
    sync::Arc,
};

use super::Repository;
use crate::{
    common::ids::Oid,
    layers::{
        Layer, MAX_FILE_BYTES, Tree,
        powers::{self, Analysis, Downloads},
    },
};

/// Code from outside the repository, and where each of its blobs lies on this machine.
#[derive(Clone, Default)]
pub struct Fetched {
    pub downloads: Downloads,
    pub blobs: HashMap<Oid, PathBuf>,
}

impl Repository {
    /// What the plans of `layers`, which are of `tree`, could run, read or reach. Starts no process if all their files
    /// have been parsed before.
    pub async fn powers(
        &self,
        tree: &Arc<Tree>,
        layers: &[Arc<Layer>],
        fetched: &Fetched,
    ) -> anyhow::Result<Vec<Analysis>> {
        let (tree, layers, fetched) = (tree.clone(), layers.to_vec(), fetched.clone());
        let analyses = self.with_blobs(move |blobs| {
            powers::analyse(&tree, &layers, &fetched.downloads, &mut |oid| match fetched.blobs.get(oid) {
                Some(file) => read_start(File::open(file)?),
                None => blobs.read(oid, MAX_FILE_BYTES + 1),
            })
        });
        Ok(analyses.await??)
    }
}

fn read_start(file: File) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes).map(|_| bytes)
}
