//! Runs as the dashboard and the API show them: an entry of the history, the details of one run, and a run's log.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Change, Listed, Listing, Progress, Scope,
    audit::Approval,
    filters,
    listing::{cell, count_cells, state_count_cells, time_cell},
};
use crate::{
    common::ids::RunId,
    policy::{self, Row},
    report::public,
    run::{CheckResult, Cost, Counts, Level, LossKind, Outcome, PlanSummary},
    store::{
        history::{self, RunFilter, RunRow, Window},
        logs::{self, Chunk},
    },
    web::{Refusal, api},
};

/// How many chunks of a log one response holds. A chunk is 256 KiB at most.
const CHUNKS_AT_ONCE: usize = 8;

/// One plan or apply of one layer at one commit.
#[derive(Serialize, JsonSchema)]
pub struct Run {
    pub id: String,
    #[serde(skip)]
    position: i64,
    pub url: String,
    pub layer: String,
    /// Names the layer's state.
    pub state: String,
    /// `plan`, `apply` or `force_unlock`.
    pub kind: String,
    /// `queued`, `running`, `planned`, `held` (for a go-ahead), `applied`, `unlocked`, `failed`, `stale`, `cancelled`,
    /// `withdrawn` or `interrupted`.
    pub result: String,
    /// For a plan, how many things it would `add`, `change`, `destroy`, `import` and so on.
    #[schemars(with = "Option<BTreeMap<String, u32>>")]
    pub counts: Option<Counts>,
    pub commit: String,
    pub change: Change,
    pub queued_at: DateTime<Utc>,
    pub started_at: Option<DateTime<Utc>>,
    pub ended_at: Option<DateTime<Utc>>,
}

/// How much of a run its reader is shown.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Shown {
    Whole,
    /// Counts, addresses and the places of errors, and no log. The repository is public, and the reader cannot write to it.
    WithoutValues,
}

#[derive(Serialize, JsonSchema)]
pub struct RunDetails {
    #[serde(flatten)]
    pub run: Run,
    pub shown: Shown,
    /// Whose approval is missing, and what else blocks. Missing once the layer is done or has a newer plan.
    pub progress: Option<Progress>,
    /// The engine's or a tool's own words.
    pub error: Option<String>,
    pub warnings: Vec<String>,
    /// The plan that this run made, or applied.
    pub plan: Option<Plan>,
    /// While a slow plan runs: what the engine printed for a plan without the refresh.
    pub preview: Option<String>,
    pub checks: Vec<Check>,
    pub log_url: String,
}

#[derive(Serialize, JsonSchema)]
pub struct Plan {
    /// The eight hex digits by which comments name it.
    pub id: String,
    /// The run that made it.
    pub run: String,
    /// The run that applies it.
    pub apply_run: Option<String>,
    pub engine: String,
    #[schemars(with = "BTreeMap<String, u32>")]
    pub counts: Counts,
    pub destroys: Vec<String>,
    pub replaces: Vec<String>,
    /// By how much the monthly cost would change, such as `+12.50 USD`.
    pub cost: Option<String>,
    /// Its layer's status, while the summary comment shows this plan.
    pub status: Option<String>,
    pub approvals: Vec<Approval>,
    /// Whether it was applied by `terrace override`.
    pub overridden: bool,
    /// As the engine printed it.
    pub text: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct Check {
    pub name: String,
    pub blocking: bool,
    pub passed: bool,
    /// Why the tool gave no verdict.
    pub error: Option<String>,
    pub findings: Vec<Finding>,
}

#[derive(Serialize, JsonSchema)]
pub struct Finding {
    pub rule: Option<String>,
    pub message: String,
    pub path: Option<String>,
    pub line: Option<u32>,
}

/// A part of what a run printed, with secrets masked.
#[derive(Serialize, JsonSchema)]
pub struct Log {
    pub text: String,
    /// Pass it as `after` to get what follows.
    pub position: i64,
    /// The run has its result.
    pub ended: bool,
    /// The run has ended, an apply's state backup too, and nothing follows. Only a worker whose lease ran out,
    /// and which comes back, can still add to it.
    pub complete: bool,
}

impl Run {
    pub const KINDS: &[&str] = &["plan", "apply", "force_unlock"];
    pub const RESULTS: &[&str] = &[
        "queued",
        "running",
        "planned",
        "held",
        "applied",
        "unlocked",
        "failed",
        "stale",
        "cancelled",
        "withdrawn",
        "interrupted",
    ];

