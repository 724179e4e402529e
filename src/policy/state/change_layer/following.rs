//! Moves a layer of a change (a pull request or an issue) from phase to phase when its code changes, when its pull
//! request is merged or closed, or when another layer is applied.
//!
//! A request is a comment's or the merge's call for the layer's apply. A plan's basis is what it took for granted.

use super::{ChangeLayer, CodeVersion, Joined, SelfApproval};
use crate::{
    common::ids::{Digest, LayerName},
    layers::Layer,
    policy::{
        Renewal, RequestKind, Successor,
        state::{Generations, Phase, Request},
    },
    run::PlanOptions,
};

/// How often a merge's request is renewed for a layer that the change had finished with. Layers that read each other in
/// a circle may never agree, and with `approvals: 0` they would otherwise be applied in turn for ever.
const MOST_AUTOMATIC_REOPENINGS: u8 = 5;

impl ChangeLayer {
    /// The base branch has moved. A plan of the earlier code expires by its basis, and keeps its approvals.
    /// `inputs` is the hash of all the layer's files, and `own_part` of those that the pull request itself changes.
    pub fn follow_base(&mut self, inputs: Digest, own_part: Digest) {
        (self.code.inputs, self.code.own_part) = (inputs, own_part);
    }

    /// A push has altered the layer, which ends its series of plans and so its approvals. A running apply goes on.
    pub fn follow_push(&mut self, code: CodeVersion, flags: PlanOptions, request: Option<Request>) {
        if !self.phase.is_applying() {
            self.enter(Phase::Unplanned { renewal: Some(Renewal::Pushed) });
        }
        if self.is_speculative() {
            self.joined = Joined::Affected;
        }
        (self.code, self.flags, self.request, self.earlier_plan) = (code, flags, request, None);
    }

    /// A newer Terrace finds more files that the very same code reads. `layer` has the new list, and the stored hashes
    /// are brought in line with it, so that the difference does not look like a push.
    pub fn relist_inputs(&mut self, layer: &Layer) {
        let (old, new) = (self.code.inputs.clone(), layer.inputs.digest());
        if let Some(basis) = self.phase.basis_mut().filter(|basis| basis.inputs == old) {
            if basis.settings == layer.plan_digest_for(&old) {
                basis.settings = layer.plan_digest();
            }
            basis.inputs = new.clone();
        }
        if self.has_applied_its_code() {
            self.history.applied_inputs = Some(new.clone());
        }
        self.code.inputs = new;
    }

    pub fn follow_self_approval(&mut self, rule: SelfApproval) {
        self.self_approval = rule;
    }

    /// The pull request has been merged. `code_is_live` says that it has applied this code already.
    pub fn merge(&mut self, request: Option<Request>, code_is_live: bool) {
        // An unsuccessful apply is never taken up again unless a person asks.
        if !matches!(self.phase, Phase::ApplyUnsuccessful { .. }) && !self.has_request(RequestKind::Override) {
            self.request = request;
        }
        if self.phase == Phase::Cancelled {
            self.enter(Phase::Unplanned { renewal: None });
        }
        // After the merge, a layer that joined as `Affected` stays only while its code is not live. This one has a
        // further plan, so it stays as if `terrace plan` had named it.
        if code_is_live && self.phase.is_before_apply() && self.joined == Joined::Affected {
            self.joined = Joined::Named;
        }
    }

    /// The pull request has been closed without a merge.
    pub fn close(&mut self) {
        self.request = None;
        if self.phase.is_before_apply() && !self.has_nothing_to_do() {
            self.enter(Phase::Cancelled);
        }
    }

    /// The change had finished with the layer, but the layer `writer`, on which it depends, has been applied since.
    pub fn reopen(&mut self, writer: Option<LayerName>, request_from_merge: Option<Request>) {
        self.history.reopenings = self.history.reopenings.saturating_add(1);
        self.request = request_from_merge.filter(|_| self.history.reopenings <= MOST_AUTOMATIC_REOPENINGS);
        self.joined = Joined::Reader { of: writer, speculative: false };
        // Flags that someone once gave must not come back under a request that nobody made for them.
        self.flags = PlanOptions::default();
        self.enter(Phase::Outdated { renewal: Renewal::StateMoved });
    }

    /// Shows the layer from now on, if it was being planned unseen to find out whether changed outputs affect it.
    pub fn stop_speculating(&mut self) {
        if let Joined::Reader { speculative, .. } = &mut self.joined {
            *speculative = false;
        }
    }

    /// Finishes the layer without an apply, because it has nothing to do. `generations` reveal a predecessor's later
    /// apply.
    pub fn settle(&mut self, generations: Generations) {
        self.request = None;
        self.enter(Phase::Settled { generations });
    }

    /// Gives the layer up, because another change or a later commit has taken it over.
    pub fn supersede(&mut self, by: Successor) {
        self.request = None;
        self.enter(Phase::Superseded { by });
    }
}
