//! The rules that look at a plan: `guards` ask for more before some changes, and `routine` for no approval of others.

use std::{collections::BTreeSet, fmt};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::address::ResourceGlobs;
use crate::{
    owners::Owner,
    run::{ChangeGroup, PlanChanges},
};

/// How many of the resources that set a guard off are named.
const NAMED_RESOURCES: usize = 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum ChangeAction {
    Create,
    Update,
    Replace,
    Destroy,
    Import,
    Move,
    Forget,
    Output,
}

/// The conditions of one entry. An empty list is no condition.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ChangePattern {
    pub actions: Vec<ChangeAction>,
    pub resources: Vec<String>,
    pub attributes: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Guard {
    pub pattern: ChangePattern,
    /// One of these has to approve.
    pub approvers: Vec<Owner>,
    /// How many different people have to approve.
    pub approvals: u32,
    pub deny: bool,
}

/// A guard that a plan has set off. The audit trail exports these names.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct GuardMatch {
    /// The guard's conditions, as they are written in a rule.
    pub guard: String,
    /// The first few addresses that set it off, and how many more did.
    pub resources: Vec<String>,
    pub more: usize,
}

impl Guard {
    /// None if no change of the plan sets the guard off.
    pub fn check(&self, changes: &PlanChanges) -> Option<GuardMatch> {
        let ChangePattern { actions, resources, attributes } = &self.pattern;
        let fits = |group: &&ChangeGroup| {
            (actions.is_empty() || group.named_actions().any(|action| actions.contains(&action)))
                && (attributes.is_empty() || attributes.iter().any(|name| group.attributes.contains(name)))
        };
        let globs = ResourceGlobs::new(resources);
        // A resource's old address counts too, so that moving it does not shed the guard.
        let members = changes.groups.iter().filter(fits).flat_map(|group| &group.members);
        let mut found = members.filter(|changed| changed.addresses().any(|address| globs.may_cover(address)));
        let resources: Vec<_> = found.by_ref().take(NAMED_RESOURCES).map(|it| it.address.clone()).collect();
        (!resources.is_empty()).then(|| GuardMatch { guard: self.pattern.to_string(), resources, more: found.count() })
    }
}

/// The entries that between them make every change of the plan routine. None if a change is left over, or if no entry
/// has a part in it.
pub fn routine_entries<'a>(entries: &'a [ChangePattern], changes: &PlanChanges) -> Option<Vec<&'a ChangePattern>> {
    let globs: Vec<_> = entries.iter().map(|entry| ResourceGlobs::new(&entry.resources)).collect();
    let mut used = BTreeSet::new();
    for group in &changes.groups {
        let is_new_value_of_output = group.is_of_outputs() && group.actions.contains(&ChangeAction::Update);
        for action in group.named_actions() {
            let fitting: Vec<_> = (0..entries.len()).filter(|index| entries[*index].allows(action, group)).collect();
            for changed in &group.members {
                match fitting.iter().find(|index| changed.addresses().all(|address| globs[**index].cover(address))) {
                    Some(index) => drop(used.insert(*index)),
                    None if is_new_value_of_output => {}
                    None => return None,
                }
            }
        }
    }
    (!used.is_empty() && !changes.runs_actions).then(|| used.into_iter().map(|index| &entries[index]).collect())
}

impl ChangePattern {
    /// Whether this routine entry allows one of the actions of a change, to whichever resource.
    fn allows(&self, action: ChangeAction, group: &ChangeGroup) -> bool {
        let has_action = match self.actions.is_empty() {
            // A move or an import changes no attribute, and is not what an entry with only `attributes` means.
            true => self.attributes.is_empty() || action == ChangeAction::Update,
            false => self.actions.contains(&action),
        };
        has_action && (self.attributes.is_empty() || group.attributes.iter().all(|it| self.attributes.contains(it)))
    }
}

impl fmt::Display for ChangeAction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl fmt::Display for ChangePattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let actions: Vec<_> = self.actions.iter().map(ChangeAction::to_string).collect();
        let keys = [("actions", &actions), ("resources", &self.resources), ("attributes", &self.attributes)];
        let written = keys.into_iter().filter(|(_, items)| !items.is_empty());
        f.write_str(&Vec::from_iter(written.map(|(key, items)| format!("{key}: [{}]", items.join(", ")))).join(", "))
    }
}

