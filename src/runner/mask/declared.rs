//! Finds the values that the code declares sensitive, by reading the code and every source of variables. A plan that fails
//! may leave no plan file, and no plan file has the ephemeral variables.
//!
//! The search runs backwards. It starts at what is declared (a `sensitive` or `ephemeral` variable, or the argument of
//! `sensitive()`), and follows references through locals and module calls up to the literals that supply the value. It
//! evaluates nothing: computed values are taken from the plan.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet, HashMap},
    fs,
    path::{Path, PathBuf},
    rc::Rc,
};

use serde::Deserialize;

use super::Secrets;
use crate::{
    layers::{
        MAX_FILE_BYTES,
        hcl::{Block, Expr, Format, Source, TOP},
        values_of,
    },
    runner::{bundle, files::read_within, planfile::SavedVariables},
};

/// Functions whose result holds their arguments' values as they are.
const PASSING_ON: &[&str] = &[
    "coalesce",
    "concat",
    "jsonencode",
    "merge",
    "sensitive",
    "tolist",
    "tomap",
    "toset",
    "tostring",
    "trimspace",
    "try",
];
/// Locals may refer to each other without end, so no more references than this are followed in one module, and no longer
/// ones.
const MOST_REFERENCES: usize = 10_000;
const LONGEST_REFERENCE: usize = 16;

/// A variable's or a local's name, and then the keys that lead to a part of its value.
type Reference = Vec<String>;

/// What gives values to the root module's variables, besides the files that the engine finds by itself.
#[derive(Default)]
pub struct VariableSources {
    /// Words of the engine's command line, among which are `-var` and `-var-file`.
    pub flags: Vec<String>,
    pub planned: SavedVariables,
}

impl VariableSources {
    pub fn from_environment<'a>(environment: impl Iterator<Item = (&'a str, &'a str)>) -> Self {
        let mut flags = Vec::new();
        for (name, value) in environment {
            if let Some(variable) = name.strip_prefix("TF_VAR_") {
                flags.push(format!("-var={variable}={value}"));
            } else if name.starts_with("TF_CLI_ARGS") {
                flags.extend(shlex::split(value).unwrap_or_default());
            }
        }
        Self { flags, planned: SavedVariables::new() }
    }

    /// The engines take a flag with one dash or with two.
    fn values_of(&self, flag: &str) -> Vec<&str> {
        [format!("-{flag}"), format!("--{flag}")].iter().flat_map(|flag| values_of(flag, &self.flags)).collect()
    }
}

/// The sensitive values of the layer in the folder `dir`, which lies within `run`.
pub fn search(run: &Path, dir: &Path, sources: &VariableSources) -> Secrets {
    let mut search = Search { run, secrets: Secrets::default() };
    for working_dir in bundle::working_dirs_of(dir) {
        let wanted = search.modules(&working_dir);
        if !wanted.is_empty() {
            search.root_variables(&wanted, dir, &working_dir, sources);
        }
    }
    search.secrets
}

struct Search<'a> {
    run: &'a Path,
    secrets: Secrets,
}

/// What `init` has written down about the modules that it installed.
#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct InstalledModules {
    modules: Vec<InstalledModule>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct InstalledModule {
    /// The names of the `module` blocks that lead to the module, joined by dots. Empty for the root module.
    key: String,
    dir: PathBuf,
}

