//! The worker's hold on the processes of one run: it starts each command, in the sandbox under a supervisor of its own,
//! keeps what the supervisors report, and ends whatever is left.

use std::{
    collections::BTreeMap,
    fs::File,
    io::{self, Write as _},
    os::{
        fd::{AsFd as _, OwnedFd},
        unix::{net::UnixStream, process::ExitStatusExt as _},
    },
    path::Path,
    process::ExitStatus,
    sync::{Arc, Mutex},
};

use futures_util::{FutureExt as _, future::BoxFuture};
use nix::{
    errno::Errno,
    libc,
    poll::{PollFd, PollFlags, poll},
    unistd::Pid,
};
use tokio::{
    io::{AsyncBufReadExt as _, AsyncWriteExt as _, BufReader},
    process::{Child, Command},
    sync::mpsc,
};

use super::order::{self, Launch, Order, Report, RunKind, SUPERVISE};
use crate::runner::{daemons, lock, network::Refusal};

/// Unlike the program's path, this still leads to the running version after an upgrade has replaced the file.
pub const OWN_PROGRAM: &str = "/proc/self/exe";
/// How long a supervisor gets to kill its command's processes.
const ENDING_MILLISECONDS: u16 = 10_000;

/// A command that is at work.
pub struct Started {
    /// Also the id of its process group.
    pub leader: Pid,
    pub ended: BoxFuture<'static, io::Result<ExitStatus>>,
}

#[derive(Clone, Default)]
pub struct Processes(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    kind: RunKind,
    /// The living supervisors, each with the worker's end of its channel.
    supervisors: BTreeMap<Pid, UnixStream>,
    /// Whether there may be processes that no supervisor knows.
    may_have_strays: bool,
    new_refusals: Vec<Refusal>,
    asked_too_much_disk: bool,
}

impl Processes {
    /// The commands that start from now on belong to a plan.
    pub fn mark_as_plan(&self, most_disk: u64) {
        lock(&self.0).kind = RunKind::Plan { most_disk };
    }

    pub fn kind(&self) -> RunKind {
        lock(&self.0).kind
    }

    pub fn supervisors(&self) -> Vec<Pid> {
        lock(&self.0).supervisors.keys().copied().collect()
    }

    /// What the network rules have refused since the last call.
    pub fn take_refusals(&self) -> Vec<Refusal> {
        std::mem::take(&mut lock(&self.0).new_refusals)
    }

    pub fn asked_too_much_disk(&self) -> bool {
        lock(&self.0).asked_too_much_disk
    }

    pub fn start_unconfined(&self, launch: &Launch, [stdout, stderr]: [File; 2]) -> io::Result<Started> {
        lock(&self.0).may_have_strays = true;
        let mut child = Command::from(launch.command()).stdout(stdout).stderr(stderr).spawn()?;
        Ok(Started { leader: id_of(&child)?, ended: async move { child.wait().await }.boxed() })
    }

    pub(super) async fn start_supervised(&self, order: &Order, [stdout, stderr]: [File; 2]) -> io::Result<Started> {
        let (channel, far_end) = UnixStream::pair()?;
        channel.set_nonblocking(true)?;
        let mut stream = tokio::net::UnixStream::from_std(channel.try_clone()?)?;
        // The run's variables travel in the order, since one such as LD_PRELOAD would act before the sandbox does.
        let supervisor = Command::new(OWN_PROGRAM)
            .arg0("terrace")
            .arg(SUPERVISE)
            .env_clear()
            .process_group(0)
            .stdin(OwnedFd::from(far_end))
            .stdout(stdout)
            .stderr(stderr)
            .spawn()?;
        stream.write_all(&order::line(order)?).await?;

        let id = id_of(&supervisor)?;
        lock(&self.0).supervisors.insert(id, channel);
        let (progress, mut reports) = mpsc::unbounded_channel();
        tokio::spawn(self.clone().follow(id, supervisor, stream, progress));
        let leader = match reports.recv().await {
            Some(Report::Started { process_id }) => Pid::from_raw(process_id),
            Some(Report::NotStarted { error }) => return Err(io::Error::other(error)),
            _ => return Err(io::Error::other("its supervisor ended unexpectedly")),
        };
        let ended = async move {
            Ok(ExitStatus::from_raw(match reports.recv().await {
                Some(Report::Ended { wait_status }) => wait_status,
                // The supervisor was killed, and the caller now kills the command.
                _ => libc::SIGKILL,
            }))
        };
        Ok(Started { leader, ended: ended.boxed() })
    }

    /// Takes in a supervisor's reports until it ends, which a daemon can put off until long after its command.
    async fn follow(
        self,
        id: Pid,
        mut supervisor: Child,
        stream: tokio::net::UnixStream,
        progress: mpsc::UnboundedSender<Report>,
    ) {
        let mut lines = BufReader::new(stream).lines();
        let has_all_ended = loop {
            let line = lines.next_line().await.ok().flatten();
            match line.and_then(|line| serde_json::from_str(&line).ok()) {
                Some(Report::Refused(refusal)) => lock(&self.0).new_refusals.push(refusal),
                Some(Report::TooMuchDisk) => lock(&self.0).asked_too_much_disk = true,
                Some(Report::AllEnded) => break true,
                Some(report) => drop(progress.send(report)),
                None => break false,
            }
        };
        {
            let mut state = lock(&self.0);
            state.supervisors.remove(&id);
            state.may_have_strays |= !has_all_ended;
        }
        drop(progress);
        let _ = supervisor.wait().await;
    }

    /// Kills all processes of the run whose folder is `root`, and blocks until they are gone.
    pub fn end(&self, root: &Path) {
        let (supervisors, may_have_strays) = {
            let mut state = lock(&self.0);
            (std::mem::take(&mut state.supervisors), state.may_have_strays)
        };
        for mut channel in supervisors.values() {
            let _ = channel.write_all(b"\n");
        }
        for channel in supervisors.values() {
            // With no event asked for, `poll` returns when the supervisor hangs up.
            while poll(&mut [PollFd::new(channel.as_fd(), PollFlags::empty())], ENDING_MILLISECONDS)
                == Err(Errno::EINTR)
            {}
        }
        if may_have_strays || !supervisors.is_empty() {
            daemons::end(root);
        }
    }
}

fn id_of(child: &Child) -> io::Result<Pid> {
    Ok(Pid::from_raw(child.id().ok_or(Errno::ESRCH)?.cast_signed()))
}
