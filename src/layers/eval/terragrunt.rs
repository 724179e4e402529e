//! A Terragrunt unit: its `terragrunt.hcl`, the files that it includes or reads, and the module that it runs.

use std::{rc::Rc, sync::Arc};

use super::{At, CHECKOUT, Role, Value, WILD, Walk, Why, absolute, because, functions::merge};
use crate::layers::{
    Fault, RemoteModule,
    hcl::{Block, Expr, Flaw, Format, Hint, Source, TOP},
    module::Module,
    path,
    state::Address,
};

pub const UNIT_FILES: [&str; 2] = ["terragrunt.hcl", "terragrunt.hcl.json"];

/// Terragrunt's functions give different answers depending on how a file came to be read.
#[derive(Clone)]
pub(super) struct Context {
    /// The folder of the file that Terragrunt started from.
    dir: Rc<str>,
    /// That of this file, if it was included.
    included_from: Option<Rc<str>>,
    /// The scopes of the files that it includes, by their labels.
    includes: Rc<[(String, usize)]>,
}

/// Enough to tell a unit from the files and folders that units use.
pub struct Outline {
    pub includes: Vec<Arc<str>>,
    pub has_source: bool,
    pub local_source: Option<String>,
    pub is_flawed: bool,
}

impl Walk<'_, '_> {
    pub fn outline(&mut self) -> Outline {
        let scopes = self.unit_scopes();
        let source = self.source(&scopes);
        let included = scopes.split_last().map_or(&[][..], |(_, included)| included);
        Outline {
            includes: included.iter().flat_map(|scope| self.scopes[*scope].module.files.clone()).collect(),
            has_source: source.is_some(),
            local_source: source.and_then(|(_, source)| self.tree.resolve(&self.local_source(&source)?).target),
            is_flawed: scopes.iter().any(|scope| !self.scopes[*scope].module.flaws.is_empty()),
        }
    }

    pub(super) fn unit(&mut self) {
        let (dir, scopes) = (self.dir.clone(), self.unit_scopes());
        let mut variables: Vec<_> = scopes.iter().map(|scope| self.configure(*scope).get("inputs")).collect();
        for (at, block) in self.blocks(&scopes, "terraform") {
            let arguments = block.attributes.iter().filter(|found| found.name == "extra_arguments");
            for (_, extra) in arguments.flat_map(|found| found.value.entries()) {
                variables.extend(self.extra_var_files(extra, &at));
            }
        }
        for (kind, name, reads_outputs) in [("dependencies", "paths", false), ("dependency", "config_path", true)] {
            for (at, block) in self.blocks(&scopes, kind) {
                if self.attribute(&block, "enabled", &at).known().as_deref() == Some("false") {
                    continue;
                }
                let paths = self.attribute(&block, name, &at);
                for text in if reads_outputs { paths } else { Value::any(paths.items()) }.texts() {
                    let unit = self
                        .places(&text, std::slice::from_ref(&dir))
                        .pop()
                        .and_then(|place| self.follow(&place, &None));
                    let unit =
                        unit.map(|unit| if unit.ends_with(".hcl") { path::parent(&unit).to_owned() } else { unit });
                    self.found.units.extend(unit.map(|unit| (unit.replace(WILD, "*"), reads_outputs)));
                }
            }
        }

        // Terragrunt copies the unit's folder over its source, and runs the engine there.
        let mut roots = Vec::new();
        if let Some((at, source)) = self.source(&scopes) {
            match self.local_source(&source).and_then(|place| self.follow(&place, &None)) {
                Some(code) if code == dir => {}
                Some(code) => {
                    let why = because(format!("source {code}"), &None);
                    self.found.modules.insert(code.clone());
                    roots.push(self.root(&code, Rc::new([code.clone(), dir.clone()]), variables.clone(), why));
                }
                None if source.contains(WILD) && !source.contains(':') => {
                    self.note(format!(
                        "the source in `{}` is only partly known; if it is local, name it in an `inputs` rule",
                        at.file
                    ));
                }
                None if source.contains(WILD) => {}
                None => {
                    let remote =
                        RemoteModule { file: at.file.to_string(), source: source.to_string(), constraint: None };
                    self.found.dependencies.modules.insert(remote);
                }
            }
        }
        roots.push(self.root(&dir, Rc::new([dir.clone()]), variables, None));
        self.found.address =
            self.unit_backend(&scopes).or_else(|| roots.into_iter().rev().find_map(|root| self.backend_of(root)));
    }

    /// The files that the unit includes, and then its own, which outranks them.
    fn unit_scopes(&mut self) -> Vec<usize> {
        let file =
            UNIT_FILES.iter().map(|name| path::child(&self.dir, name)).find(|file| self.tree.get(file).is_some());
        file.map(|file| self.open_file(&file, None)).unwrap_or_default()
    }

