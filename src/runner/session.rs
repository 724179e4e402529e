//! A session holds what the commands of one run (a plan or an apply) share: folder, environment, sandbox, engine and
//! deadline. Every process of the run is started through it.

use std::{
    collections::{BTreeMap, BTreeSet},
    ffi::{OsStr, OsString},
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::Context as _;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::{
    Command, Credentials, Error, Runner, Subcommand, Workspace, cloud_sign_in,
    dialect::{Dialect, OLDEST_TERRAFORM},
    environment::RESERVED,
    extra_arguments::UnitArguments,
    network,
    sandbox::{Grant, Sandbox},
    terragrunt,
    versions::Toolchain,
};
use crate::{layers::RunSettings, run::Cause};

#[derive(Clone)]
pub struct Session<'a> {
    /// The run's private folder, which is not a Terraform workspace.
    pub workspace: &'a Workspace,
    /// The layer's folder, in which commands start.
    pub dir: PathBuf,
    pub settings: &'a RunSettings,
    pub toolchain: Toolchain,
    /// What this version of the engine takes on its command line.
    pub(super) dialect: &'static Dialect,
    /// Absolute, or relative to `dir`. A later one outranks an earlier one.
    pub(super) var_files: Vec<String>,
    pub(super) unit_arguments: UnitArguments,
    /// As in [`crate::layers::Layer`]. Empty for an apply, whose saved plan has the secrets.
    pub(super) sensitive_reads: BTreeSet<String>,
    pub(super) paths: Paths,
    pub(super) env: BTreeMap<OsString, OsString>,
    pub(super) sandbox: Option<Arc<Sandbox>>,
    /// The paths that this run may reach, besides those that the sandbox allows all runs.
    pub(super) grants: Vec<Grant>,
    pub(super) network: network::Rules,
    stop: CancellationToken,
    deadline: Instant,
}

/// The path at which commands find themselves.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Paths {
    /// The one that every run of the layer has.
    OfLayer,
    /// For checks, whose reports name files that Terrace then has to find.
    Real,
}

impl Runner {
    /// Sets up the environment and the sandbox of a run's commands. The layer's `timeout` starts here.
    pub fn session<'a>(
        &self,
        workspace: &'a Workspace,
        dir: &str,
        settings: &'a RunSettings,
        toolchain: Toolchain,
        credentials: Credentials,
        stop: CancellationToken,
    ) -> Result<Session<'a>, Error> {
        let engine = &toolchain.engine.release;
        let dialect = Dialect::of(engine)
            .with_context(|| format!("{engine} is too old: Terrace needs Terraform {OLDEST_TERRAFORM} or later"))?;
        toolchain.terragrunt.iter().try_for_each(|program| terragrunt::refuse_if_too_old(&program.release))?;
        self.mask_credentials(workspace, settings, &credentials);
        let mut grants = vec![Grant::write(workspace.writable()), Grant::read(workspace.given())];
        grants.extend(toolchain.terragrunt.iter().chain([&toolchain.engine]).map(|program| Grant::read(&program.path)));
        let mut session = Session {
            workspace,
            dir: workspace.code().join(dir).components().collect(),
            settings,
            toolchain,
            dialect,
            var_files: settings.var_files.clone(),
            unit_arguments: UnitArguments::default(),
            sensitive_reads: BTreeSet::new(),
            paths: Paths::OfLayer,
            env: self.inherited.clone(),
            sandbox: self.sandbox.clone(),
            grants,
            network: credentials.network.clone(),
            stop,
            deadline: Instant::now() + settings.timeout,
        };

        for (name, value) in &settings.env {
            if RESERVED.contains(&name.as_str()) {
                session.log(&format!("[Terrace sets {name} itself, and ignored the `env` rule for it]"));
            } else {
                session.set(name, value);
            }
        }
        let is_given = |name: &str| credentials.env.contains_key(name) || credentials.token_files.contains_key(name);
        for name in cloud_sign_in::outranking(is_given) {
            session.env.remove(OsStr::new(name));
        }
        for (name, value) in &credentials.env {
            session.set(name, value);
        }
        for (number, (name, token)) in credentials.token_files.iter().enumerate() {
            let file = workspace.give(&format!("token-{number}"), token.as_bytes()).context("writing a token file")?;
            session.set(name, workspace.seen(&file));
        }
        session.set_own_variables(self.cli_config.sets_plugin_cache);
        Ok(session)
    }
}

