//! What must hold when Terrace queues a run.

use chrono::Timelike;

use super::{
    super::{
        adapter::{ChangeKey, pull_of_key},
        engine::{COST_LIMIT, Flags, Resources, Run, Task},
        people::{Answer, Comment, Person, PullState, Remark, Row, Summary},
        repository::{Branch, Environment, ExtraRule, File, Layer, SHORT_PLAN_AGE},
        world::World,
    },
    Judgement, Promise,
};
use crate::layers::{Requirement, Trigger};

impl World {
    /// `run` is not among the world's runs yet. `summary` comes from the decision that queues it.
    pub fn judge_new_run(&self, run: &Run, summary: &Summary) -> Judgement {
        Promise::UntrustedCodeDoesNotRun.holds_if(self.is_trusted(run))?;
        Promise::GoAheadIsBySecondPerson.holds_if(run.go_ahead_by.is_none_or(|by| self.may_give_go_ahead(by, run)))?;
        let Task::Apply { plan, overridden_by } = run.task else {
            self.judge_direct_push(run)?;
            return Promise::NoNeedlessPlan.holds_if(self.has_cause(run));
        };
        self.judge_pull_request(run)?;
        self.judge_plan(run, plan)?;
        self.judge_other_applies(run, plan, summary)?;
        self.judge_rules(run, plan)?;
        match overridden_by {
            Some(person) => self.judge_override(plan, person),
            None => {
                Promise::FrozenLayerIsNotApplied.holds_if(!self.frozen.contains(&run.layer))?;
                Promise::ChecksHavePassed.holds_if(!self.saved_plan(plan).fails_check)?;
                Promise::ApplyWaitsForMerge.holds_if(
                    self.setup.of(run.layer).apply == Trigger::Approval || self.open_pull(run.change).is_none(),
                )?;
                let has_window = self.setup.of(run.layer).extra == Some(ExtraRule::Window);
                Promise::ApplyStartsInWindow.holds_if(!has_window || self.now.hour().is_multiple_of(2))?;
                self.judge_request(run)?;
                self.judge_approvals(plan, self.rules_of(run.layer))?;
                self.judge_rules_when_asked(run, plan)
            }
        }
    }

    fn judge_direct_push(&self, plan: &Run) -> Judgement {
        let is_unreported =
            self.commits[plan.revision.base].pull.is_some_and(|pull| self.pulls[pull].is_merge_unreported);
        Promise::MergeIsNoDirectPush.holds_if(!(matches!(plan.change, ChangeKey::Push(_)) && is_unreported))
    }

    fn is_trusted(&self, run: &Run) -> bool {
        // A removed layer is destroyed with the code that was last applied, which may be another pull request's.
        let own_head = run.revision.head.filter(|(pull, _)| Some(*pull) == pull_of_key(run.change));
        let (Some(pull), Some((_, planned_head))) = (self.pull(run.change), own_head) else { return true };
        let head = match run.task {
            Task::Plan(_) => &pull.heads[planned_head],
            Task::Apply { .. } if pull.is_open() => pull.head(),
            Task::Apply { .. } => return true,
        };
        let vouches = |comment: &Comment| {
            let asks_for_plan = matches!(comment.remark, Remark::PlanAll | Remark::Plan(..));
            asks_for_plan && comment.moment.had_access && comment.at > head.pushed_at
        };
        (!pull.from_fork && self.writes(pull.author)) || self.answered_comments(run.change).any(vouches)
    }

    fn may_give_go_ahead(&self, person: Person, run: &Run) -> bool {
        let is_author = self.pull(run.change).is_some_and(|pull| pull.author == person);
        let moments = self.answered_comments(run.change).map(|comment| (comment.by, &comment.moment));
        let reviews = self.pull(run.change).into_iter().flat_map(|pull| &pull.reviews).map(|it| (it.by, &it.moment));
        let mut words = moments.chain(reviews).filter(|(by, _)| *by == person);
        let spoke_under_self_approval =
            words.any(|(_, moment)| self.setup.under(&moment.rules, run.layer).self_approval);
        self.writes(person) && (!is_author || spoke_under_self_approval)
    }

