//! Tells a temporary outage of GitHub, the database or the server from a permanent error, and says how long to wait before a retry.

use std::time::Duration;

use crate::{git, github, store};

/// Marks an error as coming from a fetch from GitHub, and not from a local git command.
#[derive(Clone, Copy, Debug, thiserror::Error)]
#[error("cannot fetch from GitHub")]
pub struct FetchFailed;

/// A call to the server got no answer in time, or the server could not answer it just now.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Unavailable {
    pub message: String,
    pub retry_after: Option<Duration>,
}

impl Unavailable {
    pub fn new(message: impl Into<String>) -> Self {
        Self { message: message.into(), retry_after: None }
    }
}

/// The wait after this many failures: one second, doubling up to thirty.
pub fn backoff(failures: u32) -> Duration {
    Duration::from_secs(2u64.saturating_pow(failures).min(30))
}

/// How long GitHub asked Terrace to wait, if the error came from GitHub.
pub fn retry_after(error: &anyhow::Error) -> Option<Duration> {
    let passed_on = || error.downcast_ref::<Unavailable>()?.retry_after;
    error.chain().find_map(|cause| cause.downcast_ref::<github::Error>()?.retry_after()).or_else(passed_on)
}

/// Whether the error is temporary, so that the same work may succeed later.
pub fn is_outage(error: &anyhow::Error) -> bool {
    if error.is::<Unavailable>() {
        return true;
    }
    if let Some(error) = error.downcast_ref::<github::Error>() {
        return matches!(error, github::Error::Unavailable { .. });
    }
    // A database error is temporary, unless the database refused the data itself.
    if let Some(error) = error.downcast_ref() {
        return !store::storable::is_refusal(error);
    }
    error.is::<FetchFailed>()
        && match error.downcast_ref() {
            Some(git::Error::Failed { message, .. }) => !message.contains("No space left on device"),
            Some(git::Error::TimedOut(_)) => true,
            // GitHub answers a fetch with 403 when a rate limit is reached.
            Some(git::Error::Refused(message)) => message.contains("error: 403"),
            _ => false,
        }
}
