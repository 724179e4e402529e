//! One system call that the filter holds for the broker, and the ways to look into the process that made it.

use std::{
    fs::File,
    io::{self, IoSlice},
    os::{
        fd::{AsFd, OwnedFd, RawFd},
        unix::fs::FileExt as _,
    },
    path::PathBuf,
    sync::Arc,
};

use nix::{
    errno::Errno,
    libc,
    sys::uio::{RemoteIoVec, process_vm_writev},
    unistd::Pid,
};
use socket2::SockAddr;

use super::sys;
use crate::runner::process_tree::{field, read_text};

#[derive(Clone)]
pub struct Call {
    listener: Arc<OwnedFd>,
    id: u64,
    thread: Pid,
    pub number: libc::c_long,
    pub args: [u64; 6],
}

pub enum Answer {
    /// The broker has carried the call out, with this result.
    Done(usize),
    /// The kernel carries the call out. It reads the caller's memory and descriptors anew, so this is only for calls
    /// that are harmless whatever another thread has put there by then.
    Proceed,
}

impl Call {
    pub fn receive(listener: &Arc<OwnedFd>) -> nix::Result<Self> {
        let libc::seccomp_notif { id, pid, data, .. } = sys::receive_call(listener)?;
        let thread = Pid::from_raw(pid.cast_signed());
        Ok(Self { listener: listener.clone(), id, thread, number: data.nr.into(), args: data.args })
    }

    /// An argument of the type `int`, of which the kernel ignores the upper bits.
    pub fn int(&self, position: usize) -> i32 {
        self.args[position] as i32
    }

    /// The caller may have been killed meanwhile, which is no error.
    pub fn answer(&self, answer: io::Result<Answer>) {
        let (val, error, flags) = match answer {
            Ok(Answer::Done(result)) => (result as i64, 0, 0),
            Ok(Answer::Proceed) => (0, 0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32),
            Err(error) => (0, -error.raw_os_error().unwrap_or(libc::EINVAL), 0),
        };
        let _ = sys::answer_call(&self.listener, &libc::seccomp_notif_resp { id: self.id, val, error, flags });
    }

    pub fn answer_with_file(&self, file: &impl AsFd, open_flags: i32) -> io::Result<()> {
        Ok(sys::answer_with_file(&self.listener, self.id, file.as_fd(), open_flags)?)
    }

    /// A copy of the caller's memory, which the caller can no longer alter.
    pub fn read(&self, address: u64, len: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; len];
        // The default seccomp profile of containerd 1.6 forbids `process_vm_readv`.
        File::open(self.in_proc("mem"))?.read_exact_at(&mut bytes, address).map_err(|_| Errno::EFAULT)?;
        sys::confirm_call(&self.listener, self.id)?;
        Ok(bytes)
    }

    pub fn read_address(&self, address: u64, len: u64) -> io::Result<SockAddr> {
        let len = len as u32 as usize;
        if len > size_of::<libc::sockaddr_storage>() {
            return Err(Errno::EINVAL.into());
        }
        sys::socket_address(&self.read(address, len)?)
    }

    pub fn write(&self, address: u64, bytes: &[u8]) -> io::Result<()> {
        sys::confirm_call(&self.listener, self.id)?;
        let remote = [RemoteIoVec { base: address as usize, len: bytes.len() }];
        process_vm_writev(self.thread, &[IoSlice::new(bytes)], &remote)?;
        Ok(())
    }

    /// A path in the caller's folder in `/proc`.
    pub fn in_proc(&self, name: &str) -> PathBuf {
        format!("/proc/{}/{name}", self.thread).into()
    }

    /// The link in `/proc` to the file that the call's first argument names.
    pub fn file(&self) -> PathBuf {
        self.in_proc(&format!("fd/{}", self.int(0)))
    }

    /// Whether nothing can change the caller's descriptors while its call waits.
    pub fn is_only_thread(&self) -> bool {
        self.status("Threads:") == Some(1)
    }

    /// Fails in most containers.
    pub fn copy_descriptor(&self, descriptor: RawFd) -> io::Result<OwnedFd> {
        let process = Pid::from_raw(self.status("Tgid:").ok_or(Errno::ESRCH)? as i32);
        let copy = sys::copy_descriptor(process, descriptor)?;
        sys::confirm_call(&self.listener, self.id)?;
        Ok(copy)
    }

    fn status(&self, name: &str) -> Option<u64> {
        field(&read_text(&self.in_proc("status")), name)
    }
}
