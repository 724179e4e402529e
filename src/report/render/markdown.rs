//! Puts outside text into Markdown so that it stays text. Code is the only place where GitHub neither formats, links
//! nor mentions, so whatever is not plainly a word goes there.

use std::sync::LazyLock;

use regex::Regex;

use crate::owners::Owner;

const LONGEST_NAME: usize = 300;
const LONGEST_SENTENCE: usize = 1_000;
const LONGEST_LIST: usize = 5;

/// The length in characters, which is how GitHub measures a comment.
pub fn size(text: &str) -> usize {
    text.chars().count()
}

/// Control characters could end a line, and those that reorder text could make a plan read as another.
fn printable(c: char) -> char {
    let hidden = c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    if hidden && c != '\t' { char::REPLACEMENT_CHARACTER } else { c }
}

/// One line of at most `limit` characters.
pub fn clip(text: &str, limit: usize) -> String {
    let mut chars = text.chars().map(|c| if matches!(c, '\n' | '\r' | '\t') { ' ' } else { printable(c) });
    let mut line: String = chars.by_ref().take(limit).collect();
    if chars.next().is_some() {
        line.pop();
        line.push('…');
    }
    line
}

/// The text as inline code, between more backticks than any run of them inside.
pub fn code(text: &str) -> String {
    // GitHub gives up on very long delimiters, so a zero-width space keeps the runs inside short.
    let text = clip(text, LONGEST_NAME).replace("````", "```\u{200b}`");
    let ticks = "`".repeat(text.split(|c| c != '`').map(str::len).max().unwrap_or_default() + 1);
    let pad = if text.is_empty() || text.starts_with('`') || text.ends_with('`') { " " } else { "" };
    format!("{ticks}{pad}{text}{pad}{ticks}")
}

/// Like `code`, but for a line of HTML, where Markdown is not read.
pub fn html_code(text: &str) -> String {
    let escape = |c: char| if "&<>`@".contains(c) { format!("&#{};", u32::from(c)) } else { c.to_string() };
    format!("<code>{}</code>", clip(text, LONGEST_NAME).chars().map(escape).collect::<String>())
}

/// A sentence by a person or a tool, for the middle of a line. What it has in backticks stays code.
pub fn prose(text: &str) -> String {
    static PIECE: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"`([^`]+)`|[^ `]+|`| +").expect("the pattern is valid"));
    let mut safe = String::new();
    for piece in PIECE.captures_iter(clip(text, LONGEST_SENTENCE).trim()) {
        let word = &piece[0];
        let plain = word.chars().all(|c| c.is_alphanumeric() || " .,;:'\"!?()-/%=+…".contains(c));
        if plain && !word.contains("://") && !word.to_lowercase().contains("www.") {
            safe.push_str(word);
            continue;
        }
        if safe.ends_with('`') {
            safe.push(' ');
        }
        safe.push_str(&code(piece.get(1).map_or(word, |quoted| quoted.as_str())));
    }
    safe
}

/// `prose` that ends as a sentence does.
pub fn sentence(text: &str) -> String {
    let text = prose(text);
    if text.ends_with(['.', '!', '?', '…']) { text } else { text + "." }
}

/// Escapes the pipes in a cell, because a table splits its cells before it reads any code in them.
pub fn cell(markdown: &str) -> String {
    markdown.replace("\\|", "\\\u{200b}|").replace('|', "\\|")
}

/// A code block of as many whole lines as fit.
pub struct Fenced {
    pub text: String,
    pub cut: bool,
}

/// Fences as many lines as fit in `room` characters. The block has to start in the first column, outside any list or
/// quote.
pub fn fenced(language: &str, lines: impl Iterator<Item = impl AsRef<str>>, room: usize) -> Fenced {
    let (mut text, mut used, mut cut) = (format!("```{language}\n"), 0, false);
    for line in lines {
        let line = line.as_ref();
        // Four spaces deep, nothing closes a fence. A longer fence would not do: GitHub stops counting at 255.
        let closes = line.trim_start().starts_with("```") && !line.starts_with("    ");
        let indent = if closes { "    " } else { "" };
        used += indent.len() + size(line) + 1;
        if used > room {
            cut = true;
            break;
        }
        text.extend(indent.chars().chain(line.chars().map(printable)).chain(['\n']));
    }
    Fenced { text: text + "```\n", cut }
}

/// Names someone without notifying them.
pub fn name(owner: &Owner) -> String {
    code(&owner.to_string())
}

/// Notifies someone, on purpose.
pub fn mention(owner: &Owner) -> String {
    let handle = |part: &str| {
        (1..=100).contains(&part.len()) && part.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
    };
    match owner {
        Owner::User(login) if handle(login) => owner.to_string(),
        Owner::Team { org, slug } if handle(org) && handle(slug) => owner.to_string(),
        _ => name(owner),
    }
}

pub fn person(login: &str) -> String {
    name(&Owner::User(login.to_owned()))
}

/// `a, b and c`, with a long list's end counted instead.
pub fn list(items: impl IntoIterator<Item = String>, conjunction: &str) -> String {
    let mut items = items.into_iter();
    let mut named: Vec<String> = items.by_ref().take(LONGEST_LIST).collect();
    match items.count() {
        0 => {}
        more => named.push(format!("{more} more")),
    }
    match named.split_last() {
        Some((last, others @ [_, ..])) => format!("{} {conjunction} {last}", others.join(", ")),
        _ => named.concat(),
    }
}

pub fn codes<T: std::ops::Deref<Target = str>>(items: &[T]) -> String {
    list(items.iter().map(|item| code(item)), "and")
}

/// As many of the lines as fit in `room` characters, and then a list item that counts the rest.
pub fn lines_within(lines: impl IntoIterator<Item = String>, room: usize) -> String {
    let (mut lines, mut text) = (lines.into_iter(), String::new());
    // 30 characters are kept for the item that counts the rest.
    let mut left = room.saturating_sub(30);
    while let Some(line) = lines.next() {
        let Some(rest) = left.checked_sub(size(&line) + 1) else {
            return text + &format!("- and {} more\n", lines.count() + 1);
        };
        left = rest;
        text = text + &line + "\n";
    }
    text
}
