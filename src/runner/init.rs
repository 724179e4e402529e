//! Gets a layer's folder ready for the engine: hooks, backend, modules, providers and workspace.
//!
//! In this file, `Workspace` is the run's private folder, while a named workspace is Terraform's. `Workspace::visit`
//! works on that folder's files from a thread that can reach no others.

use std::{fs, io};

use anyhow::Context as _;
use serde_json::Value;

use super::{
    Command, Error, Output, Runner, Session, Setup, Subcommand, Workspace, diagnosis,
    files::{resolve_within, write_within},
    modules::{Mirrors, Private},
    output::DATA_LIMIT,
    providers::{Cache, Need, Package, lock},
    state::StoredState,
    versions::Toolchain,
};
use crate::run::Cause;

/// Override files apply in the order of their names.
const OVERRIDE: &str = "zz_terrace_override.tf";
const LOCAL_BACKEND: &str = "terraform {\n  backend \"local\" {}\n}\n";

/// Whether the backend has the layer's state.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StatePresence {
    #[serde(rename = "there")]
    Exists,
    ToBeCreated,
}

impl Runner {
    /// The programs that the layer, whose code is in the workspace, asks for.
    pub(super) async fn toolchain_for(&self, workspace: &Workspace, setup: &Setup<'_>) -> Result<Toolchain, Error> {
        let (layer, code) = (setup.layer, workspace.code());
        let toolchain = self.versions.choose(&code, &layer.dir, &layer.settings, &layer.dependencies);
        Ok(setup.stop.run_until_cancelled(toolchain).await.ok_or(Error::Stopped)??)
    }

    /// Chooses the engine, and runs the layer's `before_init` commands.
    pub(super) async fn begin<'a, 's: 'a>(
        &self,
        workspace: &'a Workspace,
        setup: &Setup<'s>,
    ) -> Result<Session<'a>, Error> {
        let Setup { layer, credentials, stop, .. } = setup;
        let toolchain = self.toolchain_for(workspace, setup).await?;
        let mut session =
            self.session(workspace, &layer.dir, &layer.settings, toolchain, credentials.clone(), stop.clone())?;
        session.sensitive_reads.clone_from(&layer.sensitive_reads);
        session.mark_repository_root().await?;
        let prepare = async {
            session.generate_stack(layer).await?;
            for hook in &layer.settings.before_init {
                session.hook("before_init", hook).await?;
            }
            session.unit_arguments = session.read_unit_arguments(layer).await?;
            Ok(())
        };
        let prepared: Result<(), Error> = prepare.await;
        // Only now, since a hook may have written a var file, and printed it too.
        session.mask_variables(&Default::default()).await;
        prepared.map_err(|error| error.masked(workspace))?;
        Ok(session)
    }

    /// Releases the backend's state lock. The layer's code must be in the workspace.
    pub async fn force_unlock(&self, workspace: &Workspace, setup: Setup<'_>, lock_id: &str) -> Result<(), Error> {
        self.unlock(workspace, setup, lock_id).await.map_err(|error| workspace.refusals.explain_error(error))
    }

    async fn unlock(&self, workspace: &Workspace, setup: Setup<'_>, lock_id: &str) -> Result<(), Error> {
        let mut session = self.begin(workspace, &setup).await?;
        if Init::new(self, &mut session, setup.modules.as_ref()).run().await? == StatePresence::ToBeCreated {
            return Err(Error::failed(Cause::Setup, "The layer's state does not exist, so it has no lock."));
        }
        let unlock = session.engine(Subcommand::ForceUnlock);
        session.expect_success(unlock.operand(lock_id).run().await?, Cause::Engine).map(drop)
    }
}

impl Session<'_> {
    pub(super) async fn hook(&self, rule: &str, words: &[String]) -> Result<(), Error> {
        let Some((program, args)) = words.split_first() else { return Ok(()) };
        let output = self.command(program).args(args).run().await?;
        if output.status.success() {
            return Ok(());
        }
        Err(self.failure(Cause::Setup, &format!("The {rule} command `{program}` failed.\n\n{}", output.complaint())))
    }

    /// `init`'s flags for the layer's real backend.
    pub(super) fn backend_config(&self) -> Vec<String> {
        let value = |item: &String| if item.contains('=') { item.clone() } else { self.path_for_engine(item) };
        self.settings.backend_config.iter().map(|item| format!("-backend-config={}", value(item))).collect()
    }

    /// Removes the file by which [`Init::for_plan`] swapped the backend for a local one.
    pub(super) async fn remove_override(&self) -> Result<(), Error> {
        self.put(OVERRIDE, None).await
    }

    /// Writes or removes a file of the layer's folder.
    pub(super) async fn put(&self, name: &'static str, content: Option<&str>) -> Result<(), Error> {
        let (dir, content) = (self.dir.clone(), content.map(String::from));
        let put = self.workspace.visit(move |run| match content {
            Some(content) => write_within(run, &dir, name, content.as_bytes()),
            None => resolve_within(run, &dir).map(|dir| drop(fs::remove_file(dir.join(name)))),
        });
        Ok(put.await.with_context(|| format!("writing {name}"))?)
    }
}

