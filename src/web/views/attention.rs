//! What needs attention in some repositories: all that waits, has gone wrong, is running, or is locked or frozen.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashMap},
};

use chrono::{DateTime, Utc};
use schemars::JsonSchema;
use serde::Serialize;

use super::{Change, Markdown, Scope, for_viewer::Part, runs::addresses, words};
use crate::{
    common::ids::{RepoId, RunId},
    policy::{Awaits, Blocker, EditStatus, Freeze, IssueState, Note, Report, Row, Stage, Status, Stop},
    run::{Counts, LossKind},
    store::{
        self,
        overview::{ActiveChange, LockedLayer},
    },
    web::Viewer,
};

#[derive(Serialize, JsonSchema)]
pub struct Attention {
    /// First what waits for you, then what has gone wrong, waits, runs, and is locked or frozen. Within each, the newest.
    pub items: Vec<Entry>,
}

/// One layer in one change, or one lock or freeze of a layer.
#[derive(Clone, Serialize, JsonSchema)]
pub struct Entry {
    pub reason: Reason,
    /// You can give the approval or the go-ahead, or it is your change and has failed or is ready to apply.
    pub waits_for_you: bool,
    /// `owner/name`
    pub repository: String,
    /// Missing if the entry is about the change as a whole, or about `files`.
    pub layer: Option<String>,
    /// Names the layer's state.
    pub state: Option<String>,
    /// For an edit that needs an approval of its own, such as one to the rules.
    pub files: Vec<String>,
    /// The change's title, or the reason that was given for a freeze.
    pub title: String,
    /// The change's author, or who froze the layer.
    pub author: Option<String>,
    /// Missing for a freeze.
    pub change: Option<Change>,
    /// As in the summary comment, or `locked` or `frozen`.
    pub status: String,
    /// What follows the status there.
    pub detail: Markdown,
    /// When the layer's newest run last moved on, or the lock or the freeze began.
    pub since: DateTime<Utc>,
    #[schemars(with = "Option<BTreeMap<String, u32>>")]
    pub counts: Option<Counts>,
    pub destroys: Vec<String>,
    pub replaces: Vec<String>,
    pub run: Option<String>,
    /// The run's page.
    pub run_url: Option<String>,
    /// Where to act: the pull request or the issue, or the repository if there is neither.
    pub github_url: String,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Reason {
    /// A plan or an apply has failed, or was cancelled.
    Failed,
    Interrupted,
    /// What is live differs from the code.
    Drifted,
    /// It waits for an approval.
    Approval,
    /// It is not planned until a writer has read its code.
    GoAhead,
    Blocked,
    /// It waits for `terrace apply` or the merge.
    Ready,
    /// It waits for a time, for another layer or for a new plan.
    Waiting,
    /// It waits for a worker or a runner.
    Queued,
    Running,
    Locked,
    Frozen,
}

/// The parts of the list, in their order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Group {
    Yours,
    Wrong,
    Waiting,
    Running,
    Held,
}

impl Reason {
    /// None for a row that needs nothing more.
    fn of(report: &Report, row: &Row) -> Option<Self> {
        let is_held = |blocker: &Blocker| matches!(blocker, Blocker::NewPowers(_));
        // A check for drift that saw a pull request's work, or found nothing, opens no issue.
        let has_issue = report.issue.as_ref().is_some_and(|issue| issue.state == IssueState::Open);
        Some(match row.status {
            Status::Applying => Self::Running,
            // What a closed pull request has left behind is taken up by the issue that undoes it.
            _ if row.status.is_done() || report.stage == Stage::Closed => return None,
            Status::Planning => Self::Running,
            Status::Queued => Self::Queued,
            Status::Interrupted => Self::Interrupted,
            Status::Failed | Status::ApplyFailed | Status::Cancelled => Self::Failed,
            _ if report.stop == Some(Stop::Untrusted) || row.blockers.iter().any(is_held) => Self::GoAhead,
            _ if report.stage == Stage::Drift && row.plan.is_some() && has_issue => Self::Drifted,
            Status::NeedsApproval => Self::Approval,
            Status::Blocked => Self::Blocked,
            Status::Ready if row.awaits == Some(Awaits::Nothing) => return None,
            Status::Ready => Self::Ready,
            _ => Self::Waiting,
        })
    }

