//! Applies a saved plan: unpacks the folder in which the plan was made, runs the engine's `apply` there, and works out
//! from the engine's output what happened and whether there is a state to back up.

use std::{ffi::OsStr, path::PathBuf, time::Duration};

use anyhow::{Context as _, ensure};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::{
    Backup, Credentials, Error, Output, Runner, Session, Subcommand, Workspace,
    bundle::{self, Manifest},
    diagnosis,
    init::StatePresence,
    plan::SEALED,
    state,
    state_lock::{self, Refusal},
};
use crate::{
    layers::{Layer, Mode},
    run::{Cause, Outcome, StateLock},
};

const STATE_LOST: &str = "The backend refused the new state, and the engine's own copy was cut short, as by a full disk. \
    What this apply created may be in no state: look for it at the provider before anyone plans again.";
const STILL_ENCRYPTED: &str = "Terrace could not decrypt the refused state, so the backup is still encrypted with the \
    layer's own key, and `state push` will not take it. \"State backups\" in the manual says how to decrypt it.";

/// A saved plan as it was stored, after decryption.
pub struct SavedPlan {
    manifest: Manifest,
    bundle: Vec<u8>,
}

impl SavedPlan {
    pub fn read(bundle: Vec<u8>) -> Result<Self, Error> {
        Ok(Self { manifest: bundle::manifest(&bundle).context("The saved plan cannot be read")?, bundle })
    }

    /// Fails unless the bundle says that it was made in `folder`, of this layer and with its settings.
    pub fn ensure_made_for(bundle: &[u8], layer: &Layer, folder: &str) -> anyhow::Result<()> {
        ensure!(bundle.len() <= bundle::PACKED_LIMIT, "its saved plan is too large");
        let manifest = bundle::manifest(bundle).context("its saved plan cannot be read")?;
        let fits = manifest.folder == folder && manifest.dir == layer.dir && manifest.settings == layer.settings;
        ensure!(fits, "its saved plan is of another layer, or of other settings");
        Ok(())
    }

    /// The name for [`Runner::workspace`] that gives the path at which the plan was made.
    pub fn folder(&self) -> &str {
        &self.manifest.folder
    }

    pub fn timeout(&self) -> Duration {
        self.manifest.settings.timeout
    }

    pub fn is_destroy(&self) -> bool {
        self.manifest.mode == Mode::Destroy
    }

    /// The repository's files that the bundle lacks. `unpack` takes them from [`Workspace::left_out_files`].
    pub fn left_out(&self) -> &[String] {
        &self.manifest.left_out
    }

    pub async fn unpack(self, workspace: Workspace) -> Result<Restored, Error> {
        let (Self { manifest, bundle }, left_out) = (self, workspace.left_out_files());
        let plan = workspace.visit(move |run| bundle::unpack(&bundle, run, &left_out)).await;
        let plan = plan.and_then(|plan| workspace.give(SEALED, &plan)).context("The saved plan cannot be unpacked")?;
        Ok(Restored { workspace, manifest, plan })
    }
}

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

pub struct ApplyRequest {
    pub credentials: Credentials,
    pub stop: CancellationToken,
    /// Holds the backend's state lock for as long as the apply waits for it.
    pub awaited_lock: watch::Sender<Option<StateLock>>,
}

pub struct Applied<'a> {
    pub outcome: Outcome,
    /// None if the engine changed nothing, because it never started or refused the plan.
    pub backup: Option<Backup<'a>>,
}

impl Applied<'_> {
    fn nothing(outcome: Outcome) -> Self {
        Self { outcome, backup: None }
    }
}

impl Runner {
    pub async fn apply<'a>(&self, saved: &'a Restored, request: ApplyRequest) -> Applied<'a> {
        let ApplyRequest { credentials, stop, awaited_lock } = request;
        let applied = async {
            let mut session = self.prepare_apply(saved, credentials, stop).await?;
            // `Stale` has the layer planned again, this time against the state that is created here.
            if saved.manifest.state == StatePresence::ToBeCreated {
                create_state(&mut session).await?;
                return Ok(Applied::nothing(Outcome::Stale));
            }
            // OpenTofu would apply the plan to whichever workspace the run's folder selects.
            if let Some(name) = &saved.manifest.settings.workspace {
                session.set("TF_WORKSPACE", name);
            }
            // Everything is installed. Terragrunt's own `init` would need the registry again, and get no var files.
            session.set("TG_NO_AUTO_INIT", "true");
            session.workspace.running.begins_to_grow();
            if !saved.manifest.has_all_secrets {
                session.workspace.output.hold();
            }
            let (output, halt) = state_lock::apply_when_free(&session, &saved.plan, &awaited_lock).await?;
            Ok(conclude(session, output, halt).await)
        };
        // An error comes from before the engine's `apply`, so nothing of the plan can be live.
        let mut applied = applied.await.unwrap_or_else(|error| match error {
            Error::Stopped => Applied::nothing(Outcome::Withdrawn),
            Error::Failed(failure) => Applied::nothing(Error::failed(Cause::Setup, failure.message).into()),
        });
        if let Outcome::Failed(failure) = &mut applied.outcome {
            saved.workspace.refusals.explain(failure);
        }
        // A backup reads the new state anyway, and releases the log then.
        if !matches!(applied.backup, Some(Backup::InBackend(_))) {
            saved.workspace.output.release();
        }
        applied
    }

    async fn prepare_apply<'a>(
        &self,
        Restored { workspace, manifest, .. }: &'a Restored,
        credentials: Credentials,
        stop: CancellationToken,
    ) -> Result<Session<'a>, Error> {
        let toolchain = self.versions.exactly(&manifest.programs);
        let toolchain = stop.run_until_cancelled(toolchain).await.ok_or(Error::Stopped)??;
        let mut session = self.session(workspace, &manifest.dir, &manifest.settings, toolchain, credentials, stop)?;
        session.mark_repository_root().await?;
        session.unit_arguments = manifest.unit_arguments.clone();
        workspace.output.hide(&manifest.secrets);
        session.mask_variables(&manifest.variables).await;
        session.use_planned_variables(&manifest.variables).await?;
        self.restore_providers(&session).await?;
        Ok(session)
    }
}

