//! Everything that a command or a review can do. A command returns a list of these, and alters nothing itself.
//!
//! Recording an edit alters the draft: the working copies of the change (the pull request or issue) and of the ledger
//! (the records that all of a repository's changes share), and the list of effects outside them.

use crate::{
    common::ids::{CommentId, Digest, LayerName, RunId, StateKey},
    policy::{
        Action, Audit, Freeze, LockEnd,
        draft::{Decided, Draft},
        scope::Join,
        state::{ApplyProgress, ChangeLayer, ForceUnlock, Request, Verdict},
    },
    run::{PlanOptions, Priority, RunSpec},
};

pub enum Edit {
    /// Stores an `approve` or a `deny`.
    AddVerdict(Verdict),
    /// Remembers that the review with this id has been seen, so that it is audited only once.
    MarkReviewAudited(i64),
    /// Remembers that the review with this id can never count.
    VoidReview(i64),
    /// Stores a call for the layer's apply, which starts when the layer's turn has come.
    RequestApply(LayerName, Request),
    EndRequest(LayerName),
    /// Remembers a comment that asked for a run, so that an older `terrace cancel` which is delivered late is ignored.
    NoteRunRequest(Option<CommentId>),
    /// Remembers a `terrace cancel`, so that an older request which is delivered late is ignored.
    NoteCancel(Option<CommentId>),
    CancelPlan(LayerName),
    CancelApply(RunId),
    /// Lets the present head of a fork's or an outsider's pull request be planned.
    VouchForHead,
    /// Gives the go-ahead for the layer's powers with these ids.
    AllowPowers(LayerName, Vec<Digest>),
    /// Adds a layer to the change.
    Join(Box<Join>),
    PlanAgain(LayerName, PlanOptions),
    /// Makes this change the one that is to apply the layer from its tracked branch.
    Claim(StateKey),
    /// Ends the pull request's hold on the layer. This is Terrace's own lock, and not the backend's state lock.
    EndLock(StateKey),
    /// Starts a run that frees the backend's state lock. The audit entry gets the id of that run.
    ForceUnlock {
        layer: LayerName,
        state: StateKey,
        spec: Box<RunSpec>,
        audit: Audit,
    },
    /// Replaces the repository's freezes.
    SetFreezes(Vec<Freeze>),
    /// Queues something that is done once on GitHub, such as a reply.
    Act(Action),
    Audit(Audit),
}

impl Decided for Edit {
    fn record(self, draft: &mut Draft) {
        match self {
            Self::AddVerdict(verdict) => draft.change.add_verdict(verdict),
            Self::MarkReviewAudited(id) => draft.change.mark_review_audited(id),
            Self::VoidReview(id) => draft.change.void_review(id),
            Self::RequestApply(name, request) => draft.update_layer(&name, |layer| layer.request_apply(request)),
            Self::EndRequest(name) => draft.update_layer(&name, ChangeLayer::end_request),
            Self::NoteRunRequest(comment) => draft.change.note_run_request(comment),
            Self::NoteCancel(comment) => draft.change.note_cancel(comment),
            Self::CancelPlan(name) => draft.update_layer(&name, ChangeLayer::cancel),
            Self::CancelApply(run) => {
                if draft.change.live_applies().any(|apply| apply.run == run) {
                    draft.change.set_apply_progress(run, ApplyProgress::Cancelling);
                }
                draft.effects.stop.push(run);
            }
            Self::VouchForHead => draft.change.vouch_for_head(),
            Self::AllowPowers(name, ids) => draft.update_layer(&name, |layer| layer.allow_powers(ids)),
            Self::Join(join) => join.record(draft),
            Self::PlanAgain(name, flags) => draft.update_layer(&name, |layer| layer.plan_again(flags)),
            Self::Claim(state) => draft.ledger.update(&state, |record| record.claim(draft.key)),
            Self::EndLock(state) => draft.ledger.update(&state, |record| record.end_lock(LockEnd::Unmerged)),
            Self::ForceUnlock { layer, state, spec, audit } => {
                let run = draft.start_run(&state, Priority::Apply, *spec);
                draft.ledger.update(&state, |record| record.start_force_unlock(draft.key));
                draft.change.add_force_unlock(ForceUnlock { run, layer, state });
                audit.for_run(run).record(draft);
            }
            Self::SetFreezes(freezes) => draft.ledger.repo.freezes = freezes,
            Self::Act(action) => action.record(draft),
            Self::Audit(audit) => audit.record(draft),
        }
    }
}
