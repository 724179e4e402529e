//! Describes an expression by its code, and by the code of all that it refers to: locals, variables and their var
//! files, outputs, data sources and the files that it reads. Two expressions with the same trace give the same value in
//! the same surroundings, even if only a plan can tell that value.
//!
//! A trace leaves out where the code stands, so moving it changes nothing. Of an object, it takes only the entries that
//! are asked for: the steps in `wanted` are those that will be applied to the expression's value.

use std::{
    collections::{BTreeSet, HashSet, VecDeque},
    sync::{Arc, LazyLock},
};

use regex::Regex;

use super::{
    Files, Inspector,
    site::{Part, Site},
};
use crate::layers::{
    eval::ScopeKind,
    hcl::{Call, Expr, Format, is_file_function},
    path,
};

/// Stands for a step that the code computes.
pub const ANY: &str = "*";
/// Starts the path of a reference to the whole configuration in one of Terragrunt's files. No name has a space.
pub const CONFIGURATION: &str = "terragrunt configuration";
/// Further steps are dropped, which ends circles of references, and only makes a trace take in more.
const MOST_STEPS: usize = 8;
/// These decide nothing about what a block does.
const META_ARGUMENTS: [&str; 4] = ["//", "depends_on", "lifecycle", "provider"];

#[derive(Default)]
pub struct Trace {
    words: Vec<String>,
    /// The files in which the traced code stands.
    pub files: BTreeSet<Arc<str>>,
    /// Whether the value depends on an environment variable that no rule sets.
    pub reads_environment: bool,
    /// Set where only a file's folder matters, so that one more file in a `fileset` is no change.
    pub ignores_file_names: bool,
    /// Set where an apply that nobody approves can alter what a resource computes from its other arguments.
    pub takes_whole_resources: bool,
    pending: VecDeque<Reference>,
    seen: HashSet<Reference>,
}

/// Such as `local.settings.region`, in a scope.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Reference {
    scope: usize,
    path: Vec<String>,
}

impl Trace {
    pub fn of(words: impl IntoIterator<Item = String>) -> Self {
        Self { words: words.into_iter().collect(), ..Self::default() }
    }

    pub fn write(&mut self, word: &str) {
        self.words.push(word.to_owned());
    }

    /// Takes in the content of files.
    pub fn write_files(&mut self, files: Files) {
        for (file, content) in files {
            self.write(&content);
            self.files.insert(file);
        }
    }

    /// Has the definition of what `path` names taken in, once.
    pub fn refer_to(&mut self, scope: usize, path: &[&str]) {
        let reference = Reference { scope, path: path.iter().take(MOST_STEPS).map(|step| step.to_string()).collect() };
        if self.seen.insert(reference.clone()) {
            self.pending.push_back(reference);
        }
    }
}

