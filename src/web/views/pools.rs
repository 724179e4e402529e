//! The pools that serve the viewer's repositories, with their runners and their queues.

use chrono::{DateTime, TimeDelta, Utc};
use schemars::JsonSchema;
use serde::Serialize;

use super::{Change, Scope};
use crate::{github::Access, store, web::Viewer};

#[derive(Serialize, JsonSchema)]
pub struct Pool {
    pub name: String,
    /// Whether Terrace starts a Kubernetes Job for each run. Otherwise people start the runners.
    pub kubernetes: bool,
    /// How many runners are connected.
    pub connected: usize,
    /// The host and the version of each. Empty if you can read the pool's repositories only because they are public.
    pub runners: Vec<String>,
    /// This and `queued` count the runs of all repositories.
    pub running: i64,
    pub queued: i64,
    pub oldest_queued_at: Option<DateTime<Utc>>,
    /// Those in repositories that you can read: first the running ones, and then the queue from its front.
    pub runs: Vec<PoolRun>,
}

#[derive(Serialize, JsonSchema)]
pub struct PoolRun {
    pub id: String,
    pub repository: String,
    pub layer: String,
    /// `plan`, `apply` or `force_unlock`.
    pub kind: String,
    /// `queued` or `running`.
    pub status: String,
    pub change: Change,
    pub since: DateTime<Utc>,
}

impl Pool {
    pub async fn serving(viewer: &Viewer, scopes: &[Scope]) -> sqlx::Result<Vec<Self>> {
        let (db, pools) = (&viewer.server.db, &viewer.server.platform.pools);
        let serves = |name: &str, scope: &Scope| pools.serving(&scope.repo).any(|pool| pool.name == name);
        let seen: Vec<_> = pools.iter().filter(|pool| scopes.iter().any(|scope| serves(&pool.name, scope))).collect();
        if seen.is_empty() {
            return Ok(Vec::new());
        }
        let loads = store::pools::load(db, &Vec::from_iter(seen.iter().map(|pool| pool.name.as_str()))).await?;
        let runs = store::overview::pooled_runs(db, &Vec::from_iter(scopes.iter().map(|scope| scope.repo.id))).await?;
        let views = seen.into_iter().zip(loads).map(|(pool, load)| {
            let is_member = scopes.iter().any(|scope| scope.access != Access::Public && serves(&pool.name, scope));
            let runs = runs.iter().filter(|run| run.pool == pool.name).filter_map(|run| {
                let scope = scopes.iter().find(|scope| scope.repo.id == run.repo)?;
                Some(PoolRun {
                    id: run.id.to_string(),
                    repository: scope.repo.full_name.clone(),
                    layer: run.layer.clone(),
                    kind: run.kind.clone(),
                    status: run.state.clone(),
                    change: scope.change(&run.change),
                    since: run.since,
                })
            });
            let longest_wait = TimeDelta::seconds(load.oldest_queued_seconds as i64);
            Self {
                name: load.pool,
                kubernetes: pool.kubernetes().is_some(),
                connected: load.runners.len(),
                runners: if is_member { load.runners } else { Vec::new() },
                running: load.running,
                queued: load.queued,
                oldest_queued_at: (load.queued > 0).then(|| Utc::now() - longest_wait),
                runs: runs.collect(),
            }
        });
        Ok(views.collect())
    }

    /// Whether its runs wait until someone starts a runner.
    pub fn lacks_runners(&self) -> bool {
        !self.kubernetes && self.connected == 0
    }
}
