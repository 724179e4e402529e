//! Finds known secrets in text, and replaces them with `***`.
//!
//! Engines wrap and indent what they print, and put markers before its lines. So secrets and text are compared in a
//! compact form, without white space and in lower case, and the text is searched both with and without those markers.

use std::{
    collections::BTreeSet,
    ops::{Bound, Range},
    sync::LazyLock,
};

use regex::Regex;

use super::{Secrets, forms};
use crate::runner::pattern;

/// A shorter value occurs in any text, where its mask would give it away.
const SHORTEST: usize = 4;
/// A shorter word or number is masked only where it stands alone, so that `test` leaves `latest` readable.
const SHORTEST_WITHIN_WORDS: usize = 8;
/// A longer secret is looked for in overlapping pieces of this length. That bounds the work for each byte of text, and
/// finds most of a secret that was cut short.
const PIECE: usize = 64;
const PIECE_STEP: usize = 48;
/// How much of a secret's start has to end a part of a stream, to be masked before the rest has come.
const SHORTEST_START: usize = 6;

/// What comes between the parts of a value that is printed over several lines: a provisioner's name, the engine's sign
/// of life, the marker of a diff or an error, and colours.
static DECORATION: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"(?m)^\S.*? \((?:local|remote)-exec\): |^\S.*: Still [a-z]+\.\.\. \[.*$|^ *[-+~│] |\x1b\[[0-9;]*m")
});

/// The secrets of one run, in every form that they may be printed in. More are added as the run learns of them.
#[derive(Default)]
pub struct Masks {
    patterns: BTreeSet<Vec<u8>>,
    /// For each pair of bytes, whether a pattern starts with it. This spares most places in a text the search.
    is_start: Vec<bool>,
}

#[derive(Clone, Copy, PartialEq)]
enum Ending {
    Whole,
    /// More text may follow, with the rest of a secret.
    Open,
}

impl Masks {
    pub fn add(&mut self, secrets: &Secrets) {
        for form in secrets.iter().flat_map(forms::of) {
            let form = Compact::of(&form, []).bytes;
            if form.len() < SHORTEST {
                continue;
            }
            self.is_start.resize(1 << 16, false);
            let last = form.len().saturating_sub(PIECE);
            for start in (0..last).step_by(PIECE_STEP).chain([last]) {
                let piece = &form[start..form.len().min(start + PIECE)];
                self.is_start[first_pair(piece)] = true;
                self.patterns.insert(piece.to_vec());
            }
        }
    }

    pub fn apply(&self, text: &str) -> String {
        self.replace(text, 0, Ending::Whole)
    }

    /// Masks one part of a stream, in which a secret may be split between parts. `before` is the end of the earlier parts,
    /// as they were printed.
    pub fn apply_to_part(&self, before: &str, part: &str) -> String {
        self.replace(&[before, part].concat(), before.len(), Ending::Open)
    }

    /// Searches all of `text`, and gives it from the byte `from` on.
    fn replace(&self, text: &str, from: usize, ending: Ending) -> String {
        if self.patterns.is_empty() {
            return text[from..].to_owned();
        }
        let mut hidden = vec![false; text.len()];
        self.mark(&Compact::of(text, []), ending, &mut hidden);
        if DECORATION.is_match(text) {
            self.mark(&Compact::of(text, DECORATION.find_iter(text).map(|found| found.range())), ending, &mut hidden);
        }

        let (mut masked, mut was_hidden) = (String::with_capacity(text.len() - from), false);
        for (at, character) in text[from..].char_indices() {
            let is_hidden = hidden[from + at..][..character.len_utf8()].contains(&true);
            match (was_hidden, is_hidden) {
                (_, false) => masked.push(character),
                (false, true) => masked.push_str("***"),
                (true, true) => {}
            }
            was_hidden = is_hidden;
        }
        masked
    }

