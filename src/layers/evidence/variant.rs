//! A variant is one way to run a root: the var files, backend config and workspace that some evidence puts together.
//! Each variant that is left in the end becomes a layer. This file also names them.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use super::label::{self, Label};
use crate::layers::{Engine, Layer, Problem, backend_keys, environments, path};

/// The engine's name for the workspace that it uses if none is selected.
pub const DEFAULT_WORKSPACE: &str = "default";

#[derive(Clone, Debug, Default)]
pub struct Variant {
    /// The environment that the conventions of `environments.rs`, or the code, call this variant.
    pub environment: Option<String>,
    /// Whether that name is from the conventions.
    pub is_by_convention: bool,
    /// What the variant's files and workspace say about its environment.
    pub(super) label: Label,
    /// From the root's folder.
    pub var_files: Vec<String>,
    /// Files from the root's folder, or `key=value`.
    pub backend_config: Vec<String>,
    /// None if the evidence says nothing of workspaces.
    pub workspace: Option<String>,
    pub env: BTreeMap<String, String>,
    /// The variables that another tool gives by `-var`. In `env` they rank below var files, and no longer above.
    pub flag_variables: BTreeSet<String>,
    /// Whether this is how the root runs if nothing is chosen, so that its layer is named by the folder alone.
    pub is_default: bool,
    /// The index of the other tool's project that declares the variant.
    pub project: Option<usize>,
    /// What was gone by, for people to read.
    pub evidence: Vec<String>,
    pub problems: Vec<Problem>,
    pub notes: Vec<String>,
}

impl Variant {
    pub fn add_evidence(&mut self, evidence: &str) {
        if !self.evidence.iter().any(|known| known == evidence) {
            self.evidence.push(evidence.to_owned());
        }
    }

    /// Whether the variant runs the root as it stands.
    pub fn is_plain(&self) -> bool {
        let has_files = !self.var_files.is_empty() || !self.backend_config.is_empty();
        !has_files && self.named_workspace().is_none() && self.env.is_empty()
    }

    /// None for the default workspace.
    pub fn named_workspace(&self) -> Option<&str> {
        self.workspace.as_deref().filter(|name| *name != DEFAULT_WORKSPACE)
    }

    pub fn backend_files(&self) -> impl Iterator<Item = &String> {
        self.backend_config.iter().filter(|item| !item.contains('='))
    }

    /// The items of the backend config that can lead to another state, unlike a region or a lock table.
    pub fn state_settings(&self) -> BTreeSet<&str> {
        let may_matter = |item: &&str| {
            item.split_once('=').is_none_or(|(key, _)| backend_keys::all().any(|known| known == key.trim()))
        };
        self.backend_config.iter().map(String::as_str).filter(may_matter).collect()
    }

    /// Gives the variant the label that its settings suggest, for evidence that has no label of its own.
    pub(super) fn labelled(mut self, root: &Label) -> Self {
        let of_file = |file: &String| Label::of(label::without_extensions(file)).without(root);
        let key = self.backend_config.iter().find_map(|item| item.strip_prefix("key="));
        let suggested = (self.var_files.iter().rev().map(of_file))
            .chain(self.named_workspace().map(Label::of))
            .chain(self.backend_files().map(of_file))
            .chain(key.map(|key| Label::of(key).without(root)))
            .find(|label| !label.is_empty());
        self.label = suggested.unwrap_or_default();
        self
    }

