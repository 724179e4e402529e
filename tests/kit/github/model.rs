//! What the fake GitHub remembers about a repository.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::atomic::{AtomicI64, Ordering},
};

use chrono::{DateTime, SubsecRound, Utc};
use serde_json::Value;
use sha2::{Digest, Sha256};

use crate::kit::git::Git;

pub type Time = DateTime<Utc>;

/// GitHub tells the time to the second.
pub fn now() -> Time {
    Utc::now().trunc_subsecs(0)
}

/// Like GitHub's own, these do not fit in 32 bits.
pub fn next_id() -> i64 {
    static NEXT: AtomicI64 = AtomicI64::new(5_000_000_000);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

/// The id of something that has a name, the same in every test.
pub fn id_of(name: &str) -> i64 {
    Sha256::digest(name.to_lowercase())[..4].iter().fold(1, |id, byte| id << 8 | i64::from(*byte))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    None,
    Read,
    Triage,
    Write,
    Maintain,
    Admin,
}

pub struct Repository {
    pub id: i64,
    pub full_name: String,
    /// The name from before its organisation was renamed, to which it still answers.
    pub former_name: Option<String>,
    /// GitHub's own URL.
    pub site: String,
    pub git: Git,
    pub default_branch: String,
    pub installed: bool,
    pub has_issues: bool,
    /// The last push to any branch.
    pub pushed_at: Time,
    pub private: bool,
    /// By login.
    pub roles: BTreeMap<String, Role>,
    pub branches: BTreeMap<String, String>,
    pub protected_branches: BTreeSet<String>,
    /// The branches that take merges only through their merge queue.
    pub queued_branches: BTreeSet<String>,
    /// Pull requests too. The first is number 1.
    pub issues: Vec<Issue>,
    pub checks: Vec<CheckRun>,
    /// The runs that have no job, and so no check run.
    pub workflow_runs: Vec<WorkflowRun>,
    /// The state of each commit's statuses, by context.
    pub statuses: BTreeMap<String, BTreeMap<String, String>>,
    pub environments: BTreeMap<String, Environment>,
    pub deployments: Vec<Deployment>,
    /// Git LFS objects, by their SHA-256.
    pub large_files: BTreeMap<String, Vec<u8>>,
    /// Webhooks that have yet to be handed to the courier.
    pub events: Vec<(&'static str, Value)>,
}

#[derive(Clone, Debug)]
pub struct Issue {
    pub number: usize,
    pub title: String,
    pub body: Text,
    pub author: String,
    pub labels: BTreeSet<String>,
    pub comments: Vec<Comment>,
    pub closed_at: Option<Time>,
    /// When something last happened to it, other than a comment.
    pub touched_at: Time,
    pub pull: Option<PullRequest>,
}

/// Every version of a body, oldest first.
#[derive(Clone, Debug)]
pub struct Text(pub Vec<(Time, String)>);

impl Text {
    pub fn new(text: &str) -> Self {
        Self(vec![(now(), text.to_owned())])
    }

    pub fn edit(&mut self, text: &str) {
        if text != self.current() {
            self.0.push((now(), text.to_owned()));
        }
    }

    pub fn current(&self) -> &str {
        &self.0.last().unwrap().1
    }

    pub fn created_at(&self) -> Time {
        self.0[0].0
    }

    pub fn updated_at(&self) -> Time {
        self.0.last().unwrap().0
    }
}

#[derive(Clone, Debug)]
pub struct Comment {
    pub id: i64,
    pub author: String,
    pub body: Text,
    /// The App's.
    pub reactions: BTreeSet<String>,
}

#[derive(Clone, Debug, Default)]
pub struct PullRequest {
    pub base: String,
    /// Where the base was when the pull request last changed, which is all that GitHub reports.
    pub base_commit: String,
    pub branch: String,
    pub head: String,
    /// An earlier head that the API goes on showing, unlike webhooks and git.
    pub stale_head: Option<String>,
    /// The base of the stack that it is part of.
    pub stack_base: Option<String>,
    pub assignees: BTreeSet<String>,
    pub is_in_queue: bool,
    /// Assignments, and entries into the merge queue.
    pub timeline: Vec<Value>,
    pub from_fork: bool,
    pub draft: bool,
    /// Who turned auto-merge on.
    pub auto_merge: Option<String>,
    pub merge: Option<Merge>,
    pub reviews: Vec<Review>,
    /// Logins, and teams as `org/slug`.
    pub requested: BTreeSet<String>,
    /// Whether each review thread is resolved.
    pub threads: Vec<bool>,
}

#[derive(Clone, Debug)]
pub struct Merge {
    pub by: String,
    pub at: Time,
    /// What it added to the base branch, newest first.
    pub commits: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MergeMethod {
    Merge,
    Squash,
    Rebase,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Approved,
    ChangesRequested,
    Commented,
    Dismissed,
}

#[derive(Clone, Debug)]
pub struct Review {
    pub id: i64,
    pub author: String,
    pub verdict: Verdict,
    pub commit: String,
    pub at: Time,
}

#[derive(Clone, Debug, Default)]
pub struct CheckRun {
    pub id: i64,
    /// The slug of the App that made it.
    pub app: String,
    pub name: String,
    pub commit: String,
    pub external_id: String,
    pub details_url: String,
    pub status: String,
    pub conclusion: Option<String>,
    /// Set for a job of GitHub Actions.
    pub workflow: Option<i64>,
    pub title: String,
    pub summary: String,
    pub text: String,
    pub annotations: Vec<Value>,
}

impl CheckRun {
    /// Its conclusion, or its status until it has one.
    pub fn outcome(&self) -> &str {
        self.conclusion.as_deref().unwrap_or(&self.status)
    }
}

#[derive(Clone, Debug)]
pub struct WorkflowRun {
    pub id: i64,
    pub name: String,
    pub commit: String,
    /// None while it is queued, and `action_required` while it waits for a maintainer to allow it.
    pub conclusion: Option<String>,
}

/// As on GitHub, none of this holds back a deployment that is made through the API.
#[derive(Clone, Debug, Default)]
pub struct Environment {
    /// Logins, and teams as `org/slug`.
    pub reviewers: Vec<String>,
    pub branches: DeployingBranches,
    pub wait_minutes: u32,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum DeployingBranches {
    #[default]
    All,
    Protected,
    Matching(Vec<&'static str>),
}

#[derive(Clone, Debug)]
pub struct Deployment {
    pub id: i64,
    pub environment: String,
    pub commit: String,
    /// The body of the request that made it.
    pub request: Value,
    pub states: Vec<String>,
}

impl Repository {
    pub fn owner(&self) -> &str {
        self.full_name.split_once('/').unwrap().0
    }

    pub fn name(&self) -> &str {
        self.full_name.split_once('/').unwrap().1
    }

    /// Stays the same when the organisation is renamed.
    pub fn installation_id(&self) -> i64 {
        let (first_owner, _) = self.former_name.as_ref().unwrap_or(&self.full_name).split_once('/').unwrap();
        id_of(&format!("installation on {first_owner}"))
    }

    pub fn role(&self, login: &str) -> Role {
        self.roles.get(&login.to_lowercase()).copied().unwrap_or(if self.private { Role::None } else { Role::Read })
    }

    pub fn issue(&self, number: usize) -> &Issue {
        &self.issues[number - 1]
    }

    pub fn issue_mut(&mut self, number: usize) -> &mut Issue {
        &mut self.issues[number - 1]
    }

    pub fn pull(&self, number: usize) -> &PullRequest {
        self.issue(number).pull.as_ref().unwrap()
    }

    pub fn pull_mut(&mut self, number: usize) -> &mut PullRequest {
        self.issue_mut(number).pull.as_mut().unwrap()
    }

    /// The newest run of each name, which is the one that counts.
    pub fn latest_checks(&self, commit: &str) -> BTreeMap<&str, &CheckRun> {
        self.checks.iter().filter(|run| run.commit == commit).map(|run| (run.name.as_str(), run)).collect()
    }
}
