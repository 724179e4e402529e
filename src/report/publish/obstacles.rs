//! Decides what becomes of a write that GitHub has not taken, so that one such write holds up no other.

use std::sync::atomic::Ordering;

use chrono::TimeDelta;

use super::Publisher;
use crate::{github::Error, store::tasks};

/// When to try again after GitHub refused a write. A refusal lasts until someone grants a permission or changes a
/// setting, and no webhook tells this change about that.
const AFTER_REFUSAL: TimeDelta = TimeDelta::minutes(10);
/// After the task has failed so often, which takes about two minutes, a 404 is no longer taken for lag.
const TRIES_AFTER_NOT_FOUND: u32 = 8;

pub(super) enum Obstacle {
    /// The write will work later, and the task is going to run again by then.
    Passing,
    /// Trying again soon would get the same answer.
    Refusal(Error),
}

impl Publisher<'_> {
    /// Whether this may be the 404 that GitHub answers for a moment about something new.
    pub(super) fn may_be_lag(&self, error: &Error) -> bool {
        *error == Error::NotFound && self.claim.failures < TRIES_AFTER_NOT_FOUND
    }

    /// Arranges another try if the obstacle will pass. Hands back an error that would stop all other writes as well.
    pub(super) async fn assess(&self, error: anyhow::Error) -> anyhow::Result<Obstacle> {
        match error.downcast_ref::<Error>().cloned() {
            None | Some(Error::Unavailable { .. }) => return Err(error),
            Some(Error::CreationBlocked { ends_in }) => {
                let now = self.change.now;
                let again_at = ends_in.map_or(now + AFTER_REFUSAL, |wait| now + wait);
                tasks::schedule_at(&self.server.db, self.claim.task, again_at).await?;
            }
            Some(error) if self.may_be_lag(&error) => self.met_lag.store(true, Ordering::Relaxed),
            Some(error) => return Ok(Obstacle::Refusal(error)),
        }
        Ok(Obstacle::Passing)
    }

    /// Lets the task go on after an obstacle. `what` names the write in the log.
    pub(super) async fn tolerate(&self, what: &str, result: anyhow::Result<()>) -> anyhow::Result<()> {
        let Err(error) = result else { return Ok(()) };
        let Obstacle::Refusal(refusal) = self.assess(error).await? else { return Ok(()) };
        tracing::warn!(change.id = %self.id, repo.name = self.context.repo, "GitHub refused the {what}: {refusal}");
        if self.change.active {
            tasks::schedule_at(&self.server.db, self.claim.task, self.change.now + AFTER_REFUSAL).await?;
        }
        Ok(())
    }
}
