//! Goes through all the code that a layer's plan would load, and records its powers: what the plan could run, read or
//! reach. `layers::powers` has the types, and compares the result with the default branch.
//!
//! Two questions are put to an expression. Its value, as far as the `Evaluator` can tell it, says which file or host is
//! meant. Its `Trace`, which is its code together with the code of all that it refers to, says whether it has changed.

mod calls;
mod modules;
mod programs;
mod providers;
mod references;
mod settings;
mod site;
mod stack;
mod test_files;
mod trace;
mod unit;
mod unseen;

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    rc::Rc,
    sync::Arc,
};

use self::{references::Definitions, site::Site, trace::Trace};
use super::{Evaluator, Purpose, ScopeKind};
use crate::{
    common::ids::{Digest, Oid},
    layers::{
        Engine, Fault, Layer, RunSettings,
        hcl::{Block, Expr, ParseProblem},
        module::{Module, has_unit_file},
        powers::{Analysis, Downloads, Place, Power, PowerKind, UnseenCode},
        sources::Sources,
    },
};

/// The longest description of a power, in characters.
const LONGEST_PHRASE: usize = 300;

/// Files of the tree, each with the id of its content.
type Files = BTreeMap<Arc<str>, Oid>;

/// The powers of a layer. Terragrunt runs the units that a unit depends on, to get their outputs, so theirs count too.
pub fn inspect(layer: &Layer, downloads: &Downloads, sources: &mut Sources<'_>) -> Analysis {
    let (mut analysis, no_roots) = (Analysis::default(), BTreeSet::new());
    let own_settings = with_workspace(&layer.settings);
    let of_dependency = RunSettings {
        engine: own_settings.engine,
        workspace: own_settings.workspace.clone(),
        env: own_settings.env.clone(),
        ..RunSettings::default()
    };

    let (mut pending, mut seen) = (vec![layer.dir.clone()], HashSet::from([layer.dir.clone()]));
    while let Some(dir) = pending.pop() {
        let is_own = dir == layer.dir;
        let mut evaluator =
            Evaluator::new(sources, &no_roots, &dir, if is_own { &own_settings } else { &of_dependency });
        evaluator.purpose = Purpose::Powers(downloads);
        let units = Inspector::new(evaluator, layer, is_own, &mut analysis).run();
        pending.extend(units.into_iter().filter(|dir| has_unit_file(sources.tree, dir) && seen.insert(dir.clone())));
    }
    analysis
}

/// What no plan of the layer shows. Downloaded modules are not looked into.
pub fn unseen_code(layer: &Layer, sources: &mut Sources<'_>) -> UnseenCode {
    let (mut analysis, no_roots, no_downloads) = (Analysis::default(), BTreeSet::new(), Downloads::default());
    let settings = with_workspace(&layer.settings);
    let mut evaluator = Evaluator::new(sources, &no_roots, &layer.dir, &settings);
    evaluator.purpose = Purpose::Powers(&no_downloads);
    let mut inspector = Inspector::new(evaluator, layer, true, &mut analysis);
    inspector.run();
    inspector.unseen_code()
}

fn with_workspace(settings: &RunSettings) -> RunSettings {
    RunSettings { workspace: settings.workspace.clone().or_else(|| Some("default".to_owned())), ..settings.clone() }
}

/// Inspects one root module or Terragrunt unit. Its methods are spread over this folder's files.
struct Inspector<'i, 'a, 's> {
    evaluator: Evaluator<'a, 's>,
    layer: &'i Layer,
    /// False for a unit that the layer depends on.
    is_own: bool,
    analysis: &'i mut Analysis,
    /// The scopes of a unit's includes, and last that of its own file. Empty for a layer that is no unit.
    unit: Vec<usize>,
    /// The files that can set the root module's variables.
    var_files: BTreeSet<Arc<str>>,
    /// For each file of code that Terragrunt generates: the file and line that generate it.
    generated: HashMap<Arc<str>, (Arc<str>, u32)>,
    /// What the unit generates besides code. Such a file may be the very script that a program runs.
    generated_data: Vec<Digest>,
    /// The folders of the modules that a test applies, so that their provisioners run.
    applied_by_tests: HashSet<String>,
    /// For each module that has been looked into, by its address in memory.
    definitions: HashMap<*const Module, Definitions>,
    /// See `companion_files`.
    companions: Option<Digest>,
}

