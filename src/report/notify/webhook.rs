//! Posts events, such as an apply or a drift, to the webhooks that `notify` in TERRACE_CONFIG lists.

use std::collections::BTreeSet;

use anyhow::{Context, anyhow};
use chrono::{DateTime, TimeDelta, Utc};
use serde_json::{Value, json};

use crate::{
    common::ids::{Digest, IssueNumber, Repo},
    policy::{Action, Event},
    report::render::notices,
    server::Server,
    settings::{Notify, NotifyEvent, Subject},
    store::notifications::Message,
};

/// How long a message is tried again before it is dropped.
const RETRY_PERIOD: TimeDelta = TimeDelta::hours(6);

/// The messages to store for an action: one for each distinct URL whose `notify` entry matches the event and the layer.
pub async fn messages(server: &Server, repo: &Repo, number: Option<IssueNumber>, action: &Action) -> Vec<Message> {
    let Action::Notify { event, layer, dir, environment, run } = action else { return Vec::new() };
    let account_names = &repo.account_names;
    let subject = Subject { repo: &repo.full_name, account_names, layer, dir, environment: environment.as_deref() };
    let name = match event {
        Event::Applied => NotifyEvent::Applied,
        Event::ApplyFailed => NotifyEvent::ApplyFailed,
        Event::Interrupted => NotifyEvent::Interrupted,
        Event::Drift => NotifyEvent::Drift,
    };
    let run_url = server.run_url(*run);
    let url = match number {
        Some(number) => super::conversation_url(server, repo, number).await,
        None => run_url.clone(),
    };
    let body = json!({
        "text": notices::chat(*event, &repo.full_name, layer, &url),
        "event": name,
        "repository": repo.full_name,
        "layer": layer,
        "environment": environment,
        "url": url,
        "run_url": run_url,
    });
    let hooks = server.platform.notify.iter().filter(|hook| hook.wants(subject, name));
    let urls: BTreeSet<Digest> = hooks.map(url_digest).collect();
    urls.into_iter().map(|url| Message::Webhook { url, body: body.clone() }).collect()
}

/// A webhook's URL is often a secret, so a stored message names its webhook by this digest.
fn url_digest(hook: &Notify) -> Digest {
    Digest::of([hook.url.as_str()])
}

/// Posts one message, unless its webhook is no longer configured. Returns an error only if the message should be tried
/// again. Errors and logs name the webhook by its position in `notify`, never by its URL.
pub async fn send(
    server: &Server,
    http: &reqwest::Client,
    digest: &Digest,
    body: &Value,
    created_at: DateTime<Utc>,
) -> anyhow::Result<()> {
    let Some(index) = server.platform.notify.iter().position(|hook| url_digest(hook) == *digest) else { return Ok(()) };
    let (error, is_permanent) = match http.post(server.platform.notify[index].url.clone()).json(body).send().await {
        Ok(response) if response.status().is_success() => return Ok(()),
        Ok(response) => (anyhow!("it answered {}", response.status()), super::is_permanent(response.status())),
        Err(error) => (error.without_url().into(), false),
    };
    let entry = index + 1;
    if is_permanent || Utc::now() - created_at > RETRY_PERIOD {
        tracing::warn!(notify.entry = entry, "a notification was dropped, since its webhook fails: {error:#}");
        return Ok(());
    }
    Err(error).with_context(|| format!("the webhook of `notify` entry {entry} fails"))
}
