//! Confines the commands of runs. Each one starts under a supervisor, a small process of Terrace's own that
//!
//! - gives up all capabilities, and has Landlock keep the command to the files that it is granted;
//! - makes the command's connections for it, as far as the network rules allow;
//! - adopts the processes that detach, so that all can be counted and ended.
//!
//! None of that needs a privilege, a namespace or a control group.

mod grants;
#[cfg(target_os = "linux")]
mod linux;
mod order;
mod processes;
#[cfg(not(target_os = "linux"))]
mod unconfined;

use std::{
    fs::File,
    io,
    path::{Path, PathBuf},
    sync::LazyLock,
};

use anyhow::bail;

#[cfg(target_os = "linux")]
use self::linux as kernel;
#[cfg(not(target_os = "linux"))]
use self::unconfined as kernel;
pub use self::{
    grants::{Access, Grant},
    kernel::supervise,
    order::SUPERVISE,
};
use self::{
    grants::{Files, Tcp},
    order::Order,
};
pub(super) use self::{
    kernel::confine_thread,
    order::Launch,
    processes::{Processes, Started},
};
use super::{namespace::Mount, network};

/// Whether this machine lets a supervisor filter system calls, or why not.
static FILTER: LazyLock<Result<(), String>> = LazyLock::new(|| kernel::try_filter(processes::OWN_PROGRAM.as_ref()));

/// `TERRACE_SANDBOX`
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Mode {
    #[default]
    On,
    /// Runs can reach every file of the server's user
    Off,
}

/// Fails, with the way out, if this machine cannot confine runs as it is asked to.
pub fn require(mode: Mode, has_network_rules: bool) -> anyhow::Result<()> {
    match (mode, kernel::try_landlock().and_then(|()| FILTER.clone()), &*FILTER) {
        (Mode::On, Err(obstacle), _) => bail!(
            "This machine cannot confine runs: {obstacle}. Use Linux 6.12 or later. Or set TERRACE_SANDBOX=off, which \
             lets code under review read every file that this user can, Terrace's keys included."
        ),
        (Mode::Off, _, Err(obstacle)) if has_network_rules => bail!(
            "TERRACE_CONFIG has `network` rules, which this machine cannot enforce: {obstacle}. Remove them, or use \
             Linux 6.12 or later."
        ),
        _ => Ok(()),
    }
}

/// What runs can still do on a machine that passed [`require`], with the fix. None if they are fully confined.
pub fn shortfall(mode: Mode) -> Option<&'static str> {
    match (mode, &*FILTER) {
        (Mode::On, _) => kernel::shortfall(),
        (Mode::Off, Ok(())) => Some(
            "TERRACE_SANDBOX is off, so code under review can read every file that this user can, and can get around \
             the network rules and the plans' limits. Unset it on Linux 6.12 or later.",
        ),
        (Mode::Off, Err(_)) => Some(
            "TERRACE_SANDBOX is off, so code under review can read every file that this user can, and can reach a \
             cloud's metadata service. Unset it on Linux 6.12 or later.",
        ),
    }
}

/// Whether the program `terrace` could confine runs on this machine. The demo asks, so that it runs anywhere.
pub fn is_possible(terrace: &Path) -> bool {
    kernel::try_landlock().is_ok() && kernel::try_filter(terrace).is_ok()
}

/// What all runs may reach.
#[derive(Clone)]
pub(super) struct Sandbox {
    /// None if the sandbox is off.
    files: Option<Files>,
}

/// What differs from one command to the next.
pub(super) struct Confined<'a> {
    pub launch: Launch,
    pub mount: Option<Mount>,
    pub grants: Vec<Grant>,
    pub network: &'a network::Rules,
    /// Standard output and error.
    pub outputs: [File; 2],
}

impl Sandbox {
    pub fn new(mode: Mode, extra: impl IntoIterator<Item = Grant>, hidden: &[PathBuf]) -> Self {
        kernel::shield_this_process();
        Self { files: (mode == Mode::On).then(|| Files::new(extra, hidden)) }
    }

    /// The same sandbox without TCP connections, for tools that have no switch to keep them from downloading.
    pub fn offline(&self) -> Self {
        let mut offline = self.clone();
        offline.files.iter_mut().for_each(|files| files.tcp = Tcp::Closed);
        offline
    }

    /// Whether a run can connect only to the Unix sockets in folders that it may write to.
    pub fn confines_sockets(&self) -> bool {
        self.files.is_some() && kernel::confines_sockets()
    }

    pub async fn start(&self, processes: &Processes, command: Confined<'_>) -> io::Result<Started> {
        let Confined { launch, mount, grants, network, outputs } = command;
        // Only with the sandbox off do plans go without their default rule.
        let needs_filter =
            network.restricts_hosts() || (network.closes_metadata && (self.files.is_some() || FILTER.is_ok()));
        if !cfg!(target_os = "linux") && !needs_filter {
            return processes.start_unconfined(&launch, outputs);
        }
        let mut files = self.files.clone();
        if let Some(files) = &mut files {
            files.own = grants;
        }
        let network = needs_filter.then(|| network.clone());
        processes.start_supervised(&Order { launch, mount, files, network, kind: processes.kind() }, outputs).await
    }
}
