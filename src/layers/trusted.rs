//! Which files are a check's configuration and policies. These come from the default branch, so that a pull request
//! cannot change the rules that judge it.

use std::collections::BTreeSet;

use super::{Check, Layer, Tool, Tree, path, values_of};

/// The folder of policies at the repository's root.
pub const POLICY_DIR: &str = "policy";

/// The configuration files and folders that tools look for in their working directory.
const CONFIG_NAMES: &[&str] = &[
    ".checkov.baseline",
    ".checkov.yaml",
    ".checkov.yml",
    ".tflint.d",
    ".tflint.hcl",
    ".tflint.json",
    ".tfsec",
    ".trivyignore",
    ".trivyignore.yaml",
    ".trivyignore.yml",
    "conftest.toml",
    "infracost-usage.yml",
    "trivy.yaml",
];

/// The flags whose value is a configuration or a policy.
const CONFIG_FLAGS: &[&str] = &[
    "--baseline",
    "--config",
    "--config-check",
    "--config-data",
    "--config-file",
    "--config-path",
    "--custom-check-dir",
    "--data",
    "--external-checks-dir",
    "--ignore-policy",
    "--ignorefile",
    "--policy",
    "--policy-path",
    "--rego-policy-dir",
    "--usage-file",
];

/// Programs whose first argument is a script.
const INTERPRETERS: &[&str] = &["bash", "dash", "node", "perl", "python", "python3", "ruby", "sh", "zsh"];
const CODE_ENDINGS: &[&str] = &[".tf", ".tf.json", ".tofu", ".tofu.json"];
const VAR_FILE_ENDINGS: &[&str] = &[".tfvars", ".tfvars.json"];
/// A folder named `policy` may just as well hold the IAM documents of a layer, which are code under review.
const DOCUMENT_ENDINGS: &[&str] = &[".json", ".tftpl", ".tpl"];

/// The paths of the default branch's `tree` to export into the workspace's `trusted()` folder. With the default
/// checks there are none.
pub fn trusted_paths(layer: &Layer, tree: &Tree) -> Vec<String> {
    let mut wanted = Vec::new();
    for trusted_files in layer.settings.checks.iter().filter_map(|check| TrustedFiles::of(layer, check)) {
        let configs = path::upwards(&layer.dir).flat_map(|dir| CONFIG_NAMES.iter().map(|name| path::child(dir, name)));
        wanted.extend(configs.chain([POLICY_DIR.to_owned()]).chain(trusted_files.named).chain(trusted_files.script));
    }
    with_links(tree, wanted).into_iter().collect()
}

/// The files at or below these paths, with every link on the way and the files that the links lead to.
pub(super) fn with_links(tree: &Tree, wanted: impl IntoIterator<Item = String>) -> BTreeSet<String> {
    let mut wanted = Vec::from_iter(BTreeSet::from_iter(wanted));
    let mut paths = BTreeSet::new();
    while let Some(next) = wanted.pop() {
        let resolved = tree.resolve(&next);
        paths.extend(resolved.links);
        let Some(target) = resolved.target else { continue };
        paths.extend(tree.get(&target).map(|_| target.clone()));
        // Each file below the target is resolved in turn, since it may be a link.
        let below = tree.below(&target).map(|(path, _)| path.to_string());
        wanted.extend(below.filter(|path| paths.insert(path.clone())));
    }
    paths
}

/// What one check takes from the default branch. All paths are from the repository's root.
pub struct TrustedFiles {
    /// The files and folders that the check's arguments name.
    pub(super) named: Vec<String>,
    /// The script that a custom check runs.
    pub(super) script: Option<String>,
    /// The files under `policy/` that the layer itself reads. A document among them comes from the change. Empty for
    /// conftest, whose data files are part of its policies.
    layer_documents: BTreeSet<String>,
}

impl TrustedFiles {
    /// None for the engine's own checks, which have no configuration.
    pub fn of(layer: &Layer, check: &Check) -> Option<Self> {
        let (command, short_flags): (&[String], &[&str]) = match &check.tool {
            Tool::Fmt | Tool::Validate | Tool::Test => return None,
            Tool::Tflint | Tool::Trivy => (&[], &["-c"]),
            Tool::Terrascan => (&[], &["-c", "-p"]),
            Tool::Conftest => (&[], &["-c", "-d", "-p"]),
            Tool::Tfsec | Tool::Checkov | Tool::Infracost => (&[], &[]),
            Tool::Command(words) => (words, &[]),
        };
        let words: Vec<&str> = command.iter().chain(&check.args).map(String::as_str).collect();
        let in_repository = |file: &str| path::join(&layer.dir, file).filter(|_| !file.starts_with('/'));
        let flags = CONFIG_FLAGS.iter().chain(short_flags);
        let named = flags.flat_map(|flag| values_of(flag, &words)).flat_map(|value| value.split(','));
        let script = match words.as_slice() {
            _ if command.is_empty() => None,
            [program, rest @ ..] if INTERPRETERS.contains(&path::name(program)) => {
                rest.iter().find(|word| !word.starts_with('-'))
            }
            words => words.first().filter(|program| program.contains('/')),
        };
        let is_layers_own =
            |file: &&str| check.tool != Tool::Conftest && path::is_within(file, POLICY_DIR) && layer.reads_itself(file);
        Some(Self {
            named: named.filter(|value| !value.is_empty()).filter_map(in_repository).collect(),
            script: script.and_then(|script| in_repository(script)),
            layer_documents: layer.inputs.paths().filter(is_layers_own).map(String::from).collect(),
        })
    }

    /// Whether the change's version of a file is hidden from the tool, even if the default branch has no such file.
    pub fn only_from_default_branch(&self, file: &str) -> bool {
        let is_layers_document = ends_with(file, DOCUMENT_ENDINGS) && self.layer_documents.contains(file);
        let is_policy = path::is_within(file, POLICY_DIR) && !is_layers_document;
        let is_named = self.named.iter().any(|named| path::is_within(file, named));
        is_tool_settings(file) || ((is_policy || is_named) && !is_code(file) && !is_var_file(file))
    }

    /// Whether a file is copied from the default branch if that branch has the file. Unlike a policy, a script that
    /// only the change has is used, so that a new layer can bring its own.
    pub fn prefers_default_branch(&self, file: &str) -> bool {
        self.only_from_default_branch(file) || self.script.as_deref() == Some(file)
    }
}

/// Whether a file is Terraform code, in HCL or JSON.
pub fn is_code(file: &str) -> bool {
    ends_with(file, CODE_ENDINGS)
}

pub(super) fn is_var_file(file: &str) -> bool {
    ends_with(file, VAR_FILE_ENDINGS)
}

/// Whether a tool would find the file by its name, or by the name of a folder above it.
pub(super) fn is_tool_settings(file: &str) -> bool {
    path::segments(file).any(|name| CONFIG_NAMES.contains(&name))
}

fn ends_with(file: &str, endings: &[&str]) -> bool {
    endings.iter().any(|ending| file.ends_with(ending))
}
