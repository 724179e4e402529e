//! The plan file: a zip that holds a protobuf message. The format is the engines' own, so whatever is not known here
//! is an error, and the caller asks the engine instead.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    io::{Cursor, Read},
};

use anyhow::{Context as _, bail, ensure};
use prost::{Message, bytes::Bytes};
use serde_json::Value;
use zip::{ZipArchive, ZipWriter};

use super::{
    ActingModules, Action, Change, Difference, Plan, Sensitive, drift,
    sensitive::{self, State},
    variables,
};
use crate::{
    common::ids::Digest,
    layers::{
        Mode,
        address::{resource_type, split_module},
    },
    runner::output::DATA_LIMIT,
};

const FORMAT: u64 = 3;
/// The engines' number for the reason that a data source is read because it is inside a `check` block.
const READ_FOR_CHECK: i32 = 13;

#[derive(Message)]
struct PlanMessage {
    #[prost(uint64, tag = "1")]
    version: u64,
    #[prost(btree_map = "string, message", tag = "2")]
    variables: BTreeMap<String, DynamicValue>,
    #[prost(bytes = "bytes", repeated, tag = "3")]
    resource_changes: Vec<Bytes>,
    #[prost(message, repeated, tag = "4")]
    output_changes: Vec<OutputChange>,
    #[prost(bytes = "bytes", repeated, tag = "18")]
    resource_drift: Vec<Bytes>,
    #[prost(bytes = "bytes", repeated, tag = "22")]
    tofu_ephemeral_variables: Vec<Bytes>,
    #[prost(bytes = "bytes", repeated, tag = "28")]
    terraform_ephemeral_variables: Vec<Bytes>,
    #[prost(bytes = "bytes", repeated, tag = "30")]
    action_invocations: Vec<Bytes>,
}

#[derive(Message, PartialEq)]
struct DynamicValue {
    #[prost(bytes = "bytes", tag = "1")]
    msgpack: Bytes,
}

/// Without the provider's private data, which may differ between equal plans.
#[derive(Message)]
struct ResourceChange {
    #[prost(string, tag = "7")]
    deposed_key: String,
    #[prost(string, tag = "8")]
    provider: String,
    #[prost(message, required, tag = "9")]
    change: Values,
    #[prost(bytes = "bytes", repeated, tag = "11")]
    required_replace: Vec<Bytes>,
    #[prost(int32, tag = "12")]
    reason: i32,
    #[prost(string, tag = "13")]
    address: String,
    #[prost(string, tag = "14")]
    previous_address: String,
}

#[derive(Message)]
struct OutputChange {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(message, required, tag = "2")]
    change: Values,
    #[prost(bool, tag = "3")]
    sensitive: bool,
}

#[derive(Message)]
struct Values {
    #[prost(int32, tag = "1")]
    action: i32,
    #[prost(bytes = "bytes", repeated, tag = "2")]
    values: Vec<Bytes>,
    #[prost(bytes = "bytes", repeated, tag = "3")]
    before_sensitive: Vec<Bytes>,
    #[prost(bytes = "bytes", repeated, tag = "4")]
    after_sensitive: Vec<Bytes>,
    #[prost(bytes = "bytes", optional, tag = "5")]
    importing: Option<Bytes>,
}

/// The way to a sensitive part of a value.
#[derive(Message)]
struct PathMessage {
    #[prost(message, repeated, tag = "1")]
    steps: Vec<StepMessage>,
}

/// Has one of its two fields.
#[derive(Message)]
struct StepMessage {
    #[prost(string, tag = "1")]
    attribute: String,
    #[prost(message, optional, tag = "2")]
    key: Option<DynamicValue>,
}

