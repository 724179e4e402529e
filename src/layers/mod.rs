//! Finds a repository's layers, the files and states that each reads, their order and their rules. A layer is what
//! Terrace plans and applies: a root module or Terragrunt unit with one state. Start at `discover`. Nothing here does
//! I/O or runs Terraform; the caller supplies the files of one commit.

pub mod address;
mod backend_keys;
mod cache;
mod catalog;
mod checkout;
mod config;
mod dependencies;
mod discover;
mod environments;
mod eval;
mod evidence;
mod glob;
mod guards;
pub(crate) mod hcl;
mod inputs;
mod layer;
mod limit;
mod lints;
mod location;
mod module;
mod order;
mod parameters;
pub mod path;
pub mod powers;
mod problem;
mod relations;
mod roots;
mod rule_files;
mod rules;
mod ruling;
mod script;
mod selector;
mod server_rules;
mod sources;
mod stacks;
mod state;
mod strictest;
#[cfg(test)]
mod tests;
mod tree;
pub mod trusted;
mod units;
mod windows;
mod yaml_limits;

pub use cache::Cache;
pub use catalog::Catalog;
pub use config::{Config, ConfigError, List, RepoPatterns, Rule, Text, parse_yaml, present};
pub use dependencies::{CheckedBy, Dependencies, ProviderRequirement, RemoteModule, VersionRequirement};
pub use discover::{DiscoveryError, discover};
pub use evidence::{OtherTool, ToolFile, Unread, UnreadValues, yaml};
pub use guards::{ChangeAction, ChangePattern, Guard, GuardMatch, routine_entries};
pub use inputs::Inputs;
pub use layer::{Fault, Layer};
pub use limit::Limit;
pub use module::{is_automatic_var_file, is_test_file};
pub use problem::Problem;
pub use rule_files::{owner_files, rule_files};
pub use rules::*;
pub use selector::{Selector, nearest};
pub use server_rules::{BackendEnv, ServerRules};
pub use stacks::Stack;
pub use tree::{Entry, Kind, Tree};
pub use windows::{Opening, Window, Windows};

/// How much of a file is read. A larger file of code blocks its layer; any other large file is just an input.
pub const MAX_FILE_BYTES: usize = 4 << 20;

/// The version of discovery. Raise it with any change that finds other layers or inputs in the same tree, so that every
/// repository's tracked branches are read anew.
pub const EDITION: &str = "5";
