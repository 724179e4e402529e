//! Reads pull requests and their reviews, and finds the pull request that merged a commit.

use std::collections::{BTreeMap, BTreeSet};

use chrono::{DateTime, TimeDelta, Utc};
use serde::{Deserialize, de::IgnoredAny};

use super::{RepoClient, Result};
use crate::{
    common::ids::{IssueNumber, Oid, Person, RepoId, UserId},
    policy::{Pull, PullState, Review, ReviewVerdict},
};

#[derive(Deserialize)]
struct PullBody {
    number: IssueNumber,
    #[serde(default)]
    title: String,
    /// None if the account is deleted.
    user: Option<Account>,
    #[serde(default)]
    assignees: Vec<Person>,
    state: String,
    #[serde(default)]
    draft: bool,
    base: BranchBody,
    head: BranchBody,
    updated_at: DateTime<Utc>,
    merged_at: Option<DateTime<Utc>>,
    merged_by: Option<Person>,
    auto_merge: Option<IgnoredAny>,
    merge_commit_sha: Option<Oid>,
    stack: Option<StackBody>,
}

#[derive(Deserialize)]
struct Account {
    #[serde(flatten)]
    person: Person,
    /// Not every bot's login ends in `[bot]`.
    #[serde(rename = "type", default)]
    kind: String,
}

#[derive(Deserialize)]
struct StackBody {
    base: StackBase,
}

#[derive(Deserialize)]
struct StackBase {
    #[serde(rename = "ref")]
    branch: String,
}

#[derive(Deserialize)]
struct BranchBody {
    #[serde(rename = "ref")]
    branch: String,
    sha: Oid,
    /// None once a fork is deleted.
    repo: Option<RepoBody>,
}

#[derive(Deserialize)]
struct RepoBody {
    id: RepoId,
}

#[derive(Deserialize)]
struct ReviewBody {
    id: i64,
    user: Option<Person>,
    state: String,
    submitted_at: Option<DateTime<Utc>>,
    commit_id: Option<Oid>,
}

/// The pull request that merged a commit, and its author.
pub type MergedPull = (IssueNumber, UserId);

/// How long GitHub may take to associate the commits of a merge with their pull request.
const ASSOCIATION_DELAY: TimeDelta = TimeDelta::minutes(2);

/// A pull request, with what is needed to work out its authors.
pub struct PullDetails {
    pub number: IssueNumber,
    /// Without `pushes` and `contributions`, which take more than one call to know.
    pub pull: Pull,
    pub is_opened_by_bot: bool,
    pub assignees: Vec<Person>,
    /// For an upper pull request of a stack, the branch of the one below it.
    pub stacked_on: Option<String>,
}

impl PullBody {
    fn author(&self) -> Person {
        self.user.as_ref().map_or_else(|| Person { id: UserId(0), login: "ghost".into() }, |user| user.person.clone())
    }

    /// The branch that the pull request is to be merged into. For a pull request in a stack, that is the stack's base.
    fn target(&self) -> &str {
        self.stack.as_ref().map_or(&self.base.branch, |stack| &stack.base.branch)
    }

    fn into_details(self, repo: RepoId, reviews: Vec<Review>) -> PullDetails {
        let (author, base) = (self.author(), self.target().to_owned());
        PullDetails {
            number: self.number,
            is_opened_by_bot: author.is_bot() || self.user.is_some_and(|user| user.kind == "Bot"),
            assignees: self.assignees,
            stacked_on: Some(self.base.branch).filter(|branch| *branch != base),
            pull: Pull {
                // PostgreSQL cannot store a NUL.
                title: self.title.replace('\0', ""),
                author,
                state: match self.merged_at {
                    // GitHub credits an auto-merge to whoever enabled it, which may have been several pushes ago.
                    Some(at) => PullState::Merged {
                        by: self.merged_by.filter(|_| self.auto_merge.is_none()),
                        at,
                        commit: self.merge_commit_sha,
                    },
                    None if self.state == "open" => PullState::Open,
                    None => PullState::Closed,
                },
                draft: self.draft,
                from_fork: self.head.repo.is_none_or(|head_repo| head_repo.id != repo),
                base,
                head: self.head.sha,
                head_branch: self.head.branch,
                updated_at: self.updated_at,
                reviews,
                pushes: Vec::new(),
                contributions: BTreeSet::new(),
            },
        }
    }
}

