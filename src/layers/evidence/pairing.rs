//! Puts together the var files, backend files and workspaces of one root module that are about the same environment,
//! going by their names. `files.rs` has found the files that fit the root.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use super::{
    BY_CODE, BY_CONTENT,
    files::{Candidate, Place, RootFiles},
    label::{self, Label},
    root_module::{Keys, RootModule},
    variant::{DEFAULT_WORKSPACE, Variant},
};
use crate::layers::{Problem, path};

/// Each name is compared with every other, so a root with more files than this is left to the conventions.
pub const MAX_FILES: usize = 300;

pub struct Pairing<'a> {
    root: &'a RootModule,
    /// From the farthest to the nearest, which is the order in which the engine is to read them.
    var_files: Vec<Candidate>,
    backend_files: Vec<Candidate>,
    /// The workspaces that the code names.
    workspaces: Vec<(String, Label)>,
    /// What the var files set that the engine reads unasked.
    automatic: Keys,
    /// The variables that have no default, and no value from those files or from the conventions' files.
    unset: Keys,
}

impl<'a> Pairing<'a> {
    /// `conventional` are the variants that the conventions give, and `given` the variables that their files set.
    pub fn new(
        root: &'a RootModule,
        files: RootFiles,
        workspaces: Vec<String>,
        (automatic, given): (Keys, Keys),
        conventional: &[Variant],
    ) -> Self {
        let RootFiles { mut var_files, mut backend_files } = files;
        let known = conventional.iter().flat_map(|variant| &variant.var_files);
        let known: HashSet<_> = known.filter_map(|file| path::join(root.dir(), file)).collect();
        var_files.retain(|file| !known.contains(&file.path));
        if var_files.len() + backend_files.len() + conventional.len() > MAX_FILES {
            (var_files, backend_files) = Default::default();
        }
        let unset = &(&root.required_variables() - &automatic) - &given;
        let mut var_files = wanted(var_files, root, &unset, !known.is_empty());
        var_files.sort_by_key(|file| (file.place, !label::is_common(&file.path), file.label.words().len()));
        for files in [&mut var_files, &mut backend_files] {
            label::strip_shared_words(files.iter_mut().map(|file| &mut file.label));
        }
        let mut workspaces: Vec<_> = workspaces.into_iter().map(|name| (name.clone(), Label::of(&name))).collect();
        label::strip_shared_words(workspaces.iter_mut().map(|(_, label)| label));
        Self { root, var_files, backend_files, workspaces, automatic, unset }
    }

    /// Whether the code names the root's workspaces.
    pub fn knows_workspaces(&self) -> bool {
        !self.workspaces.is_empty()
    }

    /// One variant for each environment that the files or the code show. Several may still have the same state.
    pub fn variants(&self, conventional: &[Variant]) -> Vec<Variant> {
        // A backend file such as `env/prod-state.tfvars` only looks like an environment.
        let is_backend = |file: &String| self.backend_files.iter().any(|it| self.relative(it) == *file);
        let by_convention = conventional.iter().filter(|it| it.environment.is_some());
        let mut variants: Vec<_> = by_convention.filter(|it| !it.var_files.iter().any(is_backend)).cloned().collect();
        label::strip_shared_words(variants.iter_mut().map(|variant| &mut variant.label));
        for variant in &mut variants {
            let mut files = self.var_files_for(&variant.label);
            files.retain(|file| !file.keys.is_disjoint(&self.unset));
            self.add_var_files(variant, &files);
        }
        let plain = conventional.iter().find(|it| it.environment.is_none()).cloned().unwrap_or_default();
        for label in self.environments(&variants) {
            variants.extend(self.with_var_files(&Variant { label, ..plain.clone() }));
        }

        let is_lone = variants.len() == 1;
        variants.iter_mut().for_each(|variant| self.add_state(variant, is_lone));
        for state in self.states_without_var_files(&variants, &plain) {
            variants.extend(self.with_var_files(&state));
        }
        if variants.is_empty() {
            variants = self.with_var_files(&plain);
            variants.iter_mut().for_each(|variant| self.add_state(variant, false));
        }
        // Where the other environments have states of their own, a file without one is for something else.
        let has_state = |variant: &Variant| variant.workspace.is_some() || !variant.backend_config.is_empty();
        if (self.knows_workspaces() || !self.root.lacking.is_empty()) && variants.iter().any(has_state) {
            variants.retain(|variant| variant.environment.is_some() || has_state(variant));
        }
        let mut variants = self.with_parts_joined(variants);
        if let [lone] = &mut variants[..] {
            self.doubt(lone, &plain);
        }
        variants
    }

