//! Follows a sequence of Terraform or OpenTofu commands, to tell with which backend config, workspace and var files
//! each plan or apply runs. Any text here may hold parameters, for what the commands' file leaves to its caller.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use crate::layers::{backend_keys, eval::CHECKOUT, parameters::is_parameter, path, values_of};

/// Words after which another command follows.
const WRAPPERS: [&str; 8] = ["time", "exec", "env", "sudo", "command", "eval", "nohup", "xargs"];
const PROGRAMS: [&str; 3] = ["terraform", "tofu", "terragrunt"];

/// One plan or apply, or an `init` or a choice of workspace that none followed.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Invocation {
    /// From the repository's root.
    pub dir: String,
    /// Whether a plan was made, so that `var_files` is all that it was given.
    pub plans: bool,
    /// As they were written.
    pub var_files: Vec<String>,
    pub backend_config: Vec<String>,
    pub workspace: Option<String>,
    /// The environment, with each `-var` as a `TF_VAR_` variable.
    pub env: BTreeMap<String, String>,
    /// The names that `-var` gives.
    pub flag_variables: BTreeSet<String>,
}

/// What the commands so far have left behind in each folder.
#[derive(Default)]
pub struct Session {
    folders: HashMap<String, Folder>,
    invocations: Vec<Invocation>,
}

#[derive(Default)]
struct Folder {
    backend_config: Choice<Vec<String>>,
    workspace: Choice<String>,
}

/// The values that were chosen since the last plan. Several come from the branches of a condition, and which of them
/// holds is then not known.
#[derive(Default)]
struct Choice<T> {
    values: Vec<T>,
    is_used: bool,
}

impl<T: Clone + PartialEq> Choice<T> {
    /// More alternatives than this are not remembered.
    const MAX: usize = 50;

    fn choose(&mut self, value: T) {
        if std::mem::take(&mut self.is_used) {
            self.values.clear();
        }
        if !self.values.contains(&value) && self.values.len() < Self::MAX {
            self.values.push(value);
        }
    }

    fn use_only_value(&mut self) -> Option<T> {
        self.is_used = self.values.len() == 1;
        self.values.first().filter(|_| self.is_used).cloned()
    }

    fn into_unused(self) -> Vec<T> {
        if self.is_used { Vec::new() } else { self.values }
    }
}

impl Session {
    /// Takes note of a command, if it runs the engine. `env` gives the variables that the command has.
    pub fn run(&mut self, words: &[String], dir: &str, env: impl FnOnce() -> BTreeMap<String, String>) {
        let Some(arguments) = engine_arguments(words) else { return };
        let Some(at) = arguments.iter().position(|word| !word.starts_with('-') && word != "run") else { return };
        let (global, subcommand) = (&arguments[..at], arguments[at].as_str());
        let Some(dir) = change_dir(dir, values_of("-chdir", global).pop().unwrap_or(".")) else { return };
        let mut env = env();
        let added = ["TF_CLI_ARGS".to_owned(), format!("TF_CLI_ARGS_{subcommand}")].map(|name| env.get(&name).cloned());
        let added = added.iter().flatten().flat_map(|words| words.split_whitespace());
        // The engines take a flag with one dash or two.
        let plain = |word: &str| word.strip_prefix('-').filter(|it| it.starts_with('-')).unwrap_or(word).to_owned();
        let arguments: Vec<_> = added.chain(arguments[at + 1..].iter().map(String::as_str)).map(plain).collect();
        let values = |flag| Vec::from_iter(values_of(flag, &arguments).into_iter().map(unquoted));

        let folder = self.folders.entry(dir.clone()).or_default();
        match (subcommand, &arguments[..]) {
            ("init", _) => {
                let mut items = values("-backend-config");
                items.retain(|item| !backend_keys::is_sign_in(item));
                if !items.is_empty() {
                    folder.backend_config.choose(items);
                }
            }
            ("workspace", [action, rest @ ..]) if action == "select" || action == "new" => {
                rest.iter()
                    .filter(|word| !word.starts_with('-'))
                    .take(1)
                    .for_each(|it| folder.workspace.choose(it.clone()));
            }
            ("plan" | "apply" | "destroy" | "refresh", _) => {
                let var_files = values("-var-file");
                let applies_saved_plan = subcommand == "apply"
                    && var_files.is_empty()
                    && arguments.last().is_some_and(|it| !it.starts_with('-'));
                let variables = values("-var");
                let variables = variables.iter().filter_map(|pair| pair.split_once('='));
                // Another program's identity is not Terrace's.
                let variables = variables.filter(|(name, _)| !name.contains("assume_role"));
                let flag_variables = variables.clone().map(|(name, _)| name.to_owned()).collect();
                env.extend(variables.map(|(name, value)| (format!("TF_VAR_{name}"), unquoted(value))));
                let selected = folder.workspace.use_only_value();
                self.invocations.push(Invocation {
                    dir,
                    plans: !applies_saved_plan,
                    var_files,
                    backend_config: folder.backend_config.use_only_value().unwrap_or_default(),
                    workspace: env.remove("TF_WORKSPACE").filter(|name| !name.is_empty()).or(selected),
                    env,
                    flag_variables,
                });
            }
            _ => {}
        }
    }

    pub fn finish(mut self) -> Vec<Invocation> {
        for (dir, folder) in BTreeMap::from_iter(self.folders) {
            let blank = Invocation { dir, ..Invocation::default() };
            let inits = folder.backend_config.into_unused().into_iter();
            self.invocations.extend(inits.map(|backend_config| Invocation { backend_config, ..blank.clone() }));
            let choices = folder.workspace.into_unused().into_iter();
            self.invocations.extend(choices.map(|name| Invocation { workspace: Some(name), ..blank.clone() }));
        }
        self.invocations
    }
}

/// The words after the engine's name. None if the command runs another program.
fn engine_arguments(words: &[String]) -> Option<&[String]> {
    let is_engine = |word: &str| {
        let is_version = |rest: &str| rest.chars().all(|c| c.is_ascii_digit() || ".-_".contains(c) || is_parameter(c));
        PROGRAMS.iter().any(|program| path::name(word).strip_prefix(program).is_some_and(is_version))
    };
    let start = words.iter().position(|word| !WRAPPERS.contains(&&**word) && !word.contains('='))?;
    // A program that is not known may be the engine, as in `$TF plan`.
    if is_engine(&words[start]) || words[start].chars().all(is_parameter) {
        return Some(&words[start + 1..]);
    }
    let wrapped = words.windows(2).position(|pair| pair[0] == "--" && is_engine(&pair[1]))?;
    Some(&words[wrapped + 2..]).filter(|_| !matches!(&*words[start], "echo" | "printf"))
}

fn unquoted(value: &str) -> String {
    let inner = ['"', '\''].into_iter().find_map(|quote| value.strip_prefix(quote)?.strip_suffix(quote));
    inner.unwrap_or(value).to_owned()
}

/// The absolute form of a path from the repository's root.
pub fn absolute(path: &str) -> String {
    format!("{CHECKOUT}/{path}")
}

/// Where `written` leads from the folder `dir`. None if that is outside the repository.
pub fn change_dir(dir: &str, written: &str) -> Option<String> {
    match written.strip_prefix(CHECKOUT) {
        Some(rest) => path::join(".", rest),
        None if written.starts_with(['/', '~']) => None,
        None => path::join(dir, written),
    }
}
