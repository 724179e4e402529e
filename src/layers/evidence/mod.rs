//! Works out which layers each root has, and with which var files, backend config and workspace. The strongest evidence
//! wins:
//!
//! 1. .terrace.yml, which `discover.rs` sees to;
//! 2. the file of another tool, such as Atlantis (`tools/`);
//! 3. the commands that the repository runs (`commands/`);
//! 4. the names and content of the files (`environments.rs`, then `files.rs` and `pairing.rs`);
//! 5. the code (`code.rs`).
//!
//! Each kind of evidence gives `Variant`s. Weaker evidence supplies only what the stronger leaves open.

mod code;
mod commands;
mod declared;
mod files;
mod label;
mod merge;
mod pairing;
mod root_module;
mod surroundings;
mod tools;
mod unread;
mod variant;
pub mod yaml;

use std::collections::{BTreeMap, HashMap};

pub use code::{is_plain_value, may_set_variable};
use commands::Command;
pub use declared::Declared;
use files::RootFiles;
use label::Label;
use pairing::Pairing;
use root_module::{Keys, RootModule};
pub use surroundings::Surroundings;
use tools::Workflow;
pub use tools::{OtherTool, ToolFile};
pub use unread::{Unread, UnreadValues};
use variant::DEFAULT_WORKSPACE;
pub use variant::Variant;

use super::{
    DiscoveryError, Problem, Tree, discover::Budget, environments, path, roots::Root, ruling::Ruling, sources::Sources,
};

/// How `terrace layers` names the kinds of evidence that are not one file.
const BY_NAMES: &str = "file names";
const BY_CONTENT: &str = "file content";
pub const BY_CODE: &str = "code";
pub const KINDS_OF_EVIDENCE: [&str; 3] = [BY_NAMES, BY_CONTENT, BY_CODE];

pub struct Finder<'a, 's> {
    sources: &'a mut Sources<'s>,
    ruling: &'a Ruling<'a>,
    declared: &'a Declared,
    /// The roots that are no Terragrunt units.
    modules: BTreeMap<&'a str, RootModule>,
    files: HashMap<String, RootFiles>,
    commands: HashMap<&'a str, Vec<Command>>,
    /// For each folder that has been looked at, whether a Terragrunt file in it calls `get_env`.
    folders_with_get_env: HashMap<String, bool>,
}

