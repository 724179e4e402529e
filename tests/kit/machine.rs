//! Machines that allow a server less than this one does.

use std::{io, os::unix::process::CommandExt as _, process::Command};

use nix::{errno::Errno, libc, sys::prctl};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Machine {
    Ordinary,
    /// Like a container with the default seccomp profile, which refuses `unshare`, `pidfd_getfd` and `process_vm_readv`.
    WithoutNamespaces,
    WithoutLandlock,
    WithoutSeccomp,
}

impl Machine {
    pub(super) fn limit(self, command: &mut Command) {
        let refused: &[libc::c_long] = match self {
            Self::Ordinary => return,
            Self::WithoutNamespaces => &[libc::SYS_unshare, libc::SYS_pidfd_getfd, libc::SYS_process_vm_readv],
            Self::WithoutLandlock => &[libc::SYS_landlock_create_ruleset],
            Self::WithoutSeccomp => &[libc::SYS_seccomp],
        };
        // SAFETY: between fork and exec, the closure makes only system calls, and allocates nothing.
        unsafe { command.pre_exec(move || refused.iter().copied().try_for_each(refuse)) };
    }
}

fn refuse(call: libc::c_long) -> io::Result<()> {
    let step = |code: u32, skip_if_false, k| libc::sock_filter { code: code as u16, jt: 0, jf: skip_if_false, k };
    let mut steps = [
        step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0), // The number of the system call.
        step(libc::BPF_JMP | libc::BPF_JEQ, 1, call as u32),
        step(libc::BPF_RET, 0, libc::SECCOMP_RET_ERRNO | libc::EPERM as u32),
        step(libc::BPF_RET, 0, libc::SECCOMP_RET_ALLOW),
    ];
    let filter = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
    prctl::set_no_new_privs()?;
    // SAFETY: the kernel copies the filter during the call.
    Errno::result(unsafe { libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &filter) })?;
    Ok(())
}
