//! One caller's requests: who it signs as, what is retried, and how it keeps to GitHub's rate limits.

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

use super::{Error, Result, Urls, answer::Answer, error::causes, installation::Tokens};

/// The waits after errors. Then the call fails, and its task is run again later from fresh facts.
const BACKOFF: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(2)];
/// The longest rate limit that a call sits out.
const PATIENCE: Duration = Duration::from_secs(10);
/// GitHub cuts a request off after ten seconds. Until then, one without an answer may still take effect.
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
        // The base has no path, since octocrab would put an Enterprise Server's `/api/v3` before GraphQL's too.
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
pub(super) enum Repeat {
    Harmless,
    Never,
}

#[derive(Clone, Copy)]
struct Call<'a> {
    method: &'a Method,
    path: &'a str,
    body: Option<&'a Value>,
    repeat: Repeat,
}

impl Call<'_> {
    /// A creation whose connection broke may still take effect, so nobody should look for it, or send it again, yet.
    fn unanswered(&self, error: octocrab::Error) -> Error {
        let unsent = causes(&error).any(|cause| cause.downcast_ref().is_some_and(reqwest::Error::is_connect));
        match Error::unavailable(error) {
            Error::Unavailable { why, .. } if self.repeat == Repeat::Never && !unsent => {
                Error::Unavailable { retry_after: Some(IN_FLIGHT), why }
            }
            error => error,
        }
    }
}

pub(super) struct Client {
    pub transport: Arc<Transport>,
    pub caller: Caller,
    budget: Mutex<Budget>,
}

#[derive(Clone, Copy, Default)]
struct Budget {
    held_until: Option<Instant>,
    remaining: Option<u64>,
}

impl Client {
    pub fn new(transport: Arc<Transport>, caller: Caller) -> Self {
        Self { transport, caller, budget: Mutex::default() }
    }

    /// How many REST calls were left in this hour, when GitHub last said.
    pub fn remaining(&self) -> Option<u64> {
        self.budget().remaining
    }

    pub async fn get<T: DeserializeOwned>(&self, route: &str) -> Result<T> {
        self.rest(Method::GET, route, None, Repeat::Harmless).await?.json()
    }

    /// Every page of a list. `key` names the list where GitHub wraps it in an object.
    pub async fn get_all<T: DeserializeOwned>(&self, route: &str, key: Option<&str>) -> Result<Vec<T>> {
        let joint = if route.contains('?') { '&' } else { '?' };
        let mut next = Some(format!("{}{route}{joint}per_page=100", self.transport.urls.rest));
        let mut all = Vec::new();
        while let Some(path) = next {
            let answer = self.send(Method::GET, &path, None, Repeat::Harmless).await?;
            all.extend(match key {
                None => answer.json()?,
                Some(key) => Vec::<T>::deserialize(&answer.json::<Value>()?[key]).map_err(Error::unreadable)?,
            });
            next = answer.next_page();
        }
        Ok(all)
    }

    pub async fn rest(&self, method: Method, route: &str, body: Option<&Value>, repeat: Repeat) -> Result<Answer> {
        self.send(method, &format!("{}{route}", self.transport.urls.rest), body, repeat).await
    }

    pub async fn send(&self, method: Method, path: &str, body: Option<&Value>, repeat: Repeat) -> Result<Answer> {
        let (call, mut waits) = (Call { method: &method, path, body, repeat }, BACKOFF.into_iter());
        loop {
            self.wait_for_turn().await?;
            let (error, refused) = match self.follow(call).await {
                Ok(answer) => match self.judge(&answer, path) {
                    Ok(()) => return Ok(answer),
                    Err(error) => (error, !answer.status.is_server_error()),
                },
                Err(error) => (error, false),
            };
            let Error::Unavailable { retry_after, why } = &error else { return Err(error) };
            tracing::warn!(http.method = %method, http.path = path, "a call to GitHub failed: {why}");
            match waits.next() {
                Some(wait) if refused || repeat == Repeat::Harmless => {
                    if retry_after.is_none() {
                        tokio::time::sleep(wait).await;
                    }
                }
                _ => return Err(error),
            }
        }
    }

    /// A repository that was renamed redirects, and the transport follows no request that has a body.
    async fn follow(&self, call: Call<'_>) -> Result<Answer> {
        let answer = self.attempt(call).await?;
        match answer.moved_to(call.method) {
            Some(path) => self.attempt(Call { path: &path, ..call }).await,
            None => Ok(answer),
        }
    }

    async fn wait_for_turn(&self) -> Result<()> {
        loop {
            let left = self.budget().held_until.map(|until| until - Instant::now()).unwrap_or_default();
            match left {
                Duration::ZERO => return Ok(()),
                left if left <= PATIENCE => tokio::time::sleep(left).await,
                left => return Err(Error::Unavailable { retry_after: Some(left), why: "a rate limit holds".into() }),
            }
        }
    }

    async fn attempt(&self, call: Call<'_>) -> Result<Answer> {
        match &self.caller {
            Caller::App => self.exchange(None, call).await,
            Caller::User(token) => self.exchange(Some(token.clone()), call).await,
            Caller::Installation(tokens) => {
                let token = tokens.get(None).await?;
                let answer = self.exchange(Some(token.clone()), call).await?;
                if answer.status != StatusCode::UNAUTHORIZED {
                    return Ok(answer);
                }
                // A token can be revoked, or expire before the time that it stated.
                tokens.forget(None, &token).await;
                let answer = self.exchange(Some(tokens.get(None).await?), call).await?;
                match answer.status {
                    StatusCode::UNAUTHORIZED => {
                        Err(Error::Unavailable { retry_after: None, why: "it refused a new token".into() })
                    }
                    _ => Ok(answer),
                }
            }
        }
    }

    async fn exchange(&self, token: Option<SecretString>, call: Call<'_>) -> Result<Answer> {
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
        Ok(Answer::new(status, headers, octocrab.body_to_string(response).await.map_err(Error::unavailable)?))
    }

    /// A limit that one call meets holds back all the others too, as GitHub asks.
    fn judge(&self, answer: &Answer, path: &str) -> Result<()> {
        let graphql = path == self.transport.urls.graphql;
        let verdict = answer.verdict(graphql);
        let mut budget = self.budget();
        if !graphql {
            budget.remaining = answer.remaining().or(budget.remaining);
        }
        let wait = verdict.as_ref().err().and_then(Error::retry_after);
        budget.held_until = budget.held_until.max(wait.map(|wait| Instant::now() + wait));
        verdict
    }

    fn budget(&self) -> std::sync::MutexGuard<'_, Budget> {
        self.budget.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
