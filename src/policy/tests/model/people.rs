//! What people do on GitHub, and what they are shown there.

use std::collections::BTreeSet;

use chrono::{DateTime, Utc};

use super::{
    adapter::{ChangeKey, Status, Webhook, key_of_pull},
    engine::{Flags, Luck},
    gates::Gate,
    history::{Backlog, Edit},
    promises::{Judgement, Promise},
    repository::{Branch, Commit, Copying, Edits, File, Layer, Tree},
    world::World,
};

listed! {
    pub enum Person {
        Alice,
        Bob,
        Carol,
        /// Is in no team.
        Dave,
        Erin,
        /// Is on call.
        Olga,
        /// Has no write access at first.
        Rita,
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Team {
    Dev,
    Sre,
}

impl Person {
    pub fn is_in(self, team: Team) -> bool {
        match self {
            Self::Bob | Self::Erin | Self::Rita => true,
            Self::Alice | Self::Carol => matches!(team, Team::Dev),
            Self::Olga => matches!(team, Team::Sre),
            Self::Dave => false,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Origin {
    Plain,
    Draft,
    Fork,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Flaw {
    Conflict,
    BreaksRules,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verdict {
    Approved,
    ChangesRequested,
    Dismissed,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PullState {
    Open,
    Closed,
    Merged { by: Person, at: DateTime<Utc>, commit: usize },
}

pub struct PullRequest {
    pub author: Person,
    pub base: Branch,
    pub state: PullState,
    pub state_changed_at: DateTime<Utc>,
    pub draft: bool,
    pub from_fork: bool,
    /// It is merged, and GitHub's API still says that it is open.
    pub is_merge_unreported: bool,
    pub meets_requirements: bool,
    pub heads: Vec<Head>,
    /// Each person's newest.
    pub reviews: Vec<Review>,
}

impl PullRequest {
    pub fn head(&self) -> &Head {
        self.heads.last().unwrap()
    }

    pub fn is_open(&self) -> bool {
        self.state == PullState::Open
    }
}

pub struct Head {
    /// All that the pull request changes as of this head.
    pub edits: Edits,
    /// The file that the push of this head altered.
    pub altered: Option<File>,
    pub flaw: Option<Flaw>,
    pub pusher: Person,
    pub pushed_at: DateTime<Utc>,
}

pub struct Review {
    pub id: u32,
    pub by: Person,
    pub at: DateTime<Utc>,
    pub approves: bool,
    pub moment: Moment,
}

/// How things stood when someone spoke.
#[derive(Clone, Copy)]
pub struct Moment {
    pub had_access: bool,
    /// The default branch's files.
    pub rules: Tree,
}

/// A command. None stands for every layer of the change.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Remark {
    Approve(Option<Layer>),
    Deny(Option<Layer>),
    Apply,
    PlanAll,
    Plan(Layer, Flags),
    Cancel,
    Unlock,
    Override(Layer),
    Freeze(Layer),
    Unfreeze(Layer),
}

impl Remark {
    pub fn text(self) -> String {
        match self {
            Self::Approve(layer) => format!("approve {}", layer.map_or("", Layer::name)),
            Self::Deny(layer) => format!("deny {}", layer.map_or("", Layer::name)),
            Self::Apply => "terrace apply".into(),
            Self::PlanAll => "terrace plan".into(),
            Self::Plan(layer, Flags::Full) => format!("terrace plan {}", layer.name()),
            Self::Plan(layer, Flags::Destroy) => format!("terrace plan {} --destroy", layer.name()),
            Self::Plan(layer, Flags::Targeted) => format!("terrace plan {} --target a.b", layer.name()),
            Self::Cancel => "terrace cancel".into(),
            Self::Unlock => "terrace unlock".into(),
            Self::Override(layer) => format!("terrace override {} because", layer.name()),
            Self::Freeze(layer) => format!("terrace freeze {} because", layer.name()),
            Self::Unfreeze(layer) => format!("terrace unfreeze {}", layer.name()),
        }
    }
}

pub struct Comment {
    pub change: ChangeKey,
    pub by: Person,
    pub at: DateTime<Utc>,
    pub remark: Remark,
    pub moment: Moment,
    /// None until Terrace has decided on it.
    pub answer: Option<Answer>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Answer {
    Accepted,
    Refused,
}

/// A change's summary and checks.
#[derive(Clone)]
pub struct Summary {
    /// False for a pull request that was closed unmerged, and for an issue that is closed.
    pub takes_commands: bool,
    pub is_stopped: bool,
    /// Whether `terrace/apply` has passed.
    pub is_green: bool,
    pub rows: Vec<Row>,
    /// The gates that it names as being in the way of an edit to the rules.
    pub edit_held_by: BTreeSet<Gate>,
}

#[derive(Clone)]
pub struct Row {
    pub layer: Layer,
    pub status: Status,
    /// The run whose plan is on show.
    pub plan: Option<usize>,
    pub preview: Option<usize>,
    /// The gates that the row names as being in its way.
    pub held_by: BTreeSet<Gate>,
}

impl World {
    pub fn writes(&self, person: Person) -> bool {
        !self.without_access.contains(&person)
    }

    fn moment(&self, person: Person) -> Moment {
        Moment { had_access: self.writes(person), rules: self.tip(Branch::Main) }
    }

    /// GitHub does not say when access or rules changed, so Terrace can tell only what it has heard before they did.
    pub fn let_terrace_hear_everything(&mut self) -> Judgement {
        self.report_merges();
        self.catch_up(Backlog::ButRuns, Luck::Good)
    }

    pub fn toggle_access(&mut self, person: Person) {
        if !self.without_access.remove(&person) {
            self.without_access.insert(person);
        }
        tell!(self, "{person:?} has write access: {}", self.writes(person));
        self.terrace.forget_access();
    }

    pub fn report_merges(&mut self) {
        for pull in 0..self.pulls.len() {
            if std::mem::take(&mut self.pulls[pull].is_merge_unreported) {
                tell!(self, "{} reads as merged", key_of_pull(pull));
                self.terrace.send(Webhook::Change(key_of_pull(pull)));
            }
        }
    }

    pub fn pulls_that_are(&self, state: PullState) -> Vec<usize> {
        (0..self.pulls.len()).filter(|pull| self.pulls[*pull].state == state).collect()
    }

    /// The rows that ask for something, in all conversations.
    pub fn unfinished(&self) -> impl Iterator<Item = (ChangeKey, &Row)> {
        let summaries = self.summaries.iter().filter(|(_, summary)| summary.takes_commands);
        let rows = summaries.flat_map(|(change, summary)| summary.rows.iter().map(|row| (*change, row)));
        rows.filter(|(_, row)| !row.status.is_done() && !self.setup.is_plan_only(row.layer))
    }

    /// Where people comment: wherever something is left to do, and in the newest conversation.
    pub fn conversations(&self) -> BTreeSet<ChangeKey> {
        let open_pulls = self.pulls_that_are(PullState::Open).into_iter().map(key_of_pull);
        let newest = self.summaries.iter().rfind(|(_, summary)| summary.takes_commands).map(|(change, _)| *change);
        self.unfinished().map(|(change, _)| change).chain(open_pulls).chain(newest).collect()
    }

    /// The file and its new content. `dns` is only deleted where it is never copied, as the two together are a move.
    fn carry_out(&mut self, edit: Edit, branch: Branch) -> (File, Option<u32>) {
        let is_copied = self.setup.copying != Copying::Never;
        let file = match edit {
            Edit::Change(file) | Edit::Comment(file) | Edit::Revert(file) | Edit::Delete(file) => file,
            Edit::SetRules(_) => File::Rules,
        };
        let file = if file == File::CopyMain && !is_copied { File::Readme } else { file };
        let content = match edit {
            Edit::Delete(File::DnsMain) if !is_copied => None,
            Edit::Delete(File::CopyMain) if is_copied => None,
            Edit::Change(_) | Edit::Delete(_) => Some(2 * self.next_number()),
            Edit::Comment(_) => Some(self.tip(branch).get(file).map_or(0, |content| content ^ 1)),
            Edit::SetRules(loosening) => Some(2 * loosening as u32),
            Edit::Revert(_) => self.commits[0].tree.get(file),
        };
        (file, content)
    }

    pub fn open(&mut self, author: Person, base: Branch, origin: Origin, edit: Edit) {
        tell!(self, "{author:?} opens {} on {} ({origin:?})", key_of_pull(self.pulls.len()), base.name());
        self.pulls.push(PullRequest {
            author,
            base,
            state: PullState::Open,
            state_changed_at: self.now,
            draft: origin == Origin::Draft,
            from_fork: origin == Origin::Fork,
            is_merge_unreported: false,
            meets_requirements: false,
            heads: Vec::new(),
            reviews: Vec::new(),
        });
        self.push(self.pulls.len() - 1, author, edit, None);
    }

    pub fn push(&mut self, pull: usize, pusher: Person, edit: Edit, flaw: Option<Flaw>) {
        let (file, content) = self.carry_out(edit, self.pulls[pull].base);
        let heads = &mut self.pulls[pull].heads;
        let mut edits = heads.last().map(|head| head.edits.clone()).unwrap_or_default();
        let before = if matches!(edit, Edit::Revert(_)) { edits.remove(&file) } else { edits.insert(file, content) };
        let altered = (before != edits.get(&file).copied()).then_some(file);
        self.terrace.send(Webhook::Head { pull, head: heads.len() });
        heads.push(Head { edits, altered, flaw, pusher, pushed_at: self.now });
        let flaw = flaw.map_or(String::new(), |flaw| format!(", with the flaw {flaw:?}"));
        tell!(self, "{pusher:?} pushes to {}: {edit:?}{flaw}", key_of_pull(pull));
    }

    pub fn toggle_draft(&mut self, pull: usize) {
        self.pulls[pull].draft ^= true;
        tell!(self, "{} is a draft: {}", key_of_pull(pull), self.pulls[pull].draft);
        self.terrace.send(Webhook::Change(key_of_pull(pull)));
    }

    pub fn toggle_requirements(&mut self, pull: usize) {
        self.pulls[pull].meets_requirements ^= true;
        tell!(self, "{} meets all requirements: {}", key_of_pull(pull), self.pulls[pull].meets_requirements);
        self.terrace.send(Webhook::Change(key_of_pull(pull)));
    }

    pub fn review(&mut self, pull: usize, by: Person, verdict: Verdict) {
        tell!(self, "{by:?} reviews {}: {verdict:?}", key_of_pull(pull));
        let (approves, moment) = (verdict == Verdict::Approved, self.moment(by));
        let review = Review { id: self.next_number(), by, at: self.now, approves, moment };
        let reviews = &mut self.pulls[pull].reviews;
        reviews.retain(|earlier| earlier.by != by);
        reviews.extend((verdict != Verdict::Dismissed).then_some(review));
        self.terrace.send(Webhook::Change(key_of_pull(pull)));
    }

    pub fn set_state(&mut self, pull: usize, state: PullState) {
        let key = key_of_pull(pull);
        match state {
            PullState::Open => tell!(self, "{key} is reopened"),
            PullState::Closed => tell!(self, "{key} is closed"),
            PullState::Merged { by, .. } => tell!(self, "{by:?} merges {key}"),
        }
        (self.pulls[pull].state, self.pulls[pull].state_changed_at) = (state, self.now);
        self.unmerged_applies.retain(|apply| self.runs[*apply].change != key);
        self.terrace.send(Webhook::Change(key));
    }

    /// A draft and a flawed head are not merged.
    pub fn merge(&mut self, pull: usize, by: Person) -> Judgement {
        let request = &self.pulls[pull];
        if !request.draft && request.head().flaw.is_none() && self.writes(by) {
            let commit = self.commit(request.base, &request.head().edits.clone(), by, Some(pull))?;
            self.set_state(pull, PullState::Merged { by, at: self.now, commit });
        }
        Ok(())
    }

    pub fn push_directly(&mut self, by: Person, branch: Branch, edit: Edit) -> Judgement {
        let edits = Edits::from([self.carry_out(edit, branch)]);
        self.commit(branch, &edits, by, None)?;
        tell!(self, "{by:?} pushes to {}: {edit:?}", branch.name());
        Ok(())
    }

    fn commit(&mut self, branch: Branch, edits: &Edits, pusher: Person, pull: Option<usize>) -> Result<usize, Promise> {
        if edits.contains_key(&File::Rules) {
            self.let_terrace_hear_everything()?;
        }
        let (parent, tree) = (self.tips[branch as usize], self.tip(branch).with(edits));
        self.tips[branch as usize] = self.commits.len();
        self.commits.push(Commit { branch, parent, tree, pusher, pull });
        self.terrace.send(Webhook::Branch);
        Ok(self.tips[branch as usize])
    }

    pub fn say(&mut self, change: ChangeKey, by: Person, remark: Remark) {
        tell!(self, "{by:?} says in {change}: {}", remark.text());
        self.terrace.send(Webhook::Comment(self.comments.len()));
        self.comments.push(Comment { change, by, at: self.now, remark, moment: self.moment(by), answer: None });
    }

    /// The comments on a change that Terrace has decided on, oldest first.
    pub fn answered_comments(&self, change: ChangeKey) -> impl DoubleEndedIterator<Item = &Comment> {
        self.comments.iter().filter(move |comment| comment.change == change && comment.answer.is_some())
    }
}
