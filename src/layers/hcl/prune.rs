//! Drops from parsed Terraform code the arguments that cannot lead to a file or a state, which are most. Terrace
//! evaluates code only to find the files and states that it reads, and pruning a file once spares that work for every
//! root module that uses the file.

use super::{Block, Expr};

/// What an argument's name says about the strings that it is given.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum PathHint {
    /// Only a string that starts at `path.module`, `./` or `../` is taken for a path.
    None,
    /// The string may be the path of a file or a folder.
    Path,
    /// The string is the path of something that is packed up whole, which may be the module's own folder.
    Package,
    /// The string is a command, and any of its words may be a path.
    Command,
    /// The string names nothing that is read, such as an output's path.
    Unread,
}

impl PathHint {
    pub fn of(name: &str) -> Self {
        let last_word = name.rsplit('_').next().unwrap_or(name);
        match (name, last_word) {
            ("output_path" | "working_dir" | "destination" | "excludes" | "description" | "depends_on", _) => {
                Self::Unread
            }
            ("source_dir" | "source_file" | "source_path" | "context" | "chart", _) => Self::Package,
            ("program" | "inline" | "interpreter" | "execute" | "arguments", _) | (_, "command" | "commands") => {
                Self::Command
            }
            ("source" | "dockerfile" | "playbook" | "pattern", _) => Self::Path,
            (_, "path" | "paths" | "file" | "files" | "filename" | "dir" | "directory" | "script" | "scripts") => {
                Self::Path
            }
            _ => Self::None,
        }
    }
}

pub fn is_file_function(name: &str) -> bool {
    name.starts_with("file") || matches!(name, "templatefile" | "sops_decrypt_file" | "mark_as_read")
}

pub fn is_kept_whole(block: &Block) -> bool {
    matches!(
        (block.kind.as_str(), block.label()),
        ("terraform" | "language" | "locals" | "module", _) | ("data", "terraform_remote_state" | "tfe_outputs")
    )
}

/// Prunes a block that is not kept whole, and returns whether the rest is worth keeping.
pub fn keep(block: &mut Block) -> bool {
    match block.kind.as_str() {
        "variable" | "output" => {
            block.attributes.retain(|attribute| {
                attribute.reads || matches!(&*attribute.name, "default" | "type" | "value" | "sensitive" | "ephemeral")
            });
            true
        }
        kind => {
            // An override file finds a provider's block by its alias.
            let is_alias = |name: &str| kind == "provider" && name == "alias";
            block.attributes.retain_mut(|attribute| {
                is_loop(&attribute.name) || is_alias(&attribute.name) || matters(&attribute.name, &mut attribute.value)
            });
            matches!(kind, "provider" | "import")
                || block.attributes.iter().any(|attribute| attribute.reads || !is_loop(&attribute.name))
        }
    }
}

fn is_loop(name: &str) -> bool {
    matches!(name, "for_each" | "iterator")
}

impl Expr {
    /// Whether a part of the expression reads a file, or starts a path.
    pub fn may_name_file(&self) -> bool {
        self.contains(&|part| match part {
            Expr::Call(call) => is_file_function(&call.name),
            Expr::Name(name) => name == "path",
            Expr::Text(text) => text.starts_with("./") || text.starts_with("../"),
            _ => false,
        })
    }
}

/// Whether the argument `name` may lead to a file. Also drops the parts of an object or a list that cannot.
fn matters(name: &str, value: &mut Expr) -> bool {
    match (PathHint::of(name), value) {
        (PathHint::None, Expr::Object(entries)) => {
            let is_kept_loop = |key: &Expr| key.text().is_some_and(is_loop);
            entries.retain_mut(|(key, value)| {
                is_kept_loop(key) || key.may_name_file() || matters(key.text().unwrap_or_default(), value)
            });
            entries.iter().any(|(key, value)| !is_kept_loop(key) || value.may_name_file())
        }
        (PathHint::None, Expr::List(items)) => {
            items.retain_mut(|item| matters(name, item));
            !items.is_empty()
        }
        // `repository` and `credentials` may take a path from a variable. Following the variables of every argument
        // would cost large modules too much.
        (PathHint::None, Expr::Steps(_, steps)) if steps.len() == 1 && matches!(name, "repository" | "credentials") => {
            true
        }
        (PathHint::None, value) => value.may_name_file(),
        (PathHint::Unread, value) if name == "description" || name == "depends_on" => value.may_name_file(),
        _ => true,
    }
}
