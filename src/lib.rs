//! Terrace plans the layers that a pull request affects, and applies exactly the plan that the right people approved.
//! `docs/architecture.md` follows one pull request through these modules.

pub mod backups;
pub mod cli;
pub mod code;
pub mod git;
pub mod github;
pub mod ids;
pub mod layers;
pub mod oidc;
mod outage;
pub mod owners;
pub mod policy;
mod programs;
pub mod reconcile;
pub mod report;
pub mod run;
pub mod runner;
pub mod secrets;
pub mod server;
pub mod settings;
mod slots;
pub mod store;
pub mod web;
pub mod worker;
