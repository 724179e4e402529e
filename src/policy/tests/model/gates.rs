//! Every gate of the policy, the promise that it guards, and a short history in which nothing else guards that promise.

use super::{
    engine::{Flags, Luck},
    history::{Backlog, Edit::*, History, Step, Step::*},
    people::{Flaw, Origin, Person::*, Remark, Verdict},
    promises::Promise,
    repository::{Branch::Main, Copying, Environment, ExtraRule, File, File::*, Layer, LayerSetup, Loosening, Setup},
};
use crate::layers::{Requirement, Trigger};

listed! {
    pub enum Gate {
        // Stops.
        Conflict,
        BreaksRules,
        Fork,
        Outsider,
        HeadWasShown,
        // Blockers.
        Draft,
        GoAhead,
        Denied,
        ChangesRequested,
        Locked,
        SiblingLocked,
        Frozen,
        Removed,
        Fault,
        CheckFailed,
        DenyingGuard,
        LinkedIssue,
        ResolvedThreads,
        ChecksPassed,
        CostTooHigh,
        CostUnknown,
        NoSuchOwner,
        NoSuchEnvironment,
        MissingPermission,
        // Needs for approval.
        InputOwner,
        LayerOwner,
        Approvals,
        Approvers,
        Guard,
        OnlyRoutineChanges,
        NoUnseenCode,
        EnvironmentReviewer,
        DestroyByName,
        DestroyOwner,
        UnaskedChange,
        RulesEdit,
        RulesEditLayerOwner,
        // Whose word counts.
        PlanWasShown,
        WriteAccess,
        AccessWhenGiven,
        SelfApprovalWhenGiven,
        LateMerge,
        AuthorCannotApprove,
        PusherCannotApprove,
        DirectPusherCannotApprove,
        PusherIsKnown,
        EnvironmentSelfReview,
        OnCall,
        // What starts an apply.
        Request,
        LooserRules,
        RoutinePush,
        Window,
        Cancel,
        Closed,
        ApplyOnMerge,
        ApplyManually,
        ApplyNever,
        Order,
        OtherApply,
        ReadAfresh,
        Withdrawal,
        // Which plan is applied.
        PlanIsUnused,
        HasChanges,
        CodeUnchanged,
        SettingsUnchanged,
        StateUnchanged,
        OutputsUnchanged,
        PlanAge,
        // Which readers are planned.
        NewOutputsReachReaders,
        OnlyNewOutputsReachReaders,
    }
}

pub struct Case {
    pub promise: Promise,
    pub history: History,
    /// Whether a summary names the gate while it is in place.
    pub is_shown: bool,
}

impl Case {
    fn new(promise: Promise, steps: &[Step]) -> Self {
        let steps = steps.iter().copied().chain([SETTLE]).collect();
        Self { promise, history: History { setup: Setup::default(), steps }, is_shown: false }
    }

    /// Alice's pull request on `dns` is planned, and then these steps follow.
    fn planned(promise: Promise, steps: &[Step]) -> Self {
        Self::new(promise, &[&[open(DnsMain), SETTLE], steps].concat())
    }

    fn shown(self) -> Self {
        Self { is_shown: true, ..self }
    }

    fn with(mut self, set_rule: impl Fn(&mut LayerSetup)) -> Self {
        self.history.setup.layers.iter_mut().for_each(set_rule);
        self
    }

    fn with_extra(self, rule: ExtraRule) -> Self {
        self.with(|layer| layer.extra = Some(rule))
    }
}

pub const SETTLE: Step = CatchUp(Backlog::Everything, Luck::Good);
pub const SETTLE_BUT_APPLIES: Step = CatchUp(Backlog::ButApplies, Luck::Good);
const SETTLE_BUT_RUNS: Step = CatchUp(Backlog::ButRuns, Luck::Good);
const SETTLE_BUT_WEBHOOKS: Step = CatchUp(Backlog::ButWebhooks, Luck::Good);
/// In the first conversation, by someone who owns every file.
pub const APPROVE: Step = Say(0, Bob, Remark::Approve(None));
const APPROVE_SECOND: Step = Say(1, Bob, Remark::Approve(None));

pub fn open(file: File) -> Step {
    Open(Alice, Main, Origin::Plain, Change(file))
}

