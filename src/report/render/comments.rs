//! Writes the short comments that notify people, since an edit of the summary comment notifies nobody.

use std::collections::BTreeSet;

use super::{
    Context,
    markdown::{code, codes, lines_within, list, mention, person, sentence},
    section, steps, words,
};
use crate::{
    common::{ids::LayerName, text::count},
    owners::Owner,
    policy::{Action, Approver, DeploymentState, EndedApply, Row, Stage, Status},
    run::{Cause, Outcome},
};

/// How many characters one list may take. No comment has more than three lists.
pub const ROOM: usize = 16_000;
const ROOM_FOR_ERROR: usize = 1_500;
const ERRORS_SHOWN: usize = 3;
/// GitHub notifies no more than this for one comment.
const MOST_MENTIONS: usize = 50;

/// The text to post for an action. None for an action that is no comment.
pub fn comment(action: &Action, stage: Stage, context: &Context) -> Option<String> {
    let text = match action {
        Action::Reply { to, reply, .. } => super::replies::reply(to, reply, stage, context),
        Action::Outcome { ended, left, call } => format!("{}{}", address(call.iter()), outcome(ended, left, context)),
        Action::Call { rows, others } => call(rows, others, stage, context),
        Action::Overridden { layer, by, reason, owners } => format!(
            "{}**Emergency override.** {} asked Terrace to apply {} without the usual approvals. The reason: {}",
            address(owners.iter()),
            person(by),
            code(layer),
            sentence(reason)
        ),
        Action::ForceUnlocked { layer, error: None } => format!(
            "**The state lock of {} is released.** Comment {} to go on.",
            code(layer),
            words::command("terrace plan", layer)
        ),
        Action::ForceUnlocked { layer, error: Some(error) } => format!(
            "**The state lock of {} was not released.** Check the lock id, then try again.\n{}",
            code(layer),
            section::error_block(error, ROOM).text
        ),
        Action::React(_)
        | Action::RequestReviews(_)
        | Action::Deployment { .. }
        | Action::Merge { .. }
        | Action::Notify { .. } => return None,
    };
    Some(text.trim_end().to_owned())
}

/// Tells of an action that GitHub refused for good, if people would otherwise wait for it.
pub fn refusal(action: &Action, error: &str) -> Option<String> {
    let (what, way_out) = match action {
        Action::Merge { .. } => (
            "merge this pull request".to_owned(),
            "Merge it yourself. `automerge` needs the App's `contents: write` permission, and a branch that allows the \
             merge.",
        ),
        Action::RequestReviews(_) => ("request the reviews".to_owned(), "Ask the people that the summary names."),
        Action::Deployment { layer, state, .. } if *state != DeploymentState::InProgress => (
            format!("record the deployment of {}", code(layer)),
            "The apply is not affected. `github_environment` needs the App's `deployments: write` permission.",
        ),
        _ => return None,
    };
    Some(format!("**Terrace could not {what}:** {}\n\n{way_out}", sentence(error)))
}

/// The comment on the applies that have `ended`, which also names the layers that are `left` to apply.
fn outcome(ended: &[EndedApply], left: &[LayerName], context: &Context) -> String {
    let (applied, others): (Vec<&EndedApply>, Vec<&EndedApply>) =
        ended.iter().partition(|one| matches!(one.outcome, Outcome::Applied { .. }));
    let headline = match (applied.len(), others.len()) {
        (applied, 0) => format!("Applied {}.", count(applied, "layer")),
        (0, others) => format!("{} did not finish applying.", count(others, "layer")),
        (applied, others) => format!("Applied {}; {others} did not finish.", count(applied, "layer")),
    };
    let lines = others.iter().chain(&applied).map(|one| ending(one, context));
    let mut text = format!("**{headline}**\n{}\n", lines_within(lines, ROOM));
    let errors = others.iter().filter_map(|one| match &one.outcome {
        Outcome::Failed(failure) if !failure.message.trim().is_empty() => Some((&one.layer, &failure.message)),
        _ => None,
    });
    for (layer, message) in errors.take(ERRORS_SHOWN) {
        text += &format!("The error in {}:\n{}\n", code(layer), section::error_block(message, ROOM_FOR_ERROR).text);
    }
    if !left.is_empty() {
        text += &format!("Still to apply: {}. The summary says what is missing.", codes(left));
    }
    text
}

