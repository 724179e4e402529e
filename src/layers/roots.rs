//! Finds the folders that are deployed, which are root modules and Terragrunt units, and tells them from called
//! modules, examples and templates. Each such root becomes one or more of the layers that Terrace plans and applies.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Bound,
};

use super::{
    Config, DiscoveryError, Kind, RunSettings,
    discover::Budget,
    environments,
    eval::{Evaluator, WILDCARD, may_equal},
    hcl::Expr,
    module::{self, Module, UNIT_FILES},
    path,
    sources::Sources,
};

/// Below a folder of one of these names, a module is a root only if it has a backend.
const NOT_DEPLOYED: [&str; 8] = ["modules", "_modules", "example", "examples", "test", "tests", "fixtures", "testdata"];
/// The folders into which tools download code. They are never searched.
pub const DOWNLOADED: [&str; 3] = [".terraform", ".terragrunt-cache", ".external_modules"];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Root {
    Module,
    TerragruntUnit,
}

/// How the folders of a repository use each other.
#[derive(Default)]
struct Uses {
    /// The folders that a `module` block calls.
    called: BTreeSet<String>,
    /// The folders that a Terragrunt unit names as its `terraform.source`.
    unit_sources: BTreeSet<String>,
    /// Files that are included by a unit, or linked from another folder.
    shared_files: BTreeSet<String>,
}

/// The roots by folder, without those that .terrace.yml ignores. Adds a note for a likely root that is skipped.
pub fn find(
    sources: &mut Sources<'_>,
    config: &Config,
    budget: &mut Budget,
    notes: &mut Vec<String>,
) -> Result<BTreeMap<String, Root>, DiscoveryError> {
    let tree = sources.tree;
    let folders_with = |is_wanted: &dyn Fn(&str) -> bool| -> BTreeSet<&str> {
        let files = tree.iter().map(|(file, _)| &**file).filter(|file| is_wanted(path::name(file)));
        files.map(path::parent).filter(|dir| !has_segment(dir, &DOWNLOADED)).collect()
    };
    let code = folders_with(&|name| module::code_file(name).is_some());
    let is_unlisted = |dir: &str| !config.ignores(dir) && !config.declares(dir);

    let mut uses = Uses::default();
    let (no_roots, settings) = (BTreeSet::new(), RunSettings::default());
    for dir in &code {
        let module = sources.module(dir, None);
        uses.add(&module, sources);
        if module.of_kind("module").any(|(_, call)| call.get("source").is_some_and(|source| source.text().is_none())) {
            let mut evaluator = Evaluator::new(sources, &no_roots, dir, &settings);
            let folders = evaluator.computed_sources();
            budget.spend(evaluator.findings.steps)?;
            for folder in folders {
                budget.spend(uses.add_computed_call(dir, &folder, &code))?;
            }
        }
    }
    let links =
        tree.iter().filter(|(file, entry)| matches!(entry.kind, Kind::Link(_)) && environments::holds_values(file));
    uses.shared_files.extend(
        links.filter_map(|(link, _)| tree.resolve(link).target.filter(|it| path::parent(it) != path::parent(link))),
    );
    let mut units = Vec::new();
    for dir in folders_with(&|name| UNIT_FILES.contains(&name)) {
        let mut evaluator = Evaluator::new(sources, &no_roots, dir, &settings);
        let outline = evaluator.outline();
        budget.spend(evaluator.findings.steps)?;
        uses.shared_files.extend(outline.includes.iter().map(|file| file.to_string()));
        if let Some(source) = outline.local_source.filter(|source| source != dir) {
            // Terragrunt copies the unit's own code over its source, and the calls start there.
            uses.add_calls(&sources.module(dir, None), &source, sources);
            uses.unit_sources.insert(source);
        }
        if outline.has_source || outline.has_parse_problem || !outline.includes.is_empty() || code.contains(dir) {
            units.push(dir);
        }
    }

    let mut roots = BTreeMap::new();
    for dir in &code {
        let module = sources.module(dir, None);
        if uses.is_root(&module, sources) {
            roots.insert(dir.to_string(), Root::Module);
        } else if module.backend().is_some() && !uses.unit_sources.contains(*dir) && is_unlisted(dir) {
            notes.push(format!("`{dir}` is skipped as other folders link to all its code; list it under `layers` in .terrace.yml if it is deployed"));
        }
    }
    let is_parent = |dir: &str| UNIT_FILES.iter().any(|name| uses.shared_files.contains(&path::child(dir, name)));
    roots.extend(units.into_iter().filter(|dir| !is_parent(dir)).map(|dir| (dir.to_owned(), Root::TerragruntUnit)));
    roots.retain(|dir, _| {
        let is_scaffolding = has_segment(dir, &["templates"]) || dir.contains("{{");
        if is_scaffolding && is_unlisted(dir) {
            notes.push(format!("`{dir}` is skipped as it lies among templates; list it under `layers` in .terrace.yml if it is deployed"));
        }
        !is_scaffolding && !config.ignores(dir)
    });
    sources.check()?;
    Ok(roots)
}

