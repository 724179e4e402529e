//! Gathers the parsed files of one Terraform module, applies its override files, and indexes its blocks by name, so
//! that references such as `var.size` can be looked up. A single Terragrunt file is held as a `Module` too. An engine
//! is Terraform or OpenTofu, which differ in the files that they read.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use super::{
    Engine, Tree,
    hcl::{Attribute, Block, Expr, Format, ParseProblem, Source},
    path,
};

#[derive(Debug, Default)]
pub struct Module {
    pub dir: String,
    pub files: Vec<Arc<str>>,
    /// All blocks, each with the file that it is in.
    pub blocks: Vec<(Arc<str>, Arc<Block>)>,
    /// The parsed files, without their overrides applied.
    pub sources: Vec<(Arc<str>, Arc<Source>)>,
    /// The files that could not be parsed, each with the reason.
    pub problems: Vec<(Arc<str>, ParseProblem)>,
    /// Whether the code refers to `terraform.workspace`.
    pub uses_workspace: bool,
    /// Indexes into `blocks`, by keys such as `variable.size` and `data.archive_file.code`.
    named: HashMap<String, usize>,
    /// For each local value, the index of its block and its position among that block's attributes.
    locals: HashMap<String, (usize, usize)>,
}

/// A `backend` or `cloud` block.
pub struct Backend<'a> {
    pub file: &'a Arc<str>,
    /// Empty if the block does not parse.
    pub kind: &'a str,
    pub settings: &'a Expr,
}

impl Backend<'_> {
    /// Whether the block names its one workspace, as `cloud` and `remote` can.
    pub fn names_workspace(&self) -> bool {
        self.settings.get("workspaces").is_some_and(|workspaces| workspaces.get("name").is_some())
    }

    /// Whether the block selects workspaces by tags or by a prefix, of which a run has to choose one.
    pub fn has_several_workspaces(&self) -> bool {
        self.settings.get("workspaces").is_some() && !self.names_workspace()
    }
}

pub const UNIT_FILES: [&str; 2] = ["terragrunt.hcl", "terragrunt.hcl.json"];

pub fn has_unit_file(tree: &Tree, dir: &str) -> bool {
    UNIT_FILES.iter().any(|name| tree.get(&path::child(dir, name)).is_some())
}

pub fn is_code_or_unit_file(name: &str) -> bool {
    code_file(name).is_some() || UNIT_FILES.contains(&name)
}

pub fn is_test_file(name: &str) -> bool {
    [".tftest.hcl", ".tftest.json", ".tofutest.hcl", ".tofutest.json"].iter().any(|ending| name.ends_with(ending))
}

/// A code file's name without its extensions, and whether only OpenTofu reads it.
pub fn code_file(name: &str) -> Option<(&str, bool)> {
    let (stem, extension) = name.strip_suffix(".json").unwrap_or(name).rsplit_once('.')?;
    (matches!(extension, "tf" | "tofu") && !name.starts_with('.')).then_some((stem, extension == "tofu"))
}

pub fn is_override(file: &str) -> bool {
    code_file(path::name(file)).is_some_and(|(stem, _)| stem == "override" || stem.ends_with("_override"))
}

pub fn format_of(file: &str) -> Format {
    match (is_override(file), file.ends_with(".json")) {
        (false, false) => Format::Code,
        (false, true) => Format::CodeJson,
        (true, false) => Format::Override,
        (true, true) => Format::OverrideJson,
    }
}

pub fn is_tofu_file(file: &str) -> bool {
    code_file(path::name(file)).is_some_and(|(_, is_tofu)| is_tofu)
}

/// Terraform does not read `.tofu` files, and `a.tofu` hides `a.tf` from OpenTofu. `names` are the names of all files
/// of the module.
pub fn is_read_by(engine: Engine, file: &str, names: &HashSet<&str>) -> bool {
    let Some((stem, is_tofu)) = code_file(path::name(file)) else { return true };
    let json = if file.ends_with(".json") { ".json" } else { "" };
    match engine {
        Engine::Terraform => !is_tofu,
        Engine::Tofu => is_tofu || !names.contains(format!("{stem}.tofu{json}").as_str()),
        Engine::Terragrunt => true,
    }
}

/// Whether the engine reads a var file of this name unasked.
pub fn is_automatic_var_file(name: &str) -> bool {
    let name = name.strip_suffix(".json").unwrap_or(name);
    name == "terraform.tfvars" || name.ends_with(".auto.tfvars")
}