/// The list item for one ended apply.
fn ending(ended: &EndedApply, context: &Context) -> String {
    let EndedApply { layer, run, outcome, counts } = ended;
    let again =
        format!("Part of the plan may be live. Comment {} to see what is left.", words::command("terrace plan", layer));
    let words = match outcome {
        Outcome::Applied { warnings } => {
            let warnings = warnings.iter().take(3).map(|warning| format!(" **Warning:** {}", sentence(warning)));
            format!("applied {}{}", words::counts(counts), warnings.collect::<String>())
        }
        Outcome::Failed(failure) => {
            let next = match failure.cause {
                Cause::StateNotStored => words::after_lost_state(context.repo, layer),
                Cause::Killed => words::after_kill(layer),
                Cause::StateLocked => words::after_lock_wait(layer),
                Cause::Setup => format!("Comment {} to start over.", words::command("terrace plan", layer)),
                _ => again,
            };
            format!("failed {}. {next}", words::cause(failure))
        }
        Outcome::Interrupted { cause } => {
            let cause = cause.as_ref().map(|cause| format!(" {}", sentence(cause))).unwrap_or_default();
            format!("was interrupted.{cause} {}", words::after_interruption(layer))
        }
        _ => format!("was cancelled. {again}"),
    };
    format!("- [{}]({}) {words}", code(layer), (context.run_url)(*run))
}

/// The comment that calls owners to layers which cannot go on without them.
fn call(rows: &[Row], others: &[Owner], stage: Stage, context: &Context) -> String {
    let owners = rows.iter().flat_map(|row| &row.missing).flat_map(|need| match &need.from {
        Approver::OneOf(owners) => owners.as_slice(),
        Approver::Writers(_) => &[],
    });
    let headline = match stage {
        Stage::Drift => "What is live differs from the code.",
        Stage::Outputs => "This layer reads outputs that have changed, and has to be applied again.",
        Stage::Push => "This is pushed, but not applied.",
        Stage::WayBack(_) => "This is applied, but was never merged.",
        Stage::Open | Stage::Merged | Stage::Closed => "This is merged, but not applied.",
    };
    format!("{}**{headline}**\n\n{}", address(owners.chain(others)), standing(rows, stage, context))
}

/// A paragraph that mentions these people, each once.
fn address<'a>(people: impl Iterator<Item = &'a Owner>) -> String {
    let mut seen = BTreeSet::new();
    let mentions = people.map(mention).filter(|mention| seen.insert(mention.to_lowercase()));
    let mentions: Vec<String> = mentions.take(MOST_MENTIONS).collect();
    if mentions.is_empty() { String::new() } else { mentions.join(" ") + "\n\n" }
}

/// Lists the status of each row's layer, and then what to do next.
pub fn standing(rows: &[Row], stage: Stage, context: &Context) -> String {
    let line = |row: &Row| {
        let note = match row.status {
            Status::NeedsApproval => {
                format!("from {}", list(words::needs(&row.missing), "and"))
            }
            Status::Applied => "already".to_owned(),
            _ => words::status_note(row),
        };
        format!("- {}: **{}** {note}", code(&row.layer), row.status).trim_end().to_owned()
    };
    let steps = steps::grouped(rows.iter(), stage, context, rows.len());
    let steps = steps.into_iter().map(|step| format!("\n{}", step.line()));
    lines_within(rows.iter().map(line), ROOM) + &lines_within(steps, ROOM)
}
