//! The credentials that runs are given for one phase, the plan or the apply: by `credentials` in `TERRACE_CONFIG`, and by
//! the variables `TERRACE_PLAN_ENV_<NAME>` and `TERRACE_APPLY_ENV_<NAME>`. `docs/credentials.md` describes both.

use std::{collections::BTreeMap, ffi::OsString, fmt};

use anyhow::{Context, ensure};
use serde::{Deserialize, Serialize};

use crate::{
    layers::{List, RepoPatterns, Selector, Text, present},
    run::Job,
    runner::environment::RESERVED,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Phase {
    Plan,
    Apply,
}

/// One entry of `credentials`.
#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Entry {
    #[serde(default, deserialize_with = "present")]
    pub repos: Option<RepoPatterns>,
    #[serde(rename = "match", default, deserialize_with = "present")]
    pub selectors: Option<List<Text<Selector>>>,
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
    #[serde(default)]
    pub subject: SubjectScope,
}

/// Which runs of a phase have the same `sub` in their tokens.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum SubjectScope {
    #[default]
    Layer,
    /// For Azure, which matches whole subjects and allows an identity only 20 of them.
    Environment,
}

/// The variables that every run of a phase gets, under the names that the run sees.
#[derive(Clone, Default)]
pub struct PhaseVariables {
    plan: BTreeMap<String, String>,
    apply: BTreeMap<String, String>,
}

impl Phase {
    pub const ALL: [Self; 2] = [Self::Plan, Self::Apply];

    /// Releasing a state lock writes to the backend, which a plan's credentials should not be able to.
    pub fn of(job: &Job) -> Self {
        match job {
            Job::Plan { .. } => Self::Plan,
            Job::Apply { .. } | Job::ForceUnlock { .. } => Self::Apply,
        }
    }

    /// What stands before the name of a variable that the server gives to this phase alone.
    pub fn variable_prefix(self) -> &'static str {
        match self {
            Self::Plan => "TERRACE_PLAN_ENV_",
            Self::Apply => "TERRACE_APPLY_ENV_",
        }
    }
}

impl fmt::Display for Phase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Plan => "plan",
            Self::Apply => "apply",
        })
    }
}

impl Entry {
    pub fn grant(&self, phase: Phase) -> Option<&Grant> {
        match phase {
            Phase::Plan => self.plan.as_ref(),
            Phase::Apply => self.apply.as_ref(),
        }
    }
}

impl Grant {
    /// The names of the variables that a run gets.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.env.keys().chain(self.oidc.iter().map(|oidc| &oidc.file_env)).map(String::as_str)
    }
}

impl PhaseVariables {
    pub fn from_env() -> anyhow::Result<Self> {
        Ok(Self { plan: read_variables(Phase::Plan)?, apply: read_variables(Phase::Apply)? })
    }

    pub fn of(&self, phase: Phase) -> &BTreeMap<String, String> {
        match phase {
            Phase::Plan => &self.plan,
            Phase::Apply => &self.apply,
        }
    }
}

/// As with every setting, an empty variable counts as not set.
fn read_variables(phase: Phase) -> anyhow::Result<BTreeMap<String, String>> {
    let mut variables = BTreeMap::new();
    for (setting, value) in std::env::vars_os().filter(|(_, value)| !value.is_empty()) {
        let setting = setting.to_string_lossy();
        let Some(name) = setting.strip_prefix(phase.variable_prefix()) else { continue };
        ensure!(!name.is_empty(), "{setting} lacks the name that runs are to see, as in {setting}AWS_ACCESS_KEY_ID");
        ensure!(!RESERVED.contains(&name), "{setting} cannot be set, since {name} is the same for plans and applies");
        let value = OsString::into_string(value).ok().with_context(|| format!("{setting} is not valid UTF-8"))?;
        variables.insert(name.to_owned(), value);
    }
    Ok(variables)
}

/// Whether a variable that the platform team hands to runs may sign them in somewhere. Providers read variables of any
/// name, so all do but those that are known not to.
pub(super) fn may_sign_in(name: &str) -> bool {
    let is_plain = ["TZ", "LANG", "TF_LOG", "AWS_EC2_METADATA_DISABLED"].contains(&name);
    !is_plain && !name.ends_with("_REGION") && !name.starts_with("LC_")
}

/// Whether a variable or a backend's setting is named as secrets are. Most of those that rules set are no credentials.
pub(super) fn is_named_like_secret(name: &str) -> bool {
    const WORDS: [&str; 8] =
        ["PASSWORD", "SECRET", "TOKEN", "_KEY", "CREDENTIALS", "CONN_STR", "_ROLE_ARN", "_PROFILE"];
    let name = name.to_ascii_uppercase();
    WORDS.iter().any(|word| name.contains(word))
}
