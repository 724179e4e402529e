//! Walks a module and the local modules that it calls, without running Terraform, to find the files, modules and remote
//! states that a layer (a root module with one state) depends on.
//!
//! A scope is one use of a module, given as an index into `self.scopes`. To "follow" a path is to record it as an input
//! of the layer, and `why` is the chain of reasons that is kept with the input. `spend` counts work against the layer's
//! limit, and returns false once the limit is passed. A unit is a folder that Terragrunt runs.

use super::{
    Evaluator, Position, ScopeKind, StateRead, UnitSource, Value, WILDCARD, hints::Named, value::Shape, with_origin,
};
use crate::layers::{
    Fault, Limit, RemoteModule,
    hcl::{Block, Expr},
    module::is_local_source,
    path,
    state::Address,
};

const MAX_MODULE_DEPTH: usize = 100;

impl Evaluator<'_, '_> {
    /// Records the files of a scope's module as inputs, and then whatever each of its blocks reads or calls.
    pub(super) fn visit(&mut self, scope: usize) {
        let (module, why) = (self.scopes[scope].module.clone(), self.scopes[scope].why.clone());
        self.follow_code(&module, &why);
        if self.visited.insert(module.dir.clone()) {
            self.findings.dependencies.add_module(&module);
        }
        self.findings.uses_workspace |= module.uses_workspace;
        for (index, (file, block)) in module.blocks.iter().enumerate() {
            if !self.spend(1 + block.attributes.len() / 8) {
                return;
            }
            let at = Position::new(scope, file);
            match (block.kind.as_str(), block.label()) {
                ("module", _) => self.visit_call(index, block, &at),
                ("locals", _) => {
                    for local in block.attributes.iter().filter(|local| local.value.may_name_file()) {
                        let value = self.local(scope, &local.name);
                        self.follow_named_files(&value, Named::ByPath, &local.name, &at);
                    }
                }
                ("variable", _) => self.visit_variable(block, &at),
                ("output", _) => self.visit_output(block, &at),
                ("terraform" | "language", _) => self.evaluate_reads(block, &at),
                ("data", "terraform_remote_state" | "tfe_outputs") => self.state_read(block, &at),
                ("data", "local_file" | "local_sensitive_file") => {
                    let at = self.inside_block(block, at);
                    let file = self.attribute(block, "filename", &at);
                    self.read(block.label(), &file, &at);
                }
                // Any other block, such as a resource or a provider, is searched for strings that look like paths.
                _ => {
                    let at = self.inside_block(block, at);
                    self.arguments(
                        &Vec::from_iter(block.attributes.iter().map(|attribute| (&*attribute.name, &attribute.value))),
                        &at,
                    );
                }
            }
        }
        // No variable had a say in what this module reads, so further calls of the module can be skipped.
        if !self.scopes[scope].used_arguments && matches!(self.scopes[scope].kind, ScopeKind::Called { .. }) {
            self.independent_modules.insert(module.dir.clone());
        }
    }

    fn visit_variable(&mut self, block: &Block, at: &Position) {
        self.evaluate_reads(block, at);
        let value = match (&self.scopes[at.scope].kind, block.get("default")) {
            (ScopeKind::Root(_), _) => self.variable(at.scope, block.label()),
            (_, Some(default)) if default.may_name_file() => self.eval(default, at),
            _ => return,
        };
        self.follow_named_files(&value, Named::ByPath, block.label(), at);
    }

    fn visit_output(&mut self, block: &Block, at: &Position) {
        self.evaluate_reads(block, at);
        let is_sensitive = block.get("sensitive").is_some_and(|flag| flag.text() != Some("false"));
        if is_sensitive && matches!(self.scopes[at.scope].kind, ScopeKind::Root(_)) {
            self.findings.sensitive_outputs.insert(block.label().to_owned());
        }
    }

    /// The folders that the module in this evaluator's folder may call through a computed `source`. An unknown part of
    /// one is a wildcard.
    pub fn computed_sources(&mut self) -> Vec<String> {
        let module = self.sources.module(&self.dir, None);
        let scope = self.open_root(module.clone(), [self.dir.clone()].into(), Vec::new(), None);
        let mut folders = Vec::new();
        for (file, call) in module.of_kind("module") {
            let sources = self.attribute(call, "source", &Position::new(scope, file)).texts();
            folders.extend(sources.iter().filter(|it| is_local_source(it)).filter_map(|it| path::join(&self.dir, it)));
        }
        folders
    }

