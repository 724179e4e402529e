//! A request that a layer be applied. It stands until the apply, or until `runs/requests.rs` finds its grounds gone.

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use crate::{common::ids::Person, policy::gates::Conditions};

/// A state that keeps moving under its plans ends the request, which would otherwise plan and try for ever.
const MOST_REFUSALS: u8 = 3;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Request {
    pub kind: RequestKind,
    /// None for a direct push, and for a merge that no person made.
    pub by: Option<Person>,
    /// Whether the plan has been renewed because of its age, which is done once for each request.
    pub(super) renewed: bool,
    /// How often the engine has refused the plan as stale.
    refusals: u8,
    /// What the rules asked for when the request was made. None until the request is first reviewed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) conditions: Option<Box<Conditions>>,
    /// When the wait timer of the layer's GitHub environment began to run for this request.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) timer_started_at: Option<DateTime<Utc>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RequestKind {
    /// `approve` or `terrace apply`.
    Comment,
    /// The merge or a direct push. Unlike the others, this kind waits for missing approvals and for locks.
    Merge,
    /// `terrace override`.
    Override,
}

impl Request {
    pub fn new(kind: RequestKind, by: Option<Person>) -> Self {
        Self { kind, by, renewed: false, refusals: 0, conditions: None, timer_started_at: None }
    }

    pub fn conditions(&self) -> Option<&Conditions> {
        self.conditions.as_deref()
    }

    pub fn has_renewed_plan(&self) -> bool {
        self.renewed
    }

    pub fn timer_started_at(&self) -> Option<DateTime<Utc>> {
        self.timer_started_at
    }

    /// The request after the engine has refused its plan as stale. None once that has happened too often.
    pub(super) fn after_refusal(self) -> Option<Self> {
        (self.refusals < MOST_REFUSALS).then(|| Self { refusals: self.refusals + 1, ..self })
    }
}
