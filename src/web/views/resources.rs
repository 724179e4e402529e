//! Live resources: those that a search finds, and those of one layer.

use std::collections::HashMap;

use axum::http::Uri;
use chrono::{DateTime, Utc};
use schemars::JsonSchema;
use serde::Serialize;
use url::form_urlencoded;

use super::{Change, Scope, listing::number};
use crate::{
    github::Access,
    server::Server,
    store::{
        history,
        resources::{self, BadQuery, CloudIds, Found, Gaps, LARGEST_PAGE, Readable, Window},
    },
    web::Refusal,
};

const PAGE_SIZE: u32 = 50;

#[derive(Serialize, JsonSchema)]
pub struct Resource {
    /// `owner/name`
    pub repository: String,
    pub layer: String,
    /// Names the layer's state.
    pub state: String,
    pub environment: Option<String>,
    pub address: String,
    pub r#type: String,
    pub name: String,
    /// Its id in the cloud. Missing if it has none, if that is sensitive, or if you only read a public repository.
    pub id: Option<String>,
    /// Missing if no change is known to have touched it, as for a resource that is older than Terrace.
    pub last_change: Option<LastChange>,
    /// When the state backup was taken that it is known from.
    pub as_of: DateTime<Utc>,
    /// A later apply, of which no backup has been read, may have changed or destroyed it.
    pub outdated: bool,
    /// Terrace no longer manages the state: the layer is ignored, or now has another state.
    pub retired: bool,
}

#[derive(Serialize, JsonSchema)]
pub struct LastChange {
    #[serde(flatten)]
    pub change: Change,
    pub applied_at: DateTime<Utc>,
}

#[derive(Serialize, JsonSchema)]
pub struct SearchResults {
    /// Exact matches come first, and then the order is by repository, layer and address.
    pub items: Vec<Resource>,
    /// The URL of the following ones, if there are any.
    pub next: Option<String>,
    /// How many of your layers could not be searched, since Terrace has never applied them.
    pub layers_without_backup: i64,
    /// How many have a newer backup than the one that was searched.
    pub layers_unread: i64,
}

#[derive(Serialize, JsonSchema)]
pub struct LayerResources {
    /// By address.
    pub items: Vec<Resource>,
    /// The URL of the following ones, if there are any.
    pub next: Option<String>,
    pub total: i64,
    /// When the state backup was taken that they are known from. Missing if there is none, so that nothing is known.
    pub as_of: Option<DateTime<Utc>>,
}

/// Which resources a request asks for.
pub struct ResourceQuery {
    /// Empty if there is nothing to search for.
    pub text: String,
    window: Window,
}

impl ResourceQuery {
    pub const PAGING: &[(&str, &str)] = &[
        ("limit", "How many resources, from 1 to 1000; 50 by default."),
        ("offset", "Set in the URL of the `next` ones."),
    ];

    pub fn of(uri: &Uri) -> Result<Self, Refusal> {
        let mut query = Self { text: String::new(), window: Window { offset: 0, limit: PAGE_SIZE } };
        for (name, value) in form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes()) {
            let within = |least: u32, most: u32| {
                number(&name, value.trim()).map(|number| number.clamp(least.into(), most.into()) as u32)
            };
            match (&*name.trim().to_lowercase(), value.trim()) {
                (_, "") => {}
                ("q", text) => query.text = text.to_owned(),
                ("offset", _) => query.window.offset = within(0, u32::MAX)?,
                ("limit", _) => query.window.limit = within(1, LARGEST_PAGE)?,
                _ => {}
            }
        }
        Ok(query)
    }

    /// `url` with the query for the resources that follow these.
    fn next(&self, url: &str) -> String {
        let Window { offset, limit } = self.window;
        let mut query = form_urlencoded::Serializer::new(String::new());
        query.extend_pairs((!self.text.is_empty()).then_some(("q", &self.text)));
        query.extend_pairs([("limit", limit.to_string()), ("offset", offset.saturating_add(limit).to_string())]);
        format!("{url}?{}", query.finish())
    }
}

impl SearchResults {
    /// `base` goes before the path in the URL of the next results.
    pub async fn of(server: &Server, scopes: &[Scope], asked: &ResourceQuery, base: &str) -> Result<Self, Refusal> {
        let query = asked
            .text
            .parse()
            .map_err(|why: BadQuery| Refusal::BadRequest(format!("The search in q is not valid: {why}.")))?;
        let repos: Vec<_> = scopes.iter().map(readable).collect();
        let ids: Vec<_> = scopes.iter().map(|scope| scope.repo.id).collect();
        let (matches, Gaps { without_backup, unread }) = tokio::try_join!(
            resources::search(&server.db, &repos, &query, asked.window),
            resources::gaps(&server.db, &ids)
        )?;
        Ok(Self {
            items: Resource::all(server, scopes, matches.items).await?,
            next: matches.has_more.then(|| asked.next(&format!("{base}/resources"))),
            layers_without_backup: without_backup,
            layers_unread: unread,
        })
    }
}

impl LayerResources {
    /// `base` goes before the repository's path in the URL of the next resources.
    pub(super) async fn of(scope: &Scope, state: &str, asked: &ResourceQuery, base: &str) -> sqlx::Result<Self> {
        let found = resources::of_layer(&scope.server.db, readable(scope), state, asked.window).await?;
        let has_more = i64::from(asked.window.offset) + i64::from(asked.window.limit) < found.total;
        Ok(Self {
            items: Resource::all(&scope.server, std::slice::from_ref(scope), found.items).await?,
            next: has_more.then(|| asked.next(&format!("{base}{}/layers/{state}", scope.path()))),
            total: found.total,
            as_of: found.as_of,
        })
    }
}

/// A cloud id is a value, which a public repository shows only to its writers.
fn readable(scope: &Scope) -> Readable {
    let cloud_ids = if scope.access == Access::Public { CloudIds::Hidden } else { CloudIds::Shown };
    Readable { repo: scope.repo.id, cloud_ids }
}

impl Resource {
    async fn all(server: &Server, scopes: &[Scope], found: Vec<Found>) -> sqlx::Result<Vec<Self>> {
        let changes: Vec<_> = found.iter().flat_map(|found| &found.last_change).map(|last| last.id).collect();
        let labels = history::labels(&server.db, &changes).await?;
        let scopes: HashMap<_, _> = scopes.iter().map(|scope| (scope.repo.id, scope)).collect();
        let view = |found: Found| Self {
            last_change: found.last_change.and_then(|last| {
                let change = scopes.get(&found.repo_id)?.change(labels.get(&last.id)?);
                Some(LastChange { change, applied_at: last.at })
            }),
            repository: found.repository,
            layer: found.layer,
            state: found.state_key,
            environment: found.environment,
            address: found.address,
            r#type: found.r#type,
            name: found.name,
            id: found.cloud_id,
            as_of: found.as_of,
            outdated: found.is_outdated,
            retired: found.is_retired,
        };
        Ok(found.into_iter().map(view).collect())
    }
}
