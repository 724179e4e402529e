//! The calls that Terrace makes as the App itself: who the App is, where it is installed, and which webhooks GitHub
//! tried to deliver to it.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Mutex, PoisonError},
};

use anyhow::anyhow;
use axum::http::Method;
use chrono::{DateTime, Utc};
use jsonwebtoken::EncodingKey;
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize};
use tokio::sync::OnceCell;

use super::{
    Error, RepoClient, Result, Urls,
    client::{Caller, Client, Retry, Transport},
    installation::Tokens,
};
use crate::common::ids::{InstallationId, Person, Repo, RepoId};

/// An App's secrets, in the shape in which GitHub hands them out.
#[derive(Clone, Debug, Deserialize)]
pub struct Credentials {
    pub id: u64,
    pub pem: SecretString,
    pub webhook_secret: Option<SecretString>,
    pub client_id: Option<String>,
    pub client_secret: Option<SecretString>,
}

pub struct App {
    pub credentials: Credentials,
    pub(super) client: Arc<Client>,
    identity: OnceCell<Identity>,
    installations: Mutex<BTreeMap<InstallationId, Installation>>,
}

/// The client that acts as one installation, and that installation's cached tokens.
type Installation = (Arc<Client>, Arc<Tokens>);

/// What GitHub says about the App itself.
#[derive(Clone, Debug, Deserialize)]
pub struct Identity {
    pub id: i64,
    pub slug: String,
    /// The owner's login, or nothing for an App that an enterprise owns.
    #[serde(deserialize_with = "login")]
    pub owner: String,
    pub html_url: String,
    #[serde(default)]
    pub permissions: BTreeMap<String, String>,
    #[serde(default)]
    pub events: BTreeSet<String>,
}

impl Identity {
    /// The login under which the App's comments and issues appear.
    pub fn login(&self) -> String {
        format!("{}[bot]", self.slug)
    }

    /// Whether this person is the App. Anyone can copy the hidden marker in Terrace's comments, so only the author
    /// shows that a text is the App's own.
    pub fn is(&self, person: Option<&Person>) -> bool {
        person.is_some_and(|person| person.login.eq_ignore_ascii_case(&self.login()))
    }
}

#[derive(Clone, Debug, Deserialize)]
pub struct InstallationInfo {
    pub id: InstallationId,
    #[serde(deserialize_with = "login")]
    pub account: String,
    /// These lag behind the App's permissions until the account accepts a change to them.
    #[serde(default)]
    pub permissions: BTreeMap<String, String>,
    /// Like `permissions`, these can lag behind the App's.
    #[serde(default)]
    pub events: BTreeSet<String>,
    pub suspended_at: Option<DateTime<Utc>>,
}

/// One attempt in the App's delivery log.
#[derive(Clone, Debug, Deserialize)]
pub struct Delivery {
    pub id: i64,
    pub guid: String,
    pub event: String,
    pub delivered_at: DateTime<Utc>,
    pub status: String,
    pub status_code: i32,
}

pub struct DeliveryPage {
    /// Newest first.
    pub deliveries: Vec<Delivery>,
    /// The argument for `App::deliveries` that gives the next, older page.
    pub next: Option<String>,
}

/// A repository that the App is installed on.
pub struct Installed {
    pub repo: Repo,
    pub has_issues: bool,
    pub revision: Revision,
}

/// What GitHub's list of repositories tells of whether one has changed.
#[derive(Deserialize, Serialize)]
pub struct Revision {
    /// The last push to any branch, in whole seconds.
    pushed_at: Option<String>,
    default_branch: Option<String>,
    private: Option<bool>,
}

#[derive(Deserialize)]
struct RepoBody {
    id: RepoId,
    full_name: String,
    has_issues: Option<bool>,
    #[serde(flatten)]
    revision: Revision,
}

impl App {
    pub fn new(urls: &Urls, credentials: Credentials) -> anyhow::Result<Self> {
        // Environment files often hold a key on one line, with `\n` for its line breaks.
        let pem = credentials.pem.expose_secret().replace("\\n", "\n");
        let key = EncodingKey::from_rsa_pem(pem.as_bytes())
            .and_then(|key| octocrab::auth::create_jwt(credentials.id.into(), &key).map(|_| key))
            .map_err(|_| {
                anyhow!("TERRACE_APP_KEY is not an RSA private key in PEM; a path belongs in TERRACE_APP_KEY_FILE")
            })?;
        let transport = Arc::new(Transport::new(urls, Some((credentials.id, key)))?);
        let client = Arc::new(Client::new(transport, Caller::App));
        Ok(Self { credentials, client, identity: OnceCell::new(), installations: Mutex::default() })
    }

