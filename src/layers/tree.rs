//! Lists the files of one commit, without their content, and resolves paths and symbolic links among them as a checkout
//! would. Only files are stored: a folder exists if some file lies below it.

use std::{
    collections::BTreeMap,
    ops::Bound::{Included, Unbounded},
    sync::Arc,
};

use serde::{Deserialize, Serialize};

use super::path;
use crate::common::ids::Oid;

/// The most links that Linux follows in one path.
const MAX_LINKS: usize = 40;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Tree(BTreeMap<Arc<str>, Entry>);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    #[serde(default, skip_serializing_if = "Kind::is_plain")]
    pub kind: Kind,
    pub oid: Oid,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    #[default]
    File,
    Executable,
    /// A symbolic link, with its target as written.
    Link(Arc<str>),
    /// The entry's `oid` is that of a commit in another repository.
    Submodule,
}

impl Kind {
    fn is_plain(&self) -> bool {
        *self == Self::File
    }

    pub fn is_file(&self) -> bool {
        matches!(self, Self::File | Self::Executable)
    }
}

/// Where a path leads.
#[derive(Debug)]
pub struct Resolved {
    /// The links that were followed, in order.
    pub links: Vec<String>,
    /// The path without links, which need not exist. A path into a submodule ends at the submodule. None if the path
    /// leaves the repository or its links go in a circle.
    pub target: Option<String>,
}

impl Tree {
    pub fn get(&self, path: &str) -> Option<&Entry> {
        self.0.get(path)
    }

    pub fn insert(&mut self, path: &str, entry: Entry) {
        self.0.insert(path.into(), entry);
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&Arc<str>, &Entry)> {
        self.0.iter()
    }

    pub fn is_folder(&self, path: &str) -> bool {
        self.below(path).next().is_some()
    }

    /// Everything in a folder, at any depth.
    pub fn below(&self, dir: &str) -> impl Iterator<Item = (&Arc<str>, &Entry)> + use<'_> {
        let prefix = path::child(dir, "");
        self.starting_at(&prefix).take_while(move |(path, _)| path.starts_with(&prefix))
    }

    /// The paths of the files and folders directly in a folder. Whatever lies deeper is skipped at no cost.
    pub fn children(&self, dir: &str) -> impl Iterator<Item = &str> + use<'_> {
        let prefix = path::child(dir, "");
        let mut rest = self.starting_at(&prefix);
        std::iter::from_fn(move || {
            let path: &str = rest.next()?.0;
            let Some(slash) = path.strip_prefix(&prefix)?.find('/') else { return Some(path) };
            let folder = &path[..prefix.len() + slash];
            // `0` is the character after `/`.
            rest = self.starting_at(&format!("{folder}0"));
            Some(folder)
        })
    }

    /// Follows links and `..` as the operating system would.
    pub fn resolve(&self, path: &str) -> Resolved {
        let (mut links, mut at) = (Vec::new(), String::from("."));
        let mut pending: Vec<_> = path::segments(path).rev().collect();
        while let Some(segment) = pending.pop() {
            if segment == ".." {
                if at == "." {
                    return Resolved { links, target: None };
                }
                at = path::parent(&at).to_owned();
                continue;
            }
            let next = path::child(&at, segment);
            match self.get(&next).map(|entry| &entry.kind) {
                Some(Kind::Link(target)) => {
                    links.push(next);
                    if target.starts_with('/') || links.len() > MAX_LINKS {
                        return Resolved { links, target: None };
                    }
                    pending.extend(path::segments(target).rev());
                }
                Some(Kind::Submodule) if !pending.contains(&"..") => return Resolved { links, target: Some(next) },
                _ => at = next,
            }
        }
        Resolved { links, target: Some(at) }
    }

    /// The file that a path leads to.
    pub fn file(&self, path: &str) -> Option<&Entry> {
        let entry = match self.get(path) {
            Some(entry) if entry.kind.is_file() => entry,
            _ => self.get(&self.resolve(path).target?)?,
        };
        entry.kind.is_file().then_some(entry)
    }

    /// An entry with the tree's own copy of its path, which is cheap to keep.
    pub(super) fn entry(&self, path: &str) -> Option<(&Arc<str>, &Entry)> {
        self.0.get_key_value(path)
    }

    fn starting_at(&self, path: &str) -> std::collections::btree_map::Range<'_, Arc<str>, Entry> {
        self.0.range::<str, _>((Included(path), Unbounded))
    }
}

impl<P: Into<Arc<str>>> FromIterator<(P, Entry)> for Tree {
    fn from_iter<I: IntoIterator<Item = (P, Entry)>>(entries: I) -> Self {
        Self(entries.into_iter().map(|(path, entry)| (path.into(), entry)).collect())
    }
}
