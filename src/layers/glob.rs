//! Matches paths against the patterns of settings files.
//!
//! A compiled pattern takes thousands of times the memory of its text, and a file can hold one pattern many times over.
//! So a `Glob` is only its text, and the compiled patterns are in one cache of a fixed size.

use std::{collections::HashSet, fmt, str::FromStr, sync::Arc};

use globset::GlobBuilder;
use regex::bytes::{Regex, RegexBuilder};

use super::{Cache, path};

const WILDCARDS: [char; 5] = ['*', '?', '[', '{', '\\'];
const MAX_BYTES: usize = 500;
/// The limits on the different patterns with wildcards in one file, by which they all fit into `COMPILED`.
const MAX_PATTERNS: usize = 2_000;
const MAX_TOTAL_BYTES: usize = 64 << 10;

/// The weight of an entry is its pattern's length, and `BASE_WEIGHT`.
static COMPILED: Cache<String, Option<Arc<Regex>>> = Cache::new(MAX_PATTERNS * BASE_WEIGHT + 2 * MAX_TOTAL_BYTES);
const BASE_WEIGHT: usize = 50;
/// What one pattern may remember from match to match, to be quicker.
const MATCH_CACHE_BYTES: usize = 16 << 10;

/// A pattern over paths from the repository's root. `*` stays within a folder's name, `**` crosses folders, and `a/**`
/// covers `a` too.
#[derive(Clone)]
pub struct Glob(String);

impl Glob {
    pub fn matches(&self, path: &str) -> bool {
        match self.0.find(WILDCARDS) {
            None => self.0 == path,
            Some(wild) if !path.starts_with(self.0[..wild].trim_end_matches('/')) => false,
            Some(_) => self.compiled().is_some_and(|regex| regex.is_match(path.as_bytes())),
        }
    }

    /// Whether the glob matches the path or a folder above the path.
    pub fn covers(&self, path: &str) -> bool {
        self.matches(path) || path::upwards(path).any(|dir| dir != "." && self.matches(dir))
    }

    /// The deepest path that all matches of the glob lie within.
    pub fn base(&self) -> &str {
        self.0.find(WILDCARDS).map_or(&self.0, |wild| path::parent(&self.0[..wild]))
    }

    /// Fails if these are too many to keep compiled.
    pub fn check_total<'a>(globs: impl Iterator<Item = &'a Self>) -> Result<(), &'static str> {
        let different: HashSet<_> = globs.map(|glob| &glob.0).filter(|text| text.contains(WILDCARDS)).collect();
        if different.len() > MAX_PATTERNS {
            Err("the file is over the limit of 2,000 different patterns with wildcards")
        } else if different.iter().map(|text| text.len()).sum::<usize>() > MAX_TOTAL_BYTES {
            Err("the file is over the limit of 64 KB of different patterns with wildcards")
        } else {
            Ok(())
        }
    }

    /// None never comes up for a pattern that `from_str` has accepted.
    fn compiled(&self) -> Option<Arc<Regex>> {
        COMPILED.get(&self.0).unwrap_or_else(|| {
            let mut builder = RegexBuilder::new(&to_regex(&self.0).ok()?);
            builder.dot_matches_new_line(true).nest_limit(4 * MAX_BYTES as u32).dfa_size_limit(MATCH_CACHE_BYTES);
            let compiled = builder.build().ok().map(Arc::new);
            COMPILED.put(self.0.clone(), compiled.clone(), BASE_WEIGHT + self.0.len());
            compiled
        })
    }
}

fn to_regex(text: &str) -> Result<String, globset::Error> {
    let one = |pattern| Ok(format!("(?:{})", GlobBuilder::new(pattern).literal_separator(true).build()?.regex()));
    let alternatives: Result<Vec<_>, _> = [text].into_iter().chain(text.strip_suffix("/**")).map(one).collect();
    Ok(alternatives?.join("|"))
}

impl FromStr for Glob {
    type Err = String;

    fn from_str(written: &str) -> Result<Self, String> {
        if written.trim().is_empty() {
            return Err("a pattern cannot be empty; `**` matches everything".into());
        }
        if written.starts_with('!') {
            return Err(format!("`{written}`: a pattern cannot be negated with `!`"));
        }
        let text = normalize(written);
        if text.contains(WILDCARDS) {
            if text.len() > MAX_BYTES {
                return Err("a pattern is over the limit of 500 characters; write several".into());
            }
            to_regex(text).map_err(|error| format!("`{written}` is not a valid pattern: {}", error.kind()))?;
        }
        Ok(Self(text.to_owned()))
    }
}

impl fmt::Display for Glob {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl fmt::Debug for Glob {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Drops the `./`, `/` and final `/` that shells and habits add to a folder's name.
pub fn normalize(word: &str) -> &str {
    match word.trim().trim_start_matches("./").trim_matches('/') {
        "" if word.contains('/') => ".",
        word => word,
    }
}
