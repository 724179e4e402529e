//! Holds back new runs while memory or disk is short.

use std::{
    path::Path,
    sync::{Arc, Mutex, OnceLock, Weak},
    time::{Duration, Instant},
};

use super::{lock, machine};

/// The free bytes that a worker needs. One with less would fail every run at once, and so empty the queue ahead of the
/// healthy ones.
const LEAST_DISK: u64 = 256 << 20;
/// The memory that is set aside for a run, which is about what a plan with the AWS provider takes.
const PER_RUN: u64 = 768 << 20;
/// Until its engine has been at work for this long, a run has yet to take its share.
const GROWN: Duration = Duration::from_secs(20);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shortage {
    Memory,
    Disk,
}

/// One run, which counts against the free memory for as long as this is held. Has the time at which its engine began.
#[derive(Default)]
pub struct Running(OnceLock<Instant>);

impl Running {
    /// The run's `plan` or `apply` starts. Before that the run may wait long for downloads, with next to no memory.
    pub fn begins_to_grow(&self) {
        self.0.get_or_init(Instant::now);
    }

    fn is_grown(&self) -> bool {
        self.0.get().is_some_and(|since| since.elapsed() >= GROWN)
    }
}

/// The runs of this process.
#[derive(Default)]
pub struct Load(Mutex<Vec<Weak<Running>>>);

impl Load {
    pub fn start(&self) -> Arc<Running> {
        let running = Arc::new(Running::default());
        let mut runs = lock(&self.0);
        runs.retain(|run| run.strong_count() > 0);
        runs.push(Arc::downgrade(&running));
        running
    }

    /// Whether the `available` bytes cover a new run and the runs that have yet to take their memory. A first run is
    /// always allowed.
    pub fn has_memory_for_another(&self, available: Option<u64>) -> bool {
        let runs: Vec<_> = lock(&self.0).iter().filter_map(Weak::upgrade).collect();
        let growing = runs.iter().filter(|run| !run.is_grown()).count() as u64;
        runs.is_empty() || available.is_none_or(|available| available >= (growing + 1) * PER_RUN)
    }
}

pub fn has_disk(folder: &Path) -> bool {
    machine::free_disk(folder).is_none_or(|free| free >= LEAST_DISK)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn runs_that_have_just_started_count_in_full() {
        let load = Load::default();
        assert!(load.has_memory_for_another(Some(0)));

        let first = load.start();
        assert!(load.has_memory_for_another(Some(2 * PER_RUN)));
        let _second = load.start();
        assert!(!load.has_memory_for_another(Some(2 * PER_RUN)));

        first.0.set(Instant::now() - GROWN).unwrap();
        assert!(
            load.has_memory_for_another(Some(2 * PER_RUN)),
            "what the first has taken is no longer free in any case"
        );
        drop(first);
        assert!(load.has_memory_for_another(Some(2 * PER_RUN)));
    }

    #[test]
    fn a_file_system_with_no_free_block_has_no_room_for_runs() {
        assert!(has_disk(&std::env::temp_dir()) && !has_disk(Path::new("/proc")));
    }
}
