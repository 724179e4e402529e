//! Updates the repository's stored records (the ledger) when a branch that layers deploy from moves to a new tip.
//!
//! For each layer, this notes the code at the tip, who altered it, and whose approval it needs. A layer whose code
//! differs from its baseline (the code last applied) then gets a pending change: the pull request or push that must
//! apply it.
//!
//! `branch.before` and `branch.now` are the old and the new tip, both read by the current `.terrace.yml`. If the move
//! edits the rules, `branch.earlier` has the same two tips as the old rules read them.
//!
//! A layer can leave in three ways. It is removed if its code is deleted, and then its resources wait for a destroy. It is
//! retired if Terrace no longer looks after its state. It is suspended if the rules take it away while it has unapplied
//! code, which then must not pass for deployed.

use std::collections::BTreeMap;

use super::{Branch, EarlierRules, settings, tracked_branch};
use crate::{
    common::ids::StateKey,
    layers::{Catalog, Fault, Inputs, Layer, Trigger},
    policy::{
        LayerRecord, Ledger,
        gates::{ChangedInputs, Conditions, RequiredApprovals},
        state::{Handling, Tip},
    },
};

type LayersByState<'a> = BTreeMap<&'a StateKey, &'a Layer>;

/// Compares the layers at the two tips of `branch`, and updates the record of each that was added, altered or removed.
pub fn follow_branch(ledger: &mut Ledger, branch: &Branch) {
    let default_branch = ledger.repo.default_branch.clone();
    let before = layers_before(branch, &default_branch);
    let now = tracked_layers(branch.now.catalog, branch.name, &default_branch);

    let reconfigured = settings::changed(branch, now.values().copied());
    for state in &reconfigured {
        ledger.get_or_create(now[state], branch.name).change_settings();
    }
    // Both tips are read by the same rules, so that no other change of the rules makes a pending change.
    // Unless a layer is known to have unapplied code, its files at the old tip are taken to be deployed.
    for layer in before.values() {
        ledger.get_or_create(layer, branch.name).take_as_deployed(&layer.inputs);
    }
    suspend_layers_taken_away(ledger, branch, &default_branch);
    retire_layers_no_longer_found(ledger, branch, &before);
    for (state, layer) in &now {
        follow_layer(ledger, branch, before.get(state).copied(), layer, reconfigured.contains(state));
    }
    settings::bar_authors_on_other_branches(ledger, branch);
    for (_, old) in before.iter().filter(|(state, _)| !now.contains_key(*state)) {
        follow_removal(ledger, branch, old);
    }
    ledger.repo.tips.insert(branch.name.to_owned(), branch.now.source.base.clone());
    ledger.assign_pending_changes();
}

/// The layers that deploy from `branch`. Of several layers that share a state, the first stands for all.
fn tracked_layers<'a>(catalog: &'a Catalog, branch: &str, default_branch: &str) -> LayersByState<'a> {
    let layers = catalog.layers().iter().rev().filter(|layer| tracked_branch(layer, default_branch) == branch);
    layers.map(|layer| (&layer.state, &**layer)).collect()
}

/// The layers of the earlier tip.
fn layers_before<'a>(branch: &Branch<'a>, default_branch: &str) -> LayersByState<'a> {
    let tracked = |catalog| tracked_layers(catalog, branch.name, default_branch);
    let mut layers = branch.before.map(|before| tracked(before.catalog)).unwrap_or_default();
    layers.retain(|_, layer| rules_of_deleted_dir(branch, layer).is_none());
    let by_earlier_rules = branch.earlier.iter().flat_map(|earlier| tracked(earlier.before.catalog));
    layers.extend(by_earlier_rules.filter(|(_, layer)| rules_of_deleted_dir(branch, layer).is_some()));
    layers
}

/// If one step deletes a layer's folder and edits the rules, only the earlier rules still say what was in the folder.
fn rules_of_deleted_dir<'b, 'a>(branch: &'b Branch<'a>, layer: &Layer) -> Option<&'b EarlierRules<'a>> {
    branch.earlier.as_ref().filter(|earlier| earlier.deleted_dirs.contains(&*layer.dir))
}

