//! Every test that goes through the front door, in one binary so that the kit is compiled and linked once.
#![expect(clippy::unwrap_used, reason = "a panic is how a test fails")]

#[path = "../kit/mod.rs"]
pub mod kit;

mod changes;
mod checks;
mod credentials_cli;
mod differential;
mod discovery;
mod git;
mod github_client;
mod kit_itself;
mod layers_cli;
mod limits_cli;
mod nag_rate;
mod notifications;
mod pools;
mod public_repositories;
mod publishing;
mod resource_search;
mod runs;
mod soak;
mod upgrades;
mod versions;
mod web;
mod worker;
