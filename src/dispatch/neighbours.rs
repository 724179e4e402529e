//! Says whose states a run has to read before it destroys its own layer (see `execution/destroy.rs`).
//!
//! Reading a state runs the layer's code with its plan's credentials. So a run reads only those layers that are planned
//! where it runs itself: on the workers, or in its own pool.

use std::sync::Arc;

use anyhow::{Context as _, Result, bail};
use serde::{Deserialize, Serialize};

use super::{Call, Run};
use crate::{
    common::ids::LayerName,
    layers::{Fault, Layer, Mode},
    run::{Job, RunSpec, Source},
    store,
};

#[derive(Serialize, Deserialize)]
pub struct ListNeighbours;

#[derive(Serialize, Deserialize)]
pub enum Neighbours {
    /// Those that may share the state come first.
    Readable(Vec<Neighbour>),
    /// This layer may have the same state, and the run cannot read it.
    OutOfReach(LayerName),
}

/// A layer that remains after the destroy.
#[derive(Serialize, Deserialize)]
pub struct Neighbour {
    pub name: LayerName,
    /// False if the code shows that its state has another address.
    pub may_share_state: bool,
    /// Whether its state first appears in this change.
    pub is_new: bool,
}

impl Call for ListNeighbours {
    type Caller = Run;
    type Answer = Neighbours;
    const NAME: &'static str = "neighbours";

    async fn answer(&self, run: &Run) -> Result<Neighbours> {
        let (plan, doomed) = (run.destroy_plan().await?, run.own_layer().await?);
        let (mut readable, out_of_reach): (Vec<_>, Vec<_>) =
            run.survivors(&doomed).await?.into_iter().partition(|other| run.plans(&doomed) && run.plans(other));
        // The plan has read those that are out of its apply's reach, which holds for as long as their code is the same.
        let were_read =
            matches!(run.claimed.spec.job, Job::Apply { .. }) && plan.removed_in == run.claimed.spec.removed_in;
        if let Some(other) = out_of_reach.iter().find(|other| !were_read && other.may_share_state_with(&doomed)) {
            return Ok(Neighbours::OutOfReach(other.name.clone()));
        }
        if readable.is_empty() {
            return Ok(Neighbours::Readable(Vec::new()));
        }
        readable.sort_by_key(|other| !other.may_share_state_with(&doomed));
        let base = run.code(&run.surviving_code().without_head()).await?;
        let neighbour = |other: &Arc<Layer>| Neighbour {
            name: other.name.clone(),
            may_share_state: other.may_share_state_with(&doomed),
            is_new: base.catalog.by_state(&other.state).is_none(),
        };
        Ok(Neighbours::Readable(readable.iter().map(neighbour).collect()))
    }
}

impl Run {
    /// The code whose layers remain after this run's destroy.
    pub(super) fn surviving_code(&self) -> &Source {
        self.claimed.spec.removed_in.as_ref().unwrap_or(&self.claimed.spec.source)
    }

    /// Fails unless this run may read the layer's state.
    pub(super) async fn neighbour(&self, name: &LayerName) -> Result<Arc<Layer>> {
        self.destroy_plan().await?;
        let survivors = self.survivors(&*self.own_layer().await?).await?;
        let found = survivors.into_iter().find(|other| other.name == *name && self.plans(other));
        found.with_context(|| format!("this run does not read the state of `{name}`"))
    }

    /// Whether the layer's plans run where this run does.
    pub(super) fn plans(&self, layer: &Layer) -> bool {
        layer.rules.pools.plan == self.claimed.pool
    }

    /// The plan that this run makes or applies. Fails if that is no destroy.
    pub(super) async fn destroy_plan(&self) -> Result<RunSpec> {
        let plan = match self.claimed.spec.job {
            Job::Apply { plan } => store::runs::spec(&self.server().db, plan).await?,
            Job::Plan { .. } | Job::ForceUnlock { .. } => self.claimed.spec.clone(),
        };
        match &plan.job {
            Job::Plan { options, .. } if options.mode == Mode::Destroy => Ok(plan),
            Job::Plan { .. } if self.claimed.spec.removed_in.is_some() => Ok(plan),
            _ => bail!("this run destroys no layer"),
        }
    }

    async fn survivors(&self, doomed: &Layer) -> Result<Vec<Arc<Layer>>> {
        // A layer of another branch is not deployed from this code, which must not get that layer's credentials.
        let lives_on = |other: &&Arc<Layer>| {
            other.name != doomed.name
                && other.settings.mode != Mode::Destroy
                && other.rules.branch == doomed.rules.branch
                && !other.faults.contains(&Fault::LocalState)
        };
        Ok(self.code(self.surviving_code()).await?.catalog.layers().iter().filter(lives_on).cloned().collect())
    }
}
