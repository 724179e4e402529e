//! `TERRACE_CONFIG`: what the platform team decides for every repository.

use std::{collections::BTreeMap, ffi::OsString, path::Path};

use anyhow::{Context, anyhow};
use secrecy::SecretString;
use serde::{Deserialize, Deserializer, Serialize, de::Error as _};
use url::Url;

use super::substitute::{self, Filled};
use crate::{
    common::ids::{Repo, repo_names},
    layers::{self, BackendEnv, List, RepoPatterns, Rule, Selector, ServerRules, Text, present},
    owners::Owner,
};

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Platform {
    credentials: Vec<Credentials>,
    rules: Vec<Rule>,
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

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Phase {
    Plan,
    Apply,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
struct Credentials {
    #[serde(default, deserialize_with = "present")]
    repos: Option<RepoPatterns>,
    #[serde(rename = "match", default, deserialize_with = "present")]
    selectors: Option<List<Text<Selector>>>,
    plan: Option<Grant>,
    apply: Option<Grant>,
}

/// What one entry of `credentials` gives a run.
#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Grant {
    #[serde(default)]
    pub env: BTreeMap<String, String>,
    pub oidc: Option<Oidc>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Oidc {
    pub audience: String,
    /// The variable that holds the path of the token's file.
    pub file_env: String,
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
        let Filled { value, used } = layers::parse_yaml::<Filled<Option<Self>>>(&file).map_err(|error| {
            let message = substitute::undo(&error.message, &String::from_utf8_lossy(&file));
            anyhow!("TERRACE_CONFIG, {}, line {}: {message}", path.display(), error.line)
        })?;
        Ok(Self { masked: used, ..value.unwrap_or_default() })
    }

    /// Takes note of the variables that every run inherits, some of which say where a layer's state is.
    pub fn inheriting(self, variables: &BTreeMap<OsString, OsString>) -> Self {
        let texts = variables.iter().filter_map(|(name, value)| name.to_str().zip(value.to_str()));
        Self { inherited: BackendEnv::pick(texts), ..self }
    }

    pub fn rules_for(&self, repo: &Repo) -> ServerRules {
        let is_named = |repos: &RepoPatterns| repo.names().any(|name| repos.matches(&name));
        let entries = self.credentials.iter().filter(|entry| entry.repos.as_ref().is_none_or(is_named));
        // Where the phases differ, the apply's variables count, since the apply writes the state.
        let of_phase = |phase| {
            entries.clone().filter_map(move |entry| {
                let selectors =
                    entry.selectors.as_ref().map(|list| list.iter().map(|selector| selector.0.clone()).collect());
                Some((selectors, BackendEnv::pick(&entry.grant(phase)?.env)))
            })
        };
        ServerRules {
            rules: self.rules.iter().filter(|rule| repo.names().any(|name| rule.covers(&name))).cloned().collect(),
            inherited: self.inherited.clone(),
            credentials: of_phase(Phase::Plan).chain(of_phase(Phase::Apply)).collect(),
        }
    }

    /// From top to bottom, so a later one's variable replaces an earlier one's.
    pub fn credentials(&self, subject: Subject<'_>, phase: Phase) -> Vec<&Grant> {
        let entries = self.credentials.iter().filter(|entry| subject.fits(&entry.repos, &entry.selectors));
        entries.filter_map(|entry| entry.grant(phase)).collect()
    }

    /// The values that came from the server's environment, which no output may show.
    pub fn masked(&self) -> &[String] {
        &self.masked
    }
}

impl Credentials {
    fn grant(&self, phase: Phase) -> Option<&Grant> {
        match phase {
            Phase::Plan => self.plan.as_ref(),
            Phase::Apply => self.apply.as_ref(),
        }
    }
}

impl Notify {
    pub fn wants(&self, subject: Subject<'_>, event: NotifyEvent) -> bool {
        subject.fits(&self.repos, &self.selectors) && self.events.as_ref().is_none_or(|events| events.contains(&event))
    }
}

impl Subject<'_> {
    fn fits(&self, repos: &Option<RepoPatterns>, selectors: &Option<List<Text<Selector>>>) -> bool {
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
