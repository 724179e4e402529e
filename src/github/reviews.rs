//! Requests reviews of a pull request.

use serde::de::IgnoredAny;
use serde_json::json;

use super::{RepoClient, Result, found, segment};
use crate::{common::ids::IssueNumber, owners::Owner};

impl RepoClient {
    /// Whether a review can be requested from this owner. GitHub refuses a whole request if one name in it is neither a
    /// collaborator nor a team of the repository's owner.
    pub async fn can_review(&self, owner: &Owner) -> Result<bool> {
        let account = self.repo.account();
        let route = match owner {
            Owner::User(login) => format!("collaborators/{}", segment(login)),
            Owner::Team { org, slug } if self.current_account(org).eq_ignore_ascii_case(account) => {
                format!("/orgs/{}/teams/{}", segment(account), segment(slug))
            }
            Owner::Team { .. } | Owner::Email(_) => return Ok(false),
        };
        Ok(found(self.get::<IgnoredAny>(&route).await)?.is_some())
    }

    pub async fn request_reviews(&self, pull: IssueNumber, owners: &[&Owner]) -> Result<()> {
        let (mut people, mut teams) = (Vec::new(), Vec::new());
        for owner in owners {
            match owner {
                Owner::User(login) => people.push(login),
                Owner::Team { slug, .. } => teams.push(slug),
                // GitHub takes no email address in a request for a review.
                Owner::Email(_) => {}
            }
        }
        let body = json!({ "reviewers": people, "team_reviewers": teams });
        self.post_content::<IgnoredAny>(&format!("pulls/{pull}/requested_reviewers"), &body).await.map(drop)
    }
}
