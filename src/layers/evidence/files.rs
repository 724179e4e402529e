//! Finds the root modules that each var file and backend file of a repository may belong to, by where the file lies and
//! by the keys that it holds. Which of a root's files go together is left to `pairing.rs`.
//!
//! Each file is compared with a few roots only, which are found through indexes, so that the work grows in proportion
//! to the repository.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    ops::Bound,
    rc::Rc,
};

use super::{
    label::{self, Label},
    root_module::{self, Keys, RootModule},
    surroundings::Surroundings,
};
use crate::layers::{Kind, backend_keys, environments, module, path, sources::Sources};

/// More files than this above the same roots are not there to be shared by all of them.
const MAX_SHARED: usize = 100;
/// How many roots of one name a file is compared with.
const MAX_NAMESAKES: usize = 50;
/// The most words in a root's name that are looked for in a file's.
const MAX_NAME_WORDS: usize = 6;
/// How many files are opened to see whether they configure a backend, although their names do not say so.
const MAX_UNNAMED_BACKEND_FILES: usize = 5_000;

/// Files with these extensions have a format of their own, and are never opened in search of backend settings.
const OTHER_FORMATS: &str = "tf tofu tftpl tpl tmpl j2 tfstate lock md mdx rst adoc yml yaml toml xml html css scss svg \
    png jpg jpeg gif ico pdf zip gz tgz jar sh bash ps1 bat py rb go rs js jsx mjs ts tsx java kt cs c h cpp php lua sql \
    csv rego pem crt pub mod sum proto nomad";

/// Where a file lies, seen from a root. A nearer file outranks a farther one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Place {
    /// Above the root, or in a folder of values that serves all the roots around it.
    Shared,
    /// In a tree of its own, and named after the root.
    Named,
    /// In the root's folder, or below it.
    Own,
}

/// A file that may belong to a root.
#[derive(Clone, Debug)]
pub struct Candidate {
    /// From the repository's root.
    pub path: String,
    pub keys: Rc<Keys>,
    /// What the file's path says about its environment, beyond what the root's path says.
    pub label: Label,
    pub place: Place,
}

#[derive(Default)]
pub struct RootFiles {
    pub var_files: Vec<Candidate>,
    pub backend_files: Vec<Candidate>,
}

#[derive(Clone, Copy, PartialEq)]
enum Role {
    VarFile,
    BackendFile,
}

/// The files that may belong to each root, by the root's folder.
pub fn find(
    roots: &BTreeMap<&str, RootModule>,
    surroundings: &Surroundings<'_>,
    sources: &mut Sources<'_>,
) -> HashMap<String, RootFiles> {
    let tree = sources.tree;
    let is_any_open = roots.values().any(|root| !root.open.is_empty());
    let is_any_lacking = roots.values().any(|root| !root.lacking.is_empty());
    let (mut var_files, mut backend_files, mut unnamed) = (Vec::new(), Vec::new(), 0);
    for file in tree.iter().map(|(file, _)| &**file) {
        let is_var_file = environments::is_var_file(file);
        let is_wanted = match Extension::of(file) {
            Extension::OtherFormat => false,
            _ if label::names_backend(path::name(file)) || file.ends_with(".tfbackend") => true,
            _ if is_var_file => is_any_open,
            Extension::Settings => is_any_open && (is_any_lacking || surroundings.is_near_a_root(file)),
            Extension::Unknown => is_any_lacking && surroundings.is_near_a_root(file),
        };
        if (!is_wanted && !is_var_file) || surroundings.is_exempt(file) || surroundings.is_read_unasked(file) {
            continue;
        }
        var_files.extend(is_var_file.then_some(file));
        unnamed += usize::from(!is_var_file && !label::names_backend(file));
        if is_wanted && (is_var_file || label::names_backend(file) || unnamed <= MAX_UNNAMED_BACKEND_FILES) {
            backend_files.push(file);
        }
    }
    if var_files.is_empty() && backend_files.is_empty() {
        return HashMap::new();
    }

    let mut search = Search::new(roots, surroundings, sources);
    let backend_files = search.assign(&backend_files, Role::BackendFile);
    let taken: HashSet<_> = backend_files.iter().map(|(_, file)| file.path.as_str()).collect();
    var_files.retain(|file| !taken.contains(file) && !environments::is_backend_config(file));
    let var_files = search.assign(&var_files, Role::VarFile);

    let mut found = HashMap::<_, RootFiles>::new();
    var_files.into_iter().for_each(|(dir, file)| found.entry(dir).or_default().var_files.push(file));
    backend_files.into_iter().for_each(|(dir, file)| found.entry(dir).or_default().backend_files.push(file));
    found
}

/// What a file's extension says about whether it can hold a backend's settings.
enum Extension {
    Settings,
    Unknown,
    OtherFormat,
}

