//! GitHub's JSON, as far as an App has use for it.

use serde_json::{Value, json};

use super::{
    APP_ID, APP_SLUG,
    model::{CheckRun, Comment, Deployment, Issue, Repository, Review, Verdict, WorkflowRun, id_of},
};

pub fn user(login: &str) -> Value {
    let is_bot = login.ends_with("[bot]") || login == "Copilot";
    json!({"login": login, "id": id_of(login), "type": if is_bot { "Bot" } else { "User" }})
}

pub fn organization(login: &str) -> Value {
    json!({"login": login, "id": id_of(login), "type": "Organization"})
}

/// From `org/slug`.
pub fn team(name: &str) -> Value {
    let slug = name.split_once('/').unwrap().1;
    json!({"id": id_of(name), "slug": slug, "name": slug})
}

/// Adds the fields of one object to another.
pub fn merged(mut object: Value, more: Value) -> Value {
    object.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    object
}

fn made_by_app(author: &str) -> Value {
    if author == super::APP_LOGIN { json!({"id": APP_ID, "slug": APP_SLUG}) } else { Value::Null }
}

impl Review {
    pub fn json(&self) -> Value {
        let state = match self.verdict {
            Verdict::Approved => "APPROVED",
            Verdict::ChangesRequested => "CHANGES_REQUESTED",
            Verdict::Commented => "COMMENTED",
            Verdict::Dismissed => "DISMISSED",
        };
        json!({
            "id": self.id, "user": user(&self.author), "state": state, "body": "", "commit_id": self.commit,
            "submitted_at": self.at,
        })
    }
}

impl WorkflowRun {
    pub fn json(&self) -> Value {
        json!({
            "id": self.id, "name": self.name, "workflow_id": id_of(&self.name), "check_suite_id": self.id,
            "head_sha": self.commit, "conclusion": self.conclusion,
            "status": if self.conclusion.is_some() { "completed" } else { "queued" },
        })
    }
}

impl Deployment {
    pub fn json(&self) -> Value {
        merged(self.request.clone(), json!({"id": self.id, "sha": self.commit, "environment": self.environment}))
    }
}

impl Repository {
    pub fn html_url(&self) -> String {
        format!("{}/{}", self.site, self.full_name)
    }

    /// As `installation` events list it.
    pub fn brief_json(&self) -> Value {
        json!({"id": self.id, "name": self.name(), "full_name": self.full_name, "private": self.private})
    }

    pub fn json(&self) -> Value {
        let more = json!({
            "owner": organization(self.owner()), "default_branch": self.default_branch, "fork": false, "archived": false,
            "html_url": self.html_url(), "clone_url": format!("{}.git", self.html_url()), "has_issues": self.has_issues,
            "pushed_at": self.pushed_at,
        });
        merged(self.brief_json(), more)
    }

    fn conversation_url(&self, issue: &Issue) -> String {
        format!("{}/{}/{}", self.html_url(), if issue.pull.is_some() { "pull" } else { "issues" }, issue.number)
    }

    fn conversation_json(&self, issue: &Issue) -> Value {
        json!({
            "id": self.id + issue.number as i64, "number": issue.number, "title": issue.title,
            "body": Some(issue.body.current()).filter(|body| !body.is_empty()),
            "user": user(&issue.author), "html_url": self.conversation_url(issue),
            "labels": issue.labels.iter().map(|name| json!({"name": name})).collect::<Value>(),
            "state": if issue.closed_at.is_some() { "closed" } else { "open" },
            "created_at": issue.body.created_at(), "updated_at": issue.updated_at(), "closed_at": issue.closed_at,
        })
    }

    pub fn issue_json(&self, issue: &Issue) -> Value {
        let mut json = self.conversation_json(issue);
        json["performed_via_github_app"] = made_by_app(&issue.author);
        if let Some(pull) = &issue.pull {
            let merged_at = pull.merge.as_ref().map(|merge| merge.at);
            json["pull_request"] = json!({"html_url": self.conversation_url(issue), "merged_at": merged_at});
        }
        json
    }

