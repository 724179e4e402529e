//! Reads and writes the comments of pull requests and issues, and reacts to them.

use chrono::{DateTime, SecondsFormat, Utc};
use serde::{Deserialize, de::IgnoredAny};
use serde_json::json;

use super::{RepoClient, Result};
use crate::common::ids::{CommentId, IssueNumber, Person};

/// A comment, in the shape that both webhooks and the API use.
#[derive(Debug, Deserialize)]
pub struct Comment {
    pub id: CommentId,
    /// None once the account is deleted.
    pub user: Option<Person>,
    pub body: Option<String>,
    pub created_at: DateTime<Utc>,
    pub updated_at: DateTime<Utc>,
}

pub(super) fn timestamp(time: DateTime<Utc>) -> String {
    time.to_rfc3339_opts(SecondsFormat::Secs, true)
}

impl RepoClient {
    pub async fn comment(&self, id: CommentId) -> Result<Comment> {
        self.get(&format!("issues/comments/{id}")).await
    }

    /// Oldest first. `since` leaves out the comments that were last edited before that time.
    pub async fn comments(&self, number: IssueNumber, since: Option<DateTime<Utc>>) -> Result<Vec<Comment>> {
        let query = since.map(|since| format!("?since={}", timestamp(since))).unwrap_or_default();
        self.get_all(&format!("issues/{number}/comments{query}")).await
    }

    pub async fn create_comment(&self, number: IssueNumber, body: &str) -> Result<Comment> {
        self.post_content(&format!("issues/{number}/comments"), &json!({ "body": body })).await
    }

    pub async fn edit_comment(&self, id: CommentId, body: &str) -> Result<Comment> {
        self.patch(&format!("issues/comments/{id}"), &json!({ "body": body })).await
    }

    /// Adds a thumbs-up. GitHub keeps one for each account, so repeating this is harmless.
    pub async fn react(&self, id: CommentId) -> Result<()> {
        let route = format!("issues/comments/{id}/reactions");
        self.post_content::<IgnoredAny>(&route, &json!({ "content": "+1" })).await.map(drop)
    }
}
