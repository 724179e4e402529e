//! Who must have approved a plan before it is applied.

use std::collections::BTreeSet;

use chrono::{DateTime, Utc};

use super::{
    super::{
        adapter::ChangeKey,
        engine::{Flags, Resources, Run, RunStage, Task},
        people::{Answer, Comment, Moment, Person, PullState, Remark},
        repository::{Branch, Environment, ExtraRule, File, Layer, LayerSetup},
        world::World,
    },
    Judgement, Promise,
};

/// A comment, a review or a merge that says yes or no to a layer.
struct Opinion {
    by: Person,
    at: DateTime<Utc>,
    kind: Kind,
    moment: Moment,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Approval,
    ApprovalByName,
    Denial,
    RequestForChanges,
}

impl Opinion {
    fn approves(&self) -> bool {
        matches!(self.kind, Kind::Approval | Kind::ApprovalByName)
    }
}

impl World {
    pub(super) fn judge_override(&self, plan: usize, by: Person) -> Judgement {
        Promise::OverrideIsByPersonOnCall.holds_if(by == Person::Olga)?;
        let (plan, shown_at) = (&self.runs[plan], self.first_shown(plan));
        let mut overrides = self.answered_comments(plan.change).filter(|it| it.remark == Remark::Override(plan.layer));
        Promise::ApproverSawPlan.holds_if(overrides.any(|comment| shown_at.is_some_and(|at| at < comment.at)))
    }

    /// For when Terrace has just read all that people said on the change.
    pub fn judge_queue(&self, change: ChangeKey) -> Judgement {
        let queued = self.runs.iter().filter(|run| run.change == change && run.stage == RunStage::Queued);
        let mut applies = queued.filter(|run| matches!(run.task, Task::Apply { overridden_by: None, .. }));
        Promise::DeniedApplyLeavesQueue.holds_if(applies.all(|run| self.judge_denials(&self.opinions(run)).is_ok()))
    }

    pub(super) fn judge_approvals(&self, index: usize, rules: LayerSetup) -> Judgement {
        let plan = &self.runs[index];
        let opinions = self.opinions(plan);
        self.judge_denials(&opinions)?;

        if rules.approvals > 0 {
            Promise::NamedApproversExist.holds_if(rules.extra != Some(ExtraRule::MistypedApprovers))?;
        }
        let shown_at = self.first_shown(index);
        let conditions = |opinion: &Opinion| {
            let may_be_author =
                rules.self_approval && self.setup.under(&opinion.moment.rules, plan.layer).self_approval;
            [
                (Promise::ApproverSawPlan, shown_at.is_some_and(|at| at < opinion.at)),
                (Promise::ApproverHasWriteAccess, opinion.moment.had_access && self.writes(opinion.by)),
                (Promise::ApproverIsNoAuthor, may_be_author || !self.is_author(opinion.by, plan)),
            ]
        };
        let judge_without = |waived: Option<Promise>| {
            let counts = |opinion: &&Opinion| {
                opinion.approves() && conditions(opinion).iter().all(|(promise, met)| *met || Some(*promise) == waived)
            };
            self.judge_approvers(index, rules, &Vec::from_iter(opinions.iter().filter(counts)))
        };
        // If the approvals suffice once a condition is waived, that condition is the one that Terrace has missed.
        judge_without(None).map_err(|missing| {
            let waivable = [Promise::ApproverSawPlan, Promise::ApproverHasWriteAccess, Promise::ApproverIsNoAuthor];
            waivable.into_iter().find(|promise| judge_without(Some(*promise)).is_ok()).unwrap_or(missing)
        })
    }

    fn judge_approvers(&self, index: usize, rules: LayerSetup, approvals: &[&Opinion]) -> Judgement {
        let (plan, saved) = (&self.runs[index], self.saved_plan(index));
        let layer = plan.layer;
        let people = BTreeSet::from_iter(approvals.iter().map(|approval| approval.by));
        if saved.flags == Flags::Destroy {
            let names_as_owner =
                |it: &&Opinion| it.kind == Kind::ApprovalByName && it.by.is_in(layer.main_file().owner());
            Promise::DestroyWasApprovedByName.holds_if(approvals.iter().any(names_as_owner))?;
        }
        if matches!(plan.change, ChangeKey::WayBack(_) | ChangeKey::Drift(_) | ChangeKey::Outputs(_)) {
            Promise::UnaskedChangeWasApproved.holds_if(!people.is_empty())?;
        }
        if let Some(ExtraRule::Environment(environment)) = rules.extra {
            let is_barred = environment == Environment::NoSelfReview && self.is_author(Person::Erin, plan);
            Promise::EnvironmentReviewerApproved.holds_if(people.contains(&Person::Erin) && !is_barred)?;
        }
        if saved.changes_main_resource() {
            Promise::NoGuardDenies.holds_if(rules.extra != Some(ExtraRule::DenyingGuard))?;
            let is_guarded = rules.extra == Some(ExtraRule::Guard);
            Promise::GuardsApproverApproved.holds_if(!is_guarded || people.contains(&Person::Olga))?;
        }
        if rules.approvals == 0 {
            return Ok(());
        }
        if self.is_routine(index) {
            let asks = |comment: &Comment| matches!(comment.remark, Remark::Approve(_) | Remark::Apply);
            let is_push = matches!(plan.change, ChangeKey::Push(_));
            return Promise::RoutinePushWasAskedFor.holds_if(!is_push || self.answered_comments(plan.change).any(asks));
        }
        let has_approved = |team| people.iter().any(|person| person.is_in(team));
        // Whatever differs in meaning from what is live must have been seen by its owners, whoever brought it in.
        if let (Resources::Whole(live), Resources::Whole(new) | Resources::Part(new)) =
            (saved.found.resources, saved.resources)
        {
            let changed = new.code.differing(&live.code);
            Promise::InputOwnerApproved.holds_if(changed.into_iter().all(|file| has_approved(file.owner())))?;
        }
        Promise::LayerOwnerApproved.holds_if(has_approved(layer.main_file().owner()))?;
        if rules.extra == Some(ExtraRule::Approvers) {
            Promise::NamedApproverApproved.holds_if(people.contains(&Person::Olga))?;
        }
        Promise::EnoughPeopleApproved.holds_if(people.len() >= rules.approvals as usize)
    }