/// Reads the plan. Also gives the file to save, rebuilt from the entries that were read: a zip can be made to look
/// different to two readers, and the engine must apply what Terrace saw.
pub fn read(file: &[u8], mode: Mode) -> anyhow::Result<(Plan, Vec<u8>)> {
    let mut zip = ZipArchive::new(Cursor::new(file))?;
    let message = PlanMessage::decode(Bytes::from(read_entry(&mut zip, "tfplan")?))?;
    ensure!(message.version == FORMAT, "the plan's format is version {}", message.version);
    let mut sensitive = Sensitive::default();
    // `tfstate` is the refreshed state, which has imports and data sources already. Engines before 0.15.4 save no other.
    let state = read_state(&mut zip, "tfstate")?;
    let stored = zip.index_for_name("tfstate-prev").map(|_| read_state(&mut zip, "tfstate-prev")).transpose()?;
    stored.iter().chain([&state]).for_each(|state| sensitive.add_state(state));
    for output in message.output_changes.iter().filter(|output| output.sensitive) {
        output.change.unpacked()?.iter().for_each(|value| sensitive.add_output(value));
    }

    let undone_drift = undone_drift(&message)?;
    let mut resources = |encoded: Vec<Bytes>| -> anyhow::Result<Vec<Change>> {
        let read = |encoded: Bytes| {
            let found = ResourceChange::decode(encoded)?;
            let values = found.change.unpacked()?;
            note_sensitive(&found, &values, &mut sensitive)?;
            resource(found, &values)
        };
        encoded.into_iter().map(read).collect()
    };
    let variable = |(name, value): (String, DynamicValue)| Some((name, variables::to_json(&value.msgpack)?));
    // Each engine uses the other's field number for something that is no variable's name.
    let ephemeral = message.tofu_ephemeral_variables.iter().chain(&message.terraform_ephemeral_variables);
    let plan = Plan {
        ephemeral_variables: ephemeral.map(|name| String::from_utf8_lossy(name).into_owned()).collect(),
        resources: resources(message.resource_changes)?,
        drift: resources(message.resource_drift)?,
        outputs: message.output_changes.into_iter().map(output).collect::<Result<_, _>>()?,
        invocations: message.action_invocations.iter().map(|encoded| Digest::of([encoded])).collect(),
        variables: message.variables.into_iter().filter_map(variable).collect(),
        token_sources: state.token_sources().collect(),
        state_is_empty: stored.as_ref().unwrap_or(&state).is_empty(),
        acting_modules: acting_modules(&mut zip)?,
        undone_drift,
        sensitive,
    };

    let mut rebuilt = ZipWriter::new(Cursor::new(Vec::with_capacity(file.len())));
    for index in 0..zip.len() {
        rebuilt.raw_copy_file(zip.by_index_raw(index)?)?;
    }
    Ok((plan.tidied(mode), rebuilt.finish()?.into_inner()))
}

fn undone_drift(message: &PlanMessage) -> anyhow::Result<BTreeSet<String>> {
    let mut drifted = HashMap::new();
    for encoded in &message.resource_drift {
        let found = ResourceChange::decode(encoded.clone())?;
        drifted.insert((found.address, found.deposed_key), found.change);
    }
    let mut undone = BTreeSet::new();
    for encoded in message.resource_changes.iter().filter(|_| !drifted.is_empty()) {
        let mut found = ResourceChange::decode(encoded.clone())?;
        let Some(drift) = drifted.get(&(found.address.clone(), found.deposed_key)) else { continue };
        if matches!(action(&mut found.change)?, Action::Create | Action::Update | Action::Replace) {
            // Drift has no second value if the resource is gone.
            let mut values = drift.unpacked()?.into_iter();
            let (stored, live) = (values.next().unwrap_or_default(), values.next().unwrap_or_default());
            let planned = found.change.unpacked()?.pop().unwrap_or_default();
            undone.extend(drift::is_undone(&stored, &live, &planned).then_some(found.address));
        }
    }
    Ok(undone)
}

/// The plan file has the code of each module in a folder `tfconfig/m-<the module's key>`. The root's key is empty.
fn acting_modules(zip: &mut ZipArchive<Cursor<&[u8]>>) -> anyhow::Result<ActingModules> {
    let files: Vec<_> = zip.file_names().map(|name| name.map(String::from)).collect::<Result<_, _>>()?;
    let mut found = None;
    for name in files.into_iter().filter(|name| name.starts_with("tfconfig/m-")) {
        let code = read_entry(zip, &name)?;
        let is_of_root = name.starts_with("tfconfig/m-/");
        found = found.max(Some(ActingModules::in_file(&String::from_utf8_lossy(&code), is_of_root)));
    }
    Ok(found.unwrap_or_default())
}

