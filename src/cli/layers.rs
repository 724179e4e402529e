//! `terrace layers`: lists the layers of a checkout in order, or only the layers that a change affects.

use std::{
    collections::BTreeMap,
    io::{self, Write},
    path::{Path, PathBuf},
    process::ExitCode,
    sync::Arc,
};

use serde::Serialize;

use super::output::{self, SHOWN, print, short_list, without_controls};
use crate::{
    common::ids::LayerName,
    git::{Affected, WorkingTree},
    layers::{
        Catalog, Layer, path,
        powers::{Place, Power, PowerKind},
    },
};

#[derive(clap::Args)]
pub struct Args {
    /// List only the layers in this folder [default: all of the repository that holds the current folder]
    dir: Option<PathBuf>,

    /// List only the layers that changes since the merge base with this branch or commit affect, and their new powers
    #[arg(long, value_name = "REF")]
    since: Option<String>,

    /// List only the layers that a change to this file or folder would affect; may be repeated
    #[arg(long, value_name = "PATH")]
    affected_by: Vec<PathBuf>,

    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Row<'a> {
    name: &'a LayerName,
    dir: &'a str,
    environment: Option<&'a str>,
    workspace: Option<&'a str>,
    var_files: &'a [String],
    backend_config: &'a [String],
    order: Option<i64>,
    after: &'a [LayerName],
    evidence: &'a [String],
    problems: Vec<String>,
    reasons: Vec<String>,
    /// Only with `--since`.
    #[serde(skip_serializing_if = "Option::is_none")]
    new_powers: Option<Vec<PowerRow>>,
}

#[derive(Serialize)]
struct PowerRow {
    kind: PowerKind,
    what: String,
    file: String,
    line: u32,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let checkout = WorkingTree::open(args.dir.as_deref().unwrap_or(Path::new("."))).await?;
    let catalog = checkout.catalog().await?;
    let is_filtered = args.since.is_some() || !args.affected_by.is_empty();
    let mut listed = if is_filtered {
        affected(&checkout, &catalog, &args).await?
    } else {
        catalog.layers().iter().map(|layer| Affected { layer: layer.clone(), reasons: Vec::new() }).collect()
    };
    listed.retain(|found| args.dir.is_none() || path::is_within(&found.layer.dir, &checkout.opened_in));

    let mut rows: Vec<_> = listed.iter().map(Row::new).collect();
    if let Some(reference) = &args.since {
        let layers: Vec<_> = listed.iter().map(|found| found.layer.clone()).collect();
        for (row, new) in rows.iter_mut().zip(checkout.new_powers(reference, &layers).await?) {
            row.new_powers = Some(new.powers.into_iter().map(PowerRow::from).collect());
            if !new.unread_modules.is_empty() {
                let places =
                    without_controls(&short_list(&Vec::from_iter(new.unread_modules.iter().map(Place::to_string))));
                eprintln!("note: only the server downloads the modules called at {places}, which may add new powers");
            }
        }
    }
    if args.json {
        print(serde_json::to_string_pretty(&rows)? + "\n")?;
    } else if !rows.is_empty() {
        print(table(&rows))?;
    } else if is_filtered {
        eprintln!("No layer is affected.");
    } else {
        eprintln!("No layers found. A layer is a folder with a `backend` or `provider` block, or a Terragrunt unit.");
    }
    print_notes(&checkout, &catalog, listed.iter().map(|found| &found.layer));
    Ok(ExitCode::SUCCESS)
}

async fn affected(checkout: &WorkingTree, catalog: &Catalog, args: &Args) -> anyhow::Result<Vec<Affected>> {
    let paths = args.affected_by.iter().map(|typed| checkout.locate(typed)).collect::<anyhow::Result<Vec<_>>>()?;
    let mut found = if paths.is_empty() { Vec::new() } else { checkout.affected_by(&paths).await? };
    let Some(reference) = &args.since else { return Ok(found) };

    let (changed, removed) = checkout.affected_since(reference).await?;
    warn_of_removed(&removed);
    for more in changed {
        match found.iter_mut().find(|known| known.layer.name == more.layer.name) {
            Some(known) => known.reasons.extend(more.reasons),
            None => found.push(more),
        }
    }
    let places: BTreeMap<_, _> = catalog.layers().iter().map(|layer| &layer.name).zip(0..).collect();
    found.sort_by_key(|found| places.get(&found.layer.name).copied().unwrap_or(usize::MAX));
    Ok(found)
}

