//! Workers, an engine and a cloud.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use chrono::{DateTime, Utc};

use super::{
    adapter::ChangeKey,
    people::Person,
    repository::{Layer, Revision, Tree},
    world::World,
};
use crate::{
    common::ids::{Digest, RunId},
    layers::{
        ChangeAction,
        powers::{Place, Power, PowerKind},
    },
    run::{Cause, ChangeGroup, Changed, CheckResult, Cost, Counts, Failure, Outcome, PlanChanges, PlanSummary},
};

/// The resource that a layer's main file makes, and the one that all else bears on.
pub const MAIN_RESOURCE: &str = "thing.main";
pub const OTHER_RESOURCE: &str = "thing.other";

/// The `max_monthly_increase` of the layers that have one.
pub const COST_LIMIT: f64 = 100.0;

listed! {
    /// How a run ends. Luck that is not for its kind of run counts as good.
    pub enum Luck {
        Good,
        PlanFails,
        /// The plan gets a preview, if one is wanted, and goes on running.
        PlanIsSlow,
        CheckFails,
        PlanIsCostly,
        PlanHasNoPrice,
        /// A pull request's code has a new power, unless that has had its go-ahead.
        PlanHasNewPower,
        /// Someone has run the engine by hand, which changed nothing but makes the engine refuse the plan.
        ApplyIsRefused,
        ApplyFailsEarly,
        /// The apply fails after it has written the new outputs.
        ApplyFailsLate,
        ApplyIsInterrupted,
    }
}

impl Luck {
    pub fn befalls(self, run: &Run) -> bool {
        let is_for_plans = matches!(
            self,
            Self::PlanFails
                | Self::PlanIsSlow
                | Self::CheckFails
                | Self::PlanIsCostly
                | Self::PlanHasNoPrice
                | Self::PlanHasNewPower
        );
        run.stage == RunStage::Running && is_for_plans == run.applied_plan().is_none()
    }
}

/// A layer passes on what its upstream's own code gives, and nothing from further up. So new outputs travel two layers
/// far, which is all the way along a chain or around a circle, and then come to rest.
#[derive(Clone, Copy, Debug, PartialEq, Hash)]
pub struct Outputs {
    own: Option<u32>,
    passed_on: Option<u32>,
}

/// All that a layer's resources are made from.
#[derive(Clone, Copy, Debug, PartialEq, Hash)]
pub struct Value {
    pub code: Tree,
    pub read: Option<Outputs>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Hash)]
pub enum Resources {
    #[default]
    Absent,
    Whole(Value),
    /// Left by a targeted apply.
    Part(Value),
    /// Left by this run, which ended badly.
    Broken(usize),
}

#[derive(Clone, Copy, Default)]
pub struct State {
    serial: u32,
    pub resources: Resources,
    pub outputs: Option<Outputs>,
    /// The change whose apply last changed the outputs.
    pub outputs_written_by: Option<ChangeKey>,
    pub has_drifted: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Hash)]
pub enum Flags {
    Full,
    Destroy,
    Targeted,
}

#[derive(Clone, Copy)]
pub enum Task {
    Plan(Flags),
    Apply { plan: usize, overridden_by: Option<Person> },
}

#[derive(Clone, PartialEq)]
#[expect(clippy::large_enum_variant, reason = "there is one for each run")]
pub enum RunStage {
    Queued,
    Running,
    Ended(Outcome),
}

/// Runs are known by their place in the world's list.
pub struct Run {
    pub id: RunId,
    pub change: ChangeKey,
    pub layer: Layer,
    pub revision: Revision,
    pub task: Task,
    pub queued_at: DateTime<Utc>,
    pub stage: RunStage,
    pub stop_wanted: bool,
    pub has_go_ahead: bool,
    /// Set if the decision that queued the run also took this person's word as the go-ahead.
    pub go_ahead_by: Option<Person>,
    pub saved: Option<SavedPlan>,
    /// When a summary first showed its plan.
    pub shown_at: Option<DateTime<Utc>>,
    pub wants_preview: bool,
    pub preview: Option<SavedPlan>,
    pub preview_shown_at: Option<DateTime<Utc>>,
}

#[derive(Clone, Copy)]
pub struct SavedPlan {
    pub flags: Flags,
    pub found: State,
    pub resources: Resources,
    pub outputs: Option<Outputs>,
    pub fingerprint: u64,
    pub monthly_increase: Option<f64>,
    pub fails_check: bool,
}

impl SavedPlan {
    pub fn changes_outputs(&self) -> bool {
        self.outputs != self.found.outputs
    }

    pub fn has_changes(&self) -> bool {
        self.resources != self.found.resources || self.found.has_drifted || self.changes_outputs()
    }