    /// The labels of the environments that var files show, besides those of `known`. A file is no environment if it
    /// only adds to more specific ones, as `prod.tfvars` does to `prod-eu.tfvars`, unless it has a state to itself.
    fn environments(&self, known: &[Variant]) -> Vec<Label> {
        let has_nearer = !known.is_empty() || self.labelled_var_files().any(|file| file.place > Place::Shared);
        let telling = self.labelled_var_files().filter(|file| file.place > Place::Shared || !has_nearer);
        let labels: BTreeMap<_, _> = telling.map(|file| (file.label.words(), &file.label)).collect();
        let is_environment = |label: &&Label| {
            let others = labels.values().copied().chain(known.iter().map(|variant| &variant.label));
            let is_general = others.chain(self.states()).any(|it| label.is_part_of(it) && !it.is_part_of(label));
            let is_known = known.iter().any(|variant| variant.label.words() == label.words());
            !is_known && (self.has_state(label) || !is_general)
        };
        labels.values().copied().filter(is_environment).cloned().collect()
    }

    fn labelled_var_files(&self) -> impl Iterator<Item = &Candidate> {
        self.var_files.iter().filter(|file| !file.label.is_empty())
    }

    /// The var files that hold for an environment. One that has a state to itself holds for no more specific one.
    fn var_files_for(&self, label: &Label) -> Vec<&Candidate> {
        let general = self.var_files.iter().filter(|file| file.label.is_part_of(label));
        general.filter(|file| label.is_part_of(&file.label) || !self.has_state(&file.label)).collect()
    }

    /// The labels of the backend files and workspaces.
    fn states(&self) -> impl Iterator<Item = &Label> {
        self.backend_files.iter().map(|file| &file.label).chain(self.workspaces.iter().map(|(_, label)| label))
    }

    fn has_state(&self, label: &Label) -> bool {
        !label.is_empty() && self.states().any(|state| state.words() == label.words())
    }

    /// The variant with its var files, or one variant for each of the files that compete for its place.
    fn with_var_files(&self, variant: &Variant) -> Vec<Variant> {
        let files = self.var_files_for(&variant.label);
        let competes = |file: &Candidate| files.iter().any(|other| are_alternatives(file, other));
        let (competing, agreed): (Vec<&Candidate>, Vec<_>) = files.iter().partition(|file| competes(file));
        let choices = if competing.is_empty() { vec![None] } else { competing.into_iter().map(Some).collect() };
        let with = |choice: Option<&Candidate>| {
            let mut variant = variant.clone();
            self.add_var_files(&mut variant, &[&agreed[..], choice.as_slice()].concat());
            variant
        };
        choices.into_iter().map(with).collect()
    }

    /// The files go before those that the conventions have given the variant, which outrank them.
    fn add_var_files(&self, variant: &mut Variant, files: &[&Candidate]) {
        for file in files.iter().rev() {
            variant.var_files.insert(0, self.relative(file));
            variant.add_evidence(BY_CONTENT);
        }
    }

    /// Gives a variant the backend files and the workspace that it lacks.
    pub fn add_state(&self, variant: &mut Variant, is_lone: bool) {
        self.add_backend_files(variant, is_lone);
        let workspace = variant.label.best_match(&self.workspaces, |(_, label)| label);
        if let Some((name, _)) = workspace.filter(|_| variant.workspace.is_none()) {
            select(variant, name);
        }
    }

    /// Completes a variant's backend with the file that is named like it, and with those for all environments. A lone
    /// variant and a lone file go together whatever their names, unless those contradict each other.
    fn add_backend_files(&self, variant: &mut Variant, is_lone: bool) {
        let labelled: Vec<_> = self.backend_files.iter().filter(|file| !file.label.is_empty()).collect();
        let nearest = labelled.iter().map(|file| file.place).max();
        let labelled: Vec<_> = labelled.into_iter().filter(|file| Some(file.place) == nearest).collect();
        let only =
            labelled.first().filter(|file| is_lone && labelled.len() == 1 && !file.label.contradicts(&variant.label));
        let own = variant.label.best_match(&labelled, |file| &file.label).or(only).copied();
        self.complete_backend(variant, own);
    }