impl<'a, 's> Finder<'a, 's> {
    pub fn new(
        roots: &'a BTreeMap<String, Root>,
        surroundings: &Surroundings<'_>,
        (ruling, declared): (&'a Ruling<'a>, &'a Declared),
        sources: &'a mut Sources<'s>,
        notes: &mut Vec<String>,
    ) -> Self {
        let modules = roots.iter().filter(|(_, root)| **root == Root::Module);
        let modules = modules.map(|(dir, _)| (dir.as_str(), RootModule::new(sources.module(dir, None)))).collect();
        let files = files::find(&modules, surroundings, sources);
        let commands = commands::find(&modules, surroundings, sources, notes);
        Self { sources, ruling, declared, modules, files, commands, folders_with_get_env: HashMap::new() }
    }

    /// Each file that holds values or backend settings for some root, whether or not a layer comes to read it.
    pub fn fitting_files(&self) -> Vec<UnreadValues> {
        let mut fitting = Vec::new();
        for (dir, files) in &self.files {
            for (key, files) in [("var_files", &files.var_files), ("backend_config", &files.backend_files)] {
                fitting.extend(files.iter().map(|file| UnreadValues::new(&file.path, key, Some(dir))));
            }
        }
        fitting
    }

    /// The variants of the root in `dir`, of which there is at least one, each with a name of its own.
    pub fn variants(&mut self, dir: &str, budget: &mut Budget) -> Result<Vec<Variant>, DiscoveryError> {
        let is_unit = !self.modules.contains_key(dir);
        let conventional = if is_unit { vec![Variant::default()] } else { by_convention(self.sources.tree, dir) };
        let mut variants = match is_unit {
            true => self.of_unit(dir, budget)?,
            false => self.of_module(dir, &conventional, budget)?,
        };
        self.sources.check()?;
        variant::name(&mut variants, &conventional, dir);
        variants.iter_mut().filter(|it| it.evidence.is_empty()).for_each(|it| it.add_evidence(BY_CODE));
        Ok(variants)
    }

    fn of_unit(&mut self, dir: &str, budget: &mut Budget) -> Result<Vec<Variant>, DiscoveryError> {
        let mut told: Vec<_> = self.declared.told(dir, true).into_iter().map(|(_, told)| told.variant).collect();
        merge::remove_duplicates(&mut told);
        if told.len() > 1 || !code::may_call_get_env(dir, self.sources, &mut self.folders_with_get_env) {
            return Ok(if told.is_empty() { vec![Variant::default()] } else { told });
        }
        let plain = told.pop().unwrap_or_default();
        let settings = self.ruling.ruled(&plain, dir, true).settings;
        code::by_get_env(dir, plain, &settings, self.sources, budget)
    }

    fn of_module(
        &mut self,
        dir: &str,
        conventional: &[Variant],
        budget: &mut Budget,
    ) -> Result<Vec<Variant>, DiscoveryError> {
        let root = &self.modules[dir];
        let (mut files, mut commands) =
            (self.files.remove(dir).unwrap_or_default(), self.commands.remove(dir).unwrap_or_default());
        let mut told = self.declared.told(dir, false);
        let has_files = !files.var_files.is_empty() || !files.backend_files.is_empty();
        if !has_files && commands.is_empty() && told.is_empty() && !root.module.uses_workspace {
            return Ok(conventional.to_vec());
        }

        let is_backend_supplied = self.ruling.supplies_backend(&conventional[0], dir, &root.lacking);
        let mut workspaces = Vec::new();
        if conventional.len() > pairing::MAX_FILES || self.ruling.settles(conventional, dir) {
            (files, commands) = Default::default();
            // The rules were written for these environments, so a tool's file that knows nothing of them is outdated.
            if conventional[0].environment.is_some() && told.iter().all(|(_, told)| told.variant.var_files.is_empty()) {
                told.clear();
            }
        } else if root.module.uses_workspace && !root.names_workspace() {
            workspaces = code::workspaces(dir, self.sources, budget)?;
        }
        if workspaces.is_empty() && files.backend_files.is_empty() && root.expects_workspaces() {
            let folder = path::child(dir, "workspaces");
            let own = files.var_files.iter().filter(|it| path::parent(&it.path) == folder && !it.label.is_empty());
            workspaces = own.map(|file| label::without_extensions(path::name(&file.path)).to_owned()).collect();
        }
        if is_backend_supplied {
            files.backend_files.clear();
            commands.iter_mut().for_each(|command| command.resolved.variant.backend_config.clear());
        }
        let count = files.var_files.len() + files.backend_files.len() + workspaces.len() + commands.len();
        budget.spend(count.min(pairing::MAX_FILES).pow(2))?;
        let ruled = self.ruling.ruled(&conventional[0], dir, false).settings;
        let in_automatic_files = variables_in(root.automatic_var_files(self.sources), self.sources);
        // A var file would outrank a rule's variable, so a guess must not compete with one either.
        let by_rule = ruled.env.keys().filter_map(|name| name.strip_prefix("TF_VAR_")).map(str::to_owned);
        let automatic = in_automatic_files.iter().cloned().chain(by_rule).collect();
        let given = conventional.iter().flat_map(|it| &it.var_files).filter_map(|file| path::join(dir, file));
        let given = variables_in(given, self.sources);
        let pairing = Pairing::new(root, files, workspaces, (automatic, given), conventional);

        let by_content = if count == 0 { conventional.to_vec() } else { pairing.variants(conventional) };
        let mut by_commands = commands::combine(commands, pairing.knows_workspaces());
        // A script that only tests the root says nothing of how it is deployed.
        if matches!(&by_commands[..], [lone] if lone.label.without(&root.label).is_side_use()) {
            by_commands.clear();
        }
        let found = merge::commands_over_content(by_commands, by_content, &pairing);
        let keep_sharing = root.names_no_state() && !is_backend_supplied && ruled.backend_config.is_empty();
        let separated = |found| merge::one_for_each_state(found, conventional, dir, keep_sharing, self.ruling);
        let mut variants = match &told[..] {
            [] => separated(found),
            // The tool covers the folder, and has nothing to say about it.
            [(project, told)] if project.is_from_glob && told.variant.is_plain() => {
                let project = told.variant.project;
                separated(found).into_iter().map(|variant| Variant { project, ..variant }).collect()
            }
            _ => {
                let is_lone = told.len() == 1;
                let completed = told.into_iter().flat_map(|(project, told)| {
                    // A default workflow cannot complete a backend, so the tool's server has one of its own.
                    let cannot_work = project.workflow == Workflow::Default && !root.lacking.is_empty();
                    match told.is_complete && !cannot_work {
                        true => vec![told.variant],
                        false => merge::tool_over_the_rest(told.variant, project, is_lone, &found, &pairing, root),
                    }
                });
                completed.collect()
            }
        };
        if root.names_workspace() {
            variants.iter_mut().for_each(|variant| variant.workspace = Some(DEFAULT_WORKSPACE.to_owned()));
        }
        merge::remove_duplicates(&mut variants);
        for variant in variants.iter_mut().filter(|variant| !variant.flag_variables.is_empty()) {
            let in_files = variables_in(variant.var_files.iter().filter_map(|it| path::join(dir, it)), self.sources);
            let outranked = Vec::from_iter(&variant.flag_variables & &(&in_files | &in_automatic_files));
            variant.problems.extend((!outranked.is_empty()).then_some(Problem::OutrankedVariables(outranked)));
        }
        Ok(variants)
    }
}

/// The variants of a root module by the conventions of `environments.rs`: one for each environment, or else a single one.
fn by_convention(tree: &Tree, dir: &str) -> Vec<Variant> {
    let mut found = environments::find(tree, dir);
    // A lone `common.tfvars` is no environment where the folder's path names one. Otherwise the layer would miss the
    // rules for the environment of its folder.
    let is_alone = found.len() == 1 && environments::from_path(dir).is_some();
    let common = is_alone.then(|| environments::take_common(tree, dir, &mut found)).flatten();
    let mut found: Vec<_> = found.into_iter().map(|(environment, files)| (Some(environment), files)).collect();
    found.extend(found.is_empty().then(|| (None, common.unwrap_or_default())));
    let variant = |(environment, var_files): (Option<String>, Vec<String>)| {
        let named = environment.as_deref().or(environments::from_path(dir));
        let backend_config = Vec::from_iter(named.and_then(|name| environments::backend_config(tree, dir, name)));
        let has_files = !var_files.is_empty() || !backend_config.is_empty();
        Variant {
            label: environment.as_deref().map(Label::of).unwrap_or_default(),
            evidence: Vec::from_iter(has_files.then(|| BY_NAMES.to_owned())),
            is_by_convention: environment.is_some(),
            environment,
            var_files,
            backend_config,
            ..Variant::default()
        }
    };
    found.into_iter().map(variant).collect()
}

fn variables_in(files: impl IntoIterator<Item = impl AsRef<str>>, sources: &mut Sources<'_>) -> Keys {
    files.into_iter().filter_map(|file| root_module::variables_in(file.as_ref(), sources)).flatten().collect()
}
