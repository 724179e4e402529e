//! Tells a credential from a harmless setting, by its name and its value. To mask a region or `true` would make every plan
//! unreadable.

use std::{fs, path::Path, sync::LazyLock};

use regex::Regex;

use super::Secrets;
use crate::runner::pattern;

/// A larger file is no credential, but something like a bundle of certificates.
const LARGEST_CREDENTIAL_FILE: u64 = 64 << 10;

static CREDENTIAL_NAME: LazyLock<Regex> = LazyLock::new(|| {
    pattern(concat!(
        r"(?i)password|passwd|passphrase|secret|token|credential|webhook|(private|api|access|account)_?key|keyfile",
        r"|conn(ection)?_?str|(^|[_.-])(key|pass|pwd|pin|pat|auth|sas|sig|dsn|creds?|cert|certificate)($|[_.-])",
    ))
});
/// Endings that make a name such as `SECRET_NAME` describe a credential, and not hold one.
static DESCRIBING_NAME: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"(?i)(name|arn|file|path|dir|prefix|type|method|mode|version|region|uri|ttl|length|public_key)$")
});
static HARMLESS_NAME: LazyLock<Regex> = LazyLock::new(|| {
    pattern(concat!(
        r"(?i)(region|location|zone|profile|project|environment|stage|workspace|team|owner|organization|account|tenant",
        r"|namespace|cluster|bucket|prefix|database|schema|name|user|email|role|audience|url|uri|addr|address|endpoint",
        r"|host|server|domain|proxy|path|file|version|image|commit|branch|type|method|level|timeout",
        r"|(^|[_.-])(id|arn|env|org|port|dir|home|tag|sha|mode|log|lang|tz|opt|option|flag|bundle|config))s?$",
        r"|^(TF_CLI_ARGS|AWS_ENDPOINT_URL|LC_|GIT_SSH_COMMAND)",
    ))
});
/// Variables whose value is a file that may hold credentials, besides those with a credential's name.
static CONFIG_FILE_NAME: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?i)(config|config_file|config_path)$"));
/// A region or a zone, as AWS, Google Cloud and Azure write them.
static REGION: LazyLock<Regex> = LazyLock::new(|| {
    let direction = "(north|south|east|west|central)+";
    let countries = "australia|brazil|canada|france|germany|italy|japan|korea|norway|poland|sweden|switzerland|uae|uk";
    let numbered = format!(r"[a-z]+(-gov|-iso[a-z]?)?-{direction}-?\d+(-?[a-z])?");
    pattern(&format!(r"^({numbered}|{direction}(us|europe|asia|india)\d?|({countries}){direction})$"))
});
/// A short word, or a number, size, duration, version or IP address.
static PLAIN_VALUE: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"^([A-Za-z]{1,12}|v?\d{1,12}([.:/]\d+)*[A-Za-z]{0,3})$"));

/// Who chose a setting, which decides about one whose name says nothing.
#[derive(Clone, Copy, PartialEq)]
pub enum Origin {
    /// The server's operator hands out little but credentials, so the value is masked unless it is plainly harmless.
    Server,
    /// A repository's rules and a user's own shell hold mostly other things, so the value is masked if it looks random.
    User,
}

impl Secrets {
    /// `substituted` has the values that `TERRACE_CONFIG` read with `${NAME}`, which is how that file takes secrets.
    /// `given` has the variables that the server gives to any run.
    pub fn of_server(substituted: &[String], given: &[(String, String)]) -> Self {
        let mut secrets = Self::default();
        substituted.iter().filter(|value| !REGION.is_match(value)).for_each(|value| secrets.add(value));
        given.iter().for_each(|(name, value)| secrets.add_variable(name, value, Origin::Server));
        secrets
    }

    /// Adds the value if it is a credential, and else the credentials within it.
    pub fn add_setting(&mut self, name: &str, value: &str, origin: Origin) {
        let value = value.trim();
        if is_credential(name, value, origin) {
            return self.add(value);
        }
        self.add_embedded(value);
        if value.contains("://") {
            self.add_random_words(value);
        }
    }

    /// Adds an environment variable, with the credentials in the file that it names. Not for a variable of a repository's,
    /// which must not have the server read a file.
    pub fn add_variable(&mut self, name: &str, value: &str, origin: Origin) {
        // An input variable is mostly no secret, and its declaration says if it is one.
        self.add_setting(name, value, if name.starts_with("TF_VAR_") { Origin::User } else { origin });

        let is_small_file = || fs::metadata(value).is_ok_and(|it| it.is_file() && it.len() <= LARGEST_CREDENTIAL_FILE);
        let may_hold_credentials = CREDENTIAL_NAME.is_match(name) || CONFIG_FILE_NAME.is_match(name);
        if may_hold_credentials
            && value.starts_with('/')
            && is_small_file()
            && let Ok(content) = fs::read_to_string(value)
        {
            self.add_credential_file(content.trim());
        }
    }

    /// A token or a key is secret as a whole. A file of settings, such as `~/.aws/credentials`, has harmless lines too.
    fn add_credential_file(&mut self, content: &str) {
        match serde_json::from_str(content) {
            Ok(document) => self.add_document("", &document),
            Err(_) if !content.contains('\n') || content.contains("PRIVATE KEY-----") => self.add(content),
            Err(_) => self.add_embedded(content),
        }
    }
}

fn is_credential(name: &str, value: &str, origin: Origin) -> bool {
    // A key in base64 can start with a slash too.
    if value.starts_with('/') && Path::new(value).exists() {
        false
    } else if is_credential_name(name) || value.contains("PRIVATE KEY-----") {
        true
    } else if HARMLESS_NAME.is_match(name) || REGION.is_match(value) || PLAIN_VALUE.is_match(value) {
        false
    } else {
        origin == Origin::Server || looks_random(value)
    }
}

fn is_credential_name(name: &str) -> bool {
    // The rest of such a name is a registry's host.
    name.starts_with("TF_TOKEN_") || (CREDENTIAL_NAME.is_match(name) && !DESCRIBING_NAME.is_match(name))
}

/// Whether a field of this name within a text holds a credential. A bare `key` is mostly a state's or a tag's.
pub(super) fn is_credential_field(name: &str) -> bool {
    is_credential_name(name) && !name.eq_ignore_ascii_case("key")
}

/// Whether the value only turns something on or off.
pub(super) fn is_switch(value: &str) -> bool {
    ["", "true", "false", "null", "none"].iter().any(|word| word.eq_ignore_ascii_case(value))
}

/// Whether the text is one word that was generated, and not thought up: a part of it mixes digits with letters of both
/// cases, or is a long run of digits and letters.
pub(super) fn looks_random(text: &str) -> bool {
    let is_random = |part: &str| {
        let has = |kind: fn(&u8) -> bool| part.as_bytes().iter().any(kind);
        let (lower, upper) = (has(u8::is_ascii_lowercase), has(u8::is_ascii_uppercase));
        has(u8::is_ascii_digit) && ((lower && upper) || ((lower || upper) && part.len() >= 20))
    };
    text.len() >= 12
        && !text.contains(char::is_whitespace)
        && text.split(|character: char| !character.is_ascii_alphanumeric()).any(is_random)
}
