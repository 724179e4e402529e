//! Works out what the reader of a summary should do next, the most pressing step first. The steps follow from the
//! report's rows, each of which has one layer's status.

use std::collections::HashMap;

use super::{
    Context, edits,
    markdown::{code, codes, lines_within, list, sentence},
    words::{self, Advice, advice},
};
use crate::{
    common::ids::LayerName,
    policy::{ApprovalRule, Awaits, EditReview, Renewal, Report, Row, Stage, Status, Stop},
    run::Cause,
};

/// How many characters the list of further steps may take.
const ROOM: usize = 8_000;

/// Advice, and the layers that it is for: none if it is for all.
pub struct Step {
    advice: Advice,
    layers: Vec<LayerName>,
}

impl From<Advice> for Step {
    fn from(advice: Advice) -> Self {
        Self { advice, layers: Vec::new() }
    }
}

impl Step {
    pub fn line(&self) -> String {
        let Advice { title, detail } = &self.advice;
        match self.layers.as_slice() {
            [] => format!("**{title}.** {detail}"),
            layers => format!("**{title}** ({}). {detail}", codes(layers)),
        }
    }

    fn heading(&self) -> String {
        let layers = match self.layers.as_slice() {
            [] => String::new(),
            [_] | [_, _] => format!(" ({})", codes(&self.layers)),
            many => format!(" ({} layers)", many.len()),
        };
        format!("### {}{layers}\n{}", self.advice.title, self.advice.detail)
    }
}

/// A heading for the first step, and a list of the others.
pub fn opening(report: &Report, rows: &[Row], edits: &[EditReview], context: &Context) -> String {
    let mut steps = steps(report, rows, edits, context).into_iter();
    let first = steps.next().unwrap_or_else(|| match rows.is_empty() && !edits.is_empty() {
        true => advice("Merge this pull request", "No approval is missing, and no layer has to be applied.").into(),
        false => nothing_left(report.stage, rows).into(),
    });
    format!("{}\n{}\n", first.heading(), lines_within(steps.map(|step| format!("- {}", step.line())), ROOM))
}

/// All steps, starting with any for the whole pull request. Once that is closed, only broken applies still get advice.
pub fn steps(report: &Report, rows: &[Row], edits: &[EditReview], context: &Context) -> Vec<Step> {
    let closed = (report.stage == Stage::Closed)
        .then(|| advice("Nothing more is applied", "This pull request was closed. Reopen it to start over."));
    let damaged = |row: &&Row| matches!(row.status, Status::Interrupted | Status::ApplyFailed);
    let open = rows.iter().filter(|row| closed.is_none() || damaged(row));
    let for_rows = grouped(open, report.stage, context, rows.len());
    // Of the stopped pull requests, only a fork's and the one that repairs the rules have edits. The repair is the way out.
    let stop = report.stop.as_ref().filter(|stop| edits.is_empty() || **stop == Stop::Untrusted);
    let for_all = closed.or_else(|| stop.map(words::stop)).into_iter().chain(edits.iter().flat_map(edits::steps));
    for_all.map(Step::from).chain(for_rows).collect()
}

/// Advice that fits several rows is given once. It names its layers, unless it is for all `total` of them.
pub fn grouped<'a>(rows: impl Iterator<Item = &'a Row>, stage: Stage, context: &Context, total: usize) -> Vec<Step> {
    let mut rows: Vec<&Row> = rows.collect();
    rows.sort_by_key(|row| urgency(row.status));
    let mut steps: Vec<Step> = Vec::new();
    let mut places = HashMap::new();
    for row in rows {
        for advice in for_row(row, stage, context) {
            let place = *places.entry(advice.clone()).or_insert(steps.len());
            if place == steps.len() {
                steps.push(advice.into());
            }
            steps[place].layers.push(row.layer.clone());
        }
    }
    steps.iter_mut().filter(|step| step.layers.len() == total).for_each(|step| step.layers.clear());
    steps
}

