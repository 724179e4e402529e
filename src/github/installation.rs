//! Authenticates as one installation of the App: caches the installation's tokens, and makes calls about one of its
//! repositories.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::Duration,
};

use axum::http::Method;
use chrono::{DateTime, TimeDelta, Utc};
use futures_util::future::BoxFuture;
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, json};
use tokio::{sync::Mutex, time::Instant};

use super::{
    Error, Result,
    client::{Client, Retry},
};
use crate::common::ids::{InstallationId, Repo, RepoId};

/// A token is replaced this long before it expires, so that it outlasts a slow fetch.
const EXPIRY_MARGIN: TimeDelta = TimeDelta::minutes(5);
/// For this long, GitHub may answer a new token's calls with 404.
const NEW_TOKEN_LAG: Duration = Duration::from_secs(2);
/// The waits before a call about something that Terrace has made or seen is repeated after a 404.
const NOT_FOUND_WAITS: [Duration; 2] = [Duration::from_millis(500), Duration::from_secs(1)];

/// An installation's tokens: the full token under the key None, and for each repository a token that can only read its
/// code.
pub(super) struct Tokens {
    app: Arc<Client>,
    installation: InstallationId,
    cached: Mutex<HashMap<Option<RepoId>, Token>>,
}

#[derive(Deserialize)]
struct Token {
    token: SecretString,
    expires_at: DateTime<Utc>,
    #[serde(default)]
    permissions: BTreeMap<String, String>,
    #[serde(skip, default = "Instant::now")]
    made_at: Instant,
}

impl Tokens {
    pub fn new(app: Arc<Client>, installation: InstallationId) -> Self {
        Self { app, installation, cached: Mutex::default() }
    }

    /// A valid token: the installation's full one for None, or one that can only read the code of `read_only_repo`. The
    /// future is boxed because it is recursive: a call needs a token, and getting a token takes a call.
    pub fn get(&self, read_only_repo: Option<RepoId>) -> BoxFuture<'_, Result<SecretString>> {
        Box::pin(async move {
            let mut cached = self.cached.lock().await;
            if let Some(token) =
                cached.get(&read_only_repo).filter(|token| token.expires_at > Utc::now() + EXPIRY_MARGIN)
            {
                return Ok(token.token.clone());
            }
            let route = format!("/app/installations/{}/access_tokens", self.installation);
            let scope = read_only_repo.map_or_else(
                || json!({}),
                |id| json!({ "repository_ids": [id], "permissions": { "contents": "read" } }),
            );
            let token: Token = match self.app.rest(Method::POST, &route, Some(&scope), Retry::Safe).await {
                // Callers would take "not found" to mean that the resource they asked for does not exist.
                Err(Error::NotFound) => {
                    Err(Error::Rejected { status: 404, message: "the App is not installed".into() })
                }
                // A wrong clock, or a key that is being replaced, is temporary and no fault of the call that needs the
                // token.
                Err(Error::Rejected { status: 401, message }) => {
                    Err(Error::Unavailable { retry_after: None, why: message })
                }
                response => response?.json(),
            }?;
            let secret = token.token.clone();
            cached.insert(read_only_repo, token);
            Ok(secret)
        })
    }

    /// Drops a token that GitHub has refused. Does nothing if another call has replaced the token already.
    pub async fn invalidate(&self, read_only_repo: Option<RepoId>, refused: &SecretString) {
        let mut cached = self.cached.lock().await;
        if cached.get(&read_only_repo).is_some_and(|token| token.token.expose_secret() == refused.expose_secret()) {
            cached.remove(&read_only_repo);
        }
    }

    /// Replaces the full token after it has lacked a permission, since a token keeps the permissions that it was made
    /// with. Returns whether the new token is worth another try.
    pub async fn renew_for_permissions(&self, refused: &SecretString) -> Result<bool> {
        let permissions = async || self.cached.lock().await.get(&None).map(|token| token.permissions.clone());
        let before = permissions().await;
        self.invalidate(None, refused).await;
        self.get(None).await?;
        Ok(permissions().await != before)
    }

    /// If the full token is too new for all of GitHub to know it, waits that out and returns true.
    pub async fn wait_if_new(&self) -> bool {
        let known_at = self.cached.lock().await.get(&None).map(|token| token.made_at + NEW_TOKEN_LAG);
        let Some(known_at) = known_at.filter(|time| *time > Instant::now()) else { return false };
        tokio::time::sleep_until(known_at).await;
        true
    }
}

