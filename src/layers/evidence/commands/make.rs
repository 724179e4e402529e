//! Reads a Makefile without running it, and hands the recipes of each target, after those of its prerequisites, to the
//! reader of shell commands. A variable that the caller is meant to set, or that a condition decides, is a parameter.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::{
    engine::{Invocation, absolute, change_dir},
    shell::{Shell, overridable},
};
use crate::layers::{
    parameters::{Parameters, Range},
    path,
};

const MAX_NESTING: usize = 24;
const MAX_INCLUDES: usize = 16;
/// How much text the variables and prerequisites of one Makefile may multiply into.
const MAX_EXPANDED_BYTES: usize = 4 << 20;

/// Gives the text of a file, from the repository's root.
pub type ReadFile<'a> = &'a mut dyn FnMut(&str) -> Option<String>;

/// The engine's commands in the Makefile `file`. None if the file expands into too much to follow.
pub fn read(file: &str, read_file: ReadFile<'_>, parameters: &mut Parameters) -> Option<Vec<Invocation>> {
    let mut makefile = Makefile { file, ..Makefile::default() };
    makefile.include(file, read_file, parameters);
    let mut invocations = Vec::new();
    let rules = std::mem::take(&mut makefile.rules);
    for target in rules.keys() {
        let mut shell = Shell::new(parameters);
        for name in makefile.exported.clone() {
            let value = makefile.variable(&name, shell.parameters, 0);
            shell.export(&name, &value);
        }
        makefile.make(target, &rules, &mut shell, &mut HashSet::new());
        invocations.extend(shell.finish());
        if makefile.expanded_bytes > MAX_EXPANDED_BYTES {
            return None;
        }
    }
    (makefile.expanded_bytes <= MAX_EXPANDED_BYTES).then_some(invocations)
}

#[derive(Default)]
struct Makefile<'a> {
    file: &'a str,
    variables: HashMap<String, Variable>,
    exported: Vec<String>,
    rules: BTreeMap<String, Rule>,
    /// Whether the lines of a recipe run in one shell, and not each in its own.
    is_one_shell: bool,
    includes: usize,
    expanded_bytes: usize,
}

#[derive(Clone)]
enum Variable {
    Set(String),
    /// From `?=`.
    Default(String),
    /// Set in several ways, by conditions or for single targets.
    Undecided,
}

#[derive(Default)]
struct Rule {
    prerequisites: Vec<String>,
    recipe: Vec<String>,
}