/// Sees to the layers that the rules no longer have applied from this branch: by `ignore`, `apply: never` or `branch`.
fn suspend_layers_taken_away(ledger: &mut Ledger, branch: &Branch, default_branch: &str) {
    let is_applied_from_here =
        |layer: &Layer| layer.rules.apply != Trigger::Never && tracked_branch(layer, default_branch) == branch.name;
    let is_dropped = |layer: &Layer| match branch.now.catalog.by_state(&layer.state) {
        Some(now) => now.rules.apply == Trigger::Never,
        None => branch.now.catalog.get(&layer.name).is_none(),
    };
    // Code that came together with the edit of the rules is not in the ledger yet, and must count as unapplied too.
    if let Some(earlier) = &branch.earlier {
        for layer in earlier.now.layers().iter().filter(|layer| is_applied_from_here(layer) && is_dropped(layer)) {
            if let Some(old) = earlier.before.catalog.by_state(&layer.state) {
                ledger.get_or_create(old, branch.name).take_as_deployed(&old.inputs);
            }
            ledger.get_or_create(layer, branch.name).set_tip_inputs(layer.inputs.digest());
            follow_new_inputs(ledger, branch, None, layer, &layer.inputs);
        }
    }
    for layer in branch.now.catalog.layers().iter().filter(|layer| !is_applied_from_here(layer)) {
        if ledger.get(&layer.state).is_some_and(|record| record.branch() == branch.name) {
            ledger.update(&layer.state, LayerRecord::suspend);
        }
    }
}

/// A state that today's rules find at neither tip is ignored now, or its layer has been given another state.
fn retire_layers_no_longer_found(ledger: &mut Ledger, branch: &Branch, before: &LayersByState) {
    for state in ledger.states_where(|record| record.branch() == branch.name && record.tip().is_some()) {
        if !before.contains_key(&state) && branch.now.catalog.by_state(&state).is_none() {
            ledger.update(&state, |record| {
                record.suspend();
                record.retire(None);
            });
        }
    }
}

/// `layer` is at the new tip, and `old` is the layer with the same state at the earlier tip.
fn follow_layer(ledger: &mut Ledger, branch: &Branch, old: Option<&Layer>, layer: &Layer, is_reconfigured: bool) {
    let old = old.or_else(|| Some(&**branch.before?.catalog.counterpart(layer, branch.now.catalog)?));
    let reads = branch.now.catalog.states_read_by(layer);
    let current_versions = ledger.output_versions(&reads);
    let tip = Tip { inputs: layer.inputs.digest(), reads, handling: handling(layer) };

    let record = ledger.get_or_create(layer, branch.name);
    let is_altered = match old {
        Some(old) => old.inputs != layer.inputs,
        None => record.tip().is_none_or(|known| known.inputs != tip.inputs),
    };
    record.follow_tip(layer, branch.name, tip, &current_versions);
    if layer.rules.apply != Trigger::Never && (is_altered || is_reconfigured || record.is_suspended()) {
        record.resume();
        follow_new_inputs(ledger, branch, old, layer, &layer.inputs);
    }
}

/// Whether Terrace applies the layer, only plans it, or cannot apply it for lack of a remote state of its own.
fn handling(layer: &Layer) -> Handling {
    if layer.rules.apply == Trigger::Never {
        Handling::PlanOnly
    } else if layer.faults.iter().any(|fault| matches!(fault, Fault::SharedState { .. } | Fault::LocalState)) {
        Handling::WithoutOwnState
    } else {
        Handling::Applied
    }
}

