//! Defines `Server`, which holds what every part of a running server shares: the settings, the database, the keys and
//! the GitHub App.

pub mod agreement;
pub mod backups;
pub mod code;
pub mod credentials;
mod database;
pub mod oidc;
pub(crate) mod outage;
mod postgres;
pub mod resource_index;
pub mod wakeups;

use std::{
    net::SocketAddr,
    sync::{Arc, OnceLock},
    time::Duration,
};

use anyhow::Context as _;
use sqlx::PgPool;
use tokio_util::sync::CancellationToken;

pub use self::database::Database;
use crate::{
    common::{
        ids::{Repo, RepoId, RunId},
        secrets::Keyring,
    },
    git, github,
    server::outage::FetchFailed,
    settings::{Platform, Settings},
    store,
};

/// How often a process with no App checks whether another process has finished the set-up.
const SETUP_POLL: Duration = Duration::from_millis(500);

pub struct Server {
    pub settings: Settings,
    /// The server's own file of rules and credentials, which `TERRACE_CONFIG` names.
    pub platform: Platform,
    pub db: PgPool,
    pub keyring: Keyring,
    /// The secret key for the fingerprints by which plans are compared.
    pub fingerprint_key: Vec<u8>,
    /// The server's own URL, with no slash at its end.
    pub public_url: String,
    pub standing: agreement::Standing,
    /// Cancelled by SIGTERM and SIGINT.
    pub shutdown: CancellationToken,
    /// Empty until a GitHub App is configured, which may happen on the set-up page while the server runs.
    app: OnceLock<Arc<github::App>>,
}

impl Server {
    pub async fn new(
        settings: Settings,
        platform: Platform,
        database: &Database,
        listening: SocketAddr,
        shutdown: CancellationToken,
    ) -> anyhow::Result<Self> {
        let server = Self {
            public_url: settings.public_url(listening),
            settings,
            platform,
            db: database.pool.clone(),
            keyring: database.keyring.clone(),
            fingerprint_key: database.fingerprint_key.clone(),
            standing: agreement::Standing::default(),
            shutdown,
            app: OnceLock::new(),
        };
        server.github_if_configured().await?;
        // After a rotation of keys, this encrypts the stored secrets with the newest key.
        store::secrets::reseal(&server.db, &server.keyring).await?;
        Ok(server)
    }

    /// Waits until an App is configured, by this process or another.
    pub async fn github(&self) -> Arc<github::App> {
        loop {
            match self.github_if_configured().await {
                Ok(Some(app)) => return app,
                Ok(None) => {}
                Err(error) => tracing::warn!("cannot tell whether an App is configured: {error:#}"),
            }
            tokio::time::sleep(SETUP_POLL).await;
        }
    }

    pub async fn github_if_configured(&self) -> anyhow::Result<Option<Arc<github::App>>> {
        if self.app.get().is_none() {
            let stored = credentials::stored(&self.db, &self.keyring).await?;
            if let Some(credentials) = credentials::resolve(&self.settings.github, stored)? {
                let app = github::App::new(&self.settings.github.urls, credentials)?;
                self.app.get_or_init(|| Arc::new(app));
            }
        }
        Ok(self.app.get().cloned())
    }

    /// This process's bare copy of a repository, which holds what has been fetched so far.
    pub fn git(&self, id: RepoId) -> git::Repository {
        git::Repository::open_bare(self.settings.data_dir().join("git").join(id.to_string()))
    }

    /// Fetches from GitHub into this process's bare copy of the repository, and returns that copy.
    pub async fn fetch(&self, repo: &Repo, refspecs: &[impl AsRef<str>]) -> anyhow::Result<git::Repository> {
        let cache = self.git(repo.id);
        self.fetch_into(&cache, &repo.full_name, repo, refspecs).await.map(|()| cache)
    }

    /// Fetches the repository `full_name` with the token of the repository `reader`. Tries once more with a new token
    /// if GitHub refuses the first.
    pub async fn fetch_into(
        &self,
        cache: &git::Repository,
        full_name: &str,
        reader: &Repo,
        refspecs: &[impl AsRef<str>],
    ) -> anyhow::Result<()> {
        let app = self.github().await;
        let remote = |token| git::Remote { url: app.urls().git(full_name), token };
        let token = app.git_token(reader).await?;
        let fetched = match cache.fetch(&remote(token.clone()), refspecs).await {
            Err(git::Error::Refused(_)) => {
                app.invalidate_git_token(reader, &token).await;
                cache.fetch(&remote(app.git_token(reader).await?), refspecs).await
            }
            fetched => fetched,
        };
        fetched.context(FetchFailed)
    }

    pub fn run_url(&self, id: RunId) -> String {
        format!("{}/runs/{id}", self.public_url)
    }
}