impl Search<'_> {
    /// Searches the root module in `dir` and all that it calls. Returns the root variables that feed sensitive values.
    fn modules(&mut self, dir: &Path) -> BTreeSet<Reference> {
        let installed = self.read(&dir.join(".terraform/modules/modules.json"));
        let installed: InstalledModules =
            installed.and_then(|json| serde_json::from_slice(&json).ok()).unwrap_or_default();
        let mut modules: BTreeMap<_, _> = installed.modules.into_iter().map(|it| (it.key, dir.join(it.dir))).collect();
        modules.insert(String::new(), dir.to_owned());

        // For each module's key, the arguments of its `module` blocks that are sensitive in the module called.
        let mut arguments: HashMap<&str, Vec<(&str, Reference)>> = HashMap::new();
        let mut parsed: HashMap<&Path, Rc<[Source]>> = HashMap::new();
        let mut wanted = BTreeSet::new();
        // A key sorts after its caller's, so each module is searched before its caller, and the root module last.
        for (key, dir) in modules.iter().rev() {
            let passed = arguments.remove(key.as_str()).unwrap_or_default();
            if !parsed.contains_key(dir.as_path()) {
                // Parsing takes far longer than reading, and most modules have nothing to find.
                let files = self.code_files(dir);
                if !passed.is_empty() || files.iter().any(|(text, _)| may_declare_secrets(text)) {
                    parsed.insert(dir, files.iter().map(|(text, format)| Source::parse(text, *format)).collect());
                }
            }
            let files = parsed.get(dir.as_path()).cloned().unwrap_or_default();
            wanted = self.module(&Vec::from_iter(files.iter().flat_map(blocks)), &passed);
            let (caller, name) = key.rsplit_once('.').unwrap_or(("", key));
            arguments.entry(caller).or_default().extend(wanted.iter().map(|variable| (name, variable.clone())));
        }
        wanted
    }

    /// Adds the module's own sensitive literals. Returns its variables that feed sensitive values.
    fn module(&mut self, blocks: &[&Block], sensitive_arguments: &[(&str, Reference)]) -> BTreeSet<Reference> {
        let mut named: HashMap<(&str, &str), Vec<&Block>> = HashMap::new();
        blocks.iter().for_each(|block| named.entry((&block.kind, block.label())).or_default().push(block));
        let named = |kind, name: &str| named.get(&(kind, name)).cloned().unwrap_or_default();

        let mut trace = Trace::new(blocks, &mut self.secrets);
        let is_set = |block: &Block, flag| block.get(flag).and_then(Expr::text) == Some("true");
        let declared =
            blocks.iter().filter(|it| it.kind == "variable" && (is_set(it, "sensitive") || is_set(it, "ephemeral")));
        trace.variables.extend(declared.map(|block| vec![block.label().to_owned()]));
        for attribute in blocks.iter().flat_map(|block| &block.attributes) {
            arguments_of("sensitive", &attribute.value).iter().for_each(|marked| trace.follow(marked, &[]));
        }
        for (module, argument) in sensitive_arguments {
            let values = named("module", module).into_iter().filter_map(|call| call.get(&argument[0]));
            values.for_each(|value| trace.follow(value, &argument[1..]));
        }
        for variable in trace.variables.clone() {
            for declaration in named("variable", &variable[0]) {
                declaration.get("default").into_iter().for_each(|default| trace.follow(default, &variable[1..]));
                // A type has the defaults of its optional attributes.
                let kind = declaration.get("type").filter(|_| variable.len() == 1);
                kind.iter().flat_map(|kind| arguments_of("optional", kind)).for_each(|it| trace.follow(&it, &[]));
            }
        }
        trace.variables
    }

    /// Adds what any source gives these variables, also where another source outranks it.
    fn root_variables(
        &mut self,
        wanted: &BTreeSet<Reference>,
        dir: &Path,
        working_dir: &Path,
        sources: &VariableSources,
    ) {
        let mut var_files = files_ending(working_dir, &[".tfvars", ".tfvars.json"]);
        var_files.extend(
            sources.values_of("var-file").into_iter().flat_map(|file| [dir, working_dir].map(|it| it.join(file))),
        );
        for path in var_files {
            let format =
                if path.extension().is_some_and(|ending| ending == "json") { Format::Json } else { Format::Hcl };
            self.read(&path).into_iter().for_each(|text| self.var_file(wanted, &text, format));
        }
        self.var_file(wanted, &serde_json::to_vec(&sources.planned).unwrap_or_default(), Format::Json);

        for (name, value) in sources.values_of("var").into_iter().filter_map(|flag| flag.split_once('=')) {
            // The variable's type decides whether the value is a string or an expression.
            if wanted.contains([name.to_owned()].as_slice()) {
                self.secrets.add(value);
            }
            if value.trim_start().starts_with(['{', '[']) {
                self.var_file(wanted, format!("{name} = {value}").as_bytes(), Format::Hcl);
            }
        }

        // A Terragrunt unit's `inputs` are in its own files, or in those that it includes from the folders above.
        for path in dir.ancestors().take_while(|it| *it != self.run).flat_map(|it| files_ending(it, &[".hcl"])) {
            let source = Source::parse(&self.read(&path).unwrap_or_default(), Format::Hcl);
            let mut trace = Trace::new(&Vec::from_iter(blocks(&source)), &mut self.secrets);
            for inputs in top_level(&source, "inputs") {
                wanted.iter().for_each(|variable| trace.follow(inputs, variable));
            }
        }
    }

    fn var_file(&mut self, wanted: &BTreeSet<Reference>, text: &[u8], format: Format) {
        let source = Source::parse(text, format);
        let mut trace = Trace::new(&[], &mut self.secrets);
        for variable in wanted {
            source.value().into_iter().for_each(|json| trace.follow(json, variable));
            top_level(&source, &variable[0]).for_each(|value| trace.follow(value, &variable[1..]));
        }
        // The engine quotes the line of a mistake, such as a value whose quote is not closed.
        if source.problem.is_some() {
            let punctuation = |character: char| character.is_whitespace() || "\"',{".contains(character);
            for (name, value) in String::from_utf8_lossy(text).lines().filter_map(|line| line.split_once(['=', ':'])) {
                if wanted.iter().any(|variable| variable[0] == name.trim_matches(punctuation)) {
                    self.secrets.add(value.trim_matches(punctuation));
                }
            }
        }
    }

    /// The texts of a module's files, each with the format in which nothing of it is pruned.
    fn code_files(&self, dir: &Path) -> Vec<(Vec<u8>, Format)> {
        let formats = [([".tf", ".tofu"], Format::Override), ([".tf.json", ".tofu.json"], Format::OverrideJson)];
        let mut files = Vec::new();
        for (endings, format) in formats {
            files.extend(files_ending(dir, &endings).iter().filter_map(|path| Some((self.read(path)?, format))));
        }
        files
    }

    fn read(&self, path: &Path) -> Option<Vec<u8>> {
        read_within(self.run, path, MAX_FILE_BYTES as u64).ok()
    }
}

