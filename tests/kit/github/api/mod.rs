//! GitHub's routes. A call to one that is not here fails the test.

mod accounts;
mod browser;
mod checks;
mod deployments;
mod git;
mod graphql;
mod issues;
mod pulls;

pub use browser::Grant;
use serde_json::{Value, json};

use super::{
    Call, Hub, Shared,
    auth::{Caller, InstallationToken},
    model::{Repository, Role},
};
use crate::kit::{
    http::{Reply, Request},
    lock,
};

/// The error is a refusal, so that `?` ends a handler early.
type Answer = Result<Reply, Refusal>;
pub type Refusal = Box<Reply>;

pub fn refusal(status: u16, message: &str) -> Reply {
    Reply::of_json(status, &json!({"message": message, "documentation_url": "https://docs.github.com/rest"}))
}

fn not_found() -> Refusal {
    refusal(404, "Not Found").into()
}

fn invalid(message: &str) -> Refusal {
    refusal(422, message).into()
}

fn unknown_route() -> Refusal {
    refusal(404, "Not Found").with_header(UNKNOWN, "route").into()
}

const UNKNOWN: &str = "x-fake-does-not-know";

fn ok(body: Value) -> Answer {
    Ok(Reply::of_json(200, &body))
}

fn created(body: Value) -> Answer {
    Ok(Reply::of_json(201, &body))
}

/// A string that a request's body must hold.
fn required<'a>(body: &'a Value, field: &str) -> Result<&'a str, Refusal> {
    body[field].as_str().filter(|text| !text.is_empty()).ok_or_else(|| invalid(&format!("{field} is missing")))
}

fn strings(list: &Value) -> impl Iterator<Item = &str> {
    list.as_array().into_iter().flatten().filter_map(Value::as_str)
}

fn page_size(request: &Request) -> usize {
    request.parameter("per_page").and_then(|size| size.parse().ok()).unwrap_or(30).clamp(1, 100)
}

/// Links to the same request with another value for one parameter.
fn with_next(reply: Reply, request: &Request, name: &str, value: impl ToString) -> Reply {
    let mut parameters = crate::kit::http::form(request.query.as_bytes());
    parameters.insert(name.to_owned(), value.to_string());
    let query = url::form_urlencoded::Serializer::new(String::new()).extend_pairs(parameters).finish();
    let host = request.header("host").unwrap();
    reply.with_header("link", format!("<http://{host}{}?{query}>; rel=\"next\"", request.path))
}

/// One page of a list, which some routes wrap in an object under `key`.
fn page(request: &Request, key: Option<&str>, items: Vec<Value>) -> Answer {
    let size = page_size(request);
    let number = request.parameter("page").and_then(|number| number.parse().ok()).unwrap_or(1usize).max(1);
    let shown = items.chunks(size).nth(number - 1).unwrap_or_default();
    let reply = ok(key.map_or_else(|| json!(shown), |key| json!({"total_count": items.len(), key: shown})))?;
    Ok(if number * size < items.len() { with_next(reply, request, "page", number + 1) } else { reply })
}

pub(super) fn answer(shared: &Shared, request: &Request) -> Reply {
    let handle = || {
        let segments = request.segments();
        let path: Vec<_> = segments.iter().map(String::as_str).collect();
        match path[..] {
            [owner, name, "info" | "git-upload-pack", ..] => git::route(shared, request, owner, name, &path[2..]),
            _ => shared.act(|hub| hub.route(request, &path)),
        }
        .unwrap_or_else(|refusal| *refusal)
    };
    let fault = lock(&shared.hub).fault_for(request);
    let reply = fault.as_ref().map_or_else(handle, |fault| fault.spoil(request, handle));

    let mut hub = lock(&shared.hub);
    let line = format!("{} {}", request.method, request.path);
    if reply.header(UNKNOWN).is_some() {
        hub.complaints.push(format!("{line} is not a route that the fake GitHub knows"));
    } else if matches!(reply.status, 400 | 422) && fault.is_none() {
        hub.complaints.push(format!("{line} was refused: {}", reply.text()));
    }
    hub.calls.push(Call { line, status: reply.status, at: request.at });
    reply
        .with_header("x-ratelimit-limit", 15_000)
        .with_header("x-ratelimit-remaining", 15_000 - hub.calls.len() % 15_000)
        .with_header("x-ratelimit-reset", chrono::Utc::now().timestamp() + 3600)
        .with_header("x-ratelimit-resource", "core")
}