/// One `init` of a layer, with as many runs of the engine as its modules and providers take.
pub(super) struct Init<'i, 'a, 'p> {
    runner: &'i Runner,
    session: &'i mut Session<'a>,
    private: Option<&'i Private<'p>>,
    mirrors: Mirrors,
}

impl<'i, 'a, 'p> Init<'i, 'a, 'p> {
    pub fn new(runner: &'i Runner, session: &'i mut Session<'a>, private: Option<&'i Private<'p>>) -> Self {
        Self { runner, session, private, mirrors: Mirrors::default() }
    }

    /// Initialises the layer's real backend and selects its workspace, without creating a state that is missing.
    pub async fn run(&mut self) -> Result<StatePresence, Error> {
        self.fetch_new_modules().await?;
        let backend = self.session.backend_config();
        let Some(name) = self.session.named_workspace() else {
            let output = self.with_providers(&backend).await?;
            if diagnosis::may_not_create_state(&output) {
                return Ok(StatePresence::ToBeCreated);
            }
            // A unit may allow mock outputs for `plan` alone, which then initialises it or fails as a plan.
            if backend.is_empty() && diagnosis::lacks_dependency(&output) {
                return Ok(StatePresence::Exists);
            }
            return self.expect_success(output).map(|()| StatePresence::Exists);
        };

        // Most backends create the workspace that TF_WORKSPACE names as soon as they read it. If the file
        // `.terraform/environment` names it instead, `init` looks first, and fails or selects another if it is missing.
        let data_dir = self.session.dir.join(".terraform");
        let (dir, selected) = (self.session.dir.clone(), name.to_owned());
        let select = self.session.workspace.visit(move |run| -> io::Result<()> {
            let data_dir = resolve_within(run, &dir)?.join(".terraform");
            fs::create_dir_all(&data_dir)?;
            write_within(run, &data_dir, "environment", selected.as_bytes())
        });
        select.await.context("selecting the workspace")?;
        self.session.env.retain(|name, _| name != "TF_WORKSPACE");
        let output = self.with_providers(&backend).await?;
        let missing = diagnosis::lacks_workspace(&output) || diagnosis::may_not_create_state(&output) || {
            self.expect_success(output)?;
            let selected = self.session.workspace.read(&data_dir.join("environment"), 4096).await;
            selected.context("reading the selected workspace")?.trim_ascii() != name.as_bytes()
        };
        if missing {
            self.confirm_missing_in_s3(name).await?;
        }
        self.session.set("TF_WORKSPACE", name);
        Ok(if missing { StatePresence::ToBeCreated } else { StatePresence::Exists })
    }

    /// If the `s3` backend may not list the bucket, it says that no workspace exists, and gives no error. So this asks
    /// for the workspace's object by its key, as if it were the default workspace's.
    async fn confirm_missing_in_s3(&mut self, workspace: &str) -> Result<(), Error> {
        let record = self.session.dir.join(".terraform/terraform.tfstate");
        let record = self.session.workspace.read(&record, DATA_LIMIT as u64).await.unwrap_or_default();
        let backend = &serde_json::from_slice::<Value>(&record).unwrap_or_default()["backend"];
        let (Some("s3"), Some(key)) = (backend["type"].as_str(), backend["config"]["key"].as_str()) else {
            return Ok(());
        };
        let prefix = backend["config"]["workspace_key_prefix"].as_str().unwrap_or("env:");
        let key = format!("{prefix}/{workspace}/{key}").trim_start_matches('/').to_owned();

        self.session.set("TF_WORKSPACE", "default");
        let mut flags = self.session.backend_config();
        flags.extend(["-reconfigure".to_owned(), format!("-backend-config=key={key}")]);
        let output = self.with_providers(&flags).await?;
        let stored = match self.expect_success(output) {
            Ok(()) => self.session.stored_state::<StoredState>().await,
            Err(error) => Err(error),
        };
        let problem = match stored {
            Ok(state) if state.lineage.is_empty() => return Ok(()),
            Ok(_) => format!("The workspace `{workspace}` has a state at `{key}`, but the engine does not find it."),
            Err(Error::Failed(failure)) if failure.cause != Cause::Timeout => {
                format!("Terrace cannot tell whether the workspace `{workspace}` exists.\n\n{}", failure.message)
            }
            Err(halt) => return Err(halt),
        };
        let advice = format!(
            "The plan's credentials have to be allowed to list the bucket's workspaces (`s3:ListBucket` for \
             `{prefix}/`), or a live workspace would be planned as empty."
        );
        Err(self.session.failure(Cause::Setup, &format!("{advice} {problem}")))
    }

