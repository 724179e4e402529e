//! Keeps rules that get looser from starting an apply.
//!
//! A request for an apply can wait for days, for an approval or for another layer. It remembers the conditions that the
//! rules set when it was made. If the gate opens only because the rules have dropped one of them, the request ends, and
//! someone has to ask again.

use serde::{Deserialize, Serialize};

use super::{ChangedInputs, RequiredApprovals, approvals};
use crate::{
    common::ids::{Digest, LayerName},
    layers::{Check, Layer, Requirement, Trigger, Windows},
    owners::CodeOwners,
    policy::{
        LayerRecord, RequestKind,
        view::{LayerView, View},
    },
};

/// What one version of the rules and of CODEOWNERS asks before a layer's apply. Stored as JSON.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Conditions {
    /// The hash of the layer's rules and of CODEOWNERS.
    rules: Digest,
    approvals: RequiredApprovals,
    apply: Trigger,
    require: Vec<Requirement>,
    max_monthly_increase: Option<f64>,
    /// The hash of each blocking check.
    checks: Vec<Digest>,
    after: Vec<LayerName>,
    #[serde(default, skip_serializing_if = "Windows::is_empty")]
    windows: Windows,
}

impl Conditions {
    pub fn new(layer: &Layer, changed: &ChangedInputs, owners: &CodeOwners) -> Self {
        Self {
            rules: rules_digest(layer, owners),
            approvals: RequiredApprovals::new(layer, changed, owners),
            apply: layer.rules.apply,
            require: layer.rules.require.clone(),
            max_monthly_increase: layer.rules.max_monthly_increase,
            checks: blocking_checks(layer),
            after: layer.after.clone(),
            windows: layer.rules.windows.clone(),
        }
    }

    /// The conditions that the rules set now.
    pub(in crate::policy) fn current(view: View, layer: LayerView) -> Self {
        Self::new(&layer.code.layer, &approvals::inputs_to_approve(view, layer), &view.facts.code.owners)
    }

    /// For code that came together with an edit to the rules. `earlier` is the layer as the rules read it before.
    pub fn keeping_windows_of(self, earlier: Option<&Layer>) -> Self {
        let windows = earlier.map(|layer| &layer.rules.windows).filter(|windows| !windows.is_empty());
        Self { windows: windows.cloned().unwrap_or(self.windows), ..self }
    }

    /// The rules have taken the layer away from Terrace, so giving it back must not apply it.
    pub fn forbid_apply(&mut self) {
        self.apply = Trigger::Never;
    }

    fn hold(&self, view: View, layer: LayerView, kind: RequestKind) -> bool {
        let (now, code) = (&layer.code.layer, &view.facts.code);
        let limit = |limit: Option<f64>| limit.unwrap_or(f64::INFINITY);
        let still_goes_first = |name: &LayerName| {
            layer.code.predecessors.iter().any(|first| first.name == *name) || code.catalog.get(name).is_none()
        };
        let checks = blocking_checks(now);
        let is_open = |windows: &Windows| windows.awaited_opening(view.facts.now).is_none();
        // Under the same rules the gate has weighed the approvals, and knows better which files are still unapplied.
        let is_approved =
            || self.rules == rules_digest(now, &code.owners) || approvals::suffice(view, layer, &self.approvals);

        !(kind == RequestKind::Merge && matches!(self.apply, Trigger::Manual | Trigger::Never))
            && self.require.iter().all(|requirement| now.rules.require.contains(requirement))
            // An environment also has a branch policy and a wait timer.
            && (self.approvals.environment.is_none() || self.approvals.environment == now.rules.github_environment)
            && limit(now.rules.max_monthly_increase) <= limit(self.max_monthly_increase)
            && self.checks.iter().all(|check| checks.contains(check))
            && self.after.iter().all(still_goes_first)
            && (is_open(&self.windows) || !is_open(&now.rules.windows))
            && is_approved()
    }
}

/// Whether the layer's request could start its apply under the rules from when the request was made, provided that it
/// can under today's.
pub fn request_meets_its_conditions(view: View, layer: LayerView) -> bool {
    let Some(request) = layer.progress.request() else { return false };
    let conditions = match request.kind {
        // The rules may have changed again between the merge and the first decision after it.
        RequestKind::Merge => layer.record.and_then(LayerRecord::conditions_at_merge).or(request.conditions()),
        RequestKind::Comment | RequestKind::Override => request.conditions(),
    };
    conditions
        .is_none_or(|conditions| request.kind == RequestKind::Override || conditions.hold(view, layer, request.kind))
}

fn rules_digest(layer: &Layer, owners: &CodeOwners) -> Digest {
    Digest::of([&format!("{:?}", layer.rules), owners.digest.as_deref().unwrap_or_default()])
}

fn blocking_checks(layer: &Layer) -> Vec<Digest> {
    let digest = |check: &Check| Digest::of([serde_json::json!(check).to_string()]);
    layer.settings.checks.iter().filter(|check| check.blocking).map(digest).collect()
}
