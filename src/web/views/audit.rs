//! The entries of the audit trail as the dashboard and the API show them, each with a summary in words.

use chrono::{DateTime, Utc};
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Value, json};

use super::{
    Change, Listed, Listing, Scope, filters,
    listing::{cell, time_cell},
};
use crate::{
    policy::{self, ApprovalRule, ApprovalSource, AuditEvent, LockEnd},
    store::history::{self, AuditFilter, AuditRow, Window},
    web::Refusal,
};

const LAYERS_NAMED: usize = 5;
const EVENTS: &str = "approved edit_approved denied plan_requested apply_requested cancelled planned apply_started apply_ended \
    locked unlocked unlock_requested force_unlock_requested overridden frozen unfrozen go_ahead_given";

#[derive(Serialize, JsonSchema)]
pub struct AuditEntry {
    pub id: i64,
    pub at: DateTime<Utc>,
    /// Such as `approved`, `apply_started` or `frozen`.
    pub event: String,
    /// Missing where Terrace acted by itself.
    pub actor: Option<String>,
    pub layer: Option<String>,
    pub run: Option<String>,
    pub change: Option<Change>,
    /// The details in words.
    pub summary: String,
    /// Its fields depend on the event.
    pub details: Value,
}

#[derive(Serialize, JsonSchema)]
pub struct Approval {
    pub by: String,
    /// This and the following are recorded when the apply starts.
    pub at: Option<DateTime<Utc>>,
    /// `comment`, `review` or `merge`.
    pub means: Option<&'static str>,
    /// The CODEOWNERS lines and rules that it met.
    pub satisfies: Vec<String>,
}

impl Approval {
    /// An approval that was recorded when the apply started.
    pub(super) fn counted(approval: &policy::Approval) -> Self {
        Self {
            by: approval.by.login.clone(),
            at: Some(approval.at),
            means: Some(approval_source(approval.by_means_of)),
            satisfies: approval.satisfies.iter().map(rule).collect(),
        }
    }

    /// An approval of a plan that is not applied yet, of which only the approver is known.
    pub(super) fn so_far(by: &str) -> Self {
        Self { by: by.to_owned(), at: None, means: None, satisfies: Vec::new() }
    }
}

impl AuditEntry {
    /// The usual events, and any other that the repository's trail has.
    pub async fn events(scope: &Scope) -> sqlx::Result<Vec<String>> {
        let mut events = history::choices::events(&scope.server.db, scope.repo.id).await?;
        events.extend(EVENTS.split(' ').map(str::to_owned));
        events.sort();
        events.dedup();
        Ok(events)
    }

    fn new(scope: &Scope, line: AuditRow) -> Self {
        let event = serde_json::from_value(json!({ "event": line.event, "details": line.details }));
        Self {
            id: line.id,
            at: line.at,
            event: line.event,
            actor: line.actor,
            layer: line.layer,
            run: line.run_id.map(|run| run.to_string()),
            change: line.change.map(|label| scope.change(&label)),
            summary: event.map_or_else(|_| line.details.to_string(), summary),
            details: line.details,
        }
    }
}

impl Listed for AuditEntry {
    type Filter = AuditFilter;

    const NAME: &str = "audit";
    const FILTERS: &[(&str, &str)] = &[
        filters::LAYER,
        ("event", "An entry's `event`."),
        ("actor", "A login. It also finds the start of each apply that this person approved."),
        filters::CHANGE,
        filters::SINCE,
        filters::UNTIL,
    ];
    const COLUMNS: &[&str] =
        &["id", "at", "event", "actor", "layer", "run", "number", "summary", "details", "title", "author"];

    async fn filter(scope: &Scope, listing: &Listing) -> Result<AuditFilter, Refusal> {
        let events = Self::events(scope).await?;
        Ok(AuditFilter {
            event: filters::word(listing, "event", &events)?,
            layers: filters::layers(scope, listing).await?,
            actor: filters::actor(scope, listing).await?,
            change: filters::change(scope, listing).await?,
            period: filters::period(listing)?,
        })
    }

    async fn fetch(scope: &Scope, filter: &AuditFilter, window: Window) -> sqlx::Result<Vec<Self>> {
        let lines = history::audit(&scope.server.db, scope.repo.id, filter, window).await?;
        Ok(lines.into_iter().map(|line| Self::new(scope, line)).collect())
    }

