//! Parses a YAML settings file, and turns the parser's errors into messages that give the line and tell the file's
//! author what to write.

use std::fmt;

use serde::de::DeserializeOwned;
use serde_saphyr::{Error, RenderOptions, SnippetMode, Spanned, UserMessageFormatter};

use crate::layers::{nearest, yaml_limits};

const MAX_BYTES: usize = 1 << 20;

/// A mistake in a settings file. Its `Display` names `.terrace.yml` as the file.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize, thiserror::Error)]
#[error(".terrace.yml, line {line}: {message}")]
pub struct ConfigError {
    /// Counted from 1.
    pub line: u32,
    pub message: String,
}

impl ConfigError {
    pub(in crate::layers) fn at<T>(value: &Spanned<T>, message: impl fmt::Display) -> Self {
        Self::on_line(value.referenced.line(), message)
    }

    fn on_line(line: u64, message: impl fmt::Display) -> Self {
        Self { line: u32::try_from(line.max(1)).unwrap_or(u32::MAX), message: message.to_string() }
    }
}

pub fn parse_yaml<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, ConfigError> {
    if bytes.len() > MAX_BYTES {
        return Err(ConfigError::on_line(1, "the file is larger than the limit of 1 MB"));
    }
    let (text, ..) = encoding_rs::UTF_8.decode(bytes);
    serde_saphyr::from_str_with_options(&text, yaml_limits::options()).map_err(|error| {
        let message = yaml_limits::explain(&error).unwrap_or_else(|| explain(error.original_error()));
        ConfigError::on_line(error.location().map_or(1, |location| location.line()), message)
    })
}

fn explain(error: &Error) -> String {
    match error {
        Error::SerdeUnknownField { field, expected, .. } => {
            // `repos` is suggested only for a near miss, since only the server's own file may have that key.
            unknown(
                "key",
                field,
                &Vec::from_iter(expected.iter().copied().filter(|key| *key != "repos" || field.starts_with("rep"))),
            )
        }
        Error::SerdeUnknownVariant { variant, expected, .. } => unknown("value", variant, expected),
        Error::SerdeMissingField { field, .. } => format!("`{field}` is missing"),
        Error::Unexpected { expected, .. } if expected.contains("sequence") => {
            "expected a list, such as `[a, b]` or lines that start with `- `".into()
        }
        Error::Unexpected { expected, .. } if expected.contains("mapping") => {
            "expected keys with their values, such as `key: value`".into()
        }
        Error::Unexpected { .. } | Error::ExternallyTaggedEnumExpectedScalarOrMapping { .. } => {
            "expected one value, not a list or a mapping; if it starts with `{` or `[`, put it in quotes".into()
        }
        _ => {
            let mut options = RenderOptions::new(&UserMessageFormatter);
            options.snippets = SnippetMode::Off;
            let text = error.render_with_options(options);
            let text = text.rsplit_once(" at line ").map_or(&*text, |(message, _)| message);
            let needs_quotes = matches!(error, Error::UnknownAnchor { .. })
                || text.contains("anchor or alias")
                || text.contains("`@'");
            if needs_quotes {
                "a value that starts with `*` or `@` must be put in quotes".into()
            } else {
                text.to_owned()
            }
        }
    }
}

pub(super) fn unknown(what: &str, word: &str, known: &[&str]) -> String {
    match nearest(word, known.iter().copied()) {
        Some(meant) => format!("unknown {what} `{word}`; did you mean `{meant}`?"),
        None => format!("unknown {what} `{word}`; use one of `{}`", known.join("`, `")),
    }
}
