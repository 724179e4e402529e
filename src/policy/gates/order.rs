//! The order of applying: which layers and which applies a layer has to wait for.
//!
//! A layer's predecessors are the layers that must be applied before it. They may be part of the same change (the pull
//! request or issue that is being decided), or, once their code is merged, be left to another change.

use super::{environment, handover};
use crate::{
    common::ids::LayerName,
    layers::{Layer, Trigger},
    policy::{
        ChangeKey, Stage,
        state::Phase,
        view::{LayerView, View},
    },
    run::Cause,
};

/// Whether the layer may still have something to apply.
pub fn is_outstanding(view: View, layer: LayerView) -> bool {
    if layer.phase().is_finished() || (layer.code.is_plan_only() && view.is_on_branch()) {
        return false;
    }
    !layer.progress.has_nothing_to_do() || layer.needs_full_plan()
}

/// The outstanding layers of this change that go before this one. An import goes before the apply that forgets its
/// object, even against the layers' usual order.
pub fn layers_ahead<'a>(view: View<'a>, layer: LayerView<'a>) -> impl Iterator<Item = LayerView<'a>> {
    let all_ahead = |it| Vec::from_iter(usually_ahead(view, it).chain(handover::importers(view, it)));
    let mut ahead: Vec<_> = usually_ahead(view, layer).collect();
    if handover::imports_anything(layer) {
        ahead.retain(|first| !handover::leads_to(*first, layer, all_ahead));
    }
    let importers = handover::importers(view, layer).into_iter();
    ahead.extend(Vec::from_iter(importers.filter(|importer| ahead.iter().all(|it| it.name != importer.name))));
    ahead.into_iter()
}

/// Layers that are destroyed go last, and in reverse. A layer with a fault can never be applied, and so holds up no
/// other.
fn usually_ahead<'a>(view: View<'a>, layer: LayerView<'a>) -> impl Iterator<Item = LayerView<'a>> {
    let predecessors = layer.code.predecessors.iter().filter_map(move |first| view.layer(&first.name));
    let follows = move |other: &LayerView| other.code.predecessors.iter().any(|it| it.name == layer.code.layer.name);
    let successors = layer.destroys().then(|| view.layers().filter(follows));
    predecessors
        .filter(|first| !first.destroys())
        .chain(successors.into_iter().flatten())
        .filter(move |other| other.code.layer.faults.is_empty() && is_outstanding(view, *other))
}

/// The layers ahead in this change and, on a tracked branch, the predecessors that another change has yet to apply.
pub fn awaited_layers(view: View, layer: LayerView) -> Vec<LayerName> {
    let mut names: Vec<_> = layers_ahead(view, layer).map(|ahead| ahead.name.clone()).collect();
    if view.is_on_branch() && !layer.destroys() {
        let is_pending_elsewhere = |state| {
            let record = view.ledger.get(state);
            record.is_some_and(|it| it.differs() && it.pending().is_some_and(|pending| pending != view.facts.key))
        };
        // A layer that this change destroys waits for this one, so waiting for what follows that layer would never end.
        let follows_own_destroy = |first: &Layer| {
            let mut earlier = view.facts.code.catalog.predecessors(first).into_iter();
            earlier.any(|it| view.layer(&it.name).is_some_and(|own| own.destroys() && is_outstanding(view, own)))
        };
        // Nor would waiting for a layer that gives an object to this one, or for what follows that layer.
        let follows_own_import = |first: &Layer| {
            let earlier = view.facts.code.catalog.predecessors(first).into_iter().map(|it| &it.state);
            let mut records = earlier.chain([&first.state]).filter_map(|state| view.ledger.get(state));
            records.any(|record| record.awaited_importers().contains(layer.state()))
        };
        let sound = layer.code.predecessors.iter().filter(|first| first.faults.is_empty());
        let awaited = sound.filter(|first| {
            is_pending_elsewhere(&first.state) && !follows_own_destroy(first) && !follows_own_import(first)
        });
        names.extend(awaited.map(|first| first.name.clone()));
    }
    names
}

/// Whether the layer's code is valid, and its plan has failed while a layer before it is still to be applied. The plan
/// probably lacks that layer's outputs, so the layer counts as `waiting` and not as `failed`.
pub fn failed_for_lack_of_predecessor(view: View, layer: LayerView) -> bool {
    matches!(layer.phase(), Phase::Failed { failure, .. } if failure.cause == Cause::Engine)
        && !awaited_layers(view, layer).is_empty()
}

/// Whether a layer ahead has had an unsuccessful apply, so that this one cannot go on until a person acts.
pub fn is_behind_unsuccessful_apply(view: View, layer: LayerView) -> bool {
    layers_ahead(view, layer).any(|ahead| matches!(ahead.phase(), Phase::ApplyUnsuccessful { .. }))
}

/// The change that is applying the layer, one of its predecessors, or a layer whose outputs it reads.
pub fn applying_change(view: View, layer: LayerView) -> Option<ChangeKey> {
    layer.code.states_relied_on().find_map(|state| view.ledger.get(state)?.busy())
}

/// When the layer may be applied. A layer is never applied before the merge if its GitHub environment does not admit
/// the pull request's branch, or if a layer ahead of it is not applied before the merge.
pub fn trigger(view: View, layer: LayerView) -> Trigger {
    let awaits_merge =
        |it: LayerView| it.code.own_trigger() != Trigger::Approval || environment::awaiting_merge(view, it).is_some();
    let is_held_back = || awaits_merge(layer) || layers_ahead(view, layer).any(awaits_merge);
    // The layer's own apply outdates the plans of other layers, which must not then hold that very apply back.
    let has_begun = layer.phase().is_applying();
    match layer.code.own_trigger() {
        Trigger::Approval if view.stage == Stage::Open && !has_begun && is_held_back() => Trigger::Merge,
        trigger => trigger,
    }
}