impl<'a> Session<'a> {
    pub fn command(&self, program: impl AsRef<Path>) -> Command<'_> {
        Command::new(self, program.as_ref())
    }

    /// One of the engine's commands, with the variables if it takes them, through Terragrunt if the layer is a unit.
    pub fn engine(&self, subcommand: Subcommand) -> Command<'_> {
        let mut command = match &self.toolchain.terragrunt {
            Some(terragrunt) => self.command(&terragrunt.path).args(["run", "--"]),
            None => self.command(&self.toolchain.engine.path),
        };
        command.is_engine = true;
        self.with_variables(command.args(subcommand.words()), subcommand)
    }

    /// None for the default workspace.
    pub(super) fn named_workspace(&self) -> Option<&'a str> {
        self.settings.workspace.as_deref().filter(|name| *name != "default")
    }

    /// A file of the layer's folder, as the engine has to be told it: Terragrunt starts the engine in another folder.
    pub(super) fn path_for_engine(&self, file: &str) -> String {
        if self.toolchain.terragrunt.is_some() { self.dir.join(file).display().to_string() } else { file.to_owned() }
    }

    /// Commands start in `dir` from now on, and see it at its real path.
    pub(super) fn work_at_real_path(&mut self, dir: PathBuf) {
        (self.dir, self.paths) = (dir, Paths::Real);
        let workspace = self.workspace;
        for value in self.env.values_mut().filter(|value| Path::new(value).is_absolute()) {
            *value = workspace.real(Path::new(value)).into();
        }
    }

    pub fn log(&self, text: &str) {
        self.workspace.output.note(text);
    }

    pub(super) fn set(&mut self, name: &str, value: impl AsRef<OsStr>) {
        self.env.insert(name.into(), value.as_ref().to_owned());
    }

    /// A session with a new deadline that cannot be stopped, for what must still be done after a stop or a timeout.
    pub(super) fn with_more_time(self, time: Duration) -> Self {
        Self { stop: CancellationToken::new(), deadline: Instant::now() + time, ..self }
    }

    pub(super) fn check_running(&self) -> Result<(), Error> {
        if self.stop.is_cancelled() {
            Err(Error::Stopped)
        } else if Instant::now() >= self.deadline {
            Err(self.timed_out())
        } else {
            Ok(())
        }
    }

    /// Resolves once the run has to end.
    pub(super) async fn halted(&self) -> Error {
        tokio::select! {
            () = self.stop.cancelled() => Error::Stopped,
            () = tokio::time::sleep_until(self.deadline) => self.timed_out(),
        }
    }

    /// Awaits `work`, unless the run is stopped or times out first. Commands see to that themselves.
    pub(super) async fn unless_halted<T>(&self, work: impl Future<Output = T>) -> Result<T, Error> {
        tokio::select! {
            done = work => Ok(done),
            halt = self.halted() => Err(halt),
        }
    }

    fn timed_out(&self) -> Error {
        let limit = humantime::format_duration(self.settings.timeout);
        Error::failed(
            Cause::Timeout,
            format!("The run was stopped at its timeout of {limit}. The `timeout` rule sets it."),
        )
    }

    /// Sets the environment variables that Terrace itself needs the engine and Terragrunt to have.
    fn set_own_variables(&mut self, config_sets_plugin_cache: bool) {
        let home = self.workspace.seen(&self.workspace.home());
        self.set("TMPDIR", self.workspace.seen(&self.workspace.tmp()));
        self.set("TF_IN_AUTOMATION", "1");
        self.set("TF_INPUT", "0");
        self.set("GIT_TERMINAL_PROMPT", "0");
        self.env.entry("CHECKPOINT_DISABLE".into()).or_insert_with(|| "1".into());
        // Engines and providers are Go programs, which by default collect garbage all through their short lives. At 300,
        // a plan with the AWS provider would outgrow the memory that is set aside for a run.
        self.env.entry("GOGC".into()).or_insert_with(|| "200".into());
        // Engines make new TLS keys whenever they start a provider, which is a third of a small plan's time. The keys
        // keep other processes off the provider's socket, which lies in TMPDIR, where this sandbox does the same.
        if self.sandbox.as_deref().is_some_and(Sandbox::confines_sockets) {
            self.env.entry("TF_DISABLE_PLUGIN_TLS".into()).or_insert_with(|| "1".into());
        }
        for elsewhere in ["TF_DATA_DIR", "TG_DOWNLOAD_DIR", "TF_PLUGIN_CACHE_DIR", "PLUGIN_UNIX_SOCKET_DIR"] {
            self.env.remove(OsStr::new(elsewhere));
        }
        // A shared plugin cache is not safe in parallel, and only this variable outranks the CLI config's `plugin_cache_dir`.
        if config_sets_plugin_cache || self.sandbox.is_none() {
            // An engine without a lock file has its providers saved with the plan, and `HOME` is not saved.
            let cache =
                if self.dialect.has_lock_file() { home.clone() } else { self.workspace.seen(&self.workspace.tmp()) };
            self.set("TF_PLUGIN_CACHE_DIR", cache);
        }
        if self.sandbox.is_some() {
            self.set("HOME", &home);
        }
        if self.toolchain.terragrunt.is_some() {
            self.set("TG_TF_PATH", self.toolchain.engine.path.clone());
            for flag in ["TG_NON_INTERACTIVE", "TG_TF_FORWARD_STDOUT", "TG_NO_COLOR"] {
                self.set(flag, "true");
            }
        }
    }
}