    pub fn urls(&self) -> &Urls {
        &self.client.transport.urls
    }

    pub async fn identity(&self) -> Result<&Identity> {
        self.identity.get_or_try_init(|| self.client.get("/app")).await
    }

    pub fn repo(&self, repo: &Repo) -> RepoClient {
        RepoClient { client: self.installation(repo.installation_id).0, repo: repo.clone() }
    }

    /// All installations, including suspended ones.
    pub async fn installations(&self) -> Result<Vec<InstallationInfo>> {
        self.client.get_all("/app/installations", None).await
    }

    pub async fn repositories(&self, installation_id: InstallationId) -> Result<Vec<Installed>> {
        let (client, _) = self.installation(installation_id);
        let all = client.get_all("/installation/repositories", Some("repositories")).await?;
        let installed = |RepoBody { id, full_name, has_issues, revision }| Installed {
            repo: Repo { id, installation_id, full_name, account_names: Vec::new() },
            has_issues: has_issues.unwrap_or(true),
            revision,
        };
        Ok(all.into_iter().map(installed).collect())
    }

    /// Fails with [`Error::NotFound`] unless the App is installed on the repository.
    pub async fn repository(&self, full_name: &str) -> Result<Repo> {
        let installation: InstallationInfo = self.client.get(&format!("/repos/{full_name}/installation")).await?;
        let RepoBody { id, full_name, .. } =
            self.installation(installation.id).0.get(&format!("/repos/{full_name}")).await?;
        Ok(Repo { id, installation_id: installation.id, full_name, account_names: Vec::new() })
    }

    /// A token that can read this repository's code, and nothing else.
    pub async fn git_token(&self, repo: &Repo) -> Result<SecretString> {
        self.installation(repo.installation_id).1.get(Some(repo.id)).await
    }

    /// Drops a cached token that GitHub has refused.
    pub async fn invalidate_git_token(&self, repo: &Repo, refused: &SecretString) {
        self.installation(repo.installation_id).1.invalidate(Some(repo.id), refused).await;
    }

    /// The newest deliveries. With the `next` of an earlier page, the deliveries before that page.
    pub async fn deliveries(&self, next: Option<&str>) -> Result<DeliveryPage> {
        let newest = format!("{}/app/hook/deliveries?per_page=100", self.urls().rest);
        let response = self.client.send(Method::GET, next.unwrap_or(&newest), None, Retry::Safe).await?;
        Ok(DeliveryPage { deliveries: response.json()?, next: response.next_page() })
    }

    /// The JSON that a delivery carried.
    pub async fn delivery_payload(&self, id: i64) -> Result<Vec<u8>> {
        let delivery: serde_json::Value = self.client.get(&format!("/app/hook/deliveries/{id}")).await?;
        serde_json::to_vec(&delivery["request"]["payload"]).map_err(Error::unavailable)
    }

    /// Where GitHub sends the App's webhooks.
    pub async fn webhook_url(&self) -> Result<Option<String>> {
        let config: serde_json::Value = self.client.get("/app/hook/config").await?;
        Ok(config["url"].as_str().map(Into::into))
    }

    /// How many REST calls each installation had left when this process last made one.
    pub fn rate_limits(&self) -> Vec<(InstallationId, u64)> {
        let installations = self.installations.lock().unwrap_or_else(PoisonError::into_inner);
        installations.iter().filter_map(|(id, (client, _))| Some((*id, client.remaining()?))).collect()
    }

    fn installation(&self, id: InstallationId) -> Installation {
        let mut installations = self.installations.lock().unwrap_or_else(PoisonError::into_inner);
        let known = installations.entry(id).or_insert_with(|| {
            let tokens = Arc::new(Tokens::new(self.client.clone(), id));
            (Arc::new(Client::new(self.client.transport.clone(), Caller::Installation(tokens.clone()))), tokens)
        });
        known.clone()
    }
}

/// Reads an account as its login, or as an empty string if it has none, as an enterprise does not.
fn login<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    let account = serde_json::Value::deserialize(deserializer)?;
    Ok(Person::deserialize(account).map(|person| person.login).unwrap_or_default())
}
