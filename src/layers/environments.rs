//! Reads the common naming conventions of files and folders, so that most repositories need no configuration. Names
//! tell which environments a root module has (`envs/prod.tfvars`), which backend config goes with each, which
//! environment a folder belongs to (`live/prod/app`), and in which order folders apply (`10-network`).

use std::collections::BTreeMap;

use super::{Tree, module, path};

/// The var file that goes before those of all environments.
const COMMON: &str = "common";
const VAR_FOLDERS: [&str; 6] = ["env", "envs", "environments", "config", "configurations", "vars"];
const SEPARATORS: [char; 3] = ['-', '.', '_'];
const BACKEND_FOLDERS: [&str; 3] = ["backend", "backends", "backend-config"];
const BACKENDS: [&str; 12] =
    ["s3", "gcs", "azurerm", "http", "pg", "consul", "kubernetes", "local", "remote", "oss", "cos", "oci"];
const COMMON_NAMES: [&str; 13] = [
    "dev",
    "development",
    "sandbox",
    "test",
    "qa",
    "uat",
    "stage",
    "staging",
    "stg",
    "preprod",
    "prod",
    "prd",
    "production",
];

/// The environments of a root module, each with its var files, relative to the root's folder. An environment's own var
/// file comes last.
pub fn find(tree: &Tree, root: &str) -> BTreeMap<String, Vec<String>> {
    let mut found: BTreeMap<String, Vec<String>> = BTreeMap::new();
    for folder in folders_of(tree, root, &VAR_FOLDERS) {
        for name in names_in(tree, root, folder) {
            let entry = format!("{folder}/{name}");
            if let Some(environment) = environment_of(name) {
                found.entry(environment.to_owned()).or_default().push(entry);
                continue;
            }
            let inside = names_in(tree, root, &entry);
            // A folder with code of its own reads its `terraform.tfvars` itself.
            if !inside.iter().any(|name| module::is_code_or_unit_file(name)) && !is_example(name) {
                for file in inside.into_iter().filter(|file| var_file_stem(file) == Some("terraform")) {
                    found.entry(name.to_owned()).or_default().push(format!("{entry}/{file}"));
                }
            }
        }
    }
    if found.len() > 1
        && let Some(common) = take_common(tree, root, &mut found)
    {
        found.values_mut().for_each(|files| drop(files.splice(..0, common.iter().cloned())));
    }
    found
}

/// Takes out the common var files, unless a backend config makes them an environment of their own.
pub fn take_common(tree: &Tree, root: &str, found: &mut BTreeMap<String, Vec<String>>) -> Option<Vec<String>> {
    let name = found.keys().find(|name| name.eq_ignore_ascii_case(COMMON))?.clone();
    backend_config(tree, root, &name).is_none().then(|| found.remove(&name))?
}

/// The backend config that is named after an environment, from the root's folder.
pub fn backend_config(tree: &Tree, root: &str, environment: &str) -> Option<String> {
    let names = [format!("{environment}.tfbackend")].into_iter();
    let names = names.chain(SEPARATORS.map(|separator| format!("{environment}{separator}backend.tfvars")));
    let names: Vec<_> = names.chain(BACKENDS.map(|kind| format!("{environment}.{kind}.tfbackend"))).collect();
    let folders = [folders_of(tree, root, &VAR_FOLDERS), vec!["."], folders_of(tree, root, &BACKEND_FOLDERS)];
    folders.concat().into_iter().find_map(|folder| {
        let real = tree.resolve(&path::child(root, folder)).target.filter(|real| tree.is_folder(real))?;
        if let Some(name) = names.iter().find(|name| tree.get(&path::child(&real, name)).is_some()) {
            return Some(path::child(folder, name));
        }
        let own = path::child(folder, environment);
        let mut inside = names_in(tree, root, &own).into_iter().filter(|_| folder != ".");
        inside
            .find(|name| *name == "backend.tfvars" || name.ends_with(".tfbackend"))
            .map(|name| path::child(&own, name))
    })
}

/// The entries of a root's folder that have one of `names`, in any letter case.
fn folders_of<'a>(tree: &'a Tree, root: &str, names: &[&str]) -> Vec<&'a str> {
    let place = |entry: &str| names.iter().position(|name| name.eq_ignore_ascii_case(entry));
    let mut entries = names_in(tree, root, ".");
    entries.retain(|entry| place(entry).is_some());
    entries.sort_by_key(|entry| place(entry));
    entries
}

fn names_in<'a>(tree: &'a Tree, root: &str, folder: &str) -> Vec<&'a str> {
    let real = tree.resolve(&path::child(root, folder)).target;
    real.map(|dir| tree.children(&dir).map(path::name).collect()).unwrap_or_default()
}

fn var_file_stem(name: &str) -> Option<&str> {
    name.strip_suffix(".json").unwrap_or(name).strip_suffix(".tfvars")
}

/// The environment that a var file is named after. None for other files, and for automatic var files, backend configs
/// and examples.
fn environment_of(file: &str) -> Option<&str> {
    let stem = var_file_stem(file)?;
    let is_other = stem.is_empty() || stem.starts_with('.') || stem.ends_with(".auto") || stem == "terraform";
    (!is_backend(stem) && !is_other && !is_example(stem)).then_some(stem)
}

fn is_backend(stem: &str) -> bool {
    stem.starts_with("backend") || stem.strip_suffix("backend").is_some_and(|rest| rest.ends_with(SEPARATORS))
}

/// Whether a file is named like a var file or a backend config that is meant to be used.
pub fn holds_values(file: &str) -> bool {
    let name = path::name(file);
    var_file_stem(name).or(name.strip_suffix(".tfbackend")).is_some_and(|stem| !is_example(stem))
}

pub fn is_var_file(file: &str) -> bool {
    var_file_stem(path::name(file)).is_some()
}

pub fn is_backend_config(file: &str) -> bool {
    file.ends_with(".tfbackend") || var_file_stem(path::name(file)).is_some_and(is_backend)
}

fn is_example(name: &str) -> bool {
    name.rsplit('.').next().is_some_and(|last| matches!(last, "example" | "sample"))
}

pub fn is_common_name(name: &str) -> bool {
    COMMON_NAMES.iter().any(|usual| usual.eq_ignore_ascii_case(name))
}

/// The environment that a folder's path names: the segment after `env`, `envs` or `environments`, or else the first
/// segment that is a usual name such as `prod`.
pub fn from_path(dir: &str) -> Option<&str> {
    let holds_environments = |segment: &str| VAR_FOLDERS[..3].iter().any(|name| name.eq_ignore_ascii_case(segment));
    let mut below = path::segments(dir).skip_while(|segment| !holds_environments(segment));
    below.nth(1).or_else(|| path::segments(dir).find(|segment| is_common_name(segment)))
}

/// The number that the nearest numbered folder's name starts with. More than eight digits, as in an account's id, are a
/// name and give no order.
pub fn order(dir: &str) -> Option<i64> {
    path::segments(dir).rev().find_map(|name| {
        let digits = name.find(|c: char| !c.is_ascii_digit()).unwrap_or(name.len());
        name[..digits].parse().ok().filter(|_| digits <= 8)
    })
}
