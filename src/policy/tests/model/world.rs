//! All that really is so during a history, and how a history is played.

use std::collections::{BTreeMap, BTreeSet};

use chrono::{DateTime, DurationRound, TimeDelta, Utc};

use super::{
    adapter::{ChangeKey, Terrace, pull_of_key},
    coverage::Situation,
    engine::{Luck, Run, RunStage, State},
    gates::Gate,
    history::{Backlog, Edit, Pick, Step, pick},
    people::{Comment, Person, PullRequest, PullState, Summary},
    promises::{Judgement, Promise},
    repository::{Branch, Commit, File, Layer, LayerSetup, Revision, Setup, Tree},
};

const MOST_OPEN_PULLS: usize = 3;

pub struct World {
    pub setup: Setup,
    pub now: DateTime<Utc>,
    pub commits: Vec<Commit>,
    /// The newest commit of each `Branch`.
    pub tips: [usize; 2],
    pub pulls: Vec<PullRequest>,
    pub comments: Vec<Comment>,
    pub without_access: BTreeSet<Person>,
    /// Whether the GitHub environments that were missing or forbidden have been seen to.
    pub environments_are_mended: bool,
    /// Of `Layer::ORIGINALS`.
    pub states: [State; 3],
    pub runs: Vec<Run>,
    /// The applies of open pull requests that have not let go of the layer since.
    pub unmerged_applies: Vec<usize>,
    /// As last published.
    pub summaries: BTreeMap<ChangeKey, Summary>,
    /// By the audit trail.
    pub frozen: BTreeSet<Layer>,
    pub terrace: Terrace,
    pub reached: BTreeSet<Situation>,
    /// The gates that any summary has named.
    pub gates_shown: BTreeSet<Gate>,
    /// None unless the story is wanted, since telling it takes longer than playing it.
    pub story: Option<Vec<String>>,
    numbers_used: u32,
}

impl World {
    pub fn new(setup: Setup, taken_out: Option<Gate>) -> Self {
        let mut world = Self {
            setup,
            now: DateTime::UNIX_EPOCH + TimeDelta::days(1),
            commits: vec![Commit::first()],
            tips: [0; 2],
            pulls: Vec::new(),
            comments: Vec::new(),
            without_access: [Person::Rita].into(),
            environments_are_mended: false,
            states: Default::default(),
            runs: Vec::new(),
            unmerged_applies: Vec::new(),
            summaries: BTreeMap::new(),
            frozen: BTreeSet::new(),
            terrace: Terrace::new(taken_out),
            reached: BTreeSet::new(),
            gates_shown: BTreeSet::new(),
            story: None,
            numbers_used: 0,
        };
        world.deploy_by_hand();
        world.install_terrace();
        world
    }

    pub fn next_number(&mut self) -> u32 {
        self.numbers_used += 1;
        self.numbers_used
    }

    pub fn tip(&self, branch: Branch) -> Tree {
        self.commits[self.tips[branch as usize]].tree
    }

    /// The layer's rules as the default branch has them now.
    pub fn rules_of(&self, layer: Layer) -> LayerSetup {
        self.setup.under(&self.tip(Branch::Main), layer)
    }

    /// The tip of the branch that the layer deploys from.
    pub fn tracked_tip(&self, layer: Layer) -> Tree {
        self.tip(self.setup.of(layer).branch)
    }

    pub fn tree(&self, revision: Revision) -> Tree {
        let base = self.commits[revision.base].tree;
        revision.head.map_or(base, |(pull, head)| base.with(&self.pulls[pull].heads[head].edits))
    }

    /// Whether the commit changed one of the layer's files.
    pub fn alters(&self, commit: &Commit, layer: Layer) -> bool {
        commit.tree.inputs(layer) != self.commits[commit.parent].tree.inputs(layer)
    }

    pub fn pull(&self, change: ChangeKey) -> Option<&PullRequest> {
        pull_of_key(change).map(|pull| &self.pulls[pull])
    }

    pub fn open_pull(&self, change: ChangeKey) -> Option<&PullRequest> {
        self.pull(change).filter(|pull| pull.is_open())
    }

    pub fn play(&mut self, steps: &[Step]) -> Judgement {
        steps.iter().try_for_each(|step| self.take(*step))
    }

