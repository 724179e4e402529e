//! Reads a command from a comment, as people really type it.

use std::sync::LazyLock;

use chrono::{DateTime, Utc};
use regex::Regex;
use serde::{Deserialize, Serialize};

use super::habits;
use crate::{
    common::ids::{CommentId, IssueNumber, LayerName, Person},
    layers::{self, Mode},
    policy::Mistake,
    run::PlanOptions,
};

/// The longest first line, in characters, that is read as a command.
const LINE_LIMIT: usize = 4000;
const VERBS: [&str; 11] =
    ["approve", "deny", "apply", "plan", "cancel", "help", "unlock", "force-unlock", "override", "freeze", "unfreeze"];
/// Verbs that people know from the engine and from other tools. These get a reply, unlike other unknown words.
const FOREIGN_VERBS: [&str; 8] = ["destroy", "import", "state", "init", "validate", "refresh", "version", "status"];

/// Phones turn two hyphens into a dash.
const DASHES: [char; 3] = ['-', '—', '–'];

/// A command, with who gave it and when. Stored as JSON.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CommandComment {
    pub by: Person,
    /// By GitHub's clock.
    pub at: DateTime<Utc>,
    /// None for a check's re-run button.
    pub id: Option<CommentId>,
    /// Set if the comment is in the approval issue of one layer.
    pub approval_issue: Option<(IssueNumber, LayerName)>,
    pub command: Command,
}

impl CommandComment {
    /// A command in a layer's approval issue acts on that layer alone.
    pub(super) fn can_act_on(&self, layer: &LayerName) -> bool {
        self.approval_issue.as_ref().is_none_or(|(_, own)| own == layer)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Command {
    Approve {
        selectors: Vec<String>,
        form: Form,
    },
    Deny {
        selectors: Vec<String>,
        form: Form,
    },
    Apply {
        selectors: Vec<String>,
    },
    Plan {
        selectors: Vec<String>,
        options: PlanOptions,
    },
    Cancel,
    Help,
    Unlock {
        selectors: Vec<String>,
    },
    ForceUnlock {
        layer: String,
        lock_id: String,
    },
    /// `text` is the selectors and then the reason. Only the change's layers can tell where the selectors end.
    Override {
        text: String,
    },
    Freeze {
        text: String,
    },
    Unfreeze {
        selectors: Vec<String>,
    },
    Mistyped(Mistake),
    /// A command for another tool, such as `atlantis plan`, with what to tell its author if that tool is gone.
    ForOtherTool(Mistake),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Form {
    /// The command starts with `terrace` or a mention of the App.
    Addressed,
    /// A plain `approve` or `deny`, which may yet turn out to be conversation: "approve of the idea".
    Bare,
    /// A plain `approve` with other text after it, which may well say "but not yet". It starts nothing.
    BeforeText,
    /// A word that nearly is a plain `approve`. It is no command, and may get a reply.
    Misspelt,
}

impl Command {
    /// None if the comment is conversation. `slug` is the App's name in a mention.
    pub fn parse(comment: &str, slug: &str) -> Option<Self> {
        let (line, later_lines) = first_line(comment)?;
        let line = undecorated(line);
        let (first, rest) = split_word(line.strip_prefix('/').unwrap_or(line));
        let name = first.trim_end_matches([':', ',']).trim_end_matches("[bot]");
        let mentioned = name.strip_prefix('@').is_some_and(|name| name.eq_ignore_ascii_case(slug));
        let is_for_other_tool = habits::OTHER_TOOLS.iter().any(|tool| name.eq_ignore_ascii_case(tool));
        if !mentioned && !is_for_other_tool && !name.eq_ignore_ascii_case("terrace") {
            return bare_verdict(line.strip_prefix('/').unwrap_or(line), later_lines);
        }
        let (verb, rest) = split_word(rest);
        let verb = verb.to_lowercase();
        if is_for_other_tool {
            return habits::of_other_tool(&verb, &words_within_limit(rest)?).map(Self::ForOtherTool);
        } else if let Some(habit) = words_within_limit(rest).and_then(|it| habits::addressed_to_terrace(&verb, &it)) {
            return Some(Self::Mistyped(habit));
        }
        if !(VERBS.contains(&&*verb) || matches!(&*verb, "" | "approved" | "--help" | "-h")) {
            // An unknown verb gets a reply only if it looks like a typo (one slip in four letters) or is plainly meant
            // as a command. "Terrace is slow today" gets none.
            let nearest = VERBS.into_iter().find(|known| strsim::osa_distance(known, &verb) <= known.len() / 4);
            let meant = mentioned || line.starts_with('/') || rest.is_empty() || FOREIGN_VERBS.contains(&&*verb);
            return (meant || nearest.is_some()).then(|| {
                let nearest = nearest.or_else(|| layers::nearest(&verb, VERBS)).map(str::to_owned);
                Self::Mistyped(Mistake::UnknownCommand { word: verb.chars().take(80).collect(), nearest })
            });
        }
        Some(addressed(&verb, rest).unwrap_or_else(Self::Mistyped))
    }
}

/// Reads a line that does not address Terrace. Only `approve` and `deny` are commands without that.
fn bare_verdict(line: &str, later_lines: &str) -> Option<Command> {
    let (sentence, more) = first_sentence(line);
    let (verb, selectors) = split_word(undecorated(sentence));
    let verb = verb.trim_end_matches(':').to_lowercase();
    let is_text = |line: &str| !line.trim().is_empty() && !line.trim_start().starts_with('>');
    let has_text = !more.is_empty() || later_lines.split(['\n', '\r']).any(is_text);
    let words = || words_within_limit(selectors);
    match &*verb {
        "approve" | "approved" | "deny" => {
            verdict(&verb, words()?, if has_text { Form::BeforeText } else { Form::Bare })
        }
        "approves" | "approver" => None,
        _ if verb.len() < 10 && ["approve", "approved"].iter().any(|it| strsim::osa_distance(it, &verb) == 1) => {
            verdict("approve", words()?, Form::Misspelt)
        }
        _ => None,
    }
}

/// Splits a line such as "Approved. But wait until Saturday" after its first sentence. A comma or a "but" alone ends one
/// only right after the verb, since later on they may stand between selectors.
fn first_sentence(line: &str) -> (&str, &str) {
    static END: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"^(?:(\w+)(?:,|\s+(?i:but))\s|(.*?[^\s.])(?:[.!;]+|\s+[-–—]+|,\s+(?i:but))\s)(.*)")
            .expect("the pattern is valid")
    });
    END.captures(line).map(|found| found.extract()).map_or((line, ""), |(_, [sentence, more])| (sentence, more))
}

