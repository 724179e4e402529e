//! Finds out whether this machine lets a supervisor do its work. That turns on the kernel's version and options, on
//! Yama and on a container's own filter, so only a trial tells.

use std::{
    fs,
    io::{self, BufRead as _, BufReader, Write as _},
    os::{
        fd::OwnedFd,
        unix::net::{UnixDatagram, UnixStream},
    },
    path::Path,
    process::{Command, Stdio},
};

use crate::runner::{
    network::Rules,
    sandbox::{
        order::{self, Launch, Order, Report, SUPERVISE},
        processes::OWN_PROGRAM,
    },
};

/// The second argument with which Terrace's program is the trial's command.
pub const ARGUMENT: &str = "trial";

/// `terrace` is the program that would supervise.
pub fn try_filter(terrace: &Path) -> Result<(), String> {
    supervise_trial(terrace)
        .map_err(|error| format!("a process cannot supervise its children's system calls with seccomp here ({error})"))
}

fn supervise_trial(terrace: &Path) -> io::Result<()> {
    let (mut channel, far_end) = UnixStream::pair()?;
    let supervisor =
        Command::new(terrace).arg(SUPERVISE).stdin(OwnedFd::from(far_end)).stderr(Stdio::piped()).spawn()?;
    let args = vec![SUPERVISE.into(), ARGUMENT.into()];
    let launch = Launch { program: OWN_PROGRAM.into(), args, dir: "/".into(), ..Launch::default() };
    channel.write_all(&order::line(&Order { launch, network: Some(Rules::default()), ..Order::default() })?)?;

    let complaint = supervisor.wait_with_output()?.stderr;
    for line in BufReader::new(channel).lines() {
        match serde_json::from_str(&line?)? {
            Report::Ended { wait_status: 0 } => return Ok(()),
            Report::NotStarted { error } => return Err(io::Error::other(error)),
            _ => {}
        }
    }
    Err(io::Error::other(String::from_utf8_lossy(&complaint).trim().to_owned()))
}

/// Needs what every command needs: that its children can be listed, and that the supervisor can give it a socket and
/// read an address from its memory.
pub fn act_as_command() -> io::Result<()> {
    fs::metadata("/proc/thread-self/children").map_err(|_| io::Error::other("/proc lists no process's children"))?;
    match UnixDatagram::unbound()?.connect("/proc/no-such-socket") {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        connected => connected,
    }
}
