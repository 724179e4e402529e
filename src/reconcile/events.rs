//! The little that Terrace reads from a webhook.
//!
//! An event is mostly a prompt to read GitHub's API. Terrace relies on a payload only for who pushed or said what.

use chrono::{DateTime, Utc};
use serde::{Deserialize, de::IgnoredAny};

use crate::{
    common::ids::{InstallationId, IssueNumber, Oid, Person, Repo, RepoId},
    github::Comment,
};

/// The fields that all events have in common.
#[derive(Deserialize)]
pub struct Envelope {
    #[serde(default)]
    pub action: String,
    installation: Option<Installation>,
    repository: Option<Repository>,
    pub sender: Option<Person>,
}

#[derive(Deserialize)]
struct Installation {
    id: InstallationId,
}

#[derive(Deserialize)]
struct Repository {
    id: RepoId,
    full_name: String,
}

impl Envelope {
    pub fn repo(&self) -> Option<Repo> {
        let (repository, installation) = (self.repository.as_ref()?, self.installation.as_ref()?);
        Some(Repo {
            id: repository.id,
            installation_id: installation.id,
            full_name: repository.full_name.clone(),
            account_names: Vec::new(),
        })
    }
}

pub enum Event {
    Installation,
    Repository,
    Push(Push),
    Pull(PullEvent),
    /// A review or a review thread has changed. The details are read from the API.
    Review(PullEvent),
    Comment(CommentEvent),
    Issue(IssueEvent),
    /// A check run, a check suite, a workflow run or a status.
    Check(CheckEvent),
    MergeGroup(MergeGroup),
}

impl Event {
    /// None for an event that Terrace has no use for.
    pub fn parse(name: &str, payload: &[u8]) -> serde_json::Result<Option<Self>> {
        use serde_json::from_slice;
        #[derive(Deserialize)]
        struct Holding<T> {
            #[serde(alias = "check_run", alias = "check_suite", alias = "workflow_run", alias = "merge_group")]
            subject: T,
        }
        Ok(Some(match name {
            "installation" | "installation_repositories" | "installation_target" => Self::Installation,
            "repository" => Self::Repository,
            "push" => Self::Push(from_slice(payload)?),
            "pull_request" => Self::Pull(from_slice(payload)?),
            "pull_request_review" | "pull_request_review_thread" => Self::Review(from_slice(payload)?),
            "issue_comment" => Self::Comment(from_slice(payload)?),
            "issues" => Self::Issue(from_slice(payload)?),
            "check_run" | "check_suite" | "workflow_run" => Self::Check(from_slice::<Holding<_>>(payload)?.subject),
            "status" => Self::Check(from_slice(payload)?),
            "merge_group" => Self::MergeGroup(from_slice::<Holding<_>>(payload)?.subject),
            _ => return Ok(None),
        }))
    }
}

#[derive(Deserialize)]
pub struct Push {
    #[serde(rename = "ref")]
    pub reference: String,
    pub before: Oid,
    pub after: Oid,
    #[serde(default)]
    pub created: bool,
    #[serde(default)]
    pub deleted: bool,
}

#[derive(Deserialize)]
pub struct PullEvent {
    pub pull_request: Pull,
    /// The heads before and after a `synchronize`.
    pub before: Option<Oid>,
    pub after: Option<Oid>,
    #[serde(default)]
    pub changes: Edits,
}

/// What an `edited` event has changed. `base` is present if the pull request got another base branch.
#[derive(Default, Deserialize)]
pub struct Edits {
    pub base: Option<IgnoredAny>,
}

#[derive(Deserialize)]
pub struct Pull {
    pub number: IssueNumber,
    pub user: Option<Person>,
    pub head: Head,
    pub updated_at: DateTime<Utc>,
    /// Present if the pull request is part of a stack.
    pub stack: Option<IgnoredAny>,
}

#[derive(Deserialize)]
pub struct Head {
    pub sha: Oid,
}

#[derive(Deserialize)]
pub struct CommentEvent {
    pub issue: Issue,
    pub comment: Comment,
}

#[derive(Deserialize)]
pub struct IssueEvent {
    pub issue: Issue,
}

/// An issue or a pull request, which GitHub tells apart by the presence of `pull_request`.
#[derive(Deserialize)]
pub struct Issue {
    pub number: IssueNumber,
    pub pull_request: Option<IgnoredAny>,
    pub user: Option<Person>,
    pub body: Option<String>,
}

#[derive(Deserialize)]
pub struct CheckEvent {
    #[serde(alias = "sha")]
    pub head_sha: Oid,
    /// Terrace's own check runs have their change's id here.
    pub external_id: Option<String>,
    pub app: Option<CheckApp>,
}

#[derive(Deserialize)]
pub struct CheckApp {
    pub id: i64,
}

#[derive(Deserialize)]
pub struct MergeGroup {
    pub head_sha: Oid,
    head_ref: String,
    head_commit: Option<Commit>,
}

#[derive(Deserialize)]
struct Commit {
    timestamp: DateTime<Utc>,
}

impl MergeGroup {
    pub fn formed_at(&self) -> Option<DateTime<Utc>> {
        self.head_commit.as_ref().map(|commit| commit.timestamp)
    }

    /// The payload names no pull request, but the ref is `refs/heads/gh-readonly-queue/<base>/pr-<number>-<sha>`.
    pub fn pull(&self) -> Option<IssueNumber> {
        let (number, _) = self.head_ref.rsplit('/').next()?.strip_prefix("pr-")?.split_once('-')?;
        number.parse().ok().map(IssueNumber)
    }
}
