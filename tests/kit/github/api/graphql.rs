//! What only GraphQL tells about a pull request, and its way into the merge queue. The query is searched, not parsed.

use regex::Regex;
use serde_json::{Value, json};

use super::{Answer, ok, unknown_route};
use crate::kit::{
    github::{
        APP_LOGIN, Hub,
        auth::{Caller, InstallationToken},
        model::{PullRequest, Repository, id_of},
    },
    http::Request,
};

impl Hub {
    pub(super) fn graphql(&mut self, request: &Request) -> Answer {
        let Caller::Installation(token) = self.caller(request)? else { return Err(unknown_route()) };
        let body = request.json();
        let query = Query { text: body["query"].as_str().unwrap_or_default(), variables: &body["variables"] };
        if query.text.contains("enqueuePullRequest") {
            return self.enqueue(&token, &query);
        }
        let (owner, name) = (query.argument("repository", "owner"), query.argument("repository", "name"));
        let number = query.argument("pullRequest", "number").as_u64().ok_or_else(unknown_route)? as usize;
        let repository = self.reached(&token, &format!("{}/{}", owner.as_str().unwrap(), name.as_str().unwrap()))?;
        let (issue, pull) = (repository.issue(number), repository.pull(number));

        let keywords = Regex::new(r"(?i)\b(?:close[sd]?|fix(?:e[sd])?|resolve[sd]?):? #(\d+)").unwrap();
        let linked = keywords
            .captures_iter(issue.body.current())
            .filter_map(|found| repository.issues.get(found[1].parse::<usize>().ok()?.checked_sub(1)?))
            .filter(|linked| linked.pull.is_none() && pull.base == repository.default_branch)
            .map(|linked| json!({"number": linked.number}));
        let threads = pull.threads.iter().map(|resolved| json!({"isResolved": resolved, "isOutdated": false}));

        let mut answer = serde_json::Map::new();
        for (field, nodes) in [("closingIssuesReferences", linked.collect()), ("reviewThreads", threads.collect())] {
            if query.text.contains(field) {
                answer.insert(field.to_owned(), query.connection(field, nodes).ok_or_else(unknown_route)?);
            }
        }
        if query.text.contains("commits") {
            let commits = commits_with_co_authors(repository, pull);
            answer.insert("commits".to_owned(), query.connection("commits", commits).ok_or_else(unknown_route)?);
        }
        if query.text.contains("isMergeQueueEnabled") {
            let route = json!({
                "id": format!("{}#{number}", repository.full_name), "baseRefName": pull.base,
                "isMergeQueueEnabled": repository.queued_branches.contains(&pull.base),
                "isInMergeQueue": pull.is_in_queue,
            });
            answer.extend(route.as_object().unwrap().clone());
        }
        if answer.is_empty() {
            Err(unknown_route())
        } else {
            ok(json!({"data": {"repository": {"pullRequest": answer}}}))
        }
    }

    /// As everywhere in GraphQL, a refusal comes with the status 200.
    fn enqueue(&mut self, token: &InstallationToken, query: &Query) -> Answer {
        let refusal = |kind: &str, message: &str| ok(json!({"errors": [{"type": kind, "message": message}]}));
        if token.require("contents=write").is_err() {
            return refusal("FORBIDDEN", "Resource not accessible by integration");
        }
        let id = query.argument("enqueuePullRequest", "pullRequestId");
        let (full_name, number) = id.as_str().and_then(|id| id.split_once('#')).ok_or_else(unknown_route)?;
        let (repository, number) = (self.reached(token, full_name)?.id, number.parse().unwrap());
        let repository = self.repository(repository);
        let pull = repository.pull(number);
        if pull.is_in_queue || query.argument("enqueuePullRequest", "expectedHeadOid") != pull.head {
            return refusal("UNPROCESSABLE", "The pull request cannot be added to the queue");
        }
        repository.enqueue(number, APP_LOGIN);
        ok(json!({"data": {"enqueuePullRequest": {"mergeQueueEntry": {"id": id}}}}))
    }
}

/// Everyone's address is their login at `example.com`.
fn commits_with_co_authors(repository: &Repository, pull: &PullRequest) -> Vec<Value> {
    let co_author = Regex::new(r"(?im)^co-authored-by:.*<((\w+)@example\.com)>").unwrap();
    let messages = repository.git.run(&["log", "-z", "--format=%B", &format!("{}..{}", pull.base_commit, pull.head)]);
    let commit = |message: &str| {
        let found = co_author.captures_iter(message);
        let authors: Value = found.map(|it| json!({"email": &it[1], "user": {"databaseId": id_of(&it[2])}})).collect();
        json!({"commit": {"authors": {"nodes": authors}}})
    };
    messages.split_terminator('\0').map(commit).collect()
}

struct Query<'a> {
    text: &'a str,
    variables: &'a Value,
}

impl Query<'_> {
    /// The value of `name` in `field(.., name: value, ..)`, whether it is written out or a variable.
    fn argument(&self, field: &str, name: &str) -> Value {
        let pattern = Regex::new(&format!(r"\b{field}\s*\([^)]*?\b{name}\s*:\s*([^\s,)]+)")).unwrap();
        let Some(found) = pattern.captures(self.text) else { return Value::Null };
        match found[1].strip_prefix('$') {
            Some(variable) => self.variables[variable].clone(),
            None => serde_json::from_str(&found[1]).unwrap_or_default(),
        }
    }

    fn connection(&self, field: &str, nodes: Vec<Value>) -> Option<Value> {
        let size = self.argument(field, "first").as_u64().filter(|size| (1..=100).contains(size))? as usize;
        let start = self.argument(field, "after").as_str().map_or(0, |cursor| cursor.parse().unwrap());
        let end = nodes.len().min(start + size);
        Some(json!({
            "totalCount": nodes.len(), "nodes": nodes[start..end],
            "pageInfo": {"hasNextPage": end < nodes.len(), "endCursor": end.to_string()},
        }))
    }
}
