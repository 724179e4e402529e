//! Works out what one approval, by comment or by review, comes to: what it counts for, and whose approval is still
//! missing after it.

use chrono::{DateTime, Utc};

use crate::{
    common::ids::{LayerName, Person},
    policy::{
        ApprovalSource, AuditEvent, EditKind, MissingApproval, NotCounted,
        edits::review::EditView,
        gates::{Gate, why_not_counted},
        view::View,
    },
};

#[derive(Default)]
pub struct Assessment {
    /// The layers for which the approval counts.
    pub layers: Vec<LayerName>,
    /// The edits for which it counts, such as one to the rules, each with its files.
    pub edits: Vec<(EditKind, Vec<String>)>,
    /// An edit is listed under the name of its first file.
    pub not_counted: Vec<(LayerName, NotCounted)>,
}

impl Assessment {
    pub fn new(view: View, by: &Person, at: DateTime<Utc>, layers: &[LayerName], edits: &[EditView]) -> Self {
        let mut assessment = Self::default();
        for layer in layers.iter().filter_map(|name| view.layer(name)).filter(|layer| !layer.code.is_plan_only()) {
            match why_not_counted(view, layer, by, at) {
                None => assessment.layers.push(layer.name.clone()),
                Some(why) => assessment.not_counted.push((layer.name.clone(), why)),
            }
        }
        for edit in edits {
            match edit.why_not_counted(by, at) {
                None => assessment.edits.push((edit.kind(), edit.files())),
                Some(why) => assessment.not_counted.push((label(*edit), why)),
            }
        }
        assessment
    }

    /// The entries for the audit trail. `always` asks for one on the layers even if the approval counts for none.
    pub fn audit_events(&self, by_means_of: ApprovalSource, always: bool) -> impl Iterator<Item = AuditEvent> {
        let layers = self.layers.clone();
        let of_layers = (always || !layers.is_empty()).then_some(AuditEvent::Approved { by_means_of, layers });
        let of_edits = self.edits.iter().map(move |(kind, files)| AuditEvent::EditApproved {
            by_means_of,
            kind: *kind,
            files: files.clone(),
        });
        of_layers.into_iter().chain(of_edits)
    }
}

/// The approvals that the plans of these layers still lack, and then those that the edits lack.
pub fn still_missing<'a>(
    view: View,
    layers: &[LayerName],
    edits: impl Iterator<Item = EditView<'a>>,
) -> Vec<(LayerName, Vec<MissingApproval>)> {
    let layers = layers.iter().filter_map(|name| view.layer(name));
    let approvable = layers.filter(|layer| {
        let plan = layer.progress.open_plan();
        layer.phase().is_before_apply() && plan.is_some_and(|plan| plan.has_changes() && !plan.has_failed_checks())
    });
    let of_layers = approvable.map(|layer| (layer.name.clone(), Gate::for_request(view, layer).missing));
    let of_edits = edits.map(|edit| (label(edit), edit.gate().missing));
    of_layers.chain(of_edits).filter(|(_, missing)| !missing.is_empty()).collect()
}

fn label(edit: EditView) -> LayerName {
    LayerName::new(edit.files().first().map_or("", String::as_str))
}
