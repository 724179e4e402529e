//! One test's own GitHub, state backend, database and servers.

use std::{collections::BTreeMap, sync::Mutex, thread};

use super::{
    Files, Gate, Repo, Server,
    backend::{Backend, State},
    files::Entry,
    github::{self, GitHub, model::Role},
    hcl, lock,
    people::{ALICE, BOB, CAROL, DAVE, ERIN, OLGA, RITA},
    postgres::{Cluster, Database, Durability},
    server::{Launch, RUNNER},
    wait_until,
};

pub const ENCRYPTION_KEY: &str = "0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef";

/// When it is dropped, the test fails if a server died unasked or panicked, if GitHub had a complaint, or if a
/// conversation has two summaries. A test that fails prints every conversation and the end of each log.
pub struct World {
    pub github: GitHub,
    pub backend: Backend,
    pub database: Database,
    pub(super) servers: Mutex<Vec<Server>>,
}

impl World {
    /// No server runs yet.
    pub fn create() -> Self {
        Self::on(Database::create())
    }

    /// For a test that stops `database.cluster`.
    pub fn with_own_cluster() -> Self {
        Self::on(Database::on(Cluster::create(Durability::None)))
    }

    pub fn on(database: Database) -> Self {
        let github = GitHub::start();
        github.set_team("acme/sre", &[BOB.0, ERIN.0]);
        github.set_team("acme/dev", &[CAROL.0]);
        github.set_team("acme/on-call", &[OLGA.0]);
        Self { github, backend: Backend::start(), database, servers: Mutex::default() }
    }

