//! Parses `.terrace.yml`, a repository's settings: folders to ignore, layers (root modules, each with one state) to add
//! to those that Terrace finds itself, and rules for the layers. Editors show the doc comments of the types here, by
//! way of the JSON Schema.

mod checks;
mod entries;
mod error;
mod forms;
mod repos;
mod rule;
mod values;

pub use error::{ConfigError, parse_yaml};
use forms::or_empty;
pub use forms::{List, Text, present};
pub use repos::RepoPatterns;
pub use rule::Rule;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_saphyr::Spanned;
use values::{Folder, Name};

use super::{ToolFile, glob::Glob};

/// Terrace's settings for one repository.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(title = ".terrace.yml")]
pub struct Config {
    /// Folders that hold no layers, as globs from the repository's root.
    pub(super) ignore: List<Text<Glob>>,
    /// Layers that discovery cannot see. They replace what it found in their folder.
    #[serde(deserialize_with = "or_empty")]
    #[schemars(with = "Option<Vec<Declared>>")]
    pub(super) layers: Vec<Spanned<Declared>>,
    /// Read from top to bottom; for each key, the last rule that matches a layer wins.
    #[serde(deserialize_with = "or_empty")]
    #[schemars(with = "Option<Vec<Rule>>")]
    pub(super) rules: Vec<Spanned<Rule>>,
    /// The files of other tools in the same commit, which count as part of the rules.
    #[serde(skip)]
    pub tool_files: Vec<ToolFile>,
}

/// One layer.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Layer")]
pub(super) struct Declared {
    /// Its folder, from the repository's root.
    pub dir: Text<Folder>,
    /// By default its folder, followed by `:` and its environment if it is given one.
    name: Option<Text<Name>>,
    /// Sets it apart from other layers of its folder, and is a selector for rules and commands.
    pub environment: Option<Text<Name>>,
    /// The engine's workspace.
    pub workspace: Option<Text<Name>>,
    /// Files from `dir`, or with a leading `/` from the repository's root.
    #[serde(default)]
    pub var_files: List<Text<Name>>,
    /// Files, like `var_files`, or `key=value`.
    #[serde(default)]
    pub backend_config: List<Text<Name>>,
}

impl Declared {
    pub fn name(&self) -> String {
        match (&self.name, &self.environment) {
            (Some(name), _) => name.to_string(),
            (None, Some(environment)) => format!("{}:{}", *self.dir, **environment),
            (None, None) => self.dir.to_string(),
        }
    }
}

impl Config {
    pub const PATH: &str = ".terrace.yml";

    /// The paths of all files that a `Config` is read from.
    pub fn paths() -> impl Iterator<Item = &'static str> {
        [Self::PATH].into_iter().chain(ToolFile::PATHS.map(|(_, path)| path))
    }

    pub fn parse(bytes: &[u8]) -> Result<Self, ConfigError> {
        let config = parse_yaml::<Option<Self>>(bytes)?.unwrap_or_default();
        let mut names = std::collections::HashSet::new();
        if let Some(twice) = config.layers.iter().find(|layer| !names.insert(layer.value.name())) {
            let name = twice.value.name();
            return Err(ConfigError::at(twice, format!("`{name}` is listed twice; give each its own `environment`")));
        }
        for rule in &config.rules {
            if let Some(repos) = &rule.value.repos {
                return Err(ConfigError::at(repos, "`repos` belongs in the server's own file; remove it here"));
            }
            if rule.value.selectors.as_ref().is_none_or(|selectors| selectors.is_empty()) {
                return Err(ConfigError::at(rule, "this rule has no `match`; `match: \"**\"` selects every layer"));
            }
        }
        let in_rules = config.rules.iter().flat_map(|rule| rule.value.globs());
        Glob::check_total(config.ignore.iter().map(|glob| &glob.0).chain(in_rules))
            .map_err(|message| ConfigError { line: 1, message: message.into() })?;
        Ok(config)
    }

    /// Roughly the bytes of text that the settings stand for.
    pub fn size(&self) -> usize {
        format!("{self:?}").len() + self.tool_files.iter().map(ToolFile::size).sum::<usize>()
    }

    pub fn with_tool_files(self, tool_files: Vec<ToolFile>) -> Self {
        Self { tool_files, ..self }
    }

    pub(super) fn ignores(&self, dir: &str) -> bool {
        self.ignore.iter().any(|glob| glob.covers(dir))
    }

    /// Whether an entry under `layers` is for this folder.
    pub(super) fn declares(&self, dir: &str) -> bool {
        self.layers.iter().any(|layer| layer.value.dir.0.0 == dir)
    }

    /// The JSON Schema, for editors.
    pub fn schema() -> String {
        let generator = schemars::generate::SchemaSettings::draft07().into_generator();
        format!("{:#}\n", generator.into_root_schema_for::<Self>().as_value())
    }
}
