//! Reads the file of another tool that plans pull requests: Atlantis, Digger or Terrateam. Each of the three is turned
//! into the same `Project`s, whose steps are the commands that the tool would run. `variants.rs` reads those.
//!
//! Such a file is part of a repository's rules, like .terrace.yml, and is taken from the default branch.

mod atlantis;
mod digger;
mod inputs;
mod tag_query;
mod terrateam;
mod variants;

use std::{collections::BTreeSet, fmt, sync::Arc};

pub use inputs::ExtraInputs;
use serde_json::Value;
pub use variants::{Told, told};

use super::yaml;
use crate::{
    common::ids::Digest,
    layers::{MAX_FILE_BYTES, Tree, glob::Glob, module, path, roots::DOWNLOADED},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OtherTool {
    Atlantis,
    Digger,
    Terrateam,
}

/// The file of another tool.
#[derive(Clone)]
pub struct ToolFile {
    pub tool: OtherTool,
    pub path: &'static str,
    /// The document, or why it is no YAML.
    pub content: Result<Arc<Value>, String>,
    digest: Digest,
}

/// What another tool plans as one: a folder in one workspace.
#[derive(Clone, Debug, Default)]
pub struct Project {
    pub name: String,
    pub dir: String,
    /// Whether the file only covers the folder, as by a glob, and so does not say that the folder is deployed.
    pub is_from_glob: bool,
    /// The workspace that the file gives. Whether it is ever selected is up to the steps.
    pub workspace: String,
    /// What the tool does for a plan.
    pub steps: Vec<Step>,
    pub workflow: Workflow,
    /// The variables that the tool gives each step.
    pub variables: Vec<(&'static str, String)>,
    /// Globs of the files that lead to a plan, from the repository's root. A leading `!` takes files out again.
    pub inputs: Vec<String>,
    pub order: Option<i64>,
    /// The indexes of the projects that apply before this one.
    pub after: Vec<usize>,
}

/// Where a project's steps come from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Workflow {
    /// The tool's own default.
    #[default]
    Default,
    InTheFile,
    /// The file only names the workflow, and the tool's server defines it.
    OnTheServer,
}

#[derive(Clone, Debug)]
pub enum Step {
    /// Shell commands.
    Run(String),
    /// Sets a variable for the later steps to what these shell commands print.
    Env { name: String, command: String },
}

/// What a file says about one commit.
#[derive(Default)]
pub struct Declarations {
    pub projects: Vec<Project>,
    /// The folders that the tool is told to leave alone.
    pub left_out: BTreeSet<String>,
}

impl ToolFile {
    /// Where the tools look for their files. Of one tool's, the first counts.
    pub const PATHS: [(OtherTool, &str); 6] = [
        (OtherTool::Atlantis, "atlantis.yaml"),
        (OtherTool::Atlantis, "atlantis.yml"),
        (OtherTool::Digger, "digger.yml"),
        (OtherTool::Digger, "digger.yaml"),
        (OtherTool::Terrateam, ".terrateam/config.yml"),
        (OtherTool::Terrateam, ".terrateam/config.yaml"),
    ];

    pub fn parse(tool: OtherTool, path: &'static str, bytes: &[u8]) -> Self {
        let content = match bytes.len() > MAX_FILE_BYTES {
            true => Err("it is larger than the limit of 4 MB".to_owned()),
            false => yaml::parse(&encoding_rs::UTF_8.decode(bytes).0),
        };
        let content = content.and_then(|value| match value.is_object() || value.is_null() {
            true => Ok(Arc::new(value)),
            false => Err("it does not consist of keys with their values".to_owned()),
        });
        Self { tool, path, content, digest: Digest::of([bytes]) }
    }

    /// The length of the file's content, with its aliases expanded.
    pub(in crate::layers) fn size(&self) -> usize {
        self.content.as_ref().map_or(0, |content| content.to_string().len())
    }

    /// The projects that the file gives in `tree`, where globs may stand for their folders.
    pub(in crate::layers) fn declarations(&self, tree: &Tree) -> Result<Declarations, String> {
        let content = self.content.as_ref().map_err(String::clone)?;
        let mut folders = Folders::new(tree);
        let declarations = match self.tool {
            OtherTool::Atlantis => atlantis::read(content, &mut folders),
            OtherTool::Digger => digger::read(content, &mut folders),
            OtherTool::Terrateam if content["config_builder"]["enabled"] == true && content["dirs"].is_null() => {
                return Err("a `config_builder` script supplies its folders and workspaces".to_owned());
            }
            OtherTool::Terrateam => terrateam::read(content, &mut folders),
        };
        declarations.ok_or_else(|| "it expands into too much to follow".to_owned())
    }
}

/// Catalogs are cached by this text, and the document may be large.
impl fmt::Debug for ToolFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.path, self.digest)
    }
}