pub fn is_local_source(source: &str) -> bool {
    matches!(source, "." | "..") || ["./", "../", ".\\", "..\\"].iter().any(|start| source.starts_with(start))
}

impl Module {
    /// Applies override files as the engines do: after the ordinary files, in the order of their names.
    /// While `engine` is None, the files of both engines count.
    pub fn new(dir: &str, mut files: Vec<(Arc<str>, Arc<Source>)>, engine: Option<Engine>) -> Self {
        files.sort_by_cached_key(|(file, _)| is_override(file).then(|| path::name(file).to_owned()));
        let names: HashSet<_> = files.iter().map(|(file, _)| path::name(file)).collect();
        let mut module = Self { dir: dir.to_owned(), ..Self::default() };
        let mut overrides: HashMap<usize, Vec<_>> = HashMap::new();
        for (file, source) in &files {
            // What only one engine's override file replaces, the other engine still reads.
            let replaces = engine.is_some() || Engine::ALL.into_iter().all(|engine| is_read_by(engine, file, &names));
            let is_override = is_override(file);
            for block in &source.blocks {
                match is_override.then(|| module.index_of(&key_of(block)?)).flatten() {
                    Some(original) => overrides.entry(original).or_default().push((&**block, replaces)),
                    None => module.add(file, block),
                }
            }
            module.problems.extend(source.problem.map(|problem| (file.clone(), problem)));
            module.uses_workspace |= source.uses_workspace;
            module.files.push(file.clone());
        }
        for (index, overrides) in overrides {
            let (_, block) = &mut module.blocks[index];
            *block = Arc::new(overridden(block, &overrides));
        }
        module.sources = files;
        module
    }

    fn add(&mut self, file: &Arc<str>, block: &Arc<Block>) {
        let index = self.blocks.len();
        if block.kind == "locals" {
            let names = block.attributes.iter().enumerate();
            self.locals.extend(names.map(|(position, local)| (local.name.clone(), (index, position))));
        }
        self.named.extend(key_of(block).map(|key| (key, index)));
        self.blocks.push((file.clone(), block.clone()));
    }

    /// The index in `blocks` of the block with a key such as `variable.size`.
    pub fn index_of(&self, key: &str) -> Option<usize> {
        self.named.get(key).copied()
    }

    pub fn local(&self, name: &str) -> Option<(&Arc<str>, &Expr)> {
        let (index, position) = *self.locals.get(name)?;
        let (file, block) = &self.blocks[index];
        Some((file, &block.attributes[position].value))
    }

    pub fn of_kind<'a>(&'a self, kind: &'a str) -> impl DoubleEndedIterator<Item = (&'a Arc<str>, &'a Block)> {
        self.blocks.iter().filter(move |(_, block)| block.kind == kind).map(|(file, block)| (file, &**block))
    }

    /// Whether any expression of the module has a part that is `wanted`.
    pub fn contains(&self, wanted: &impl Fn(&Expr) -> bool) -> bool {
        self.blocks.iter().flat_map(|(_, block)| &block.attributes).any(|attribute| attribute.value.contains(wanted))
    }

    /// The module's last `backend` or `cloud` block. A `cloud` block is given as the `remote` backend.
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

/// A block's key, such as `data.archive_file.code` or `provider.aws.west`. None for a block without labels.
pub fn key_of(block: &Block) -> Option<String> {
    let alias = block.get("alias").filter(|_| block.kind == "provider").and_then(Expr::text);
    let labels: Vec<_> = block.labels.iter().map(String::as_str).chain(alias).collect();
    (!labels.is_empty()).then(|| format!("{}.{}", block.kind, labels.join(".")))
}

/// A block with its overrides applied in order. An override that `replaces` drops each earlier argument, and all earlier
/// nested blocks of each kind, that it defines anew.
fn overridden(original: &Block, overrides: &[(&Block, bool)]) -> Block {
    let (mut attributes, mut replaced) = (Vec::new(), HashSet::new());
    for (block, replaces) in overrides.iter().rev().chain([&(original, false)]) {
        let is_kept = |attribute: &&Attribute| !attribute.defines().iter().all(|name| replaced.contains(name));
        attributes.extend(block.attributes.iter().rev().filter(is_kept).cloned());
        if *replaces {
            replaced.extend(block.attributes.iter().flat_map(Attribute::defines));
        }
    }
    attributes.reverse();
    Block { kind: original.kind.clone(), labels: original.labels.clone(), attributes, line: original.line }
}