    /// Evaluates the attributes that the parser flagged as reading files. Evaluating one records its files as inputs,
    /// so the values themselves are dropped.
    fn evaluate_reads(&mut self, block: &Block, at: &Position) {
        if block.attributes.iter().any(|attribute| attribute.reads) {
            let at = self.inside_block(block, at.clone());
            block
                .attributes
                .iter()
                .filter(|attribute| attribute.reads)
                .for_each(|attribute| drop(self.eval(&attribute.value, &at)));
        }
    }

    /// The position inside a block, where `each` stands for any of the block's instances.
    pub(super) fn inside_block(&mut self, block: &Block, at: Position) -> Position {
        let Some(collection) = block.get("for_each") else { return at };
        let each = self.each(collection, &at);
        at.with("each", each)
    }

    /// The value of `each` for a `for_each` collection: `key` and `value` are those of any one of the instances.
    pub(super) fn each(&mut self, collection: &Expr, at: &Position) -> Value {
        let collection = self.eval(collection, at);
        self.spend(collection.width());
        let (keys, values): (Vec<_>, Vec<_>) = instances(&collection).into_iter().unzip();
        Value::map([("key", Value::any(keys)), ("value", Value::any(values))])
    }

    /// Handles the `module` block at `index`. A local module is walked in turn. A remote module is recorded as a
    /// dependency, and since its code cannot be seen, its arguments are searched for strings that look like paths.
    fn visit_call(&mut self, index: usize, block: &Block, at: &Position) {
        self.evaluate_reads(block, at);
        let given = Vec::from_iter(block.attributes.iter().filter(|attribute| attribute.name != "source"));
        if let Some(called) = self.called(at.scope, index) {
            for argument in given.iter().filter(|argument| argument.value.may_name_file()) {
                let at = self.inside_block(block, at.clone());
                let value = self.eval(&argument.value, &at);
                self.follow_named_files(&value, Named::ByPath, &argument.name, &at);
            }
            if !self.independent_modules.contains(&self.scopes[called].module.dir) {
                self.visit(called);
            }
            return;
        }
        let Some(source) = self.attribute(block, "source", at).known().filter(|source| !is_local_source(source)) else {
            return;
        };
        let constraint = self.attribute(block, "version", at).known().map(|version| version.to_string());
        self.findings.dependencies.modules.insert(RemoteModule { source: source.to_string(), constraint });
        let at = self.inside_block(block, at.clone());
        self.arguments(&Vec::from_iter(given.iter().map(|attribute| (&*attribute.name, &attribute.value))), &at);
        for argument in given {
            let value = self.eval(&argument.value, &at);
            self.follow_named_files(&value, Named::ByPathOrName, &argument.name, &at);
        }
    }

    /// The scope of the module that the block at `index` of scope `caller` calls, made on first use. None if the source
    /// is remote, unknown or outside the repository, or if the calls go in a circle or too deep.
    pub(super) fn called(&mut self, caller: usize, index: usize) -> Option<usize> {
        if let Some(known) = self.scopes[caller].calls.get(&index) {
            return *known;
        }
        // Each early return below leaves this None as the remembered answer.
        self.scopes[caller].calls.insert(index, None);
        let module = self.scopes[caller].module.clone();
        let (file, block) = &module.blocks[index];
        let Some(source) = self.attribute(block, "source", &Position::new(caller, file)).known() else {
            self.note(format!(
                "the source of module `{}` in `{file}` is not known; if it is local, name it in an `inputs` rule",
                block.label()
            ));
            return None;
        };
        let source_path = match is_local_source(&source) {
            true => self.module_folder(&module.dir, &source.replace('\\', "/"))?,
            false => self.downloaded_module(&source, Some((block, &Position::new(caller, file))))?,
        };
        let Some(dir) = self.tree.resolve(&source_path).target else {
            self.follow(&source_path, &self.scopes[caller].why.clone());
            self.note(format!("module `{}` in `{file}` lies outside the repository", block.label()));
            return None;
        };
        let why = with_origin(format!("module {dir}"), &self.scopes[caller].why);
        self.follow(&source_path, &why);

        let callers = std::iter::successors(Some(caller), |scope| match self.scopes[*scope].kind {
            ScopeKind::Called { caller, .. } => Some(caller),
            _ => None,
        });
        let callers: Vec<_> = callers.map(|scope| &self.scopes[scope].module.dir).collect();
        if callers.contains(&&dir) {
            self.note(format!("modules call each other in a circle: `{file}` calls `{dir}` again"));
            return None;
        }
        if callers.len() > MAX_MODULE_DEPTH {
            self.fault(Fault::TooComplex { path: file.to_string(), limit: Limit::ModuleDepth });
            return None;
        }
        let called = self.sources.module(&dir, self.settings.engine);
        self.findings.modules.insert(dir);
        // The new scope keeps the caller's `bases`, the folders where relative paths start: the engine resolves such
        // paths from its working folder in every module.
        let scope = self.open(called, ScopeKind::Called { caller, index }, self.scopes[caller].bases.clone(), why);
        self.scopes[caller].calls.insert(index, Some(scope));
        Some(scope)
    }

