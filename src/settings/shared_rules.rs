//! The part of `TERRACE_CONFIG` that decides applies, and that all processes therefore have to share: `rules`,
//! `emergency`, and which runs the `pools` take.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;
use serde_json::{Value, json};
use serde_saphyr::NonFiniteFloatPolicy;

use super::substitute::Filled;
use crate::{common::ids::Digest, owners::Owner};

/// The keys of a rule that say which layers the rule is for.
const SELECTING: [&str; 2] = ["repos", "match"];
/// The keys that bear neither on whether a plan may be applied, nor on what the plan is.
const DECIDING_NOTHING: [&str; 3] = ["reviewers", "approval_issue", "drift"];
/// The keys of a pool that say which runs it takes.
const ROUTING: [&str; 4] = ["name", "repos", "match", "phases"];
/// The keys whose value is a list, or its only item, in which neither order nor letter case counts.
const SETS: [&str; 6] = ["repos", "match", "approvers", "require", "after", "phases"];

/// A `TERRACE_CONFIG` of its own, in a normal form: files that differ only in comments, layout or other keys give the
/// same text. The form follows the file and not Terrace's types, so that it stays the same across versions.
#[derive(Clone, PartialEq, Eq)]
pub struct SharedRules(String);

#[derive(Default, Deserialize)]
struct Written {
    rules: Option<Vec<BTreeMap<String, Value>>>,
    pools: Option<Vec<BTreeMap<String, Value>>>,
}

impl SharedRules {
    /// `file` has been read as a `Platform` already, which gave `emergency`.
    pub(super) fn of_file(file: &[u8], emergency: &[Owner]) -> Result<Self, serde_saphyr::Error> {
        // With no types to go by, YAML takes a token such as `12e45678` for a number that is too large.
        let options = serde_saphyr::options! { non_finite_float_policy: NonFiniteFloatPolicy::AsString };
        let (text, ..) = encoding_rs::UTF_8.decode(file);
        let written: Filled<Option<Written>> = serde_saphyr::from_str_with_options(&text, options)?;
        Ok(Self::new(written.value.unwrap_or_default(), emergency))
    }

    fn new(Written { rules, pools }: Written, emergency: &[Owner]) -> Self {
        let rules: Vec<_> = rules.into_iter().flatten().filter_map(normal_rule).collect();
        let routing = |mut pool: BTreeMap<String, Value>| {
            pool.retain(|key, _| ROUTING.contains(&key.as_str()));
            normal_rule(pool)
        };
        let pools: Vec<_> = pools.into_iter().flatten().filter_map(routing).collect();
        let people = emergency.iter().filter(|owner| !matches!(owner, Owner::Email(_)));
        let people: BTreeSet<_> = people.map(|owner| owner.to_string().to_lowercase()).collect();
        let mut file = json!({ "rules": rules, "emergency": people });
        // Without pools the text is the same as that of a process which knows none, so the two are in step.
        if !pools.is_empty() {
            file["pools"] = json!(pools);
        }
        file.sort_all_objects();
        Self(file.to_string())
    }

    pub fn as_bytes(&self) -> &[u8] {
        self.0.as_bytes()
    }

    /// Keyed, because an `env` rule may hold a secret that could be guessed from a plain hash.
    pub fn digest(&self, key: &[u8]) -> String {
        Digest::of([key, self.as_bytes()]).to_string()
    }
}

/// What a process has without `TERRACE_CONFIG`.
impl Default for SharedRules {
    fn default() -> Self {
        Self::new(Written::default(), &[])
    }
}

/// None if the rule decides nothing.
fn normal_rule(mut rule: BTreeMap<String, Value>) -> Option<BTreeMap<String, Value>> {
    rule.retain(|key, _| !DECIDING_NOTHING.contains(&key.as_str()));
    for (key, value) in &mut rule {
        quote_scalars(value);
        if SETS.contains(&key.as_str()) && !value.is_null() {
            let items = value.as_array().map_or(std::slice::from_ref(&*value), Vec::as_slice);
            let items: BTreeSet<_> = items.iter().filter_map(Value::as_str).map(str::to_lowercase).collect();
            *value = json!(items);
        }
    }
    rule.keys().any(|key| !SELECTING.contains(&key.as_str())).then_some(rule)
}

/// Rules read every single value as text, so `2`, `"2"` and a `${NAME}` that holds 2 are the same.
fn quote_scalars(value: &mut Value) {
    match value {
        Value::Bool(_) | Value::Number(_) => *value = value.to_string().into(),
        Value::Array(items) => items.iter_mut().for_each(quote_scalars),
        Value::Object(entries) => entries.values_mut().for_each(quote_scalars),
        Value::Null | Value::String(_) => {}
    }
}

#[cfg(test)]
mod tests {
    use crate::{common::ids::Repo, settings::Platform};

    fn agree(one: &str, other: &str) -> bool {
        let [one, other] = [one, other].map(|file| Platform::parse(file.as_bytes()).unwrap().shared_rules);
        one == other
    }

    const FILE: &str = "{ rules: [{ repos: acme/*, match: [prod, dns], approvals: 2 }], emergency: ['@olga', '@a/b'] }";

    #[test]
    fn files_agree_that_differ_only_in_what_decides_no_apply() {
        let reworded = "\u{feff}# Ours.\r\nemergency: ['@A/b', '@Olga']\r\nrules:\r\n  - approvals: '2'\r\n    \
                        match: [dns, prod]\r\n    repos: [Acme/*]\r\n    drift: '0 9 * * *'\r\n  \
                        - { match: dev, reviewers: '@bob' }\r\ncredentials: [{ plan: { env: { KEY: 12e45678 } } }]\r\n\
                        module_repos: acme/tf-*\r\nnotify: [{ url: 'https://chat.example' }]\r\n";
        assert!(agree(FILE, reworded));
        for empty in ["", "# Nothing yet.", "rules: []", "emergency:", "state_backups: s3://bucket"] {
            assert!(Platform::parse(empty.as_bytes()).unwrap().shared_rules == Default::default(), "{empty}");
        }
    }

    #[test]
    fn files_disagree_that_differ_in_a_rule_its_reach_or_the_emergency_people() {
        for (old, new) in [("2", "1"), ("prod, ", ""), ("acme", "apex"), ("olga", "otto"), ("2", "2, env: { A: b }")] {
            assert!(!agree(FILE, &FILE.replace(old, new)), "{old} -> {new}");
        }
        assert!(!agree("rules: [{ approvals: 1 }, { approvals: 2 }]", "rules: [{ approvals: 2 }, { approvals: 1 }]"));
        assert!(!agree("rules: [{ approvals: 2 }]", "rules: [{ approvals: 2, match: }]"));
    }

    #[test]
    fn another_process_reads_the_same_rules_from_the_normal_form() {
        let file = "rules: [{ match: prod, approvals: 2, self_approval: no, automerge: false, max_monthly_increase: 9.5, \
                    require: linked_issue, checks: [fmt, { name: x, blocking: false, command: [sleep, 1] }], \
                    env: { A: '$${B}', C: true }, timeout: 2h }]";
        let own = Platform::parse(file.as_bytes()).unwrap();

        let read = Platform::default().with_shared_rules(own.shared_rules.as_bytes()).unwrap();

        let repo =
            Repo { id: 1.into(), installation_id: 1.into(), full_name: "acme/infra".into(), account_names: vec![] };
        assert_eq!(format!("{:?}", read.rules_for(&repo)), format!("{:?}", own.rules_for(&repo)));
    }
}