impl<'i, 'a, 's> Inspector<'i, 'a, 's> {
    fn new(evaluator: Evaluator<'a, 's>, layer: &'i Layer, is_own: bool, analysis: &'i mut Analysis) -> Self {
        Self {
            evaluator,
            layer,
            is_own,
            analysis,
            unit: Vec::new(),
            var_files: BTreeSet::new(),
            generated: HashMap::new(),
            generated_data: Vec::new(),
            applied_by_tests: HashSet::new(),
            definitions: HashMap::new(),
            companions: None,
        }
    }

    /// Returns the folders of the units whose outputs this one reads.
    fn run(&mut self) -> Vec<String> {
        let root = if self.evaluator.settings.engine == Some(Engine::Terragrunt) {
            self.open_unit()
        } else {
            let evaluator = &mut self.evaluator;
            let module = evaluator.sources.module(&evaluator.dir, evaluator.settings.engine);
            evaluator.root(module, Rc::new([evaluator.dir.clone()]), Vec::new(), None)
        };
        self.find_var_files(root);
        self.inspect_unit(root);
        self.inspect_stack(root);
        self.inspect_found_variables(root);
        self.note_locked_providers(root);
        self.inspect_commands_of_rules(root);
        self.inspect_backend_config(root);
        self.inspect_installed_files(root);

        let mut pending = vec![root];
        while let Some(scope) = pending.pop().filter(|_| self.evaluator.spend(1)) {
            pending.extend(self.inspect_tests(scope));
            self.inspect_module(scope);
            pending.extend(self.inspect_module_calls(scope));
        }
        // Last, because any of the steps above may have opened another of Terragrunt's files.
        self.inspect_terragrunt_files();
        self.import_submodules_read();
        self.admit_if_too_complex(root);
        let units = std::mem::take(&mut self.evaluator.findings.units);
        units.into_iter().filter(|(_, reads_outputs)| *reads_outputs).map(|(dir, _)| dir).collect()
    }

    fn inspect_module(&mut self, scope: usize) {
        let module = self.module(scope);
        if !self.evaluator.visited.contains(&module.dir) {
            self.inspect_providers(scope);
            self.inspect_engine_twins(scope);
        }
        self.evaluator.visited.insert(module.dir.clone());
        self.inspect_unparsed_files(scope);
        for (file, block) in blocks_of(&module) {
            if !self.evaluator.spend(1 + block.attributes.len()) {
                return;
            }
            let site = Site::in_block(scope, file, block);
            self.inspect_calls_in(block, &site);
            match block.kind.as_str() {
                "data" | "ephemeral" => self.inspect_data_source(&block.labels, &entries_of(block), &site),
                "check" => self.inspect_check_block(block, &site),
                "resource" => self.inspect_resource(block, &site),
                "provider" => self.inspect_settings_of(&format!("the provider `{}`", block.label()), block, &site),
                "terraform" => self.inspect_terraform_block(block, &site),
                _ => {}
            }
        }
    }

    /// Terrace's parser is not the engine's, so a file that it cannot read may hold anything.
    fn inspect_unparsed_files(&mut self, scope: usize) {
        let (module, tree) = (self.module(scope), self.evaluator.tree);
        for (file, problem) in &module.problems {
            // A generated file is judged where it is generated, and a link that a checkout breaks leads nowhere.
            if self.generated.contains_key(file) || self.passes_broken_link(file) {
                continue;
            }
            self.evaluator.follow(file, &None);
            let target = tree.resolve(file).target.and_then(|target| tree.get(&target)).or(tree.get(file));
            let words = target.map(|entry| entry.oid.to_string());
            let site = Site::new(scope, file, 1);
            let id = self.add(PowerKind::Unknown, "a file that Terrace cannot parse".into(), &site, Trace::of(words));
            if *problem == ParseProblem::Syntax {
                self.analysis.unparsed.insert(id, file.clone());
            }
        }
    }

    /// Code that takes too much work is taken to do anything, so that every change to it is new.
    fn admit_if_too_complex(&mut self, root: usize) {
        if self.evaluator.findings.faults.iter().any(|fault| matches!(fault, Fault::TooComplex { .. })) {
            let mut trace = Trace::of([self.layer.inputs.digest().to_string()]);
            trace.files.extend(self.layer.inputs.paths().map(Arc::from));
            self.evaluator.findings.inputs.values().for_each(|(entry, _)| trace.write(&entry.oid));
            let site = Site::new(root, &self.layer.owner_path().into(), 1);
            self.add(PowerKind::Unknown, "a layer that is too complex to work out".into(), &site, trace);
        }
    }

