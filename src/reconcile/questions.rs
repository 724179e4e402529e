//! Puts the policy's questions, such as who is in a team, to GitHub. The policy does no I/O, so it returns the
//! questions that a decision turns on and is called again with the answers.

use std::collections::BTreeSet;

use anyhow::Result;
use futures_util::{StreamExt, TryStreamExt, stream};

use super::Reconciler;
use crate::{
    common::ids::{IssueNumber, Oid},
    github,
    policy::{Answers, ChangeKey, Lookup, Question},
};

/// How many calls to GitHub are under way at a time.
const AT_ONCE: usize = 8;

/// Stores one answer among the others. The calls run concurrently, so they cannot each hold on to the `Answers`.
type Answer = Box<dyn FnOnce(&mut Answers) + Send>;

impl Reconciler<'_> {
    /// Adds GitHub's answers to `known`. The questions are about the change `key` at `commit`.
    pub async fn answer(
        &self,
        questions: BTreeSet<Question>,
        key: ChangeKey,
        commit: &Oid,
        known: &mut Answers,
    ) -> Result<()> {
        // The policy asks about issues and threads only where there is a pull request.
        let number = key.pull().unwrap_or(IssueNumber(0));
        let calls: Vec<_> = questions.into_iter().map(|question| self.look_up(question, number, commit)).collect();
        let answers: Vec<Answer> = stream::iter(calls).buffer_unordered(AT_ONCE).try_collect().await?;
        for answer in answers {
            answer(known);
        }
        Ok(())
    }

    async fn look_up(&self, question: Question, number: IssueNumber, commit: &Oid) -> github::Result<Answer> {
        let github = &self.github;
        Ok(match question {
            Question::Writes(login) => {
                // GitHub answers 404 for a login that nobody has, but at times also for one that exists.
                let found = match lookup(github.can_write(&login).await)? {
                    Lookup::Missing if github.account_exists(&login).await? => Lookup::Unknown,
                    found => found,
                };
                Box::new(|answers| drop(answers.writes.insert(login, found)))
            }
            Question::Members { org, slug } => {
                let found = lookup(github.members(&org, &slug).await)?;
                Box::new(move |answers| drop(answers.members.insert(format!("{org}/{slug}"), found)))
            }
            Question::Environment(name) => {
                let found = lookup(github.environment(&name).await)?;
                Box::new(|answers| drop(answers.environments.insert(name, found)))
            }
            Question::LinkedIssue => {
                let found = lookup(github.has_linked_issue(number).await)?;
                Box::new(|answers| answers.gates.linked_issue = Some(found))
            }
            Question::OpenThreads => {
                let found = lookup(github.open_threads(number).await)?;
                Box::new(|answers| answers.gates.open_threads = Some(found))
            }
            Question::OtherChecks => {
                let app = self.server.github().await;
                let found = lookup(github.unpassed_checks(commit, app.identity().await?.id).await)?;
                Box::new(|answers| answers.gates.other_checks = Some(found))
            }
        })
    }
}

/// "No such thing" and "not allowed" are answers. After any other error the decision has to wait.
fn lookup<T>(result: github::Result<T>) -> github::Result<Lookup<T>> {
    match result {
        Ok(found) => Ok(Lookup::Found(found)),
        Err(github::Error::NotFound) => Ok(Lookup::Missing),
        Err(github::Error::Forbidden { permission }) => Ok(Lookup::Forbidden(permission)),
        Err(error) => Err(error),
    }
}