    pub fn group(self) -> Group {
        match self {
            Self::Failed | Self::Interrupted | Self::Drifted => Group::Wrong,
            Self::Approval | Self::GoAhead | Self::Blocked | Self::Ready | Self::Waiting | Self::Queued => {
                Group::Waiting
            }
            Self::Running => Group::Running,
            Self::Locked | Self::Frozen => Group::Held,
        }
    }
}

impl Attention {
    pub async fn of(viewer: &Viewer, scopes: &[Scope]) -> sqlx::Result<Self> {
        let db = &viewer.server.db;
        let repos: Vec<_> = scopes.iter().map(|scope| scope.repo.id).collect();
        let scopes: HashMap<RepoId, &Scope> = repos.iter().copied().zip(scopes).collect();

        let changes = store::overview::active_changes(db, &repos).await?;
        let runs: Vec<_> = changes.iter().flat_map(|change| &change.report.rows).filter_map(newest_run).collect();
        let last_moves = store::overview::last_moves(db, &runs).await?;
        let mut items = Vec::new();
        for mut change in changes {
            let scope = scopes[&change.repo];
            scope.redact(&mut change.report);
            items.extend(of_change(scope, &change, &Part::of(viewer.person(), scope, &change), &last_moves));
        }
        let locks = store::overview::locked_layers(db, &repos).await?;
        items.extend(locks.into_iter().map(|lock| of_lock(scopes[&lock.repo], lock)));
        for (repo, freezes) in store::overview::freezes(db, &repos).await? {
            items.extend(of_freezes(scopes[&repo], &freezes).await?);
        }
        items.sort_by_key(|entry| (entry.group(), Reverse(entry.since)));
        Ok(Self { items })
    }
}

impl Entry {
    pub fn group(&self) -> Group {
        if self.waits_for_you { Group::Yours } else { self.reason.group() }
    }

    /// An entry about no change, layer or run.
    fn new(scope: &Scope, reason: Reason, status: &str, since: DateTime<Utc>) -> Self {
        Self {
            reason,
            waits_for_you: false,
            repository: scope.repo.full_name.clone(),
            layer: None,
            state: None,
            files: Vec::new(),
            title: String::new(),
            author: None,
            change: None,
            status: status.to_owned(),
            detail: Markdown::default(),
            since,
            counts: None,
            destroys: Vec::new(),
            replaces: Vec::new(),
            run: None,
            run_url: None,
            github_url: scope.github_url(),
        }
    }

    fn in_change(self, change: Change) -> Self {
        Self {
            title: change.title.clone(),
            author: change.author.clone(),
            github_url: change.url.clone().unwrap_or(self.github_url),
            change: Some(change),
            ..self
        }
    }

    fn for_layer(self, name: &str, state: &str) -> Self {
        Self { layer: Some(name.to_owned()), state: Some(state.to_owned()), ..self }
    }

    fn with_run(self, scope: &Scope, run: Option<RunId>) -> Self {
        Self { run: run.map(|run| run.to_string()), run_url: run.map(|run| scope.server.run_url(run)), ..self }
    }
}

fn newest_run(row: &Row) -> Option<RunId> {
    row.run.or(row.plan.as_ref().map(|plan| plan.run))
}

