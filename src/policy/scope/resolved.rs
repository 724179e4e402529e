//! Finds the code and the rules that a change (a pull request or an issue) has for one of its layers. The change stores
//! only the layer's name and state, so they are looked up again at each decision.

use std::{collections::BTreeSet, sync::Arc};

use crate::{
    common::ids::{Digest, StateKey},
    layers::{Catalog, Fault, Layer, Mode, Requirement, Trigger, Windows},
    policy::{
        Code, LayerRecord, Ledger,
        gates::{FormerRules, go_ahead},
        state::{Baseline, Generations, PlanBasis},
        view::{LayerView, View},
    },
    run::{Job, PlanOptions, RunSpec, Source},
};

pub struct ResolvedLayer {
    pub layer: Arc<Layer>,
    pub source: Source,
    /// The change's code no longer has the layer. `layer` and `source` are then as they last were.
    pub removed: bool,
    /// The same layer on the base branch, if the pull request moves the layer or changes who its own owners are.
    pub former: Option<Arc<Layer>>,
    /// The rules of the names that the layer had before a move that is merged and not yet applied.
    former_rules: Vec<FormerRules>,
    /// Every layer that this one follows, directly or not.
    pub predecessors: Vec<Arc<Layer>>,
    /// The states whose outputs the layer reads. In a circle of readers, these are no predecessors.
    pub reads: BTreeSet<StateKey>,
    /// The hash of the layer's inputs.
    pub inputs: Digest,
    /// The hash of the inputs together with the layer's settings.
    settings: Digest,
}

impl ResolvedLayer {
    /// Looks in the change's code first, then on its base branch, then in the code that last had the layer.
    pub fn find(view: View, name: &str, state: &StateKey) -> Option<Self> {
        let code = &view.facts.code;
        let (layer, catalog, source) = if let Some(layer) = find_in(&code.catalog, name, state) {
            (layer, &code.catalog, code.source.clone())
        } else if let Some(layer) = find_in(&code.base, name, state) {
            (layer, &code.base, code.source.without_head())
        } else {
            let removed = code.removed_layers.get(state)?;
            (&removed.layer, &removed.catalog, removed.source.clone())
        };
        let removed = code.catalog.by_state(state).is_none();
        let inputs = if removed { Digest::of(["removed"]) } else { layer.inputs.digest() };
        let on_base = find_in(&code.base, name, state).or_else(|| code.base.counterpart(layer, catalog));
        let record = view.ledger.get(state);
        let earlier_approvals = record.into_iter().flat_map(LayerRecord::earlier_approvals);
        // Discovery loses track of a read when the change removes the layer that is read, but the ledger knows the read.
        let same_code_at_tip = record.and_then(LayerRecord::tip).filter(|tip| tip.inputs == inputs);
        let mut reads = catalog.states_read_by(layer);
        reads.extend(same_code_at_tip.into_iter().flat_map(|tip| tip.reads.clone()));
        Some(Self {
            layer: layer.clone(),
            source,
            removed,
            former: on_base.filter(|former| !former.is_known_like(layer) || former.state != layer.state).cloned(),
            former_rules: earlier_approvals.filter_map(|required| required.former_rules.clone()).collect(),
            predecessors: catalog.predecessors(layer).into_iter().cloned().collect(),
            reads,
            inputs,
            settings: layer.plan_digest(),
        })
    }

    /// The layer under its name, and under its former name if it has moved. The rules of both names hold.
    pub fn current_and_former(&self) -> impl Iterator<Item = &Layer> {
        std::iter::once(&self.layer).chain(&self.former).map(|layer| &**layer)
    }

    /// The former layer, if nothing but the likeness of their backends says that the two have the same state.
    pub fn guessed_former(&self) -> Option<&Layer> {
        self.former.as_deref().filter(|former| former.state != self.layer.state)
    }

    /// The layer's own state and its predecessors'.
    pub fn states_in_order(&self) -> impl Iterator<Item = &StateKey> {
        std::iter::once(&self.layer).chain(&self.predecessors).map(|layer| &layer.state)
    }

    /// Every state in which an apply can outdate the layer's plan.
    pub fn states_relied_on(&self) -> impl Iterator<Item = &StateKey> {
        self.states_in_order().chain(&self.reads)
    }

