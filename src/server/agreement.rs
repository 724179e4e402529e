//! Makes all processes go by the same `rules` and `emergency` of `TERRACE_CONFIG`.
//!
//! Every process keeps a row in the database, with its rules. One set of rules is in force, and only the processes that
//! have it, which are "in step", take work. Another set comes into force once the last of them is stopping or gone.
//! Meanwhile the rules of every running process bind each decision (see `reconcile/other_rules.rs`), so neither a looser
//! file nor a stricter one lets an apply through that the other forbids.

use std::{collections::BTreeSet, net::SocketAddr, sync::Arc, time::Duration};

use anyhow::Context as _;
use tokio::{
    sync::watch,
    task::JoinHandle,
    time::{Instant, sleep, timeout},
};
use tracing::{info, warn};
use uuid::Uuid;

use super::Server;
use crate::{
    common::secrets::Keyring,
    settings::{Platform, Role},
    store::processes::{self, Agreement, Process, Registration},
};

/// What the encrypted rules are bound to.
const SEALED_AS: &str = "platform rules";
const LONGEST_INTERVAL: Duration = Duration::from_secs(5);
const RETRY: Duration = Duration::from_millis(500);
const LEAVE_TIMEOUT: Duration = Duration::from_secs(2);
/// After an outage of the database every lease has expired, although every process may be alive. So a process takes
/// others for dead only after this many renewals in a row, which gave the others time to renew too.
const RENEWALS_BEFORE_REAPING: u32 = 3;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Status {
    #[default]
    Starting,
    OutOfStep,
    /// Once the lease has ended, others may have taken this process for dead, and put other rules in force.
    InStep {
        lease_ends: Instant,
    },
}

/// Whether this process's rules are those in force, as far as the process knows.
#[derive(Default)]
pub struct Standing(watch::Sender<Status>);

impl Status {
    fn allows_work(&self) -> bool {
        matches!(self, Self::InStep { lease_ends } if Instant::now() < *lease_ends)
    }
}

impl Standing {
    pub fn may_work(&self) -> bool {
        self.0.borrow().allows_work()
    }

    pub async fn wait_until_may_work(&self) {
        let _ = self.0.subscribe().wait_for(Status::allows_work).await;
    }

    /// Unlike `!may_work()`, this is not true of a process that has merely lost the database.
    pub fn is_out_of_step(&self) -> bool {
        *self.0.borrow() == Status::OutOfStep
    }
}

/// This process's row among the running ones, which a background task renews.
pub struct Membership {
    server: Arc<Server>,
    id: Uuid,
    renewing: JoinHandle<()>,
}

impl Membership {
    /// Returns once the process knows whether it is in step, or has been told to stop.
    pub async fn join(server: &Arc<Server>, role: Role, listening: SocketAddr) -> Self {
        let (id, rules) = (Uuid::new_v4(), &server.platform.shared_rules);
        let registration = Registration {
            id,
            description: describe(server, role, listening),
            rules_digest: rules.digest(&server.fingerprint_key),
            sealed_rules: server.keyring.seal(SEALED_AS, rules.as_bytes()),
        };
        let renewing = tokio::spawn(keep_renewing(server.clone(), registration));
        let mut status = server.standing.0.subscribe();
        server.shutdown.run_until_cancelled(status.wait_for(|status| *status != Status::Starting)).await;
        Self { server: server.clone(), id, renewing }
    }

    pub async fn leave(self) {
        self.renewing.abort();
        let _ = self.renewing.await;
        if !matches!(timeout(LEAVE_TIMEOUT, processes::remove(&self.server.db, self.id)).await, Ok(Ok(()))) {
            warn!("cannot tell the database that this process ends, so its rules hold until its lease has expired");
        }
    }
}

fn describe(server: &Server, role: Role, listening: SocketAddr) -> String {
    let role = format!("{role:?}").to_lowercase();
    let machine = whoami::hostname().unwrap_or_default();
    let file = match &server.settings.storage.config {
        Some(path) => format!("TERRACE_CONFIG={}", path.display()),
        None => "no TERRACE_CONFIG".into(),
    };
    format!("role {role} on {machine}, port {}, with {file}", listening.port())
}