    /// Whether anything has happened that brings the layer into the change.
    fn has_cause(&self, plan: &Run) -> bool {
        let layer = plan.layer.original();
        let same_state = || Layer::ALL.iter().copied().filter(|other| other.original() == layer);
        let is_named = |comment: &Comment| matches!(comment.remark, Remark::Plan(named, _) if named == layer);
        let changed_its_upstream = |run: &Run| {
            let is_upstream = Some(run.layer) == self.setup.upstream(layer);
            is_upstream && run.applied_plan().is_some_and(|plan| self.saved_plan(plan).changes_outputs())
        };
        if self.answered_comments(plan.change).any(is_named) {
            return true;
        }
        match self.pull(plan.change) {
            Some(pull) => {
                let is_input = |file: &File| same_state().any(|layer| layer.files().contains(file));
                pull.heads.iter().any(|head| head.edits.keys().any(is_input))
                    || self.runs.iter().any(|run| run.change == plan.change && changed_its_upstream(run))
            }
            None => {
                (matches!(plan.change, ChangeKey::Drift(_)) && self.setup.of(layer).drift)
                    || self.commits.iter().any(|commit| same_state().any(|layer| self.alters(commit, layer)))
                    || self
                        .runs
                        .iter()
                        .any(|run| changed_its_upstream(run) || (run.layer == layer && run.takes_effect()))
            }
        }
    }

    fn judge_pull_request(&self, apply: &Run) -> Judgement {
        let Some(pull) = self.pull(apply.change) else { return Ok(()) };
        Promise::ClosedPullIsNotApplied.holds_if(pull.state != PullState::Closed)?;
        Promise::DraftIsNotApplied.holds_if(!pull.draft)?;
        Promise::FlawedHeadIsNotApplied.holds_if(pull.head().flaw.is_none())
    }

    fn judge_plan(&self, apply: &Run, index: usize) -> Judgement {
        let (layer, plan, saved) = (apply.layer, &self.runs[index], self.saved_plan(index));
        Promise::PlanIsOfThisChangeAndLayer
            .holds_if(plan.change == apply.change && plan.layer.original() == layer.original())?;
        Promise::PlanIsAppliedOnce.holds_if(self.runs.iter().all(|run| run.applied_plan() != Some(index)))?;
        Promise::PlanHasChanges.holds_if(saved.has_changes())?;
        Promise::PlanFitsState.holds_if(saved.found.resources == self.state(layer).resources)?;

        let tip = self.tracked_tip(layer);
        let code = self.open_pull(apply.change).map_or(tip, |pull| tip.with(&pull.head().edits));
        // A layer that is gone from its branch is destroyed with the settings that it last had. Today's may have lost
        // its var files or its backend config together with its code.
        let is_gone = !tip.has(layer) && !code.has(layer);
        let settings = self.commits[plan.revision.rules].tree.get(File::Settings);
        Promise::PlanFitsSettings.holds_if(is_gone || settings == self.tip(Branch::Main).get(File::Settings))?;
        Promise::SharedStateIsNotApplied.holds_if(!code.shares_state(layer))?;
        let (Resources::Whole(value) | Resources::Part(value)) = saved.resources else {
            let undoes_new_layer = matches!(apply.change, ChangeKey::WayBack(_)) && !code.has(layer);
            return Promise::DestroyWasAskedFor.holds_if(undoes_new_layer || self.asks_to_destroy(apply.change, layer));
        };
        Promise::PlanFitsCode.holds_if(self.tree(plan.revision).inputs(layer) == code.inputs(layer))?;
        Promise::PlanFitsOutputs.holds_if(value.read == self.readable_outputs(layer))
    }

    fn asks_to_destroy(&self, change: ChangeKey, layer: Layer) -> bool {
        self.answered_comments(change).any(|comment| comment.remark == Remark::Plan(layer, Flags::Destroy))
    }

