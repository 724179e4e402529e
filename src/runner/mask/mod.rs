//! Keeps secrets out of all that a run shows. The engine hides a sensitive value only where the value still carries its
//! mark, so Terrace collects the values themselves, and replaces them wherever they turn up.
//!
//! | File | Job |
//! |---|---|
//! | `secrets.rs` | The set of secrets, and the further secrets that lie inside one |
//! | `settings.rs` | Tells a credential from a harmless setting |
//! | `declared.rs` | Finds the values that the code declares sensitive |
//! | `forms.rs`, `matcher.rs` | How a secret may be printed, and finding it in text |
//!
//! What the state and the plan mark is read in `planfile/sensitive.rs`. This file has the steps at which a run learns
//! of secrets.

mod declared;
mod forms;
mod matcher;
mod secrets;
mod settings;
#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, ffi::OsString, time::Duration};

use self::declared::VariableSources;
pub use self::{matcher::Masks, secrets::Secrets, settings::Origin};
use super::{
    Credentials, Error, Runner, Session, Subcommand, Workspace,
    files::small_text,
    planfile::{self, SavedVariables},
};
use crate::layers::RunSettings;

/// How long a run may take to learn what to mask, also after a stop or its timeout.
pub(super) const TIME_TO_LEARN: Duration = Duration::from_secs(60);

impl Runner {
    /// Masks the credentials that a run inherits, and those that its phase and its layer's rules give it.
    pub(super) fn mask_credentials(&self, workspace: &Workspace, settings: &RunSettings, credentials: &Credentials) {
        let mut secrets = self.secrets.clone();
        for (name, value) in as_text(&self.inherited) {
            secrets.add_variable(name, value, self.inherited_from);
        }
        for (name, value) in &credentials.env {
            secrets.add_variable(name, value, Origin::Server);
        }
        credentials.token_files.values().for_each(|token| secrets.add(token));
        for (name, value) in &settings.env {
            secrets.add_setting(name, value, Origin::User);
        }
        for item in &settings.backend_config {
            // `key` says where the state is.
            match item.split_once('=') {
                Some(("key", _)) | None => {}
                Some((name, value)) => secrets.add_setting(name, value, Origin::User),
            }
        }
        let hooks = settings.before_init.iter().chain(&settings.after_apply);
        hooks.flatten().for_each(|word| secrets.add_embedded(word));
        workspace.output.hide(&secrets);
    }
}

impl Session<'_> {
    pub fn mask(&self, text: &str) -> String {
        self.workspace.output.mask(text)
    }

    /// Masks the values of sensitive variables, and the credentials in backend config files, as the run's folder has
    /// them now. `planned` has the values that a plan ended up with, which Terragrunt may have computed.
    pub(super) async fn mask_variables(&self, planned: &SavedVariables) {
        let mut sources = VariableSources::from_environment(as_text(&self.env));
        sources.flags.extend(self.var_files.iter().map(|file| format!("-var-file={file}")));
        sources.flags.extend(self.units_plan_variables());
        sources.planned = planned.clone();
        let (dir, backend_config) = (self.dir.clone(), self.settings.backend_config.clone());
        let search = self.workspace.visit(move |run| {
            let mut secrets = declared::search(run, &dir, &sources);
            let read = |file: &String| small_text(run, &dir.join(file));
            backend_config.iter().filter_map(read).for_each(|text| secrets.add_embedded(&text));
            Ok(secrets)
        });
        match search.await {
            Ok(secrets) => self.workspace.output.hide(&secrets),
            Err(error) => self.log(&format!("[Terrace could not look for sensitive variables: {error}]")),
        }
    }

    /// Masks what is sensitive in a state.
    pub(super) fn mask_state(&self, state: &[u8]) {
        self.workspace.output.hide(&planfile::secrets_in_state(state, &self.sensitive_reads));
    }

    /// Masks what is sensitive in the backend's state, which takes a process. If the engine cannot read the state now,
    /// the run goes on with what it knows.
    pub(super) async fn mask_stored_state(&self) {
        let session = self.clone().with_more_time(TIME_TO_LEARN);
        if let Ok(pulled) = session.engine(Subcommand::StatePull).data().run().await {
            self.mask_state(&pulled.stdout);
        }
    }
}

impl Error {
    /// Masks the message again, since the run may have learnt of more secrets after the error was worded.
    pub(super) fn masked(mut self, workspace: &Workspace) -> Self {
        if let Self::Failed(failure) = &mut self {
            failure.message = workspace.output.mask(&failure.message);
        }
        self
    }
}

fn as_text(variables: &BTreeMap<OsString, OsString>) -> impl Iterator<Item = (&str, &str)> {
    variables.iter().filter_map(|(name, value)| name.to_str().zip(value.to_str()))
}
