//! Holds what the files of other tools declare for one commit, and gives each layer the inputs and the order of its
//! project.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use super::tools::{self, ExtraInputs, Project, Told};
use crate::layers::{
    Config, DiscoveryError, Tree,
    eval::Findings,
    layer::Origin,
    module::has_unit_file,
    order::{self, Edges},
    path,
    roots::Root,
};

#[derive(Default)]
pub struct Declared {
    /// Each project, with the path of the file that it is in.
    projects: Vec<(&'static str, Project)>,
    /// Indexes into `projects`. All projects of one folder are from one file.
    by_dir: HashMap<String, Vec<usize>>,
    extra_inputs: ExtraInputs,
}

impl Declared {
    /// Reads the files that `config` holds. The folders that they name become roots, whatever is in them.
    pub fn new(config: &Config, tree: &Tree, roots: &mut BTreeMap<String, Root>, notes: &mut Vec<String>) -> Self {
        let mut declared = Self::default();
        for file in &config.tool_files {
            let declarations = match file.declarations(tree) {
                Ok(declarations) => declarations,
                Err(why) => {
                    notes.push(format!("`{}` cannot be understood, so layers are found without it: {why}", file.path));
                    continue;
                }
            };
            for dir in declarations.left_out.iter().filter(|dir| !declared.by_dir.contains_key(*dir)) {
                if !config.declares(dir) && roots.remove(dir).is_some() {
                    notes.push(format!("`{dir}` is skipped as `{}` never plans it; list it under `layers` in .terrace.yml if it is deployed", file.path));
                }
            }
            let first = declared.projects.len();
            for mut project in declarations.projects {
                project.after.iter_mut().for_each(|index| *index += first);
                let own = declared.by_dir.entry(project.dir.clone()).or_default();
                own.extend(own.first().is_none_or(|index| *index >= first).then_some(declared.projects.len()));
                if !project.is_from_glob && !config.ignores(&project.dir) {
                    add_root(&project.dir, tree, roots);
                }
                declared.projects.push((file.path, project));
            }
        }
        declared
    }

    /// The projects of a folder, each with what it says about its layer.
    pub(super) fn told(&self, dir: &str, is_unit: bool) -> Vec<(&Project, Told)> {
        let told = |index: &usize| {
            let (file, project) = &self.projects[*index];
            let mut told = tools::told(project, is_unit);
            told.variant.project = Some(*index);
            told.variant.add_evidence(file);
            (project, told)
        };
        self.by_dir.get(dir).into_iter().flatten().map(told).collect()
    }

    pub fn order_of(&self, project: usize) -> Option<i64> {
        self.projects[project].1.order
    }

    /// Adds the files for which the other tool plans a project to the findings of its layer.
    pub fn add_inputs(&mut self, project: usize, tree: &Tree, found: &mut Findings) {
        let (file, project) = &self.projects[project];
        let why = Some(Arc::new(Origin { step: (*file).to_owned(), next: None }));
        for input in self.extra_inputs.of(&project.inputs, tree) {
            if let Some(entry) = tree.get(&input) {
                found.inputs.entry(input).or_insert_with(|| (entry.clone(), why.clone()));
            }
        }
        if self.extra_inputs.is_over_limit() {
            found
                .notes
                .insert(format!("`{file}` has too many globs to follow; name further files in an `inputs` rule"));
        }
    }

    /// Adds to `edges` the layers that each layer follows by its project. `projects` has each layer's, if any.
    pub fn add_order(&self, projects: &[Option<usize>], edges: &mut Edges) -> Result<(), DiscoveryError> {
        let projects = || projects.iter().enumerate().filter_map(|(layer, project)| Some((layer, (*project)?)));
        let mut layers_of = HashMap::<_, Vec<_>>::new();
        projects().for_each(|(layer, project)| layers_of.entry(project).or_default().push(layer));
        let mut count = 0;
        for (layer, project) in projects() {
            let earlier = self.projects[project].1.after.iter().filter_map(|other| layers_of.get(other)).flatten();
            edges[layer].extend(earlier.filter(|other| **other != layer));
            count += edges[layer].len();
            order::check_size(count)?;
        }
        Ok(())
    }
}

fn add_root(dir: &str, tree: &Tree, roots: &mut BTreeMap<String, Root>) {
    let is_unit = has_unit_file(tree, dir);
    // A Terragrunt file above units is what they include, and the project runs all of them.
    let prefix = path::child(dir, "");
    let has_roots_below = roots.range(prefix.clone()..).next().is_some_and(|(root, _)| root.starts_with(&prefix));
    if !(is_unit && has_roots_below) {
        roots.entry(dir.to_owned()).or_insert(if is_unit { Root::TerragruntUnit } else { Root::Module });
    }
}
