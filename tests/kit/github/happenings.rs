//! What can happen in a repository, whether a person or the App does it, and the webhooks that tell of it.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{
    model::{Comment, Issue, Merge, MergeMethod, PullRequest, Repository, Text, next_id, now},
    render::{self, merged},
};

const NO_COMMIT: &str = "0000000000000000000000000000000000000000";

impl Repository {
    pub fn emit(&mut self, event: &'static str, sender: &str, payload: Value) {
        let common = json!({
            "repository": self.json(), "sender": render::user(sender),
            "installation": {"id": self.installation_id()},
        });
        if self.installed {
            self.events.push((event, merged(payload, common)));
        }
    }

    /// A `pull_request` or an `issues` event.
    pub fn announce(&mut self, number: usize, sender: &str, action: &str, more: Value) {
        self.issue_mut(number).touched_at = now();
        let (event, payload) = match self.issue(number).pull {
            Some(_) => ("pull_request", json!({"number": number, "pull_request": self.pull_json(number)})),
            None => ("issues", json!({"issue": self.issue_json(self.issue(number))})),
        };
        self.emit(event, sender, merged(merged(payload, more), json!({"action": action})));
    }

    pub fn open(&mut self, author: &str, title: &str, body: &str, pull: Option<PullRequest>) -> usize {
        let number = self.issues.len() + 1;
        if let Some(pull) = &pull {
            self.git.run(&["update-ref", &format!("refs/pull/{number}/head"), &pull.head]);
        }
        self.issues.push(Issue {
            number,
            title: title.to_owned(),
            body: Text::new(body),
            author: author.to_owned(),
            labels: BTreeSet::new(),
            comments: Vec::new(),
            closed_at: None,
            touched_at: now(),
            pull,
        });
        self.announce(number, author, "opened", json!({}));
        number
    }

    pub fn close(&mut self, number: usize, by: &str) {
        if self.issue(number).closed_at.is_none() {
            self.issue_mut(number).closed_at = Some(now());
            self.announce(number, by, "closed", json!({}));
        }
    }

    pub fn reopen(&mut self, number: usize, by: &str) {
        if self.issue_mut(number).closed_at.take().is_some() {
            self.announce(number, by, "reopened", json!({}));
        }
    }

    pub fn comment(&mut self, number: usize, author: &str, body: &str) -> Value {
        let comment = Comment { id: next_id(), author: author.into(), body: Text::new(body), reactions: [].into() };
        self.issue_mut(number).comments.push(comment.clone());
        self.announce_comment(number, &comment, author, "created")
    }

    /// The number of the issue, and the comment's place in it.
    pub fn find_comment(&self, id: i64) -> Option<(usize, usize)> {
        let mut issues = self.issues.iter();
        issues.find_map(|issue| Some((issue.number, issue.comments.iter().position(|comment| comment.id == id)?)))
    }

    pub fn edit_comment(&mut self, (number, index): (usize, usize), editor: &str, body: &str) -> Value {
        let comment = &mut self.issue_mut(number).comments[index];
        comment.body.edit(body);
        let comment = comment.clone();
        self.announce_comment(number, &comment, editor, "edited")
    }

    pub fn delete_comment(&mut self, (number, index): (usize, usize), by: &str) {
        let comment = self.issue_mut(number).comments.remove(index);
        self.announce_comment(number, &comment, by, "deleted");
    }

    fn announce_comment(&mut self, number: usize, comment: &Comment, sender: &str, action: &str) -> Value {
        let issue = self.issue(number);
        let comment = self.comment_json(issue, comment);
        let payload = json!({"action": action, "issue": self.issue_json(issue), "comment": comment});
        self.emit("issue_comment", sender, payload);
        comment
    }

    /// Also moves the pull requests that come from the branch.
    pub fn move_branch(&mut self, branch: &str, after: &str, pusher: &str) {
        self.git.run(&["update-ref", &format!("refs/heads/{branch}"), after]);
        self.pushed_at = now();
        let before = self.branches.insert(branch.to_owned(), after.to_owned());
        self.announce_push(branch, before.as_deref(), Some(after), pusher);
        let open = self.issues.iter().filter(|issue| issue.closed_at.is_none());
        let following: Vec<_> = open
            .filter(|issue| issue.pull.as_ref().is_some_and(|pull| pull.branch == branch && !pull.from_fork))
            .map(|issue| issue.number)
            .collect();
        for number in following {
            self.synchronize(number, after, pusher);
        }
    }

