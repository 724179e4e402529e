//! Reads what a plan would do from the output of `show -json`. This serves for the plan files that Terrace cannot read
//! directly, because they are encrypted or of another format.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use anyhow::bail;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json, value::RawValue};

use super::{ActingModules, Action, Change, Difference, Plan, Sensitive, TokenSource, drift, sensitive::with_unknown};
use crate::{
    common::ids::Digest,
    layers::{Mode, address::resource_type},
};

#[derive(Deserialize)]
struct Document {
    #[serde(rename = "format_version")]
    _is_a_plan: String,
    #[serde(default)]
    resource_changes: Vec<Resource>,
    #[serde(default)]
    resource_drift: Vec<Resource>,
    #[serde(default)]
    output_changes: BTreeMap<String, Values>,
    #[serde(default)]
    action_invocations: Vec<Value>,
    #[serde(default)]
    prior_state: State,
    #[serde(default)]
    variables: BTreeMap<String, Variable>,
    #[serde(default)]
    configuration: Configuration,
}

#[derive(Deserialize)]
struct Variable {
    value: Option<Box<RawValue>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Configuration {
    root_module: Declarations,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Declarations {
    variables: BTreeMap<String, Declaration>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Declaration {
    default: Option<Box<RawValue>>,
    ephemeral: bool,
}

#[derive(Deserialize, Serialize)]
struct Resource {
    address: String,
    previous_address: Option<String>,
    deposed: Option<String>,
    provider_name: String,
    change: Values,
    #[serde(skip_serializing)]
    action_reason: Option<String>,
}

#[derive(Deserialize, Serialize)]
struct Values {
    actions: Vec<String>,
    importing: Option<Value>,
    #[serde(flatten)]
    rest: BTreeMap<String, Value>,
}

#[derive(Default, Deserialize)]
struct State {
    values: Option<StateValues>,
}

#[derive(Deserialize)]
struct StateValues {
    #[serde(default)]
    root_module: Module,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Module {
    resources: Vec<StateResource>,
    child_modules: Vec<Module>,
}

#[derive(Deserialize)]
struct StateResource {
    mode: String,
    r#type: String,
    #[serde(default)]
    values: Value,
    #[serde(default)]
    sensitive_values: Value,
}

impl Values {
    fn field(&self, name: &str) -> &Value {
        self.rest.get(name).unwrap_or(&Value::Null)
    }
}

impl Document {
    fn undone_drift(&self) -> BTreeSet<String> {
        let drifted: HashMap<_, _> =
            self.resource_drift.iter().map(|it| ((&it.address, &it.deposed), &it.change)).collect();
        let undoes = |Resource { address, deposed, change, .. }: &&Resource| {
            drifted.get(&(address, deposed)).is_some_and(|drift| {
                let planned = with_unknown(change.field("after").clone(), change.field("after_unknown"));
                drift::is_undone(drift.field("before"), drift.field("after"), &planned)
            })
        };
        self.resource_changes.iter().filter(undoes).map(|resource| resource.address.clone()).collect()
    }

    fn sensitive(&self) -> Sensitive {
        let mut sensitive = Sensitive::default();
        for Resource { address, change, .. } in self.resource_changes.iter().chain(&self.resource_drift) {
            let [before, after, unknown] = ["before", "after", "after_unknown"].map(|name| change.field(name));
            sensitive.add_marked(before, change.field("before_sensitive"), &Value::Null);
            sensitive.add_marked(after, change.field("after_sensitive"), unknown);
            [before, after].into_iter().for_each(|values| sensitive.add_by_name(resource_type(address), values));
        }
        for output in self.output_changes.values().filter(|it| it.field("after_sensitive") == true) {
            sensitive.has_unknown |= output.field("after_unknown") == true;
            ["before", "after"].into_iter().for_each(|name| sensitive.add_output(output.field(name)));
        }
        for resource in self.prior_state.values.iter().flat_map(|values| values.root_module.all_resources()) {
            sensitive.add_marked(&resource.values, &resource.sensitive_values, &Value::Null);
            sensitive.add_by_name(&resource.r#type, &resource.values);
        }
        sensitive
    }
}

impl Module {
    /// The module's resources, with those of the modules that it calls.
    fn all_resources(&self) -> Vec<&StateResource> {
        self.resources.iter().chain(self.child_modules.iter().flat_map(Self::all_resources)).collect()
    }
}

/// `mode` says how the plan was made. Drift counts as a change only in a refresh-only plan.
pub fn read(json: &[u8], mode: Mode) -> anyhow::Result<Plan> {
    plan_of(serde_json::from_slice(json)?, mode)
}

/// For Terraform before 0.14, whose plans have every output as created. `stored` has the outputs of the state.
pub fn read_with_outputs(json: &[u8], mode: Mode, mut stored: BTreeMap<String, Value>) -> anyhow::Result<Plan> {
    let mut document: Document = serde_json::from_slice(json)?;
    let change = |action: &str, before: Value, after: Value| Values {
        actions: vec![action.to_owned()],
        importing: None,
        rest: BTreeMap::from([("before".to_owned(), before), ("after".to_owned(), after)]),
    };
    for (name, planned) in &mut document.output_changes {
        let is_known = planned.rest.get("after_unknown").is_none_or(|unknown| *unknown == json!(false));
        let (before, after) =
            (stored.remove(name).unwrap_or_default(), planned.rest.remove("after").unwrap_or_default());
        let action = match (&before, &after) {
            _ if is_known && before == after => "no-op",
            (Value::Null, _) => "create",
            (_, Value::Null) if is_known => "delete",
            _ => "update",
        };
        *planned = change(action, before, after);
    }
    // Outputs that are no longer in the code are not listed at all.
    document
        .output_changes
        .extend(stored.into_iter().map(|(name, before)| (name, change("delete", before, Value::Null))));
    plan_of(document, mode)
}

fn plan_of(document: Document, mode: Mode) -> anyhow::Result<Plan> {
    let (sensitive, undone_drift) = (document.sensitive(), document.undone_drift());
    // The JSON also lists variables that the plan has not saved, each with its default value. Those are left out.
    let declared = &document.configuration.root_module.variables;
    let saved_variable = |(name, Variable { value }): (String, Variable)| {
        let (declaration, value) = (declared.get(&name)?, value?);
        let is_default = declaration.default.as_ref().is_some_and(|default| default.get() == value.get());
        (!declaration.ephemeral && !is_default).then_some((name, value))
    };
    let resource = |found: Resource| -> anyhow::Result<Change> {
        let after = with_unknown(found.change.field("after").clone(), found.change.field("after_unknown"));
        Ok(Change {
            difference: Difference::between(&found.address, found.change.field("before"), &after),
            detail: Digest::of([serde_json::to_vec(&found)?]),
            action: action(&found.change)?,
            moved_from: found.previous_address.filter(|previous| *previous != found.address),
            imported: found.change.importing.is_some(),
            only_for_check: found.action_reason.as_deref() == Some("read_because_check_nested"),
            deposed: found.deposed,
            address: found.address,
        })
    };
    let output = |(name, found): (String, Values)| -> anyhow::Result<Change> {
        Ok(Change::of_output(Digest::of([serde_json::to_vec(&found)?]), name, action(&found)?))
    };
    let state = document.prior_state.values.map(|values| values.root_module).unwrap_or_default();
    let state = state.all_resources();
    // That state is the refreshed one: it has what is imported, and lacks what has drifted out of existence.
    let imported = document.resource_changes.iter().filter(|resource| resource.change.importing.is_some()).count();
    let state_is_empty = state.iter().filter(|resource| resource.mode == "managed").count() <= imported
        && document.resource_drift.is_empty()
        && document.output_changes.values().all(|output| output.rest.get("before").is_none_or(Value::is_null));
    let plan = Plan {
        ephemeral_variables: declared.iter().filter(|(_, it)| it.ephemeral).map(|(name, _)| name.clone()).collect(),
        resources: document.resource_changes.into_iter().map(resource).collect::<Result<_, _>>()?,
        drift: document.resource_drift.into_iter().map(resource).collect::<Result<_, _>>()?,
        outputs: document.output_changes.into_iter().map(output).collect::<Result<_, _>>()?,
        invocations: document.action_invocations.iter().map(|it| Digest::of([it.to_string()])).collect(),
        variables: document.variables.into_iter().filter_map(saved_variable).collect(),
        token_sources: state.into_iter().filter_map(|it| TokenSource::of(&it.mode, &it.r#type)).collect(),
        acting_modules: ActingModules::Any,
        state_is_empty,
        undone_drift,
        sensitive,
    };
    Ok(plan.tidied(mode))
}

fn action(change: &Values) -> anyhow::Result<Action> {
    let mut actions: Vec<&str> = change.actions.iter().map(String::as_str).collect();
    actions.sort_unstable();
    Ok(match actions[..] {
        ["no-op" | "open"] => Action::Nothing,
        ["create"] => Action::Create,
        ["read"] => Action::Read,
        ["update"] => Action::Update,
        ["delete"] => Action::Delete,
        ["create", "delete"] => Action::Replace,
        ["forget"] => Action::Forget,
        ["create", "forget"] => Action::ReplaceAndForget,
        _ => bail!("the plan holds an action that Terrace does not know: {}", actions.join(" and ")),
    })
}
