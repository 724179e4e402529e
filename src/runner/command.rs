//! Runs one process in a run's sandbox: starts it, copies its output to the log, and interrupts it if the run is
//! stopped or times out. The `Session` supplies what all commands of a run share, such as the environment and the
//! deadline.

use std::{
    borrow::Cow,
    collections::BTreeMap,
    ffi::{OsStr, OsString},
    io,
    path::{Path, PathBuf},
    process::ExitStatus,
    time::Duration,
};

use anyhow::Context as _;
use nix::{
    sys::signal::{Signal, kill, killpg},
    unistd::Pid,
};
use tokio::time;

use super::{
    Error, Session,
    output::{DATA_LIMIT, Spool, TEXT_LIMIT},
    sandbox::{Confined, Grant, Launch, Started},
    session::Paths,
};

/// How long an interrupted engine has to save its state and release its lock.
const GRACE: Duration = Duration::from_secs(60);
const LOG_INTERVAL: Duration = Duration::from_millis(200);

/// Made by [`Session::command`] or [`Session::engine`]. Dropping a running command kills its processes.
#[derive(Clone)]
#[must_use]
pub struct Command<'a> {
    pub(super) session: &'a Session<'a>,
    program: PathBuf,
    args: Vec<OsString>,
    env: BTreeMap<OsString, OsString>,
    dir: PathBuf,
    printing: Printing,
    low_priority: bool,
    watcher: Option<&'a (dyn Fn(&str) + Sync)>,
    /// Whether the program is the engine or Terragrunt. An interrupt then goes to it alone, and not to its children.
    pub(super) is_engine: bool,
}

/// What a command prints, which decides what reaches the log.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Printing {
    Text,
    /// See [`Command::data`].
    Data,
    /// See [`Command::may_print_state`].
    TextThenState,
}

/// What a command printed, and how it ended. Nothing here is masked.
pub struct Output {
    pub status: ExitStatus,
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
    /// Whether `stdout` lacks its end.
    pub cut: bool,
    /// See [`Command::may_print_state`]. Other text may follow the state.
    pub printed_state: Option<Vec<u8>>,
}

impl Output {
    pub fn text(&self) -> Cow<'_, str> {
        String::from_utf8_lossy(&self.stdout)
    }

    pub fn errors(&self) -> Cow<'_, str> {
        String::from_utf8_lossy(&self.stderr)
    }

    /// The program's own words on why it failed.
    pub fn complaint(&self) -> String {
        let said = [self.errors(), self.text()].into_iter().find(|text| !text.trim().is_empty()).unwrap_or_default();
        match self.status.code() {
            Some(_) if !said.is_empty() => said.trim().to_owned(),
            _ => format!("{}\n\nIt ended with {}.", said.trim(), self.status).trim().to_owned(),
        }
    }
}

impl<'a> Command<'a> {
    pub(super) fn new(session: &'a Session<'a>, program: &Path) -> Self {
        let (args, env, dir) = (Vec::new(), BTreeMap::new(), session.dir.clone());
        Self {
            session,
            program: program.to_owned(),
            args,
            env,
            dir,
            printing: Printing::Text,
            low_priority: false,
            watcher: None,
            is_engine: false,
        }
    }

    pub fn arg(self, arg: impl AsRef<OsStr>) -> Self {
        self.args([arg])
    }

    pub fn args(mut self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.args.extend(args.into_iter().map(|arg| arg.as_ref().to_owned()));
        self
    }

    /// A last word that is never taken for a flag. Terragrunt turns `--` into `-`, so only a word that needs one gets it.
    pub(super) fn operand(self, word: &str) -> Self {
        self.args(word.starts_with('-').then_some("--")).arg(word)
    }