/// A call about one repository, by an installation that reaches it.
struct Scope<'a> {
    request: &'a Request,
    body: Value,
    token: &'a InstallationToken,
    repository: &'a mut Repository,
}

impl Scope<'_> {
    fn list(&self, items: Vec<Value>) -> Answer {
        page(self.request, None, items)
    }

    fn list_branches(&self) -> Answer {
        self.token.require("contents=read")?;
        let is_protected = |name: &String| self.repository.protected_branches.contains(name);
        let only_protected = self.request.parameter("protected").as_deref() == Some("true");
        let names = self.repository.branches.keys().filter(|name| !only_protected || is_protected(name));
        self.list(names.map(|name| json!({"name": name, "protected": is_protected(name)})).collect())
    }

    /// The number of an issue or a pull request that exists.
    fn number(&self, text: &str) -> Result<usize, Refusal> {
        text.parse().ok().filter(|number| (1..=self.repository.issues.len()).contains(number)).ok_or_else(not_found)
    }

    /// The commit that a branch's name or an id stands for.
    fn commit(&self, name: &str) -> Result<String, Refusal> {
        let found = self.repository.git.attempt(&["rev-parse", "--verify", &format!("{name}^{{commit}}")]);
        found.map_err(|_| invalid(&format!("No commit found for SHA: {name}")))
    }
}

impl Hub {
    fn route(&mut self, request: &Request, path: &[&str]) -> Answer {
        match path {
            ["api", ..] if request.header("user-agent").is_none() => Err(refusal(403, "User-Agent required").into()),
            ["api", "v3", "app-manifests", code, "conversions"] if request.method == "POST" => self.convert(code),
            ["api", "graphql"] if request.method == "POST" => self.graphql(request),
            ["api", "v3", path @ ..] => match (self.caller(request)?, path) {
                (Caller::Installation(token), ["repos", owner, name, path @ ..]) => {
                    self.repository_route(request, &token, &format!("{owner}/{name}"), path)
                }
                (caller, path) => self.account_route(request, &caller, path),
            },
            _ => self.browser_route(request, path),
        }
    }

    fn named(&self, full_name: &str) -> Result<&Repository, Refusal> {
        let answers_to = |found: &&Repository| {
            found.former_name.iter().chain([&found.full_name]).any(|name| name.eq_ignore_ascii_case(full_name))
        };
        self.repositories.iter().find(answers_to).ok_or_else(not_found)
    }

    fn reached(&self, token: &InstallationToken, full_name: &str) -> Result<&Repository, Refusal> {
        Some(self.named(full_name)?).filter(|repository| token.reaches(repository)).ok_or_else(not_found)
    }

    fn repository_route(&mut self, request: &Request, token: &InstallationToken, name: &str, path: &[&str]) -> Answer {
        let id = self.reached(token, name)?.id;
        match (request.method.as_str(), path) {
            ("GET", ["collaborators", login, "permission"]) => return self.permission(id, login),
            ("GET", ["collaborators", login]) if self.repository(id).role(login) == Role::None => {
                return Err(not_found());
            }
            ("GET", ["collaborators", _]) => return Ok(Reply::new(204, "")),
            ("POST", ["pulls", _, "requested_reviewers"]) => self.check_teams(id, &request.json()["team_reviewers"])?,
            _ => {}
        }
        let mut scope = Scope { request, body: request.json(), token, repository: self.repository(id) };
        match path {
            [] if request.method == "GET" => ok(scope.repository.json()),
            ["branches"] if request.method == "GET" => scope.list_branches(),
            ["issues", path @ ..] => scope.issues_route(path),
            ["pulls", ..] | ["commits", _, "pulls"] => scope.pulls_route(path),
            ["check-runs" | "commits" | "actions", ..] => scope.checks_route(path),
            ["deployments" | "environments", ..] => scope.deployments_route(path),
            _ => Err(unknown_route()),
        }
    }
}
