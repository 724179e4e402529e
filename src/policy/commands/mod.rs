//! Answers the commands that people comment. Each gets a reaction if it changed something, and a reply if not.
//!
//! A command is given on a change (a pull request, or an issue that Terrace opened). Its handler only reads the `View`
//! of that change, and returns the edits that are to be recorded.

mod apply;
mod approve;
mod edit;
mod emergency;
pub mod go_ahead;
mod habits;
mod near_miss;
mod parse;
mod plan;
mod receipt;
mod reviews;
mod select;
mod unlock;
mod verdicts;

use self::{edit::Edit, near_miss::Reading};
pub use self::{
    parse::{Command, CommandComment, Form},
    reviews::new_reviews,
};
use super::{Access, Action, Audit, AuditEvent, Reply, Stage, view::View};

/// What a command does, and what its author is told. A command that is refused outright is an `Err(Reply)` instead.
struct Handled {
    edits: Vec<Edit>,
    response: Response,
}

enum Response {
    Accepted,
    /// The command did only part of what it asked for.
    AcceptedInPart(Reply),
    /// The command is remembered, for example because it can matter later, but has no effect now.
    NoEffect(Reply),
}

impl Handled {
    fn accepted(edits: Vec<Edit>) -> Self {
        Self { edits, response: Response::Accepted }
    }

    fn without_effect(edits: Vec<Edit>, reply: Reply) -> Self {
        Self { edits, response: Response::NoEffect(reply) }
    }
}

/// Returns the edits that carry out one command, including the reaction or reply to its author.
pub fn handle_command(view: View, comment: &CommandComment) -> Vec<Edit> {
    let handled = match near_miss::read(view, comment) {
        Reading::Conversation => return Vec::new(),
        Reading::NearMiss(meant) => Err(Reply::NearMiss(meant)),
        Reading::Command => dispatch(view, comment),
    };
    let Handled { mut edits, response } =
        handled.unwrap_or_else(|refusal| Handled::without_effect(Vec::new(), refusal));
    let reaction = comment.id.map(Action::React);
    let reply = |reply| {
        let issue = comment.approval_issue.as_ref().map(|(issue, _)| *issue);
        Some(Action::Reply { to: comment.by.login.clone(), issue, reply })
    };
    let actions = match response {
        Response::Accepted => [None, reaction],
        Response::AcceptedInPart(remark) => [reply(remark), reaction],
        // The re-run button of a check without layers has done its job by having the change decided again.
        Response::NoEffect(Reply::NoLayers) if comment.id.is_none() => [None, None],
        Response::NoEffect(reason) => [reply(reason), None],
    };
    edits.extend(actions.into_iter().flatten().map(Edit::Act));
    edits
}

/// Calls the command's handler. Only people with write access may give commands.
fn dispatch(view: View, comment: &CommandComment) -> Result<Handled, Reply> {
    match (view.github.access(&comment.by), &comment.command) {
        // The denial lapses if GitHub later says that its giver cannot write.
        (Access::Write, _) | (Access::Unknown, Command::Deny { .. }) => {}
        (Access::Unknown, _) => return Err(Reply::AccessUnknown),
        (Access::NoWrite, _) => return Err(Reply::NeedsWriteAccess),
    }
    match &comment.command {
        Command::Help => Err(Reply::Help),
        Command::Mistyped(mistake) | Command::ForOtherTool(mistake) => Err(Reply::Mistyped(mistake.clone())),
        Command::Approve { selectors, form } => approve::approve(view, comment, selectors, *form),
        Command::Deny { selectors, .. } => verdicts::deny(view, comment, selectors),
        Command::Apply { selectors } => apply::apply(view, comment, selectors),
        Command::Cancel => apply::cancel(view, comment),
        Command::Plan { selectors, options } => plan::plan(view, comment, selectors, options),
        Command::Unlock { selectors } => unlock::unlock(view, comment, selectors),
        Command::ForceUnlock { layer, lock_id } => unlock::force_unlock(view, comment, layer, lock_id),
        Command::Override { text } => emergency::override_gates(view, comment, text),
        Command::Freeze { text } => emergency::freeze(view, comment, text),
        Command::Unfreeze { selectors } => emergency::unfreeze(view, comment, selectors),
    }
}

/// Refuses a command on a closed pull request, or on a base branch from which no layer deploys.
fn ensure_live(view: View) -> Result<(), Reply> {
    if view.stage == Stage::Closed {
        Err(Reply::Closed)
    } else if view.is_on_untracked_branch() {
        Err(Reply::UntrackedBase(view.facts.code.branch.clone()))
    } else {
        Ok(())
    }
}

/// Like `ensure_live`, and also refuses a command while something stops the whole change.
fn ensure_not_stopped(view: View) -> Result<(), Reply> {
    ensure_live(view)?;
    view.scope.stop().map_or(Ok(()), |stop| Err(Reply::Stopped(stop.clone())))
}

/// The audit trail's entry for a command.
fn audit(comment: &CommandComment, event: AuditEvent) -> Edit {
    Edit::Audit(Audit::new(event).by(&comment.by))
}