/// The pull requests that were merged within the last `ASSOCIATION_DELAY`.
#[derive(Default)]
pub struct RecentMerges {
    /// Each of these pull requests, by its `merge_commit_sha`.
    pub by_last_commit: BTreeMap<Oid, MergedPull>,
    /// Whether [`RepoClient::merged_by_pull`] does not find one of these merges yet.
    pub any_unassociated: bool,
}

/// What Terrace has to know of a repository's own settings.
#[derive(Deserialize)]
pub struct RepoSettings {
    pub full_name: String,
    pub default_branch: String,
    /// Also true for an internal repository, which only an enterprise's members can read.
    pub private: bool,
}

impl RepoClient {
    pub async fn settings(&self) -> Result<RepoSettings> {
        self.get("").await
    }

    /// A pull request with its reviews.
    pub async fn pull(&self, number: IssueNumber) -> Result<PullDetails> {
        let (route, reviews) = (format!("pulls/{number}"), format!("pulls/{number}/reviews"));
        let (pull, reviews) = tokio::try_join!(self.get::<PullBody>(&route), self.get_all::<ReviewBody>(&reviews))?;
        Ok(pull.into_details(self.repo.id, latest_reviews(reviews)))
    }

    /// The open pull requests that are to be merged into the branch, without their reviews.
    pub async fn open_pulls(&self, branch: &str) -> Result<Vec<PullDetails>> {
        let open: Vec<PullBody> = self.get_all("pulls?state=open").await?;
        let into_branch = open.into_iter().filter(|pull| pull.target() == branch);
        Ok(into_branch.map(|pull| pull.into_details(self.repo.id, Vec::new())).collect())
    }

    /// The pull request that merged this commit into the branch, if one did.
    pub async fn merged_by_pull(&self, commit: &Oid, branch: &str) -> Result<Option<MergedPull>> {
        let pulls: Vec<PullBody> = self.get_all(&format!("commits/{commit}/pulls")).await?;
        let merged = pulls.iter().filter(|pull| pull.merged_at.is_some() && pull.target() == branch);
        let exact = |pull: &&PullBody| (pull.merge_commit_sha.as_ref() == Some(commit), pull.merged_at);
        Ok(merged.max_by_key(exact).map(|pull| (pull.number, pull.author().id)))
    }

    /// The pull requests that were just merged into the branch, which `merged_by_pull` may not find yet. Only the 20
    /// closed pull requests that were updated last are looked at.
    pub async fn recent_merges(&self, branch: &str) -> Result<RecentMerges> {
        // GitHub's filter by base would leave out the upper pull requests of a stack.
        let closed: Vec<PullBody> = self.get("pulls?state=closed&sort=updated&direction=desc&per_page=20").await?;
        let mut recent = RecentMerges::default();
        for pull in closed.iter().filter(|pull| pull.target() == branch) {
            let is_recent = pull.merged_at.is_some_and(|at| Utc::now() - at < ASSOCIATION_DELAY);
            let Some(commit) = pull.merge_commit_sha.as_ref().filter(|_| is_recent) else { continue };
            let associated = self.merged_by_pull(commit, branch).await?;
            recent.any_unassociated |= associated.is_none();
            recent.by_last_commit.insert(commit.clone(), associated.unwrap_or((pull.number, pull.author().id)));
        }
        Ok(recent)
    }
}

/// Each person's latest approval or request for changes. GitHub lists reviews oldest first, and a dismissal rewrites
/// the review's state.
fn latest_reviews(reviews: Vec<ReviewBody>) -> Vec<Review> {
    let mut last = BTreeMap::new();
    for ReviewBody { id, user, state, submitted_at, commit_id } in reviews {
        let (Some(by), Some(at)) = (user, submitted_at) else { continue };
        let verdict = match &*state {
            "APPROVED" => Some(ReviewVerdict::Approved),
            "CHANGES_REQUESTED" => Some(ReviewVerdict::ChangesRequested),
            "DISMISSED" => None,
            _ => continue,
        };
        last.insert(by.id, verdict.map(|verdict| Review { id, by, at, verdict, commit: commit_id }));
    }
    last.into_values().flatten().collect()
}
