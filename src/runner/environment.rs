//! Chooses which of the server's environment variables a run inherits. A run executes code that nobody has reviewed
//! yet, so it gets only a few harmless variables and those that `TERRACE_PASS_ENV` lists.

use std::{
    collections::BTreeMap,
    ffi::{OsStr, OsString},
    path::PathBuf,
};

use globset::{Glob, GlobSetBuilder};

use super::Confinement;
use crate::settings::Phase;

/// Inherited without being asked for, and readable if they name a file or a folder.
const PATHS: &[&str] = &[
    "PATH",
    "TF_CLI_CONFIG_FILE",
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "CURL_CA_BUNDLE",
    "REQUESTS_CA_BUNDLE",
    "AWS_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "NODE_EXTRA_CA_CERTS",
];
/// Inherited without being asked for, in either letter case.
const PLAIN: &[&str] = &["CHECKPOINT_DISABLE", "HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY"];

/// What the sandbox and the saved plan rest on, which a repository's `env` rule cannot set.
pub const RESERVED: &[&str] = &[
    "PATH",
    "HOME",
    "TMPDIR",
    "TF_CLI_CONFIG_FILE",
    "TF_DATA_DIR",
    "TF_PLUGIN_CACHE_DIR",
    "PLUGIN_UNIX_SOCKET_DIR",
    "TG_DOWNLOAD_DIR",
    "TG_TF_PATH",
    "GIT_CONFIG_GLOBAL",
];

pub fn inherited(
    server: impl Iterator<Item = (OsString, OsString)>,
    confinement: &Confinement,
) -> Result<BTreeMap<OsString, OsString>, globset::Error> {
    let mut globs = GlobSetBuilder::new();
    for pattern in &confinement.pass_env {
        globs.add(Glob::new(pattern)?);
    }
    let globs = globs.build()?;
    let server: BTreeMap<_, _> = server.collect();
    let is_for_one_phase = |name: &str, value: &OsString| {
        let setting = |phase: &Phase| OsString::from(format!("{}{name}", phase.variable_prefix()));
        Phase::ALL.iter().any(|phase| server.get(&setting(phase)) == Some(value))
    };
    let passes = |name: &str, value: &OsString| {
        if name.starts_with("TERRACE_") || name.starts_with("DATABASE_URL") {
            return false;
        }
        let named = always_passes(name) || confinement.pass_env.iter().any(|passed| passed == name);
        // A wide glob must not hand the apply credentials to every plan.
        // PGPASSWORD may be the password of Terrace's own database.
        let secret = name == "PGPASSWORD"
            || confinement.secrets.iter().any(|secret| value == secret.as_str())
            || is_for_one_phase(name, value);
        named || (globs.is_match(name) && !secret)
    };
    let passed = server.iter().filter(|(name, value)| name.to_str().is_some_and(|name| passes(name, value)));
    Ok(passed.map(|(name, value)| (name.clone(), value.clone())).collect())
}

/// Whether runs inherit the variable even if `TERRACE_PASS_ENV` does not list it.
pub fn always_passes(name: &str) -> bool {
    PATHS.contains(&name) || PLAIN.iter().any(|plain| plain.eq_ignore_ascii_case(name))
}

/// The files and folders that inherited variables name.
pub fn paths(inherited: &BTreeMap<OsString, OsString>) -> impl Iterator<Item = PathBuf> {
    let values = PATHS.iter().filter_map(|name| inherited.get(OsStr::new(name)));
    values.flat_map(std::env::split_paths).filter(|path| path.is_absolute())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_glob_passes_neither_settings_nor_configured_secrets() {
        let server = [
            ("TERRACE_APP_KEY", "key"),
            ("DATABASE_URL_FILE", "/url"),
            ("TEAM", "sre"),
            ("TF_VAR_apply", "secret"),
            ("TF_VAR_named", "secret"),
            ("https_proxy", "proxy"),
            ("OTHER", "other"),
            ("TERRACE_APPLY_ENV_TOKEN", "may-write"),
            ("TOKEN", "may-write"),
        ];
        let confinement = Confinement {
            pass_env: ["T*", "D*", "TF_VAR_named", "TERRACE_APP_KEY"].map(String::from).into(),
            secrets: vec!["secret".into()],
            ..Confinement::default()
        };

        let passed = inherited(server.into_iter().map(|(name, value)| (name.into(), value.into())), &confinement);

        assert_eq!(passed.unwrap().into_keys().collect::<Vec<_>>(), ["TEAM", "TF_VAR_named", "https_proxy"]);
    }
}
