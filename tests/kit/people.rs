//! What people do on GitHub. Each call returns once its webhooks are answered.

use serde_json::json;

use super::{
    Conversation, Files, Pull, Repo,
    conversation::Said,
    github::model::{MergeMethod, PullRequest, Review, Time, Verdict, next_id, now},
    wait_until,
};

/// A login. Anyone not named here has no access until a repository grants it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Person(pub &'static str);

/// The usual author, in no team.
pub const ALICE: Person = Person("alice");
/// In `@acme/sre`.
pub const BOB: Person = Person("bob");
/// In `@acme/dev`.
pub const CAROL: Person = Person("carol");
/// In no team.
pub const DAVE: Person = Person("dave");
/// In `@acme/sre`.
pub const ERIN: Person = Person("erin");
/// In `@acme/on-call`.
pub const OLGA: Person = Person("olga");
/// Can only read, unlike all of the above.
pub const RITA: Person = Person("rita");

/// How a pull request is opened, where the usual way will not do.
#[derive(Clone, Copy)]
pub struct Proposal<'a> {
    pub title: &'a str,
    pub body: &'a str,
    pub base: &'a str,
    /// An existing branch to start from and to propose, instead of a new one off the base.
    pub branch: Option<&'a str>,
    pub draft: bool,
    pub from_fork: bool,
}

impl Default for Proposal<'_> {
    fn default() -> Self {
        Self { title: "Change things", body: "", base: "main", branch: None, draft: false, from_fork: false }
    }
}

/// A pull request's place in the merge queue.
pub struct Queued {
    pull: Pull,
    by: Person,
    branch: String,
    pub commit: String,
    pub at: super::github::model::Time,
}

/// A merge that has moved the base branch, while its pull request still reads as open.
pub struct LateMerge {
    pull: Pull,
    by: Person,
    /// The base's tip before the merge.
    tip: String,
    commit: String,
}

impl Person {
    pub fn opens(self, repo: &Repo, files: impl Into<Files>) -> Pull {
        self.proposes(repo, files, Proposal::default())
    }

    pub fn proposes(self, repo: &Repo, files: impl Into<Files>, proposal: Proposal) -> Pull {
        let (files, start) = (files.into(), repo.tip(proposal.branch.unwrap_or(proposal.base)));
        let head = if files.0.is_empty() { start } else { repo.commit(&start, self.0, files) };
        repo.github.hub().users.insert(self.0.to_owned());
        let number = repo.act(|repository| {
            let branch = proposal.branch.map_or(format!("change-{}", repository.issues.len() + 1), String::from);
            if !proposal.from_fork && repository.branches.get(&branch) != Some(&head) {
                repository.move_branch(&branch, &head, self.0);
            }
            let pull = PullRequest {
                base: proposal.base.to_owned(),
                base_commit: repository.branches[proposal.base].clone(),
                branch,
                head,
                from_fork: proposal.from_fork,
                draft: proposal.draft,
                ..PullRequest::default()
            };
            repository.open(self.0, proposal.title, proposal.body, Some(pull))
        });
        Pull(Conversation { repo: repo.clone(), number })
    }

    pub fn opens_issue(self, repo: &Repo, title: &str) -> Conversation {
        Conversation { repo: repo.clone(), number: repo.act(|repository| repository.open(self.0, title, "", None)) }
    }

    /// Gives the new head.
    pub fn pushes(self, pull: &Pull, files: impl Into<Files>) -> String {
        self.sets_head(pull, pull.repo.commit(&pull.head(), self.0, files.into()))
    }

    /// Replaces all commits with one, on the base's tip.
    pub fn force_pushes(self, pull: &Pull, files: impl Into<Files>) -> String {
        self.sets_head(pull, pull.repo.commit(&pull.repo.tip(&pull.details().base), self.0, files.into()))
    }

    /// Merges the base into the pull request.
    pub fn updates_branch(self, pull: &Pull) -> String {
        let (git, head, base) = (pull.repo.git(), pull.head(), pull.repo.tip(&pull.details().base));
        self.sets_head(pull, git.commit_tree(&git.merge_tree(&head, &base).unwrap(), &[&head, &base], "Update"))
    }

    /// Pushes any commit, such as an earlier head.
    pub fn sets_head(self, pull: &Pull, commit: String) -> String {
        pull.repo.act(|repository| repository.move_head(pull.number, &commit, self.0));
        commit
    }

    /// Pushes straight to a branch. A new one starts from `main`.
    pub fn pushes_to(self, repo: &Repo, branch: &str, files: impl Into<Files>) -> String {
        let parent = repo.look(|repository| repository.branches.get(branch).cloned());
        let commit = repo.commit(&parent.unwrap_or_else(|| repo.tip("main")), self.0, files.into());
        self.resets(repo, branch, &commit);
        commit
    }

    /// Makes a branch, or moves it by force.
    pub fn resets(self, repo: &Repo, branch: &str, commit: &str) {
        repo.act(|repository| repository.move_branch(branch, commit, self.0));
    }

