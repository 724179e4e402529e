//! Has a change (a pull request or an issue) bring stale readers up to date. A reader is a layer that reads the outputs
//! of another, the writer. It is stale if those have changed since, as `state/stale_readers.rs` works out.
//!
//! A reader that is not in the change joins it speculatively, and leaves again if its plan has nothing to do. A layer
//! that the change had finished with is reopened. A reader's open plan needs nothing from here: it expires by its basis.

use super::{ResolvedLayer, membership::Leave, resolved::find_in};
use crate::{
    common::ids::{LayerName, StateKey},
    layers::{Layer, Mode},
    policy::{
        LayerRecord, Stage,
        draft::{Decided, Draft},
        state::{ChangeLayer, Handling, Joined, OutputVersions, Phase, Request},
        view::{LayerView, View},
    },
};

/// How the layer joins the change, if the change has made it stale and it deploys from the change's branch.
pub fn joins(view: View, layer: &Layer) -> Option<Joined> {
    // Only a change that has applied something can have changed outputs.
    if view.change.applied_generations().is_empty() || !view.is_tracked_here(layer) {
        return None;
    }
    let reader = view.ledger.get(&layer.state)?;
    let tip = reader.tip().filter(|tip| tip.handling != Handling::WithoutOwnState)?;
    // The change's code can know of a read that the branch does not, as when the change adds the layer that is read.
    let reads = view.facts.code.catalog.states_read_by(layer);
    let mut writers = reads.union(&tip.reads).filter_map(|read| view.ledger.writer_ahead_of(reader, read));
    let writer = writers.find(|writer| has_own_outputs(view, writer))?;
    Some(Joined::Reader { of: Some(writer.name().clone()), speculative: true })
}

/// The name of a layer whose outputs a reader has read. None for a layer of another repository.
type WriterName = Option<LayerName>;

fn name_of(writer: &LayerRecord) -> WriterName {
    Some(writer.name().clone())
}

/// A layer that `reader` has yet to catch up with, if there is one.
pub fn writer_ahead_of(view: View, reader: &LayerRecord) -> Option<WriterName> {
    let here = view.ledger.writers_ahead_of(reader).next().map(name_of);
    here.or(view.ledger.is_behind_another_repository(reader).then_some(None))
}

/// A layer whose outputs this change has changed, and that `reader` has yet to catch up with.
pub fn own_writer_ahead_of<'a>(view: View<'a>, reader: &'a LayerRecord) -> Option<&'a LayerRecord> {
    view.ledger.writers_ahead_of(reader).find(|writer| has_own_outputs(view, writer))
}

fn has_own_outputs(view: View, writer: &LayerRecord) -> bool {
    match writer.outputs_owner() {
        Some(owner) => owner.change == view.facts.key,
        // A pull request that was reopened, or has unlocked the layer, is still on its way to merging these outputs.
        None => view.stage == Stage::Open && writer.abandoned_by().is_some_and(|it| Some(it) == view.facts.key.pull()),
    }
}

/// A layer that the change had finished with has to be planned again, because `writer` has been applied since.
pub struct Reopen {
    name: LayerName,
    writer: WriterName,
    request: Option<Request>,
}

/// Finds the finished layers that a later apply of another layer may have affected.
pub fn layers_to_reopen(view: View) -> Vec<Reopen> {
    let finished = view.change.layers().filter(|(_, layer)| layer.phase().is_finished() && !is_destroyed(view, layer));
    finished
        .filter_map(|(name, layer)| {
            let writer = writer_ahead(view, name, layer)
                .or_else(|| predecessor_applied_since(view, name, layer).map(name_of))?;
            // The merge asked for its own change, and not for what another repository does later.
            let request = view.request_from_merge().filter(|_| writer.is_some());
            Some(Reopen { name: name.clone(), writer, request })
        })
        .collect()
}

/// A layer whose outputs have changed since the change finished with this one, if the change is to see to that.
fn writer_ahead(view: View, name: &str, layer: &ChangeLayer) -> Option<WriterName> {
    if view.stage != Stage::Open {
        let record = view.ledger.get(layer.state())?;
        return match layer.phase() {
            // New code is planned in any case, and not as a reader.
            _ if record.pending() == Some(view.facts.key) => {
                writer_ahead_of(view, record).filter(|_| !record.differs())
            }
            Phase::Superseded { .. } => None,
            // Another change has the layer by now. Reopening hands the layer over, so that it does not pass for current.
            _ => own_writer_ahead_of(view, record).map(name_of),
        };
    }
    // The baseline may be another change's by now, so an open pull request goes by what its own apply has read.
    let code = ResolvedLayer::find(view, name, layer.state())?;
    let current = view.ledger.output_versions(&code.reads);
    let read = layer.phase().basis()?.outputs_read.behind(&current).next()?;
    Some(view.ledger.writer_here(read).and_then(name_of))
}

