//! Tells a temporary outage of GitHub or the database from a permanent error, and says how long to wait before a retry.

use std::time::Duration;

use crate::{git, github, store};

/// Marks an error as coming from a fetch from GitHub, and not from a local git command.
#[derive(Clone, Copy, Debug, thiserror::Error)]
#[error("cannot fetch from GitHub")]
pub struct FetchFailed;

/// The wait after this many failures: one second, doubling up to thirty.
pub fn backoff(failures: u32) -> Duration {
    Duration::from_secs(2u64.saturating_pow(failures).min(30))
}

/// How long GitHub asked Terrace to wait, if the error came from GitHub.
pub fn retry_after(error: &anyhow::Error) -> Option<Duration> {
    error.chain().find_map(|cause| cause.downcast_ref::<github::Error>()?.retry_after())
}

/// Whether the error is temporary, so that the same work may succeed later.
pub fn is_outage(error: &anyhow::Error) -> bool {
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
