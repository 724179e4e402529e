//! Finds what a reviewer should know about a plan, and cannot see in its text.

use serde::{Deserialize, Serialize};

use std::collections::{BTreeMap, BTreeSet};

use super::planfile::{Plan, TokenSource};
use crate::run::Caution;

/// How the credentials that an apply will get compare with those of its plan.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub enum ApplyCredentials {
    #[default]
    Same,
    Different {
        /// The input variables to which they give another value, by `TF_VAR_`.
        changed_variables: BTreeSet<String>,
        /// Those that only the plan's credentials set.
        missing_variables: BTreeSet<String>,
    },
}

impl ApplyCredentials {
    /// For credentials that differ in something else than input variables.
    pub fn different() -> Self {
        Self::Different { changed_variables: BTreeSet::new(), missing_variables: BTreeSet::new() }
    }

    /// Compares the environment variables of the two phases.
    pub fn between(plan: &BTreeMap<String, String>, apply: &BTreeMap<String, String>) -> Self {
        if plan == apply {
            return Self::Same;
        }
        let variable = |name: &String| name.strip_prefix("TF_VAR_").map(String::from);
        Self::Different {
            changed_variables: apply
                .keys()
                .filter(|name| plan.get(*name) != apply.get(*name))
                .filter_map(variable)
                .collect(),
            missing_variables: plan.keys().filter(|name| !apply.contains_key(*name)).filter_map(variable).collect(),
        }
    }

    /// The differences of both.
    pub fn and(self, other: Self) -> Self {
        match (self, other) {
            (Self::Same, either) | (either, Self::Same) => either,
            (
                Self::Different { changed_variables, missing_variables },
                Self::Different { changed_variables: also_changed, missing_variables: also_missing },
            ) => Self::Different {
                changed_variables: &changed_variables | &also_changed,
                missing_variables: &missing_variables | &also_missing,
            },
        }
    }
}

/// Warns of an empty state, of drift that the plan undoes, and of the ways in which the apply would not get what its own
/// credentials provide.
pub(super) fn about(
    plan: &Plan,
    apply_credentials: &ApplyCredentials,
    mask_address: impl Fn(&str) -> String,
) -> Vec<Caution> {
    let mut cautions = Vec::from_iter(plan.state_is_empty.then_some(Caution::EmptyState));
    let addresses: Vec<_> = plan.undone_drift.iter().map(|address| mask_address(address)).collect();
    cautions.extend((!addresses.is_empty()).then_some(Caution::UndoesDrift { addresses }));
    if let ApplyCredentials::Different { changed_variables, missing_variables } = apply_credentials {
        let token = |source: &&TokenSource| Caution::KeepsPlanToken {
            data_source: source.data_source.to_owned(),
            ephemeral_resource: source.ephemeral_resource.map(String::from),
        };
        cautions.extend(plan.token_sources.iter().map(token));
        let saved = changed_variables.iter().filter(|name| plan.variables.contains_key(*name));
        cautions.extend(saved.map(|name| Caution::KeepsPlanVariable { name: name.clone() }));
        let needed = missing_variables.intersection(&plan.ephemeral_variables);
        cautions.extend(needed.map(|name| Caution::ApplyLacksVariable { name: name.clone() }));
    }
    cautions
}
