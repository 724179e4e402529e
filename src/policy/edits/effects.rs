//! Works out what an edit to the rules does to each layer, by comparing the layers that the old and the new rules find
//! in the same code.

use std::{
    collections::{BTreeSet, HashMap},
    fmt::Display,
    time::Duration,
};

use serde::{Deserialize, Serialize};

use crate::{
    common::ids::LayerName,
    layers::{Catalog, Check, Layer, Rules, RunSettings, Tool, path},
    owners::{CodeOwners, Owner},
};

/// How many names of files that do not exist yet are tried in each layer's folder. An edit to CODEOWNERS that names
/// more counts as changing the owners of every layer.
const MOST_FUTURE_FILES: usize = 100;

/// One version of the rules: the layers that they find, and who owns what.
#[derive(Clone, Copy)]
pub struct Rulebook<'a> {
    pub catalog: &'a Catalog,
    pub owners: &'a CodeOwners,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LayerEffect {
    pub layer: LayerName,
    /// The path whose owners in CODEOWNERS own the layer before the edit.
    pub owner_path: String,
    /// Never empty.
    pub changes: Vec<KeyChange>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct KeyChange {
    /// A key of `.terrace.yml`, or a few words such as `owners`.
    pub key: String,
    /// The old and the new value. None for a key whose value may hold a secret of the platform's rules.
    pub values: Option<(String, String)>,
    pub weight: Weight,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Weight {
    /// Changes who approves the layer, or whether and when it is applied. The layer's own owners have to agree.
    Guarded,
    Ordinary,
}

impl LayerEffect {
    pub fn needs_layer_owners(&self) -> bool {
        self.changes.iter().any(|change| change.weight == Weight::Guarded)
    }
}

/// The layers that the edit changes. `reads_owners` says whether a layer goes by the CODEOWNERS of these rulebooks,
/// which it does not if it deploys from another branch.
pub fn effects_of_rules(before: Rulebook, after: Rulebook, reads_owners: impl Fn(&Layer) -> bool) -> Vec<LayerEffect> {
    let mut ownership = Ownership::new(before.owners, after.owners);
    let effect =
        |layer: &Layer, changes| LayerEffect { layer: layer.name.clone(), owner_path: layer.owner_path(), changes };
    let managed = |from: &str, to: &str| vec![change("managed by Terrace", from.into(), to.into(), Weight::Guarded)];

    let mut effects = Vec::new();
    for old in before.catalog.layers() {
        let Some(new) = same_layer(old, after.catalog) else {
            effects.push(effect(old, managed("yes", "no")));
            continue;
        };
        let mut changes = changed_keys(old, new);
        changes.extend(reads_owners(old).then(|| ownership.change(old, new)).flatten());
        effects.extend((!changes.is_empty()).then(|| effect(old, changes)));
    }
    let added = after.catalog.layers().iter().filter(|new| same_layer(new, before.catalog).is_none());
    effects.extend(added.map(|new| effect(new, managed("no", "yes"))));
    effects
}

fn same_layer<'a>(layer: &Layer, catalog: &'a Catalog) -> Option<&'a Layer> {
    catalog.get(&layer.name).or_else(|| catalog.by_state(&layer.state)).map(|found| &**found)
}

fn change(key: &str, from: String, to: String, weight: Weight) -> KeyChange {
    KeyChange { key: key.to_owned(), values: Some((from, to)), weight }
}

fn changed_keys(old: &Layer, new: &Layer) -> Vec<KeyChange> {
    let differing = keys(old).into_iter().zip(keys(new)).filter(|((.., from), (.., to))| from != to);
    let changes = differing.map(|((key, weight, from), (.., to))| match (from, to) {
        (Value::Shown(from), Value::Shown(to)) => change(key, from, to, weight),
        _ => KeyChange { key: key.to_owned(), values: None, weight },
    });
    changes.collect()
}

#[derive(PartialEq)]
enum Value {
    Shown(String),
    /// Only compared.
    Hidden(String),
}

