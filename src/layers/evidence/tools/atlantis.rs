//! Reads `atlantis.yaml`.
//!
//! Atlantis selects a project's workspace in its built-in `plan` step only, so a workflow that plans in a `run` step
//! works in the default workspace unless it selects one itself. That step also adds `env/<workspace>.tfvars`.

use serde_json::Value;

use super::{Declarations, Folders, Project, Step, Workflow, glob_from, is_glob, quoted, with_order};
use crate::layers::{
    evidence::{
        commands::absolute,
        variant::DEFAULT_WORKSPACE,
        yaml::{items, text, texts},
    },
    path,
};

pub fn read(file: &Value, folders: &mut Folders<'_>) -> Option<Declarations> {
    let mut projects = Vec::new();
    for entry in items(&file["projects"]) {
        let Some(written) = text(&entry["dir"]) else { continue };
        for dir in folders.matching(&written)? {
            let project = Project { is_from_glob: is_glob(&written), ..project(entry, dir, file, folders) };
            projects.push((folders.admit(project)?, texts(&entry["depends_on"])));
        }
    }
    Some(with_order(projects))
}

fn project(entry: &Value, dir: &str, file: &Value, folders: &Folders<'_>) -> Project {
    let name = text(&entry["name"]).unwrap_or_default();
    let workspace = text(&entry["workspace"]).filter(|it| !it.is_empty()).unwrap_or_else(|| DEFAULT_WORKSPACE.into());
    let workflow_name = text(&entry["workflow"]).unwrap_or_else(|| "default".into());
    let workflow = &file["workflows"][&workflow_name];
    let default_steps = ["init".into(), "plan".into()];
    let written = workflow["plan"]["steps"].as_array().map_or(&default_steps[..], Vec::as_slice);

    let own_file = format!("env/{workspace}.tfvars");
    let own_file = folders.tree.file(&path::child(dir, &own_file)).map(|_| format!("-var-file {}", quoted(&own_file)));
    let mut steps = Vec::new();
    for step in written {
        let is_built_in = |name: &str| step == name || step.get(name).is_some();
        if is_built_in("init") {
            steps.push(Step::engine("init", &step["init"]["extra_args"]));
        } else if is_built_in("plan") {
            let arguments = texts(&step["plan"]["extra_args"]).into_iter().chain(own_file.clone());
            steps.extend([Step::select(&workspace), Step::engine("plan", &arguments.collect())]);
        } else if let Some(command) = text(&step["run"]).or(text(&step["run"]["command"])) {
            steps.push(Step::Run(command));
        } else if let Some(name) = text(&step["env"]["name"]) {
            steps.push(match text(&step["env"]["command"]) {
                Some(command) => Step::Env { name, command },
                None => Step::env(&name, &text(&step["env"]["value"]).unwrap_or_default()),
            });
        }
    }
    Project {
        variables: vec![
            ("WORKSPACE", workspace.clone()),
            ("PROJECT_NAME", name.clone()),
            ("DIR", absolute(dir)),
            ("REPO_REL_DIR", dir.to_owned()),
            ("COMMENT_ARGS", String::new()),
        ],
        workflow: match (workflow.is_null(), &*workflow_name) {
            (false, _) => Workflow::InTheFile,
            (true, "default") => Workflow::Default,
            (true, _) => Workflow::OnTheServer,
        },
        inputs: texts(&entry["autoplan"]["when_modified"]).iter().filter_map(|glob| glob_from(dir, glob)).collect(),
        order: entry["execution_order_group"].as_i64(),
        dir: dir.to_owned(),
        name,
        workspace,
        steps,
        ..Project::default()
    }
}
