//! Counts approvals against what is required. Knows nothing of layers, so it can judge any approval.
//!
//! The results are written into a `Gate`, which lists the blockers, the missing approvals and the approvals that count.

use std::collections::BTreeSet;

use super::{Gate, RequiredApprovals, opinions::Opinion, plan_rules::PlanUnderRules};
use crate::{
    common::ids::UserId,
    layers::{Guard, GuardMatch},
    owners::Owner,
    policy::{
        Approval, ApprovalRule, Approver, Blocker, Change, Lookup, MissingApproval, PublicationKey, Routine,
        facts::Inquiry, state::SelfApproval, view::View,
    },
};

/// Which version of the rules asks for an approval.
#[derive(Clone, Copy, PartialEq)]
pub enum RulesVersion {
    Current,
    /// The rules from before a merge that edited them, or those of a moved layer's former name.
    Earlier,
}

pub struct Tally<'a> {
    github: &'a Inquiry<'a>,
    change: &'a Change,
    /// The approvals of writers.
    approvals: Vec<Opinion<'a>>,
    /// The people whose approval counts only under `self_approval`.
    authors: BTreeSet<UserId>,
}

impl<'a> Tally<'a> {
    pub(super) fn new(view: View<'a>, approvals: Vec<Opinion<'a>>) -> Self {
        Self { github: view.github, change: view.change, approvals, authors: BTreeSet::new() }
    }

    /// Keeps the approvals that came after the summary first showed what `key` names. With no key, none is kept.
    pub fn shown_before(mut self, view: View, key: Option<&PublicationKey>) -> Self {
        self.approvals.retain(|approval| key.is_some_and(|key| view.was_published_before(key, approval.at)));
        self
    }

    pub fn with_authors(self, authors: BTreeSet<UserId>) -> Self {
        Self { authors, ..self }
    }

    /// Drops the approvals that authors gave while `self_approval` did not hold.
    pub fn with_self_approval(mut self, rule: SelfApproval) -> Self {
        self.approvals.retain(|approval| rule.held_at(approval.at) || !self.authors.contains(&approval.by.id));
        self
    }