    pub fn deletes_branch(self, repo: &Repo, branch: &str) {
        repo.act(|repository| repository.delete_branch(branch, self.0));
    }

    /// Comments after having read the summary, which is in a later second by GitHub's clock.
    pub fn says(self, on: &Conversation, text: &str) -> Said {
        reads(on);
        self.blurts(on, text)
    }

    /// Comments at once.
    pub fn blurts(self, on: &Conversation, text: &str) -> Said {
        on.repo.github.hub().users.insert(self.0.to_owned());
        let comment = on.repo.act(|repository| repository.comment(on.number, self.0, text));
        Said { on: on.clone(), id: comment["id"].as_i64().unwrap() }
    }

    /// Says it, and waits for the reaction.
    #[track_caller]
    pub fn commands(self, on: &Conversation, text: &str) -> Said {
        self.says(on, text).accepted()
    }

    /// Says `approve`, and waits for the reaction.
    #[track_caller]
    pub fn approves(self, on: &Conversation) -> Said {
        self.commands(on, "approve")
    }

    pub fn edits_comment(self, on: &Conversation, id: i64, text: &str) {
        on.repo.act(|repository| repository.edit_comment(repository.find_comment(id).unwrap(), self.0, text));
    }

    pub fn deletes_comment(self, on: &Conversation, id: i64) {
        on.repo.act(|repository| repository.delete_comment(repository.find_comment(id).unwrap(), self.0));
    }

    /// Edits the description of a pull request, or the body of an issue.
    pub fn describes(self, on: &Conversation, text: &str) {
        on.repo.act(|repository| {
            let before = repository.issue(on.number).body.current().to_owned();
            repository.issue_mut(on.number).body.edit(text);
            repository.announce(on.number, self.0, "edited", json!({"changes": {"body": {"from": before}}}));
        });
    }

    /// Gives the review's id.
    pub fn reviews(self, pull: &Pull, verdict: Verdict) -> i64 {
        reads(pull);
        let review = Review { id: next_id(), author: self.0.to_owned(), verdict, commit: pull.head(), at: now() };
        self.edits_review(pull, "submitted", review.id, |details| {
            details.requested.remove(self.0);
            details.reviews.push(review.clone());
        });
        review.id
    }

    pub fn dismisses(self, pull: &Pull, review: i64) {
        self.edits_review(pull, "dismissed", review, |details| {
            details.reviews.iter_mut().find(|found| found.id == review).unwrap().verdict = Verdict::Dismissed;
        });
    }

    fn edits_review(self, pull: &Pull, action: &str, id: i64, edit: impl FnOnce(&mut PullRequest)) {
        pull.repo.act(|repository| {
            edit(repository.pull_mut(pull.number));
            let mut review = repository.pull(pull.number).reviews.iter().find(|found| found.id == id).unwrap().json();
            // Lower case in webhooks alone.
            review["state"] = review["state"].as_str().unwrap().to_lowercase().into();
            let details = repository.brief_pull_json(pull.number);
            let payload = json!({"action": action, "review": review, "pull_request": details});
            repository.emit("pull_request_review", self.0, payload);
        });
    }

    /// Starts a review thread, and gives its place.
    pub fn starts_thread(self, pull: &Pull) -> usize {
        pull.repo.look(|repository| repository.pull_mut(pull.number).threads.push(false));
        self.reviews(pull, Verdict::Commented);
        pull.details().threads.len() - 1
    }

    pub fn resolves(self, pull: &Pull, thread: usize) {
        pull.repo.act(|repository| {
            repository.pull_mut(pull.number).threads[thread] = true;
            let details = repository.brief_pull_json(pull.number);
            let payload = json!({"action": "resolved", "thread": {"comments": []}, "pull_request": details});
            repository.emit("pull_request_review_thread", self.0, payload);
        });
    }

    pub fn retargets(self, pull: &Pull, base: &str) {
        pull.repo.act(|repository| {
            let tip = repository.branches[base].clone();
            let details = repository.pull_mut(pull.number);
            let changes = json!({"base": {"ref": {"from": details.base}, "sha": {"from": details.base_commit}}});
            (details.base, details.base_commit) = (base.to_owned(), tip);
            repository.announce(pull.number, self.0, "edited", json!({"changes": changes}));
        });
    }

    pub fn marks_ready(self, pull: &Pull) {
        self.sets_draft(pull, false, "ready_for_review");
    }

    pub fn converts_to_draft(self, pull: &Pull) {
        self.sets_draft(pull, true, "converted_to_draft");
    }

    fn sets_draft(self, pull: &Pull, draft: bool, action: &str) {
        pull.repo.act(|repository| {
            repository.pull_mut(pull.number).draft = draft;
            repository.announce(pull.number, self.0, action, json!({}));
        });
    }

    pub fn closes(self, on: &Conversation) {
        on.repo.act(|repository| repository.close(on.number, self.0));
    }