    fn complete_backend(&self, variant: &mut Variant, own: Option<&Candidate>) {
        let given = Vec::from_iter(variant.backend_files().map(|file| path::join(self.root.dir(), file)));
        let mut files = Vec::from_iter(self.backend_files.iter().filter(|it| given.contains(&Some(it.path.clone()))));
        if files.len() < given.len() {
            // What the variant's own file sets is not known.
            return;
        }
        let already = files.len();
        files.extend(own.filter(|_| variant.state_settings().is_empty()));
        let set_inline = |key: &str| variant.backend_config.iter().any(|it| it.split('=').next() == Some(key));
        for key in &self.root.open {
            if !set_inline(key) && !files.iter().any(|file| file.keys.contains(*key)) {
                let general = self.backend_files.iter().filter(|it| self.is_general(it) && it.keys.contains(*key));
                files.extend(label::only_least(general.map(|file| (std::cmp::Reverse(file.place), file))));
            }
        }
        for file in files.into_iter().skip(already) {
            variant.backend_config.insert(0, self.relative(file));
            variant.add_evidence(BY_CONTENT);
        }
    }

    /// Whether a backend file is for all environments. One that sets what the environments' own files set is for a
    /// further state, whatever its name.
    fn is_general(&self, file: &Candidate) -> bool {
        let sets_the_same =
            |other: &Candidate| self.root.open.iter().all(|key| other.keys.contains(*key) == file.keys.contains(*key));
        file.label.is_empty()
            && !self.backend_files.iter().any(|it| !it.label.is_empty() && it.place == file.place && sets_the_same(it))
    }

    /// A variant, so far without var files, for each workspace and backend file that none of `variants` has.
    fn states_without_var_files(&self, variants: &[Variant], plain: &Variant) -> Vec<Variant> {
        let mut states = Vec::new();
        for (name, label) in &self.workspaces {
            if !variants.iter().any(|variant| variant.workspace.as_ref() == Some(name)) {
                let mut state = Variant { label: label.clone(), ..plain.clone() };
                self.add_backend_files(&mut state, false);
                select(&mut state, name);
                states.push(state);
            }
        }
        // Files that many roots share say nothing of the environments that this root has, if its own files do.
        let knows_environments = !variants.is_empty() || !states.is_empty();
        // Where each environment has a var file by convention, a backend file without one is left from a removed one.
        let has_conventional = variants.iter().any(|variant| variant.is_by_convention);
        for file in self.backend_files.iter().filter(|file| !self.is_general(file)) {
            let is_used = variants.iter().chain(&states).any(|it| it.backend_config.contains(&self.relative(file)));
            let has_var_files = self.labelled_var_files().any(|it| it.label.is_part_of(&file.label));
            let is_telling = (file.place > Place::Shared && !has_conventional) || has_var_files || !knows_environments;
            if !is_used && is_telling {
                let mut state = Variant { label: file.label.clone(), backend_config: Vec::new(), ..plain.clone() };
                state.is_default = file.label.is_empty();
                self.complete_backend(&mut state, Some(file));
                states.push(state);
            }
        }
        states
    }

    /// Joins the variants that are paired with one state and that set different variables, such as `prod/network.tfvars`
    /// and `prod/database.tfvars`.
    fn with_parts_joined(&self, variants: Vec<Variant>) -> Vec<Variant> {
        let keys_of = |file: &String| self.var_files.iter().find(|it| self.relative(it) == *file).map(|it| &it.keys);
        let mut joined: Vec<Variant> = Vec::new();
        for variant in variants {
            let is_part_of = |whole: &&mut Variant| {
                let is_paired = whole.workspace.is_some() || whole.backend_files().next().is_some();
                let added = || variant.var_files.iter().filter(|file| !whole.var_files.contains(file));
                let own = whole.var_files.iter().filter(|file| !variant.var_files.contains(file));
                let are_apart = |a, b| keys_of(a).zip(keys_of(b)).is_some_and(|(a, b)| a.is_disjoint(b));
                is_paired
                    && (&whole.backend_config, &whole.workspace) == (&variant.backend_config, &variant.workspace)
                    && !whole.label.words().is_disjoint(variant.label.words())
                    && own.into_iter().all(|a| added().all(|b| are_apart(a, b)))
            };
            let may_join = variant.environment.is_none();
            match joined.iter_mut().filter(|whole| may_join && whole.environment.is_none()).find(is_part_of) {
                Some(whole) => {
                    whole.label = whole.label.without(&whole.label.without(&variant.label));
                    let added: Vec<_> =
                        variant.var_files.into_iter().filter(|it| !whole.var_files.contains(it)).collect();
                    whole.var_files.extend(added);
                }
                None => joined.push(variant),
            }
        }
        joined
    }