    /// As lists and review events hold it: without `merged` and `merged_by`.
    pub fn brief_pull_json(&self, number: usize) -> Value {
        let (issue, pull) = (self.issue(number), self.pull(number));
        let fork = format!("{}/{}", issue.author, self.name());
        let fork = json!({"id": id_of(&fork), "name": self.name(), "full_name": fork, "owner": user(&issue.author)});
        let (teams, people): (Vec<_>, Vec<_>) = pull.requested.iter().partition(|name| name.contains('/'));
        let more = json!({
            "draft": pull.draft, "auto_merge": pull.auto_merge.as_ref().map(|by| json!({"enabled_by": user(by)})),
            "head": {"ref": pull.branch, "sha": pull.head, "repo": if pull.from_fork { fork } else { self.json() }},
            "base": {"ref": pull.base, "sha": pull.base_commit, "repo": self.json()},
            "stack": pull.stack_base.as_ref().map(|base| json!({"base": {"ref": base}})),
            "assignees": pull.assignees.iter().map(|login| user(login)).collect::<Value>(),
            "merged_at": pull.merge.as_ref().map(|merge| merge.at),
            "merge_commit_sha": pull.merge.as_ref().map(|merge| &merge.commits[0]),
            "requested_reviewers": people.into_iter().map(|login| user(login)).collect::<Value>(),
            "requested_teams": teams.into_iter().map(|name| team(name)).collect::<Value>(),
        });
        merged(self.conversation_json(issue), more)
    }

    /// `mergeable` is null, as it is while GitHub is still working it out.
    pub fn pull_json(&self, number: usize) -> Value {
        let merge = self.pull(number).merge.as_ref();
        let more = json!({
            "merged": merge.is_some(), "merged_by": merge.map(|merge| user(&merge.by)),
            "mergeable": null, "mergeable_state": "unknown",
        });
        merged(self.brief_pull_json(number), more)
    }

    pub fn comment_json(&self, issue: &Issue, comment: &Comment) -> Value {
        json!({
            "id": comment.id, "user": user(&comment.author), "body": comment.body.current(),
            "created_at": comment.body.created_at(), "updated_at": comment.body.updated_at(),
            "html_url": format!("{}#issuecomment-{}", self.conversation_url(issue), comment.id),
            "performed_via_github_app": made_by_app(&comment.author),
        })
    }

    /// The open pull requests with this head, as checks list them: none from forks.
    pub fn pulls_at(&self, commit: &str) -> Value {
        let open = self.issues.iter().filter(|issue| issue.closed_at.is_none());
        open.filter(|issue| issue.pull.as_ref().is_some_and(|pull| pull.head == commit && !pull.from_fork))
            .map(|issue| json!({"number": issue.number}))
            .collect()
    }

    pub fn check_json(&self, run: &CheckRun) -> Value {
        json!({
            "id": run.id, "name": run.name, "head_sha": run.commit, "external_id": run.external_id,
            "status": run.status, "conclusion": run.conclusion, "details_url": run.details_url,
            "check_suite": {"id": run.id},
            "html_url": format!("{}/runs/{}", self.html_url(), run.id),
            "app": {"id": if run.app == APP_SLUG { APP_ID } else { id_of(&run.app) }, "slug": run.app},
            "output": {
                "title": run.title, "summary": run.summary, "text": run.text, "annotations_count": run.annotations.len(),
            },
            "pull_requests": self.pulls_at(&run.commit),
        })
    }
}

impl Issue {
    /// A comment counts as an update of its issue.
    pub fn updated_at(&self) -> super::model::Time {
        let comments = self.comments.iter().map(|comment| comment.body.updated_at());
        comments.fold(self.touched_at, Ord::max)
    }
}
