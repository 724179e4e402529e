//! Defines a small syntax tree for HCL, and parses files into it. The tree keeps only as much as can decide which files
//! and states Terraform code reads. Parsing never fails: a broken file gives what could be made out, with a problem
//! noted.

mod json;
mod lookups;
mod native;
mod operators;
mod prune;
mod weight;

use std::sync::Arc;

use lookups::Lookup;
use native::Operators;
pub use native::UNPARSED_TEMPLATE;
pub use prune::{PathHint, is_file_function};

use super::{Limit, MAX_FILE_BYTES, backend_keys, yaml_limits};

/// A larger file is not taken for a backend's settings.
const MAX_BACKEND_CONFIG_BYTES: usize = 32 << 10;
/// A larger script or Makefile is not read for the engine's commands.
const MAX_COMMANDS_BYTES: usize = 512 << 10;
/// A script, Makefile or workflow has one of these if it can say anything about a layer.
const COMMAND_SIGNS: [&str; 7] =
    ["var-file", "backend-config", "workspace select", "workspace new", "TF_WORKSPACE", "dflook/", "include "];

/// How a file is parsed. Terraform code is also pruned: the arguments that cannot lead to a file or a state are
/// dropped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Format {
    /// `.tf` and `.tofu`
    Code,
    CodeJson,
    /// Override files are not pruned, since an argument that reads no file may replace one that does.
    Override,
    OverrideJson,
    /// Var files, backend config, tests and Terragrunt's files.
    Hcl,
    HclJson,
    /// JSON in which `${` means nothing.
    Json,
    Yaml,
    Template,
    /// A version manager's list of tools.
    Tools,
    /// Any file, which is parsed as HCL only if it may hold a backend's settings.
    BackendConfig,
    /// Plain text, such as a file that a Makefile includes.
    Text,
    /// Plain text, which is kept only if it may give the engine a var file, a backend config or a workspace.
    Commands,
}

/// One file, parsed. What lies outside any block is in a block of the kind `TOP`.
#[derive(Clone, Debug, Default)]
pub struct Source {
    pub blocks: Vec<Arc<Block>>,
    /// The blocks as they were before pruning, for working out what a plan could run, read or reach.
    pub unpruned: Vec<Arc<Block>>,
    pub problem: Option<ParseProblem>,
    pub uses_workspace: bool,
    pub lookups: Vec<Lookup>,
    /// The length of the file's text.
    pub bytes: usize,
}

/// The kind of the made-up block that holds a file's top-level attributes.
pub const TOP: &str = "";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ParseProblem {
    /// The file has a syntax error. `Source::blocks` holds the blocks that could be made out.
    Syntax,
    /// The file may well be valid, but is too large or too deeply nested to be read.
    TooLarge(Limit),
}

/// A top-level block. Nested blocks are attributes, as in HCL's JSON form. For example, the nested block `backend "s3"
/// {}` is held as `backend = { s3 = {} }`.
#[derive(Clone, Debug)]
pub struct Block {
    pub kind: String,
    pub labels: Vec<String>,
    pub attributes: Vec<Attribute>,
    pub line: u32,
}

#[derive(Clone, Debug)]
pub struct Attribute {
    pub name: String,
    pub value: Expr,
    /// Whether the value calls a function that reads a file.
    pub reads: bool,
    pub line: u32,
}

#[derive(Clone, Debug)]
pub enum Expr {
    Null,
    /// A string, a number or a boolean.
    Text(String),
    Template(Vec<Expr>),
    List(Vec<Expr>),
    Object(Vec<(Expr, Expr)>),
    Name(String),
    /// Attributes and indexes, one after the other.
    Steps(Box<Expr>, Vec<Expr>),
    /// An operator is a call too, with its sign as the name.
    Call(Box<Call>),
    /// A chain such as `a ? b : c ? d : e`. Each case is a condition and its result.
    Conditional {
        cases: Vec<(Expr, Expr)>,
        otherwise: Box<Expr>,
    },
    For(Box<For>),
    /// An expression whose value is not evaluated, with those of its parts that may read files.
    Opaque(Vec<Expr>),
    /// The code of an opaque expression as it is written, by which two such expressions are told apart.
    Verbatim(String),
}