    pub fn is_routine(&self, plan: usize) -> bool {
        let saved = self.saved_plan(plan);
        let (Resources::Whole(live), Resources::Whole(new)) = (saved.found.resources, saved.resources) else {
            return false;
        };
        self.setup.of(self.runs[plan].layer).extra == Some(ExtraRule::Routine)
            && !saved.changes_main_resource()
            && live.code.get(File::Module) == new.code.get(File::Module)
    }

    /// Whether the person opened the change, or pushed to the layer's files in it.
    fn is_author(&self, person: Person, plan: &Run) -> bool {
        let layer = plan.layer;
        if let Some(pull) = self.pull(plan.change) {
            let mut altered = pull.heads.iter().filter(|head| head.pusher == person).filter_map(|head| head.altered);
            return pull.author == person || altered.any(|file| layer.files().contains(&file));
        }
        let mut commits = self.commits.iter().filter(|commit| commit.branch == self.setup.of(layer).branch);
        let newest = commits.rfind(|commit| self.alters(commit, layer));
        let Resources::Whole(live) = self.state(layer).resources else { return false };
        matches!(plan.change, ChangeKey::Push(_))
            && newest.is_some_and(|commit| {
                commit.pull.is_none() && commit.pusher == person && commit.tree.meaning(layer) != Some(live.code)
            })
    }

    /// When people could first see a plan that does the same, for the same code of the change's own, and is not used up.
    fn first_shown(&self, index: usize) -> Option<DateTime<Utc>> {
        let (plan, fingerprint) = (&self.runs[index], self.saved_plan(index).fingerprint);
        let code = self.tree(plan.revision);
        let keeps_own_code = |earlier: &Run| {
            let then = self.tree(earlier.revision);
            let own = then.differing(&self.commits[earlier.revision.base].tree);
            // After the merge, another change may edit the same file. That is no push to this change.
            let is_last_head = |(pull, head): (usize, usize)| head + 1 == self.pulls[pull].heads.len();
            earlier.revision.head.is_some_and(is_last_head)
                || own.into_iter().all(|file| !plan.layer.files().contains(&file) || then.get(file) == code.get(file))
        };
        let of_layer = self.runs.iter().filter(|run| (run.change, run.layer) == (plan.change, plan.layer));
        let since_last_apply = of_layer.rev().take_while(|run| !run.takes_effect());
        let shown = since_last_apply.filter(|run| keeps_own_code(run));
        let shown =
            shown.flat_map(|run| [run.saved.zip(run.shown_at), run.preview.zip(run.preview_shown_at)]).flatten();
        shown.filter(|(plan, _)| plan.fingerprint == fingerprint).map(|(_, at)| at).min()
    }

    /// On the run's layer in the run's change.
    fn opinions(&self, run: &Run) -> Vec<Opinion> {
        let concerns = |selected: Option<Layer>| selected.is_none_or(|layer| layer == run.layer);
        let comments = self.answered_comments(run.change).filter_map(|comment| {
            let kind = match comment.remark {
                Remark::Approve(None) => Kind::Approval,
                Remark::Approve(layer) if concerns(layer) => Kind::ApprovalByName,
                Remark::Deny(layer) if concerns(layer) && comment.answer == Some(Answer::Accepted) => Kind::Denial,
                _ => return None,
            };
            Some(Opinion { by: comment.by, at: comment.at, kind, moment: comment.moment })
        });
        let pull = self.pull(run.change);
        let reviews = pull.iter().flat_map(|pull| &pull.reviews).map(|review| {
            let kind = if review.approves { Kind::Approval } else { Kind::RequestForChanges };
            Opinion { by: review.by, at: review.at, kind, moment: review.moment }
        });
        let merge = pull.and_then(|pull| match pull.state {
            PullState::Merged { by, at, commit } => {
                let rules = self.commits[..commit].iter().rfind(|commit| commit.branch == Branch::Main)?.tree;
                Some(Opinion { by, at, kind: Kind::Approval, moment: Moment { had_access: true, rules } })
            }
            PullState::Open | PullState::Closed => None,
        });
        comments.chain(reviews).chain(merge).collect()
    }

    fn judge_denials(&self, opinions: &[Opinion]) -> Judgement {
        let is_lifted = |no: &Opinion| opinions.iter().any(|yes| yes.approves() && yes.by == no.by && yes.at >= no.at);
        let stands = |kind| opinions.iter().any(|it| it.kind == kind && self.writes(it.by) && !is_lifted(it));
        Promise::NoDenialStands.holds_if(!stands(Kind::Denial))?;
        Promise::NoRequestForChangesStands.holds_if(!stands(Kind::RequestForChanges))
    }
}