/// Every key with its value for the layer. No field is left out of the patterns, so a new key does not compile until it
/// has been given a weight.
fn keys(layer: &Layer) -> Vec<(&'static str, Weight, Value)> {
    use Weight::{Guarded, Ordinary};
    let Rules {
        branch,
        apply,
        approvals,
        approvers,
        guards,
        routine,
        windows,
        self_approval,
        go_ahead,
        public_plans,
        preview,
        require,
        reviewers,
        approval_issue,
        github_environment,
        automerge,
        max_monthly_increase,
        drift,
        max_plan_age,
        // Only `TERRACE_CONFIG` sets these.
        pools: _,
    } = &layer.rules;
    let RunSettings {
        engine,
        wrapped_engine,
        version,
        backend_config,
        var_files,
        workspace,
        env,
        before_init,
        after_apply,
        mode,
        checks,
        timeout,
    } = &layer.settings;
    let span = |span: &Duration| humantime::format_duration(*span);
    let (blocking, advisory): (Vec<&Check>, Vec<&Check>) = checks.iter().partition(|check| check.blocking);
    vec![
        ("name", Guarded, shown([&layer.name])),
        ("environment", Guarded, shown(&layer.environment)),
        ("address of the state", Guarded, hidden(&layer.state)),
        ("branch", Guarded, shown(branch)),
        ("apply", Guarded, shown([word(apply)])),
        ("approvals", Guarded, shown([approvals])),
        ("approvers", Guarded, shown(approvers)),
        ("guards", Guarded, shown(guards.iter().map(|guard| format!("{{ {guard} }}")))),
        ("routine", Guarded, shown(routine.iter().map(|entry| format!("{{ {entry} }}")))),
        ("windows", Guarded, shown(&windows.0)),
        ("self_approval", Guarded, shown([self_approval])),
        ("go_ahead", Guarded, shown([go_ahead])),
        ("public_plans", Guarded, shown([public_plans])),
        ("github_environment", Guarded, shown(github_environment)),
        ("require", Guarded, shown(require.iter().map(word))),
        ("max_monthly_increase", Guarded, shown(max_monthly_increase)),
        ("after", Guarded, shown(&layer.after)),
        ("mode", Guarded, shown([word(mode)])),
        ("checks", Guarded, shown(blocking.iter().map(|check| &check.name))),
        ("commands or arguments of checks", Guarded, hidden(&arguments(&blocking))),
        ("preview", Ordinary, shown([preview])),
        ("advisory checks", Ordinary, shown(advisory.iter().map(|check| &check.name))),
        ("commands or arguments of advisory checks", Ordinary, hidden(&arguments(&advisory))),
        ("order", Ordinary, shown(layer.order)),
        ("reviewers", Ordinary, shown(reviewers)),
        ("approval_issue", Ordinary, shown([approval_issue])),
        ("automerge", Ordinary, shown(automerge.iter().map(word))),
        ("drift", Ordinary, shown(drift.iter().map(|drift| format!("{} ({})", drift.cron, drift.time_zone)))),
        ("max_plan_age", Ordinary, shown(max_plan_age.iter().map(span))),
        ("timeout", Ordinary, shown([span(timeout)])),
        ("engine", Ordinary, shown(engine.iter().chain(wrapped_engine).map(word))),
        ("version", Ordinary, shown(version)),
        ("workspace", Ordinary, shown(workspace)),
        ("var_files", Ordinary, shown(var_files)),
        ("inputs", Ordinary, hidden(&layer.inputs.digest())),
        ("backend_config", Ordinary, hidden(backend_config)),
        ("env", Ordinary, hidden(env)),
        ("before_init", Ordinary, hidden(before_init)),
        ("after_apply", Ordinary, hidden(after_apply)),
    ]
}

/// The checks that do not run with their tool's defaults.
fn arguments<'a>(checks: &[&'a Check]) -> Vec<&'a Check> {
    let is_custom = |check: &&Check| !check.args.is_empty() || matches!(check.tool, Tool::Command(_));
    checks.iter().copied().filter(is_custom).collect()
}

fn shown<T: Display>(items: impl IntoIterator<Item = T>) -> Value {
    Value::Shown(listed(items))
}

fn hidden(value: &impl Serialize) -> Value {
    Value::Hidden(serde_json::json!(value).to_string())
}

fn listed<T: Display>(items: impl IntoIterator<Item = T>) -> String {
    let items: Vec<_> = items.into_iter().map(|item| item.to_string()).collect();
    if items.is_empty() { "none".to_owned() } else { items.join(", ") }
}

/// An enum's variant, as `.terrace.yml` spells it.
fn word(variant: &impl Serialize) -> String {
    serde_json::json!(variant).as_str().unwrap_or_default().to_owned()
}

/// Compares two versions of CODEOWNERS for one layer after another.
struct Ownership<'a> {
    before: &'a CodeOwners,
    after: &'a CodeOwners,
    /// Names of code and var files that only one version has a line for. Whoever comes to own such a file could add it
    /// to a layer without the layer's owners.
    future_files: Vec<String>,
    /// Layers share files, and each look-up goes through all lines.
    differs: HashMap<String, bool>,
}

impl<'a> Ownership<'a> {
    fn new(before: &'a CodeOwners, after: &'a CodeOwners) -> Self {
        let is_read = |name: &String| {
            let name = name.strip_suffix(".json").unwrap_or(name);
            [".tf", ".tofu", ".tfvars", ".hcl"].iter().any(|ending| name.ends_with(ending))
        };
        let future_files = before.sample_names_unlike(after).into_iter().filter(is_read).collect();
        Self { before, after, future_files, differs: HashMap::new() }
    }

    /// The change of the layer's own owners, or else of the owners of the first of its files that has one.
    fn change(&mut self, old: &Layer, new: &Layer) -> Option<KeyChange> {
        let (before, after) = (self.before, self.after);
        let (from, to) = (owners_of(before, &old.owner_path()), owners_of(after, &new.owner_path()));
        if from != to {
            return Some(change("owners", listed(from), listed(to), Weight::Guarded));
        } else if before.digest == after.digest {
            return None;
        } else if self.future_files.len() > MOST_FUTURE_FILES {
            return Some(KeyChange { key: "owners of files".to_owned(), values: None, weight: Weight::Guarded });
        }
        let future = self.future_files.iter().map(|name| path::child(&old.dir, name));
        let file = old.inputs.paths().map(str::to_owned).chain(future).find(|file| {
            *self.differs.entry(file.clone()).or_insert_with(|| owners_of(before, file) != owners_of(after, file))
        })?;
        let (from, to) = (listed(owners_of(before, &file)), listed(owners_of(after, &file)));
        Some(change(&format!("owners of {file}"), from, to, Weight::Guarded))
    }
}

fn owners_of<'a>(owners: &'a CodeOwners, file: &str) -> BTreeSet<&'a Owner> {
    owners.line_for(file).into_iter().flat_map(|line| &line.owners).collect()
}
