//! The real `terrace serve` or `terrace runner`, as a child process.

use std::{
    collections::BTreeMap,
    fs,
    net::{TcpStream, UdpSocket},
    path::PathBuf,
    process::{Child, Command, ExitStatus, Stdio},
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering},
    },
};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use tempfile::TempDir;

use super::{
    Output, World,
    http::{self, CLIENT, Reply},
    lock,
    machine::Machine,
    tools, wait_for, wait_until,
};

/// Stands for `terrace runner` where a role is given. A runner is `spawn`ed, since it answers no request.
pub const RUNNER: &str = "runner";

/// A server that is about to start. Its settings point at the world's GitHub and database.
pub struct Launch<'a> {
    world: &'a World,
    role: &'static str,
    machine: Machine,
    env: BTreeMap<String, String>,
    home: TempDir,
    port: UdpSocket,
}

/// A port below those that the system hands out. While the UDP socket is held, no other test takes the same number.
pub fn reserve_port() -> UdpSocket {
    wait_for("a free port", || {
        let address = ("127.0.0.1", fastrand::u16(10_000..30_000));
        let reservation = UdpSocket::bind(address).ok()?;
        TcpStream::connect(address).is_err().then_some(reservation)
    })
}

impl<'a> Launch<'a> {
    pub(super) fn new(world: &'a World, mut env: BTreeMap<String, String>) -> Self {
        let (home, port) = (tools::scratch(), reserve_port());
        env.insert("HOME".to_owned(), home.path().display().to_string());
        env.insert("TERRACE_DATA_DIR".to_owned(), home.path().join("data").display().to_string());
        env.insert("TERRACE_LISTEN".to_owned(), port.local_addr().unwrap().to_string());
        Self { world, role: "all", machine: Machine::Ordinary, env, home, port }
    }

    pub fn role(self, role: &'static str) -> Self {
        Self { role, ..self }
    }

    pub fn on(self, machine: Machine) -> Self {
        Self { machine, ..self }
    }

    pub fn env(mut self, name: &str, value: impl ToString) -> Self {
        self.env.insert(name.to_owned(), value.to_string());
        self
    }

    pub fn without(mut self, names: &[&str]) -> Self {
        self.env.retain(|name, _| !names.contains(&name.as_str()));
        self
    }

    /// The platform team's file.
    pub fn config(self, yaml: &str) -> Self {
        let path = self.home.path().join("platform.yml");
        fs::write(&path, yaml.replace(super::hcl::BACKEND, self.world.backend.url())).unwrap();
        self.env("TERRACE_CONFIG", path.display())
    }

    /// Runs a command to its end with these settings: `doctor`, `state list`, or a `serve` that must refuse to start.
    pub fn run(self, arguments: &[&str]) -> Output {
        let mut command = terrace(&self.env);
        self.machine.limit(&mut command);
        Output::of(command.args(arguments))
    }

    /// Returns once it is ready. Webhooks go to it from now on, unless it is a worker.
    #[track_caller]
    pub fn start(self) -> Server {
        let (world, role) = (self.world, self.role);
        let server = self.spawn();
        server.wait_ready();
        if role != "worker" {
            world.github.send_webhooks_to(&format!("{}/webhook", server.url()));
        }
        server
    }

    /// Returns at once, for a server that is not going to be ready. It gets no webhooks.
    pub fn spawn(self) -> Server {
        let url = format!("http://{}", self.port.local_addr().unwrap());
        let process = Mutex::new(spawn(self.role, self.machine, &self.env, &self.home));
        let Self { world, role, machine, env, home, port } = self;
        let server =
            Server(Arc::new(Running { url, role, machine, env, home, process, ended: false.into(), _port: port }));
        lock(&world.servers).push(server.clone());
        server
    }
}

fn terrace(env: &BTreeMap<String, String>) -> Command {
    let mut command = tools::command(tools::TERRACE);
    command.envs(env).current_dir(&env["HOME"]).stdin(Stdio::null());
    command
}

fn spawn(role: &str, machine: Machine, env: &BTreeMap<String, String>, home: &TempDir) -> Child {
    let log = fs::File::options().create(true).append(true).open(home.path().join("log")).unwrap();
    let mut command = terrace(env);
    machine.limit(&mut command);
    let arguments: &[&str] = if role == RUNNER { &[RUNNER] } else { &["serve", "--role", role] };
    command.args(arguments).stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap()
}

#[derive(Clone)]
pub struct Server(Arc<Running>);

struct Running {
    url: String,
    role: &'static str,
    machine: Machine,
    env: BTreeMap<String, String>,
    home: TempDir,
    process: Mutex<Child>,
    /// Whether the test has asked for its end.
    ended: AtomicBool,
    _port: UdpSocket,
}

impl Server {
    pub fn url(&self) -> &str {
        &self.0.url
    }

