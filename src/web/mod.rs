//! The routes of Terrace's HTTP server. Only `/webhook`, the runners' calls, the set-up and signing in or out change anything.

mod allowance;
mod api;
mod inbox;
mod listen;
mod pages;
mod probes;
mod refusal;
mod runners;
mod setup;
mod sign_in;
mod viewer;
mod views;
mod webhook;

use std::{sync::Arc, time::Duration};

use axum::{
    Router,
    http::{HeaderName, HeaderValue, StatusCode, header},
    middleware::{from_fn, map_response},
    response::Response,
    routing::{get, post},
};
use tower_http::{catch_panic::CatchPanicLayer, normalize_path::NormalizePath, timeout::TimeoutLayer};

use self::{inbox::Inbox, refusal::Refusal, viewer::Viewer};
pub use self::{listen::serve, setup::link as setup_link};
use crate::{
    dispatch::Dispatcher,
    github,
    server::{Server, oidc},
    settings::Role,
};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
const CONTENT_POLICY: &str = "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; frame-ancestors 'none'; form-action 'self'";
const DEFAULT_HEADERS: [(HeaderName, &str); 4] = [
    (header::CONTENT_SECURITY_POLICY, CONTENT_POLICY),
    (header::CACHE_CONTROL, "no-store"),
    (header::REFERRER_POLICY, "strict-origin"),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
];

/// The state that the dashboard's pages and the API share.
struct Site {
    server: Arc<Server>,
    accounts: viewer::Accounts,
}

impl Site {
    async fn app(&self) -> Result<Arc<github::App>, Refusal> {
        self.server.github_if_configured().await?.ok_or(Refusal::NotSetUp)
    }
}

/// A process with the role `worker` serves only the health checks and the metrics.
pub fn routes(dispatcher: &Arc<Dispatcher>, role: Role) -> Router {
    let server = &dispatcher.server;
    let mut routes = Router::new()
        .route("/healthz", get("ok\n"))
        .route("/healthz/database", get(probes::database))
        .route("/readyz", get(probes::ready))
        .route("/metrics", get(probes::metrics));
    if role != Role::Worker {
        let webhook = post(webhook::receive).with_state((server.clone(), Inbox::open(server.db.clone())));
        routes = routes.route("/webhook", webhook).merge(oidc::routes());
        routes = routes.fallback_service(NormalizePath::trim_trailing_slash(site(server)));
    }
    routes = routes.layer(TimeoutLayer::with_status_code(StatusCode::SERVICE_UNAVAILABLE, REQUEST_TIMEOUT));
    if role != Role::Worker {
        // These come after the timeout, since a call may carry a large file or wait for a fetch.
        routes = routes.merge(runners::routes(dispatcher));
    }
    routes.layer(CatchPanicLayer::new()).layer(from_fn(refusal::api_errors_as_json)).with_state(server.clone())
}

fn site(server: &Arc<Server>) -> Router {
    pages::routes()
        .route("/setup", get(setup::page))
        .route("/setup/callback", get(setup::finish))
        .route("/auth/login", get(sign_in::start))
        .route("/auth/callback", get(sign_in::finish))
        .route("/auth/sign-out", post(sign_in::sign_out))
        .nest(api::BASE, api::routes())
        .fallback(async || Refusal::NotFound)
        .layer(map_response(with_default_headers))
        .with_state(Arc::new(Site { server: server.clone(), accounts: viewer::Accounts::default() }))
}

async fn with_default_headers(mut response: Response) -> Response {
    for (name, value) in DEFAULT_HEADERS {
        response.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
    }
    response
}