    fn open_file(&mut self, file: &str, why: Why) -> Vec<usize> {
        let dir: Rc<str> = path::parent(file).into();
        let mut context = Context { dir: dir.clone(), included_from: None, includes: Rc::new([]) };
        let own = self.open_config(file, context.clone(), why.clone());
        let mut includes = Vec::new();
        for (at, block) in self.blocks(&[own], "include") {
            let named = self.attribute(&block, "path", &at);
            let why = self.why_at("`include`", &at);
            let place = named.known().and_then(|text| self.places(&text, &[dir.to_string()]).pop());
            let Some(included) =
                place.and_then(|place| path::join(".", &place)).filter(|place| self.tree.file(place).is_some())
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
        self.scopes[own].role = Role::Terragrunt(context);
        scopes
    }

    fn open_config(&mut self, file: &str, context: Context, why: Why) -> usize {
        let module = self.sources.file(file);
        self.follow(file, &why);
        match module.flaws.first() {
            Some((_, Flaw::Excess)) => self.fault(Fault::TooComplex { path: file.to_owned() }),
            Some((_, Flaw::Syntax)) => self.note(format!("`{file}` cannot be parsed")),
            None => {}
        }
        let mut bases = vec![context.dir.to_string(), module.dir.clone()];
        bases.dedup();
        self.open(module, Role::Terragrunt(context), bases.into(), why)
    }

    fn blocks(&self, scopes: &[usize], kind: &str) -> Vec<(At, Arc<Block>)> {
        let of_scope = |&scope: &usize| {
            let blocks = self.scopes[scope].module.blocks.iter().filter(|(_, block)| block.kind == kind);
            blocks.map(move |(file, block)| (At::new(scope, file), block.clone()))
        };
        scopes.iter().flat_map(of_scope).collect()
    }

    /// Works out all of a file, as Terragrunt does. Returns it in the form in which other files see it.
    fn configure(&mut self, scope: usize) -> Value {
        self.remember(scope, "config".into(), |walk| {
            let (module, bases) = (walk.scopes[scope].module.clone(), walk.scopes[scope].bases.clone());
            let (mut entries, mut locals) = (Vec::new(), Vec::new());
            for (file, block) in &module.blocks {
                let at = At::new(scope, file);
                let mut values = Vec::new();
                for found in &block.attributes {
                    let value = if block.kind == "locals" {
                        walk.local(scope, &found.name)
                    } else {
                        walk.eval(&found.value, &at)
                    };
                    if matches!(&*block.kind, TOP | "terraform") && found.name != "source" {
                        let why = walk.why_at(&format!("`{}`", found.name), &at);
                        walk.mentioned(&value, Hint::None, &bases, &why);
                    }
                    values.push((&*found.name, value));
                }
                match &*block.kind {
                    TOP => entries.extend(values),
                    "locals" => locals.extend(values),
                    "dependency" => entries.push(("dependency", Value::Unknown)),
                    kind if block.labels.is_empty() => entries.push((kind, Value::map(values))),
                    kind => entries.push((kind, Value::map([(block.label(), Value::map(values))]))),
                }
            }
            if module.flaws.is_empty() {
                Value::map(entries.into_iter().chain([("locals", Value::map(locals))]))
            } else {
                Value::Unknown
            }
        })
    }

    /// The steps after `include`.
    pub(super) fn included(&mut self, steps: &[Expr], at: &At) -> Value {
        let Role::Terragrunt(context) = self.scopes[at.scope].role.clone() else { return Value::Unknown };
        let label = steps.first().and_then(Expr::text);
        match context.includes.iter().find(|(name, _)| name.is_empty() || Some(&**name) == label) {
            Some((name, scope)) => {
                let config = self.configure(*scope);
                self.descend(config, &steps[usize::from(!name.is_empty())..], at)
            }
            None => Value::Unknown,
        }
    }

    fn source(&mut self, scopes: &[usize]) -> Option<(At, Rc<str>)> {
        let (at, block) =
            self.blocks(scopes, "terraform").into_iter().rfind(|(_, block)| block.get("source").is_some())?;
        let source = self.attribute(&block, "source", &at);
        // Of a local source for development and a remote one, the local one is what can change here.
        let local = source.texts().into_iter().find(|text| self.local_source(text).is_some());
        Some((at, local.or_else(|| source.pattern()).unwrap_or_else(|| WILD.to_string().into())))
    }

    fn local_source(&self, source: &str) -> Option<String> {
        let place = self.places(source.split('?').next()?, std::slice::from_ref(&self.dir)).pop()?;
        let is_path =
            source.starts_with('.') || source.starts_with(CHECKOUT) || self.tree.is_folder(&path::join(".", &place)?);
        (is_path && !source.contains(WILD)).then_some(place)
    }

    fn extra_var_files(&mut self, extra: &Expr, at: &At) -> Vec<Value> {
        let mut variables = Vec::new();
        for name in ["arguments", "required_var_files", "optional_var_files"] {
            let items = extra.get(name).map(|list| self.eval(list, at).items()).unwrap_or_default();
            for text in items.iter().flat_map(Value::texts) {
                let Some(file) = text.strip_prefix("-var-file=").or((name != "arguments").then_some(&text)) else {
                    variables.extend(text.starts_with("-var").then_some(Value::Unknown));
                    continue;
                };
                for content in self.read(name, &Value::text(file), at).options() {
                    match content {
                        Value::Content(file) => variables.push(self.var_file(file, at)),
                        _ => variables.extend(file.contains(WILD).then_some(Value::Unknown)),
                    }
                }
            }
        }
        variables
    }

    /// From `remote_state`, or else from the code that a `generate` block writes.
    fn unit_backend(&mut self, scopes: &[usize]) -> Option<Address> {
        let at = At::new(*scopes.last()?, &self.dir.as_str().into());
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
        let generated = configs.iter().rev().flat_map(|config| config.get("generate").items());
        let contents: Vec<_> = generated.filter_map(|generate| generate.get("contents").pattern()).collect();
        for code in contents.iter().filter(|code| code.contains("backend") || code.contains("cloud")) {
            if !self.spend(code.len() * 4) {
                break;
            }
            let source = Arc::new(Source::parse(code.as_bytes(), Format::Code));
            let module = Rc::new(Module::new(&self.dir, vec![(at.file.clone(), source)]));
            if module.backend().is_some() {
                let scope = self.open(module, Role::Root(Rc::new([Value::Unknown])), Rc::new([self.dir.clone()]), None);
                return self.backend_of(scope);
            }
        }
        contents.iter().any(|code| code.starts_with(WILD)).then(|| Address::new("", &Value::Unknown, None))
    }

    /// None for a function that is not Terragrunt's own.
    pub(super) fn terragrunt_function(
        &mut self,
        name: &str,
        arguments: &[Value],
        context: &Context,
        at: &At,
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
            ("find_in_parent_folders", [file, fallback @ ..]) => file.map_text(|file| match file.contains(WILD) {
                true => Value::any(
                    path::upwards(dir)
                        .skip(1)
                        .filter_map(|above| path::join(above, file))
                        .map(|place| absolute(&place)),
                ),
                false => self.find_above(dir, file).or(fallback.first().cloned()).unwrap_or(Value::Null),
            }),
            ("get_env", [_, fallback @ ..]) => {
                let set = label.as_deref().and_then(|name| self.settings.env.get(name)).map(|value| Value::text(value));
                if let Some(name) = label.filter(|_| set.is_none() && fallback.is_empty()) {
                    self.note(format!("`get_env(\"{name}\")` is not known; if it chooses a file and is no secret, set it in an `env` rule"));
                }
                set.or(fallback.first().cloned()).unwrap_or(Value::Unknown)
            }
            ("read_terragrunt_config", [file, fallback @ ..]) => {
                let contents = self.read(name, file, at);
                let configs = contents.options().iter().map(|content| match content {
                    Value::Content(file) => self.read_config(file, at),
                    _ if file.texts().iter().any(|text| text.contains(WILD)) => Value::Unknown,
                    _ => fallback.first().cloned().unwrap_or(Value::Null),
                });
                Value::any(configs.collect::<Vec<_>>())
            }
            ("read_tfvars_file", [file]) => self.read(name, file, at),
            ("run_cmd", words) => {
                let (bases, why) = (self.scopes[at.scope].bases.clone(), self.why_at("run_cmd()", at));
                self.mentioned(&Value::bag(words.iter().cloned()), Hint::Command, &bases, &why);
                Value::Unknown
            }
            _ => return None,
        })
    }

    fn find_above(&self, dir: &str, name: &str) -> Option<Value> {
        let places = path::upwards(dir).skip(1).filter_map(|above| path::join(above, name));
        places
            .into_iter()
            .find(|place| self.tree.get(place).is_some() || self.tree.is_folder(place))
            .map(|place| absolute(&place))
    }

    /// Such a file does not depend on who reads it, so the first scope remembers it for all.
    fn read_config(&mut self, file: &str, at: &At) -> Value {
        let why = self.why_at("read_terragrunt_config()", at);
        self.remember(0, format!("config {file}"), |walk| {
            let configs: Vec<_> = walk.open_file(file, why).into_iter().map(|scope| walk.configure(scope)).collect();
            let inputs: Vec<_> = configs.iter().map(|config| config.get("inputs")).collect();
            match &configs[..] {
                [only] => only.clone(),
                _ => merge(&[&configs[..], &[Value::map([("inputs", merge(&inputs, true))])]].concat(), true),
            }
        })
    }
}
