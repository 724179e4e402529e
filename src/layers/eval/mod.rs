//! Evaluates one layer's code without running Terraform or OpenTofu, to find the files and states that the layer reads.
//! A layer is a root module or Terragrunt unit with one state. The files that it reads are its inputs, and they decide
//! whether a commit affects the layer.
//!
//! An expression is evaluated only if it can lead to a file or a state, and only as far as the repository decides its
//! value. Whatever stays unknown becomes a wildcard, so the result errs towards too many inputs and never too few.

mod choices;
mod conditions;
mod expression;
mod files;
mod functions;
mod hints;
mod layer;
pub mod powers;
mod scripts;
mod stack;
mod terraform;
mod terragrunt;
mod unit;
mod unit_options;
mod value;
mod variables;

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    rc::Rc,
    sync::Arc,
};

pub use choices::Choices;
pub use stack::{Component, GENERATED, STACK_FILE};
pub use unit_options::{Exclusion, UnitOptions};
pub use value::{Value, WILDCARD, may_equal};

use super::{
    BackendEnv, Dependencies, Entry, Fault, Limit, Problem, RunSettings, Tree, layer::Origin, module::Module,
    powers::Downloads, sources::Sources, state::Address,
};

/// Stands for wherever the repository is checked out, at the start of an absolute path.
pub const CHECKOUT: &str = "/\u{E001}";

/// The work that one layer may take. A step is a rough unit of work, such as evaluating one expression. Steps are
/// counted in place of time, so that every machine gives up at the same point.
const MAX_STEPS: usize = 3_000_000;
/// After this many steps, a loop is evaluated once for an unknown item, which is less exact and much cheaper.
const APPROXIMATE_AFTER_STEPS: usize = 300_000;

/// The state of one layer's evaluation. Its methods are spread over this folder's files, by what they evaluate.
pub struct Evaluator<'a, 's> {
    sources: &'a mut Sources<'s>,
    tree: &'s Tree,
    /// The folders of all layers.
    roots: &'a BTreeSet<String>,
    settings: &'a RunSettings,
    /// The layer's folder, without links.
    dir: String,
    /// The environment variables of a run that say where the state is.
    backend_env: BackendEnv,
    purpose: Purpose<'a>,
    unit_source: UnitSource,
    branches: Branches,
    /// Every use of a module so far. A `scope: usize` anywhere in this folder is an index into this list.
    scopes: Vec<Scope>,
    /// The folders of the modules that have been gone through.
    visited: HashSet<String>,
    /// Each script that has been read, with the folders that it may have been started in.
    scripts_read: HashSet<(String, Vec<String>)>,
    /// The part of `findings.steps` that went into scripts.
    script_steps: usize,
    /// The folders of modules whose inputs did not depend on their arguments, so that another call of them adds
    /// nothing.
    independent_modules: HashSet<String>,
    /// The patterns and folders that have been searched.
    searched: HashSet<String>,
    /// How many calls of `eval` are under way, which is limited to protect the stack.
    depth: usize,
    /// Set while the evaluation only looks for what the code picks by a parameter.
    choices: Option<Choices>,
    pub findings: Findings,
}

/// What a layer is evaluated for.
#[derive(Clone, Copy)]
enum Purpose<'a> {
    Inputs,
    /// What its plan could run, read or reach, also through the modules that have been downloaded.
    Powers(&'a Downloads),
}

/// The code over which Terragrunt copies a unit's own files.
enum UnitSource {
    /// The layer runs in its own folder, as far as is known.
    None,
    /// A folder of the repository.
    Local(String),
    Remote,
}

/// What the evaluator does at a condition.
#[derive(Clone, Copy, PartialEq)]
enum Branches {
    /// Takes every branch, so that no file is missed.
    All,
    /// Takes one branch where the repository decides the condition.
    Decided,
}

/// What evaluating a layer has found.
#[derive(Default)]
pub struct Findings {
    /// The files that the layer reads, each with the first reason that was found for it.
    pub inputs: BTreeMap<Arc<str>, (Entry, OriginChain)>,
    /// The folders of the local modules that the layer uses, at any depth.
    pub modules: BTreeSet<String>,
    /// The folders of the layer's scripts. A run is given all files in them, since a script may need its neighbours.
    pub script_folders: BTreeSet<String>,
    /// The engine versions, providers and remote modules that the code asks for.
    pub dependencies: Dependencies,
    /// Where the layer's state is. None if there is no backend.
    pub address: Option<Address>,
    pub reads: Vec<StateRead>,
    /// The names of the root module's outputs that are `sensitive`.
    pub sensitive_outputs: BTreeSet<String>,
    /// The folders of the Terragrunt units that the layer depends on, and for each whether the layer reads its outputs.
    pub units: BTreeMap<String, bool>,
    /// Remarks for the user, which block nothing.
    pub notes: BTreeSet<String>,
    /// Problems that keep the layer from being applied.
    pub faults: Vec<Fault>,
    pub problems: BTreeSet<Problem>,
    /// Whether any of the layer's modules refers to `terraform.workspace`.
    pub uses_workspace: bool,
    pub steps: usize,
}

