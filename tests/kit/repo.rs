//! A repository on the fake GitHub, and its settings.

use serde_json::json;
use sha2::{Digest, Sha256};

use super::{
    Checkout, Conversation, Files, Output, Person, backend,
    files::file,
    git::Git,
    github::{
        APP_LOGIN, GitHub,
        model::{CheckRun, Deployment, Environment, Repository, Role, WorkflowRun, next_id},
    },
    hcl, tools, wait_for,
};

#[derive(Clone)]
pub struct Repo {
    pub id: i64,
    pub github: GitHub,
    pub(super) backend_url: String,
}

impl Repo {
    /// Reads, or changes without a webhook.
    pub fn look<T>(&self, read: impl FnOnce(&mut Repository) -> T) -> T {
        read(self.github.hub().repository(self.id))
    }

    /// Changes something, and returns once the webhooks are answered.
    pub fn act<T>(&self, action: impl FnOnce(&mut Repository) -> T) -> T {
        self.github.act(|hub| action(hub.repository(self.id)))
    }

    pub fn git(&self) -> Git {
        self.look(|repository| repository.git.clone())
    }

    pub fn tip(&self, branch: &str) -> String {
        self.look(|repository| repository.branches[branch].clone())
    }

    pub fn read(&self, branch: &str, path: &str) -> Option<String> {
        self.git().attempt(&["show", &format!("{branch}:{path}")]).ok()
    }

    /// Moves no branch.
    pub fn commit(&self, parent: &str, author: &str, files: Files) -> String {
        self.commit_saying(parent, author, &format!("Change {}", next_id()), files)
    }

    pub fn commit_saying(&self, parent: &str, author: &str, message: &str, files: Files) -> String {
        self.git().commit(Some(parent), author, message, &files.replace(hcl::BACKEND, &self.backend_url))
    }

    pub fn checkout(&self, branch: &str) -> Checkout {
        let checkout = Checkout::with_backend(&self.backend_url, Files::default());
        checkout.git(&["fetch", "--quiet", self.git().0.to_str().unwrap(), branch]);
        checkout.git(&["reset", "--quiet", "--hard", "FETCH_HEAD"]);
        checkout.env("TF_HTTP_USERNAME", backend::BY_HAND).env("TF_HTTP_PASSWORD", "none")
    }

    /// Applies these folders of `main` with the bare engine, in this order, behind Terrace's back.
    #[track_caller]
    pub fn deploy(&self, folders: &[&str]) {
        let checkout = self.checkout("main");
        folders.iter().for_each(|folder| checkout.apply(folder));
    }

    /// Applies a folder of `main` with edits that are never committed, which is drift.
    #[track_caller]
    pub fn tamper(&self, folder: &str, edits: impl Into<Files>) {
        let checkout = self.checkout("main");
        checkout.write(edits);
        checkout.apply(folder);
    }

    /// Runs `init` and then another command of the bare engine, in a folder of `main`.
    #[track_caller]
    pub fn by_hand(&self, folder: &str, arguments: &[&str]) -> Output {
        let checkout = self.checkout("main");
        let run = |arguments: &[&str]| {
            let mut engine = checkout.command(tools::default_engine());
            Output::of(engine.current_dir(checkout.path().join(folder)).args(arguments)).succeeds()
        };
        run(&["init", "-input=false"]);
        run(arguments)
    }

    pub fn grant(&self, person: Person, role: Role) {
        self.github.set_role(self.id, person.0, role);
    }

    /// Its required reviewers are logins, or teams as `org/slug`.
    pub fn add_environment(&self, name: &str, reviewers: &[&str]) {
        let reviewers = reviewers.iter().map(|name| name.to_string()).collect();
        self.set_environment(name, Environment { reviewers, ..Environment::default() });
    }

    pub fn set_environment(&self, name: &str, environment: Environment) {
        self.look(|repository| repository.environments.insert(name.to_owned(), environment));
    }

    /// Stores the content with Git LFS, and gives the pointer to commit.
    pub fn large_file(&self, path: &str, content: &[u8]) -> Files {
        let oid = hex::encode(Sha256::digest(content));
        let pointer = format!("version https://git-lfs.github.com/spec/v1\noid sha256:{oid}\nsize {}\n", content.len());
        self.look(|repository| repository.large_files.insert(oid, content.to_vec()));
        file(path, pointer)
    }

