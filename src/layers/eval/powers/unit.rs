//! Finds the powers in the configuration of a Terragrunt unit: its hooks and programs, its backend, its source, and the
//! code that it generates.

use std::{rc::Rc, sync::Arc};

use super::{Files, Inspector, blocks_of, entries_of, site::Site, trace::Trace};
use crate::{
    common::ids::Digest,
    layers::{
        eval::{Position, ScopeKind, UnitSource, Value, WILDCARD},
        evidence::is_plain_value,
        hcl::{Attribute, Block, Expr, Source, TOP},
        module::{Module, UNIT_FILES, code_file, format_of, is_automatic_var_file},
        path,
        powers::PowerKind,
    },
};

/// Files beside a unit that Terragrunt evaluates although nothing names them. The first gives `values`.
const STACK_FILES: [&str; 2] = ["terragrunt.values.hcl", "terragrunt.autoinclude.hcl"];
/// The engine's commands that no plan runs.
const AFTER_APPROVAL: [&str; 3] = ["apply", "destroy", "import"];
/// The flags by which `extra_arguments` can bring in other code, or reach another host.
const POTENT_FLAGS: [&str; 4] = ["backend-config", "chdir", "from-module", "plugin-dir"];

impl Inspector<'_, '_, '_> {
    /// Evaluates the unit's configuration, and returns the scope of its root module.
    pub(super) fn open_unit(&mut self) -> usize {
        self.evaluator.unit();
        let scopes = &self.evaluator.scopes;
        let root = scopes.iter().position(|scope| matches!(scope.kind, ScopeKind::Root(_))).unwrap_or_default();
        // The unit's own file is opened first.
        if let ScopeKind::Terragrunt(context) = &scopes[0].kind {
            self.unit = context.includes.iter().map(|(_, scope)| *scope).chain([0]).collect();
        }
        for name in STACK_FILES {
            let file = path::child(&self.evaluator.dir, name);
            if self.evaluator.tree.file(&file).is_some() {
                let opened = self.evaluator.scopes.len();
                self.evaluator.read_config(&file, &Position::new(root, &file.as_str().into()));
                self.unit.splice(..0, (opened < self.evaluator.scopes.len()).then_some(opened));
            }
        }
        root
    }

    pub(super) fn stack_values(&mut self) -> Files {
        let mut files = self.stack_files();
        files.push(path::child(&self.evaluator.dir, STACK_FILES[0]).into());
        self.files_recorded_by(|evaluator| files.iter().for_each(|file| drop(evaluator.follow(file, &None))))
    }

    /// The code chooses the variables that discovery gives a unit for `get_env`, and one such as `CONSUL_HTTP_ADDR` steers a
    /// provider.
    pub(super) fn inspect_found_variables(&mut self, root: usize) {
        let (layer, is_own) = (self.layer, self.is_own);
        let site = Site::new(root, &path::child(&layer.dir, UNIT_FILES[0]).into(), 1);
        for name in layer.found_variables.iter().filter(|name| is_own && !is_plain_value(name)) {
            let trace = Trace::of(["variable".to_owned(), name.clone()]);
            self.add(PowerKind::Program, format!("the environment variable `{name}`"), &site, trace);
        }
    }

    /// Notes the files that can set variables: the automatic ones, those of the rules, and a unit's `extra_arguments`.
    pub(super) fn find_var_files(&mut self, root: usize) {
        let (settings, tree, dir) = (self.evaluator.settings, self.evaluator.tree, self.evaluator.dir.clone());
        let beside = self.evaluator.scopes[root].bases.iter().flat_map(|base| tree.children(base));
        let automatic = beside.filter(|file| is_automatic_var_file(path::name(file))).map(String::from);
        let named: Vec<_> = automatic.chain(settings.var_files.iter().map(|file| path::child(&dir, file))).collect();
        let blocks = self.evaluator.blocks(&self.unit, "terraform");
        let files = self.files_recorded_by(|evaluator| {
            named.iter().for_each(|file| drop(evaluator.follow(file, &None)));
            for (at, block) in blocks {
                let extra_arguments = block.all("extra_arguments").flat_map(Expr::entries);
                extra_arguments.for_each(|(_, extra)| drop(evaluator.extra_var_files(extra, &at)));
            }
        });
        self.var_files = files.into_keys().collect();
    }

    /// Does nothing for a layer that is no unit.
    pub(super) fn inspect_unit(&mut self, root: usize) {
        if self.unit.is_empty() {
            return;
        }
        let modules: Vec<_> = self.unit.iter().map(|scope| (*scope, self.module(*scope))).collect();
        let blocks = modules.iter().flat_map(|(scope, module)| blocks_of(module).map(move |it| (*scope, it.0, it.1)));
        let blocks: Vec<_> =
            blocks.map(|(scope, file, block)| (&**block, Site::new(scope, file, block.line))).collect();
        self.add_generated_code(root, &blocks);

        let mut source = None;
        for (block, site) in &blocks {
            match block.kind.as_str() {
                "remote_state" => self.inspect_remote_state(&entries_of(block), site),
                "engine" => self.add_program("Terragrunt's `engine`", &entries_of(block), site, Trace::default()),
                _ => {}
            }
            for attribute in &block.attributes {
                let site = site.on_line(attribute.line);
                if (block.kind.as_str(), attribute.name.as_str()) == ("terraform", "source") {
                    source = Some((&attribute.value, site));
                } else {
                    self.inspect_unit_attribute(&block.kind, attribute, &site);
                }
            }
        }
        if let Some((code, site)) = source {
            self.inspect_unit_source(root, code, &site);
        }
    }

    fn inspect_unit_attribute<'e>(&mut self, kind: &str, attribute: &'e Attribute, site: &Site<'e>) {
        let Attribute { name, value, .. } = attribute;
        match (kind, name.as_str()) {
            (TOP, "terraform_binary" | "engine") => {
                self.add_program(&format!("Terragrunt's `{name}`"), &[(name, value)], site, Trace::default());
            }
            (TOP, "remote_state") if matches!(value, Expr::Object(_)) => {
                self.inspect_remote_state(&value.entries(), site)
            }
            (TOP, "remote_state") => self.inspect_backend("the backend", name, value, site),
            ("terraform", "before_hook" | "after_hook" | "error_hook") => {
                for (label, hook) in value.entries() {
                    if self.runs_before_approval(hook, site) {
                        self.add_program(&format!("the `{name}` `{label}`"), &hook.entries(), site, Trace::default());
                    }
                }
            }
            ("terraform", "extra_arguments") => {
                value.entries().into_iter().for_each(|(label, extra)| self.inspect_extra_arguments(label, extra, site));
            }
            _ => {}
        }
    }

    /// Whether the `commands` of a hook or of `extra_arguments` may hold one that a plan runs.
    fn runs_before_approval(&mut self, block: &Expr, site: &Site) -> bool {
        let commands = block.get("commands").map(|commands| self.value(commands, site).items()).unwrap_or_default();
        Value::any(commands).texts().iter().any(|command| !AFTER_APPROVAL.contains(&&**command))
    }

    fn inspect_extra_arguments<'e>(&mut self, label: &str, extra: &'e Expr, site: &Site<'e>) {
        if !self.runs_before_approval(extra, site) {
            return;
        }
        let owner = format!("the `extra_arguments` `{label}`");
        for (name, code) in extra.entries() {
            let value = self.value(code, site);
            let words = Value::any(value.items()).texts();
            let is_potent = match name {
                // A variable such as `LD_PRELOAD` or `TF_CLI_ARGS` can have the engine run anything.
                "env_vars" => {
                    value.entries().iter().any(|(name, _)| !name.known().is_some_and(|it| it.starts_with("TF_VAR_")))
                }
                "arguments" => words.iter().map(|word| word.trim_start_matches('-')).any(|flag| {
                    flag.starts_with(WILDCARD) || POTENT_FLAGS.iter().any(|potent| flag.starts_with(potent))
                }),
                _ => false,
            };
            if is_potent {
                self.add_program(&format!("the `{name}` of {owner}"), &[(name, code)], site, Trace::default());
            }
            let var_files = words.iter().enumerate().filter_map(|(index, word)| match name {
                "required_var_files" | "optional_var_files" => Some(&**word),
                "arguments" if index > 0 && words[index - 1].ends_with("-var-file") => Some(&**word),
                "arguments" => Some(word.split_once("-var-file=")?.1),
                _ => None,
            });
            let var_files: Vec<_> = var_files.map(Value::text).collect();
            if !var_files.is_empty() {
                self.inspect_read_of(&Value::any(var_files), &owner, code, site);
            }
        }
    }

    fn inspect_remote_state<'e>(&mut self, settings: &[(&str, &'e Expr)], site: &Site<'e>) {
        for (name, code) in settings {
            if *name == "config" {
                self.inspect_backend("the backend", name, code, site);
            } else if *name == "encryption" {
                let key_provider = self.value(code, site).get("key_provider").texts();
                if key_provider.iter().any(|kind| &**kind == "external" || kind.contains(WILDCARD)) {
                    self.add_program("the program of a key provider", &[(name, code)], site, Trace::default());
                }
                self.inspect_backend("a key provider", name, code, site);
            }
        }
    }

    /// The source's code is given the unit's inputs and the unit's own files, so all of those are its arguments.
    fn inspect_unit_source(&mut self, root: usize, code: &Expr, site: &Site) {
        let source = self.value(code, site);
        let mut arguments = self.trace_of(code, site);
        let is_exact = source.known().is_some();
        if is_exact {
            self.evaluator.findings.inputs.values().for_each(|(entry, _)| arguments.write(&entry.oid));
        }
        let module = self.module(root);
        let is_local = match &self.evaluator.unit_source {
            UnitSource::Local(code) => super::is_in_repository(code),
            UnitSource::None => true,
            UnitSource::Remote => false,
        };
        if !is_local || !is_exact {
            self.inspect_remote_source(&source, None, None, code, site, arguments);
        } else if let Some(submodule) = self.submodule_at(&module.dir) {
            self.add_import(submodule, None, None, site, arguments);
        }
    }

    /// Gives the root module all the code that Terragrunt would put in its working folder.
    fn add_generated_code<'e>(&mut self, root: usize, blocks: &[(&'e Block, Site<'e>)]) {
        let bases = self.evaluator.scopes[root].bases.clone();
        let mut files: Vec<_> = bases.iter().flat_map(|base| self.evaluator.sources.code_files(base, None)).collect();
        for (block, site) in blocks {
            if block.kind == "generate" {
                let at = self.position(site);
                let mut get = |name| self.evaluator.attribute(block, name, &at);
                let generate = Value::map([("path", get("path")), ("contents", get("contents"))]);
                files.extend(self.generated_code(&generate, &entries_of(block), site));
            }
            for attribute in block.attributes.iter().filter(|it| block.kind == TOP && it.name == "generate") {
                let site = site.on_line(attribute.line);
                for generate in self.value(&attribute.value, &site).items() {
                    files.extend(self.generated_code(&generate, &[("generate", &attribute.value)], &site));
                }
            }
        }
        let scope = &mut self.evaluator.scopes[root];
        scope.module = Rc::new(Module::new(&bases[0], files, None));
        scope.values.clear();
        scope.calls.clear();
    }

    /// The parsed files that one `generate` block may write. `code` is what its `path` and `contents` come from.
    fn generated_code<'e>(
        &mut self,
        generate: &Value,
        code: &[(&str, &'e Expr)],
        site: &Site<'e>,
    ) -> Vec<(Arc<str>, Arc<Source>)> {
        let name = generate.get("path").pattern().unwrap_or_default();
        let name = name.trim_start_matches("./");
        let is_code = code_file(path::name(name)).is_some();
        // Generated var files are not evaluated, and generated code elsewhere may become part of any module.
        let mut is_exact = !(name.contains(WILDCARD) || (is_code && name.contains('/')));
        let (file, mut parsed): (Arc<str>, _) = (format!("{} generates/{name}", site.file).into(), Vec::new());
        let is_var_file = is_automatic_var_file(path::name(name));
        for contents in generate.get("contents").options().iter().filter(|_| is_code) {
            let source = match contents {
                Value::Content(copied) => self.evaluator.sources.parse(copied, format_of(name)),
                Value::Text(text) if self.evaluator.spend(text.len()) => {
                    is_exact &= !text.contains(WILDCARD);
                    Arc::new(Source::parse(text.as_bytes(), format_of(name)))
                }
                _ => {
                    is_exact &= matches!(contents, Value::Null);
                    continue;
                }
            };
            is_exact &= source.problem.is_none();
            parsed.push((file.clone(), source));
        }
        self.generated.insert(file, (site.file.clone(), site.line));

        if !is_exact || !is_code {
            let mut trace = Trace::default();
            self.trace_arguments(code, site, &mut trace);
            if is_exact && !is_var_file {
                let words = self.finish(trace).0;
                self.generated_data.push(Digest::of(words));
            } else {
                self.add(PowerKind::Unknown, "generated code that Terrace cannot work out".into(), site, trace);
            }
        }
        parsed
    }

    /// Terragrunt evaluates every file that it reads in full, with the functions in it and the units that it names.
    pub(super) fn inspect_terragrunt_files(&mut self) {
        let mut scope = 0;
        while scope < self.evaluator.scopes.len() && self.evaluator.spend(1) {
            if matches!(self.evaluator.scopes[scope].kind, ScopeKind::Terragrunt(_)) {
                self.inspect_unparsed_files(scope);
                for (file, block) in blocks_of(&self.module(scope)) {
                    let site = Site::new(scope, file, block.line);
                    self.inspect_calls_in(block, &site);
                    match (block.kind.as_str(), block.get("path"), block.get("config_path")) {
                        ("include", Some(path), _) | ("dependency", _, Some(path)) => {
                            self.inspect_named_configuration(&block.kind, path, &site);
                        }
                        _ => {}
                    }
                }
            }
            scope += 1;
        }
    }

    /// The evaluator follows an `include` only to one certain file, and a `dependency` only to a unit's usual file.
    fn inspect_named_configuration(&mut self, kind: &str, code: &Expr, site: &Site) {
        let value = self.value(code, site);
        self.inspect_read_of(&value, &format!("`{kind}`"), code, site);
        let is_other_file = |text: &Rc<str>| text.contains(".hcl") && !UNIT_FILES.contains(&path::name(text));
        let is_followed = match kind {
            "include" => value.known().is_some(),
            _ => !value.texts().iter().any(is_other_file),
        };
        if !is_followed && !value.texts().is_empty() {
            let (mut trace, at) = (self.trace_of(code, site), self.position(site));
            trace.write_files(self.files_recorded_by(|evaluator| drop(evaluator.read(kind, &value, &at))));
            self.add(PowerKind::Unknown, format!("Terragrunt's `{kind}`, which Terrace cannot follow"), site, trace);
        }
    }
}
