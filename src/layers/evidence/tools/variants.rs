//! Reads the steps of another tool's project, to tell the var files, backend config and workspace that they plan with.

use super::{Project, Step, Workflow};
use crate::layers::{
    evidence::{
        commands::{Invocation, Shell, change_dir},
        label::Label,
        may_set_variable,
        variant::{DEFAULT_WORKSPACE, Variant, unknown_name_of_state},
    },
    parameters::{Parameters, has_parameter},
    path,
};

/// What a project says about its layer.
pub struct Told {
    pub variant: Variant,
    /// False if the file leaves out steps or values, so that weaker evidence has to supply them.
    pub is_complete: bool,
}

pub fn told(project: &Project, is_unit: bool) -> Told {
    let invocations = invocations(project);
    let plan = invocations.iter().rfind(|it| it.plans);
    let backend_config = invocations.iter().map(|it| &it.backend_config).rfind(|items| !items.is_empty());
    let workspace =
        plan.map_or_else(|| invocations.iter().find_map(|it| it.workspace.clone()), |it| it.workspace.clone());
    // The built-in steps cannot run Terragrunt, so a unit without steps of its own has `run` steps on the server.
    let workspace = workspace.filter(|_| !is_unit || project.workflow == Workflow::InTheFile);

    let mut is_complete = plan.is_some() && project.workflow != Workflow::OnTheServer;
    let mut known = |item: &String| {
        // The value of a `key=value` that is not known is mostly a secret, and no file could supply it.
        is_complete &= !has_parameter(item) || item.contains('=');
        match item.contains('=') {
            _ if has_parameter(item) => None,
            true => Some(item.clone()),
            false => Some(path::relative(&project.dir, &change_dir(&project.dir, item)?)),
        }
    };
    let mut variant = Variant {
        var_files: plan.iter().flat_map(|plan| &plan.var_files).filter_map(&mut known).collect(),
        backend_config: backend_config.into_iter().flatten().filter_map(&mut known).collect(),
        workspace: match workspace {
            Some(name) => known(&name).map(|_| name),
            None => Some(DEFAULT_WORKSPACE.to_owned()),
        },
        flag_variables: plan.map(|plan| plan.flag_variables.clone()).unwrap_or_default(),
        problems: Vec::from_iter(unknown_name_of_state(
            backend_config.into_iter().flatten().filter(|it| has_parameter(it)),
        )),
        ..Variant::default()
    };
    let is_for_the_code = |name: &str| name.starts_with("TF_VAR_") || (is_unit && may_set_variable(name));
    let env = plan.iter().flat_map(|plan| plan.env.clone());
    variant.env = env.filter(|(name, value)| is_for_the_code(name) && !has_parameter(value)).collect();

    let root = Label::of(&project.dir);
    let mut variant = variant.labelled(&root);
    if variant.label.is_empty() {
        let names = [&project.workspace, &project.name].into_iter().filter(|name| *name != DEFAULT_WORKSPACE);
        variant.label = names.map(|name| Label::of(name).without(&root)).find(|it| !it.is_empty()).unwrap_or_default();
    }
    Told { variant, is_complete }
}

/// The engine's commands that the steps run in the project's folder.
fn invocations(project: &Project) -> Vec<Invocation> {
    let mut parameters = Parameters::default();
    let mut shell = Shell::new(&mut parameters);
    project.variables.iter().for_each(|(name, value)| shell.give(name, value));
    for step in &project.steps {
        match step {
            Step::Run(commands) => drop(shell.run(&project.dir, commands)),
            Step::Env { name, command } => {
                let value = shell.run(&project.dir, command).unwrap_or_else(|| shell.parameters.fresh());
                shell.export(name, &value);
            }
        }
    }
    shell.finish().into_iter().filter(|invocation| invocation.dir == project.dir).collect()
}