#[derive(Clone, Debug)]
pub struct Call {
    pub name: String,
    pub arguments: Vec<Expr>,
    /// Whether `...` follows the last argument.
    pub spread: bool,
}

#[derive(Clone, Debug)]
pub struct For {
    pub key_name: Option<String>,
    pub value_name: String,
    pub collection: Expr,
    /// The key of each result. None if the loop makes a list.
    pub key: Option<Expr>,
    pub value: Expr,
    pub condition: Option<Expr>,
}

impl Format {
    /// Most files that are opened in search of evidence hold none, which a look at their text tells.
    fn is_worth_reading(self, text: &str) -> bool {
        match self {
            Self::BackendConfig => {
                let sets_key = |line: &str| backend_keys::all().any(|key| line.trim_start().starts_with(key));
                text.len() <= MAX_BACKEND_CONFIG_BYTES && text.lines().any(sets_key)
            }
            Self::Text => text.len() <= MAX_COMMANDS_BYTES,
            Self::Commands => text.len() <= MAX_COMMANDS_BYTES && COMMAND_SIGNS.iter().any(|sign| text.contains(sign)),
            _ => true,
        }
    }
}

impl Source {
    pub fn parse(bytes: &[u8], format: Format) -> Self {
        let (text, ..) = encoding_rs::UTF_8.decode(bytes);
        if !format.is_worth_reading(&text) {
            return Self::unparsed(ParseProblem::Syntax);
        }
        let mut source = match format {
            _ if bytes.len() > MAX_FILE_BYTES => native::guess(&text, ParseProblem::TooLarge(Limit::FileSize)),
            Format::Code | Format::Override => native::parse(&text, Operators::Opaque),
            Format::Text | Format::Commands => Self::of_value(Expr::Text(text.replace("\r\n", "\n"))),
            Format::Hcl | Format::BackendConfig => native::parse(&text, Operators::Parsed),
            Format::CodeJson | Format::OverrideJson | Format::HclJson => json::parse(&text),
            Format::Json => json::data(&text),
            Format::Yaml => json::of_yaml(serde_saphyr::from_str_with_options(&text, yaml_limits::options()).ok()),
            // Nearly every function that reads a file has `file` in its name, so other templates are not parsed.
            Format::Template if text.contains("file") => Self::of_value(native::template(&text)),
            Format::Template => Self::of_value(Expr::Null),
            Format::Tools => {
                let tools =
                    ["terraform", "tofu", "terragrunt"].into_iter().filter(|tool| text.to_lowercase().contains(tool));
                Self::of_value(Expr::List(tools.map(|tool| Expr::Text(tool.into())).collect()))
            }
        };
        source.bytes = bytes.len();
        if matches!(format, Format::Code | Format::CodeJson | Format::Override | Format::OverrideJson) {
            let mut values = source.blocks.iter().flat_map(|block| &block.attributes).map(|attribute| &attribute.value);
            // The operands of a comparison are not kept.
            let is_compared = ["terraform.workspace ==", "terraform.workspace !="].iter().any(|it| text.contains(it));
            let is_workspace = |part: &Expr| ["terraform", "tofu"].iter().any(|it| part.refers_to(it, "workspace"));
            source.uses_workspace = is_compared || values.any(|value| value.contains(&is_workspace));
            if source.uses_workspace || text.contains("[local.") || text.contains("lookup(") {
                source.lookups = lookups::find(&source.blocks);
            }
        }
        source.unpruned = source.blocks.clone();
        if matches!(format, Format::Code | Format::CodeJson) {
            source.blocks.retain_mut(|block| prune::is_kept_whole(block) || prune::keep(Arc::make_mut(block)));
        }
        source
    }

    pub fn unparsed(problem: ParseProblem) -> Self {
        Self { problem: Some(problem), ..Self::default() }
    }

    /// The value of a file that holds only one, such as a template or JSON data.
    pub fn value(&self) -> Option<&Expr> {
        self.blocks.first()?.get(TOP)
    }

    fn of_value(value: Expr) -> Self {
        Self { blocks: vec![Arc::new(Block::new(TOP, Vec::new(), [(TOP.to_owned(), value)]))], ..Self::default() }
    }
}

