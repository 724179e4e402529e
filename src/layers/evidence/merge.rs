//! Weighs the variants that different kinds of evidence give for one root, and sees to it that no guess decides which
//! var file goes with a state.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use super::{
    pairing::Pairing,
    root_module::RootModule,
    tools::{Project, Workflow},
    variant::{self, DEFAULT_WORKSPACE, Variant},
};
use crate::layers::{Problem, path, ruling::Ruling};

/// The variants of the repository's commands, completed by those of the files' content. Commands often cover only some
/// environments, so the content's other variants stay if they have a state of their own.
pub fn commands_over_content(commands: Vec<Variant>, content: Vec<Variant>, pairing: &Pairing<'_>) -> Vec<Variant> {
    if commands.is_empty() {
        return content;
    }
    let is_lone = commands.len() == 1;
    let mut variants = Vec::new();
    for command in commands {
        variants.extend(if command.var_files.is_empty() {
            completed(command, is_lone, &content)
        } else {
            vec![command]
        });
    }
    let is_lone = variants.len() == 1;
    variants.iter_mut().for_each(|variant| pairing.add_state(variant, is_lone));

    let uses_files_of = |other: &Variant| {
        variants.iter().any(|it| other.var_files.last().is_some_and(|file| it.var_files.contains(file)))
    };
    let has_state_of = |other: &Variant| {
        variants.iter().any(|it| {
            other.state_settings().is_subset(&it.state_settings())
                && (other.workspace.is_none() || other.workspace == it.workspace)
        })
    };
    // Where the commands tell states apart by something that no file shows, an environment without it would be wrong.
    let follow_conventions = content.iter().any(|other| other.environment.is_some() && uses_files_of(other))
        && variants.iter().all(|it| it.workspace.is_none() && it.state_settings().len() == it.backend_files().count());
    let stays = |other: &&Variant| {
        !uses_files_of(other) && (!has_state_of(other) || (follow_conventions && other.environment.is_some()))
    };
    let others = Vec::from_iter(content.iter().filter(stays).cloned());
    [variants, others].concat()
}

/// The variants of another tool's project whose steps are not all known, completed by those that were `found` otherwise.
pub fn tool_over_the_rest(
    told: Variant,
    project: &Project,
    is_lone: bool,
    found: &[Variant],
    pairing: &Pairing<'_>,
    root: &RootModule,
) -> Vec<Variant> {
    let mut variants = completed(told, is_lone, found);
    for variant in &mut variants {
        pairing.add_state(variant, is_lone);
        let Some(workspace) = variant.named_workspace().map(str::to_owned) else { continue };
        // Atlantis needs a workspace to tell the projects of one folder apart, even if their workflow selects none.
        let own = variant.state_settings();
        let has_own_state = !own.is_empty() && found.iter().filter(|it| it.state_settings() == own).count() == 1;
        if project.workflow == Workflow::OnTheServer && has_own_state && !root.module.uses_workspace {
            variant.notes.push(format!(
                "its workflow is not in the repository, and its backend config gives it a state, so the workspace `{workspace}` is not selected; if it should be, add a `workspace` rule"
            ));
            variant.workspace = Some(DEFAULT_WORKSPACE.to_owned());
        }
    }
    variants
}

