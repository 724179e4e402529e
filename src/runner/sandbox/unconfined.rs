//! Stands in for `linux/` on other systems, where nothing confines runs and a worker needs `TERRACE_SANDBOX=off`.

use std::{io, path::Path, process::ExitCode};

const ONLY_LINUX: &str = "only Linux can confine runs";

pub fn try_landlock() -> Result<(), String> {
    Err(ONLY_LINUX.into())
}

pub fn try_filter(_: &Path) -> Result<(), String> {
    Err(ONLY_LINUX.into())
}

pub fn shortfall() -> Option<&'static str> {
    None
}

pub fn confines_sockets() -> bool {
    false
}

pub fn shield_this_process() {}

pub fn supervise() -> ExitCode {
    ExitCode::FAILURE
}

pub fn confine_thread(_: &Path) -> io::Result<()> {
    Ok(())
}
