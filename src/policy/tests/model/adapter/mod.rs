//! All of Terrace but the policy, reduced to what the policy can tell of it: intake, reconciling and publishing. No
//! other part of the model uses the policy's API, but for the two types that are passed on from here.

mod facts;
mod sabotage;
mod summary;

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use chrono::{DateTime, Utc};

use self::facts::{person_of, revision_of};
use super::{
    engine::{Flags, Run, RunStage, Task},
    gates::Gate,
    history::{Pick, pick},
    people::Answer,
    promises::{Judgement, Promise},
    repository::{Branch, Layer, Loosening, Tree},
    world::World,
};
pub use crate::policy::{ChangeKey, Status};
use crate::{
    common::ids::{CommentId, IssueNumber, LayerName, RunId, StateKey},
    layers::{Catalog, Mode},
    owners::CodeOwners,
    policy::{
        self, Action, Answers, Audit, AuditEvent, Blocker, BranchCommit, Change, Decision, Effects, Facts, Freshness,
        IssueState, Ledger, NewRun, PublicationKey, Pull, Report, RequestKind, Snapshot, Undecided,
    },
    run::{Job, Outcome},
};

pub fn key_of_pull(pull: usize) -> ChangeKey {
    ChangeKey::Pull(IssueNumber(pull as i64 + 1))
}

pub fn pull_of_key(key: ChangeKey) -> Option<usize> {
    key.pull().map(|number| number.0 as usize - 1)
}

#[derive(Clone, Copy)]
pub enum Webhook {
    Change(ChangeKey),
    /// Says who pushed this head, and the earlier ones.
    Head {
        pull: usize,
        head: usize,
    },
    Comment(usize),
    Branch,
}

#[derive(Default)]
pub struct Terrace {
    taken_out: Option<Gate>,
    ledger: Ledger,
    changes: BTreeMap<ChangeKey, StoredChange>,
    in_flight: Vec<Webhook>,
    known_comments: BTreeSet<usize>,
    /// The commit that each `Branch` has been followed to.
    followed: [usize; 2],
    /// Teams never change here, and access only by a step, so they are asked about once.
    answers: Answers,
    owners: Arc<CodeOwners>,
    catalogs: RefCell<BTreeMap<TreeAndSettings, Arc<Catalog>>>,
}

/// The code, and what `.terrace.yml` says.
type TreeAndSettings = (Tree, Option<u32>, Loosening);

#[derive(Default)]
struct StoredChange {
    change: Change,
    /// As last read from GitHub.
    pull: Option<Pull>,
    heads_heard_of: usize,
    report: Option<Report>,
    is_unpublished: bool,
    published_at: BTreeMap<PublicationKey, DateTime<Utc>>,
    /// The comments that have had no answer yet.
    commands: BTreeSet<usize>,
    /// None if the change is not active.
    watching: Option<BTreeSet<StateKey>>,
    due: Option<Freshness>,
}

impl Terrace {
    pub fn new(taken_out: Option<Gate>) -> Self {
        let owners = Arc::new(CodeOwners::parse(sabotage::code_owners(taken_out).as_bytes()));
        Self { taken_out, owners, ..Self::default() }
    }

    pub fn send(&mut self, webhook: Webhook) {
        self.in_flight.push(webhook);
    }

    pub fn wake(&mut self, key: ChangeKey) {
        let freshness = if self.changes.contains_key(&key) { Freshness::Remembered } else { Freshness::Fresh };
        self.changes.entry(key).or_default().due.get_or_insert(freshness);
    }

    /// Makes the change due, with everything read afresh.
    fn hear(&mut self, key: ChangeKey) -> &mut StoredChange {
        let stored = self.changes.entry(key).or_default();
        stored.due = Some(Freshness::Fresh);
        stored
    }

    pub fn forget_access(&mut self) {
        self.answers.writes.clear();
    }

    pub fn unpublished(&self) -> Vec<ChangeKey> {
        self.changes.iter().filter(|(_, stored)| stored.is_unpublished).map(|(key, _)| *key).collect()
    }

    /// Whether the page of layers shows none as locked, being applied, or differing from its branch.
    pub fn lists_every_layer_as_settled(&self) -> bool {
        self.ledger.records().all(|(_, record)| record.lock().is_none() && record.busy().is_none() && !record.differs())
    }

