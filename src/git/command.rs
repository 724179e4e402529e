//! Runs the `git` program, with a controlled environment and a time limit.

use std::{
    env,
    ffi::OsString,
    path::{Path, PathBuf},
    process::{Command, Output, Stdio},
    sync::LazyLock,
    time::Duration,
};

use tokio::io::AsyncReadExt as _;

use super::{Error, Result};
use crate::common::programs::on_path;

/// The full path of git. Given a bare name and a changed environment, the standard library would start git by forking
/// this whole process, which is slow.
static PROGRAM: LazyLock<PathBuf> = LazyLock::new(|| on_path("git").into_iter().next().unwrap_or_else(|| "git".into()));

/// Enough for the first fetch of a very large repository.
const TIME_LIMIT: Duration = Duration::from_secs(10 * 60);

/// The only environment variables that the server's git inherits.
const INHERITED: [&str; 13] = [
    "PATH",
    "HTTP_PROXY",
    "HTTPS_PROXY",
    "ALL_PROXY",
    "NO_PROXY",
    "http_proxy",
    "https_proxy",
    "all_proxy",
    "no_proxy",
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "GIT_SSL_CAINFO",
    "GIT_SSL_CAPATH",
];

#[derive(Debug)]
pub struct Git {
    pub dir: PathBuf,
    mode: Mode,
}

#[derive(Debug)]
enum Mode {
    /// A bare repository of the server. No user's or system's git configuration is read, so every worker merges alike.
    Server,
    /// A user's checkout, where the user's own configuration says what is ignored and how line ends are stored.
    Checkout { env: Vec<(&'static str, OsString)>, _scratch: Option<tempfile::TempDir> },
}

impl Git {
    pub fn bare(dir: &Path) -> Self {
        Self { dir: dir.to_owned(), mode: Mode::Server }
    }

    /// `scratch` is the temporary folder that the variables in `env` point into. It is deleted with this value.
    pub fn checkout(dir: &Path, env: Vec<(&'static str, OsString)>, scratch: Option<tempfile::TempDir>) -> Self {
        Self { dir: dir.to_owned(), mode: Mode::Checkout { env, _scratch: scratch } }
    }

    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(&*PROGRAM);
        match &self.mode {
            Mode::Server => {
                // Git does not read the variable that most programs take a private CA from.
                command.env_clear().envs(env::var_os("SSL_CERT_FILE").map(|file| ("GIT_SSL_CAINFO", file)));
                // That file replaces the system's certificates, as for GitHub's API. Reading those is half of a small fetch.
                command.envs(env::var_os("SSL_CERT_FILE").map(|_| ("GIT_SSL_CAPATH", certificate_folder())));
                command.envs(INHERITED.iter().filter_map(|name| Some((name, env::var_os(name)?))));
                command.env("GIT_DIR", &self.dir).env("GIT_CONFIG_GLOBAL", "/dev/null").env("GIT_CONFIG_NOSYSTEM", "1");
            }
            Mode::Checkout { env, .. } => {
                command.current_dir(&self.dir).envs(env.iter().cloned());
            }
        }
        command.env("LC_ALL", "C").env("GIT_TERMINAL_PROMPT", "0").env("GIT_NO_REPLACE_OBJECTS", "1");
        command.args(args).stdin(Stdio::null());
        command
    }

    /// Runs git, and returns its standard output if it succeeded.
    pub async fn run(&self, args: &[&str]) -> Result<Vec<u8>> {
        let output = finish(self.command(args)).await?;
        if output.status.success() { Ok(output.stdout) } else { Err(failure(args, &output)) }
    }

    /// Like `run`, but stops git and returns None once it has printed more than `limit` bytes.
    pub async fn run_within(&self, args: &[&str], limit: usize) -> Result<Option<Vec<u8>>> {
        let mut command = tokio::process::Command::from(self.command(args));
        let command = command.kill_on_drop(true).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn().map_err(Error::Spawn)?;
        let read = async {
            let mut printed = Vec::new();
            child.stdout.take().expect("it was piped").take(limit as u64 + 1).read_to_end(&mut printed).await?;
            if printed.len() > limit {
                return Ok(None);
            }
            let output = child.wait_with_output().await?;
            if output.status.success() { Ok(Some(printed)) } else { Err(failure(args, &output)) }
        };
        tokio::time::timeout(TIME_LIMIT, read).await.map_err(|_| Error::TimedOut(args[0].to_owned()))?
    }

    /// Runs a command whose exit code is an answer: 0 for yes and 1 for no. Also returns the standard output.
    pub async fn run_for_answer(&self, args: &[&str]) -> Result<(bool, String)> {
        let output = finish(self.command(args)).await?;
        match output.status.code() {
            Some(code @ (0 | 1)) => Ok((code == 0, String::from_utf8_lossy(&output.stdout).into_owned())),
            _ => Err(failure(args, &output)),
        }
    }
}

fn certificate_folder() -> OsString {
    env::var_os("SSL_CERT_DIR").unwrap_or_else(|| "/var/empty".into())
}

/// Runs a command to its end, whatever its exit code, or kills it at the time limit.
pub async fn finish(command: Command) -> Result<Output> {
    let name = command.get_args().next().unwrap_or_default().to_string_lossy().into_owned();
    let output = tokio::process::Command::from(command).kill_on_drop(true).output();
    tokio::time::timeout(TIME_LIMIT, output).await.map_err(|_| Error::TimedOut(name))?.map_err(Error::Spawn)
}

pub fn failure(args: &[&str], output: &Output) -> Error {
    let command = args.first().copied().unwrap_or_default().to_owned();
    Error::Failed { command, message: String::from_utf8_lossy(&output.stderr).trim().to_owned() }
}
