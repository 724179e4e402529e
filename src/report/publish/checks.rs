//! Publishes the check runs `terrace/plan` and `terrace/apply` on a pull request's head commit, and on its commit in
//! the merge queue.
//!
//! The report says what the checks should show. The database remembers what was last written to each check run, so that
//! only differences are sent. That memory is cleared before each write, because a failed write may have taken effect.

use super::Publisher;
use crate::{
    common::ids::Digest,
    github::{ANNOTATIONS_PER_REQUEST, CheckUpdate},
    policy::{CheckState, Report, Stage},
    report::{
        pace,
        render::checks::{self, Annotation, Check, Output},
    },
    store::{
        check_runs::{self, CheckRun, SameHeadPull, Written},
        tasks::{self, Task},
    },
};

impl Publisher<'_> {
    pub(super) async fn publish_checks(&self, report: &Report) -> anyhow::Result<()> {
        let mut known = check_runs::all(&self.server.db, self.id).await?;
        let same_head_pulls = self.same_head_pulls(report).await?;
        let checks = report.checks.filter(|_| report.stage == Stage::Open || same_head_pulls.is_empty());
        for check in [Check::Plan, Check::Apply] {
            let Some(state) = checks.map(|checks| check.state(checks)) else { continue };
            let mut output = checks::output(check, state, report, &self.context);
            let unpassed = same_head_pulls.iter().find(|other| check.state(other.checks) != CheckState::Success);
            // A passing check is held back while another pull request with the same head has not passed.
            let mut held = unpassed.filter(|_| state == CheckState::Success).map(|other| Output::held_by(other.number));
            for commit in [&report.commit].into_iter().chain(&report.queue_commit) {
                let same = |run: &CheckRun| run.commit == commit.as_str() && run.name == check.name();
                let before = match known.iter().position(same) {
                    Some(place) => self.run_to_update(&known.swap_remove(place)).await?,
                    None => None,
                };
                let run = CheckRun {
                    commit: commit.to_string(),
                    name: check.name().to_owned(),
                    written: None,
                    left_behind: None,
                };
                // `held` and the annotations are for the head commit only: no other pull request shares the merge
                // queue's commit, and findings belong in the pull request's files.
                match held.take() {
                    Some(held) => self.publish_check(run, before, CheckState::ActionRequired, &held, report).await?,
                    None => self.publish_check(run, before, state, &output, report).await?,
                }
                output.annotations.clear();
            }
        }
        for run in known {
            self.retire(&run).await?;
        }
        Ok(())
    }

    /// The other open pull requests with this head commit. GitHub keeps checks by commit, so a check that passes for
    /// this pull request would pass for those too.
    pub(super) async fn same_head_pulls(&self, report: &Report) -> sqlx::Result<Vec<SameHeadPull>> {
        check_runs::same_head_pulls(&self.server.db, self.change.repo.id, self.id, &report.commit).await
    }

    /// Ends a check run that the change no longer needs, and has other pull requests on that commit write their own.
    async fn retire(&self, run: &CheckRun) -> anyhow::Result<()> {
        let written = self.on_github(run).await?;
        if let Some(written) = &written {
            self.cancel_if_in_progress(run, written).await?;
        }
        let mut tx = self.server.db.begin().await?;
        if let Some(Written { id, .. }) = written {
            for other in check_runs::leave_behind(&mut *tx, self.change.repo.id, self.id, run, id).await? {
                tasks::schedule(&mut *tx, Task::Publish(other)).await?;
            }
        }
        check_runs::delete(&mut *tx, self.id, run).await?;
        Ok(tx.commit().await?)
    }

    /// Nobody will update this run again, so it must not stay in progress.
    async fn cancel_if_in_progress(&self, run: &CheckRun, written: &Written) -> anyhow::Result<()> {
        if written.state == CheckState::InProgress {
            let output = Output::abandoned();
            self.ensure_claim_held().await?;
            check_runs::save(&self.server.db, self.id, &CheckRun { written: None, ..run.clone() }).await?;
            let update = update(CheckState::Cancelled, &output, &[], self.context.dashboard);
            self.update_known_run(run, written, &update).await?;
        }
        Ok(())
    }

    /// Updates a run whose memory has been cleared for the write. After a 404 nothing has changed, so the memory is put
    /// back: a search might not find the new run either, and a second one would be created.
    async fn update_known_run(
        &self,
        run: &CheckRun,
        known: &Written,
        update: &CheckUpdate<'_, Annotation>,
    ) -> anyhow::Result<()> {
        let result = self.github.update_check_run(known.id, update).await;
        if result.as_ref().is_err_and(|error| self.may_be_lag(error)) {
            let unchanged = CheckRun { written: Some(known.clone()), ..run.clone() };
            check_runs::save(&self.server.db, self.id, &unchanged).await?;
        }
        Ok(result?)
    }

    /// The run to update, if there is one. None also if another change has left a newer run on the commit: GitHub
    /// counts only the newest run, so a new one has to be created.
    async fn run_to_update(&self, run: &CheckRun) -> anyhow::Result<Option<Written>> {
        match self.on_github(run).await? {
            Some(written) if run.left_behind > Some(written.id) => {
                self.cancel_if_in_progress(run, &written).await.map(|()| None)
            }
            written => Ok(written),
        }
    }

    /// What GitHub holds of this check run. After a failed write, GitHub is asked, and only a run in progress is
    /// reused, since a completed run may lack some of its annotations.
    async fn on_github(&self, run: &CheckRun) -> anyhow::Result<Option<Written>> {
        if run.written.is_some() {
            return Ok(run.written.clone());
        }
        let found = self.github.own_check_run(self.app.id, self.id, &run.commit, &run.name).await?;
        let in_progress = found.filter(|found| found.conclusion.is_none());
        Ok(in_progress.map(|found| Written {
            id: found.id,
            state: CheckState::InProgress,
            text: None,
            annotations: None,
        }))
    }

    /// Creates or updates one check run. `before` is what GitHub is known to hold of it.
    async fn publish_check(
        &self,
        mut run: CheckRun,
        before: Option<Written>,
        state: CheckState,
        output: &Output,
        report: &Report,
    ) -> anyhow::Result<()> {
        let text = Some(Digest::of([&output.title, &output.summary]));
        let annotations =
            (!output.annotations.is_empty()).then(|| Digest::of([serde_json::json!(output.annotations).to_string()]));
        // A completed run cannot be reopened, and its annotations cannot be removed. Only its text can change.
        let (reused, unsent) = match before {
            Some(before) if before.state == state && before.annotations == annotations => {
                // New words alone are not worth a call while they keep changing, or while nobody is looking.
                let can_wait = pace::is_busy(report) || report.is_left_out_of_date();
                if before.text == text || (before.text.is_some() && can_wait) {
                    return Ok(());
                }
                (Some(before), &[][..])
            }
            Some(before) if before.state == CheckState::InProgress => (Some(before), &output.annotations[..]),
            _ => (None, &output.annotations[..]),
        };
        self.ensure_claim_held().await?;
        check_runs::save(&self.server.db, self.id, &run).await?;

        let failed = report.rows.iter().find(|row| row.failure.is_some());
        let linked = failed.or(report.rows.first().filter(|_| report.rows.len() == 1)).and_then(|row| row.run);
        let url = linked.map_or_else(|| self.context.dashboard.to_owned(), self.context.run_url);
        let mut batches = unsent.chunks(ANNOTATIONS_PER_REQUEST);
        let first = update(state, output, batches.next().unwrap_or_default(), &url);
        let id = match reused {
            Some(before) => self.update_known_run(&run, &before, &first).await.map(|()| before.id)?,
            None => self.github.create_check_run(self.id, &run.commit, &run.name, &first).await?,
        };
        for batch in batches {
            self.github.update_check_run(id, &update(state, output, batch, &url)).await?;
        }
        run.written = Some(Written { id, state, text, annotations });
        Ok(check_runs::save(&self.server.db, self.id, &run).await?)
    }
}

fn update<'a>(
    state: CheckState,
    output: &'a Output,
    annotations: &'a [Annotation],
    details_url: &'a str,
) -> CheckUpdate<'a, Annotation> {
    CheckUpdate { state, title: &output.title, summary: &output.summary, annotations, details_url }
}
