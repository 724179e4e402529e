//! The system calls that no library wraps safely. All of the supervisor's `unsafe` is here.

use std::{
    io, mem,
    os::{
        fd::{AsRawFd as _, BorrowedFd, FromRawFd as _, OwnedFd, RawFd},
        unix::process::CommandExt as _,
    },
    process::Command,
};

use nix::{errno::Errno, libc, sys::signal::SigSet, unistd::Pid};
use socket2::{SockAddr, SockAddrStorage};

/// With no new privileges allowed, not even root gets them back by starting a program.
pub fn drop_capabilities() -> nix::Result<()> {
    const VERSION_3: u32 = 0x2008_0522;
    let this_thread = [VERSION_3, 0];
    let none = [0u32; 6];
    // SAFETY: `capset` reads a header of two words and, in version 3, two sets of three words.
    Errno::result(unsafe { libc::syscall(libc::SYS_capset, this_thread.as_ptr(), none.as_ptr()) }).map(drop)
}

/// Binds the calling thread, and all that it starts from now on, to a Landlock ruleset.
pub fn restrict_self(ruleset: &OwnedFd) -> nix::Result<()> {
    // SAFETY: the call takes no pointer.
    Errno::result(unsafe { libc::syscall(libc::SYS_landlock_restrict_self, ruleset.as_raw_fd(), 0) }).map(drop)
}

/// Makes the command start with no signal blocked, and bound to `ruleset`.
pub fn restrict_before_start(command: &mut Command, ruleset: Option<OwnedFd>) {
    let restrict = move || {
        SigSet::empty().thread_set_mask()?;
        Ok(ruleset.iter().try_for_each(restrict_self)?)
    };
    // SAFETY: between fork and exec, the closure makes only system calls, and allocates nothing.
    unsafe { command.pre_exec(restrict) };
}

/// Waits for any child, and gives its id and its raw status. `nix` loses both if a real-time signal ended the child.
pub fn wait_for_any_child() -> nix::Result<(Pid, i32)> {
    let mut status = 0;
    // SAFETY: the call writes one integer to `status`.
    let child = Errno::result(unsafe { libc::waitpid(-1, &mut status, libc::__WALL) })?;
    Ok((Pid::from_raw(child), status))
}

/// Puts the calling thread, and all that it starts from now on, under a seccomp filter. Gives the listener at which
/// their calls wait.
pub fn install_filter(program: &[libc::sock_filter], flags: libc::c_ulong) -> nix::Result<OwnedFd> {
    let len = program.len().try_into().map_err(|_| Errno::E2BIG)?;
    let program = libc::sock_fprog { len, filter: program.as_ptr().cast_mut() };
    let flags = flags | libc::SECCOMP_FILTER_FLAG_NEW_LISTENER;
    // SAFETY: the kernel only reads the `len` instructions, and with this flag returns a new descriptor.
    unsafe { adopt(libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &program)) }
}

pub fn receive_call(listener: &OwnedFd) -> nix::Result<libc::seccomp_notif> {
    // SAFETY: the structure holds only integers, and is the one that this request fills in.
    unsafe {
        let mut call: libc::seccomp_notif = mem::zeroed();
        Errno::result(libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_RECV, &mut call)).map(|_| call)
    }
}

/// Fails if the call no longer waits, in which case its thread's id may belong to another by now.
pub fn confirm_call(listener: &OwnedFd, id: u64) -> nix::Result<()> {
    // SAFETY: this request reads one `u64`.
    Errno::result(unsafe { libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_ID_VALID, &id) }).map(drop)
}

pub fn answer_call(listener: &OwnedFd, answer: &libc::seccomp_notif_resp) -> nix::Result<()> {
    // SAFETY: this request reads the structure that it is given.
    Errno::result(unsafe { libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, answer) }).map(drop)
}

/// Gives the caller a copy of `file`, and makes the new descriptor the result of its call.
pub fn answer_with_file(listener: &OwnedFd, id: u64, file: BorrowedFd<'_>, open_flags: i32) -> nix::Result<()> {
    let answer = libc::seccomp_notif_addfd {
        id,
        flags: libc::SECCOMP_ADDFD_FLAG_SEND as u32,
        srcfd: file.as_raw_fd().cast_unsigned(),
        newfd: 0,
        newfd_flags: open_flags.cast_unsigned(),
    };
    // SAFETY: this request reads the structure that it is given.
    Errno::result(unsafe { libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_ADDFD, &answer) }).map(drop)
}

/// A copy of another process's descriptor. Containers' default seccomp profiles forbid this.
pub fn copy_descriptor(process: Pid, descriptor: RawFd) -> nix::Result<OwnedFd> {
    // SAFETY: neither call takes a pointer, and each returns a new descriptor.
    unsafe {
        let process = adopt(libc::syscall(libc::SYS_pidfd_open, process.as_raw(), 0))?;
        adopt(libc::syscall(libc::SYS_pidfd_getfd, process.as_raw_fd(), descriptor, 0))
    }
}

/// The address that these bytes are to the kernel.
pub fn socket_address(bytes: &[u8]) -> io::Result<SockAddr> {
    let mut storage = SockAddrStorage::zeroed();
    // SAFETY: the storage is plain bytes, all of them initialised, and the length is checked to lie within it.
    unsafe {
        let room = storage.view_as::<[u8; size_of::<libc::sockaddr_storage>()]>();
        room.get_mut(..bytes.len()).ok_or(Errno::EINVAL)?.copy_from_slice(bytes);
        Ok(SockAddr::new(storage, bytes.len() as libc::socklen_t))
    }
}

/// # Safety
///
/// `result` has to come from a call that returns a new descriptor, or -1.
unsafe fn adopt(result: libc::c_long) -> nix::Result<OwnedFd> {
    // SAFETY: nothing else owns a new descriptor.
    Errno::result(result).map(|descriptor| unsafe { OwnedFd::from_raw_fd(descriptor as RawFd) })
}
