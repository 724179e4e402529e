//! Reads the managed resources out of a state file. Of their attributes only the id is kept, and only if it is no
//! secret.

use std::collections::{BTreeMap, HashSet};

use hmac::{Hmac, KeyInit as _, Mac as _};
use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Value, value::RawValue};
use sha2::Sha256;
use url::Url;

use super::LONGEST_TEXT;
use crate::runner::{
    Masks,
    planfile::{secrets_in_state, text::replace_keys},
};

const STATE_FORMAT: u64 = 4;
/// These providers make values and files, and talk to no cloud. An id of theirs is the value itself, as for
/// `random_string`, or a hash from which a short secret can be guessed, as for `local_sensitive_file`.
const PROVIDERS_OF_VALUES: &[&str] = &[
    "age",
    "archive",
    "bcrypt",
    "cloudinit",
    "htpasswd",
    "jwt",
    "local",
    "password",
    "random",
    "sops",
    "template",
    "tls",
    "wireguard",
];

/// One instance of a managed resource.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Resource {
    /// As a plan shows it, such as `module.shop.aws_instance.web["a"]`, with secrets in its keys masked.
    pub address: String,
    pub r#type: String,
    pub name: String,
    /// None if the resource has no id, or if the id is sensitive.
    pub cloud_id: Option<String>,
    /// A keyed hash of the address and the attributes. Without the key, it cannot be used to guess a secret.
    pub digest: String,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum UnreadableState {
    #[error("the state is still encrypted with the layer's own key")]
    Encrypted,
    /// Has no details, since the parser's own error could quote the state.
    #[error("the state is not in a format that Terrace knows")]
    UnknownFormat,
}

/// `secrets_in_state` finds nothing in a state that it cannot parse. These types demand all that it does, so such a
/// state is refused here, and does not pass for one without secrets.
#[derive(Deserialize)]
struct State<'a> {
    version: Option<u64>,
    encrypted_data: Option<IgnoredAny>,
    #[serde(default, borrow)]
    resources: Vec<Block<'a>>,
    #[serde(default, rename = "outputs")]
    _outputs: BTreeMap<String, Output>,
}

#[derive(Deserialize)]
struct Output {
    #[serde(default, rename = "sensitive")]
    _sensitive: bool,
}

#[derive(Deserialize)]
struct Block<'a> {
    module: Option<String>,
    mode: String,
    r#type: String,
    name: String,
    #[serde(default, borrow)]
    instances: Vec<Instance<'a>>,
}

#[derive(Deserialize)]
struct Instance<'a> {
    index_key: Option<Value>,
    /// Set for an object that has been replaced, and is still to be destroyed.
    deposed: Option<String>,
    #[serde(default, borrow)]
    attributes: BTreeMap<String, &'a RawValue>,
    /// Each is a path into the attributes.
    sensitive_attributes: Option<Vec<Vec<Step>>>,
}

#[derive(Deserialize)]
struct Step {
    value: Value,
}

/// The resources that a state manages. `key` is the secret key of their digests.
pub fn read_state(json: &[u8], key: &[u8]) -> Result<Vec<Resource>, UnreadableState> {
    let state: State = serde_json::from_slice(json).map_err(|_| UnreadableState::UnknownFormat)?;
    if state.encrypted_data.is_some() {
        return Err(UnreadableState::Encrypted);
    }
    if state.version != Some(STATE_FORMAT) {
        return Err(UnreadableState::UnknownFormat);
    }
    let (secrets, mut masks) = (secrets_in_state(json, &Default::default()), Masks::default());
    masks.add(&secrets);
    // The masks leave out very short secrets.
    let whole_secrets: HashSet<&str> = secrets.iter().collect();
    let is_secret = |id: &str| whole_secrets.contains(id.trim()) || masks.apply(id) != id || has_password(id);

    let (mut resources, mut digests) = (Vec::new(), HashSet::new());
    for block in state.resources.iter().filter(|block| block.mode == "managed") {
        for instance in &block.instances {
            let address = block.address_of(instance);
            let digest = instance.digest(&address, key);
            if digests.insert(digest.clone()) {
                resources.push(Resource {
                    address: shortened(&replace_keys(&address, |key| masks.apply(key))),
                    r#type: shortened(&block.r#type),
                    name: shortened(&block.name),
                    cloud_id: instance.unmarked_id().filter(|id| !block.makes_values() && !is_secret(id)),
                    digest,
                });
            }
        }
    }
    Ok(resources)
}

impl Block<'_> {
    fn address_of(&self, instance: &Instance) -> String {
        let module = self.module.as_ref().map(|module| format!("{module}.")).unwrap_or_default();
        // A key is written as a string of HCL, which escapes its templates too.
        let key = instance.index_key.as_ref().map(|key| format!("[{key}]").replace("${", "$${").replace("%{", "%%{"));
        let deposed = instance.deposed.as_ref().map(|object| format!(" (deposed object {object})"));
        format!("{module}{}.{}{}{}", self.r#type, self.name, key.unwrap_or_default(), deposed.unwrap_or_default())
    }

    fn makes_values(&self) -> bool {
        self.r#type.split('_').next().is_some_and(|provider| PROVIDERS_OF_VALUES.contains(&provider))
    }
}

impl Instance<'_> {
    /// The id, unless the state marks it, or the whole resource, as sensitive.
    fn unmarked_id(&self) -> Option<String> {
        let mut paths = self.sensitive_attributes.iter().flatten();
        if paths.any(|path| path.first().is_none_or(|step| step.value == "id")) {
            return None;
        }
        let id = match serde_json::from_str(self.attributes.get("id")?.get()).ok()? {
            Value::String(text) => text,
            Value::Number(number) => number.to_string(),
            _ => return None,
        };
        (1..=LONGEST_TEXT).contains(&id.len()).then_some(id)
    }

    fn digest(&self, address: &str, key: &[u8]) -> String {
        let mut mac = Hmac::<Sha256>::new_from_slice(key).expect("HMAC takes a key of any length");
        mac.update(format!("resource {address:?}").as_bytes());
        for (name, json) in &self.attributes {
            // Parsing evens out the white space, in which engines and their commands differ.
            let value = serde_json::from_str::<Value>(json.get()).map_or(json.to_string(), |value| value.to_string());
            mac.update(format!("{name:?}={value},").as_bytes());
        }
        hex::encode(&mac.finalize().into_bytes()[..16])
    }
}

fn has_password(id: &str) -> bool {
    id.contains('@') && Url::parse(id).is_ok_and(|url| url.password().is_some())
}

fn shortened(text: &str) -> String {
    text[..text.floor_char_boundary(LONGEST_TEXT)].to_owned()
}