    /// The counters that show whether the layer or a predecessor has been applied, or unlocked, since a plan was made.
    pub fn generations(&self, ledger: &Ledger) -> Generations {
        ledger.generations(self.states_in_order())
    }

    /// What a plan would take for granted if it were started now. A plan holds as long as this stays the same.
    pub fn basis(&self, ledger: &Ledger) -> PlanBasis {
        PlanBasis {
            inputs: self.inputs.clone(),
            settings: self.settings.clone(),
            generations: self.generations(ledger),
            outputs_read: ledger.output_versions(&self.reads),
        }
    }

    pub fn shares_state(&self) -> bool {
        self.layer.faults.iter().any(|fault| matches!(fault, Fault::SharedState { .. }))
    }

    /// Whether a plan with these options leaves part of the code unapplied.
    pub fn is_partial(&self, options: &PlanOptions) -> bool {
        !options.targets.is_empty() || (options.mode == Mode::RefreshOnly && self.layer.settings.mode != options.mode)
    }

    /// The `require` rules of all the layer's names.
    pub fn requirements(&self) -> BTreeSet<Requirement> {
        let former = self.former_rules.iter().flat_map(|rules| &rules.require);
        self.current_and_former().flat_map(|layer| &layer.rules.require).chain(former).copied().collect()
    }

    /// The layer's windows, or those of a former name if it has none. Those of two names might never be open at once.
    pub fn windows(&self) -> Option<&Windows> {
        let former = self.former_rules.iter().map(|rules| &rules.windows);
        self.current_and_former().map(|layer| &layer.rules.windows).chain(former).find(|windows| !windows.is_empty())
    }

    /// The strictest `apply` rule of all the layer's names. The layers before it may hold it back further.
    pub fn own_trigger(&self) -> Trigger {
        let strictness = |trigger: &Trigger| match trigger {
            Trigger::Approval => 0,
            Trigger::Merge => 1,
            Trigger::Manual => 2,
            Trigger::Never => 3,
        };
        // The two names have separate records, so a lock on one would not keep another change from applying the other.
        let guessed_move = self.guessed_former().map(|_| Trigger::Merge);
        let former = self.former_rules.iter().map(|rules| rules.apply);
        let triggers = self.current_and_former().map(|layer| layer.rules.apply).chain(former).chain(guessed_move);
        triggers.max_by_key(strictness).unwrap_or_default()
    }

    /// Whether the layer has the rule `apply: never`.
    pub fn is_plan_only(&self) -> bool {
        self.own_trigger() == Trigger::Never
    }

    /// A hash of the files among the layer's inputs that the pull request itself changes.
    pub fn own_part(&self, code: &Code) -> Digest {
        let on_base = code.base.by_state(&self.layer.state);
        let is_input =
            |path: &str| self.layer.inputs.contains(path) || on_base.is_some_and(|old| old.inputs.contains(path));
        let files = code.own_files.iter().filter(|(path, _)| is_input(path));
        Digest::of(files.flat_map(|(path, content)| [path.as_str(), content]))
    }
}

impl LayerView<'_> {
    /// The layer's baseline once a full plan with this basis, which still holds, is applied or has nothing to do.
    pub fn baseline_after(self, basis: &PlanBasis) -> Baseline {
        let settings_version = self.record.map_or(0, LayerRecord::settings_version);
        Baseline::new(self.code.layer.inputs.clone(), basis.outputs_read.clone(), settings_version)
    }

    pub fn has_new_settings(self) -> bool {
        self.record.is_some_and(LayerRecord::has_new_settings)
    }

    /// Describes a run of this layer for a worker. `source` is what the run checks out.
    pub fn run_spec(self, view: View, source: &Source, job: Job) -> RunSpec {
        RunSpec {
            removed_in: self.code.removed.then(|| view.facts.code.source.clone()),
            go_aheads: go_ahead::for_run(view, self),
            ..RunSpec::new(&self.code.layer, source, job)
        }
    }
}

/// The layer with this state. The name chooses among layers that share the state.
pub(super) fn find_in<'a>(catalog: &'a Catalog, name: &str, state: &StateKey) -> Option<&'a Arc<Layer>> {
    catalog.get(name).filter(|layer| layer.state == *state).or_else(|| catalog.by_state(state))
}
