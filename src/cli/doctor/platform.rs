//! The checks of `terrace doctor` that concern the platform team's settings: whether all processes have the same rules,
//! whether the pools have runners, and whether plans are kept from the credentials of applies.

use std::ffi::OsStr;

use super::Checklist;
use crate::{
    runner::cloud_sign_in,
    server::Database,
    settings::{Phase, Platform, Settings},
    store::{
        self,
        processes::{self, Process},
    },
};

/// `own` is what this command was given, if that could be read.
pub async fn agreement(checklist: &mut Checklist, database: &Database, own: Option<&Platform>) -> sqlx::Result<()> {
    let in_force = processes::lock_agreement(&database.pool).await?.in_force;
    let mut running = processes::all(&database.pool).await?;
    running.retain(|process| !process.silent);
    let Some(first) = running.first() else { return Ok(()) };

    if running.iter().any(|process| process.rules_digest != first.rules_digest) {
        let line = |process: &Process| {
            let standing = match process.rules_digest == in_force {
                _ if process.stopping => "stopping",
                true => "in force",
                false => "takes no work",
            };
            format!("\n{:24}{standing}: {}", "", process.description)
        };
        let lines: String = running.iter().map(line).collect();
        checklist.fault(
            "rules",
            format!("running processes disagree on `rules`, `emergency` or `pools` in TERRACE_CONFIG{lines}"),
            "Give all the same file, and restart those that had another. Until then every file's rules hold.",
        );
    } else if own.is_some_and(|own| own.shared_rules.digest(&database.fingerprint_key) != first.rules_digest) {
        checklist.warning(
            "rules",
            "this command's TERRACE_CONFIG has other `rules`, `emergency` or `pools` than the running processes",
            "If the file has changed, restart all of them. If not, give this command the server's TERRACE_CONFIG.",
        );
    } else {
        checklist.ok("rules", "every running process has the same");
    }
    Ok(())
}

pub async fn pools(checklist: &mut Checklist, database: &Database, platform: &Platform) -> sqlx::Result<()> {
    let loads = store::pools::load(&database.pool, &platform.pools.names()).await?;
    for (pool, load) in platform.pools.iter().zip(loads) {
        let (name, runs) = (&pool.name, format!("{} runs going, {} queued", load.running, load.queued));
        match pool.kubernetes() {
            Some(jobs) => checklist.ok("pool", format!("{name}: a Job for each run, in {}; {runs}", jobs.namespace)),
            None if load.runners.is_empty() => checklist.warning(
                "pool",
                format!("{name} has no runner, so its runs wait; {runs}"),
                "Start `terrace runner` with TERRACE_URL, and the pool's token as TERRACE_RUNNER_TOKEN.",
            ),
            None => checklist.ok("pool", format!("{name}: {}; {runs}", load.runners.join(", "))),
        }
    }
    Ok(())
}

pub fn credentials(checklist: &mut Checklist, settings: &Settings, platform: &Platform) {
    let [plan, apply] = Phase::ALL.map(|phase| platform.phase_variables.of(phase));
    for (phase, variables) in Phase::ALL.into_iter().zip([plan, apply]).filter(|(_, variables)| !variables.is_empty()) {
        let names = Vec::from_iter(variables.keys().map(String::as_str)).join(", ");
        checklist.ok("credentials", format!("every {phase} gets {names}"));
    }
    let inherited = platform.inherited_variables(&settings.runs.pass_env).unwrap_or_default();
    let is_open_to_both = |name: &&str| {
        inherited.contains_key(OsStr::new(name)) || plan.get(*name).is_some_and(|it| apply.get(*name) == Some(it))
    };
    let shared: Vec<_> = cloud_sign_in::variables().filter(is_open_to_both).collect();
    if !shared.is_empty() {
        checklist.warning(
            "credentials",
            format!("plans of unreviewed code get the same {} as applies", shared.join(", ")),
            "Give plans read-only ones by TERRACE_PLAN_ENV_<NAME>, and applies theirs by TERRACE_APPLY_ENV_<NAME>.",
        );
    }
}