    fn new(scope: &Scope, line: RunRow) -> Self {
        Self {
            id: line.id.to_string(),
            position: line.seq,
            url: format!("{}{}/runs/{}", scope.server.public_url, api::BASE, line.id),
            layer: line.layer,
            state: line.state_key,
            kind: line.kind,
            result: line.result,
            counts: line.counts,
            commit: line.commit,
            change: scope.change(&line.change),
            queued_at: line.queued_at,
            started_at: line.started_at,
            ended_at: line.ended_at,
        }
    }
}

impl Listed for Run {
    type Filter = RunFilter;

    const NAME: &str = "runs";
    const FILTERS: &[(&str, &str)] = &[
        filters::LAYER,
        ("state", "The layer's `state`, whatever its name was."),
        ("kind", "`plan`, `apply` or `force_unlock`."),
        ("result", "A run's `result`."),
        filters::CHANGE,
    ];
    const COLUMNS: &[&str] = &[
        "id",
        "layer",
        "kind",
        "result",
        "add",
        "change",
        "destroy",
        "commit",
        "number",
        "queued_at",
        "started_at",
        "ended_at",
        "title",
        "author",
        "import",
        "moved",
        "forget",
    ];

    async fn filter(scope: &Scope, listing: &Listing) -> Result<RunFilter, Refusal> {
        Ok(RunFilter {
            layers: filters::layers(scope, listing).await?,
            state: filters::state(scope, listing).await?,
            kind: filters::word(listing, "kind", Self::KINDS)?,
            result: filters::word(listing, "result", Self::RESULTS)?,
            change: filters::change(scope, listing).await?,
        })
    }

    async fn fetch(scope: &Scope, filter: &RunFilter, window: Window) -> sqlx::Result<Vec<Self>> {
        let lines = history::runs(&scope.server.db, scope.repo.id, filter, window).await?;
        Ok(lines.into_iter().map(|line| Self::new(scope, line)).collect())
    }

    fn position(&self) -> i64 {
        self.position
    }

