//! Discovery on repositories that exist only in memory.

mod commands;
mod config;
mod evidence;
mod finding;
mod fuzz;
mod hostile;
mod inputs;
mod order;
mod overrides;
mod powers;
mod scripts;
mod stacks;
mod states;
mod terragrunt;
mod tools;
mod unit_options;

use std::collections::HashMap;

use super::*;
use crate::common::ids::{Digest, LayerName, Oid};

const EMPTY_BACKEND: &str = "terraform {\n  backend \"s3\" {}\n}\n";
const VARIABLE: &str = "variable \"size\" {}\n";

#[derive(Clone, Default)]
struct Repo {
    tree: Tree,
    blobs: HashMap<Oid, Vec<u8>>,
    config: String,
    server: ServerRules,
}

fn repo() -> Repo {
    Repo::default()
}

fn backend(key: &str) -> String {
    format!("terraform {{\n  backend \"s3\" {{\n    bucket = \"states\"\n    key = \"{key}\"\n  }}\n}}\n")
}

fn calls(name: &str, source: &str, arguments: &str) -> String {
    format!("module \"{name}\" {{\n  source = \"{source}\"\n  {arguments}\n}}\n")
}

fn requires(constraint: &str) -> String {
    format!("terraform {{\n  required_version = \"{constraint}\"\n}}\n")
}

fn uses(expression: &str) -> String {
    format!("resource \"terraform_data\" \"it\" {{\n  input = {expression}\n}}\n")
}

impl Repo {
    fn entry(mut self, path: &str, kind: Kind, content: &[u8]) -> Self {
        let oid = Oid::new(Digest::of([content]).as_str());
        self.blobs.insert(oid.clone(), content.to_vec());
        self.tree.insert(path, Entry { kind, oid });
        self
    }

    fn file(self, path: &str, content: impl AsRef<[u8]>) -> Self {
        self.entry(path, Kind::File, content.as_ref())
    }

    /// Empty ones, separated by spaces.
    fn files(self, paths: &str) -> Self {
        paths.split_whitespace().fold(self, |repo, path| repo.file(path, ""))
    }

    fn link(self, path: &str, target: &str) -> Self {
        self.entry(path, Kind::Link(target.into()), target.as_bytes())
    }

    /// Its state's key is its folder.
    fn root(self, dir: &str, code: &str) -> Self {
        self.file(&path::child(dir, "main.tf"), backend(dir) + code)
    }

    /// Its backend is empty, and it needs the variable `size`.
    fn open_root(self, dir: &str) -> Self {
        self.file(&path::child(dir, "main.tf"), EMPTY_BACKEND.to_owned() + VARIABLE)
    }

    fn config(self, yaml: &str) -> Self {
        Self { config: yaml.into(), ..self }
    }

    fn discover(&self) -> Result<Catalog, DiscoveryError> {
        let tool_file = |(tool, path)| Some(ToolFile::parse(tool, path, &self.blobs[&self.tree.get(path)?.oid]));
        let tool_files = ToolFile::PATHS.into_iter().filter_map(tool_file).collect();
        let config = Config::parse(self.config.as_bytes()).unwrap().with_tool_files(tool_files);
        discover(&self.tree, &config, &self.server, &mut |oid| Ok(self.blobs[oid].clone()))
    }

    fn names(&self) -> Vec<String> {
        self.discover().unwrap().layers().iter().map(|layer| layer.name.to_string()).collect()
    }

    /// Each layer as `name var-files | backend-config @workspace`, sorted.
    fn found(&self) -> Vec<String> {
        let describe = |layer: &Layer| {
            let RunSettings { var_files, backend_config, workspace, .. } = layer.settings.clone();
            let workspace = Vec::from_iter(workspace.map(|name| format!("@{name}")));
            [vec![layer.name.to_string()], var_files, vec!["|".into()], backend_config, workspace].concat().join(" ")
        };
        let mut found = Vec::from_iter(self.discover().unwrap().layers().iter().map(|layer| describe(layer)));
        found.sort();
        found
    }

    #[track_caller]
    fn layer(&self, name: &str) -> Layer {
        (**self.discover().unwrap().get(name).unwrap()).clone()
    }

    /// A layer's inputs, leaving out each `main.tf`, separated by spaces.
    #[track_caller]
    fn reads(&self, name: &str) -> String {
        self.layer(name).inputs.paths().filter(|path| path::name(path) != "main.tf").collect::<Vec<_>>().join(" ")
    }

    /// Such as `app < base dns`, for each layer that follows another.
    fn order(&self) -> Vec<String> {
        let catalog = self.discover().unwrap();
        let followers = catalog.layers().iter().filter(|layer| !layer.after.is_empty());
        followers.map(|layer| format!("{} < {}", layer.name, layer.after.join(" "))).collect()
    }
}

impl Layer {
    /// The constraints that a program checks, separated by semicolons.
    fn requires(&self, program: CheckedBy) -> String {
        let own = self.dependencies.versions.iter().filter(|requirement| requirement.checked_by == program);
        own.map(|requirement| requirement.constraint.as_str()).collect::<Vec<_>>().join("; ")
    }

    fn has_note(&self, words: &str) -> bool {
        self.notes.iter().any(|note| note.contains(words))
    }
}