impl Step {
    /// The step that runs the engine with a tool's `extra_args`, which the shell expands.
    fn engine(subcommand: &str, extra_args: &Value) -> Self {
        Self::Run(format!("terraform {subcommand} {}", yaml::texts(extra_args).join(" ")))
    }

    fn select(workspace: &str) -> Self {
        Self::Run(format!("terraform workspace select {}", quoted(workspace)))
    }

    fn env(name: &str, value: &str) -> Self {
        Self::Env { name: name.to_owned(), command: format!("echo {}", quoted(value)) }
    }

    fn bytes(&self) -> usize {
        let (Self::Run(command) | Self::Env { command, .. }) = self;
        command.len()
    }
}

fn quoted(word: &str) -> String {
    format!("'{}'", word.replace('\'', r"'\''"))
}

/// The folders that hold code, which globs are matched against, and the limit on the work that one file may cause.
struct Folders<'a> {
    tree: &'a Tree,
    with_code: BTreeSet<&'a str>,
    steps: usize,
}

impl<'a> Folders<'a> {
    const MAX_STEPS: usize = 20_000_000;

    fn new(tree: &'a Tree) -> Self {
        let files = tree.iter().map(|(file, _)| &**file).filter(|file| module::is_code_or_unit_file(path::name(file)));
        let is_downloaded = |dir: &&str| path::segments(dir).any(|name| DOWNLOADED.contains(&name));
        Self { tree, with_code: files.map(path::parent).filter(|dir| !is_downloaded(dir)).collect(), steps: 0 }
    }

    /// None once the file has caused too much work.
    fn spend(&mut self, steps: usize) -> Option<()> {
        self.steps += steps;
        (self.steps <= Self::MAX_STEPS).then_some(())
    }

    /// Counts the work of reading a project's steps.
    fn admit(&mut self, project: Project) -> Option<Project> {
        let inputs: usize = project.inputs.iter().map(String::len).sum();
        self.spend(100 + inputs + project.steps.iter().map(|step| 10 + step.bytes()).sum::<usize>()).map(|()| project)
    }

    /// The folders with code that a path or a glob names, directly or by one of their files.
    fn matching(&mut self, written: &str) -> Option<Vec<&'a str>> {
        let Some(pattern) = path::join(".", written.trim()) else { return Some(Vec::new()) };
        if !is_glob(&pattern) {
            let dir = self.tree.resolve(&pattern).target.and_then(|real| self.with_code.get(&*real).copied());
            return Some(Vec::from_iter(dir));
        }
        self.spend(1_000 + self.with_code.len() * 5)?;
        let Ok(glob) = pattern.parse::<Glob>() else { return Some(Vec::new()) };
        let names_files = path::name(&pattern).contains('.');
        let fits =
            |dir: &&str| glob.matches(dir) || (names_files && self.tree.children(dir).any(|it| glob.matches(it)));
        Some(self.with_code.iter().copied().filter(fits).collect())
    }
}

fn is_glob(text: &str) -> bool {
    text.contains(['*', '?', '[', '{'])
}

/// Fills in each project's `after` from the names of the projects that it depends on.
fn with_order(projects: Vec<(Project, Vec<String>)>) -> Declarations {
    let names = projects.iter().enumerate().map(|(index, (project, _))| (project.name.clone(), index));
    let indexes = std::collections::HashMap::<_, _>::from_iter(names);
    let is_numbered = projects.iter().any(|(project, _)| project.order.is_some_and(|order| order != 0));
    let ordered = projects.into_iter().map(|(project, names)| Project {
        after: names.iter().filter_map(|name| indexes.get(name).copied()).collect(),
        // A project without a number is in the first group.
        order: is_numbered.then(|| project.order.unwrap_or(0)),
        ..project
    });
    Declarations { projects: ordered.collect(), left_out: BTreeSet::new() }
}

/// A glob that starts at the folder `dir`, from the repository's root. A leading `!` stays in front.
fn glob_from(dir: &str, glob: &str) -> Option<String> {
    let (sign, glob) = glob.trim().strip_prefix('!').map_or(("", glob.trim()), |rest| ("!", rest));
    Some(format!("{sign}{}", path::join(&globset::escape(dir), glob)?))
}
