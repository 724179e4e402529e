//! The routes of `/api/v1`, which returns what the dashboard shows, as JSON. The API is read-only, since approvals stay
//! on GitHub.

mod export;
mod openapi;

use std::sync::Arc;

use axum::{
    Json, Router,
    extract::{Path, Query},
    http::Uri,
    middleware::map_response,
    routing::get,
};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    Refusal, Site, Viewer,
    views::{AuditEntry, Listed, Listing, Log, Overview, Page, Repository, Run, RunDetails},
};

pub const BASE: &str = "/api/v1";

/// The path parameters `owner` and `name`.
pub type RepoPath = Path<(String, String)>;

pub fn routes() -> Router<Arc<Site>> {
    Router::new()
        .route("/", get(index))
        .route("/openapi.json", get(async || Json(openapi::description())))
        .route("/repos", get(repos))
        .route("/repos/{owner}/{name}", get(overview))
        .merge(list_routes::<Run>())
        .merge(list_routes::<AuditEntry>())
        .route("/runs/{id}", get(run))
        .route("/runs/{id}/log", get(log))
        .route("/runs/{id}/log.txt", get(export::log))
        .fallback(async || Refusal::NotFound)
        .layer(map_response(Refusal::into_json))
}

fn list_routes<T: Listed>() -> Router<Arc<Site>> {
    let path = format!("/repos/{{owner}}/{{name}}/{}", T::NAME);
    Router::new()
        .route(&path, get(list::<T>))
        .route(&format!("{path}.json"), get(export::json::<T>))
        .route(&format!("{path}.csv"), get(export::csv::<T>))
}

async fn index(viewer: Viewer) -> Json<Value> {
    let base = format!("{}{BASE}", viewer.server.public_url);
    Json(json!({ "repos_url": format!("{base}/repos"), "openapi_url": format!("{base}/openapi.json") }))
}

async fn repos(viewer: Viewer) -> Result<Json<Vec<Repository>>, Refusal> {
    Ok(Json(Repository::all(&viewer).await?))
}

async fn overview(viewer: Viewer, Path(name): RepoPath) -> Result<Json<Overview>, Refusal> {
    Ok(Json(Overview::of(&viewer.repo(&name).await?).await?))
}

async fn list<T: Listed>(viewer: Viewer, Path(name): RepoPath, uri: Uri) -> Result<Json<Page<T>>, Refusal> {
    let (scope, listing) = (viewer.repo(&name).await?, Listing::of::<T>(&uri)?);
    Ok(Json(listing.page(&scope, &format!("{}{BASE}", viewer.server.public_url)).await?))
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
