//! The broker's copies of a command's sockets.
//!
//! To connect a socket for a process, the broker has to have it too. Containers forbid taking a descriptor from another
//! process, so the broker makes every socket itself, and gives the process a copy. Its own copy would keep the socket
//! open after the process has closed it, and so is dropped as early as can be.

use std::{
    collections::{HashMap, HashSet},
    fs, io,
    os::unix::fs::{FileTypeExt as _, MetadataExt as _},
    sync::{Arc, Mutex},
};

use nix::{errno::Errno, libc, sys::stat::fstat, unistd::Pid};
use socket2::{Domain, Socket};

use super::call::Call;
use crate::runner::{lock, process_tree};

/// By inode.
#[derive(Default)]
pub struct Sockets(Mutex<HashMap<u64, Arc<Socket>>>);

impl Sockets {
    /// Carries out a call of `socket`, and answers it unless that fails.
    pub fn create(&self, call: &Call) -> io::Result<()> {
        let (domain, type_and_flags, protocol) = (call.int(0), call.int(1), call.int(2));
        let kind = type_and_flags & !(libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK);
        match (domain, kind, protocol) {
            (libc::AF_UNIX | libc::AF_NETLINK, ..)
            | (libc::AF_INET | libc::AF_INET6, libc::SOCK_STREAM, 0 | libc::IPPROTO_TCP)
            | (libc::AF_INET | libc::AF_INET6, libc::SOCK_DGRAM, _) => {}
            // Such as SCTP and Multipath TCP, which can add addresses to a connection later.
            (libc::AF_INET | libc::AF_INET6, ..) => return Err(Errno::EPROTONOSUPPORT.into()),
            _ => return Err(Errno::EAFNOSUPPORT.into()),
        }
        let socket = Socket::new(domain.into(), type_and_flags.into(), Some(protocol.into()))?;
        let inode = fstat(&socket)?.st_ino;
        call.answer_with_file(&socket, type_and_flags & libc::SOCK_CLOEXEC)?;
        lock(&self.0).insert(inode, Arc::new(socket));
        Ok(())
    }

    /// The socket that the call's first argument names. None if the broker has no copy, and cannot get one.
    pub fn of(&self, call: &Call) -> io::Result<Option<Arc<Socket>>> {
        let inode = inode_of(call)?;
        let own = lock(&self.0).get(&inode).cloned();
        Ok(own.or_else(|| Some(Arc::new(call.copy_descriptor(call.int(0)).ok()?.into()))))
    }

    /// Drops the copy of the socket that the call's first argument names.
    pub fn release(&self, call: &Call) {
        if let Ok(inode) = inode_of(call) {
            lock(&self.0).remove(&inode);
        }
    }

    pub fn count(&self) -> usize {
        lock(&self.0).len()
    }

    /// Drops the copies of the sockets that all processes have closed.
    pub fn release_closed(&self) {
        let mut unseen: HashSet<u64> = lock(&self.0).keys().copied().collect();
        // One look can miss a socket that is just moving to another descriptor or another process.
        for _ in 0..2 {
            if unseen.is_empty() {
                return;
            }
            for process in process_tree::families([Pid::this()]).skip(1) {
                let Some((thread, _)) = process.living_thread() else { continue };
                let files = process_tree::open_files(thread).filter_map(|link| fs::metadata(link).ok());
                for socket in files.filter(|file| file.file_type().is_socket()) {
                    unseen.remove(&socket.ino());
                }
            }
        }
        lock(&self.0).retain(|inode, _| !unseen.contains(inode));
    }
}

pub fn is_internet(socket: &Socket) -> io::Result<bool> {
    Ok([Domain::IPV4, Domain::IPV6].contains(&socket.domain()?))
}

fn inode_of(call: &Call) -> nix::Result<u64> {
    let file = fs::metadata(call.file()).map_err(|_| Errno::EBADF)?;
    if file.file_type().is_socket() { Ok(file.ino()) } else { Err(Errno::ENOTSOCK) }
}
