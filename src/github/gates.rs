//! Asks GitHub what Terrace must know before it allows an apply: who has write access, who is in a team, and
//! whether a pull request has a linked issue or open review threads.

use std::collections::BTreeSet;

use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Value, json};

use super::{RepoClient, Result, found, segment};
use crate::common::ids::{IssueNumber, Person};

const LINKED_ISSUES: &str = "query($owner: String!, $name: String!, $number: Int!) {
    repository(owner: $owner, name: $name) { pullRequest(number: $number) {
        closingIssuesReferences(first: 1) { nodes { number } } } } }";
const THREADS: &str = "query($owner: String!, $name: String!, $number: Int!, $after: String) {
    repository(owner: $owner, name: $name) { pullRequest(number: $number) {
        reviewThreads(first: 100, after: $after) { nodes { isResolved } pageInfo { hasNextPage endCursor } } } } }";

impl RepoClient {
    /// Whether this person has write access. GitHub reports `maintain` and custom roles as the base role that they
    /// build on.
    pub async fn can_write(&self, login: &str) -> Result<bool> {
        #[derive(Deserialize)]
        struct Access {
            permission: String,
        }
        let access: Access = self.get(&format!("collaborators/{}/permission", segment(login))).await?;
        Ok(matches!(&*access.permission, "admin" | "write"))
    }

    pub async fn account_exists(&self, login: &str) -> Result<bool> {
        Ok(found(self.get::<IgnoredAny>(&format!("/users/{}", segment(login))).await)?.is_some())
    }

    /// The logins of a team's members, in lower case. Members of child teams count, and people who are only invited do
    /// not.
    pub async fn members(&self, org: &str, slug: &str) -> Result<BTreeSet<String>> {
        let people: Vec<Person> = self
            .get_all(&format!("/orgs/{}/teams/{}/members", segment(self.current_account(org)), segment(slug)))
            .await?;
        Ok(people.into_iter().map(|person| person.login.to_lowercase()).collect())
    }

    pub async fn has_linked_issue(&self, number: IssueNumber) -> Result<bool> {
        let pull = self.query_pull(LINKED_ISSUES, number, None).await?;
        Ok(pull["closingIssuesReferences"]["nodes"].as_array().is_some_and(|issues| !issues.is_empty()))
    }

    /// How many review threads are not resolved.
    pub async fn open_threads(&self, number: IssueNumber) -> Result<usize> {
        let threads = self.query_pull_nodes(THREADS, number, "reviewThreads").await?;
        Ok(threads.iter().filter(|thread| thread["isResolved"] != true).count())
    }

    /// All pages of the list `field` of a pull request. `query` takes the cursor as `$after`.
    pub(super) async fn query_pull_nodes(&self, query: &str, number: IssueNumber, field: &str) -> Result<Vec<Value>> {
        let (mut nodes, mut after) = (Vec::new(), None);
        loop {
            let mut page = self.query_pull(query, number, after).await?[field].take();
            nodes.append(page["nodes"].as_array_mut().ok_or(super::Error::NotFound)?);
            after = page["pageInfo"]["endCursor"].as_str().map(str::to_owned);
            if page["pageInfo"]["hasNextPage"] != true || after.is_none() {
                return Ok(nodes);
            }
        }
    }

    pub(super) async fn query_pull(&self, query: &str, number: IssueNumber, after: Option<String>) -> Result<Value> {
        let (owner, name) = self.owner_and_name();
        let mut variables = json!({ "owner": owner, "name": name, "number": number });
        if let Some(after) = after {
            variables["after"] = after.into();
        }
        let data: Value = self.graphql(query, variables).await?;
        Ok(data["repository"]["pullRequest"].clone())
    }
}
