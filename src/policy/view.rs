//! The read-only picture that each step of a decision (each pass) is given, with the questions that many passes ask.
//!
//! A decision is about one change: a pull request, or an issue that Terrace opens for something like drift. A pass sees
//! what the passes before it have decided. In this file, `state` always means the key of a layer's Terraform state, and
//! a lock is Terrace's own hold on a layer for the pull request that has begun to apply it.

use chrono::{DateTime, Utc};

use super::{
    Change, ChangeKey, Facts, LayerRecord, Ledger, Lock, PublicationKey, PullState, RequestKind, Stage, Stop,
    UnseenVersions,
    facts::Inquiry,
    scope::{ResolvedLayer, Scope},
    state::{ChangeLayer, Phase, Request},
    tracked_branch,
};
use crate::{
    common::ids::{IssueNumber, LayerName, StateKey},
    layers::{Layer, Mode},
    run::PlanOptions,
};

#[derive(Clone, Copy)]
pub(super) struct View<'a> {
    /// What was read from GitHub, git and the database for this decision.
    pub facts: &'a Facts,
    /// The kind of the change and, for a pull request, whether it is open, merged or closed.
    pub stage: Stage,
    /// Answers questions such as who has write access, and notes those that GitHub has yet to be asked.
    pub github: &'a Inquiry<'a>,
    /// The code of the change's layers, and whatever stops the whole change.
    pub scope: &'a Scope,
    /// What is remembered about this change.
    pub change: &'a Change,
    /// The records of the repository's layers, which all its changes share.
    pub ledger: &'a Ledger,
}

/// One layer of the change: its progress in this change, its code, and its shared record.
#[derive(Clone, Copy)]
pub(super) struct LayerView<'a> {
    pub name: &'a LayerName,
    /// How far the change has got with the layer.
    pub progress: &'a ChangeLayer,
    /// The layer's code and rules.
    pub code: &'a ResolvedLayer,
    /// What all changes share about the layer. None for a new layer that has never been locked.
    pub record: Option<&'a LayerRecord>,
}

impl<'a> View<'a> {
    /// None if the change has no such layer, or if the layer's code cannot be found.
    pub fn layer(self, name: &str) -> Option<LayerView<'a>> {
        let (name, code) = self.scope.get(name)?;
        let progress = self.change.layer(name)?;
        Some(LayerView { name, progress, code, record: self.ledger.get(progress.state()) })
    }

    /// The layers whose code can be found, by name.
    pub fn layers(self) -> impl Iterator<Item = LayerView<'a>> {
        self.change.layers().filter_map(move |(name, _)| self.layer(name))
    }

    /// The names of all the change's layers, with removed layers last.
    pub fn names_in_apply_order(self) -> Vec<LayerName> {
        let catalog = &self.facts.code.catalog;
        let present = catalog.layers().iter().map(|layer| &layer.name).filter(|name| self.change.layer(name).is_some());
        let removed = self.change.layers().map(|(name, _)| name).filter(|name| catalog.get(name).is_none());
        present.chain(removed).cloned().collect()
    }

    /// Whether the change's code is on the branch that layers deploy from, as opposed to an unmerged pull request's.
    pub fn is_on_branch(self) -> bool {
        !matches!(self.stage, Stage::Open | Stage::Closed)
    }

    /// Whether the layer deploys from the change's branch.
    pub fn is_tracked_here(self, layer: &Layer) -> bool {
        tracked_branch(layer, &self.ledger.repo.default_branch) == self.facts.code.branch
    }

    /// Whether no layer deploys from the change's base branch. Terrace then only answers commands.
    pub fn is_on_untracked_branch(self) -> bool {
        let (repo, branch) = (&self.ledger.repo, &self.facts.code.branch);
        *branch != repo.default_branch && !repo.tips.contains_key(branch)
    }

    /// Whether this change is the one to plan and apply the layer with that state.
    pub fn is_responsible_for(self, state: &StateKey) -> bool {
        match self.stage {
            Stage::Open => true,
            Stage::Closed => false,
            _ => self.ledger.get(state).is_some_and(|record| record.responsible_change() == Some(self.facts.key)),
        }
    }

    /// False while something stops the whole change.
    pub fn may_run(self) -> bool {
        self.scope.stop().is_none_or(Stop::allows_runs)
    }

    /// The record's lock, if this change holds it.
    pub fn own_lock(self, record: &LayerRecord) -> Option<Lock> {
        record.lock().filter(|lock| ChangeKey::Pull(lock.holder) == self.facts.key)
    }

    pub fn holds_a_lock(self) -> bool {
        self.change.states().filter_map(|state| self.ledger.get(state)).any(|record| self.own_lock(record).is_some())
    }

    /// The pull request that has locked this state, unless that is this change.
    pub fn other_lock_holder(self, state: &StateKey) -> Option<IssueNumber> {
        let holder = self.ledger.get(state)?.lock()?.holder;
        (ChangeKey::Pull(holder) != self.facts.key).then_some(holder)
    }

    /// Whether the summary comment showed the plan or head commit that `key` names before `time`. A tie does not count,
    /// because GitHub's timestamps are whole seconds.
    pub fn was_published_before(self, key: &PublicationKey, time: DateTime<Utc>) -> bool {
        self.facts.published_at.get(key).is_some_and(|published_at| *published_at < time)
    }

    /// None if the layer has no baseline, or has been given another since the facts were read.
    pub fn unseen_code(self, layer: LayerView) -> Option<&'a UnseenVersions> {
        let baseline = layer.record?.baseline()?.digest();
        self.facts.code.unseen.get(layer.state()).filter(|versions| versions.baseline == *baseline)
    }

    /// The request to apply that merged or directly pushed code makes by itself. None for any other kind of change.
    pub fn request_from_merge(self) -> Option<Request> {
        match (self.stage, self.facts.pull.as_ref().map(|pull| &pull.state)) {
            (_, Some(PullState::Merged { by, .. })) => Some(Request::new(RequestKind::Merge, by.clone())),
            (Stage::Push, _) => Some(Request::new(RequestKind::Merge, None)),
            _ => None,
        }
    }
}

impl<'a> LayerView<'a> {
    pub fn state(self) -> &'a StateKey {
        self.progress.state()
    }

    pub fn phase(self) -> &'a Phase {
        self.progress.phase()
    }

    /// The options of the layer's next plan: the flags of `terrace plan`, and otherwise the layer's `mode` rule.
    pub fn plan_options(self) -> PlanOptions {
        PlanOptions { mode: self.mode(), ..self.progress.flags().clone() }
    }

    fn mode(self) -> Mode {
        match self.progress.flags().mode {
            Mode::Normal => self.code.layer.settings.mode,
            mode => mode,
        }
    }

    /// Whether the layer's plan is a destroy plan, or would have to be one because its code is removed.
    pub fn destroys(self) -> bool {
        self.code.removed || self.mode() == Mode::Destroy
    }

    /// Whether the flags of `terrace plan` keep the layer's plan from showing that all of its code is applied.
    pub fn needs_full_plan(self) -> bool {
        // An empty destroy plan does not show that the code is applied.
        let empty_destroy =
            self.progress.flags().mode == Mode::Destroy && !self.code.removed && self.progress.has_nothing_to_do();
        empty_destroy || self.code.is_partial(&self.plan_options())
    }
}