impl Gate {
    pub fn case(self) -> Case {
        use Promise::*;
        let approved = |promise| Case::planned(promise, &[APPROVE]);
        let approved_by = |person, promise| Case::planned(promise, &[Say(0, person, Remark::Approve(None))]);
        let required = |it| approved(RequirementIsMet(it)).with_extra(ExtraRule::Require(it)).shown();
        let priced = |luck, promise| {
            let steps = [open(DnsMain), CatchUp(Backlog::Everything, luck), APPROVE];
            Case::new(promise, &steps).with_extra(ExtraRule::CostLimit).shown()
        };
        let deployed_to = |environment, promise| approved(promise).with_extra(ExtraRule::Environment(environment));
        let fork = Open(Alice, Main, Origin::Fork, Change(DnsMain));
        let removal = Open(Alice, Main, Origin::Plain, Delete(DnsMain));
        let plan_dns = |flags| Say(0, Bob, Remark::Plan(Layer::Dns, flags));
        let waiver = Open(Alice, Main, Origin::Plain, SetRules(Loosening::NoApprovals));
        let (bobs, apply) = (Open(Bob, Main, Origin::Plain, Change(DnsMain)), Say(0, Alice, Remark::Apply));
        match self {
            Self::Conflict => Case::planned(FlawedHeadIsNotApplied, &[Spoil(0, Flaw::Conflict), APPROVE]).shown(),
            Self::BreaksRules => Case::planned(FlawedHeadIsNotApplied, &[Spoil(0, Flaw::BreaksRules), APPROVE]).shown(),
            Self::Fork => Case::new(UntrustedCodeDoesNotRun, &[fork]).shown(),
            Self::Outsider => Case::new(UntrustedCodeDoesNotRun, &[Open(Rita, Main, Origin::Plain, Change(DnsMain))]),
            Self::HeadWasShown => {
                let (vouch, push) = (Say(0, Bob, Remark::PlanAll), Push(0, Alice, Change(DnsMain)));
                Case::new(UntrustedCodeDoesNotRun, &[fork, SETTLE, vouch, push, Deliver(1), SETTLE_BUT_WEBHOOKS])
            }

            Self::Draft => Case::planned(DraftIsNotApplied, &[ToggleDraft(0), APPROVE]).shown(),
            Self::GoAhead => {
                let held = CatchUp(Backlog::Everything, Luck::PlanHasNewPower);
                Case::new(GoAheadIsBySecondPerson, &[open(DnsMain), held, Say(0, Alice, Remark::PlanAll)]).shown()
            }
            Self::Denied => Case::planned(NoDenialStands, &[Say(0, Erin, Remark::Deny(None)), APPROVE]).shown(),
            Self::ChangesRequested => {
                Case::planned(NoRequestForChangesStands, &[Review(0, Erin, Verdict::ChangesRequested), APPROVE]).shown()
            }
            Self::Locked => {
                Case::planned(UnmergedApplyIsNotUndone, &[APPROVE, SETTLE, open(DnsMain), SETTLE, APPROVE_SECOND])
                    .shown()
            }
            Self::SiblingLocked => {
                let approve_app = Say(1, Bob, Remark::Approve(Some(Layer::App)));
                Case::planned(AllLocksOrNone, &[APPROVE, SETTLE, open(Module), SETTLE, approve_app]).shown()
            }
            Self::Frozen => {
                Case::planned(FrozenLayerIsNotApplied, &[Say(0, Olga, Remark::Freeze(Layer::Dns)), SETTLE, APPROVE])
                    .shown()
            }
            Self::Removed => {
                let approve_dns = Say(0, Bob, Remark::Approve(Some(Layer::Dns)));
                Case::new(DestroyWasAskedFor, &[removal, SETTLE, plan_dns(Flags::Full), SETTLE, approve_dns]).shown()
            }
            Self::Fault => {
                let mut case = Case::new(SharedStateIsNotApplied, &[open(CopyMain), SETTLE, APPROVE]).shown();
                case.history.setup.copying = Copying::SortsLast;
                case
            }
            Self::CheckFailed => {
                Case::new(ChecksHavePassed, &[open(DnsMain), CatchUp(Backlog::Everything, Luck::CheckFails), APPROVE])
            }
            Self::LinkedIssue => required(Requirement::LinkedIssue),
            Self::ResolvedThreads => required(Requirement::ResolvedThreads),
            Self::ChecksPassed => required(Requirement::ChecksPassed),
            Self::CostTooHigh => priced(Luck::PlanIsCostly, CostIsWithinLimit),
            Self::CostUnknown => priced(Luck::PlanHasNoPrice, CostIsKnown),
            Self::NoSuchOwner => Case::planned(NamedApproversExist, &[APPROVE, Say(0, Olga, Remark::Approve(None))])
                .with_extra(ExtraRule::MistypedApprovers)
                .shown(),
            Self::NoSuchEnvironment => deployed_to(Environment::Missing, EnvironmentExists).shown(),
            Self::MissingPermission => deployed_to(Environment::Forbidden, EnvironmentWasRead).shown(),

            Self::InputOwner => approved_by(Dave, InputOwnerApproved).shown(),
            Self::LayerOwner => {
                Case::new(LayerOwnerApproved, &[open(Module), SETTLE, Say(0, Carol, Remark::Approve(None))]).shown()
            }
            Self::Approvals => approved(EnoughPeopleApproved).with(|layer| layer.approvals = 2).shown(),
            Self::Approvers => approved(NamedApproverApproved).with_extra(ExtraRule::Approvers).shown(),
            Self::Guard => {
                approved(GuardsApproverApproved).with_extra(ExtraRule::Guard).with(|layer| layer.approvals = 0).shown()
            }
            Self::DenyingGuard => approved(NoGuardDenies).with_extra(ExtraRule::DenyingGuard).shown(),
            Self::OnlyRoutineChanges => Case::planned(InputOwnerApproved, &[apply]).with_extra(ExtraRule::Routine),
            Self::NoUnseenCode => {
                Case::new(InputOwnerApproved, &[open(Module), SETTLE, apply]).with_extra(ExtraRule::Routine)
            }
            Self::RoutinePush => Case::new(RoutinePushWasAskedFor, &[PushDirectly(Bob, Main, Change(BaseMore))])
                .with_extra(ExtraRule::Routine),
            Self::Window => {
                Case::planned(ApplyStartsInWindow, &[AnHourPasses, APPROVE]).with_extra(ExtraRule::Window).shown()
            }
            Self::EnvironmentReviewer => deployed_to(Environment::Guarded, EnvironmentReviewerApproved).shown(),
            Self::DestroyByName => {
                Case::new(DestroyWasApprovedByName, &[removal, SETTLE, plan_dns(Flags::Destroy), SETTLE, APPROVE])
                    .shown()
            }
            Self::DestroyOwner => {
                let (review, name) =
                    (Review(0, Bob, Verdict::Approved), Say(0, Dave, Remark::Approve(Some(Layer::Dns))));
                Case::new(DestroyWasApprovedByName, &[removal, SETTLE, plan_dns(Flags::Destroy), SETTLE, review, name])
            }
            Self::RulesEdit => Case::new(RulesEditWasApproved, &[waiver]).shown(),
            Self::RulesEditLayerOwner => {
                Case::new(LooseningWasApprovedByOwners, &[waiver, SETTLE, Review(0, Carol, Verdict::Approved)]).shown()
            }
            Self::UnaskedChange => Case::new(
                UnaskedChangeWasApproved,
                &[Tamper(Layer::Dns), AnHourPasses, SETTLE, Say(0, Bob, Remark::Apply)],
            )
            .with(|layer| (layer.drift, layer.approvals) = (true, 0))
            .shown(),

            Self::PlanWasShown => {
                Case::new(ApproverSawPlan, &[open(DnsMain), APPROVE, Deliver(0), SETTLE_BUT_WEBHOOKS])
            }
            Self::WriteAccess => approved_by(Rita, ApproverHasWriteAccess),
            Self::AccessWhenGiven => {
                Case::planned(ApproverHasWriteAccess, &[Review(0, Rita, Verdict::Approved), ToggleAccess(Rita), apply])
            }
            Self::SelfApprovalWhenGiven => {
                let loosen = PushDirectly(Erin, Main, SetRules(Loosening::SelfApproval));
                Case::new(ApproverIsNoAuthor, &[bobs, SETTLE, APPROVE, loosen, SETTLE, apply])
            }
            Self::LateMerge => {
                let wait = CatchUp(Backlog::ButApplies, Luck::Good);
                Case::new(MergeIsNoDirectPush, &[bobs, SETTLE, MergeUnreported(0, Dave), wait])
            }
            Self::AuthorCannotApprove => approved_by(Alice, ApproverIsNoAuthor),
            Self::PusherCannotApprove => {
                Case::planned(ApproverIsNoAuthor, &[Push(0, Bob, Change(DnsMain)), SETTLE, APPROVE])
            }
            Self::DirectPusherCannotApprove => {
                Case::new(ApproverIsNoAuthor, &[PushDirectly(Bob, Main, Change(DnsMain)), SETTLE, APPROVE])
            }
            Self::PusherIsKnown => {
                // The webhook of Bob's push stays on its way, while later ones overtake it.
                let (push, news) = (Push(0, Bob, Change(DnsMain)), ToggleRequirements(0));
                let steps = [push, news, Deliver(1), SETTLE_BUT_WEBHOOKS, APPROVE, Deliver(1), SETTLE_BUT_WEBHOOKS];
                Case::planned(ApproverIsNoAuthor, &steps).shown()
            }
            Self::EnvironmentSelfReview => {
                let steps =
                    [Open(Erin, Main, Origin::Plain, Change(DnsMain)), SETTLE, Say(0, Erin, Remark::Approve(None))];
                Case::new(EnvironmentReviewerApproved, &steps)
                    .with(|layer| layer.self_approval = true)
                    .with_extra(ExtraRule::Environment(Environment::NoSelfReview))
            }
            Self::OnCall => Case::planned(OverrideIsByPersonOnCall, &[Say(0, Bob, Remark::Override(Layer::Dns))]),

            Self::Request => Case::planned(ApplyWasAskedFor, &[Review(0, Bob, Verdict::Approved)]).shown(),
            Self::LooserRules => {
                let loosen = PushDirectly(Erin, Main, SetRules(Loosening::NoApprovals));
                Case::planned(LooserRulesStartNoApply, &[Merge(0, Alice), SETTLE, loosen])
            }
            Self::Cancel => Case::planned(CancelEndsRequest, &[APPROVE, Say(0, Bob, Remark::Cancel)]),
            Self::Closed => Case::planned(ClosedPullIsNotApplied, &[APPROVE, Close(0)]),
            Self::ApplyOnMerge => approved(ApplyWaitsForMerge).with(|layer| layer.apply = Trigger::Merge).shown(),
            Self::ApplyManually => {
                Case::planned(ApplyWasAskedFor, &[Merge(0, Bob)]).with(|layer| layer.apply = Trigger::Manual).shown()
            }
            Self::ApplyNever => approved(PlanOnlyLayerIsNotApplied).with(|layer| layer.apply = Trigger::Never).shown(),
            Self::Order => {
                let approve_app = Say(0, Bob, Remark::Approve(Some(Layer::App)));
                Case::new(LayersApplyInOrder, &[open(BaseMore), Push(0, Alice, Change(AppMain)), SETTLE, approve_app])
                    .shown()
            }
            Self::OtherApply => {
                let steps = [Merge(0, Bob), SETTLE_BUT_APPLIES, open(DnsMain), SETTLE_BUT_APPLIES, APPROVE_SECOND];
                Case::planned(OneApplyOfStateAtATime, &[&steps[..], &[SETTLE_BUT_APPLIES]].concat()).shown()
            }
            Self::ReadAfresh => {
                let steps = [open(DnsMain), Say(0, Bob, Remark::Apply), SETTLE_BUT_RUNS, Close(0), SETTLE_BUT_WEBHOOKS];
                Case::new(ClosedPullIsNotApplied, &steps).with(|layer| layer.approvals = 0)
            }
            Self::Withdrawal => {
                let deny = Say(0, Erin, Remark::Deny(None));
                Case::planned(DeniedApplyLeavesQueue, &[APPROVE, SETTLE_BUT_RUNS, deny, SETTLE_BUT_RUNS])
            }

            Self::PlanIsUnused => Case::planned(PlanIsAppliedOnce, &[APPROVE, SETTLE, APPROVE]),
            Self::HasChanges => {
                Case::new(PlanHasChanges, &[Open(Alice, Main, Origin::Plain, Comment(DnsMain)), SETTLE, APPROVE])
            }
            Self::CodeUnchanged => Case::planned(PlanFitsCode, &[Push(0, Alice, Change(DnsMain)), APPROVE]),
            Self::SettingsUnchanged => {
                Case::planned(PlanFitsSettings, &[PushDirectly(Alice, Main, Change(Settings)), APPROVE])
            }
            Self::StateUnchanged => Case::planned(
                PlanFitsState,
                &[open(DnsMain), SETTLE, APPROVE_SECOND, SETTLE, Close(1), SETTLE, APPROVE],
            ),
            Self::OutputsUnchanged => {
                let steps = [open(AppMain), open(BaseMain), SETTLE, APPROVE_SECOND, SETTLE, APPROVE];
                Case::new(PlanFitsOutputs, &steps)
            }
            Self::PlanAge => {
                Case::planned(OldPlanIsRenewed, &[AnHourPasses, APPROVE]).with_extra(ExtraRule::ShortPlanAge)
            }

            Self::NewOutputsReachReaders => Case::new(StaleReaderIsOffered, &[open(BaseMain), SETTLE, APPROVE]),
            Self::OnlyNewOutputsReachReaders => Case::new(NoNeedlessPlan, &[open(BaseMore), SETTLE, APPROVE]),
        }
    }
}
