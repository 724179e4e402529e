//! Relates the layers (root modules, each with one state) of a commit to each other: which would share a state, which
//! read another's outputs, and which an `after` rule puts in order. A layer is identified by its index in a list that
//! is sorted by name. `Edges` lists for each layer those that apply before it, and `Budget` limits the work.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::{
    DiscoveryError, Fault, Layer, Rule, ServerRules,
    discover::Budget,
    eval::Findings,
    order::{self, Edges},
    state::StateIndex,
};

/// Gives a fault, which blocks applies, to the layers that would share a state. Layers that have one backend address on
/// different servers do not share one, and get distinct state keys (the ids of their stored records).
pub fn find_shared_states(layers: &mut [Layer], server: &ServerRules) {
    let mut by_address: HashMap<_, Vec<usize>> = HashMap::new();
    for (index, layer) in layers.iter().enumerate() {
        let Some(address) = &layer.address else { continue };
        // Even an unknown address is the same for two layers that run the same code in the same way.
        let settings = &layer.settings;
        let invocation = (!address.is_complete()).then(|| {
            let rules = (&settings.backend_config, &settings.workspace, &settings.env, &settings.before_init);
            (&layer.dir, rules, server.backend_env(layer))
        });
        by_address.entry((address.digest(), invocation)).or_default().push(index);
    }

    let (mut groups, mut by_location) = (Vec::new(), HashMap::<_, Vec<usize>>::new());
    for group in Vec::from_iter(by_address.into_values()) {
        let locations = group.iter().map(|index| layers[*index].address.as_ref()?.location.clone());
        let Some(locations) = locations.collect::<Option<Vec<_>>>() else {
            groups.push(group);
            continue;
        };
        let are_several_states = locations.iter().any(|location| *location != locations[0]);
        for (index, location) in group.into_iter().zip(locations) {
            let layer = &mut layers[index];
            // Locks, history and backups are stored under the state key, so the key changes only where two would
            // collide.
            if are_several_states && layer.address.as_ref().is_some_and(|address| address.is_complete()) {
                layer.state = location.qualify(&layer.state);
            }
            by_location.entry(location).or_default().push(index);
        }
    }

    for mut group in groups.into_iter().chain(by_location.into_values()).filter(|group| group.len() > 1) {
        group.sort_unstable();
        for &index in &group {
            let others = group.iter().filter(|other| **other != index).take(10);
            let with = others.map(|other| layers[*other].name.clone()).collect();
            layers[index].faults.push(Fault::SharedState { with });
        }
    }
}

/// Sets each layer's `reads`, and returns for each the layers that its code makes it follow. `findings` holds what
/// evaluating each layer found. `other_units` are the Terragrunt units that layers depend on, but that are no layers.
pub fn link(
    layers: &mut [Layer],
    findings: &[Findings],
    other_units: &BTreeMap<String, Findings>,
    budget: &mut Budget,
) -> Result<Edges, DiscoveryError> {
    let states = StateIndex::new(layers, findings.iter().map(|found| found.address.as_ref()));
    let mut by_dir: HashMap<&str, Vec<usize>> = HashMap::new();
    layers.iter().enumerate().for_each(|(index, layer)| by_dir.entry(&layer.dir).or_default().push(index));

    let mut links = Vec::new();
    for (layer, found) in layers.iter().zip(findings) {
        let (mut reads, mut units, mut notes) = (BTreeSet::new(), Vec::new(), BTreeSet::new());
        let mut unmatched_reads = Vec::new();
        for read in &found.reads {
            let mut steps = 1;
            let owner = states.find(&read.address, layer, &mut steps);
            reads.extend(owner);
            if owner.is_none() {
                unmatched_reads.extend(read.address.complete_key());
                notes
                    .insert(format!("{} matches no single layer of this repository, so it gives no order", read.block));
            }
            budget.spend(steps)?;
        }
        for (dir, reads_outputs) in &found.units {
            match by_dir.get(dir.as_str()) {
                Some(indexes) => reads.extend(indexes.iter().filter(|_| *reads_outputs)),
                None => drop(notes.insert(format!("it depends on `{dir}`, which is not a layer"))),
            }
        }
        // The order holds across a unit that is no layer.
        let (mut pending, mut seen) = (Vec::from_iter(found.units.keys()), BTreeSet::new());
        while let Some(dir) = pending.pop() {
            budget.spend(1)?;
            if seen.insert(dir) {
                units.extend(by_dir.get(dir.as_str()).into_iter().flatten().copied());
                pending.extend(other_units.get(dir).into_iter().flat_map(|unit| unit.units.keys()));
            }
        }
        links.push((reads, unmatched_reads, units, notes));
    }

    let mut follows = Vec::new();
    for (index, (mut reads, unmatched_reads, units, notes)) in links.into_iter().enumerate() {
        reads.remove(&index);
        layers[index].reads = reads.iter().map(|other| layers[*other].name.clone()).collect();
        let sensitive_reads = reads.iter().flat_map(|other| &findings[*other].sensitive_outputs);
        layers[index].sensitive_reads = sensitive_reads.cloned().collect();
        budget.spend(layers[index].sensitive_reads.len())?;
        layers[index].unmatched_reads = unmatched_reads;
        layers[index].notes.extend(notes.into_iter().take(50));
        reads.extend(units.iter().filter(|unit| **unit != index));
        follows.push(Vec::from_iter(reads));
    }
    Ok(follows)
}

/// The edges of each layer's `after` rule.
pub fn follow_rules(layers: &[Layer], rules: &[Option<&Rule>], budget: &mut Budget) -> Result<Edges, DiscoveryError> {
    let mut selected: HashMap<String, Vec<usize>> = HashMap::new();
    let (mut edges, mut count) = (vec![Vec::new(); layers.len()], 0);
    for (index, rule) in rules.iter().enumerate() {
        for selector in rule.and_then(|rule| rule.after.as_deref()).unwrap_or_default() {
            if !selected.contains_key(&selector.to_string()) {
                budget.spend(layers.len())?;
            }
            let matching = || (0..layers.len()).filter(|other| selector.matches(&layers[*other])).collect();
            let others = selected.entry(selector.to_string()).or_insert_with(matching);
            edges[index].extend(others.iter().filter(|other| **other != index));
            count += others.len();
            order::check_size(count)?;
        }
    }
    Ok(edges)
}
