//! Reads the YAML files of other programs. Their formats grow, and people put numbers where text is meant, so values
//! are picked from the document as far as they make sense, and nothing else in it is judged.

use serde_json::Value;

use crate::layers::yaml_limits;

pub fn parse(text: &str) -> Result<Value, String> {
    let mut options = yaml_limits::options();
    // A key that is given twice is usual in these files.
    (options.duplicate_keys, options.strict_booleans) = (serde_saphyr::DuplicateKeyPolicy::LastWins, true);
    serde_saphyr::from_str_with_options(text, options)
        .map_err(|error| yaml_limits::explain(&error).unwrap_or_else(|| error.to_string().chars().take(200).collect()))
}

/// A string, number or boolean as text.
pub fn text(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
        Value::Null | Value::Array(_) | Value::Object(_) => None,
    }
}

/// The texts of a list, or a lone text.
pub fn texts(value: &Value) -> Vec<String> {
    items(value).iter().chain([value]).filter_map(text).collect()
}

pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

pub fn entries(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    value.as_object().into_iter().flatten()
}

/// A text as a value of YAML, in quotes only if it needs them.
pub fn quoted(text: &str) -> String {
    let is_plain = text.starts_with(|c: char| c.is_ascii_alphabetic() || c == '/')
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "/._-".contains(c))
        && !text.eq_ignore_ascii_case("null");
    if is_plain { text.to_owned() } else { serde_json::Value::from(text).to_string() }
}