    fn position(&self) -> i64 {
        self.id
    }

    fn cells(self) -> Vec<String> {
        let Self { id, at, event, actor, layer, run, change, summary, details } = self;
        let [number, title, author] = change.map(|it| [cell(it.number), it.title, cell(it.author)]).unwrap_or_default();
        let (id, at, details) = (id.to_string(), time_cell(Some(at)), details.to_string());
        vec![id, at, event, cell(actor), cell(layer), cell(run), number, summary, details, title, author]
    }
}

fn summary(event: AuditEvent) -> String {
    match event {
        AuditEvent::Approved { by_means_of, layers } => {
            format!("{}, by {}", names(&layers), approval_source(by_means_of))
        }
        AuditEvent::EditApproved { by_means_of, files, .. } => {
            format!("{}, by {}", names(&files), approval_source(by_means_of))
        }
        AuditEvent::Denied { layers }
        | AuditEvent::PlanRequested { layers, .. }
        | AuditEvent::ApplyRequested { layers }
        | AuditEvent::UnlockRequested { layers }
        | AuditEvent::Cancelled { layers }
        | AuditEvent::Unfrozen { layers } => names(&layers),
        AuditEvent::GoAheadGiven { by_means_of, powers, .. } => {
            let powers: Vec<_> = powers.iter().map(|power| format!("{} at {}", power.what, power.place)).collect();
            format!("by {}, for {}", approval_source(by_means_of), powers.join("; "))
        }
        AuditEvent::Planned { plan_id, counts, .. } => {
            format!("plan {plan_id}: +{} ~{} -{}", counts.add, counts.change, counts.destroy)
        }
        AuditEvent::ApplyStarted { plan_id, commit, approvals, routine, .. } => {
            let by: Vec<_> = approvals.iter().map(|approval| approval.by.login.as_str()).collect();
            let by = match (by.is_empty(), routine.is_empty()) {
                (false, _) => format!("approved by {}", by.join(", ")),
                (true, false) => format!("with no approval, as routine by {{ {} }}", routine.join(" } and { ")),
                (true, true) => "with no approval".to_owned(),
            };
            format!("plan {plan_id} of commit {commit:.7}, {by}", commit = commit.as_str())
        }
        AuditEvent::ApplyEnded { result } => result,
        AuditEvent::Locked {} => String::new(),
        AuditEvent::Unlocked { end: LockEnd::Merged } => "merged".to_owned(),
        AuditEvent::Unlocked { end: LockEnd::Unmerged } => "not merged".to_owned(),
        AuditEvent::ForceUnlockRequested { lock_id } => format!("lock {lock_id}"),
        AuditEvent::Overridden { reason } => reason,
        AuditEvent::Frozen { layers, reason } => format!("{}: {reason}", names(&layers)),
    }
}

fn names(layers: &[impl std::fmt::Display]) -> String {
    let named = layers.iter().take(LAYERS_NAMED).map(ToString::to_string).collect::<Vec<_>>().join(", ");
    match layers.len() {
        0 => "no layer".to_owned(),
        1..=LAYERS_NAMED => named,
        all => format!("{named} and {} more", all - LAYERS_NAMED),
    }
}

fn approval_source(source: ApprovalSource) -> &'static str {
    match source {
        ApprovalSource::Comment(_) => "comment",
        ApprovalSource::Review(_) => "review",
        ApprovalSource::Merge => "merge",
    }
}

fn rule(rule: &ApprovalRule) -> String {
    match rule {
        ApprovalRule::ChangedInput { line, path } => format!("CODEOWNERS line {line}, for {path}"),
        ApprovalRule::LayerOwner { line, .. } => format!("CODEOWNERS line {line}, for the layer"),
        ApprovalRule::Approvals(count) => format!("the rule approvals: {count}"),
        ApprovalRule::Approvers => "the rule approvers".to_owned(),
        ApprovalRule::Environment(name) => format!("the reviewers of the environment {name}"),
        ApprovalRule::Destroy => "a destroy plan's approval by name".to_owned(),
        ApprovalRule::SecondPerson => "a second person's approval of an edit".to_owned(),
        ApprovalRule::NewSettings => "the approval of new settings".to_owned(),
        ApprovalRule::Guard(found) => format!("the guard {{ {} }}", found.guard),
        ApprovalRule::Unasked => "the approval of a change that nobody asked for".to_owned(),
    }
}
