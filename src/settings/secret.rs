//! Secret settings, each of which can also be read from a file.
//!
//! Their content is judged by whoever uses it and never by clap, whose errors repeat the value.

use std::{
    convert::Infallible,
    path::{Path, PathBuf},
};

use clap::Args;
use secrecy::SecretString;

macro_rules! secrets {
    ($($(#[doc = $doc:literal])* $name:ident($flag:literal, $env:literal);)*) => {$(
        #[derive(Args, Clone, Debug)]
        pub struct $name {
            $(#[doc = $doc])*
            #[arg(long = $flag, id = $flag, env = $env, value_name = $env, hide_env_values = true)]
            #[arg(value_parser = trimmed)]
            value: Option<SecretString>,

            /// The same, read from a file
            #[arg(long = concat!($flag, "-file"), id = concat!($flag, "-file"), conflicts_with = $flag)]
            #[arg(env = concat!($env, "_FILE"), value_name = concat!($env, "_FILE"), value_parser = read)]
            from_file: Option<(PathBuf, SecretString)>,
        }

        impl $name {
            pub fn get(&self) -> Option<&SecretString> {
                self.value.as_ref().or(self.from_file.as_ref().map(|(_, secret)| secret))
            }

            pub(super) fn file(&self) -> Option<&Path> {
                self.from_file.as_ref().map(|(path, _)| path.as_path())
            }
        }
    )*};
}

secrets! {
    /// PostgreSQL's URL [default: a private PostgreSQL in the data folder]
    DatabaseUrl("database-url", "DATABASE_URL");
    /// 64 hex digits, or a list of such keys, newest first [default: one made in the data folder]
    EncryptionKey("encryption-key", "TERRACE_ENCRYPTION_KEY");
    /// The App's private key, in PEM [default: what set-up stored]
    AppKey("app-key", "TERRACE_APP_KEY");
    /// The secret that GitHub signs webhooks with [default: what set-up stored]
    WebhookSecret("webhook-secret", "TERRACE_WEBHOOK_SECRET");
    /// The App's client secret, for signing in to the dashboard [default: what set-up stored]
    ClientSecret("client-secret", "TERRACE_CLIENT_SECRET");
    /// The token of the runner's pool, as `pools` in the server's TERRACE_CONFIG has it
    RunnerToken("token", "TERRACE_RUNNER_TOKEN");
}

fn trimmed(text: &str) -> Result<SecretString, Infallible> {
    Ok(text.trim().into())
}

fn read(path: &str) -> Result<(PathBuf, SecretString), String> {
    let text = std::fs::read_to_string(path).map_err(|error| error.to_string())?;
    match text.trim_start_matches('\u{feff}').trim() {
        "" => Err("the file is empty".into()),
        secret => Ok((path.into(), secret.into())),
    }
}
