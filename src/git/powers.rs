//! Gives the analysis of powers, which does no I/O, the files of a commit and of the modules that were fetched for it.

use serde::{Deserialize, Deserializer, Serialize, Serializer, ser::Error as _};
use serde_bytes::ByteBuf;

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
        powers::{self, Analysis, Downloads, UnseenCode},
    },
};

/// Code from outside the repository, with the content of its files.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Fetched {
    pub downloads: Downloads,
    pub blobs: HashMap<Oid, Blob>,
}

/// The content of a downloaded file. It is always serialised as that content, so no runner can name a file of the server.
#[derive(Clone)]
pub enum Blob {
    File(PathBuf),
    Sent(Arc<ByteBuf>),
}

impl Blob {
    /// The content, cut off one byte after `MAX_FILE_BYTES`.
    fn read(&self) -> io::Result<Vec<u8>> {
        let (mut bytes, limit) = (Vec::new(), MAX_FILE_BYTES as u64 + 1);
        match self {
            Self::File(path) => File::open(path)?.take(limit).read_to_end(&mut bytes)?,
            Self::Sent(content) => content.as_slice().take(limit).read_to_end(&mut bytes)?,
        };
        Ok(bytes)
    }
}

impl Serialize for Blob {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(&self.read().map_err(S::Error::custom)?)
    }
}

impl<'de> Deserialize<'de> for Blob {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Arc::deserialize(deserializer).map(Self::Sent)
    }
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
                Some(blob) => blob.read(),
                None => blobs.read(oid, MAX_FILE_BYTES + 1),
            })
        });
        Ok(analyses.await??)
    }

    /// Fails if the mirror lacks one of the layer's files.
    pub async fn unseen_code(&self, layer: Layer) -> anyhow::Result<UnseenCode> {
        let found = self
            .with_blobs(move |blobs| powers::find_unseen_code(&layer, &mut |oid| blobs.read(oid, MAX_FILE_BYTES + 1)));
        Ok(found.await??)
    }
}
