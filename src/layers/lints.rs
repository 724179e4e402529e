//! Writes notes for the user on settings that are valid, but unlikely to do what their author meant, such as a rule
//! that selects no layer. The notes block nothing. In their texts, "it" is the layer that the note is shown with.

use std::collections::BTreeMap;

use super::{Config, Layer, Tool, Tree, Unread, UnreadValues, environments, nearest, path};

pub fn of_layer(layer: &Layer) -> Vec<String> {
    let (rules, settings, mut notes) = (&layer.rules, &layer.settings, Vec::new());
    if rules.max_monthly_increase.is_some() && !settings.checks.iter().any(|check| check.tool == Tool::Infracost) {
        notes.push("`max_monthly_increase` blocks it unless `infracost` is among its `checks`".into());
    }
    for (key, value) in [("workspace", &settings.workspace), ("github_environment", &rules.github_environment)] {
        if let Some(value) = value.as_ref().filter(|value| value.contains('{')) {
            notes.push(format!("its `{key}` is `{value}`; only `{{environment}}` and `{{dir}}` are filled in"));
        }
    }
    if let Some(branch) = rules.branch.as_ref().filter(|branch| branch.contains(['*', '?', '[', '{', ' '])) {
        notes.push(format!("its `branch` is taken literally, so it is planned only on a branch named `{branch}`"));
    }
    for (name, words) in settings.env.iter().filter(|(name, _)| name.starts_with("TF_CLI_ARGS")) {
        for (flag, key) in [("-var-file", "var_files"), ("-backend-config", "backend_config")] {
            if words.contains(flag) {
                notes.push(format!("Terrace does not follow the `{flag}` in its `{name}`; give it as a `{key}` rule"));
            }
        }
    }
    let usual = path::segments(&layer.dir).find(|name| environments::is_common_name(name));
    if let Some((own, folders)) = layer.environment.as_deref().zip(usual)
        && !environments::is_common_name(own)
    {
        notes.push(format!("its environment is `{own}`, so rules for `{folders}` miss it; match `{}` too", layer.dir));
    }
    notes
}

/// A note for a layer without var files whose environment has one in `found`, its folder's var files by environment. An
/// entry under `layers` replaces the layers that were discovered in its folder, and so can silently lose the file.
pub fn unread_var_file(layer: &Layer, found: &BTreeMap<String, Vec<String>>) -> Option<String> {
    let file = found.get(layer.environment.as_ref()?)?.last()?;
    Some(format!("it does not read `{file}`; if it should, add that to its `var_files` in .terrace.yml"))
}

pub fn of_repository(tree: &Tree, config: &Config, layers: &[Layer], unread: &Unread) -> Vec<String> {
    let misnamed = [".terrace.yaml", "terrace.yml", "terrace.yaml"].into_iter().filter(|name| tree.get(name).is_some());
    let misnamed =
        misnamed.map(|name| format!("`{name}` is not read; a repository's settings belong in `{}`", Config::PATH));
    unused_selectors(config, layers)
        .into_iter()
        .chain(unused_ignores(tree, config))
        .chain(unused_files(unread))
        .chain(misnamed)
        .collect()
}

/// Notes on var files and backend configs of a root that no layer reads, so that a change to them plans nothing.
fn unused_files(unread: &Unread) -> Vec<String> {
    let note = |file: &UnreadValues| {
        let (path, key) = (&file.path, &file.key);
        format!(
            "no layer reads `{path}`; name it in a `{key}` rule or, if it is an environment, under `layers` in .terrace.yml"
        )
    };
    unread.values.values().filter(|file| file.root.is_some()).take(20).map(note).collect()
}

fn unused_ignores(tree: &Tree, config: &Config) -> Vec<String> {
    // Each pattern may cost a pass over the whole tree, hence the limit.
    let unused =
        config.ignore.iter().take(50).filter(|glob| !tree.iter().any(|(file, _)| glob.covers(path::parent(file))));
    unused.map(|glob| format!("`{}`, under `ignore` in .terrace.yml, covers no folder", glob.0)).collect()
}

/// Notes on selectors in rules that match no layer, since a mistyped one silently leaves a layer without its rule.
fn unused_selectors(config: &Config, layers: &[Layer]) -> Vec<String> {
    let names = || layers.iter().flat_map(|layer| [Some(layer.name.as_str()), layer.environment.as_deref()]).flatten();
    let selectors = config.rules.iter().flat_map(|rule| {
        let lists = [&rule.value.selectors, &rule.value.after].into_iter().flatten();
        lists.flat_map(|list| list.iter()).map(|selector| (rule.referenced.line(), selector))
    });
    let unused = selectors.filter(|(_, selector)| !layers.iter().any(|layer| selector.matches(layer))).take(20);
    unused
        .map(|(line, selector)| {
            let word = selector.to_string();
            let hint = nearest(&word, names()).map(|meant| format!("; did you mean `{meant}`?")).unwrap_or_default();
            format!("`{word}`, in the rule at line {line} of .terrace.yml, selects no layer{hint}")
        })
        .collect()
}
