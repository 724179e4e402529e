//! `terrace owners`: shows who owns the given paths, according to the checkout's CODEOWNERS.

use std::{
    path::{Path, PathBuf},
    process::ExitCode,
};

use super::output::{print, without_controls};
use crate::{
    git::WorkingTree,
    layers::path,
    owners::{CodeOwners, Owner},
};

#[derive(clap::Args)]
pub struct Args {
    /// Files, which need not exist. A folder stands for its main.tf
    #[arg(required = true)]
    paths: Vec<PathBuf>,

    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let checkout = WorkingTree::open(Path::new(".")).await?;
    let found = load(&checkout).await?;
    if found.is_none() {
        checkout.require_repository()?;
    }
    let (file, code_owners) = found.unwrap_or_else(|| {
        eprintln!("note: there is no CODEOWNERS file in .github/, the repository's root or docs/");
        Default::default()
    });

    let (mut json, mut text) = (serde_json::Map::new(), String::new());
    let width = args.paths.iter().map(|typed| typed.to_string_lossy().chars().count()).max().unwrap_or(0).min(100);
    for typed in &args.paths {
        let found = checkout.locate(typed)?;
        let is_folder = typed.to_string_lossy().ends_with('/')
            || checkout.root().join(&found).symlink_metadata().is_ok_and(|entry| entry.is_dir());
        let line = code_owners.line_for(&if is_folder { path::child(&found, "main.tf") } else { found });
        let owners: Vec<_> = line.iter().flat_map(|line| &line.owners).map(Owner::to_string).collect();
        let named = if owners.is_empty() { "no owner".to_owned() } else { owners.join(" ") };
        let source = line.map(|line| format!("  ({file}:{})", line.number)).unwrap_or_default();
        text += &format!("{:width$}  {named}{source}\n", without_controls(&typed.to_string_lossy()));
        json.insert(typed.to_string_lossy().into_owned(), owners.into());
    }
    print(if args.json { serde_json::to_string_pretty(&json)? + "\n" } else { text })?;
    Ok(ExitCode::SUCCESS)
}

/// Reads the CODEOWNERS file, and warns of the lines that GitHub would skip.
pub(super) async fn load(checkout: &WorkingTree) -> anyhow::Result<Option<(&'static str, CodeOwners)>> {
    let found = checkout.repository.code_owners(&checkout.tree).await?;
    if let Some((file, code_owners)) = &found {
        if let Some(refusal) = &code_owners.refusal {
            anyhow::bail!("{refusal}");
        }
        code_owners.problems.iter().for_each(|problem| eprintln!("warning: {file}, {}", without_controls(problem)));
    }
    Ok(found)
}
