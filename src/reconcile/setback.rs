//! Puts off a change that cannot be decided, so that it holds up no other, and tells people if that goes on.

use std::time::Duration;

use anyhow::Result;
use chrono::Utc;
use tracing::warn;

use super::{Pass, decision::SLOWEST_LOOK};
use crate::{
    outage::{backoff, is_outage, told_to_wait},
    policy::{CheckState, Checks, Report, Stage, Stop},
    store::{self, changes::Due, tasks::Task},
};

/// After so many failures in a row, people are told. That is a minute, or in an outage a quarter of an hour.
const IN_SILENCE: i32 = 6;
const IN_SILENCE_DURING_OUTAGE: i32 = 35;
/// What is no outage is then taken to last, and tried only now and then.
const HOPELESS: i32 = 12;

impl Pass<'_> {
    pub async fn decide_or_put_off(&mut self, due: &Due) -> Result<()> {
        match self.decide(due).await {
            Ok(()) => Ok(()),
            Err(error) if due.failures >= HOPELESS && !is_outage(&error) => self.defer(due, &error, SLOWEST_LOOK).await,
            Err(error) => self.put_off(due, &error).await,
        }
    }

    pub async fn put_off(&self, due: &Due, error: &anyhow::Error) -> Result<()> {
        self.defer(due, error, told_to_wait(error).unwrap_or(backoff(due.failures.unsigned_abs()))).await
    }

    async fn defer(&self, due: &Due, error: &anyhow::Error, wait: Duration) -> Result<()> {
        warn!(change.id = %due.id, change.key = %due.key, "cannot decide on a change, and will try again: {error:#}");
        let in_silence = if is_outage(error) { IN_SILENCE_DURING_OUTAGE } else { IN_SILENCE };
        let report = if due.failures >= in_silence { self.last_report(due).await? } else { None };

        let mut tx = self.begin().await?;
        store::changes::put_off(&mut *tx, due, Utc::now() + wait).await?;
        if let Some(mut report) = report {
            report.stop = Some(Stop::Unreadable(format!("{error:#}")));
            report.checks = report.checks.map(|_| Checks { plan: CheckState::Failure, apply: CheckState::Failure });
            store::changes::save_report(&mut tx, due.id, &report).await?;
            store::tasks::want(&mut *tx, Task::Publish(due.id)).await?;
        }
        Ok(tx.commit().await?)
    }

    /// The head that a pull request's last webhook named gets an empty one, if it was never decided on.
    async fn last_report(&self, due: &Due) -> Result<Option<Report>> {
        let db = &self.server.db;
        let report = store::changes::load(db, due.id).await?.report;
        let Some(number) = due.key.pull() else { return Ok(report) };
        let head = store::pushes::to(db, self.repo.id, &[format!("refs/pull/{number}/head")]).await?.pop();
        let head = head.map(|push| push.after).filter(|head| {
            report.as_ref().is_none_or(|it| it.stage == Stage::Open && it.checks.is_some() && it.commit != *head)
        });
        Ok(head.map(Report::undecided).or(report))
    }
}
