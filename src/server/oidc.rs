//! Makes Terrace an OpenID Connect issuer, so that a run (one plan or apply of one root module, or "layer") can sign in
//! to a cloud without stored credentials. This file signs the tokens that say which run holds them, and serves the
//! documents by which a cloud verifies them.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result};
use aws_lc_rs::{
    encoding::AsDer,
    rand::SystemRandom,
    rsa::{KeyPair, KeySize, PublicKeyComponents},
    signature::{KeyPair as _, RSA_PKCS1_SHA256},
};
use axum::{Json, Router, extract::State, http::StatusCode, routing::get};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD as BASE64};
use chrono::Utc;
use serde_json::{Value, json};
use tracing::error;
use uuid::Uuid;

use crate::{
    common::ids::{Digest, RunId},
    server::Server,
    settings::{Oidc, Phase, SubjectScope},
    store,
};

const KEYS_PATH: &str = "/.well-known/jwks.json";
/// Allows for a cloud whose clock is behind.
const SKEW_SECONDS: i64 = 60;
/// The names of the fields in a token's subject.
const FIELDS: [&str; 4] = ["repo", "environment", "layer", "phase"];

/// The run that a token identifies.
#[derive(Clone, Copy, Debug)]
pub struct Identity<'a> {
    pub repository: &'a str,
    pub environment: Option<&'a str>,
    pub layer: &'a str,
    pub phase: Phase,
    pub run: RunId,
}

impl Identity<'_> {
    /// The token's `sub` claim. Clouds match this text against patterns, and a pull request chooses the names in it. So
    /// colons in names are escaped, except for the one in a layer's `folder:environment` where it cannot look like the
    /// start of another field.
    fn subject(&self, scope: SubjectScope) -> String {
        let escaped = |name: &str| name.replace('%', "%25").replace(':', "%3A");
        let layer = match self.layer.split_once(':') {
            Some((dir, rest)) if !FIELDS.contains(&dir) && !FIELDS.contains(&rest) => {
                format!("{}:{}", escaped(dir), escaped(rest))
            }
            _ => escaped(self.layer),
        };
        let environment = escaped(self.environment.unwrap_or_default());
        let Self { repository, phase, .. } = self;
        match scope {
            SubjectScope::Layer => format!("repo:{repository}:environment:{environment}:layer:{layer}:phase:{phase}"),
            SubjectScope::Environment => format!("repo:{repository}:environment:{environment}:phase:{phase}"),
        }
    }
}

pub async fn token(server: &Server, identity: Identity<'_>, wanted: &Oidc, lifetime: Duration) -> Result<String> {
    let key = Key::load(server).await?;
    let now = Utc::now();
    let header = json!({ "typ": "JWT", "alg": "RS256", "kid": key.id() });
    let claims = json!({
        "iss": server.public_url,
        "sub": identity.subject(wanted.subject),
        "aud": wanted.audience,
        "jti": Uuid::new_v4(),
        "iat": now.timestamp(),
        "nbf": now.timestamp() - SKEW_SECONDS,
        "exp": (now + lifetime).timestamp(),
        "repository": identity.repository,
        "environment": identity.environment.unwrap_or_default(),
        "layer": identity.layer,
        "phase": identity.phase,
        "run": identity.run,
    });
    let signed = [header, claims].map(|part| BASE64.encode(part.to_string())).join(".");
    let mut signature = vec![0; key.0.public_modulus_len()];
    key.0
        .sign(&RSA_PKCS1_SHA256, &SystemRandom::new(), signed.as_bytes(), &mut signature)
        .context("signing a token")?;
    Ok(format!("{signed}.{}", BASE64.encode(signature)))
}

pub fn routes() -> Router<Arc<Server>> {
    Router::new().route("/.well-known/openid-configuration", get(discovery)).route(KEYS_PATH, get(keys))
}

async fn discovery(State(server): State<Arc<Server>>) -> Json<Value> {
    let issuer = &server.public_url;
    Json(json!({
        "issuer": issuer,
        "jwks_uri": format!("{issuer}{KEYS_PATH}"),
        "response_types_supported": ["id_token"],
        "subject_types_supported": ["public"],
        "scopes_supported": ["openid"],
        "id_token_signing_alg_values_supported": ["RS256"],
        "claims_supported":
            ["iss", "sub", "aud", "jti", "iat", "nbf", "exp", "repository", "environment", "layer", "phase", "run"],
    }))
}

async fn keys(State(server): State<Arc<Server>>) -> Result<Json<Value>, StatusCode> {
    let key = Key::load(&server).await.map_err(|error| {
        error!("cannot publish the key of OIDC tokens: {error:#}");
        StatusCode::SERVICE_UNAVAILABLE
    })?;
    let PublicKeyComponents::<Vec<u8>> { n, e } = key.0.public_key().into();
    let (n, e) = (BASE64.encode(n), BASE64.encode(e));
    Ok(Json(json!({ "keys": [{ "kty": "RSA", "use": "sig", "alg": "RS256", "kid": key.id(), "n": n, "e": e }] })))
}

/// The signing key. RSA is the one algorithm that AWS, Azure and Google Cloud all accept.
struct Key(KeyPair);

impl Key {
    async fn load(server: &Server) -> Result<Self> {
        let make = || Ok(KeyPair::generate(KeySize::Rsa2048)?.as_der()?.as_ref().to_vec());
        let der = store::secrets::get_or_create(&server.db, &server.keyring, "oidc", make).await?;
        Ok(Self(KeyPair::from_pkcs8(&der).context("reading the key of OIDC tokens")?))
    }

    fn id(&self) -> String {
        Digest::of([self.0.public_key()])[..16].to_owned()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn identity<'a>(environment: Option<&'a str>, layer: &'a str) -> Identity<'a> {
        Identity { repository: "acme/infra", environment, layer, phase: Phase::Plan, run: RunId(Uuid::nil()) }
    }

    fn subject(environment: Option<&str>, layer: &str) -> String {
        identity(environment, layer).subject(SubjectScope::Layer)
    }

    #[test]
    fn an_environments_subject_cannot_pass_for_a_layers() {
        let of = |environment| identity(environment, "net").subject(SubjectScope::Environment);
        assert_eq!(of(Some("prod")), "repo:acme/infra:environment:prod:phase:plan");
        assert_eq!(of(None), "repo:acme/infra:environment::phase:plan");
        assert_ne!(of(Some("prod:layer:net")), subject(Some("prod"), "net"));
    }

    #[test]
    fn usual_names_appear_as_they_are() {
        assert_eq!(subject(Some("prod"), "src:prod"), "repo:acme/infra:environment:prod:layer:src:prod:phase:plan");
        assert_eq!(subject(None, "."), "repo:acme/infra:environment::layer:.:phase:plan");
    }

    #[test]
    fn a_name_cannot_add_a_field() {
        assert!(subject(Some("prod"), "net:phase:apply").ends_with(":layer:net:phase%3Aapply:phase:plan"));
        assert!(subject(Some("net"), "layer:net").ends_with(":layer:layer%3Anet:phase:plan"));
        assert!(subject(Some("prod:layer:net"), "x").contains(":environment:prod%3Alayer%3Anet:layer:x:"));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn two_layers_never_share_a_subject(names in prop::array::uniform4("(:|%3A|layer|phase|a){0,3}")) {
            let [a, b, c, d] = &names;
            prop_assert_eq!(subject(Some(a), b) == subject(Some(c), d), (a, b) == (c, d));
        }
    }
}
