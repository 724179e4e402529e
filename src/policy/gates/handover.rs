//! Keeps an object safe while a change moves it from one layer's state to another's. The layer that gives it up must
//! forget it, not destroy it, and only after the other layer has imported it.

use std::collections::BTreeSet;

use super::order::is_outstanding;
use crate::{
    common::ids::{Digest, LayerName, StateKey},
    layers::ChangeAction::{self, Destroy, Forget, Import, Replace},
    policy::{
        Blocker, DestroyedImport, LayerRecord,
        draft::{Decided, Draft},
        state::{Handover, Phase},
        view::{LayerView, View},
    },
    run::Changed,
};

/// How many objects a blocker names. The others show once these are dealt with.
const MOST_NAMED: usize = 10;

/// The resources to which the layer's open plan does one of these, each with the hash of its object.
fn objects<'a>(layer: LayerView<'a>, actions: &'a [ChangeAction]) -> impl Iterator<Item = (&'a Digest, &'a Changed)> {
    let changes = layer.progress.open_plan().and_then(|plan| plan.summary.changes.as_ref());
    let resources = changes.into_iter().flat_map(|changes| changes.resources_with(actions));
    resources.filter_map(|changed| Some((changed.object.as_ref()?, changed)))
}

fn others<'a>(view: View<'a>, layer: LayerView<'a>) -> impl Iterator<Item = LayerView<'a>> {
    view.layers().filter(move |other| other.state() != layer.state())
}

/// What the layer imports in this change, whether that is applied yet or not.
fn imports(layer: LayerView<'_>) -> BTreeSet<&Digest> {
    objects(layer, &[Import]).map(|(object, _)| object).chain(layer.progress.imported_objects()).collect()
}

/// Whether the layer's code has yet to be applied, by this change or by a later one that has taken the layer over.
fn is_unapplied(view: View, layer: LayerView) -> bool {
    let is_superseded = matches!(layer.phase(), Phase::Superseded { .. });
    is_outstanding(view, layer) || (is_superseded && layer.record.is_some_and(LayerRecord::may_differ))
}

/// The other layers whose apply this one may be waiting for, if it gives anything up.
pub fn possible_importers<'a>(view: View<'a>, layer: LayerView<'a>) -> impl Iterator<Item = LayerView<'a>> {
    let gives_up = objects(layer, &[Destroy, Replace, Forget]).next().is_some();
    others(view, layer).take_while(move |_| gives_up).filter(move |other| is_unapplied(view, *other))
}

/// What the apply of the layer's open plan does to the objects that its record lists as imported.
pub fn of_plan(layer: LayerView) -> Handover {
    let was_imported =
        |object: &&Digest| layer.record.is_some_and(|record| record.imported_objects().contains(*object));
    let given_up = objects(layer, &[Destroy, Replace, Forget]).map(|(object, _)| object).filter(was_imported);
    let imported = objects(layer, &[Import]).map(|(object, _)| object);
    Handover { imported: imported.cloned().collect(), given_up: given_up.cloned().collect() }
}

/// The layers that have yet to import something which this one forgets.
pub fn importers<'a>(view: View<'a>, layer: LayerView<'a>) -> Vec<LayerView<'a>> {
    let forgotten: BTreeSet<_> = objects(layer, &[Forget]).map(|(object, _)| object).collect();
    if forgotten.is_empty() {
        return Vec::new();
    }
    possible_importers(view, layer).filter(|other| !imports(*other).is_disjoint(&forgotten)).collect()
}

pub fn imports_anything(layer: LayerView) -> bool {
    !imports(layer).is_empty()
}

/// The layers with new `import` blocks and no full plan of them, if this one gives anything up. They may import that very
/// thing.
pub fn unplanned_importers(view: View, layer: LayerView) -> Vec<LayerName> {
    let may_import = |other: &LayerView| {
        let is_superseded = matches!(other.phase(), Phase::Superseded { .. });
        !other.code.layer.dependencies.import_files.is_empty()
            && (other.progress.last_plan().is_none() || other.needs_full_plan() || is_superseded)
            && !other.destroys()
            && view.unseen_code(*other).is_none_or(|code| !code.new.import_blocks.is_subset(&code.old.import_blocks))
    };
    possible_importers(view, layer).filter(may_import).map(|other| other.name.clone()).collect()
}

/// A layer's state, and the states of the superseded layers whose imports it waits for.
pub struct AwaitedImporters(StateKey, BTreeSet<StateKey>);

/// A later change that has taken an importer over sees only the records. It learns there that the usual order is
/// reversed, or else each of the two changes would wait for the other.
pub fn awaited_importers(view: View) -> Vec<AwaitedImporters> {
    let own = view.layers().filter(|layer| view.is_on_branch() && view.is_responsible_for(layer.state()));
    let changes = own.filter_map(|layer| {
        let unplanned = unplanned_importers(view, layer).into_iter().filter_map(|name| view.layer(&name));
        let awaited = importers(view, layer).into_iter().chain(unplanned);
        let superseded = awaited.filter(|other| matches!(other.phase(), Phase::Superseded { .. }));
        let states = superseded.map(|other| other.state().clone()).collect();
        (*layer.record?.awaited_importers() != states).then(|| AwaitedImporters(layer.state().clone(), states))
    });
    changes.collect()
}

impl Decided for AwaitedImporters {
    fn record(self, draft: &mut Draft) {
        draft.ledger.update(&self.0, |record| record.await_importers(self.1));
    }
}

pub fn blockers(view: View, layer: LayerView) -> Vec<Blocker> {
    let lost: Vec<_> = objects(layer, &[Destroy, Replace]).collect();
    let in_change = others(view, layer).map(|other| (other.name, imports(other)));
    let others_before = view.ledger.records().filter(|(state, record)| *state != layer.state() && record.exists());
    let earlier = others_before.map(|(_, record)| (record.name(), record.imported_objects().iter().collect()));
    let mut destroyed = Vec::new();
    for (name, imported) in in_change.chain(earlier).take_while(|_| !lost.is_empty()).filter(|it| !it.1.is_empty()) {
        for (_, changed) in lost.iter().filter(|(object, _)| imported.contains(object)).take(MOST_NAMED) {
            let found = DestroyedImport { address: changed.address.clone(), imported_by: name.clone() };
            destroyed.extend(Some(found).filter(|found| !destroyed.contains(found)));
        }
    }
    destroyed.truncate(MOST_NAMED);
    let destroys = (!destroyed.is_empty()).then_some(Blocker::DestroysImported(destroyed));
    let leads_back = |other: &LayerView| leads_to(*other, layer, |it| importers(view, it));
    let circle = importers(view, layer).into_iter().find(leads_back);
    destroys.into_iter().chain(circle.map(|other| Blocker::MovesBothWays(other.name.clone()))).collect()
}

/// Whether following `next` from the layer `start` comes to the layer `end`.
pub fn leads_to<'a>(start: LayerView<'a>, end: LayerView, next: impl Fn(LayerView<'a>) -> Vec<LayerView<'a>>) -> bool {
    let (mut pending, mut seen) = (vec![start], BTreeSet::from([start.name]));
    while let Some(layer) = pending.pop() {
        pending.extend(next(layer).into_iter().filter(|it| seen.insert(it.name)));
    }
    seen.contains(end.name)
}
