//! The viewer's repositories, each with how much in it is unfinished.

use schemars::JsonSchema;
use serde::Serialize;

use super::{Attention, Entry, Group, Reason, Scope};
use crate::{
    store::{self, overview::RepoCounts},
    web::{Viewer, api},
};

#[derive(Serialize, JsonSchema)]
pub struct Repository {
    /// `owner/name`
    pub name: String,
    /// Where its layers are in this API.
    pub url: String,
    pub layers: i64,
    /// How many layers differ from their tracked branch.
    pub pending: i64,
    pub locked: i64,
    pub drifting: i64,
    /// Whether a freeze is in force for any layer.
    pub frozen: bool,
    /// How many entries of `/attention` have failed or were interrupted.
    pub failed: usize,
    /// How many of them wait for someone or something.
    pub waiting: usize,
    pub running: usize,
    /// No layer is pending, and nothing needs attention.
    pub up_to_date: bool,
}

impl Repository {
    /// `attention` is that of the same `scopes`.
    pub async fn all(viewer: &Viewer, scopes: &[Scope], attention: &Attention) -> sqlx::Result<Vec<Self>> {
        let repos: Vec<_> = scopes.iter().map(|scope| scope.repo.id).collect();
        let view = |RepoCounts { full_name, layers, pending, locked, drifting, frozen }| {
            let entries: Vec<&Entry> = attention.items.iter().filter(|entry| entry.repository == full_name).collect();
            let count = |counts: fn(Reason) -> bool| entries.iter().filter(|entry| counts(entry.reason)).count();
            Self {
                url: format!("{}{}/repos/{full_name}", viewer.server.public_url, api::BASE),
                failed: count(|reason| matches!(reason, Reason::Failed | Reason::Interrupted)),
                waiting: count(|reason| reason.group() == Group::Waiting),
                running: count(|reason| reason == Reason::Running),
                up_to_date: entries.is_empty() && pending + drifting == 0 && !frozen,
                name: full_name,
                layers,
                pending,
                locked,
                drifting,
                frozen,
            }
        };
        Ok(store::overview::counts(&viewer.server.db, &repos).await?.into_iter().map(view).collect())
    }
}
