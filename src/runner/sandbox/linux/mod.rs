//! The sandbox on Linux. `supervisor.rs` is where to start.

mod broker;
mod call;
mod files;
mod filter;
mod message;
mod sockets;
mod supervisor;
mod sys;
mod trial;

use std::process::ExitCode;

use nix::sys::prctl;

pub use self::{
    files::{confine_thread, confines_sockets, shortfall, try_landlock},
    trial::try_filter,
};

/// All that Terrace's program does when its first argument is [`super::SUPERVISE`].
pub fn supervise() -> ExitCode {
    let is_trial = std::env::args_os().nth(2).is_some_and(|word| word == trial::ARGUMENT);
    match if is_trial { trial::act_as_command() } else { supervisor::run() } {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("{error}");
            ExitCode::FAILURE
        }
    }
}

/// Keeps this user's other processes out of our memory and environment, even without Landlock.
pub fn shield_this_process() {
    if let Err(error) = prctl::set_dumpable(false) {
        tracing::warn!(%error, "The server's memory could not be closed to other processes");
    }
}
