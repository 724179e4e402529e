//! Interprets a response from GitHub's API: its content, its next page, or the kind of error that it reports.

use std::time::Duration;

use axum::http::{HeaderMap, Method, StatusCode, Uri};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;

use super::{Error, Result};

/// How long to wait for a rate limit whose end GitHub does not state.
const DEFAULT_RATE_LIMIT_WAIT: Duration = Duration::from_secs(60);
const MAX_RATE_LIMIT_WAIT: Duration = Duration::from_secs(3600);

pub(super) struct Response {
    pub status: StatusCode,
    headers: HeaderMap,
    body: String,
}

/// The body of an error, in REST and in GraphQL.
#[derive(Default, Deserialize)]
#[serde(default)]
struct ErrorBody {
    message: String,
    errors: Vec<Value>,
}

impl Response {
    pub fn new(status: StatusCode, headers: HeaderMap, body: String) -> Self {
        Self { status, headers, body }
    }

    /// An empty body reads as `null`.
    pub fn json<T: DeserializeOwned>(&self) -> Result<T> {
        serde_json::from_str(if self.body.is_empty() { "null" } else { &self.body }).map_err(Error::unreadable)
    }

    pub fn next_page(&self) -> Option<String> {
        let link = self.header("link")?.split(',').find(|link| link.contains("rel=\"next\""))?;
        path_of(link.split_once('<')?.1.split_once('>')?.0)
    }

    /// The path that this response redirects the request to, if it is a redirect.
    pub fn moved_to(&self, method: &Method) -> Option<String> {
        let moved = matches!((self.status.as_u16(), method), (307 | 308, _) | (301 | 302, &Method::GET));
        path_of(self.header("location").filter(|_| moved)?)
    }

    /// How many calls are left in this hour.
    pub fn remaining(&self) -> Option<u64> {
        self.number("x-ratelimit-remaining")
    }

    fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    fn number(&self, name: &str) -> Option<u64> {
        self.header(name)?.parse().ok()
    }

    /// The error that this response reports, if any. `graphql` says that the request went to the GraphQL API.
    pub fn error_for_status(&self, graphql: bool) -> Result<()> {
        if self.status.is_success() && !graphql {
            return Ok(());
        }
        let ErrorBody { message, errors } = self.json().unwrap_or_default();
        let details =
            errors.iter().map(|error| error["message"].as_str().map_or_else(|| error.to_string(), Into::into));
        let message = std::iter::once(message).chain(details).collect::<Vec<_>>().join(" ").trim().to_owned();
        // GraphQL answers 200 whatever went wrong.
        let status = match errors.first().filter(|_| self.status.is_success()).map(|error| error["type"].as_str()) {
            None => self.status.as_u16(),
            Some(Some("NOT_FOUND")) => 404,
            Some(Some("FORBIDDEN")) => 403,
            Some(Some("RATE_LIMITED" | "RATE_LIMIT")) => 429,
            Some(Some("INTERNAL" | "SERVICE_UNAVAILABLE")) => 503,
            Some(_) => 422,
        };

        let stated_wait = self.number("retry-after").map(Duration::from_secs).or_else(|| {
            let reset = self.number("x-ratelimit-reset").filter(|_| self.remaining() == Some(0))?;
            Some(Duration::from_secs(reset.saturating_sub(chrono::Utc::now().timestamp().unsigned_abs()) + 1))
        });
        let stated_wait = stated_wait.map(|wait| wait.min(MAX_RATE_LIMIT_WAIT));
        let limited =
            || Error::Unavailable { retry_after: stated_wait.or(Some(DEFAULT_RATE_LIMIT_WAIT)), why: message.clone() };
        Err(match status {
            200..300 => return Ok(()),
            404 => Error::NotFound,
            403 | 422 | 429 if message.contains("content creation") || message.contains("submitted too quickly") => {
                Error::CreationBlocked { ends_in: stated_wait }
            }
            429 => limited(),
            403 if stated_wait.is_some() || message.contains("rate limit") || message.contains("abuse") => limited(),
            403 if message.contains("not accessible by integration") => {
                let permission = self.header("x-accepted-github-permissions").unwrap_or("that this call needs");
                Error::Forbidden { permission: permission.to_owned() }
            }
            408 | 500.. => Error::Unavailable { retry_after: stated_wait, why: format!("it answered {status}") },
            status => Error::Rejected { status, message },
        })
    }
}

