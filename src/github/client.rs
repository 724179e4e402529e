//! Sends requests to GitHub for one caller (the App, an installation or a user): authenticates them, retries them, and
//! keeps to GitHub's rate limits.

use std::{
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use axum::http::{Method, Request, StatusCode, header};
use octocrab::Octocrab;
use secrecy::SecretString;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;
use tokio::time::Instant;

use super::{
    Error, Result, Urls, creation_block::CreationBlock, error::causes, installation::Tokens, response::Response,
};

/// The waits before each retry. After the last retry the call fails, and the work that made it is run again later.
const BACKOFF: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(2)];
/// A call waits for a rate limit that ends within this time, and otherwise fails.
const MAX_WAIT_IN_CALL: Duration = Duration::from_secs(10);
/// How long a request without an answer may still take effect. GitHub cuts a request off after ten seconds.
pub const IN_FLIGHT: Duration = Duration::from_secs(12);

/// The connections to one GitHub, which all callers share.
#[derive(Clone)]
pub(super) struct Transport {
    pub urls: Urls,
    pub http: reqwest::Client,
    pub octocrab: Octocrab,
}

impl Transport {
    /// With an App's id and key, requests that carry no token are signed as that App.
    pub fn new(urls: &Urls, app: Option<(u64, jsonwebtoken::EncodingKey)>) -> anyhow::Result<Self> {
        let http = reqwest::Client::builder()
            .user_agent(concat!("terrace/", env!("CARGO_PKG_VERSION")))
            .connect_timeout(Duration::from_secs(5))
            .timeout(Duration::from_secs(30))
            .build()?;
        // The base URI has no path, since Octocrab would put an Enterprise Server's `/api/v3` before the GraphQL path
        // too.
        let mut builder = Octocrab::builder().base_uri(&urls.api)?;
        if let Some((id, key)) = app {
            builder = builder.app(id.into(), key);
        }
        Ok(Self { urls: urls.clone(), octocrab: builder.build_with_reqwest(http.clone())?, http })
    }
}

pub(super) enum Caller {
    /// The App itself, or nobody if the transport has no key.
    App,
    Installation(Arc<Tokens>),
    User(SecretString),
}

/// Whether a request may be sent again when nobody knows if it arrived.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Retry {
    Safe,
    Never,
}

#[derive(Clone, Copy)]
struct Call<'a> {
    method: &'a Method,
    path: &'a str,
    body: Option<&'a Value>,
    retry: Retry,
}

impl Call<'_> {
    /// The error for a request that got no response. A request that creates something may still take effect after its
    /// connection broke, so the caller is told to wait before searching for the result or sending the request again.
    fn unanswered(&self, error: octocrab::Error) -> Error {
        let unsent = causes(&error).any(|cause| cause.downcast_ref().is_some_and(reqwest::Error::is_connect));
        match Error::unavailable(error) {
            Error::Unavailable { why, .. } if self.retry == Retry::Never && !unsent => {
                Error::Unavailable { retry_after: Some(IN_FLIGHT), why }
            }
            error => error,
        }
    }
}

pub(super) struct Client {
    pub transport: Arc<Transport>,
    pub caller: Caller,
    /// Holds back new comments, issues, reactions and review requests.
    pub content_block: CreationBlock,
    /// Holds back all other writes. GitHub does not document whether they count as content.
    pub other_writes_block: CreationBlock,
    rate_limit: Mutex<RateLimit>,
}

#[derive(Clone, Copy, Default)]
struct RateLimit {
    /// No request is sent before this time.
    held_until: Option<Instant>,
    remaining: Option<u64>,
}

impl Client {
    pub fn new(transport: Arc<Transport>, caller: Caller) -> Self {
        let (content_block, other_writes_block) = Default::default();
        Self { transport, caller, content_block, other_writes_block, rate_limit: Mutex::default() }
    }

    /// How many REST calls were left in this hour, when GitHub last said.
    pub fn remaining(&self) -> Option<u64> {
        self.rate_limit().remaining
    }

    pub async fn get<T: DeserializeOwned>(&self, route: &str) -> Result<T> {
        self.rest(Method::GET, route, None, Retry::Safe).await?.json()
    }

    /// Every page of a list. `key` names the list where GitHub wraps it in an object.
    pub async fn get_all<T: DeserializeOwned>(&self, route: &str, key: Option<&str>) -> Result<Vec<T>> {
        let joint = if route.contains('?') { '&' } else { '?' };
        let mut next = Some(format!("{}{route}{joint}per_page=100", self.transport.urls.rest));
        let mut all = Vec::new();
        while let Some(path) = next {
            let response = self.send(Method::GET, &path, None, Retry::Safe).await?;
            all.extend(match key {
                None => response.json()?,
                Some(key) => Vec::<T>::deserialize(&response.json::<Value>()?[key]).map_err(Error::unreadable)?,
            });
            next = response.next_page();
        }
        Ok(all)
    }

    pub async fn rest(&self, method: Method, route: &str, body: Option<&Value>, retry: Retry) -> Result<Response> {
        self.send(method, &format!("{}{route}", self.transport.urls.rest), body, retry).await
    }

