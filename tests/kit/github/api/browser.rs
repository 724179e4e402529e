//! The two flows that pass through a browser: making the App from its manifest, and signing in.

use base64::prelude::*;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use url::Url;

use super::{Answer, Refusal, created, invalid, not_found, ok, refusal, required, unknown_route};
use crate::kit::{
    github::{
        APP_SLUG, CLIENT_ID, CLIENT_SECRET, Hub, app_key,
        auth::{App, Caller, allows},
        render::merged,
    },
    http::{Reply, Request, form},
};

pub enum Grant {
    Manifest(Value),
    SignIn { login: String, challenge: Option<String> },
}

/// The permission without which an App cannot subscribe to an event.
fn needed_for(event: &str) -> Option<&'static str> {
    Some(match event {
        "repository" => "metadata=read",
        "push" => "contents=read",
        "pull_request" | "pull_request_review" | "pull_request_review_thread" => "pull_requests=read",
        "issues" | "issue_comment" => "issues=read",
        "check_run" | "check_suite" => "checks=read",
        "status" => "statuses=read",
        "workflow_run" => "actions=read",
        "merge_group" => "merge_queues=read",
        "member" | "membership" | "team" => "members=read",
        _ => return None,
    })
}

impl Hub {
    pub(super) fn browser_route(&mut self, request: &Request, path: &[&str]) -> Answer {
        match (request.method.as_str(), path) {
            ("POST", ["settings", "apps", "new"] | ["organizations", _, "settings", "apps", "new"]) => {
                self.register(request)
            }
            ("GET", ["login", "oauth", "authorize"]) => self.authorize(request),
            ("POST", ["login", "oauth", "access_token"]) => self.exchange(request),
            ("GET", ["favicon.ico"]) => Err(not_found()),
            ("GET", ["apps" | "github-apps", APP_SLUG, ..]) => Ok(Reply::new(200, "Install Terrace")),
            _ => Err(unknown_route()),
        }
    }

    fn send_back(&mut self, request: &Request, to: &str, grant: Grant) -> Answer {
        let code = uuid::Uuid::new_v4().simple().to_string();
        let mut url = Url::parse(to).map_err(|_| invalid("The URL to return to is not one"))?;
        url.query_pairs_mut().append_pair("code", &code);
        url.query_pairs_mut().extend_pairs(request.parameter("state").map(|state| ("state", state)));
        self.codes.insert(code, grant);
        Ok(Reply::new(302, "").with_header("location", url))
    }

    fn register(&mut self, request: &Request) -> Answer {
        let text = form(&request.body).remove("manifest").unwrap_or_default();
        let manifest: Value = serde_json::from_str(&text).map_err(|_| invalid("The manifest is not JSON"))?;
        required(&manifest, "url")?;
        let app = App::from_manifest(&manifest, "");
        let refused = |event: &&String| !needed_for(event).is_some_and(|need| allows(&app.permissions, need));
        if let Some(event) = app.events.iter().find(refused) {
            return Err(invalid(&format!("The event {event} is not supported by the permissions")));
        }
        self.send_back(request, required(&manifest, "redirect_url")?, Grant::Manifest(manifest.clone()))
    }

    /// The one App that there is becomes the manifest's, with a webhook secret that no test knew before.
    pub(super) fn convert(&mut self, code: &str) -> Answer {
        let Some(Grant::Manifest(manifest)) = self.codes.remove(code) else { return Err(not_found()) };
        self.app = App::from_manifest(&manifest, &uuid::Uuid::new_v4().simple().to_string());
        let secrets = json!({
            "pem": app_key(), "webhook_secret": self.app.webhook_secret, "client_secret": CLIENT_SECRET,
            "html_url": format!("{}/github-apps/{APP_SLUG}", self.site),
        });
        created(merged(self.app.json(), secrets))
    }

    fn authorize(&mut self, request: &Request) -> Answer {
        let login = self.browser_user.clone().ok_or_else(|| Refusal::from(refusal(401, "Sign in to GitHub")))?;
        let callbacks = &self.app.callback_urls;
        let to = request.parameter("redirect_uri").or(callbacks.first().cloned()).unwrap_or_default();
        if request.parameter("client_id").as_deref() != Some(CLIENT_ID) {
            return Err(not_found());
        }
        if !callbacks.is_empty() && !callbacks.contains(&to) {
            return Err(invalid("The redirect_uri is not associated with this application"));
        }
        self.send_back(request, &to, Grant::SignIn { login, challenge: request.parameter("code_challenge") })
    }

    /// Failures come with the status 200.
    fn exchange(&mut self, request: &Request) -> Answer {
        let body = Some(request.json()).filter(Value::is_object).unwrap_or_else(|| json!(form(&request.body)));
        if body["client_id"] != CLIENT_ID || body["client_secret"] != CLIENT_SECRET {
            return ok(json!({"error": "incorrect_client_credentials"}));
        }
        let proof = body["code_verifier"].as_str().map(|text| BASE64_URL_SAFE_NO_PAD.encode(Sha256::digest(text)));
        match self.codes.remove(body["code"].as_str().unwrap_or_default()) {
            Some(Grant::SignIn { login, challenge }) if challenge == proof => {
                let token = self.mint("ghu", Caller::User(login));
                ok(json!({"access_token": token, "token_type": "bearer", "scope": "", "expires_in": 8 * 3600}))
            }
            _ => ok(json!({"error": "bad_verification_code"})),
        }
    }
}
