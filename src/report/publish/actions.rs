//! Carries out the actions in the outbox of a change (a pull request or an issue), such as replies, review requests,
//! deployments and merges. The outbox is the stored queue of what the policy has decided to do.
//!
//! Each action must happen once, although a request can fail after it took effect. So `self.once` records an attempt
//! under a name (its subject) before the request is sent, and a retry first searches GitHub for the result. A comment
//! is recognised by the attempt's unique id (its mark), which is hidden in the text as an HTML comment (the tag).

use chrono::TimeDelta;

use super::{Publisher, obstacles::Obstacle};
use crate::{
    common::ids::{IssueNumber, Oid, RunId},
    github::{self, Error},
    layers::MergeMethod,
    owners::Owner,
    policy::{Action, Automerge, CheckState, Checks, IssueState, Stage},
    report::{notify, once, pace, render::comments},
    store::{
        deployments, notifications,
        outbox::{self, Entry},
        tasks,
    },
};

/// How long a refused merge is retried. GitHub takes a moment to notice that Terrace's checks have passed, and other
/// checks may still be running.
const MERGE_TIMEOUT: TimeDelta = TimeDelta::minutes(10);
/// The shortest and the longest wait between tries at a merge.
const MERGE_GAPS: (TimeDelta, TimeDelta) = (TimeDelta::seconds(1), TimeDelta::seconds(60));

enum Progress {
    Done,
    /// The action stays in the outbox, and the actions after it go ahead.
    Later,
}

/// Whether this action makes someone read the summary, in which case the summary's edit cannot be delayed.
pub fn is_urgent(action: &Action) -> bool {
    !matches!(
        action,
        Action::RequestReviews(_) | Action::Deployment { .. } | Action::Merge { .. } | Action::Notify { .. }
    )
}

