//! Trims and masks the text that the engine prints for a plan, and checks that this text agrees with the plan file.

use std::{collections::HashSet, sync::LazyLock};

use regex::{Captures, Regex};

use super::{Action, Plan};
use crate::runner::pattern;

/// The pattern of a resource's address.
pub const ADDRESS: &str = r#"[\w-]+(?:\.[\w-]+(?:\[(?:\d+|"(?:\\.|[^"\\\n])*")\])?)+"#;

static START: LazyLock<Regex> = LazyLock::new(|| {
    pattern(concat!(
        r"(?m)^(Note: Objects have changed outside|No changes\.|Changes to Outputs:",
        r"|(OpenTofu|Terraform) (used the selected providers|will perform the following))",
    ))
});
static TRAILER: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?m)^─+\n\s*^Saved the plan to:"));
static TOTALS: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?m)^Plan: (?:\d+ to import, )?(\d+) to add, (\d+) to change, (\d+) to destroy"));
static HEADING: LazyLock<Regex> = LazyLock::new(|| pattern(r#"(?m)^ +# ((?:[^\s"]|"(?:\\.|[^"\\\n])*")+) "#));

/// The lines that say what happens to which resource, and hold no value but instances' keys.
static OUTLINE: LazyLock<Regex> = LazyLock::new(|| {
    let heading = format!(r"  # {ADDRESS}(?: \(deposed object \w+\))? (?:will|must|has|is) [a-z ,-]+");
    let block = r#"[-+~/<=. ]{4}(?:resource|data) "[\w-]+" "[\w-]+" \{"#;
    pattern(&format!(r"(?m)^(?:{heading}|{block}|Plan: (?:\d+ to [a-z]+[,.] ?)+)$"))
});
static INSTANCE_KEY: LazyLock<Regex> = LazyLock::new(|| pattern(r#"\["(?:\\.|[^"\\\n])*"\]"#));

/// Applies `mask` to the values in a plan's text. What happens to which resource stays readable, so that a secret which
/// equals a resource's name, by chance or by design, hides no change from the reviewers.
pub fn mask_values(text: &str, mask: impl Fn(&str) -> String) -> String {
    let (mut masked, mut from) = (String::new(), 0);
    for line in OUTLINE.find_iter(text) {
        masked.extend([mask(&text[from..line.start()]), replace_keys(line.as_str(), &mask)]);
        from = line.end();
    }
    masked + &mask(&text[from..])
}

/// Replaces the keys of instances, such as `["a"]`, in a text with addresses.
pub fn replace_keys(text: &str, replace: impl Fn(&str) -> String) -> String {
    INSTANCE_KEY.replace_all(text, |key: &Captures| replace(&key[0])).into_owned()
}

/// Drops the progress of the refresh before the plan, and the advice on applying it after.
pub fn clean(output: &str) -> &str {
    let plan = &output[START.find(output).map_or(0, |start| start.start())..];
    plan[..TRAILER.find_iter(plan).last().map_or(plan.len(), |trailer| trailer.start())].trim_matches('\n').trim_end()
}

/// Whether the text shows each resource that the plan would alter, and has the plan's totals.
pub fn fits(text: &str, plan: &Plan) -> bool {
    let counts = plan.counts();
    let totals = TOTALS.captures_iter(text).last().map(|found| [1, 2, 3].map(|n| found[n].parse().unwrap_or(u32::MAX)));
    let shown: HashSet<&str> = HEADING.captures_iter(text).filter_map(|found| Some(found.get(1)?.as_str())).collect();
    let mut altered = plan.resources.iter().filter(|change| change.action != Action::Nothing);
    totals.unwrap_or_default() == [counts.add, counts.change, counts.destroy]
        && altered.all(|change| shown.contains(change.address.as_str()))
}
