//! Reads a layer's state: from its backend, or from the file that the engine leaves if the backend refuses it.

use std::{collections::BTreeMap, ffi::OsStr, io, path::PathBuf, time::Duration};

use anyhow::Context as _;
use serde::{
    Deserialize,
    de::{DeserializeOwned, IgnoredAny},
};
use serde_json::{Value, json};
use walkdir::WalkDir;

use super::{
    Command, Error, Session, Subcommand, bundle,
    files::{read_within, write_within},
    output::DATA_LIMIT,
};
use crate::run::Cause;

const BACKUP_TIME: Duration = Duration::from_secs(5 * 60);
/// The state that the backend refused exists nowhere else until it is stored, so decrypting it must not take long.
const DECRYPTION_TIME: Duration = Duration::from_secs(60);

/// The parts of a state that Terrace looks at.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct StoredState {
    /// Empty if no state is stored.
    pub lineage: String,
    pub outputs: BTreeMap<String, StoredOutput>,
    encrypted_data: Option<IgnoredAny>,
}

#[derive(Deserialize)]
pub(super) struct StoredOutput {
    pub value: Value,
}

/// Where the state to back up after an apply comes from.
pub enum Backup<'a> {
    /// The state that the backend refused. It exists nowhere else, so store it before the outcome.
    Errored(Vec<u8>),
    /// The state is in the backend. Pulling it takes one more process, which nobody needs to wait for: store the
    /// outcome first.
    InBackend(Box<Session<'a>>),
}

impl Backup<'_> {
    /// None if the backend holds no state.
    pub async fn take(self) -> Result<Option<Vec<u8>>, Error> {
        match self {
            Self::Errored(state) => Ok(Some(state)),
            Self::InBackend(session) => {
                let session = session.with_more_time(BACKUP_TIME);
                let pulled = pull(session.engine(Subcommand::StatePull).at_low_priority()).await;
                // An apply that generates secrets has its log held until they are known.
                match &pulled {
                    Ok(state) if session.workspace.output.is_held() => {
                        state.iter().for_each(|state| session.mask_state(state));
                        session.workspace.output.release();
                    }
                    _ => session.workspace.output.discard(),
                }
                pulled
            }
        }
    }
}

impl Session<'_> {
    /// The parts of the layer's state that `T` has, or its default if no state is stored.
    pub(super) async fn stored_state<T: DeserializeOwned + Default>(&self) -> Result<T, Error> {
        let Some(state) = pull(self.engine(Subcommand::StatePull)).await? else { return Ok(T::default()) };
        // The parser's own error could quote the state.
        serde_json::from_slice(&state).map_err(|_| Error::failed(Cause::Engine, "`state pull` printed no state"))
    }

    /// The `errored.tfstate` of this apply. A saved plan holds no such file.
    pub(super) async fn errored_state(&self) -> Option<Vec<u8>> {
        let dir = self.dir.clone();
        let read = self.workspace.visit(move |run| {
            let mut entries = WalkDir::new(dir).into_iter().flatten();
            let file = entries.find(|entry| entry.file_name() == "errored.tfstate").ok_or(io::ErrorKind::NotFound)?;
            read_within(run, file.path(), DATA_LIMIT as u64)
        });
        read.await.ok()
    }

    /// OpenTofu encrypts `errored.tfstate` like the layer's state, but `state push` takes only a plain one. So the
    /// engine is made to read the file as a local state, and to print it. This leaves the session without its backend.
    pub(super) async fn decrypted(self, state: &[u8]) -> Result<Vec<u8>, Error> {
        let mut session = self.with_more_time(DECRYPTION_TIME);
        let (dir, home, state) = (session.dir.clone(), session.workspace.home(), state.to_vec());
        let swap_backend = session.workspace.visit(move |run| -> io::Result<PathBuf> {
            let working_dir = bundle::working_dirs_of(&dir).pop().ok_or(io::ErrorKind::NotFound)?;
            let backend = json!({"terraform": {"backend": {"local": {"path": home.join("refused.tfstate")}}}});
            write_within(run, &home, "refused.tfstate", &state)?;
            write_within(run, &working_dir, "~terrace_override.tf.json", backend.to_string().as_bytes())?;
            Ok(working_dir)
        });
        let working_dir = swap_backend.await.context("pointing the engine at the refused state")?;
        // Terragrunt, and flags from the environment, would add the real backend's settings.
        session.bypass_terragrunt(working_dir);
        session.env.remove(OsStr::new("TF_CLI_ARGS_init"));
        session.set("TF_WORKSPACE", "default");
        // `init` sets the backend up first, and whatever it fails to install after that is not needed.
        session.engine(Subcommand::Init).args(["-reconfigure", "-get=false"]).run().await?;
        let plain = pull(session.engine(Subcommand::StatePull)).await?;
        plain.ok_or_else(|| Error::failed(Cause::Engine, "`state pull` printed nothing"))
    }
}

pub(super) fn is_encrypted(state: &[u8]) -> bool {
    serde_json::from_slice::<StoredState>(state).is_ok_and(|state| state.encrypted_data.is_some())
}

/// Runs a `state pull`. None if the backend holds no state.
async fn pull(command: Command<'_>) -> Result<Option<Vec<u8>>, Error> {
    let session = command.session;
    let mut output = command.data().run_past_hiccups().await?;
    // What there is of the state must not become the error's text.
    let state = std::mem::take(&mut output.stdout);
    session.expect_success(output, Cause::Engine)?;
    if state.trim_ascii().is_empty() {
        return Ok(None);
    }
    // The engine exits with 0 even if a full disk cut its output short.
    if serde_json::from_slice::<IgnoredAny>(&state).is_err() {
        session.log("[The state that the engine printed was cut short, as by a full disk]");
        return Err(Error::failed(Cause::Engine, "`state pull` printed no whole state"));
    }
    Ok(Some(state))
}