/// What came of the engine's `apply`. `halt` says why Terrace interrupted it, if it did.
async fn conclude(session: Session<'_>, output: Output, halt: Option<Error>) -> Applied<'_> {
    let failed = |cause, text: &str| Outcome::from(session.failure(cause, text));
    let is_believed = session.toolchain.terragrunt.is_none() || diagnosis::may_be_complete(&output);

    let outcome = if output.status.success() && is_believed {
        Outcome::Applied { warnings: after_apply(&session).await }
    } else if diagnosis::is_stale(&output) {
        return Applied::nothing(Outcome::Stale);
    } else if let Some(refusal) = state_lock::refusal(&output) {
        return Applied::nothing(match (halt, refusal) {
            (Some(Error::Stopped), _) => Outcome::Withdrawn,
            (_, Refusal::Held(_)) => failed(Cause::StateLocked, &output.complaint()),
            (_, Refusal::Other) => failed(Cause::Setup, &output.complaint()),
        });
    } else if let Some(state) = diagnosis::own_printed_state(&output).or(session.errored_state().await) {
        if let Some(whole) = leading_json(&state) {
            return rescue(&session, whole, output.complaint()).await;
        }
        failed(Cause::Engine, &format!("{STATE_LOST}\n\n{}", output.complaint()))
    } else if output.status.code().is_none() && session.workspace.output.is_held() {
        // The secrets that a killed engine has generated are in no state.
        session.workspace.output.discard();
        failed(Cause::Killed, &format!("The engine ended with {}.", output.status))
    } else {
        mask_generated_secrets(&session).await;
        match halt {
            _ if output.status.code().is_none() => failed(Cause::Killed, &output.complaint()),
            Some(Error::Stopped) => Outcome::Cancelled,
            Some(Error::Failed(late)) => failed(late.cause, &format!("{}\n\n{}", late.message, output.complaint())),
            None => failed(Cause::Engine, &output.complaint()),
        }
    };
    Applied { outcome, backup: Some(Backup::InBackend(Box::new(session))) }
}

/// Makes the state that the backend refused the backup, in the form that `state push` takes.
async fn rescue<'a>(session: &Session<'a>, refused: &[u8], mut message: String) -> Applied<'a> {
    let mut backup = refused.to_vec();
    if state::is_encrypted(refused) {
        match session.clone().decrypted(refused).await {
            Ok(plain) => backup = plain,
            Err(error) => {
                session.log(&format!("[Terrace could not decrypt the refused state: {error}]"));
                message = format!("{STILL_ENCRYPTED}\n\n{message}");
            }
        }
    }
    session.mask_state(&backup);
    Applied { outcome: session.failure(Cause::StateNotStored, &message).into(), backup: Some(Backup::Errored(backup)) }
}

/// If the log is held for the secrets that the apply generates, reads them from the new state and releases the log. This
/// has to come before any output goes into the outcome.
async fn mask_generated_secrets(session: &Session<'_>) {
    if session.workspace.output.is_held() {
        session.mask_stored_state().await;
        session.workspace.output.release();
    }
}

/// None unless the text starts with a whole document.
fn leading_json(text: &[u8]) -> Option<&[u8]> {
    let mut documents = serde_json::Deserializer::from_slice(text).into_iter::<serde::de::IgnoredAny>();
    documents.next()?.ok()?;
    text.get(..documents.byte_offset())
}

/// Runs the layer's `after_apply` commands. The apply has succeeded by then, so their failures are only warnings.
async fn after_apply(session: &Session<'_>) -> Vec<String> {
    let mut warnings = Vec::new();
    for hook in &session.settings.after_apply {
        mask_generated_secrets(session).await;
        warnings.extend(session.hook("after_apply", hook).await.err().map(|error| error.to_string()));
    }
    warnings
}

/// Creates the layer's missing state in the backend. The plan was made without the backend, so it cannot be applied to
/// it. The plan that follows does the same thing, and so keeps the approvals.
async fn create_state(session: &mut Session<'_>) -> Result<(), Error> {
    session.set("TF_WORKSPACE", "default");
    let init = session.engine(Subcommand::Init).arg("-reconfigure").args(session.backend_config());
    let output = init.run_past_hiccups().await?;
    // The backend is set up before providers are looked for, and the apply's credentials may not reach their registry.
    if !(output.text().contains("Successfully configured the backend") && diagnosis::blames_providers(&output)) {
        session.expect_success(output, Cause::Setup)?;
    }

    // `init` has created the default workspace's state.
    let Some(name) = session.named_workspace() else { return Ok(()) };
    session.env.remove(OsStr::new("TF_WORKSPACE"));
    let output = session.engine(Subcommand::WorkspaceNew).arg(state_lock::LONG_WAIT).operand(name).run().await?;
    if !output.errors().contains("already exists") {
        session.expect_success(output, Cause::Engine)?;
    }
    Ok(())
}