/// Makes calls about one repository. A route is relative to `/repos/{owner}/{name}/`, unless it starts with a slash.
#[derive(Clone)]
pub struct RepoClient {
    pub(super) client: Arc<Client>,
    pub repo: Repo,
}

impl RepoClient {
    pub(super) async fn get<T: DeserializeOwned>(&self, route: &str) -> Result<T> {
        self.client.get(&self.route(route)).await
    }

    /// Like `get`, for something that may have been made a moment ago.
    pub(super) async fn get_recent<T: DeserializeOwned>(&self, route: &str) -> Result<T> {
        retry_not_found(|| self.get(route)).await
    }

    /// Every page of a list.
    pub(super) async fn get_all<T: DeserializeOwned>(&self, route: &str) -> Result<Vec<T>> {
        self.client.get_all(&self.route(route), None).await
    }

    /// Every page of a list that GitHub wraps in an object, such as `check_runs`.
    pub(super) async fn get_all_in<T: DeserializeOwned>(&self, route: &str, key: &str) -> Result<Vec<T>> {
        self.client.get_all(&self.route(route), Some(key)).await
    }

    /// Retried only after a rate limit. After [`Error::Unavailable`], the caller has to check whether the request took
    /// effect.
    pub(super) async fn post<T: DeserializeOwned>(&self, route: &str, body: &impl Serialize) -> Result<T> {
        self.write(Method::POST, route, json!(body), Retry::Never).await
    }

    /// Like `post`, for what GitHub's block on creating content holds for.
    pub(super) async fn post_content<T: DeserializeOwned>(&self, route: &str, body: &impl Serialize) -> Result<T> {
        self.client.content_block.send(self.send_write(Method::POST, route, json!(body), Retry::Never)).await
    }

    /// Fails with [`Error::CreationBlocked`] if a new comment or issue would not be sent just now.
    pub fn ensure_may_create_content(&self) -> Result<()> {
        self.client.content_block.check()
    }

    pub(super) async fn patch<T: DeserializeOwned>(&self, route: &str, body: &impl Serialize) -> Result<T> {
        self.write(Method::PATCH, route, json!(body), Retry::Safe).await
    }

    /// The `data` of a GraphQL query. A response with any error in it is an error.
    pub(super) async fn graphql<T: DeserializeOwned>(&self, query: &str, variables: Value) -> Result<T> {
        #[derive(Deserialize)]
        struct Response<T> {
            data: T,
        }
        let (path, body) = (self.client.transport.urls.graphql, json!({ "query": query, "variables": variables }));
        Ok(self.client.send(Method::POST, path, Some(&body), Retry::Safe).await?.json::<Response<T>>()?.data)
    }

    pub(super) async fn write<T: DeserializeOwned>(
        &self,
        method: Method,
        route: &str,
        body: Value,
        retry: Retry,
    ) -> Result<T> {
        self.client.other_writes_block.send(self.send_write(method, route, body, retry)).await
    }

    async fn send_write<T: DeserializeOwned>(
        &self,
        method: Method,
        route: &str,
        body: Value,
        retry: Retry,
    ) -> Result<T> {
        let route = self.route(route);
        retry_not_found(|| self.client.rest(method.clone(), &route, Some(&body), retry)).await?.json()
    }

    /// The login that the organisation `org` has now. That is another only if `org` is a former name of the
    /// repository's own account, under which GitHub no longer finds the account's teams.
    pub(super) fn current_account<'a>(&'a self, org: &'a str) -> &'a str {
        let is_own = self.repo.account_names.iter().any(|name| name.eq_ignore_ascii_case(org));
        if is_own { self.repo.account() } else { org }
    }

    pub(super) fn owner_and_name(&self) -> (&str, &str) {
        self.repo.full_name.split_once('/').unwrap_or_default()
    }

    fn route(&self, route: &str) -> String {
        match route {
            "" => format!("/repos/{}", self.repo.full_name),
            absolute if absolute.starts_with('/') => absolute.to_owned(),
            relative => format!("/repos/{}/{relative}", self.repo.full_name),
        }
    }
}

/// Repeats a call after a 404, which GitHub also answers for a check run or an issue that was made a moment ago.
async fn retry_not_found<T, Call: Future<Output = Result<T>>>(call: impl Fn() -> Call) -> Result<T> {
    for wait in NOT_FOUND_WAITS {
        match call().await {
            Err(Error::NotFound) => {}
            result => return result,
        }
        tokio::time::sleep(wait).await;
    }
    call().await
}