    /// Some other system posts a commit status.
    pub fn post_status(&self, commit: &str, context: &str, state: &str) {
        self.act(|repository| {
            repository.statuses.entry(commit.to_owned()).or_default().insert(context.to_owned(), state.to_owned());
            repository.emit("status", "ci[bot]", json!({"sha": commit, "context": context, "state": state}));
        });
    }

    /// Some other App posts a check run, which is in progress if it has no conclusion.
    pub fn post_check(&self, commit: &str, name: &str, conclusion: Option<&str>) {
        let run = CheckRun {
            id: next_id(),
            app: "ci".to_owned(),
            name: name.to_owned(),
            commit: commit.to_owned(),
            status: if conclusion.is_some() { "completed" } else { "in_progress" }.to_owned(),
            conclusion: conclusion.map(String::from),
            ..CheckRun::default()
        };
        self.act(|repository| repository.store_check(run, "ci[bot]"));
    }

    /// One job of one run of a workflow of GitHub Actions.
    pub fn post_job(&self, commit: &str, workflow: i64, name: &str, conclusion: &str) {
        let run = CheckRun {
            id: next_id(),
            app: "github-actions".to_owned(),
            workflow: Some(workflow),
            name: name.to_owned(),
            commit: commit.to_owned(),
            status: "completed".to_owned(),
            conclusion: Some(conclusion.to_owned()),
            ..CheckRun::default()
        };
        self.act(|repository| repository.store_check(run, "github-actions[bot]"));
    }

    /// Moves the commit's run of this workflow, which has no job yet, to that conclusion. None is a queued run.
    pub fn set_workflow(&self, commit: &str, name: &str, conclusion: Option<&str>) {
        let (name, commit, conclusion) = (name.to_owned(), commit.to_owned(), conclusion.map(String::from));
        let run = WorkflowRun { id: next_id(), name, commit, conclusion };
        self.act(|repository| {
            let action = if run.conclusion.is_some() { "completed" } else { "requested" };
            repository.emit("workflow_run", "founder", json!({"action": action, "workflow_run": run.json()}));
            repository.workflow_runs.retain(|known| (&known.name, &known.commit) != (&run.name, &run.commit));
            repository.workflow_runs.push(run);
        });
    }

    pub fn check(&self, commit: &str, name: &str) -> Option<CheckRun> {
        self.look(|repository| repository.latest_checks(commit).remove(name).cloned())
    }

    #[track_caller]
    pub fn wait_check(&self, commit: &str, name: &str, outcome: &str) -> CheckRun {
        wait_for(&format!("{name} to be {outcome}"), || self.check(commit, name).filter(|run| run.outcome() == outcome))
    }

    pub fn deployments(&self) -> Vec<Deployment> {
        self.look(|repository| repository.deployments.clone())
    }

    /// The issues that Terrace has opened with this text in their title, open or closed, oldest first.
    pub fn issues(&self, titled: &str) -> Vec<Conversation> {
        self.look(|repository| {
            let issues =
                repository.issues.iter().filter(|issue| issue.author == APP_LOGIN && issue.title.contains(titled));
            issues.map(|issue| Conversation { repo: self.clone(), number: issue.number }).collect()
        })
    }

    /// Waits for an open one.
    #[track_caller]
    pub fn wait_issue(&self, titled: &str) -> Conversation {
        wait_for(&format!("an issue about {titled}"), || self.issues(titled).into_iter().rfind(Conversation::is_open))
    }

    /// Every version of everything that Terrace has written here, to search for what must never appear.
    pub fn published(&self) -> String {
        self.look(|repository| {
            let comments = repository.issues.iter().flat_map(|issue| &issue.comments).map(|it| (&it.author, &it.body));
            let bodies = repository.issues.iter().map(|issue| (&issue.author, &issue.body)).chain(comments);
            let versions = bodies.filter(|(author, _)| *author == APP_LOGIN).flat_map(|(_, body)| &body.0);
            let checks = repository
                .checks
                .iter()
                .map(|run| format!("{}\n{}\n{}\n{}", run.title, run.summary, run.text, json!(run.annotations)));
            versions.map(|(_, text)| text.clone()).chain(checks).collect::<Vec<_>>().join("\n")
        })
    }
}
