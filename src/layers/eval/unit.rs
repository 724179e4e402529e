//! Works out what a Terragrunt unit (a folder with a `terragrunt.hcl`) runs: its module, variables, hooks and backend.
//! From these come the files that the unit reads and the address of its state.
//!
//! `scopes` are the indexes of the unit's configuration files: its includes first, and last its own file, which
//! outranks them. To "follow" a path is to record it as an input. `WILDCARD` stands for an unknown part of a text.

use std::{collections::BTreeMap, rc::Rc, sync::Arc};

use super::{
    CHECKOUT, Evaluator, Position, ScopeKind, UnitSource, Value, WILDCARD, conditions::truth, functions::merge,
    with_origin,
};
use crate::layers::{
    RemoteModule,
    hcl::{Expr, Format, PathHint, Source},
    module::{self, Module},
    path,
    state::Address,
};

/// A first look at a `terragrunt.hcl`, which is enough to tell a unit from the files and folders that units only use.
pub struct Outline {
    pub includes: Vec<Arc<str>>,
    /// Whether the file or one of its includes sets `terraform.source`.
    pub has_source: bool,
    /// The folder of that source, if it is in the repository.
    pub local_source: Option<String>,
    pub has_parse_problem: bool,
}

impl Evaluator<'_, '_> {
    pub fn outline(&mut self) -> Outline {
        let scopes = self.unit_scopes();
        let source = self.source(&scopes);
        let included = scopes.split_last().map_or(&[][..], |(_, included)| included);
        Outline {
            includes: included.iter().flat_map(|scope| self.scopes[*scope].module.files.clone()).collect(),
            has_source: source.is_some(),
            local_source: source.and_then(|(_, source)| self.tree.resolve(&self.local_source(&source)?).target),
            has_parse_problem: scopes.iter().any(|scope| !self.scopes[*scope].module.problems.is_empty()),
        }
    }

    /// Evaluates the unit's configuration and then the module that it runs, and adds the results to `self.findings`.
    pub(super) fn unit(&mut self) {
        let (dir, scopes) = (self.dir.clone(), self.unit_scopes());
        let variables = self.unit_variables(&scopes);
        self.unit_dependencies(&scopes);

        self.unit_source = self.follow_source(&scopes);
        let (bases, why): (Rc<[String]>, _) = match &self.unit_source {
            UnitSource::Local(code) => (Rc::new([code.clone(), dir]), with_origin(format!("source {code}"), &None)),
            UnitSource::None | UnitSource::Remote => (Rc::new([dir]), None),
        };
        let module = self.working_module(&scopes, &bases);
        let root = self.root(Rc::new(module), bases.clone(), variables, why);
        self.hooks(&scopes, &bases);
        self.findings.address = self.unit_backend(&scopes).or_else(|| self.backend_of(root));
    }

    /// The maps that set the unit's variables, from its `inputs` and its var files. Later maps win.
    pub(super) fn unit_variables(&mut self, scopes: &[usize]) -> Vec<Value> {
        let mut variables: Vec<_> = scopes.iter().map(|scope| self.configure(*scope).get("inputs")).collect();
        for (at, block) in self.blocks(scopes, "terraform") {
            for (_, extra) in block.all("extra_arguments").flat_map(Expr::entries) {
                variables.extend(self.extra_var_files(extra, &at));
            }
        }
        variables
    }

    /// Finds where the unit's code comes from, and records that as a local module or a remote dependency.
    fn follow_source(&mut self, scopes: &[usize]) -> UnitSource {
        let Some((at, source)) = self.source(scopes) else { return UnitSource::None };
        let folder = self.local_source(&source).or_else(|| self.downloaded_module(&source, None));
        match folder.and_then(|candidate| self.follow(&candidate, &None)) {
            Some(code) if code == self.dir => UnitSource::None,
            Some(code) => {
                self.findings.modules.insert(code.clone());
                UnitSource::Local(code)
            }
            None if source.contains(WILDCARD) && !source.contains(':') => {
                self.note(format!(
                    "the source in `{}` is only partly known; if it is local, name it in an `inputs` rule",
                    at.file
                ));
                UnitSource::None
            }
            None => {
                let remote = RemoteModule { source: source.to_string(), constraint: None };
                self.findings.dependencies.modules.extend((!source.contains(WILDCARD)).then_some(remote));
                UnitSource::Remote
            }
        }
    }

    /// The module that the engine finds in Terragrunt's working folder. The code of each of `folders` is copied over
    /// that of the folder before. Generated files are added if they set `required_version`.
    fn working_module(&mut self, scopes: &[usize], folders: &[String]) -> Module {
        let mut files: Vec<(Arc<str>, Arc<Source>)> = Vec::new();
        let mut index_by_name = BTreeMap::new();
        let mut put = |file: Arc<str>, source, replaces: bool| match index_by_name.get(path::name(&file)) {
            Some(&index) if replaces => files[index] = (file, source),
            Some(_) => {}
            None => {
                index_by_name.insert(path::name(&file).to_owned(), files.len());
                files.push((file, source));
            }
        };
        for folder in folders {
            for (file, source) in self.sources.code_files(folder, None) {
                // Recorded first, so that the unit's source is not given as the reason for the unit's own files.
                if *folder == self.dir {
                    self.follow(&file, &None);
                }
                put(file, source, true);
            }
        }
        let configs: Vec<_> = scopes.iter().map(|scope| self.configure(*scope)).collect();
        for generate in configs.iter().flat_map(generate_blocks) {
            let name =
                generate.get("path").known().filter(|name| module::code_file(name).is_some() && !name.contains('/'));
            let code = generate.get("contents").pattern().filter(|code| code.contains("required_version"));
            let Some((name, code)) = name.zip(code) else { continue };
            if truth(&generate.get("disable")) == Some(true) || !self.spend(code.len() * 4) {
                continue;
            }
            let source = Source::parse(code.as_bytes(), module::format_of(&name));
            if source.problem.is_none() {
                let replaces = generate.get("if_exists").known().as_deref() != Some("skip");
                put(path::child(&self.dir, &name).into(), Arc::new(source), replaces);
            }
        }
        Module::new(&folders[0], files, None)
    }

