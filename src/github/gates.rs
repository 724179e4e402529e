//! Answering the policy's questions: who may do what, and whether a pull request meets its conditions.

use std::collections::BTreeSet;

use chrono::{DateTime, Utc};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{RepoClient, Result, segment};
use crate::{
    ids::{IssueNumber, Oid, Person},
    owners::Owner,
    policy::Environment,
};

const LINKED_ISSUES: &str = "query($owner: String!, $name: String!, $number: Int!) {
    repository(owner: $owner, name: $name) { pullRequest(number: $number) {
        closingIssuesReferences(first: 1) { nodes { number } } } } }";
const THREADS: &str = "query($owner: String!, $name: String!, $number: Int!, $after: String) {
    repository(owner: $owner, name: $name) { pullRequest(number: $number) {
        reviewThreads(first: 100, after: $after) { nodes { isResolved } pageInfo { hasNextPage endCursor } } } } }";

impl RepoClient {
    /// `maintain` and custom roles show as the base role that they build on.
    pub async fn writes(&self, login: &str) -> Result<bool> {
        #[derive(Deserialize)]
        struct Access {
            permission: String,
        }
        let access: Access = self.get(&format!("collaborators/{}/permission", segment(login))).await?;
        Ok(matches!(&*access.permission, "admin" | "write"))
    }

    /// In lower case. Members of child teams are among them, and people who are only invited are not.
    pub async fn members(&self, org: &str, slug: &str) -> Result<BTreeSet<String>> {
        let people: Vec<Person> =
            self.get_all(&format!("/orgs/{}/teams/{}/members", segment(org), segment(slug))).await?;
        Ok(people.into_iter().map(|person| person.login.to_lowercase()).collect())
    }

    pub async fn environment(&self, name: &str) -> Result<Environment> {
        #[derive(Deserialize)]
        struct Body {
            #[serde(default)]
            protection_rules: Vec<Rule>,
        }
        #[derive(Deserialize)]
        struct Rule {
            #[serde(default)]
            prevent_self_review: bool,
            #[serde(default)]
            reviewers: Vec<Reviewer>,
        }
        #[derive(Deserialize)]
        #[serde(tag = "type", content = "reviewer")]
        enum Reviewer {
            User { login: String },
            Team { slug: String },
        }
        let rules = self.get::<Body>(&format!("environments/{}", segment(name))).await?.protection_rules;
        let prevents_self_review = rules.iter().any(|rule| rule.prevent_self_review);
        let reviewers = rules.into_iter().flat_map(|rule| rule.reviewers).map(|reviewer| match reviewer {
            Reviewer::User { login } => Owner::User(login),
            Reviewer::Team { slug } => Owner::Team { org: self.owner_and_name().0.to_owned(), slug },
        });
        Ok(Environment { reviewers: reviewers.collect(), prevents_self_review })
    }

    pub async fn has_linked_issue(&self, number: IssueNumber) -> Result<bool> {
        let pull = self.query_pull(LINKED_ISSUES, number, None).await?;
        Ok(pull["closingIssuesReferences"]["nodes"].as_array().is_some_and(|issues| !issues.is_empty()))
    }

    pub async fn open_threads(&self, number: IssueNumber) -> Result<usize> {
        let (mut open, mut after) = (0, None);
        loop {
            let threads = self.query_pull(THREADS, number, after).await?["reviewThreads"].take();
            let nodes = threads["nodes"].as_array().ok_or(super::Error::NotFound)?;
            open += nodes.iter().filter(|thread| thread["isResolved"] != true).count();
            after = threads["pageInfo"]["endCursor"].as_str().map(str::to_owned);
            if threads["pageInfo"]["hasNextPage"] != true || after.is_none() {
                return Ok(open);
            }
        }
    }

    /// The check runs and statuses that have failed or not finished, those of the App `own` aside.
    pub async fn unpassed_checks(&self, commit: &Oid, own: i64) -> Result<Vec<String>> {
        #[derive(Deserialize)]
        struct CheckRun {
            id: i64,
            name: String,
            conclusion: Option<String>,
            started_at: Option<DateTime<Utc>>,
            completed_at: Option<DateTime<Utc>>,
            #[serde(default)]
            app: Value,
        }
        #[derive(Deserialize)]
        struct Status {
            context: String,
            state: String,
        }
        let (runs, statuses) = (format!("commits/{commit}/check-runs"), format!("commits/{commit}/status"));
        let (runs, statuses) = tokio::try_join!(
            self.get_all_in::<CheckRun>(&runs, "check_runs"),
            self.get_all_in::<Status>(&statuses, "statuses")
        )?;
        let is_own = |run: &CheckRun| run.app["id"] == own && run.name.starts_with("terrace/");
        let passed = |run: &CheckRun| matches!(run.conclusion.as_deref(), Some("success" | "neutral" | "skipped"));
        // GitHub goes on listing a run after its workflow has run again. One that ran beside it is another workflow's.
        let is_replaced = |old: &CheckRun| {
            let same =
                runs.iter().filter(|new| new.id > old.id && new.name == old.name && new.app["id"] == old.app["id"]);
            same.filter_map(|new| new.started_at).any(|started| old.completed_at.is_some_and(|ended| ended <= started))
        };
        let runs =
            runs.iter().filter(|run| !is_own(run) && !passed(run) && !is_replaced(run)).map(|run| run.name.clone());
        let statuses = statuses.into_iter().filter(|status| status.state != "success").map(|status| status.context);
        Ok(runs.chain(statuses).collect::<BTreeSet<_>>().into_iter().collect())
    }

    async fn query_pull(&self, query: &str, number: IssueNumber, after: Option<String>) -> Result<Value> {
        let (owner, name) = self.owner_and_name();
        let mut variables = json!({ "owner": owner, "name": name, "number": number });
        if let Some(after) = after {
            variables["after"] = after.into();
        }
        let data: Value = self.graphql(query, variables).await?;
        Ok(data["repository"]["pullRequest"].clone())
    }
}
