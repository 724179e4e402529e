//! The facts: what `reconcile` has read from GitHub, git and the database for one decision about a change (a pull
//! request, or an issue that Terrace opened). The policy does no I/O, so it knows only these and what it has stored.

mod answers;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

pub(super) use self::answers::Inquiry;
pub use self::answers::{Access, Answers, BranchPolicy, Environment, Gates, Lookup, Question};
use super::{ChangeKey, CommandComment, FileEdit, PublicationKey, Stop};
use crate::{
    common::ids::{Digest, Oid, Person, RunId, StateKey, UserId},
    layers::{Catalog, Layer, powers::UnseenCode},
    owners::{CodeOwners, Owner},
    run::{Outcome, PlanSummary, Source, StateLock},
};

pub struct Facts {
    pub key: ChangeKey,
    pub now: DateTime<Utc>,
    /// A random value, from which the ids of new runs are derived.
    pub seed: Uuid,
    pub freshness: Freshness,
    /// None for a change that is no pull request.
    pub pull: Option<Pull>,
    /// When the pull request was last reopened or given another base, by GitHub's clock.
    pub restarted_at: Option<DateTime<Utc>>,
    /// The merge queue's commit for the pull request.
    pub queue_commit: Option<Oid>,
    pub code: Code,
    /// Whether a webhook has said who pushed the pull request's head, or the branch's tip.
    pub pusher_known: bool,
    /// The states for which several other open pull requests have been active more recently than this one. Empty for
    /// the decision that follows a command, a review or a push.
    pub idle_on: BTreeSet<StateKey>,
    /// Commands that have had no answer yet, oldest first.
    pub commands: Vec<CommandComment>,
    /// The progress of the change's `awaited_runs`.
    pub runs: BTreeMap<RunId, Progress>,
    /// When the summary first showed each plan and each untrusted head, by GitHub's clock.
    pub published_at: BTreeMap<PublicationKey, DateTime<Utc>>,
    /// For each layer of another repository that reads this change's layers: the states that it reads.
    pub readers_elsewhere: Vec<BTreeSet<StateKey>>,
    /// GitHub's answers to the questions that the policy has asked so far.
    pub answers: Answers,
    /// The people who may override, freeze and unfreeze.
    pub emergency: Vec<Owner>,
    /// The same, according to each running process that has another `TERRACE_CONFIG`.
    pub other_emergency: Vec<Vec<Owner>>,
}

impl Facts {
    /// The outcome of a run that has ended, and when the run started.
    pub(super) fn ended_run(&self, run: RunId) -> Option<(&Outcome, DateTime<Utc>)> {
        match self.runs.get(&run)? {
            Progress::Ended { outcome, started_at } => Some((outcome, *started_at)),
            _ => None,
        }
    }

