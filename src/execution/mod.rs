//! Carries out runs (plans, applies and force-unlocks), from when they are claimed from the queue until their outcome is
//! stored. Workers and runners both do that with this code, which knows nothing of the database, git or GitHub: it asks
//! the server for all that (`dispatch/`).
//!
//! `slots.rs` is the loop over the queue. This file is one attempt at one run, and the other files add its steps.

mod apply;
mod destroy;
mod executor;
mod folder;
mod link;
mod log;
mod plan;
mod powers;
mod preview;
mod setup;
mod slots;
mod spare_slot;

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use chrono::{TimeDelta, Utc};
use futures_util::FutureExt;
use tokio_util::sync::{CancellationToken, DropGuard};
use tracing::{info, warn};

pub use self::{
    executor::{Executor, Intake, Machine},
    link::Link,
};
use self::{link::Mirror, plan::JobOnCode, spare_slot::SpareSlot};
use crate::{
    common::panics::catch_panic,
    dispatch::{
        Run,
        queue::{Abandon, Assignment},
        results::{Attachment, End, StoreBackup},
    },
    pools::Refusal,
    run::{Cause, Failure, Job, Outcome, RunSpec},
    runner::machine,
    server::outage::{is_outage, retry_after},
    store::attempts::Abandoned,
};

/// A run that GitHub's trouble or another run holds up is tried again after a tenth of its age, within these bounds.
const POSTPONEMENT: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(60));
/// A run that GitHub's trouble has held up for this long fails, so that its check ends.
const PATIENCE: TimeDelta = TimeDelta::hours(6);
/// How long to wait for someone to raise a proxy's limit, before a state that exists nowhere else is sent again.
const WAIT_FOR_LARGER_LIMIT: Duration = Duration::from_secs(30);

struct Execution {
    executor: Arc<Executor>,
    assignment: Assignment,
    server: Link<Run>,
    stop: CancellationToken,
    /// Cancelled once an apply's outcome is stored, and only its backup is left.
    recorded: CancellationToken,
    spare_slot: SpareSlot,
    /// The repositories of the private modules that the run has been given.
    mirrors: Mutex<Vec<Mirror>>,
    memory_kills_before: Option<u64>,
}

#[expect(clippy::large_enum_variant, reason = "there is one for each run")]
enum Ending {
    /// The run is over. The attachment, such as a saved plan, is stored together with the outcome.
    Ended(Outcome, Attachment),
    /// The run goes back to the queue, unless it was stopped on request.
    Requeued(Abandoned),
}

impl Execution {
    /// `workspace_ready` is dropped once the run has its folder.
    async fn run(self, workspace_ready: DropGuard) {
        info!(run.attempt = self.assignment.claimed.attempt.number, "a run has started");
        let work = async {
            match &self.spec().job {
                Job::Apply { .. } => self.apply(workspace_ready).await,
                Job::Plan { options, changed } => {
                    let plan = self.run_on_code(JobOnCode::Plan { options, changed }, workspace_ready);
                    self.with_preview(options, plan).await
                }
                Job::ForceUnlock { lock_id } => {
                    self.run_on_code(JobOnCode::ForceUnlock { lock_id }, workspace_ready).await
                }
            }
        };
        match catch_panic(work.map(Ok)).await {
            Ok(Ok(())) => {}
            // After a panic, nobody can say how far the apply came.
            Err(_) if matches!(self.spec().job, Job::Apply { .. }) => {
                self.end(Ending::Ended(Outcome::Interrupted { cause: None }, Attachment::Nothing)).await;
                let _ = self.server.insist(&StoreBackup(None)).await;
            }
            Ok(Err(error)) | Err(error) => self.end(self.unprepared(&error)).await,
        }
    }

    fn spec(&self) -> &RunSpec {
        &self.assignment.claimed.spec
    }

    fn age(&self) -> TimeDelta {
        Utc::now() - self.assignment.claimed.queued_at
    }

    /// What becomes of a run that never reached its engine.
    fn unprepared(&self, error: &anyhow::Error) -> Ending {
        if is_outage(error) && self.age() < PATIENCE && !matches!(self.spec().job, Job::Apply { .. }) {
            warn!("a run is put off: {error:#}");
            return Ending::Requeued(Abandoned::Postponed(retry_after(error).unwrap_or(self.postponement())));
        }
        let failure = Failure::new(Cause::Setup, format!("{error:#}"));
        Ending::Ended(Outcome::Failed(failure), Attachment::Nothing)
    }

    /// How long a run that is put off waits in the queue.
    fn postponement(&self) -> Duration {
        (self.age() / 10).to_std().unwrap_or_default().clamp(POSTPONEMENT.0, POSTPONEMENT.1)
    }

    async fn end(&self, ending: Ending) {
        self.unless_handed_back(async {
            let ended = match ending {
                Ending::Ended(outcome, with) => self.deliver(End(self.explain_memory_kill(outcome), with)).await,
                Ending::Requeued(why) => {
                    self.executor.queue.insist(&Abandon(self.assignment.claimed.attempt, why)).await
                }
            };
            if let Err(error) = ended {
                warn!("the end of a run was not stored: {error:#}");
                // The run would otherwise stay `running` for as long as this process keeps its lease.
                let given_up = Abandon(self.assignment.claimed.attempt, Abandoned::WorkerDied);
                let _ = self.executor.queue.insist(&given_up).await;
            }
        })
        .await;
    }

    /// The kernel may kill only the largest process of a container, and the engine then reports a mere "signal: killed".
    fn explain_memory_kill(&self, mut outcome: Outcome) -> Outcome {
        if let Outcome::Failed(Failure { cause: Cause::Setup | Cause::Engine | Cause::Killed, message, .. }) =
            &mut outcome
            && machine::memory_kills() > self.memory_kills_before
        {
            let limit = machine::total_memory().map(|bytes| format!(" Its limit is {} MiB.", bytes >> 20));
            *message = format!(
                "Error: the pod or machine ran out of memory, and the kernel killed a process.{}\n\n{message}",
                limit.unwrap_or_default()
            );
        }
        outcome
    }

    /// Stores the outcome. A proxy before the server may take less than the server does.
    async fn deliver(&self, mut end: End) -> anyhow::Result<()> {
        loop {
            let error = match self.server.insist(&end).await {
                Err(error) if error.downcast_ref() == Some(&Refusal::TooLarge) => error,
                delivered => return delivered,
            };
            match end.1 {
                Attachment::Plan { .. } => {
                    let failure = Failure::new(Cause::Setup, format!("The plan cannot be saved: {error}."));
                    end = End(Outcome::Failed(failure), Attachment::Nothing);
                }
                Attachment::State(_) => {
                    warn!("this runner has the only copy of a state, and must not be stopped: {error}");
                    tokio::time::sleep(WAIT_FOR_LARGER_LIMIT).await;
                }
                Attachment::Nothing | Attachment::BackupToCome => return Err(error),
            }
        }
    }

    /// Awaits `step`, which for a plan is given up at a shutdown. The plan then goes back to the queue, so it need not
    /// wait for a server or a database that is away.
    async fn unless_handed_back(&self, step: impl Future<Output = ()>) {
        match self.spec().job {
            Job::Plan { .. } => self.executor.shutdown.run_until_cancelled(step).await.unwrap_or_default(),
            Job::Apply { .. } | Job::ForceUnlock { .. } => step.await,
        }
    }
}
