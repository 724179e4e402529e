//! Check runs and commit statuses.

use serde_json::{Value, json};

use super::{Answer, Refusal, Scope, created, invalid, not_found, ok, page, refusal, required, unknown_route};
use crate::kit::github::{
    APP_ID, APP_LOGIN, APP_SLUG,
    model::{CheckRun, Repository, WorkflowRun, next_id},
};

const CONCLUSIONS: [&str; 7] =
    ["success", "failure", "neutral", "skipped", "cancelled", "timed_out", "action_required"];

impl Scope<'_> {
    pub(super) fn checks_route(&mut self, path: &[&str]) -> Answer {
        match (self.request.method.as_str(), path) {
            ("POST", ["check-runs"]) => {
                self.token.require("checks=write")?;
                let mut run = CheckRun {
                    id: next_id(),
                    app: APP_SLUG.to_owned(),
                    name: required(&self.body, "name")?.to_owned(),
                    commit: self.commit(required(&self.body, "head_sha")?)?,
                    status: "queued".to_owned(),
                    ..CheckRun::default()
                };
                amend(&mut run, &self.body)?;
                created(self.repository.store_check(run, APP_LOGIN))
            }
            ("PATCH", ["check-runs", id]) => {
                self.token.require("checks=write")?;
                let mut run = self.check(id)?.clone();
                if run.app != APP_SLUG {
                    return Err(refusal(403, "Invalid app_id").into());
                }
                amend(&mut run, &self.body)?;
                ok(self.repository.store_check(run, APP_LOGIN))
            }
            ("GET", ["check-runs", id]) => ok(self.repository.check_json(self.check(id)?)),
            ("GET", ["check-runs", id, "annotations"]) => self.list(self.check(id)?.annotations.clone()),
            ("GET", ["commits", commit, "check-runs"]) => self.list_checks(&self.commit(commit)?),
            ("GET", ["commits", commit, "check-suites"]) => self.list_suites(&self.commit(commit)?),
            ("GET", ["actions", "runs"]) => self.list_workflow_runs(),
            ("GET", ["commits", commit, "status"]) => self.combined_status(&self.commit(commit)?),
            _ => Err(unknown_route()),
        }
    }

    fn check(&self, id: &str) -> Result<&CheckRun, Refusal> {
        self.token.require("checks=read")?;
        self.repository.checks.iter().find(|run| run.id.to_string() == id).ok_or_else(not_found)
    }

    fn list_checks(&self, commit: &str) -> Answer {
        self.token.require("checks=read")?;
        let parameter = |name| self.request.parameter(name);
        // `latest` holds within a suite, and each of a workflow's runs is a suite of its own.
        let latest = self.repository.latest_checks(commit);
        let runs = self.repository.checks.iter().rev().filter(|run| {
            run.commit == commit
                && (parameter("filter").as_deref() == Some("all")
                    || run.workflow.is_some()
                    || latest[run.name.as_str()].id == run.id)
                && parameter("check_name").is_none_or(|name| name == run.name)
                && parameter("app_id").is_none_or(|id| id == APP_ID.to_string() && run.app == APP_SLUG)
        });
        page(self.request, Some("check_runs"), runs.map(|run| self.repository.check_json(run)).collect())
    }

    fn list_workflow_runs(&self) -> Answer {
        self.token.require("actions=read")?;
        let jobs = self
            .repository
            .checks
            .iter()
            .filter(|run| self.request.parameter("head_sha").as_ref() == Some(&run.commit));
        let with_a_job = jobs.filter_map(|job| {
            let (name, conclusion) = (format!("Workflow {}", job.workflow?), job.conclusion.clone());
            Some(WorkflowRun { id: job.id, name, commit: job.commit.clone(), conclusion })
        });
        let runs = with_a_job.chain(self.jobless_runs(&self.request.parameter("head_sha").unwrap_or_default()));
        page(self.request, Some("workflow_runs"), runs.map(|run| run.json()).collect())
    }

    fn jobless_runs(&self, commit: &str) -> Vec<WorkflowRun> {
        self.repository.workflow_runs.iter().filter(|run| run.commit == commit).cloned().collect()
    }

    /// Only the suites of workflow runs without a job.
    fn list_suites(&self, commit: &str) -> Answer {
        self.token.require("checks=read")?;
        let suite = |run: &WorkflowRun| json!({"id": run.id, "app": {"slug": "github-actions"}});
        page(self.request, Some("check_suites"), self.jobless_runs(commit).iter().map(suite).collect())
    }

    fn combined_status(&self, commit: &str) -> Answer {
        self.token.require("statuses=read")?;
        let statuses = self.repository.statuses.get(commit).cloned().unwrap_or_default();
        let any = |state: &str| statuses.values().any(|found| found == state);
        // A commit with no status at all is pending too.
        let state = match (any("failure") || any("error"), any("pending") || statuses.is_empty()) {
            (true, _) => "failure",
            (_, true) => "pending",
            _ => "success",
        };
        let listed = statuses.iter().map(|(context, state)| json!({"context": context, "state": state})).collect();
        let mut reply = page(self.request, Some("statuses"), listed)?;
        let mut body = reply.json();
        body["state"] = state.into();
        reply.body = body.to_string().into();
        Ok(reply)
    }
}

