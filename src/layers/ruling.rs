//! Applies the rules of .terrace.yml and of the server to a layer, and tells what they leave for evidence to decide.

use super::{Config, DiscoveryError, Engine, Layer, Rule, ServerRules, discover::Budget, evidence::Variant};

/// Each selector is tried on a layer several times in one discovery.
const SELECTOR_STEPS: usize = 10;

pub struct Ruling<'a> {
    /// The repository's, and then the server's.
    pub rules: Vec<&'a Rule>,
    /// The `size` of each rule.
    sizes: Vec<usize>,
    pub server: &'a ServerRules,
}

impl<'a> Ruling<'a> {
    pub fn new(config: &'a Config, server: &'a ServerRules) -> Self {
        let rules: Vec<_> = config.rules.iter().map(|rule| &rule.value).chain(&server.rules).collect();
        Self { sizes: rules.iter().map(|rule| rule.size()).collect(), rules, server }
    }

    /// Counts the work of matching the rules to a layer, and the settings that they copy into it.
    pub fn spend_on(&self, layer: &Layer, budget: &mut Budget) -> Result<(), DiscoveryError> {
        budget.spend(
            self.rules.iter().map(|rule| rule.selectors.as_ref().map_or(1, |list| list.len())).sum::<usize>()
                * SELECTOR_STEPS,
        )?;
        let matching = self.rules.iter().zip(&self.sizes).filter(|(rule, _)| rule.matches(layer));
        budget.copy_settings(matching.map(|(_, size)| size).sum())
    }

    pub fn matching(&self, layer: &Layer) -> Vec<&'a Rule> {
        self.rules.iter().copied().filter(|rule| rule.matches(layer)).collect()
    }

    /// The layer that a variant of the root in `dir` would be, with its rules applied.
    pub fn ruled(&self, variant: &Variant, dir: &str, is_unit: bool) -> Layer {
        let mut layer = variant.to_layer(dir, is_unit);
        let matching = self.matching(&layer);
        apply(&mut layer, &matching);
        layer
    }

    /// Whether the platform's own rules ask for an approval of the layer, and call nothing routine. The repository's
    /// `routine` must not waive that approval.
    pub fn forbids_routine(&self, layer: &Layer) -> bool {
        let matching = || self.server.rules.iter().filter(|rule| rule.matches(layer));
        matching().any(Rule::asks_for_approval) && !matching().any(Rule::has_routine)
    }

    /// Whether rules say what the layers of a root module are planned with, so that no weaker evidence has a say.
    /// `conventional` are the layers that the names of its files give, which such rules were written for.
    pub fn settles(&self, conventional: &[Variant], dir: &str) -> bool {
        conventional.iter().any(|variant| {
            let layer = variant.to_layer(dir, false);
            self.matching(&layer).iter().any(|rule| rule.settles(&layer, variant.environment.is_some()))
        })
    }

    /// Whether a hook or a variable may give a root module's backend the settings that it is `lacking`.
    pub fn supplies_backend(&self, variant: &Variant, dir: &str, lacking: &[&str]) -> bool {
        let layer = self.ruled(variant, dir, false);
        let env = self.server.backend_env(&layer);
        !layer.settings.before_init.is_empty()
            || env.may_configure_backend()
            || lacking.iter().any(|key| env.supplies(key))
    }
}

/// Writes the `matching` rules into a layer.
pub fn apply(layer: &mut Layer, matching: &[&Rule]) {
    let is_unit = layer.settings.engine == Some(Engine::Terragrunt);
    let found = layer.settings.clone();
    matching.iter().for_each(|rule| rule.apply_to(layer));

    let settings = &mut layer.settings;
    // An `env` rule replaces earlier rules' variables, and only adds to those that were found.
    for (name, value) in found.env {
        settings.env.entry(name).or_insert(value);
    }
    let is_listed = layer.evidence.iter().any(|evidence| evidence == Config::PATH);
    if settings.workspace.is_none() || (settings.workspace == found.workspace && !is_listed) {
        let by_variable = settings.env.get("TF_WORKSPACE").filter(|name| !name.is_empty()).cloned();
        settings.workspace = by_variable.or(settings.workspace.take());
    }
    // A bare engine must not run where only Terragrunt knows the backend.
    if is_unit && settings.engine != Some(Engine::Terragrunt) {
        settings.wrapped_engine = settings.engine.replace(Engine::Terragrunt);
    }
    let is_as_found = (&settings.var_files, &settings.backend_config, &settings.workspace)
        == (&found.var_files, &found.backend_config, &found.workspace);
    if !is_as_found && !is_listed {
        layer.evidence.insert(0, Config::PATH.to_owned());
    }
}
