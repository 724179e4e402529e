//! `terrace find`: says which layer manages a resource, from the server's database.

use std::{collections::HashMap, process::ExitCode};

use anyhow::Result;
use serde_json::{Value, json};

use super::output::{self, print};
use crate::{
    common::{ids::ChangeId, text::count},
    report::title_of,
    server::Database,
    settings::Storage,
    store::{
        self,
        history::{self, ChangeLabel},
        resources::{self, CloudIds, Found, Gaps, LARGEST_PAGE, LastChange, Matches, Query, Readable, Window},
    },
};

type Labels = HashMap<ChangeId, ChangeLabel>;

#[derive(clap::Args)]
pub struct Args {
    /// A resource's address, type, name or cloud id, or a part of one
    query: String,

    /// Print the resources as JSON
    #[arg(long)]
    json: bool,

    /// Print at most this many
    #[arg(long, default_value_t = 100, value_parser = clap::value_parser!(u32).range(1..=i64::from(LARGEST_PAGE)))]
    limit: u32,

    /// Leave out this many at the start
    #[arg(long, default_value_t = 0)]
    offset: u32,

    #[command(flatten)]
    storage: Storage,
}

pub async fn run(Args { query, json, limit, offset, storage }: Args) -> Result<ExitCode> {
    let query: Query = query.parse()?;
    let database = Database::open_existing(&storage).await?;
    let repos = Vec::from_iter(store::repos::installed(&database.pool).await?.into_iter().map(|(repo, _)| repo));
    let readable = Vec::from_iter(repos.iter().map(|&repo| Readable { repo, cloud_ids: CloudIds::Shown }));
    let Gaps { without_backup, unread } = resources::gaps(&database.pool, &repos).await?;
    let Matches { items, has_more } =
        resources::search(&database.pool, &readable, &query, Window { offset, limit }).await?;
    let changes = Vec::from_iter(items.iter().flat_map(|found| &found.last_change).map(|change| change.id));
    let labels = history::labels(&database.pool, &changes).await?;

    if json {
        let document =
            json!({"items": Vec::from_iter(items.iter().map(|found| as_json(found, &labels))), "has_more": has_more});
        print(serde_json::to_string_pretty(&document)? + "\n")?;
    } else if items.is_empty() {
        eprintln!("No resource matches.");
    } else {
        print(table(&items, &labels))?;
    }
    if has_more {
        eprintln!("note: more resources match; narrow the search, or add --offset {}", offset.saturating_add(limit));
    }
    if unread > 0 {
        let layers = count(unread as usize, "layer");
        eprintln!(
            "note: the newest state backup of {layers} has not been read yet; if this lasts, see the workers' log"
        );
    }
    if items.is_empty() && without_backup > 0 {
        let layers = count(without_backup as usize, "layer");
        eprintln!("note: {layers} could not be searched; a layer's resources are known once Terrace has applied it");
    }
    Ok(ExitCode::SUCCESS)
}

fn as_json(found: &Found, labels: &Labels) -> Value {
    let change = |change: &LastChange| {
        let label = labels.get(&change.id);
        json!({
            "kind": change.kind,
            "number": change.number,
            "title": label.map(title_of),
            "author": label.and_then(ChangeLabel::author),
            "applied_at": change.at,
        })
    };
    json!({
        "repository": found.repository,
        "layer": found.layer,
        "environment": found.environment,
        "address": found.address,
        "type": found.r#type,
        "name": found.name,
        "id": found.cloud_id,
        "last_change": found.last_change.as_ref().map(change),
        "as_of": found.as_of,
        "outdated": found.is_outdated,
        "retired": found.is_retired,
    })
}

fn table(items: &[Found], labels: &Labels) -> String {
    let rows = items.iter().map(|found| {
        let note = match found {
            Found { is_retired: true, .. } => "Terrace no longer manages this state",
            Found { is_outdated: true, .. } => "a later apply may have changed or destroyed it",
            _ => "",
        };
        [
            found.repository.clone(),
            found.layer.clone(),
            found.address.clone(),
            found.cloud_id.clone().unwrap_or_default(),
            found
                .last_change
                .as_ref()
                .map_or("not known".to_owned(), |change| describe(change, labels.get(&change.id))),
            note.to_owned(),
        ]
    });
    output::table(["REPOSITORY", "LAYER", "ADDRESS", "ID", "LAST CHANGE", "NOTE"], rows).concat()
}

fn describe(change: &LastChange, label: Option<&ChangeLabel>) -> String {
    let name = change.number.map_or_else(|| change.kind.replace('_', " "), |number| format!("#{number}"));
    let author = label.and_then(ChangeLabel::author).map(|author| format!(" by {author}")).unwrap_or_default();
    let title = label.map(|label| format!(": {}", title_of(label))).unwrap_or_default();
    format!("{name}{author} on {}{title}", change.at.format("%Y-%m-%d"))
}