/// A block that reads another layer's state.
pub struct StateRead {
    /// The block's labels and file, worded for a note to the user.
    pub block: String,
    pub address: Address,
}

/// Why a file is an input: the steps from the file to the layer. None for the layer's own code.
type OriginChain = Option<Arc<Origin>>;

/// Puts one more step, such as `module modules/net`, in front of a chain of reasons.
fn with_origin(step: String, next: &OriginChain) -> OriginChain {
    Some(Arc::new(Origin { step, next: next.clone() }))
}

/// One use of a module, or of one of Terragrunt's files.
struct Scope {
    module: Rc<Module>,
    kind: ScopeKind,
    /// Where relative paths may start. The first is the engine's working folder.
    bases: Rc<[String]>,
    why: OriginChain,
    /// The values that have been evaluated, by keys such as `local.name`. A value that refers to itself is unknown.
    values: HashMap<String, Value>,
    /// The scopes of the called modules, by the index of their `module` block.
    calls: HashMap<usize, Option<usize>>,
    /// Whether any `var.*` was evaluated in this scope. If none was, every call of the module reads the same files.
    used_arguments: bool,
}

#[derive(Clone)]
enum ScopeKind {
    /// A root module, with the maps that set its variables. Later maps win.
    Root(Rc<[Value]>),
    /// A called module, with the caller's scope and the index of the `module` block there.
    Called {
        caller: usize,
        index: usize,
    },
    Terragrunt(terragrunt::Context),
}

/// Where an expression stands: its scope, its file, and the loops around it.
#[derive(Clone)]
struct Position {
    scope: usize,
    file: Arc<str>,
    /// The names that loops give, innermost last.
    bound: Vec<(Rc<str>, Value)>,
}

impl Position {
    fn new(scope: usize, file: &Arc<str>) -> Self {
        Self { scope, file: file.clone(), bound: Vec::new() }
    }

    fn with(mut self, name: &str, value: Value) -> Self {
        self.bound.push((name.into(), value));
        self
    }
}

impl<'a, 's> Evaluator<'a, 's> {
    pub fn new(
        sources: &'a mut Sources<'s>,
        roots: &'a BTreeSet<String>,
        dir: &str,
        settings: &'a RunSettings,
    ) -> Self {
        let tree = sources.tree;
        let mut evaluator = Self {
            sources,
            tree,
            roots,
            settings,
            dir: dir.to_owned(),
            backend_env: BackendEnv::default(),
            purpose: Purpose::Inputs,
            unit_source: UnitSource::None,
            branches: Branches::All,
            scopes: Vec::new(),
            visited: HashSet::new(),
            scripts_read: HashSet::new(),
            script_steps: 0,
            independent_modules: HashSet::new(),
            searched: HashSet::new(),
            depth: 0,
            choices: None,
            findings: Findings::default(),
        };
        if let Some(real) = evaluator.follow(dir, &None) {
            evaluator.dir = real;
        }
        evaluator
    }

    /// Adds a scope for one use of `module`, and returns the scope's index. Nothing is evaluated yet.
    fn open(&mut self, module: Rc<Module>, kind: ScopeKind, bases: Rc<[String]>, why: OriginChain) -> usize {
        self.spend(50 + module.blocks.len());
        let (values, calls) = Default::default();
        self.scopes.push(Scope { module, kind, bases, why, values, calls, used_arguments: false });
        self.scopes.len() - 1
    }

    /// Counts steps. Returns false once the layer is over its limit, after which nothing more is evaluated.
    fn spend(&mut self, steps: usize) -> bool {
        self.findings.steps += steps;
        if self.findings.steps > MAX_STEPS {
            self.fault(Fault::TooComplex { path: self.dir.clone(), limit: Limit::Work });
        }
        self.findings.steps <= MAX_STEPS
    }

    /// Records a fault, unless the layer has one of that kind already.
    fn fault(&mut self, fault: Fault) {
        if !self.findings.faults.iter().any(|known| std::mem::discriminant(known) == std::mem::discriminant(&fault)) {
            self.findings.faults.push(fault);
        }
    }

    fn note(&mut self, note: String) {
        if self.findings.notes.len() < 50 {
            let note = note.replace(WILDCARD, "*").replace(CHECKOUT, "");
            self.findings.notes.insert(note.chars().take(500).collect());
        }
    }

    /// Evaluates a value once per scope.
    fn memoize(&mut self, scope: usize, key: String, evaluate: impl FnOnce(&mut Self) -> Value) -> Value {
        if let Some(value) = self.scopes[scope].values.get(&key) {
            return value.clone();
        }
        self.scopes[scope].values.insert(key.clone(), Value::Unknown);
        let value = evaluate(self);
        self.scopes[scope].values.insert(key, value.clone());
        value
    }
}

/// The absolute form of a path from the repository's root, as code would see it during a run.
fn absolute(path: &str) -> Value {
    Value::text(&if path == "." { CHECKOUT.to_owned() } else { format!("{CHECKOUT}/{path}") })
}