impl Publisher<'_> {
    /// `number` is the change's pull request or issue, if the change has one.
    pub(super) async fn carry_out(&self, entries: &[Entry], number: Option<IssueNumber>) -> anyhow::Result<()> {
        for entry in entries {
            let progress = match self.perform(entry, number).await {
                Ok(progress) => progress,
                Err(error) => match self.assess(error).await? {
                    Obstacle::Passing => Progress::Later,
                    Obstacle::Refusal(refusal) => self.give_up(entry, number, &refusal.to_string()).await?,
                },
            };
            if matches!(progress, Progress::Done) {
                self.finish(entry, number).await?;
            }
        }
        Ok(())
    }

    async fn perform(&self, entry: &Entry, number: Option<IssueNumber>) -> anyhow::Result<Progress> {
        match (&entry.action, number) {
            // The comment's author may have deleted it.
            (Action::React(comment), _) => github::found(self.github.react(*comment).await)?.unwrap_or_default(),
            (Action::Deployment { run, layer, environment, commit, state }, _) => {
                let id = self.deployment(*run, layer, environment, commit).await?;
                self.github.set_deployment_state(id, *state, &self.server.run_url(*run)).await?;
            }
            // Nothing is sent to GitHub. `finish` queues the messages for the webhooks.
            (Action::Notify { .. }, _) => {}
            (Action::RequestReviews(owners), Some(pull)) => self.request_reviews(pull, owners).await?,
            (Action::Merge { head, method }, Some(pull)) => return self.merge(entry, pull, head, *method).await,
            (Action::Reply { issue: Some(number), .. }, _) => self.post_reply(entry, *number).await?,
            (_, Some(number)) => self.post_reply(entry, number).await?,
            // There is nowhere to comment. The action waits if an issue is about to be opened, and is dropped if not.
            (_, None) => {
                let issue = self.report().and_then(|report| report.issue.as_ref());
                if issue.is_some_and(|issue| issue.state == IssueState::Open) {
                    return Ok(Progress::Later);
                }
            }
        }
        Ok(Progress::Done)
    }

    /// Removes the entry from the outbox. The action's notifications are queued in the same transaction, so each is
    /// queued once.
    async fn finish(&self, entry: &Entry, number: Option<IssueNumber>) -> anyhow::Result<()> {
        let messages = notify::messages(self.server, &self.change.repo, number, &entry.action).await;
        let mut tx = self.server.db.begin().await?;
        if outbox::remove(&mut *tx, entry.id).await? {
            for message in messages {
                notifications::push(&mut tx, self.id, &message).await?;
            }
        }
        tx.commit().await?;
        Ok(self.once.end(&subject(entry)).await?)
    }

    async fn post_reply(&self, entry: &Entry, number: IssueNumber) -> anyhow::Result<()> {
        let stage = self.report().map_or(Stage::Open, |report| report.stage);
        match comments::comment(&entry.action, stage, &self.context) {
            Some(text) => self.post_once(entry, number, text).await,
            None => Ok(()),
        }
    }

    /// An entry makes one comment at most: the action's own, or the one that says why GitHub refused the action.
    async fn post_once(&self, entry: &Entry, number: IssueNumber, text: String) -> anyhow::Result<()> {
        self.github.ensure_may_create_content()?;
        let subject = subject(entry);
        if let Some(attempt) = self.once.earlier_attempt(&subject) {
            let marked = |comment: &github::Comment| {
                let tag = once::tag(attempt.mark);
                self.app.is(comment.user.as_ref()) && comment.body.as_ref().is_some_and(|body| body.contains(&tag))
            };
            if self.github.comments(number, Some(once::since(attempt))).await?.iter().any(marked) {
                return Ok(());
            }
        }
        let body = text + &once::tag(self.once.begin(&subject).await?);
        self.once.send(&subject, self.github.create_comment(number, &body)).await.map(drop)
    }

    /// Logs that the action cannot be carried out, and says so in a comment if people would wait for the action.
    async fn give_up(&self, entry: &Entry, number: Option<IssueNumber>, why: &str) -> anyhow::Result<Progress> {
        if let Some((number, text)) = number.zip(comments::refusal(&entry.action, why))
            && let Err(error) = self.post_once(entry, number, text).await
            && let Obstacle::Passing = self.assess(error).await?
        {
            return Ok(Progress::Later);
        }
        tracing::warn!(change.id = %self.id, repo.name = self.context.repo, "an action was dropped: {why}");
        Ok(Progress::Done)
    }

    async fn request_reviews(&self, pull: IssueNumber, owners: &[Owner]) -> github::Result<()> {
        let mut reviewers = Vec::new();
        for owner in owners {
            if self.github.can_review(owner).await? {
                reviewers.push(owner);
            }
        }
        if reviewers.is_empty() {
            return Ok(());
        }
        match self.github.request_reviews(pull, &reviewers).await {
            // Only an admin may ask whether a team has access, so a team without access is found only here. Each
            // reviewer is then requested separately, so that the others still get their request.
            Err(Error::Rejected { status: 422, .. }) if reviewers.len() > 1 => {
                let mut result = Ok(());
                for reviewer in reviewers {
                    match self.github.request_reviews(pull, &[reviewer]).await {
                        Err(refused @ Error::Rejected { .. }) => result = Err(refused),
                        other => other?,
                    }
                }
                result
            }
            result => result,
        }
    }

    /// The id of the GitHub deployment for this apply, which is created if there is none.
    async fn deployment(&self, run: RunId, layer: &str, environment: &str, commit: &Oid) -> anyhow::Result<i64> {
        if let Some(id) = deployments::of(&self.server.db, run).await? {
            return Ok(id);
        }
        let subject = format!("deployment/{run}");
        let found = match self.once.earlier_attempt(&subject) {
            Some(_) => self.github.find_deployment(run, commit, environment).await?,
            None => None,
        };
        let id = match found {
            Some(id) => id,
            None => {
                self.once.begin(&subject).await?;
                self.once.send(&subject, self.github.create_deployment(run, commit, environment, layer)).await?
            }
        };
        deployments::save(&self.server.db, run, id).await?;
        self.once.end(&subject).await?;
        Ok(id)
    }

    /// Merges or enqueues for the `automerge` rule. The action is dropped if the pull request is no longer open at
    /// `head`, or has started over.
    async fn merge(
        &self,
        entry: &Entry,
        pull: IssueNumber,
        head: &Oid,
        method: MergeMethod,
    ) -> anyhow::Result<Progress> {
        let open = self.report().filter(|report| report.stage == Stage::Open && report.commit == *head);
        let Some(report) = open.filter(|report| report.automerge != Automerge::Unasked) else {
            return Ok(Progress::Done);
        };
        // While the merge waited in the outbox, someone may have asked for another plan, or denied the change.
        let unfinished = report.checks.is_some_and(|checks| checks.apply != CheckState::Success);
        if unfinished || pace::is_busy(report) || report.automerge == Automerge::Denied {
            return Ok(Progress::Later);
        }
        // GitHub keeps checks by commit, so Terrace holds them back while another pull request with this head has not
        // passed.
        let passed = Checks { plan: CheckState::Success, apply: CheckState::Success };
        if self.same_head_pulls(report).await?.iter().any(|other| other.checks != passed) {
            return Ok(Progress::Later);
        }
        let route = self.github.merge_route(pull).await?;
        if route.base != report.branch {
            return self
                .give_up(entry, Some(pull), "that would merge the pull requests below it in its stack too")
                .await;
        }
        self.ensure_claim_held().await?;
        match self.github.merge(pull, &route, head, method).await {
            // 409 means that the head has moved on, so this merge is no longer wanted.
            Ok(()) | Err(Error::Rejected { status: 409, .. }) => Ok(Progress::Done),
            // GitHub does not allow the merge, which may change once the required checks have passed.
            Err(error @ Error::Rejected { status: 405 | 422, .. }) => {
                let waited = self.change.now - outbox::postpone(&self.server.db, entry.id).await?;
                if waited > MERGE_TIMEOUT {
                    return Err(error.into());
                }
                let gap = (waited / 2).clamp(MERGE_GAPS.0, MERGE_GAPS.1);
                tasks::schedule_at(&self.server.db, self.claim.task, self.change.now + gap).await?;
                Ok(Progress::Later)
            }
            Err(error) => Err(error.into()),
        }
    }
}

/// The name under which attempts at the entry's comment are recorded.
fn subject(entry: &Entry) -> String {
    format!("action/{}", entry.id)
}
