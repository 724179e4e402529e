//! Turns the selectors of a command, which are the words that pick layers, into those layers.
//!
//! Most commands choose among the layers of the change (the pull request or issue) on which they are given. A
//! speculative layer is one that is planned unseen to find out whether changed outputs affect it, so it is not selected
//! by default.

use super::CommandComment;
use crate::{
    common::ids::LayerName,
    layers::{self, Layer, Selector},
    policy::{
        Reply,
        state::{ChangeLayer, Phase, SelectedLayer},
        view::View,
    },
};

/// The layers that a selector may match.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Among {
    Change,
    /// Also any other layer of the branch, if the selector is its full name.
    ChangeOrNamed,
    Repository,
}

/// With no selectors, every layer of the change that people can see. Refuses a selector that matches nothing.
pub fn select(
    view: View,
    comment: &CommandComment,
    selectors: &[String],
    among: Among,
) -> Result<Vec<SelectedLayer>, Reply> {
    let mut selected: Vec<SelectedLayer> = Vec::new();
    if selectors.is_empty() {
        let shown = view.change.layers().filter(|(name, layer)| !layer.is_speculative() && comment.can_act_on(name));
        selected.extend(shown.map(|(name, layer)| of_change(name, layer, false)));
    }
    for selector in selectors {
        let matching = matching(view, comment, selector, among);
        if matching.is_empty() {
            return Err(no_such_layer(view, selector, among));
        }
        for layer in matching {
            match selected.iter_mut().find(|known| known.name == layer.name) {
                Some(known) => known.named |= layer.named,
                None => selected.push(layer),
            }
        }
    }
    if selected.is_empty() { Err(Reply::NoLayers) } else { Ok(selected) }
}

/// For a command that acts on exactly one layer.
pub fn select_one(
    view: View,
    comment: &CommandComment,
    selectors: &[String],
    among: Among,
) -> Result<SelectedLayer, Reply> {
    let [layer] = select(view, comment, selectors, among)?.try_into().map_err(|_| Reply::NeedsOneLayer)?;
    Ok(layer)
}

/// The layers that one selector matches.
pub fn matching(view: View, comment: &CommandComment, word: &str, among: Among) -> Vec<SelectedLayer> {
    // A layer can be denied even while its code cannot be read, so those layers are matched by what is stored of them.
    let lacks_code = |name: &LayerName| view.layer(name).is_none();
    let is_named_exactly = |(name, layer): &(&LayerName, &ChangeLayer)| {
        let by_plan_id = layer.open_plan().is_some_and(|plan| plan.summary.id().eq_ignore_ascii_case(word));
        by_plan_id || (name.as_str() == word && lacks_code(name))
    };
    let named = view.change.layers().filter(is_named_exactly);
    let mut selected: Vec<_> = named.map(|(name, layer)| of_change(name, layer, true)).collect();
    if selected.is_empty() {
        let selector = Selector::parse(word);
        selected.extend(candidates(view, among).filter(|layer| selector.matches(layer)).map(|layer| {
            let named = layer.name.to_lowercase() == word.trim_end_matches('/').to_lowercase();
            SelectedLayer { name: layer.name.clone(), state: layer.state.clone(), named }
        }));
        let record_matches =
            |layer: &ChangeLayer| view.ledger.get(layer.state()).is_some_and(|record| record.is_selected_by(&selector));
        let by_record = view.change.layers().filter(|(name, layer)| lacks_code(name) && record_matches(layer));
        selected.extend(by_record.map(|(name, layer)| of_change(name, layer, false)));
    }
    selected.retain(|layer| match among {
        Among::Change => comment.can_act_on(&layer.name),
        Among::ChangeOrNamed => {
            comment.can_act_on(&layer.name) && (layer.named || view.change.layer(&layer.name).is_some())
        }
        Among::Repository => true,
    });
    selected
}

/// `named` says that the selector was the layer's full name or its plan's id, which approving a destroy requires.
fn of_change(name: &LayerName, layer: &ChangeLayer, named: bool) -> SelectedLayer {
    SelectedLayer { name: name.clone(), state: layer.state().clone(), named }
}

/// The layers that a selector is tried on: the change's visible ones, and then the others that `among` allows.
fn candidates(view: View<'_>, among: Among) -> impl Iterator<Item = &Layer> {
    let shown = view.layers().filter(|layer| !layer.progress.is_speculative()).map(|layer| &layer.code.layer);
    let others = view.facts.code.catalog.layers().iter().filter(move |layer| {
        let is_shown = view.layer(&layer.name).is_some_and(|own| !own.progress.is_speculative());
        !is_shown && (among == Among::Repository || (among == Among::ChangeOrNamed && view.is_tracked_here(layer)))
    });
    shown.chain(others).map(|layer| &**layer)
}

/// The reply to a selector that matches nothing, with the most similar name or environment as a hint.
pub fn no_such_layer(view: View, word: &str, among: Among) -> Reply {
    let names = candidates(view, among).flat_map(|it| [Some(it.name.as_str()), it.environment.as_deref()]).flatten();
    let nearest = Vec::from_iter(layers::nearest(word, names).map(str::to_owned));
    Reply::NoSuchLayer { word: word.chars().take(200).collect(), nearest }
}

/// Whether a word after a bare `approve` or `deny` is meant as a selector, even if it misses this change's layers.
pub fn is_selector(view: View, comment: &CommandComment, word: &str) -> bool {
    let is_like_plan_id = word.len() == 8 && word.chars().all(|c| c.is_ascii_hexdigit());
    let selector = Selector::parse(word);
    let is_in_ledger = || view.ledger.records().any(|(_, it)| it.exists() && it.is_selected_by(&selector));
    is_like_plan_id
        || word.contains('/')
        || !matching(view, comment, word, Among::Repository).is_empty()
        || is_in_ledger()
}

pub fn names(selected: &[SelectedLayer]) -> Vec<LayerName> {
    selected.iter().map(|layer| layer.name.clone()).collect()
}

/// Refuses a command if other changes have taken over all the layers that it selects.
pub fn ensure_not_all_superseded(view: View, names: &[LayerName]) -> Result<(), Reply> {
    let is_superseded =
        |name: &LayerName| view.change.layer(name).is_some_and(|it| matches!(it.phase(), Phase::Superseded { .. }));
    if names.iter().all(is_superseded) { Err(Reply::Superseded(names.to_vec())) } else { Ok(()) }
}
