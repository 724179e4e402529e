//! What a worker and the supervisor of one command say to each other, as lines of JSON on the supervisor's standard
//! input: one [`Order`], and then [`Report`]s in the other direction. Any further byte from the worker has the
//! supervisor kill all that is left of the command.

use std::{
    ffi::OsString,
    io,
    os::unix::process::CommandExt as _,
    path::PathBuf,
    process::{Command, Stdio},
};

use serde::{Deserialize, Serialize};

use super::Files;
use crate::runner::{namespace::Mount, network};

/// The first argument with which Terrace's program is a supervisor.
pub const SUPERVISE: &str = "supervise";

/// A program to start, with its whole environment.
#[derive(Default, Serialize, Deserialize)]
pub struct Launch {
    pub program: OsString,
    pub args: Vec<OsString>,
    /// A later variable replaces an earlier one.
    pub env: Vec<(OsString, OsString)>,
    pub dir: PathBuf,
    pub low_priority: bool,
}

impl Launch {
    /// The command leads a process group of its own.
    pub fn command(&self) -> Command {
        let mut command = Command::new(&self.program);
        command.args(&self.args).env_clear().envs(self.env.iter().cloned()).current_dir(&self.dir);
        command.stdin(Stdio::null()).process_group(0);
        if self.low_priority {
            // SAFETY: one system call between fork and exec.
            unsafe {
                command.pre_exec(|| {
                    nix::libc::nice(19);
                    Ok(())
                })
            };
        }
        command
    }
}

#[derive(Default, Serialize, Deserialize)]
pub struct Order {
    pub launch: Launch,
    pub mount: Option<Mount>,
    /// None leaves all files open.
    pub files: Option<Files>,
    /// None filters no system call, which leaves the network open.
    pub network: Option<network::Rules>,
    pub kind: RunKind,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum RunKind {
    /// Ends with its worker, since nobody would hold it to its limits or take its result.
    Plan { most_disk: u64 },
    /// Goes on if its worker dies, so that the engine saves the state and releases its lock.
    #[default]
    ChangesState,
}

#[derive(Serialize, Deserialize)]
pub enum Report {
    Started {
        process_id: i32,
    },
    NotStarted {
        error: String,
    },
    Refused(network::Refusal),
    /// A plan asked for more disk at a stroke than it may have in all.
    TooMuchDisk,
    /// The command's own process has ended. What it started may live on.
    Ended {
        wait_status: i32,
    },
    /// No process of the command is left.
    AllEnded,
}

pub fn line(message: &impl Serialize) -> io::Result<Vec<u8>> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    Ok(line)
}
