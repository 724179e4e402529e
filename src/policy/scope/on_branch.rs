//! Works out which layers belong to a change whose code is on the branch that they deploy from: a merged pull request,
//! or the issue of a direct push, drift or the like.
//!
//! The ledger names one pending change for each layer. A change takes in the layers that name it, and hands over those
//! that have come to name another.
//!
//! The ledger is the repository's stored record of each layer. The pending change is the one that is to apply the layer
//! next, and to claim a layer is to become that change. A stale reader is a layer that has read outputs which have
//! changed since. It joins speculatively, which means that it is shown only if its plan has something to do.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    ResolvedLayer,
    membership::{Join, Leave},
    readers,
    resolved::find_in,
};
use crate::{
    common::ids::{LayerName, StateKey, UserId},
    layers::{Layer, Trigger},
    policy::{
        ChangeKey, LayerRecord, Successor,
        draft::{Decided, Draft},
        gates::pull_authors,
        state::{ChangeLayer, Generations, Joined},
        view::View,
    },
};

#[derive(Default)]
pub struct Assigned {
    /// The layers that the change knows by the name that they had before their folder moved, with their new names.
    renamed: Vec<(LayerName, LayerName)>,
    joining: Vec<Join>,
    /// Layers that shared a state with another of the change's layers, and whose code is gone since.
    deleted_copies: Vec<LayerName>,
    /// These were assigned as stale readers, and another change's plan has since found them up to date.
    declined: Vec<StateKey>,
    /// The layer that the change's issue is named after, unless the issue has a name already.
    title: Option<LayerName>,
}

/// Takes in the layers whose records name this change.
pub fn assigned_layers(view: View) -> Assigned {
    let (me, catalog) = (Some(view.facts.key), &view.facts.code.catalog);
    let names: BTreeMap<_, _> = view.change.layers().map(|(name, layer)| (layer.state(), name)).collect();
    let is_deleted_copy = |(name, layer): &(&LayerName, &ChangeLayer)| {
        let heir = find_in(catalog, name, layer.state()).filter(|heir| heir.name != **name);
        let is_in_change = |heir: &Layer| view.change.layer(&heir.name).is_some_and(|it| it.state() == layer.state());
        // An heir with `apply: never` has no pending change, and joins under its own name if it has to be planned.
        heir.is_some_and(|heir| is_in_change(heir) || heir.rules.apply == Trigger::Never)
            && !layer.phase().is_applying()
    };
    let deleted_copies = view.change.layers().filter(is_deleted_copy).map(|(name, _)| name.clone()).collect();
    let mut assigned = Assigned { deleted_copies, ..Assigned::default() };
    for (state, record) in view.ledger.records().filter(|(_, it)| it.pending() == me || it.drift_change() == me) {
        let Some(code) = ResolvedLayer::find(view, record.name(), state) else { continue };
        let name = &code.layer.name;
        if view.facts.pull.is_none() {
            assigned.title.get_or_insert_with(|| name.clone());
        }
        if view.change.layer(name).is_some_and(|known| known.state() == state) {
            continue;
        }
        // A layer that still has this state under the known name has not moved: it shares the state.
        let old_name = names.get(state).filter(|old| catalog.get(old).is_none_or(|layer| layer.state != *state));
        match (old_name, reason_to_join(view, record)) {
            (Some(old_name), _) => assigned.renamed.push(((*old_name).clone(), name.clone())),
            (None, Some(joined)) => assigned.joining.push(Join::new(view, &code, joined)),
            (None, None) => assigned.declined.push(state.clone()),
        }
    }
    // A reader with `apply: never` has no pending change. It is planned all the same, so that people see the effect.
    for layer in catalog.layers().iter().filter(|layer| layer.rules.apply == Trigger::Never) {
        if view.change.layer(&layer.name).is_none()
            && let Some(joined) = readers::joins(view, layer)
            && let Some(code) = ResolvedLayer::find(view, &layer.name, &layer.state)
        {
            assigned.joining.push(Join::new(view, &code, joined));
        }
    }
    assigned
}

/// None if the layer has neither unapplied code, nor a drift check in this change, nor changed outputs to catch up
/// with.
fn reason_to_join(view: View, record: &LayerRecord) -> Option<Joined> {
    if record.may_differ() || record.drift_change() == Some(view.facts.key) {
        return Some(Joined::Affected);
    }
    readers::writer_ahead_of(view, record).map(|of| Joined::Reader { of, speculative: true })
}

impl Decided for Assigned {
    fn record(self, draft: &mut Draft) {
        for name in &self.deleted_copies {
            draft.change.remove_layer(name);
        }
        // All renamed layers are taken out before any is put back, because two layers can swap their names.
        let take_out = |(old, new): (LayerName, LayerName)| Some((new, draft.change.remove_layer(&old)?));
        for (name, layer) in Vec::from_iter(self.renamed.into_iter().filter_map(take_out)) {
            draft.change.add_layer(name, layer);
        }
        self.joining.record(draft);
        for state in &self.declined {
            draft.ledger.update(state, |record| record.release_claim(draft.key));
        }
        if let Some(layer) = self.title {
            draft.change.name_after(layer);
        }
    }
}

