//! One row for each apply, with all that an auditor asks of it.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use schemars::JsonSchema;
use serde::Serialize;

use super::{
    Change, Listed, Listing, Scope, filters,
    listing::{cell, count_cells, state_count_cells, time_cell},
};
use crate::{
    run::Counts,
    store::history::{self, ApplyFilter, ApplyRow, Window},
    web::Refusal,
};

#[derive(Serialize, JsonSchema)]
pub struct Apply {
    #[serde(skip)]
    position: i64,
    /// When the apply was cleared and queued.
    pub at: DateTime<Utc>,
    pub layer: String,
    pub environment: Option<String>,
    pub change: Change,
    pub commit: String,
    /// The eight hex digits by which comments name the plan.
    pub plan_id: String,
    /// How many things the plan would `add`, `change`, `destroy`, `import` and so on.
    #[schemars(with = "Option<BTreeMap<String, u32>>")]
    pub counts: Option<Counts>,
    /// The change's author.
    pub author: Option<String>,
    /// Those whose approval counted.
    pub approvers: Vec<String>,
    /// Whose comment or merge asked for it. Missing if a direct push or a merge queue did.
    pub requested_by: Option<String>,
    /// Set if it was applied by `terrace override`.
    pub r#override: Option<Override>,
    /// `applied`, `failed`, `interrupted`, `cancelled`, `not_applied` (the engine changed nothing), `queued` or `running`.
    pub result: String,
    pub ended_at: Option<DateTime<Utc>>,
    pub run: String,
}

#[derive(Serialize, JsonSchema)]
pub struct Override {
    pub by: String,
    pub reason: String,
}

impl Apply {
    pub const RESULTS: &[&str] = &["applied", "failed", "interrupted", "cancelled", "not_applied", "queued", "running"];

    fn new(scope: &Scope, row: ApplyRow) -> Self {
        let change = scope.change(&row.change);
        Self {
            position: row.id,
            at: row.at,
            layer: row.layer,
            environment: row.environment,
            author: change.author.clone(),
            change,
            commit: row.commit,
            plan_id: row.plan_id,
            counts: row.counts,
            approvers: row.approvers,
            r#override: row.override_reason.map(|reason| Override { by: cell(row.requested_by.as_ref()), reason }),
            requested_by: row.requested_by,
            result: row.result,
            ended_at: row.ended_at,
            run: row.run.to_string(),
        }
    }
}

impl Listed for Apply {
    type Filter = ApplyFilter;

    const NAME: &str = "applies";
    const FILTERS: &[(&str, &str)] = &[
        filters::LAYER,
        ("actor", "The login of an author, of an approver, or of whoever asked for the apply."),
        ("result", "An apply's `result`."),
        filters::CHANGE,
        filters::SINCE,
        filters::UNTIL,
    ];
    const COLUMNS: &[&str] = &[
        "at",
        "layer",
        "environment",
        "number",
        "title",
        "url",
        "commit",
        "plan_id",
        "add",
        "change",
        "destroy",
        "author",
        "approvers",
        "requested_by",
        "overridden_by",
        "override_reason",
        "result",
        "ended_at",
        "run",
        "import",
        "moved",
        "forget",
    ];

    async fn filter(scope: &Scope, listing: &Listing) -> Result<ApplyFilter, Refusal> {
        let selection = filters::selection(scope, listing).await?;
        Ok(ApplyFilter {
            layers: selection.as_ref().map(|selection| Vec::from_iter(selection.named.clone())),
            environments: selection.into_iter().flat_map(|selection| selection.environments).collect(),
            actor: filters::actor(scope, listing).await?,
            result: filters::word(listing, "result", Self::RESULTS)?,
            change: filters::change(scope, listing).await?,
            period: filters::period(listing)?,
        })
    }

    async fn fetch(scope: &Scope, filter: &ApplyFilter, window: Window) -> sqlx::Result<Vec<Self>> {
        let rows = history::applies(&scope.server.db, scope.repo.id, filter, window).await?;
        Ok(rows.into_iter().map(|row| Self::new(scope, row)).collect())
    }

    fn position(&self) -> i64 {
        self.position
    }

    fn cells(self) -> Vec<String> {
        let Change { number, title, url, .. } = self.change;
        [time_cell(Some(self.at)), self.layer, cell(self.environment), cell(number), title, cell(url)]
            .into_iter()
            .chain([self.commit, self.plan_id])
            .chain(count_cells(self.counts))
            .chain([cell(self.author), self.approvers.join(", "), cell(self.requested_by)])
            .chain(self.r#override.map(|Override { by, reason }| [by, reason]).unwrap_or_default())
            .chain([self.result, time_cell(self.ended_at), self.run])
            .chain(state_count_cells(self.counts))
            .collect()
    }
}
