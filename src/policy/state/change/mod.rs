//! What the policy remembers about one change between decisions. A change is a pull request, or the issue for a direct
//! push, for drift, for changed outputs, or for undoing what an unmerged pull request applied (a way back).

mod applies;
mod conversation;
mod edits;

use std::collections::{BTreeMap, BTreeSet};

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use self::edits::SeenEdits;
use super::{Apply, ChangeLayer, ForceUnlock, Generations, Notified, Phase, Verdict};
use crate::{
    common::ids::{CommentId, LayerName, Oid, RunId, StateKey},
    layers::EDITION,
    policy::{ApprovalSource, EndedApply, Stage},
    run::Source,
};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Change {
    /// None until the change's first decision.
    seen: Option<Seen>,
    /// When the pull request was opened or last started over, by GitHub's clock.
    started_at: DateTime<Utc>,
    /// The head that the layers were last compared with. This lags behind the newest head during a conflict.
    compared_head: Option<Oid>,
    discovered: Option<Discovered>,
    layers: BTreeMap<LayerName, ChangeLayer>,
    /// For a change that is no pull request, the layer that it was made for, which its issue is named after.
    title: Option<LayerName>,
    /// The `approve` and `deny` comments.
    verdicts: Vec<Verdict>,
    /// The ids of the reviews that are on the audit trail.
    audited_reviews: BTreeSet<i64>,
    /// The ids of the approving reviews whose givers were seen to have no write access.
    #[serde(default)]
    void_reviews: BTreeSet<i64>,
    /// Approvals, each with the `org/slug` of a team that its giver was seen not to be in.
    #[serde(default)]
    outsiders: BTreeSet<(ApprovalSource, String)>,
    /// The edits that need an approval of their own, such as one to the rules.
    #[serde(default)]
    edits: SeenEdits,
    /// The newest `terrace cancel`, which a request that is delivered late must not undo.
    last_cancel: Option<CommentId>,
    /// The newest comment that asked for a run, which a `terrace cancel` that is delivered late must not stop.
    last_run_request: Option<CommentId>,
    applies: Vec<Apply>,
    force_unlocks: Vec<ForceUnlock>,
    /// For each state that this change has applied, the generation that its last apply left.
    applied_generations: Generations,
    /// The applies that have ended since the last comment about applies.
    unannounced_applies: Vec<EndedApply>,
    /// What people have been told already.
    notified: Notified,
    /// The layer's drift round for which a plan was last started.
    drift_round: u64,
}

/// How the change stood at its last decision.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Seen {
    stage: Stage,
    branch: String,
    head: Head,
}

/// The pull request's head, or the tracked branch's tip.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Head {
    pub commit: Oid,
    /// Numbers the change's heads, because a force-push can bring back a commit that was the head before.
    pub count: u32,
    pub seen_at: DateTime<Utc>,
    /// Whether a writer has said `terrace plan` for this head, as one must for a fork or an outsider.
    pub vouched_for: bool,
}

/// The code in which the layers' inputs were last looked for, and the edition of discovery that did so.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Discovered {
    source: Source,
    edition: String,
}

/// What those who gather the facts need to know.
impl Change {
    /// The runs whose progress the next decision needs.
    pub fn awaited_runs(&self) -> Vec<RunId> {
        let applies = self.applies.iter().map(|apply| apply.run);
        self.awaited_plans().chain(applies).chain(self.force_unlocks.iter().map(|unlock| unlock.run)).collect()
    }

    pub fn states(&self) -> impl Iterator<Item = &StateKey> {
        self.layers.values().map(ChangeLayer::state)
    }

    /// The branch that the change was last decided for.
    pub fn branch(&self) -> Option<&str> {
        self.seen.as_ref().map(|seen| seen.branch.as_str())
    }

    /// After an upgrade of Terrace: the code that an earlier edition of discovery has read for this change.
    pub fn source_to_rediscover(&self) -> Option<&Source> {
        self.discovered.as_ref().filter(|discovered| discovered.edition != EDITION).map(|discovered| &discovered.source)
    }
}

/// The change as a whole.
impl Change {
    pub(in crate::policy) fn stage(&self) -> Option<Stage> {
        self.seen.as_ref().map(|seen| seen.stage)
    }

