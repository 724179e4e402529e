//! A stateful fake of GitHub Enterprise Server, on loopback, with real git repositories.
//!
//! It was written from GitHub's documentation, and has never been compared with GitHub itself.

mod api;
mod auth;
mod courier;
mod faults;
mod happenings;
pub mod model;
mod render;

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    sync::{Arc, Condvar, Mutex, MutexGuard},
    thread,
    time::Instant,
};

pub use auth::{another_key, app_key};
pub use courier::{Attempt, Delivery, signature};
pub use faults::Fault;
use model::{Repository, Role, id_of};
use serde_json::json;
use tempfile::TempDir;

use super::{
    Files,
    git::Git,
    http::{self, Service},
    lock, tools,
};

pub const ORGANIZATION: &str = "acme";
pub const APP_ID: i64 = 4680;
pub const APP_SLUG: &str = "acme-terrace";
pub const APP_LOGIN: &str = "acme-terrace[bot]";
pub const CLIENT_ID: &str = "Iv23liTerraceTests";
pub const CLIENT_SECRET: &str = "the-client-secret-of-the-tests";
pub const WEBHOOK_SECRET: &str = "the-webhook-secret-of-the-tests";

/// Everything that GitHub knows.
pub struct Hub {
    pub app: auth::App,
    pub repositories: Vec<Repository>,
    pub users: BTreeSet<String>,
    /// By `org/slug`, whether each member has accepted the invitation.
    pub teams: BTreeMap<String, BTreeMap<String, bool>>,
    /// Who the browser is signed in to GitHub as.
    pub browser_user: Option<String>,
    pub token_lifetime: chrono::Duration,
    pub calls: Vec<Call>,
    /// Calls that the real GitHub would not have understood. Any that are left here fail the test.
    pub complaints: Vec<String>,
    site: String,
    tokens: BTreeMap<String, auth::Caller>,
    /// What the one-time codes of the browser's flows stand for.
    codes: BTreeMap<String, api::Grant>,
    courier: courier::Courier,
    faults: Vec<faults::Injected>,
    dice: Option<fastrand::Rng>,
}

#[derive(Clone, Debug)]
pub struct Call {
    /// `POST /api/v3/repos/acme/infra/check-runs`
    pub line: String,
    pub status: u16,
    pub at: Instant,
}

struct Shared {
    hub: Mutex<Hub>,
    /// Wakes the courier.
    stirred: Condvar,
}

struct Running {
    shared: Arc<Shared>,
    service: Service,
    folder: TempDir,
}

#[derive(Clone)]
pub struct GitHub(Arc<Running>);

impl GitHub {
    pub fn start() -> Self {
        let listener = http::listener();
        let hub = Hub {
            app: auth::App::from_project(),
            repositories: Vec::new(),
            users: BTreeSet::new(),
            teams: BTreeMap::new(),
            browser_user: None,
            token_lifetime: chrono::Duration::hours(1),
            calls: Vec::new(),
            complaints: Vec::new(),
            site: format!("http://{}", listener.local_addr().unwrap()),
            tokens: BTreeMap::new(),
            codes: BTreeMap::new(),
            courier: courier::Courier::default(),
            faults: Vec::new(),
            dice: None,
        };
        let shared = Arc::new(Shared { hub: Mutex::new(hub), stirred: Condvar::new() });
        let (for_courier, for_api) = (shared.clone(), shared.clone());
        thread::spawn(move || courier::work(&for_courier));
        let service = http::serve_at(listener, move |request| api::answer(&for_api, &request));
        Self(Arc::new(Running { shared, service, folder: tools::scratch() }))
    }

    pub fn url(&self) -> &str {
        &self.0.service.url
    }

