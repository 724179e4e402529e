//! Evaluates Terragrunt's configuration files without running Terragrunt, to find the files and other units that a unit
//! (a folder with a `terragrunt.hcl`) depends on. It covers includes, dependencies and Terragrunt's own functions.
//!
//! Each file that is read gets a scope, given as an index into `self.scopes`. To "follow" a path is to record it as an
//! input of the unit, and `why` is the chain of reasons kept with it. `TOP` is the kind of the made-up block that holds
//! a file's top-level attributes.

use std::{collections::HashSet, rc::Rc, sync::Arc};

use super::{Evaluator, OriginChain, Position, ScopeKind, Value, WILDCARD, absolute, functions::merge};
use crate::layers::{
    Fault,
    hcl::{Block, Expr, ParseProblem, PathHint, TOP},
    module::UNIT_FILES,
    parameters::has_parameter,
    path,
};

/// Terragrunt's functions give different answers depending on how a file came to be read.
#[derive(Clone)]
pub(super) struct Context {
    /// The folder of the file that Terragrunt started from.
    dir: Rc<str>,
    /// The folder of this file, if another file included it.
    included_from: Option<Rc<str>>,
    /// The scopes of the files that this file includes, by their labels.
    pub includes: Rc<[(String, usize)]>,
}

impl Evaluator<'_, '_> {
    /// The scopes of the files that the unit includes, and last the scope of the unit's own file, which outranks them.
    pub(super) fn unit_scopes(&mut self) -> Vec<usize> {
        let file =
            UNIT_FILES.iter().map(|name| path::child(&self.dir, name)).find(|file| self.tree.get(file).is_some());
        file.map(|file| self.open_file(&file, None)).unwrap_or_default()
    }

    /// Makes scopes for a file and the files that it includes. Returns those of the includes, and last the file's own.
    pub(super) fn open_file(&mut self, file: &str, why: OriginChain) -> Vec<usize> {
        let dir: Rc<str> = path::parent(file).into();
        let mut context = Context { dir: dir.clone(), included_from: None, includes: Rc::new([]) };
        let own = self.open_config(file, context.clone(), why.clone());
        let mut includes = Vec::new();
        for (at, block) in self.blocks(&[own], "include") {
            let named = self.attribute(&block, "path", &at);
            let why = self.origin_at("`include`", &at);
            let candidate = named.known().and_then(|text| self.candidate_paths(&text, &[dir.to_string()]).pop());
            let Some(included) = candidate
                .and_then(|candidate| path::join(".", &candidate))
                .filter(|candidate| self.tree.file(candidate).is_some())
            else {
                self.read("include", &named, &at);
                self.note(format!("a file that `{file}` includes was not found"));
                continue;
            };
            let context = Context { included_from: Some(path::parent(&included).into()), ..context.clone() };
            includes.push((block.label().to_owned(), self.open_config(&included, context, why)));
        }
        let scopes = includes.iter().map(|(_, scope)| *scope).chain([own]).collect();
        context.includes = includes.into();
        self.scopes[own].kind = ScopeKind::Terragrunt(context);
        scopes
    }

    /// Parses one file, records it as an input, and returns a new scope for it. Its includes are not read here.
    fn open_config(&mut self, file: &str, context: Context, why: OriginChain) -> usize {
        let module = self.sources.file(file);
        self.follow(file, &why);
        match module.problems.first() {
            Some((_, ParseProblem::TooLarge(limit))) => {
                self.fault(Fault::TooComplex { path: file.to_owned(), limit: *limit })
            }
            Some((_, ParseProblem::Syntax)) => self.note(format!("`{file}` cannot be parsed")),
            None => {}
        }
        let mut bases = vec![context.dir.to_string(), module.dir.clone()];
        bases.dedup();
        self.open(module, ScopeKind::Terragrunt(context), bases.into(), why)
    }

    /// All blocks of one kind in the files of `scopes`, in order, each with the position to evaluate it at.
    pub(super) fn blocks(&self, scopes: &[usize], kind: &str) -> Vec<(Position, Arc<Block>)> {
        let of_scope = |&scope: &usize| {
            let blocks = self.scopes[scope].module.blocks.iter().filter(|(_, block)| block.kind == kind);
            blocks.map(move |(file, block)| (Position::new(scope, file), block.clone()))
        };
        scopes.iter().flat_map(of_scope).collect()
    }

