//! The checks of `terrace doctor` that concern a worker's machine: git, an engine and the sandbox.

use tokio::process::Command;

use super::Checklist;
use crate::{
    layers::Engine,
    runner::{
        sandbox,
        versions::{Downloads, Versions, program_name},
    },
    settings::Settings,
};

/// The first version of git whose `merge-tree` can merge in a bare repository.
const OLDEST_GIT: (u32, u32) = (2, 38);

pub async fn check(checklist: &mut Checklist, settings: &Settings) {
    let fix = format!("Install git {}.{} or later.", OLDEST_GIT.0, OLDEST_GIT.1);
    match git_version().await {
        Some(version @ (major, minor)) if version >= OLDEST_GIT => checklist.ok("git", format!("{major}.{minor}")),
        Some((major, minor)) => checklist.fault("git", format!("{major}.{minor} is too old"), fix),
        None => checklist.fault("git", "it is not on the PATH", fix),
    }
    engines(checklist, settings).await;
    confinement(checklist, settings);
}

fn confinement(checklist: &mut Checklist, settings: &Settings) {
    let mode = settings.runs.containment.sandbox;
    // Another check reports a file that cannot be read.
    let has_network_rules = settings.platform().is_ok_and(|platform| platform.network.has_entries());
    match (sandbox::require(mode, has_network_rules), sandbox::shortfall(mode)) {
        (Err(obstacle), _) => checklist.fault("sandbox", "no worker can start here", obstacle.to_string()),
        (Ok(()), Some(shortfall)) => checklist.warning("sandbox", "runs are not fully confined", shortfall),
        (Ok(()), None) => checklist.ok("sandbox", "Landlock confines runs"),
    }
}

async fn git_version() -> Option<(u32, u32)> {
    let output = Command::new("git").arg("--version").output().await.ok()?;
    let mut numbers = str::from_utf8(&output.stdout).ok()?.split_whitespace().nth(2)?.split('.').map(str::parse);
    Some((numbers.next()?.ok()?, numbers.next()?.ok()?))
}

async fn engines(checklist: &mut Checklist, settings: &Settings) {
    let chosen = &settings.runs.engines;
    let versions = Versions::new(settings.data_dir().join("engines"), chosen.engine, chosen.downloads.clone());
    let mut has_default = false;
    for engine in [Engine::Tofu, Engine::Terraform, Engine::Terragrunt] {
        if let Some(program) = versions.installed(engine).await.first() {
            checklist.ok("engine", format!("{} at {}", program.release, program.path.display()));
            has_default |= chosen.engine.map_or(engine != Engine::Terragrunt, |wanted| wanted == engine);
        }
    }
    let missing = format!("no working {} is on the PATH", chosen.engine.map_or("tofu or terraform", program_name));
    match (has_default, &chosen.downloads) {
        (true, _) => {}
        (false, Downloads::Off) => checklist.fault("engine", missing, "Install one, or unset TERRACE_DOWNLOADS."),
        (false, _) => checklist.warning("engine", missing, "The first plan will download one."),
    }
}
