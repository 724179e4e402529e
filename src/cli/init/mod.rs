//! `terrace init`: writes a first `.terrace.yml`, with what discovery could not settle and what another tool's rules say.

mod carry_over;
mod open_questions;

use std::{fs::OpenOptions, io::Write, path::PathBuf, process::ExitCode};

use anyhow::{Context, ensure};

use self::carry_over::CarriedOver;
use super::output::{print, without_controls};
use crate::{
    common::text::count,
    git::WorkingTree,
    layers::{Catalog, Config, ServerRules},
};

#[derive(clap::Args)]
pub struct Args {
    /// A folder of the repository
    #[arg(default_value = ".")]
    dir: PathBuf,

    /// Print the file instead of writing it
    #[arg(long)]
    stdout: bool,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let checkout = WorkingTree::open(&args.dir).await?;
    checkout.require_repository()?;
    let file = checkout.root().join(Config::PATH);
    ensure!(
        args.stdout || file.symlink_metadata().is_err(),
        "{} exists already, and is left as it is; `terrace init --stdout` prints what would have been written",
        Config::PATH
    );
    let config = Config::default().with_tool_files(checkout.repository.tool_files(&checkout.tree).await?);
    let catalog = checkout.repository.catalog(&checkout.tree, &config, &ServerRules::default()).await??;
    let carried = CarriedOver::from(&config.tool_files, &catalog);
    let text = write(&catalog, &config, &carried);
    if args.stdout {
        print(text)?;
        return Ok(ExitCode::SUCCESS);
    }

    let created = OpenOptions::new().write(true).create_new(true).open(&file);
    created
        .and_then(|mut it| it.write_all(text.as_bytes()))
        .with_context(|| format!("cannot write {}", file.display()))?;
    print(format!("Wrote {}. Read its comments, and then run `terrace check --strict`.\n", Config::PATH))?;
    for setting in &carried.left_behind {
        eprintln!("not carried over: {}", without_controls(setting));
    }
    Ok(ExitCode::SUCCESS)
}

fn write(catalog: &Catalog, config: &Config, carried: &CarriedOver) -> String {
    let mut text = comment(
        "",
        &format!(
            "Terrace's settings. It finds {} without them, as `terrace layers` shows, so only the rest belongs here.",
            count(catalog.layers().len(), "layer")
        ),
    );
    for file in &config.tool_files {
        text += &comment(
            "",
            &format!(
                "Folders, workspaces, var files and order are read from {}. Before you delete that file, list under `layers` whatever `terrace layers` shows no longer without it.",
                file.path
            ),
        );
    }

    let questions = open_questions::find(catalog);
    if !questions.layers.is_empty() {
        text += "\n# Entries here replace all that Terrace finds in their folder. Complete them, and take away the `#`.\nlayers:\n";
        text += &questions.layers;
    }
    if !questions.rules.is_empty() || !carried.rules.is_empty() {
        text += "\nrules:\n";
        text.extend(carried.rules.iter().map(|rule| format!("  - {rule}\n")));
        text += &questions.rules;
    }
    if !questions.in_the_code.is_empty() {
        text += "\n# To be mended in the code:\n";
        text += &questions.in_the_code;
    }
    if !carried.left_behind.is_empty() {
        text += "\n# Not carried over. In place of a step there are `before_init`, `after_apply` and `checks`; who may approve is\n";
        text += "# up to CODEOWNERS and `approvers`.\n";
        text.extend(carried.left_behind.iter().map(|setting| comment("", &format!("- {setting}"))));
    }
    text
}

/// A text as lines of a YAML comment, each of which starts with `indent`.
fn comment(indent: &str, text: &str) -> String {
    const WIDTH: usize = 116;
    let mut lines = vec![format!("{indent}#")];
    for word in without_controls(&Vec::from_iter(text.split_whitespace()).join(" ")).split(' ') {
        match lines.last_mut().filter(|line| line.len() + word.len() < WIDTH) {
            Some(line) => *line += &format!(" {word}"),
            None => lines.push(format!("{indent}# {word}")),
        }
    }
    lines.join("\n") + "\n"
}
