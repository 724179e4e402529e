//! The data that the dashboard shows and the API returns. The doc comments of the serialised types become the API's
//! OpenAPI description.

mod audit;
mod layers;
mod listing;
mod runs;

use schemars::JsonSchema;
use serde::Serialize;

pub use self::{
    audit::AuditEntry,
    layers::{Condition, Layer, Overview, Repository},
    listing::{Listed, Listing, Page},
    runs::{Check, Log, Plan, Run, RunDetails, Shown},
};
use crate::{
    common::ids::{IssueNumber, Repo},
    github::Access,
    server::Server,
};

/// A repository that the viewer is allowed to read.
#[derive(Clone)]
pub struct Scope {
    pub server: std::sync::Arc<Server>,
    pub repo: Repo,
    pub access: Access,
}

impl Scope {
    /// The path of the repository's page. Below `/api/v1`, the same path gives the repository's data.
    pub fn path(&self) -> String {
        format!("/repos/{}", self.repo.full_name)
    }

    pub fn github_url(&self) -> String {
        format!("{}/{}", self.server.settings.github.urls.web(), self.repo.full_name)
    }

    fn change(&self, kind: &str, number: Option<IssueNumber>) -> Change {
        let place = if kind == "pull" { "pull" } else { "issues" };
        let url = number.map(|number| format!("{}/{place}/{number}", self.github_url()));
        Change { kind: kind.to_owned(), number: number.map(|number| number.0), url }
    }
}

/// What people decide on.
#[derive(Clone, Serialize, JsonSchema)]
pub struct Change {
    /// `pull`, `push`, `way_back`, `drift` or `outputs`.
    pub kind: String,
    /// Of the pull request, or of the issue if one was opened.
    pub number: Option<i64>,
    pub url: Option<String>,
}