impl<'a> Row<'a> {
    fn new(Affected { layer, reasons }: &'a Affected) -> Self {
        let mut reasons: Vec<_> = reasons.iter().map(|chain| chain.join(" → ")).collect();
        reasons.sort();
        reasons.dedup();
        Self {
            name: &layer.name,
            dir: &layer.dir,
            environment: layer.environment.as_deref(),
            workspace: layer.settings.workspace.as_deref(),
            var_files: &layer.settings.var_files,
            backend_config: &layer.settings.backend_config,
            order: layer.order,
            after: &layer.after,
            evidence: &layer.evidence,
            problems: problems(layer).collect(),
            reasons,
            new_powers: None,
        }
    }
}

impl From<Power> for PowerRow {
    fn from(Power { kind, what, place, .. }: Power) -> Self {
        let condition = if kind == PowerKind::Host { ", which counts if the plan has credentials" } else { "" };
        Self { kind, what: what + condition, file: place.file, line: place.line }
    }
}

/// Why a layer could not be planned or applied as it was found, each with the fix.
pub(super) fn problems(layer: &Layer) -> impl Iterator<Item = String> {
    let faults = layer.faults.iter().map(|fault| format!("it is blocked: {fault}"));
    faults.chain(layer.problems.iter().map(ToString::to_string))
}

/// Each layer is followed by the reasons why it is affected, its new powers and its problems.
fn table(rows: &[Row<'_>]) -> String {
    let cells = |row: &Row<'_>| {
        let order = row.order.map(|order| order.to_string()).unwrap_or_default();
        let (environment, workspace) = (row.environment.unwrap_or_default(), row.workspace.unwrap_or_default());
        let (var_files, after, evidence) = (short_list(row.var_files), short_list(row.after), short_list(row.evidence));
        [row.name, environment, workspace, &order, &var_files, &after, &evidence].map(String::from)
    };
    let heading = ["LAYER", "ENVIRONMENT", "WORKSPACE", "ORDER", "VAR FILES", "AFTER", "FOUND BY"];
    let mut lines = output::table(heading, rows.iter().map(cells)).into_iter();
    let mut text = lines.next().unwrap_or_default();
    for (row, line) in rows.iter().zip(lines) {
        text += &line;
        text.extend(row.reasons.iter().take(SHOWN).map(|reason| format!("  {}\n", without_controls(reason))));
        if row.reasons.len() > SHOWN {
            text += &format!("  and {} more\n", row.reasons.len() - SHOWN);
        }
        for PowerRow { what, file, line, .. } in row.new_powers.iter().flatten() {
            text += &format!("  new power at {}\n", without_controls(&format!("{file}:{line}: {what}")));
        }
        text.extend(row.problems.iter().map(|problem| format!("  problem: {}\n", without_controls(problem))));
    }
    text
}

/// Prints the notes on the repository and on these layers to standard error. One that several layers share is printed once.
pub(super) fn print_notes<'a>(checkout: &WorkingTree, catalog: &Catalog, layers: impl Iterator<Item = &'a Arc<Layer>>) {
    let mut notes = BTreeMap::<_, Vec<_>>::new();
    for layer in layers {
        layer.notes.iter().for_each(|note| notes.entry(note).or_default().push(layer.name.clone()));
    }
    let outside =
        (!checkout.is_repository).then_some("this folder is in no git repository, and is taken for the root of one");
    let general = outside.map(str::to_owned).into_iter().chain(catalog.notes.iter().cloned());
    let notes = general.chain(notes.iter().map(|(note, layers)| format!("{}: {note}", short_list(layers))));
    let text: String = notes.map(|note| format!("note: {}\n", without_controls(&note))).collect();
    let _ = io::stderr().write_all(text.as_bytes());
}

pub(super) fn warn_of_removed(layers: &[Arc<Layer>]) {
    for layer in layers {
        eprintln!(
            "warning: `{}` was removed, but its resources remain until someone destroys them",
            without_controls(&layer.name)
        );
    }
}
