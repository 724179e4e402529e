//! `kubernetes` of a pool in `TERRACE_CONFIG`: where the pool's Jobs run, and what their pods look like.

use k8s_openapi::api::core::v1::PodTemplateSpec;
use serde::{Deserialize, Deserializer, de::Error as _};
use serde_json::Value;
use url::Url;

use super::{Phase, runner::server_url};

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Kubernetes {
    pub namespace: String,
    /// Where pods reach the web role. None is `TERRACE_PUBLIC_URL`.
    #[serde(default, deserialize_with = "url")]
    pub url: Option<Url>,
    #[serde(default)]
    service_accounts: ServiceAccounts,
    /// Its first container is the runner.
    #[serde(deserialize_with = "pod_template")]
    pub pod_template: PodTemplateSpec,
}

#[derive(Clone, Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct ServiceAccounts {
    plan: Option<String>,
    apply: Option<String>,
}

impl Kubernetes {
    /// None leaves the pod template's.
    pub fn service_account(&self, phase: Phase) -> Option<&String> {
        match phase {
            Phase::Plan => self.service_accounts.plan.as_ref(),
            Phase::Apply => self.service_accounts.apply.as_ref(),
        }
    }
}

fn url<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Url>, D::Error> {
    server_url(&String::deserialize(deserializer)?).map(Some).map_err(D::Error::custom)
}

fn pod_template<'de, D: Deserializer<'de>>(deserializer: D) -> Result<PodTemplateSpec, D::Error> {
    let written = Value::deserialize(deserializer)?;
    let template =
        PodTemplateSpec::deserialize(&written).map_err(|error| D::Error::custom(format!("`pod_template`: {error}")))?;
    // Kubernetes's types pass over a key that they do not know.
    if let Some(key) = lost_key(&written, &serde_json::to_value(&template).map_err(D::Error::custom)?) {
        return Err(D::Error::custom(format!("`pod_template` has `{key}`, which a pod does not have")));
    }
    match template.spec.as_ref().and_then(|spec| spec.containers.first()?.image.as_ref()) {
        Some(_) => Ok(template),
        None => Err(D::Error::custom("`pod_template` needs a container with an `image`, under `spec.containers`")),
    }
}

/// The path of a key that has a value in `written`, and is not in `read`.
fn lost_key(written: &Value, read: &Value) -> Option<String> {
    match written {
        Value::Array(items) => items.iter().enumerate().find_map(|(index, item)| lost_key(item, &read[index])),
        Value::Object(entries) => entries.iter().filter(|(_, value)| !value.is_null()).find_map(|(key, value)| {
            read.get(key).map_or(Some(key.clone()), |read| Some(format!("{key}.{}", lost_key(value, read)?)))
        }),
        _ => None,
    }
}
