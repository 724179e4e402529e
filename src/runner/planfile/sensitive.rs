//! Collects the values that a state or a plan marks as sensitive, so that they can be masked where the mark is lost.
//!
//! Both list the paths of each resource's sensitive attributes. What only a provider's schema calls sensitive is missing
//! there for OpenTofu's data sources, and under older engines for all resources. Asking for the schemas would start every
//! provider again, so those attributes are recognised by their names.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::LazyLock,
};

use regex::Regex;
use rmpv::Value as Packed;
use serde::Deserialize;
use serde_json::{Value, json, value::RawValue};

use super::TokenSource;
use crate::runner::{mask::Secrets, pattern};

static SECRET_ATTRIBUTE: LazyLock<Regex> = LazyLock::new(|| {
    pattern(concat!(
        r"(^|_)(password|passphrase|secret|token|plaintext|connection_string|(access|api|secret|private)_key)$",
        r"|^(secret_(string|binary|data)|private_key_(pem|pem_pkcs8|openssh)|sensitive_content|kube_(admin_)?config_raw)$",
    ))
});
/// The types that exist to hold a secret, which they do in a `PAYLOAD` attribute.
static SECRET_TYPE: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"secret|sensitive|^random_password$|^aws_ssm_parameter|^sops_"));
const PAYLOAD: &[&str] =
    &["binary_data", "content", "content_base64", "data", "data_json", "raw", "result", "value", "values"];

/// The data source that passes on another state's outputs, without their marks.
const REMOTE_STATE: &str = "terraform_remote_state";

/// The only key of the object that stands for a value which is known only after the apply.
const UNKNOWN: &str = "(known after apply)";

/// What is sensitive in a plan and in the state that it starts from, apart from input variables.
#[derive(Debug, Default)]
pub struct Sensitive {
    pub secrets: Secrets,
    /// Whether a sensitive value is known only after the apply, as a new `random_password` is.
    pub has_unknown: bool,
    /// The outputs of other states, by name. Only the code that writes them says which are sensitive.
    remote_outputs: Vec<(String, Value)>,
}

/// One step of a path into a value: a name, a key or an index.
pub(super) type Step = Value;

impl Sensitive {
    /// Adds the attributes of a resource that its type and their names show to be secret.
    pub(super) fn add_by_name(&mut self, resource_type: &str, attributes: &Value) {
        if resource_type == REMOTE_STATE {
            let outputs = without_type(&attributes["outputs"]).as_object().into_iter().flatten();
            return self.remote_outputs.extend(outputs.map(|(name, value)| (name.clone(), value.clone())));
        }
        for (name, value) in attributes.as_object().into_iter().flatten() {
            // A list with a name such as `master_user_secret` is a nested block, which only describes a secret.
            if is_secret(resource_type, name) && (!value.is_array() || PAYLOAD.contains(&name.as_str())) {
                self.add(value);
            }
        }
    }

    /// Adds the outputs of other states that are among `declared`, or whose names show them to be secret.
    pub fn add_remote_outputs(&mut self, declared: &BTreeSet<String>) {
        for (name, value) in std::mem::take(&mut self.remote_outputs) {
            if declared.contains(&name) || SECRET_ATTRIBUTE.is_match(&name) {
                self.add_output(&value);
            }
        }
    }

    /// Adds the part of `value` that the path leads to.
    pub(super) fn add_at(&mut self, value: &Value, path: &[Step]) {
        let Some((step, rest)) = path.split_first().filter(|_| !is_unknown(value)) else { return self.add(value) };
        let value = without_type(value);
        let part = match step {
            Value::String(key) => value.get(key),
            Value::Number(index) => index.as_u64().and_then(|index| value.get(index as usize)),
            // The element of a set has no key but itself.
            element => Some(element),
        };
        part.into_iter().for_each(|part| self.add_at(part, rest));
    }

    /// Adds the parts of `value` that `marks` covers. As in the plan's JSON, a mark is `true` for a whole value, and else
    /// has the value's shape. So has `unknown`, which says what is known only after the apply.
    pub(super) fn add_marked(&mut self, value: &Value, marks: &Value, unknown: &Value) {
        match marks {
            Value::Bool(true) => {
                self.has_unknown |= has_true(unknown);
                self.add(value);
            }
            Value::Object(marks) => marks.iter().for_each(|(key, it)| self.add_marked(&value[key], it, &unknown[key])),
            Value::Array(marks) => {
                marks.iter().enumerate().for_each(|(index, it)| self.add_marked(&value[index], it, &unknown[index]));
            }
            _ => {}
        }
    }

    /// Adds a sensitive output. One that exports a whole resource or module is sensitive for the sake of a few fields.
    pub(super) fn add_output(&mut self, value: &Value) {
        match value {
            Value::Object(_) if !is_unknown(value) => self.secrets.add_document("", value),
            _ => self.add(value),
        }
    }

