//! Turns the policy's report on a pull request or an issue into the text of summaries, comments and checks. Does no
//! I/O.

pub mod checks;
pub mod comments;
mod edits;
pub mod go_ahead;
mod handover;
mod losses;
mod markdown;
pub mod notices;
mod replies;
mod section;
pub mod steps;
pub mod summary;
mod table;
#[cfg(test)]
pub(super) mod tests;
pub mod words;

pub use self::words::counts;
use crate::common::ids::RunId;

/// What a text needs to know of its surroundings.
pub struct Context<'a> {
    /// `owner/name`
    pub repo: &'a str,
    pub dashboard: &'a str,
    pub run_url: &'a (dyn Fn(RunId) -> String + Sync),
}