impl Block {
    fn new(kind: &str, labels: Vec<String>, attributes: impl IntoIterator<Item = (String, Expr)>) -> Self {
        Self::at(1, kind, labels, attributes.into_iter().map(|(name, value)| Attribute::new(name, value, 1)))
    }

    fn at(line: u32, kind: &str, labels: Vec<String>, attributes: impl IntoIterator<Item = Attribute>) -> Self {
        Self { kind: kind.to_owned(), labels, attributes: attributes.into_iter().collect(), line }
    }

    pub fn get(&self, name: &str) -> Option<&Expr> {
        self.attributes.iter().rfind(|attribute| attribute.name == name).map(|attribute| &attribute.value)
    }

    /// Every nested block of one kind.
    pub fn all<'a>(&'a self, kind: &'a str) -> impl Iterator<Item = &'a Expr> {
        self.attributes.iter().filter(move |attribute| attribute.name == kind).map(|attribute| &attribute.value)
    }

    pub fn label(&self) -> &str {
        self.labels.first().map_or("", String::as_str)
    }
}

impl Attribute {
    fn new(name: String, value: Expr, line: u32) -> Self {
        let is_read = |part: &Expr| matches!(part, Expr::Call(call) if is_file_function(&call.name));
        Self { name, reads: value.contains(&is_read), value, line }
    }

    /// The attribute's name, or for `dynamic "ingress"` the kind of the blocks that are generated.
    pub fn defines(&self) -> Vec<&str> {
        match self.name.as_str() {
            "dynamic" => self.value.entries().into_iter().map(|(kind, _)| kind).collect(),
            name => vec![name],
        }
    }
}

impl Expr {
    fn call(name: &str, arguments: Vec<Self>) -> Self {
        Self::Call(Box::new(Call { name: name.to_owned(), arguments, spread: false }))
    }

    pub fn text(&self) -> Option<&str> {
        if let Self::Text(text) = self { Some(text) } else { None }
    }

    /// An object's entries with plain keys. JSON may wrap blocks in lists.
    pub fn entries(&self) -> Vec<(&str, &Expr)> {
        match self {
            Self::Object(entries) => entries.iter().filter_map(|(key, value)| Some((key.text()?, value))).collect(),
            Self::List(items) => items.iter().flat_map(Self::entries).collect(),
            _ => Vec::new(),
        }
    }

    pub fn get(&self, name: &str) -> Option<&Expr> {
        self.entries().into_iter().rfind(|(key, _)| *key == name).map(|(_, value)| value)
    }

    /// Whether the expression refers to nothing and calls nothing.
    pub fn is_constant(&self) -> bool {
        !self.contains(&|part| matches!(part, Self::Name(_) | Self::Call(_) | Self::For(_)))
    }

    /// Whether a var file may hold the expression. Operators are allowed there, and functions and references are not.
    pub fn is_value(&self) -> bool {
        !self.contains(&|part| match part {
            Self::Call(call) => call.name.starts_with(char::is_alphabetic),
            _ => matches!(part, Self::Name(_) | Self::For(_)),
        })
    }

    fn refers_to(&self, name: &str, attribute: &str) -> bool {
        matches!(self, Self::Steps(start, steps)
            if matches!(&**start, Self::Name(found) if found == name) && steps.first().and_then(Self::text) == Some(attribute))
    }

    pub fn contains(&self, wanted: &impl Fn(&Self) -> bool) -> bool {
        let within = |part: &Self| part.contains(wanted);
        wanted(self)
            || match self {
                Self::Null | Self::Text(_) | Self::Name(_) | Self::Verbatim(_) => false,
                Self::Template(parts) | Self::List(parts) | Self::Opaque(parts) => parts.iter().any(within),
                Self::Object(entries) => entries.iter().any(|(key, value)| within(key) || within(value)),
                Self::Steps(first, rest) => within(first) || rest.iter().any(within),
                Self::Conditional { cases, otherwise } => {
                    cases.iter().any(|(condition, result)| within(condition) || within(result)) || within(otherwise)
                }
                Self::Call(call) => call.arguments.iter().any(within),
                Self::For(each) => {
                    [&each.collection, &each.value].into_iter().chain(&each.key).chain(&each.condition).any(within)
                }
            }
    }
}