    pub(in crate::policy) fn head(&self) -> Option<&Head> {
        self.seen.as_ref().map(|seen| &seen.head)
    }

    pub(in crate::policy) fn started_at(&self) -> DateTime<Utc> {
        self.started_at
    }

    /// Whether the head has moved since the layers were last compared with the code.
    pub(in crate::policy) fn has_new_head(&self) -> bool {
        self.compared_head.as_ref() != self.head().map(|head| &head.commit)
    }

    /// Notes how the change stands now. A new head commit gets the next number, and nobody has vouched for it yet.
    pub(in crate::policy) fn see(&mut self, stage: Stage, branch: String, commit: Oid, now: DateTime<Utc>) {
        let head = match self.seen.take().map(|seen| seen.head) {
            Some(head) if head.commit == commit => head,
            earlier => {
                let count = earlier.map_or(1, |head| head.count + 1);
                Head { commit, count, seen_at: now, vouched_for: false }
            }
        };
        self.seen = Some(Seen { stage, branch, head });
    }

    /// Forgets the layers, and with their plans the approvals, as when a pull request is reopened. Denials stay.
    pub(in crate::policy) fn start_over(&mut self, at: DateTime<Utc>) {
        self.layers.clear();
        self.see_edits(BTreeMap::new());
        (self.started_at, self.notified) = (at, Notified::default());
        if let Some(Seen { head, .. }) = &mut self.seen {
            (head.count, head.vouched_for) = (head.count + 1, false);
        }
    }

    pub(in crate::policy) fn close(&mut self) {
        self.layers.retain(|_, layer| !layer.is_speculative());
        self.layers.values_mut().for_each(ChangeLayer::close);
    }

    pub(in crate::policy) fn vouch_for_head(&mut self) {
        if let Some(seen) = &mut self.seen {
            seen.head.vouched_for = true;
        }
    }

    /// The layers have been compared with this code, which is that of the present head.
    pub(in crate::policy) fn mark_compared(&mut self, source: Source) {
        self.compared_head = self.head().map(|head| head.commit.clone());
        self.discovered = Some(Discovered { source, edition: EDITION.to_owned() });
    }

    pub(in crate::policy) fn mark_rediscovered(&mut self) {
        if let Some(discovered) = &mut self.discovered {
            discovered.edition = EDITION.to_owned();
        }
    }

    pub(in crate::policy) fn drift_round(&self) -> u64 {
        self.drift_round
    }

    pub(in crate::policy) fn begin_drift_round(&mut self, round: u64) {
        self.drift_round = round;
    }
}

/// The change's layers.
impl Change {
    pub(in crate::policy) fn layer(&self, name: &str) -> Option<&ChangeLayer> {
        self.layers.get(name)
    }

    pub(in crate::policy) fn layer_mut(&mut self, name: &str) -> Option<&mut ChangeLayer> {
        self.layers.get_mut(name)
    }

    pub(in crate::policy) fn layers(&self) -> impl Iterator<Item = (&LayerName, &ChangeLayer)> {
        self.layers.iter()
    }

    pub(in crate::policy) fn layers_mut(&mut self) -> impl Iterator<Item = &mut ChangeLayer> {
        self.layers.values_mut()
    }

    pub(in crate::policy) fn add_layer(&mut self, name: LayerName, layer: ChangeLayer) {
        self.layers.insert(name, layer);
    }

    pub(in crate::policy) fn remove_layer(&mut self, name: &str) -> Option<ChangeLayer> {
        self.layers.remove(name)
    }

    pub(in crate::policy) fn title(&self) -> Option<&LayerName> {
        self.title.as_ref()
    }

    /// Names the change's issue after this layer, unless it has a name already.
    pub(in crate::policy) fn name_after(&mut self, layer: LayerName) {
        self.title.get_or_insert(layer);
    }

    /// Replaces the name. This is only for a change whose issue has not been opened yet.
    pub(in crate::policy) fn rename_after(&mut self, layer: LayerName) {
        self.title = Some(layer);
    }

    pub(in crate::policy) fn awaited_plans(&self) -> impl Iterator<Item = RunId> {
        self.layers.values().filter_map(|layer| match layer.phase() {
            Phase::Planning { run, .. } => Some(run.id),
            _ => None,
        })
    }
}