/// One entry for each unfinished layer and each unapproved edit, and one for the readers that are planned without a row.
/// A stopped change that has none of these gets one of its own.
fn of_change(
    scope: &Scope,
    change: &ActiveChange,
    part: &Part,
    last_moves: &HashMap<RunId, DateTime<Utc>>,
) -> Vec<Entry> {
    let (report, shown) = (&change.report, scope.change(&change.label));
    let entry = |reason, status: Status, run: Option<RunId>| {
        let since = run.and_then(|run| last_moves.get(&run)).unwrap_or(&change.heard_at);
        Entry::new(scope, reason, &status.to_string(), *since).in_change(shown.clone()).with_run(scope, run)
    };
    let mut entries = Vec::new();
    for row in &report.rows {
        let Some(reason) = Reason::of(report, row) else { continue };
        let summary = row.plan.as_ref().map(|plan| &plan.summary);
        let lost = |kind| summary.map(|summary| addresses(summary, kind)).unwrap_or_default();
        entries.push(Entry {
            waits_for_you: match reason {
                Reason::GoAhead => part.is_reviewer,
                Reason::Failed | Reason::Interrupted | Reason::Ready => part.is_author,
                _ => row.status == Status::NeedsApproval && part.can_approve(&row.missing, &row.approved_by),
            },
            detail: words::of_row(report, row),
            counts: summary.map(|summary| summary.counts),
            destroys: lost(LossKind::Destroyed),
            replaces: lost(LossKind::Replaced),
            ..entry(reason, row.status, newest_run(row)).for_layer(&row.layer, &row.state)
        });
    }
    for edit in report.edits.iter().filter(|edit| edit.status == EditStatus::Unapproved) {
        let (reason, status) = match edit.blockers.is_empty() {
            true => (Reason::Approval, Status::NeedsApproval),
            false => (Reason::Blocked, Status::Blocked),
        };
        entries.push(Entry {
            waits_for_you: reason == Reason::Approval && part.can_approve(&edit.missing, &edit.approved_by),
            files: edit.files.clone(),
            detail: words::of_edit(edit),
            ..entry(reason, status, None)
        });
    }
    for note in report.notes.iter().filter(|note| matches!(note, Note::CheckingReaders(_))) {
        entries.push(Entry { detail: words::of_note(note), ..entry(Reason::Running, Status::Planning, None) });
    }
    if let Some(stop) = report.stop.as_ref().filter(|_| entries.is_empty()) {
        let reason = if *stop == Stop::Untrusted { Reason::GoAhead } else { Reason::Blocked };
        entries.push(Entry {
            waits_for_you: reason == Reason::GoAhead && part.is_reviewer,
            detail: words::of_stop(stop),
            ..entry(reason, Status::Blocked, None)
        });
    }
    entries
}

fn of_lock(scope: &Scope, lock: LockedLayer) -> Entry {
    let entry = Entry::new(scope, Reason::Locked, "locked", lock.since).in_change(scope.change(&lock.holder));
    Entry {
        detail: Markdown("until this pull request is merged or closed".to_owned()),
        ..entry.for_layer(&lock.name, &lock.state).with_run(scope, lock.run)
    }
}

async fn of_freezes(scope: &Scope, freezes: &[Freeze]) -> sqlx::Result<Vec<Entry>> {
    let (db, repo) = (&scope.server.db, scope.repo.id);
    let records = store::layers::load(db, repo).await?;
    let mut entries = Vec::new();
    for freeze in freezes {
        let (since, asked_in) = store::overview::start_of_freeze(db, repo, freeze).await?.unwrap_or((Utc::now(), None));
        let entry = Entry {
            title: freeze.reason.clone(),
            author: Some(freeze.by.clone()),
            detail: Markdown("until `terrace unfreeze`".to_owned()),
            github_url: asked_in.and_then(|label| scope.change(&label).url).unwrap_or_else(|| scope.github_url()),
            ..Entry::new(scope, Reason::Frozen, "frozen", since)
        };
        let frozen = records.iter().filter(|(state, record)| {
            record.exists() && freeze.covers_state(state, |selector| record.is_selected_by(selector))
        });
        entries.extend(frozen.map(|(state, record)| entry.clone().for_layer(record.name(), state)));
    }
    Ok(entries)
}
