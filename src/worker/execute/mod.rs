//! Carries out one attempt at a run (a plan, an apply or a force-unlock), from when this worker has claimed it from the
//! queue until its outcome is stored. The other files of this module add the steps.

mod apply;
mod code;
mod destroy;
mod folder;
mod missing_files;
mod plan;
mod powers;
mod preview;

use std::{sync::Arc, time::Duration};

use chrono::{TimeDelta, Utc};
use futures_util::FutureExt;
use tokio_util::sync::{CancellationToken, DropGuard};
use tracing::{info, warn};

pub use self::code::Fetches;
use self::plan::JobOnCode;
use super::{
    Worker, catch_panic,
    record::{self, Attachment},
    spare_slot::SpareSlot,
    until_stored,
};
use crate::{
    run::{Cause, Failure, Job, Outcome},
    server::outage::{is_outage, retry_after},
    store::attempts::{self, Abandoned, Claimed},
};

/// A run that GitHub's trouble or another run holds up is tried again after a tenth of its age, within these bounds.
const POSTPONEMENT: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(60));
/// A run that GitHub's trouble has held up for this long fails, so that its check ends.
const PATIENCE: TimeDelta = TimeDelta::hours(6);

pub struct Execution {
    pub worker: Arc<Worker>,
    pub claimed: Claimed,
    pub stop: CancellationToken,
    /// Cancelled once an apply's outcome is stored, and only its backup is left.
    pub recorded: CancellationToken,
    pub spare_slot: SpareSlot,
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
    pub async fn run(self, workspace_ready: DropGuard) {
        info!(run.attempt = self.claimed.attempt.number, "a run has started");
        let work = async {
            match &self.claimed.spec.job {
                Job::Apply { plan } => self.apply(*plan, workspace_ready).await,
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
            Err(_) if matches!(self.claimed.spec.job, Job::Apply { .. }) => {
                self.end(Ending::Ended(Outcome::Interrupted, Attachment::Nothing)).await;
                record::backup(&self.worker.server, &self.claimed, None).await;
            }
            Ok(Err(error)) | Err(error) => self.end(self.unprepared(&error)).await,
        }
    }

    /// What becomes of a run that never reached its engine.
    fn unprepared(&self, error: &anyhow::Error) -> Ending {
        let age = Utc::now() - self.claimed.queued_at;
        if is_outage(error) && age < PATIENCE && !matches!(self.claimed.spec.job, Job::Apply { .. }) {
            warn!("a run is put off: {error:#}");
            return Ending::Requeued(Abandoned::Postponed(retry_after(error).unwrap_or(self.postponement())));
        }
        let failure = Failure::new(Cause::Setup, format!("The run could not be prepared: {error:#}"));
        Ending::Ended(Outcome::Failed(failure), Attachment::Nothing)
    }

    /// How long a run that is put off waits in the queue.
    fn postponement(&self) -> Duration {
        let age = Utc::now() - self.claimed.queued_at;
        (age / 10).to_std().unwrap_or_default().clamp(POSTPONEMENT.0, POSTPONEMENT.1)
    }

    async fn end(&self, ending: Ending) {
        let server = &self.worker.server;
        self.unless_handed_back(async {
            match ending {
                Ending::Ended(outcome, with) => record::outcome(server, &self.claimed, outcome, with).await,
                Ending::Requeued(why) => {
                    until_stored("hand a run back", || attempts::abandon(&server.db, self.claimed.attempt, why)).await;
                }
            }
        })
        .await;
    }

    /// Awaits `step`, which for a plan is given up at a shutdown. The plan then goes back to the queue, so it need not
    /// wait for a database that is away.
    async fn unless_handed_back(&self, step: impl Future<Output = ()>) {
        match self.claimed.spec.job {
            Job::Plan { .. } => self.worker.server.shutdown.run_until_cancelled(step).await.unwrap_or_default(),
            Job::Apply { .. } | Job::ForceUnlock { .. } => step.await,
        }
    }
}
