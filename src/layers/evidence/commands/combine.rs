//! Puts together what a repository's commands say about one root. `init` and `plan` often stand in different targets,
//! jobs or scripts, and are then paired by the environment that their files are named after.

use std::collections::BTreeMap;

use super::resolve::Resolved;
use crate::layers::{Problem, evidence::variant::Variant};

/// Each command is compared with every other, so only this many different ones count for one root.
const MAX_COMMANDS: usize = 600;

/// One of the engine's commands, with the file that it stands in.
#[derive(Clone)]
pub struct Command {
    pub file: String,
    pub resolved: Resolved,
}

/// The variants that the commands show. `code_names_workspaces` says that the root's code has a list of them.
pub fn combine(commands: Vec<Command>, code_names_workspaces: bool) -> Vec<Variant> {
    let mut different = BTreeMap::new();
    for variant in commands.into_iter().map(|command| with_workspace(command, code_names_workspaces)) {
        let settings = (variant.var_files.clone(), variant.backend_config.clone(), variant.workspace.clone());
        different.entry(settings).or_insert(variant);
    }
    let mut variants = Vec::from_iter(different.into_values().take(MAX_COMMANDS));
    variants.retain(|it| !it.is_plain() || it.workspace.is_some() || !it.problems.is_empty());

    let variants = complete(
        &variants,
        |it| !it.backend_config.is_empty(),
        |it, donor| {
            it.backend_config = donor.backend_config.clone();
        },
    );
    let variants = complete(
        &variants,
        |it| it.workspace.is_some(),
        |it, donor| {
            it.workspace = donor.workspace.clone();
            it.problems.clear();
        },
    );

    let mut kept: Vec<Variant> = Vec::new();
    for variant in variants {
        if !kept.iter().any(|other| is_covered_by(&variant, other)) {
            kept.retain(|other| !is_covered_by(other, &variant));
            kept.push(variant);
        }
    }
    kept
}

/// Settles a workspace that the command leaves to its caller: by the code, or else by the command's default.
fn with_workspace(command: Command, code_names_workspaces: bool) -> Variant {
    let Resolved { mut variant, open_workspace } = command.resolved;
    variant.add_evidence(&command.file);
    match open_workspace.map(|open| open.default) {
        // The code's workspaces are paired with the variant later, like any other missing part.
        Some(_) if code_names_workspaces => {}
        Some(Some(default)) if variant.label.is_empty() => variant.workspace = Some(default),
        Some(_) => variant.problems.push(Problem::UnknownWorkspace),
        None => {}
    }
    variant
}

/// Gives each variant that lacks a part, such as the backend config, that part of the variant that is named like it.
/// Where the names say nothing, it goes with each of the parts in its own file.
fn complete(variants: &[Variant], has_part: fn(&Variant) -> bool, copy: fn(&mut Variant, &Variant)) -> Vec<Variant> {
    let (donors, lacking): (Vec<_>, Vec<_>) = variants.iter().partition(|variant| has_part(variant));
    let mut completed = Vec::from_iter(donors.iter().map(|donor| (*donor).clone()));
    for variant in lacking {
        let is_namesake = |donor: &&Variant| !variant.label.is_empty() && donor.label.words() == variant.label.words();
        let namesake = donors.iter().copied().find(is_namesake);
        let namesake = namesake.or_else(|| variant.label.best_match(donors.iter().copied(), |donor| &donor.label));
        let is_beside =
            |donor: &&Variant| donor.evidence == variant.evidence && !donor.label.contradicts(&variant.label);
        let mut beside = Vec::from_iter(donors.iter().copied().filter(is_beside));
        // A plan with var files of its own was made for one state, and says nothing about another plan's.
        beside.retain(|donor| donor.var_files.is_empty() || donor.var_files == variant.var_files);
        let chosen = match namesake {
            Some(donor) => vec![donor],
            None if beside.len() == 1 || variant.label.is_empty() => beside,
            None => Vec::new(),
        };
        completed.extend(chosen.is_empty().then(|| variant.clone()));
        for donor in chosen {
            let mut variant = variant.clone();
            copy(&mut variant, donor);
            variant.label = variant.label.with(&donor.label);
            completed.push(variant);
        }
    }
    completed.truncate(MAX_COMMANDS);
    completed
}

/// Whether `other` says all that `variant` says.
fn is_covered_by(variant: &Variant, other: &Variant) -> bool {
    variant.var_files.iter().all(|file| other.var_files.contains(file))
        && variant.state_settings().is_subset(&other.state_settings())
        && (variant.workspace.is_none() || variant.workspace == other.workspace)
}
