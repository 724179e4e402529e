//! What a run needs before the engine can start on a layer: its files, its credentials and its private modules.

use std::{
    path::Path,
    sync::{OnceLock, PoisonError},
    time::Instant,
};

use anyhow::{Result, anyhow};
use futures_util::FutureExt;
use serde_json::json;

use super::Execution;
use crate::{
    dispatch::{
        Target,
        code::Files,
        credentials::{CompareCredentials, GetCredentials, Granted},
    },
    layers::Layer,
    runner::{ApplyCredentials, Credentials, Setup, Workspace, modules, sandbox},
    server::outage::is_outage,
    settings::Phase,
};

const GOOGLE_CREDENTIALS: &str = "GOOGLE_APPLICATION_CREDENTIALS";

impl Execution {
    /// Puts the layer's files in the workspace, and beside them its checks' settings from the default branch.
    pub(super) async fn check_out(&self, target: &Target, workspace: &Workspace) -> Result<()> {
        self.server.export(&Files::Code(target.clone()), &workspace.code()).await?;
        self.server.export(&Files::Trusted(target.clone()), &workspace.trusted()).await
    }

    /// `outage` gets the error if GitHub is away when a private module is fetched. The runner would make a failure of
    /// that, where the run should be put off.
    pub(super) async fn setup<'a>(
        &'a self,
        (target, layer): (&Target, &'a Layer),
        workspace: &Workspace,
        phase: Phase,
        outage: &'a OnceLock<anyhow::Error>,
    ) -> Result<Setup<'a>> {
        let wanted = GetCredentials { layer: target.clone(), phase, timeout: layer.settings.timeout };
        let credentials = self.credentials(self.server.call(&wanted).await?, phase, workspace)?;
        let modules = Some(self.private_modules(outage));
        Ok(Setup { layer, credentials, modules, read_modules: Vec::new(), stop: self.stop.clone() })
    }

    /// What the server has granted, together with this machine's own variables for the phase.
    pub(super) fn credentials(&self, granted: Granted, phase: Phase, workspace: &Workspace) -> Result<Credentials> {
        // A runner learns of the network rules only now.
        sandbox::require(self.executor.sandbox, granted.network.allow.is_some() || !granted.network.deny.is_empty())?;
        let env = granted.env_over(self.executor.variables.of(phase));
        let mut credentials = Credentials { env, network: granted.network, ..Credentials::default() };
        for (variable, token) in granted.tokens {
            if variable == GOOGLE_CREDENTIALS {
                let file = workspace.give("google-token", token.text.as_bytes())?;
                credentials.token_files.insert(variable, external_account(&token.audience, &file));
                credentials.token_files.insert("GOOGLE_OIDC_TOKEN_FILE".into(), token.text);
            } else {
                credentials.token_files.insert(variable, token.text);
            }
        }
        Ok(credentials)
    }

    /// How the credentials of the layer's apply will differ from this plan's.
    pub(super) async fn apply_credentials(&self, layer: &Layer) -> Result<ApplyCredentials> {
        let known_to_server = self.server.call(&CompareCredentials).await?;
        let (pools, own) = (&layer.rules.pools, &self.executor.variables);
        Ok(match pools.plan.is_some() && pools.plan == pools.apply {
            true => known_to_server.and(ApplyCredentials::between(own.of(Phase::Plan), own.of(Phase::Apply))),
            false => known_to_server,
        })
    }

    fn private_modules<'a>(&'a self, outage: &'a OnceLock<anyhow::Error>) -> modules::Private<'a> {
        let began = Instant::now();
        let fetch = move |name: String| {
            async move {
                let mirror = match self.server.mirror(&name, began, &self.executor.data_dir).await {
                    Err(error) if is_outage(&error) => return Err(anyhow!("{:#}", outage.get_or_init(|| error))),
                    mirror => mirror?,
                };
                let path = mirror.as_ref().map(|mirror| mirror.path.clone());
                self.mirrors.lock().unwrap_or_else(PoisonError::into_inner).extend(mirror);
                Ok(path)
            }
            .boxed()
        };
        modules::Private { github: self.assignment.github.clone(), fetch: Box::new(fetch) }
    }
}

/// Google's libraries take no token file, but a file that says where one is, which only this run's folder can hold.
fn external_account(audience: &str, token_file: &Path) -> String {
    json!({
        "type": "external_account",
        "audience": audience.trim_start_matches("https:"),
        "subject_token_type": "urn:ietf:params:oauth:token-type:jwt",
        "token_url": "https://sts.googleapis.com/v1/token",
        "credential_source": { "file": token_file.to_string_lossy() },
    })
    .to_string()
}
