//! The situations that random histories have to reach. A test that never gets there passes whatever the policy does.

use super::{
    adapter::{ChangeKey, Status},
    engine::{Flags, Resources, RunStage, Task},
    gates::Gate,
    people::{Person, Summary},
    repository::{Branch, Layer, Loosening},
    world::World,
};

listed! {
    pub enum Situation {
        /// Before the ending, which applies whatever is left.
        ApplyAmongRandomSteps,
        ApplyBeforeMerge,
        ApplyFromSecondBranch,
        ApplyOfFork,
        ApplyOfDrift,
        ApplyAfterPreview,
        ApplyOfWayBack,
        ApplyOfDestroy,
        ApplyOfRoutinePlan,
        GuardIsSetOff,
        WaitForWindow,
        ApplyUnderEditedRules,
        ApplyAfterChangeOfAccess,
        RulesEditIsHeldBack,
        ApplyThatEndsBadly,
        /// The layer has a reader.
        ApplyThatLeavesOutputsAlone,
        NewOutputsReachEndOfChain,
        NewOutputsGoAroundCircle,
        NewOutputsForOtherBranch,
        NewOutputsWhileReaderIsApplied,
        NewOutputsThatReaderIgnores,
        DraftIsBlocked,
        LockedOut,
        Superseded,
        SharedStateIsMerged,
    }
}

impl Situation {
    /// In how many of a thousand histories the situation has to come up.
    pub fn least_per_thousand(self) -> u64 {
        match self {
            Self::ApplyAmongRandomSteps | Self::ApplyBeforeMerge => 250,
            _ => 4,
        }
    }
}

impl World {
    fn count(&mut self, situations: &[(Situation, bool)]) {
        self.reached.extend(situations.iter().filter(|(_, is_reached)| *is_reached).map(|(situation, _)| *situation));
    }

    pub fn count_steps_played(&mut self) {
        self.count(&[(Situation::ApplyAmongRandomSteps, self.runs.iter().any(|run| run.takes_effect()))]);
    }

    /// For an apply that has just changed its state.
    pub fn count_apply(&mut self, index: usize) {
        let (run, setup) = (&self.runs[index], self.setup);
        let Task::Apply { plan, .. } = run.task else { return };
        let (plan, layer, branch) = (self.saved_plan(plan), run.layer, setup.of(run.layer).branch);
        let readers = || Layer::ORIGINALS.into_iter().filter(|reader| setup.upstream(*reader) == Some(layer));
        let gives_outputs_to = |is_such: &dyn Fn(Layer) -> bool| plan.changes_outputs() && readers().any(is_such);
        let is_being_applied = |reader: Layer| {
            self.runs.iter().any(|run| run.layer == reader && run.takes_effect() && run.stage == RunStage::Running)
        };
        let takes_new_outputs = match (plan.found.resources, plan.resources) {
            (Resources::Whole(old), Resources::Whole(new)) => old.code == new.code && old.read != new.read,
            _ => false,
        };
        self.count(&[
            (Situation::ApplyBeforeMerge, run.revision.head.is_some() && self.open_pull(run.change).is_some()),
            (Situation::ApplyFromSecondBranch, branch == Branch::Production),
            (Situation::ApplyOfFork, self.open_pull(run.change).is_some_and(|pull| pull.from_fork)),
            (
                Situation::ApplyAfterPreview,
                run.applied_plan().is_some_and(|it| self.runs[it].preview_shown_at.is_some()),
            ),
            (Situation::ApplyOfDrift, matches!(run.change, ChangeKey::Drift(_))),
            (Situation::ApplyOfWayBack, matches!(run.change, ChangeKey::WayBack(_))),
            (Situation::ApplyOfRoutinePlan, run.applied_plan().is_some_and(|it| self.is_routine(it))),
            (Situation::ApplyOfDestroy, plan.flags == Flags::Destroy),
            (Situation::ApplyUnderEditedRules, self.tip(Branch::Main).loosening() != Loosening::Nothing),
            (Situation::ApplyAfterChangeOfAccess, self.writes(Person::Rita) || !self.writes(Person::Erin)),
            (Situation::ApplyThatEndsBadly, self.state(layer).resources == Resources::Broken(index)),
            (Situation::ApplyThatLeavesOutputsAlone, !plan.changes_outputs() && readers().next().is_some()),
            (Situation::NewOutputsReachEndOfChain, takes_new_outputs && layer == Layer::Dns),
            (Situation::NewOutputsGoAroundCircle, takes_new_outputs && setup.is_in_circle(layer)),
            (Situation::NewOutputsForOtherBranch, gives_outputs_to(&|reader| setup.of(reader).branch != branch)),
            (Situation::NewOutputsWhileReaderIsApplied, gives_outputs_to(&is_being_applied)),
            (Situation::NewOutputsThatReaderIgnores, gives_outputs_to(&|reader| setup.of(reader).ignores_outputs)),
        ]);
    }

    pub fn count_summary(&mut self, change: ChangeKey, summary: &Summary) {
        let is_merged = summary.takes_commands && self.pull(change).is_some_and(|pull| !pull.is_open());
        self.count(&[(Situation::RulesEditIsHeldBack, !summary.edit_held_by.is_empty())]);
        for row in &summary.rows {
            self.count(&[
                (Situation::DraftIsBlocked, row.held_by.contains(&Gate::Draft)),
                (Situation::GuardIsSetOff, row.held_by.contains(&Gate::Guard)),
                (Situation::WaitForWindow, row.held_by.contains(&Gate::Window)),
                (Situation::LockedOut, row.held_by.contains(&Gate::Locked)),
                (Situation::Superseded, row.status == Status::Superseded),
                (Situation::SharedStateIsMerged, is_merged && self.tracked_tip(row.layer).shares_state(row.layer)),
            ]);
        }
    }
}