    pub fn changes_main_resource(&self) -> bool {
        let is_whole = |resources| matches!(resources, Resources::Whole(_));
        let own = |outputs: Option<Outputs>| outputs.map(|outputs| outputs.own);
        !is_whole(self.found.resources) || !is_whole(self.resources) || own(self.outputs) != own(self.found.outputs)
    }

    fn changes(&self) -> PlanChanges {
        let address = if self.changes_main_resource() { MAIN_RESOURCE } else { OTHER_RESOURCE };
        let members = vec![Changed { address: address.into(), moved_from: None, object: None }];
        let group = ChangeGroup { actions: [ChangeAction::Update].into(), attributes: Default::default(), members };
        PlanChanges { groups: Vec::from_iter(self.has_changes().then_some(group)), ..PlanChanges::default() }
    }

    pub fn summary(&self) -> PlanSummary {
        let cost = match self.monthly_increase {
            Some(difference) => Cost::Monthly { difference, currency: "USD".into() },
            None => Cost::Unknown { why: String::new() },
        };
        let (change, outputs) = (self.has_changes().into(), self.changes_outputs().into());
        PlanSummary {
            fingerprint: format!("{:016x}", self.fingerprint).into(),
            counts: Counts { change, outputs, ..Counts::default() },
            losses: Vec::new(),
            cautions: Vec::new(),
            changes: Some(self.changes()),
            holds_expiring_token: false,
            engine: String::new(),
            checks: Vec::from_iter(self.fails_check.then(|| CheckResult {
                name: "lint".into(),
                blocking: true,
                findings: Vec::new(),
                error: Some(String::new()),
            })),
            cost: Some(cost),
        }
    }
}

fn new_power() -> Power {
    let (id, place) = (Digest::new("power"), Place { file: String::new(), line: 1 });
    Power { id, kind: PowerKind::Program, what: String::new(), place, called_at: None, files: Default::default() }
}

impl Run {
    /// None if this run is no apply.
    pub fn applied_plan(&self) -> Option<usize> {
        match self.task {
            Task::Apply { plan, .. } => Some(plan),
            Task::Plan(_) => None,
        }
    }

    pub fn has_ended(&self) -> bool {
        matches!(self.stage, RunStage::Ended(_))
    }

    /// Whether it is an apply that has changed the state, or still may.
    pub fn takes_effect(&self) -> bool {
        self.applied_plan().is_some() && !matches!(self.stage, RunStage::Ended(Outcome::Stale | Outcome::Withdrawn))
    }
}

impl World {
    pub fn state(&self, layer: Layer) -> &State {
        &self.states[layer.original() as usize]
    }

    /// What a plan of the layer would now read from its upstream.
    pub fn readable_outputs(&self, layer: Layer) -> Option<Outputs> {
        self.state(self.setup.upstream(layer).filter(|_| !self.setup.of(layer).ignores_outputs)?).outputs
    }

    /// Whether the layer's resources were made from other outputs than its upstream now has.
    pub fn is_stale(&self, layer: Layer) -> bool {
        matches!(self.state(layer).resources, Resources::Whole(value) if value.read != self.readable_outputs(layer))
    }

    pub fn saved_plan(&self, plan: usize) -> &SavedPlan {
        self.runs[plan].saved.as_ref().unwrap()
    }

    /// Whether the plan brings other code than is live.
    pub fn has_new_code(&self, plan: usize) -> bool {
        let plan = self.saved_plan(plan);
        matches!((plan.found.resources, plan.resources), (Resources::Whole(old), Resources::Whole(new)) if old.code != new.code)
    }

    fn evaluate(&self, layer: Layer, tree: &Tree) -> Option<(Value, Outputs)> {
        let (code, read) = (tree.meaning(layer)?, self.readable_outputs(layer));
        let outputs = Outputs { own: code.get(layer.main_file()), passed_on: read.and_then(|read| read.own) };
        Some((Value { code, read }, outputs))
    }

    /// Three rounds bring a circle to rest.
    pub fn deploy_by_hand(&mut self) {
        for layer in Layer::ORIGINALS.repeat(3) {
            let (value, outputs) = self.evaluate(layer, &self.commits[0].tree).unwrap();
            self.states[layer as usize] =
                State { resources: Resources::Whole(value), outputs: Some(outputs), ..State::default() };
        }
    }

    pub fn tamper(&mut self, layer: Layer) {
        tell!(self, "someone changes the resources of {} by hand", layer.name());
        let state = &mut self.states[layer as usize];
        state.has_drifted = state.resources != Resources::Absent;
    }

    pub fn unended_runs(&self) -> Vec<usize> {
        (0..self.runs.len()).filter(|run| !self.runs[*run].has_ended()).collect()
    }

