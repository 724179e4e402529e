//! Merges a pull request, or puts it in its branch's merge queue.

use axum::http::Method;
use serde::{Deserialize, de::IgnoredAny};
use serde_json::json;

use super::{Error, RepoClient, Result, client::Retry};
use crate::{
    common::ids::{IssueNumber, Oid},
    layers::MergeMethod,
};

const ROUTE: &str = "query($owner: String!, $name: String!, $number: Int!) {
    repository(owner: $owner, name: $name) { pullRequest(number: $number) {
        id baseRefName isMergeQueueEnabled isInMergeQueue } } }";
const ENQUEUE: &str = "mutation($id: ID!, $head: GitObjectID!) {
    enqueuePullRequest(input: { pullRequestId: $id, expectedHeadOid: $head }) { mergeQueueEntry { id } } }";

/// Where a merge would take a pull request, and whether it has to go through a queue.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct MergeRoute {
    id: String,
    /// For an upper pull request of a stack, this is the branch of the one below.
    #[serde(rename = "baseRefName")]
    pub base: String,
    is_merge_queue_enabled: bool,
    is_in_merge_queue: bool,
}

impl RepoClient {
    pub async fn merge_route(&self, pull: IssueNumber) -> Result<MergeRoute> {
        MergeRoute::deserialize(self.query_pull(ROUTE, pull, None).await?).map_err(Error::unreadable)
    }

    /// Merges a pull request whose head is `head`, or enqueues it, in which case the queue chooses the method. GitHub
    /// refuses a merge with 409 if the head has moved, and with 405 while it does not allow the merge. It refuses to
    /// enqueue with 422.
    pub async fn merge(&self, pull: IssueNumber, route: &MergeRoute, head: &Oid, method: MergeMethod) -> Result<()> {
        if route.is_in_merge_queue {
            Ok(())
        } else if route.is_merge_queue_enabled {
            self.graphql::<IgnoredAny>(ENQUEUE, json!({ "id": route.id, "head": head })).await.map(drop)
        } else {
            let body = json!({ "sha": head, "merge_method": method });
            self.write::<IgnoredAny>(Method::PUT, &format!("pulls/{pull}/merge"), body, Retry::Safe).await.map(drop)
        }
    }
}
