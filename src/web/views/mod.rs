//! The data that the dashboard shows and the API returns. The doc comments of the serialised types become the API's
//! OpenAPI description.

mod applies;
mod attention;
mod audit;
mod filters;
mod for_viewer;
mod layer_code;
mod layer_details;
mod layers;
mod listing;
mod pools;
mod repositories;
mod resources;
mod runs;
mod words;

use schemars::JsonSchema;
use serde::Serialize;

pub use self::{
    applies::Apply,
    attention::{Attention, Entry, Group, Reason},
    audit::AuditEntry,
    layer_code::{Input, LayerCode, LayerLink, Setting},
    layer_details::LayerDetails,
    layers::{Condition, Layer, Overview},
    listing::{Listed, Listing, Page},
    pools::Pool,
    repositories::Repository,
    resources::{LayerResources, Resource, ResourceQuery, SearchResults},
    runs::{Check, Log, Plan, Run, RunDetails, Shown},
    words::{Markdown, Progress},
};
use super::api;
use crate::{
    common::ids::Repo, github::Access, policy::Report, report::public::Audience, server::Server,
    store::history::ChangeLabel,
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

    fn api_url(&self) -> String {
        format!("{}{}{}", self.server.public_url, api::BASE, self.path())
    }

    /// Takes out of the report's rows what the viewer of a public repository is not to see.
    fn redact(&self, report: &mut Report) {
        Audience::of(self.access == Access::Public, Some(report)).redact_rows(&mut report.rows);
    }

    fn change(&self, label: &ChangeLabel) -> Change {
        let place = if label.kind == "pull" { "pull" } else { "issues" };
        Change {
            kind: label.kind.clone(),
            number: label.number.map(|number| number.0),
            url: label.number.map(|number| format!("{}/{place}/{number}", self.github_url())),
            title: crate::report::title_of(label),
            author: label.author(),
        }
    }
}

/// What people decide on.
#[derive(Clone, PartialEq, Eq, Serialize, JsonSchema)]
pub struct Change {
    /// `pull`, `push`, `way_back`, `drift` or `outputs`.
    pub kind: String,
    /// Of the pull request, or of the issue if one was opened.
    pub number: Option<i64>,
    pub url: Option<String>,
    pub title: String,
    /// Who opened the pull request, or made the direct push. Several pushers have commas between them.
    pub author: Option<String>,
}