/// Only the path and the query, so that a token never follows a link to another host.
fn path_of(url: &str) -> Option<String> {
    url.parse::<Uri>().ok()?.path_and_query().map(ToString::to_string)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn response(status: u16, headers: &[(&'static str, &str)], body: &str) -> Response {
        let headers = headers.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect();
        Response { status: status.try_into().unwrap(), headers, body: body.into() }
    }

    fn wait(response: Response) -> Option<u64> {
        response.error_for_status(true).unwrap_err().retry_after().map(|wait| wait.as_secs())
    }

    #[test]
    fn a_rate_limit_is_waited_out_as_told_or_for_a_minute() {
        let reset = (chrono::Utc::now().timestamp() + 100).to_string();
        let spent = [("x-ratelimit-remaining", "0"), ("x-ratelimit-reset", &reset)];
        assert!(matches!(wait(response(403, &spent, "{}")), Some(99..=101)));
        assert_eq!(wait(response(403, &[("retry-after", "7")], "")), Some(7));
        assert_eq!(wait(response(429, &[], "<html>")), Some(60));
        assert_eq!(wait(response(403, &[], r#"{"message": "You have exceeded a secondary rate limit"}"#)), Some(60));
        assert_eq!(wait(response(200, &[], r#"{"errors": [{"type": "RATE_LIMITED"}]}"#)), Some(60));
        assert_eq!(wait(response(502, &[], "")), None);
    }

    #[test]
    fn a_block_on_creating_content_is_told_from_other_rate_limits() {
        let blocked = r#"{"message": "A secondary rate limit: temporarily blocked from content creation."}"#;
        let too_quick = r#"{"errors": [{"message": "was submitted too quickly"}]}"#;
        let error = |response: Response| response.error_for_status(false).unwrap_err();
        assert_eq!(
            error(response(403, &[("retry-after", "7")], blocked)),
            Error::CreationBlocked { ends_in: Some(Duration::from_secs(7)) }
        );
        assert_eq!(error(response(422, &[], too_quick)), Error::CreationBlocked { ends_in: None });
    }

    #[test]
    fn a_refusal_says_what_github_said() {
        let needs = [("x-accepted-github-permissions", "members=read")];
        let lacking = response(403, &needs, r#"{"message": "Resource not accessible by integration"}"#);
        assert_eq!(lacking.error_for_status(false), Err(Error::Forbidden { permission: "members=read".into() }));
        let invalid = response(422, &[], r#"{"message": "Invalid.", "errors": [{"message": "Too long"}]}"#);
        assert_eq!(
            invalid.error_for_status(false),
            Err(Error::Rejected { status: 422, message: "Invalid. Too long".into() })
        );
        assert_eq!(
            response(200, &[], r#"{"errors": [{"type": "NOT_FOUND"}]}"#).error_for_status(true),
            Err(Error::NotFound)
        );
        assert_eq!(response(200, &[], r#"{"data": {}}"#).error_for_status(true), Ok(()));
    }

    #[test]
    fn json_of_another_shape_will_not_pass_but_a_page_that_is_no_json_may() {
        assert!(matches!(response(200, &[], "{}").json::<Vec<u8>>(), Err(Error::Unreadable(_))));
        assert!(matches!(response(200, &[], "<html>").json::<Vec<u8>>(), Err(Error::Unavailable { .. })));
    }

    #[test]
    fn the_next_page_is_on_the_same_host() {
        let link = r#"<https://a.test/x?page=1>; rel="prev", <https://b.test/x?page=3>; rel="next""#;
        assert_eq!(response(200, &[("link", link)], "").next_page().as_deref(), Some("/x?page=3"));
    }
}