fn has_segment(dir: &str, names: &[&str]) -> bool {
    path::segments(dir).any(|segment| names.iter().any(|name| segment.eq_ignore_ascii_case(name)))
}

impl Uses {
    fn add(&mut self, module: &Module, sources: &Sources<'_>) {
        self.add_calls(module, &module.dir, sources);
        let targets = module.files.iter().filter_map(|file| sources.tree.resolve(file).target);
        self.shared_files.extend(targets.filter(|file| path::parent(file) != module.dir));
    }

    /// Records the local modules that `module` calls when it lies in the folder `from`.
    fn add_calls(&mut self, module: &Module, from: &str, sources: &Sources<'_>) {
        let called = module.of_kind("module").filter_map(|(_, call)| call.get("source").and_then(Expr::text));
        let local = called.filter(|source| module::is_local_source(source));
        let folders = local.filter_map(|source| sources.tree.resolve(&path::child(from, source)).target);
        self.called.extend(folders.filter(|folder| folder != from));
    }

    /// Records the folders among `code` that a computed source, whose unknown parts are wildcards, may lead to from the
    /// folder `from`. Returns how many it looked at.
    fn add_computed_call(&mut self, from: &str, source: &str, code: &BTreeSet<&str>) -> usize {
        let start = source.split(WILDCARD).next().unwrap_or_default();
        // A source such as `../${name}` would take in every root beside the caller.
        if source.contains(WILDCARD)
            && from.starts_with(start)
            && path::segments(from).count() <= path::segments(source).count()
        {
            return 0;
        }
        let near = Vec::from_iter(
            code.range::<str, _>((Bound::Included(start), Bound::Unbounded)).take_while(|dir| dir.starts_with(start)),
        );
        self.called
            .extend(near.iter().filter(|dir| ***dir != from && may_equal(source, dir)).map(|dir| dir.to_string()));
        near.len()
    }

    /// Whether a module is deployed by itself. The signs are a backend, or else a provider in a module that nothing
    /// uses.
    fn is_root(&self, module: &Module, sources: &Sources<'_>) -> bool {
        let dir = &module.dir;
        let has_own_settings = || {
            sources.tree.children(dir).filter(|file| !self.shared_files.contains(*file)).any(|file| {
                [".tfvars", ".tfvars.json", ".tfbackend", "backend.hcl", ".lock.hcl"]
                    .iter()
                    .any(|end| file.ends_with(end))
            })
        };
        let only_serves_others = self.unit_sources.contains(dir)
            || module.files.iter().all(|file| self.shared_files.contains(&**file)) && !has_own_settings();
        match module.backend() {
            // A module with an empty backend may exist only to be filled in by Terragrunt, or by folders that link to
            // its files.
            Some(backend) => {
                let is_an_environment = environments::from_path(dir).is_some_and(environments::is_common_name);
                !only_serves_others
                    || (is_an_environment && !self.unit_sources.contains(dir))
                    || !backend.settings.entries().is_empty()
                    || !environments::find(sources.tree, dir).is_empty()
            }
            None => {
                // A file that cannot be parsed may be the one with the backend.
                let is_own = |file: &str| {
                    !self.shared_files.contains(file) || has_own_settings() || environments::from_path(dir).is_some()
                };
                let may_be_root =
                    module.of_kind("provider").any(|(file, _)| is_own(file)) || !module.problems.is_empty();
                may_be_root && !only_serves_others && !self.called.contains(dir) && !has_segment(dir, &NOT_DEPLOYED)
            }
        }
    }
}
