//! `network` in `TERRACE_CONFIG`: which addresses the plans and the applies of which layers may reach.

use serde::Deserialize;

use super::{Phase, Subject};
use crate::{
    layers::{List, RepoPatterns, Selector, Text, present},
    runner::network::{Item, Rules},
};

/// None is a list whose entries have all been commented out.
#[derive(Clone, Default, Deserialize)]
#[serde(transparent)]
pub struct Network(Option<Vec<Entry>>);

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
struct Entry {
    #[serde(default, deserialize_with = "present")]
    repos: Option<RepoPatterns>,
    #[serde(rename = "match", default, deserialize_with = "present")]
    selectors: Option<List<Text<Selector>>>,
    plan: Option<Lists>,
    apply: Option<Lists>,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
struct Lists {
    /// With its last item commented out, an `allow` allows nothing.
    #[serde(default, deserialize_with = "present")]
    allow: Option<List<Text<Item>>>,
    #[serde(default)]
    deny: List<Text<Item>>,
}

impl Network {
    pub fn has_entries(&self) -> bool {
        self.entries().next().is_some()
    }

    /// The lists of all entries that match, taken together.
    pub fn rules(&self, subject: Subject<'_>, phase: Phase) -> Rules {
        let items = |list: &List<Text<Item>>| list.iter().map(|item| item.0.clone()).collect::<Vec<_>>();
        let mut rules = Rules { closes_metadata: phase == Phase::Plan, ..Rules::default() };
        let matching = self.entries().filter(|entry| subject.fits(&entry.repos, &entry.selectors));
        for lists in matching.filter_map(|entry| entry.lists(phase)) {
            if let Some(allow) = &lists.allow {
                rules.allow.get_or_insert_default().extend(items(allow));
            }
            rules.deny.extend(items(&lists.deny));
        }
        rules
    }

    fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.0.iter().flatten()
    }
}

impl Entry {
    fn lists(&self, phase: Phase) -> Option<&Lists> {
        match phase {
            Phase::Plan => self.plan.as_ref(),
            Phase::Apply => self.apply.as_ref(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::layers::parse_yaml;

    fn rules(yaml: &str, environment: &str, phase: Phase) -> String {
        let subject = Subject {
            repo: "acme/infra",
            account_names: &[],
            layer: "app",
            dir: "app",
            environment: Some(environment),
        };
        let network: Network = parse_yaml(yaml.as_bytes()).map_err(|error| error.message).unwrap();
        serde_json::to_string(&network.rules(subject, phase)).unwrap()
    }

    #[test]
    fn the_lists_of_all_matching_entries_count_and_only_plans_lose_the_metadata_service() {
        let yaml = "
            - { plan: { deny: 10.9.0.0/16 } }
            - { match: prod, plan: { allow: [a.example] }, apply: { allow: } }
            - { repos: acme/*, match: prod, plan: { allow: ['B.example:443'] } }
            - { repos: other/*, plan: { allow: ['*'] } }";

        assert_eq!(
            rules(yaml, "prod", Phase::Plan),
            r#"{"allow":["a.example","b.example:443"],"deny":["10.9.0.0/16"],"closes_metadata":true}"#
        );
        assert_eq!(rules(yaml, "prod", Phase::Apply), r#"{"allow":[],"deny":[],"closes_metadata":false}"#);
        assert_eq!(rules(yaml, "dev", Phase::Apply), r#"{"allow":null,"deny":[],"closes_metadata":false}"#);
        assert_eq!(rules("[]", "dev", Phase::Plan), r#"{"allow":null,"deny":[],"closes_metadata":true}"#);
    }
}