    /// Whether a worker has the run now. A run that this very decision starts is still queued.
    pub(super) fn has_started(&self, run: RunId) -> bool {
        matches!(self.runs.get(&run), Some(Progress::Running | Progress::Previewed(_) | Progress::AwaitsStateLock(_)))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Freshness {
    /// GitHub and the branches were read for this very decision. Only such facts can start an apply.
    Fresh,
    /// The facts from GitHub are those of an earlier decision, so that a run's result costs no call.
    Remembered,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pull {
    /// Only the dashboard shows it.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub title: String,
    pub author: Person,
    pub state: PullState,
    pub draft: bool,
    pub from_fork: bool,
    /// For a pull request in a stack, the stack's base.
    pub base: String,
    pub head: Oid,
    pub head_branch: String,
    pub updated_at: DateTime<Utc>,
    /// Each person's newest review that is no mere comment, unless it was dismissed.
    pub reviews: Vec<Review>,
    pub pushes: Vec<Push>,
    #[serde(default)]
    pub contributions: BTreeSet<Contribution>,
}

impl Pull {
    /// Whoever opened the pull request, or has pushed or contributed to a file that `is_relevant`.
    pub(super) fn authors_of(&self, is_relevant: impl Fn(&String) -> bool) -> BTreeSet<UserId> {
        let pushes = self.pushes.iter().map(|push| (push.by, &push.paths));
        let work = pushes.chain(self.contributions.iter().map(|contribution| (contribution.by, &contribution.paths)));
        let relevant = work.filter(|(_, paths)| paths.as_ref().is_none_or(|paths| paths.iter().any(&is_relevant)));
        relevant.map(|(by, _)| by).chain([self.author.id]).collect()
    }
}

/// Work in a pull request by someone who need not have pushed to it. They asked a coding agent for the work, or did it
/// in a pull request further down the same stack.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Contribution {
    pub by: UserId,
    /// None stands for all files.
    pub paths: Option<BTreeSet<String>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PullState {
    Open,
    Closed,
    /// `by` is None for an auto-merge and for a merge through the queue, which are nobody's approval.
    Merged {
        by: Option<Person>,
        at: DateTime<Utc>,
        commit: Option<Oid>,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Review {
    pub id: i64,
    pub by: Person,
    pub at: DateTime<Utc>,
    pub verdict: ReviewVerdict,
    /// The head that was reviewed. None if GitHub no longer has that commit.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub commit: Option<Oid>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ReviewVerdict {
    Approved,
    ChangesRequested,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Push {
    pub by: UserId,
    pub head: Oid,
    /// The files that the push altered. None if git can no longer tell, which counts as all files.
    pub paths: Option<BTreeSet<String>>,
}

/// The code that a change would apply.
#[derive(Clone)]
pub struct Code {
    /// The pull request's base branch, or the layer's tracked branch.
    pub branch: String,
    pub source: Source,
    /// The layers of `source`.
    pub catalog: Arc<Catalog>,
    /// The layers at the branch's tip. These differ from `catalog` only for an open pull request.
    pub base: Arc<Catalog>,
    /// CODEOWNERS at the branch's tip.
    pub owners: Arc<CodeOwners>,
    /// The files that an open pull request itself changes, each with a hash of what its head has there.
    pub own_files: Arc<BTreeMap<String, Digest>>,
    /// The change's layers that neither `catalog` nor `base` holds any more, as they last were.
    pub removed_layers: BTreeMap<StateKey, RemovedLayer>,
    /// After an upgrade of Terrace, the layers that today's version finds in the code that the change last saw. None if
    /// there was no such upgrade, or git no longer has that code.
    pub rediscovered: Option<Arc<Catalog>>,
    /// What is wrong with the code or the rules as a whole.
    pub stop: Option<Stop>,
    /// Whether the pull request edits `.terrace.yml`, and the result is valid.
    pub edits_rules: bool,
    /// What an open pull request edits that needs an approval of its own, such as the rules. Empty if it cannot be merged.
    pub edits: Vec<Arc<FileEdit>>,
    /// While the pull request's code is unread because no writer has asked for a plan: the layers that the paths of its
    /// files suggest. They are only shown.
    pub likely_layers: Vec<Arc<Layer>>,
    /// For the change's layers that have the rule `routine` or `import` blocks, as far as git has their applied code.
    pub unseen: BTreeMap<StateKey, UnseenVersions>,
}

/// What no plan shows of a layer, in the code that was last applied and in the change's.
#[derive(Clone)]
pub struct UnseenVersions {
    /// The hash of the inputs that `old` is of.
    pub baseline: Digest,
    pub old: UnseenCode,
    pub new: UnseenCode,
}

impl Code {
    /// Whether `catalog` really holds the change's layers, which it does not during a conflict or under broken rules.
    pub(super) fn is_readable(&self) -> bool {
        self.stop.as_ref().is_none_or(Stop::allows_runs)
    }
}

/// A layer whose code is gone, with the last commit that had it and all the layers of that commit.
#[derive(Clone)]
pub struct RemovedLayer {
    pub source: Source,
    pub catalog: Arc<Catalog>,
    pub layer: Arc<Layer>,
}

/// How far a run has got.
#[derive(Clone, Debug, PartialEq)]
pub enum Progress {
    Queued,
    /// Queued, and this keeps its Kubernetes Job from starting.
    Delayed(String),
    Running,
    /// A plan that is still running, with what a plan without the refresh has found.
    Previewed(Box<PlanSummary>),
    /// An apply that has started, and can change nothing until someone else frees the state.
    AwaitsStateLock(StateLock),
    Ended {
        outcome: Outcome,
        started_at: DateTime<Utc>,
    },
}
