//! Reads a GitHub Actions workflow, and hands the steps of each job to the reader of shell commands, once for each
//! combination of the job's matrix. An expression whose value the file does not give is a parameter.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{
    engine::{Invocation, absolute, change_dir},
    shell::{Shell, overridable},
};
use crate::layers::{
    evidence::yaml::{self, entries, items, text, texts},
    parameters::{Parameters, Range},
};

/// GitHub's own limit.
const MAX_COMBINATIONS: usize = 256;
/// How much text the matrices and expressions of one workflow may multiply into.
const MAX_EXPANDED_BYTES: usize = 8 << 20;

/// The values of expressions, by names such as `matrix.dir` and `env.STAGE`.
type Context = BTreeMap<String, String>;

/// The engine's commands in a workflow. None if it is no YAML, or expands into too much to follow.
pub fn read(text: &str, parameters: &mut Parameters) -> Option<Vec<Invocation>> {
    let workflow = yaml::parse(text).ok()?;
    let (mut invocations, mut expanded_bytes) = (Vec::new(), 0);
    let inputs = inputs(&workflow, parameters);
    for (_, job) in entries(&workflow["jobs"]) {
        for mut context in combinations(&job["strategy"]["matrix"]) {
            context.extend(inputs.clone());
            let mut reader = Job { shell: Shell::new(parameters), context, expanded_bytes: &mut expanded_bytes };
            reader.read(&workflow, job)?;
            invocations.extend(reader.shell.finish());
        }
    }
    Some(invocations)
}

/// The inputs of a workflow that is started by hand or called by another, by both of their names.
fn inputs(workflow: &Value, parameters: &mut Parameters) -> Context {
    let mut context = Context::from([("github.workspace".to_owned(), absolute("."))]);
    for (name, input) in entries(&workflow["on"]).flat_map(|(_, event)| entries(&event["inputs"])).take(100) {
        let value = match (texts(&input["options"]), text(&input["default"])) {
            (options, _) if !options.is_empty() => parameters.named(name, Range::OneOf(options)),
            (_, default) => overridable(parameters, name, &default.unwrap_or_default()),
        };
        context.extend(["inputs", "github.event.inputs"].map(|start| (format!("{start}.{name}"), value.clone())));
    }
    context
}

fn combinations(matrix: &Value) -> Vec<Context> {
    let values_of = |name: &str, value: &Value| -> Context {
        let fields = entries(value).filter_map(|(field, value)| Some((format!("matrix.{name}.{field}"), text(value)?)));
        fields.chain(text(value).map(|value| (format!("matrix.{name}"), value))).take(100).collect()
    };
    let of_entry =
        |entry: &Value| Context::from_iter(entries(entry).take(100).flat_map(|(name, it)| values_of(name, it)));
    let mut all = vec![Context::new()];
    for (name, values) in
        entries(matrix).filter(|(name, it)| it.is_array() && *name != "include" && *name != "exclude").take(20)
    {
        let with = |known: &Context, value| known.clone().into_iter().chain(values_of(name, value)).collect();
        let product = all.iter().flat_map(|known| items(values).iter().map(move |value| (known, value)));
        all = product.take(MAX_COMBINATIONS).map(|(known, value)| with(known, value)).collect();
    }
    for excluded in items(&matrix["exclude"]).iter().take(MAX_COMBINATIONS).map(of_entry) {
        all.retain(|known| !excluded.iter().all(|(name, value)| known.get(name) == Some(value)));
    }
    all.retain(|known| !known.is_empty());

    // An entry of `include` adds to each combination that it does not contradict, or else is a combination of its own.
    let original = all.clone();
    for added in items(&matrix["include"]).iter().take(MAX_COMBINATIONS).map(of_entry) {
        let agrees = |known: &Context| added.iter().all(|(name, value)| known.get(name).is_none_or(|it| it == value));
        let agreeing = Vec::from_iter((0..original.len()).filter(|index| agrees(&original[*index])));
        agreeing.iter().for_each(|index| all[*index].extend(added.clone()));
        all.extend(agreeing.is_empty().then_some(added));
    }
    if all.is_empty() { vec![Context::new()] } else { all }
}

