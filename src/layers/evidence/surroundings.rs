//! Tells where a file lies in relation to a repository's code: in whose folder, above which roots, or among examples
//! and tests, where nothing is deployed.

use std::collections::HashSet;

use super::label::{self, Label};
use crate::layers::{
    Config, Tree,
    module::{self, is_automatic_var_file},
    path,
    roots::DOWNLOADED,
};

/// What lies in a folder of one of these names is not deployed.
const NOT_DEPLOYED: [&str; 8] =
    ["example", "examples", "samples", "tests", "fixtures", "testdata", "templates", "node_modules"];

pub struct Surroundings<'a> {
    tree: &'a Tree,
    config: &'a Config,
    /// The folders that hold a module or a Terragrunt unit.
    code: HashSet<&'a str>,
    roots: HashSet<&'a str>,
    /// The folders that have a root somewhere below them.
    above_roots: HashSet<&'a str>,
}

impl<'a> Surroundings<'a> {
    pub fn new(tree: &'a Tree, config: &'a Config, roots: impl Iterator<Item = &'a str>) -> Self {
        let code = tree
            .iter()
            .filter(|(file, _)| module::is_code_or_unit_file(path::name(file)))
            .map(|(file, _)| path::parent(file));
        let roots = HashSet::from_iter(roots);
        let above_roots = roots.iter().flat_map(|dir| path::upwards(dir).skip(1)).collect();
        Self { tree, config, code: code.collect(), roots, above_roots }
    }

    /// The folder of the module or unit that the file lies in, or below.
    pub fn nearest_code<'f>(&self, file: &'f str) -> Option<&'f str> {
        path::upwards(path::parent(file)).find(|dir| self.code.contains(dir))
    }

    /// The nearest folder that holds both the file and a root.
    pub fn nearest_above_roots<'f>(&self, file: &'f str) -> &'f str {
        path::upwards(path::parent(file)).find(|dir| self.has_roots_below(dir)).unwrap_or(".")
    }

    /// Whether a file is for the code in the folder `dir` alone, in or below which it lies. A tree of values may well have
    /// the declarations of its variables at its top.
    pub fn keeps_to_itself(&self, dir: &str, file: &str) -> bool {
        let is_beside = dir == path::parent(file);
        match (self.roots.contains(dir), self.has_roots_below(dir)) {
            (true, has_roots_below) => is_beside || !has_roots_below,
            (false, true) => false,
            (false, false) => !Label::of(path::name(dir)).is_empty(),
        }
    }

    fn has_roots_below(&self, dir: &str) -> bool {
        self.above_roots.contains(dir)
    }

    /// Whether the file lies at most two folders deep in a root, or in a folder above a root.
    pub fn is_near_a_root(&self, file: &str) -> bool {
        path::upwards(path::parent(file)).take(3).any(|dir| self.roots.contains(dir) || self.has_roots_below(dir))
    }

    /// Whether the file is a var file that the engine reads because of its name.
    pub fn is_read_unasked(&self, file: &str) -> bool {
        is_automatic_var_file(path::name(file)) && self.code.contains(path::parent(file))
    }

    /// Whether the file is an example, a test's, or in a folder that .terrace.yml ignores.
    pub fn is_exempt(&self, file: &str) -> bool {
        // A root is deployed whatever its folder is called, so only the folders below it count.
        let mut folders = path::upwards(path::parent(file)).take_while(|dir| !self.roots.contains(dir));
        label::is_example(path::name(file))
            || folders.any(|dir| self.is_not_deployed(dir))
            || self.config.ignores(path::parent(file))
    }

    fn is_not_deployed(&self, dir: &str) -> bool {
        let name = path::name(dir).to_lowercase();
        NOT_DEPLOYED.contains(&&*name) || DOWNLOADED.contains(&&*name) || (name == "test" && !self.is_environment(dir))
    }

    /// Whether a folder named `test` is an environment's: it lies in one such as `envs`, or beside one such as `prod`.
    fn is_environment(&self, dir: &str) -> bool {
        let above = path::parent(dir);
        let is_for_values = above != "." && !self.code.contains(above) && Label::of(path::name(above)).is_empty();
        let has = |name: &&str| self.tree.is_folder(&path::child(above, name));
        is_for_values || ["dev", "development", "stage", "staging", "stg", "prod", "production", "prd"].iter().any(has)
    }
}