    fn save_ledger(&mut self, ledger: Ledger, by: Option<ChangeKey>) {
        let affected = ledger.affected_changes_since(&self.ledger);
        let watches = |stored: &StoredChange| match (&stored.watching, &affected.states) {
            (Some(watching), Some(states)) => states.iter().any(|state| watching.contains(state)),
            (watching, _) => watching.is_some(),
        };
        let watchers = self.changes.iter().filter(|(_, stored)| watches(stored)).map(|(key, _)| *key);
        for key in Vec::from_iter(watchers.chain(affected.changes.iter().copied()).filter(|key| Some(*key) != by)) {
            self.wake(key);
        }
        self.ledger = sabotage::ledger(self.taken_out, ledger);
    }
}

impl World {
    pub fn install_terrace(&mut self) {
        let mut ledger = Ledger::default();
        ledger.repo.default_branch = Branch::Main.name().into();
        for branch in Branch::ALL.iter().filter(|branch| self.setup.tracks(**branch)) {
            self.follow_commit(&mut ledger, *branch, 0);
        }
        self.terrace.save_ledger(ledger, None);
    }

    /// While the branch has a merge that GitHub has yet to report, Terrace reads nothing afresh.
    fn is_waiting_for_github(&self) -> bool {
        self.pulls.iter().any(|pull| pull.is_merge_unreported) && self.terrace.taken_out != Some(Gate::LateMerge)
    }

    /// The changes that are due, and that Terrace can decide on now.
    pub fn decidable(&self) -> Vec<ChangeKey> {
        let can_be_decided = |due| due == Freshness::Remembered || !self.is_waiting_for_github();
        let due = self.terrace.changes.iter().filter(|(_, stored)| stored.due.is_some_and(can_be_decided));
        due.map(|(key, _)| *key).collect()
    }

    pub fn deliver_one(&mut self, webhook: Pick, comes_again: bool) {
        let Some(index) = pick(0..self.terrace.in_flight.len(), webhook) else { return };
        let webhook = if comes_again { self.terrace.in_flight[index] } else { self.terrace.in_flight.remove(index) };
        self.deliver(webhook);
    }

    pub fn deliver_all(&mut self) {
        std::mem::take(&mut self.terrace.in_flight).into_iter().for_each(|webhook| self.deliver(webhook));
    }

    fn deliver(&mut self, webhook: Webhook) {
        match webhook {
            Webhook::Change(key) => _ = self.terrace.hear(key),
            Webhook::Head { pull, head } => {
                let stored = self.terrace.hear(key_of_pull(pull));
                stored.heads_heard_of = stored.heads_heard_of.max(head + 1);
            }
            Webhook::Comment(index) if self.terrace.known_comments.insert(index) => {
                self.terrace.hear(self.comments[index].change).commands.insert(index);
            }
            Webhook::Comment(_) => {}
            Webhook::Branch => self.follow_branches(),
        }
    }

    fn follow_branches(&mut self) {
        if self.is_waiting_for_github() {
            return;
        }
        let newest_followed = self.terrace.followed.into_iter().max().unwrap();
        let mut ledger = self.terrace.ledger.clone();
        self.terrace.followed = self.tips;
        for index in newest_followed + 1..self.commits.len() {
            let commit = self.commits[index];
            self.follow_commit(&mut ledger, commit.branch, index);
            if let Some(pull) = commit.pull {
                self.terrace.hear(key_of_pull(pull));
            }
        }
        self.terrace.save_ledger(ledger, None);
    }

    fn follow_commit(&self, ledger: &mut Ledger, branch: Branch, index: usize) {
        let commit = &self.commits[index];
        let (source, old_source) = (self.source(index, None), self.source(commit.parent, None));
        let (catalog, old_catalog) = (self.catalog(&source), self.catalog(&old_source));
        let changed = commit.tree.differing(&self.commits[commit.parent].tree);
        let paths = Vec::from_iter(changed.into_iter().map(|file| file.path().to_owned()));
        let reported = commit.pull.filter(|pull| !self.pulls[*pull].is_merge_unreported);
        let pull = reported.map(|pull| (key_of_pull(pull).pull().unwrap(), facts::account(self.pulls[pull].author).id));
        let followed = policy::Branch {
            name: branch.name(),
            now: Snapshot { source: &source, catalog: &catalog },
            before: Some(Snapshot { source: &old_source, catalog: &old_catalog }),
            earlier: None,
            by_earlier_settings: None,
            owners: &self.terrace.owners,
            commits: &[BranchCommit { commit: source.base.clone(), paths: paths.clone(), pull }],
        };
        policy::follow_branch(ledger, &followed);
        policy::schedule_drift(ledger, branch.name(), &catalog, self.now);
        if pull.is_none() && self.terrace.taken_out != Some(Gate::DirectPusherCannotApprove) {
            let pusher = facts::account(commit.pusher).id;
            policy::record_direct_push(ledger, branch.name(), &catalog, pusher, Some(&paths.into_iter().collect()));
        }
    }

