//! Checks what a runner sends back, as any outside input is checked, and masks the server's secrets in it. A runner does
//! not know those, and a plan can show what an apply on another machine has left in the state.

use std::borrow::Cow;

use anyhow::{Context as _, Result, bail, ensure};
use serde::{Serialize, de::DeserializeOwned};
use tokio::task::spawn_blocking;
use tracing::warn;

use super::{
    Run,
    queue::folder_name,
    results::{Attachment, End},
};
use crate::{
    common::ids::Digest,
    run::{Cause, CheckResult, Cost, Counts, Failure, Job, Outcome, PlanSummary},
    runner::{SavedPlan, TEXT_LIMIT},
    server::outage::is_outage,
};

const MAX_MESSAGE_BYTES: usize = 64 << 10;
const MAX_OUTCOME_BYTES: usize = 16 << 20;
const MAX_COUNT: u32 = 10_000_000;

impl Run {
    pub(super) fn is_in_a_pool(&self) -> bool {
        self.claimed.pool.is_some()
    }

    /// A plan's text, or a part of a log. A worker's is masked and within its limit already.
    pub(super) fn vet_text<'a>(&self, text: &'a str) -> Cow<'a, str> {
        match self.is_in_a_pool() {
            true => self.dispatcher.masks.apply(&text[..text.floor_char_boundary(TEXT_LIMIT + 1024)]).into(),
            false => text.into(),
        }
    }

    /// The result as it is to be stored. One that does not fit the run is replaced by one that says so.
    pub(super) async fn vet_end(&self, End(mut outcome, attachment): End) -> Result<End> {
        let vetted = async {
            self.vet_outcome(&mut outcome)?;
            self.vet_attachment(&outcome, &attachment).await
        };
        let Err(error) = vetted.await else { return Ok(End(outcome, attachment)) };
        if is_outage(&error) {
            return Err(error);
        }
        warn!("a runner's result is refused: {error:#}");
        let why = format!("Terrace refused what the runner sent back: {error:#}.");
        Ok(match (&self.claimed.spec.job, attachment) {
            // Whatever else is wrong, this may be the only copy of the state.
            (Job::Apply { .. }, state @ Attachment::State(_)) => End(Outcome::Interrupted { cause: Some(why) }, state),
            (Job::Apply { .. }, _) => End(Outcome::Interrupted { cause: Some(why) }, Attachment::Nothing),
            _ => End(Outcome::Failed(Failure::new(Cause::Setup, why)), Attachment::Nothing),
        })
    }

    fn vet_outcome(&self, outcome: &mut Outcome) -> Result<()> {
        ensure_storable(outcome)?;
        match (&self.claimed.spec.job, outcome) {
            (Job::Plan { .. }, Outcome::Planned(summary)) => {
                ensure!(Failure::of_checks(summary).is_none(), "it calls a plan good whose checks have failed");
                self.vet_summary(summary)?;
            }
            (Job::Plan { .. }, Outcome::Held { powers }) => {
                ensure!(!powers.is_empty() && powers.iter().all(|it| is_hash(&it.id)), "its powers are malformed");
            }
            (job, Outcome::Failed(Failure { message, checks, plan, .. })) => {
                self.vet_message(message);
                checks.iter_mut().for_each(|check| self.vet_check(check));
                if let Some(summary) = plan {
                    ensure!(matches!(job, Job::Plan { .. }), "it has a plan, which this run does not make");
                    self.vet_summary(summary)?;
                }
            }
            (Job::Apply { .. }, Outcome::Applied { warnings }) => {
                warnings.iter_mut().for_each(|it| self.vet_message(it))
            }
            (Job::Apply { .. }, Outcome::Interrupted { cause }) => cause.iter_mut().for_each(|it| self.vet_message(it)),
            (Job::Apply { .. }, Outcome::Stale | Outcome::Cancelled | Outcome::Withdrawn)
            | (Job::ForceUnlock { .. }, Outcome::Unlocked) => {}
            _ => bail!("that is not how this kind of run can end"),
        }
        Ok(())
    }

    pub(super) fn vet_summary(&self, summary: &mut PlanSummary) -> Result<()> {
        ensure_storable(summary)?;
        ensure!(is_hash(&summary.fingerprint), "its fingerprint is no hash");
        let Counts { add, change, destroy, import, moved, forget, read, refresh, outputs } = summary.counts;
        let counts = [add, change, destroy, import, moved, forget, read, refresh, outputs];
        ensure!(counts.iter().all(|count| *count <= MAX_COUNT), "it counts more resources than a plan can have");
        self.vet_message(&mut summary.engine);
        summary.losses.iter_mut().for_each(|loss| self.vet_message(&mut loss.address));
        let changes = summary.changes.as_mut().context("it does not list what the plan changes")?;
        changes.addresses_mut().for_each(|address| self.vet_message(address));
        summary.checks.iter_mut().for_each(|check| self.vet_check(check));
        if let Some(Cost::Unknown { why }) = &mut summary.cost {
            self.vet_message(why);
        }
        Ok(())
    }

    /// A saved plan may be applied on another machine, which follows the folder and the settings that it names.
    async fn vet_attachment(&self, outcome: &Outcome, attachment: &Attachment) -> Result<()> {
        match (&self.claimed.spec.job, attachment) {
            (Job::Plan { .. }, Attachment::Plan { bundle, .. }) => {
                let (layer, folder) = (self.own_layer().await?, folder_name(self.server(), &self.claimed));
                let bundle = bundle.clone();
                spawn_blocking(move || SavedPlan::ensure_made_for(&bundle, &layer, &folder)).await?
            }
            (_, Attachment::Nothing) if outcome.plan().is_some() => bail!("its plan comes without the saved plan"),
            (_, Attachment::Nothing) | (Job::Apply { .. }, Attachment::State(_) | Attachment::BackupToCome) => Ok(()),
            _ => bail!("it comes with a file that this kind of run does not make"),
        }
    }

    fn vet_check(&self, check: &mut CheckResult) {
        let messages = check.findings.iter_mut().map(|finding| &mut finding.message);
        messages.chain(&mut check.error).for_each(|message| self.vet_message(message));
    }

    fn vet_message(&self, message: &mut String) {
        *message = self.dispatcher.masks.apply(&message[..message.floor_char_boundary(MAX_MESSAGE_BYTES)]);
    }
}

/// What is stored as JSON has to be readable again, which a cost that is no number would not be.
fn ensure_storable<T: Serialize + DeserializeOwned>(value: &T) -> Result<()> {
    let json = serde_json::to_vec(value)?;
    ensure!(json.len() <= MAX_OUTCOME_BYTES, "its summary is over {} MiB", MAX_OUTCOME_BYTES >> 20);
    serde_json::from_slice::<T>(&json).map(drop).context("it holds a value that cannot be stored")
}

fn is_hash(digest: &Digest) -> bool {
    digest.len() == 64 && digest.bytes().all(|byte| byte.is_ascii_hexdigit())
}
