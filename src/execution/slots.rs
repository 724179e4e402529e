//! The loop over the queue of runs: claims plans and applies while this process has capacity, and stops the runs that are
//! no longer wanted.
//!
//! To claim a run is to take it from the queue, so that no other worker or runner does. A slot is the capacity for one run
//! at a time.

use std::{
    collections::HashMap,
    hash::{Hash, Hasher},
    sync::{Arc, Mutex},
    time::Duration,
};

use anyhow::Result;
use tokio::time::{Instant, timeout};
use tokio_util::{sync::CancellationToken, task::JoinMap};
use tracing::{Instrument, info_span, warn};

use super::{
    Execution, Executor, Intake,
    spare_slot::{Loan, SpareSlot},
};
use crate::{
    dispatch::queue::{Abandon, Assignment, Claim, Holdings, IsAnyQueued, ListHeld},
    pools::Refusal,
    run::Job,
    runner::{Shortage, machine},
    server::wakeups::{POLL, RETRY, wait_for_work},
    store::attempts::{Abandoned, Attempt, Claimed},
};

/// The limit on runs for each slot, counting the applies that have ended and are only taking their state backups.
const RUNS_PER_SLOT: usize = 3;

/// A run that this process is carrying out.
struct Active {
    attempt: Attempt,
    began: Instant,
    /// A plan changes nothing, so it can be stopped and made again elsewhere.
    is_plan: bool,
    /// Cancelled to make the run stop.
    stop: CancellationToken,
    /// Cancelled by the run once its outcome is stored.
    recorded: CancellationToken,
    /// For the plan's preview.
    spare_slot: SpareSlot,
}

impl PartialEq for Active {
    fn eq(&self, other: &Self) -> bool {
        self.attempt == other.attempt
    }
}

impl Eq for Active {}

impl Hash for Active {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.attempt.hash(state);
    }
}

pub struct Slots {
    executor: Arc<Executor>,
    intake: Intake,
    has_claimed: bool,
    active: JoinMap<Active, ()>,
    /// Set after an error, when the server may have granted runs whose answer never reached this process.
    needs_resync: bool,
    /// What the machine lacked for another run, when that was last checked.
    shortage: Option<Shortage>,
}

impl Slots {
    pub fn new(executor: Arc<Executor>, intake: Intake) -> Self {
        Self { executor, intake, has_claimed: false, active: JoinMap::new(), needs_resync: false, shortage: None }
    }

    /// See [`Executor::work`].
    pub async fn work(mut self) -> bool {
        let shutdown = self.executor.shutdown.clone();
        let mut wait = RETRY;
        while !shutdown.is_cancelled() && (self.takes_more() || !self.active.is_empty()) {
            // Dropping a claim half-way could strand an apply, so a shutdown waits for this step.
            let step = async {
                self.supervise().await?;
                self.fill().await
            };
            let result = step.await;
            wait = self.wait_after(result);
            shutdown.run_until_cancelled(self.pause(wait)).await;
        }
        let finishing = self.active.keys().any(|active| !active.is_plan);
        self.hand_plans_back().await;
        while !self.active.is_empty() {
            self.pause(wait).await;
            if !self.active.is_empty() {
                let result = self.supervise().await.map(|()| POLL);
                wait = self.wait_after(result);
            }
        }
        finishing
    }

    fn takes_more(&self) -> bool {
        self.intake == Intake::UntilShutdown || !self.has_claimed
    }

    /// How long to wait after a step of the loop. Logs the first of a series of errors.
    fn wait_after(&mut self, result: Result<Duration>) -> Duration {
        if let Err(error) = &result
            && !self.needs_resync
        {
            warn!("cannot read the queue of runs; trying on: {error:#}");
        }
        self.needs_resync = result.is_err();
        result.unwrap_or(RETRY)
    }

    async fn pause(&mut self, longest: Duration) {
        wait_for_work(&self.executor.wakeup, &mut self.active, longest).await;
    }

    /// The slots that no plan or apply has. An apply that is only taking its backup frees its slot for runs that people
    /// wait for, up to `RUNS_PER_SLOT`.
    fn free_slots(&self) -> usize {
        let slots = self.executor.slots;
        let busy = self.active.keys().filter(|active| !active.recorded.is_cancelled()).count();
        slots.saturating_sub(busy).min((slots * RUNS_PER_SLOT).saturating_sub(self.active.len()))
    }