impl Extension {
    fn of(file: &str) -> Self {
        let name = path::name(file);
        match name.rsplit_once('.').map(|(_, extension)| extension) {
            _ if name.starts_with('.') || module::is_code_or_unit_file(name) => Self::OtherFormat,
            Some("hcl") if name.contains(".pkr.") || name.contains("test.") || name.contains(".tm.") => {
                Self::OtherFormat
            }
            Some("hcl" | "conf" | "config" | "cfg" | "tfbackend" | "backend" | "tfvars") => Self::Settings,
            Some("json") if label::names_backend(name) || environments::is_var_file(name) => Self::Settings,
            Some("json") => Self::OtherFormat,
            Some(extension) if OTHER_FORMATS.split_whitespace().any(|known| known == extension) => Self::OtherFormat,
            _ => Self::Unknown,
        }
    }
}

struct Search<'a, 's> {
    roots: &'a BTreeMap<&'a str, RootModule>,
    surroundings: &'a Surroundings<'a>,
    sources: &'a mut Sources<'s>,
    /// The roots by their name, and by their name with any one word of their path. The second key is empty for the
    /// former.
    by_name: HashMap<(String, String), Vec<&'a RootModule>>,
    /// A file that a link leads to is meant for the folder of the link.
    link_targets: HashSet<String>,
}

/// A file, and the folder of a root that it may belong to.
type Assigned = (String, Candidate);

impl<'a, 's> Search<'a, 's> {
    fn new(
        roots: &'a BTreeMap<&'a str, RootModule>,
        surroundings: &'a Surroundings<'a>,
        sources: &'a mut Sources<'s>,
    ) -> Self {
        let mut by_name = HashMap::<_, Vec<_>>::new();
        for root in roots.values() {
            let is_telling = |name: &&str| !Label::of(name).without_environments().is_empty();
            let Some(name) = path::segments(root.dir()).rev().find(is_telling) else { continue };
            let name = Vec::from_iter(label::words(name)).join("-").to_lowercase();
            for word in root.label.words().iter().cloned().chain([String::new()]) {
                by_name.entry((name.clone(), word)).or_default().push(root);
            }
        }
        let tree = sources.tree;
        let links = tree.iter().filter(|(_, entry)| matches!(entry.kind, Kind::Link(_)));
        let link_targets = links.filter_map(|(link, _)| tree.resolve(link).target).collect();
        Self { roots, surroundings, sources, by_name, link_targets }
    }

    fn assign(&mut self, files: &[&str], role: Role) -> Vec<Assigned> {
        let (mut assigned, mut shared) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
        let mut folders_of_named = HashSet::new();
        for &file in files {
            let home = self.surroundings.nearest_code(file);
            let own_root = home.and_then(|dir| self.roots.get(dir));
            let is_only_for_home = home.is_some_and(|dir| self.surroundings.keeps_to_itself(dir, file))
                || self.link_targets.contains(file);
            let namesakes = if is_only_for_home { Vec::new() } else { self.namesakes(file) };
            let named = self.named_root(file, role, &namesakes);
            if let Some(found) = named.or_else(|| self.fit(file, role, own_root?, Place::Own)) {
                folders_of_named.extend((found.1.place == Place::Named).then(|| path::parent(file)));
                assigned.push(found);
            } else if !is_only_for_home && namesakes.is_empty() {
                shared.entry(self.surroundings.nearest_above_roots(file)).or_default().push(file);
            }
        }
        for (above, mut files) in shared {
            // Among files that are each named after a root, any other is left over from a root that is gone.
            files.retain(|file| label::is_common(file) || !folders_of_named.contains(path::parent(file)));
            if files.len() <= MAX_SHARED {
                assigned.extend(files.into_iter().flat_map(|file| self.share(file, role, above)).collect::<Vec<_>>());
            }
        }
        assigned
    }

