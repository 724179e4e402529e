//! Pull requests, their reviews and their merging.

use serde_json::json;

use super::{Answer, Refusal, Scope, created, invalid, not_found, ok, refusal, strings, unknown_route};
use crate::kit::github::{
    APP_LOGIN,
    model::{Issue, MergeMethod, Review, Role},
};

impl Scope<'_> {
    pub(super) fn pulls_route(&mut self, path: &[&str]) -> Answer {
        self.token.require("pull_requests=read")?;
        match (self.request.method.as_str(), path) {
            ("GET", ["pulls"]) => {
                let state = self.request.parameter("state").unwrap_or("open".to_owned());
                let base = self.request.parameter("base");
                self.list_pulls(|issue| {
                    (state == "all" || (state == "open") == issue.closed_at.is_none())
                        && base.as_ref().is_none_or(|base| *base == issue.pull.as_ref().unwrap().base)
                })
            }
            ("GET", ["commits", commit, "pulls"]) => self.pulls_of(&self.commit(commit)?),
            ("GET", ["pulls", number]) => {
                let number = self.pull(number)?;
                let mut pull = self.repository.pull_json(number);
                if let Some(stale_head) = &self.repository.pull(number).stale_head {
                    pull["head"]["sha"] = json!(stale_head);
                }
                ok(pull)
            }
            ("GET", ["pulls", number, "reviews"]) => {
                self.list(self.repository.pull(self.pull(number)?).reviews.iter().map(Review::json).collect())
            }
            ("GET", ["pulls", number, "requested_reviewers"]) => {
                let pull = self.repository.brief_pull_json(self.pull(number)?);
                ok(json!({"users": pull["requested_reviewers"], "teams": pull["requested_teams"]}))
            }
            ("POST", ["pulls", number, "requested_reviewers"]) => self.request_reviews(self.pull(number)?),
            ("PUT", ["pulls", number, "merge"]) => self.merge(self.pull(number)?),
            _ => Err(unknown_route()),
        }
    }

    fn pull(&self, number: &str) -> Result<usize, Refusal> {
        Some(self.number(number)?).filter(|number| self.repository.issue(*number).pull.is_some()).ok_or_else(not_found)
    }

    fn list_pulls(&self, wanted: impl Fn(&Issue) -> bool) -> Answer {
        let pulls = self.repository.issues.iter().rev().filter(|issue| issue.pull.is_some() && wanted(issue));
        self.list(pulls.map(|issue| self.repository.brief_pull_json(issue.number)).collect())
    }

    /// The merged pull request that brought the commit in and, off the default branch, the open ones that hold it.
    fn pulls_of(&self, commit: &str) -> Answer {
        let git = &self.repository.git;
        let on_default = git.is_ancestor(commit, &self.repository.branches[&self.repository.default_branch]);
        self.list_pulls(|issue| {
            let pull = issue.pull.as_ref().unwrap();
            match &pull.merge {
                Some(merge) => merge.commits.iter().any(|merged| merged == commit),
                None => !on_default && issue.closed_at.is_none() && git.is_ancestor(commit, &pull.head),
            }
        })
    }

    fn request_reviews(&mut self, number: usize) -> Answer {
        self.token.require("pull_requests=write")?;
        let people: Vec<_> = strings(&self.body["reviewers"]).map(str::to_lowercase).collect();
        if people.contains(&self.repository.issue(number).author) {
            return Err(invalid("Review cannot be requested from pull request author."));
        }
        if people.iter().any(|login| self.repository.role(login) == Role::None) {
            return Err(invalid("Reviews may only be requested from collaborators"));
        }
        let owner = self.repository.owner().to_owned();
        let teams = strings(&self.body["team_reviewers"]).map(|slug| format!("{owner}/{slug}").to_lowercase());
        self.repository.pull_mut(number).requested.extend(teams.chain(people));
        created(self.repository.brief_pull_json(number))
    }

    fn merge(&mut self, number: usize) -> Answer {
        self.token.require("contents=write")?;
        let method = match self.body["merge_method"].as_str() {
            None | Some("merge") => MergeMethod::Merge,
            Some("squash") => MergeMethod::Squash,
            Some("rebase") => MergeMethod::Rebase,
            Some(_) => return Err(invalid("merge_method is not one")),
        };
        let pull = self.repository.pull(number);
        if self.body["sha"].as_str().is_some_and(|expected| expected != pull.head) {
            return Err(refusal(409, "Head branch was modified. Review and try the merge again.").into());
        }
        if self.repository.queued_branches.contains(&pull.base) {
            return Err(refusal(405, "Changes must be made through the merge queue").into());
        }
        let ready = !pull.draft && self.repository.issue(number).closed_at.is_none();
        let Some(commit) = self.repository.merge_commit(number, method).filter(|_| ready) else {
            return Err(refusal(405, "Pull Request is not mergeable").into());
        };
        self.repository.land(number, &commit, APP_LOGIN);
        ok(json!({"sha": commit, "merged": true, "message": "Pull Request successfully merged"}))
    }
}