    /// Takes a root's only var file away again if the root works without it, and the file looks like an alternative: it
    /// competes with `terraform.tfvars`, or its name is that of a side use. Likewise for files such as `prod.tfvars` and
    /// `prod-old.tfvars`, which only look as if one added to the other.
    fn doubt(&self, lone: &mut Variant, plain: &Variant) {
        // Beside a complete backend block, a lone backend file is for a second state, and must not hide the first.
        // But without a var file that it needs, the root has no first.
        let is_needed_pair = self.var_files.iter().any(|file| {
            lone.var_files.contains(&self.relative(file))
                && !file.keys.is_disjoint(&self.unset)
                && self.has_state(&file.label)
        });
        let has_second_state = self.root.open.is_empty() && lone.backend_config != plain.backend_config;
        if has_second_state && lone.environment.is_none() && !is_needed_pair {
            *lone = plain.clone();
        }
        let is_doubtful = |file: &&Candidate| {
            let is_needed = !file.keys.is_disjoint(&self.unset);
            !is_needed && (file.label.is_side_use() || file.keys.is_empty() || !file.keys.is_disjoint(&self.automatic))
        };
        let is_paired = lone.environment.is_some() || lone.workspace.is_some() || !lone.backend_config.is_empty();
        let read = self.var_files.iter().filter(|it| !is_paired && lone.var_files.contains(&self.relative(it)));
        let read = Vec::from_iter(read);
        let files: Vec<_> =
            read.iter().filter(|file| is_doubtful(file) || read.iter().any(|other| are_rivals(file, other))).collect();
        if !files.is_empty() {
            let setting = files.iter().filter(|file| !file.keys.is_empty()).map(|file| file.path.clone());
            let problem = Some(Vec::from_iter(setting)).filter(|files| !files.is_empty()).map(Problem::SeveralVarFiles);
            *lone = Variant { problems: Vec::from_iter(problem), ..plain.clone() };
        }
    }

    fn relative(&self, file: &Candidate) -> String {
        path::relative(self.root.dir(), &file.path)
    }
}

fn select(variant: &mut Variant, workspace: &str) {
    variant.workspace = Some(workspace.to_owned());
    variant.is_default = workspace == DEFAULT_WORKSPACE && variant.environment.is_none();
    variant.add_evidence(BY_CODE);
}

/// Whether two files give the same variables for the same environment, with nothing to say that one goes first.
fn are_alternatives(a: &Candidate, b: &Candidate) -> bool {
    a.path != b.path
        && (a.place, a.label.words(), label::is_common(&a.path))
            == (b.place, b.label.words(), label::is_common(&b.path))
        && path::segments(&a.path).count() == path::segments(&b.path).count()
        && !a.keys.is_disjoint(&b.keys)
}

/// Whether two files of one folder give the same variable, and neither is meant for all environments.
fn are_rivals(a: &Candidate, b: &Candidate) -> bool {
    a.path != b.path
        && path::parent(&a.path) == path::parent(&b.path)
        && !label::is_common(&a.path)
        && !label::is_common(&b.path)
        && !a.keys.is_disjoint(&b.keys)
}

/// Drops the files that would only change a root which has all that it needs from nearer ones. `unset` are the variables
/// that the root still needs. Where the conventions give the root its var files, all others count as farther.
fn wanted(files: Vec<Candidate>, root: &RootModule, unset: &Keys, has_conventional: bool) -> Vec<Candidate> {
    let is_near = |file: &Candidate| file.place > Place::Shared && !has_conventional;
    let near_keys: BTreeSet<_> = files.iter().filter(|file| is_near(file)).flat_map(|file| file.keys.iter()).collect();
    let named = files.iter().filter(|file| file.place == Place::Named && !has_conventional);
    let folders_of_named: HashSet<_> = named.map(|file| path::parent(&file.path)).collect();
    let has_nearer = has_conventional || files.iter().any(is_near);
    let is_wanted = |file: &&Candidate| {
        is_near(file)
            || (file.place > Place::Shared && !file.label.is_empty())
            || file.keys.iter().any(|key| unset.contains(key) && !near_keys.contains(key))
            || folders_of_named.contains(path::parent(&file.path))
            || (!has_nearer && root.declared_among(&file.keys) == file.keys.len())
    };
    files.iter().filter(is_wanted).cloned().collect()
}
