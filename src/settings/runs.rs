//! How this machine runs engines, for the server and for `terrace plan` alike.

use std::{num::NonZeroUsize, path::PathBuf, str::FromStr};

use clap::Args;

use super::Containment;
use crate::{layers::Engine, runner::versions::Downloads};

#[derive(Args, Clone, Debug)]
pub struct Engines {
    /// The engine for layers that do not say [default: tofu if it is installed, else terraform]
    #[arg(long, env = "TERRACE_ENGINE", value_name = "TERRACE_ENGINE", ignore_case = true)]
    pub engine: Option<Engine>,

    /// Where engines' releases come from: a mirror's URL, or `off` [default: the engines' makers]
    #[arg(long, env = "TERRACE_DOWNLOADS", value_name = "TERRACE_DOWNLOADS", default_value = "")]
    // A mirror's URL may hold a password.
    #[arg(hide_default_value = true, hide_env_values = true)]
    pub downloads: Downloads,
}

#[derive(Args, Clone, Debug)]
pub struct Concurrency {
    /// How many runs go on at once
    #[arg(long = "concurrency", id = "concurrency", env = "TERRACE_CONCURRENCY", value_name = "TERRACE_CONCURRENCY")]
    #[arg(default_value_t = twice_the_cores())]
    pub slots: NonZeroUsize,
}

#[derive(Args, Clone, Debug)]
pub struct Runs {
    #[command(flatten)]
    pub engines: Engines,

    #[command(flatten)]
    pub concurrency: Concurrency,

    /// Names or globs of further variables that runs inherit
    #[arg(long, env = "TERRACE_PASS_ENV", value_name = "TERRACE_PASS_ENV", value_delimiter = ',', value_parser = glob)]
    pub pass_env: Vec<String>,

    /// Further paths that runs may read, or with `:rw` also write
    #[arg(long, env = "TERRACE_SANDBOX_PATHS", value_name = "TERRACE_SANDBOX_PATHS", value_delimiter = ',')]
    pub sandbox_paths: Vec<SandboxPath>,

    #[command(flatten)]
    pub containment: Containment,
}

fn glob(text: &str) -> anyhow::Result<String> {
    let text = text.trim();
    anyhow::ensure!(!text.contains([' ', '=']), "expected names of variables, with commas between them");
    Ok(globset::Glob::new(text)?.glob().to_owned())
}

fn twice_the_cores() -> NonZeroUsize {
    let cores = std::thread::available_parallelism().unwrap_or(NonZeroUsize::MIN);
    cores.saturating_add(cores.get())
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SandboxPath {
    pub path: PathBuf,
    pub writable: bool,
}

impl FromStr for SandboxPath {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim();
        let without = |mode: &str| text.rsplit_once(':').filter(|(_, end)| end.eq_ignore_ascii_case(mode));
        let path = without("rw").or(without("ro")).map_or(text, |(path, _)| path);
        if !path.starts_with('/') || path.contains(":/") {
            return Err(
                "expected absolute paths with commas between them, and `:rw` after one if runs may write there",
            );
        }
        Ok(Self { path: path.into(), writable: without("rw").is_some() })
    }
}
