//! Starts the evaluation of a layer (a root module or Terragrunt unit with one state), and finds the files that it
//! reads though its code does not name them: var files, backend configs, the lock file, version pins, tests, and the
//! files that rules in .terrace.yml name.
//!
//! To "follow" a path is to record it as an input of the layer. A scope is one use of a module, given by its index.

use std::rc::Rc;

use super::{
    Evaluator, Findings, OriginChain, Position, Purpose, ScopeKind, Value, functions::merge, value::Shape, with_origin,
};
use crate::layers::{
    BackendEnv, Engine, Problem, TOOL_VERSIONS, Tool, backend_keys,
    glob::Glob,
    hcl::{Expr, Format, PathHint},
    layer::CHECKS_RULE,
    module::{Module, is_automatic_var_file, is_local_source, is_test_file},
    path,
    state::Address,
};

impl Evaluator<'_, '_> {
    /// Evaluates the whole layer. `extra_inputs` are the patterns of its `inputs` rule, and `backend_env` holds the
    /// environment variables that say where its state is.
    pub fn layer(mut self, extra_inputs: &[Glob], backend_env: BackendEnv) -> Findings {
        self.backend_env = backend_env;
        if self.settings.engine == Some(Engine::Terragrunt) {
            self.unit();
        } else {
            let module = self.sources.module(&self.dir, self.settings.engine);
            let scope = self.root(module, Rc::new([self.dir.clone()]), Vec::new(), None);
            self.findings.address = self.backend_of(scope);
            self.find_unset_variables(scope);
        }
        self.pin_files();
        self.commands();
        for check in self.settings.checks.iter().filter(|check| check.tool == Tool::Test) {
            self.tests(check.test_directory());
        }
        for glob in extra_inputs {
            let (base, why) = (glob.base(), with_origin(format!("`inputs` rule {glob}"), &None));
            let real = self.follow(base, &why);
            let fits = |name: &str| glob.covers(&path::child(base, name));
            if real
                .is_none_or(|real| self.follow_matches(&real, &why, &fits).is_empty() && self.tree.get(&real).is_none())
            {
                self.note(format!("the `inputs` rule `{glob}` matches no file; it starts at the repository's root"));
            }
        }
        self.findings
    }

    /// Evaluates the root module and returns its scope.
    pub(super) fn root(
        &mut self,
        module: Rc<Module>,
        bases: Rc<[String]>,
        variables: Vec<Value>,
        why: OriginChain,
    ) -> usize {
        let scope = self.open_root(module, bases, variables, why);
        if matches!(self.purpose, Purpose::Inputs) {
            self.visit(scope);
        }
        scope
    }

    /// Makes the root module's scope. The module's var files, in the engine's order, outrank `variables`.
    pub(super) fn open_root(
        &mut self,
        module: Rc<Module>,
        bases: Rc<[String]>,
        mut variables: Vec<Value>,
        why: OriginChain,
    ) -> usize {
        let dir = module.dir.as_str().into();
        let scope = self.open(module, ScopeKind::Root(Rc::new([])), bases.clone(), why);
        let at = Position::new(scope, &dir);
        let from_env = self.settings.env.iter().filter_map(|(name, value)| {
            Some((
                name.strip_prefix("TF_VAR_")?,
                if value.starts_with(['[', '{']) { Value::Unknown } else { Value::text(value) },
            ))
        });
        variables.push(Value::map(from_env));

        let tree = self.tree;
        let mut automatic: Vec<_> = bases.iter().flat_map(|base| tree.children(base)).collect();
        self.spend(automatic.len());
        automatic.retain(|file| is_automatic_var_file(path::name(file)));
        automatic.sort_by_key(|file| (file.contains(".auto.tfvars"), path::name(file)));
        for file in automatic {
            variables.extend(self.settings_file(file, "var file", &at));
        }
        for file in &self.settings.var_files {
            variables.extend(self.settings_file(&path::child(&self.dir, file), "var file", &at));
        }
        for base in bases.iter() {
            self.follow(&path::child(base, ".terraform.lock.hcl"), &None);
        }
        self.scopes[scope].kind = ScopeKind::Root(variables.into());
        scope
    }

