//! Writes what people read. The policy makes a report of each change (a pull request or an issue). This module renders
//! the report, makes GitHub match it, and tells webhooks and Jira.

pub mod diff;
mod notify;
mod once;
mod pace;
pub mod public;
mod publish;
pub(crate) mod render;
mod title;

pub use self::{notify::notify, publish::publish, render::counts, title::title_of};