struct Job<'a> {
    shell: Shell<'a>,
    context: Context,
    expanded_bytes: &'a mut usize,
}

impl Job<'_> {
    fn read(&mut self, workflow: &Value, job: &Value) -> Option<()> {
        self.set_env(&workflow["env"])?;
        self.set_env(&job["env"])?;
        self.shell.give("GITHUB_WORKSPACE", &absolute("."));
        let default_dir = [job, workflow].into_iter().find_map(|it| text(&it["defaults"]["run"]["working-directory"]));
        for step in items(&job["steps"]) {
            // A step's own variables are kept for the later steps too, which seldom have other values for them.
            self.set_env(&step["env"])?;
            let (dir, script) = match (text(&step["run"]), step["uses"].as_str()) {
                (Some(script), _) => (text(&step["working-directory"]).or(default_dir.clone()), script),
                (None, Some(action)) if is_planning_action(action) => {
                    (text(&step["with"]["path"]), script_of(&step["with"]))
                }
                _ => (None, String::new()),
            };
            let (dir, script) = (self.expand(dir.as_deref().unwrap_or("."))?, self.expand(&script)?);
            if let Some(dir) = change_dir(".", &dir) {
                self.shell.run(&dir, &script);
            }
        }
        Some(())
    }

    fn set_env(&mut self, env: &Value) -> Option<()> {
        for (name, value) in entries(env) {
            let value = self.expand(&text(value).unwrap_or_default())?;
            self.shell.export(name, &value);
            self.context.insert(format!("env.{name}"), value);
        }
        Some(())
    }

    /// Fills in each `${{ … }}`. None once the workflow has produced too much text.
    fn expand(&mut self, text: &str) -> Option<String> {
        let (mut expanded, mut rest) = (String::new(), text);
        while let Some((before, (expression, after))) =
            rest.split_once("${{").and_then(|(a, b)| Some((a, b.split_once("}}")?)))
        {
            let value = self.value_of(expression.trim());
            self.spend(value.len())?;
            expanded.extend([before, &value]);
            rest = after;
        }
        self.spend(text.len() + 20)?;
        Some(expanded + rest)
    }

    fn spend(&mut self, bytes: usize) -> Option<()> {
        *self.expanded_bytes += bytes;
        (*self.expanded_bytes <= MAX_EXPANDED_BYTES).then_some(())
    }

    fn value_of(&mut self, expression: &str) -> String {
        // In `inputs.stage || 'dev'`, the first part has all the values that matter.
        let first = expression.split("||").next().unwrap_or_default().trim();
        let known = self.context.get(first).cloned();
        known.unwrap_or_else(|| self.shell.parameters.named(expression.trim_start_matches("env."), Range::Any))
    }
}

fn is_planning_action(action: &str) -> bool {
    ["terraform-plan", "terraform-apply", "tofu-plan", "tofu-apply"]
        .iter()
        .any(|name| action.strip_prefix("dflook/").is_some_and(|rest| rest.starts_with(name)))
}

/// The commands that one of dflook's actions runs for its inputs, whose lists have an item on each line.
fn script_of(with: &Value) -> String {
    let flags = |input: &str, flag: &str, start: &str| {
        let list = text(&with[input]).unwrap_or_default();
        let items = list.split(['\n', ',']).map(str::trim).filter(|item| !item.is_empty());
        String::from_iter(items.map(|item| format!(" \"{flag}={start}{item}\"")))
    };
    let (from_root, workspace) = (absolute(""), text(&with["workspace"]));
    let backend =
        flags("backend_config_file", "-backend-config", &from_root) + &flags("backend_config", "-backend-config", "");
    let select = workspace.map(|name| format!("terraform workspace select \"{name}\"\n")).unwrap_or_default();
    format!("terraform init{backend}\n{select}terraform plan{}", flags("var_file", "-var-file", &from_root))
}
