//! Tells what a bare `approve` or `deny` with further words is: a command, a slip that deserves a reply, or
//! conversation such as "approve of the idea".

use std::collections::BTreeSet;

use super::{Command, CommandComment, Form, habits, select};
use crate::{
    layers::{Layer, path},
    policy::view::View,
};

/// Words that people put around a command without changing what they mean.
const FILLERS: &[&str] = &[
    "all", "and", "for", "it", "layer", "layers", "lgtm", "now", "only", "plan", "plans", "please", "pls", "plz",
    "thank", "thanks", "the", "this", "thx", "too", "ty", "you",
];

/// A longer line is prose, and is not worth comparing with every layer's name.
const MOST_WORDS: usize = 12;

pub enum Reading {
    Command,
    /// The comment does nothing, and this command is probably what its author meant.
    NearMiss(String),
    Conversation,
}

pub fn read(view: View, comment: &CommandComment) -> Reading {
    let (verb, words, form) = match &comment.command {
        Command::Approve { selectors, form } => ("approve", selectors, *form),
        Command::Deny { selectors, form } => ("deny", selectors, *form),
        Command::ForOtherTool(_) if habits::is_on_trial(view) => return Reading::Conversation,
        _ => return Reading::Command,
    };
    let is_selector = |word: &str| select::is_selector(view, comment, word);
    if form == Form::Addressed || (form != Form::Misspelt && words.iter().all(|word| is_selector(word))) {
        return Reading::Command;
    } else if words.len() > MOST_WORDS {
        return Reading::Conversation;
    }
    let meaningful = words.iter().filter(|word| is_selector(word) || !is_filler(word));
    let meant = meaningful.map(|word| if is_selector(word) { Some(word.clone()) } else { likely_selector(view, word) });
    match meant.collect::<Option<Vec<_>>>() {
        Some(selectors) => {
            let quoted = |word: &String| if word.contains(' ') { format!(" \"{word}\"") } else { format!(" {word}") };
            Reading::NearMiss(format!("{verb}{}", selectors.iter().map(quoted).collect::<String>()))
        }
        None => Reading::Conversation,
    }
}

/// Emoji count too, as characters or as `:+1:`.
fn is_filler(word: &str) -> bool {
    FILLERS.contains(&&*word.to_lowercase())
        || !word.contains(char::is_alphanumeric)
        || (word.starts_with(':') && word.ends_with(':'))
}

/// The environment or layer that a word misses by a typo (one slip in four letters), or names by its last folder alone.
/// The change's own layers are preferred to the repository's others.
fn likely_selector(view: View, word: &str) -> Option<String> {
    let word = word.to_lowercase();
    let others = view.facts.code.catalog.layers().iter();
    let layers = view.layers().map(|layer| &layer.code.layer).chain(others);
    let mut tried = BTreeSet::new();
    let candidates = layers.flat_map(|layer| spellings(layer)).filter(|(spelling, _)| tried.insert(*spelling));
    let slips = candidates.filter_map(|(spelling, selector)| {
        let allowed = spelling.len() / 4 + usize::from(spelling.len() == 3 && is_anagram(spelling, &word));
        let is_comparable = spelling.len().abs_diff(word.len()) <= allowed;
        let slips = is_comparable.then(|| strsim::osa_distance(&spelling.to_lowercase(), &word))?;
        (slips <= allowed).then_some((slips, selector))
    });
    slips.min_by_key(|(slips, _)| *slips).map(|(_, selector)| selector.to_owned())
}

/// The words by which people may mean the layer, each with the selector to suggest for it.
fn spellings(layer: &Layer) -> impl Iterator<Item = (&str, &str)> {
    let name = layer.name.as_str();
    let environment = layer.environment.as_deref().map(|environment| (environment, environment));
    environment.into_iter().chain([(name, name), (path::name(&layer.dir), name)])
}

/// In a name as short as `dev`, only swapped letters are surely a typo. Another letter makes another word.
fn is_anagram(one: &str, other: &str) -> bool {
    one.len() == other.len() && one.chars().all(|letter| other.contains(letter))
}
