//! Which files tell a tool how to judge, and so must come from the default branch.

use std::collections::BTreeSet;

use crate::layers::{Check, Inputs, Layer, Tool, Tree, path, values_of};

pub(super) const POLICY: &str = "policy";

/// The files and folders that tools read from the folder that they run in.
const CONFIGS: &[&str] = &[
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
const FLAGS: &[&str] = &[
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

const INTERPRETERS: &[&str] = &["bash", "dash", "node", "perl", "python", "python3", "ruby", "sh", "zsh"];
const CODE: &[&str] = &[".tf", ".tf.json", ".tofu", ".tofu.json"];
const VARIABLES: &[&str] = &[".tfvars", ".tfvars.json"];
/// A folder named `policy` may just as well hold the IAM documents of a layer, which are there to be judged.
const DOCUMENTS: &[&str] = &[".json", ".tftpl", ".tpl"];

/// The paths of the default branch's `tree` to export into the workspace's `trusted()` folder. With the default
/// checks there are none.
pub fn trusted_paths(layer: &Layer, tree: &Tree) -> Vec<String> {
    let mut wanted = Vec::new();
    for rulebook in layer.settings.checks.iter().filter_map(|check| Rulebook::of(layer, check)) {
        let configs = path::upwards(&layer.dir).flat_map(|dir| CONFIGS.iter().map(|name| path::child(dir, name)));
        wanted.extend(configs.chain([POLICY.to_owned()]).chain(rulebook.named).chain(rulebook.script));
    }
    let mut paths = BTreeSet::new();
    while let Some(next) = wanted.pop() {
        let resolved = tree.resolve(&next);
        paths.extend(resolved.links);
        let Some(target) = resolved.target else { continue };
        paths.extend(tree.get(&target).map(|_| target.clone()));
        // Each goes round again, as it may be a link.
        let below = tree.below(&target).map(|(path, _)| path.to_string());
        wanted.extend(below.filter(|path| paths.insert(path.clone())));
    }
    paths.into_iter().collect()
}

/// What one check takes from the default branch. All paths are from the repository's root.
pub(super) struct Rulebook {
    /// The files and folders that its arguments name.
    named: Vec<String>,
    script: Option<String>,
    /// Documents under `policy/` that are among these come from the change.
    judged: Inputs,
}

impl Rulebook {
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
        let flags = FLAGS.iter().chain(short_flags);
        let named = flags.flat_map(|flag| values_of(flag, &words)).flat_map(|value| value.split(','));
        let script = match words.as_slice() {
            _ if command.is_empty() => None,
            [program, rest @ ..] if INTERPRETERS.contains(&path::name(program)) => {
                rest.iter().find(|word| !word.starts_with('-'))
            }
            words => words.first().filter(|program| program.contains('/')),
        };
        Some(Self {
            named: named.filter(|value| !value.is_empty()).filter_map(in_repository).collect(),
            script: script.and_then(|script| in_repository(script)),
            judged: if check.tool == Tool::Conftest { Inputs::default() } else { layer.inputs.clone() },
        })
    }

    /// Whether the tool sees the default branch's version of this file or none at all.
    pub fn governs(&self, file: &str) -> bool {
        let ends_with = |endings: &[&str]| endings.iter().any(|ending| file.ends_with(ending));
        let is_policy = path::is_within(file, POLICY) && !(ends_with(DOCUMENTS) && self.judged.contains(file));
        let is_named = self.named.iter().any(|named| path::is_within(file, named));
        path::segments(file).any(|name| CONFIGS.contains(&name))
            || ((is_policy || is_named) && !is_code(file) && !ends_with(VARIABLES))
    }

    /// Whether the default branch's version replaces the change's. A new layer may bring its own script.
    pub fn supplies(&self, file: &str) -> bool {
        self.governs(file) || self.script.as_deref() == Some(file)
    }
}

pub(super) fn is_code(file: &str) -> bool {
    CODE.iter().any(|ending| file.ends_with(ending))
}
