//! Finds the layers of one commit. A layer is what Terrace plans and applies: a root module or Terragrunt unit with one
//! state, so one folder may hold a layer for each environment. Discovery finds the root modules, names their layers,
//! applies the rules of .terrace.yml and the server, evaluates which files and states each layer reads, and puts the
//! layers in order. The result is a `Catalog`.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    io,
    sync::Arc,
};

use super::{
    Catalog, Config, Engine, Fault, Layer, Problem, ServerRules, Tree, Unread,
    checkout::Checkouts,
    environments,
    eval::{Evaluator, Findings},
    evidence::{Declared, Finder, Surroundings},
    lints,
    module::has_unit_file,
    nearest, order, path, relations,
    roots::{self, Root},
    ruling::{self, Ruling},
    sources::{Detail, Sources},
    stacks::Stacks,
    units,
};
use crate::common::ids::{LayerName, Oid};

const MAX_LAYERS: usize = 20_000;
const MAX_INPUTS: usize = 2_000_000;
const MAX_STEPS: usize = 100_000_000;
const MAX_SETTINGS_BYTES: usize = 32 << 20;
/// A pattern of an `inputs` rule may have to be compiled for each layer.
const GLOB_STEPS: usize = 500;

#[derive(Debug, thiserror::Error)]
pub enum DiscoveryError {
    #[error("cannot read `{path}`: {error}")]
    Read { path: String, error: io::Error },
    #[error("the layers follow each other in a cycle: `{}`; change the `after` rule in .terrace.yml that closes it", .0.join("` after `"))]
    Cycle(Vec<LayerName>),
    #[error("two layers are named `{0}`; give one another `name` under `layers` in .terrace.yml")]
    SameName(LayerName),
    #[error("the repository is over the limit of {0}; split it, or `ignore` part of it in .terrace.yml")]
    TooLarge(&'static str),
}

/// Limits the work of one discovery. It counts steps and not time, so that every worker comes to the same result.
#[derive(Default)]
pub(super) struct Budget {
    steps: usize,
    settings_bytes: usize,
}

impl Budget {
    pub fn copy_settings(&mut self, bytes: usize) -> Result<(), DiscoveryError> {
        self.settings_bytes += bytes;
        match self.settings_bytes > MAX_SETTINGS_BYTES {
            true => Err(DiscoveryError::TooLarge("32 MB of rules, counted once for each layer that they match")),
            false => Ok(()),
        }
    }

