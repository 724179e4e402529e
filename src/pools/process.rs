//! `terrace runner`: keeps a lease with the server, and carries out its pool's runs.

use std::{sync::Arc, time::Duration};

use anyhow::{Context as _, Result, bail};
use secrecy::ExposeSecret as _;
use tokio::{
    sync::Notify,
    time::{sleep, timeout},
};
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use super::{Client, Refusal, tokens::Purpose};
use crate::{
    dispatch::queue::{Heartbeat, Leave},
    execution::{Executor, Intake, Link, Machine},
    runner::sandbox,
    server::wakeups::RETRY,
    settings::{Platform, RunnerSettings},
};

/// The server answers a heartbeat within seconds, and a lease is too short to wait out a dead connection.
const HEARTBEAT_TIMEOUT: Duration = Duration::from_secs(10);
/// Keeps a busy pool from having its runners call without a pause.
const BETWEEN_HEARTBEATS: Duration = Duration::from_millis(20);
const LEAVE_TIMEOUT: Duration = Duration::from_secs(5);
/// A Job that cannot reach the server for this long fails, so that its run says why.
const PATIENCE_OF_A_JOB: Duration = Duration::from_secs(120);

/// Returns after `shutdown`, or in a Kubernetes Job after its run, once the last result has been delivered.
pub async fn run(settings: RunnerSettings, shutdown: CancellationToken) -> Result<()> {
    let token = settings.token()?;
    let is_job = token.expose_secret().starts_with(Purpose::Job.prefix());
    sandbox::require(settings.runs.containment.sandbox, false)?;
    let platform = Platform::default().with_environment(&settings.runs.pass_env)?;
    let (data_dir, private_paths) = (settings.data_dir.path.clone(), settings.private_paths());
    let machine = Machine { runs: &settings.runs, platform: &platform, data_dir, private_paths };
    let (client, wakeup) = (Client::new(settings.url.clone(), token.clone())?, Arc::new(Notify::new()));
    let executor = Executor::new(machine, Link::Remote(client.clone()), wakeup.clone(), shutdown.clone())?;

    let mut lease = Lease::new(client.clone(), wakeup);
    let patience = if is_job { PATIENCE_OF_A_JOB } else { Duration::MAX };
    match shutdown.run_until_cancelled(timeout(patience, lease.renew())).await {
        None => return Ok(()),
        Some(Err(_)) => bail!("{} cannot be reached: {}", settings.url, lease.trouble.unwrap_or_default()),
        Some(Ok(renewed)) => renewed.context(WRONG_TOKEN)?,
    }
    info!(version = env!("CARGO_PKG_VERSION"), "the runner takes work from {}", settings.url);

    // A task of its own, so that no step of a run can delay the lease.
    let stop = shutdown.clone();
    let heartbeats = tokio::spawn(async move {
        let refusal = lease.keep().await;
        warn!("{refusal}, so the runner takes no more work");
        stop.cancel();
        refusal
    });
    executor.work(if is_job { Intake::OneRun } else { Intake::UntilShutdown }).await;
    heartbeats.abort();
    if let Ok(refusal) = heartbeats.await
        && !is_job
    {
        return Err(refusal).context(WRONG_TOKEN);
    }
    let _ = timeout(LEAVE_TIMEOUT, client.send(&Leave)).await;
    info!("the runner has stopped");
    Ok(())
}

const WRONG_TOKEN: &str = "TERRACE_RUNNER_TOKEN has to be the token of a pool in the server's TERRACE_CONFIG";

struct Lease {
    client: Client,
    /// Wakes the loop over the queue, since a heartbeat's answer means that there may be something new.
    wakeup: Arc<Notify>,
    heartbeat: Heartbeat,
    /// Why the last heartbeat failed, if it did.
    trouble: Option<String>,
}

impl Lease {
    fn new(client: Client, wakeup: Arc<Notify>) -> Self {
        let description = format!("{} ({})", whoami::hostname().unwrap_or_default(), env!("CARGO_PKG_VERSION"));
        Self { client, wakeup, heartbeat: Heartbeat { description, seen: None }, trouble: None }
    }

    /// Returns only if the server refuses the token.
    async fn keep(&mut self) -> Refusal {
        loop {
            if let Err(refusal) = self.renew().await {
                return refusal;
            }
            sleep(BETWEEN_HEARTBEATS).await;
        }
    }

    /// Tries until the server has answered.
    async fn renew(&mut self) -> Result<(), Refusal> {
        loop {
            let answer = timeout(HEARTBEAT_TIMEOUT, self.client.send(&self.heartbeat)).await;
            match answer.context("there was no answer in time").flatten() {
                Ok(seen) => {
                    if self.trouble.take().is_some() {
                        info!("the server answers again");
                    }
                    self.heartbeat.seen = Some(seen);
                    self.wakeup.notify_one();
                    return Ok(());
                }
                Err(error) if error.downcast_ref() == Some(&Refusal::Token) => return Err(Refusal::Token),
                Err(error) => {
                    if self.trouble.replace(format!("{error:#}")).is_none() {
                        warn!("cannot reach the server; trying on: {error:#}");
                    }
                    self.heartbeat.seen = None;
                    sleep(RETRY).await;
                }
            }
        }
    }
}
