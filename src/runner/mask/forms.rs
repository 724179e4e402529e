//! The ways in which engines and tools print a value.

use base64::{Engine as _, prelude::BASE64_STANDARD_NO_PAD};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

/// A line or an encoding that is shorter would match ordinary text, and gives little away.
const SHORTEST_PART: usize = 8;
/// Each encoding takes as much memory as the secret, and a larger value is sent in no URL or header.
const LONGEST_ENCODED: usize = 16 << 10;
const RESERVED_IN_URLS: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

/// The secret as it is, quoted, encoded, and line by line. Some of these may be equal.
pub fn of(secret: &str) -> Vec<String> {
    let mut parts: Vec<String> = secret.lines().map(|line| line.trim().to_owned()).collect();
    if secret.len() <= LONGEST_ENCODED {
        let in_path = utf8_percent_encode(secret, RESERVED_IN_URLS).to_string();
        parts.extend([in_path.replace("%20", "+"), in_path.replace("%2F", "/"), in_path]);
        parts.push(BASE64_STANDARD_NO_PAD.encode(secret));
        parts.extend((0..3).map(|offset| within_base64(secret, offset)));
    }
    parts.retain(|part| part.len() >= SHORTEST_PART);

    let in_string = escaped(secret);
    let in_hcl = in_string.replace("${", "$${").replace("%{", "%%{");
    let in_engines_json = in_string.replace('<', r"\u003c").replace('>', r"\u003e").replace('&', r"\u0026");
    // JSON is often quoted once more, as the value of an attribute or as a provisioner's command.
    parts.extend([escaped(&in_string), escaped(&in_engines_json)]);
    parts.extend([secret.to_owned(), in_string, in_hcl, in_engines_json]);
    parts
}

/// The text as it stands between the quotes of a JSON string.
fn escaped(text: &str) -> String {
    let quoted = serde_json::Value::from(text).to_string();
    quoted[1..quoted.len() - 1].to_owned()
}

/// The characters that depend on the secret alone, if it starts `offset` bytes into one of base64's groups of three. That
/// is how a password is found in the `user:password` of basic authentication.
fn within_base64(secret: &str, offset: usize) -> String {
    let bytes = [&[0; 2][..offset], secret.as_bytes()].concat();
    let (start, end) = ((offset * 8).div_ceil(6), bytes.len() * 8 / 6);
    BASE64_STANDARD_NO_PAD.encode(bytes).get(start..end).unwrap_or_default().to_owned()
}
