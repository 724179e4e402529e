//! Finds the environments that a root's own code tells of: the workspaces that it has values for, and the files that
//! Terragrunt's `get_env` could choose.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::{
    BY_CODE,
    label::{self, Label},
    variant::Variant,
};
use crate::layers::{
    BackendEnv, DiscoveryError, Problem, RunSettings, Tree,
    discover::Budget,
    environments,
    eval::{Choices, Evaluator},
    hcl::Expr,
    parameters::{Bindings, Range, bind_to_files, fill, is_parameter},
    path,
    sources::Sources,
};

/// More choices than this are a table of something else.
const MAX_CHOICES: usize = 200;

/// The workspaces that a root module has values for, in maps or in files.
pub fn workspaces(dir: &str, sources: &mut Sources<'_>, budget: &mut Budget) -> Result<Vec<String>, DiscoveryError> {
    let (keys, mut choices) = Evaluator::workspace_choices(sources, dir);
    let mut names = keys;
    if names.is_empty() {
        names.extend(chosen_by_files(&mut choices, sources.tree).into_iter().flat_map(Bindings::into_values));
    }
    budget.spend(choices.steps)?;
    names.retain(|name| is_plain_name(name));
    Ok(if names.len() > MAX_CHOICES { Vec::new() } else { Vec::from_iter(names) })
}

/// Whether a Terragrunt file in or above a unit's folder calls `get_env`. This spares most units an evaluation. `known`
/// has the answers for single folders.
pub fn may_call_get_env(dir: &str, sources: &mut Sources<'_>, known: &mut HashMap<String, bool>) -> bool {
    let tree = sources.tree;
    let is_call = |part: &Expr| matches!(part, Expr::Call(call) if call.name == "get_env");
    path::upwards(dir).any(|folder| {
        *known.entry(folder.to_owned()).or_insert_with(|| {
            let mut files = tree.children(folder).filter(|file| file.ends_with(".hcl") && !file.ends_with(".lock.hcl"));
            files.any(|file| sources.file(file).contains(&is_call))
        })
    })
}

/// One variant of a unit for each choice of files that `get_env` could make, or else just `plain`. `settings` are those
/// of `plain` after the rules.
pub fn by_get_env(
    dir: &str,
    mut plain: Variant,
    settings: &RunSettings,
    sources: &mut Sources<'_>,
    budget: &mut Budget,
) -> Result<Vec<Variant>, DiscoveryError> {
    let no_roots = BTreeSet::new();
    let mut choices = Evaluator::new(sources, &no_roots, dir, settings).get_env_choices();
    let mut solutions = chosen_by_files(&mut choices, sources.tree);
    budget.spend(choices.steps)?;
    let parameters = &choices.parameters;
    let is_required = |parameter: &&char| *parameters.range(**parameter) == Range::Any;
    let required = solutions.first().into_iter().flat_map(Bindings::keys).filter(is_required);
    let required = Vec::from_iter(required.map(|parameter| parameters.name(*parameter).to_owned()));
    let mut unset = Vec::from_iter(required.iter().cloned().map(Problem::UnsetEnvironmentVariable));

    // A unit in an environment's folder is for that environment only.
    let folder = Label::of(dir);
    let label_of = |solution: &Bindings| Label::of(&Vec::from_iter(solution.values().cloned()).join("-"));
    solutions.retain(|solution| !label_of(solution).contradicts(&folder));
    if solutions.iter().any(|solution| label_of(solution).is_part_of(&folder)) {
        solutions.retain(|solution| label_of(solution).is_part_of(&folder));
    }

    // The files of other environments are not this unit's, even if its own is missing.
    if let ([], [name], Some(own)) = (&solutions[..], &required[..], environments::from_path(dir)) {
        plain.env.insert(name.clone(), own.to_owned());
        unset = vec![Problem::NoFileForEnvironment { variable: name.clone(), environment: own.to_owned() }];
    }

    let (mut variants, mut states) = (Vec::new(), HashSet::new());
    let mut are_states_apart = true;
    for solution in solutions.iter().take(MAX_CHOICES) {
        let mut variant = plain.clone();
        let is_default =
            |(parameter, value): (&char, &String)| *parameters.range(*parameter) == Range::Default(value.clone());
        variant.is_default = solution.iter().all(is_default);
        if !variant.is_default {
            variant.env.extend(solution.iter().map(|(it, value)| (parameters.name(*it).to_owned(), value.clone())));
        }
        variant.add_evidence(BY_CODE);
        if solutions.len() > 1 {
            variant.environment = Some(Vec::from_iter(solution.values().cloned()).join("-"));
            let mut settings = settings.clone();
            settings.env.extend(variant.env.clone());
            let found = Evaluator::new(sources, &no_roots, dir, &settings).layer(&[], BackendEnv::default());
            budget.spend(found.steps)?;
            are_states_apart &= found.address.and_then(|it| it.complete_key()).is_none_or(|key| states.insert(key));
        }
        variants.push(variant);
    }
    // A default that is none of the files is how the unit runs today, and the files are optional.
    let loses_default = unset.is_empty() && !variants.iter().any(|variant| variant.is_default);
    if variants.is_empty() || !are_states_apart || loses_default {
        plain.problems.extend(unset);
        return Ok(vec![plain]);
    }
    Ok(variants)
}

