//! Environments, deployments and their statuses.

use serde_json::{Value, json};

use super::{Answer, Scope, created, invalid, not_found, ok, page, refusal, required, unknown_route};
use crate::kit::github::{
    model::{DeployingBranches, Deployment, Environment, id_of, next_id},
    render,
};

const STATES: [&str; 7] = ["queued", "pending", "in_progress", "success", "failure", "error", "inactive"];

impl Scope<'_> {
    pub(super) fn deployments_route(&mut self, path: &[&str]) -> Answer {
        let method = self.request.method.as_str();
        self.token.require(match (method, path[0]) {
            (_, "environments") => "actions=read",
            ("GET", _) => "deployments=read",
            _ => "deployments=write",
        })?;
        match (method, path) {
            ("GET", ["environments"]) => {
                page(self.request, Some("environments"), self.repository.environments.iter().map(environment).collect())
            }
            ("GET", ["environments", name]) => {
                ok(environment(self.repository.environments.get_key_value(*name).ok_or_else(not_found)?))
            }
            ("GET", ["environments", name, "deployment-branch-policies"]) => {
                let branches = &self.repository.environments.get(*name).ok_or_else(not_found)?.branches;
                let DeployingBranches::Matching(patterns) = branches else { return Err(not_found()) };
                let policies = patterns.iter().map(|pattern| json!({"name": pattern, "type": "branch"}));
                page(self.request, Some("branch_policies"), policies.collect())
            }
            ("GET", ["deployments"]) => {
                let filters = ["sha", "ref", "task", "environment"].map(|name| (name, self.request.parameter(name)));
                let fits =
                    |found: &Value| filters.iter().all(|(name, value)| value.iter().all(|it| found[name] == *it));
                self.list(self.repository.deployments.iter().rev().map(Deployment::json).filter(fits).collect())
            }
            ("POST", ["deployments"]) => self.deploy(),
            (_, ["deployments", id, "statuses"]) => {
                let mut deployments = self.repository.deployments.iter_mut();
                let deployment = deployments.find(|found| found.id.to_string() == *id).ok_or_else(not_found)?;
                if method == "GET" {
                    let states = deployment.states.iter().rev().map(|state| json!({"state": state})).collect();
                    return self.list(states);
                }
                let state = required(&self.body, "state")?;
                let description = self.body["description"].as_str().unwrap_or_default();
                if !STATES.contains(&state) || description.chars().count() > 140 {
                    return Err(invalid("state is not one, or description is over 140 characters"));
                }
                deployment.states.push(state.to_owned());
                created(json!({"id": next_id(), "state": state}))
            }
            _ => Err(unknown_route()),
        }
    }

    fn deploy(&mut self) -> Answer {
        // By default GitHub first merges the default branch in, and wants every status to have passed.
        if self.body["auto_merge"] != false || self.body["required_contexts"] != json!([]) {
            return Err(refusal(409, "Conflict: merging, or a commit status check, failed").into());
        }
        let deployment = Deployment {
            id: next_id(),
            environment: self.body["environment"].as_str().unwrap_or("production").to_owned(),
            commit: self.commit(required(&self.body, "ref")?)?,
            request: self.body.clone(),
            states: Vec::new(),
        };
        self.repository.environments.entry(deployment.environment.clone()).or_default();
        self.repository.deployments.push(deployment.clone());
        created(deployment.json())
    }
}

fn environment((name, environment): (&String, &Environment)) -> Value {
    let Environment { reviewers, branches, wait_minutes } = environment;
    let reviewer = |name: &String| match name.contains('/') {
        true => json!({"type": "Team", "reviewer": render::team(name)}),
        false => json!({"type": "User", "reviewer": render::user(name)}),
    };
    let mut rules = vec![json!({"id": 1, "type": "wait_timer", "wait_timer": wait_minutes})];
    if !reviewers.is_empty() {
        let reviewers: Value = reviewers.iter().map(reviewer).collect();
        rules
            .push(json!({"id": 2, "type": "required_reviewers", "prevent_self_review": false, "reviewers": reviewers}));
    }
    let is_protected = *branches == DeployingBranches::Protected;
    let policy = (*branches != DeployingBranches::All)
        .then(|| json!({"protected_branches": is_protected, "custom_branch_policies": !is_protected}));
    json!({"id": id_of(name), "name": name, "protection_rules": rules, "deployment_branch_policy": policy})
}
