//! The routes of `/api/v1`, which returns what the dashboard shows, as JSON. The API is read-only, since approvals stay
//! on GitHub.

mod export;
mod openapi;

use std::sync::Arc;

use axum::{
    Json, Router,
    extract::{Path, Query},
    http::Uri,
    routing::get,
};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    Refusal, Site, Viewer,
    views::{
        Apply, Attention, AuditEntry, LayerDetails, Listed, Listing, Log, Overview, Page, Pool, Repository,
        ResourceQuery, Run, RunDetails, SearchResults,
    },
};

pub const BASE: &str = "/api/v1";

/// The path parameters `owner` and `name`.
pub type RepoPath = Path<(String, String)>;

/// The path parameters `owner`, `name` and `layer`.
pub type LayerPath = Path<(String, String, String)>;

pub fn routes() -> Router<Arc<Site>> {
    Router::new()
        .route("/", get(index))
        .route("/openapi.json", get(async || Json(openapi::description())))
        .route("/attention", get(attention))
        .route("/pools", get(pools))
        .route("/resources", get(resources))
        .route("/repos", get(repos))
        .route("/repos/{owner}/{name}", get(overview))
        .route("/repos/{owner}/{name}/layers/{*layer}", get(layer))
        .merge(list_routes::<Run>())
        .merge(list_routes::<Apply>())
        .merge(list_routes::<AuditEntry>())
        .route("/runs/{id}", get(run))
        .route("/runs/{id}/log", get(log))
        .route("/runs/{id}/log.txt", get(export::log))
}

fn list_routes<T: Listed>() -> Router<Arc<Site>> {
    let path = format!("/repos/{{owner}}/{{name}}/{}", T::NAME);
    Router::new()
        .route(&path, get(list::<T>))
        .route(&format!("{path}.json"), get(export::json::<T>))
        .route(&format!("{path}.csv"), get(export::csv::<T>))
}

fn base_url(viewer: &Viewer) -> String {
    format!("{}{BASE}", viewer.server.public_url)
}

async fn index(viewer: Viewer) -> Json<Value> {
    let base = base_url(&viewer);
    Json(json!({
        "attention_url": format!("{base}/attention"),
        "repos_url": format!("{base}/repos"),
        "resources_url": format!("{base}/resources?q={{query}}"),
        "pools_url": format!("{base}/pools"),
        "openapi_url": format!("{base}/openapi.json"),
    }))
}

async fn attention(viewer: Viewer) -> Result<Json<Attention>, Refusal> {
    Ok(Json(Attention::of(&viewer, &viewer.repos().await?).await?))
}

async fn pools(viewer: Viewer) -> Result<Json<Vec<Pool>>, Refusal> {
    Ok(Json(Pool::serving(&viewer, &viewer.repos().await?).await?))
}

async fn resources(viewer: Viewer, uri: Uri) -> Result<Json<SearchResults>, Refusal> {
    let (scopes, asked) = (viewer.repos().await?, ResourceQuery::of(&uri)?);
    Ok(Json(SearchResults::of(&viewer.server, &scopes, &asked, &base_url(&viewer)).await?))
}

async fn repos(viewer: Viewer) -> Result<Json<Vec<Repository>>, Refusal> {
    let scopes = viewer.repos().await?;
    let attention = Attention::of(&viewer, &scopes).await?;
    Ok(Json(Repository::all(&viewer, &scopes, &attention).await?))
}

async fn layer(viewer: Viewer, Path((owner, name, layer)): LayerPath, uri: Uri) -> Result<Json<LayerDetails>, Refusal> {
    let (scope, asked) = (viewer.repo(&(owner, name)).await?, ResourceQuery::of(&uri)?);
    Ok(Json(LayerDetails::of(&viewer, &scope, &layer, &asked, &base_url(&viewer)).await?))
}

async fn overview(viewer: Viewer, Path(name): RepoPath) -> Result<Json<Overview>, Refusal> {
    Ok(Json(Overview::of(&viewer.repo(&name).await?).await?))
}

async fn list<T: Listed>(viewer: Viewer, Path(name): RepoPath, uri: Uri) -> Result<Json<Page<T>>, Refusal> {
    let (scope, listing) = (viewer.repo(&name).await?, Listing::of::<T>(&uri)?);
    Ok(Json(listing.page(&scope, &base_url(&viewer)).await?))
}

async fn run(viewer: Viewer, Path(id): Path<String>) -> Result<Json<RunDetails>, Refusal> {
    let (scope, id, shown) = viewer.run(&id).await?;
    Ok(Json(RunDetails::of(&scope, id, shown).await?))
}

#[derive(Deserialize)]
struct After {
    #[serde(default)]
    after: i64,
}

async fn log(
    viewer: Viewer,
    Path(id): Path<String>,
    Query(After { after }): Query<After>,
) -> Result<Json<Log>, Refusal> {
    let (scope, id) = viewer.log(&id).await?;
    Ok(Json(Log::after(&scope, id, after).await?))
}
