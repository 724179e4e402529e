//! Notes since when the rule `self_approval` has held for each layer. An author's approval counts only if the rule held
//! when it was given, so turning the rule on makes no earlier comment, review or merge an approval.

use chrono::{DateTime, TimeDelta, Utc};

use super::opinions::{Subject, all_opinions};
use crate::{
    common::ids::LayerName,
    policy::{
        draft::{Decided, Draft},
        state::SelfApproval,
        view::{LayerView, View},
    },
};

/// Terrace reads the new rules a moment after they are merged, and an approval from that moment is meant for them.
const TIME_TO_NOTICE: TimeDelta = TimeDelta::seconds(5);

pub struct RuleChange(LayerName, SelfApproval);

/// Finds the layers for which the rule has been turned on or off.
pub fn follow(view: View) -> Vec<RuleChange> {
    // A removed layer that another change has taken over is about to leave this one.
    let layers = view.layers().filter(|layer| !layer.code.removed || view.is_responsible_for(layer.state()));
    let changes = layers.filter_map(|layer| {
        let now = match (layer.progress.self_approval(), is_set(layer)) {
            (SelfApproval::Off, true) => SelfApproval::Since(after_known_opinions(view, layer)),
            (SelfApproval::Always | SelfApproval::Since(_), false) => SelfApproval::Off,
            _ => return None,
        };
        Some(RuleChange(layer.name.clone(), now))
    });
    changes.collect()
}

/// Whether the rules of all the layer's names allow it now.
pub fn is_set(layer: LayerView) -> bool {
    layer.code.current_and_former().all(|named| named.rules.self_approval)
}

/// GitHub's timestamps are whole seconds.
fn after_known_opinions(view: View, layer: LayerView) -> DateTime<Utc> {
    let newest = all_opinions(view, Subject::Layer(layer)).last().map(|opinion| opinion.at + TimeDelta::seconds(1));
    newest.unwrap_or_default().max(view.facts.now - TIME_TO_NOTICE)
}

impl Decided for RuleChange {
    fn record(self, draft: &mut Draft) {
        draft.update_layer(&self.0, |layer| layer.follow_self_approval(self.1));
    }
}
