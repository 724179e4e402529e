//! Recognises what people type out of habit from Atlantis, Digger or Terrateam, and works out what to write instead.

use crate::{
    layers::Trigger,
    policy::{Mistake, view::View},
};

pub const OTHER_TOOLS: [&str; 3] = ["atlantis", "digger", "terrateam"];

/// What to tell someone who wrote another tool's name, then `verb` and `words`. None for conversation, such as
/// "atlantis plan was faster".
pub fn of_other_tool(verb: &str, words: &[String]) -> Option<Mistake> {
    let has_only_flags = words.first().is_none_or(|word| word.starts_with('-'));
    match verb {
        "plan" | "apply" | "unlock" | "help" if has_only_flags => Some(Mistake::Usage(translate(verb, words))),
        "import" if has_only_flags || words[0].contains('.') => Some(Mistake::Import),
        "state" if has_only_flags || matches!(&*words[0], "rm" | "mv") => Some(Mistake::StateCommand),
        _ => None,
    }
}

/// What to tell someone who gave Terrace a verb or a flag that only the other tools have.
pub fn addressed_to_terrace(verb: &str, words: &[String]) -> Option<Mistake> {
    let selects_by_flag = words.iter().any(|word| selecting_flag(word).is_some() || word == "--");
    match verb {
        "plan" | "apply" | "unlock" if selects_by_flag => Some(Mistake::Usage(translate(verb, words))),
        "import" | "state" => of_other_tool(verb, words),
        _ => None,
    }
}

/// Whether another tool may still be the one to apply this change, in which case its commands are meant for it.
pub fn is_on_trial(view: View) -> bool {
    match view.layers().next() {
        Some(_) => view.layers().any(|layer| layer.code.is_plan_only()),
        None => view.facts.code.catalog.layers().iter().any(|layer| layer.rules.apply == Trigger::Never),
    }
}

enum Selects {
    Folder,
    Project,
    Workspace,
}

/// What the flag selects by, and its value if that follows an equals sign.
fn selecting_flag(word: &str) -> Option<(Selects, Option<&str>)> {
    let (flag, value) = word.split_once('=').map_or((word, None), |(flag, value)| (flag, Some(value)));
    match flag {
        "-d" | "--dir" => Some((Selects::Folder, value)),
        "-p" | "--project" => Some((Selects::Project, value)),
        "-w" | "--workspace" => Some((Selects::Workspace, value)),
        _ => None,
    }
}

/// Terrace's command with the same meaning: `plan -d app -w prod -- -destroy` is `terrace plan app:prod -destroy`.
fn translate(verb: &str, words: &[String]) -> String {
    let (mut layer, mut workspace, mut others) = (None, None, Vec::new());
    let mut words = words.iter().map(String::as_str);
    while let Some(word) = words.next() {
        match selecting_flag(word) {
            Some((Selects::Folder | Selects::Project, value)) => layer = value.or_else(|| words.next()),
            Some((Selects::Workspace, value)) => workspace = value.or_else(|| words.next()),
            None if matches!(word, "--" | "--verbose") => {}
            None => others.push(word),
        }
    }
    let workspace = workspace.filter(|name| *name != "default");
    let selector = Vec::from_iter(layer.into_iter().chain(workspace)).join(":");
    let command = ["terrace", verb, &selector].into_iter().chain(others).filter(|word| !word.is_empty());
    Vec::from_iter(command).join(" ")
}
