//! Terrace plans the layers that a pull request affects, and applies exactly the plan that the right people approved.
//! `docs/architecture.md` follows one pull request through these modules.

pub mod cli;
pub mod common;
pub mod dispatch;
pub mod execution;
pub mod git;
pub mod github;
pub mod layers;
pub mod owners;
pub mod policy;
pub mod pools;
pub mod reconcile;
pub mod report;
pub mod resources;
pub mod run;
pub mod runner;
pub mod server;
pub mod settings;
pub mod store;
pub mod web;
pub mod worker;
