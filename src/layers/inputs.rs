//! Holds a layer's inputs: the files that planning the layer reads, each with its git object id. Comparing the inputs
//! at two commits tells whether the layer's code changed, without reading any file.
use std::{collections::BTreeMap, sync::Arc};

use serde::{Deserialize, Serialize};

use super::{Entry, Kind, Tree, path};
use crate::common::ids::{Digest, Oid};

/// Every file that a layer reads, by its path from the repository's root. Cheap to clone.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Inputs(Arc<BTreeMap<Arc<str>, Entry>>);

impl Inputs {
    /// A hash of every input's path, kind and content.
    pub fn digest(&self) -> Digest {
        Digest::of(self.0.iter().flat_map(|(path, entry)| {
            let kind = match entry.kind {
                Kind::File => "file",
                Kind::Executable => "executable",
                Kind::Link(_) => "link",
                Kind::Submodule => "submodule",
            };
            [&**path, kind, entry.oid.as_str()]
        }))
    }

    /// The paths that only one of the two sets has, or whose content differs, in order.
    pub fn differing(&self, other: &Self) -> Vec<String> {
        let here = self.0.iter().filter(|(path, entry)| other.0.get(*path) != Some(entry)).map(|(path, _)| path);
        let there = other.0.keys().filter(|path| !self.0.contains_key(*path));
        let mut paths: Vec<_> = here.chain(there).map(|path| path.to_string()).collect();
        paths.sort();
        paths
    }

    /// A tree that has these files and no others.
    pub fn to_tree(&self) -> Tree {
        let mut tree = Tree::default();
        self.0.iter().for_each(|(path, entry)| tree.insert(path, entry.clone()));
        tree
    }

    pub fn contains(&self, path: &str) -> bool {
        self.0.contains_key(path)
    }

    pub fn paths(&self) -> impl ExactSizeIterator<Item = &str> {
        self.0.keys().map(|path| &**path)
    }

    /// The inputs that a change to the file or folder `changed` would touch, including a submodule that holds the path.
    pub fn touched_by<'a>(&'a self, changed: &'a str) -> impl Iterator<Item = &'a str> {
        let touches = move |path: &str, entry: &Entry| {
            path::is_within(path, changed) || (entry.kind == Kind::Submodule && path::is_within(changed, path))
        };
        self.0.iter().filter(move |(path, entry)| touches(path, entry)).map(|(path, _)| &**path)
    }
}

impl<P: Into<Arc<str>>> FromIterator<(P, Entry)> for Inputs {
    fn from_iter<I: IntoIterator<Item = (P, Entry)>>(entries: I) -> Self {
        Self(Arc::new(entries.into_iter().map(|(path, entry)| (path.into(), entry)).collect()))
    }
}

/// Collects paths and object ids, taking each for an ordinary file that is not executable.
impl<P: Into<Arc<str>>> FromIterator<(P, Oid)> for Inputs {
    fn from_iter<I: IntoIterator<Item = (P, Oid)>>(files: I) -> Self {
        files.into_iter().map(|(path, oid)| (path, Entry { kind: Kind::File, oid })).collect()
    }
}
