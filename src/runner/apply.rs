//! Applies a saved plan.

use std::{ffi::OsStr, io, path::PathBuf, time::Duration};

use anyhow::Context as _;
use tokio_util::sync::CancellationToken;
use walkdir::WalkDir;

use super::{
    Credentials, Error, Runner, Session, Workspace,
    bundle::{self, Manifest},
    diagnosis,
    files::read_within,
    init::{LOCK_LIMIT, StateIs},
    output::DATA_LIMIT,
    plan::SEALED,
    providers::{self, Need, lock},
};
use crate::run::{Cause, Outcome};

/// Long enough for someone's plan or small apply, and short enough to tell of a lock that a dead run left.
const LOCK_WAIT: &str = "-lock-timeout=10m";
const BACKUP_TIME: Duration = Duration::from_secs(5 * 60);
const STATE_LOST: &str = "The backend refused the new state, and the engine's own copy was cut short, as by a full disk. \
    What this apply created may be in no state: look for it at the provider before anyone plans again.";

/// A saved plan, unpacked at the path where it was made.
pub struct Restored {
    pub workspace: Workspace,
    manifest: Manifest,
    plan: PathBuf,
}

impl Restored {
    pub fn timeout(&self) -> Duration {
        self.manifest.settings.timeout
    }
}

pub struct Applied<'a> {
    pub outcome: Outcome,
    /// None if the engine changed nothing, because it never started or refused the plan.
    pub backup: Option<Backup<'a>>,
}

pub enum Backup<'a> {
    /// The state that the backend refused. It exists nowhere else, so store it before the outcome.
    Errored(Vec<u8>),
    /// Takes one more process, which nobody needs to wait for: store the outcome first.
    InBackend(Box<Session<'a>>),
}

impl Backup<'_> {
    /// None if the backend holds no state.
    pub async fn take(self) -> Result<Option<Vec<u8>>, Error> {
        let session = match self {
            Self::Errored(state) => return Ok(Some(state)),
            Self::InBackend(session) => session.with_more_time(BACKUP_TIME),
        };
        let pull = session.engine(&["state", "pull", "-no-color"]).args(session.early_var_files()).data().unhurried();
        let mut output = pull.run_past_hiccups().await?;
        // What there is of it must not become the error's text.
        let state = std::mem::take(&mut output.stdout);
        session.expect_success(output, Cause::Engine)?;
        if state.trim_ascii().is_empty() {
            return Ok(None);
        }
        // The engine exits with 0 even if a full disk cut its output short.
        if serde_json::from_slice::<serde::de::IgnoredAny>(&state).is_err() {
            session.log("[Terrace took no backup: the state was cut short, as by a full disk]");
            return Err(Error::failed(Cause::Engine, "`state pull` printed no whole state"));
        }
        Ok(Some(state))
    }
}

impl Runner {
    pub async fn restore(&self, bundle: Vec<u8>) -> Result<Restored, Error> {
        let manifest = bundle::manifest(&bundle).context("The saved plan cannot be read")?;
        let workspace = self.same_workspace(&manifest.folder).await.context("The run's folder cannot be made")?;
        let plan = workspace.visit(move |run| bundle::unpack(&bundle, run)).await;
        let plan = plan.and_then(|plan| workspace.give(SEALED, &plan)).context("The saved plan cannot be unpacked")?;
        Ok(Restored { workspace, manifest, plan })
    }

    pub async fn apply<'a>(
        &self,
        saved: &'a Restored,
        credentials: Credentials,
        stop: CancellationToken,
    ) -> Applied<'a> {
        let applied = async {
            let Restored { workspace, manifest, .. } = saved;
            let toolchain =
                stop.run_until_cancelled(self.versions.exactly(&manifest.programs)).await.ok_or(Error::Stopped)??;
            let mut session =
                self.session(workspace, &manifest.dir, &manifest.settings, toolchain, credentials, stop)?;
            session.mark_repository_root().await?;
            self.install_providers(&session).await?;
            if manifest.state == StateIs::ToBeCreated {
                create_state(&mut session).await?;
                return Ok(Applied { outcome: Outcome::Stale, backup: None });
            }
            // OpenTofu would apply the plan to whichever workspace the run's folder selects.
            if let Some(name) = &manifest.settings.workspace {
                session.set("TF_WORKSPACE", name);
            }
            apply(session, saved).await
        };
        applied.await.unwrap_or_else(|error: Error| Applied { outcome: error.into(), backup: None })
    }

    /// The plan's own folder may be there for a moment longer, if this machine made the plan.
    async fn same_workspace(&self, name: &str) -> io::Result<Workspace> {
        for _ in 0..600 {
            match Workspace::create(name, self.load.start()) {
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Workspace::remove_if_abandoned(name),
                made => return made,
            }
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        Workspace::create(name, self.load.start())
    }

    /// Links take the place of `init`. The engine checks what they lead to against the plan's lock file.
    async fn install_providers(&self, session: &Session<'_>) -> Result<(), Error> {
        let locks = session.workspace.visit(|run| {
            let lock_of = |dir: PathBuf| Some((read_within(run, &dir.join(lock::FILE), LOCK_LIMIT).ok()?, dir));
            Ok(bundle::working_dirs(run).into_iter().filter_map(lock_of).collect::<Vec<_>>())
        });
        let (mut links, mut complete) = (Vec::new(), true);
        for (lock, dir) in locks.await.context("reading lock files")? {
            for entry in lock::entries(&String::from_utf8_lossy(&lock)) {
                let at = providers::package_path(&dir.join(".terraform/providers"), &entry.source, &entry.version);
                match self.locate(session, &entry).await? {
                    Some(package) => links.push((package, at)),
                    None => complete = false,
                }
            }
        }
        if !complete {
            let init = session.engine(&["init", "-no-color", "-input=false", "-backend=false", "-lockfile=readonly"]);
            let output = init.args(session.early_var_files()).run_past_hiccups().await?;
            return session.expect_success(output, Cause::Setup).map(drop);
        }
        let link =
            session.workspace.visit(move |_| links.iter().try_for_each(|(package, at)| providers::link(package, at)));
        Ok(link.await.context("linking providers")?)
    }

    async fn locate(&self, session: &Session<'_>, entry: &lock::Entry) -> Result<Option<PathBuf>, Error> {
        let Some(cache) = &self.providers else {
            let mut mirrored =
                self.cli_config.paths().map(|it| providers::package_path(&it, &entry.source, &entry.version));
            return Ok(mirrored.find(|package| package.is_dir()));
        };
        let package = cache.obtain(self, session, &Need::exactly(entry)).await?;
        Ok(package.filter(|package| package.is_in(entry)).map(|package| package.path))
    }
}

