//! All that is known of one layer.

use chrono::{DateTime, Utc};
use schemars::JsonSchema;
use serde::Serialize;

use super::{
    Attention, Entry, Layer, LayerCode, LayerResources, Listed, ResourceQuery, Run, Scope, layers::OpenChanges,
};
use crate::{
    store::{
        self,
        history::{RunFilter, Window},
    },
    web::{Refusal, Viewer},
};

/// How many runs and backups are listed.
const NEWEST: i64 = 10;

#[derive(Serialize, JsonSchema)]
pub struct LayerDetails {
    #[serde(flatten)]
    pub layer: Layer,
    /// The layer's entries of `/attention`.
    pub attention: Vec<Entry>,
    /// Missing if the tracked branch does not have the layer, or if `code_unavailable`.
    pub code: Option<LayerCode>,
    /// Whether the code cannot be read just now.
    pub code_unavailable: bool,
    pub resources: LayerResources,
    /// The ten newest.
    pub runs: Vec<Run>,
    /// The ten newest. Only `terrace state get` gives their content.
    pub backups: Vec<Backup>,
}

#[derive(Serialize, JsonSchema)]
pub struct Backup {
    /// The apply that left this state.
    pub run: String,
    pub taken_at: DateTime<Utc>,
    pub bytes: i64,
    /// The backend refused this state, so the backup may be the only copy.
    pub errored: bool,
}

impl LayerDetails {
    /// `asked` picks the page of resources, and `base` goes before the repository's path in the URL of the next one.
    pub async fn of(
        viewer: &Viewer,
        scope: &Scope,
        state_or_name: &str,
        asked: &ResourceQuery,
        base: &str,
    ) -> Result<Self, Refusal> {
        let (db, repo) = (&scope.server.db, scope.repo.id);
        let found = store::overview::layer(db, repo, state_or_name).await?.ok_or(Refusal::NotFound)?;
        let (state, repo_state) = (found.state, store::overview::repo_state(db, repo).await?);
        let mut open = OpenChanges::load(scope).await?;
        let layer = match &found.record {
            Some(record) => Layer::new(&state, record, &repo_state.freezes, &mut open),
            None => Layer::without_record(&state, found.name, &repo_state.default_branch, &mut open),
        };
        let mut attention = Attention::of(viewer, std::slice::from_ref(scope)).await?.items;
        attention.retain(|entry| entry.state.as_ref() == Some(&layer.state));
        let filter = RunFilter { state: Some(layer.state.clone()), ..RunFilter::default() };
        let runs = Run::fetch(scope, &filter, Window::newest(NEWEST)).await?;
        let backups = store::overview::backups(db, repo, &state, NEWEST).await?;
        let backups = backups.into_iter().map(|backup| Backup {
            run: backup.run.to_string(),
            taken_at: backup.taken_at,
            bytes: backup.size,
            errored: backup.errored,
        });
        let code = LayerCode::read(scope, &repo_state, &layer.branch, (&layer.name, &state)).await;
        let code = code.inspect_err(|error| tracing::warn!("a layer's page lacks the layer's code: {error:#}"));
        Ok(Self {
            resources: LayerResources::of(scope, &state, asked, base).await?,
            layer,
            attention,
            code_unavailable: code.is_err(),
            code: code.unwrap_or_default(),
            runs,
            backups: backups.collect(),
        })
    }
}
