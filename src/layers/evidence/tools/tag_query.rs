//! Terrateam's language for selecting folders and workspaces by their tags, such as `prod and not dir:network`.

use std::{iter::Peekable, slice::Iter};

use crate::layers::path;

/// A longer query selects nothing, which also bounds its nesting.
const MAX_WORDS: usize = 500;

pub struct TagQuery(Vec<String>);

impl TagQuery {
    pub fn parse(text: &str) -> Self {
        Self(text.replace('(', " ( ").replace(')', " ) ").split_whitespace().map(str::to_owned).collect())
    }

    pub fn cost(&self) -> usize {
        1 + self.0.len()
    }

    /// Whether the query selects the folder `dir`, which has `tags`. `relative_dir:` starts at the folder `asking`. An
    /// empty query selects everything.
    pub fn matches(&self, tags: &[String], dir: &str, asking: &str) -> bool {
        self.0.len() <= MAX_WORDS && Match { words: self.0.iter().peekable(), tags, dir, asking }.alternatives()
    }
}

struct Match<'a> {
    words: Peekable<Iter<'a, String>>,
    tags: &'a [String],
    dir: &'a str,
    asking: &'a str,
}

impl Match<'_> {
    fn alternatives(&mut self) -> bool {
        let mut holds = self.conditions();
        while self.take("or") {
            holds |= self.conditions();
        }
        holds
    }

    /// Conditions that follow each other must all hold, with or without `and`.
    fn conditions(&mut self) -> bool {
        let mut holds = true;
        while self.words.peek().is_some_and(|word| *word != "or" && *word != ")") {
            self.take("and");
            holds &= self.condition();
        }
        holds
    }

    fn condition(&mut self) -> bool {
        let Some(word) = self.words.next() else { return false };
        match (word.as_str(), word.split_once(':')) {
            ("not", _) => !self.condition(),
            ("(", _) => self.alternatives() & self.take(")"),
            _ if self.take("in") && self.take("dir") => format!("/{}/", self.dir).contains(&format!("/{word}/")),
            (_, Some(("relative_dir", relative))) => path::join(self.asking, relative).is_some_and(|it| it == self.dir),
            _ => self.tags.contains(word),
        }
    }

    fn take(&mut self, wanted: &str) -> bool {
        self.words.next_if(|word| *word == wanted).is_some()
    }
}
