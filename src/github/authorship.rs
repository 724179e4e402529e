//! Asks GitHub who is behind a pull request, where the pull request itself does not say: who was ever assigned to it,
//! whose addresses its commits name, and whether a merge queue merged it.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::{RepoClient, Result};
use crate::common::ids::{IssueNumber, Person, UserId};

const COMMIT_AUTHORS: &str = "query($owner: String!, $name: String!, $number: Int!, $after: String) {
    repository(owner: $owner, name: $name) { pullRequest(number: $number) {
        commits(first: 100, after: $after) {
            nodes { commit { authors(first: 100) { nodes { email user { databaseId } } } } }
            pageInfo { hasNextPage endCursor } } } } }";

#[derive(Deserialize)]
struct TimelineEvent {
    event: Option<String>,
    assignee: Option<Person>,
}

impl RepoClient {
    /// Everyone who has been assigned to the pull request, including those who have been taken off again.
    pub async fn ever_assigned(&self, number: IssueNumber) -> Result<Vec<Person>> {
        Ok(self.timeline(number).await?.into_iter().filter_map(|event| event.assignee).collect())
    }

    pub async fn was_ever_enqueued(&self, number: IssueNumber) -> Result<bool> {
        Ok(self.timeline(number).await?.iter().any(|it| it.event.as_deref() == Some("added_to_merge_queue")))
    }

    async fn timeline(&self, number: IssueNumber) -> Result<Vec<TimelineEvent>> {
        self.get_all(&format!("issues/{number}/timeline")).await
    }

    /// The accounts of the authors and co-authors of a pull request's commits, by e-mail address in lower case.
    pub async fn accounts_in_commits(&self, number: IssueNumber) -> Result<BTreeMap<String, UserId>> {
        let commits = self.query_pull_nodes(COMMIT_AUTHORS, number, "commits").await?;
        let authors = commits.iter().filter_map(|node| node["commit"]["authors"]["nodes"].as_array()).flatten();
        let accounts = authors.filter_map(|author| {
            Some((author["email"].as_str()?.to_lowercase(), UserId(author["user"]["databaseId"].as_i64()?)))
        });
        Ok(accounts.collect())
    }
}