    pub fn reopens(self, on: &Conversation) {
        on.repo.act(|repository| repository.reopen(on.number, self.0));
    }

    pub fn merges(self, pull: &Pull) -> String {
        self.merges_by(pull, MergeMethod::Merge)
    }

    /// Gives the base's new tip. No branch protection stands in the way.
    #[track_caller]
    pub fn merges_by(self, pull: &Pull, method: MergeMethod) -> String {
        self.tries_merging(pull, method).expect("the pull request has a conflict")
    }

    /// None on a conflict.
    pub fn tries_merging(self, pull: &Pull, method: MergeMethod) -> Option<String> {
        reads(pull);
        pull.repo.act(|repository| {
            repository.merge_commit(pull.number, method).inspect(|commit| repository.land(pull.number, commit, self.0))
        })
    }

    pub fn merges_late(self, pull: &Pull, method: MergeMethod) -> LateMerge {
        reads(pull);
        let commit = pull.repo.look(|repository| repository.merge_commit(pull.number, method)).unwrap();
        LateMerge::push(pull, commit, self, self)
    }

    pub fn assigns(self, pull: &Pull, assignee: Person) {
        pull.repo.act(|repository| repository.assign(pull.number, assignee.0, self.0));
    }

    /// Makes a stack of these pull requests, from the bottom up.
    pub fn stacks(self, pulls: &[&Pull]) {
        let base = pulls[0].details().base;
        for pull in pulls {
            pull.repo.act(|repository| {
                repository.pull_mut(pull.number).stack_base = Some(base.clone());
                repository.announce(pull.number, self.0, "stacked", json!({}));
            });
        }
    }

    /// Pushes the head to the base with git, which GitHub counts as a merge.
    pub fn fast_forwards(self, pull: &Pull) {
        reads(pull);
        let head = pull.head();
        pull.repo.act(|repository| repository.land(pull.number, &head, self.0));
    }

    pub fn enqueues(self, pull: &Pull) -> Queued {
        pull.repo.act(|repository| repository.enqueue(pull.number, self.0));
        let base = pull.details().base;
        let branch = format!("gh-readonly-queue/{base}/pr-{}-{}", pull.number, pull.repo.tip(&base));
        let commit = pull.repo.look(|repository| repository.merge_commit(pull.number, MergeMethod::Merge)).unwrap();
        Queued::BOT.resets(&pull.repo, &branch, &commit);
        let queued = Queued { pull: pull.clone(), by: self, branch, commit, at: now() };
        queued.announce(self, json!({"action": "checks_requested"}));
        queued
    }

    /// Presses a check's re-run button.
    pub fn reruns(self, pull: &Pull, check: &str) {
        let run = pull.check(check).unwrap();
        pull.repo.act(|repository| {
            let payload = json!({"action": "rerequested", "check_run": repository.check_json(&run)});
            repository.emit("check_run", self.0, payload);
        });
    }
}

impl Queued {
    const BOT: Person = Person("github-merge-queue[bot]");

    pub fn merge(self) {
        self.merge_late().report();
    }

    /// The queue's bot does the pushing, and whoever enqueued the pull request gets the credit for the merge.
    pub fn merge_late(self) -> LateMerge {
        let merge = LateMerge::push(&self.pull, self.commit.clone(), self.by, Self::BOT);
        self.announce(Self::BOT, json!({"action": "destroyed", "reason": "merged"}));
        Self::BOT.deletes_branch(&self.pull.repo, &self.branch);
        merge
    }

    fn announce(&self, sender: Person, mut payload: serde_json::Value) {
        payload["merge_group"] = json!({
            "head_commit": {"id": self.commit, "timestamp": self.at},
            "head_sha": self.commit, "head_ref": format!("refs/heads/{}", self.branch),
            "base_sha": self.branch.rsplit('-').next(), "base_ref": format!("refs/heads/{}", self.pull.details().base),
        });
        self.pull.repo.act(|repository| repository.emit("merge_group", sender.0, payload));
    }
}

impl LateMerge {
    fn push(pull: &Pull, commit: String, by: Person, pusher: Person) -> Self {
        let base = pull.details().base;
        let tip = pull.repo.tip(&base);
        pusher.resets(&pull.repo, &base, &commit);
        Self { pull: pull.clone(), by, tip, commit }
    }

    pub fn report(self) {
        self.pull.repo.act(|repository| repository.report_merge(self.pull.number, &self.tip, &self.commit, self.by.0));
    }
}

/// An approval covers only what was on show in an earlier second.
fn reads(on: &Conversation) {
    let shown = on.look(|issue| issue.summaries().last().map(|text| text.updated_at()));
    shown.into_iter().for_each(wait_for_second_after);
}

/// GitHub dates things in whole seconds, so only what happens in a later second is known to come after `time`.
pub fn wait_for_second_after(time: Time) {
    wait_until("the next second", || time < now());
}
