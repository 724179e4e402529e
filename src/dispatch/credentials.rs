//! The calls by which a run gets what `TERRACE_CONFIG` grants its phase: variables, OIDC tokens that Terrace signs, and
//! network rules. The machine that has the run adds its own variables (`execution/setup.rs`).

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::{Call, Run, Target};
use crate::{
    layers::Layer,
    runner::{ApplyCredentials, cloud_sign_in, network},
    server::oidc::{self, Identity},
    settings::{Phase, Subject},
};

/// A token has to outlast the timeout by the engine's download, its graceful stop and the state backup.
const MARGIN: Duration = Duration::from_secs(10 * 60);
const LONGEST_TOKEN: Duration = Duration::from_secs(12 * 3600);

/// Tokens last somewhat longer than `timeout`, up to a limit.
#[derive(Serialize, Deserialize)]
pub struct GetCredentials {
    pub layer: Target,
    pub phase: Phase,
    pub timeout: Duration,
}

#[derive(Serialize, Deserialize)]
pub struct Granted {
    pub env: BTreeMap<String, String>,
    /// By the variable that is to name the token's file.
    pub tokens: BTreeMap<String, Token>,
    pub network: network::Rules,
}

#[derive(Serialize, Deserialize)]
pub struct Token {
    pub audience: String,
    pub text: String,
}

impl Granted {
    /// The run's variables, given those that its machine has for every run of the phase. What is granted to the layer
    /// outranks those, so a machine's static key does not stand in the way of an OIDC token.
    pub fn env_over(&self, machine: &BTreeMap<String, String>) -> BTreeMap<String, String> {
        outrank(machine, self.env.clone(), |name| self.env.contains_key(name) || self.tokens.contains_key(name))
    }
}

fn outrank(
    machine: &BTreeMap<String, String>,
    granted: BTreeMap<String, String>,
    is_granted: impl Fn(&str) -> bool,
) -> BTreeMap<String, String> {
    let mut variables = machine.clone();
    for name in cloud_sign_in::outranking(is_granted) {
        variables.remove(name);
    }
    variables.extend(granted);
    variables
}

impl Call for GetCredentials {
    type Caller = Run;
    type Answer = Granted;
    const NAME: &'static str = "credentials";

    async fn answer(&self, run: &Run) -> Result<Granted> {
        // An apply gets its own credentials without git, which may be away.
        if matches!(self.layer, Target::Own) && self.phase == Phase::of(&run.claimed.spec.job) {
            return self.grant(run, run.subject()).await;
        }
        run.destroy_plan().await?;
        let (_, layer) = run.find(&self.layer).await?;
        ensure!(self.phase == Phase::Plan && run.plans(&layer), "these credentials are not for this run");
        self.grant(run, run.subject_of(&layer)).await
    }
}

impl GetCredentials {
    async fn grant(&self, run: &Run, subject: Subject<'_>) -> Result<Granted> {
        let (server, phase) = (run.server(), self.phase);
        let Subject { repo, layer, environment, .. } = subject;
        let identity = Identity { repository: repo, environment, layer, phase, run: run.claimed.attempt.run };
        let timeout = run.claimed.spec.timeout.map_or(self.timeout, |limit| limit.min(self.timeout));
        let lifetime = timeout.saturating_add(MARGIN).min(LONGEST_TOKEN);
        let network = server.platform.network.rules(subject, phase);
        let mut granted = Granted { env: BTreeMap::new(), tokens: BTreeMap::new(), network };
        for grant in server.platform.credentials(subject, phase) {
            granted.env.extend(grant.env.clone());
            if let Some(wanted) = &grant.oidc {
                let text = oidc::token(server, identity, wanted, lifetime).await?;
                granted.tokens.insert(wanted.file_env.clone(), Token { audience: wanted.audience.clone(), text });
            }
        }
        Ok(granted)
    }
}

/// Asks how the apply's credentials will differ from the plan's, so that reviewers can be warned of what a saved plan
/// keeps. The answer leaves out the runners' own variables, which the server does not know.
#[derive(Serialize, Deserialize)]
pub struct CompareCredentials;

impl Call for CompareCredentials {
    type Caller = Run;
    type Answer = ApplyCredentials;
    const NAME: &'static str = "compare-credentials";

    async fn answer(&self, run: &Run) -> Result<ApplyCredentials> {
        let (platform, subject) = (&run.server().platform, run.subject());
        let pool = |phase| platform.pools.name_for(subject, phase);
        let [plan, apply] = Phase::ALL.map(|phase| {
            let (grants, none) = (platform.credentials(subject, phase), BTreeMap::new());
            let machine = if pool(phase).is_none() { platform.phase_variables.of(phase) } else { &none };
            let is_granted = |name: &str| grants.iter().any(|grant| grant.names().any(|given| given == name));
            outrank(machine, grants.iter().flat_map(|grant| grant.env.clone()).collect(), is_granted)
        });
        // An OIDC token names its phase, and another machine has an identity of its own.
        let has_token = |phase| platform.credentials(subject, phase).iter().any(|grant| grant.oidc.is_some());
        let identities_differ = Phase::ALL.into_iter().any(has_token) || pool(Phase::Plan) != pool(Phase::Apply);
        let by_variables = ApplyCredentials::between(&plan, &apply);
        Ok(if identities_differ { by_variables.and(ApplyCredentials::different()) } else { by_variables })
    }
}

impl Run {
    fn subject(&self) -> Subject<'_> {
        Subject::of_run(&self.claimed.repo, &self.claimed.spec)
    }

    /// The layer need not be the run's own: a destroy reads the states of others.
    pub(super) fn subject_of<'a>(&'a self, layer: &'a Layer) -> Subject<'a> {
        Subject { layer: &layer.name, dir: &layer.dir, environment: layer.environment.as_deref(), ..self.subject() }
    }
}
