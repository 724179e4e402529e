//! `POST /webhook`: verifies a delivery's signature, stores the delivery, and only then acknowledges it.

use std::{
    borrow::Cow,
    io::{self, Read as _, Seek as _, Write as _},
    sync::Arc,
};

use axum::{
    body::{Body, HttpBody},
    extract::{Request, State},
    http::{HeaderMap, StatusCode},
};
use futures_util::TryStreamExt as _;
use hmac::{Hmac, KeyInit, Mac};
use secrecy::ExposeSecret;
use sha2::Sha256;

use super::{allowance::Allowance, inbox::Inbox};
use crate::{server::Server, store::deliveries::Delivery};

/// GitHub sends nothing larger.
const MAX_BODY: usize = 25 << 20;
/// A signature can be verified only once the whole body has come. Until then, a larger body waits in a temporary file.
const MAX_BODY_IN_MEMORY: usize = 48 << 10;
/// The bytes of all bodies that are not verified yet.
static UNVERIFIED: Allowance = Allowance::new(200 << 20);
/// The longest header value that is accepted.
const MAX_NAME: usize = 128;

type Reply = (StatusCode, &'static str);

const UNSIGNED: Reply = (StatusCode::UNAUTHORIZED, "The signature is missing or wrong.\n");
const TOO_LARGE: Reply = (StatusCode::PAYLOAD_TOO_LARGE, "A delivery may be 25 MB at most.\n");
const CUT_SHORT: Reply = (StatusCode::BAD_REQUEST, "The body was cut short.\n");
const CROWDED_OUT: Reply =
    (StatusCode::SERVICE_UNAVAILABLE, "Too many deliveries are arriving, and this was the slowest.\n");
const NOT_STORED: Reply = (StatusCode::SERVICE_UNAVAILABLE, "The delivery could not be stored.\n");

pub async fn receive(State((server, inbox)): State<(Arc<Server>, Inbox)>, request: Request) -> Result<Reply, Reply> {
    let (request, body) = request.into_parts();
    if body.size_hint().lower() > MAX_BODY as u64 {
        return Err(TOO_LARGE);
    }
    let headers = request.headers;
    let signature = header(&headers, "x-hub-signature-256").and_then(|text| text.strip_prefix("sha256="));
    let signature = signature.and_then(|digits| hex::decode(digits).ok()).ok_or(UNSIGNED)?;
    let app = server.github_if_configured().await.map_err(|_| NOT_STORED)?.ok_or(UNSIGNED)?;
    let secret = app.credentials.webhook_secret.as_ref().ok_or(UNSIGNED)?.expose_secret();

    let mac = Hmac::<Sha256>::new_from_slice(secret.as_bytes()).map_err(|_| UNSIGNED)?;
    let body = read_verified(body, mac, &signature).await?;

    let payload = json_in(&body).ok_or((StatusCode::BAD_REQUEST, "The body is not JSON.\n"))?;
    let (Some(guid), Some(event)) = (header(&headers, "x-github-delivery"), header(&headers, "x-github-event")) else {
        return Err((StatusCode::BAD_REQUEST, "X-GitHub-Delivery or X-GitHub-Event is missing.\n"));
    };
    let delivery = Delivery { guid: guid.into(), event: event.into(), payload: payload.into_owned().into() };
    inbox.store(delivery).await.map_err(|_| NOT_STORED)?;
    Ok((StatusCode::ACCEPTED, "Stored.\n"))
}

async fn read_verified(body: Body, mut mac: Hmac<Sha256>, signature: &[u8]) -> Result<Vec<u8>, Reply> {
    let (share, mut chunks) = (UNVERIFIED.share(), body.into_data_stream());
    let (mut spool, mut length) = (tempfile::spooled_tempfile(MAX_BODY_IN_MEMORY), 0);
    while let Some(chunk) = share.unless_revoked(chunks.try_next()).await.ok_or(CROWDED_OUT)?.map_err(|_| CUT_SHORT)? {
        length += chunk.len();
        if length > MAX_BODY {
            return Err(TOO_LARGE);
        }
        share.grow(chunk.len());
        mac.update(&chunk);
        spool.write_all(&chunk).map_err(not_spooled)?;
    }
    mac.verify_slice(signature).map_err(|_| UNSIGNED)?;
    let mut body = Vec::with_capacity(length);
    spool.rewind().and_then(|()| spool.read_to_end(&mut body)).map_err(not_spooled)?;
    Ok(body)
}

fn not_spooled(error: io::Error) -> Reply {
    tracing::error!(%error, "a large delivery cannot be kept in the folder for temporary files");
    NOT_STORED
}

fn header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok().filter(|value| (1..=MAX_NAME).contains(&value.len()))
}

/// An App can be set to send its JSON as the field `payload` of a form.
fn json_in(body: &[u8]) -> Option<Cow<'_, str>> {
    let json = match body.starts_with(b"payload=") {
        true => url::form_urlencoded::parse(body).next()?.1,
        false => str::from_utf8(body).ok()?.into(),
    };
    serde_json::from_str::<serde::de::IgnoredAny>(&json).is_ok().then_some(json)
}
