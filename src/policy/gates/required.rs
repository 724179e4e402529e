//! Works out whose approval a layer needs, from its rules and from CODEOWNERS.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{
    layers::{Catalog, ChangePattern, Guard, Layer, Requirement, Trigger, Windows},
    owners::{CodeOwners, Owner},
    policy::ApprovalRule,
};

/// What one version of the rules and of CODEOWNERS asks for. Stored as JSON in a layer's record.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RequiredApprovals {
    /// One approval is needed from each of these groups, because of the rule beside it.
    pub groups: Vec<(Vec<Owner>, ApprovalRule)>,
    /// How many different people have to approve.
    pub approvals: u32,
    pub self_approval: bool,
    /// The GitHub environment, one of whose required reviewers has to approve.
    pub environment: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub guards: Vec<Guard>,
    /// A plan that has only these changes needs neither `groups` nor `approvals`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub routine: Vec<ChangePattern>,
    /// Set if these are the approvals for a name that the layer had before it was moved.
    pub former_rules: Option<FormerRules>,
}

/// The other rules of a moved layer's former name, which hold until the move is applied.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FormerRules {
    pub apply: Trigger,
    pub require: Vec<Requirement>,
    #[serde(default, skip_serializing_if = "Windows::is_empty")]
    pub windows: Windows,
}

/// The files that a layer reads and that differ from its baseline, the code that was last applied.
pub struct ChangedInputs {
    paths: Vec<String>,
    /// Whether the layer's own owners have to approve too, because the owners of these files cannot speak for the layer.
    needs_layer_owners: bool,
}

impl ChangedInputs {
    pub fn new(layer: &Layer, paths: Vec<String>, catalog: &Catalog) -> Self {
        let is_inside =
            |path: &str| layer.dir == "." || path.strip_prefix(&layer.dir).is_some_and(|rest| rest.starts_with('/'));
        let has_siblings = || catalog.layers().iter().any(|other| other.dir == layer.dir && other.name != layer.name);
        // The catalog no longer knows who read a deleted file, so any other layer of the folder may have.
        let is_shared = |path: &str| catalog.is_shared(path) || (!layer.inputs.contains(path) && has_siblings());
        let needs_layer_owners = paths.is_empty() || paths.iter().any(|path| !is_inside(path) || is_shared(path));
        Self { paths, needs_layer_owners }
    }

    pub fn needs_layer_owners(&self) -> bool {
        self.needs_layer_owners
    }

    pub fn require_layer_owners(&mut self) {
        self.needs_layer_owners = true;
    }

    /// Whether other layers used to read one of the files. Deleting those layers must not spare the approval of this
    /// layer's owners.
    pub fn was_shared_in(&self, earlier: &Catalog) -> bool {
        self.paths.iter().any(|path| earlier.is_shared(path))
    }

    fn owner_groups(&self, layer: &Layer, owners: &CodeOwners) -> Vec<(Vec<Owner>, ApprovalRule)> {
        owner_groups(owners, self.paths.iter(), self.needs_layer_owners.then(|| layer.owner_path()))
    }
}

impl RequiredApprovals {
    pub fn new(layer: &Layer, changed: &ChangedInputs, owners: &CodeOwners) -> Self {
        let rules = &layer.rules;
        let approvers = (!rules.approvers.is_empty()).then(|| (rules.approvers.clone(), ApprovalRule::Approvers));
        let groups = match rules.approvals {
            0 => Vec::new(),
            _ => changed.owner_groups(layer, owners).into_iter().chain(approvers).collect(),
        };
        Self {
            groups,
            approvals: rules.approvals,
            self_approval: rules.self_approval,
            environment: rules.github_environment.clone(),
            guards: rules.guards.clone(),
            routine: rules.routine.clone(),
            former_rules: None,
        }
    }

    /// `layer` is a moved layer under its former name.
    pub fn of_former_name(layer: &Layer, changed: &ChangedInputs, owners: &CodeOwners) -> Self {
        // Only an apply ends the former rules, so `apply: never` among them would hold for ever.
        let apply = if layer.rules.apply == Trigger::Never { Trigger::Manual } else { layer.rules.apply };
        let former_rules =
            Some(FormerRules { apply, require: layer.rules.require.clone(), windows: layer.rules.windows.clone() });
        Self { former_rules, ..Self::new(layer, changed, owners) }
    }

    /// The approvals that a layer without rules needs. This is for a layer that an earlier version of the rules did not
    /// know.
    pub fn by_default(layer: &Layer, changed: &ChangedInputs, owners: &CodeOwners) -> Self {
        let groups = changed.owner_groups(layer, owners);
        Self {
            groups,
            approvals: 1,
            self_approval: false,
            environment: None,
            guards: Vec::new(),
            routine: Vec::new(),
            former_rules: None,
        }
    }
}

/// One group for each CODEOWNERS line that owns one of the changed `files`, or one of the `layers`, which are given by
/// their owner paths.
pub fn owner_groups<'a>(
    owners: &CodeOwners,
    files: impl Iterator<Item = &'a String>,
    layers: impl IntoIterator<Item = String>,
) -> Vec<(Vec<Owner>, ApprovalRule)> {
    let mut by_line = BTreeMap::new();
    let mut add = |path: &str, rule: fn(u32, String) -> ApprovalRule| {
        if let Some(line) = owners.line_for(path).filter(|line| !line.owners.is_empty()) {
            by_line.entry(line.number).or_insert_with(|| (line.owners.clone(), rule(line.number, path.to_owned())));
        }
    };
    for path in files {
        add(path, |line, path| ApprovalRule::ChangedInput { line, path });
    }
    for path in layers {
        add(&path, |line, path| ApprovalRule::LayerOwner { line, path });
    }
    by_line.into_values().collect()
}

/// The layer's own owners: those of its `main.tf`, or of its var file if its folder has several environments.
pub fn layer_owners(layer: &Layer, owners: &CodeOwners) -> Vec<Owner> {
    owners.line_for(&layer.owner_path()).map(|line| line.owners.clone()).unwrap_or_default()
}