async fn apply<'a>(session: Session<'a>, saved: &Restored) -> Result<Applied<'a>, Error> {
    let variables = if saved.manifest.needs_variables { session.late_var_files() } else { Vec::new() };
    let command = session.engine(&["apply", "-no-color", "-input=false", LOCK_WAIT]).args(variables).arg(&saved.plan);
    session.workspace.running.begins_to_grow();
    // Terragrunt can be told to try an apply again, and to exit with 0 after one that failed.
    let (output, halt) = command.env("TG_NO_AUTO_RETRY", "true").may_print_state().run_until_halted().await?;
    let is_believed = session.toolchain.terragrunt.is_none() || diagnosis::may_be_complete(&output);

    let outcome = if output.status.success() && is_believed {
        Outcome::Applied { warnings: after_apply(&session).await }
    } else if diagnosis::is_stale(&output) {
        return Ok(Applied { outcome: Outcome::Stale, backup: None });
    } else if let Some(state) = diagnosis::own_printed_state(&output).or(errored_state(&session).await) {
        if let Some(whole) = leading_json(&state) {
            let outcome = session.failure(Cause::StateNotStored, &output.complaint()).into();
            return Ok(Applied { outcome, backup: Some(Backup::Errored(whole.to_vec())) });
        }
        session.failure(Cause::Engine, &format!("{STATE_LOST}\n\n{}", output.complaint())).into()
    } else {
        match halt {
            _ if output.status.code().is_none() => session.failure(Cause::Killed, &output.complaint()).into(),
            Some(Error::Stopped) => Outcome::Cancelled,
            Some(Error::Failed(late)) => {
                session.failure(late.cause, &format!("{}\n\n{}", late.message, output.complaint())).into()
            }
            None => session.failure(Cause::Engine, &output.complaint()).into(),
        }
    };
    Ok(Applied { outcome, backup: Some(Backup::InBackend(Box::new(session))) })
}

/// None unless the text starts with a whole document.
fn leading_json(text: &[u8]) -> Option<&[u8]> {
    let mut documents = serde_json::Deserializer::from_slice(text).into_iter::<serde::de::IgnoredAny>();
    documents.next()?.ok()?;
    text.get(..documents.byte_offset())
}

async fn after_apply(session: &Session<'_>) -> Vec<String> {
    let mut warnings = Vec::new();
    for hook in &session.settings.after_apply {
        warnings.extend(session.hook("after_apply", hook).await.err().map(|error| error.to_string()));
    }
    warnings
}

/// A saved plan holds no such file, so one that is here comes from this apply.
async fn errored_state(session: &Session<'_>) -> Option<Vec<u8>> {
    let dir = session.dir.clone();
    let read = session.workspace.visit(move |run| {
        let mut entries = WalkDir::new(dir).into_iter().flatten();
        let file = entries.find(|entry| entry.file_name() == "errored.tfstate").ok_or(io::ErrorKind::NotFound)?;
        read_within(run, file.path(), DATA_LIMIT as u64)
    });
    read.await.ok()
}

/// The plan was made without the backend, so it cannot be applied to it. The plan that follows does the same thing,
/// and so keeps the approvals.
async fn create_state(session: &mut Session<'_>) -> Result<(), Error> {
    session.set("TF_WORKSPACE", "default");
    let init = session.engine(&["init", "-no-color", "-input=false", "-reconfigure"]).args(session.backend_config());
    session.expect_success(init.args(session.early_var_files()).run_past_hiccups().await?, Cause::Setup)?;

    // `init` has created the default workspace's state.
    let Some(name) = session.named_workspace() else { return Ok(()) };
    session.env.remove(OsStr::new("TF_WORKSPACE"));
    let create = session.engine(&["workspace", "new", "-no-color", LOCK_WAIT]).args(session.early_var_files());
    let output = create.args(["--", name]).run().await?;
    if !output.errors().contains("already exists") {
        session.expect_success(output, Cause::Engine)?;
    }
    Ok(())
}
