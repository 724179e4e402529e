//! Collects what a layer's code takes from outside the repository: the versions of its engine (Terraform or OpenTofu)
//! and of Terragrunt, its providers, its remote modules, and existing objects.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use serde::{Deserialize, Serialize};

use super::{
    Engine,
    hcl::{Block, Expr},
    module::{self, Module},
    path,
};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Dependencies {
    /// The engine that a Terragrunt unit's `terraform_binary` names.
    pub terraform_binary: Option<Engine>,
    pub versions: BTreeSet<VersionRequirement>,
    /// OpenTofu before 1.12 cannot read a module that has a `language` block.
    pub has_language_block: bool,
    pub providers: BTreeSet<ProviderRequirement>,
    /// The remote modules that the code calls, and a Terragrunt unit's remote source.
    pub modules: BTreeSet<RemoteModule>,
    /// The files that have `import` blocks.
    pub import_files: BTreeSet<String>,
}

/// A constraint that a program checks its own version against.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct VersionRequirement {
    pub checked_by: CheckedBy,
    pub constraint: String,
}

/// The programs that differ in where they look for constraints.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum CheckedBy {
    /// Reads `required_version`, which an override file replaces.
    Terraform,
    /// Reads `required_version` as Terraform does, in `.tofu` files too.
    TofuBefore1_12,
    /// Reads `language` blocks, and `required_version` in `.tofu` files only. An override file replaces neither.
    TofuSince1_12,
    /// Reads `terragrunt_version_constraint`.
    Terragrunt,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ProviderRequirement {
    /// As written, or `hashicorp/<name>` where none is.
    pub source: String,
    pub constraint: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct RemoteModule {
    pub source: String,
    pub constraint: Option<String>,
}

impl Dependencies {
    pub fn require(&mut self, checked_by: CheckedBy, constraint: &str) {
        self.versions.insert(VersionRequirement { checked_by, constraint: constraint.to_owned() });
    }

    pub(super) fn extend(&mut self, other: Self) {
        self.terraform_binary = other.terraform_binary.or(self.terraform_binary);
        self.versions.extend(other.versions);
        self.has_language_block |= other.has_language_block;
        self.providers.extend(other.providers);
        self.modules.extend(other.modules);
        self.import_files.extend(other.import_files);
    }

    /// Adds the versions of engines and providers that one module asks for.
    pub(super) fn add_module(&mut self, module: &Module) {
        self.import_files.extend(module.of_kind("import").map(|(file, _)| file.to_string()));
        let names: HashSet<_> = module.files.iter().map(|file| path::name(file)).collect();
        let blocks = |engine, kind| -> Vec<(&str, &Block)> {
            let read = module.of_kind(kind).filter(|(file, _)| module::is_read_by(engine, file, &names));
            read.map(|(file, block)| (&**file, block)).collect()
        };
        for (engine, checked_by) in
            [(Engine::Terraform, CheckedBy::Terraform), (Engine::Tofu, CheckedBy::TofuBefore1_12)]
        {
            for constraint in required_versions(&blocks(engine, "terraform")) {
                self.require(checked_by, constraint);
            }
        }

        let tofu_blocks = module.of_kind("terraform").filter(|(file, _)| module::is_tofu_file(file));
        for constraint in tofu_blocks.filter_map(|(_, block)| required_version(block)) {
            self.require(CheckedBy::TofuSince1_12, constraint);
        }
        for (_, language) in blocks(Engine::Tofu, "language") {
            self.has_language_block = true;
            for constraint in language.all("compatible_with").filter_map(|with| with.get("opentofu")?.text()) {
                self.require(CheckedBy::TofuSince1_12, constraint);
            }
        }

        // Override files come last, and replace the whole entry of each provider that they name.
        let lists = module.of_kind("terraform").flat_map(|(_, block)| block.all("required_providers"));
        let providers: BTreeMap<_, _> = lists.flat_map(Expr::entries).collect();
        self.providers.extend(providers.into_iter().map(|(name, entry)| ProviderRequirement {
            source: entry.get("source").and_then(Expr::text).map_or_else(|| format!("hashicorp/{name}"), str::to_owned),
            constraint: entry.get("version").unwrap_or(entry).text().map(str::to_owned),
        }));
    }
}

fn required_version(block: &Block) -> Option<&str> {
    block.get("required_version")?.text()
}

/// The constraints of ordinary files add up. The last override file that has any replaces them all.
fn required_versions<'a>(blocks: &[(&str, &'a Block)]) -> Vec<&'a str> {
    let all = blocks.iter().filter_map(|(file, block)| Some((*file, required_version(block)?)));
    let overriding = all.clone().map(|(file, _)| file).rfind(|file| module::is_override(file));
    all.filter(|(file, _)| overriding.is_none_or(|last| last == *file)).map(|(_, constraint)| constraint).collect()
}
