//! Ends the requests whose grounds are gone. A request that outlived them would start an apply when nobody expects one.
//!
//! A request is a stored call for one layer's apply, made by a comment or by the merge. The gate is the layer's list of
//! blockers and missing approvals.

use crate::{
    common::ids::LayerName,
    policy::{
        Blocker, RequestKind,
        draft::{Decided, Draft},
        gates::{
            Conditions, Gate,
            clearance::{awaited_window, rule_allows},
            order, request_meets_its_conditions,
        },
        state::{ChangeLayer, Phase},
        view::{LayerView, View},
    },
};

pub enum RequestReview {
    Ended(LayerName),
    /// The request stands, but has to wait for an approval, a lock, another layer or a window.
    Delayed(LayerName),
    /// The request is new, and remembers what the rules ask for now.
    New(LayerName, Box<Conditions>),
}

/// Finds the requests that end, and those that have to wait.
pub fn review(view: View) -> Vec<RequestReview> {
    let mut reviews = Vec::new();
    for layer in view.layers() {
        let Some(request) = layer.progress.request() else { continue };
        let (name, gate) = (layer.name.clone(), Gate::for_request(view, layer));
        let is_applying = layer.phase().is_applying();
        let owes_all_to_looser_rules = || gate.is_open() && !is_applying && !request_meets_its_conditions(view, layer);
        if !stands(view, layer, request.kind, &gate) || owes_all_to_looser_rules() {
            reviews.push(RequestReview::Ended(name));
            continue;
        }
        if request.conditions().is_none() {
            reviews.push(RequestReview::New(name.clone(), Conditions::current(view, layer).into()));
        }
        let has_to_wait =
            !gate.is_open() || !order::awaited_layers(view, layer).is_empty() || awaited_window(view, layer).is_some();
        reviews.extend((has_to_wait && !is_applying).then_some(RequestReview::Delayed(name)));
    }
    reviews
}

/// Whether the request goes on. A comment's request needs an open gate, while the merge's outlasts any blocker but a
/// freeze.
fn stands(view: View, layer: LayerView, kind: RequestKind, gate: &Gate) -> bool {
    // While the whole change is stopped there is no telling whose the layer is, and nobody can merge a second time.
    if kind == RequestKind::Merge && !view.may_run() {
        return true;
    }
    let has_grounds = match (layer.phase(), kind) {
        (Phase::Applied { .. } | Phase::ApplyUnsuccessful { .. } | Phase::Settled { .. }, _) => false,
        (_, RequestKind::Merge) => !gate.blockers.iter().any(|blocker| matches!(blocker, Blocker::Frozen { .. })),
        (phase, RequestKind::Comment | RequestKind::Override) => {
            let failed = matches!(phase, Phase::Failed { .. }) && !order::failed_for_lack_of_predecessor(view, layer);
            gate.is_open() && !failed && !layer.progress.has_nothing_to_do()
        }
    };
    has_grounds && rule_allows(view, layer, kind)
}

impl Decided for RequestReview {
    fn record(self, draft: &mut Draft) {
        match self {
            Self::Ended(name) => draft.update_layer(&name, ChangeLayer::end_request),
            Self::Delayed(name) => draft.update_layer(&name, ChangeLayer::allow_another_renewal),
            Self::New(name, conditions) => draft.update_layer(&name, |layer| layer.note_conditions(conditions)),
        }
    }
}
