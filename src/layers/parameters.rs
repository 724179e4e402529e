//! Texts with parameters, such as the `env/$ENV.tfvars` of a script, and the values for which they name files of the
//! repository. A parameter is written into a text as one character of Unicode's private use area, so that it survives
//! whatever is done to the text. Unlike a wildcard, it has the same value wherever it stands.

use std::collections::{BTreeMap, HashMap};

use super::{Tree, path};

const FIRST: u32 = 0xF_0000;
const MAX_PARAMETERS: usize = 60_000;
/// Matching tries every way to divide a text among the parameters, so both are limited.
const MAX_UNBOUND: usize = 3;
const MAX_TEXT_BYTES: usize = 200;
const MAX_MATCHES: usize = 1_000;

/// The values that have been found for parameters.
pub type Bindings = BTreeMap<char, String>;

/// What is known of a parameter's value before any file is looked at.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Range {
    Any,
    /// Any value, and this one unless the caller gives another.
    Default(String),
    OneOf(Vec<String>),
}

/// The parameters of one file or evaluation.
#[derive(Default)]
pub struct Parameters {
    all: Vec<(String, Range)>,
    indexes: HashMap<(String, Range), usize>,
}

impl Parameters {
    /// The text that stands for a parameter. The same name and range give the same parameter.
    pub fn named(&mut self, name: &str, range: Range) -> String {
        let key = (name.to_owned(), range);
        let index = *self.indexes.entry(key.clone()).or_insert(self.all.len());
        if index == self.all.len() {
            self.all.push(key);
        }
        char::from_u32(FIRST + index.min(MAX_PARAMETERS) as u32).map(String::from).unwrap_or_default()
    }

    /// A parameter that stands nowhere else, as for the output of a command.
    pub fn fresh(&mut self) -> String {
        self.named(&format!("#{}", self.all.len()), Range::Any)
    }

    pub fn name(&self, parameter: char) -> &str {
        self.get(parameter).map_or("", |(name, _)| name)
    }

    pub fn range(&self, parameter: char) -> &Range {
        self.get(parameter).map_or(&Range::Any, |(_, range)| range)
    }

    /// Whether each value lies in its parameter's range.
    pub fn allow(&self, bindings: &Bindings) -> bool {
        bindings.iter().all(|(parameter, value)| match self.range(*parameter) {
            Range::OneOf(values) => values.contains(value),
            Range::Any | Range::Default(_) => true,
        })
    }

    fn get(&self, parameter: char) -> Option<&(String, Range)> {
        self.all.get((parameter as u32).checked_sub(FIRST)? as usize)
    }
}

pub fn is_parameter(c: char) -> bool {
    c as u32 >= FIRST
}

pub fn has_parameter(text: &str) -> bool {
    text.contains(is_parameter)
}

/// Puts the bound parameters' values into a text.
pub fn fill(text: &str, bindings: &Bindings) -> String {
    let mut filled = String::new();
    for c in text.chars() {
        match bindings.get(&c) {
            Some(value) => filled += value,
            None => filled.push(c),
        }
    }
    filled
}

/// Extends `bindings` so that `pattern` becomes `text`. No parameter stands for an empty text.
pub fn bind(pattern: &str, text: &str, bindings: &Bindings) -> Option<Bindings> {
    let pattern = fill(pattern, bindings);
    let Some((start, parameter)) = pattern.char_indices().find(|(_, c)| is_parameter(*c)) else {
        return (pattern == text).then(|| bindings.clone());
    };
    let end = pattern.rsplit(is_parameter).next().unwrap_or_default();
    let is_too_costly = pattern.matches(is_parameter).count() > MAX_UNBOUND || text.len() > MAX_TEXT_BYTES;
    let rest = text.strip_prefix(&pattern[..start]).filter(|rest| rest.ends_with(end) && !is_too_costly)?;
    let after = &pattern[start + parameter.len_utf8()..];
    let separator = after.split(is_parameter).next().unwrap_or_default();
    let lengths = rest.char_indices().map(|(at, c)| at + c.len_utf8());
    lengths.filter(|length| rest[*length..].starts_with(separator) && !has_parameter(&rest[..*length])).find_map(
        |length| {
            let mut extended = bindings.clone();
            extended.insert(parameter, rest[..length].to_owned());
            bind(after, &rest[length..], &extended)
        },
    )
}

/// Every extension of `bindings` by which `pattern`, a path from the repository's root, names a file. A parameter stays
/// within one name of the path. Adds the cost of the search to `steps`.
pub fn bind_to_files(tree: &Tree, pattern: &str, bindings: &Bindings, steps: &mut usize) -> Vec<Bindings> {
    let mut reached = vec![(".".to_owned(), bindings.clone())];
    for segment in path::segments(pattern) {
        let mut next = Vec::new();
        for (dir, bindings) in reached {
            let segment = fill(segment, &bindings);
            *steps += 1;
            if !has_parameter(&segment) {
                next.push((path::child(&dir, &segment), bindings));
                continue;
            }
            let Some(dir) = tree.resolve(&dir).target else { continue };
            for child in tree.children(&dir) {
                *steps += 1;
                next.extend(bind(&segment, path::name(child), &bindings).map(|bound| (child.to_owned(), bound)));
            }
            if next.len() > MAX_MATCHES {
                return Vec::new();
            }
        }
        reached = next;
    }
    reached.into_iter().filter(|(file, _)| tree.file(file).is_some()).map(|(_, bindings)| bindings).collect()
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(3), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn the_values_that_are_found_give_the_text_back(a in "[a-cé-]{1,5}", b in "[a-c.]{1,5}", between in "[a.-]{0,2}") {
            let mut parameters = Parameters::default();
            let (first, second) = (parameters.fresh(), parameters.fresh());
            let pattern = format!("env/{first}{between}{second}/{first}.tfvars");
            let text = format!("env/{a}{between}{b}/{a}.tfvars");

            let found = bind(&pattern, &text, &Bindings::new());

            prop_assert_eq!(found.map(|bindings| fill(&pattern, &bindings)), Some(text));
        }
    }
}