    fn take(&mut self, step: Step) -> Judgement {
        match step {
            Step::Open(by, base, origin, edit) => self.act(|world| {
                if world.pulls_that_are(PullState::Open).len() < MOST_OPEN_PULLS {
                    world.open(by, world.tracked_or_main(base), origin, edit);
                }
            }),
            Step::Push(pull, by, edit) => self.act_on(pull, |world, pull| world.push(pull, by, edit, None)),
            Step::Spoil(pull, flaw) => self.act_on(pull, |world, pull| {
                world.push(pull, world.pulls[pull].author, Edit::Change(File::Readme), Some(flaw));
            }),
            Step::ToggleDraft(pull) => self.act_on(pull, Self::toggle_draft),
            Step::ToggleRequirements(pull) => self.act_on(pull, Self::toggle_requirements),
            Step::Review(pull, by, verdict) => self.act_on(pull, |world, pull| world.review(pull, by, verdict)),
            Step::Merge(pull, by) | Step::MergeUnreported(pull, by) => {
                if let Some(pull) = pick(self.pulls_that_are(PullState::Open), pull) {
                    self.act(|world| world.merge(pull, by))?;
                    let is_late = matches!(step, Step::MergeUnreported(..));
                    self.pulls[pull].is_merge_unreported = is_late && !self.pulls[pull].is_open();
                }
            }
            Step::ReportMerges => self.report_merges(),
            Step::ToggleAccess(person) => {
                self.let_terrace_hear_everything()?;
                self.toggle_access(person);
            }
            Step::Close(pull) => self.act_on(pull, |world, pull| world.set_state(pull, PullState::Closed)),
            Step::Reopen(pull) => {
                if let Some(pull) = pick(self.pulls_that_are(PullState::Closed), pull) {
                    self.act(|world| world.set_state(pull, PullState::Open));
                }
            }
            Step::PushDirectly(by, branch, edit) => {
                self.act(|world| world.push_directly(by, world.tracked_or_main(branch), edit))?;
            }
            Step::Say(place, by, remark) => {
                if let Some(change) = pick(self.conversations(), place) {
                    self.act(|world| world.say(change, by, remark));
                }
            }
            Step::Tamper(layer) => self.tamper(layer),
            Step::AnHourPasses => self.pass_an_hour(),
            Step::Deliver(webhook) => self.deliver_one(webhook, false),
            Step::DeliverTwice(webhook) => self.deliver_one(webhook, true),
            Step::Decide(change) => pick(self.decidable(), change).map_or(Ok(()), |change| self.decide(change))?,
            Step::Publish(change) => {
                if let Some(change) = pick(self.terrace.unpublished(), change) {
                    self.publish(change);
                }
            }
            Step::Advance(run, luck) => {
                if let Some(run) = pick(self.unended_runs(), run) {
                    self.advance(run, luck);
                }
            }
            Step::CatchUp(backlog, luck) => self.catch_up(backlog, luck)?,
        }
        Ok(())
    }

    fn tracked_or_main(&self, branch: Branch) -> Branch {
        if self.setup.tracks(branch) { branch } else { Branch::Main }
    }

    /// The clock moves only afterwards, so what a person does can tie with a summary that was just published.
    fn act<T>(&mut self, action: impl FnOnce(&mut Self) -> T) -> T {
        let result = action(self);
        self.now += TimeDelta::seconds((!self.setup.hurried).into());
        result
    }

    fn act_on(&mut self, open_pull: Pick, action: impl FnOnce(&mut Self, usize)) {
        if let Some(pull) = pick(self.pulls_that_are(PullState::Open), open_pull) {
            self.act(|world| action(world, pull));
        }
    }

    /// No webhook takes that long: Terrace finds lost ones in GitHub's log of deliveries.
    pub fn pass_an_hour(&mut self) {
        self.report_merges();
        self.deliver_all();
        self.now = self.now.duration_trunc(TimeDelta::hours(1)).unwrap() + TimeDelta::hours(1);
        tell!(self, "the next hour begins");
        self.start_due_drift();
        let waiting = self.unfinished().filter(|(_, row)| row.held_by.contains(&Gate::Window));
        Vec::from_iter(waiting.map(|(change, _)| change)).into_iter().for_each(|change| self.terrace.wake(change));
    }

    /// Does only what is due, so a wake-up that is lost shows as a change that never ends.
    pub fn catch_up(&mut self, backlog: Backlog, mut luck: Luck) -> Judgement {
        if backlog == Backlog::Everything {
            self.report_merges();
        }
        for _ in 0..200 {
            if backlog != Backlog::ButWebhooks {
                self.deliver_all();
            }
            let mut runs = self.unended_runs();
            runs.retain(|run| match (backlog, &self.runs[*run]) {
                (Backlog::ButRuns, _) => false,
                (Backlog::ButApplies, run) => run.applied_plan().is_none() || run.stage == RunStage::Queued,
                (Backlog::Everything | Backlog::ButWebhooks, _) => true,
            });
            if runs.is_empty() && self.decidable().is_empty() {
                self.terrace.unpublished().into_iter().for_each(|change| self.publish(change));
                self.now += TimeDelta::seconds(1);
                return if backlog == Backlog::Everything { self.judge_at_rest() } else { Ok(()) };
            }
            for run in runs {
                let befalls = luck.befalls(&self.runs[run]);
                self.advance(run, if befalls { std::mem::replace(&mut luck, Luck::Good) } else { Luck::Good });
            }
            self.decidable().into_iter().try_for_each(|change| self.decide(change))?;
        }
        Promise::TerraceComesToRest.holds_if(false)
    }

    /// People can see the summary from now on.
    pub fn show(&mut self, change: ChangeKey, summary: Summary) {
        self.gates_shown.extend(&summary.edit_held_by);
        for row in &summary.rows {
            self.gates_shown.extend(&row.held_by);
            if let Some(plan) = row.plan {
                self.runs[plan].shown_at.get_or_insert(self.now);
            }
            if let Some(run) = row.preview {
                self.runs[run].preview_shown_at.get_or_insert(self.now);
            }
        }
        let rows = || Vec::from_iter(summary.rows.iter().map(|row| format!("{} {}", row.layer.name(), row.status)));
        let check = if summary.is_green { " (terrace/apply is green)" } else { "" };
        tell!(self, "  {change} shows: {}{check}", rows().join(", "));
        self.count_summary(change, &summary);
        self.summaries.insert(change, summary);
    }
}
