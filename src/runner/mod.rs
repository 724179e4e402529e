//! Runs engines, hooks and checks on code that nobody has reviewed yet. Knows nothing of the database or GitHub.
//! `docs/runs.md` says what a run does and what it can reach.

mod admission;
mod apply;
mod bundle;
mod cautions;
pub mod checks;
mod cli_config;
pub mod cloud_sign_in;
mod command;
mod daemons;
mod diagnosis;
mod dialect;
mod earlier_init;
pub mod environment;
mod extra_arguments;
mod fetcher;
mod files;
mod init;
pub mod limits;
mod log;
pub mod machine;
mod mask;
pub mod modules;
mod namespace;
pub mod network;
mod output;
mod plan;
pub mod planfile;
mod process_tree;
mod providers;
mod run_folders;
pub mod sandbox;
mod session;
mod state;
mod state_identity;
mod state_lock;
mod terragrunt;
mod unread_files;
mod variables;
pub mod versions;
mod workspace;

use std::{
    collections::BTreeMap,
    ffi::OsString,
    io,
    path::PathBuf,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use anyhow::Context as _;
use tokio_util::sync::CancellationToken;

pub use self::{
    admission::Shortage,
    apply::{Applied, ApplyRequest, Restored, SavedPlan},
    cautions::ApplyCredentials,
    cli_config::CliConfig,
    command::{Command, Output},
    dialect::Subcommand,
    fetcher::{Fetcher, ReadModule},
    mask::{Masks, Secrets},
    output::{DATA_LIMIT, TEXT_LIMIT},
    plan::{NewPowers, PlanRequest, Planned, Purpose},
    session::Session,
    state::Backup,
    state_identity::StateIdentity,
    workspace::Workspace,
};
use self::{
    mask::Origin,
    run_folders::RunFolder,
    sandbox::Sandbox,
    versions::{Downloads, Versions},
};
use crate::{
    layers::{Engine, Layer},
    run::{Cause, Failure, Outcome},
};

pub struct Settings {
    /// Where providers and downloaded engines are kept.
    pub cache: PathBuf,
    /// `TERRACE_ENGINE`
    pub engine: Option<Engine>,
    /// `TERRACE_DOWNLOADS`
    pub downloads: Downloads,
    /// None runs everything as the user would, with their whole environment.
    pub confinement: Option<Confinement>,
}

#[derive(Default)]
pub struct Confinement {
    /// `TERRACE_SANDBOX`
    pub mode: sandbox::Mode,
    /// `TERRACE_PLAN_MAX_*`
    pub limits: limits::Settings,
    /// `TERRACE_PASS_ENV`
    pub pass_env: Vec<String>,
    /// `TERRACE_SANDBOX_PATHS`
    pub paths: Vec<sandbox::Grant>,
    /// What no run may read, wherever it lies: the data folder, `TERRACE_CONFIG` and the files that hold secrets.
    pub hidden: Vec<PathBuf>,
    /// Masked in all output, and never inherited through a glob.
    pub secrets: Vec<String>,
    /// The variables that any phase of any layer is given. Their credentials are masked in every run, since a plan can show
    /// what an apply has left in the state.
    pub given: Vec<(String, String)>,
}

/// What the platform team hands to one run. None of it is saved with a plan.
#[derive(Clone, Default)]
pub struct Credentials {
    pub env: BTreeMap<String, String>,
    /// Each token is put in a file, whose path is the value of the variable that is its key. Tokens are masked.
    pub token_files: BTreeMap<String, String>,
    /// Where the run may take them.
    pub network: network::Rules,
}

/// Why a run ended without its result.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the run was stopped")]
    Stopped,
    #[error("{}", .0.message)]
    Failed(Failure),
}

impl Error {
    pub fn failed(cause: Cause, message: impl Into<String>) -> Self {
        Self::Failed(Failure::new(cause, message))
    }
}

impl From<anyhow::Error> for Error {
    fn from(error: anyhow::Error) -> Self {
        Self::failed(Cause::Setup, format!("{error:#}"))
    }
}

impl From<versions::Error> for Error {
    fn from(error: versions::Error) -> Self {
        Self::failed(Cause::Setup, error.to_string())
    }
}

impl From<Error> for Outcome {
    fn from(error: Error) -> Self {
        match error {
            Error::Stopped => Self::Cancelled,
            Error::Failed(failure) => Self::Failed(failure),
        }
    }
}

