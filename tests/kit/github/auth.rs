//! The App, its key, and who is calling.

use std::{collections::BTreeMap, fs, sync::LazyLock};

use aws_lc_rs::{
    encoding::AsDer,
    rsa::{KeyPair, KeySize},
    signature::{KeyPair as _, RSA_PKCS1_2048_8192_SHA256, UnparsedPublicKey},
};
use base64::prelude::*;
use serde_json::{Value, json};

use super::{
    APP_ID, APP_SLUG, CLIENT_ID, Hub, ORGANIZATION,
    api::{Refusal, refusal},
    model::{Repository, Time, now},
    render,
};
use crate::kit::{http::Request, tools};

static KEY: LazyLock<KeyPair> = LazyLock::new(|| KeyPair::generate(KeySize::Rsa2048).unwrap());

/// The App's private key, made for this process, as GitHub hands it out.
pub fn app_key() -> String {
    pem(&KEY)
}

/// A key that GitHub does not know.
pub fn another_key() -> String {
    pem(&KeyPair::generate(KeySize::Rsa2048).unwrap())
}

fn pem(key: &KeyPair) -> String {
    // For a key of this size, PKCS#8 is PKCS#1 behind a header of 26 bytes.
    let der = key.as_der().unwrap();
    let lines: Vec<_> = der.as_ref()[26..].chunks(48).map(|chunk| BASE64_STANDARD.encode(chunk)).collect();
    let label = "RSA PRIVATE KEY";
    format!("-----BEGIN {label}-----\n{}\n-----END {label}-----\n", lines.join("\n"))
}

pub type Permissions = BTreeMap<String, String>;

pub struct App {
    pub owner: String,
    pub permissions: Permissions,
    pub events: Vec<String>,
    /// Those of `events` that the installations have yet to accept, and so are not sent.
    pub unaccepted_events: Vec<String>,
    pub webhook_url: Option<String>,
    pub webhook_secret: String,
    /// Any is accepted while there are none.
    pub callback_urls: Vec<String>,
}

impl App {
    /// Has what `app-manifest.json` asks for and no more, so that a call or an event it forgets fails a test.
    pub fn from_project() -> Self {
        let manifest = serde_json::from_slice(&fs::read(tools::project("app-manifest.json")).unwrap()).unwrap();
        Self { webhook_url: None, callback_urls: Vec::new(), ..Self::from_manifest(&manifest, super::WEBHOOK_SECRET) }
    }

    pub fn from_manifest(manifest: &Value, webhook_secret: &str) -> Self {
        let list = |key: &str| serde_json::from_value(manifest[key].clone()).unwrap_or_default();
        Self {
            owner: ORGANIZATION.to_owned(),
            permissions: serde_json::from_value(manifest["default_permissions"].clone()).unwrap_or_default(),
            events: list("default_events"),
            unaccepted_events: Vec::new(),
            webhook_url: manifest["hook_attributes"]["url"].as_str().map(String::from),
            webhook_secret: webhook_secret.to_owned(),
            callback_urls: list("callback_urls"),
        }
    }

    pub fn hears(&self, event: &str) -> bool {
        event.starts_with("installation")
            || event.starts_with("check_") && allows(&self.permissions, "checks=write")
            || self.accepted_events().iter().any(|subscribed| *subscribed == event)
    }

    pub fn accepted_events(&self) -> Vec<&String> {
        self.events.iter().filter(|event| !self.unaccepted_events.contains(event)).collect()
    }

    pub fn json(&self) -> Value {
        json!({
            "id": APP_ID, "slug": APP_SLUG, "name": "Terrace", "client_id": CLIENT_ID, "html_url": "http://127.0.0.1/app",
            "owner": render::organization(&self.owner), "permissions": self.permissions, "events": self.events,
        })
    }
}

/// Whether these meet a need such as `issues=read`.
pub fn allows(permissions: &Permissions, need: &str) -> bool {
    let (name, level) = need.split_once('=').unwrap();
    need == "metadata=read" || permissions.get(name).is_some_and(|held| held == "write" || held == level)
}

#[derive(Clone, Debug)]
pub struct InstallationToken {
    pub owner: String,
    /// None for all.
    pub repositories: Option<Vec<i64>>,
    pub permissions: Permissions,
    pub expires_at: Time,
}

impl InstallationToken {
    pub fn reaches(&self, repository: &Repository) -> bool {
        repository.installed
            && repository.owner() == self.owner
            && self.repositories.as_ref().is_none_or(|ids| ids.contains(&repository.id))
    }

    /// `needs` are alternatives, as in `issues=write; pull_requests=write`.
    pub fn require(&self, needs: &str) -> Result<(), Refusal> {
        if needs.split("; ").any(|need| allows(&self.permissions, need)) {
            return Ok(());
        }
        Err(refusal(403, "Resource not accessible by integration")
            .with_header("x-accepted-github-permissions", needs)
            .into())
    }
}

#[derive(Clone, Debug)]
pub enum Caller {
    App,
    Installation(InstallationToken),
    User(String),
}

impl Hub {
    pub fn caller(&self, request: &Request) -> Result<Caller, Refusal> {
        let header = request.header("authorization").ok_or_else(|| refusal(401, "Requires authentication"))?;
        let secret = match header.split_once(' ') {
            Some((scheme, _)) if scheme.eq_ignore_ascii_case("basic") => request.basic_auth().unwrap_or_default().1,
            Some((_, secret)) => secret.to_owned(),
            None => String::new(),
        };
        match self.tokens.get(&secret) {
            Some(Caller::Installation(token)) if token.expires_at <= now() => None,
            Some(caller) => Some(caller.clone()),
            None => verify_jwt(&secret).map(|()| Caller::App),
        }
        .ok_or_else(|| refusal(401, "Bad credentials").into())
    }

    pub fn mint(&mut self, prefix: &str, caller: Caller) -> String {
        let secret = format!("{prefix}_{}Ab.c-d_E", uuid::Uuid::new_v4().simple());
        self.tokens.insert(secret.clone(), caller);
        secret
    }
}

fn verify_jwt(jwt: &str) -> Option<()> {
    let (signed, signature) = jwt.rsplit_once('.')?;
    let key = UnparsedPublicKey::new(&RSA_PKCS1_2048_8192_SHA256, KEY.public_key().as_ref());
    key.verify(signed.as_bytes(), &BASE64_URL_SAFE_NO_PAD.decode(signature).ok()?).ok()?;
    let claims: Value = serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(signed.split_once('.')?.1).ok()?).ok()?;
    let now = now().timestamp();
    let issuer = [json!(APP_ID), json!(APP_ID.to_string()), json!(CLIENT_ID)].contains(&claims["iss"]);
    (issuer && claims["iat"].as_i64()? <= now && (now..=now + 600).contains(&claims["exp"].as_i64()?)).then_some(())
}
