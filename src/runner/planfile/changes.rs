//! Lists what a plan does to each resource and output, for the rules that look at a plan. No value leaves this file.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::LazyLock,
};

use regex::Regex;
use serde_json::Value;

use super::{Action, Change, Plan, sensitive::is_unknown};
use crate::{
    common::ids::Digest,
    layers::{ChangeAction, address::resource_type},
    run::{ChangeGroup, Changed, PlanChanges},
    runner::pattern,
};

/// The attributes that can name an object, the most telling first. An id is often a name that each account can have.
const IDENTIFIERS: [&str; 4] = ["arn", "self_link", "id", "name"];
/// What providers give as the id of something that has none.
const NO_IDS: [&str; 4] = ["", "-", "none", "static"];

/// What a resource's values say about its change.
#[derive(Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Difference {
    attributes: BTreeSet<String>,
    /// Names the object as it is before the change.
    object: Option<Digest>,
}

impl Difference {
    /// Null stands for a resource that is not there.
    pub fn between(address: &str, before: &Value, after: &Value) -> Self {
        let names = [before, after].into_iter().filter_map(Value::as_object).flat_map(|values| values.keys());
        let id = IDENTIFIERS.iter().find_map(|name| match &before[name] {
            Value::String(id) => Some(id.clone()).filter(|id| !NO_IDS.contains(&id.as_str())),
            Value::Number(id) => Some(id.to_string()),
            _ => None,
        });
        Self {
            attributes: names.filter(|name| before[name] != after[name] || is_unknown(&after[name])).cloned().collect(),
            object: id.map(|id| Digest::of([kind_of_object(resource_type(address)), id])),
        }
    }
}

/// One name for the types that manage the same kind of object, such as `kubernetes_secret` and `kubernetes_secret_v1`.
/// An id alone is not enough, since a bucket's policy has the id of its bucket.
fn kind_of_object(resource_type: &str) -> String {
    static VERSION: LazyLock<Regex> = LazyLock::new(|| pattern(r"_v\d+(beta\d*)?$"));
    VERSION.replace(resource_type, "").replace("aws_alb", "aws_lb")
}

/// The modules of a plan in which a variable may end up in a provisioner or in a provider's settings.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum ActingModules {
    None,
    OnlyRoot,
    /// Also what is assumed of a plan whose code cannot be read.
    #[default]
    Any,
}

impl ActingModules {
    /// Judges one file of the code that a plan file holds.
    pub(super) fn in_file(code: &str, is_of_root: bool) -> Self {
        static BLOCK: LazyLock<Regex> = LazyLock::new(|| {
            pattern(r#"(?m)^\s*(provisioner|provider|action)\s+"?[\w-]|"(provisioner|provider|action)"\s*:"#)
        });
        match BLOCK.is_match(code)
            && ["var.", "local.", "self.", "each.", "data.", "module."].iter().any(|it| code.contains(it))
        {
            false => Self::None,
            true if is_of_root => Self::OnlyRoot,
            true => Self::Any,
        }
    }
}

impl Change {
    /// Empty for a data source that is only read.
    fn actions(&self) -> BTreeSet<ChangeAction> {
        let own: &[ChangeAction] = match self.action {
            Action::Nothing | Action::Read => &[],
            Action::Create => &[ChangeAction::Create],
            Action::Update => &[ChangeAction::Update],
            Action::Delete => &[ChangeAction::Destroy],
            Action::Replace => &[ChangeAction::Replace],
            Action::Forget => &[ChangeAction::Forget],
            Action::ReplaceAndForget => &[ChangeAction::Replace, ChangeAction::Forget],
        };
        let (moved, imported) =
            (self.moved_from.as_ref().map(|_| ChangeAction::Move), self.imported.then_some(ChangeAction::Import));
        own.iter().copied().chain(moved).chain(imported).collect()
    }
}

impl Plan {
    /// The root module of a Terragrunt unit may itself be downloaded, so `from` says which modules count as such.
    pub fn changes(&self, from: ActingModules) -> PlanChanges {
        use ChangeAction::{Destroy, Forget, Import, Output, Replace, Update};
        let mut groups: BTreeMap<_, Vec<Changed>> = BTreeMap::new();
        let resources = self.resources.iter().map(|change| (change, change.actions(), change.address.clone()));
        // A refresh-only plan changes what the state records of a resource.
        let refreshed = self.drift.iter().map(|change| (change, BTreeSet::from([Update]), change.address.clone()));
        let outputs = self.outputs.iter().map(|change| {
            (change, change.actions().into_iter().chain([Output]).collect(), format!("output.{}", change.address))
        });
        for (change, actions, address) in resources.chain(refreshed).chain(outputs).filter(|it| !it.1.is_empty()) {
            let changes_hands = [Destroy, Forget, Import, Replace].iter().any(|action| actions.contains(action));
            let object = change.difference.object.clone().filter(|_| changes_hands);
            let changed = Changed { address, moved_from: change.moved_from.clone(), object };
            groups.entry((actions, &change.difference.attributes)).or_default().push(changed);
        }
        let group = |((actions, attributes), members): ((_, &BTreeSet<String>), _)| ChangeGroup {
            actions,
            attributes: attributes.clone(),
            members,
        };
        PlanChanges {
            groups: groups.into_iter().map(group).collect(),
            runs_actions: !self.invocations.is_empty(),
            modules_may_act: self.acting_modules >= from,
        }
    }
}