/// `old` was at the earlier tip, and no layer that deploys from this branch has its state any more.
fn follow_removal(ledger: &mut Ledger, branch: &Branch, old: &Layer) {
    let last_seen = rules_of_deleted_dir(branch, old).map(|earlier| earlier.before).or(branch.before);
    let last_code = last_seen.map(|snapshot| snapshot.source.clone());
    // There is nothing to destroy if the layer lives on with another state, or if Terrace could never apply it.
    let lives_on = branch.now.catalog.carries_on(old, branch.before.unwrap_or(branch.now).catalog);
    if lives_on || old.rules.apply == Trigger::Never || !old.faults.is_empty() {
        ledger.update(&old.state, |record| record.retire(last_code));
    } else {
        ledger.update(&old.state, |record| record.remove_from_branch(last_code));
    }
    follow_new_inputs(ledger, branch, Some(old), old, &Inputs::default());
}

/// The branch now has `inputs` for the layer. Hands the layer to whoever altered it last, and notes who may not approve
/// the new code and whose approval it needs in any case.
fn follow_new_inputs(ledger: &mut Ledger, branch: &Branch, old: Option<&Layer>, layer: &Layer, inputs: &Inputs) {
    let has_new_settings = ledger.get(&layer.state).is_some_and(LayerRecord::has_new_settings)
        || old.is_some_and(|old| !old.settings.feed_the_same(&layer.settings));
    let is_input = |path: &String| {
        let is_read_by = |layer: &Layer| {
            layer.inputs.contains(path) || (has_new_settings && layer.settings_files().any(|file| file == path))
        };
        is_read_by(layer) || old.is_some_and(is_read_by)
    };
    let commits: Vec<_> = branch.commits.iter().filter(|commit| commit.paths.iter().any(is_input)).collect();
    let last = commits.last();
    ledger.update(&layer.state, |record| {
        record.follow_commit(last.map(|last| last.commit.clone()), last.and_then(|last| Some(last.pull?.0)));
        if record.may_differ() {
            record.add_unapplied_authors(commits.iter().filter_map(|commit| Some(commit.pull?.1)));
            let changed_paths = inputs.differing(record.baseline_inputs().unwrap_or(&Inputs::default()));
            let changed = ChangedInputs::new(layer, changed_paths, branch.now.catalog);
            if last.is_some() || record.conditions_at_merge().is_none() {
                let earlier = branch.earlier.as_ref().and_then(|earlier| earlier.now.by_state(&layer.state));
                let conditions = Conditions::new(layer, &changed, branch.owners);
                record.note_conditions(conditions.keeping_windows_of(earlier.map(|it| &**it)));
            }
            for approvals in earlier_approvals(branch, old, layer, changed) {
                record.require_until_applied(approvals);
            }
        }
    });
}

/// The approvals that the new code would have needed before this step. Code must not escape them by moving its layer,
/// by deleting the other readers of a shared file, or by coming together with looser rules.
fn earlier_approvals(
    branch: &Branch,
    old: Option<&Layer>,
    layer: &Layer,
    mut changed: ChangedInputs,
) -> Vec<RequiredApprovals> {
    let is_no_longer_shared =
        !changed.needs_layer_owners() && branch.before.is_some_and(|before| changed.was_shared_in(before.catalog));
    if is_no_longer_shared {
        changed.require_layer_owners();
    }
    let required_for = |earlier: &Layer, owners| match earlier.name == layer.name {
        true => RequiredApprovals::new(earlier, &changed, owners),
        false => RequiredApprovals::of_former_name(earlier, &changed, owners),
    };
    let former = old.filter(|old| is_no_longer_shared || !old.is_known_like(layer));
    let mut required = Vec::from_iter(former.map(|old| required_for(old, branch.owners)));
    if let Some(EarlierRules { now, before, owners, .. }) = &branch.earlier {
        let as_known = [*now, before.catalog].map(|it| it.by_state(&layer.state).or_else(|| it.get(&layer.name)));
        required.extend(as_known.iter().flatten().map(|earlier| required_for(earlier, owners)));
        if as_known.iter().all(Option::is_none) {
            required.push(RequiredApprovals::by_default(layer, &changed, owners));
        }
    }
    required
}