/// The first line that is not blank, unless Markdown makes it a block of code, and the text after that line.
fn first_line(comment: &str) -> Option<(&str, &str)> {
    let comment = comment.trim_start_matches('\u{feff}');
    let blank = &comment[..comment.len() - comment.trim_start().len()];
    let text = &comment[blank.rfind(['\n', '\r']).map_or(0, |end| end + 1)..];
    let (line, later_lines) = text.split_once(['\n', '\r']).unwrap_or((text, ""));
    let indented = line.starts_with("    ") || line.starts_with('\t');
    let line = line.trim();
    let fence = line.starts_with("```") && !line.trim_start_matches('`').contains('`');
    (!indented && !fence).then_some((line, later_lines))
}

/// Strips a final `.` or `!`, and backticks around the whole line.
fn undecorated(line: &str) -> &str {
    let line = without_punctuation(line);
    let inner = line.trim_matches('`');
    if line.starts_with('`') && !inner.contains('`') { without_punctuation(inner.trim()) } else { line }
}

/// A dot that stands alone names the repository's root, and stays.
fn without_punctuation(line: &str) -> &str {
    let bare = line.trim_end_matches(['.', '!']);
    let root = bare.ends_with(char::is_whitespace) && line[bare.len()..].starts_with('.');
    if root { &line[..=bare.len()] } else { bare.trim_end() }
}

fn split_word(text: &str) -> (&str, &str) {
    text.split_once(char::is_whitespace).map_or((text, ""), |(word, rest)| (word, rest.trim_start()))
}

fn words_within_limit(text: &str) -> Option<Vec<String>> {
    words(Some(text).filter(|text| text.chars().nth(LINE_LIMIT).is_none())?).ok()
}

fn words(mut text: &str) -> Result<Vec<String>, Mistake> {
    let mut words = Vec::new();
    while let Some((word, rest)) = next_word(text)? {
        words.push(word.to_owned());
        text = rest;
    }
    Ok(words)
}

/// The first word and the text after that word. A word may be quoted as a whole, and the key in `name["a b"]` keeps its quotes and spaces.
pub(super) fn next_word(text: &str) -> Result<Option<(&str, &str)>, Mistake> {
    let Some(first) = text.chars().next() else { return Ok(None) };
    let takes_address = |flag: &str| matches!(&*flag_name(flag), "target" | "replace");
    let flag = text.split_once('=').filter(|(flag, _)| DASHES.contains(&first) && takes_address(flag));
    let (word, rest) = match (flag, closing_quote(first)) {
        (Some(flag_and_value), _) => flag_and_value,
        (None, Some(quote)) => text[first.len_utf8()..].split_once(quote).ok_or(Mistake::UnclosedQuote)?,
        (None, None) => text.split_at(end_of_word(text)?),
    };
    Ok(Some((word, rest.trim_start_matches(|c: char| c.is_whitespace() || c == ','))))
}

