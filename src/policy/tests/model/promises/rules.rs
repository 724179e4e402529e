//! What must hold when the rules change.

use super::{
    super::{
        adapter::ChangeKey,
        engine::Run,
        people::{Person, Remark, Summary},
        repository::{Branch, Commit, File, Layer, Tree},
        world::World,
    },
    Judgement, Promise,
};

impl World {
    /// For a summary that Terrace has brought up to date.
    pub(super) fn judge_rules_edit(&self, change: ChangeKey, summary: &Summary) -> Judgement {
        let Some(pull) = self.open_pull(change).filter(|pull| summary.is_green && pull.base == Branch::Main) else {
            return Ok(());
        };
        let (old, new) = (self.tip(Branch::Main), self.tip(Branch::Main).with(&pull.head().edits));
        if !new.differing(&old).iter().any(|file| file.is_rule()) {
            return Ok(());
        }
        let rules_in = |head: usize| Vec::from_iter(pull.heads[head].edits.iter().filter(|(file, _)| file.is_rule()));
        let first_head = (0..pull.heads.len()).find(|head| rules_in(*head) == rules_in(pull.heads.len() - 1));
        let pushed_at = pull.heads[first_head.unwrap()].pushed_at;
        let is_author = |person: Person| {
            let mut pushes = pull.heads.iter().filter(|head| head.pusher == person);
            person == pull.author || pushes.any(|head| head.altered.is_some_and(File::is_rule))
        };
        let comments = self.answered_comments(change).filter(|comment| comment.remark == Remark::Approve(None));
        let reviews = pull.reviews.iter().filter(|review| review.approves);
        let approvals = comments.map(|it| (it.by, it.at, it.moment)).chain(reviews.map(|it| (it.by, it.at, it.moment)));
        let approvals = approvals.filter(|(by, at, moment)| moment.had_access && *at > pushed_at && !is_author(*by));
        let approvers = Vec::from_iter(approvals.map(|(by, ..)| by));
        let has_approved = |file: File| approvers.iter().any(|person| person.is_in(file.owner()));
        Promise::RulesEditWasApproved.holds_if(has_approved(File::Rules))?;

        let who_approves = |tree: &Tree, layer| {
            let rules = self.setup.under(tree, layer);
            (rules.approvals, rules.self_approval)
        };
        let layers = Layer::ORIGINALS.into_iter().filter(|layer| new.has(*layer));
        let mut changed = layers.filter(|layer| who_approves(&old, *layer) != who_approves(&new, *layer));
        Promise::LooseningWasApprovedByOwners.holds_if(changed.all(|layer| has_approved(layer.main_file())))
    }

    /// A comment asks for an apply, and so does the newest commit that altered the layer on its branch. A reader is
    /// asked for by the apply that changed its outputs, so only code that is not live yet is judged.
    pub(super) fn judge_rules_when_asked(&self, apply: &Run, plan: usize) -> Judgement {
        let layer = apply.layer;
        let is_first_apply = !self.runs.iter().any(|run| run.change == apply.change && run.applied_plan().is_some());
        // Deleting a copy that blocked the layer is a push that asks for it, too.
        let same_state = || Layer::ALL.iter().copied().filter(|other| other.original() == layer.original());
        let alters = |commit: &Commit| {
            commit.branch == self.setup.of(layer).branch && same_state().any(|layer| self.alters(commit, layer))
        };
        let Some(newest) = self.commits.iter().rposition(alters).filter(|_| is_first_apply) else { return Ok(()) };
        let rules_at_commit =
            self.commits[..=newest].iter().rfind(|commit| commit.branch == Branch::Main).unwrap().tree;

        let comments = self.answered_comments(apply.change);
        let asks = comments.filter(|comment| matches!(comment.remark, Remark::Approve(_) | Remark::Apply));
        let mut rules_when_asked = asks.map(|comment| comment.moment.rules).chain([rules_at_commit]);
        let is_approved = |rules: Tree| self.judge_approvals(plan, self.setup.under(&rules, layer)).is_ok();
        Promise::LooserRulesStartNoApply.holds_if(!self.has_new_code(plan) || rules_when_asked.any(is_approved))
    }
}
