//! Works out the credentials of one run: environment variables, and OIDC tokens that Terrace signs. Each phase, the plan
//! or the apply, can be given its own, by the server's variables for that phase and by `credentials` in `TERRACE_CONFIG`.

use std::{collections::BTreeMap, path::Path, time::Duration};

use anyhow::Result;
use serde_json::json;

use crate::{
    common::ids::RunId,
    layers::Layer,
    runner::{ApplyCredentials, Credentials, Workspace, cloud_sign_in},
    server::{
        Server,
        oidc::{self, Identity},
    },
    settings::{Phase, Platform, Subject},
    store::attempts::Claimed,
};

/// A token has to outlast the timeout by the engine's download, its graceful stop and the state backup.
const MARGIN: Duration = Duration::from_secs(10 * 60);
const LONGEST_TOKEN: Duration = Duration::from_secs(12 * 3600);
const GOOGLE_CREDENTIALS: &str = "GOOGLE_APPLICATION_CREDENTIALS";

/// Who gets credentials: one run, for the layer whose code it runs.
#[derive(Clone, Copy)]
pub struct Holder<'a> {
    run: RunId,
    pub layer: Subject<'a>,
}

impl<'a> Holder<'a> {
    pub fn of_run(run: &'a Claimed) -> Self {
        let (repo, spec) = (&*run.repo.full_name, &run.spec);
        let layer = Subject {
            repo,
            account_names: &run.repo.account_names,
            layer: &spec.layer,
            dir: &spec.dir,
            environment: spec.environment.as_deref(),
        };
        Self { run: run.attempt.run, layer }
    }

    /// The layer need not be the run's own: a destroy reads the states of others.
    pub fn for_layer(run: &'a Claimed, layer: &'a Layer) -> Self {
        let (repo, environment) = (&*run.repo.full_name, layer.environment.as_deref());
        Self {
            run: run.attempt.run,
            layer: Subject {
                repo,
                account_names: &run.repo.account_names,
                layer: &layer.name,
                dir: &layer.dir,
                environment,
            },
        }
    }
}

/// The credentials for one phase of the holder's layer. Tokens last somewhat longer than `timeout`, up to a limit.
pub async fn grant(
    server: &Server,
    holder: Holder<'_>,
    workspace: &Workspace,
    phase: Phase,
    timeout: Duration,
) -> Result<Credentials> {
    let Subject { repo, layer, environment, .. } = holder.layer;
    let identity = Identity { repository: repo, environment, layer, phase, run: holder.run };
    let lifetime = timeout.saturating_add(MARGIN).min(LONGEST_TOKEN);
    let network = server.platform.network.rules(holder.layer, phase);
    let env = variables(&server.platform, holder.layer, phase);
    let mut credentials = Credentials { env, network, ..Credentials::default() };
    for grant in server.platform.credentials(holder.layer, phase) {
        if let Some(wanted) = &grant.oidc {
            let token = oidc::token(server, identity, wanted, lifetime).await?;
            if wanted.file_env == GOOGLE_CREDENTIALS {
                let file = workspace.give("google-token", token.as_bytes())?;
                credentials.token_files.insert(GOOGLE_CREDENTIALS.into(), external_account(&wanted.audience, &file));
                credentials.token_files.insert("GOOGLE_OIDC_TOKEN_FILE".into(), token);
            } else {
                credentials.token_files.insert(wanted.file_env.clone(), token);
            }
        }
    }
    Ok(credentials)
}

/// The variables of one phase. The entries of `credentials` for the layer outrank what the server gives to every layer,
/// so the server's static key does not stand in the way of an entry's OIDC token.
fn variables(platform: &Platform, layer: Subject<'_>, phase: Phase) -> BTreeMap<String, String> {
    let grants = platform.credentials(layer, phase);
    let mut variables = platform.phase_variables.of(phase).clone();
    for name in cloud_sign_in::outranking(|name| grants.iter().any(|grant| grant.names().any(|given| given == name))) {
        variables.remove(name);
    }
    variables.extend(grants.iter().flat_map(|grant| grant.env.clone()));
    variables
}

/// How the apply's credentials will differ from the plan's, so that reviewers can be warned of what a saved plan keeps.
pub fn compare_phases(server: &Server, holder: Holder<'_>) -> ApplyCredentials {
    let grants = |phase| server.platform.credentials(holder.layer, phase);
    let [plan, apply] = Phase::ALL.map(|phase| variables(&server.platform, holder.layer, phase));
    // An OIDC token names its phase.
    let has_token = Phase::ALL.into_iter().flat_map(grants).any(|grant| grant.oidc.is_some());
    if plan == apply && !has_token {
        return ApplyCredentials::Same;
    }
    let variable = |name: &String| name.strip_prefix("TF_VAR_").map(String::from);
    ApplyCredentials::Different {
        changed_variables: apply
            .keys()
            .filter(|name| plan.get(*name) != apply.get(*name))
            .filter_map(variable)
            .collect(),
        missing_variables: plan.keys().filter(|name| !apply.contains_key(*name)).filter_map(variable).collect(),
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
