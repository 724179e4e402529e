//! Holds the code that has been fetched for an analysis, and lays it into the repository's tree, where it is then read
//! like any other.

use serde::{Deserialize, Serialize};

use std::{borrow::Cow, collections::BTreeMap};

use super::Package;
use crate::{
    common::ids::{Digest, Oid},
    layers::{Entry, Kind, Tree, path},
};

/// Where packages lie in the tree. Git allows no NUL in a path, so no repository can plant a file there. The folder is
/// as deep as `.terraform/modules`.
const PACKAGES: &str = "\0/modules";

/// Code that is not in the repository.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Download {
    Package(Package),
    Submodule { path: String, commit: Oid },
}

/// The files of one download.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Content {
    pub files: Tree,
    /// The folder among `files` that the package's address stands for. A registry may name one below the top.
    pub root: String,
}

impl Content {
    pub fn digest(&self) -> Digest {
        self.digest_of(|_| true)
    }

    /// The digests that the package may have once it is installed. The engines download it for its first call, and for
    /// further calls copy that folder without its dot files.
    pub fn digests_when_installed(&self) -> [Digest; 2] {
        [self.digest(), self.digest_of(|file| !path::segments(file).any(|name| name.starts_with('.')))]
    }

    fn digest_of(&self, counts: impl Fn(&str) -> bool) -> Digest {
        let files = self.files.iter().filter(|(path, _)| counts(path));
        Digest::of(files.flat_map(|(path, entry)| [&**path, entry.oid.as_str()]))
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Downloads(BTreeMap<Download, Content>);

impl Downloads {
    pub fn get(&self, download: &Download) -> Option<&Content> {
        self.0.get(download)
    }

    pub fn insert(&mut self, download: Download, content: Content) {
        self.0.insert(download, content);
    }

    /// The repository's files together with those of the downloads.
    pub fn added_to<'a>(&self, tree: &'a Tree) -> Cow<'a, Tree> {
        if self.0.is_empty() {
            return Cow::Borrowed(tree);
        }
        let below = |folder: &str, content: &Content| -> Vec<(String, Entry)> {
            content.files.iter().map(|(file, entry)| (path::child(folder, file), entry.clone())).collect()
        };
        let mut files = Vec::new();
        for (file, entry) in tree.iter() {
            let submodule = || Download::Submodule { path: file.to_string(), commit: entry.oid.clone() };
            match (entry.kind == Kind::Submodule).then(submodule).and_then(|submodule| self.get(&submodule)) {
                Some(content) => files.extend(below(file, content)),
                None => files.push((file.to_string(), entry.clone())),
            }
        }
        for (download, content) in &self.0 {
            if let Download::Package(package) = download {
                files.extend(below(&folder_of(package), content));
            }
        }
        Cow::Owned(files.into_iter().collect())
    }

    /// Where a folder of a package lies in the tree. None if the package has not been downloaded.
    pub(in crate::layers) fn locate(&self, package: &Package, folder: &str) -> Option<String> {
        let content = self.get(&Download::Package(package.clone()))?;
        Some(format!("{}/{}/{folder}", folder_of(package), content.root))
    }

    /// For a path of the tree that lies within a package: its path from the package's top.
    pub(in crate::layers) fn within_package(path: &str) -> Option<&str> {
        let below = path.strip_prefix(PACKAGES)?.strip_prefix('/')?;
        Some(below.split_once('/').map_or(".", |(_, within)| within))
    }
}

fn folder_of(package: &Package) -> String {
    let id = Digest::of([&package.address, package.version.as_deref().unwrap_or_default()]);
    path::child(PACKAGES, &id)
}
