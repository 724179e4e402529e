//! Everything that the people who run Terrace can set. `docs/settings.md` describes it for them.
//!
//! Each setting's `value_name` is its variable, so that clap's errors name it whichever way it was given.

mod containment;
mod credentials;
mod kubernetes;
mod network;
mod platform;
mod pools;
mod runner;
mod runs;
mod secret;
mod shared_rules;
mod substitute;

use std::{
    net::SocketAddr,
    path::{Path, PathBuf},
    sync::LazyLock,
    time::Duration,
};

use clap::{Args, ValueEnum};
use url::Url;

pub use self::{
    containment::Containment,
    credentials::{Grant, Oidc, Phase, PhaseVariables, SubjectScope},
    kubernetes::Kubernetes,
    platform::{Jira, Notify, NotifyEvent, Platform, Subject},
    pools::{Pool, Pools},
    runner::RunnerSettings,
    runs::{Concurrency, Engines, Runs, SandboxPath},
    secret::{AppKey, ClientSecret, DatabaseUrl, EncryptionKey, RunnerToken, WebhookSecret},
    shared_rules::SharedRules,
};
use crate::{common::ids::Repo, github, layers::RepoPatterns};

/// The settings of `terrace serve`.
#[derive(Args, Clone, Debug)]
pub struct Settings {
    /// The address to listen on
    #[arg(long, env = "TERRACE_LISTEN", value_name = "TERRACE_LISTEN", default_value = "127.0.0.1:4680", value_parser = address)]
    pub listen: SocketAddr,

    /// Where people and GitHub reach this server [default: from --listen]
    #[arg(long, env = "TERRACE_PUBLIC_URL", value_name = "TERRACE_PUBLIC_URL", value_parser = origin)]
    pub public_url: Option<Url>,

    /// The repositories to serve, as globs such as acme/* [default: those of the App's owner]
    #[arg(long, env = "TERRACE_REPOS", value_name = "TERRACE_REPOS")]
    pub repos: Option<RepoPatterns>,

    /// How long a worker may be silent before it counts as dead
    #[arg(long = "lease-seconds", env = "TERRACE_LEASE_SECONDS", value_name = "TERRACE_LEASE_SECONDS", default_value = "30", value_parser = seconds)]
    pub lease: Duration,

    /// How often to look for missed deliveries and schedules that are due
    #[arg(long = "sweep-seconds", env = "TERRACE_SWEEP_SECONDS", value_name = "TERRACE_SWEEP_SECONDS", default_value = "60", value_parser = seconds)]
    pub sweep: Duration,

    /// How often to look for pushes and installations of which GitHub logged no delivery
    #[arg(long = "survey-seconds", env = "TERRACE_SURVEY_SECONDS", value_name = "TERRACE_SURVEY_SECONDS", default_value = "900", value_parser = seconds)]
    pub survey: Duration,

    /// How long a plan runs before it gets a preview, which is a plan without the refresh
    #[arg(long = "preview-seconds", env = "TERRACE_PREVIEW_SECONDS", value_name = "TERRACE_PREVIEW_SECONDS", default_value = "10", value_parser = seconds)]
    pub preview_after: Duration,

    #[command(flatten)]
    pub storage: Storage,

    #[command(flatten)]
    pub github: GitHub,

    #[command(flatten)]
    pub runs: Runs,
}

impl Settings {
    /// Anyone can install a public App, so being installed is not enough.
    pub fn serves(&self, repo: &Repo, app_owner: &str) -> bool {
        repo.names().any(|full_name| match &self.repos {
            Some(patterns) => patterns.matches(&full_name),
            None => full_name.split_once('/').is_some_and(|(owner, _)| owner.eq_ignore_ascii_case(app_owner)),
        })
    }

    /// Reads `TERRACE_CONFIG`, and the variables that are meant for runs.
    pub fn platform(&self) -> anyhow::Result<Platform> {
        let file = self.storage.config.as_deref().map(Platform::load).transpose()?;
        file.unwrap_or_default().with_environment(&self.runs.pass_env)
    }

    pub fn data_dir(&self) -> &Path {
        &self.storage.data_dir.path
    }

