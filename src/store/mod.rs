//! Every SQL query, in one file for each table or topic. Most functions take a connection, so that the caller chooses
//! the transaction.
//!
//! sqlx's macros check each query at compile time against the data in `.sqlx`. After changing a query or a migration,
//! run `scripts/queries`. In a column's alias, `!` says that the value is never null, and `: Type` or `: _` gives the
//! Rust type to decode it into.

pub mod account_names;
pub mod attempts;
pub mod audit;
pub mod backups;
pub mod changes;
pub mod check_runs;
mod columns;
pub mod commands;
pub mod connect;
pub mod creations;
pub mod deliveries;
pub mod deployments;
pub mod history;
pub mod layers;
pub mod logs;
pub mod metrics;
pub mod notifications;
pub mod outbox;
pub mod overview;
pub mod plans;
pub mod pools;
pub mod processes;
pub mod publishing;
pub mod pushes;
pub mod recovery;
pub mod repos;
pub mod resource_index;
pub mod resources;
pub mod retention;
pub mod runs;
pub mod secrets;
pub mod sessions;
pub mod storable;
pub mod tasks;
pub mod workers;
