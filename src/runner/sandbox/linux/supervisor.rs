//! The process between a worker and one command. It confines itself just as the command will be, so that whatever it
//! does on the command's behalf, the command could have done too, the network aside. It lives for as long as any
//! process of the command does, and holds none of the worker's secrets.

use std::{
    fs,
    io::{self, BufRead as _, BufReader, Read as _, Write as _},
    os::{fd::AsFd as _, unix::net::UnixStream},
    sync::{Arc, Mutex, mpsc},
    thread,
    time::Duration,
};

use nix::{
    errno::Errno,
    libc,
    sys::{
        prctl,
        resource::{Resource, getrlimit, setrlimit},
        signal::{SigSet, Signal, kill},
    },
    unistd::Pid,
};

use super::{
    broker::Broker,
    files,
    filter::{self, Truncation},
    sys,
};
use crate::runner::{
    lock, network, process_tree,
    sandbox::order::{self, Order, Report, RunKind},
};

#[derive(Clone)]
pub struct Reporter(Arc<Mutex<UnixStream>>);

impl Reporter {
    /// An apply goes on without its worker, so a report that nobody takes is no error.
    pub fn send(&self, report: &Report) {
        let _ = order::line(report).and_then(|line| lock(&self.0).write_all(&line));
    }
}

pub fn run() -> io::Result<()> {
    let channel = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let reporter = Reporter(Arc::new(Mutex::new(channel.try_clone()?)));
    let (mut from_worker, mut line) = (BufReader::new(channel), String::new());
    from_worker.read_line(&mut line)?;

    match start(serde_json::from_str(&line)?, from_worker, &reporter) {
        Ok(leader) => {
            reporter.send(&Report::Started { process_id: leader.as_raw() });
            reap_all(leader, &reporter)?;
        }
        Err(error) => reporter.send(&Report::NotStarted { error: error.to_string() }),
    }
    reporter.send(&Report::AllEnded);
    Ok(())
}

/// Landlock and seccomp bind a thread and what it starts later, so the order of these steps decides whom they bind.
fn start(order: Order, from_worker: BufReader<UnixStream>, reporter: &Reporter) -> io::Result<Pid> {
    let Order { launch, mount, files, network, kind } = order;
    // A signal that asks all of Terrace to stop is for the worker to act on, which lets applies finish.
    SigSet::from_iter([Signal::SIGHUP, Signal::SIGINT, Signal::SIGTERM]).thread_block()?;
    prctl::set_child_subreaper(true)?;
    if let RunKind::Plan { .. } = kind {
        // Should several plans together exhaust the memory, the kernel kills one of them, and not an apply.
        let _ = fs::write("/proc/self/oom_score_adj", "1000");
    }
    let ruleset = files.as_ref().map(files::ruleset_for_command).transpose()?;
    mount.iter().try_for_each(|mount| mount.enter())?;
    prctl::set_no_new_privs()?;
    sys::drop_capabilities()?;
    ruleset.iter().try_for_each(sys::restrict_self)?;

    thread::Builder::new().spawn(move || kill_all_when_told(from_worker, kind))?;
    if let Some(rules) = network {
        let truncation =
            if ruleset.is_some() && !files::guards_truncation() { Truncation::Refused } else { Truncation::Passed };
        filter_calls(rules, kind, truncation, reporter.clone())?;
    }
    let mut command = launch.command();
    // The same ruleset once more puts the command a level below this process, which it then cannot trace or signal.
    sys::restrict_before_start(&mut command, ruleset);
    let leader = Pid::from_raw(command.spawn()?.id().cast_signed());

    // The broker holds sockets for all of the command's processes together.
    let _ = getrlimit(Resource::RLIMIT_NOFILE).and_then(|(_, most)| setrlimit(Resource::RLIMIT_NOFILE, most, most));
    Ok(leader)
}

/// Puts the calling thread under the filter, after starting the broker's thread outside it.
fn filter_calls(rules: network::Rules, kind: RunKind, truncation: Truncation, reporter: Reporter) -> io::Result<()> {
    let program = filter::program(&rules, kind, truncation)?;
    let (hand_over, listener) = mpsc::channel();
    thread::Builder::new().spawn(move || {
        let broker = Broker::new(rules, kind, reporter);
        listener.recv().map(|listener| broker.serve(listener))
    })?;
    // Without this flag of Linux 5.19, a signal can restart a call that the broker has carried out already.
    let listener = match sys::install_filter(&program, libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV) {
        Err(Errno::EINVAL) => sys::install_filter(&program, 0),
        installed => installed,
    };
    hand_over.send(listener?).map_err(io::Error::other)
}

/// Returns once no descendant is left.
fn reap_all(leader: Pid, reporter: &Reporter) -> nix::Result<()> {
    let mut leader = Some(leader);
    loop {
        match sys::wait_for_any_child() {
            Ok((child, wait_status)) => {
                if !libc::WIFSTOPPED(wait_status) && leader.take_if(|leader| *leader == child).is_some() {
                    reporter.send(&Report::Ended { wait_status });
                }
            }
            Err(Errno::EINTR) => {}
            Err(Errno::ECHILD) => return Ok(()),
            Err(error) => return Err(error),
        }
    }
}

fn kill_all_when_told(mut from_worker: BufReader<UnixStream>, kind: RunKind) {
    let has_worker_died = from_worker.read_exact(&mut [0]).is_err();
    if has_worker_died && kind == RunKind::ChangesState {
        return;
    }
    // A process may start another between the look and the kill. This process exits when it has reaped the last.
    loop {
        for descendant in process_tree::families([Pid::this()]).skip(1) {
            let _ = kill(descendant.id, Signal::SIGKILL);
        }
        thread::sleep(Duration::from_millis(1));
    }
}