async fn keep_renewing(server: Arc<Server>, own: Registration) {
    let lease = server.settings.lease;
    let (mut renewals_in_a_row, mut failing, mut reported) = (0_u32, false, None);
    loop {
        let lease_ends = Instant::now() + lease;
        let renewed = timeout(lease, renew(&server, &own, renewals_in_a_row >= RENEWALS_BEFORE_REAPING)).await;
        match renewed.context("no answer in time").flatten() {
            Ok(comparison) => {
                let status = if comparison.in_step { Status::InStep { lease_ends } } else { Status::OutOfStep };
                if reported.as_ref() != Some(&comparison) {
                    comparison.log();
                }
                server.standing.0.send_replace(status);
                (renewals_in_a_row, failing, reported) = (renewals_in_a_row.saturating_add(1), false, Some(comparison));
                sleep((lease / 5).min(LONGEST_INTERVAL)).await;
            }
            Err(error) => {
                if !failing {
                    warn!("cannot compare this process's rules with those of the others; trying on: {error:#}");
                }
                (renewals_in_a_row, failing) = (0, true);
                sleep(RETRY).await;
            }
        }
    }
}

/// How this process's rules compare with those of the other processes.
#[derive(PartialEq, Eq)]
struct Comparison {
    in_step: bool,
    /// The descriptions of the processes that have other rules.
    differing: Vec<String>,
}

impl Comparison {
    fn log(&self) {
        let differing = self.differing.join("; ");
        if !self.in_step {
            warn!(
                "this process takes no work, because the `rules` or `emergency` of its TERRACE_CONFIG differ from those \
                 in force. Give it the same file, or stop the others, upon which it starts by itself: {differing}"
            );
        } else if !differing.is_empty() {
            warn!("TERRACE_CONFIG differs between processes, and no apply starts that any file forbids: {differing}");
        } else {
            info!("every running process has the same platform rules");
        }
    }
}

/// Renews the process's lease, and puts its rules in force if no working process has the rules that are.
async fn renew(server: &Server, own: &Registration, may_reap: bool) -> anyhow::Result<Comparison> {
    let stopping = server.shutdown.is_cancelled();
    let mut tx = server.db.begin().await?;
    let before = processes::lock_agreement(&mut *tx).await?;
    processes::renew(&mut *tx, own, stopping, server.settings.lease).await?;
    if may_reap {
        processes::remove_silent(&mut *tx).await?;
    }
    let all = processes::all(&mut *tx).await?;

    // A worker that is stopping may let an apply run for an hour, which must not hold up those that replace it.
    let keeps_in_force = |process: &Process| process.rules_digest == before.in_force && !process.stopping;
    let takes_over = !stopping && !all.iter().any(keeps_in_force);
    let running: BTreeSet<_> = all.iter().map(|process| process.rules_digest.clone()).collect();
    let after = Agreement {
        in_force: if takes_over { own.rules_digest.clone() } else { before.in_force.clone() },
        running: running.into_iter().collect(),
    };
    if after != before {
        processes::change_agreement(&mut tx, &after).await?;
    }
    tx.commit().await?;

    let differing = all.into_iter().filter(|process| process.rules_digest != own.rules_digest);
    Ok(Comparison {
        in_step: after.in_force == own.rules_digest,
        differing: differing.map(|process| process.description).collect(),
    })
}

/// The settings of each running process whose rules differ from this one's. None stands for rules that this process
/// cannot read, such as those with a key that a later version added.
pub async fn other_platforms(server: &Server) -> sqlx::Result<Vec<Option<Platform>>> {
    let own = &server.platform;
    let sealed = processes::other_rules(&server.db, &own.shared_rules.digest(&server.fingerprint_key)).await?;
    Ok(sealed.iter().map(|sealed| read(own, &server.keyring, sealed)).collect())
}

fn read(own: &Platform, keyring: &Keyring, sealed: &[u8]) -> Option<Platform> {
    own.with_shared_rules(&keyring.open(SEALED_AS, sealed).ok()?).ok()
}
