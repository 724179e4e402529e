//! Whether runs are confined, and how much of the machine one plan may take.

use std::num::NonZeroU64;

use bytesize::ByteSize;
use clap::Args;

use crate::runner::{limits, sandbox};

#[derive(Args, Clone, Debug)]
pub struct Containment {
    /// Whether runs are confined. A worker does not start if they should be, and this machine cannot
    #[arg(long, env = "TERRACE_SANDBOX", value_name = "TERRACE_SANDBOX", default_value = "on", ignore_case = true)]
    pub sandbox: sandbox::Mode,

    /// The memory that all processes of one plan may take together, such as 4GiB [default: fits the machine]
    #[arg(long, env = "TERRACE_PLAN_MAX_MEMORY", value_name = "TERRACE_PLAN_MAX_MEMORY", value_parser = size)]
    plan_max_memory: Option<u64>,

    /// How many processes and threads one plan may have at once [default: fits the machine]
    #[arg(long, env = "TERRACE_PLAN_MAX_PROCESSES", value_name = "TERRACE_PLAN_MAX_PROCESSES", value_parser = count)]
    plan_max_processes: Option<u64>,

    /// The disk space that one plan may take, with its HOME and TMPDIR, such as 8GiB [default: fits the machine]
    #[arg(long, env = "TERRACE_PLAN_MAX_DISK", value_name = "TERRACE_PLAN_MAX_DISK", value_parser = size)]
    plan_max_disk: Option<u64>,
}

impl Containment {
    pub fn limits(&self) -> limits::Settings {
        limits::Settings { memory: self.plan_max_memory, processes: self.plan_max_processes, disk: self.plan_max_disk }
    }
}

/// No plan fits into less than a megabyte, so such a size has lost its unit.
fn size(text: &str) -> Result<u64, &'static str> {
    let size = text.trim().parse().ok().filter(|size| *size >= ByteSize::mb(1));
    size.map(|ByteSize(bytes)| bytes).ok_or("expected a size of 1MB or more, such as 384MiB or 4GiB")
}

fn count(text: &str) -> Result<u64, &'static str> {
    text.trim().parse().map(NonZeroU64::get).map_err(|_| "expected a whole number from 1 up, such as 1000")
}