    pub fn delete_branch(&mut self, branch: &str, by: &str) {
        self.git.run(&["update-ref", "-d", &format!("refs/heads/{branch}")]);
        let before = self.branches.remove(branch);
        self.announce_push(branch, before.as_deref(), None, by);
    }

    fn announce_push(&mut self, branch: &str, before: Option<&str>, after: Option<&str>, pusher: &str) {
        let payload = json!({
            "ref": format!("refs/heads/{branch}"),
            "before": before.unwrap_or(NO_COMMIT), "after": after.unwrap_or(NO_COMMIT),
            "created": before.is_none(), "deleted": after.is_none(),
            "forced": before.zip(after).is_some_and(|(before, after)| !self.git.is_ancestor(before, after)),
            "pusher": {"name": pusher}, "commits": [], "head_commit": null,
        });
        self.emit("push", pusher, payload);
    }

    pub fn move_head(&mut self, number: usize, head: &str, pusher: &str) {
        let pull = self.pull(number);
        if pull.from_fork {
            self.synchronize(number, head, pusher);
        } else {
            self.move_branch(&pull.branch.clone(), head, pusher);
        }
    }

    fn synchronize(&mut self, number: usize, head: &str, pusher: &str) {
        self.git.run(&["update-ref", &format!("refs/pull/{number}/head"), head]);
        let before = std::mem::replace(&mut self.pull_mut(number).head, head.to_owned());
        self.announce(number, pusher, "synchronize", json!({"before": before, "after": head}));
    }

    /// The commit that merging would move the base branch to, or None on a conflict.
    pub fn merge_commit(&self, number: usize, method: MergeMethod) -> Option<String> {
        let pull = self.pull(number);
        let (git, tip, head) = (&self.git, self.branches[&pull.base].as_str(), pull.head.as_str());
        let message = format!("{} (#{number})", self.issue(number).title);
        match method {
            MergeMethod::Merge => Some(git.commit_tree(&git.merge_tree(tip, head)?, &[tip, head], &message)),
            MergeMethod::Squash => Some(git.commit_tree(&git.merge_tree(tip, head)?, &[tip], &message)),
            MergeMethod::Rebase => {
                let commits = git.run(&["rev-list", "--reverse", "--no-merges", &format!("{tip}..{head}")]);
                commits.lines().try_fold(tip.to_owned(), |onto, commit| {
                    let parent = format!("--merge-base={commit}^");
                    let tree = git.attempt(&["merge-tree", "--write-tree", &parent, &onto, commit]).ok()?;
                    Some(git.commit_tree(&tree, &[&onto], &message))
                })
            }
        }
    }

    /// Moves the base branch to a commit that holds the pull request. `closed` goes out before `push`.
    pub fn land(&mut self, number: usize, commit: &str, by: &str) {
        let base = self.pull(number).base.clone();
        self.report_merge(number, &self.branches[&base].clone(), commit, by);
        self.move_branch(&base, commit, by);
    }

    /// Has the pull request read as merged by the move of its base from `tip` to `commit`.
    pub fn report_merge(&mut self, number: usize, tip: &str, commit: &str, by: &str) {
        let commits = self.git.run(&["rev-list", "--topo-order", &format!("{tip}..{commit}")]);
        let pull = self.pull_mut(number);
        (pull.base_commit, pull.is_in_queue) = (tip.to_owned(), false);
        pull.merge = Some(Merge { by: by.to_owned(), at: now(), commits: commits.lines().map(String::from).collect() });
        self.close(number, by);
    }

    pub fn enqueue(&mut self, number: usize, by: &str) {
        let pull = self.pull_mut(number);
        pull.is_in_queue = true;
        pull.timeline.push(json!({"event": "added_to_merge_queue", "actor": render::user(by)}));
        self.announce(number, by, "enqueued", json!({}));
    }

    pub fn assign(&mut self, number: usize, assignee: &str, by: &str) {
        let pull = self.pull_mut(number);
        pull.assignees.insert(assignee.to_owned());
        pull.timeline.push(json!({"event": "assigned", "assignee": render::user(assignee)}));
        self.announce(number, by, "assigned", json!({"assignee": render::user(assignee)}));
    }
}