    pub fn advance(&mut self, index: usize, luck: Luck) {
        let run = &self.runs[index];
        let (layer, change, task) = (run.layer.name(), run.change, run.task);
        let stage = match task {
            _ if run.stage == RunStage::Queued => RunStage::Running,
            Task::Plan(flags) if luck == Luck::PlanIsSlow && run.wants_preview && run.preview.is_none() => {
                tell!(self, "  the plan of {layer} in {change} gets a preview");
                let without_refresh = State { has_drifted: false, ..*self.state(self.runs[index].layer) };
                self.runs[index].preview = Some(self.work_out(index, flags, without_refresh, luck));
                RunStage::Running
            }
            Task::Plan(flags) => RunStage::Ended(self.plan(index, flags, luck)),
            Task::Apply { plan, .. } => RunStage::Ended(self.apply(index, plan, luck)),
        };
        let news = match &stage {
            RunStage::Queued | RunStage::Running => "starts",
            RunStage::Ended(Outcome::Planned(summary)) if summary.counts.is_empty() => "has nothing to do",
            RunStage::Ended(Outcome::Planned(summary)) if summary.counts.outputs > 0 => "has changes, also to outputs",
            RunStage::Ended(Outcome::Planned(_)) => "has changes",
            RunStage::Ended(Outcome::Held { .. }) => "is held for a go-ahead",
            RunStage::Ended(Outcome::Applied { .. }) => "succeeds",
            RunStage::Ended(Outcome::Stale) => "is refused by the engine",
            RunStage::Ended(Outcome::Cancelled) => "is cancelled",
            RunStage::Ended(Outcome::Interrupted { .. }) => "is interrupted",
            RunStage::Ended(_) => "fails",
        };
        match task {
            Task::Plan(_) if stage == RunStage::Running => {}
            Task::Plan(_) => tell!(self, "  the plan of {layer} in {change} {news}"),
            Task::Apply { .. } => tell!(self, "  the apply of {layer} in {change} {news}"),
        }
        self.runs[index].stage = stage;
        self.terrace.wake(change);
    }

    fn plan(&mut self, index: usize, flags: Flags, luck: Luck) -> Outcome {
        let run = &self.runs[index];
        if run.stop_wanted {
            return Outcome::Cancelled;
        } else if luck == Luck::PlanFails {
            return Outcome::Failed(Failure::new(Cause::Engine, ""));
        } else if luck == Luck::PlanHasNewPower && run.revision.head.is_some() && !run.has_go_ahead {
            return Outcome::Held { powers: vec![new_power()] };
        }
        let saved = self.work_out(index, flags, *self.state(run.layer), luck);
        self.runs[index].saved = Some(saved);
        Outcome::of_plan(saved.summary())
    }

    fn work_out(&self, index: usize, flags: Flags, found: State, luck: Luck) -> SavedPlan {
        let run = &self.runs[index];
        let wanted = self.evaluate(run.layer, &self.tree(run.revision)).filter(|_| flags != Flags::Destroy);
        let resources = match wanted.map(|(value, _)| value) {
            None => Resources::Absent,
            Some(value) if flags == Flags::Full || found.resources == Resources::Whole(value) => {
                Resources::Whole(value)
            }
            Some(value) => Resources::Part(value),
        };
        let effect = (run.layer, flags, found.resources, found.outputs, found.has_drifted, resources);
        SavedPlan {
            flags,
            found,
            resources,
            outputs: wanted.map(|(_, outputs)| outputs),
            fingerprint: BuildHasherDefault::<DefaultHasher>::default().hash_one(effect),
            monthly_increase: match luck {
                Luck::PlanIsCostly => Some(2.0 * COST_LIMIT),
                Luck::PlanHasNoPrice => None,
                _ => Some(0.0),
            },
            fails_check: luck == Luck::CheckFails,
        }
    }

    fn apply(&mut self, index: usize, plan: usize, luck: Luck) -> Outcome {
        let (run, plan) = (&self.runs[index], *self.saved_plan(plan));
        let state = &mut self.states[run.layer.original() as usize];
        state.serial += u32::from(luck == Luck::ApplyIsRefused);
        if state.serial != plan.found.serial {
            return Outcome::Stale;
        }
        let outcome = match luck {
            _ if run.stop_wanted => Outcome::Cancelled,
            Luck::ApplyFailsEarly | Luck::ApplyFailsLate => Outcome::Failed(Failure::new(Cause::Engine, "")),
            Luck::ApplyIsInterrupted => Outcome::Interrupted { cause: None },
            _ => Outcome::Applied { warnings: Vec::new() },
        };
        state.serial += 1;
        state.has_drifted = false;
        state.resources = match outcome {
            Outcome::Applied { .. } => plan.resources,
            _ => Resources::Broken(index),
        };
        if plan.changes_outputs() && luck != Luck::ApplyFailsEarly {
            (state.outputs, state.outputs_written_by) = (plan.outputs, Some(run.change));
        }
        self.count_apply(index);
        outcome
    }
}
