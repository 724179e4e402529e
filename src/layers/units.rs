//! Handles the Terragrunt units that Terrace does not plan or apply, and that are therefore no layers: those that
//! `exclude` or `skip` takes out, and those that layers only depend on.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    BackendEnv, DiscoveryError, Engine, Layer, RunSettings,
    discover::Budget,
    eval::{Evaluator, Exclusion, Findings, UnitOptions},
    module::has_unit_file,
    sources::Sources,
};
use crate::common::ids::LayerName;

/// Gives each unit the programs that it asks for, and takes the excluded units out of `layers`. Returns their names.
pub fn apply_options(
    layers: &mut Vec<Layer>,
    sources: &mut Sources<'_>,
    budget: &mut Budget,
    notes: &mut Vec<String>,
) -> Result<BTreeSet<LayerName>, DiscoveryError> {
    let (mut causes_by_name, mut causes_by_dir, no_roots) = (BTreeMap::new(), BTreeMap::new(), BTreeSet::new());
    for unit in layers.iter_mut().filter(|layer| layer.settings.engine == Some(Engine::Terragrunt)) {
        let UnitOptions { exclusion, programs, notes, steps } =
            Evaluator::new(sources, &no_roots, &unit.dir, &unit.settings).unit_options();
        sources.check()?;
        budget.spend(steps)?;
        (unit.dependencies, unit.notes) = (programs, notes);
        if let Some(Exclusion { cause, dependencies }) = exclusion {
            causes_by_dir.extend(dependencies.into_iter().map(|dir| (dir, cause.clone())));
            causes_by_name.insert(unit.name.clone(), cause);
        }
    }

    let mut excluded = BTreeSet::new();
    layers.retain(|layer| {
        let Some(cause) = causes_by_name.get(&layer.name).or(causes_by_dir.get(&layer.dir)) else { return true };
        notes.push(format!("`{}` is no layer, since {cause} takes it out", layer.name));
        excluded.insert(layer.name.clone());
        false
    });
    Ok(excluded)
}

/// Evaluates the units that layers depend on, at any depth, but that are no layers themselves. Returns what each reads,
/// by its folder. Terragrunt opens such a unit to get its outputs, so a run needs its files.
pub fn other_dependencies(
    layers: &[Layer],
    findings: &[Findings],
    roots: &BTreeSet<String>,
    sources: &mut Sources<'_>,
    budget: &mut Budget,
) -> Result<BTreeMap<String, Findings>, DiscoveryError> {
    let layer_dirs: BTreeSet<_> = layers.iter().map(|layer| &layer.dir).collect();
    let mut others = BTreeMap::new();
    for (layer, found) in layers.iter().zip(findings) {
        let mut pending: Vec<_> = found.units.keys().cloned().collect();
        while let Some(dir) = pending.pop() {
            if !has_unit_file(sources.tree, &dir) || layer_dirs.contains(&dir) || others.contains_key(&dir) {
                continue;
            }
            let settings = RunSettings {
                engine: Some(Engine::Terragrunt),
                env: layer.settings.env.clone(),
                ..RunSettings::default()
            };
            let other = Evaluator::new(sources, roots, &dir, &settings).layer(&[], BackendEnv::default());
            sources.check()?;
            budget.spend(other.steps)?;
            pending.extend(other.units.keys().cloned());
            others.insert(dir, other);
        }
    }
    Ok(others)
}