/// Follows sensitive expressions within one module to their literals, and to the module's variables.
struct Trace<'a, 's> {
    locals: HashMap<&'a str, &'a Expr>,
    followed_locals: BTreeSet<Reference>,
    variables: BTreeSet<Reference>,
    secrets: &'s mut Secrets,
}

impl<'a, 's> Trace<'a, 's> {
    fn new(blocks: &[&'a Block], secrets: &'s mut Secrets) -> Self {
        let locals = blocks.iter().copied().filter(|block| block.kind == "locals").flat_map(|block| &block.attributes);
        let locals = locals.map(|local| (local.name.as_str(), &local.value)).collect();
        Self { locals, followed_locals: BTreeSet::new(), variables: BTreeSet::new(), secrets }
    }

    /// Adds the part of `expression` that `keys` lead to.
    fn follow(&mut self, expression: &Expr, keys: &[String]) {
        let mut pending = vec![(expression, keys.to_vec())];
        while let Some((expression, keys)) = pending.pop() {
            let inner_keys = || keys.get(1..).unwrap_or_default().to_vec();
            let is_chosen = |key: &str| keys.first().is_none_or(|chosen| chosen == key);
            match expression {
                Expr::Text(text) => self.secrets.add(text),
                Expr::List(items) => {
                    let chosen = items.iter().enumerate().filter(|(index, _)| is_chosen(&index.to_string()));
                    pending.extend(chosen.map(|(_, item)| (item, inner_keys())));
                }
                Expr::Object(entries) => {
                    // Other keys are names, which stay readable.
                    let own_keys = entries.iter().filter(|_| keys.is_empty()).filter_map(|(key, _)| key.text());
                    own_keys.for_each(|key| self.secrets.add_random_words(key));
                    let chosen = entries.iter().filter(|(key, _)| key.text().is_none_or(is_chosen));
                    pending.extend(chosen.map(|(_, value)| (value, inner_keys())));
                }
                Expr::Conditional { cases, otherwise } => {
                    let results = cases.iter().map(|(_, result)| result).chain([&**otherwise]);
                    pending.extend(results.map(|result| (result, keys.clone())));
                }
                Expr::Call(call) if PASSING_ON.contains(&call.name.as_str()) => {
                    pending.extend(call.arguments.iter().map(|argument| (argument, keys.clone())));
                }
                Expr::Steps(start, steps) => pending.extend(self.refer(start, steps, &keys)),
                _ => {}
            }
        }
    }

    /// Notes a reference to a variable. For one to a local that is new, gives the expression to follow with its keys.
    fn refer(&mut self, start: &Expr, steps: &[Expr], keys: &[String]) -> Option<(&'a Expr, Vec<String>)> {
        let Expr::Name(kind) = start else { return None };
        // After a key that is computed, any part of the value may be meant.
        let mut reference: Reference = steps.iter().map_while(Expr::text).map(String::from).collect();
        if reference.len() == steps.len() {
            reference.extend_from_slice(keys);
        }
        reference.truncate(LONGEST_REFERENCE);
        let (name, keys) = reference.split_first()?;
        if self.followed_locals.len() + self.variables.len() >= MOST_REFERENCES {
            return None;
        }
        if kind == "var" {
            self.variables.insert(reference.clone());
        }
        let is_new_local = kind == "local" && self.followed_locals.insert(reference.clone());
        Some((*self.locals.get(name.as_str()).filter(|_| is_new_local)?, keys.to_vec()))
    }
}

fn may_declare_secrets(code: &[u8]) -> bool {
    let code = String::from_utf8_lossy(code);
    code.contains("sensitive") || code.contains("ephemeral")
}

/// The arguments of every call of that function in the expression.
fn arguments_of(function: &str, expression: &Expr) -> Vec<Expr> {
    let marked = RefCell::new(Vec::new());
    expression.contains(&|part| {
        if let Expr::Call(call) = part
            && call.name == function
        {
            marked.borrow_mut().extend(call.arguments.iter().cloned());
        }
        false
    });
    marked.into_inner()
}

fn blocks(source: &Source) -> impl Iterator<Item = &Block> {
    source.blocks.iter().map(|block| &**block)
}

fn top_level<'a>(source: &'a Source, name: &'a str) -> impl Iterator<Item = &'a Expr> {
    blocks(source).filter(|block| block.kind == TOP).flat_map(move |block| block.all(name))
}

fn files_ending(dir: &Path, endings: &[&str]) -> BTreeSet<PathBuf> {
    let paths = fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path());
    paths.filter(|path| endings.iter().any(|ending| path.to_string_lossy().ends_with(ending))).collect()
}
