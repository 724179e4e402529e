//! The ways in which a call to GitHub fails, as far as callers tell them apart.

use std::{error::Error as StdError, time::Duration};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The resource does not exist, or the caller may not know that it does.
    #[error("GitHub found no such thing")]
    NotFound,
    /// `permission` is in GitHub's words, such as `members=read`.
    #[error("the App lacks the permission {permission}")]
    Forbidden { permission: String },
    #[error("GitHub refused with {status}: {message}")]
    Rejected { status: u16, message: String },
    #[error("GitHub's answer is not as Terrace expects: {0}")]
    Unreadable(String),
    /// A secondary rate limit that holds only for writes such as this one, while other calls go on.
    #[error("GitHub has blocked the App from creating content for a while")]
    CreationBlocked { ends_in: Option<Duration> },
    /// Worth trying again. A write may have taken effect all the same.
    #[error("GitHub is unavailable: {why}")]
    Unavailable { retry_after: Option<Duration>, why: String },
}

impl Error {
    /// How long GitHub asked Terrace to wait before the next call.
    pub fn retry_after(&self) -> Option<Duration> {
        match self {
            Self::Unavailable { retry_after, .. } => *retry_after,
            _ => None,
        }
    }

    /// The error for when one of GitHub's APIs does not yet reflect what another has reported.
    pub fn lagging(why: impl Into<String>) -> Self {
        Self::Unavailable { retry_after: None, why: why.into() }
    }

    /// A body that is not JSON at all comes from a proxy or a broken connection, so the call is worth trying again.
    pub(super) fn unreadable(cause: serde_json::Error) -> Self {
        if cause.is_data() { Self::Unreadable(cause.to_string()) } else { Self::unavailable(cause) }
    }

    pub(super) fn unavailable(cause: impl StdError + 'static) -> Self {
        Self::Unavailable { retry_after: None, why: causes(&cause).last().map(ToString::to_string).unwrap_or_default() }
    }
}

/// The error and its chain of sources.
pub(super) fn causes<'a>(error: &'a (dyn StdError + 'static)) -> impl Iterator<Item = &'a (dyn StdError + 'static)> {
    std::iter::successors(Some(error), |&error| error.source())
}

/// Turns [`Error::NotFound`] into None.
pub fn found<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(Error::NotFound) => Ok(None),
        other => other.map(Some),
    }
}