    /// The path that a local `source` leads to from the folder `caller`. Terragrunt runs a unit in a copy of the unit's
    /// `terraform.source`, with the unit's own files copied on top, so the path may lead into either. None if it leads
    /// into a remote `terraform.source`, which is not in the repository.
    fn module_folder(&self, caller: &str, source: &str) -> Option<String> {
        let plain = path::child(caller, source);
        let code = match &self.unit_source {
            UnitSource::None => return Some(plain),
            UnitSource::Remote => {
                return path::join(".", &plain).filter(|target| path::is_within(target, &self.dir)).map(|_| plain);
            }
            UnitSource::Local(code) => code,
        };
        // Terragrunt copies the unit's folder over its source, so the subfolders of both are in one place.
        let is_copied =
            path::is_within(caller, &self.dir) && !path::is_within(caller, code) && !path::is_within(code, &self.dir);
        let from = if is_copied { path::child(code, &path::relative(&self.dir, caller)) } else { caller.to_owned() };
        let beside_source = path::child(&from, source);
        // If the unit has a folder that would be copied to this place, that folder is the module.
        let in_unit = self.copied_from(&beside_source).filter(|folder| self.tree.is_folder(folder));
        Some(in_unit.unwrap_or(beside_source))
    }

    /// The value of `module.<name>.<steps>`.
    pub(super) fn module_output(&mut self, name: &str, steps: &[Expr], at: &Position) -> Value {
        let caller = self.scopes[at.scope].module.clone();
        let mut output = || {
            let index = caller.index_of(&format!("module.{name}"))?;
            let is_repeated = ["for_each", "count"].iter().any(|name| caller.blocks[index].1.get(name).is_some());
            let (name, rest) = steps.get(usize::from(is_repeated)..)?.split_first()?;
            let (key, scope) = (format!("output.{}", name.text()?), self.called(at.scope, index)?);
            let module = self.scopes[scope].module.clone();
            let (file, block) = &module.blocks[module.index_of(&key)?];
            Some((
                self.memoize(scope, key, |evaluator| evaluator.attribute(block, "value", &Position::new(scope, file))),
                rest,
            ))
        };
        let (value, rest) = output().unwrap_or((Value::Unknown, steps));
        self.descend(value, rest, at)
    }

    /// Records the address of the state that each instance of a `terraform_remote_state` or `tfe_outputs` block reads.
    /// The addresses are matched to other layers later, to put the layers in order.
    fn state_read(&mut self, block: &Block, at: &Position) {
        let instances = match block.get("for_each") {
            Some(collection) => instances(&self.eval(collection, at)),
            None => vec![(Value::Unknown, Value::Unknown)],
        };
        for (key, value) in instances {
            if !self.spend(100) {
                return;
            }
            let at = at.clone().with("each", Value::map([("key", key), ("value", value)]));
            let mut get = |name| self.attribute(block, name, &at);
            let address = if block.label() == "tfe_outputs" {
                let settings =
                    [("organization", get("organization")), ("workspaces", Value::map([("name", get("workspace"))]))];
                Address::new("remote", &Value::map(settings), None)
            } else {
                let (kind, settings, workspace) = (get("backend").known(), get("config"), get("workspace").pattern());
                // An unknown workspace is mostly `terraform.workspace`, in a layer that has only the default workspace.
                let workspace =
                    workspace.filter(|name| self.workspace().is_some() || name.chars().any(|c| c != WILDCARD));
                if kind.as_deref() == Some("local") && settings.shape() == Some(Shape::Map) {
                    self.read("terraform_remote_state", &settings.get("path"), &at);
                }
                Address::new(kind.as_deref().unwrap_or_default(), &settings, workspace.as_deref()).located(
                    &settings,
                    workspace.as_deref(),
                    &self.backend_env,
                )
            };
            self.findings
                .reads
                .push(StateRead { block: format!("`{}` in `{}`", block.labels.join("."), at.file), address });
        }
    }
}

/// The pairs of `each.key` and `each.value` that `for_each` makes of a collection. A list can only be there as a set,
/// whose keys are its items.
fn instances(collection: &Value) -> Vec<(Value, Value)> {
    match collection.shape() {
        Some(Shape::List) => collection.items().into_iter().map(|item| (item.clone(), item)).collect(),
        _ => collection.entries(),
    }
}
