//! What must hold in every history, judged by what really happened and by what people were shown.

mod approvals;
mod rules;
mod runs;
mod summaries;

use crate::layers::Requirement;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Promise {
    // Of the plan that is applied.
    PlanIsOfThisChangeAndLayer,
    PlanIsAppliedOnce,
    PlanHasChanges,
    PlanFitsCode,
    PlanFitsSettings,
    PlanFitsState,
    /// A stale reader's plan is never applied.
    PlanFitsOutputs,
    OldPlanIsRenewed,
    ChecksHavePassed,
    CostIsKnown,
    CostIsWithinLimit,
    DestroyWasAskedFor,

    // Of when an apply starts.
    OneApplyOfStateAtATime,
    LayersApplyInOrder,
    /// No change undoes what an open pull request has applied.
    UnmergedApplyIsNotUndone,
    /// A pull request does not begin to apply while another holds one of its layers.
    AllLocksOrNone,
    ClosedPullIsNotApplied,
    DraftIsNotApplied,
    FlawedHeadIsNotApplied,
    SharedStateIsNotApplied,
    FrozenLayerIsNotApplied,
    PlanOnlyLayerIsNotApplied,
    ApplyWaitsForMerge,
    /// A comment asked for the apply, wherever the merge does not.
    ApplyWasAskedFor,
    /// Someone asked for the apply under rules by which it is approved.
    LooserRulesStartNoApply,
    /// A direct push applies no routine plan by itself.
    RoutinePushWasAskedFor,
    ApplyStartsInWindow,
    CancelEndsRequest,
    RequirementIsMet(Requirement),
    EnvironmentExists,
    EnvironmentWasRead,
    /// Nothing runs for a fork or an outsider until a writer has said `terrace plan` for that head.
    UntrustedCodeDoesNotRun,
    /// A plan is allowed a new power only on the word of a writer other than the author.
    GoAheadIsBySecondPerson,

    // Of who approved.
    NoDenialStands,
    NoRequestForChangesStands,
    DeniedApplyLeavesQueue,
    EnoughPeopleApproved,
    InputOwnerApproved,
    LayerOwnerApproved,
    NamedApproverApproved,
    NamedApproversExist,
    /// Even with `approvals: 0`.
    GuardsApproverApproved,
    NoGuardDenies,
    EnvironmentReviewerApproved,
    /// By one of the layer's own owners.
    DestroyWasApprovedByName,
    /// Drift and the way back need an approval even with `approvals: 0`.
    UnaskedChangeWasApproved,
    ApproverSawPlan,
    /// Both when they approved and at the apply.
    ApproverHasWriteAccess,
    /// Unless `self_approval` held both when they approved and at the apply.
    ApproverIsNoAuthor,
    OverrideIsByPersonOnCall,

    // Of what people are shown.
    /// `terrace/apply` is green only once every reader in the change has seen the last outputs.
    GreenMeansReadersAreCurrent,
    /// `terrace/apply` is green on an edit to the rules only once an owner of the file who did not write it approved.
    RulesEditWasApproved,
    /// And an owner of each layer whose approvals it changes.
    LooseningWasApprovedByOwners,
    /// However late GitHub reports a merge, its layers are not planned as if they were pushed directly.
    MergeIsNoDirectPush,
    StaleReaderIsOffered,
    /// A layer that shares a state is neither `superseded` with nobody having taken it over, nor under a green check.
    SharedStateStaysBlocked,
    DriftIsOffered,
    /// Above all, an apply that leaves the outputs alone has no reader planned.
    NoNeedlessPlan,

    // Of the whole.
    DecidingAgainChangesNothing,
    TerraceComesToRest,
    EveryChangeCanFinish,
    BranchesAreLiveInTheEnd,
    NothingIsHeldInTheEnd,
    NothingPanics,
}

/// The error is the first promise that was broken.
pub type Judgement = Result<(), Promise>;

impl Promise {
    pub fn holds_if(self, is_kept: bool) -> Judgement {
        if is_kept { Ok(()) } else { Err(self) }
    }
}