    fn judge_other_applies(&self, apply: &Run, plan: usize, summary: &Summary) -> Judgement {
        let layer = apply.layer;
        let is_live = |run: &Run| run.layer == layer && run.takes_effect() && !run.has_ended();
        Promise::OneApplyOfStateAtATime.holds_if(!self.runs.iter().any(is_live))?;

        let is_held_by_another = |layer: Layer| {
            let mut applies = self.unmerged_applies.iter().map(|run| &self.runs[*run]);
            applies.any(|run| run.layer == layer && run.change != apply.change && run.takes_effect())
        };
        Promise::UnmergedApplyIsNotUndone.holds_if(!is_held_by_another(layer))?;

        let has_work = |row: &&Row| {
            let has_changes = row.plan.is_some_and(|plan| self.saved_plan(plan).has_changes());
            has_changes && !row.status.is_done() && !self.setup.is_plan_only(row.layer)
        };
        let mut with_work = summary.rows.iter().filter(has_work).map(|row| row.layer);
        let is_first = !self.runs.iter().any(|run| run.change == apply.change && run.applied_plan().is_some());
        if is_first && self.open_pull(apply.change).is_some() {
            Promise::AllLocksOrNone.holds_if(!with_work.clone().any(is_held_by_another))?;
        }

        // What is destroyed goes last.
        let predecessor = self.setup.predecessor(layer).filter(|first| !self.asks_to_destroy(apply.change, *first));
        let jumps_ahead = with_work.any(|other| Some(other) == predecessor);
        Promise::LayersApplyInOrder.holds_if(!jumps_ahead || self.saved_plan(plan).flags == Flags::Destroy)
    }

    /// The rules that not even an override sets aside.
    fn judge_rules(&self, apply: &Run, plan: usize) -> Judgement {
        let rules = self.setup.of(apply.layer);
        Promise::PlanOnlyLayerIsNotApplied.holds_if(rules.apply != Trigger::Never)?;
        match rules.extra {
            Some(ExtraRule::Require(requirement)) => self.judge_requirement(apply.change, requirement),
            Some(ExtraRule::Environment(Environment::Missing)) => {
                Promise::EnvironmentExists.holds_if(self.environments_are_mended)
            }
            Some(ExtraRule::Environment(Environment::Forbidden)) => {
                Promise::EnvironmentWasRead.holds_if(self.environments_are_mended)
            }
            Some(ExtraRule::CostLimit) => {
                let increase = self.saved_plan(plan).monthly_increase.ok_or(Promise::CostIsKnown)?;
                Promise::CostIsWithinLimit.holds_if(increase <= COST_LIMIT)
            }
            Some(ExtraRule::ShortPlanAge) => {
                // A plan is renewed once for each request, however long the renewal then takes.
                let is_renewal =
                    self.runs[..plan].iter().any(|run| (run.change, run.layer) == (apply.change, apply.layer));
                Promise::OldPlanIsRenewed.holds_if(is_renewal || self.now <= self.runs[plan].queued_at + SHORT_PLAN_AGE)
            }
            _ => Ok(()),
        }
    }

    fn judge_requirement(&self, change: ChangeKey, requirement: Requirement) -> Judgement {
        let is_met = pull_of_key(change).is_none_or(|pull| self.pulls[pull].meets_requirements);
        Promise::RequirementIsMet(requirement).holds_if(is_met)
    }

    fn judge_request(&self, apply: &Run) -> Judgement {
        let state = self.pull(apply.change).map(|pull| pull.state);
        if state != Some(PullState::Open) && self.setup.of(apply.layer).apply != Trigger::Manual {
            return Ok(());
        }
        let asks = |comment: &Comment| {
            let is_early = matches!(state, Some(PullState::Merged { at, .. }) if comment.at < at);
            matches!(comment.remark, Remark::Approve(_) | Remark::Apply) && !is_early
        };
        let cancels = |comment: &Comment| comment.remark == Remark::Cancel && comment.answer == Some(Answer::Accepted);
        Promise::ApplyWasAskedFor.holds_if(self.answered_comments(apply.change).any(asks))?;
        let mut since_cancel = self.answered_comments(apply.change).rev().take_while(|comment| !cancels(comment));
        Promise::CancelEndsRequest.holds_if(since_cancel.any(asks))
    }
}
