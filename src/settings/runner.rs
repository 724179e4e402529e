//! The settings of `terrace runner`.

use std::path::PathBuf;

use anyhow::{Context as _, anyhow};
use clap::Args;
use secrecy::{ExposeSecret as _, SecretString};
use url::{Host, Url};

use super::{DataDir, RunnerToken, Runs, origin, pools::check_token};

#[derive(Args, Clone, Debug)]
pub struct RunnerSettings {
    /// The address of the Terrace server
    #[arg(long, env = "TERRACE_URL", value_name = "TERRACE_URL", value_parser = server_url)]
    pub url: Url,

    #[command(flatten)]
    token: RunnerToken,

    #[command(flatten)]
    pub data_dir: DataDir,

    #[command(flatten)]
    pub runs: Runs,
}

impl RunnerSettings {
    pub fn token(&self) -> anyhow::Result<&SecretString> {
        let token =
            self.token.get().context("TERRACE_RUNNER_TOKEN is not set. Give it the token of this runner's pool")?;
        check_token(token.expose_secret()).map_err(|fault| anyhow!("TERRACE_RUNNER_TOKEN is not valid: {fault}"))?;
        Ok(token)
    }

    /// What no run may read: the data folder and the token's file.
    pub fn private_paths(&self) -> Vec<PathBuf> {
        self.token.file().into_iter().chain([&*self.data_dir.path]).map(PathBuf::from).collect()
    }
}

/// Code and credentials travel to this address, so it has to be encrypted unless it stays on the machine.
pub(super) fn server_url(text: &str) -> Result<Url, &'static str> {
    let url = origin(text.trim())?;
    let is_loopback = match url.host() {
        Some(Host::Domain(name)) => name == "localhost",
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        None => false,
    };
    match url.scheme() == "https" || is_loopback {
        true => Ok(url),
        false => Err("expected an https:// URL, since credentials travel this way; plain HTTP is for loopback only"),
    }
}