fn read_state(zip: &mut ZipArchive<Cursor<&[u8]>>, name: &str) -> anyhow::Result<State> {
    Ok(serde_json::from_slice(&read_entry(zip, name)?)?)
}

fn read_entry(zip: &mut ZipArchive<Cursor<&[u8]>>, name: &str) -> anyhow::Result<Vec<u8>> {
    let mut content = Vec::new();
    zip.by_name(name)?.take(DATA_LIMIT as u64).read_to_end(&mut content)?;
    ensure!(content.len() < DATA_LIMIT, "the plan is too large");
    Ok(content)
}

/// Adds what is sensitive in a resource before and after its change.
fn note_sensitive(found: &ResourceChange, values: &[Value], sensitive: &mut Sensitive) -> anyhow::Result<()> {
    let Values { before_sensitive, after_sensitive, .. } = &found.change;
    values.iter().for_each(|value| sensitive.add_by_name(resource_type(&found.address), value));
    // A change that has only one of the two values has no paths into the other.
    for (value, paths) in [(values.first(), before_sensitive), (values.last(), after_sensitive)] {
        for path in paths {
            let step =
                |step: StepMessage| step.key.map_or(step.attribute.into(), |key| sensitive::unpack(&key.msgpack));
            let steps: Vec<_> = PathMessage::decode(path.clone())?.steps.into_iter().map(step).collect();
            sensitive.add_at(value.unwrap_or(&Value::Null), &steps);
        }
    }
    Ok(())
}

impl Values {
    /// The value before the change, and the one after it, as far as the action has them.
    fn unpacked(&self) -> anyhow::Result<Vec<Value>> {
        self.values.iter().map(|value| Ok(sensitive::unpack(&DynamicValue::decode(value.clone())?.msgpack))).collect()
    }
}

fn resource(mut found: ResourceChange, values: &[Value]) -> anyhow::Result<Change> {
    ensure!(!found.address.is_empty(), "a change has no address");
    let is_ephemeral = split_module(&found.address).1.starts_with("ephemeral.");
    let action =
        if is_ephemeral { Action::Nothing } else { action(&mut found.change).context(found.address.clone())? };
    let only_for_check = std::mem::take(&mut found.reason) == READ_FOR_CHECK;
    found.required_replace.sort();
    let (before, after) = match (action, values) {
        (_, [before, after]) => (before, after),
        (Action::Create | Action::Read, [after]) => (&Value::Null, after),
        (Action::Delete | Action::Forget, [before]) => (before, &Value::Null),
        (_, [same]) => (same, same),
        _ => (&Value::Null, &Value::Null),
    };
    Ok(Change {
        detail: Digest::of([found.encode_to_vec()]),
        action,
        difference: Difference::between(&found.address, before, after),
        moved_from: Some(found.previous_address).filter(|old| !old.is_empty() && *old != found.address),
        imported: found.change.importing.is_some(),
        only_for_check,
        deposed: Some(found.deposed_key).filter(|key| !key.is_empty()),
        address: found.address,
    })
}

fn output(mut found: OutputChange) -> anyhow::Result<Change> {
    let action = action(&mut found.change)?;
    Ok(Change::of_output(Digest::of([found.encode_to_vec()]), found.name, action))
}

/// Translates the engines' number for an action. Also sorts the sensitive paths, so that equal changes hash alike.
fn action(change: &mut Values) -> anyhow::Result<Action> {
    change.before_sensitive.sort();
    change.after_sensitive.sort();
    Ok(match change.action {
        0 => Action::Nothing,
        1 => Action::Create,
        2 => Action::Read,
        3 => Action::Update,
        5 => Action::Delete,
        6 | 7 => Action::Replace,
        8 => Action::Forget,
        9 => Action::ReplaceAndForget,
        other => bail!("action {other} is not known"),
    })
}
