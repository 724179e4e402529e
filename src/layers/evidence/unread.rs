//! Lists the files that look as if a layer should read them, and that none does. A change to one of them plans nothing,
//! which must not pass unseen.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    sync::Arc,
};

use serde::{Deserialize, Serialize};

use super::{label, surroundings::Surroundings, yaml::quoted};
use crate::layers::{Layer, Tree, environments, module, path};

/// Examples, tests and ignored folders are left out.
#[derive(Clone, Debug, Default)]
pub struct Unread {
    /// Var files and backend files, by their paths.
    pub values: BTreeMap<String, UnreadValues>,
    pub code: BTreeSet<Arc<str>>,
}

/// A var file or backend file that no layer reads.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct UnreadValues {
    pub path: String,
    /// The key of .terrace.yml that would name the file: `var_files` or `backend_config`.
    pub key: String,
    /// The folder of the root that the file most likely belongs to.
    pub root: Option<String>,
}

impl UnreadValues {
    pub(super) fn new(path: &str, key: &str, root: Option<&str>) -> Self {
        Self { path: path.to_owned(), key: key.to_owned(), root: root.map(str::to_owned) }
    }

    /// The entry under `layers` in .terrace.yml that would make the file an environment of its root, in YAML.
    pub fn entry(&self) -> String {
        let dir = self.root.as_deref().unwrap_or("<folder>");
        let label = label::Label::of_file(&self.path, dir).without(&label::Label::of(dir));
        let environment =
            if label.is_empty() { String::new() } else { format!(" environment: {},", quoted(&label.name())) };
        let file = match &self.root {
            Some(root) if path::is_within(&self.path, root) => path::relative(root, &self.path),
            _ => format!("/{}", self.path),
        };
        format!("{{ dir: {},{environment} {}: [{}] }}", quoted(dir), self.key, quoted(&file))
    }
}

impl Unread {
    /// `fitting` are the files whose content fits a root.
    pub fn find(
        tree: &Tree,
        layers: &[Layer],
        surroundings: &Surroundings<'_>,
        mut fitting: Vec<UnreadValues>,
    ) -> Self {
        let read: HashSet<_> = layers.iter().flat_map(|layer| layer.inputs.paths()).collect();
        let folders: HashSet<_> = layers.iter().map(|layer| layer.dir.as_str()).collect();
        let mut unread = Self::default();
        for (file, _) in tree.iter().filter(|(file, _)| !read.contains(&***file)) {
            let name = path::name(file);
            let is_code = module::is_code_or_unit_file(name);
            let is_backend = environments::is_backend_config(file) || is_named_like_backend_file(name);
            if !(is_code || is_backend || environments::holds_values(file)) || surroundings.is_exempt(file) {
                continue;
            }
            if is_code {
                unread.code.insert(file.clone());
            } else {
                let root = surroundings.nearest_code(file).filter(|dir| folders.contains(dir));
                let key = if is_backend { "backend_config" } else { "var_files" };
                unread.values.insert(file.to_string(), UnreadValues::new(file, key, root));
            }
        }
        fitting.retain(|file| !read.contains(&*file.path));
        fitting.sort();
        unread.values.extend(fitting.into_iter().rev().map(|file| (file.path.clone(), file)));
        unread
    }
}

fn is_named_like_backend_file(name: &str) -> bool {
    name.strip_suffix(".hcl")
        .is_some_and(|stem| label::words(stem).any(|word| word == "backend") && !stem.ends_with(".tm"))
}
