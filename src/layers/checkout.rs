//! Chooses the files of the repository that a plan or apply of a layer is given. Besides the layer's inputs (the files
//! that it is known to read), these are the neighbours of its code and scripts, and the Terragrunt units that it
//! depends on. Those extra files are there in case the run needs them; a change to them does not plan the layer.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use super::{Inputs, Kind, Layer, Stack, Tree, eval::Findings, path};

/// What is needed to list the files for any layer of one commit. All of the commit's layers share one of these.
#[derive(Debug)]
pub(super) struct Checkouts {
    /// One for each layer, and then one for each other unit that a layer depends on.
    parts: Vec<Part>,
    /// The folders of all layers.
    roots: BTreeSet<String>,
}

/// The files of one layer or unit.
#[derive(Debug)]
struct Part {
    inputs: Inputs,
    /// A run is given the other files in these folders too.
    folders: Vec<String>,
    /// The stack that generates the unit's folder.
    stack: Option<Arc<Stack>>,
    /// The indexes in `parts` of the Terragrunt units that this one depends on.
    units: Vec<usize>,
}

impl Checkouts {
    /// `findings` holds what evaluating each of `layers` found, in the same order. `other_units` holds the same, by
    /// folder, for the Terragrunt units that are depended on but are no layers.
    pub fn new(
        tree: &Tree,
        layers: &[Layer],
        findings: &[Findings],
        other_units: &BTreeMap<String, Findings>,
        roots: BTreeSet<String>,
    ) -> Self {
        let mut indexes_by_dir: HashMap<&String, Vec<usize>> = HashMap::new();
        for (index, dir) in layers.iter().map(|layer| &layer.dir).chain(other_units.keys()).enumerate() {
            indexes_by_dir.entry(dir).or_default().push(index);
        }
        let part = |dir: &str, inputs: Inputs, found: &Findings| Part {
            inputs,
            stack: None,
            folders: tree
                .resolve(dir)
                .target
                .into_iter()
                .chain(found.modules.union(&found.script_folders).cloned())
                .collect(),
            units: found.units.keys().filter_map(|dir| indexes_by_dir.get(dir)).flatten().copied().collect(),
        };
        let of_layers = layers
            .iter()
            .zip(findings)
            .map(|(layer, found)| Part { stack: layer.stack.clone(), ..part(&layer.dir, layer.inputs.clone(), found) });
        let of_other_units = other_units.iter().map(|(dir, found)| {
            part(dir, found.inputs.iter().map(|(path, (entry, _))| (path.clone(), entry.clone())).collect(), found)
        });
        Self { parts: of_layers.chain(of_other_units).collect(), roots }
    }

    /// The paths that a run of the layer with this index is given.
    pub fn paths(&self, layer: usize, tree: &Tree) -> BTreeSet<String> {
        let (mut paths, mut folders) = (BTreeSet::new(), BTreeSet::new());
        let (mut pending, mut seen) = (vec![layer], BTreeSet::from([layer]));
        while let Some(part) = pending.pop().map(|place| &self.parts[place]) {
            paths.extend(part.inputs.paths().map(str::to_owned));
            paths.extend(part.stack.iter().flat_map(|stack| &stack.files).map(|file| file.to_string()));
            folders.extend(&part.folders);
            pending.extend(part.units.iter().filter(|unit| seen.insert(**unit)));
        }
        for folder in folders {
            let is_foreign =
                |file: &str| path::upwards(file).take_while(|dir| dir != folder).any(|dir| self.roots.contains(dir));
            for (file, entry) in tree.below(folder).filter(|(file, _)| !is_foreign(file)) {
                match entry.kind {
                    Kind::File | Kind::Executable => paths.extend([file.to_string()]),
                    Kind::Link(_) => {
                        let resolved = tree.resolve(file);
                        if let Some(target) = resolved.target.filter(|_| tree.file(file).is_some()) {
                            paths.extend(resolved.links.into_iter().chain([target]));
                        }
                    }
                    // A submodule is given only if it is an input.
                    Kind::Submodule => {}
                }
            }
        }
        paths
    }
}
