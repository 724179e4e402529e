//! Combines what two versions of the platform's rules make of the same layer, so that nothing is applied that either
//! forbids. There are two versions only while processes with different `TERRACE_CONFIG` files are running.

use std::sync::Arc;

use super::{Catalog, Fault, Layer, Rules, Trigger};
use crate::owners::Owner;

impl Catalog {
    /// These layers, also bound by the rules that gave `other` for the same code. A layer that `other` lacks, or whose
    /// rules cannot be combined, is blocked.
    pub fn bound_by(&self, other: &Self) -> Self {
        self.with_rules_of_layers_changed(|layer| {
            let other = other.get(&layer.name).filter(|other| is_planned_as_carefully(layer, other));
            let mut layer = layer.clone();
            match other.and_then(|other| strictest(&layer.rules, &other.rules)) {
                Some(rules) if rules == layer.rules => {}
                Some(rules) => Arc::make_mut(&mut layer).rules = rules,
                None if layer.faults.contains(&Fault::PlatformRulesDiffer) => {}
                None => Arc::make_mut(&mut layer).faults.push(Fault::PlatformRulesDiffer),
            }
            layer
        })
    }
}

/// Whether a plan of `own` has passed all that one of `other` would have had to, and needs no fewer owners.
fn is_planned_as_carefully(own: &Layer, other: &Layer) -> bool {
    let mut blocking_checks = other.settings.checks.iter().filter(|check| check.blocking);
    own.settings.mode == other.settings.mode
        && (own.rules.go_ahead || !other.rules.go_ahead)
        && blocking_checks.all(|check| own.settings.checks.contains(check))
        && other.after.iter().all(|name| own.after.contains(name))
        && other.inputs.paths().all(|path| own.inputs.contains(path))
}

/// None if no one set of rules asks for all that the two do.
fn strictest(own: &Rules, other: &Rules) -> Option<Rules> {
    let apply = match (own.apply, other.apply) {
        (Trigger::Never, _) => Trigger::Never,
        // A merged change would be done with a layer that is only planned, and leave it unapplied for good.
        (_, Trigger::Never) => return None,
        (Trigger::Manual, _) | (_, Trigger::Manual) => Trigger::Manual,
        (Trigger::Merge, _) | (_, Trigger::Merge) => Trigger::Merge,
        (Trigger::Approval, Trigger::Approval) => Trigger::Approval,
    };
    let github_environment = match (&own.github_environment, &other.github_environment) {
        (Some(own), Some(other)) if own != other => return None,
        (own, other) => own.clone().or(other.clone()),
    };
    let windows = match (&own.windows, &other.windows) {
        (own, other) if other.is_empty() || own == other => own.clone(),
        (own, other) if own.is_empty() => other.clone(),
        _ => return None,
    };
    let further_guards = other.guards.iter().filter(|guard| !own.guards.contains(guard));
    let further_requirements = other.require.iter().filter(|requirement| !own.require.contains(requirement));
    (own.branch == other.branch && own.pools == other.pools).then_some(Rules {
        apply,
        approvals: own.approvals.max(other.approvals),
        approvers: common_approvers(&own.approvers, &other.approvers)?,
        guards: own.guards.iter().chain(further_guards).cloned().collect(),
        routine: own.routine.iter().filter(|entry| other.routine.contains(entry)).cloned().collect(),
        windows,
        self_approval: own.self_approval && other.self_approval,
        require: own.require.iter().chain(further_requirements).copied().collect(),
        github_environment,
        max_monthly_increase: own.max_monthly_increase.into_iter().chain(other.max_monthly_increase).reduce(f64::min),
        max_plan_age: match (own.max_plan_age, other.max_plan_age) {
            (Some(own), Some(other)) => Some(own.min(other)),
            (own, other) => own.or(other).filter(|age| *age < Rules::DEFAULT_MAX_PLAN_AGE),
        },
        ..own.clone()
    })
}

/// The approvers whose approval satisfies both lists. An empty list asks for nobody in particular.
fn common_approvers(own: &[Owner], other: &[Owner]) -> Option<Vec<Owner>> {
    if own.is_empty() || other.is_empty() {
        return Some([own, other].concat());
    }
    let is_in_other = |own: &&Owner| other.iter().any(|it| it.to_string().eq_ignore_ascii_case(&own.to_string()));
    Some(Vec::from_iter(own.iter().filter(is_in_other).cloned())).filter(|common| !common.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::layers::{Rule, parse_yaml};

    fn catalog(rule: &str) -> Catalog {
        let mut layer = Layer::new("app".to_owned().into(), "app", None);
        parse_yaml::<Rule>(format!("{{ {rule} }}").as_bytes()).unwrap().apply_to(&mut layer);
        Catalog::new(vec![layer], Vec::new())
    }

    #[test]
    fn each_rule_is_the_stricter_of_the_two() {
        let one = "approvals: 0, self_approval: true, apply: merge, approvers: ['@a', '@b'], max_monthly_increase: 5, \
                   require: linked_issue, timeout: 2h, guards: [{ actions: destroy }], routine: [{ actions: move }]";
        let other = "approvals: 2, approvers: ['@b', '@c'], max_monthly_increase: 9, github_environment: prod, \
                     max_plan_age: 7d, windows: [{ cron: '0 9 * * *', duration: 1h }]";
        let both = "approvals: 2, apply: merge, approvers: '@b', max_monthly_increase: 5, require: linked_issue, \
                    github_environment: prod, guards: [{ actions: destroy }], \
                    windows: [{ cron: '0 9 * * *', duration: 1h }]";
        for (own, other) in [(one, other), (other, one)] {
            let bound = catalog(own).bound_by(&catalog(other));
            assert_eq!(bound.layers()[0].rules, catalog(both).layers()[0].rules);
            assert_eq!(bound.layers()[0].faults, []);
        }
    }

    #[test]
    fn rules_that_cannot_be_combined_block_the_layer() {
        for (own, other) in [
            ("approvers: '@a'", "approvers: '@b'"),
            ("github_environment: a", "github_environment: b"),
            ("windows: [{ cron: '0 9 * * *', duration: 1h }]", "windows: [{ cron: '0 9 * * *', duration: 2h }]"),
            ("", "apply: never"),
            ("", "branch: release"),
            ("", "mode: refresh-only"),
            ("", "checks: [conftest]"),
            ("go_ahead: false", ""),
        ] {
            let bound = catalog(own).bound_by(&catalog(other));
            assert_eq!(bound.layers()[0].faults, [Fault::PlatformRulesDiffer], "{other}");
        }
        assert_eq!(catalog("").bound_by(&Catalog::default()).layers()[0].faults, [Fault::PlatformRulesDiffer]);
    }
}