    pub(super) fn add_state(&mut self, state: &State) {
        for resource in &state.resources {
            resource.instances.iter().for_each(|instance| self.add_instance(&resource.r#type, instance));
        }
        for output in state.outputs.values().filter(|output| output.sensitive) {
            self.add_output(&output.value.as_deref().map(parse).unwrap_or_default());
        }
    }

    /// Parses only the attributes that are secret, since a state can be large.
    fn add_instance(&mut self, resource_type: &str, instance: &Instance) {
        let is_wanted =
            |name: &str| is_secret(resource_type, name) || (resource_type, name) == (REMOTE_STATE, "outputs");
        let named = instance.attributes.iter().filter(|(name, _)| is_wanted(name));
        self.add_by_name(resource_type, &named.map(|(name, json)| (name.clone(), parse(json))).collect());

        let mut paths: BTreeMap<&str, Vec<Vec<Step>>> = BTreeMap::new();
        for (first, rest) in instance.sensitive_attributes.iter().flatten().filter_map(|path| path.split_first()) {
            let rest = rest.iter().map(|step| without_type(&step.value).clone()).collect();
            paths.entry(first.value.as_str().unwrap_or_default()).or_default().push(rest);
        }
        for (name, paths) in paths {
            let attribute = instance.attributes.get(name).map(|json| parse(json)).unwrap_or_default();
            paths.iter().for_each(|path| self.add_at(&attribute, path));
        }
    }

    fn add(&mut self, value: &Value) {
        self.has_unknown |= is_unknown(value);
        match without_type(value) {
            Value::Array(items) => items.iter().for_each(|item| self.add(item)),
            Value::Object(fields) => {
                for (key, field) in fields {
                    self.secrets.add_random_words(key);
                    self.add(field);
                }
            }
            Value::String(text) => self.secrets.add(text),
            Value::Number(number) => self.secrets.add(&number.to_string()),
            Value::Null | Value::Bool(_) => {}
        }
    }
}

/// The parts of a state file that say what it holds and what of that is sensitive.
#[derive(Deserialize)]
pub(super) struct State {
    #[serde(default)]
    resources: Vec<Resource>,
    #[serde(default)]
    outputs: BTreeMap<String, Output>,
}

#[derive(Deserialize)]
struct Resource {
    mode: String,
    r#type: String,
    #[serde(default)]
    instances: Vec<Instance>,
}

#[derive(Deserialize)]
struct Instance {
    #[serde(default)]
    attributes: BTreeMap<String, Box<RawValue>>,
    sensitive_attributes: Option<Vec<Vec<StoredStep>>>,
}

#[derive(Deserialize)]
struct StoredStep {
    value: Value,
}

#[derive(Deserialize)]
struct Output {
    value: Option<Box<RawValue>>,
    #[serde(default)]
    sensitive: bool,
}

impl State {
    pub fn is_empty(&self) -> bool {
        self.resources.is_empty() && self.outputs.is_empty()
    }

    pub fn token_sources(&self) -> impl Iterator<Item = &'static TokenSource> {
        self.resources.iter().filter_map(|resource| TokenSource::of(&resource.mode, &resource.r#type))
    }
}

/// What is sensitive in a state file. Nothing, if the text is no plain state. `sensitive_reads` names the sensitive
/// outputs of the states that it reads.
pub fn secrets_in_state(state: &[u8], sensitive_reads: &BTreeSet<String>) -> Secrets {
    let mut sensitive = Sensitive::default();
    serde_json::from_slice(state).into_iter().for_each(|state| sensitive.add_state(&state));
    sensitive.add_remote_outputs(sensitive_reads);
    sensitive.secrets
}

/// Turns a value of the plan file, which is MessagePack, into JSON.
pub(super) fn unpack(mut packed: &[u8]) -> Value {
    rmpv::decode::read_value(&mut packed).map(to_json).unwrap_or_default()
}

fn to_json(packed: Packed) -> Value {
    match packed {
        Packed::String(text) => text.into_str().into(),
        Packed::Integer(number) => number.as_i64().map_or_else(|| number.to_string().into(), Value::from),
        Packed::F64(number) => number.into(),
        // A value whose type the schema leaves open comes after that type.
        Packed::Array(mut pair) if matches!(pair[..], [Packed::Binary(_), _]) => to_json(pair.swap_remove(1)),
        Packed::Array(items) => items.into_iter().map(to_json).collect(),
        Packed::Map(entries) => entries
            .into_iter()
            .map(|(key, value)| (key.as_str().unwrap_or_default().to_owned(), to_json(value)))
            .collect(),
        Packed::Ext(..) => json!({ UNKNOWN: null }),
        Packed::Boolean(flag) => flag.into(),
        Packed::F32(number) => number.into(),
        Packed::Nil | Packed::Binary(_) => Value::Null,
    }
}

/// Marks the unknown parts of a value from the plan's JSON, which lists them apart, as `unpack` does.
pub(super) fn with_unknown(mut value: Value, unknown: &Value) -> Value {
    match (&mut value, unknown) {
        (_, Value::Bool(true)) => return json!({ UNKNOWN: null }),
        (Value::Object(entries), Value::Object(marks)) => marks.iter().for_each(|(key, mark)| {
            let part = entries.entry(key).or_insert(Value::Null);
            *part = with_unknown(part.take(), mark);
        }),
        (Value::Array(items), Value::Array(marks)) => {
            items.iter_mut().zip(marks).for_each(|(item, mark)| *item = with_unknown(item.take(), mark));
        }
        _ => {}
    }
    value
}

pub(super) fn is_unknown(value: &Value) -> bool {
    value.get(UNKNOWN).is_some()
}

fn is_secret(resource_type: &str, attribute: &str) -> bool {
    SECRET_ATTRIBUTE.is_match(attribute) || (PAYLOAD.contains(&attribute) && SECRET_TYPE.is_match(resource_type))
}

/// A state has a value whose type the schema leaves open as `{"value": …, "type": …}`.
fn without_type(value: &Value) -> &Value {
    let is_type = |kind: &Value| kind.is_array() || ["string", "number", "bool"].iter().any(|name| kind == name);
    let typed = value.as_object().filter(|fields| fields.len() == 2 && fields.get("type").is_some_and(is_type));
    typed.and_then(|fields| fields.get("value")).unwrap_or(value)
}

fn has_true(marks: &Value) -> bool {
    match marks {
        Value::Object(fields) => fields.values().any(has_true),
        Value::Array(items) => items.iter().any(has_true),
        mark => *mark == true,
    }
}

fn parse(json: &RawValue) -> Value {
    serde_json::from_str(json.get()).unwrap_or_default()
}
