//! Finds the layers whose plans are fed differently after a branch has moved: with other var files, backend config,
//! workspace or `TF_VAR_` variables. Such a layer gets a pending change although its code is the same.
//!
//! Both sides of each comparison are read by this version of Terrace and by today's platform rules, so that neither an
//! upgrade nor `TERRACE_CONFIG` makes anything pending.

use std::collections::{BTreeSet, HashMap};

use super::Branch;
use crate::{
    common::ids::{StateKey, UserId},
    layers::{Catalog, Config, Layer, Trigger},
    policy::{LayerRecord, Ledger},
};

/// The states of those `layers`, which are at the branch's new tip, whose settings this step has changed.
pub fn changed<'a>(branch: &Branch, layers: impl Iterator<Item = &'a Layer>) -> BTreeSet<&'a StateKey> {
    let mut by_folder: HashMap<&str, Vec<&Layer>> = HashMap::new();
    for layer in branch.by_earlier_settings.iter().flat_map(|earlier| earlier.layers()) {
        by_folder.entry(&layer.dir).or_default().push(layer);
    }
    let is_changed = |layer: &&Layer| {
        let is_fed_differently = |earlier: &Layer| !earlier.settings.feed_the_same(&layer.settings);
        let by_rules = match branch.by_earlier_settings.and_then(|earlier| earlier.by_state(&layer.state)) {
            Some(earlier) => is_fed_differently(earlier),
            // Another workspace or backend config gives a known folder a new state.
            None => by_folder.get(&*layer.dir).is_some_and(|known| known.iter().copied().all(is_fed_differently)),
        };
        // An edit to a Makefile or the like changes the inputs too, as a rule, and is then planned like code.
        let before = branch.before.and_then(|before| before.catalog.by_state(&layer.state));
        by_rules || before.is_some_and(|before| before.inputs == layer.inputs && is_fed_differently(before))
    };
    layers.filter(|layer| layer.rules.apply != Trigger::Never).filter(is_changed).map(|layer| &layer.state).collect()
}

/// The settings of layers that deploy from other branches come from the default branch too, and whoever edited them
/// there may not approve them. The other branches have to be followed first.
pub fn bar_authors_on_other_branches(ledger: &mut Ledger, branch: &Branch) {
    if branch.name != ledger.repo.default_branch {
        return;
    }
    let edits = branch.commits.iter().filter(|commit| commit.paths.iter().any(|path| is_config(path)));
    let authors: Vec<_> = edits.filter_map(|commit| Some(commit.pull?.1)).collect();
    for state in ledger.states_where(|record| record.branch() != branch.name && record.has_new_settings()) {
        ledger.update(&state, |record| record.add_unapplied_authors(authors.iter().copied()));
    }
}

/// Makes whoever pushed settings straight to a branch an author of those that are unapplied.
pub fn record_direct_push(
    ledger: &mut Ledger,
    branch: &str,
    catalog: &Catalog,
    by: UserId,
    paths: Option<&BTreeSet<String>>,
) {
    let is_pushed = |file: &str| paths.is_none_or(|paths| paths.contains(file));
    let edits_config = branch == ledger.repo.default_branch && Config::paths().any(is_pushed);
    for state in ledger.states_where(LayerRecord::has_new_settings) {
        let is_here = ledger.get(&state).is_some_and(|record| record.branch() == branch);
        if edits_config || (is_here && catalog.by_state(&state).is_some_and(|it| it.settings_files().any(is_pushed))) {
            ledger.update(&state, |record| record.add_unapplied_authors([by]));
        }
    }
}

fn is_config(path: &str) -> bool {
    Config::paths().any(|config| config == path)
}
