//! `terrace plan`: checks and plans layers of the user's checkout, without a server and without applying anything.

mod copy;
mod screen;

use std::{path::Path, process::ExitCode, sync::Arc};

use anyhow::{Context as _, bail};
use futures_util::{StreamExt as _, stream};
use tokio::signal::unix::SignalKind;
use tokio_util::sync::CancellationToken;

use self::screen::Screen;
use super::signals;
use crate::{
    git::WorkingTree,
    layers::{self, Catalog, Layer, Selector},
    run::{Failure, PlanOptions},
    runner::{self, Credentials, PlanRequest, Planned, Purpose, Runner, Setup},
    settings::{Concurrency, DataDir, Engines, Phase, PhaseVariables},
};

#[derive(clap::Args)]
pub struct Args {
    /// Layers, folders, globs or environments [default: every layer]
    selectors: Vec<String>,

    /// Only the layers that differ from the merge base with this branch or commit
    #[arg(long, value_name = "REF")]
    since: Option<String>,

    #[command(flatten)]
    engines: Engines,

    #[command(flatten)]
    concurrency: Concurrency,

    #[command(flatten)]
    data_dir: DataDir,
}

/// A layer to plan, and the paths of its inputs that changed.
struct Selected {
    layer: Arc<Layer>,
    changed: Vec<String>,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let checkout = WorkingTree::open(Path::new(".")).await?;
    let selected = choose(&checkout, &args).await?;
    if selected.is_empty() {
        eprintln!("note: there is no layer to plan");
        return Ok(ExitCode::SUCCESS);
    }
    let runner = Runner::new(runner::Settings {
        cache: args.data_dir.path.join("local-cache"),
        engine: args.engines.engine,
        downloads: args.engines.downloads,
        confinement: None,
    })?;
    // Engines have process groups of their own, so Ctrl-C reaches them only through Terrace.
    let stop = signals::cancel_on(&[SignalKind::interrupt(), SignalKind::terminate(), SignalKind::hangup()])?;
    let credentials = Credentials { env: PhaseVariables::from_env()?.of(Phase::Plan).clone(), ..Default::default() };
    let screen = Screen::new(selected.len());

    let plans = stream::iter(&selected).map(async |selected| {
        let _progress = screen.start(&selected.layer);
        let result = plan(&runner, &checkout, selected, credentials.clone(), &stop).await;
        screen
            .show(&selected.layer, &result)
            .map(|row| (row, result.is_ok_and(|it| Failure::of_checks(&it.summary).is_none())))
    });
    let ended: Vec<_> = plans.buffer_unordered(args.concurrency.slots.get()).collect().await;
    let (mut rows, passed): (Vec<_>, Vec<_>) = ended.into_iter().collect::<Result<_, _>>()?;
    rows.sort_by_cached_key(|row| selected.iter().position(|it| it.layer.name == row.layer));
    screen.finish(&rows)?;
    runner.tidy();
    Ok(if passed.contains(&false) { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

async fn choose(checkout: &WorkingTree, args: &Args) -> anyhow::Result<Vec<Selected>> {
    let catalog = checkout.catalog().await?;
    let selectors = args.selectors.iter().map(|word| selector(word, checkout, &catalog));
    let selectors = selectors.collect::<anyhow::Result<Vec<_>>>()?;
    let mut selected: Vec<Selected> = match &args.since {
        None => {
            let whole = |layer: &Arc<Layer>| Selected {
                layer: layer.clone(),
                changed: layer.inputs.differing(&Default::default()),
            };
            catalog.layers().iter().map(whole).collect()
        }
        Some(reference) => {
            let (affected, removed) = checkout.affected_since(reference).await?;
            super::layers::warn_of_removed(&removed);
            // Each reason leads from a changed file to the layer.
            let changed =
                |reasons: Vec<Vec<String>>| reasons.into_iter().filter_map(|chain| chain.into_iter().next()).collect();
            affected.into_iter().map(|it| Selected { layer: it.layer, changed: changed(it.reasons) }).collect()
        }
    };
    selected.retain(|it| selectors.is_empty() || selectors.iter().any(|selector| selector.matches(&it.layer)));
    // A layer's faults are shown with its plan.
    super::layers::print_notes(checkout, &catalog, std::iter::empty());
    Ok(selected)
}

/// Parses one selector. A folder may be relative to the user's current folder, as the shell completes it.
fn selector(word: &str, checkout: &WorkingTree, catalog: &Catalog) -> anyhow::Result<Selector> {
    let mut candidates =
        checkout.locate(Path::new(word)).into_iter().chain([word.to_owned()]).map(|it| Selector::parse(&it));
    if let Some(selector) = candidates.find(|selector| catalog.layers().iter().any(|layer| selector.matches(layer))) {
        return Ok(selector);
    }
    match layers::nearest(word, catalog.layers().iter().map(|layer| layer.name.as_str())) {
        Some(meant) => bail!("`{word}` selects no layer; did you mean `{meant}`?"),
        None => bail!("`{word}` selects no layer; `terrace layers` lists them"),
    }
}

async fn plan(
    runner: &Runner,
    checkout: &WorkingTree,
    selected: &Selected,
    credentials: Credentials,
    stop: &CancellationToken,
) -> Result<Planned, runner::Error> {
    let Selected { layer, changed } = selected;
    if stop.is_cancelled() {
        return Err(runner::Error::Stopped);
    }
    let workspace = runner.scratch().context("cannot make a folder for the run")?;
    copy::layer(checkout, layer, &workspace).await?;
    let setup = Setup { layer, credentials, modules: None, read_modules: Vec::new(), stop: stop.clone() };
    let options = PlanOptions { mode: layer.settings.mode, ..PlanOptions::default() };
    runner
        .plan(
            &workspace,
            PlanRequest {
                new_powers: runner::NewPowers::Possible,
                setup,
                options: &options,
                changed,
                purpose: Purpose::Display,
                apply_credentials: Default::default(),
            },
        )
        .await
}
