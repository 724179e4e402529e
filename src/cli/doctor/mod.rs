//! `terrace doctor`: tests an installation, and gives the fix for each fault.

mod app;
mod machine;
mod platform;

use std::{fmt::Display, process::ExitCode};

use crate::{
    server::{Database, credentials},
    settings::{Platform, Settings},
    store,
};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    settings: Settings,
}

pub async fn run(Args { settings }: Args) -> anyhow::Result<ExitCode> {
    let mut checklist = Checklist::default();
    let platform = settings.platform();
    match (&platform, &settings.storage.config) {
        (Err(error), _) => {
            checklist.fault("config", format!("{error:#}"), "Correct it: the server does not start like this.")
        }
        (Ok(_), Some(path)) => checklist.ok("config", path.display()),
        (Ok(_), None) => {}
    }
    if let Ok(platform) = &platform {
        platform::credentials(&mut checklist, &settings, platform);
    }
    let stored = database(&mut checklist, &settings, platform.as_ref().ok()).await.unwrap_or_else(|error| {
        let fix = "Give this command the server's DATABASE_URL, TERRACE_ENCRYPTION_KEY and TERRACE_DATA_DIR.";
        checklist.fault("database", format!("{error:#}"), fix);
        app::Stored::default()
    });
    app::check(&mut checklist, &settings, stored).await;
    machine::check(&mut checklist, &settings).await;
    Ok(checklist.close())
}

/// Checks the database and the running processes. Returns what the database holds about the App.
async fn database(
    checklist: &mut Checklist,
    settings: &Settings,
    platform: Option<&Platform>,
) -> anyhow::Result<app::Stored> {
    let database = Database::open(&settings.storage).await?;
    let load = store::metrics::load(&database.pool).await?;
    checklist.ok("database", "it answers, and the encryption key opens it");
    match load.workers {
        0 => checklist.warning("workers", "none is running", "Start `terrace serve`, with the role `all` or `worker`."),
        workers => {
            checklist.ok("workers", format!("{workers} alive; {} runs going, {} queued", load.running, load.queued))
        }
    }
    platform::agreement(checklist, &database, platform).await?;
    if let Some(platform) = platform {
        platform::pools(checklist, &database, platform).await?;
    }
    Ok(app::Stored {
        credentials: credentials::stored(&database.pool, &database.keyring).await?,
        account_names: store::account_names::all(&database.pool).await?,
    })
}

/// Counts the findings, and prints each at once, since some checks take a while.
#[derive(Default)]
struct Checklist {
    faults: usize,
    warnings: usize,
}

impl Checklist {
    fn ok(&mut self, part: &str, finding: impl Display) {
        println!("ok       {part:<12} {finding}");
    }

    /// For a finding with which Terrace works, but one of its features does not.
    fn warning(&mut self, part: &str, finding: impl Display, fix: impl Display) {
        self.warnings += 1;
        println!("warning  {part:<12} {finding}\n{:22}{fix}", "");
    }

    fn fault(&mut self, part: &str, finding: impl Display, fix: impl Display) {
        self.faults += 1;
        println!("FAULT    {part:<12} {finding}\n{:22}{fix}", "");
    }

    fn close(self) -> ExitCode {
        println!("\nFaults: {}. Warnings: {}.", self.faults, self.warnings);
        if self.faults == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE }
    }
}