/// What becomes of an unfinished layer for which the ledger does not name this change.
pub enum HandOver {
    /// The layer's code is live and its plan has nothing to do.
    Settle(LayerName, Generations),
    /// The layer's code is live and no other change wants the layer, so this one goes on with it.
    Claim(StateKey),
    /// The layer was never shown, so there is nothing to explain.
    Leave(Leave),
    /// Another change or a later commit has taken the layer over.
    Supersede { name: LayerName, by: Successor, authors: Option<UnappliedAuthors> },
}

pub fn hand_overs(view: View) -> Vec<HandOver> {
    view.change.layers().filter_map(|(name, layer)| hand_over(view, name, layer)).collect()
}

/// None if the layer stays in this change as it is.
fn hand_over(view: View, name: &LayerName, layer: &ChangeLayer) -> Option<HandOver> {
    if layer.phase().is_finished() || layer.phase().is_applying() {
        return None;
    }
    let (state, code) = (layer.state(), ResolvedLayer::find(view, name, layer.state()));
    let on_branch = code.as_ref().filter(|code| !code.removed);
    if on_branch.is_some_and(ResolvedLayer::is_plan_only) || (code.is_some() && view.is_responsible_for(state)) {
        return None;
    }
    let is_free = view.ledger.get(state).is_some_and(|record| {
        record.branch() == view.facts.code.branch && record.pending().is_none() && !record.has_unapplied_changes()
    });
    let is_left_stale = view.ledger.get(state).is_some_and(|it| readers::own_writer_ahead_of(view, it).is_some());
    // Code under another name is another layer's, with which this one used to share its state.
    let can_be_applied = on_branch.is_some_and(|code| code.layer.name == *name && !code.shares_state());
    let can_go_on = is_free && can_be_applied && *layer.joined() != Joined::Affected;
    if layer.is_speculative() && (layer.has_nothing_to_do() || !can_go_on) {
        Some(HandOver::Leave(Leave(name.clone())))
    } else if is_free && layer.has_nothing_to_do() && !is_left_stale {
        Some(HandOver::Settle(name.clone(), code.map(|code| code.generations(view.ledger)).unwrap_or_default()))
    } else if can_go_on {
        Some(HandOver::Claim(state.clone()))
    } else {
        let by = successor(view, state, code.as_ref())?;
        let authors = code.and_then(|code| UnappliedAuthors::of(view, &code));
        Some(HandOver::Supersede { name: name.clone(), by, authors })
    }
}

/// Who has taken the layer over. None for a layer that shares its state with another: the record then speaks for that
/// other layer, nobody is going to apply this one, and so it stays `blocked` where it is.
fn successor(view: View, state: &StateKey, code: Option<&ResolvedLayer>) -> Option<Successor> {
    let record = view.ledger.get(state);
    let pending = record.and_then(LayerRecord::pending).filter(|pending| *pending != view.facts.key);
    if let Some(code) = code.filter(|code| code.shares_state()) {
        let is_about_this_layer = record.is_some_and(|record| *record.name() == code.layer.name);
        return pending.filter(|_| is_about_this_layer).map(Successor::Change);
    }
    let change = pending.or_else(|| view.other_lock_holder(state).map(ChangeKey::Pull));
    Some(change.map_or_else(|| Successor::Commit(view.facts.code.source.base.clone()), Successor::Change))
}

impl Decided for HandOver {
    fn record(self, draft: &mut Draft) {
        match self {
            Self::Settle(name, generations) => draft.update_layer(&name, |layer| layer.settle(generations)),
            Self::Claim(state) => draft.ledger.update(&state, |record| record.claim(draft.key)),
            Self::Leave(leave) => leave.record(draft),
            Self::Supersede { name, by, authors } => {
                authors.record(draft);
                draft.update_layer(&name, |layer| layer.supersede(by));
            }
        }
    }
}

/// The authors of a merged pull request whose code is not applied yet. They go on the layer's record, so that they
/// cannot approve a later change that their code rides along with.
pub struct UnappliedAuthors {
    state: StateKey,
    authors: BTreeSet<UserId>,
}

impl UnappliedAuthors {
    pub fn of(view: View, code: &ResolvedLayer) -> Option<Self> {
        let state = &code.layer.state;
        let is_unapplied = view.ledger.get(state).is_some_and(LayerRecord::has_unapplied_changes);
        is_unapplied.then(|| Self { state: state.clone(), authors: pull_authors(view, code) })
    }
}

impl Decided for UnappliedAuthors {
    fn record(self, draft: &mut Draft) {
        draft.ledger.update(&self.state, |record| record.add_unapplied_authors(self.authors));
    }
}