    /// Evaluates a whole file, as Terragrunt does. Returns the file's configuration as other files see it.
    pub(super) fn configure(&mut self, scope: usize) -> Value {
        self.memoize(scope, "config".into(), |evaluator| {
            let (module, bases) = (evaluator.scopes[scope].module.clone(), evaluator.scopes[scope].bases.clone());
            let (mut entries, mut locals) = (Vec::new(), Vec::new());
            for (file, block) in &module.blocks {
                let at = Position::new(scope, file);
                let mut values = Vec::new();
                for attribute in &block.attributes {
                    let value = if block.kind == "locals" {
                        evaluator.local(scope, &attribute.name)
                    } else {
                        evaluator.eval(&attribute.value, &at)
                    };
                    if matches!(&*block.kind, TOP | "terraform") && attribute.name != "source" {
                        let why = evaluator.origin_at(&format!("`{}`", attribute.name), &at);
                        evaluator.follow_mentions(&value, PathHint::None, &bases, &why);
                    }
                    values.push((&*attribute.name, value));
                }
                match &*block.kind {
                    TOP => entries.extend(values),
                    "locals" => locals.extend(values),
                    "dependency" => entries.push(("dependency", Value::Unknown)),
                    kind if block.labels.is_empty() => entries.push((kind, Value::map(values))),
                    kind => entries.push((kind, Value::map([(block.label(), Value::map(values))]))),
                }
            }
            if module.problems.is_empty() {
                Value::map(entries.into_iter().chain([("locals", Value::map(locals))]))
            } else {
                Value::Unknown
            }
        })
    }

    /// The value of `include.<steps>`.
    pub(super) fn included(&mut self, steps: &[Expr], at: &Position) -> Value {
        let ScopeKind::Terragrunt(context) = self.scopes[at.scope].kind.clone() else { return Value::Unknown };
        let label = steps.first().and_then(Expr::text);
        match context.includes.iter().find(|(name, _)| name.is_empty() || Some(&**name) == label) {
            Some((name, scope)) => {
                let config = self.configure(*scope);
                self.descend(config, &steps[usize::from(!name.is_empty())..], at)
            }
            None => Value::Unknown,
        }
    }

    /// Records the units that the files of one configuration depend on. The last scope is that of the file which
    /// includes the others.
    pub(super) fn unit_dependencies(&mut self, scopes: &[usize]) {
        let Some(own) = scopes.last() else { return };
        let start = [self.scopes[*own].module.dir.clone()];
        for (kind, name, reads_outputs) in [("dependencies", "paths", false), ("dependency", "config_path", true)] {
            for (at, block) in self.blocks(scopes, kind) {
                if self.attribute(&block, "enabled", &at).known().as_deref() == Some("false") {
                    continue;
                }
                let paths = self.attribute(&block, name, &at);
                for text in if reads_outputs { paths } else { Value::any(paths.items()) }.texts() {
                    let candidate = self.candidate_paths(&text, &start).pop();
                    let Some(target) = candidate.and_then(|candidate| self.follow(&candidate, &None)) else { continue };
                    let is_file = target.ends_with(".hcl") || target.ends_with(".hcl.json");
                    let unit = if is_file { path::parent(&target) } else { &target };
                    *self.findings.units.entry(unit.replace(WILDCARD, "*")).or_default() |= reads_outputs;
                }
            }
        }
    }

    /// The scopes whose settings count for a file, from the weakest to the file's own.
    /// An include with `merge_strategy = "no_merge"` is not among them.
    pub(super) fn merged_scopes(&mut self, own: usize) -> Vec<usize> {
        let ScopeKind::Terragrunt(context) = self.scopes[own].kind.clone() else { return Vec::new() };
        let mut unmerged = HashSet::new();
        for (at, block) in self.blocks(&[own], "include") {
            if self.attribute(&block, "merge_strategy", &at).known().as_deref() == Some("no_merge") {
                unmerged.insert(block.label().to_owned());
            }
        }
        let merged = context.includes.iter().filter(|(label, _)| !unmerged.contains(label));
        merged.map(|(_, scope)| *scope).chain([own]).collect()
    }

    /// The value of `feature.<name>`. A file sees its own flags and those of its includes, but not the flags of a file
    /// that includes it.
    pub(super) fn feature(&mut self, scope: usize, name: &str) -> Value {
        let mut overrides = self.settings.env.get("TG_FEATURE").into_iter().flat_map(|list| list.split(','));
        if let Some(value) = overrides.find_map(|pair| pair.trim().strip_prefix(name)?.strip_prefix('=')) {
            return Value::map([("value", Value::text(value))]);
        }
        self.memoize(scope, format!("feature.{name}"), |evaluator| {
            let scopes = evaluator.merged_scopes(scope);
            evaluator.spend(scopes.iter().map(|scope| evaluator.scopes[*scope].module.blocks.len()).sum());
            let flag = evaluator.blocks(&scopes, "feature").into_iter().rfind(|(_, block)| block.label() == name);
            flag.map_or(Value::Unknown, |(at, block)| {
                Value::map([("value", evaluator.attribute(&block, "default", &at))])
            })
        })
    }

