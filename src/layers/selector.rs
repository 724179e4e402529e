//! Matches the words by which rules and commands name layers, and suggests the nearest name for a mistyped word.

use std::{fmt, str::FromStr};

use super::{
    Layer,
    glob::{Glob, normalize},
    path,
};

/// A layer's name, a folder, a glob over either, or an environment. Letter case makes no difference.
#[derive(Clone)]
pub struct Selector {
    word: String,
    glob: Option<Glob>,
}

impl Selector {
    /// A word that is not a valid glob selects only what has that very name.
    pub fn parse(word: &str) -> Self {
        // Whoever writes a lone `*` means every layer, and not only those at the top.
        let word = if word.trim() == "*" { "**".into() } else { normalize(word).to_lowercase() };
        let glob = word.contains(['*', '?', '[', '{']).then(|| word.parse().ok()).flatten();
        Self { word, glob }
    }

    pub(super) fn glob(&self) -> Option<&Glob> {
        self.glob.as_ref()
    }

    pub fn matches(&self, layer: &Layer) -> bool {
        self.matches_parts(&layer.name, &layer.dir, layer.environment.as_deref())
    }

    /// Like `matches`, for a layer of which only these parts are known, such as a removed layer.
    pub fn matches_parts(&self, name: &str, dir: &str, environment: Option<&str>) -> bool {
        let is_word = |text: &str| text.chars().flat_map(char::to_lowercase).eq(self.word.chars());
        let fits = |glob: &Glob| glob.matches(&name.to_lowercase()) || glob.matches(&dir.to_lowercase());
        is_word(name) || is_word(dir) || environment.is_some_and(is_word) || self.glob.as_ref().is_some_and(fits)
    }
}

impl FromStr for Selector {
    type Err = String;

    /// Unlike `parse`, this refuses a word that is not a valid glob, which was probably a slip.
    fn from_str(word: &str) -> Result<Self, String> {
        word.parse::<Glob>().map(|_| Self::parse(word))
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.word)
    }
}

impl fmt::Debug for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.word.fmt(f)
    }
}

/// The name that a mistyped word was most likely meant to be, if any is close.
pub fn nearest<'a>(word: &str, names: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word: String = word.to_lowercase().chars().take(200).collect();
    // The score runs from 0 to 1. It is the best of three: likeness to the whole name, likeness to the name's last
    // segment at a small discount, and a passing score where one text contains the other.
    let likeness = |name: &str| {
        let name = name.to_lowercase();
        let whole = strsim::normalized_damerau_levenshtein(&word, &name);
        let last = strsim::normalized_damerau_levenshtein(&word, path::name(&name));
        let is_part = word.len().min(name.len()) >= 3 && (name.contains(&word) || word.contains(&name));
        whole.max(last * 0.9).max(if is_part { 0.5 + whole / 4.0 } else { 0.0 })
    };
    let close = names.into_iter().map(|name| (likeness(name), name)).filter(|(likeness, _)| *likeness >= 0.5);
    close.min_by(|a, b| b.0.total_cmp(&a.0)).map(|(_, name)| name)
}
