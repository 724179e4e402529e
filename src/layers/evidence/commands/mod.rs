//! Finds out how a repository runs the engine by itself: in Makefiles, shell scripts and GitHub workflows. They are
//! read, and never run.
//!
//! `make.rs` and `workflow.rs` get at the shell commands, `shell.rs` reads those, and `engine.rs` follows the engine's
//! own. `resolve.rs` fills in what the files leave to their callers. This file finds the files, and `combine.rs` puts
//! together what they say about one root.

mod combine;
mod engine;
mod make;
mod resolve;
mod shell;
mod workflow;

use std::collections::{BTreeMap, BTreeSet, HashMap};

pub use combine::{Command, combine};
pub use engine::{Invocation, absolute, change_dir};
use resolve::Resolver;
pub use shell::Shell;

use super::{root_module::RootModule, surroundings::Surroundings};
use crate::layers::{Kind, hcl::Format, parameters::Parameters, path, sources::Sources};

/// Past these limits, the other files are not read.
const MAX_FILES: usize = 5_000;
const MAX_STEPS: usize = 5_000_000;

#[derive(Clone, Copy)]
enum Language {
    Make,
    Shell,
    Workflow,
}

impl Language {
    fn of(file: &str, kind: &Kind) -> Option<Self> {
        let name = path::name(file);
        match name.rsplit_once('.').map(|(_, extension)| extension) {
            _ if matches!(name, "Makefile" | "makefile" | "GNUmakefile") => Some(Self::Make),
            Some("sh" | "bash") => Some(Self::Shell),
            None if *kind == Kind::Executable => Some(Self::Shell),
            Some("yml" | "yaml") if path::parent(file) == ".github/workflows" => Some(Self::Workflow),
            _ => None,
        }
    }
}

/// The commands that give each root a var file, a backend config or a workspace, by the root's folder.
pub fn find<'r>(
    roots: &BTreeMap<&'r str, RootModule>,
    surroundings: &Surroundings<'_>,
    sources: &mut Sources<'_>,
    notes: &mut Vec<String>,
) -> HashMap<&'r str, Vec<Command>> {
    let files = sources.tree.iter().filter_map(|(file, entry)| Some((&**file, Language::of(file, &entry.kind)?)));
    let files = files
        .filter(|(file, _)| !roots.is_empty() && surroundings.is_near_a_root(file) && !surroundings.is_exempt(file));
    let (mut found, mut steps) = (HashMap::<_, Vec<_>>::new(), 0);
    for (count, (file, language)) in files.enumerate() {
        if count == MAX_FILES || steps > MAX_STEPS {
            notes.push(format!(
                "there are too many commands to follow, so `{file}` and the scripts after it are not read"
            ));
            break;
        }
        // A script is started either in its own folder or at the top.
        for start in [path::parent(file), "."] {
            let mut parameters = Parameters::default();
            let Some(invocations) = read(file, language, start, sources, &mut parameters, &mut steps) else {
                notes.push(format!("`{file}` cannot be understood, so the commands in it are not gone by"));
                break;
            };
            let mut is_resolved = false;
            for invocation in telling(invocations) {
                if steps > MAX_STEPS {
                    break;
                }
                let mut resolver = Resolver { parameters: &parameters, sources, steps: &mut steps };
                for (dir, resolved) in resolver.resolve(&invocation, roots) {
                    is_resolved = true;
                    found.entry(dir).or_default().push(Command { file: file.to_owned(), resolved });
                }
            }
            if is_resolved || start == "." || !matches!(language, Language::Shell) {
                break;
            }
        }
    }
    found
}

/// None if the file cannot be understood.
fn read(
    file: &str,
    language: Language,
    start: &str,
    sources: &mut Sources<'_>,
    parameters: &mut Parameters,
    steps: &mut usize,
) -> Option<Vec<Invocation>> {
    let mut text_of = |file: &str, format| {
        let text = sources.parse(file, format).value()?.text()?.to_owned();
        *steps += text.len() / 8;
        Some(text)
    };
    let Some(text) = text_of(file, Format::Commands) else { return Some(Vec::new()) };
    match language {
        Language::Make => make::read(file, &mut |file| text_of(file, Format::Text), parameters),
        Language::Workflow => workflow::read(&text, parameters),
        Language::Shell => {
            let mut shell = Shell::new(parameters);
            ["0", "BASH_SOURCE"].into_iter().for_each(|name| shell.give(name, &absolute(file)));
            shell.run(start, &text);
            Some(shell.finish())
        }
    }
}

/// The different invocations that say something about a layer. A file that only makes workspaces does not.
fn telling(invocations: Vec<Invocation>) -> BTreeSet<Invocation> {
    let plans = invocations.iter().any(|invocation| invocation.plans);
    let is_telling = |it: &Invocation| {
        !it.var_files.is_empty() || !it.backend_config.is_empty() || (it.workspace.is_some() && plans)
    };
    // A pipeline's variables are often for tests only, so they are never taken over.
    invocations
        .into_iter()
        .filter(is_telling)
        .map(|it| Invocation { env: BTreeMap::new(), flag_variables: BTreeSet::new(), ..it })
        .collect()
}
