//! Registers a new GitHub App from `app-manifest.json`, by GitHub's manifest flow.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use axum::http::Method;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    Urls,
    client::{Caller, Client, Retry, Transport},
    segment,
};

const MANIFEST: &str = include_str!("../../app-manifest.json");
/// Stands for the server's public URL in `app-manifest.json`.
const PLACEHOLDER: &str = "https://terrace.example.com";

#[derive(Serialize, Deserialize)]
pub struct Manifest {
    pub name: String,
    pub public: bool,
    pub default_permissions: BTreeMap<String, String>,
    pub default_events: BTreeSet<String>,
    #[serde(flatten)]
    rest: BTreeMap<String, Value>,
}

impl Manifest {
    pub fn new(public_url: &str) -> serde_json::Result<Self> {
        serde_json::from_str(&MANIFEST.replace(PLACEHOLDER, public_url))
    }

    /// The page that a browser posts the manifest to. With no organisation, the App is the person's own.
    pub fn registration_url(urls: &Urls, organisation: Option<&str>, state: &str) -> String {
        let owner = organisation.map(|name| format!("/organizations/{}", segment(name))).unwrap_or_default();
        format!("{}{owner}/settings/apps/new?state={state}", urls.web())
    }

    /// Exchanges the flow's code for the new App and its [`super::Credentials`]. GitHub hands the credentials out only
    /// once.
    pub async fn convert(urls: &Urls, code: &str) -> anyhow::Result<Value> {
        let anonymous = Client::new(Arc::new(Transport::new(urls, None)?), Caller::App);
        let route = format!("/app-manifests/{}/conversions", segment(code));
        Ok(anonymous.rest(Method::POST, &route, None, Retry::Never).await?.json()?)
    }
}