    /// Records a var file or backend config as an input, and returns its values. `what` names the kind of file in
    /// notes. A missing file gives None, or an unknown value if a `before_init` command might write the file.
    pub(super) fn settings_file(&mut self, file: &str, what: &'static str, at: &Position) -> Option<Value> {
        let real = self.follow(file, &with_origin(what.to_owned(), &None)).filter(|real| self.tree.get(real).is_some());
        let shown = path::join(".", file).unwrap_or_else(|| file.to_owned());
        let Some(real) = real else {
            if self.settings.before_init.is_empty() {
                self.findings.problems.insert(Problem::MissingFile { role: what, path: shown });
                return None;
            }
            self.note(format!("the {what} `{shown}` is not in the repository"));
            return Some(Value::Unknown);
        };
        let values = self.var_file(&real, at);
        if values.shape() != Some(Shape::Map) {
            self.note(format!("the {what} `{shown}` is encrypted, invalid or very large, so its values are not known"));
        }
        Some(values)
    }

    /// The address of the state that a root module's backend names. None if the module has no backend.
    pub(super) fn backend_of(&mut self, scope: usize) -> Option<Address> {
        let module = self.scopes[scope].module.clone();
        let Some(backend) = module.backend() else {
            // `init` is given these files all the same.
            for file in self.settings.backend_config.iter().filter(|item| !item.contains('=')) {
                self.follow(&path::child(&self.dir, file), &with_origin("backend config".to_owned(), &None));
            }
            return (!module.problems.is_empty()).then(|| Address::new("", &Value::Unknown, None));
        };
        let at = Position::new(scope, backend.file);
        // JSON may wrap a block in a list.
        let written = if let Expr::List(blocks) = backend.settings { blocks.first()? } else { backend.settings };
        let written = self.eval(written, &at);
        Some(self.address(backend.kind, written, &at))
    }

    /// Where a backend keeps the state, with the layer's backend config applied over the `written` settings.
    pub(super) fn address(&mut self, kind: &str, written: Value, at: &Position) -> Address {
        let from_env = [
            ("address", "TF_HTTP_ADDRESS"),
            ("conn_str", "PG_CONN_STR"),
            ("schema_name", "PG_SCHEMA_NAME"),
            ("organization", "TF_CLOUD_ORGANIZATION"),
        ];
        let from_env =
            from_env.into_iter().filter_map(|(key, name)| Some((key, Value::text(self.settings.env.get(name)?))));
        let mut parts = vec![Value::map(from_env), written];
        for item in &self.settings.backend_config {
            parts.extend(match item.split_once('=') {
                Some((key, value)) => Some(Value::map([(key.trim(), Value::text(value.trim().trim_matches('"')))])),
                None => self.settings_file(&path::child(&self.dir, item), "backend config", at),
            });
        }
        let settings = merge(&parts, true);
        self.find_missing_parts(kind, &settings);
        let address = Address::new(kind, &settings, self.workspace());
        // The location leaves out the first part, `from_env`: `backend_env` holds the same variables, or the server's
        // that outrank them.
        address.located(&merge(&parts[1..], true), self.workspace(), &self.backend_env)
    }

    /// Records as a problem what the backend is sure to lack.
    fn find_missing_parts(&mut self, kind: &str, settings: &Value) {
        if !self.settings.before_init.is_empty() || self.backend_env.may_configure_backend() {
            return;
        }
        let is_missing = |key: &&str| match *key {
            // A connection string holds a password, and so is expected from the server.
            "conn_str" => false,
            "workspaces" if self.workspace().is_some() => false,
            _ => !self.backend_env.supplies(key) && settings.get(key).texts().iter().all(|text| text.is_empty()),
        };
        let missing: Vec<_> = backend_keys::required(kind).iter().copied().filter(is_missing).collect();
        self.findings.problems.extend((!missing.is_empty()).then_some(Problem::IncompleteBackend(missing)));
        let workspaces = settings.get("workspaces");
        if workspaces.shape().is_some() && matches!(workspaces.get("name"), Value::Null) && self.workspace().is_none() {
            self.findings.problems.insert(Problem::UnknownWorkspace);
        }
    }