impl fmt::Display for Guard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.pattern)?;
        if !self.approvers.is_empty() {
            write!(f, ", approvers: [{}]", Vec::from_iter(self.approvers.iter().map(Owner::to_string)).join(", "))?;
        }
        if self.approvals > 0 {
            write!(f, ", approvals: {}", self.approvals)?;
        }
        f.write_str(if self.deny { ", deny: true" } else { "" })
    }
}

#[cfg(test)]
mod tests {
    use super::{ChangeAction::*, *};
    use crate::{
        layers::{Layer, Rule, Rules, parse_yaml},
        run::Changed,
    };

    fn rules(yaml: &str) -> Rules {
        let mut layer = Layer::new("app".to_owned().into(), "app", None);
        parse_yaml::<Rule>(yaml.as_bytes()).unwrap().apply_to(&mut layer);
        layer.rules
    }

    fn change(actions: &[ChangeAction], address: &str, attributes: &str) -> ChangeGroup {
        let (moved_from, address) = address.split_once(" to ").map_or((None, address), |(old, new)| (Some(old), new));
        ChangeGroup {
            actions: actions.iter().copied().collect(),
            attributes: attributes.split_whitespace().map(String::from).collect(),
            members: vec![Changed { address: address.into(), moved_from: moved_from.map(String::from), object: None }],
        }
    }

    fn plan(groups: &[&ChangeGroup]) -> PlanChanges {
        PlanChanges { groups: groups.iter().copied().cloned().collect(), ..PlanChanges::default() }
    }

    #[test]
    fn a_guard_needs_one_change_that_meets_all_its_conditions() {
        let moved = change(&[Move, Update], "module.vault.key.a to key.a", "policy tags");
        let changes = plan(&[&moved, &change(&[Destroy], "db.a", "id"), &change(&[Output, Create], "output.url", "")]);
        for (conditions, found) in [
            ("actions: update", "key.a"),
            ("actions: [destroy, move]", "key.a db.a"),
            ("actions: create", ""),
            ("actions: output", "output.url"),
            ("resources: module.vault.*", "key.a"),
            ("actions: destroy, resources: key", ""),
            ("attributes: [policy, size]", "key.a"),
            ("attributes: policy, resources: db", ""),
        ] {
            let guard = rules(&format!("guards: [{{ {conditions} }}]")).guards.remove(0);
            assert_eq!(guard.check(&changes).map(|it| it.resources.join(" ")).unwrap_or_default(), found, "{guard}");
        }
    }

    #[test]
    fn a_plan_is_routine_only_if_each_action_of_each_change_is() {
        let tags = &change(&[Update], "vm.a", "tags");
        let moved = &change(&[Move, Update], "vm.a to vm.b", "tags");
        let new_value = &change(&[Output, Update], "output.url", "");
        let new_output = &change(&[Output, Create], "output.url", "");
        for (entries, changes, used) in [
            ("{ attributes: [tags, tags_all] }", vec![tags, new_value], Some(1)),
            ("{ attributes: tags }", vec![tags, &change(&[Update], "vm.b", "tags size")], None),
            ("{ attributes: tags }", vec![tags, new_output], None),
            ("{ attributes: tags }, { actions: output }", vec![tags, new_output], Some(2)),
            ("{ actions: create }", vec![new_output], None),
            ("{ attributes: tags }", vec![new_value], None),
            ("{ attributes: tags }", vec![moved], None),
            ("{ attributes: tags }, { actions: move }", vec![moved], Some(2)),
            ("{ resources: vm.b }", vec![moved], None),
            ("{ attributes: tags }", vec![&change(&[Import], "vm.a", "")], None),
        ] {
            let entries = rules(&format!("routine: [{entries}]")).routine;
            assert_eq!(routine_entries(&entries, &plan(&changes)).map(|it| it.len()), used, "{entries:?} {changes:?}");
        }
    }
}
