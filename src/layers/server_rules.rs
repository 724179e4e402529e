//! Holds the part of the server's settings that bears on finding a repository's layers: the server's own rules, and the
//! environment variables that decide where a backend keeps its state.

use std::{collections::BTreeMap, fmt};

use super::{Layer, LayerPools, Rule, Selector};

/// The variables by which a backend finds its state.
const BACKEND_VARIABLES: [&str; 16] = [
    "AWS_ENDPOINT_URL",
    "AWS_ENDPOINT_URL_S3",
    "AWS_S3_ENDPOINT",
    "GOOGLE_BACKEND_STORAGE_CUSTOM_ENDPOINT",
    "GOOGLE_STORAGE_CUSTOM_ENDPOINT",
    "PGDATABASE",
    "PGHOST",
    "PGPORT",
    "PGUSER",
    "PG_CONN_STR",
    "PG_SCHEMA_NAME",
    "PG_TABLE_NAME",
    "TF_CLI_ARGS",
    "TF_CLI_ARGS_init",
    "TF_HTTP_ADDRESS",
    "TF_WORKSPACE",
];

/// The server's settings for one repository. The default is no server at all, as on the command line.
#[derive(Clone, Debug, Default)]
pub struct ServerRules {
    /// Applied after the repository's own rules.
    pub rules: Vec<Rule>,
    /// From the server's own environment, which every run inherits.
    pub inherited: BackendEnv,
    /// From `credentials`, each with the layers that it is for. No selectors means every layer.
    pub credentials: Vec<(Option<Vec<Selector>>, BackendEnv)>,
    /// From `pools`, in their order: each with the layers that it is for, and its name for the phases that it takes.
    pub pools: Vec<(Option<Vec<Selector>>, LayerPools)>,
}

/// Those of a run's variables that say where its state is.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct BackendEnv(BTreeMap<&'static str, String>);

impl ServerRules {
    /// The backend variables that a run of `layer` would get. As in a run, credentials outrank the `env` rule, which
    /// outranks what is inherited.
    pub(super) fn backend_env(&self, layer: &Layer) -> BackendEnv {
        let mut env = self.inherited.clone();
        env.0.extend(BackendEnv::pick(&layer.settings.env).0);
        for (selectors, granted) in self.credentials.iter().filter(|(_, granted)| !granted.0.is_empty()) {
            if selects(selectors.as_deref(), layer) {
                env.0.extend(granted.0.clone());
            }
        }
        env
    }

    pub(super) fn pools_of(&self, layer: &Layer) -> LayerPools {
        let matching = || self.pools.iter().filter(|(selectors, _)| selects(selectors.as_deref(), layer));
        LayerPools {
            plan: matching().find_map(|(_, pool)| pool.plan.clone()),
            apply: matching().find_map(|(_, pool)| pool.apply.clone()),
        }
    }
}

fn selects(selectors: Option<&[Selector]>, layer: &Layer) -> bool {
    selectors.is_none_or(|selectors| selectors.iter().any(|selector| selector.matches(layer)))
}

impl BackendEnv {
    /// Keeps only the variables that backends find their states by. Of two with one name, the later wins.
    pub fn pick(variables: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<str>)>) -> Self {
        let picked = variables.into_iter().filter_map(|(name, value)| {
            Some((BACKEND_VARIABLES.into_iter().find(|known| *known == name.as_ref())?, value.as_ref().to_owned()))
        });
        Self(picked.collect())
    }

    /// Backends take an empty variable for one that is not set.
    pub(super) fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str).filter(|value| !value.is_empty())
    }

    /// Whether a variable stands in for this setting of a backend.
    pub(super) fn supplies(&self, setting: &str) -> bool {
        match setting {
            "address" => self.get("TF_HTTP_ADDRESS").is_some(),
            "conn_str" => ["PG_CONN_STR", "PGDATABASE", "PGHOST"].iter().any(|name| self.get(name).is_some()),
            _ => false,
        }
    }

    /// Whether `init` gets backend settings that Terrace does not follow.
    pub(super) fn may_configure_backend(&self) -> bool {
        ["TF_CLI_ARGS", "TF_CLI_ARGS_init"]
            .iter()
            .filter_map(|name| self.get(name))
            .any(|flags| flags.contains("-backend-config"))
    }
}

/// Shows only the names, since a connection string may hold a password.
impl fmt::Debug for BackendEnv {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.0.keys()).finish()
    }
}
