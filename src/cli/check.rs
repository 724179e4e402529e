//! `terrace check`: validates `.terrace.yml` and CODEOWNERS in a checkout, or prints the schema of `.terrace.yml`.

use std::{path::PathBuf, process::ExitCode};

use anyhow::{bail, ensure};

use super::{
    layers::{print_notes, problems},
    output::{print, without_controls},
};
use crate::{
    common::text::count,
    git::WorkingTree,
    layers::{Config, Problem},
};

#[derive(clap::Args)]
pub struct Args {
    /// A folder of the repository
    #[arg(default_value = ".")]
    dir: PathBuf,

    /// Also fail if a layer has a problem, such as a shared state or an unknown workspace
    #[arg(long)]
    strict: bool,

    /// Print the JSON Schema of .terrace.yml instead, for editors
    #[arg(long)]
    schema: bool,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    if args.schema {
        print(Config::schema())?;
        return Ok(ExitCode::SUCCESS);
    }
    let checkout = WorkingTree::open(&args.dir).await?;
    let catalog = checkout.catalog().await?;
    print_notes(&checkout, &catalog, catalog.layers().iter());
    super::owners::load(&checkout).await?;

    let mut troubled = 0;
    for layer in catalog.layers() {
        problems(layer)
            .for_each(|problem| eprintln!("{}", without_controls(&format!("warning: {}: {problem}", layer.name))));
        troubled += usize::from(problems(layer).next().is_some());
    }
    let missing = catalog.layers().iter().flat_map(|layer| &layer.problems).find_map(|problem| match problem {
        Problem::MissingFile { path, .. } => Some(without_controls(path)),
        _ => None,
    });
    if let Some(path) = missing {
        bail!("a setting names `{path}`, which is not in the repository");
    }
    ensure!(
        !args.strict || troubled == 0,
        "{troubled} of {} layers have warnings (see above), which --strict treats as errors",
        catalog.layers().len()
    );

    let verdict = match checkout.repository.tree(&checkout.tree).await?.get(Config::PATH) {
        Some(_) => ".terrace.yml is valid",
        None => "There is no .terrace.yml, so the defaults apply",
    };
    print(format!("{verdict}. Found {}.\n", count(catalog.layers().len(), "layer")))?;
    Ok(ExitCode::SUCCESS)
}
