//! Finds what no plan shows of the layers that have the rule `routine` or `import` blocks, both in a change's code and in
//! the code that was last applied. The policy compares the two.

use anyhow::Result;
use tracing::warn;

use super::Reconciler;
use crate::{
    common::ids::Digest,
    layers::{Cache, Layer, powers::UnseenCode},
    policy::{Change, Code, LayerRecord, UnseenVersions},
};

/// By the digest of a layer's inputs and settings.
static UNSEEN: Cache<Digest, UnseenCode> = Cache::new(20_000);

impl Reconciler<'_> {
    pub async fn add_unseen_code(&self, code: &mut Code, change: &Change) -> Result<()> {
        let mut layers: Vec<_> = change.states().filter_map(|state| code.catalog.by_state(state)).cloned().collect();
        let may_hand_over = layers.len() > 1;
        layers.retain(|it| !it.rules.routine.is_empty() || (may_hand_over && !it.dependencies.import_files.is_empty()));
        for layer in layers {
            let Some(applied) = self.ledger.get(&layer.state).and_then(LayerRecord::baseline_inputs) else { continue };
            let mut deployed = Layer::clone(&layer);
            deployed.inputs = applied.clone();
            let found = (self.unseen_code(deployed).await, self.unseen_code(Layer::clone(&layer)).await);
            let (old, mut new) = match found {
                (Ok(old), Ok(new)) => (old, new),
                // The applied code may be that of a commit which a force-push has taken away.
                (Err(error), _) | (_, Err(error)) => {
                    warn!(layer.name = %layer.name, "the layer cannot be compared with its applied code: {error:#}");
                    continue;
                }
            };
            if new.runs_commands
                && !layer.rules.routine.is_empty()
                && self.load_if_possible(&code.source).await?.is_none_or(|it| layer.has_untracked_scripts(&it.tree))
            {
                new.own = Digest::of(["code that cannot be compared"]);
            }
            code.unseen.insert(layer.state.clone(), UnseenVersions { baseline: applied.digest(), old, new });
        }
        Ok(())
    }

    async fn unseen_code(&self, layer: Layer) -> Result<UnseenCode> {
        let key = layer.plan_digest();
        if let Some(unseen) = UNSEEN.get(&key) {
            return Ok(unseen);
        }
        let unseen = self.git.unseen_code(layer).await?;
        UNSEEN.put(key, unseen.clone(), 1);
        Ok(unseen)
    }
}
