//! Gathers the facts about one change (a pull request or an issue) from GitHub, git and the database, has the policy
//! decide on them, and saves the decision. The policy does no I/O itself.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use anyhow::{Result, ensure};
use chrono::{DateTime, Utc};
use uuid::Uuid;

use super::{Reconciler, intake::command_in};
use crate::{
    common::ids::{IssueNumber, Oid, RunId},
    github,
    policy::{
        self, Change, Command, CommandComment, Decision, Facts, Freshness, LookAgain, Lookup, Progress, Undecided,
    },
    run::Job,
    store::{
        self,
        changes::{CachedFacts, Due},
    },
};

/// With the waits between them, these retries take 3 and 15 seconds.
const RETRIES_FOR_UNKNOWN_ACCESS: i32 = 2;
const RETRIES_FOR_A_COMMAND: i32 = 4;
/// How many open pull requests of a layer, the most recently active, are planned again as soon as they are out of date.
const RECENT_PULLS: i64 = 5;
/// The longest time for which a change that waits or fails is left alone.
pub const LONGEST_WAIT: Duration = Duration::from_secs(3600);

impl Reconciler<'_> {
    /// Decides on a change that is due. The pull request is read anew only if `due.needs_refresh` is set. Otherwise the
    /// cached facts serve, unless an apply turns out to be due: the change is then marked for a refresh and nothing is
    /// saved.
    pub async fn decide(&mut self, due: &Due) -> Result<()> {
        let db = &self.server.db;
        let (stored, published_at) =
            tokio::try_join!(store::changes::load(db, due.id), store::changes::publication_times(db, due.id))?;
        let (change, mut cached) = (stored.state.unwrap_or_default(), stored.facts.unwrap_or_default());
        let checks_watched = stored.report.as_ref().filter(|_| cached.answers.gates.other_checks.is_some());
        let access_before = cached.answers.writes.clone();
        if due.needs_refresh {
            let pull = match due.key.pull() {
                Some(number) => Some(self.read_pull(number, cached.pull).await?),
                None => None,
            };
            cached = CachedFacts { pull, ..CachedFacts::default() };
        } else if due.timer_expired {
            cached.answers.forget_volatile();
        }

        let (commands, idle_on) = match due.needs_refresh {
            true => (store::commands::load(db, due.id, &due.commands).await?, BTreeSet::new()),
            false => (Vec::new(), store::changes::states_with_newer_pulls(db, due.id, RECENT_PULLS).await?),
        };
        let trust = self.trust(due.key, &change, &commands, &mut cached).await?;
        let mut code = self.code(due.key, cached.pull.as_ref(), &change, trust).await?;
        self.add_unseen_code(&mut code, &change).await?;
        self.follow_other_repositories(code.catalog.states_read_elsewhere().cloned().collect()).await?;
        let readers_elsewhere = match Vec::from_iter(change.states().cloned()) {
            states if states.is_empty() => Vec::new(),
            states => store::layers::elsewhere::readers(db, &self.repo, &states).await?,
        };
        let mut facts = Facts {
            key: due.key,
            now: Utc::now(),
            seed: Uuid::new_v4(),
            freshness: if due.needs_refresh { Freshness::Fresh } else { Freshness::Remembered },
            pusher_known: match &cached.pull {
                Some(pull) => pull.pushes.iter().any(|push| push.head == pull.head),
                None => {
                    store::pushes::is_counted(
                        db,
                        self.repo.id,
                        &format!("refs/heads/{}", code.branch),
                        &code.source.base,
                    )
                    .await?
                }
            },
            pull: cached.pull,
            restarted_at: stored.restarted_at,
            queue_commit: stored.queue_commit.map(Oid::from),
            code,
            idle_on,
            commands,
            runs: self.progress(&change).await?,
            published_at,
            readers_elsewhere,
            answers: cached.answers,
            emergency: self.server.platform.emergency.clone(),
            other_emergency: Vec::new(),
        };
        self.bind_by_other_processes(&mut facts).await?;
        let decision = loop {
            match policy::decide(&change, &self.ledger, &facts) {
                Ok(decision) => break decision,
                Err(Undecided::Ask(questions)) => {
                    let commit = facts.pull.as_ref().map_or(&facts.code.source.base, |pull| &pull.head);
                    self.answer(questions, due.key, commit, &mut facts.answers).await?;
                }
                Err(Undecided::ReadAfresh) => return Ok(store::changes::request_refresh(db, due.id).await?),
            }
        };
        ensure_access_is_known(&facts, &access_before, due.failures)?;
        let applies = decision.effects.start.iter().filter(|run| matches!(run.spec.job, Job::Apply { .. }));
        let layers: BTreeSet<_> = applies.map(|run| run.spec.layer.as_str()).collect();
        if let Some(number) = stored.number.filter(|_| !layers.is_empty())
            && self.find_undelivered_denials(due, number, &layers).await?
        {
            return Ok(store::changes::request_refresh(db, due.id).await?);
        }
        // Webhooks about a commit's checks wake this change only once this is saved, so one may just have been missed.
        let starts_watching = facts.answers.gates.other_checks.is_some()
            && checks_watched.is_none_or(|report| report.commit != decision.report.commit);
        let look_at = if starts_watching { Some(Utc::now()) } else { self.look_at(due, &decision) };
        let cached = CachedFacts { pull: facts.pull, answers: facts.answers };
        self.save_decision(due, &cached, decision, stored.report.as_ref(), look_at).await
    }

    /// How far each run that the change waits for has got.
    async fn progress(&self, change: &Change) -> Result<BTreeMap<RunId, Progress>> {
        let runs = store::runs::progress(&self.server.db, &change.awaited_runs()).await?;
        let progress = |run: store::runs::Progress| match run.outcome {
            Some(outcome) => (run.id, Progress::Ended { outcome, started_at: run.started_at.unwrap_or_default() }),
            None if !run.started => (run.id, run.delayed_by.map_or(Progress::Queued, Progress::Delayed)),
            None => match run.preview {
                Some(preview) => (run.id, Progress::Previewed(preview.into())),
                None => (run.id, run.awaited_lock.map_or(Progress::Running, Progress::AwaitsStateLock)),
            },
        };
        Ok(runs.into_iter().map(progress).collect())
    }

    /// Lists the comments before an apply, because a `deny` whose webhook is late must still stop the apply. Returns
    /// whether a new denial was stored. Approvals are never taken from this list, because the list cannot tell a comment
    /// from one that another writer edited within the same second.
    async fn find_undelivered_denials(&self, due: &Due, number: IssueNumber, layers: &BTreeSet<&str>) -> Result<bool> {
        let (db, app) = (&self.server.db, self.server.github().await);
        let posted = store::publishing::summaries(db, due.id).await?.into_iter();
        let approval_issues = posted.filter(|it| layers.contains(&*it.layer)).map(|it| (it.number, it.layer.into()));
        let (slug, mut found) = (&app.identity().await?.slug, false);
        for approval_issue in approval_issues.map(Some).chain([None]) {
            let comments =
                self.github.comments(approval_issue.as_ref().map_or(number, |(issue, _)| *issue), None).await?;
            let commands =
                comments.iter().filter(|it| it.created_at == it.updated_at).filter_map(|it| command_in(it, slug));
            for denial in commands.filter(|comment| matches!(comment.command, Command::Deny { .. })) {
                found |= store::commands::insert(
                    db,
                    due.id,
                    &CommandComment { approval_issue: approval_issue.clone(), ..denial },
                    "",
                )
                .await?;
            }
        }
        Ok(found)
    }

    /// When to decide on the change again if no webhook comes.
    fn look_at(&self, due: &Due, decision: &Decision) -> Option<DateTime<Utc>> {
        let LookAgain { at, periodically } = decision.look_again;
        // Quiet pull requests are looked at less and less often, or forgotten ones would use up the rate limit.
        let quiet = (Utc::now() - due.heard_at).to_std().unwrap_or_default();
        let next_period = Utc::now() + (quiet / 10).min(LONGEST_WAIT).max(self.server.settings.sweep);
        at.into_iter().chain(periodically.then_some(next_period)).min()
    }
}

/// Fails for the first few tries if GitHub does not say whether someone can write, which usually passes within seconds.
/// A command is worth a longer wait, since it is refused for good. `before` has the answers of the last decision.
fn ensure_access_is_known(facts: &Facts, before: &BTreeMap<String, Lookup<bool>>, failures: i32) -> Result<()> {
    for (login, _) in facts.answers.writes.iter().filter(|(_, answer)| **answer == Lookup::Unknown) {
        let would_be_refused = |comment: &CommandComment| {
            comment.by.login.eq_ignore_ascii_case(login) && !matches!(comment.command, Command::Deny { .. })
        };
        let retries = match before.get(login) {
            _ if facts.commands.iter().any(would_be_refused) => RETRIES_FOR_A_COMMAND,
            Some(Lookup::Unknown) => 0,
            _ => RETRIES_FOR_UNKNOWN_ACCESS,
        };
        ensure!(failures >= retries, github::Error::lagging(format!("it does not say whether {login} can write")));
    }
    Ok(())
}