    /// The roots whose name is in the file's path. Of several names, the longest counts, and then the last.
    fn namesakes(&self, file: &str) -> Vec<&'a RootModule> {
        let within = path::relative(self.surroundings.nearest_above_roots(file), file).to_lowercase();
        let mut names = Vec::new();
        for segment in path::segments(label::without_extensions(&within)) {
            let words = Vec::from_iter(label::words(segment));
            let runs = (1..=MAX_NAME_WORDS).flat_map(|length| words.windows(length));
            names.extend(runs.map(|run| (run.len(), run.join("-"))));
        }
        let roots_with = |name: &str, word: &str| self.by_name.get(&(name.to_owned(), word.to_owned()));
        let known = names.into_iter().filter(|(_, name)| roots_with(name, "").is_some());
        let Some((_, name)) = known.max_by_key(|(length, _)| *length) else { return Vec::new() };
        let label = Label::of(file);
        let lists = label.words().iter().map(String::as_str).chain([""]).filter_map(|word| roots_with(&name, word));
        let roots = lists.filter(|roots| roots.len() <= MAX_NAMESAKES).flatten();
        BTreeMap::from_iter(roots.map(|root| (root.dir(), *root))).into_values().collect()
    }

    /// Of the roots that the file is named after and fits, the one whose path has most in common with the file's.
    fn named_root(&mut self, file: &str, role: Role, namesakes: &[&RootModule]) -> Option<Assigned> {
        let label = Label::of(label::without_extensions(file));
        let fitting = namesakes.iter().filter_map(|root| {
            let found = self.fit(file, role, root, Place::Named)?;
            Some(((label.without(&root.label).words().len(), root.label.without(&label).words().len()), found))
        });
        label::only_least(fitting)
    }

    /// Gives a file to the roots below the folder `above` that it fits.
    fn share(&mut self, file: &str, role: Role, above: &str) -> Vec<Assigned> {
        let Some(keys) = self.keys(file, role).filter(|keys| !keys.is_empty()) else { return Vec::new() };
        let prefix = path::child(above, "");
        let below = self
            .roots
            .range::<str, _>((Bound::Included(&*prefix), Bound::Unbounded))
            .take_while(|(dir, _)| dir.starts_with(&prefix));
        let fitting = below.filter_map(|(_, root)| Some((root, candidate(file, &keys, role, root, Place::Shared)?)));
        let fitting = Vec::from_iter(fitting);
        let is_for_them = match role {
            Role::VarFile => {
                let used = keys.iter().filter(|key| fitting.iter().any(|(root, _)| root.declares(key)));
                // In a folder that is not there for values, a file may be another program's.
                let folder = path::segments(&path::relative(above, path::parent(file))).next().map(Label::of);
                let is_among_values = folder.is_none_or(|label| label.without_environments().is_empty());
                if is_among_values { used.count() * 2 > keys.len() } else { used.count() == keys.len() }
            }
            // Roots that took the name of their state from one file would share that state.
            Role::BackendFile => fitting.len() == 1 || !backend_keys::NAMING.iter().any(|key| keys.contains(*key)),
        };
        let fitting = fitting.into_iter().filter(|_| is_for_them);
        fitting.map(|(root, candidate)| (root.dir().to_owned(), candidate)).collect()
    }

    fn fit(&mut self, file: &str, role: Role, root: &RootModule, place: Place) -> Option<Assigned> {
        Some((root.dir().to_owned(), candidate(file, &self.keys(file, role)?, role, root, place)?))
    }

    fn keys(&mut self, file: &str, role: Role) -> Option<Rc<Keys>> {
        match role {
            Role::VarFile => root_module::variables_in(file, self.sources),
            Role::BackendFile if environments::is_var_file(file) => root_module::variables_in(file, self.sources),
            Role::BackendFile => root_module::settings_in(file, self.sources),
        }
        .map(Rc::new)
    }
}

/// The file as a candidate for one root. None if its keys do not fit, or if it is for another environment than the one
/// that the root's folder names.
fn candidate(file: &str, keys: &Rc<Keys>, role: Role, root: &RootModule, place: Place) -> Option<Candidate> {
    let fits = match (role, place) {
        (Role::VarFile, Place::Shared) => root.declared_among(keys) > 0,
        // The engines only warn of a key that is not declared, so files do gather stale ones.
        (Role::VarFile, _) => keys.is_empty() || root.declared_among(keys) * 2 > keys.len(),
        (Role::BackendFile, _) => configures_backend(file, keys, root, place),
    };
    let whole = fits.then(|| Label::of_file(file, root.dir()))?;
    let label = whole.without(&root.label);
    let is_for_another_environment = root.environment().is_some_and(|environment| match place {
        Place::Own => whole.contradicts(&environment),
        Place::Named => !label.is_empty() && !environment.is_part_of(&Label::of(file)),
        Place::Shared => !label.is_empty() && (environment.is_empty() || !environment.is_part_of(&whole)),
    });
    (!is_for_another_environment).then(|| Candidate { path: file.to_owned(), keys: keys.clone(), label, place })
}

fn configures_backend(file: &str, keys: &Keys, root: &RootModule, place: Place) -> bool {
    let holds = |key: &&str| keys.contains(*key);
    if label::names_backend(&path::relative(root.dir(), file)) && !is_values_of(file, keys, root) {
        // A file of the root's own may also replace what the block says, as a placeholder for a key.
        let replaces = place == Place::Own && backend_keys::required(&root.backend).iter().any(holds);
        return root.open.iter().any(holds) || replaces;
    }
    // With no such name, the file has to hold all that is missing.
    let wanted = if root.lacking.is_empty() { &root.open } else { &root.lacking };
    !wanted.is_empty() && wanted.iter().all(holds) && !is_values_of(file, keys, root) && !has_foreign_keys(keys)
}

/// Whether the file is a var file of the root, which happens to set a variable such as `bucket`.
fn is_values_of(file: &str, keys: &Keys, root: &RootModule) -> bool {
    let is_named_as_values = environments::is_var_file(file) && !environments::is_backend_config(file);
    is_named_as_values && root.declared_among(keys) * 2 > keys.len()
}

/// Whether the file holds one of Terragrunt's blocks, which no backend takes.
fn has_foreign_keys(keys: &Keys) -> bool {
    ["locals", "inputs", "terraform", "remote_state"].iter().any(|key| keys.contains(*key))
}
