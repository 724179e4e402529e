//! Has Landlock limit the files that a process can reach.

use std::{
    io,
    os::fd::{AsFd as _, OwnedFd},
    path::Path,
    sync::LazyLock,
};

use landlock::{
    ABI, Access as _, AccessFs, AccessNet, CompatLevel, Compatible as _, PathBeneath, PathFd, Ruleset,
    RulesetAttr as _, RulesetCreated, RulesetCreatedAttr as _, RulesetError, Scope,
};

use crate::runner::sandbox::{Access, Files, Grant, Tcp};

/// The Landlock version that the rules are written for. An older kernel enforces as much of them as it knows.
const NEWEST: ABI = ABI::V9;

fn strict() -> Ruleset {
    Ruleset::default().set_compatibility(CompatLevel::HardRequirement)
}

/// Whether this kernel's Landlock can restrict that kind of access.
fn guards(access: AccessFs) -> bool {
    strict().handle_access(access).and_then(Ruleset::create).is_ok()
}

pub fn try_landlock() -> Result<(), String> {
    let missing = "the kernel has no Landlock, or a container forbids its system calls";
    if guards(AccessFs::ReadFile) { Ok(()) } else { Err(missing.into()) }
}

/// What this kernel's Landlock cannot keep runs from doing, with the fix. None if it confines them.
pub fn shortfall() -> Option<&'static str> {
    if strict().scope(Scope::Signal).is_err() {
        Some(
            "This kernel's Landlock confines the files that runs open, but lets them send signals to this user's other \
             processes. Use Linux 6.12 or later.",
        )
    } else {
        None
    }
}

pub fn guards_truncation() -> bool {
    guards(AccessFs::Truncate)
}

/// Whether a run can connect only to the Unix sockets in folders that it may write to.
pub fn confines_sockets() -> bool {
    static CONFINES: LazyLock<bool> = LazyLock::new(|| guards(AccessFs::ResolveUnix));
    *CONFINES
}

/// The ruleset for a command that has this process's standard output and error.
pub fn ruleset_for_command(files: &Files) -> io::Result<OwnedFd> {
    let build = || -> Result<Option<OwnedFd>, RulesetError> {
        let mut rules = ruleset(files.resolve().iter(), files.tcp)?;
        for output in [io::stdout().as_fd(), io::stderr().as_fd()] {
            // Scripts open these files again as /dev/stdout and /dev/stderr.
            rules = rules.add_rule(PathBeneath::new(output, AccessFs::WriteFile | AccessFs::Truncate))?;
        }
        Ok(rules.into())
    };
    build().map_err(io::Error::other)?.ok_or_else(|| io::Error::other("Landlock is not available"))
}

/// Confines the calling thread alone, for good.
pub fn confine_thread(folder: &Path) -> io::Result<()> {
    ruleset([Grant::write(folder)].iter(), Tcp::Open)
        .and_then(RulesetCreated::restrict_self)
        .map(drop)
        .map_err(io::Error::other)
}

fn ruleset<'a>(grants: impl Iterator<Item = &'a Grant>, tcp: Tcp) -> Result<RulesetCreated, RulesetError> {
    let mut handled = Ruleset::default().handle_access(AccessFs::from_all(NEWEST))?.scope(Scope::from_all(NEWEST))?;
    if tcp == Tcp::Closed {
        handled = handled.handle_access(AccessNet::ConnectTcp)?;
    }
    let mut rules = handled.create()?;
    for grant in grants {
        let access = match grant.access {
            Access::List => AccessFs::ReadDir.into(),
            Access::Read => AccessFs::from_read(NEWEST),
            Access::Write => AccessFs::from_all(NEWEST),
        };
        // What does not exist needs no rule.
        if let Ok(path) = PathFd::new(&grant.path) {
            rules = rules.add_rule(PathBeneath::new(path, access))?;
        }
    }
    Ok(rules)
}
