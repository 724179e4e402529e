//! The gate before a plan with new powers: whose word is a go-ahead, and for which powers.
//!
//! A worker finds the new powers, since that may take downloading modules, and ends the run as held. Each run is told
//! which powers have had a go-ahead.

use chrono::{DateTime, Utc};

use super::{clearance::PUSHER_PATIENCE, self_approval};
use crate::{
    common::ids::Person,
    layers::powers::Power,
    policy::{
        Blocker, LayerRecord, NoGoAhead, PublicationKey, Renewal,
        state::Phase,
        view::{LayerView, View},
    },
    run::GoAheads,
};

pub fn blocker(layer: LayerView) -> Option<Blocker> {
    let powers = layer.progress.powers_awaiting_go_ahead();
    (matches!(layer.phase(), Phase::Held { .. }) && !powers.is_empty()).then(|| Blocker::NewPowers(powers.to_vec()))
}

/// What a run of the layer may do without being held. A destroy reads the other layers' states, so it needs their
/// go-aheads too.
pub fn for_run(view: View, layer: LayerView) -> GoAheads {
    let layers = view.change.layers().filter(|(name, _)| *name == layer.name || layer.destroys());
    let given = layers.filter(|(_, progress)| !progress.allowed_powers().is_empty());
    // An open pull request can also alter files that a run is given and that are no inputs.
    let is_settled = layer.code.source.head.is_none() || layer.code.removed;
    let baseline = layer.record.and_then(LayerRecord::baseline_inputs);
    GoAheads {
        given: given.map(|(name, progress)| (name.clone(), progress.allowed_powers().clone())).collect(),
        is_deployed_code: is_settled && baseline == Some(&layer.code.layer.inputs),
    }
}

/// Why a held layer is to be looked at again. Any new commit counts, since the default branch may now have the power.
pub fn reason_to_look_again(layer: LayerView) -> Option<Renewal> {
    let Phase::Held { source, .. } = layer.phase() else { return None };
    if layer.progress.powers_awaiting_go_ahead().is_empty() {
        Some(Renewal::Asked)
    } else if source.head != layer.code.source.head {
        Some(Renewal::Pushed)
    } else {
        (*source != layer.code.source).then_some(Renewal::BaseMoved)
    }
}

/// The waiting powers for which the word of the writer `by`, given at the time `at`, is a go-ahead. If there are none,
/// the error says why.
pub fn covered_powers<'a>(
    view: View,
    layer: LayerView<'a>,
    by: &Person,
    at: DateTime<Utc>,
) -> Result<Vec<&'a Power>, NoGoAhead> {
    let mut powers: Vec<_> = layer.progress.powers_awaiting_go_ahead().iter().collect();
    if !(self_approval::is_set(layer) && layer.progress.self_approval().held_at(at)) {
        powers.retain(|power| !is_author(view, layer, power, by));
        if powers.is_empty() {
            return Err(NoGoAhead::OwnPower);
        }
        let is_patient = view.change.head().is_some_and(|head| view.facts.now < head.seen_at + PUSHER_PATIENCE);
        if !view.facts.pusher_known && is_patient {
            return Err(NoGoAhead::PusherUnknown);
        }
    }
    powers.retain(|power| view.was_published_before(&PublicationKey::power(layer.name, &power.id), at));
    if powers.is_empty() { Err(NoGoAhead::TooEarly) } else { Ok(powers) }
}

fn is_author(view: View, layer: LayerView, power: &Power, person: &Person) -> bool {
    let in_pull = view.facts.pull.as_ref().map(|pull| pull.authors_of(|file| power.files.contains(file)));
    let on_branch = layer.record.filter(|_| view.is_on_branch()).map(LayerRecord::unapplied_authors);
    in_pull.iter().chain(on_branch).any(|authors| authors.contains(&person.id))
}
