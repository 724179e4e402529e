//! Lists the files of a commit that are rules: they judge other changes, so an edit to one needs an approval of its own.
//!
//! The rules are `.terrace.yml`, another tool's file such as `atlantis.yaml`, CODEOWNERS, and the policies and tools'
//! settings that checks read from the default branch. A link among them is a rule too, and so is the file that it leads to.

use std::collections::BTreeSet;

use super::{
    Catalog, Config, Tree, path,
    trusted::{POLICY_DIR, TrustedFiles, is_code, is_tool_settings, is_var_file, with_links},
};
use crate::owners::CodeOwners;

/// The rules of a branch other than the default one. Only its CODEOWNERS is read, in whichever place comes first.
pub fn owner_files(tree: &Tree) -> BTreeSet<String> {
    with_links(tree, CodeOwners::LOCATIONS.map(String::from))
}

/// The rules of the default branch. A check's files count also while the check is off, because they would be trusted
/// unread once it is turned on.
pub fn rule_files(tree: &Tree, catalog: &Catalog) -> BTreeSet<String> {
    let layers = catalog.layers().iter();
    let checks: Vec<_> = layers
        .flat_map(|layer| layer.settings.checks.iter().filter_map(|check| TrustedFiles::of(layer, check)))
        .collect();
    let settings = tree.iter().map(|(file, _)| file).filter(|file| is_tool_settings(file)).map(|file| file.to_string());
    let scripts = checks.iter().filter_map(|check| check.script.clone());
    let mut files = with_links(tree, settings.chain(scripts).chain(Config::paths().map(String::from)));
    files.extend(owner_files(tree));

    // A folder named `policy` may hold a layer, or the IAM documents of one. Those are reviewed as that layer's code.
    let layers_inputs = catalog.layers().iter().flat_map(|layer| {
        layer.inputs.paths().filter(|file| path::is_within(file, POLICY_DIR) && layer.reads_itself(file))
    });
    let layers_inputs: BTreeSet<_> = layers_inputs.collect();
    let is_only_layers_input = |file: &str| {
        layers_inputs.contains(file)
            && !file.ends_with(".rego")
            && !checks.iter().any(|check| check.only_from_default_branch(file))
    };
    let is_policy =
        |file: &String| !(is_code(file) || is_var_file(file) || file.ends_with(".md") || is_only_layers_input(file));
    let named = checks.iter().flat_map(|check| check.named.iter().cloned());
    files.extend(with_links(tree, named.chain([POLICY_DIR.to_owned()])).into_iter().filter(is_policy));
    files
}