/// Low for the rows that most need a reader.
pub fn urgency(status: Status) -> u8 {
    match status {
        Status::Interrupted | Status::ApplyFailed => 0,
        Status::Failed | Status::Cancelled => 1,
        Status::Applying => 2,
        Status::Blocked => 3,
        Status::NeedsApproval => 4,
        Status::Queued | Status::Planning => 5,
        Status::Ready => 6,
        Status::Waiting => 7,
        Status::Applied | Status::NoChanges | Status::Superseded => 8,
    }
}

fn for_row(row: &Row, stage: Stage, context: &Context) -> Vec<Advice> {
    let again = match stage {
        Stage::Open => "Push a fix, or comment `terrace plan` to try again.",
        _ => "Fix it in a new pull request, or comment `terrace plan` to try again.",
    };
    let cause = row.failure.as_ref().map(|failure| failure.cause);
    let unblock = row.blockers.iter().filter_map(|why| words::unblock(why, &row.layer));
    let step = match row.status {
        Status::Interrupted => advice("Check the interrupted apply", words::after_interruption(&row.layer)),
        Status::ApplyFailed if cause == Some(Cause::StateNotStored) => {
            advice("Restore the state", words::after_lost_state(context.repo, &row.layer))
        }
        Status::ApplyFailed if cause == Some(Cause::Killed) => {
            advice("Check the killed apply", words::after_kill(&row.layer))
        }
        Status::ApplyFailed if cause == Some(Cause::StateLocked) => {
            advice("Free the state lock", words::after_lock_wait(&row.layer))
        }
        Status::ApplyFailed if cause == Some(Cause::Setup) => advice("Fix the failed apply", again),
        Status::ApplyFailed => advice("Fix the failed apply", format!("Part of the plan may be live. {again}")),
        Status::Failed if cause == Some(Cause::Check) => advice("Fix what the checks found", again),
        Status::Failed => advice("Fix the failed plan", again),
        Status::Cancelled => advice("Plan again", "The run was cancelled. Comment `terrace plan` to start over."),
        Status::Applying => match &row.awaits {
            Some(Awaits::StateLock(lock)) => advice("Wait for the state lock", words::while_locked(lock, &row.layer)),
            _ => advice("Wait for the apply", "A new comment will say how it went."),
        },
        Status::Queued if let Some(Awaits::Pool { name, delayed_by }) = &row.awaits => {
            wait_for_pool(name, delayed_by.as_deref())
        }
        Status::Queued | Status::Planning if row.plan.as_ref().is_some_and(|plan| plan.preview) => advice(
            "Read the preview while the plan runs",
            "A preview does not look at what is live, and is never applied. You can `approve` now. That counts if the full \
             plan turns out the same.",
        ),
        // A row with a plan may as well be queued for its apply.
        Status::Queued if row.plan.is_some() => advice("Wait for a worker", "The next run is queued."),
        Status::Queued | Status::Planning => advice("Wait for the plans", "They appear here as they finish."),
        Status::Blocked | Status::Waiting if row.awaits == Some(Awaits::Activity) => advice(
            "Comment `terrace plan`",
            "The plan is out of date, and cannot be applied. Any command, review or push makes Terrace plan again.",
        ),
        Status::Blocked => return unblock.collect(),
        Status::NeedsApproval | Status::Ready if row.renewal == Some(Renewal::DiffersFromPreview) => {
            let differs = advice(
                "Read the full plan",
                "It differs from the preview, so approvals of the preview do not count for it.",
            );
            let next = match row.status {
                Status::NeedsApproval => Some(approval(row, stage)),
                _ => row.awaits.as_ref().and_then(ready),
            };
            return [differs].into_iter().chain(next).collect();
        }
        Status::NeedsApproval => approval(row, stage),
        Status::Ready | Status::Waiting => return row.awaits.iter().filter_map(ready).collect(),
        Status::NoChanges | Status::Applied | Status::Superseded => return Vec::new(),
    };
    [step].into_iter().chain(unblock).collect()
}

fn wait_for_pool(name: &str, delayed_by: Option<&str>) -> Advice {
    let pool = code(name);
    let detail = match delayed_by {
        None => format!(
            "The run starts once a runner of the pool {pool} is free. If it does not, tell whoever runs Terrace."
        ),
        Some(cause) => format!(
            "The pool {pool} has not started the run yet. {} If that lasts, tell whoever runs Terrace.",
            sentence(cause)
        ),
    };
    advice("Wait for a runner", detail)
}