    /// Records a power that `trace` describes, and returns its id.
    fn add(&mut self, kind: PowerKind, what: String, site: &Site, trace: Trace) -> Digest {
        let (words, mut files) = self.finish(trace);
        let id = kind.id_of(words);
        let (place, calls) = (self.place_of(&site.file, site.line), self.calls_leading_to(site.scope));
        files.extend(calls.iter().map(|(file, _)| file.clone()).chain([site.file.clone()]));
        let files = files.iter().map(|file| self.generated.get(file).map_or(file, |(generator, _)| generator));
        let files: Vec<_> = files.filter(|file| is_in_repository(file)).map(|file| file.to_string()).collect();

        let own_call = calls.iter().find(|(file, _)| is_in_repository(file)).filter(|_| !is_in_repository(&site.file));
        let called_at = own_call.map(|(file, line)| self.place_of(file, *line));
        let what = what.chars().filter(|c| !c.is_control()).take(LONGEST_PHRASE).collect();
        let new = Power { id: id.clone(), kind, what, place, called_at, files: BTreeSet::new() };
        self.analysis.powers.entry(id.clone()).or_insert(new).files.extend(files);
        id
    }

    fn place_of(&self, file: &Arc<str>, line: u32) -> Place {
        let (file, line) = self.generated.get(file).map_or((file, line), |(generator, line)| (generator, *line));
        Place { file: Downloads::within_package(file).unwrap_or(file).to_owned(), line }
    }

    /// The file and line of each `module` block on the way to a scope, innermost first, and last the unit's own file.
    fn calls_leading_to(&self, scope: usize) -> Vec<(Arc<str>, u32)> {
        let scopes = &self.evaluator.scopes;
        let calls = self.callers_of(scope).map(|(caller, index)| &scopes[caller].module.blocks[index]);
        let unit = self.unit.last().and_then(|own| scopes[*own].module.files.first());
        calls.map(|(file, block)| (file.clone(), block.line)).chain(unit.map(|file| (file.clone(), 1))).collect()
    }

    /// For each call on the way to a scope, innermost first: the caller's scope and the index of its `module` block.
    fn callers_of(&self, scope: usize) -> impl Iterator<Item = (usize, usize)> {
        let caller_of = |scope: usize| match self.evaluator.scopes[scope].kind {
            ScopeKind::Called { caller, index } => Some((caller, index)),
            _ => None,
        };
        std::iter::successors(caller_of(scope), move |(caller, _)| caller_of(*caller))
    }

    fn module(&self, scope: usize) -> Rc<Module> {
        self.evaluator.scopes[scope].module.clone()
    }

    /// The files that `work` has the evaluator record, whether or not they were recorded before.
    fn files_recorded_by(&mut self, work: impl FnOnce(&mut Evaluator<'a, 's>)) -> Files {
        let evaluator = &mut self.evaluator;
        let earlier = std::mem::take(&mut evaluator.findings.inputs);
        evaluator.searched.clear();
        evaluator.scripts_read.clear();
        evaluator.script_steps = 0;
        work(evaluator);
        let recorded = std::mem::replace(&mut evaluator.findings.inputs, earlier);
        let files = recorded.iter().map(|(file, (entry, _))| (file.clone(), entry.oid.clone())).collect();
        evaluator.findings.inputs.extend(recorded);
        files
    }
}

/// Every block of a module as it is written, with its file. A block in an override file comes beside the one that it
/// overrides.
fn blocks_of(module: &Module) -> impl Iterator<Item = (&Arc<str>, &Arc<Block>)> {
    module.sources.iter().flat_map(|(file, source)| source.unpruned.iter().map(move |block| (file, block)))
}

/// A block's arguments in the form that a nested block has.
fn entries_of(block: &Block) -> Vec<(&str, &Expr)> {
    block.attributes.iter().map(|attribute| (&*attribute.name, &attribute.value)).collect()
}

fn is_in_repository(file: &str) -> bool {
    Downloads::within_package(file).is_none()
}
