//! The code of one folder, or one of Terragrunt's files, indexed by name.

use std::{collections::HashMap, sync::Arc};

use super::{
    hcl::{Block, Expr, Flaw, Source},
    path,
};

#[derive(Debug, Default)]
pub struct Module {
    pub dir: String,
    pub files: Vec<Arc<str>>,
    /// Each with its file.
    pub blocks: Vec<(Arc<str>, Arc<Block>)>,
    pub flaws: Vec<(Arc<str>, Flaw)>,
    pub uses_workspace: bool,
    /// Places in `blocks`, by keys such as `variable.size` and `data.archive_file.code`.
    named: HashMap<String, usize>,
    /// Places in `blocks`, and among that block's attributes.
    locals: HashMap<String, (usize, usize)>,
}

/// A `backend` or `cloud` block.
pub struct Backend<'a> {
    pub file: &'a Arc<str>,
    /// Empty if the block does not parse.
    pub kind: &'a str,
    pub settings: &'a Expr,
}

/// A code file's name without its extensions, and whether only OpenTofu reads it.
pub fn code_file(name: &str) -> Option<(&str, bool)> {
    let (stem, extension) = name.strip_suffix(".json").unwrap_or(name).rsplit_once('.')?;
    (matches!(extension, "tf" | "tofu") && !name.starts_with('.')).then_some((stem, extension == "tofu"))
}

pub fn is_override(file: &str) -> bool {
    code_file(path::name(file)).is_some_and(|(stem, _)| stem == "override" || stem.ends_with("_override"))
}

/// Whether the engine reads it unasked.
pub fn is_automatic_var_file(name: &str) -> bool {
    let name = name.strip_suffix(".json").unwrap_or(name);
    name == "terraform.tfvars" || name.ends_with(".auto.tfvars")
}

pub fn is_local_source(source: &str) -> bool {
    matches!(source, "." | "..") || ["./", "../", ".\\", "..\\"].iter().any(|start| source.starts_with(start))
}

impl Module {
    /// Of two definitions the later wins, so override files come last.
    pub fn new(dir: &str, files: Vec<(Arc<str>, Arc<Source>)>) -> Self {
        let mut module = Self { dir: dir.to_owned(), ..Self::default() };
        for (file, source) in files {
            for block in &source.blocks {
                module.add(&file, block);
            }
            module.flaws.extend(source.flaw.map(|flaw| (file.clone(), flaw)));
            module.uses_workspace |= source.uses_workspace;
            module.files.push(file);
        }
        module
    }

    fn add(&mut self, file: &Arc<str>, block: &Arc<Block>) {
        let place = self.blocks.len();
        if block.kind == "locals" {
            let names = block.attributes.iter().enumerate();
            self.locals.extend(names.map(|(index, local)| (local.name.clone(), (place, index))));
        } else if !block.labels.is_empty() {
            let key = format!("{}.{}", block.kind, block.labels.join("."));
            if let Some(&earlier) = self.named.get(&key).filter(|_| is_override(file)) {
                let attributes = &mut Arc::make_mut(&mut self.blocks[earlier].1).attributes;
                attributes.extend(block.attributes.iter().cloned());
                return;
            }
            self.named.insert(key, place);
        }
        self.blocks.push((file.clone(), block.clone()));
    }

    pub fn place_of(&self, key: &str) -> Option<usize> {
        self.named.get(key).copied()
    }

    pub fn local(&self, name: &str) -> Option<(&Arc<str>, &Expr)> {
        let (place, index) = *self.locals.get(name)?;
        let (file, block) = &self.blocks[place];
        Some((file, &block.attributes[index].value))
    }

    pub fn of_kind<'a>(&'a self, kind: &'a str) -> impl DoubleEndedIterator<Item = (&'a Arc<str>, &'a Block)> {
        self.blocks.iter().filter(move |(_, block)| block.kind == kind).map(|(file, block)| (file, &**block))
    }

    pub fn backend(&self) -> Option<Backend<'_>> {
        self.of_kind("terraform").rev().find_map(|(file, block)| match (block.get("cloud"), block.get("backend")) {
            (Some(settings), _) => Some(Backend { file, kind: "remote", settings }),
            (None, Some(backend)) => {
                let (kind, settings) = backend.entries().pop().unwrap_or(("", backend));
                Some(Backend { file, kind, settings })
            }
            (None, None) => None,
        })
    }
}