    /// To read or set anything. GitHub stands still until the guard is dropped.
    pub fn hub(&self) -> MutexGuard<'_, Hub> {
        lock(&self.0.shared.hub)
    }

    /// Changes something, and returns once the webhooks that tell of it are answered.
    pub fn act<T>(&self, action: impl FnOnce(&mut Hub) -> T) -> T {
        let (result, last) = self.0.shared.act(|hub| {
            let result = action(hub);
            hub.post_events();
            (result, hub.courier.queue.back().cloned())
        });
        last.inspect(|last| self.wait_delivered(last));
        result
    }

    /// A repository with these files on `main`, on which the App is not installed yet. Gives its id.
    pub fn create_repository(&self, full_name: &str, files: &Files) -> i64 {
        let id = id_of(full_name);
        let git = Git(self.0.folder.path().join(id.to_string()));
        fs::create_dir(&git.0).unwrap();
        git.run(&["init", "--quiet", "--bare", "--initial-branch=main", "--template="]);
        let commit = git.commit(None, "founder", "Start", files);
        let mut repository = Repository {
            id,
            full_name: full_name.to_owned(),
            former_name: None,
            site: self.url().to_owned(),
            git,
            default_branch: "main".to_owned(),
            installed: false,
            has_issues: true,
            pushed_at: model::now(),
            private: true,
            roles: BTreeMap::new(),
            branches: BTreeMap::new(),
            protected_branches: BTreeSet::new(),
            queued_branches: BTreeSet::new(),
            issues: Vec::new(),
            checks: Vec::new(),
            workflow_runs: Vec::new(),
            statuses: BTreeMap::new(),
            environments: BTreeMap::new(),
            deployments: Vec::new(),
            large_files: BTreeMap::new(),
            events: Vec::new(),
        };
        repository.move_branch("main", &commit, "founder");
        self.hub().repositories.push(repository);
        id
    }

    /// Adds the repository to the App's installation, or removes it.
    pub fn set_installed(&self, id: i64, installed: bool) {
        self.act(|hub| {
            let repository = hub.repository(id);
            repository.installed = installed;
            let (owner, listed) = (repository.owner().to_owned(), repository.brief_json());
            let action = if installed { "added" } else { "removed" };
            let mut payload = json!({
                "action": action, "installation": hub.installation_json(&owner), "sender": render::user("founder"),
                "repositories_added": [], "repositories_removed": [],
            });
            payload[format!("repositories_{action}")] = json!([listed]);
            hub.courier.accept(Delivery::new("installation_repositories", payload));
        });
    }

    /// Its repositories still answer to their old names, and its teams do not.
    pub fn rename_organization(&self, old: &str, new: &str) {
        self.act(|hub| {
            let renamed = |name: &str| name.replacen(&format!("{old}/"), &format!("{new}/"), 1);
            for repository in hub.repositories.iter_mut().filter(|repository| repository.owner() == old) {
                repository.former_name = Some(repository.full_name.clone());
                repository.full_name = renamed(&repository.full_name);
            }
            hub.teams = hub.teams.iter().map(|(name, members)| (renamed(name), members.clone())).collect();
            for caller in hub.tokens.values_mut() {
                if let auth::Caller::Installation(token) = caller
                    && token.owner == old
                {
                    token.owner = new.to_owned();
                }
            }
            if hub.app.owner == old {
                hub.app.owner = new.to_owned();
            }
            let payload = json!({
                "action": "renamed", "account": render::organization(new), "changes": {"login": {"from": old}},
                "installation": {"id": hub.installation_json(new)["id"]}, "sender": render::user("founder"),
            });
            hub.courier.accept(Delivery::new("installation_target", payload));
        });
    }

    /// Sets the active members of `org/slug`.
    pub fn set_team(&self, name: &str, members: &[&str]) {
        let members = members.iter().map(|login| (login.to_string(), true)).collect();
        self.hub().teams.insert(name.to_owned(), members);
    }

    pub fn set_role(&self, repository: i64, login: &str, role: Role) {
        let mut hub = self.hub();
        hub.users.insert(login.to_owned());
        hub.repository(repository).roles.insert(login.to_owned(), role);
    }

    /// What a person would give a script.
    pub fn personal_token(&self, login: &str) -> String {
        self.hub().mint("ghp", auth::Caller::User(login.to_owned()))
    }

    /// Every token handed out so far, none of which may reach a run, a comment or a log.
    pub fn tokens(&self) -> Vec<String> {
        self.hub().tokens.keys().cloned().collect()
    }

    /// The calls that match a regular expression such as `POST .*/comments$`, oldest first.
    pub fn calls(&self, pattern: &str) -> Vec<Call> {
        let pattern = regex::Regex::new(pattern).unwrap();
        self.hub().calls.iter().filter(|call| pattern.is_match(&call.line)).cloned().collect()
    }

    /// How many deliveries were made, or None while one is on its way.
    pub fn quiet_after(&self) -> Option<usize> {
        let courier = &self.hub().courier;
        courier.queue.is_empty().then_some(courier.log.len())
    }
}

impl Shared {
    fn act<T>(&self, action: impl FnOnce(&mut Hub) -> T) -> T {
        let mut hub = lock(&self.hub);
        let result = action(&mut hub);
        hub.post_events();
        self.stirred.notify_one();
        result
    }
}

impl Hub {
    pub fn repository(&mut self, id: i64) -> &mut Repository {
        self.repositories.iter_mut().find(|repository| repository.id == id).unwrap()
    }

    fn post_events(&mut self) {
        let events = self.repositories.iter_mut().flat_map(|repository| repository.events.drain(..));
        for (event, payload) in events.filter(|(event, _)| self.app.hears(event)) {
            self.courier.accept(Delivery::new(event, payload));
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.shared.act(|hub| hub.courier.retired = true);
    }
}