    /// Sets `hidden` for each byte of the text that belongs to a secret.
    fn mark(&self, compact: &Compact, ending: Ending, hidden: &mut [bool]) {
        for start in 0..compact.bytes.len().saturating_sub(SHORTEST - 1) {
            let rest = &compact.bytes[start..];
            if !self.is_start[first_pair(rest)] {
                continue;
            }
            let is_secret = |length: &usize| !is_short_word(&rest[..*length]) || compact.is_word(start..start + length);
            let length = match ending == Ending::Open && self.may_go_on(rest) {
                true => Some(rest.len()),
                false => self.lengths_of_matches(rest).find(is_secret),
            };
            if let Some(length) = length {
                compact.hide(start..start + length, hidden);
            }
        }
    }

    /// The lengths of the patterns that `text` starts with, longest first.
    fn lengths_of_matches<'a>(&'a self, text: &'a [u8]) -> impl Iterator<Item = usize> + 'a {
        let mut window = &text[..text.len().min(PIECE)];
        std::iter::from_fn(move || {
            while window.len() >= SHORTEST {
                // No pattern that starts the window can be longer than what its predecessor in the order shares with it.
                let before = self.patterns.range::<[u8], _>((Bound::Unbounded, Bound::Included(window))).next_back()?;
                let shared = before.iter().zip(window).take_while(|(one, other)| one == other).count();
                if shared == before.len() {
                    window = &window[..shared - 1];
                    return Some(shared);
                }
                window = &window[..shared];
            }
            None
        })
    }

    /// Whether the end of a text is the start of a longer pattern.
    fn may_go_on(&self, end: &[u8]) -> bool {
        let next = || self.patterns.range::<[u8], _>((Bound::Excluded(end), Bound::Unbounded)).next();
        (SHORTEST_START..PIECE).contains(&end.len()) && next().is_some_and(|next| next.starts_with(end))
    }
}

fn first_pair(bytes: &[u8]) -> usize {
    usize::from(bytes[0]) << 8 | usize::from(bytes[1])
}

fn is_short_word(pattern: &[u8]) -> bool {
    pattern.len() < SHORTEST_WITHIN_WORDS
        && (pattern.iter().all(u8::is_ascii_alphabetic) || pattern.iter().all(u8::is_ascii_digit))
}

/// A text in lower case, without white space and control characters.
struct Compact<'a> {
    text: &'a [u8],
    bytes: Vec<u8>,
    /// Where in `text` each of `bytes` is.
    places: Vec<usize>,
}

impl<'a> Compact<'a> {
    /// `left_out` has further parts to drop, in their order.
    fn of(text: &'a str, left_out: impl IntoIterator<Item = Range<usize>>) -> Self {
        let text = text.as_bytes();
        let (mut places, mut from) = (Vec::new(), 0);
        for gap in left_out.into_iter().chain(std::iter::once(text.len()..text.len())) {
            places.extend((from..gap.start).filter(|place| text[*place] > b' '));
            from = gap.end;
        }
        Self { text, bytes: places.iter().map(|place| text[*place].to_ascii_lowercase()).collect(), places }
    }

    /// Whether the text has no letter or digit on either side of these bytes. The `n` of an escaped line break is none.
    fn is_word(&self, found: Range<usize>) -> bool {
        let (before, after) = (&self.text[..self.places[found.start]], &self.text[self.places[found.end - 1] + 1..]);
        let starts_word = matches!(before, [.., b'\\', _]) || !before.last().is_some_and(u8::is_ascii_alphanumeric);
        starts_word && !after.first().is_some_and(u8::is_ascii_alphanumeric)
    }

    /// Hides these bytes with the spaces between them. Line breaks and the next line's marker stay.
    fn hide(&self, found: Range<usize>, hidden: &mut [bool]) {
        let mut previous = self.places[found.start];
        for &place in &self.places[found] {
            let start = if self.text[previous..place].contains(&b'\n') { place } else { previous };
            hidden[start..=place].fill(true);
            previous = place;
        }
    }
}
