//! A set of secrets. A secret often holds others that can turn up alone, such as the password in a URL or the fields of
//! a JSON document, so those are added with it.

use std::{collections::BTreeSet, fmt, sync::LazyLock};

use percent_encoding::percent_decode_str;
use regex::Regex;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::settings::{self, Origin};
use crate::runner::pattern;

static URL_PASSWORD: LazyLock<Regex> = LazyLock::new(|| pattern(r#"://[^\s:/@"]*:([^\s/"]+)@"#));
/// `name=value` or `name: value`, as in a connection string, a query, a flag, or a file of settings.
static ASSIGNMENT: LazyLock<Regex> =
    LazyLock::new(|| pattern(r#"([A-Za-z][\w.-]*)"?[ \t]*[=:][ \t]*(?:"([^"\n]+)"|'([^'\n]+)'|([^\s"';&]+))"#));
static WORD: LazyLock<Regex> = LazyLock::new(|| pattern(r"[A-Za-z0-9_+.~-]+"));

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Secrets(BTreeSet<String>);

impl Secrets {
    pub fn iter(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(String::as_str)
    }

    pub fn add(&mut self, secret: &str) {
        let secret = secret.trim();
        if !self.insert(secret) {
            return;
        }
        if let Ok(document @ (Value::Object(_) | Value::Array(_))) = serde_json::from_str(secret) {
            self.add_document("", &document);
        }
        self.add_embedded(secret);
        self.add_random_words(secret);
    }

    /// Adds the fields of a document that has a secret somewhere. Each is judged by its name, as a setting is: a
    /// document's names, regions and images also appear all over a plan. `name` is that of the document itself.
    pub fn add_document(&mut self, name: &str, document: &Value) {
        match document {
            Value::String(text) => {
                self.add_setting(name, text, Origin::Server);
                self.add_random_words(text);
            }
            Value::Number(number) => self.add_setting(name, &number.to_string(), Origin::Server),
            Value::Array(items) => items.iter().for_each(|item| self.add_document(name, item)),
            Value::Object(fields) => fields.iter().for_each(|(name, field)| self.add_document(name, field)),
            Value::Null | Value::Bool(_) => {}
        }
    }

    /// Adds the credentials within a text that is not secret as a whole.
    pub fn add_embedded(&mut self, text: &str) {
        for found in URL_PASSWORD.captures_iter(text) {
            self.insert(&found[1]);
            self.insert(&percent_decode_str(&found[1]).decode_utf8_lossy());
        }
        let mut from = 0;
        while let Some(found) = ASSIGNMENT.captures_at(text, from) {
            let Some(value) = found.iter().skip(2).flatten().next() else { break };
            let is_credential = settings::is_credential_field(&found[1]);
            if is_credential {
                self.insert(value.as_str());
            }
            // The value of `-var=password=…` is an assignment again. A long value is data, and is not read twice.
            from = if is_credential || value.len() > 1000 { value.end() } else { value.start() };
        }
    }

    /// Adds the words of a text that look generated, as tokens and keys do.
    pub fn add_random_words(&mut self, text: &str) {
        for word in WORD.find_iter(text).filter(|word| settings::looks_random(word.as_str())) {
            self.insert(word.as_str());
        }
    }

    /// Returns whether the secret is new.
    fn insert(&mut self, secret: &str) -> bool {
        !settings::is_switch(secret) && self.0.insert(secret.to_owned())
    }
}

/// Shows none of the secrets.
impl fmt::Debug for Secrets {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} secrets", self.0.len())
    }
}
