//! Opens, reads, edits and closes GitHub issues. Terrace uses them to show plans that have no open pull request to
//! appear in, and to ask for approvals.

use chrono::{DateTime, Utc};
use serde::Deserialize;
use serde_json::json;

use super::{RepoClient, Result, comments::timestamp, segment};
use crate::common::ids::{IssueNumber, Person};

#[derive(Debug, Deserialize)]
pub struct Issue {
    pub number: IssueNumber,
    pub user: Option<Person>,
    pub body: Option<String>,
    pub closed_at: Option<DateTime<Utc>>,
    pub updated_at: DateTime<Utc>,
}

impl RepoClient {
    pub async fn issue(&self, number: IssueNumber) -> Result<Issue> {
        self.get_recent(&format!("issues/{number}")).await
    }

    /// The issues, open or closed, that this account opened and that were updated after `since`.
    pub async fn issues_by(&self, login: &str, since: DateTime<Utc>) -> Result<Vec<Issue>> {
        self.get_all(&format!("issues?state=all&creator={}&since={}", segment(login), timestamp(since))).await
    }

    pub async fn create_issue(&self, title: &str, body: &str, labels: &[&str]) -> Result<Issue> {
        self.post_content("issues", &json!({ "title": title, "body": body, "labels": labels })).await
    }

    pub async fn edit_issue(&self, number: IssueNumber, body: &str) -> Result<Issue> {
        self.patch(&format!("issues/{number}"), &json!({ "body": body })).await
    }

    pub async fn close_issue(&self, number: IssueNumber) -> Result<Issue> {
        self.patch(&format!("issues/{number}"), &json!({ "state": "closed", "state_reason": "completed" })).await
    }

    pub async fn reopen_issue(&self, number: IssueNumber) -> Result<Issue> {
        self.patch(&format!("issues/{number}"), &json!({ "state": "open" })).await
    }
}
