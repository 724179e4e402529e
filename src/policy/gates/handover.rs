//! Keeps an object safe while a change moves it from one layer's state to another's. The layer that gives it up must
//! forget it, not destroy it, and only after the other layer has imported it.

use std::collections::BTreeSet;

use super::{changed_inputs, order::is_outstanding};
use crate::{
    common::ids::{Digest, LayerName},
    layers::ChangeAction::{self, Destroy, Forget, Import, Replace},
    policy::{
        Blocker, DestroyedImport,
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

/// The layers that have yet to import something which this one forgets.
pub fn importers<'a>(view: View<'a>, layer: LayerView<'a>) -> Vec<LayerView<'a>> {
    let forgotten: BTreeSet<_> = objects(layer, &[Forget]).map(|(object, _)| object).collect();
    if forgotten.is_empty() {
        return Vec::new();
    }
    let takes_over = |other: &LayerView| !imports(*other).is_disjoint(&forgotten) && is_outstanding(view, *other);
    others(view, layer).filter(takes_over).collect()
}

pub fn imports_anything(layer: LayerView) -> bool {
    !imports(layer).is_empty()
}

/// The layers with new `import` blocks and no plan yet, if this one gives anything up. They may import that very thing.
pub fn unplanned_importers(view: View, layer: LayerView) -> Vec<LayerName> {
    if objects(layer, &[Destroy, Replace, Forget]).next().is_none() {
        return Vec::new();
    }
    let may_import = |other: &LayerView| {
        let files = &other.code.layer.dependencies.import_files;
        !files.is_empty()
            && other.progress.last_plan().is_none()
            && !other.destroys()
            && is_outstanding(view, *other)
            && changed_inputs(*other).iter().any(|path| files.contains(path))
    };
    others(view, layer).filter(may_import).map(|other| other.name.clone()).collect()
}

pub fn blockers(view: View, layer: LayerView) -> Vec<Blocker> {
    let lost: Vec<_> = objects(layer, &[Destroy, Replace]).collect();
    let mut destroyed = Vec::new();
    for other in others(view, layer).take_while(|_| !lost.is_empty()) {
        let imported = imports(other);
        destroyed.extend(
            lost.iter().filter(|(object, _)| imported.contains(object)).map(|(_, changed)| DestroyedImport {
                address: changed.address.clone(),
                imported_by: other.name.clone(),
            }),
        );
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
