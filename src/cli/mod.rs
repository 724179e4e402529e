//! The command line. Each subcommand is a module with its `Args` and its `run`.

mod check;
mod credentials;
mod doctor;
mod find;
mod init;
mod layers;
mod logging;
mod outdated;
mod output;
mod owners;
mod plan;
mod runner;
mod serve;
mod signals;
mod state;

use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use crate::runner::sandbox;

/// Plans the Terraform or OpenTofu layers that a pull request affects, and applies exactly what was approved.
#[derive(Parser)]
#[command(name = "terrace", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,

    #[command(flatten)]
    logging: logging::Logging,
}

#[derive(Subcommand)]
enum Command {
    /// Run the server
    Serve(Box<serve::Args>),
    /// Take a pool's plans and applies from a server, and run them on this machine
    Runner(Box<runner::Args>),
    /// List a repository's layers in order, or those that a change affects
    Layers(layers::Args),
    /// Show who owns paths, according to CODEOWNERS
    Owners(owners::Args),
    /// Write a first .terrace.yml, with what cannot be found out from the code
    Init(init::Args),
    /// Validate .terrace.yml
    Check(check::Args),
    /// Test the installation, and give the fix for each fault
    Doctor(Box<doctor::Args>),
    /// Print the Terraform that gives plans and applies an identity each in a cloud
    Credentials(credentials::Args),
    /// List state backups, or print one
    State(Box<state::Args>),
    /// Say which layer manages a resource, and which change last touched it
    Find(Box<find::Args>),
    /// Check and plan layers of the working tree, without applying anything
    Plan(plan::Args),
    /// List the engines, providers and modules that have newer versions
    Outdated(outdated::Args),
    /// Print the script that completes these commands in a shell
    Completions { shell: clap_complete::Shell },
}

impl Command {
    async fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            Self::Serve(args) => serve::run(*args).await,
            Self::Runner(args) => runner::run(*args).await,
            Self::Layers(args) => layers::run(args).await,
            Self::Owners(args) => owners::run(args).await,
            Self::Init(args) => init::run(args).await,
            Self::Check(args) => check::run(args).await,
            Self::Doctor(args) => doctor::run(*args).await,
            Self::Credentials(args) => credentials::run(args),
            Self::State(args) => state::run(*args).await,
            Self::Find(args) => find::run(*args).await,
            Self::Plan(args) => plan::run(args).await,
            Self::Outdated(args) => outdated::run(args).await,
            Self::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Cli::command(), "terrace", &mut script);
                output::print(script)?;
                Ok(ExitCode::SUCCESS)
            }
        }
    }
}

pub fn main() -> ExitCode {
    // Every command of a run starts this way, so it comes before all that takes time.
    if std::env::args_os().nth(1).is_some_and(|word| word == sandbox::SUPERVISE) {
        return sandbox::supervise();
    }
    let matches = without_empty_variables(Cli::command()).get_matches();
    let Cli { command, logging } = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    logging.start();
    run(command).unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::FAILURE
    })
}

/// As much as the main thread has. In a debug build, a run's nested futures outgrow Tokio's default of 2 MB.
const STACK_BYTES: usize = 8 << 20;

fn run(command: Command) -> anyhow::Result<ExitCode> {
    // Runs are processes of the same user, and could otherwise read this process's memory and environment in /proc.
    #[cfg(target_os = "linux")]
    nix::sys::prctl::set_dumpable(false)?;
    let runtime = tokio::runtime::Builder::new_multi_thread().enable_all().thread_stack_size(STACK_BYTES).build()?;
    let result = runtime.block_on(command.run());
    runtime.shutdown_background();
    result
}

/// Treats an empty environment variable as unset, which is how templates and compose files leave a setting out.
fn without_empty_variables(command: clap::Command) -> clap::Command {
    let is_empty = |arg: &clap::Arg| arg.get_env().and_then(std::env::var_os).is_some_and(|value| value.is_empty());
    command.mut_args(|arg| if is_empty(&arg) { arg.env(None) } else { arg }).mut_subcommands(without_empty_variables)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_two_flags_collide() {
        Cli::command().debug_assert();
    }
}
