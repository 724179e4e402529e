//! Finds what no plan shows of the layers that have the rule `routine`, both in a change's code and in the code that was
//! last applied. The policy compares the two.

use anyhow::Result;
use tracing::warn;

use super::Reconciler;
use crate::{
    common::ids::Digest,
    layers::{Cache, Layer, powers::UnseenCode},
    policy::{Change, Code, LayerRecord},
};

/// By the digest of a layer's inputs and settings.
static UNSEEN: Cache<Digest, UnseenCode> = Cache::new(20_000);

impl Reconciler<'_> {
    pub async fn add_unseen_code(&self, code: &mut Code, change: &Change) {
        let mut layers: Vec<_> = change.states().filter_map(|state| code.catalog.by_state(state)).cloned().collect();
        layers.retain(|layer| !layer.rules.routine.is_empty());
        for layer in layers {
            let Some(applied) = self.ledger.get(&layer.state).and_then(LayerRecord::baseline_inputs) else { continue };
            for inputs in [applied.clone(), layer.inputs.clone()] {
                let (key, mut version) = ((layer.state.clone(), inputs.digest()), Layer::clone(&layer));
                version.inputs = inputs;
                match self.unseen_code(version).await {
                    Ok(unseen) => drop(code.unseen.insert(key, unseen)),
                    // The applied code may be that of a commit which a force-push has taken away.
                    Err(error) => {
                        warn!(layer.name = %layer.name, "the layer's plan cannot count as routine: {error:#}")
                    }
                }
            }
        }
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
