//! Evaluates a root with a parameter in place of its workspace, or of each unknown `get_env`, to see which maps and files
//! the code picks from by that value.

use std::{
    collections::{BTreeSet, HashSet},
    rc::Rc,
    sync::Arc,
};

use super::{Evaluator, Position, Value, WILDCARD};
use crate::layers::{
    RunSettings,
    evidence::may_set_variable,
    parameters::{Parameters, Range, has_parameter},
    path,
    sources::Sources,
};

const MAX_PATHS: usize = 100;

#[derive(Default)]
pub struct Choices {
    pub parameters: Parameters,
    /// The paths with parameters that the code reads, from the repository's root.
    pub paths: Vec<String>,
    /// The files that the code reads whatever the parameters are.
    pub read_anyway: HashSet<Arc<str>>,
    pub steps: usize,
}

impl Evaluator<'_, '_> {
    /// The keys of the maps that a root module indexes by its workspace, and the files that it picks by it.
    pub fn workspace_choices(sources: &mut Sources<'_>, dir: &str) -> (BTreeSet<String>, Choices) {
        let mut choices = Choices::default();
        let workspace = choices.parameters.named("workspace", Range::Any);
        let (no_roots, settings) =
            (BTreeSet::new(), RunSettings { workspace: Some(workspace.clone()), ..RunSettings::default() });
        let (module, files) = (sources.module(dir, None), sources.code_files(dir, None));
        let mut evaluator = Evaluator::new(sources, &no_roots, dir, &settings);
        evaluator.choices = Some(choices);
        let scope = evaluator.open_root(module.clone(), Rc::new([dir.to_owned()]), Vec::new(), None);

        // A workspace has to be in every map that has no fallback.
        let (mut in_any, mut in_all) = (BTreeSet::new(), None::<BTreeSet<String>>);
        for (file, lookup) in files.iter().flat_map(|(file, source)| source.lookups.iter().map(move |it| (file, it))) {
            let at = Position::new(scope, file);
            if evaluator.eval(&lookup.key, &at).known().as_deref() != Some(&workspace) {
                continue;
            }
            let entries = evaluator.eval(&lookup.collection, &at).entries();
            evaluator.spend(entries.len());
            let keys = entries.iter().map(|(key, _)| key.known().map(|key| key.to_string()));
            let Some(keys) = keys.collect::<Option<BTreeSet<_>>>().filter(|keys| !keys.is_empty()) else { continue };
            if !lookup.has_fallback {
                in_all = Some(in_all.map_or_else(|| keys.clone(), |earlier| &earlier & &keys));
            }
            in_any.extend(keys);
        }
        for (_, locals) in module.of_kind("locals") {
            locals.attributes.iter().filter(|local| local.reads).for_each(|it| drop(evaluator.local(scope, &it.name)));
        }
        (in_all.filter(|keys| !keys.is_empty()).unwrap_or(in_any), evaluator.into_choices())
    }

    /// The files that a Terragrunt unit picks by environment variables which it is not given.
    pub fn get_env_choices(mut self) -> Choices {
        self.choices = Some(Choices::default());
        let scopes = self.unit_scopes();
        self.unit_variables(&scopes);
        self.into_choices()
    }

    fn into_choices(self) -> Choices {
        let read_anyway = self.findings.inputs.into_keys().collect();
        Choices { read_anyway, steps: self.findings.steps, ..self.choices.unwrap_or_default() }
    }

    /// The parameter for `get_env(name, default)`, if choices are being looked for.
    pub(super) fn parameter_for(&mut self, name: &str, default: Option<&Value>) -> Option<Value> {
        let range = match default {
            Some(default) => {
                default.known().filter(|it| !it.is_empty()).map_or(Range::Any, |it| Range::Default(it.to_string()))
            }
            None => Range::Any,
        };
        let choices = self.choices.as_mut().filter(|_| may_set_variable(name))?;
        Some(Value::text(&choices.parameters.named(name, range)))
    }

    /// Takes note of a path that is read, if it has a parameter.
    pub(super) fn note_choice(&mut self, text: &str, bases: &[String]) {
        if self.choices.is_none() || !has_parameter(text) || text.contains(WILDCARD) {
            return;
        }
        let candidates = self.candidate_paths(text, bases);
        if let Some(choices) = self.choices.as_mut().filter(|choices| choices.paths.len() < MAX_PATHS) {
            choices.paths.extend(candidates.iter().filter_map(|candidate| path::join(".", candidate)));
        }
    }
}
