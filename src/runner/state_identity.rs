//! Tells whether two layers' states are one, or one is a copy of the other, from what the states hold. This keeps a
//! destroy away from resources that another layer still manages.

use std::collections::BTreeSet;

use serde::Deserialize;
use serde_json::Value;

use super::{
    Error, Runner, Setup, Workspace,
    init::{Init, StatePresence},
};

pub struct StateIdentity {
    /// The id that a state gets when it is created, and keeps wherever it is moved or copied.
    pub lineage: String,
    /// The type and the id of each managed object, or the resource's name where an object has no id.
    objects: BTreeSet<(String, String)>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct State {
    lineage: String,
    resources: Vec<Resource>,
}

#[derive(Deserialize)]
struct Resource {
    mode: String,
    r#type: String,
    name: String,
    instances: Vec<Instance>,
}

#[derive(Deserialize)]
struct Instance {
    #[serde(default)]
    attributes: Attributes,
}

#[derive(Default, Deserialize)]
struct Attributes {
    id: Option<Value>,
}

impl StateIdentity {
    /// Whether destroying one of the two would take something from the other. The halves of a state that was copied
    /// and then split have one lineage, but no object in common.
    pub fn overlaps(&self, other: &Self) -> bool {
        self.lineage == other.lineage && (self.objects == other.objects || !self.objects.is_disjoint(&other.objects))
    }
}

impl Runner {
    /// None if the layer has no state yet. The layer's code must be in the workspace.
    pub async fn state_identity(
        &self,
        workspace: &Workspace,
        setup: Setup<'_>,
    ) -> Result<Option<StateIdentity>, Error> {
        self.within_limits(workspace, Box::pin(self.read_identity(workspace, setup))).await
    }

    async fn read_identity(&self, workspace: &Workspace, setup: Setup<'_>) -> Result<Option<StateIdentity>, Error> {
        let mut session = self.begin(workspace, &setup).await?;
        if Init::new(self, &mut session, setup.modules.as_ref()).run().await? == StatePresence::ToBeCreated {
            return Ok(None);
        }
        let State { lineage, resources } = session.stored_state().await?;
        let mut objects = BTreeSet::new();
        for Resource { r#type, name, instances, .. } in resources.into_iter().filter(|it| it.mode == "managed") {
            let ids = instances.into_iter().map(|it| it.attributes.id.map_or(name.clone(), |id| id.to_string()));
            objects.extend(ids.map(|id| (r#type.clone(), id)));
        }
        Ok((!lineage.is_empty()).then_some(StateIdentity { lineage, objects }))
    }
}