impl Makefile<'_> {
    fn include(&mut self, file: &str, read_file: ReadFile<'_>, parameters: &mut Parameters) {
        self.includes += 1;
        let Some(text) = read_file(file).filter(|_| self.includes <= MAX_INCLUDES) else { return };
        let text = text.replace("\\\n", " ");
        let (mut lines, mut targets, mut open_conditions) = (text.lines(), Vec::<String>::new(), 0_usize);
        while let Some(line) = lines.next().filter(|_| self.expanded_bytes <= MAX_EXPANDED_BYTES) {
            if let Some(command) = line.strip_prefix('\t').filter(|_| !targets.is_empty()) {
                self.add_command(&targets, command);
                continue;
            }
            let line = line.split('#').next().unwrap_or_default().trim();
            match line.split_once([' ', '\t']).unwrap_or((line, "")) {
                ("", _) | ("else", _) => {}
                ("ifeq" | "ifneq" | "ifdef" | "ifndef", _) => open_conditions += 1,
                ("endif", _) => open_conditions = open_conditions.saturating_sub(1),
                ("define", name) => {
                    let body = Vec::from_iter(lines.by_ref().take_while(|line| line.trim() != "endef"));
                    self.variables.insert(name.trim_end_matches(['=', ' ']).to_owned(), Variable::Set(body.join("\n")));
                }
                ("include" | "-include" | "sinclude", files) => {
                    for included in self.expand(files, parameters, 0).split_whitespace() {
                        if let Some(included) = change_dir(path::parent(self.file), included) {
                            self.include(&included, read_file, parameters);
                        }
                    }
                }
                _ => targets = self.statement(line, open_conditions > 0, parameters),
            }
        }
    }

    /// Reads an assignment or the head of a rule. Returns the targets whose recipe follows.
    fn statement(&mut self, line: &str, is_conditional: bool, parameters: &mut Parameters) -> Vec<String> {
        let sign = outside_brackets(line).find(|(_, c)| matches!(c, ':' | '='));
        let Some((targets, rest)) = sign.filter(|(_, c)| *c == ':').map(|(at, _)| (&line[..at], &line[at + 1..]))
        else {
            self.assign(line, is_conditional, parameters);
            return Vec::new();
        };
        let rest = rest.trim_start_matches(':');
        if rest.starts_with('=') {
            self.assign(line, is_conditional, parameters);
            return Vec::new();
        }
        let (prerequisites, command) = rest.split_once(';').unwrap_or((rest, ""));
        if prerequisites.contains('=') {
            self.assign(prerequisites, true, parameters);
            return Vec::new();
        }
        let targets = Vec::from_iter(self.expand(targets, parameters, 0).split_whitespace().map(str::to_owned));
        self.is_one_shell |= targets == [".ONESHELL"];
        let prerequisites = self.expand(prerequisites, parameters, 0);
        for target in targets.iter().filter(|target| *target != ".PHONY") {
            if self.spend(prerequisites.len()) {
                let rule = self.rules.entry(target.clone()).or_default();
                rule.prerequisites.extend(prerequisites.split_whitespace().map(str::to_owned));
            }
        }
        self.add_command(&targets, command);
        targets
    }

    fn add_command(&mut self, targets: &[String], command: &str) {
        if self.spend((command.len() + 1) * targets.len()) && !command.is_empty() {
            targets.iter().for_each(|target| self.rules.entry(target.clone()).or_default().recipe.push(command.into()));
        }
    }

    fn assign(&mut self, line: &str, is_conditional: bool, parameters: &mut Parameters) {
        let (head, value) = line.split_once('=').map_or((line, None), |(head, value)| (head, Some(value.trim())));
        let Some(name) = head.trim_end_matches([':', '?', '+', '!']).split_whitespace().last() else { return };
        if head.trim_start().starts_with("export ") && name.starts_with("TF_") {
            self.exported.push(name.to_owned());
        }
        let Some(value) = value else { return };
        let variable = match (head.chars().last(), self.variables.get(name)) {
            (Some('?'), Some(_)) => return,
            (Some('!'), _) => Variable::Undecided,
            _ if is_conditional => Variable::Undecided,
            (Some('?'), None) => Variable::Default(value.to_owned()),
            (Some('+'), Some(Variable::Set(earlier))) => Variable::Set(format!("{earlier} {value}")),
            (Some(':'), Some(_)) => Variable::Set(self.expand(value, parameters, 0).replace('$', "$$")),
            _ => Variable::Set(value.to_owned()),
        };
        if let Variable::Set(value) = &variable {
            self.spend(value.len());
        }
        self.variables.insert(name.to_owned(), variable);
    }

    /// Reads the recipes that making `target` runs. `made` has the targets that have been made already.
    fn make<'r>(
        &mut self,
        target: &'r str,
        rules: &'r BTreeMap<String, Rule>,
        shell: &mut Shell<'_>,
        made: &mut HashSet<&'r str>,
    ) {
        let Some(rule) = rules.get(target).filter(|_| made.len() < MAX_NESTING * 4 && made.insert(target)) else {
            return;
        };
        self.spend(rule.prerequisites.len() + 100);
        rule.prerequisites.iter().for_each(|prerequisite| self.make(prerequisite, rules, shell, made));

        let stem = shell.parameters.named("%", Range::Any);
        self.variables.insert("@".into(), Variable::Set(target.replace('%', &stem)));
        self.variables.insert("*".into(), Variable::Set(stem));
        let lines =
            rule.recipe.iter().map(|line| self.expand(line, shell.parameters, 0)).collect::<Vec<_>>().join("\n");
        let lines: Vec<_> = lines.lines().map(|line| line.trim_start_matches(['@', '-', '+', ' ', '\t'])).collect();
        for process in lines.chunks(if self.is_one_shell { usize::MAX } else { 1 }) {
            shell.run(path::parent(self.file), &process.join("\n"));
        }
    }

    /// Counts text that is produced, and returns false once there has been too much.
    fn spend(&mut self, bytes: usize) -> bool {
        self.expanded_bytes += bytes;
        self.expanded_bytes <= MAX_EXPANDED_BYTES
    }

    fn expand(&mut self, text: &str, parameters: &mut Parameters, depth: usize) -> String {
        if !self.spend(text.len() + 1) || depth > MAX_NESTING {
            return parameters.fresh();
        }
        let (mut expanded, mut rest) = (String::new(), text);
        while let Some((before, after)) = rest.split_once('$') {
            expanded += before;
            let Some(first) = after.chars().next() else { return expanded };
            let length = match first {
                '(' | '{' => outside_brackets(after).nth(1).map_or(after.len(), |(at, _)| at + 1),
                _ => first.len_utf8(),
            };
            let (reference, next) = after.split_at(length);
            expanded += &match first {
                '$' => "$".to_owned(),
                '(' | '{' => {
                    let inner = reference[1..].strip_suffix([')', '}']).unwrap_or_default();
                    self.reference(inner, parameters, depth + 1)
                }
                _ => self.variable(reference, parameters, depth + 1),
            };
            rest = next;
        }
        expanded + rest
    }

    /// The value of `$(inner)`, which is a variable or a call of a function.
    fn reference(&mut self, inner: &str, parameters: &mut Parameters, depth: usize) -> String {
        let (function, argument) = inner.split_once(' ').unwrap_or(("", inner));
        let argument = self.expand(argument.trim(), parameters, depth);
        match function {
            "" => self.variable(&argument, parameters, depth),
            "strip" | "lastword" | "firstword" | "wildcard" if !argument.contains([' ', '*']) => argument,
            "shell" => {
                let printed = Shell::new(parameters).run(path::parent(self.file), &argument);
                printed.unwrap_or_else(|| parameters.named(&argument, Range::Any))
            }
            "abspath" | "realpath" => {
                change_dir(path::parent(self.file), &argument).map_or(argument, |it| absolute(&it))
            }
            "dir" => format!("{argument}/../"),
            "notdir" => path::name(&path::join(".", &argument).unwrap_or_default()).to_owned(),
            "call" => {
                for (number, value) in argument.split(',').enumerate().skip(1) {
                    self.variables.insert(number.to_string(), Variable::Set(value.trim().replace('$', "$$")));
                }
                self.variable(argument.split(',').next().unwrap_or_default().trim(), parameters, depth)
            }
            "eval" => {
                self.assign(&argument, true, parameters);
                String::new()
            }
            _ => parameters.named(inner, Range::Any),
        }
    }

    fn variable(&mut self, name: &str, parameters: &mut Parameters, depth: usize) -> String {
        match (name, self.variables.get(name).cloned()) {
            (_, Some(Variable::Set(value))) if !value.is_empty() => self.expand(&value, parameters, depth),
            (_, Some(Variable::Default(value))) => {
                let default = self.expand(&value, parameters, depth);
                overridable(parameters, name, &default)
            }
            ("CURDIR" | "PWD", _) => absolute(path::parent(self.file)),
            ("MAKEFILE_LIST", _) => absolute(self.file),
            ("MAKE", _) => "make".to_owned(),
            _ => parameters.named(name, Range::Any),
        }
    }
}

/// The characters that no pair of brackets encloses, with their positions. The outermost brackets are among them.
fn outside_brackets(text: &str) -> impl Iterator<Item = (usize, char)> {
    let mut depth = 0_usize;
    text.char_indices().filter(move |(_, c)| {
        depth = depth.saturating_sub(usize::from(matches!(c, ')' | '}')));
        let is_outside = depth == 0;
        depth += usize::from(matches!(c, '(' | '{'));
        is_outside
    })
}