    /// If the state is missing, swaps the backend for an empty local one, so that the plan creates nothing.
    pub async fn for_plan(mut self) -> Result<StatePresence, Error> {
        if self.run().await? == StatePresence::Exists {
            return Ok(StatePresence::Exists);
        }
        self.session.log("[The state does not exist yet, so Terrace plans against an empty one]");
        self.session.put(OVERRIDE, Some(LOCAL_BACKEND)).await?;
        let output = self.with_providers(&["-reconfigure".to_owned()]).await?;
        self.expect_success(output).map(|()| StatePresence::ToBeCreated)
    }

    fn expect_success(&self, output: Output) -> Result<(), Error> {
        let cause = if diagnosis::lacks_dependency(&output) { Cause::Engine } else { Cause::Setup };
        self.session.expect_success(output, cause).map(drop)
    }

    /// Runs `init` with the worker's cache of providers if that can serve the layer, and else without it.
    async fn with_providers(&mut self, flags: &[String]) -> Result<Output, Error> {
        let runner = self.runner;
        if let Some(cache) = runner.providers.as_ref().filter(|_| self.session.dialect.has_lock_file()) {
            let dir = self.session.dir.clone();
            let lock = self.session.workspace.visit(move |run| Ok(lock::text(run, &dir))).await;
            let lock = lock.context("reading the lock file")?;
            if let Some(output) = self.with_cache(cache, lock.as_deref(), flags).await? {
                return Ok(output);
            }
            self.session.log("[The worker's cache cannot serve this layer's providers, so the run installs its own]");
            self.session.put(lock::FILE, lock.as_deref()).await?;
        }
        self.with_modules(flags).await
    }

    /// Runs `init` on the cache's providers. None if that fails on a provider: the engine then installs them itself.
    async fn with_cache(
        &mut self,
        cache: &Cache,
        lock: Option<&str>,
        flags: &[String],
    ) -> Result<Option<Output>, Error> {
        let served = cache.serve(self.runner, self.session, lock.unwrap_or_default()).await?;
        let Some(served) = served else { return Ok(None) };
        let served = lock.map(|_| served.as_str());
        if served != lock {
            self.session.put(lock::FILE, served).await?;
        }
        let flags = [flags, &[format!("-plugin-dir={}", cache.packages().display())]].concat();

        let output = self.with_modules(&flags).await?;
        // Only the engine knows all that a layer without a lock file needs. It has just said so.
        let needs = Need::unlocked(&output.text(), self.session.toolchain.engine.release.engine);
        let mut packages = Vec::new();
        for need in &needs {
            packages.extend(cache.obtain(self.runner, self.session, need).await?);
        }
        // The engine chose from what the cache held before, which may have been outdated or damaged.
        let chosen = if needs.is_empty() { Vec::new() } else { self.session.chosen_providers().await? };
        let is_chosen = |package: &Package| chosen.iter().any(|entry| package.is_in(entry));
        let output = if !packages.iter().all(is_chosen) {
            self.session.put(lock::FILE, served).await?;
            self.with_modules(&flags).await?
        } else {
            output
        };
        Ok(Some(output).filter(|output| !diagnosis::blames_providers(output)))
    }

    /// Repeats `init` for as long as it fails and has downloaded modules that call further private modules.
    async fn with_modules(&mut self, flags: &[String]) -> Result<Output, Error> {
        loop {
            let output = self.init(flags).run().await?;
            if output.status.success() || !self.fetch_new_modules().await? {
                return self.init(flags).repeat_past_hiccups(output).await;
            }
        }
    }

    fn init(&self, args: &[String]) -> Command<'_> {
        self.session.engine(Subcommand::Init).args(args)
    }

    /// Mirrors the private module repositories that the code names and that were not met before. True if there are any.
    async fn fetch_new_modules(&mut self) -> Result<bool, Error> {
        match self.private {
            Some(private) => self.mirrors.extend(private, self.session).await,
            None => Ok(false),
        }
    }
}
