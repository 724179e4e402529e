//! A repository's layers as the dashboard and the API show them.

use std::collections::HashMap;

use chrono::{DateTime, Utc};
use schemars::JsonSchema;
use serde::Serialize;

use super::{Change, Scope};
use crate::{
    common::ids::StateKey,
    policy::{self, ChangeKey, LayerRecord, Stop},
    store,
};

#[derive(Serialize, JsonSchema)]
pub struct Overview {
    pub name: String,
    /// Why all applies are stopped, if they are.
    pub fault: Option<String>,
    pub layers: Vec<Layer>,
    pub runs_url: String,
    pub applies_url: String,
    pub audit_url: String,
}

#[derive(Serialize, JsonSchema)]
pub struct Layer {
    pub name: String,
    /// Names its state, which history follows when a folder moves.
    pub state: String,
    pub environment: Option<String>,
    /// Its tracked branch.
    pub branch: String,
    /// The layers that are applied before it.
    pub after: Vec<String>,
    pub condition: Condition,
    pub locked_by: Option<Change>,
    pub frozen: Option<Freeze>,
    pub last_apply: Option<LastApply>,
    /// The changes that have yet to finish with it.
    pub changes: Vec<OpenChange>,
}

/// The first of these that holds.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Condition {
    /// Terrace looks after nothing of it: it is only in a pull request so far, or is destroyed or ignored. A
    /// repository's list of layers has none of these.
    Absent,
    /// An apply is queued or running.
    Applying,
    /// A pull request has begun to apply, and is not merged.
    Locked,
    /// What is live differs from the tracked branch.
    Pending,
    /// A drift plan found changes, or failed.
    Drifting,
    /// The tracked branch is applied.
    Applied,
    /// The tracked branch is as Terrace found it, or had nothing to apply.
    Unchanged,
}

#[derive(Serialize, JsonSchema)]
pub struct Freeze {
    pub by: String,
    pub reason: String,
}

#[derive(Serialize, JsonSchema)]
pub struct LastApply {
    pub run: String,
    pub commit: String,
    pub at: DateTime<Utc>,
}

#[derive(Serialize, JsonSchema)]
pub struct OpenChange {
    pub change: Change,
    /// As in the summary comment.
    pub status: String,
}

/// What a repository's open changes have to do with each layer, by the key of the layer's state.
pub(super) struct OpenChanges {
    rows: HashMap<String, Vec<OpenChange>>,
    lock_holders: HashMap<String, Change>,
}

impl OpenChanges {
    pub async fn load(scope: &Scope) -> sqlx::Result<Self> {
        let mut changes: HashMap<String, Vec<OpenChange>> = HashMap::new();
        for row in store::overview::open_rows(&scope.server.db, scope.repo.id).await? {
            if !["no changes", "superseded"].contains(&row.status.as_str()) {
                let open = OpenChange { change: scope.change(&row.change), status: row.status };
                changes.entry(row.state_key).or_default().push(open);
            }
        }
        let locks = store::overview::locked_layers(&scope.server.db, &[scope.repo.id]).await?;
        let lock_holders = locks.into_iter().map(|lock| (lock.state, scope.change(&lock.holder))).collect();
        Ok(Self { rows: changes, lock_holders })
    }

    fn take(&mut self, state: &StateKey) -> Vec<OpenChange> {
        self.rows.remove(state.as_str()).unwrap_or_default()
    }
}

impl Overview {
    pub async fn of(scope: &Scope) -> sqlx::Result<Self> {
        let (db, repo) = (&scope.server.db, scope.repo.id);
        let repo_state = store::overview::repo_state(db, repo).await?;
        let mut open = OpenChanges::load(scope).await?;
        let records = store::layers::load(db, repo).await?.into_iter().filter(|(_, record)| record.exists());
        let layers = records.map(|(state, record)| Layer::new(&state, &record, &repo_state.freezes, &mut open));
        let url = scope.api_url();
        Ok(Self {
            name: scope.repo.full_name.clone(),
            layers: layers.collect(),
            fault: repo_state.broken.map(|broken| fault(broken.stop)),
            runs_url: format!("{url}/runs"),
            applies_url: format!("{url}/applies"),
            audit_url: format!("{url}/audit"),
        })
    }
}

impl Layer {
    pub(super) fn new(
        state: &StateKey,
        record: &LayerRecord,
        freezes: &[policy::Freeze],
        open: &mut OpenChanges,
    ) -> Self {
        let changes = open.take(state);
        let is_drift =
            |open: &OpenChange| open.change.kind == ChangeKey::Drift(0).kind() && open.change.number.is_some();
        let condition = match record {
            record if !record.exists() => Condition::Absent,
            record if record.busy().is_some() => Condition::Applying,
            record if record.lock().is_some() => Condition::Locked,
            record if record.differs() => Condition::Pending,
            _ if changes.iter().any(is_drift) => Condition::Drifting,
            record if record.last_apply().is_some() => Condition::Applied,
            _ => Condition::Unchanged,
        };
        let freeze = freezes.iter().find(|it| it.covers_state(state, |selector| record.is_selected_by(selector)));
        Self {
            frozen: freeze.map(|freeze| Freeze { by: freeze.by.clone(), reason: freeze.reason.clone() }),
            name: record.name().to_string(),
            state: state.to_string(),
            environment: record.environment().map(str::to_owned),
            branch: record.branch().to_owned(),
            after: record.after().iter().map(ToString::to_string).collect(),
            condition,
            locked_by: open.lock_holders.remove(state.as_str()),
            last_apply: record.last_apply().map(|last| LastApply {
                run: last.run.to_string(),
                commit: last.spec.source.commit().to_string(),
                at: last.at,
            }),
            changes,
        }
    }

    /// A layer that only pull requests have had, and that was never applied.
    pub(super) fn without_record(state: &StateKey, name: String, branch: &str, open: &mut OpenChanges) -> Self {
        Self {
            name,
            state: state.to_string(),
            environment: None,
            branch: branch.to_owned(),
            after: Vec::new(),
            condition: Condition::Absent,
            locked_by: None,
            frozen: None,
            last_apply: None,
            changes: open.take(state),
        }
    }
}

fn fault(stop: Stop) -> String {
    match stop {
        Stop::BrokenRules { line: Some(line), message } => format!(".terrace.yml, line {line}: {message}"),
        Stop::BrokenRules { message, .. } | Stop::Discovery(message) | Stop::Unreadable(message) => message,
        _ => "The default branch's layers cannot be worked out.".to_owned(),
    }
}
