//! The worker's loop over the queue of background tasks: claims tasks as they fall due, runs each one's handler, and
//! records how the task ended.
//!
//! A claim is this worker's hold on a task in the database, which keeps other workers from doing the same task.

use std::{sync::Arc, time::Duration};

use anyhow::{Context as _, Result};
use tokio::time::{Instant, timeout};
use tokio_util::task::JoinMap;
use tracing::{Instrument, info_span, warn};

use super::{Worker, cleanup, recover, until_stored, with_database_timeout};
use crate::{
    common::panics::catch_panic,
    pools, reconcile, report,
    server::{
        Server, backups,
        outage::{backoff, retry_after},
        resource_index,
        wakeups::{POLL, RETRY, wait_for_work},
    },
    store::{
        attempts,
        tasks::{self, Claim, Ending, Kind, Task},
    },
};

/// How many tasks of each kind a worker does at once. Each kind has its own slots, so no kind can starve another.
const SLOTS: [(Kind, usize); 9] = [
    (Kind::Reconcile, 4),
    (Kind::Publish, 6),
    (Kind::Notify, 4),
    (Kind::MoveBackup, 2),
    (Kind::IndexResources, 2),
    (Kind::RecoverDeliveries, 1),
    (Kind::SyncInstallations, 1),
    (Kind::SyncPools, 1),
    (Kind::Cleanup, 1),
];
/// The kinds that bring an apply's outcome to people. These go on during a shutdown.
const REPORTING: [Kind; 3] = [Kind::Reconcile, Kind::Publish, Kind::Notify];
/// A task can be due and yet locked, while the transaction that scheduled it is still open.
const SHORTEST_WAIT: Duration = Duration::from_millis(50);
/// At shutdown, lets a request to GitHub get its answer, so that the next worker knows whether it took effect.
const GRACE: Duration = Duration::from_secs(2);
/// After this long a task is assumed to hang, as on a dead connection. Its next try carries on from what was committed.
const LONGEST_TASK: Duration = Duration::from_secs(30 * 60);
/// A repository's turn that has taken this long is waiting for the network, as in a fetch that hangs. It no longer counts
/// against the slots, up to `MOST_SLOW_TURNS` of them, so that the other repositories go on.
const SLOW_TURN: Duration = Duration::from_millis(500);
const MOST_SLOW_TURNS: usize = 100;

pub struct Tasks {
    worker: Arc<Worker>,
    /// Each with the time at which its task began.
    claims: JoinMap<(Claim, Instant), ()>,
    /// Set after an error, when the database may have granted claims whose answer never reached this worker.
    needs_resync: bool,
}

impl Tasks {
    pub fn new(worker: Arc<Worker>) -> Self {
        Self { worker, claims: JoinMap::new(), needs_resync: false }
    }

    /// Runs tasks of all kinds. Never returns, and can be dropped at any point.
    pub async fn work(&mut self) {
        loop {
            self.worker.server.standing.wait_until_may_work().await;
            let wait = self.start_due(&SLOTS.map(|(kind, _)| kind)).await;
            self.pause(wait.unwrap_or(POLL)).await;
        }
    }

    /// Runs only the `REPORTING` kinds, until none is due or under way, or processes with other rules have taken over.
    pub async fn report(&mut self) {
        while !self.worker.server.standing.is_out_of_step() {
            let wait = self.start_due(&REPORTING).await;
            if self.claims.is_empty() && wait.is_none_or(|wait| wait > GRACE) {
                return;
            }
            self.pause(wait.unwrap_or(POLL)).await;
        }
    }

    /// Gives the running tasks a moment to end, aborts the rest, and frees their claims for other workers.
    pub async fn hand_back(&mut self) {
        let _ = timeout(GRACE, async { while self.claims.join_next().await.is_some() {} }).await;
        self.claims.shutdown().await;
        let released = timeout(GRACE, tasks::release(&self.worker.server.db, self.worker.id, &[])).await;
        self.needs_resync = !matches!(released, Ok(Ok(())));
    }

    async fn pause(&mut self, longest: Duration) {
        wait_for_work(&self.worker.wakeups.tasks, &mut self.claims, longest.clamp(SHORTEST_WAIT, POLL)).await;
    }

    /// Starts the due tasks of these kinds. Returns how long it is until the next one is due, if there is one.
    async fn start_due(&mut self, kinds: &[Kind]) -> Option<Duration> {
        with_database_timeout(self.try_start_due(kinds)).await.unwrap_or_else(|error| {
            if !std::mem::replace(&mut self.needs_resync, true) {
                warn!(%error, "cannot claim tasks; trying on");
            }
            Some(RETRY)
        })
    }

