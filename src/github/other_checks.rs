//! Finds the workflows, and the checks and statuses of other apps, that have not passed on a commit. This is for
//! `require: [checks_passed]`.

use std::collections::BTreeSet;

use serde::Deserialize;
use serde_json::Value;

use super::{Error, RepoClient, Result, found};
use crate::common::ids::Oid;

#[derive(Deserialize)]
struct CheckRun {
    id: i64,
    name: String,
    conclusion: Option<String>,
    #[serde(default)]
    app: Value,
    #[serde(default)]
    check_suite: Value,
}

#[derive(Deserialize)]
struct Status {
    context: String,
    state: String,
}

/// A run that is queued, or that waits for a maintainer to allow it, has no check run yet.
#[derive(Deserialize)]
struct WorkflowRun {
    id: i64,
    name: Option<String>,
    workflow_id: i64,
    check_suite_id: Option<i64>,
    /// None until the run has completed, and `action_required` while it waits to be allowed.
    conclusion: Option<String>,
}

#[derive(Deserialize)]
struct CheckSuite {
    #[serde(default)]
    app: Value,
}

fn is_passing(conclusion: Option<&str>) -> bool {
    matches!(conclusion, Some("success" | "neutral" | "skipped"))
}

impl CheckRun {
    fn workflow_run<'a>(&self, workflow_runs: &'a [WorkflowRun]) -> Option<&'a WorkflowRun> {
        let suite = self.check_suite["id"].as_i64()?;
        workflow_runs.iter().find(|run| run.check_suite_id == Some(suite))
    }

    /// Whether this is a re-run of the earlier GitHub Actions job. Other workflows may have a job of the same name.
    fn repeats(&self, earlier: &Self, workflow_runs: &[WorkflowRun]) -> bool {
        let workflow = |job: &Self| job.workflow_run(workflow_runs).map(|run| run.workflow_id);
        self.id > earlier.id
            && self.name == earlier.name
            && workflow(self).is_some_and(|it| workflow(earlier) == Some(it))
    }
}

impl WorkflowRun {
    /// Whether the run has yet to finish, or has not passed and its workflow has not run again since.
    fn is_outstanding(&self, all: &[Self]) -> bool {
        let is_replaced = || all.iter().any(|newer| newer.workflow_id == self.workflow_id && newer.id > self.id);
        self.conclusion.is_none() || !(is_passing(self.conclusion.as_deref()) || is_replaced())
    }
}

impl RepoClient {
    /// The names of the check runs, statuses and workflows that have failed or not finished, apart from Terrace's
    /// checks. `own` is the App's id.
    pub async fn unpassed_checks(&self, commit: &Oid, own: i64) -> Result<Vec<String>> {
        let (runs, statuses) = (format!("commits/{commit}/check-runs"), format!("commits/{commit}/status"));
        let (runs, statuses, workflow_runs) = tokio::try_join!(
            self.get_all_in::<CheckRun>(&runs, "check_runs"),
            self.get_all_in::<Status>(&statuses, "statuses"),
            self.workflow_runs(commit)
        )?;
        let is_own = |run: &CheckRun| run.app["id"] == own && run.name.starts_with("terrace/");
        let mut unpassed: Vec<_> =
            runs.iter().filter(|run| !is_own(run) && !is_passing(run.conclusion.as_deref())).collect();
        // GitHub goes on listing a failed job after its workflow has run again.
        unpassed.retain(|old| !runs.iter().any(|new| new.repeats(old, &workflow_runs)));

        let named_by_a_job: BTreeSet<_> =
            unpassed.iter().filter_map(|job| job.workflow_run(&workflow_runs)).map(|run| run.id).collect();
        let workflows = workflow_runs
            .iter()
            .filter(|run| run.is_outstanding(&workflow_runs) && !named_by_a_job.contains(&run.id))
            .map(|run| run.name.clone().unwrap_or_else(|| format!("workflow run {}", run.id)));
        let statuses = statuses.into_iter().filter(|status| status.state != "success").map(|status| status.context);
        let names: BTreeSet<_> = unpassed.iter().map(|run| run.name.clone()).chain(statuses).chain(workflows).collect();
        Ok(names.into_iter().collect())
    }

    async fn workflow_runs(&self, commit: &Oid) -> Result<Vec<WorkflowRun>> {
        if let Some(runs) = found(self.get_all_in(&format!("actions/runs?head_sha={commit}"), "workflow_runs").await)? {
            return Ok(runs);
        }
        // An Enterprise Server without Actions answers 404. So may any GitHub for a moment, and only the absence of a
        // workflow's check suite tells the two apart.
        let suites: Vec<CheckSuite> =
            self.get_all_in(&format!("commits/{commit}/check-suites"), "check_suites").await?;
        match suites.iter().any(|suite| suite.app["slug"] == "github-actions") {
            true => Err(Error::lagging("it does not list the commit's workflow runs")),
            false => Ok(Vec::new()),
        }
    }
}
