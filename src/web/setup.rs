//! The set-up pages that create the GitHub App: they check the one-time link, send the App's manifest to GitHub, and
//! store the credentials that GitHub returns.

use std::sync::Arc;

use axum::{
    extract::{Query, State},
    http::header,
    response::IntoResponse,
};
use maud::{Markup, html};
use serde::Deserialize;

use super::{Refusal, Site, pages};
use crate::{
    common::{ids::Digest, secrets},
    github::{self, Manifest},
    server::{Server, credentials::STORED_APP},
    store,
};

const MAX_APP_NAME: usize = 34;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Parameters {
    token: String,
    /// Missing on the first page, and empty for a person's own App.
    organisation: Option<String>,
    automerge: Option<String>,
    public: Option<String>,
    code: String,
    state: String,
}

/// The secrets of the set-up. Both are derived from one stored secret, so that any process can serve any step.
struct Secrets {
    /// In the one-time link.
    token: Digest,
    /// In GitHub's callback. It differs from `token` because GitHub sees it.
    state: Digest,
}

impl Secrets {
    /// None once an App is configured, which is how the link stops working.
    async fn of(server: &Server) -> anyhow::Result<Option<Self>> {
        if server.github_if_configured().await?.is_some() {
            return Ok(None);
        }
        let make = || Ok(secrets::random().to_vec());
        let secret = store::secrets::get_or_create(&server.db, &server.keyring, "set-up link", make).await?;
        Ok(Some(Self { token: Digest::of([&secret, &b"token"[..]]), state: Digest::of([&secret, &b"state"[..]]) }))
    }
}

/// Compares hashes, so that the comparison's duration reveals nothing about the secret.
fn same(secret: &str, given: &str) -> bool {
    Digest::of([secret]) == Digest::of([given])
}

/// The link to print, while there is no App.
pub async fn link(server: &Server) -> anyhow::Result<Option<String>> {
    Ok(Secrets::of(server).await?.map(|secrets| format!("{}/setup?token={}", server.public_url, secrets.token)))
}

pub async fn page(
    State(site): State<Arc<Site>>,
    Query(asked): Query<Parameters>,
) -> Result<impl IntoResponse, Refusal> {
    let server = &site.server;
    let secrets = Secrets::of(server).await?.filter(|secrets| same(&secrets.token, asked.token.trim()));
    let secrets = secrets.ok_or(Refusal::SetupLink)?;
    let body = match &asked.organisation {
        None => ask_for_owner(server, &secrets),
        Some(name) => {
            let organisation = Some(name.trim().trim_start_matches('@')).filter(|name| !name.is_empty());
            offer_manifest(server, &secrets, organisation, &asked).map_err(anyhow::Error::from)?
        }
    };
    // This is the only form that posts to another site, and GitHub may redirect it to a company's own sign-in.
    let policy = format!("{} https: {}", super::CONTENT_POLICY, server.settings.github.urls.web());
    Ok(([(header::CONTENT_SECURITY_POLICY, policy)], pages::notice("Set up Terrace", body)))
}

/// GitHub's callback, after the App was created.
pub async fn finish(State(site): State<Arc<Site>>, Query(answer): Query<Parameters>) -> Result<Markup, Refusal> {
    let server = &site.server;
    Secrets::of(server).await?.filter(|secrets| same(&secrets.state, &answer.state)).ok_or(Refusal::SetupLink)?;
    let urls = &server.settings.github.urls;
    let converted = Manifest::convert(urls, &answer.code).await.and_then(|app| {
        // The stored credentials are read at every start, so they are validated first.
        github::App::new(urls, github::Credentials::deserialize(&app)?)?;
        Ok(app)
    });
    let app = converted.map_err(|error| {
        tracing::error!("the set-up failed: {error:#}");
        Refusal::SetupFailed
    })?;
    if !store::secrets::create(&server.db, &server.keyring, STORED_APP, app.to_string().as_bytes()).await? {
        return Err(Refusal::SetupLink);
    }
    tracing::info!(app.slug = app["slug"].as_str(), "the App is set up");
    let body = html! {
        (steps(3))
        p { "Its key and secrets are stored, encrypted. Choose its repositories, then open a pull request in one." }
        a.button.primary href={ (app["html_url"].as_str().unwrap_or_default()) "/installations/new" } { "Install the App" }
    };
    Ok(pages::notice("The App is ready", body))
}

fn ask_for_owner(server: &Server, secrets: &Secrets) -> Markup {
    let is_local = |url: &str| url.parse().is_ok_and(|url| github::is_loopback(&url));
    html! {
        (steps(1))
        @if is_local(&server.public_url) && !is_local(server.settings.github.urls.web()) {
            p.callout.warn role="alert" {
                "GitHub cannot send webhooks to " code { (server.public_url) } " and will refuse the App. Start a tunnel, \
                set " code { "TERRACE_PUBLIC_URL" } " to its address, and start Terrace again."
            }
        }
        form.stacked action="/setup" {
            input type="hidden" name="token" value=(secrets.token);
            label {
                "Organisation that will own the App"
                input name="organisation" autofocus autocapitalize="none" spellcheck="false";
                small { "As in its address on GitHub. Leave it empty to own the App yourself." }
            }
            label.choice {
                input type="checkbox" name="automerge";
                span { "Let it merge pull requests" small { "Only the " code { "automerge" } " rule needs to write to your code." } }
            }
            label.choice {
                input type="checkbox" name="public";
                span {
                    "Make it public"
                    small {
                        "Outside collaborators cannot sign in to the dashboard through a private App. Anyone can install a \
                        public one, but Terrace serves only its owner's repositories, or those of " code { "TERRACE_REPOS" } "."
                    }
                }
            }
            button.primary { "Continue" }
        }
    }
}

fn offer_manifest(
    server: &Server,
    secrets: &Secrets,
    organisation: Option<&str>,
    asked: &Parameters,
) -> serde_json::Result<Markup> {
    let mut manifest = Manifest::new(&server.public_url)?;
    // An App's name has to be unique on all of GitHub.
    let suffix = organisation.map_or_else(|| hex::encode(&secrets::random()[..3]), |name| format!("for {name}"));
    manifest.name = format!("{} {suffix}", manifest.name).chars().take(MAX_APP_NAME).collect();
    manifest.public = asked.public.is_some();
    if asked.automerge.is_some() {
        manifest.default_permissions.insert("contents".into(), "write".into());
    }
    let permitted = |level: &str| {
        let names = manifest.default_permissions.iter().filter(|(_, given)| *given == level);
        names.map(|(name, _)| name.replace('_', " ")).collect::<Vec<_>>().join(", ")
    };
    Ok(html! {
        (steps(2))
        dl.pairs {
            dt { "Owner" } dd { (organisation.unwrap_or("Your own account")) }
            dt { "Visibility" } dd { @if manifest.public { "Public" } @else { "Private" } }
            dt { "Webhooks" } dd { code { (server.public_url) "/webhook" } }
            dt { "Reads" } dd { (permitted("read")) }
            dt { "Writes" } dd { (permitted("write")) }
        }
        form method="post" action=(Manifest::registration_url(&server.settings.github.urls, organisation, &secrets.state)) {
            input type="hidden" name="manifest" value=(serde_json::to_string(&manifest)?);
            button.primary { "Create the App on GitHub" }
        }
    })
}

fn steps(current: usize) -> Markup {
    html! {
        ol.steps {
            @for (number, step) in (1..).zip(["Pick an owner", "Create the App", "Install it"]) {
                li aria-current=[(number == current).then_some("step")] { (step) }
            }
        }
    }
}