/// A predecessor that this change has applied after it finished with the layer. The layer may depend on what the
/// predecessor has made without reading its outputs, for example through a data source.
fn predecessor_applied_since<'a>(view: View<'a>, name: &str, layer: &ChangeLayer) -> Option<&'a LayerRecord> {
    let (catalog, applied) = (&view.facts.code.catalog, view.change.applied_generations());
    let seen = match layer.phase() {
        _ if applied.is_empty() || had_destroy_plan(layer) => return None,
        Phase::Applied { basis, .. } => &basis.generations,
        Phase::Settled { generations } => generations,
        _ => return None,
    };
    let predecessors = catalog.predecessors(find_in(catalog, name, layer.state())?);
    let newer = predecessors.into_iter().find(|first| seen.of(&first.state) < applied.of(&first.state))?;
    view.ledger.get(&newer.state)
}

fn had_destroy_plan(layer: &ChangeLayer) -> bool {
    layer.last_plan().is_some_and(|plan| plan.options.mode == Mode::Destroy)
}

/// Whether this change has destroyed the layer, and no other has applied it since.
fn is_destroyed(view: View, layer: &ChangeLayer) -> bool {
    let last_apply = view.ledger.get(layer.state()).and_then(LayerRecord::last_apply);
    matches!(layer.phase(), Phase::Applied { .. })
        && had_destroy_plan(layer)
        && last_apply.is_some_and(|apply| apply.change == view.facts.key)
}

impl Decided for Reopen {
    fn record(self, draft: &mut Draft) {
        draft.update_layer(&self.name, |layer| layer.reopen(self.writer, self.request));
    }
}

/// The deployed layer has nothing to do about these versions of the outputs that it reads.
pub struct CatchUp {
    state: StateKey,
    versions: OutputVersions,
}

impl Decided for CatchUp {
    fn record(self, draft: &mut Draft) {
        draft.ledger.update(&self.state, |record| record.catch_up_with(&self.versions));
    }
}

/// Layers are destroyed in reverse, so a writer's destroy comes after its readers'. That must not offer them again.
pub fn destroyed_readers(view: View) -> Vec<CatchUp> {
    let destroyed = view.change.layers().map(|(_, layer)| layer).filter(|layer| is_destroyed(view, layer));
    destroyed
        .filter_map(|layer| {
            let reads = &view.ledger.get(layer.state())?.tip()?.reads;
            Some(CatchUp { state: layer.state().clone(), versions: view.ledger.output_versions(reads) })
        })
        .collect()
}

/// What follows from a plan that has nothing to do.
pub enum EmptyPlan {
    /// The plan is of the deployed code, which therefore fits the outputs that the plan has read.
    UpToDate { catch_up: CatchUp, leave: Option<Leave> },
    /// The plan is of other code than is deployed, so the reader stays stale. It is shown, or it would join for ever.
    Inconclusive(LayerName),
}

/// Finds the plans with nothing to do, each of which may show that its layer fits the newest outputs.
pub fn empty_plans(view: View) -> Vec<EmptyPlan> {
    if !view.may_run() || view.stage == Stage::Closed {
        return Vec::new();
    }
    view.layers().filter(|layer| layer.progress.has_nothing_to_do()).filter_map(|it| empty_plan(view, it)).collect()
}

fn empty_plan(view: View, layer: LayerView) -> Option<EmptyPlan> {
    let (basis, speculative) = (layer.phase().basis()?, layer.progress.is_speculative());
    let baseline = layer.record.and_then(LayerRecord::baseline);
    let is_of_deployed_code = baseline.is_some_and(|baseline| *baseline.digest() == basis.inputs);
    if !is_of_deployed_code || layer.needs_full_plan() || !basis.holds(&layer.code.basis(view.ledger)) {
        return speculative.then(|| EmptyPlan::Inconclusive(layer.name.clone()));
    }
    let catch_up = CatchUp { state: layer.state().clone(), versions: basis.outputs_read.clone() };
    Some(EmptyPlan::UpToDate { catch_up, leave: speculative.then(|| Leave(layer.name.clone())) })
}

impl Decided for EmptyPlan {
    fn record(self, draft: &mut Draft) {
        match self {
            Self::UpToDate { catch_up, leave } => {
                catch_up.record(draft);
                leave.record(draft);
            }
            Self::Inconclusive(name) => draft.update_layer(&name, ChangeLayer::stop_speculating),
        }
    }
}
