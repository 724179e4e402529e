//! Borrows the summary comment's words for statuses, blockers and waits, so that the dashboard and GitHub say the same.

use schemars::JsonSchema;
use serde::Serialize;

use super::Scope;
use crate::{
    policy::{Approver, Blocker, EditReview, Note, Report, Row, Stage, Status, Stop},
    report::render::{Context, go_ahead, steps, words},
};

/// Words as the summary comment has them, in Markdown.
#[derive(Clone, Default, Serialize, JsonSchema)]
#[serde(transparent)]
pub struct Markdown(pub String);

/// How far a layer has got in a change that is not done with it, and what it takes to go on.
#[derive(Serialize, JsonSchema)]
pub struct Progress {
    /// As in the summary comment.
    pub status: String,
    /// What follows the status there.
    pub detail: Markdown,
    pub missing_approvals: Vec<MissingApproval>,
    /// What someone has to do, with the way out of each thing that blocks.
    pub next_steps: Vec<Markdown>,
    /// What the plan could newly run, read or reach, while that waits for a go-ahead.
    pub new_powers: Option<Markdown>,
}

#[derive(Serialize, JsonSchema)]
pub struct MissingApproval {
    /// Any one of these people and teams can give it. Empty if anyone with write access can.
    pub from: Vec<String>,
    /// Who can give it, and the CODEOWNERS line or the rule that asks for it.
    pub text: Markdown,
}

impl Progress {
    /// None if the row is done, or its pull request was closed with no apply running or broken.
    pub(super) fn of(scope: &Scope, report: &Report, row: &Row) -> Option<Self> {
        let outlasts_closing = matches!(row.status, Status::Applying | Status::ApplyFailed | Status::Interrupted);
        if row.status.is_done() || (report.stage == Stage::Closed && !outlasts_closing) {
            return None;
        }
        let (server, rows) = (&scope.server, std::slice::from_ref(row));
        let run_url = |run| server.run_url(run);
        let context = Context { repo: &scope.repo.full_name, dashboard: &server.public_url, run_url: &run_url };
        let missing_approvals =
            words::needs_with_approvers(&row.missing).into_iter().map(|(from, text)| MissingApproval {
                from: match from {
                    Approver::OneOf(owners) => owners.iter().map(ToString::to_string).collect(),
                    Approver::Writers(_) => Vec::new(),
                },
                text: Markdown(text),
            });
        Some(Self {
            status: row.status.to_string(),
            detail: of_row(report, row),
            missing_approvals: missing_approvals.collect(),
            next_steps: steps::steps(report, rows, &[], &context).iter().map(|step| Markdown(step.line())).collect(),
            new_powers: Some(go_ahead::list(rows).text).filter(|text| !text.is_empty()).map(Markdown),
        })
    }
}

/// The words that follow the row's status. For a row that only the change's stop blocks, the way out of that.
pub(super) fn of_row(report: &Report, row: &Row) -> Markdown {
    match &report.stop {
        Some(stop) if row.blockers == [Blocker::Stopped] => of_stop(stop),
        _ => Markdown(words::status_note(row).trim_start_matches("· ").to_owned()),
    }
}

pub(super) fn of_stop(stop: &Stop) -> Markdown {
    Markdown(format!("{}.", words::stop(stop).title))
}

pub(super) fn of_note(note: &Note) -> Markdown {
    Markdown(words::note(note))
}

pub(super) fn of_edit(edit: &EditReview) -> Markdown {
    let approvers = (!edit.missing.is_empty()).then(|| words::from_whom(&edit.missing));
    let blockers = edit.blockers.iter().map(|blocker| words::blocked(blocker, None));
    Markdown(approvers.into_iter().chain(blockers).collect::<Vec<_>>().join(", "))
}
