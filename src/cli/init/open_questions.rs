//! Turns what discovery could not settle into entries of `.terrace.yml`. They are commented out, since only the
//! repository's owners know the answers.

use std::collections::BTreeSet;

use super::comment;
use crate::{
    cli::output::without_controls,
    layers::{Catalog, Fault, Layer, Problem, yaml::quoted},
};

/// Commented text for each part of the file.
#[derive(Default)]
pub struct Questions {
    pub layers: String,
    pub rules: String,
    /// What no setting can mend.
    pub in_the_code: String,
}

pub fn find(catalog: &Catalog) -> Questions {
    let mut questions = Questions::default();
    for layer in catalog.layers() {
        for fault in &layer.faults {
            match fault {
                Fault::SharedState { .. } => {
                    questions.rules += &question(layer, fault, &[rule(layer, "backend_config: [\"key=<its own>\"]")]);
                }
                _ => questions.in_the_code += &comment("", &format!("- {}: {fault}", layer.name)),
            }
        }
        layer.problems.iter().for_each(|problem| questions.add(layer, problem));
    }

    let undecided = catalog.layers().iter().flat_map(|layer| &layer.problems).flat_map(|problem| match problem {
        Problem::SeveralVarFiles(files) => &files[..],
        _ => &[],
    });
    let undecided = BTreeSet::from_iter(undecided);
    for file in catalog.unread.values.values().filter(|file| !undecided.contains(&file.path)) {
        questions.layers += &comment("  ", &format!("No layer reads {}.", file.path));
        questions.layers += &entry(&file.entry());
    }
    questions
}

impl Questions {
    fn add(&mut self, layer: &Layer, problem: &Problem) {
        let settings = |key: &str, items: Vec<String>, [open, close]: [char; 2]| {
            [rule(layer, &format!("{key}: {open}{}{close}", items.join(", ")))]
        };
        let dir = quoted(&layer.dir);
        match problem {
            Problem::UnknownWorkspace if layer.settings.var_files.is_empty() => {
                let entry = format!("{{ dir: {dir}, environment: <name>, workspace: <name> }}");
                self.layers += &question(layer, problem, &[entry]);
            }
            Problem::UnknownWorkspace => self.rules += &question(layer, problem, &[rule(layer, "workspace: <name>")]),
            Problem::SeveralVarFiles(files) => {
                let entry = |file: &String| {
                    let file = quoted(&format!("/{file}"));
                    format!("{{ dir: {dir}, environment: <name>, workspace: <name>, var_files: [{file}] }}")
                };
                self.layers += &question(layer, problem, &Vec::from_iter(files.iter().map(entry)));
            }
            Problem::IncompleteBackend(keys) => {
                let found = layer.settings.backend_config.iter().map(|item| quoted(item));
                let items = found.chain(keys.iter().map(|key| format!("\"{key}=<value>\""))).collect();
                self.rules += &question(layer, problem, &settings("backend_config", items, ['[', ']']));
            }
            Problem::UnsetVariables(names) => {
                let items = names.iter().map(|name| format!("TF_VAR_{name}: <value>")).collect();
                self.rules += &question(layer, problem, &settings("env", items, ['{', '}']));
            }
            Problem::UnsetEnvironmentVariable(name) | Problem::NoFileForEnvironment { variable: name, .. } => {
                let items = vec![format!("{name}: <value>")];
                self.rules += &question(layer, problem, &settings("env", items, ['{', '}']));
            }
            Problem::MissingFile { .. } | Problem::SyntaxError { .. } | Problem::OutrankedVariables(_) => {
                self.in_the_code += &comment("", &format!("- {}: {problem}", layer.name));
            }
        }
    }
}

fn question(layer: &Layer, problem: impl std::fmt::Display, entries: &[String]) -> String {
    comment("  ", &format!("{}: {problem}", layer.name)) + &String::from_iter(entries.iter().map(|it| entry(it)))
}

fn rule(layer: &Layer, setting: &str) -> String {
    format!("{{ match: {}, {setting} }}", quoted(&layer.name))
}

fn entry(text: &str) -> String {
    format!("  # - {}\n", without_controls(text))
}
