//! Publishes the summaries of a change: the comment in a pull request, the body of the issue for a change that is no
//! pull request (such as drift), and the approval issues of single layers.
//!
//! `Posted` is the stored note of a summary that exists on GitHub. It is invalidated when someone else may have edited
//! the summary. `self.once` records each attempt to create one, so that a retry finds it instead of making a second.

use std::collections::{BTreeMap, HashMap};

use anyhow::Context as _;
use chrono::{DateTime, Utc};

use super::Publisher;
use crate::{
    common::ids::{CommentId, Digest, IssueNumber},
    github,
    policy::{IssueState, Report, Row, Stage},
    report::{
        once, public,
        render::summary::{self, Layout, Scope, Summary},
    },
    store::{
        changes,
        creations::ISSUE,
        notifications::{self, Message},
        publishing::{self, Posted},
    },
};

/// The key of the change's own summary in `Summaries`. An approval issue's key is its layer's name.
pub const OWN: &str = "";
/// The subject under which the creation of the summary comment is recorded.
const COMMENT: &str = "summary";

pub type Summaries = BTreeMap<String, Posted>;

impl Publisher<'_> {
    /// The summaries that exist on GitHub, including issues that were opened although the request seemed to fail.
    pub(super) async fn summaries(&self) -> anyhow::Result<Summaries> {
        let posted = publishing::summaries(&self.server.db, self.id).await?;
        let mut all: Summaries = posted.into_iter().map(|posted| (posted.layer.clone(), posted)).collect();
        for attempt in &self.once.earlier {
            let Some(key) = attempt.subject.strip_prefix(ISSUE).filter(|key| !all.contains_key(*key)) else { continue };
            let issues = match self.github.issues_by(&self.app.login(), once::since(attempt)).await {
                Err(error @ github::Error::Unavailable { .. }) => return Err(error.into()),
                Err(error) if self.may_be_lag(&error) => return Err(error.into()),
                // If the App cannot read issues, it cannot have opened one.
                answer => answer.unwrap_or_default(),
            };
            let marked =
                |issue: &github::Issue| issue.body.as_ref().is_some_and(|b| b.contains(&once::tag(attempt.mark)));
            if let Some(issue) = issues.into_iter().find(|issue| self.app.is(issue.user.as_ref()) && marked(issue)) {
                let posted = Posted { closed: issue.closed_at.is_some(), ..new(key, issue.number, None) };
                self.record_issue(&posted).await?;
                all.insert(key.to_owned(), posted);
            }
        }
        Ok(all)
    }

    /// Updates the change's own summary, or creates it if there is something to show.
    pub(super) async fn publish_summary(&self, report: &Report, all: &mut Summaries) -> anyhow::Result<()> {
        let needed = match &report.issue {
            Some(issue) => issue.state == IssueState::Open,
            None => !report.rows.is_empty() || !report.edits.is_empty() || report.stop.is_some(),
        };
        if !needed && !all.contains_key(OWN) && self.once.earlier_attempt(COMMENT).is_none() {
            return Ok(());
        }
        let summary = self.render(report, Scope::Change).await?;
        if self.update(OWN, &summary, needed, all).await? {
            return Ok(());
        }
        match &report.issue {
            Some(issue) if needed => {
                self.open_issue(OWN, &summary::issue_title(report.stage, &issue.layer, None), &summary, all).await
            }
            Some(_) => Ok(()),
            None => self.post_comment(&summary, needed, all).await,
        }
    }

    /// Opens or updates the issue of each layer with an `approval_issue` rule, and notes in an issue if its layer has
    /// left.
    pub(super) async fn publish_approval_issues(&self, report: &Report, all: &mut Summaries) -> anyhow::Result<()> {
        let Some(pull) = self.change.number.filter(|_| report.issue.is_none()) else { return Ok(()) };
        for row in &report.rows {
            let needed = issue_state(report, Some(row)) == IssueState::Open;
            if !needed && !all.contains_key(row.layer.as_str()) {
                continue;
            }
            let summary = self.render(report, Scope::Layer { row, pull }).await?;
            if !self.update(&row.layer, &summary, needed, all).await? && needed {
                let title = summary::issue_title(report.stage, &row.layer, Some(pull));
                // The issues of the other layers can still be edited while none can be opened.
                self.tolerate("approval issue", self.open_issue(&row.layer, &title, &summary, all).await).await?;
            }
        }
        let left = all.values().filter(|one| one.layer != OWN && !one.closed && row(report, &one.layer).is_none());
        for layer in left.map(|one| one.layer.clone()).collect::<Vec<_>>() {
            self.update(&layer, &summary::left_the_change(pull), false, all).await?;
        }
        Ok(())
    }

    /// Closes the issues that are done. This comes last, after each issue's final summary and comments.
    pub(super) async fn close_issues(&self, report: &Report, all: &mut Summaries) -> anyhow::Result<()> {
        for posted in all.values_mut().filter(|posted| posted.comment_id.is_none() && !posted.closed) {
            let state = match (posted.layer.as_str(), &report.issue) {
                (OWN, Some(issue)) => issue.state,
                (layer, _) => issue_state(report, row(report, layer)),
            };
            if state == IssueState::Done {
                // If the answer is lost, the next pass has to ask whether the issue is open.
                self.ensure_claim_held().await?;
                posted.invalidate();
                publishing::save(&self.server.db, self.id, posted).await?;
                self.github.close_issue(posted.number).await?;
                (posted.closed, posted.verified) = (true, posted.invalidated);
                publishing::save(&self.server.db, self.id, posted).await?;
            }
        }
        if report.stage == Stage::Drift && report.issue.as_ref().is_some_and(|issue| issue.state == IssueState::Done) {
            notifications::schedule_ticket_update(&mut *self.server.db.acquire().await?, self.id).await?;
        }
        Ok(())
    }

    /// Renders a summary, and loads only as much of each plan's text as fits.
    async fn render(&self, report: &Report, scope: Scope<'_>) -> sqlx::Result<Summary> {
        let db = &self.server.db;
        let withheld = self.audience.withheld_plans(report);
        let (outlined, whole): (Vec<_>, Vec<_>) =
            scope.plans(report).into_iter().partition(|run| withheld.contains(run));
        let mut texts = HashMap::new();
        if !outlined.is_empty() {
            // Twice the limit, so that an outline which lacks its end is always marked as cut.
            let headings = publishing::plan_headings(db, &outlined, 2 * summary::LIMIT).await?;
            texts.extend(headings.into_iter().map(|(run, headings)| (run, public::outline(&headings))));
        }
        let sizes = publishing::plan_sizes(db, &whole, summary::LIMIT).await?.into_iter();
        // Equal outlines may stand for different diffs.
        let sizes = sizes.chain(texts.iter().map(|(run, outline)| (*run, outline.len(), None)));
        let sizes: HashMap<_, _> = sizes.map(|(run, size, digest)| (run, summary::PlanText { size, digest })).collect();
        let layout = Layout::new(report, scope, &sizes, &self.context);
        let wanted: Vec<_> = layout.wanted().into_iter().filter(|(run, _)| !withheld.contains(run)).collect();
        texts.extend(publishing::plan_texts(db, &wanted).await?);
        Ok(layout.finish(&texts))
    }

    /// Updates an existing summary, and reopens its issue if `needed`. Returns false if the summary does not exist, or
    /// someone has deleted it.
    async fn update(&self, key: &str, summary: &Summary, needed: bool, all: &mut Summaries) -> anyhow::Result<bool> {
        let Some(posted) = all.get_mut(key) else { return Ok(false) };
        let Err(error) = self.rewrite(posted, summary, needed).await else { return Ok(true) };
        if !self.is_gone(posted, &error).await? {
            return Err(error);
        }
        publishing::delete_summary(&self.server.db, self.id, key).await?;
        all.remove(key);
        Ok(false)
    }

    /// Whether the error shows that the summary no longer exists. A 404 alone does not.
    async fn is_gone(&self, posted: &Posted, error: &anyhow::Error) -> github::Result<bool> {
        Ok(match error.downcast_ref::<github::Error>() {
            // An issue answers 410 once it is deleted, and 301 once it is transferred.
            Some(github::Error::Rejected { status: 301 | 410, .. }) => true,
            // A comment is invalidated by the webhook that reports its deletion.
            Some(error @ github::Error::NotFound) if posted.comment_id.is_some() => {
                posted.is_invalidated() || !self.may_be_lag(error)
            }
            Some(error @ github::Error::NotFound) if !self.may_be_lag(error) => {
                let own_issues = self.github.issues_by(&self.app.login(), DateTime::UNIX_EPOCH).await?;
                own_issues.iter().all(|issue| issue.number != posted.number)
            }
            _ => false,
        })
    }

    /// Edits the summary if its text differs. An invalidated summary is first read back from GitHub.
    async fn rewrite(&self, posted: &mut Posted, summary: &Summary, needed: bool) -> anyhow::Result<()> {
        let db = &self.server.db;
        if posted.is_invalidated() {
            let body = match posted.comment_id {
                Some(id) => self.github.comment(id).await?.body,
                None => {
                    let issue = self.github.issue(posted.number).await?;
                    posted.closed = issue.closed_at.is_some();
                    issue.body
                }
            };
            let found = body.as_deref().map(once::untagged).map(hash);
            posted.written = found.filter(|found| posted.written.as_ref() == Some(found));
            posted.verified = posted.invalidated;
            publishing::save(db, self.id, posted).await?;
        }
        if posted.written != Some(hash(&summary.text)) {
            // An edit that fails may still have taken effect, so the old hash is cleared first.
            self.ensure_claim_held().await?;
            posted.written = None;
            publishing::save(db, self.id, posted).await?;
            let at = match posted.comment_id {
                Some(id) => self.github.edit_comment(id, &summary.text).await?.updated_at,
                None => self.github.edit_issue(posted.number, &summary.text).await?.updated_at,
            };
            self.record_published(posted, summary, at).await?;
        }
        if needed && posted.closed {
            self.github.reopen_issue(posted.number).await?;
            posted.closed = false;
            publishing::save(db, self.id, posted).await?;
        }
        Ok(())
    }

    /// Always searches for an existing comment first, so that not even a database that was restored from a backup leads
    /// to a second summary.
    async fn post_comment(&self, summary: &Summary, needed: bool, all: &mut Summaries) -> anyhow::Result<()> {
        let pull = self.change.number.context("the change has neither a pull request nor an issue")?;
        let is_summary = |comment: &github::Comment| {
            self.app.is(comment.user.as_ref()) && comment.body.as_ref().is_some_and(|b| b.starts_with(summary::MARKER))
        };
        let posted = match self.github.comments(pull, None).await?.into_iter().find(is_summary) {
            Some(comment) => {
                let mut posted = new(OWN, pull, Some(comment.id));
                self.rewrite(&mut posted, summary, needed).await?;
                posted
            }
            None if !needed => return Ok(self.once.end(COMMENT).await?),
            None => {
                self.once.begin(COMMENT).await?;
                let comment = self.once.send(COMMENT, self.github.create_comment(pull, &summary.text)).await?;
                let mut posted = new(OWN, pull, Some(comment.id));
                self.record_published(&mut posted, summary, comment.updated_at).await?;
                posted
            }
        };
        all.insert(OWN.to_owned(), posted);
        Ok(self.once.end(COMMENT).await?)
    }

    async fn open_issue(&self, key: &str, title: &str, summary: &Summary, all: &mut Summaries) -> anyhow::Result<()> {
        self.github.ensure_may_create_content()?;
        let subject = format!("{ISSUE}{key}");
        let body = summary.text.clone() + &once::tag(self.once.begin(&subject).await?);
        let labels: &[&str] = if self.is_drift() { &["drift"] } else { &[] };
        let issue = self.once.send(&subject, self.github.create_issue(title, &body, labels)).await?;
        let mut posted = new(key, issue.number, None);
        self.record_issue(&posted).await?;
        self.record_published(&mut posted, summary, issue.updated_at).await?;
        all.insert(key.to_owned(), posted);
        Ok(())
    }

    /// Stores a newly opened issue, and queues its Jira ticket if it is about drift.
    async fn record_issue(&self, posted: &Posted) -> sqlx::Result<()> {
        let mut tx = self.server.db.begin().await?;
        if posted.layer == OWN {
            publishing::set_number(&mut *tx, self.id, posted.number).await?;
        }
        publishing::save(&mut *tx, self.id, posted).await?;
        // Someone may already have closed or edited the issue, and that webhook found no record to invalidate.
        publishing::invalidate_summary(&mut tx, self.change.repo.id, posted.number).await?;
        if self.is_drift() && self.server.platform.jira.is_some() {
            notifications::push(&mut tx, self.id, &Message::Ticket { key: None }).await?;
        }
        tx.commit().await?;
        self.once.end(&format!("{ISSUE}{}", posted.layer)).await
    }

    /// Records the summary's text, and that its plans were visible from `at` on.
    async fn record_published(&self, posted: &mut Posted, summary: &Summary, at: DateTime<Utc>) -> sqlx::Result<()> {
        let mut tx = self.server.db.begin().await?;
        if publishing::record_published(&mut *tx, self.id, &summary.publication_keys, at).await? {
            // Someone may have approved since the text went up, and the policy judged that approval as too early.
            changes::mark_due(&mut tx, self.id).await?;
        }
        posted.written = Some(hash(&summary.text));
        publishing::save(&mut *tx, self.id, posted).await?;
        tx.commit().await
    }

    fn is_drift(&self) -> bool {
        self.report().is_some_and(|report| report.stage == Stage::Drift)
    }
}

/// The note for a summary of which no text has been recorded yet.
fn new(key: &str, number: IssueNumber, comment_id: Option<CommentId>) -> Posted {
    Posted { layer: key.to_owned(), number, comment_id, written: None, closed: false, invalidated: 0, verified: 0 }
}

fn hash(text: &str) -> String {
    Digest::of([text]).to_string()
}

fn row<'a>(report: &'a Report, layer: &str) -> Option<&'a Row> {
    report.rows.iter().find(|row| row.layer.as_str() == layer)
}

/// The state of a layer's approval issue. The issue is also done when nothing is left to approve in it.
fn issue_state(report: &Report, row: Option<&Row>) -> IssueState {
    match row {
        Some(row) if report.stage != Stage::Closed && !row.status.is_done() => row.approval_issue,
        _ => IssueState::Done,
    }
}