impl Inspector<'_, '_, '_> {
    /// The trace of one expression.
    pub(super) fn trace_of(&mut self, expr: &Expr, site: &Site) -> Trace {
        let mut trace = Trace::default();
        self.trace(expr, &[], site, &mut trace);
        trace
    }

    /// A trace of `words` alone, which keeps the files of the expression that they were worked out from.
    pub(super) fn trace_of_value(&mut self, words: Vec<String>, expr: &Expr, site: &Site) -> Trace {
        let trace = self.trace_of(expr, site);
        Trace { files: self.finish(trace).1, ..Trace::of(words) }
    }

    /// Returns the trace's words and files.
    pub(super) fn finish(&mut self, mut trace: Trace) -> (Vec<String>, BTreeSet<Arc<str>>) {
        self.follow_references(&mut trace);
        (trace.words, trace.files)
    }

    /// References wait in a queue, so that a long chain of them needs no stack.
    pub(super) fn follow_references(&mut self, trace: &mut Trace) {
        while let Some(Reference { scope, path }) = trace.pending.pop_front() {
            trace.write("defined as");
            self.trace_reference(scope, &Vec::from_iter(path.iter().map(String::as_str)), trace);
        }
    }

    pub(super) fn trace<'e>(&mut self, expr: &'e Expr, wanted: &[&str], site: &Site<'e>, trace: &mut Trace) {
        if !self.evaluator.spend(1) {
            return;
        }
        match expr {
            Expr::Null => trace.write("null"),
            Expr::Text(text) => trace.write(&format!("text {text}")),
            Expr::Name(name) => {
                trace.write(&format!("name {name}"));
                self.trace_name(name, wanted, site, trace);
            }
            Expr::Verbatim(code) => {
                trace.write(&format!("code {code}"));
                for path in references_in(code) {
                    let path: Vec<_> = path.split('.').collect();
                    self.trace_name(path[0], &path[1..], site, trace);
                }
            }
            Expr::Steps(start, steps) => {
                trace.write(&format!("{} steps", steps.len()));
                let path = steps.iter().map(|step| step.text().unwrap_or(ANY)).chain(wanted.iter().copied());
                self.trace(start, &Vec::from_iter(path), site, trace);
                steps.iter().for_each(|step| self.trace(step, &[], site, trace));
            }
            Expr::Object(entries) if entries.iter().all(|(key, _)| key.text().is_some()) => {
                self.trace_entries(expr.entries(), wanted, site, trace);
            }
            // JSON may wrap a block in a list.
            Expr::List(items) if wanted.is_empty() && matches!(items[..], [Expr::Object(_)]) => {
                self.trace(&items[0], wanted, site, trace);
            }
            Expr::List(_) => self.trace_parts("list", expr, wanted.get(1..).unwrap_or_default(), site, trace),
            Expr::Conditional { .. } => self.trace_parts("conditional", expr, wanted, site, trace),
            Expr::Call(call) => self.trace_call(call, expr, wanted, site, trace),
            Expr::For(each) => {
                let form = format!("for {:?} {} {}", each.key_name, each.value_name, each.key.is_some());
                self.trace_parts(&form, expr, &[], site, trace);
            }
            Expr::Object(_) => self.trace_parts("computed object", expr, &[], site, trace),
            Expr::Template(_) => self.trace_parts("template", expr, &[], site, trace),
            Expr::Opaque(_) => self.trace_parts("opaque", expr, &[], site, trace),
        }
    }

    fn trace_parts<'e>(&mut self, form: &str, expr: &'e Expr, wanted: &[&str], site: &Site<'e>, trace: &mut Trace) {
        let parts = site.parts_of(expr);
        trace.write(&format!("{form} of {}", parts.len()));
        for (index, (part, site)) in parts.iter().enumerate() {
            // In a chain of conditions, each comes before its result.
            let is_condition = matches!(expr, Expr::Conditional { .. }) && index % 2 == 0 && index + 1 < parts.len();
            self.trace(part, if is_condition { &[] } else { wanted }, site, trace);
        }
    }

    /// The order of an object's entries does not count.
    fn trace_entries<'e>(
        &mut self,
        mut entries: Vec<(&str, &'e Expr)>,
        wanted: &[&str],
        site: &Site<'e>,
        trace: &mut Trace,
    ) {
        entries.retain(|(key, _)| wanted.first().is_none_or(|step| *step == ANY || step == key));
        entries.sort_by_key(|(key, _)| *key);
        trace.write(&format!("object of {}", entries.len()));
        for (key, value) in entries {
            trace.write(key);
            self.trace(value, wanted.get(1..).unwrap_or_default(), &site.within(key, value), trace);
        }
    }

    /// Traces the arguments of a block.
    pub(super) fn trace_arguments<'e>(&mut self, arguments: &[(&str, &'e Expr)], site: &Site<'e>, trace: &mut Trace) {
        trace.files.insert(site.file.clone());
        let own = arguments.iter().filter(|(name, _)| !META_ARGUMENTS.contains(name));
        self.trace_entries(own.copied().collect(), &[], site, trace);
    }

    fn trace_call<'e>(&mut self, call: &'e Call, expr: &'e Expr, wanted: &[&str], site: &Site<'e>, trace: &mut Trace) {
        let name = call.name.as_str();
        if self.trace_entry_of_file(call, wanted, site, trace) {
            return;
        }
        let passes_on = matches!(name, "merge" | "try") && !call.spread;
        self.trace_parts(&format!("{name}({})", call.spread), expr, if passes_on { wanted } else { &[] }, site, trace);
        if name == "get_env" {
            let variable = call.arguments.first().and_then(Expr::text);
            trace.reads_environment |= variable.is_none_or(|name| !self.evaluator.settings.env.contains_key(name));
            variable.into_iter().for_each(|name| self.trace_found_variable(name, trace));
        }
        let reads_files = is_file_function(name) || matches!(name, "read_terragrunt_config" | "read_tfvars_file");
        if !reads_files || (name == "fileset" && trace.ignores_file_names) {
            return;
        }
        // Values are worked out once, so only a second evaluation records the files of this very call and no others.
        let at = self.position(site);
        self.evaluator.eval(expr, &at);
        for (file, content) in self.files_recorded_by(|evaluator| drop(evaluator.eval(expr, &at))) {
            match self.terragrunt_scope_of(&file).filter(|_| name == "read_terragrunt_config") {
                Some(scope) => trace.refer_to(scope, &[&[CONFIGURATION], wanted].concat()),
                None if name == "fileset" => trace.write(path::name(&file)),
                None => trace.write(&content),
            }
            trace.files.insert(file);
        }
    }

    /// Of a call such as `yamldecode(file(…))`, takes in only the wanted entry of the file, since such a file often has
    /// all the settings of an environment. Returns false, and does nothing, for any other call.
    fn trace_entry_of_file<'e>(&mut self, call: &'e Call, wanted: &[&str], site: &Site<'e>, trace: &mut Trace) -> bool {
        let ([read @ Expr::Call(reader)], [key, rest @ ..]) = (&call.arguments[..], wanted) else { return false };
        let format = match (call.name.as_str(), reader.name.as_str()) {
            _ if *key == ANY || call.spread => return false,
            ("jsondecode", "file") => Format::Json,
            ("yamldecode", "file") => Format::Yaml,
            ("jsondecode", "read_tfvars_file") => Format::Hcl,
            _ => return false,
        };
        self.trace_parts(&format!("{} of {}({})", call.name, reader.name, reader.spread), read, &[], site, trace);
        let at = self.position(site);
        self.evaluator.eval(read, &at);
        for (file, content) in self.files_recorded_by(|evaluator| drop(evaluator.eval(read, &at))) {
            let source = self.evaluator.sources.parse(&file, format);
            let entries: Vec<_> = match source.value() {
                Some(Expr::Object(_)) => source.value().and_then(|data| data.get(key)).into_iter().collect(),
                _ => source.blocks.iter().flat_map(|block| block.all(key)).collect(),
            };
            let is_understood =
                source.problem.is_none() && source.value().is_none_or(|it| matches!(it, Expr::Object(_)));
            match is_understood {
                true => entries
                    .into_iter()
                    .for_each(|entry| self.trace(entry, rest, &Site::new(site.scope, &file, 1), trace)),
                false => trace.write(&content),
            }
            trace.files.insert(file);
        }
        true
    }

    /// Takes in the value of an environment variable, if the code under review may have chosen it.
    pub(super) fn trace_found_variable(&self, name: &str, trace: &mut Trace) {
        let is_found = self.layer.found_variables.iter().any(|found| found == name);
        self.evaluator.settings.env.get(name).filter(|_| is_found).into_iter().for_each(|value| trace.write(value));
    }

    fn terragrunt_scope_of(&self, file: &Arc<str>) -> Option<usize> {
        self.evaluator.scopes.iter().position(|scope| {
            let module = &scope.module;
            matches!(scope.kind, ScopeKind::Terragrunt(_)) && module.files.contains(file) && module.problems.is_empty()
        })
    }

    fn trace_name(&mut self, name: &str, wanted: &[&str], site: &Site, trace: &mut Trace) {
        let bound = site.bindings.iter().rposition(|binding| binding.name == name || binding.part == Part::Variables);
        let Some(index) = bound else { return trace.refer_to(site.scope, &[&[name], wanted].concat()) };
        let binding = site.bindings[index];
        let wanted = match (binding.part, wanted) {
            (Part::Instance, ["value", rest @ ..]) | (Part::Item, rest) => [&[ANY], rest].concat(),
            (Part::Variables, rest) => [&[name], rest].concat(),
            (Part::Instance | Part::Key, _) => Vec::new(),
        };
        let outside = Site { bindings: site.bindings[..index].to_vec(), ..site.clone() };
        self.trace(binding.source, &wanted, &outside, trace);
    }
}

/// Whatever looks like a reference in code that is not parsed, such as `aws_subnet.own.*.id`, with `ANY` for an index.
fn references_in(code: &str) -> Vec<String> {
    static PATTERNS: LazyLock<[Regex; 2]> = LazyLock::new(|| {
        [r"\[[^\[\]]*\]", r"[A-Za-z_][\w-]*(\.([\w-]+|\*))*"].map(|text| Regex::new(text).expect("it is a constant"))
    });
    let [index, reference] = &*PATTERNS;
    let without_indexes = index.replace_all(code, format!(".{ANY}"));
    let texts = index.find_iter(code).map(|found| found.as_str()).chain([&*without_indexes]);
    texts.flat_map(|text| reference.find_iter(text)).map(|found| found.as_str().to_owned()).collect()
}