    /// Records the files that pin versions. Of each file name, the nearest one above the layer applies.
    fn pin_files(&mut self) {
        let is_unit = self.settings.engine == Some(Engine::Terragrunt);
        let engines = Engine::ALL.into_iter().filter(|engine| is_unit || *engine != Engine::Terragrunt);
        let mut names: Vec<_> = engines.map(Engine::pin_file).chain([TOOL_VERSIONS.to_owned()]).collect();
        let why = with_origin("version pin".into(), &None);
        for dir in path::upwards(&self.dir.clone()) {
            names.retain(|name| {
                let file = path::child(dir, name);
                let is_list = name == TOOL_VERSIONS;
                let applies = self.tree.get(&file).is_some()
                    && (!is_list || matches!(self.sources.parse(&file, Format::Tools).value(), Some(Expr::List(tools)) if !tools.is_empty()));
                if applies {
                    self.follow(&file, &why);
                }
                // A `.tool-versions` file may leave a tool to another such file further up.
                !applies || is_list
            });
        }
    }

    /// Records the files that the layer's `before_init`, `after_apply` and custom check commands name.
    fn commands(&mut self) {
        let settings = self.settings;
        let checks = settings
            .checks
            .iter()
            .filter_map(|check| if let Tool::Command(words) = &check.tool { Some(words) } else { None });
        let commands = settings.before_init.iter().map(|words| ("`before_init` rule", words));
        let commands = commands.chain(settings.after_apply.iter().map(|words| ("`after_apply` rule", words)));
        for (rule, words) in commands.chain(checks.map(|words| (CHECKS_RULE, words))) {
            self.find_missing_program(words);
            let words = Value::unordered(words.iter().map(|word| Value::text(word)));
            let folders = [self.dir.clone()];
            self.follow_mentions(&words, PathHint::Command, &folders, &with_origin(rule.to_owned(), &None));
        }
    }

    /// Records as a problem a command's program that is given by a path, and is not there. Only the first `before_init`
    /// command is sure to run before anything could have made it.
    fn find_missing_program(&mut self, words: &[String]) {
        let is_first = self.settings.before_init.first().is_none_or(|first| first == words);
        let program = words.first().filter(|word| is_first && is_local_source(word));
        let Some(path) = program.and_then(|word| path::join(&self.dir, word)) else { return };
        if self.tree.resolve(&path).target.is_some_and(|real| self.tree.get(&real).is_none()) {
            self.findings.problems.insert(Problem::MissingFile { role: "program", path });
        }
    }

    /// Records the layer's tests and their helper modules as inputs, so that a change to a test runs the test.
    fn tests(&mut self, folder: &str) {
        let (tree, dir, why) = (self.tree, self.dir.clone(), with_origin("`test` check".into(), &None));
        let tests = path::join(&dir, folder).unwrap_or_default();
        self.follow_matches(&tests, &why, &|name| !name.ends_with(".md"));
        for file in tree.children(&dir).chain(tree.children(&tests)).filter(|file| is_test_file(file)) {
            self.follow(file, &why);
            let test = self.sources.file(file);
            let sources = test.of_kind("run").filter_map(|(_, run)| run.get("module")?.get("source")?.text());
            for source in sources.filter(|source| is_local_source(source)) {
                if let Some(helper) = self
                    .follow(&path::child(&dir, source), &why)
                    .filter(|helper| self.findings.modules.insert(helper.clone()))
                {
                    // What a test's helper reads or requires is none of the layer's own.
                    let own = (std::mem::take(&mut self.findings.reads), self.findings.dependencies.clone());
                    let module = self.sources.module(&helper, self.settings.engine);
                    let variables = ScopeKind::Root(Rc::new([Value::Unknown]));
                    let scope = self.open(module, variables, Rc::new([helper, dir.clone()]), why.clone());
                    self.visit(scope);
                    (self.findings.reads, self.findings.dependencies) = own;
                }
            }
        }
    }
}
