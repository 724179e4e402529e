//! What the tracked branch's code says of one layer: its inputs, its owners and rules, and its neighbours. That is read
//! from git, since the database keeps only what decisions need.

use std::{sync::Arc, time::Duration};

use anyhow::Context as _;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Scope;
use crate::{
    common::ids::{LayerName, StateKey},
    layers::{Layer, Rules, RunSettings},
    owners::Owner,
    policy::RepoState,
    run::Source,
    server::code,
};

/// How long a page waits for the code. A first fetch of a large repository goes on after that, for the next request.
const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Serialize, JsonSchema)]
pub struct LayerCode {
    /// The tip of the tracked branch.
    pub commit: String,
    pub dir: String,
    /// What Terrace found the layer by, strongest first: files such as `atlantis.yaml`, or kinds such as `file content`.
    pub evidence: Vec<String>,
    /// Every file that the layer reads.
    pub inputs: Vec<Input>,
    /// Missing if no line of CODEOWNERS gives the layer an owner.
    pub owners: Option<Owners>,
    /// Who applies a plan, and when.
    pub rules: Vec<Setting>,
    /// What shapes a plan. Variables, backend config and commands are left out, since they may hold secrets.
    pub settings: Vec<Setting>,
    /// The layers whose outputs it reads.
    pub reads: Vec<LayerLink>,
    /// The layers of the same branch that read its outputs.
    pub read_by: Vec<LayerLink>,
    /// The layers that are applied directly before it.
    pub after: Vec<LayerLink>,
    /// Why it cannot be applied as it is, and other remarks.
    pub problems: Vec<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct Input {
    pub path: String,
    /// The steps from the file to the layer, such as a module. Empty for the layer's own code.
    pub through: Vec<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct Owners {
    pub names: Vec<String>,
    /// The path of CODEOWNERS.
    pub file: String,
    pub line: u32,
}

#[derive(Serialize, JsonSchema)]
pub struct Setting {
    /// As in `.terrace.yml`.
    pub key: String,
    pub value: String,
    pub is_default: bool,
}

#[derive(Serialize, JsonSchema)]
pub struct LayerLink {
    pub name: String,
    pub state: String,
}

impl LayerCode {
    /// None if the branch does not have the layer.
    pub(super) async fn read(
        scope: &Scope,
        repo_state: &RepoState,
        branch: &str,
        (name, state): (&str, &StateKey),
    ) -> anyhow::Result<Option<Self>> {
        let tips = repo_state.tips.get(branch).zip(repo_state.tips.get(&repo_state.default_branch));
        let Some((tip, rules)) = tips else { return Ok(None) };
        let source = Source { base: tip.clone(), head: None, rules: rules.clone() };
        let Scope { server, repo, .. } = scope.clone();
        let loading = tokio::spawn(async move { code::load(&server, &repo, &source).await });
        let code = tokio::time::timeout(PATIENCE, loading).await.context("the fetch is still going on")???;

        let catalog = &code.catalog;
        let Some(layer) = catalog.get(name).filter(|it| it.state == *state).or(catalog.by_state(state)) else {
            return Ok(None);
        };
        let owners = scope.server.git(scope.repo.id).code_owners(&code.tree_id).await?.and_then(|(file, owners)| {
            let line = owners.line_for(&layer.owner_path()).filter(|line| !line.owners.is_empty())?;
            let names = line.owners.iter().map(Owner::to_string).collect();
            Some(Owners { names, file: file.to_owned(), line: line.number })
        });
        let link = |layer: &Arc<Layer>| LayerLink { name: layer.name.to_string(), state: layer.state.to_string() };
        let links = |names: &[LayerName]| names.iter().filter_map(|name| catalog.get(name)).map(link).collect();
        let faults = layer.faults.iter().map(|fault| format!("It cannot be applied: {fault}"));
        Ok(Some(Self {
            commit: tip.to_string(),
            dir: layer.dir.clone(),
            evidence: layer.evidence.clone(),
            inputs: layer.inputs.paths().map(|path| Input::of(layer, path)).collect(),
            owners,
            rules: Setting::all(json!(layer.rules), &json!(Rules::default())),
            settings: Setting::all(shown_settings(&layer.settings), &shown_settings(&RunSettings::default())),
            reads: links(&layer.reads),
            read_by: catalog.layers().iter().filter(|other| other.reads.contains(&layer.name)).map(link).collect(),
            after: links(&layer.after),
            problems: faults.chain(layer.problems.iter().map(ToString::to_string)).chain(layer.notes.clone()).collect(),
        }))
    }
}

impl Input {
    fn of(layer: &Layer, path: &str) -> Self {
        // The chain starts with the file and ends with the layer.
        let mut through = layer.why(path).split_off(1);
        through.pop();
        Self { path: path.to_owned(), through }
    }
}

fn shown_settings(settings: &RunSettings) -> Value {
    json!({
        "engine": Vec::from_iter(settings.engine.into_iter().chain(settings.wrapped_engine)),
        "version": settings.version,
        "workspace": settings.workspace,
        "var_files": settings.var_files,
        "mode": settings.mode,
        "checks": Vec::from_iter(settings.checks.iter().map(|check| &check.name)),
        "timeout": settings.timeout,
    })
}

impl Setting {
    /// Each field that has a value, or that has lost its default one. Going by JSON shows a new rule without new code.
    fn all(fields: Value, defaults: &Value) -> Vec<Self> {
        let settings = fields.as_object().into_iter().flatten().filter_map(|(key, value)| {
            let is_default = defaults.get(key) == Some(value);
            let value = in_words(value).or((!is_default).then(|| "none".to_owned()))?;
            Some(Self { key: key.clone(), value, is_default })
        });
        settings.collect()
    }
}

/// None for a value that holds nothing.
fn in_words(value: &Value) -> Option<String> {
    let words = match value {
        Value::Null => return None,
        Value::String(text) => text.clone(),
        Value::Bool(_) | Value::Number(_) => value.to_string(),
        Value::Array(items) => {
            let items: Vec<_> = items.iter().filter_map(in_words).collect();
            items.join(if items.iter().any(|item| item.contains(", ")) { "; " } else { ", " })
        }
        Value::Object(_) if let Ok(owner) = Owner::deserialize(value) => owner.to_string(),
        Value::Object(_) if let Ok(span) = Duration::deserialize(value) => humantime::format_duration(span).to_string(),
        Value::Object(fields) => {
            let fields = fields.iter().filter_map(|(key, value)| Some(format!("{key}: {}", in_words(value)?)));
            fields.collect::<Vec<_>>().join(", ")
        }
    };
    (!words.is_empty()).then_some(words)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rules_read_as_they_are_written_and_empty_ones_are_left_out() {
        let rules = Rules {
            approvals: 2,
            approvers: vec!["@acme/sre".parse().unwrap(), "@bob".parse().unwrap()],
            max_plan_age: Some(Duration::from_secs(5400)),
            ..Rules::default()
        };
        let settings = Setting::all(json!(rules), &json!(Rules::default()));
        let value = |key| settings.iter().find(|it| it.key == key).map(|it| (it.value.as_str(), it.is_default));

        assert_eq!(value("approvals"), Some(("2", false)));
        assert_eq!(value("approvers"), Some(("@acme/sre, @bob", false)));
        assert_eq!(value("max_plan_age"), Some(("1h 30m", false)));
        assert_eq!(value("apply"), Some(("approval", true)));
        assert_eq!((value("pools"), value("reviewers")), (None, None));
    }
}
