//! `TERRACE_CONFIG`: what the platform team decides for every repository.

use std::{collections::BTreeMap, ffi::OsString, path::Path};

use anyhow::{Context, anyhow};
use secrecy::SecretString;
use serde::{Deserialize, Deserializer, Serialize, de::Error as _};
use url::Url;

use super::{
    Grant, Phase, PhaseVariables, Pool, Pools, SharedRules,
    credentials::{Entry, is_named_like_secret, may_sign_in},
    network::Network,
    pools,
    substitute::{self, Filled},
};
use crate::{
    common::ids::{Repo, repo_names},
    layers::{self, BackendEnv, ConfigError, Layer, List, RepoPatterns, Rule, Selector, ServerRules, Text, present},
    owners::Owner,
    run::RunSpec,
    runner::{CliConfig, Confinement, environment},
};

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Platform {
    credentials: Vec<Entry>,
    rules: Vec<Rule>,
    pub network: Network,
    pub pools: Pools,
    /// The repositories that Terrace fetches modules and submodules from.
    pub module_repos: RepoPatterns,
    #[serde(deserialize_with = "people")]
    pub emergency: Vec<Owner>,
    /// `s3://` or `file://`. None is PostgreSQL.
    #[serde(deserialize_with = "backup_store")]
    pub state_backups: Option<Url>,
    pub jira: Option<Jira>,
    pub notify: Vec<Notify>,
    #[serde(skip)]
    masked: Vec<String>,
    #[serde(skip)]
    inherited: BackendEnv,
    /// Whether every run gets credentials from the server: by `TERRACE_PASS_ENV`, or in the engines' own configuration.
    #[serde(skip)]
    inherits_credentials: bool,
    #[serde(skip)]
    pub phase_variables: PhaseVariables,
    /// `rules`, `emergency` and which runs the `pools` take, in the form in which processes compare them.
    #[serde(skip)]
    pub shared_rules: SharedRules,
}

