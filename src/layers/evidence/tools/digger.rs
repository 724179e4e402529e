//! Reads `digger.yml`. Digger selects a project's workspace in its built-in `init` step, and not for Terragrunt.

use std::collections::HashSet;

use serde_json::Value;

use super::{Declarations, Folders, Project, Step, Workflow, glob_from, with_order};
use crate::layers::evidence::{
    variant::DEFAULT_WORKSPACE,
    yaml::{items, text, texts},
};

pub fn read(file: &Value, folders: &mut Folders<'_>) -> Option<Declarations> {
    let mut projects = Vec::new();
    for entry in items(&file["projects"]).iter().filter(|entry| entry["pulumi"] != true) {
        for dir in folders.matching(&text(&entry["dir"]).unwrap_or_default())? {
            projects.push((folders.admit(project(entry, dir, file))?, texts(&entry["depends_on"])));
        }
    }
    // Digger makes a project of each folder that a block includes, modules too. Terrace finds the roots by itself, and
    // takes from a block only what it says about them.
    for block in items(&file["generate_projects"]["blocks"]) {
        if block["terragrunt"] == true || (block["workflow"].is_null() && block["workspace"].is_null()) {
            continue;
        }
        let mut matching = |key: &str| text(&block[key]).map_or(Some(Vec::new()), |glob| folders.matching(&glob));
        let (included, excluded) = (matching("include")?, HashSet::<_>::from_iter(matching("exclude")?));
        for dir in included.into_iter().filter(|dir| !excluded.contains(dir)) {
            let project = Project { is_from_glob: true, ..project(block, dir, file) };
            projects.push((folders.admit(project)?, Vec::new()));
        }
    }
    Some(with_order(projects))
}

fn project(entry: &Value, dir: &str, file: &Value) -> Project {
    let name = text(&entry["name"]).unwrap_or_else(|| dir.replace('/', "_"));
    let workspace = text(&entry["workspace"]).filter(|it| !it.is_empty()).unwrap_or_else(|| DEFAULT_WORKSPACE.into());
    let workflow = &file["workflows"][text(&entry["workflow"]).unwrap_or_else(|| "default".into())];
    let default_steps = ["init".into(), "plan".into()];
    let written = workflow["plan"]["steps"].as_array().map_or(&default_steps[..], Vec::as_slice);

    let variables = ["state", "commands"].into_iter().flat_map(|kind| items(&workflow["env_vars"][kind]));
    let mut steps: Vec<_> =
        variables.filter_map(|it| Some(Step::env(&text(&it["name"])?, &text(&it["value"])?))).collect();
    for step in written {
        // The arguments may stand below the step's name, or beside it.
        let built_in = |name: &str| {
            let extra_args = step.get("extra_args").unwrap_or(&step[name]["extra_args"]);
            (step == name || step.get(name).is_some()).then(|| Step::engine(name, extra_args))
        };
        steps.extend(text(&step["run"]).map(Step::Run).or_else(|| built_in("plan")));
        if let Some(init) = built_in("init") {
            steps.extend([init].into_iter().chain((entry["terragrunt"] != true).then(|| Step::select(&workspace))));
        }
    }

    // A pattern starts at the repository's root, unless it starts with a dot.
    let from = |glob: &str| glob_from(if glob.starts_with('.') { dir } else { "." }, glob);
    let included = texts(&entry["include_patterns"]).into_iter().filter_map(|it| from(&it));
    let excluded = texts(&entry["exclude_patterns"]).into_iter().filter_map(|it| Some(format!("!{}", from(&it)?)));
    Project {
        variables: vec![("PROJECT_NAME", name.clone())],
        workflow: if workflow.is_null() { Workflow::Default } else { Workflow::InTheFile },
        inputs: included.chain(excluded).collect(),
        order: entry["layer"].as_i64(),
        dir: dir.to_owned(),
        name,
        workspace,
        steps,
        ..Project::default()
    }
}