fn closing_quote(opening: char) -> Option<char> {
    match opening {
        '"' | '\'' | '`' => Some(opening),
        '“' => Some('”'),
        '‘' => Some('’'),
        _ => None,
    }
}

/// The index at which the first word ends. Spaces within the key of `name["a b"]` do not end it, and a comma before the
/// next word is left out.
fn end_of_word(text: &str) -> Result<usize, Mistake> {
    let (mut in_key, mut previous) = (false, ' ');
    for (index, c) in text.char_indices() {
        match c {
            '"' if in_key => in_key = previous == '\\',
            '"' => in_key = previous == '[',
            _ if c.is_whitespace() && !in_key => return Ok(index - usize::from(previous == ',' && index > 1)),
            _ => {}
        }
        previous = c;
    }
    if in_key { Err(Mistake::UnclosedQuote) } else { Ok(text.len()) }
}

/// The `approve` or `deny` command that `verb` stands for. None for any other verb.
fn verdict(verb: &str, selectors: Vec<String>, form: Form) -> Option<Command> {
    match verb {
        "approve" | "approved" => Some(Command::Approve { selectors, form }),
        "deny" => Some(Command::Deny { selectors, form }),
        _ => None,
    }
}

/// Reads a command that starts with `terrace <verb>`. `text` is the rest of the line.
fn addressed(verb: &str, text: &str) -> Result<Command, Mistake> {
    let usage = |arguments: &str| Err(Mistake::Usage(format!("terrace {verb}{arguments}")));
    if text.chars().nth(LINE_LIMIT).is_some() {
        return Err(Mistake::TooLong { limit: LINE_LIMIT });
    }
    let words = match verb {
        "override" => return Ok(Command::Override { text: text.to_owned() }),
        "freeze" => return Ok(Command::Freeze { text: text.to_owned() }),
        "plan" => return plan(words(text)?),
        _ => words(text)?,
    };
    if let Some(flag) = words.iter().find(|word| word.starts_with('-')) {
        return Err(Mistake::UnknownFlag(flag.clone()));
    }
    match (verb, words.as_slice()) {
        ("apply", _) => Ok(Command::Apply { selectors: words }),
        ("unlock", _) => Ok(Command::Unlock { selectors: words }),
        ("cancel", []) => Ok(Command::Cancel),
        ("cancel", _) => usage(""),
        ("unfreeze", []) => usage(" <selectors>"),
        ("unfreeze", _) => Ok(Command::Unfreeze { selectors: words }),
        ("force-unlock", [layer, id]) => Ok(Command::ForceUnlock { layer: layer.clone(), lock_id: id.clone() }),
        ("force-unlock", _) => usage(" <layer> <lock id>"),
        _ => Ok(verdict(verb, words, Form::Addressed).unwrap_or(Command::Help)),
    }
}

/// Accepts any number of hyphens, because the engine's own flags have only one.
fn flag_name(flag: &str) -> String {
    flag.trim_start_matches(DASHES).to_lowercase()
}

/// Reads the words after `terrace plan` as selectors of layers and as flags.
fn plan(words: Vec<String>) -> Result<Command, Mistake> {
    let clash = |one: &str, other: &str| Err(Mistake::ClashingFlags(one.to_owned(), other.to_owned()));
    let (mut selectors, mut options) = (Vec::new(), PlanOptions::default());
    let mut words = words.into_iter();
    while let Some(word) = words.next() {
        if !word.starts_with(DASHES) {
            selectors.push(word);
            continue;
        }
        match (&*flag_name(&word), options.mode) {
            ("destroy", Mode::RefreshOnly) | ("refresh-only", Mode::Destroy) => {
                return clash("--destroy", "--refresh-only");
            }
            ("destroy", _) => options.mode = Mode::Destroy,
            ("refresh-only", _) => options.mode = Mode::RefreshOnly,
            ("target", _) => options.targets.push(address(word, words.next())?),
            ("replace", _) => options.replace.push(address(word, words.next())?),
            _ => return Err(Mistake::UnknownFlag(word)),
        }
    }
    match options.mode {
        Mode::Destroy if !options.replace.is_empty() => clash("--destroy", "--replace"),
        Mode::RefreshOnly if !options.replace.is_empty() => clash("--refresh-only", "--replace"),
        _ => Ok(Command::Plan { selectors, options }),
    }
}

/// Only makes sure that the engine cannot take the address for a flag. The engine judges the rest.
fn address(flag: String, word: Option<String>) -> Result<String, Mistake> {
    let word = word.ok_or(Mistake::MissingAddress(flag))?;
    let plausible = word.starts_with(|c: char| c.is_alphabetic() || c == '_') && !word.contains(char::is_control);
    if plausible && word.contains('.') { Ok(word) } else { Err(Mistake::BadAddress(word)) }
}