    /// A server to adjust and start: `world.server().role("worker").env(name, value).start()`.
    pub fn server(&self) -> Launch<'_> {
        let settings = [
            ("DATABASE_URL", self.database.url.as_str()),
            ("TERRACE_GITHUB_URL", self.github.url()),
            ("TERRACE_APP_ID", &github::APP_ID.to_string()),
            ("TERRACE_APP_KEY", &github::app_key()),
            ("TERRACE_WEBHOOK_SECRET", github::WEBHOOK_SECRET),
            ("TERRACE_CLIENT_ID", github::CLIENT_ID),
            ("TERRACE_CLIENT_SECRET", github::CLIENT_SECRET),
            ("TERRACE_ENCRYPTION_KEY", ENCRYPTION_KEY),
            ("TERRACE_CONCURRENCY", "4"),
            ("TERRACE_SWEEP_SECONDS", "1"),
            // A preview would pass the gates that count a test's plans.
            ("TERRACE_PREVIEW_SECONDS", "3600"),
        ];
        Launch::new(self, BTreeMap::from(settings.map(|(name, value)| (name.to_owned(), value.to_owned()))))
    }

    /// A runner to adjust and `spawn`, which knows nothing but the server's address and its token.
    pub fn runner(&self, url: &str, token: &str) -> Launch<'_> {
        Launch::new(self, BTreeMap::new()).role(RUNNER).env("TERRACE_URL", url).env("TERRACE_RUNNER_TOKEN", token)
    }

    /// In the order in which they were started.
    pub fn servers(&self) -> Vec<Server> {
        lock(&self.servers).clone()
    }

    /// `acme/infra`, with nothing deployed, once Terrace knows it. Starts a server unless one was started.
    #[track_caller]
    pub fn repo(&self, files: impl Into<Files>) -> Repo {
        self.install(self.create_repo("acme/infra", files))
    }

    /// Like `repo`, with each `layer()` applied beforehand, in the order of their paths.
    #[track_caller]
    pub fn deployed(&self, files: impl Into<Files>) -> Repo {
        let files = files.into();
        let has_backend =
            |entry: &Entry| matches!(entry, Entry::File(text) if text.starts_with(b"terraform {\n  backend"));
        let roots = files.0.iter().filter(|(_, entry)| has_backend(entry));
        let folders: Vec<_> = roots.filter_map(|(path, _)| path.strip_suffix("main.tf")).collect();
        let repo = self.create_repo("acme/infra", files.clone());
        repo.deploy(&folders);
        self.install(repo)
    }

    /// A repository with the usual people, on which the App is not installed yet.
    pub fn create_repo(&self, full_name: &str, files: impl Into<Files>) -> Repo {
        let id = self.github.create_repository(full_name, &files.into().replace(hcl::BACKEND, self.backend.url()));
        let repo = Repo { id, github: self.github.clone(), backend_url: self.backend.url().to_owned() };
        [ALICE, BOB, CAROL, DAVE, ERIN, OLGA].into_iter().for_each(|person| repo.grant(person, Role::Write));
        repo.grant(RITA, Role::Read);
        repo
    }

    /// Installs the App, and waits until Terrace has taken the default branch for its baseline.
    #[track_caller]
    pub fn install(&self, repo: Repo) -> Repo {
        if self.servers().is_empty() {
            self.server().start();
        }
        self.github.set_installed(repo.id, true);
        let known = format!("SELECT count(*) FROM repos WHERE id = {} AND fetched > 0", repo.id);
        wait_until("Terrace to know the repository", || self.database.count(&known) == 1);
        repo
    }

    pub fn state(&self, name: &str) -> State {
        self.backend.state(name)
    }

    /// How many times Terrace has applied something to this state.
    pub fn applies(&self, state: &str) -> usize {
        self.backend.applies(state)
    }

    /// How many plans of this layer a worker has started.
    pub fn plans(&self, layer: &str) -> i64 {
        let query = "SELECT count(*) FROM runs WHERE kind = 'plan' AND started_at IS NOT NULL";
        self.database.count(&format!("{query} AND layer = '{layer}'"))
    }

    pub fn gate(&self, name: &str) -> Gate {
        self.backend.gate(name)
    }

    #[track_caller]
    pub fn wait_value(&self, state: &str, value: &str) {
        wait_until(&format!("the state {state} to hold {value}"), || self.state(state).value() == Some(value));
    }

    /// For when `settle` would wait for something that the test holds up.
    #[track_caller]
    pub fn wait_deliveries_taken_in(&self) {
        let waiting = "SELECT count(*) FROM deliveries WHERE payload IS NOT NULL";
        wait_until("every delivery to be taken in", || {
            self.github.quiet_after().is_some() && self.database.count(waiting) == 0
        });
    }

    /// Waits until Terrace has nothing left to do but the runs that gates hold. Call it before asserting that
    /// something did not happen.
    #[track_caller]
    pub fn settle(&self) {
        wait_until("Terrace to have nothing left to do", || self.is_settled());
    }

    pub fn is_settled(&self) -> bool {
        let query = "SELECT
            (SELECT count(*) FROM deliveries WHERE payload IS NOT NULL) +
            (SELECT count(*) FROM changes WHERE (wanted > decided OR look_at <= now() OR failures > 0)
                AND repo_id IN (SELECT id FROM repos WHERE installed)) +
            (SELECT count(*) FROM tasks WHERE kind = 'publish' AND wake_at < now() + interval '20 seconds') +
            (SELECT count(*) FROM tasks WHERE kind IN ('reconcile', 'publish') AND (wanted > done OR failures > 0)) +
            (SELECT count(*) FROM tasks WHERE kind IN ('survey', 'index_resources') AND wanted > done AND failures = 0) AS work,
            (SELECT count(*) FROM runs WHERE state <> 'ended'
                OR backing_up AND worker_id IN (SELECT id FROM workers WHERE alive_until > now())) AS runs";
        let delivered = self.github.quiet_after();
        let left = self.database.rows(query).remove(0);
        left["work"] == 0
            && left["runs"].as_u64() <= Some(self.backend.held() as u64)
            && delivered.is_some()
            && delivered == self.github.quiet_after()
    }

    /// Takes GitHub's complaints, for a test that provokes a 422 on purpose.
    pub fn take_complaints(&self) -> Vec<String> {
        std::mem::take(&mut self.github.hub().complaints)
    }

    fn lapses(&self) -> Vec<String> {
        let mut lapses = self.take_complaints();
        for server in self.servers() {
            lapses.extend(server.died_unasked().then(|| "a server died unasked".to_owned()));
            lapses.extend(server.log().lines().filter(|line| line.contains("panicked at")).map(String::from));
        }
        let hub = self.github.hub();
        let issues = hub.repositories.iter().flat_map(|repository| &repository.issues);
        let doubled = issues.filter(|issue| issue.summaries().len() > 1);
        lapses.extend(doubled.map(|issue| format!("#{} has more than one summary", issue.number)));
        lapses
    }

    fn describe(&self) {
        for repository in &self.github.hub().repositories {
            for issue in repository.issues.iter().take(10) {
                eprintln!("{:.8000}", issue.transcript());
                let checks = issue.pull.iter().flat_map(|pull| repository.latest_checks(&pull.head));
                checks.for_each(|(name, run)| eprintln!("[{name}] {}: {}", run.outcome(), run.title));
            }
        }
        for server in self.servers() {
            let log = server.log();
            let lines: Vec<_> = log.lines().collect();
            eprintln!("=== the log of {}\n{}", server.url(), lines[lines.len().saturating_sub(40)..].join("\n"));
        }
    }
}

impl Drop for World {
    fn drop(&mut self) {
        let lapses = self.lapses();
        if thread::panicking() || !lapses.is_empty() {
            self.describe();
            lapses.iter().for_each(|lapse| eprintln!("!!! {lapse}"));
        }
        self.servers().iter().for_each(Server::kill);
        self.github.recover();
        assert!(lapses.is_empty() || thread::panicking(), "{}", lapses.join("\n"));
    }
}