    /// Starts runs while there is capacity, and lends what is left to previews. Returns how long to wait before looking
    /// at the queue again.
    async fn fill(&mut self) -> Result<Duration> {
        let executor = self.executor.clone();
        while self.free_slots() > 0 && !executor.shutdown.is_cancelled() {
            let before = std::mem::replace(&mut self.shortage, executor.runner.shortage());
            if self.shortage == Some(Shortage::Disk) && before != self.shortage {
                warn!("/tmp is nearly full, so this process takes no runs until there is room");
            }
            // Nothing announces that disk space or memory has become free, so the loop polls.
            if self.shortage.is_some() {
                if !self.loans(Loan::Granted).is_empty() && executor.queue.call_in_time(&IsAnyQueued).await? {
                    self.recall_loans_beyond(0);
                }
                return Ok(RETRY);
            }
            let Some(assignment) = self.claim().await? else {
                return Ok(self.lend_a_slot());
            };
            self.recall_loans_beyond(self.free_slots() - 1);
            self.start(assignment).await;
        }
        Ok(POLL)
    }

    async fn claim(&mut self) -> Result<Option<Assignment>> {
        if !self.takes_more() {
            return Ok(None);
        }
        match self.executor.queue.call_in_time(&Claim).await {
            Err(error) if error.downcast_ref() == Some(&Refusal::RunIsOver) => {
                self.has_claimed = true;
                Ok(None)
            }
            claimed => claimed,
        }
    }

    /// The runs' loans that are in this state, the oldest run's first.
    fn loans(&self, loan: Loan) -> Vec<&SpareSlot> {
        let mut runs: Vec<_> = self.active.keys().filter(|active| active.spare_slot.loan() == loan).collect();
        runs.sort_by_key(|active| active.began);
        runs.into_iter().map(|active| &active.spare_slot).collect()
    }

    /// Lends one slot at a time, so that the next loan is judged by the memory that this one leaves. Returns how long to
    /// wait before looking again.
    fn lend_a_slot(&self) -> Duration {
        match self.loans(Loan::Wanted).first() {
            Some(slot) if self.loans(Loan::Granted).len() < self.free_slots() => {
                slot.grant();
                RETRY
            }
            _ => POLL,
        }
    }

    fn recall_loans_beyond(&self, kept: usize) {
        self.loans(Loan::Granted).into_iter().skip(kept).for_each(SpareSlot::recall);
    }

    /// Returns once the run has its workspace. From then on the runner counts the run against the memory that is left.
    async fn start(&mut self, assignment: Assignment) {
        self.has_claimed = true;
        let Claimed { attempt, repo, spec, .. } = &assignment.claimed;
        let span = info_span!("run", run.id = %attempt.run, repo.name = repo.full_name, layer.name = %spec.layer);
        let (stop, workspace_ready) = (CancellationToken::new(), CancellationToken::new());
        let (is_plan, recorded) = (matches!(spec.job, Job::Plan { .. }), CancellationToken::new());
        let spare_slot = SpareSlot::default();
        let active = Active {
            attempt: *attempt,
            began: Instant::now(),
            is_plan,
            stop: stop.clone(),
            recorded: recorded.clone(),
            spare_slot: spare_slot.clone(),
        };
        let (executor, server) = (self.executor.clone(), self.executor.queue.for_run(&assignment));
        let run = Execution {
            executor,
            assignment,
            server,
            stop,
            recorded,
            spare_slot,
            mirrors: Mutex::default(),
            memory_kills_before: machine::memory_kills(),
        }
        .run(workspace_ready.clone().drop_guard());
        self.active.spawn(active, run.instrument(span));
        let _ = timeout(RETRY, workspace_ready.cancelled()).await;
    }

    /// Compares this process's runs with the server's list. Stops the runs that were cancelled or taken away, and
    /// hands back the runs that only the server knows of.
    async fn supervise(&self) -> Result<()> {
        if self.active.is_empty() && !self.needs_resync {
            return Ok(());
        }
        let queue = &self.executor.queue;
        let Holdings { running, interrupted_to_stop } = queue.call_in_time(&ListHeld).await?;
        let mut held: HashMap<_, _> = running.into_iter().map(|it| (it.attempt, it.stop_wanted)).collect();
        for active in self.active.keys() {
            // Unless it is cancelled, an apply goes on even if it was declared interrupted: its true outcome matters
            // more than a quick end.
            if held.remove(&active.attempt).unwrap_or(active.is_plan || interrupted_to_stop.contains(&active.attempt)) {
                active.stop.cancel();
            }
        }
        for unknown in held.into_keys() {
            // This counts against the run, so that one whose result is always refused does not go round for ever.
            queue.call_in_time(&Abandon(unknown, Abandoned::WorkerDied)).await?;
        }
        Ok(())
    }

    /// Stops this process's plans, and returns them to the queue for others.
    async fn hand_plans_back(&self) {
        let plans = || self.active.keys().filter(|active| active.is_plan);
        plans().for_each(|plan| plan.stop.cancel());
        for plan in plans() {
            if let Err(error) = self.executor.queue.call_in_time(&Abandon(plan.attempt, Abandoned::HandedBack)).await {
                return warn!(%error, "cannot hand plans back, so they wait for this process's lease to end");
            }
        }
    }
}
