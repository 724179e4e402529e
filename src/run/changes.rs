//! What a plan does to each resource and output, without any value. The rules `guards` and `routine` look at this.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::{common::ids::Digest, layers::ChangeAction};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PlanChanges {
    pub groups: Vec<ChangeGroup>,
    /// Whether the plan also runs something that is no resource's change, such as an `action` block.
    pub runs_actions: bool,
    /// Whether an argument of a downloaded module may end up in a provisioner or in a provider's settings.
    pub modules_may_act: bool,
}

/// Resources or outputs to which a plan does the same. They are grouped, since a plan may create thousands alike.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ChangeGroup {
    /// Several, if a resource is moved and updated, for example. An output has `Output`, and beside it `Create`,
    /// `Update` or `Destroy`.
    pub actions: BTreeSet<ChangeAction>,
    /// The top-level attributes whose values change, or are not known before the apply.
    pub attributes: BTreeSet<String>,
    pub members: Vec<Changed>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Changed {
    /// That of an output is `output.<name>`.
    pub address: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub moved_from: Option<String>,
    /// A hash that names the real object, if the plan imports, destroys, replaces or forgets it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub object: Option<Digest>,
}

impl PlanChanges {
    /// The resources to which the plan does one of these.
    pub fn resources_with<'a>(&'a self, actions: &'a [ChangeAction]) -> impl Iterator<Item = &'a Changed> {
        let does = |group: &&ChangeGroup| !group.is_of_outputs() && actions.iter().any(|it| group.actions.contains(it));
        self.groups.iter().filter(does).flat_map(|group| &group.members)
    }

    pub fn addresses_mut(&mut self) -> impl Iterator<Item = &mut String> {
        let members = self.groups.iter_mut().flat_map(|group| &mut group.members);
        members.flat_map(|changed| std::iter::once(&mut changed.address).chain(&mut changed.moved_from))
    }
}

impl ChangeGroup {
    pub fn is_of_outputs(&self) -> bool {
        self.actions.contains(&ChangeAction::Output)
    }

    /// The actions by which a rule knows the change.
    pub fn named_actions(&self) -> impl Iterator<Item = ChangeAction> {
        self.actions.iter().copied().filter(|action| !self.is_of_outputs() || *action == ChangeAction::Output)
    }
}

impl Changed {
    pub fn addresses(&self) -> impl Iterator<Item = &str> {
        std::iter::once(&self.address).chain(&self.moved_from).map(String::as_str)
    }
}