    pub fn data_dir(&self) -> PathBuf {
        self.0.env["TERRACE_DATA_DIR"].clone().into()
    }

    /// Standard output and error, across restarts.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.0.home.path().join("log")).unwrap()).into_owned()
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Reply {
        http::get(&format!("{}{path}", self.url()))
    }

    /// Runs another command with this server's settings.
    pub fn run(&self, arguments: &[&str]) -> Output {
        Output::of(terrace(&self.0.env).args(arguments))
    }

    pub fn pid(&self) -> i32 {
        lock(&self.0.process).id() as i32
    }

    pub fn exit_status(&self) -> Option<ExitStatus> {
        lock(&self.0.process).try_wait().unwrap()
    }

    pub fn died_unasked(&self) -> bool {
        self.exit_status().is_some() && !self.0.ended.load(Ordering::Relaxed)
    }

    #[track_caller]
    pub fn wait_ready(&self) {
        self.wait_ok("/readyz");
    }

    #[track_caller]
    pub fn wait_ok(&self, path: &str) {
        wait_until(&format!("{path} to answer 200"), || {
            assert!(self.exit_status().is_none(), "the server did not start:\n{}", self.log());
            http::attempt(CLIENT.get(format!("{}{path}", self.url()))).is_ok_and(|reply| reply.status == 200)
        });
    }

    fn signal(&self, signal: Signal) {
        if self.exit_status().is_none() {
            kill(Pid::from_raw(self.pid()), signal).unwrap();
        }
    }

    /// Sends SIGTERM and returns at once.
    pub fn terminate(&self) {
        self.0.ended.store(true, Ordering::Relaxed);
        self.signal(Signal::SIGTERM);
    }

    #[track_caller]
    pub fn wait_exit(&self) -> ExitStatus {
        wait_for("the server to exit", || self.exit_status())
    }

    /// Sends SIGTERM, and expects it to exit with 0.
    #[track_caller]
    pub fn stop(&self) {
        self.terminate();
        assert!(self.wait_exit().success(), "the server did not exit with 0");
    }

    /// As if its machine lost power: its engines die with it.
    pub fn kill(&self) {
        self.freeze();
        for child in self.descendants() {
            // It may have ended by itself since it was listed.
            kill(Pid::from_raw(child.pid), Signal::SIGKILL).ok();
        }
        self.crash();
    }

    /// It dies, and leaves its engines behind.
    pub fn crash(&self) {
        self.0.ended.store(true, Ordering::Relaxed);
        self.signal(Signal::SIGKILL);
        lock(&self.0.process).wait().unwrap();
    }

    /// It falls silent, while its engines go on.
    pub fn freeze(&self) {
        self.signal(Signal::SIGSTOP);
    }

    pub fn thaw(&self) {
        self.signal(Signal::SIGCONT);
    }

    /// Stops it if it is running, and starts it with the same settings, port and data folder.
    #[track_caller]
    pub fn restart(&self) {
        if self.exit_status().is_none() {
            self.stop();
        }
        *lock(&self.0.process) = spawn(self.0.role, self.0.machine, &self.0.env, &self.0.home);
        self.0.ended.store(false, Ordering::Relaxed);
        self.wait_ready();
    }

    /// The living processes that it started, at any depth. Only Linux tells.
    pub fn descendants(&self) -> Vec<Process> {
        let all = fs::read_dir("/proc").into_iter().flatten().flatten();
        let mut others: Vec<_> =
            all.filter_map(|entry| Process::read(entry.file_name().to_str()?.parse().ok()?)).collect();
        let mut found = Vec::new();
        let mut parents = Vec::from_iter(self.exit_status().is_none().then(|| self.pid()));
        while let Some(parent) = parents.pop() {
            for child in others.extract_if(.., |process| process.parent == parent) {
                parents.push(child.pid);
                found.push(child);
            }
        }
        found
    }

    /// A figure of `/proc/<pid>/status` in MB: `VmRSS` is what is resident now, and `VmHWM` its peak.
    pub fn memory(&self, figure: &str) -> Option<f64> {
        Process::read(self.pid())?.memory(figure)
    }
}

#[derive(Clone, Debug)]
pub struct Process {
    pub pid: i32,
    pub name: String,
    parent: i32,
}

impl Process {
    /// None once it has ended.
    pub fn read(pid: i32) -> Option<Self> {
        let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
        let (name, rest) = stat.split_once(" (")?.1.rsplit_once(") ")?;
        let mut fields = rest.split(' ');
        (fields.next()? != "Z").then_some(Self { pid, name: name.to_owned(), parent: fields.next()?.parse().ok()? })
    }

    /// As [`Server::memory`].
    pub fn memory(&self, figure: &str) -> Option<f64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.pid)).ok()?;
        let kilobytes = status.lines().find(|line| line.starts_with(figure))?.split_whitespace().nth(1)?;
        Some(kilobytes.parse::<f64>().ok()? / 1024.0)
    }
}
