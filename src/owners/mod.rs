//! Parses a CODEOWNERS file as GitHub does, and finds the owners of a path, so that Terrace can tell whose approval an
//! apply needs. Does no I/O.

mod owner;
mod pattern;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

pub use owner::{InvalidOwner, Owner};
use pattern::Pattern;

use crate::common::ids::Digest;

/// GitHub's own limit.
const MAX_BYTES: usize = 3 << 20;
const MAX_LINES: usize = 100_000;

#[derive(Clone, Debug, Default)]
pub struct CodeOwners {
    lines: Vec<(Pattern, Line)>,
    /// What GitHub would skip, and why.
    pub problems: Vec<String>,
    /// The hash of the file. None if the repository has no CODEOWNERS.
    pub digest: Option<Digest>,
    /// The length of the file's text.
    pub bytes: usize,
    /// Why the file was not read, with the fix. Nobody can then say who owns what, so nothing may be applied.
    pub refusal: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Line {
    /// The line's number, counted from 1.
    pub number: u32,
    /// Empty if the line leaves its paths unowned.
    pub owners: Vec<Owner>,
}

impl CodeOwners {
    /// Where GitHub looks for the file. Only the first that exists is read.
    pub const LOCATIONS: [&str; 3] = [".github/CODEOWNERS", "CODEOWNERS", "docs/CODEOWNERS"];

    /// Reads the whole file, or none of it: a later line outranks the earlier ones.
    pub fn parse(bytes: &[u8]) -> Self {
        let unread = Self { digest: Some(Digest::of([bytes])), ..Self::default() };
        let refused = |limit: &str| {
            let refusal =
                format!("CODEOWNERS is over the limit of {limit}; shorten it with patterns for whole folders");
            Self { refusal: Some(refusal), ..unread.clone() }
        };
        if bytes.len() > MAX_BYTES {
            return refused("3 MB, above which GitHub ignores it too");
        }
        let mut file = Self { bytes: bytes.len(), ..unread.clone() };
        let (text, ..) = encoding_rs::UTF_8.decode(bytes);
        for (number, line) in (1..).zip(text.replace("\r\n", "\n").split(['\n', '\r'])) {
            match parse_line(line) {
                Ok(Some((pattern, owners))) => file.lines.push((pattern, Line { number, owners })),
                Ok(None) => {}
                Err(why) => file.problems.push(format!("line {number} is skipped: {why}")),
            }
            if file.lines.len() + file.problems.len() > MAX_LINES {
                return refused("100,000 patterns");
            }
        }
        file
    }

    /// The last line that matches a file, given by its path from the repository's root.
    pub fn line_for(&self, path: &str) -> Option<&Line> {
        let segments: Vec<_> = path.split('/').filter(|segment| !matches!(*segment, "" | ".")).collect();
        self.lines.iter().rev().find(|(pattern, _)| pattern.matches(&segments)).map(|(_, line)| line)
    }

    /// For each line that the two files do not have in the same place, the name of a file that the line matches. The
    /// lines that both begin or end with are left out.
    pub fn sample_names_unlike(&self, other: &Self) -> BTreeSet<String> {
        let is_same = |(ours, theirs): &(&(Pattern, Line), &(Pattern, Line))| {
            ours.0 == theirs.0 && ours.1.owners == theirs.1.owners
        };
        let start = self.lines.iter().zip(&other.lines).take_while(is_same).count();
        let (ours, theirs) = (&self.lines[start..], &other.lines[start..]);
        let end = ours.iter().rev().zip(theirs.iter().rev()).take_while(is_same).count();
        let differing = ours[..ours.len() - end].iter().chain(&theirs[..theirs.len() - end]);
        differing.filter_map(|(pattern, _)| pattern.sample_name()).collect()
    }
}

/// A line's pattern and owners. None for a blank line or a comment, and an error for a line that GitHub would skip.
fn parse_line(line: &str) -> Result<Option<(Pattern, Vec<Owner>)>, String> {
    let line = line.trim();
    if line.is_empty() || line.starts_with('#') {
        return Ok(None);
    }
    let (pattern, rest) = Pattern::parse(line)?;
    let owners = rest.split('#').next().unwrap_or_default().split_whitespace().map(str::parse);
    Ok(Some((pattern, owners.collect::<Result<_, InvalidOwner>>().map_err(|error| error.to_string())?)))
}
