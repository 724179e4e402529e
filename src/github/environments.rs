//! Reads the protection rules of a GitHub environment: its required reviewers, its branch policy and its wait timer.

use serde::Deserialize;

use super::{RepoClient, Result, segment};
use crate::{
    owners::Owner,
    policy::{BranchPolicy, Environment},
};

#[derive(Deserialize)]
struct EnvironmentBody {
    #[serde(default)]
    protection_rules: Vec<Rule>,
    deployment_branch_policy: Option<PolicyKind>,
}

/// Each type of rule has only some of these fields.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Rule {
    prevent_self_review: bool,
    reviewers: Vec<Reviewer>,
    /// In minutes.
    wait_timer: u32,
}

#[derive(Deserialize)]
#[serde(tag = "type", content = "reviewer")]
enum Reviewer {
    User { login: String },
    Team { slug: String },
}

#[derive(Deserialize)]
struct PolicyKind {
    /// If false, the environment has patterns of its own.
    protected_branches: bool,
}

#[derive(Deserialize)]
struct Pattern {
    name: String,
    /// `branch` or `tag`.
    #[serde(rename = "type")]
    kind: Option<String>,
}

#[derive(Deserialize)]
struct Branch {
    name: String,
    protected: bool,
}

impl RepoClient {
    pub async fn environment(&self, name: &str) -> Result<Environment> {
        let route = format!("environments/{}", segment(name));
        let EnvironmentBody { protection_rules: rules, deployment_branch_policy } = self.get(&route).await?;
        let owner = |reviewer: &Reviewer| match reviewer {
            Reviewer::User { login } => Owner::User(login.clone()),
            Reviewer::Team { slug } => Owner::Team { org: self.repo.account().to_owned(), slug: slug.clone() },
        };
        let branch_policy = match deployment_branch_policy {
            None => BranchPolicy::Any,
            Some(PolicyKind { protected_branches: true }) => self.protected_branches().await?,
            Some(PolicyKind { protected_branches: false }) => self.branch_patterns(&route).await?,
        };
        Ok(Environment {
            reviewers: rules.iter().flat_map(|rule| &rule.reviewers).map(owner).collect(),
            prevents_self_review: rules.iter().any(|rule| rule.prevent_self_review),
            branch_policy,
            wait_minutes: rules.iter().map(|rule| rule.wait_timer).max().unwrap_or(0),
        })
    }

    async fn protected_branches(&self) -> Result<BranchPolicy> {
        let branches: Vec<Branch> = self.get_all("branches?protected=true").await?;
        Ok(BranchPolicy::Protected(branches.into_iter().filter(|it| it.protected).map(|it| it.name).collect()))
    }

    async fn branch_patterns(&self, environment_route: &str) -> Result<BranchPolicy> {
        let route = format!("{environment_route}/deployment-branch-policies");
        let patterns: Vec<Pattern> = self.get_all_in(&route, "branch_policies").await?;
        let for_branches = patterns.into_iter().filter(|pattern| pattern.kind.as_deref() != Some("tag"));
        Ok(BranchPolicy::Patterns(for_branches.map(|pattern| pattern.name).collect()))
    }
}