    pub fn start_due_drift(&mut self) {
        let mut ledger = self.terrace.ledger.clone();
        policy::start_drift(&mut ledger, self.now);
        self.terrace.save_ledger(ledger, None);
    }

    pub fn publish(&mut self, key: ChangeKey) {
        let stored = self.terrace.changes.get_mut(&key).unwrap();
        stored.is_unpublished = false;
        let report = stored.report.as_ref().unwrap();
        if report.issue.as_ref().is_some_and(|issue| issue.state == IssueState::Unneeded) {
            return;
        }
        for published in report
            .rows
            .iter()
            .filter_map(|row| Some(&row.plan.as_ref()?.publication_key))
            .chain(&report.head_publication_key)
            .chain(report.edits.iter().map(|edit| &edit.publication_key))
        {
            stored.published_at.entry(published.clone()).or_insert(self.now);
        }
        for row in &report.rows {
            for blocker in &row.blockers {
                for power in if let Blocker::NewPowers(powers) = blocker { &powers[..] } else { &[] } {
                    stored.published_at.entry(PublicationKey::power(&row.layer, &power.id)).or_insert(self.now);
                }
            }
        }
        self.show(key, self.summary(self.terrace.changes[&key].report.as_ref().unwrap()));
    }

    pub fn decide(&mut self, key: ChangeKey) -> Judgement {
        let is_fresh = self.terrace.changes[&key].due == Some(Freshness::Fresh);
        if is_fresh && self.is_waiting_for_github() {
            return Ok(());
        } else if is_fresh {
            self.follow_branches();
            self.terrace.hear(key).pull = pull_of_key(key).map(|pull| self.read_pull(pull));
        }
        let mut facts = self.facts(key);
        let Some(decision) = self.ask_policy(key, &mut facts) else {
            self.terrace.hear(key);
            return Ok(());
        };
        let effects = decision.effects.clone();
        let summary = self.summary(&decision.report);
        self.note_answers(key, &facts, &effects);
        self.note_audit(key, &effects.audit);
        self.store(key, decision, facts.answers);

        for new in &effects.start {
            let run = self.run_of(key, new, &effects.audit);
            if run.applied_plan().is_some() {
                tell!(self, "  Terrace queues the apply of {} in {key}", run.layer.name());
            }
            self.judge_new_run(&run, &summary)?;
            if run.applied_plan().is_some() && self.open_pull(key).is_some() {
                self.unmerged_applies.push(self.runs.len());
            }
            self.runs.push(run);
        }
        // Without a gate, the policy is told one thing and remembers another.
        if self.terrace.taken_out.is_none() {
            Promise::DecidingAgainChangesNothing.holds_if(self.decides_the_same_again(key, facts.idle_on))?;
        }
        self.stop_runs(key, &effects);
        if is_fresh {
            self.judge_queue(key)?;
        }
        self.judge_check(key, &summary).inspect_err(|_| self.publish(key))
    }

    /// None if an apply is due, for which everything has to be read afresh.
    fn ask_policy(&self, key: ChangeKey, facts: &mut Facts) -> Option<Decision> {
        loop {
            match policy::decide(&self.terrace.changes[&key].change, &self.terrace.ledger, facts) {
                Ok(decision) => return Some(decision),
                Err(Undecided::ReadAfresh) => return None,
                Err(Undecided::Ask(questions)) => {
                    questions.into_iter().for_each(|question| self.answer(key, question, &mut facts.answers));
                    sabotage::answers(self.terrace.taken_out, &mut facts.answers);
                }
            }
        }
    }

    fn store(&mut self, key: ChangeKey, decision: Decision, answers: Answers) {
        let is_lost = sabotage::loses_decision(self.terrace.taken_out, &decision);
        self.terrace.answers = Answers { writes: answers.writes, members: answers.members, ..Answers::default() };
        let stored = self.terrace.changes.get_mut(&key).unwrap();
        stored.due = None;
        if !is_lost {
            stored.is_unpublished |= stored.report.as_ref() != Some(&decision.report);
            (stored.change, stored.report) =
                (sabotage::change(self.terrace.taken_out, decision.change), Some(decision.report));
            stored.watching = decision.active.then_some(decision.watching);
            self.terrace.save_ledger(decision.ledger, Some(key));
        }
    }