pub struct Runner {
    inherited: BTreeMap<OsString, OsString>,
    inherited_from: Origin,
    /// What is masked in every run.
    secrets: Secrets,
    sandbox: Option<Arc<Sandbox>>,
    /// None if runs are not confined.
    limits: Option<limits::Settings>,
    cli_config: CliConfig,
    /// None if the mirrors hold every provider unpacked already.
    providers: Option<providers::Cache>,
    load: admission::Load,
    fmt_cache: checks::FmtCache,
    pass_cache: checks::PassCache,
    pub versions: Versions,
}

impl Runner {
    pub fn new(settings: Settings) -> anyhow::Result<Self> {
        let cli_config = CliConfig::from_env()?;
        let cache = std::path::absolute(&settings.cache)?;
        let providers =
            (!cli_config.has_only_unpacked_providers()).then(|| providers::Cache::new(cache.join("providers")));
        let providers = providers.transpose().with_context(|| format!("cannot write to {}", cache.display()))?;
        let inherited_from = if settings.confinement.is_some() { Origin::Server } else { Origin::User };
        let limits = settings.confinement.as_ref().map(|confinement| confinement.limits);
        let (inherited, sandbox, secrets) = match settings.confinement {
            None => (std::env::vars_os().collect(), None, Secrets::default()),
            Some(confinement) => {
                let inherited =
                    environment::inherited(std::env::vars_os(), &confinement).context("TERRACE_PASS_ENV")?;
                let shared = cli_config.paths().chain(providers.iter().map(providers::Cache::packages));
                let readable = environment::paths(&inherited).chain(shared).map(sandbox::Grant::read);
                let sandbox = Sandbox::new(confinement.mode, readable.chain(confinement.paths), &confinement.hidden);
                let secrets = Secrets::of_server(&confinement.secrets, &confinement.given);
                (inherited, Some(Arc::new(sandbox)), secrets)
            }
        };

        let versions = Versions::new(cache.join("engines"), settings.engine, settings.downloads);
        Ok(Self {
            inherited,
            inherited_from,
            secrets,
            sandbox,
            limits,
            cli_config,
            providers,
            load: admission::Load::default(),
            fmt_cache: checks::FmtCache::default(),
            pass_cache: checks::PassCache::default(),
            versions,
        })
    }

    /// A folder whose path follows from `name` alone, so that it is the same on every worker. Fails with
    /// `ResourceBusy` if this machine can give that path to only one run at a time, and another run has it.
    pub fn workspace(&self, name: &str) -> io::Result<Workspace> {
        Workspace::create(RunFolder::named(name)?, self.load.start())
    }

    /// A folder for a second run while the first has the folder `name`. It has the same path where both can have that.
    pub fn workspace_beside(&self, name: &str) -> io::Result<Workspace> {
        if namespace::is_available() { self.workspace(name) } else { self.scratch() }
    }

    /// A folder for work whose path does not matter.
    pub fn scratch(&self) -> io::Result<Workspace> {
        Workspace::create(RunFolder::private()?, self.load.start())
    }

    /// What the machine, or the container, lacks for one more run. An idle runner never lacks memory.
    pub fn shortage(&self) -> Option<Shortage> {
        if !admission::has_disk(run_folders::PARENT.as_ref()) {
            Some(Shortage::Disk)
        } else {
            (!self.load.has_memory_for_another(machine::free_memory())).then_some(Shortage::Memory)
        }
    }

    /// Removes the folders that dead processes left, and providers that are no longer used. Blocks.
    pub fn tidy(&self) {
        run_folders::remove_abandoned();
        self.providers.iter().for_each(providers::Cache::tidy);
    }
}

/// What it takes to initialise a layer.
pub struct Setup<'a> {
    pub layer: &'a Layer,
    pub credentials: Credentials,
    /// None if no private modules are allowed.
    pub modules: Option<modules::Private<'a>>,
    /// The downloaded modules that have been judged. A plan fails if `init` installs anything else under their names.
    pub read_modules: Vec<ReadModule>,
    pub stop: CancellationToken,
}

/// For values that are whole after every step, so that another thread's panic leaves nothing to repair.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[expect(clippy::unwrap_used, reason = "the patterns are constants")]
fn pattern(text: &str) -> regex::Regex {
    regex::Regex::new(text).unwrap()
}
