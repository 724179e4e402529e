//! Compares the names of files, folders and workspaces by their words, to tell which of them are about the same
//! environment. `tfvars/acme-staging.tfvars` and `backends/stage.hcl` are, for example.

use std::{collections::BTreeSet, sync::LazyLock};

use regex::Regex;

use crate::layers::path;

/// Words that say what kind of file it is, and nothing about its environment.
const KINDS: [&str; 33] = [
    "terraform",
    "tofu",
    "tf",
    "tfvars",
    "tfvar",
    "var",
    "vars",
    "variables",
    "values",
    "inputs",
    "params",
    "parameters",
    "settings",
    "env",
    "envs",
    "environment",
    "environments",
    "stages",
    "workspace",
    "workspaces",
    "config",
    "configs",
    "conf",
    "configuration",
    "configurations",
    "backend",
    "backends",
    "tfbackend",
    "state",
    "states",
    "tfstate",
    "remote",
    "partial",
];
/// Words for files whose values hold in all environments.
const COMMON: [&str; 9] = ["common", "global", "globals", "shared", "base", "defaults", "all", "secret", "secrets"];
const EXAMPLES: [&str; 4] = ["example", "examples", "sample", "samples"];
/// These mark an example only between dots, since `launch-template.tfvars` is none.
const EXAMPLE_MARKS: [&str; 3] = ["template", "tpl", "dist"];
/// A root's only var file or workspace is seldom the one that is deployed if it has one of these names.
const SIDE_USES: [&str; 9] = ["test", "local", "ci", "mock", "destroy", "debug", "infracost", "e2e", "tmp"];
/// The usual environments, each with its spellings. The first spelling stands for all.
const ENVIRONMENTS: [&[&str]; 10] = [
    &["dev", "development", "develop"],
    &["sandbox", "sbox", "sbx"],
    &["test", "testing", "tst"],
    &["qa"],
    &["uat"],
    &["integration", "int"],
    &["staging", "stage", "stg", "stag"],
    &["preprod", "preproduction"],
    &["nonprod", "nonproduction"],
    &["prod", "production", "prd"],
];

/// The telling words of a name. It is empty for a name such as `vars/common.tfvars`, which suits every environment.
#[derive(Clone, Debug, Default)]
pub struct Label {
    /// In the order and spelling in which they were written.
    written: Vec<String>,
    words: BTreeSet<String>,
}

/// The words of a name or path, as they are written.
pub fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty())
}

/// A path without its file's extensions, such as `.tfvars.json` or `.s3.tfbackend`.
pub fn without_extensions(file: &str) -> &str {
    let file = file.strip_suffix(".json").unwrap_or(file);
    match file.rsplit_once('.').filter(|(_, extension)| !extension.contains('/') && !is_environment(extension)) {
        Some((stem, _)) => ["s3", "gcs", "azurerm", "http", "pg"]
            .iter()
            .find_map(|kind| stem.strip_suffix(kind)?.strip_suffix('.'))
            .unwrap_or(stem),
        None => file,
    }
}

fn is_among(word: &str, list: &[&str]) -> bool {
    list.iter().any(|known| known.eq_ignore_ascii_case(word))
}

fn usual_spelling(word: &str) -> Option<&'static str> {
    ENVIRONMENTS.iter().find(|spellings| is_among(word, spellings)).map(|spellings| spellings[0])
}

pub fn is_environment(word: &str) -> bool {
    usual_spelling(word).is_some()
}

pub fn is_example(name: &str) -> bool {
    words(name).any(|word| is_among(word, &EXAMPLES))
        || name.split(['.', '/']).any(|part| is_among(part, &EXAMPLE_MARKS))
}

pub fn is_common(file: &str) -> bool {
    words(path::name(file)).any(|word| is_among(word, &COMMON))
}

/// Whether a path says that its file configures a backend.
pub fn names_backend(file: &str) -> bool {
    words(file).any(|word| is_among(word, &["backend", "backends", "tfbackend", "state", "states", "tfstate"]))
}

/// Whether a part of a file's name, as a script's parameter would stand for it, can be the name of an environment.
pub fn may_be_environment(name: &str) -> bool {
    let is_other_file = words(name).any(|word| is_among(word, &["auto", "backend", "root", "terragrunt", "secrets"]));
    !is_other_file && !is_example(name) && !name.starts_with('.') && !Label::of(name).is_empty()
}