    /// The approvals that count. Those of the code's authors count only if `self_approval` is set.
    pub fn counting(&self, self_approval: bool) -> Vec<&Opinion<'a>> {
        self.approvals.iter().filter(|approval| self_approval || !self.authors.contains(&approval.by.id)).collect()
    }

    /// Adds to `gate` the approvals that count towards `required`, and those that are missing.
    pub fn check(&self, required: &RequiredApprovals, plan: PlanUnderRules, version: RulesVersion, gate: &mut Gate) {
        let counting = self.counting(required.self_approval);
        if !matches!(plan.routine(&required.routine, &required.guards), Some(Routine::By(_))) {
            let wanted = (required.approvals, ApprovalRule::Approvals(required.approvals));
            self.check_people(&required.groups, wanted, &counting, version, gate);
        }
        for (guard, found) in plan.guards_set_off(&required.guards) {
            self.check_guard(guard, found, &counting, version, gate);
        }
        if let Some(environment) = &required.environment {
            self.check_environment(environment, required.self_approval, version, gate);
        }
    }

    /// Asks for one of each group, and for `wanted` different people in all.
    fn check_people(
        &self,
        groups: &[(Vec<Owner>, ApprovalRule)],
        (wanted, rule): (u32, ApprovalRule),
        counting: &[&Opinion],
        version: RulesVersion,
        gate: &mut Gate,
    ) {
        let mut owners_are_missing = false;
        for (owners, rule) in groups {
            owners_are_missing |= !self.check_group(owners, rule, counting, version, gate);
        }
        // The approval of an owner who is still missing will be one more, so asking for one more besides would mislead.
        let owner_will_suffice = owners_are_missing && count_people(counting) + 1 >= wanted;
        if wanted > 0 && !owner_will_suffice {
            gate.require(wanted, rule, counting, version);
        }
    }

    fn check_guard(
        &self,
        guard: &Guard,
        found: GuardMatch,
        counting: &[&Opinion],
        version: RulesVersion,
        gate: &mut Gate,
    ) {
        if guard.deny {
            gate.block(Blocker::Guard(found.clone()));
        }
        let rule = ApprovalRule::Guard(found);
        let approvers = (!guard.approvers.is_empty()).then(|| (guard.approvers.clone(), rule.clone()));
        self.check_people(approvers.as_slice(), (guard.approvals, rule), counting, version, gate);
    }

    /// A destroy needs one and the same person to name the layer and to be among its `owners`, if it has any.
    pub fn check_destroy(&self, owners: &[Owner], self_approval: bool, gate: &mut Gate) {
        let mut counting = self.counting(self_approval);
        counting.retain(|approval| approval.named);
        if owners.is_empty() {
            gate.require(1, ApprovalRule::Destroy, &counting, RulesVersion::Current);
        } else {
            self.check_group(owners, &ApprovalRule::Destroy, &counting, RulesVersion::Current, gate);
        }
    }

    /// Whether none of these owners exists and can approve.
    pub fn has_no_approver_among(&self, owners: &[Owner]) -> bool {
        owners.iter().all(|owner| self.github.can_never_approve(owner) || self.github.find(owner) == Lookup::Missing)
    }

    /// An edit needs one of each group, or, by `rule`, any writer if there is no group. Its authors never count.
    pub fn check_edit(&self, groups: &[(Vec<Owner>, ApprovalRule)], rule: ApprovalRule, gate: &mut Gate) {
        let counting = self.counting(false);
        for (owners, rule) in groups {
            self.check_group(owners, rule, &counting, RulesVersion::Current, gate);
        }
        if gate.missing.is_empty() {
            gate.require(1, rule, &counting, RulesVersion::Current);
        }
    }

    fn check_environment(&self, name: &str, self_approval: bool, version: RulesVersion, gate: &mut Gate) {
        match self.github.environment(name) {
            // An environment without required reviewers asks for no approval.
            Lookup::Found(environment) if environment.reviewers.is_empty() => {}
            Lookup::Found(environment) => {
                let counting = self.counting(self_approval && !environment.prevents_self_review);
                let rule = ApprovalRule::Environment(name.to_owned());
                self.check_group(&environment.reviewers, &rule, &counting, version, gate);
            }
            // Earlier rules cannot be edited any more, so an environment that only they name must not block for ever.
            Lookup::Missing if version == RulesVersion::Earlier => {}
            Lookup::Missing | Lookup::Unknown => gate.block(Blocker::NoSuchEnvironment(name.to_owned())),
            Lookup::Forbidden(permission) => gate.block(Blocker::MissingPermission(permission.clone())),
        }
    }

    /// Returns whether one of `owners` has approved, or need not.
    fn check_group(
        &self,
        owners: &[Owner],
        rule: &ApprovalRule,
        counting: &[&Opinion],
        version: RulesVersion,
        gate: &mut Gate,
    ) -> bool {
        let earlier = version == RulesVersion::Earlier;
        let members: Vec<_> = counting.iter().filter(|approval| self.is_given_as_one_of(approval, owners)).collect();
        for approval in &members {
            gate.credit(approval, rule);
        }
        // One owner who can approve is enough for a line, whatever its other owners are.
        let blockers: Option<Vec<_>> = match members.is_empty() {
            true => owners.iter().map(|owner| self.why_not_an_approver(owner, rule)).collect(),
            false => None,
        };
        let is_unverified = |blocker: &Blocker| matches!(blocker, Blocker::MissingPermission(_));
        match blockers {
            // The merge may have corrected the very name that was wrong, and earlier rules cannot be edited any more.
            Some(blockers) if earlier && !blockers.iter().any(is_unverified) => return true,
            Some(blockers) => blockers.into_iter().for_each(|blocker| gate.block(blocker)),
            // A name among `approvers` that GitHub does not know is a typo, and always blocks.
            None if matches!(rule, ApprovalRule::Approvers | ApprovalRule::Guard(_)) && !earlier => {
                owners.iter().filter_map(|owner| self.why_not_found(owner, rule)).for_each(|it| gate.block(it));
            }
            None => {}
        }
        if members.is_empty() {
            gate.miss(MissingApproval { from: Approver::OneOf(owners.to_vec()), rule: rule.clone(), earlier });
        }
        !members.is_empty()
    }

    fn is_given_as_one_of(&self, approval: &Opinion, owners: &[Owner]) -> bool {
        let mut owners = owners.iter().filter(|owner| !self.change.was_given_by_outsider(approval.source, owner));
        owners.any(|owner| self.github.is_among(approval.by, std::slice::from_ref(owner)))
    }

    /// None if the owner can approve, as far as GitHub has said.
    fn why_not_an_approver(&self, owner: &Owner, rule: &ApprovalRule) -> Option<Blocker> {
        match self.github.can_never_approve(owner) {
            true => Some(Blocker::CannotApprove { owner: owner.clone(), named_in: rule.clone() }),
            false => self.why_not_found(owner, rule),
        }
    }

    fn why_not_found(&self, owner: &Owner, rule: &ApprovalRule) -> Option<Blocker> {
        match self.github.find(owner) {
            Lookup::Found(()) | Lookup::Unknown => None,
            Lookup::Missing => Some(Blocker::NoSuchOwner { owner: owner.clone(), named_in: rule.clone() }),
            Lookup::Forbidden(permission) => Some(Blocker::MissingPermission(permission)),
        }
    }
}

impl Gate {
    /// Asks for the approvals of `wanted` different people.
    pub(super) fn require(&mut self, wanted: u32, rule: ApprovalRule, given: &[&Opinion], version: RulesVersion) {
        for approval in given {
            self.credit(approval, &rule);
        }
        if let lacking @ 1.. = wanted.saturating_sub(count_people(given)) {
            let earlier = version == RulesVersion::Earlier;
            self.miss(MissingApproval { from: Approver::Writers(lacking), rule, earlier });
        }
    }

    /// Lists a missing approval once, even if the current and the earlier rules both ask for it.
    fn miss(&mut self, missing: MissingApproval) {
        let repeats =
            |known: &MissingApproval| known.from == missing.from && (missing.earlier || known.rule == missing.rule);
        if !self.missing.iter().any(repeats) {
            self.missing.push(missing);
        }
    }

    /// Notes, for the audit trail, that this approval satisfies this rule.
    fn credit(&mut self, opinion: &Opinion, rule: &ApprovalRule) {
        match self.approvals.iter_mut().find(|approval| approval.by_means_of == opinion.source) {
            Some(approval) if approval.satisfies.contains(rule) => {}
            Some(approval) => approval.satisfies.push(rule.clone()),
            None => self.approvals.push(Approval {
                by: opinion.by.clone(),
                at: opinion.at,
                by_means_of: opinion.source,
                satisfies: vec![rule.clone()],
            }),
        }
    }
}

fn count_people(approvals: &[&Opinion]) -> u32 {
    approvals.iter().map(|approval| approval.by.id).collect::<BTreeSet<_>>().len() as u32
}
