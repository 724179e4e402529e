//! Reads `.terrateam/config.yml`. Terrateam plans every folder with code. `dirs` gives folders their workspaces and
//! tags, and the first workflow whose query fits the tags says how. Its `init` step selects the workspace.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::{Declarations, Folders, Project, Step, Workflow, glob_from, is_glob, tag_query::TagQuery};
use crate::layers::evidence::{
    commands::absolute,
    variant::DEFAULT_WORKSPACE,
    yaml::{entries, items, text, texts},
};

pub fn read(file: &Value, folders: &mut Folders<'_>) -> Option<Declarations> {
    // A folder's own entry outranks globs, and a longer glob a shorter one.
    let mut keys = Vec::from_iter(entries(&file["dirs"]));
    keys.sort_by_key(|(key, _)| (!is_glob(key), key.len()));
    let mut listed = BTreeMap::new();
    for (key, entry) in keys {
        listed.extend(folders.matching(key)?.into_iter().map(|dir| (dir, (entry, is_glob(key)))));
    }
    let query_of = |workflow: &Value| TagQuery::parse(&text(&workflow["tag_query"]).unwrap_or_default());
    let workflows = Vec::from_iter(items(&file["workflows"]).iter().map(|workflow| (query_of(workflow), workflow)));

    let (mut found, mut left_out) = (Vec::new(), BTreeSet::new());
    for dir in folders.with_code.clone() {
        let (entry, is_from_glob) = listed.get(dir).copied().unwrap_or((&Value::Null, true));
        if entry["when_modified"]["file_patterns"].as_array().is_some_and(Vec::is_empty)
            && entry["workspaces"].is_null()
        {
            left_out.insert(dir.to_owned());
            continue;
        }
        let mut workspaces = Vec::from_iter(entries(&entry["workspaces"]).map(|(name, it)| (name.as_str(), it)));
        workspaces.extend(workspaces.is_empty().then_some((DEFAULT_WORKSPACE, &Value::Null)));
        for (workspace, settings) in workspaces {
            let mut tags = [texts(&entry["tags"]), texts(&settings["tags"])].concat();
            tags.extend([format!("dir:{dir}"), format!("workspace:{workspace}")]);
            folders.spend(workflows.iter().map(|(query, _)| query.cost() * tags.len()).sum())?;
            let workflow = workflows.iter().find(|(query, _)| query.matches(&tags, dir, dir)).map(|(_, it)| *it);
            let levels = Levels([settings, entry, file]);
            let project = Project { is_from_glob, ..project(dir, workspace, workflow, &levels) };
            let depends_on = levels.when_modified("depends_on");
            let depends_on = text(depends_on).or(text(&depends_on["tag_query"])).filter(|it| !it.trim().is_empty());
            found.push((folders.admit(project)?, tags, depends_on));
        }
    }

    let mut projects = Vec::new();
    for (project, _, depends_on) in &found {
        let mut after = Vec::new();
        if let Some(query) = depends_on.as_deref().map(TagQuery::parse) {
            folders.spend(query.cost() * found.len())?;
            after.extend((0..found.len()).filter(|at| query.matches(&found[*at].1, &found[*at].0.dir, &project.dir)));
        }
        projects.push(Project { after, ..project.clone() });
    }
    Some(Declarations { projects, left_out })
}

/// The settings of a workspace, of its folder and of the whole file. Each outranks the next.
struct Levels<'a>([&'a Value; 3]);

impl<'a> Levels<'a> {
    fn when_modified(&self, key: &str) -> &'a Value {
        self.0.iter().find_map(|level| level["when_modified"].get(key)).unwrap_or(&Value::Null)
    }

    fn selects_workspace(&self) -> bool {
        self.0.iter().find_map(|level| level["create_and_select_workspace"].as_bool()).unwrap_or(true)
    }
}

fn project(dir: &str, workspace: &str, workflow: Option<&Value>, levels: &Levels<'_>) -> Project {
    let default_steps = [serde_json::json!({"type": "init"}), serde_json::json!({"type": "plan"})];
    let written = workflow.and_then(|workflow| workflow["plan"].as_array());
    let mut steps = Vec::new();
    for step in written.map_or(&default_steps[..], Vec::as_slice) {
        match step["type"].as_str() {
            Some("init") => {
                steps.push(Step::engine("init", &step["extra_args"]));
                steps.extend(levels.selects_workspace().then(|| Step::select(workspace)));
            }
            Some("plan") => steps.push(Step::engine("plan", &step["extra_args"])),
            Some("run") => steps.push(Step::Run(command(step))),
            Some("env") => steps.extend(text(&step["name"]).map(|name| Step::Env { name, command: command(step) })),
            _ => {}
        }
    }
    let filled = |glob: &String| glob.replace("${DIR}", &globset::escape(dir)).replace("${WORKSPACE}", workspace);
    let patterns = texts(levels.when_modified("file_patterns"));
    Project {
        name: workspace.to_owned(),
        dir: dir.to_owned(),
        workspace: workspace.to_owned(),
        workflow: if written.is_some() { Workflow::InTheFile } else { Workflow::Default },
        variables: vec![
            ("TERRATEAM_DIR", dir.to_owned()),
            ("TERRATEAM_WORKSPACE", workspace.to_owned()),
            ("TERRATEAM_ROOT", absolute(".")),
        ],
        inputs: patterns.iter().filter_map(|glob| glob_from(".", &filled(glob))).collect(),
        steps,
        ..Project::default()
    }
}

/// A step's list of words as shell commands. Terrateam fills in variables, as double quotes let the shell do.
fn command(step: &Value) -> String {
    match &texts(&step["cmd"])[..] {
        [shell, flag, script] if shell.ends_with("sh") && flag == "-c" => script.clone(),
        words => Vec::from_iter(words.iter().map(|word| format!("\"{}\"", word.replace('"', "\\\"")))).join(" "),
    }
}