impl Label {
    pub fn of(text: &str) -> Self {
        static NOT_PROD: LazyLock<Regex> =
            LazyLock::new(|| Regex::new("(?i)(non|pre)[-_](prod)").expect("the pattern is valid"));
        let text = NOT_PROD.replace_all(text, "$1$2");
        Self::from_words(words(&text).filter(|word| !is_among(word, &KINDS) && !is_among(word, &COMMON)))
    }

    /// The label of a file for the root module in `dir`. The folders that both lie in say nothing about the file.
    pub fn of_file(file: &str, dir: &str) -> Self {
        Self::of(without_extensions(&path::relative(dir, file)))
    }

    fn from_words<'a>(words: impl Iterator<Item = &'a str>) -> Self {
        let mut label = Self::default();
        for word in words {
            if label.words.insert(canonical(word)) {
                label.written.push(word.to_owned());
            }
        }
        label
    }

    pub fn is_empty(&self) -> bool {
        self.words.is_empty()
    }

    pub fn is_side_use(&self) -> bool {
        SIDE_USES.iter().any(|word| self.words.contains(*word))
    }

    /// The words in one spelling, by which labels are equal.
    pub fn words(&self) -> &BTreeSet<String> {
        &self.words
    }

    /// The label as a name for an environment.
    pub fn name(&self) -> String {
        self.written.join("-")
    }

    pub fn with(&self, other: &Self) -> Self {
        Self::from_words(self.written.iter().chain(&other.written).map(String::as_str))
    }

    pub fn without(&self, other: &Self) -> Self {
        self.keeping(|word| !other.words.contains(word))
    }

    /// The label without the usual names of environments.
    pub fn without_environments(&self) -> Self {
        self.keeping(|word| !is_environment(word))
    }

    fn keeping(&self, is_kept: impl Fn(&str) -> bool) -> Self {
        Self::from_words(self.written.iter().map(String::as_str).filter(|word| is_kept(&canonical(word))))
    }

    pub fn is_part_of(&self, other: &Self) -> bool {
        self.words.is_subset(&other.words)
    }

    /// Whether the two name different ones of the usual environments.
    pub fn contradicts(&self, other: &Self) -> bool {
        let (mut own, others) = (self.environments().peekable(), Vec::from_iter(other.environments()));
        own.peek().is_some() && !others.is_empty() && !own.any(|word| others.contains(&word))
    }

    fn environments(&self) -> impl Iterator<Item = &String> {
        self.words.iter().filter(|word| is_environment(word))
    }

    /// The one item whose label is the same as this one or, failing that, the one whose label differs least by having
    /// more or fewer words.
    pub fn best_match<T>(&self, items: impl IntoIterator<Item = T>, label_of: impl Fn(&T) -> &Self) -> Option<T> {
        let distance = |other: &Self| {
            let is_related = self.is_part_of(other) || other.is_part_of(self);
            (is_related && !self.is_empty() && !other.is_empty()).then(|| self.words.len().abs_diff(other.words.len()))
        };
        only_least(items.into_iter().filter_map(|item| Some((distance(label_of(&item))?, item))))
    }
}

fn canonical(word: &str) -> String {
    usual_spelling(word).map_or_else(|| word.to_lowercase(), str::to_owned)
}

/// The item with the lowest score, unless another has the same.
pub fn only_least<S: Ord, T>(scored: impl Iterator<Item = (S, T)>) -> Option<T> {
    let mut scored = Vec::from_iter(scored);
    scored.sort_by(|a, b| b.0.cmp(&a.0));
    let (least, item) = scored.pop()?;
    scored.last().is_none_or(|(next, _)| *next != least).then_some(item)
}

/// Takes out of several labels the words that all of them have, such as a company's name. A usual environment stays, as
/// does everything if a label would be left without a word.
pub fn strip_shared_words<'a>(labels: impl IntoIterator<Item = &'a mut Label>) {
    let labels: Vec<_> = labels.into_iter().filter(|label| !label.is_empty()).collect();
    let Some(first) = labels.first() else { return };
    let shared = first.keeping(|word| !is_environment(word) && labels.iter().all(|label| label.words.contains(word)));
    if labels.iter().all(|label| !label.is_part_of(&shared)) {
        labels.into_iter().for_each(|label| *label = label.without(&shared));
    }
}
