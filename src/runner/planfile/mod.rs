//! Reads what a plan would do, and sums that up as counts, losses (resources destroyed or replaced) and a fingerprint.
//! The plan file itself is read where possible, because `show -json` would load every provider again.

mod changes;
mod drift;
mod json;
mod proto;
mod sensitive;
pub mod text;
mod tokens;
mod variables;

use std::collections::BTreeSet;

use hmac::{Hmac, KeyInit as _, Mac as _};
use sha2::Sha256;

use self::changes::Difference;
pub use self::{
    changes::ActingModules,
    json::{read as read_json, read_with_outputs as read_json_with_outputs},
    proto::read,
    sensitive::{Sensitive, secrets_in_state},
    tokens::TokenSource,
    variables::SavedVariables,
};
use crate::{
    common::ids::{Digest, StateKey},
    layers::{Mode, address::split_module},
    run::{Counts, Loss, LossKind, PlanOptions},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
enum Action {
    Nothing,
    Create,
    Read,
    Update,
    Delete,
    Replace,
    Forget,
    /// Creates a new object, and leaves the old one where it is.
    ReplaceAndForget,
}

/// What the plan does to one resource or output.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Change {
    address: String,
    deposed: Option<String>,
    action: Action,
    moved_from: Option<String>,
    imported: bool,
    /// A data source in a `check` block, which every plan reads anew.
    only_for_check: bool,
    /// A hash of all else that says what it does, values included.
    detail: Digest,
    difference: Difference,
}

impl Change {
    fn of_output(detail: Digest, name: String, action: Action) -> Self {
        Self {
            address: name,
            deposed: None,
            action,
            moved_from: None,
            imported: false,
            only_for_check: false,
            detail,
            difference: Difference::default(),
        }
    }

    /// Whether applying the change does anything that a reviewer should see.
    fn matters(&self) -> bool {
        let (_, local) = split_module(&self.address);
        let is_bookkeeping =
            local.starts_with("ephemeral.") || (local.starts_with("data.") && self.action != Action::Read);
        !is_bookkeeping
            && !self.only_for_check
            && (self.action != Action::Nothing || self.moved_from.is_some() || self.imported)
    }
}

/// What a plan would do. Its changes are sorted, since engines write them in any order.
#[derive(Debug, Default)]
pub struct Plan {
    resources: Vec<Change>,
    drift: Vec<Change>,
    outputs: Vec<Change>,
    /// The addresses of the resources that were changed outside the engine in a way that the plan undoes.
    pub undone_drift: BTreeSet<String>,
    /// Terraform's `action` blocks that would run.
    invocations: Vec<Digest>,
    /// The data sources whose tokens the plan keeps.
    pub token_sources: BTreeSet<&'static TokenSource>,
    /// Without the ephemeral ones, which no plan keeps.
    pub variables: SavedVariables,
    /// The names of the variables that the apply has to be given again.
    pub ephemeral_variables: BTreeSet<String>,
    /// Whether the state held no resource and no output before this plan.
    pub state_is_empty: bool,
    pub sensitive: Sensitive,
    acting_modules: ActingModules,
}

impl Plan {
    /// Drops the changes that do nothing, and sorts the others.
    fn tidied(mut self, mode: Mode) -> Self {
        // Any other plan reports drift too, but acts on it only through its changes.
        if mode != Mode::RefreshOnly {
            self.drift.clear();
        }
        self.resources.retain(Change::matters);
        self.drift.retain(Change::matters);
        self.outputs.retain(|output| output.action != Action::Nothing);
        for changes in [&mut self.resources, &mut self.drift, &mut self.outputs] {
            changes.sort();
        }
        self.invocations.sort();
        self
    }

    pub fn counts(&self) -> Counts {
        use Action::*;
        let count = |test: &dyn Fn(&Change) -> bool| self.resources.iter().filter(|change| test(change)).count() as u32;
        let doing = |actions: &[Action]| count(&|change| actions.contains(&change.action));
        Counts {
            add: doing(&[Create, Replace, ReplaceAndForget]),
            change: doing(&[Update]),
            destroy: doing(&[Delete, Replace]),
            import: count(&|change| change.imported),
            moved: count(&|change| change.moved_from.is_some()),
            forget: doing(&[Forget, ReplaceAndForget]),
            read: doing(&[Read]),
            refresh: self.drift.len() as u32,
            outputs: self.outputs.len() as u32,
        }
    }

    pub fn losses(&self) -> Vec<Loss> {
        let loss = |change: &Change| {
            let kind = match change.action {
                Action::Delete => LossKind::Destroyed,
                Action::Replace => LossKind::Replaced,
                _ => return None,
            };
            let deposed = change.deposed.as_ref().map(|key| format!(" (deposed object {key})")).unwrap_or_default();
            Some(Loss { address: format!("{}{deposed}", change.address), kind })
        };
        self.resources.iter().filter_map(loss).collect()
    }

    /// A hash that is equal for plans which do the same, so that approvals carry over to a new plan. It is keyed, since
    /// it is shown, and hashes values that may be short secrets.
    pub fn fingerprint(&self, key: &[u8], state: &StateKey, options: &PlanOptions) -> anyhow::Result<Digest> {
        let mut targets: Vec<&String> = options.targets.iter().collect();
        targets.sort();
        targets.dedup();
        let changes = [&self.resources, &self.drift, &self.outputs].map(|changes| {
            changes.iter().map(|it| (&it.address, &it.deposed, it.action, &it.detail)).collect::<Vec<_>>()
        });
        let mut mac = Hmac::<Sha256>::new_from_slice(key)?;
        mac.update(&serde_json::to_vec(&(state, options.mode, targets, changes, &self.invocations))?);
        Ok(hex::encode(mac.finalize().into_bytes()).into())
    }
}