    fn cells(self) -> Vec<String> {
        [self.id, self.layer, self.kind, self.result]
            .into_iter()
            .chain(count_cells(self.counts))
            .chain([self.commit, cell(self.change.number)])
            .chain([Some(self.queued_at), self.started_at, self.ended_at].map(time_cell))
            .chain([self.change.title, cell(self.change.author)])
            .chain(state_count_cells(self.counts))
            .collect()
    }
}

impl RunDetails {
    pub async fn of(scope: &Scope, id: RunId, shown: Shown) -> sqlx::Result<Self> {
        let mut found = history::full_run(&scope.server.db, id).await?;
        if shown == Shown::WithoutValues {
            found.outcome.iter_mut().chain(&mut found.plan_outcome).for_each(public::redact_outcome);
            found.plan_text = found.plan_text.as_deref().map(public::outline);
        }
        let mut report = found.report.take();
        report.iter_mut().for_each(|report| scope.redact(report));
        let rows = || report.iter().flat_map(|report| &report.rows);
        // The report of drift links to the first of its equal plans, so the later ones are known by what they would do.
        let is_drift = report.as_ref().is_some_and(|report| report.stage == policy::Stage::Drift);
        let drift = found.plan_outcome.as_ref().and_then(Outcome::plan).filter(|_| is_drift);
        let is_this = |plan: &policy::ShownPlan| {
            Some(plan.run) == found.plan_run || drift.is_some_and(|drift| drift.fingerprint == plan.summary.fingerprint)
        };
        let row_of_plan = rows().find(|row| row.plan.as_ref().is_some_and(is_this));
        let row = row_of_plan.or_else(|| rows().find(|row| row.run == Some(id)));
        let progress = report.as_ref().zip(row).and_then(|(report, row)| Progress::of(scope, report, row));
        let (error, warnings, mut checks) = match found.outcome.take() {
            Some(Outcome::Failed(failure)) => (Some(failure.message), Vec::new(), failure.checks),
            Some(Outcome::Applied { warnings }) => (None, warnings, Vec::new()),
            _ => Default::default(),
        };
        let preview = found.plan_text.take_if(|_| found.run.kind == "plan" && found.run.ended_at.is_none());
        let mut plan = None;
        if let Some(summary) = found.plan_outcome.as_ref().and_then(Outcome::plan).cloned() {
            checks.clone_from(&summary.checks);
            plan = Some(Plan::new(summary, &mut found, row_of_plan));
        }
        let (run, checks) = (Run::new(scope, found.run), checks.into_iter().map(Check::new).collect());
        Ok(Self { log_url: format!("{}/log", run.url), run, shown, progress, error, warnings, plan, preview, checks })
    }
}

impl Plan {
    /// `row` is the layer's row in the change's report, for as long as the report shows this plan.
    fn new(summary: PlanSummary, found: &mut history::FullRun, row: Option<&Row>) -> Self {
        #[derive(Deserialize)]
        struct Started {
            request: policy::RequestKind,
            approvals: Vec<policy::Approval>,
        }
        let started = found.apply_started.as_ref().and_then(|details| Started::deserialize(details).ok());
        Self {
            id: summary.id().to_owned(),
            run: cell(found.plan_run),
            apply_run: found.apply_run.map(|run| run.to_string()),
            counts: summary.counts,
            destroys: addresses(&summary, LossKind::Destroyed),
            replaces: addresses(&summary, LossKind::Replaced),
            cost: summary.cost.map(|cost| match cost {
                Cost::Monthly { difference, currency } => format!("{difference:+.2} {currency}"),
                Cost::Unknown { why } => format!("unknown: {why}"),
            }),
            status: row.map(|row| row.status.to_string()),
            overridden: started.as_ref().is_some_and(|started| started.request == policy::RequestKind::Override),
            approvals: match started {
                Some(started) => started.approvals.iter().map(Approval::counted).collect(),
                None => row.iter().flat_map(|row| &row.approved_by).map(|by| Approval::so_far(by)).collect(),
            },
            engine: summary.engine,
            text: found.plan_text.take(),
        }
    }
}

/// The addresses of the resources that the plan would destroy, or of those that it would replace.
pub(super) fn addresses(summary: &PlanSummary, kind: LossKind) -> Vec<String> {
    summary.losses.iter().filter(|loss| loss.kind == kind).map(|loss| loss.address.clone()).collect()
}

impl Check {
    fn new(CheckResult { name, blocking, findings, error }: CheckResult) -> Self {
        let passed = error.is_none() && findings.iter().all(|finding| finding.level == Level::Warning);
        let findings = findings.into_iter().map(|finding| Finding {
            rule: finding.rule,
            message: finding.message,
            path: finding.path,
            line: finding.lines.map(|(first, _)| first),
        });
        Self { name, blocking, passed, error, findings: findings.collect() }
    }
}

impl Log {
    pub async fn after(scope: &Scope, run: RunId, position: i64) -> sqlx::Result<Self> {
        let db = &scope.server.db;
        // The end is read before the chunks, so that a log is never called complete while a chunk is missing.
        let logs::End { ended, backing_up } = logs::end(db, run).await?;
        let chunks = logs::after(db, run, position, CHUNKS_AT_ONCE as i64).await?;
        let complete = ended && !backing_up && chunks.len() < CHUNKS_AT_ONCE;
        Ok(Self { ended, complete, ..Self::of(chunks, position) })
    }

    pub async fn tail(scope: &Scope, run: RunId, bytes: usize) -> sqlx::Result<Self> {
        Ok(Self::of(logs::tail(&scope.server.db, run, bytes as i64).await?, 0))
    }

    fn of(chunks: Vec<Chunk>, after: i64) -> Self {
        let position = chunks.last().map_or(after, |chunk| chunk.position);
        Self { position, text: chunks.into_iter().map(|chunk| chunk.text).collect(), ended: false, complete: false }
    }
}
