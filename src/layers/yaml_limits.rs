//! The limits on every YAML file of a repository. They count what the file stands for once its aliases are expanded,
//! so that a small file cannot take much memory, while one anchor may still be used any number of times.

use serde_saphyr::{Error, Options, budget::BudgetBreach};

pub fn options() -> Options {
    serde_saphyr::options! {
        budget: serde_saphyr::budget! {
            enforce_alias_anchor_ratio: false,
            max_nodes: 250_000,
            max_total_scalar_bytes: 8 << 20,
            max_recorded_anchor_bytes: 8 << 20,
            max_aliases: 50_000,
            max_anchors: 50_000,
            max_merge_keys: 50_000,
            max_depth: 64,
        },
        with_snippet: false,
    }
}

/// Names the limit, if the error is that one was passed.
pub fn explain(error: &Error) -> Option<String> {
    let limit = match error.budget_breach()? {
        BudgetBreach::Nodes { .. } | BudgetBreach::Events { .. } => {
            "250,000 keys and values, with its aliases expanded"
        }
        BudgetBreach::ScalarBytes { .. } => "8 MB of text, with its aliases expanded",
        BudgetBreach::RecordedAnchorBytes { .. } | BudgetBreach::RecordedAnchorEvents { .. } => {
            "8 MB, or a million values, in its anchors together"
        }
        BudgetBreach::Aliases { .. } => "50,000 aliases",
        BudgetBreach::Anchors { .. } => "50,000 anchors",
        BudgetBreach::MergeKeys { .. } => "50,000 `<<` keys",
        BudgetBreach::Depth { .. } => "64 levels of nesting",
        _ => return None,
    };
    Some(format!("the file is over the limit of {limit}"))
}