    /// The variant as a layer of the root in `dir`, before any rule is applied.
    pub fn to_layer(&self, dir: &str, is_unit: bool) -> Layer {
        let name = match self.environment.as_ref().filter(|_| !self.is_default) {
            Some(environment) => format!("{dir}:{environment}"),
            None => dir.to_owned(),
        };
        // The rules for `prod` must go on holding for all layers in `prod/app`.
        let of_folder = environments::from_path(dir);
        let environment = match self.environment.as_deref() {
            Some(own) if self.is_by_convention || !of_folder.is_some_and(environments::is_common_name) => Some(own),
            _ => of_folder,
        };
        let mut layer = Layer::new(name.into(), dir, environment);
        layer.order = environments::order(dir);
        layer.settings.engine = is_unit.then_some(Engine::Terragrunt);
        layer.settings.var_files = self.var_files.clone();
        layer.settings.backend_config = self.backend_config.clone();
        layer.settings.workspace = self.named_workspace().map(str::to_owned);
        layer.settings.env = self.env.clone();
        layer.found_variables = self.env.keys().cloned().collect();
        layer.evidence = self.evidence.clone();
        layer.problems = self.problems.clone();
        layer.notes = self.notes.clone();
        layer
    }
}

/// The problem of a backend config whose `unknown` items are left out, if one of them names the state. The layer would
/// be planned on the backend's default, or on a placeholder.
pub fn unknown_name_of_state<'a>(unknown: impl Iterator<Item = &'a String>) -> Option<Problem> {
    let keys = unknown.filter_map(|item| item.split_once('=')).map(|(key, _)| key.trim());
    let naming = Vec::from_iter(keys.filter_map(|key| backend_keys::NAMING.into_iter().find(|known| *known == key)));
    (!naming.is_empty()).then_some(Problem::IncompleteBackend(naming))
}

/// Gives each of a root's variants an `environment` by which its layer's name differs from the others'.
///
/// Rules select layers by name, and a state whose address is not known in full is stored under the name. So a variant
/// keeps the name that the conventions give it, whatever else is known of it, and a lone one is named by its folder.
pub fn name(variants: &mut [Variant], conventional: &[Variant], dir: &str) {
    let by_own_file: BTreeMap<_, _> = conventional
        .iter()
        .filter_map(|variant| Some((path::join(dir, variant.var_files.last()?)?, variant.environment.as_ref()?)))
        .collect();
    let mut taken = HashSet::new();
    for variant in variants.iter_mut() {
        let by_convention = variant.var_files.iter().rev().find_map(|file| by_own_file.get(&path::join(dir, file)?));
        variant.is_by_convention = by_convention.is_some();
        let known = variant.environment.take().or(by_convention.map(|name| (*name).clone()));
        variant.environment = known.filter(|name| taken.insert(name.clone()));
    }
    if variants.len() == 1 {
        return;
    }

    // The empty name is the folder's own.
    taken.extend(variants.iter().any(|it| it.is_default).then(String::new));
    let mut unnamed: Vec<_> = variants.iter_mut().filter(|it| it.environment.is_none() && !it.is_default).collect();
    label::strip_shared_words(unnamed.iter_mut().map(|variant| &mut variant.label));
    let by_workspace = |variant: &Variant| variant.named_workspace().unwrap_or_default().to_owned();
    let by_label = |variant: &Variant| variant.label.name();
    let by_both = |variant: &Variant| {
        let backend = variant.backend_files().map(|file| Label::of(label::without_extensions(file)));
        backend.fold(variant.label.with(&Label::of(&by_workspace(variant))), |all, label| all.with(&label)).name()
    };
    let namers: [&dyn Fn(&Variant) -> String; 3] = [&by_workspace, &by_label, &by_both];
    let tells_apart = |namer: &&dyn Fn(&Variant) -> String| {
        let names: HashSet<_> = unnamed.iter().map(|variant| namer(variant)).collect();
        names.len() == unnamed.len() && names.is_disjoint(&taken)
    };
    // A variant that is about an environment has to bear its name, for the rules to select it.
    let workspaces_suffice = unnamed.iter().all(|it| it.named_workspace().is_some() || it.label.is_empty());
    let namer = namers.into_iter().skip(usize::from(!workspaces_suffice)).find(tells_apart).unwrap_or(&by_both);
    for (index, variant) in unnamed.into_iter().enumerate() {
        let mut name = namer(variant);
        while !taken.insert(name.clone()) {
            name = format!("{name}-{}", index + 1).trim_start_matches('-').to_owned();
        }
        variant.environment = Some(name).filter(|name| !name.is_empty());
    }
}