    pub fn env(mut self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> Self {
        self.env.insert(name.as_ref().to_owned(), value.as_ref().to_owned());
        self
    }

    /// Starts the command in `dir` instead of the layer's folder.
    pub fn current_dir(mut self, dir: impl Into<PathBuf>) -> Self {
        self.dir = dir.into();
        self
    }

    /// Keeps standard output out of the log, and fails the command if that output would have to be cut.
    pub fn data(mut self) -> Self {
        self.printing = Printing::Data;
        self
    }

    /// Leaves the processors to the commands that people wait for.
    pub(super) fn at_low_priority(mut self) -> Self {
        self.low_priority = true;
        self
    }

    /// An engine that can store its state nowhere prints it, secrets and all. `stderr` and the log then end
    /// where the state starts, and the rest is in [`Output::printed_state`].
    pub(super) fn may_print_state(mut self) -> Self {
        self.printing = Printing::TextThenState;
        self
    }

    /// Shows `watcher` the lines of standard output as they come.
    pub(super) fn watched_by(mut self, watcher: &'a (dyn Fn(&str) + Sync)) -> Self {
        self.watcher = Some(watcher);
        self
    }

    /// A bad exit status is no error. A program that cannot be started is, as `Cause::Setup`; so are a stop and the
    /// run's timeout.
    pub async fn run(&self) -> Result<Output, Error> {
        // Boxed because a run awaits this in many places, and would otherwise outgrow a thread's stack.
        match Box::pin(self.run_until_halted()).await? {
            (output, None) => Ok(output),
            (_, Some(halt)) => Err(halt),
        }
    }

    /// Like [`Command::run`], but after a stop or a timeout it gives the output together with that reason.
    pub(super) async fn run_until_halted(&self) -> Result<(Output, Option<Error>), Error> {
        let session = self.session;
        session.check_running()?;
        session.log(&format!("$ {}", self.display()));
        let (Started { leader, mut ended }, mut stdout, mut stderr) =
            self.start().await.with_context(|| format!("`{}` could not be started", self.program.display()))?;
        let group = Group(leader);

        let (mut halt, mut kill_at) = (None, None);
        let status = loop {
            tokio::select! {
                biased;
                status = &mut ended => break status.context("waiting for a process")?,
                reason = session.halted(), if halt.is_none() => {
                    group.interrupt(self.is_engine);
                    (halt, kill_at) = (Some(reason), Some(time::Instant::now() + GRACE));
                }
                () = time::sleep(LOG_INTERVAL) => {
                    self.copy_to_log(&mut stdout, &mut stderr, Spool::new_lines);
                    if kill_at.take_if(|at| *at <= time::Instant::now()).is_some() {
                        session.log("[Terrace killed this process, which did not end after an interrupt]");
                        group.kill();
                    }
                }
            }
        };
        drop(group);
        self.copy_to_log(&mut stdout, &mut stderr, Spool::rest);
        self.log_refusals();
        if self.printing == Printing::Data && stdout.cut {
            Err(anyhow::anyhow!("`{}` printed more than {} MiB", self.display(), DATA_LIMIT >> 20))?;
        }
        let printed_state = stderr.state_at.map(|start| stderr.kept.split_off(start));
        Ok((Output { status, cut: stdout.cut, stdout: stdout.kept, stderr: stderr.kept, printed_state }, halt))
    }

    async fn start(&self) -> io::Result<(Started, Spool, Spool)> {
        let session = self.session;
        let stdout = Spool::new(
            session.workspace.root(),
            if self.printing == Printing::Data { DATA_LIMIT } else { TEXT_LIMIT },
        )?;
        let stderr = Spool::new(session.workspace.root(), TEXT_LIMIT)?;
        let outputs = [stdout.file.try_clone()?, stderr.file.try_clone()?];
        // A bare name is looked up on PATH. A relative path is relative to the command's folder.
        let is_bare = self.program.parent() == Some(Path::new(""));
        let (dir, mount) = match session.paths {
            Paths::OfLayer => (session.workspace.seen(&self.dir), session.workspace.mount()),
            Paths::Real => (self.dir.clone(), None),
        };
        let launch = Launch {
            program: if is_bare { self.program.clone() } else { dir.join(&self.program) }.into(),
            args: self.args.clone(),
            env: session.env.clone().into_iter().chain(self.env.clone()).collect(),
            dir,
            low_priority: self.low_priority,
        };
        let processes = &session.workspace.processes;
        let started = match &session.sandbox {
            None => processes.start_unconfined(&launch, outputs)?,
            Some(sandbox) => {
                let installed = self.installed_program().filter(|_| is_bare).map(Grant::read);
                let grants = session.grants.iter().cloned().chain(installed).collect();
                sandbox.start(processes, Confined { launch, mount, grants, network: &session.network, outputs }).await?
            }
        };
        Ok((started, stdout, stderr))
    }

    /// The program's file on `PATH`. It may be a link into a folder that the sandbox does not grant otherwise.
    fn installed_program(&self) -> Option<PathBuf> {
        let folders = std::env::split_paths(self.session.env.get(OsStr::new("PATH"))?);
        folders
            .filter(|folder| folder.is_absolute())
            .map(|folder| folder.join(&self.program))
            .find(|path| path.is_file())
    }

    fn copy_to_log(&self, stdout: &mut Spool, stderr: &mut Spool, unlogged: fn(&mut Spool) -> String) {
        stdout.drain();
        stderr.drain();
        if self.printing == Printing::TextThenState {
            stderr.look_for_state();
        }
        if self.printing != Printing::Data {
            let lines = unlogged(stdout);
            self.watcher.iter().for_each(|watcher| watcher(&lines));
            self.session.workspace.output.printed(&self.display(), &lines);
        }
        self.session.workspace.output.printed(&self.display(), &unlogged(stderr));
    }

    fn log_refusals(&self) {
        let (session, workspace) = (self.session, self.session.workspace);
        for refusal in workspace.processes.take_refusals() {
            let words = session.mask(&refusal.to_string());
            session.log(&format!("[Terrace refused {words}]"));
            workspace.refusals.add(refusal, words);
        }
    }

    fn display(&self) -> String {
        let words = self.program.file_name().into_iter().chain(self.args.iter().map(OsString::as_os_str));
        words.map(OsStr::to_string_lossy).collect::<Vec<_>>().join(" ")
    }
}

/// A command's process group, killed on drop: what `local-exec` starts outlives the engine.
struct Group(Pid);

impl Group {
    /// An engine stops its own children in good order, and gives up on saving state at a second signal.
    fn interrupt(&self, leader_only: bool) {
        let _ = if leader_only { kill(self.0, Signal::SIGINT) } else { killpg(self.0, Signal::SIGINT) };
    }

    fn kill(&self) {
        let _ = killpg(self.0, Signal::SIGKILL);
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        self.kill();
    }
}
