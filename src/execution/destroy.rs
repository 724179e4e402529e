//! Keeps a destroy away from a state that another layer lives on.
//!
//! A moved folder can look like a removed layer and a new one: only the server may know the backend's address, or the
//! state may have been copied to a new key. The states themselves show it, however the folder moved.

use std::sync::OnceLock;

use anyhow::Result;
use futures_util::{StreamExt as _, stream};

use super::{Execution, powers::Clearance};
use crate::{
    dispatch::{
        Target,
        code::GetLayer,
        neighbours::{ListNeighbours, Neighbour, Neighbours},
    },
    run::Cause,
    runner::{Error, StateIdentity},
    server::outage::is_outage,
    settings::Phase,
};

/// How many other layers' states are read at once.
const AT_ONCE: usize = 3;

/// What reading a layer's state has come to.
enum Reading {
    State(StateIdentity),
    NoState,
    /// Reading a state runs the layer's hooks and `init`, which have to wait like its plan.
    AwaitsGoAhead,
}

impl Execution {
    /// Refuses the destroy if a layer that remains has the same state, or a copy of it. The inner error is the refusal,
    /// or the run's stop. The outer one means that the server or GitHub failed.
    pub(super) async fn check_destroy(&self) -> Result<Result<(), Error>> {
        let name = &self.spec().layer;
        let others = match self.server.call(&ListNeighbours).await? {
            Neighbours::Readable(others) if others.is_empty() => return Ok(Ok(())),
            Neighbours::Readable(others) => others,
            Neighbours::OutOfReach(other) => {
                let refusal = format!(
                    "Terrace does not destroy `{name}`, since it cannot tell whether `{other}` lives on the same state: \
                     the two are not planned in the same pool. Give both backends' whole addresses in the code or in \
                     `backend_config`."
                );
                return Ok(Err(Error::failed(Cause::Setup, refusal)));
            }
        };
        let own = match self.read_state(Target::Own).await? {
            Ok(Reading::State(own)) => own,
            without_state => return Ok(without_state.map(drop)),
        };

        let read =
            |other: Neighbour| async move { (self.read_state(Target::Neighbour(other.name.clone())).await, other) };
        let mut states = stream::iter(others).map(read).buffered(AT_ONCE);
        while let Some((found, other)) = states.next().await {
            // A layer that is broken, and whose address is known to be another, must not keep all others from being removed.
            let (other_name, must_be_read) = (&other.name, other.may_share_state);
            let refusal = match found {
                Ok(Ok(Reading::State(theirs))) if theirs.overlaps(&own) => format!(
                    "Terrace does not destroy `{name}`: its state is the one that `{other_name}` lives on, or a copy of \
                     it (both have the lineage {}). If the folder only moved, nothing has to be destroyed.",
                    own.lineage
                ),
                // A state that is new in this change may be a copy of the one that is to be destroyed.
                Ok(Ok(Reading::AwaitsGoAhead)) if must_be_read || other.is_new => {
                    format!(
                        "Terrace does not destroy `{name}` yet, since it cannot tell whether `{other_name}` lives on the \
                     same state: `{other_name}` has new powers, and nothing of it runs before their go-ahead. Once that \
                     is given, plan the destroy again."
                    )
                }
                Ok(Err(Error::Stopped)) => return Ok(Err(Error::Stopped)),
                Ok(Err(Error::Failed(failure))) if must_be_read => format!(
                    "Terrace does not destroy `{name}`, since it cannot tell whether `{other_name}` lives on the same \
                     state. Mend `{other_name}`, or give both backends' whole addresses in the code or in \
                     `backend_config`. Reading the state of `{other_name}` failed:\n\n{}",
                    failure.message
                ),
                Err(error) if must_be_read || is_outage(&error) => return Err(error),
                _ => continue,
            };
            return Ok(Err(Error::failed(Cause::Setup, refusal)));
        }
        Ok(Ok(()))
    }

    /// Reads what identifies the layer's state, with the credentials that a plan of that layer gets.
    async fn read_state(&self, target: Target) -> Result<Result<Reading, Error>> {
        let (layer, workspace) = (self.server.call(&GetLayer(target.clone())).await?, self.executor.runner.scratch()?);
        self.check_out(&target, &workspace).await?;
        let outage = OnceLock::new();
        let setup = self.setup((&target, &layer), &workspace, Phase::Plan, &outage).await?;
        let clearance = match target {
            // The run's own code has been cleared for its plan.
            Target::Own => Ok(Clearance::Given(Vec::new())),
            Target::Neighbour(_) => self.clear(&target, &workspace, &setup).await?,
        };
        let reading = async {
            Ok(match clearance? {
                Clearance::AwaitsGoAhead(_) => Reading::AwaitsGoAhead,
                Clearance::Given(_) => self
                    .executor
                    .runner
                    .state_identity(&workspace, setup)
                    .await?
                    .map_or(Reading::NoState, Reading::State),
            })
        };
        let reading = reading.await;
        outage.into_inner().map_or(Ok(reading), Err)
    }
}
