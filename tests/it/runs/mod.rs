//! What happens inside a run: the engine, its sandbox, providers and the saved plan.

mod applying;
mod engines;
mod folders;
mod limits;
mod masking;
#[cfg(target_os = "linux")]
mod network;
mod plan_files;
mod providers;
mod sandbox;
mod states;
mod terminal;
mod terragrunt;

use std::{fs, path::Path};

use crate::kit::{
    files::{Files, owners},
    hcl::layer,
    tools,
};

const ENGINES: [&str; 2] = ["tofu", "terraform"];
const OWNERS: &str = "* @acme/sre";

/// A default branch on which the state backend's host is known, so that a new layer with credentials needs no go-ahead.
fn with_known_backend() -> Files {
    owners(OWNERS) + layer("known", "v1")
}

/// A resource whose creation runs a shell script.
fn script(name: &str, script: &str) -> String {
    let command = crate::kit::hcl::quoted(script);
    format!(
        "resource \"terraform_data\" \"{name}\" {{\n  provisioner \"local-exec\" {{\n    command = {command}\n  }}\n}}\n"
    )
}

/// Puts in `folder` an `engine` that runs a shell script around the real one, as a provider could, and gives the PATH
/// that finds it. In the script, `real` runs the engine and `$1` is its subcommand.
fn wrap(folder: &Path, engine: &str, script: &str) -> String {
    let real = tools::find(engine);
    let text = format!("#!/bin/sh\nreal() {{ {} \"$@\"; }}\n{script}\n", real.display());
    fs::create_dir_all(folder).unwrap();
    crate::kit::checkout::write(folder, crate::kit::files::executable(engine, &text));
    format!("{}:{}", folder.display(), tools::environment()["PATH"])
}