    /// What no run may read: the data folder, `TERRACE_CONFIG` and the files that hold secrets.
    pub fn private_paths(&self) -> Vec<PathBuf> {
        let (Storage { database_url, encryption_key, config, .. }, github) = (&self.storage, &self.github);
        let storage = [Some(self.data_dir()), config.as_deref(), database_url.file(), encryption_key.file()];
        let app = [github.app_key.file(), github.webhook_secret.file(), github.client_secret.file()];
        storage.into_iter().chain(app).flatten().map(PathBuf::from).collect()
    }

    /// With no slash at its end. `listening` differs from the setting when that asks for any free port.
    pub fn public_url(&self, listening: SocketAddr) -> String {
        match &self.public_url {
            Some(url) => url.origin().ascii_serialization(),
            None if listening.ip().is_unspecified() => format!("http://127.0.0.1:{}", listening.port()),
            None => format!("http://{listening}"),
        }
    }
}

/// What it takes to read what a server has stored.
#[derive(Args, Clone, Debug)]
pub struct Storage {
    #[command(flatten)]
    pub data_dir: DataDir,

    #[command(flatten)]
    pub database_url: DatabaseUrl,

    #[command(flatten)]
    pub encryption_key: EncryptionKey,

    /// The platform team's YAML file: credentials, rules, backups and notifications
    #[arg(long, env = "TERRACE_CONFIG", value_name = "TERRACE_CONFIG")]
    pub config: Option<PathBuf>,
}

#[derive(Args, Clone, Debug)]
pub struct DataDir {
    /// The folder for caches, and for the database and its key unless those are set
    #[arg(long = "data-dir", id = "data-dir", env = "TERRACE_DATA_DIR", value_name = "TERRACE_DATA_DIR")]
    #[arg(default_value = USERS_DATA_DIR.as_os_str(), value_parser = absolute)]
    pub path: PathBuf,
}

/// Which GitHub to talk to, and as which App. What is not set here comes from the set-up page.
#[derive(Args, Clone, Debug)]
pub struct GitHub {
    /// The address of github.com, a ghe.com tenant or an Enterprise Server
    #[arg(
        long = "github-url",
        env = "TERRACE_GITHUB_URL",
        value_name = "TERRACE_GITHUB_URL",
        default_value = "https://github.com"
    )]
    pub urls: github::Urls,

    /// The App's numeric id [default: what set-up stored]
    #[arg(long, env = "TERRACE_APP_ID", value_name = "TERRACE_APP_ID")]
    pub app_id: Option<u64>,

    #[command(flatten)]
    pub app_key: AppKey,

    #[command(flatten)]
    pub webhook_secret: WebhookSecret,

    /// The App's client id, for signing in to the dashboard [default: what set-up stored]
    #[arg(long, env = "TERRACE_CLIENT_ID", value_name = "TERRACE_CLIENT_ID")]
    pub client_id: Option<String>,

    #[command(flatten)]
    pub client_secret: ClientSecret,
}

/// The part of the work that one process does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Role {
    All,
    /// Webhooks, the dashboard and the API
    Web,
    /// Decisions, plans, applies and reports
    Worker,
}

static USERS_DATA_DIR: LazyLock<PathBuf> = LazyLock::new(|| {
    let shared = std::env::var_os("XDG_DATA_HOME").filter(|path| !path.is_empty()).map(PathBuf::from);
    shared.or_else(|| Some(std::env::home_dir()?.join(".local/share"))).unwrap_or_default().join("terrace")
});

fn absolute(text: &str) -> std::io::Result<PathBuf> {
    std::path::absolute(text)
}

fn address(text: &str) -> Result<SocketAddr, &'static str> {
    let address = text.trim().replace("localhost:", "127.0.0.1:");
    address.parse().map_err(|_| "expected an address and a port, such as 0.0.0.0:4680")
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    match text.trim().parse() {
        Ok(seconds @ 1..=86_400) => Ok(Duration::from_secs(seconds)),
        _ => Err("expected a whole number of seconds, from 1 to 86400"),
    }
}

/// Parses `TERRACE_PUBLIC_URL`.
pub fn origin(text: &str) -> Result<Url, &'static str> {
    match Url::parse(text) {
        Ok(url) if matches!(url.scheme(), "http" | "https") && url.path() == "/" && url.query().is_none() => Ok(url),
        _ => Err("expected a URL with no path, such as https://terrace.example.com"),
    }
}