    /// Records the files that hooks' commands name. A hook runs in Terragrunt's working folder, unless it names
    /// another.
    fn hooks(&mut self, scopes: &[usize], working_dirs: &[String]) {
        for (at, block) in self.blocks(scopes, "terraform") {
            for kind in ["before_hook", "after_hook", "error_hook"] {
                for (_, hook) in block.all(kind).flat_map(Expr::entries) {
                    let Some(command) = hook.get("execute").map(|words| self.eval(words, &at)) else { continue };
                    let named = hook.get("working_dir").and_then(|dir| self.eval(dir, &at).known());
                    let dirs =
                        named.map_or_else(|| working_dirs.to_vec(), |dir| self.candidate_paths(&dir, working_dirs));
                    self.follow_mentions(
                        &command,
                        PathHint::Command,
                        &dirs,
                        &self.origin_at(&format!("`{kind}`"), &at),
                    );
                }
            }
        }
    }

    /// The `terraform.source` of the last file that sets one, and where it is set.
    fn source(&mut self, scopes: &[usize]) -> Option<(Position, Rc<str>)> {
        let (at, block) =
            self.blocks(scopes, "terraform").into_iter().rfind(|(_, block)| block.get("source").is_some())?;
        let source = self.attribute(&block, "source", &at);
        // Where a condition chooses between a local and a remote source, only the local one can change in this
        // repository.
        let local = source.texts().into_iter().find(|text| self.local_source(text).is_some());
        Some((at, local.or_else(|| source.pattern()).unwrap_or_else(|| WILDCARD.to_string().into())))
    }

    /// The path from the repository's root that a source names. None if the source is remote or only partly known.
    fn local_source(&self, source: &str) -> Option<String> {
        let candidate = self.candidate_paths(source.split('?').next()?, std::slice::from_ref(&self.dir)).pop()?;
        let is_path = source.starts_with('.')
            || source.starts_with(CHECKOUT)
            || self.tree.is_folder(&path::join(".", &candidate)?);
        (is_path && !source.contains(WILDCARD)).then_some(candidate)
    }

    /// Records the var files of an `extra_arguments` block as inputs, and returns the variables that each sets. A
    /// `-var` flag gives an unknown value, which may set any variable.
    pub(super) fn extra_var_files(&mut self, extra: &Expr, at: &Position) -> Vec<Value> {
        let mut variables = Vec::new();
        for name in ["arguments", "required_var_files", "optional_var_files"] {
            let items = extra.get(name).map(|list| self.eval(list, at).items()).unwrap_or_default();
            let mut follows_flag = false;
            for text in items.iter().flat_map(Value::texts) {
                let is_file = std::mem::replace(&mut follows_flag, &*text == "-var-file") || name != "arguments";
                let Some(file) = text.strip_prefix("-var-file=").or(is_file.then_some(&text)) else {
                    variables.extend((text.starts_with("-var") && !follows_flag).then_some(Value::Unknown));
                    continue;
                };
                for content in self.read(name, &Value::text(file), at).options() {
                    match content {
                        Value::Content(file) => variables.push(self.var_file(file, at)),
                        _ => variables.extend(file.contains(WILDCARD).then_some(Value::Unknown)),
                    }
                }
            }
        }
        variables
    }

    /// The unit's backend, from `remote_state` or else from the code that a `generate` block writes.
    fn unit_backend(&mut self, scopes: &[usize]) -> Option<Address> {
        let at = Position::new(*scopes.last()?, &self.dir.as_str().into());
        let configs: Vec<_> = scopes.iter().map(|scope| self.configure(*scope)).collect();
        let states: Vec<_> = configs
            .iter()
            .map(|config| config.get("remote_state"))
            .filter(|state| !matches!(state, Value::Null))
            .collect();
        if !states.is_empty() {
            let kind = merge(&states, true).get("backend").known();
            let settings: Vec<_> = states
                .iter()
                .map(|state| state.get("config"))
                .filter(|config| !matches!(config, Value::Null))
                .collect();
            return Some(self.address(kind.as_deref().unwrap_or_default(), merge(&settings, true), &at));
        }
        let generated = configs.iter().rev().flat_map(generate_blocks);
        let contents: Vec<_> = generated.filter_map(|generate| generate.get("contents").pattern()).collect();
        for code in contents.iter().filter(|code| code.contains("backend") || code.contains("cloud")) {
            if !self.spend(code.len() * 4) {
                break;
            }
            let source = Arc::new(Source::parse(code.as_bytes(), Format::Code));
            let module = Rc::new(Module::new(&self.dir, vec![(at.file.clone(), source)], None));
            if module.backend().is_some() {
                let scope =
                    self.open(module, ScopeKind::Root(Rc::new([Value::Unknown])), Rc::new([self.dir.clone()]), None);
                return self.backend_of(scope);
            }
        }
        contents.iter().any(|code| code.starts_with(WILDCARD)).then(|| Address::new("", &Value::Unknown, None))
    }
}

fn generate_blocks(config: &Value) -> Vec<Value> {
    config.get("generate").items()
}
