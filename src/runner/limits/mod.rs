//! Stops a plan that takes more memory, processes or disk than it may, so that it fails alone. Control groups are not
//! to be had in a container, so this measures what the plan uses while it runs.

mod folder;
mod processes;

use std::{
    path::Path,
    pin::Pin,
    sync::{
        LazyLock,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use bytesize::{ByteSize, GIB};
use tokio::{task::spawn_blocking, time::sleep};

use super::{Error, Runner, Workspace, machine};
use crate::run::Cause;

/// A small layer's plan is over by then, and so costs next to nothing.
const FIRST_LOOK: Duration = Duration::from_millis(250);
const SHORTEST_PAUSE: Duration = Duration::from_millis(100);
/// The pause after a look is this many times as long as the look, which keeps the cost for a large plan low.
const PAUSE_PER_LOOK: u32 = 20;
const LONGEST_PAUSE_FOR_PROCESSES: Duration = Duration::from_millis(300);
const LONGEST_PAUSE_FOR_DISK: Duration = Duration::from_secs(1);

/// A plan with the AWS provider takes about a third of this in memory, and half on disk if it installs its own copy.
const LARGE_PLAN: u64 = 2 * GIB;
/// A volume's free space often belongs to a whole node, of which a pod may use far less.
const MOST_DISK_BY_DEFAULT: u64 = 16 * GIB;
const MOST_PROCESSES_BY_DEFAULT: u64 = 4096;

/// What is None is chosen to fit the machine. Sizes are in bytes.
#[derive(Clone, Copy, Default)]
pub struct Settings {
    pub memory: Option<u64>,
    pub processes: Option<u64>,
    pub disk: Option<u64>,
}

#[derive(Clone, Copy)]
struct Limits {
    memory: u64,
    processes: u64,
    disk: u64,
}

#[derive(Clone, Copy)]
enum Resource {
    Memory,
    Processes,
    Disk,
}

impl Runner {
    /// Awaits `plan`, which runs code under review in `workspace`, unless that goes past a limit first. Any other
    /// failure of the plan names what the network rules refused. The plan is boxed since it is too large to move about
    /// on the stack.
    pub(super) async fn within_limits<T>(
        &self,
        workspace: &Workspace,
        plan: Pin<Box<impl Future<Output = Result<T, Error>>>>,
    ) -> Result<T, Error> {
        let Some(settings) = self.limits else { return plan.await };
        let limits = Limits::new(settings, workspace.root());
        workspace.processes.mark_as_plan(limits.disk);
        let watch = Watch { workspace, limits, deleted_bytes: AtomicU64::new(0) };
        let ended = tokio::select! {
            result = plan => Ok(result),
            exceeded = keep_looking(LONGEST_PAUSE_FOR_PROCESSES, || watch.look_at_processes()) => Err(exceeded),
            exceeded = keep_looking(LONGEST_PAUSE_FOR_DISK, || watch.look_at_disk(watch.deleted_bytes.load(Relaxed))) => Err(exceeded),
        };
        let exceeded = match ended {
            Err(exceeded) => exceeded,
            Ok(Err(Error::Stopped)) => return Err(Error::Stopped),
            // Whether a plan that leaves too much behind fails must not depend on how quick it was.
            Ok(result) => match watch.look_at_disk(0).await {
                Some(exceeded) => exceeded,
                None => return result.map_err(|error| workspace.refusals.explain_error(error)),
            },
        };
        workspace.end_processes().await;
        Err(limits.failure(exceeded))
    }
}

impl Limits {
    fn new(settings: Settings, folder: &Path) -> Self {
        static MEMORY: LazyLock<u64> = LazyLock::new(|| machine::total_memory().map_or(u64::MAX, share_of));
        static PROCESSES: LazyLock<u64> = LazyLock::new(|| machine::most_processes().unwrap_or(u64::MAX) / 2);
        let disk = || machine::free_disk(folder).map_or(u64::MAX, share_of).min(MOST_DISK_BY_DEFAULT);
        Self {
            memory: settings.memory.unwrap_or_else(|| *MEMORY),
            processes: settings.processes.unwrap_or_else(|| MOST_PROCESSES_BY_DEFAULT.min(*PROCESSES)),
            disk: settings.disk.unwrap_or_else(disk),
        }
    }

    fn failure(self, exceeded: Resource) -> Error {
        let (cause, excess, setting) = match exceeded {
            Resource::Memory => (
                Cause::MemoryLimit,
                format!("took more than {} of memory", size(self.memory)),
                "TERRACE_PLAN_MAX_MEMORY",
            ),
            Resource::Processes => (
                Cause::ProcessLimit,
                format!("had more than {} processes and threads at once", self.processes),
                "TERRACE_PLAN_MAX_PROCESSES",
            ),
            Resource::Disk => {
                (Cause::DiskLimit, format!("took more than {} of disk space", size(self.disk)), "TERRACE_PLAN_MAX_DISK")
            }
        };
        let advice = format!("If the layer needs that much, raise {setting} on the server.");
        Error::failed(cause, format!("The plan was stopped because it {excess}. {advice}"))
    }
}

/// As people write it in the setting, such as `384MiB`.
fn size(bytes: u64) -> String {
    ByteSize(bytes).to_string().replace(".0 ", " ").replace(' ', "")
}

/// What one plan may take of the bytes that there are: half, or up to three quarters where a large plan needs that.
fn share_of(bytes: u64) -> u64 {
    LARGE_PLAN.clamp(bytes / 2, bytes - bytes / 4)
}

async fn keep_looking<Look: Future<Output = Option<Resource>>>(
    longest_pause: Duration,
    look: impl Fn() -> Look,
) -> Resource {
    sleep(FIRST_LOOK).await;
    loop {
        let began = Instant::now();
        if let Some(exceeded) = look().await {
            return exceeded;
        }
        sleep((began.elapsed() * PAUSE_PER_LOOK).clamp(SHORTEST_PAUSE, longest_pause)).await;
    }
}

/// Has two looks, so that a folder with many files does not delay the one at memory. Each gives what is exceeded.
struct Watch<'a> {
    workspace: &'a Workspace,
    limits: Limits,
    /// The size of the deleted files that the processes held at the last look.
    deleted_bytes: AtomicU64,
}

impl Watch<'_> {
    async fn look_at_processes(&self) -> Option<Resource> {
        let (supervisors, limits) = (self.workspace.processes.supervisors(), self.limits);
        let usage = spawn_blocking(move || processes::measure(&supervisors, limits)).await.ok()?;
        self.deleted_bytes.store(usage.deleted_bytes, Relaxed);
        if usage.threads > limits.processes {
            Some(Resource::Processes)
        } else {
            (usage.memory > limits.memory).then_some(Resource::Memory)
        }
    }

    async fn look_at_disk(&self, deleted_bytes: u64) -> Option<Resource> {
        let room = self.limits.disk.saturating_sub(deleted_bytes);
        let root = self.workspace.root().to_owned();
        let is_exceeded = self.workspace.processes.asked_too_much_disk()
            || spawn_blocking(move || folder::takes_more_than(room, &root)).await.ok()?;
        is_exceeded.then_some(Resource::Disk)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_plan_gets_half_of_a_large_machine_and_most_of_a_small_one() {
        let shares = [1, 3, 4, 64].map(|gibibytes| size(share_of(gibibytes * GIB)));

        assert_eq!(shares, ["768MiB", "2GiB", "2GiB", "32GiB"]);
    }
}
