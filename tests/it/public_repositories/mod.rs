//! Measures discovery against the layers that public repositories declare to Atlantis, Digger or Terrateam.
//! `declared.json` has those layers, and docs/measurements.md the method and the results.

use std::{collections::BTreeSet, env, path::Path};

use serde::Deserialize;
use terrace::{
    common::ids::Oid,
    git::Repository,
    layers::{Catalog, Config, Layer, ServerRules, Tree, path},
};

#[derive(Deserialize)]
struct Declared {
    repo: String,
    commit: String,
    projects: Vec<Project>,
}

#[derive(Deserialize)]
struct Project {
    dir: String,
    workspace: Option<String>,
    /// A `cloud` block names the workspace, so a layer may leave it out.
    #[serde(default)]
    workspace_in_code: bool,
    #[serde(default)]
    var_files: Vec<String>,
    #[serde(default)]
    backend_config: Vec<String>,
}

impl Project {
    fn is(&self, layer: &Layer) -> bool {
        let settings = &layer.settings;
        layer.dir == self.dir
            && (settings.workspace == self.workspace || (self.workspace_in_code && settings.workspace.is_none()))
            && (&settings.var_files, &settings.backend_config) == (&self.var_files, &self.backend_config)
    }

    fn files(&self) -> impl Iterator<Item = String> {
        let files = self.var_files.iter().chain(&self.backend_config).filter(|item| !item.contains('='));
        files.filter_map(|file| path::join(&self.dir, file))
    }
}

/// Each figure is how many, and of how many.
#[derive(Debug, Default)]
struct Figures {
    exactly_right: [usize; 2],
    folders_found: [usize; 2],
    files_that_plan_nothing: [usize; 2],
    layers_with_a_problem: [usize; 2],
}

fn count(figure: &mut [usize; 2], holds: bool) {
    *figure = [figure[0] + usize::from(holds), figure[1] + 1];
}

impl Figures {
    fn add(&mut self, declared: &Declared, tree: &Tree, catalog: &Catalog) {
        let layers = catalog.layers();
        for project in &declared.projects {
            let is_found = layers.iter().any(|layer| project.is(layer));
            count(&mut self.exactly_right, is_found);
            if !is_found {
                println!(
                    "  missed in {}: {} {:?} {:?}",
                    declared.repo, project.dir, project.workspace, project.var_files
                );
            }
        }
        let folders = BTreeSet::from_iter(declared.projects.iter().map(|project| &project.dir));
        for dir in &folders {
            count(&mut self.folders_found, layers.iter().any(|layer| layer.dir == **dir));
        }
        // A few declarations name files that the repository does not have.
        let files = declared.projects.iter().flat_map(Project::files).filter(|file| tree.get(file).is_some());
        for file in BTreeSet::from_iter(files) {
            count(&mut self.files_that_plan_nothing, !layers.iter().any(|layer| layer.inputs.contains(&file)));
        }
        for layer in layers.iter().filter(|layer| folders.contains(&layer.dir)) {
            count(&mut self.layers_with_a_problem, !layer.faults.is_empty() || !layer.problems.is_empty());
        }
    }
}

#[tokio::test]
#[ignore = "needs clones of the repositories, each at $PUBLIC_REPOSITORIES/<owner>+<name>"]
async fn the_declared_layers_of_public_repositories_are_found() {
    let clones = env::var("PUBLIC_REPOSITORIES").unwrap();
    let all: Vec<Declared> = serde_json::from_str(include_str!("declared.json")).unwrap();
    let mut results = [("as they are", Figures::default()), ("without the other tool's file", Figures::default())];
    for (index, (title, figures)) in results.iter_mut().enumerate() {
        println!("{title}");
        for declared in &all {
            let git = Repository::open_bare(Path::new(&clones).join(declared.repo.replace('/', "+")).join(".git"));
            let commit = Oid::new(&declared.commit);
            let tool_files = if index == 0 { git.tool_files(&commit).await.unwrap() } else { Vec::new() };
            let config = Config::default().with_tool_files(tool_files);
            let catalog = git.catalog(&commit, &config, &ServerRules::default()).await.unwrap().unwrap();
            figures.add(declared, &git.tree(&commit).await.unwrap(), &catalog);
        }
        println!("{figures:?}");
    }

    let [right, of] = results[0].1.exactly_right;
    assert!(right * 100 >= of * 97, "{right} of {of} declared layers are exactly right");
}