/// The values of the parameters by which all paths of `choices` name files. A path that names none for any value is of a
/// file that is not committed, and rules nothing out.
fn chosen_by_files(choices: &mut Choices, tree: &Tree) -> Vec<Bindings> {
    let mut solutions = vec![Bindings::new()];
    for pattern in choices.paths.iter().filter(|pattern| !path::name(pattern).chars().all(is_parameter)) {
        let mut narrowed = Vec::new();
        for known in solutions.iter().take(MAX_CHOICES) {
            narrowed.extend(bind_to_files(tree, pattern, known, &mut choices.steps));
        }
        // A file that the code also reads by its name holds for all environments.
        let is_choice = |solution: &Bindings| {
            solution
                .values()
                .all(|value| is_plain_name(value) && (value == "default" || label::may_be_environment(value)))
                && !choices.read_anyway.contains(&*fill(pattern, solution))
        };
        narrowed.retain(is_choice);
        if !narrowed.is_empty() {
            solutions = narrowed;
        }
    }
    solutions.retain(|solution| !solution.is_empty());
    solutions
}

fn is_plain_name(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
}

/// Whether discovery may give a run this variable. The code under review chooses its name, so it must be none that steers
/// the engine, the shell, the loader or a cloud's sign-in.
pub fn may_set_variable(name: &str) -> bool {
    const STEERING: [&str; 20] = [
        "TF_",
        "TG_",
        "TERRAGRUNT_",
        "TOFU_",
        "LD_",
        "DYLD_",
        "GIT_",
        "SSH_",
        "SSL_",
        "BASH",
        "PYTHON",
        "NODE_",
        "AWS_",
        "GOOGLE_",
        "ARM_",
        "AZURE_",
        "PG",
        "VAULT_",
        "XDG_",
        "KUBE",
    ];
    let name = name.to_uppercase();
    let steers = STEERING.iter().any(|start| name.starts_with(start))
        || name.ends_with("_PROXY")
        || matches!(&*name, "PATH" | "HOME" | "SHELL" | "TMPDIR" | "IFS" | "USER");
    !steers || is_plain_value(&name)
}

/// Whether a variable's name shows that it only gives the code a value, or names an environment.
pub fn is_plain_value(name: &str) -> bool {
    let name = name.to_uppercase();
    let names_environment = matches!(name.rsplit('_').next(), Some("ENV" | "ENVIRONMENT" | "STAGE" | "REGION"));
    name.starts_with("TF_VAR_") || (names_environment && name != "BASH_ENV")
}