/// A layer, as far as an entry's `repos` and `match` look at it.
#[derive(Clone, Copy, Debug)]
pub struct Subject<'a> {
    /// `owner/name`
    pub repo: &'a str,
    /// As in [`Repo`].
    pub account_names: &'a [String],
    pub layer: &'a str,
    pub dir: &'a str,
    pub environment: Option<&'a str>,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Jira {
    #[serde(deserialize_with = "web_address")]
    pub url: Url,
    pub project: String,
    /// Without a user, `token` is a personal access token of Jira Data Center.
    pub user: Option<String>,
    pub token: SecretString,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Notify {
    #[serde(default, deserialize_with = "present")]
    repos: Option<RepoPatterns>,
    #[serde(rename = "match", default, deserialize_with = "present")]
    selectors: Option<List<Text<Selector>>>,
    events: Option<Vec<NotifyEvent>>,
    /// Often a secret in itself.
    #[serde(deserialize_with = "web_address")]
    pub url: Url,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum NotifyEvent {
    Applied,
    #[serde(rename = "apply failed")]
    ApplyFailed,
    Interrupted,
    Drift,
}

impl Platform {
    pub fn load(path: &Path) -> anyhow::Result<Self> {
        let file = std::fs::read(path).with_context(|| format!("cannot read TERRACE_CONFIG, {}", path.display()))?;
        Self::parse(&file).map_err(|error| {
            let message = substitute::undo(&error.message, &String::from_utf8_lossy(&file));
            anyhow!("TERRACE_CONFIG, {}, line {}: {message}", path.display(), error.line)
        })
    }

    pub(super) fn parse(file: &[u8]) -> Result<Self, ConfigError> {
        let Filled { value, used } = layers::parse_yaml::<Filled<Option<Self>>>(file)?;
        let platform = value.unwrap_or_default();
        let shared_rules = SharedRules::of_file(file, &platform.emergency)
            .map_err(|error| ConfigError { line: 1, message: error.to_string() })?;
        Ok(Self { masked: used, shared_rules, ..platform })
    }

    /// These settings with another process's [`SharedRules`], from their text.
    pub fn with_shared_rules(&self, text: &[u8]) -> Result<Self, ConfigError> {
        #[derive(Deserialize)]
        struct Shared {
            rules: Vec<Rule>,
            #[serde(deserialize_with = "people")]
            emergency: Vec<Owner>,
            #[serde(default)]
            pools: Vec<pools::Written>,
        }
        let Shared { rules, emergency, pools } = layers::parse_yaml(text)?;
        Ok(Self { rules, emergency, pools: Pools::without_runners(pools), ..self.clone() })
    }

    /// Those of this process's variables that every run gets.
    pub fn inherited_variables(&self, pass_env: &[String]) -> Result<BTreeMap<OsString, OsString>, globset::Error> {
        let confinement =
            Confinement { pass_env: pass_env.to_vec(), secrets: self.masked.clone(), ..Confinement::default() };
        environment::inherited(std::env::vars_os(), &confinement)
    }

    /// Takes note of what this process's environment hands to runs: credentials, and where a layer's state is.
    pub fn with_environment(self, pass_env: &[String]) -> anyhow::Result<Self> {
        let inherited = self.inherited_variables(pass_env)?;
        let texts = || inherited.iter().filter_map(|(name, value)| name.to_str().zip(value.to_str()));
        let passes_credentials = texts().any(|(name, _)| !environment::always_passes(name) && may_sign_in(name));
        Ok(Self {
            inherited: BackendEnv::pick(texts()),
            inherits_credentials: passes_credentials || CliConfig::from_env()?.has_credentials,
            phase_variables: PhaseVariables::from_env()?,
            ..self
        })
    }

    pub fn rules_for(&self, repo: &Repo) -> ServerRules {
        let is_named = |repos: &RepoPatterns| repo.names().any(|name| repos.matches(&name));
        let entries = self.credentials.iter().filter(|entry| entry.repos.as_ref().is_none_or(is_named));
        // Where the phases differ, the apply's variables count, since the apply writes the state.
        let of_phase = |phase| {
            let of_entries = entries.clone().filter_map(move |entry| {
                let selectors =
                    entry.selectors.as_ref().map(|list| list.iter().map(|selector| selector.0.clone()).collect());
                Some((selectors, BackendEnv::pick(&entry.grant(phase)?.env)))
            });
            let of_server = Some(self.phase_variables.of(phase)).filter(|variables| !variables.is_empty());
            of_server.map(|variables| (None, BackendEnv::pick(variables))).into_iter().chain(of_entries)
        };
        ServerRules {
            rules: self.rules.iter().filter(|rule| repo.names().any(|name| rule.covers(&name))).cloned().collect(),
            inherited: self.inherited.clone(),
            credentials: of_phase(Phase::Plan).chain(of_phase(Phase::Apply)).collect(),
            pools: self.pools.serving(repo).map(Pool::for_discovery).collect(),
        }
    }

    /// From top to bottom, so a later one's variable replaces an earlier one's.
    pub fn credentials(&self, subject: Subject<'_>, phase: Phase) -> Vec<&Grant> {
        let entries = self.credentials.iter().filter(|entry| subject.fits(&entry.repos, &entry.selectors));
        entries.filter_map(|entry| entry.grant(phase)).collect()
    }

    /// The name and value of every variable that a run of either phase may be given.
    pub fn given_variables(&self) -> Vec<(String, String)> {
        let sets = Phase::ALL.into_iter().flat_map(|phase| {
            let of_entries = self.credentials.iter().filter_map(move |entry| Some(&entry.grant(phase)?.env));
            of_entries.chain([self.phase_variables.of(phase)])
        });
        sets.flatten().map(|(name, value)| (name.clone(), value.clone())).collect()
    }

    /// Whether this process's environment lets every plan that runs here sign in somewhere.
    pub fn machine_gives_plans_credentials(&self) -> bool {
        self.inherits_credentials || self.phase_variables.of(Phase::Plan).keys().any(|name| may_sign_in(name))
    }

    /// Whether a plan of the layer can sign in anywhere by what it is given on any machine.
    pub fn grants_plan_credentials(&self, subject: Subject<'_>, layer: &Layer) -> bool {
        let mut given = self.credentials(subject, Phase::Plan).into_iter().flat_map(Grant::names);
        let env_rule = layer.settings.env.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        let backend_rule = layer.settings.backend_config.iter().filter_map(|setting| setting.split_once('='));
        let is_secret = |(name, value): (&str, &str)| {
            is_named_like_secret(name) || self.masked.iter().any(|secret| value.contains(secret))
        };
        given.any(may_sign_in) || env_rule.chain(backend_rule).any(is_secret)
    }

    /// The values that came from the server's environment, which no output may show.
    pub fn masked(&self) -> &[String] {
        &self.masked
    }
}

impl Notify {
    pub fn wants(&self, subject: Subject<'_>, event: NotifyEvent) -> bool {
        subject.fits(&self.repos, &self.selectors) && self.events.as_ref().is_none_or(|events| events.contains(&event))
    }
}

impl<'a> Subject<'a> {
    pub fn of_run(repo: &'a Repo, spec: &'a RunSpec) -> Self {
        let (layer, dir, environment) = (&spec.layer, &spec.dir, spec.environment.as_deref());
        Self { repo: &repo.full_name, account_names: &repo.account_names, layer, dir, environment }
    }

    pub(super) fn fits(&self, repos: &Option<RepoPatterns>, selectors: &Option<List<Text<Selector>>>) -> bool {
        let selects = |selector: &Text<Selector>| selector.matches_parts(self.layer, self.dir, self.environment);
        repos.as_ref().is_none_or(|repos| repo_names(self.repo, self.account_names).any(|name| repos.matches(&name)))
            && selectors.as_ref().is_none_or(|selectors| selectors.iter().any(selects))
    }
}

fn people<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Owner>, D::Error> {
    let people: Vec<_> = List::<Text<Owner>>::deserialize(deserializer)?.iter().map(|owner| owner.0.clone()).collect();
    for address in people.iter().filter(|owner| matches!(owner, Owner::Email(_))) {
        tracing::warn!("`emergency` in TERRACE_CONFIG lists {address}, which matches nobody; write \"@login\"");
    }
    Ok(people)
}

fn backup_store<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Url>, D::Error> {
    match Url::parse(&String::deserialize(deserializer)?) {
        Ok(url) if url.scheme() == "s3" && url.has_host() => Ok(Some(url)),
        Ok(url) if url.scheme() == "file" && !url.has_host() => Ok(Some(url)),
        _ => Err(D::Error::custom("expected s3://bucket/prefix or file:///folder")),
    }
}

fn web_address<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Url, D::Error> {
    match Url::parse(&String::deserialize(deserializer)?) {
        Ok(url) if matches!(url.scheme(), "http" | "https") => Ok(url),
        _ => Err(D::Error::custom("expected a URL that starts with https://")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_plan_has_credentials_by_any_setting_that_may_sign_it_in() {
        let subject =
            Subject { repo: "acme/infra", account_names: &[], layer: "app", dir: "app", environment: Some("prod") };
        let has = |file: &str| {
            let platform = Platform::parse(file.as_bytes()).unwrap();
            platform.grants_plan_credentials(subject, &Layer::new("app".to_owned().into(), "app", Some("prod")))
        };
        assert!(has("credentials: [{ match: prod, plan: { env: { ANYTHING: x } } }]"));
        assert!(has("credentials: [{ plan: { oidc: { audience: cloud, file_env: FILE } } }]"));
        assert!(!has("credentials: [{ plan: { env: { AWS_REGION: eu-west-1 } }, apply: { env: { TOKEN: x } } }]"));
        assert!(!has("credentials: [{ match: dev, plan: { env: { TOKEN: x } } }]"));

        let mut layer = Layer::new("app".to_owned().into(), "app", None);
        layer.settings.env.insert("TF_VAR_size".into(), "large".into());
        layer.settings.backend_config.push("key=app.tfstate".into());
        assert!(!Platform::default().grants_plan_credentials(subject, &layer));
        layer.settings.backend_config.push("password=x".into());
        assert!(Platform::default().grants_plan_credentials(subject, &layer));
    }
}
