//! Every query, in one file for each table or topic. Functions take the connection, so callers choose the transaction.

pub mod attempts;
pub mod audit;
pub mod backups;
pub mod changes;
pub mod check_runs;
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
pub mod publishing;
pub mod pushes;
pub mod recovery;
pub mod repos;
pub mod retention;
pub mod runs;
pub mod secrets;
pub mod sessions;
mod storable;
pub mod tasks;
pub mod workers;

pub use storable::is_refusal;
