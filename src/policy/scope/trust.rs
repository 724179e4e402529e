//! Says whose code Terrace reads and runs unasked. Anyone can open a pull request from a fork, so such code waits for a
//! writer's `terrace plan`, which vouches for one head commit.

use std::collections::BTreeSet;

use crate::policy::{Answers, Change, Command, CommandComment, Pull, PullState, Question, facts::Inquiry, view::View};

/// Whether the pull request comes from a fork or from someone without write access, and no writer has vouched for its
/// head.
pub fn lacks_trust(view: View) -> bool {
    let Some(pull) = view.facts.pull.as_ref().filter(|pull| pull.state == PullState::Open) else { return false };
    !view.change.head().is_some_and(|head| head.vouched_for) && is_from_outside(pull, view.github)
}

/// Whether an open pull request's code may be parsed for the next decision, which will answer the `commands`. The error
/// has the questions that GitHub has to answer first.
pub fn may_read_code(
    change: &Change,
    pull: &Pull,
    commands: &[CommandComment],
    answers: &Answers,
) -> Result<bool, BTreeSet<Question>> {
    let github = Inquiry::new(answers);
    let asks_for_plan =
        |comment: &CommandComment| matches!(comment.command, Command::Plan { .. }) && github.can_write(&comment.by);
    // A head that is new to the change is one that no writer can have seen named.
    let known_head = change.head().filter(|head| head.commit == pull.head);
    let may_read = known_head.is_some_and(|head| head.vouched_for)
        || !is_from_outside(pull, &github)
        || (known_head.is_some() && commands.iter().any(asks_for_plan));
    let questions = github.into_open_questions();
    if questions.is_empty() { Ok(may_read) } else { Err(questions) }
}

/// A bot that has a branch in the repository, such as Renovate, is no outsider.
fn is_from_outside(pull: &Pull, github: &Inquiry) -> bool {
    pull.from_fork || !(pull.author.is_bot() || github.can_write(&pull.author))
}