impl Repository {
    pub fn store_check(&mut self, run: CheckRun, sender: &str) -> Value {
        let json = self.check_json(&run);
        let place = self.checks.iter().position(|stored| stored.id == run.id);
        if place.is_none() {
            self.emit("check_run", sender, json!({"action": "created", "check_run": json}));
        }
        if run.conclusion.is_some() && place.is_none_or(|place| self.checks[place].conclusion.is_none()) {
            self.emit("check_run", sender, json!({"action": "completed", "check_run": json}));
        }
        match place {
            Some(place) => self.checks[place] = run,
            None => self.checks.push(run),
        }
        json
    }
}

fn amend(run: &mut CheckRun, body: &Value) -> Result<(), Refusal> {
    match (body["conclusion"].as_str(), body["status"].as_str()) {
        (Some(conclusion), _) if CONCLUSIONS.contains(&conclusion) => {
            (run.status, run.conclusion) = ("completed".to_owned(), Some(conclusion.to_owned()));
        }
        // A run that has ended cannot be opened again, although the call succeeds.
        (None, Some("queued" | "in_progress")) if run.conclusion.is_some() => {}
        (None, Some(status @ ("queued" | "in_progress"))) => run.status = status.to_owned(),
        (None, None) if body.get("conclusion").is_none() => {}
        _ => return Err(invalid("status and conclusion do not go together")),
    }
    for (field, value) in [("external_id", &mut run.external_id), ("details_url", &mut run.details_url)] {
        if let Some(given) = body.get(field) {
            *value = given.as_str().ok_or_else(|| invalid(&format!("{field} is not a string")))?.to_owned();
        }
    }
    if body["actions"].as_array().is_some_and(|actions| actions.len() > 3) {
        return Err(invalid("A check run has three actions at most"));
    }
    let Some(output) = body.get("output") else { return Ok(()) };
    run.title = required(output, "title")?.to_owned();
    run.summary = required(output, "summary")?.to_owned();
    run.text = output["text"].as_str().unwrap_or_default().to_owned();
    if run.summary.len().max(run.text.len()) > 65_535 {
        return Err(invalid("summary and text hold 65535 bytes at most"));
    }
    let annotations = output["annotations"].as_array().cloned().unwrap_or_default();
    if annotations.len() > 50 {
        return Err(invalid("One request holds 50 annotations at most"));
    }
    annotations.iter().try_for_each(check_annotation)?;
    run.annotations.extend(annotations);
    Ok(())
}

fn check_annotation(annotation: &Value) -> Result<(), Refusal> {
    required(annotation, "path")?;
    let lines = annotation["start_line"].as_u64().zip(annotation["end_line"].as_u64());
    let sound = lines.is_some_and(|(start, end)| 0 < start && start <= end)
        && ["notice", "warning", "failure"].contains(&required(annotation, "annotation_level")?)
        && required(annotation, "message")?.len() <= 64 * 1024
        && annotation["title"].as_str().is_none_or(|title| title.chars().count() <= 255);
    if sound { Ok(()) } else { Err(invalid(&format!("This annotation is not valid: {annotation}"))) }
}
