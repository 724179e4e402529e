//! Issues, labels, comments and reactions.

use serde_json::{Value, json};

use super::{Answer, Refusal, Scope, created, invalid, not_found, ok, required, strings, unknown_route};
use crate::kit::{
    github::{
        APP_LOGIN,
        model::{Issue, Time, next_id},
    },
    http::Reply,
};

const READ: &str = "issues=read; pull_requests=read";
const REACTIONS: [&str; 8] = ["+1", "-1", "laugh", "confused", "heart", "hooray", "rocket", "eyes"];

fn body_of(request: &Value) -> Result<&str, Refusal> {
    let body = required(request, "body")?;
    if body.chars().count() > 65_536 {
        Err(invalid("Body is too long (maximum is 65536 characters)"))
    } else {
        Ok(body)
    }
}

fn title_of(request: &Value) -> Result<&str, Refusal> {
    let title = required(request, "title")?;
    if title.chars().count() > 256 { Err(invalid("Title is too long (maximum is 256 characters)")) } else { Ok(title) }
}

impl Scope<'_> {
    pub(super) fn issues_route(&mut self, path: &[&str]) -> Answer {
        match (self.request.method.as_str(), path) {
            (method, ["comments", id, path @ ..]) => {
                let place = id.parse().ok().and_then(|id| self.repository.find_comment(id)).ok_or_else(not_found)?;
                self.comment_route(method, place, path)
            }
            ("GET", []) => self.list_issues(),
            ("POST", []) => {
                self.token.require("issues=write")?;
                let number = self.repository.open(APP_LOGIN, title_of(&self.body)?, body_of(&self.body)?, None);
                self.repository.issue_mut(number).labels.extend(strings(&self.body["labels"]).map(String::from));
                created(self.repository.issue_json(self.repository.issue(number)))
            }
            (method, [number, path @ ..]) => self.issue_route(method, self.number(number)?, path),
            _ => Err(unknown_route()),
        }
    }

    fn may(&self, method: &str, number: usize) -> Result<(), Refusal> {
        self.token.require(match (method, &self.repository.issue(number).pull) {
            ("GET", _) => READ,
            (_, Some(_)) => "pull_requests=write",
            (_, None) => "issues=write",
        })
    }

    fn since(&self) -> Time {
        self.request.parameter("since").map_or(Time::MIN_UTC, |since| since.parse().unwrap())
    }

    fn list_issues(&self) -> Answer {
        self.token.require(READ)?;
        let parameter = |name| self.request.parameter(name);
        let wanted = |issue: &&Issue| {
            let state = if issue.closed_at.is_some() { "closed" } else { "open" };
            ["all", state].contains(&parameter("state").as_deref().unwrap_or("open"))
                && parameter("creator").is_none_or(|creator| creator == issue.author)
                && parameter("labels").is_none_or(|labels| labels.split(',').all(|label| issue.labels.contains(label)))
                && issue.updated_at() >= self.since()
        };
        let issues = self.repository.issues.iter().rev().filter(wanted);
        self.list(issues.map(|issue| self.repository.issue_json(issue)).collect())
    }

    fn issue_route(&mut self, method: &str, number: usize, path: &[&str]) -> Answer {
        self.may(method, number)?;
        let issue = self.repository.issue(number);
        match (method, path) {
            ("GET", []) => ok(self.repository.issue_json(issue)),
            ("PATCH", []) => self.edit_issue(number),
            ("GET", ["timeline"]) => self.list(issue.pull.iter().flat_map(|pull| pull.timeline.clone()).collect()),
            ("GET", ["comments"]) => {
                let comments = issue.comments.iter().filter(|comment| comment.body.updated_at() >= self.since());
                self.list(comments.map(|comment| self.repository.comment_json(issue, comment)).collect())
            }
            ("POST", ["comments"]) => created(self.repository.comment(number, APP_LOGIN, body_of(&self.body)?)),
            ("POST", ["labels"]) => {
                self.repository.issue_mut(number).labels.extend(strings(&self.body["labels"]).map(String::from));
                ok(self.repository.issue_json(self.repository.issue(number))["labels"].take())
            }
            _ => Err(unknown_route()),
        }
    }

    fn edit_issue(&mut self, number: usize) -> Answer {
        let (body, repository) = (&self.body, &mut *self.repository);
        if !body["title"].is_null() {
            repository.issue_mut(number).title = title_of(body)?.to_owned();
        }
        if !body["body"].is_null() {
            repository.issue_mut(number).body.edit(body_of(body)?);
            repository.announce(number, APP_LOGIN, "edited", json!({"changes": {"body": {}}}));
        }
        if body["labels"].is_array() {
            repository.issue_mut(number).labels = strings(&body["labels"]).map(String::from).collect();
        }
        match body["state"].as_str() {
            Some("closed") => repository.close(number, APP_LOGIN),
            Some("open") => repository.reopen(number, APP_LOGIN),
            Some(_) => return Err(invalid("state is neither open nor closed")),
            None => {}
        }
        ok(repository.issue_json(repository.issue(number)))
    }

    fn comment_route(&mut self, method: &str, place: (usize, usize), path: &[&str]) -> Answer {
        let (number, index) = place;
        self.may(method, number)?;
        match (method, path) {
            ("GET", []) => {
                let issue = self.repository.issue(number);
                ok(self.repository.comment_json(issue, &issue.comments[index]))
            }
            ("PATCH", []) => ok(self.repository.edit_comment(place, APP_LOGIN, body_of(&self.body)?)),
            ("DELETE", []) => {
                self.repository.delete_comment(place, APP_LOGIN);
                Ok(Reply::new(204, ""))
            }
            ("POST", ["reactions"]) => {
                let content = required(&self.body, "content")?;
                if !REACTIONS.contains(&content) {
                    return Err(invalid("content is not a reaction"));
                }
                let new = self.repository.issue_mut(number).comments[index].reactions.insert(content.to_owned());
                Ok(Reply::of_json(if new { 201 } else { 200 }, &json!({"id": next_id(), "content": content})))
            }
            _ => Err(unknown_route()),
        }
    }
}