    fn decides_the_same_again(&mut self, key: ChangeKey, idle_on: BTreeSet<StateKey>) -> bool {
        let mut facts = Facts { idle_on, ..self.facts(key) };
        let stored = &self.terrace.changes[&key];
        self.ask_policy(key, &mut facts).is_some_and(|again| {
            Effects { withdraw: Vec::new(), ..again.effects } == Effects::default()
                && Some(&again.report) == stored.report.as_ref()
                && again.change == stored.change
                && again.ledger == self.terrace.ledger
        })
    }

    /// Marks the commands that the decision has taken in.
    fn note_answers(&mut self, key: ChangeKey, facts: &Facts, effects: &Effects) {
        for index in std::mem::take(&mut self.terrace.changes.get_mut(&key).unwrap().commands) {
            let id = CommentId(index as i64);
            // A command that is kept from the policy has to count as accepted, or ignoring it would break no promise.
            let is_withheld = facts.commands.iter().all(|command| command.id != Some(id));
            let is_accepted = is_withheld || effects.actions.contains(&Action::React(id));
            self.comments[index].answer = Some(if is_accepted { Answer::Accepted } else { Answer::Refused });
        }
    }

    fn note_audit(&mut self, key: ChangeKey, audit: &[Audit]) {
        let named = |names: &[LayerName]| BTreeSet::from_iter(names.iter().map(|name| Layer::named(name).original()));
        for entry in audit {
            match &entry.event {
                AuditEvent::Frozen { layers, .. } => self.frozen.extend(named(layers)),
                AuditEvent::Unfrozen { layers } => self.frozen = &self.frozen - &named(layers),
                AuditEvent::UnlockRequested { layers } => self.unmerged_applies.retain(|apply| {
                    self.runs[*apply].change != key || !named(layers).contains(&self.runs[*apply].layer)
                }),
                _ => {}
            }
        }
    }

    fn place_of_run(&self, id: RunId) -> usize {
        self.runs.iter().rposition(|run| run.id == id).unwrap()
    }

    fn run_of(&self, change: ChangeKey, new: &NewRun, audit: &[Audit]) -> Run {
        let overrides = |entry: &&Audit| {
            let is_override = matches!(entry.event, AuditEvent::ApplyStarted { request: RequestKind::Override, .. });
            is_override && entry.run == Some(new.id)
        };
        let gives_go_ahead = |entry: &&Audit| {
            matches!(entry.event, AuditEvent::GoAheadGiven { .. }) && entry.layer.as_ref() == Some(&new.spec.layer)
        };
        let task = match &new.spec.job {
            Job::Plan { options, .. } if options.mode == Mode::Destroy => Task::Plan(Flags::Destroy),
            Job::Plan { options, .. } if options.targets.is_empty() => Task::Plan(Flags::Full),
            Job::Plan { .. } => Task::Plan(Flags::Targeted),
            Job::Apply { plan } => Task::Apply {
                plan: self.place_of_run(*plan),
                overridden_by: audit.iter().find(overrides).and_then(|entry| entry.actor.as_ref()).map(person_of),
            },
            Job::ForceUnlock { .. } => unreachable!("nobody says `terrace force-unlock`"),
        };
        Run {
            id: new.id,
            change,
            layer: Layer::named(&new.spec.layer),
            revision: revision_of(&new.spec.source),
            task,
            queued_at: self.now,
            stage: RunStage::Queued,
            stop_wanted: false,
            go_ahead_by: audit.iter().find(gives_go_ahead).and_then(|entry| entry.actor.as_ref()).map(person_of),
            has_go_ahead: new.spec.go_aheads.given.contains_key(&new.spec.layer),
            saved: None,
            shown_at: None,
            wants_preview: new.spec.wants_preview,
            preview: None,
            preview_shown_at: None,
        }
    }

    fn stop_runs(&mut self, key: ChangeKey, effects: &Effects) {
        for id in effects.stop.iter().chain(&effects.withdraw) {
            let place = self.place_of_run(*id);
            let run = &mut self.runs[place];
            run.stop_wanted |= effects.stop.contains(id);
            if run.stage == RunStage::Queued {
                run.stage = RunStage::Ended(Outcome::Withdrawn);
                self.terrace.wake(key);
            }
        }
    }
}