/// The `stronger` variant with the parts that it lacks, from the one of `weaker` that is about the same environment. A
/// lone variant that names no environment is about all of them.
fn completed(stronger: Variant, is_lone: bool, weaker: &[Variant]) -> Vec<Variant> {
    let shares_a_file = |other: &&Variant| {
        other.backend_files().any(|file| stronger.backend_config.contains(file))
            || other.var_files.last().is_some_and(|file| stronger.var_files.contains(file))
    };
    let sharing = Vec::from_iter(weaker.iter().filter(shares_a_file));
    let names_no_environment =
        stronger.named_workspace().is_none() && stronger.label.is_part_of(&stronger.label.without_environments());
    let chosen = match (stronger.label.best_match(weaker, |other| &other.label), weaker) {
        _ if sharing.len() == 1 => sharing,
        (Some(namesake), _) => vec![namesake],
        (None, [only]) if only.label.is_empty() || (is_lone && !only.label.contradicts(&stronger.label)) => vec![only],
        (None, _) if is_lone && names_no_environment && stronger.var_files.is_empty() => weaker.iter().collect(),
        (None, _) => Vec::new(),
    };
    let with = |other: &Variant| {
        let mut variant = stronger.clone();
        let before = (variant.var_files.len(), variant.backend_config.len(), variant.workspace.is_some());
        if variant.var_files.is_empty() {
            (variant.var_files, variant.label) = (other.var_files.clone(), other.label.with(&variant.label));
        }
        if variant.state_settings().is_empty() {
            variant.backend_config.splice(..0, other.backend_config.iter().cloned());
        }
        variant.workspace = variant.workspace.or(other.workspace.clone());
        if before != (variant.var_files.len(), variant.backend_config.len(), variant.workspace.is_some()) {
            other.evidence.iter().for_each(|evidence| variant.add_evidence(evidence));
        }
        variant
    };
    if chosen.is_empty() { vec![stronger] } else { chosen.into_iter().map(with).collect() }
}

/// Where several variants have one state, only the environments of the conventions stay, to be blocked. If there are
/// none, one variant is left that reads none of the files in question, and has that as its problem. With
/// `keep_sharing`, for a root that has no state as it stands, all variants stay.
pub fn one_for_each_state(
    variants: Vec<Variant>,
    conventional: &[Variant],
    dir: &str,
    keep_sharing: bool,
    ruling: &Ruling<'_>,
) -> Vec<Variant> {
    if variants.len() == 1 {
        return variants;
    }
    // A rule with `{environment}` may give each variant a state.
    let mut named = variants.clone();
    variant::name(&mut named, conventional, dir);
    let mut by_state = BTreeMap::<_, Vec<_>>::new();
    for (variant, named) in variants.into_iter().zip(named) {
        let ruled = ruling.ruled(&named, dir, false).settings;
        let ruled = Variant { backend_config: ruled.backend_config, workspace: ruled.workspace, ..Variant::default() };
        let settings = BTreeSet::from_iter(ruled.state_settings().into_iter().map(str::to_owned));
        by_state.entry((settings, ruled.named_workspace().map(str::to_owned))).or_default().push(variant);
    }

    let environments = conventional.iter().filter(|it| it.environment.is_some());
    let own_files: HashSet<_> = environments.filter_map(|it| it.var_files.last()).collect();
    let is_environment = |variant: &Variant| variant.var_files.iter().any(|file| own_files.contains(file));
    let mut kept = Vec::new();
    for mut sharing in by_state.into_values() {
        if sharing.iter().any(is_environment) {
            sharing.retain(is_environment);
        } else if sharing.len() > 1 && !keep_sharing {
            sharing = vec![undecided(&sharing, dir)];
        }
        kept.extend(sharing);
    }
    kept
}

/// The variant that has only the var files which all of `sharing` have.
fn undecided(sharing: &[Variant], dir: &str) -> Variant {
    let mut variant = sharing[0].clone();
    variant.var_files.retain(|file| sharing.iter().all(|other| other.var_files.contains(file)));
    let left_out = sharing.iter().flat_map(|other| &other.var_files).filter(|file| !variant.var_files.contains(file));
    let left_out = BTreeSet::from_iter(left_out.filter_map(|file| path::join(dir, file)));
    variant.problems.extend((!left_out.is_empty()).then(|| Problem::SeveralVarFiles(Vec::from_iter(left_out))));
    variant.label =
        sharing.iter().fold(variant.label.clone(), |label, other| label.without(&label.without(&other.label)));
    if variant.is_plain() {
        variant.evidence.clear();
    }
    variant
}

pub fn remove_duplicates(variants: &mut Vec<Variant>) {
    let mut seen = HashSet::new();
    variants.retain(|it| {
        let workspace = it.named_workspace().map(str::to_owned);
        seen.insert((it.var_files.clone(), it.backend_config.clone(), workspace, it.env.clone()))
    });
}
