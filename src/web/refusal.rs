//! The errors of the dashboard and the API, and their responses. No response reveals more than the reader may know.

use axum::{
    Json,
    extract::Request,
    http::{HeaderValue, StatusCode, header},
    middleware::Next,
    response::{IntoResponse, Response},
};
use maud::html;
use schemars::JsonSchema;
use serde::Serialize;

use super::pages;
use crate::github;

#[derive(Clone, Debug)]
pub enum Refusal {
    /// `link` leads through GitHub and back to the page that was asked for.
    SignIn {
        link: String,
    },
    SignInFailed,
    SignInNotConfigured,
    NotSetUp,
    SetupLink,
    SetupFailed,
    /// Also for something that exists but that the reader may not see.
    NotFound,
    BadRequest(String),
    Unavailable,
}

impl Refusal {
    fn status_and_text(&self) -> (StatusCode, &'static str, &str) {
        match self {
            Self::SignIn { .. } => {
                (StatusCode::UNAUTHORIZED, "Sign in", "Sign in, or send a GitHub token as a bearer token.")
            }
            Self::SignInFailed => {
                (StatusCode::FORBIDDEN, "Not signed in", "The sign-in was declined, took too long or began elsewhere.")
            }
            Self::SignInNotConfigured => (
                StatusCode::SERVICE_UNAVAILABLE,
                "Sign-in is not configured",
                "Whoever runs this server has to set TERRACE_CLIENT_ID and TERRACE_CLIENT_SECRET.",
            ),
            Self::NotSetUp => (
                StatusCode::SERVICE_UNAVAILABLE,
                "Terrace is not set up yet",
                "Open the link that the server printed when it started.",
            ),
            Self::SetupLink => (StatusCode::FORBIDDEN, "This link does not work", "It is wrong, or has been used."),
            Self::SetupFailed => (
                StatusCode::BAD_GATEWAY,
                "GitHub did not hand over the App",
                "If GitHub lists the new App, delete it. Then open the set-up link again.",
            ),
            Self::NotFound => (StatusCode::NOT_FOUND, "Not found", "There is nothing here that you can read."),
            Self::BadRequest(why) => (StatusCode::BAD_REQUEST, "That request is not valid", why),
            Self::Unavailable => {
                (StatusCode::SERVICE_UNAVAILABLE, "Try again shortly", "Terrace cannot reach GitHub or its database.")
            }
        }
    }
}

/// The body of every error.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Error")]
pub struct ErrorBody {
    /// What happened, and what to do.
    message: String,
}

/// Middleware that gives every error below `/api` a JSON body, also those that no handler of Terrace's wrote.
pub async fn api_errors_as_json(request: Request, next: Next) -> Response {
    let is_api = request.uri().path().split('/').find(|segment| !segment.is_empty()) == Some("api");
    let response = next.run(request).await;
    if !is_api || response.status() < StatusCode::BAD_REQUEST {
        return response;
    }
    let (mut head, _) = response.into_parts();
    let refusal = head.extensions.remove::<Refusal>();
    let message = match (&refusal, head.status) {
        (Some(refusal), _) => refusal.status_and_text().2,
        (_, StatusCode::METHOD_NOT_ALLOWED) => "This API only reads, so use GET. Approvals and commands are on GitHub.",
        (_, StatusCode::SERVICE_UNAVAILABLE) => "The request took too long. Try again shortly.",
        (_, status) if status.is_client_error() => {
            "The path or a parameter is not valid. /api/v1/openapi.json describes them."
        }
        _ => "Terrace failed to answer. Its log says why.",
    };
    head.headers.remove(header::CONTENT_TYPE);
    head.headers.remove(header::CONTENT_LENGTH);
    if head.status == StatusCode::UNAUTHORIZED {
        head.headers.insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
    }
    (head, Json(ErrorBody { message: message.to_owned() })).into_response()
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let (status, title, message) = self.status_and_text();
        let body = html! {
            @match &self {
                Self::SignIn { link } => {
                    p { "See what waits for you, what has failed and what was applied, in the repositories that you can read." }
                    a.button.primary href=(link) { "Sign in with GitHub" }
                }
                Self::NotFound | Self::BadRequest(_) => {
                    p { (message) } (pages::search_box()) a.button href="/" { "Start again" }
                }
                Self::SignInFailed => { p { (message) } a.button href="/" { "Start again" } }
                _ => p { (message) }
            }
        };
        let page = pages::notice(title, body);
        (status, axum::Extension(self), page).into_response()
    }
}

impl From<anyhow::Error> for Refusal {
    fn from(error: anyhow::Error) -> Self {
        tracing::error!("a request failed: {error:#}");
        Self::Unavailable
    }
}

impl From<sqlx::Error> for Refusal {
    fn from(error: sqlx::Error) -> Self {
        // Class 22 is a value that PostgreSQL cannot hold, such as text with a NUL in it.
        match error.as_database_error().and_then(|error| error.code()) {
            Some(code) if code.starts_with("22") => Self::BadRequest("It holds a value that nothing can have.".into()),
            _ => anyhow::Error::from(error).into(),
        }
    }
}

impl From<github::Error> for Refusal {
    fn from(error: github::Error) -> Self {
        anyhow::Error::from(error).into()
    }
}