    /// The result of a call to one of Terragrunt's own functions. None for any other function.
    pub(super) fn terragrunt_function(
        &mut self,
        name: &str,
        arguments: &[Value],
        context: &Context,
        at: &Position,
    ) -> Option<Value> {
        let label = arguments.first().and_then(Value::known);
        let chosen = context.includes.iter().find(|(name, _)| label.as_deref().is_none_or(|label| label == name));
        let parent = chosen.map(|(_, scope)| self.scopes[*scope].module.dir.as_str());
        let (dir, parent) = (&*context.dir, context.included_from.as_deref().or(parent).unwrap_or(&context.dir));
        Some(match (name, arguments) {
            ("get_terragrunt_dir", _) => absolute(dir),
            ("get_original_terragrunt_dir", _) => absolute(&self.dir),
            ("get_parent_terragrunt_dir", _) => absolute(parent),
            ("get_repo_root", _) => absolute("."),
            ("get_path_from_repo_root", _) => Value::text(dir),
            ("get_path_to_repo_root", _) => Value::text(&path::relative(dir, ".")),
            ("path_relative_to_include", _) => Value::text(&path::relative(parent, dir)),
            ("path_relative_from_include", _) => Value::text(&path::relative(dir, parent)),
            ("find_in_parent_folders", []) => self.find_above(dir, UNIT_FILES[0]).unwrap_or(Value::Null),
            ("find_in_parent_folders", [file, fallback @ ..]) => {
                file.map_text(|file| match file.contains(WILDCARD) || has_parameter(file) {
                    true => Value::any(
                        path::upwards(dir)
                            .skip(1)
                            .filter_map(|above| path::join(above, file))
                            .map(|candidate| absolute(&candidate)),
                    ),
                    false => self.find_above(dir, file).or(fallback.first().cloned()).unwrap_or(Value::Null),
                })
            }
            ("get_env", [_, fallback @ ..]) => {
                let set = label.as_deref().and_then(|name| self.settings.env.get(name)).map(|value| Value::text(value));
                let set = set.or_else(|| self.parameter_for(label.as_deref()?, fallback.first()));
                if let Some(name) = label.filter(|_| set.is_none() && fallback.is_empty()) {
                    self.note(format!("`get_env(\"{name}\")` is not known; if it chooses a file and is no secret, set it in an `env` rule"));
                }
                set.or(fallback.first().cloned()).unwrap_or(Value::Unknown)
            }
            ("read_terragrunt_config", [file, fallback @ ..]) => {
                let file = &file.map_text(|text| self.config_file(text, at));
                let contents = self.read(name, file, at);
                let configs = contents.options().iter().map(|content| match content {
                    Value::Content(file) => self.read_config(file, at),
                    _ if file.texts().iter().any(|text| text.contains(WILDCARD)) => Value::Unknown,
                    _ => fallback.first().cloned().unwrap_or(Value::Null),
                });
                Value::any(configs.collect::<Vec<_>>())
            }
            ("read_tfvars_file", [file]) => self.read(name, file, at),
            ("run_cmd", words) => {
                let (bases, why) = (self.scopes[at.scope].bases.clone(), self.origin_at("run_cmd()", at));
                self.follow_mentions(&Value::unordered(words.iter().cloned()), PathHint::Command, &bases, &why);
                Value::Unknown
            }
            _ => return None,
        })
    }

    /// The file that `read_terragrunt_config(text)` reads: a folder stands for the `terragrunt.hcl` in it.
    fn config_file(&self, text: &str, at: &Position) -> Value {
        let exists = |file: &String| {
            self.candidate_paths(file, &self.scopes[at.scope].bases)
                .iter()
                .any(|candidate| self.tree.file(candidate).is_some())
        };
        let in_folder = UNIT_FILES.iter().map(|name| format!("{text}/{name}")).find(exists);
        Value::text(in_folder.as_deref().unwrap_or(text))
    }

    /// The absolute path of the nearest file or folder called `name` in the folders above `dir`.
    fn find_above(&self, dir: &str, name: &str) -> Option<Value> {
        let candidates = path::upwards(dir).skip(1).filter_map(|above| path::join(above, name));
        candidates
            .into_iter()
            .find(|candidate| self.tree.get(candidate).is_some() || self.tree.is_folder(candidate))
            .map(|candidate| absolute(&candidate))
    }

    /// The configuration that `read_terragrunt_config` returns. It does not depend on the reading file, so it is cached
    /// in the first scope for all.
    pub(super) fn read_config(&mut self, file: &str, at: &Position) -> Value {
        let why = self.origin_at("read_terragrunt_config()", at);
        self.memoize(0, format!("config {file}"), |evaluator| {
            let scopes = evaluator.open_file(file, why);
            let configs: Vec<_> = scopes.iter().map(|scope| evaluator.configure(*scope)).collect();
            evaluator.unit_dependencies(&scopes);
            let inputs: Vec<_> = configs.iter().map(|config| config.get("inputs")).collect();
            match &configs[..] {
                [only] => only.clone(),
                _ => merge(&[&configs[..], &[Value::map([("inputs", merge(&inputs, true))])]].concat(), true),
            }
        })
    }
}
