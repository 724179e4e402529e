//! What PostgreSQL will not store.

use serde::Serialize;

/// Whether the data is at fault, and so will be the next time too.
pub fn is_refusal(error: &sqlx::Error) -> bool {
    let code = error.as_database_error().and_then(|error| error.code());
    // The classes "data exception" and "program limit exceeded".
    code.is_some_and(|code| code.starts_with("22") || code.starts_with("54"))
}

/// It refuses a NUL, which a provisioner can print and a file's escape can spell.
pub fn text(text: &str) -> String {
    text.replace('\0', "\u{fffd}")
}

/// To be cast with `::jsonb`.
pub fn json(value: &impl Serialize) -> sqlx::Result<String> {
    let json = serde_json::to_string(value).map_err(|error| sqlx::Error::Encode(error.into()))?;
    let between_backslashes = json.split(r"\\").map(|part| part.replace(r"\u0000", r"\ufffd"));
    Ok(between_backslashes.collect::<Vec<_>>().join(r"\\"))
}