    async fn try_start_due(&mut self, kinds: &[Kind]) -> sqlx::Result<Option<Duration>> {
        let worker = self.worker.clone();
        let db = &worker.server.db;
        if self.needs_resync {
            tasks::release(db, worker.id, &Vec::from_iter(self.claims.keys().map(|(claim, _)| claim))).await?;
            self.needs_resync = false;
        }
        // If this worker lost a task and now claims it again, the claim's number keeps the earlier try from writing.
        let claims = tasks::claim(db, worker.id, &self.free_slots(kinds)).await?;
        let has_started_one = !claims.is_empty();
        for claim in claims {
            let span = info_span!("task", task.name = ?claim.task);
            self.claims.spawn((claim.clone(), Instant::now()), perform(worker.server.clone(), claim).instrument(span));
        }
        // Most tasks end sooner than this, and the loop looks again then.
        if has_started_one {
            return Ok(Some(SHORTEST_WAIT));
        }
        let free: Vec<_> = self.free_slots(kinds).into_iter().map(|(kind, _)| kind).collect();
        let next = tasks::next_due(db, &free).await?;
        // Nothing announces that a turn has become slow, and so has freed its slot.
        Ok(next.into_iter().chain((!free.contains(&Kind::Reconcile)).then_some(SLOW_TURN)).min())
    }

    fn free_slots(&self, kinds: &[Kind]) -> Vec<(Kind, i64)> {
        let taken = |kind| {
            let running = self.claims.keys().filter(|(claim, _)| claim.task.kind() == kind);
            let (slow, others): (Vec<_>, Vec<_>) =
                running.partition(|(_, began)| kind == Kind::Reconcile && began.elapsed() >= SLOW_TURN);
            others.len() + slow.len().saturating_sub(MOST_SLOW_TURNS)
        };
        let free = SLOTS.into_iter().map(|(kind, slots)| (kind, slots.saturating_sub(taken(kind)) as i64));
        free.filter(|(kind, free)| *free > 0 && kinds.contains(kind)).collect()
    }
}

/// Runs a task's handler, and records in the database how the try ended.
async fn perform(server: Arc<Server>, claim: Claim) {
    let result = tokio::select! {
        result = timeout(LONGEST_TASK, catch_panic(handle(&server, &claim))) => result.context("it did not end").flatten(),
        () = server.shutdown.cancelled(), if !REPORTING.contains(&claim.task.kind()) => return,
    };
    let ending = match result {
        Ok(()) => Ending::Done(interval(&server, claim.task)),
        Err(error) => {
            warn!(task.failures = claim.failures + 1, "a task failed, and will be tried again: {error:#}");
            retry_after(&error).map_or(Ending::Failed(backoff(claim.failures)), Ending::HeldBack)
        }
    };
    until_stored("end a task", || async {
        tasks::finish(&server.db, &claim, ending).await?;
        if let Task::Reconcile(_) = claim.task {
            attempts::notify_of_queued_applies(&server.db).await?;
        }
        Ok(())
    })
    .await;
}

async fn handle(server: &Server, claim: &Claim) -> Result<()> {
    match claim.task {
        Task::Reconcile(_) => reconcile::run(server, claim).await,
        Task::Publish(_) => report::publish(server, claim).await,
        Task::Notify(_) => report::notify(server, claim).await,
        Task::MoveBackup(id) => backups::move_to_store(server, id).await,
        Task::IndexResources(repo) => resource_index::update(server, repo).await,
        Task::RecoverDeliveries => recover::lost_deliveries(server).await,
        Task::SyncInstallations => reconcile::sync_installations(server).await,
        Task::SyncPools => pools::sync(server).await,
        Task::Cleanup => cleanup::database(server).await,
    }
}

/// How often a periodic task runs. None for the tasks that run only when they are scheduled.
fn interval(server: &Server, task: Task) -> Option<Duration> {
    match task {
        Task::RecoverDeliveries | Task::SyncPools => Some(server.settings.sweep),
        Task::SyncInstallations => Some(server.settings.survey),
        Task::Cleanup => Some(cleanup::EVERY),
        Task::Reconcile(_) | Task::Publish(_) | Task::Notify(_) | Task::MoveBackup(_) | Task::IndexResources(_) => None,
    }
}
