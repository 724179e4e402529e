//! What the runs of one process share. A worker has one, and so has a runner.

use std::{path::PathBuf, sync::Arc, time::Duration};

use anyhow::Result;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;
use tracing::warn;

use super::{Link, slots::Slots};
use crate::{
    dispatch::queue::Member,
    pools::archive,
    runner::{self, Confinement, Runner, sandbox},
    settings::{PhaseVariables, Platform, Runs, SandboxPath},
};

const TIDY_EVERY: Duration = Duration::from_secs(3600);

/// How the machine is set up for runs.
pub struct Machine<'a> {
    pub runs: &'a Runs,
    /// On a runner, this has nothing but what the process's environment hands to runs.
    pub platform: &'a Platform,
    pub data_dir: PathBuf,
    /// What no run may read.
    pub private_paths: Vec<PathBuf>,
}

/// How many runs a process takes from the queue.
#[derive(Clone, Copy, PartialEq)]
pub enum Intake {
    UntilShutdown,
    /// As in a Kubernetes Job.
    OneRun,
}

pub struct Executor {
    pub(super) runner: Runner,
    pub(super) queue: Link<Member>,
    /// Wakes the loop over the queue.
    pub(super) wakeup: Arc<Notify>,
    pub(super) shutdown: CancellationToken,
    pub(super) slots: usize,
    pub(super) sandbox: sandbox::Mode,
    pub(super) data_dir: PathBuf,
    /// `TERRACE_PLAN_ENV_*` and `TERRACE_APPLY_ENV_*` of this process.
    pub(super) variables: PhaseVariables,
    pub(super) gives_plans_credentials: bool,
}

impl Executor {
    pub fn new(
        machine: Machine,
        queue: Link<Member>,
        wakeup: Arc<Notify>,
        shutdown: CancellationToken,
    ) -> Result<Self> {
        let Machine { runs, platform, data_dir, private_paths } = machine;
        let grant = |path: &SandboxPath| match path.writable {
            true => sandbox::Grant::write(&path.path),
            false => sandbox::Grant::read(&path.path),
        };
        let runner = Runner::new(runner::Settings {
            cache: data_dir.join("cache"),
            engine: runs.engines.engine,
            downloads: runs.engines.downloads.clone(),
            confinement: Some(Confinement {
                mode: runs.containment.sandbox,
                limits: runs.containment.limits(),
                pass_env: runs.pass_env.clone(),
                paths: runs.sandbox_paths.iter().map(grant).collect(),
                hidden: private_paths,
                secrets: platform.masked().to_vec(),
                given: platform.given_variables(),
            }),
        })?;
        if let Some(shortfall) = sandbox::shortfall(runs.containment.sandbox) {
            warn!("{shortfall}");
        }
        Ok(Self {
            runner,
            queue,
            wakeup,
            shutdown,
            slots: runs.concurrency.slots.get(),
            sandbox: runs.containment.sandbox,
            data_dir,
            variables: platform.phase_variables.clone(),
            gives_plans_credentials: platform.machine_gives_plans_credentials(),
        })
    }

    /// Takes runs from the queue and carries them out. Returns once no more are to be taken and the last has ended.
    /// Returns true if an apply ended during a shutdown, so that its outcome is still to be published.
    pub async fn work(self, intake: Intake) -> bool {
        let executor = Arc::new(self);
        tokio::select! {
            has_applied = Slots::new(executor.clone(), intake).work() => has_applied,
            never = executor.clone().keep_tidy() => never,
        }
    }

    /// Removes what dead processes left, and what has long been unused. Never returns.
    async fn keep_tidy<T>(self: Arc<Self>) -> T {
        loop {
            let executor = self.clone();
            let tidy = move || {
                executor.runner.tidy();
                archive::remove_abandoned(&executor.data_dir);
            };
            let _ = tokio::task::spawn_blocking(tidy).await;
            tokio::time::sleep(TIDY_EVERY).await;
        }
    }
}