    /// Sends a request to a full path on the API's host, and retries it after a temporary failure. A `Retry::Never`
    /// request is repeated only if GitHub clearly refused it, as at a rate limit.
    pub async fn send(&self, method: Method, path: &str, body: Option<&Value>, retry: Retry) -> Result<Response> {
        let (call, mut waits) = (Call { method: &method, path, body, retry }, BACKOFF.into_iter());
        loop {
            self.wait_for_rate_limit().await?;
            let (error, refused) = match self.follow(call).await {
                Ok(response) => match self.check_response(&response, path) {
                    Ok(()) => return Ok(response),
                    Err(error) => (error, !response.status.is_server_error()),
                },
                Err(error) => (error, false),
            };
            let Error::Unavailable { retry_after, why } = &error else { return Err(error) };
            tracing::warn!(http.method = %method, http.path = path, "a call to GitHub failed: {why}");
            match waits.next() {
                Some(wait) if refused || retry == Retry::Safe => {
                    // A wait that GitHub stated is kept by `wait_for_rate_limit`, at the top of the loop.
                    if retry_after.is_none() {
                        tokio::time::sleep(wait).await;
                    }
                }
                _ => return Err(error),
            }
        }
    }

    /// Follows one redirect. GitHub redirects for a renamed repository, and the transport does not follow a redirect of
    /// a request that has a body.
    async fn follow(&self, call: Call<'_>) -> Result<Response> {
        let response = self.attempt(call).await?;
        match response.moved_to(call.method) {
            Some(path) => self.attempt(Call { path: &path, ..call }).await,
            None => Ok(response),
        }
    }

    async fn wait_for_rate_limit(&self) -> Result<()> {
        loop {
            let left = self.rate_limit().held_until.map(|until| until - Instant::now()).unwrap_or_default();
            match left {
                Duration::ZERO => return Ok(()),
                left if left <= MAX_WAIT_IN_CALL => tokio::time::sleep(left).await,
                left => return Err(Error::Unavailable { retry_after: Some(left), why: "a rate limit holds".into() }),
            }
        }
    }

    /// Sends the request with the caller's token. An installation's request is repeated once if the token may be at
    /// fault.
    async fn attempt(&self, call: Call<'_>) -> Result<Response> {
        match &self.caller {
            Caller::App => self.exchange(None, call).await,
            Caller::User(token) => self.exchange(Some(token.clone()), call).await,
            Caller::Installation(tokens) => {
                let token = tokens.get(None).await?;
                let response = self.exchange(Some(token.clone()), call).await?;
                match response.error_for_status(call.path == self.transport.urls.graphql) {
                    // A token can be revoked, or expire before the time that it stated.
                    Err(Error::Rejected { status: 401, .. }) => tokens.invalidate(None, &token).await,
                    Err(Error::Forbidden { .. }) if tokens.renew_for_permissions(&token).await? => {}
                    Err(Error::NotFound) if tokens.wait_if_new().await => {}
                    _ => return Ok(response),
                }
                let response = self.exchange(Some(tokens.get(None).await?), call).await?;
                match response.status {
                    StatusCode::UNAUTHORIZED => {
                        Err(Error::Unavailable { retry_after: None, why: "it refused a new token".into() })
                    }
                    _ => Ok(response),
                }
            }
        }
    }

    /// Makes one HTTP request, and returns the response whatever its status.
    async fn exchange(&self, token: Option<SecretString>, call: Call<'_>) -> Result<Response> {
        let shared = &self.transport.octocrab;
        let with_token = token.map(|token| shared.user_access_token(token)).transpose().map_err(Error::unavailable)?;
        let octocrab = with_token.as_ref().unwrap_or(shared);
        let request = Request::builder()
            .method(call.method)
            .uri(call.path)
            .header(header::ACCEPT, "application/vnd.github+json")
            .header("x-github-api-version", "2022-11-28");
        let request = octocrab.build_request(request, call.body).map_err(Error::unavailable)?;
        let response = octocrab.execute(request).await.map_err(|error| call.unanswered(error))?;
        let (status, headers) = (response.status(), response.headers().clone());
        Ok(Response::new(status, headers, octocrab.body_to_string(response).await.map_err(Error::unavailable)?))
    }

    /// Turns the response into a result. A rate limit that one call meets holds back this client's other calls too, as
    /// GitHub asks.
    fn check_response(&self, response: &Response, path: &str) -> Result<()> {
        let graphql = path == self.transport.urls.graphql;
        let result = response.error_for_status(graphql);
        let mut rate_limit = self.rate_limit();
        if !graphql {
            rate_limit.remaining = response.remaining().or(rate_limit.remaining);
        }
        let wait = result.as_ref().err().and_then(Error::retry_after);
        rate_limit.held_until = rate_limit.held_until.max(wait.map(|wait| Instant::now() + wait));
        result
    }

    fn rate_limit(&self) -> std::sync::MutexGuard<'_, RateLimit> {
        self.rate_limit.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
