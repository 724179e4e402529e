//! `terrace state`: lists the state backups in the server's database, or prints one.

use std::process::ExitCode;

use anyhow::{Result, bail};

use super::output::{self, print};
use crate::{
    common::ids::RunId,
    layers,
    server::{Database, backups},
    settings::Storage,
    store::{
        self,
        backups::{Backup, Which},
    },
};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List state backups, newest first
    List {
        /// Only those of this repository, as owner/name
        repository: Option<String>,
        /// Only those of this layer
        layer: Option<String>,
        #[command(flatten)]
        storage: Storage,
    },
    /// Print a layer's newest state backup. It holds the layer's secrets in clear
    Get {
        /// As owner/name
        repository: String,
        layer: String,
        /// Print the backup that this run left instead
        #[arg(long)]
        run: Option<uuid::Uuid>,
        #[command(flatten)]
        storage: Storage,
    },
}

pub async fn run(Args { command }: Args) -> Result<ExitCode> {
    match command {
        Command::List { repository, layer, storage } => {
            let database = Database::open_existing(&storage).await?;
            let which = Which::Named(repository.as_deref(), layer.as_deref().map(normalised));
            match store::backups::list(&database.pool, which).await?.as_slice() {
                [] => eprintln!("There are no such state backups. One is taken after every apply."),
                found => print(table(found))?,
            }
        }
        Command::Get { repository, layer, run, storage } => {
            let database = Database::open_existing(&storage).await?;
            let all = store::backups::list(&database.pool, Which::Named(Some(&repository), None)).await?;
            let backup = choose(&all, &repository, normalised(&layer), run.map(RunId))?;
            let state = backups::read(&database.pool, &database.keyring, backup).await?;
            if backup.errored {
                eprintln!("note: the backend refused this state, so it is newer than what the backend holds");
            }
            print(state)?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// Removes the `./` and the trailing slash that a shell's completion adds to a folder's name.
fn normalised(layer: &str) -> &str {
    layer.trim_end_matches('/').trim_start_matches("./")
}

fn choose<'a>(all: &'a [Backup], repository: &str, layer: &str, run: Option<RunId>) -> Result<&'a Backup> {
    if let Some(found) = all.iter().find(|backup| backup.layer == layer && run.is_none_or(|run| backup.run_id == run)) {
        return Ok(found);
    }
    let hint = match layers::nearest(layer, all.iter().map(|backup| backup.layer.as_str())) {
        Some(near) if near != layer => format!("did you mean {near}?"),
        _ => "`terrace state list` shows what there is".into(),
    };
    let from = run.map(|run| format!(" from the run {run}")).unwrap_or_default();
    bail!("{repository} has no state backup of {layer}{from}; {hint}")
}

fn table(backups: &[Backup]) -> String {
    let rows = backups.iter().map(|backup| {
        let place = backup.location.as_deref().and_then(|url| url.split(':').next()).unwrap_or("database");
        [
            backup.taken_at.format("%Y-%m-%dT%H:%M:%SZ").to_string(),
            backup.repository.clone(),
            backup.layer.clone(),
            backup.run_id.to_string(),
            backup.size.to_string(),
            format!("{place}{}", if backup.errored { " (the backend refused this state)" } else { "" }),
        ]
    });
    output::table(["TAKEN", "REPOSITORY", "LAYER", "RUN", "BYTES", "KEPT IN"], rows).concat()
}