fn approval(row: &Row, stage: Stage) -> Advice {
    if row.missing.iter().any(|need| need.rule == ApprovalRule::Destroy) {
        let by_id = row.plan.iter().map(|plan| format!("`approve {}`", plan.summary.id()));
        let commands = list([words::command("approve", &row.layer)].into_iter().chain(by_id), "or");
        return advice(
            "Review the destroy plan, then approve it by name",
            format!(
                "Comment {commands}. If the layer has owners, one of them has to. A plain `approve` or a review is not enough."
            ),
        );
    }
    let detail = match stage {
        Stage::Open => {
            "That approves the plans, and applies each layer that then has all its approvals. `approve <layer>` is for one \
             layer. A GitHub review approves without applying."
        }
        Stage::Drift => {
            "That applies the plan, which undoes the changes made outside the code. To keep them, put them in the code \
             instead."
        }
        _ => "That approves the plan and applies it.",
    };
    advice("Review, then comment `approve`", detail)
}

/// The advice for a layer that is `ready` or `waiting`. None if the wait ends without the reader's help.
fn ready(awaits: &Awaits) -> Option<Advice> {
    Some(match awaits {
        Awaits::CommentOrMerge => advice("Comment `terrace apply`, or merge", "No approval is missing."),
        Awaits::Comment => advice("Comment `terrace apply`", "No approval is missing."),
        Awaits::Merge => advice("Merge to apply", "The rules allow no apply before the merge."),
        Awaits::MergeForEnvironment(_) => {
            advice("Merge to apply", "The environment's branch policy does not admit this pull request's branch.")
        }
        Awaits::WaitTimer { .. } => advice(
            "Wait for the environment's timer",
            "The apply starts by itself when the wait timer ends. `terrace cancel` calls it off.",
        ),
        Awaits::Window(opening) => advice(
            "Wait for the apply window",
            format!("The apply starts by itself on {}. `terrace cancel` calls it off.", words::opening(opening)),
        ),
        Awaits::PlansOfImports(layers) => advice(
            "Wait for the plan with the imports",
            format!(
                "{} may import something that this plan destroys or forgets, and only its plan can tell. If that plan \
                 cannot succeed yet, move the `import` blocks to a later pull request.",
                codes(layers)
            ),
        ),
        Awaits::MergeThenComment => {
            advice("Merge, then comment `terrace apply`", "The rules allow an apply only on a comment after the merge.")
        }
        Awaits::Nothing => advice("Read the plan", "The rule `apply: never` keeps Terrace from applying it."),
        Awaits::Layers(_)
        | Awaits::Apply(_)
        | Awaits::ApplyElsewhere
        | Awaits::Pusher
        | Awaits::Activity
        | Awaits::StateLock(_)
        | Awaits::Pool { .. } => return None,
    })
}

/// The heading for a summary in which no layer has a step.
fn nothing_left(stage: Stage, rows: &[Row]) -> Advice {
    let any = |status| rows.iter().any(|row| row.status == status);
    let detail = match stage {
        _ if rows.iter().any(|row| !row.status.is_done()) => {
            return advice("Nothing to do yet", "Terrace goes on by itself once the wait is over.");
        }
        _ if rows
            .iter()
            .any(|row| row.status == Status::NoChanges && row.plan.as_ref().is_some_and(|it| it.partial)) =>
        {
            return advice(
                "Comment `terrace plan`",
                "The targeted part has no changes. The rest of the code still needs a full plan.",
            );
        }
        Stage::Open if any(Status::Applied) => {
            return advice("Merge this pull request", "Everything is applied. Its layers stay locked until the merge.");
        }
        _ if any(Status::Superseded) => "A later change applies these layers instead.",
        _ if any(Status::Applied) => "Everything is applied.",
        Stage::Drift => "The drift is gone.",
        _ if rows.is_empty() => "No layer is affected any more.",
        _ => "No resource would change.",
    };
    advice("Nothing to do", detail)
}
