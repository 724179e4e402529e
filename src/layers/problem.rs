//! The reasons why a layer, as it was found, is likely to fail or to be planned wrongly. Unlike a `Fault`, a problem
//! blocks nothing, since the server may supply what the repository lacks. `terrace layers` shows both.

use std::fmt;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Problem {
    /// The backend lacks these settings.
    IncompleteBackend(Vec<&'static str>),
    UnknownWorkspace,
    /// These var files fit the layer's one state, so it reads none of them.
    SeveralVarFiles(Vec<String>),
    /// A setting names a file that the repository does not have. `role` is such as "var file".
    MissingFile {
        role: &'static str,
        path: String,
    },
    /// These variables have neither a default nor a value.
    UnsetVariables(Vec<String>),
    /// Another tool gives these variables by `-var`, over a var file's values. Under Terrace the file would win.
    OutrankedVariables(Vec<String>),
    /// Terragrunt's `get_env` asks for this variable, and gives no default.
    UnsetEnvironmentVariable(String),
    /// `get_env` chooses a file by this variable, and the environment of the unit's folder has none.
    NoFileForEnvironment {
        variable: String,
        environment: String,
    },
    SyntaxError {
        path: String,
    },
}

/// How many names a message lists.
const LISTED: usize = 12;

fn list(names: &[impl AsRef<str>]) -> String {
    let listed: Vec<_> = names.iter().take(LISTED).map(|name| format!("`{}`", name.as_ref())).collect();
    match names.len().saturating_sub(LISTED) {
        0 => listed.join(", "),
        more => format!("{} and {more} more", listed.join(", ")),
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::IncompleteBackend(keys) => write!(
                f,
                "its backend lacks {}; unless the server supplies that, add a `backend_config` rule to .terrace.yml",
                list(keys)
            ),
            Self::UnknownWorkspace => f.write_str(
                "its code depends on the workspace, and nothing says which workspaces it has; list them under `layers` in .terrace.yml, with `workspace: default` if that is the only one",
            ),
            Self::SeveralVarFiles(files) => write!(
                f,
                "it reads none of {}, since nothing says which goes with its state; name the right ones in a `var_files` rule, or give each a state of its own under `layers` in .terrace.yml",
                list(files)
            ),
            Self::MissingFile { role, path } => {
                write!(f, "the {role} `{path}` is not in the repository; add the file, or correct the setting that names it")
            }
            Self::UnsetVariables(names) => write!(
                f,
                "nothing gives a value to {}; name a var file in a `var_files` rule, set `TF_VAR_` variables in an `env` rule, or mark as `sensitive` what the server supplies",
                list(names)
            ),
            Self::OutrankedVariables(names) => write!(
                f,
                "another tool gives {} by `-var`, but under Terrace a var file's value wins; put the right value in the var file",
                list(names)
            ),
            Self::UnsetEnvironmentVariable(name) => write!(
                f,
                "`get_env(\"{name}\")` chooses a file and is not known; set the variable in an `env` rule"
            ),
            Self::NoFileForEnvironment { variable, environment } => write!(
                f,
                "`get_env(\"{variable}\")` chooses a file, and there is none for `{environment}`; add the file, or set the variable in an `env` rule"
            ),
            Self::SyntaxError { path } => write!(f, "`{path}` cannot be parsed; correct its syntax"),
        }
    }
}
