//! Sends a runner's calls to the server. A call is a POST with a bearer token, and both bodies are MessagePack.

use std::time::Duration;

use anyhow::{Context as _, Result, anyhow};
use reqwest::{StatusCode, header, redirect};
use secrecy::{ExposeSecret as _, SecretString};
use tokio::time::timeout;
use url::Url;
use uuid::Uuid;

use crate::{dispatch::Call, runner::DATA_LIMIT, server::outage::Unavailable};

/// The number in it rises whenever a runner of an earlier version would misread a call or its answer.
pub const CALLS_PATH: &str = "/runner/v1";
/// Marks the server's own answers, which a proxy's errors lack.
pub const PROTOCOL_HEADER: &str = "terrace-answer";
/// Tells one runner of a pool from the others.
pub const RUNNER_HEADER: &str = "terrace-runner";

/// A server may have to fetch a large repository before it can answer.
const PATIENCE: Duration = Duration::from_secs(15 * 60);
/// In bytes a second.
const SLOWEST_LINK: usize = 50_000;

/// How long a body of this size may take. A fixed limit would have a large plan sent again for ever over a slow link.
pub fn time_for(bytes: usize) -> Duration {
    PATIENCE + Duration::from_secs((bytes / SLOWEST_LINK) as u64)
}

/// An answer that stays the same however often the call is made.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("the server refuses this runner's token")]
    Token,
    #[error("the run is over, or has gone to another runner")]
    RunIsOver,
    #[error("the request is too large for the server, or for a proxy before it, whose limit then has to be raised")]
    TooLarge,
}

#[derive(Clone)]
pub struct Client {
    http: reqwest::Client,
    server: Url,
    runner: Uuid,
    token: SecretString,
}

impl Client {
    pub fn new(server: Url, token: SecretString) -> Result<Self> {
        let builder = reqwest::Client::builder()
            .user_agent(concat!("terrace/", env!("CARGO_PKG_VERSION")))
            .redirect(redirect::Policy::none())
            .connect_timeout(Duration::from_secs(5));
        // Plain HTTP is for loopback alone, and a proxy would take it off the machine.
        let http = if server.scheme() == "http" { builder.no_proxy() } else { builder }.build()?;
        Ok(Self { http, server, runner: Uuid::new_v4(), token })
    }

    pub fn with_token(&self, token: &str) -> Self {
        Self { token: token.into(), ..self.clone() }
    }

    /// Fails with [`Unavailable`] if the same call may succeed later.
    pub async fn send<C: Call>(&self, call: &C) -> Result<C::Answer> {
        let unreachable = |error: reqwest::Error| Unavailable::new(format!("{:#}", anyhow!(error)));
        let request = self.http.post(self.server.join(&format!("{CALLS_PATH}/{}", C::NAME))?);
        let request = request.bearer_auth(self.token.expose_secret()).header(RUNNER_HEADER, self.runner.to_string());
        let (body, late) = (rmp_serde::to_vec_named(call)?, |_| Unavailable::new("there was no answer in time"));
        let response =
            timeout(time_for(body.len()), request.body(body).send()).await.map_err(late)?.map_err(unreachable)?;

        let (status, is_servers) = (response.status(), response.headers().contains_key(PROTOCOL_HEADER));
        let retry_after = response.headers().get(header::RETRY_AFTER).and_then(|it| it.to_str().ok()?.parse().ok());
        if status == StatusCode::PAYLOAD_TOO_LARGE {
            return Err(Refusal::TooLarge.into());
        }
        if !is_servers {
            let hint = "Is that Terrace's web role, in the same version as this runner?";
            return Err(Unavailable::new(format!("{} answers {status}. {hint}", self.server)).into());
        }
        let allowed = time_for(response.content_length().map_or(DATA_LIMIT, |length| length as usize));
        let body = timeout(allowed, response.bytes()).await.map_err(late)?.map_err(unreachable)?;
        let message = || String::from_utf8_lossy(&body).into_owned();
        match status {
            StatusCode::OK => rmp_serde::from_slice(&body).context("the server's answer cannot be read"),
            StatusCode::UNAUTHORIZED => Err(Refusal::Token.into()),
            StatusCode::GONE => Err(Refusal::RunIsOver.into()),
            StatusCode::SERVICE_UNAVAILABLE => {
                Err(Unavailable { message: message(), retry_after: retry_after.map(Duration::from_secs) }.into())
            }
            _ => Err(anyhow!(message())),
        }
    }
}
