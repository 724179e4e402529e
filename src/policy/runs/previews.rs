//! Says which plans get a preview, and takes the previews in.
//!
//! A preview is a plan without the refresh, which a worker makes beside a slow plan. It is shown, and can be approved,
//! like the first plan of a series. It is never saved, and so can never be applied.

use chrono::{DateTime, Utc};

use crate::{
    common::ids::LayerName,
    layers::Mode,
    policy::{
        Progress, RequestKind,
        draft::{Decided, Draft},
        gates::Gate,
        state::Phase,
        view::{LayerView, View},
    },
    run::PlanSummary,
};

pub struct NewPreview {
    name: LayerName,
    summary: Box<PlanSummary>,
    made_at: DateTime<Utc>,
}

/// Whether someone could be waiting to read the layer's next plan. A preview replaces the plan on show, so there is
/// none once that plan has an approval or a request to lose.
pub fn is_wanted(view: View, layer: LayerView) -> bool {
    layer.code.layer.rules.preview
        && view.facts.pull.is_some()
        && view.scope.stop().is_none()
        && !layer.progress.is_speculative()
        && layer.plan_options().mode != Mode::RefreshOnly
        && layer.progress.request().is_none_or(|request| request.kind == RequestKind::Merge)
        && (layer.progress.open_plan().is_none() || Gate::of(view, layer).approvals.is_empty())
}

pub fn new_previews(view: View) -> Vec<NewPreview> {
    let new = view.layers().filter_map(|layer| {
        let Phase::Planning { run, preview: None, .. } = layer.phase() else { return None };
        let Progress::Previewed(summary) = view.facts.runs.get(&run.id)? else { return None };
        let new = || NewPreview { name: layer.name.clone(), summary: summary.clone(), made_at: view.facts.now };
        is_wanted(view, layer).then(new)
    });
    new.collect()
}

impl Decided for NewPreview {
    fn record(self, draft: &mut Draft) {
        draft.update_layer(&self.name, |layer| layer.preview_succeeded(*self.summary, self.made_at));
    }
}