    pub fn spend(&mut self, steps: usize) -> Result<(), DiscoveryError> {
        self.steps += steps;
        if self.steps > MAX_STEPS { Err(DiscoveryError::TooLarge("work that finding layers may take")) } else { Ok(()) }
    }
}

/// Finds the layers of a tree. `read` gives a blob's content, and may stop after the first `MAX_FILE_BYTES + 1` bytes.
pub fn discover(
    tree: &Tree,
    config: &Config,
    server: &ServerRules,
    read: &mut dyn FnMut(&Oid) -> io::Result<Vec<u8>>,
) -> Result<Catalog, DiscoveryError> {
    let (mut budget, mut notes) = (Budget::default(), Vec::new());
    let (stacks, generated_tree) = Stacks::generate(tree, read, &mut budget, &mut notes)?;
    let mut sources = Sources::new(&generated_tree, read, Detail::Pruned);
    sources.values = stacks.values.clone();
    let mut roots = roots::find(&mut sources, config, &mut budget, &mut notes)?;
    stacks.replace_sources(&mut roots, |dir| config.ignores(dir));
    let mut declared = Declared::new(config, &generated_tree, &mut roots, &mut notes);

    // Make the layers that .terrace.yml lists, and for each other root those that the evidence shows.
    let ruling = Ruling::new(config, server);
    let mut layers = listed_layers(&generated_tree, config, &roots, &mut notes);
    layers.iter().try_for_each(|layer| ruling.spend_on(layer, &mut budget))?;
    let listed: BTreeSet<_> = layers.iter().map(|layer| layer.dir.clone()).collect();
    let folders: BTreeSet<_> = roots.keys().chain(&listed).cloned().collect();
    let surroundings = Surroundings::new(tree, config, folders.iter().map(String::as_str));
    let mut finder = Finder::new(&roots, &surroundings, (&ruling, &declared), &mut sources, &mut notes);
    let (fitting_files, mut variants) = (finder.fitting_files(), HashMap::new());
    for (dir, root) in roots.iter().filter(|(dir, _)| !listed.contains(*dir)) {
        for variant in finder.variants(dir, &mut budget)? {
            let mut layer = variant.to_layer(dir, *root == Root::TerragruntUnit);
            layer.order = variant.project.and_then(|project| declared.order_of(project)).or(layer.order);
            ruling.spend_on(&layer, &mut budget)?;
            variants.insert(layer.name.clone(), variant);
            layers.push(layer);
        }
        if layers.len() > MAX_LAYERS {
            return Err(DiscoveryError::TooLarge("20,000 layers"));
        }
    }
    layers.sort_by(|a, b| a.name.cmp(&b.name));
    if let Some(pair) = layers.windows(2).find(|pair| pair[0].name == pair[1].name) {
        return Err(DiscoveryError::SameName(pair[0].name.clone()));
    }
    let found_in: HashMap<_, _> = listed.iter().map(|dir| (dir.as_str(), environments::find(tree, dir))).collect();
    let mut layers_in = HashMap::<_, usize>::new();
    layers.iter().for_each(|layer| *layers_in.entry(layer.dir.clone()).or_default() += 1);

    // Apply the rules, and keep each layer's `after` and `inputs` rules for the steps below.
    let mut rules_by_layer = HashMap::new();
    for layer in &mut layers {
        let matching = ruling.matching(layer);
        stacks.assign(layer);
        ruling::apply(layer, &matching);
        if !layer.rules.routine.is_empty() && ruling.forbids_routine(layer) {
            layer.rules.routine.clear();
            layer.notes.push("the server's rules ask for an approval, so the rule `routine` has no effect".into());
        }
        layer.rules.pools = ruling.server.pools_of(layer);
        let after_rule = matching.iter().copied().rfind(|rule| rule.after.is_some());
        let inputs_rule = matching.iter().copied().rfind(|rule| rule.has_inputs());
        rules_by_layer.insert(layer.name.clone(), (after_rule, inputs_rule));
    }
    // Take out the Terragrunt units that `exclude` or `skip` excludes.
    let excluded = units::apply_options(&mut layers, &mut sources, &mut budget, &mut notes)?;

    // Evaluate each layer's code, to find the files and states that it reads.
    let (mut findings, mut after, mut projects, mut inputs) = (Vec::new(), Vec::new(), Vec::new(), 0);
    for layer in &mut layers {
        layer.own_var_file = own_var_file(layer).filter(|_| layers_in[&layer.dir] > 1);
        let (after_rule, inputs_rule) = rules_by_layer.remove(&layer.name).unwrap_or_default();
        let globs = inputs_rule.and_then(|rule| rule.inputs_of(layer)).unwrap_or_default();
        budget.spend(globs.len() * GLOB_STEPS)?;
        let variant = variants.remove(&layer.name).unwrap_or_default();
        after.push(after_rule);
        // An `after` rule outranks the order that another tool is told.
        projects.push(variant.project.filter(|_| after_rule.is_none()));

        let mut found = Evaluator::new(&mut sources, &folders, &layer.dir, &layer.settings)
            .layer(&globs, server.backend_env(layer));
        sources.check()?;
        budget.spend(found.steps)?;
        stacks.trace_back(&layer.dir, &mut found, tree);
        variant.project.into_iter().for_each(|project| declared.add_inputs(project, tree, &mut found));
        let is_workspace_known = variant.workspace.is_some() || layer.settings.workspace.is_some();
        if found.uses_workspace && !is_workspace_known && !found.address.as_ref().is_some_and(|it| it.is_hosted()) {
            found.problems.insert(Problem::UnknownWorkspace);
        }
        inputs += found.inputs.len();
        if inputs > MAX_INPUTS {
            return Err(DiscoveryError::TooLarge("two million inputs, counted over all layers"));
        }
        record(layer, &mut found);
        if let Some(found) = found_in.get(layer.dir.as_str()).filter(|_| layer.settings.var_files.is_empty()) {
            layer.notes.extend(lints::unread_var_file(layer, found));
        }
        findings.push(found);
    }

    // Relate the layers to each other, and order them by what they read and by their `after` rules.
    let mut other_units = units::other_dependencies(&layers, &findings, &folders, &mut sources, &mut budget)?;
    other_units.iter_mut().for_each(|(dir, found)| stacks.trace_back(dir, found, tree));
    relations::find_shared_states(&mut layers, server);
    let mut reads = relations::link(&mut layers, &findings, &other_units, &mut budget)?;
    declared.add_order(&projects, &mut reads)?;
    let after = relations::follow_rules(&layers, &after, &mut budget)?;
    let sequence = order::arrange(&mut layers, reads, after)?;
    let unread = Unread::find(tree, &layers, &surroundings, fitting_files);
    notes.extend(lints::of_repository(tree, config, &layers, &unread));

    let checkouts = Arc::new(Checkouts::new(tree, &layers, &findings, &other_units, folders));
    let mut layers: Vec<_> = layers.into_iter().map(Some).collect();
    let in_order = sequence
        .into_iter()
        .filter_map(|index| Some(Layer { checkout: Some((checkouts.clone(), index)), ..layers[index].take()? }));
    Ok(Catalog::new(in_order.collect(), notes).with_leftovers(excluded, unread))
}

/// One layer for each entry under `layers` in .terrace.yml.
fn listed_layers(tree: &Tree, config: &Config, roots: &BTreeMap<String, Root>, notes: &mut Vec<String>) -> Vec<Layer> {
    let mut layers = Vec::new();
    for (index, entry) in config.layers.iter().map(|entry| &entry.value).enumerate() {
        let dir = entry.dir.0.0.as_str();
        if !roots.contains_key(dir) && !tree.resolve(dir).target.is_some_and(|real| tree.is_folder(&real)) {
            let hint = nearest(dir, roots.keys().map(String::as_str).take(MAX_LAYERS / (index + 1)));
            let hint = hint.map(|meant| format!("; did you mean `{meant}`?")).unwrap_or_default();
            notes.push(format!(".terrace.yml lists a layer in `{dir}`, but there is no such folder{hint}"));
            continue;
        }
        let is_unit = roots.get(dir).map_or_else(|| has_unit_file(tree, dir), |root| *root == Root::TerragruntUnit);
        let environment = entry.environment.as_ref().map(|name| name.0.0.as_str());
        let mut layer = Layer::new(entry.name().into(), dir, environment.or(environments::from_path(dir)));
        layer.order = environments::order(dir);
        layer.settings.engine = is_unit.then_some(Engine::Terragrunt);
        layer.evidence = vec![Config::PATH.to_owned()];
        entry.apply_to(&mut layer);
        if let Some(name) = layer.environment.as_ref().filter(|_| layer.settings.backend_config.is_empty() && !is_unit)
        {
            layer.settings.backend_config.extend(environments::backend_config(tree, dir, name));
        }
        layers.push(layer);
    }
    layers
}

/// The var file that sets a layer apart: the one that is named after the environment, or else the last.
fn own_var_file(layer: &Layer) -> Option<String> {
    let files = &layer.settings.var_files;
    let named = layer.environment.as_ref().and_then(|name| {
        let exactly = files.iter().rfind(|file| file.split(['/', '.', '-', '_']).any(|word| word == name));
        exactly.or_else(|| files.iter().rfind(|file| file.contains(name)))
    });
    path::join(&layer.dir, named.or(files.last())?)
}

/// Moves the findings that do not concern other layers into the layer.
fn record(layer: &mut Layer, found: &mut Findings) {
    let inputs = std::mem::take(&mut found.inputs);
    layer.origins = inputs.iter().filter_map(|(path, (_, why))| Some((path.clone(), why.clone()?))).collect();
    layer.inputs = inputs.into_iter().map(|(path, (entry, _))| (path, entry)).collect();
    layer.modules = Vec::from_iter(found.modules.iter().cloned());
    layer.dependencies.extend(std::mem::take(&mut found.dependencies));
    layer.faults = std::mem::take(&mut found.faults);
    layer.notes.extend(std::mem::take(&mut found.notes));
    found.problems.extend(std::mem::take(&mut layer.problems));
    layer.problems = Vec::from_iter(std::mem::take(&mut found.problems));
    layer.notes.extend(lints::of_layer(layer));
    match found.address.as_ref().filter(|address| !address.is_local()) {
        Some(address) => {
            (layer.state, layer.partial_address) = (address.state_key(layer), address.partial(layer));
            layer.address = Some(address.clone());
            let is_explained = |it: &Problem| matches!(it, Problem::IncompleteBackend(_) | Problem::UnknownWorkspace);
            layer
                .notes
                .extend(address.advice().filter(|_| !layer.problems.iter().any(is_explained)).map(str::to_owned));
        }
        None => layer.faults.push(Fault::LocalState),
    }
}
