//! Answers the system calls that the filter holds.
//!
//! It would not do to look at an address and then let the call proceed: in between, another thread can rewrite the
//! address, or put another socket behind the descriptor. So the broker copies the address, has it judged, and then
//! connects or sends by itself, on the same socket.

use std::{
    ffi::OsStr,
    fs::File,
    io::{self, IoSlice},
    mem::offset_of,
    net::SocketAddr,
    os::{
        fd::{AsFd as _, AsRawFd as _, OwnedFd},
        unix::{ffi::OsStrExt as _, fs::OpenOptionsExt as _},
    },
    sync::{Arc, Mutex},
    thread,
    time::{Duration, Instant},
};

use nix::{
    errno::Errno,
    libc,
    poll::{PollFd, PollFlags, PollTimeout, poll},
};
use socket2::{MsgHdr, SockAddr, Socket, Type};

use super::{
    call::{Answer, Call},
    message::Message,
    sockets::{Sockets, is_internet},
    supervisor::Reporter,
};
use crate::runner::{
    lock,
    network::{Guard, NameService, Protocol, Rules},
    process_tree,
    sandbox::order::{Report, RunKind},
};

/// How long a socket that its process has closed can stay open in the broker.
const RELEASE_MILLISECONDS: u16 = 200;
/// The longest that space which a plan has reserved takes to show in its measured use.
const MEASURED_WITHIN: Duration = Duration::from_secs(1);

pub struct Broker {
    guard: Arc<Guard>,
    sockets: Sockets,
    watches_sends: bool,
    kind: RunKind,
    /// Since when how many bytes of disk were reserved.
    reserved: Mutex<(Instant, u64)>,
    reporter: Reporter,
}

impl Broker {
    pub fn new(rules: Rules, kind: RunKind, reporter: Reporter) -> Arc<Self> {
        let (watches_sends, of_refusals) = (rules.restricts_hosts(), reporter.clone());
        let guard =
            Guard::new(rules, NameService::of_machine(), move |refusal| of_refusals.send(&Report::Refused(refusal)));
        let reserved = Mutex::new((Instant::now(), 0));
        Arc::new(Self { guard, sockets: Sockets::default(), watches_sends, kind, reserved, reporter })
    }

    /// Goes on for as long as the process lives.
    pub fn serve(self: Arc<Self>, listener: OwnedFd) {
        let listener = Arc::new(listener);
        let mut released_at = Instant::now();
        loop {
            let timeout = if self.sockets.count() == 0 { PollTimeout::NONE } else { RELEASE_MILLISECONDS.into() };
            let has_call = poll(&mut [PollFd::new(listener.as_fd(), PollFlags::POLLIN)], timeout) == Ok(1);
            if released_at.elapsed().as_millis() >= RELEASE_MILLISECONDS.into() {
                self.sockets.release_closed();
                released_at = Instant::now();
            }
            if has_call && let Ok(call) = Call::receive(&listener) {
                self.take(&call).unwrap_or_else(|error| call.answer(Err(error)));
            }
        }
    }

    /// Sees to it that the call is answered, or else fails.
    fn take(self: &Arc<Self>, call: &Call) -> io::Result<()> {
        match call.number {
            libc::SYS_socket => return self.create_socket(call),
            libc::SYS_connect => return self.in_background(call, Self::connect),
            libc::SYS_sendto | libc::SYS_sendmsg | libc::SYS_sendmmsg => return self.in_background(call, Self::send),
            libc::SYS_listen => self.sockets.release(call),
            libc::SYS_bind => self.free_port(call),
            libc::SYS_fallocate => self.reserve_disk(call)?,
            _ => return Err(Errno::ENOSYS.into()),
        }
        call.answer(Ok(Answer::Proceed));
        Ok(())
    }

    /// For a call that can block, on its socket or on a lookup.
    fn in_background(self: &Arc<Self>, call: &Call, work: fn(&Self, &Call) -> io::Result<Answer>) -> io::Result<()> {
        let (broker, call) = (self.clone(), call.clone());
        thread::Builder::new().spawn(move || call.answer(work(&broker, &call))).map(drop)
    }

    fn create_socket(&self, call: &Call) -> io::Result<()> {
        match self.sockets.create(call) {
            Err(error) if error.raw_os_error() == Some(libc::EMFILE) => {
                self.sockets.release_closed();
                self.sockets.create(call)
            }
            created => created,
        }
    }

    /// The port that a process asks for may still be held by the broker's copy of a socket that it has closed.
    fn free_port(&self, call: &Call) {
        let address = call.read_address(call.args[1], call.args[2]).ok().and_then(|address| address.as_socket());
        if address.is_some_and(|address| address.port() != 0) {
            self.sockets.release_closed();
        }
    }

    fn reserve_disk(&self, call: &Call) -> nix::Result<()> {
        let RunKind::Plan { most_disk } = self.kind else { return Ok(()) };
        if call.int(1) & libc::FALLOC_FL_PUNCH_HOLE != 0 || process_tree::is_memory_file(&call.file()) {
            return Ok(());
        }
        let (since, bytes) = &mut *lock(&self.reserved);
        if since.elapsed() > MEASURED_WITHIN {
            (*since, *bytes) = (Instant::now(), 0);
        }
        *bytes = bytes.saturating_add(call.args[3]);
        if *bytes > most_disk {
            self.reporter.send(&Report::TooMuchDisk);
            return Err(Errno::EDQUOT);
        }
        Ok(())
    }

    fn connect(&self, call: &Call) -> io::Result<Answer> {
        // The broker has every socket until it is connected or listens.
        let socket = self.sockets.of(call)?.ok_or(Errno::EISCONN)?;
        let (is_internet, is_stream) = (is_internet(&socket)?, socket.r#type()? != Type::DGRAM);
        let address = call.read_address(call.args[1], call.args[2])?;
        // This family takes a socket's address away.
        let target = if i32::from(address.family()) == libc::AF_UNSPEC {
            Target::from(address)
        } else if is_internet {
            let protocol = if is_stream { Protocol::Tcp } else { Protocol::Udp };
            Target::from(self.guard.admit_connection(internet_address(&address)?, protocol)?)
        } else {
            Target::local(call, address)?
        };

        let connected = socket.connect(&target.address);
        let is_under_way = connected.as_ref().err().is_none_or(|error| error.raw_os_error() == Some(libc::EINPROGRESS));
        let is_needed_to_send = || self.watches_sends && is_internet && call.copy_descriptor(call.int(0)).is_err();
        if is_stream && is_under_way && !is_needed_to_send() {
            self.sockets.release(call);
        }
        connected.map(|()| Answer::Done(0))
    }

    fn send(&self, call: &Call) -> io::Result<Answer> {
        let flags = call.int(if call.number == libc::SYS_sendmsg { 2 } else { 3 });
        if flags & libc::MSG_FASTOPEN == 0 && call.is_only_thread() && cannot_address_hosts(call) {
            return Ok(Answer::Proceed);
        }
        let socket = self.sockets.of(call)?.ok_or(Errno::EPERM)?;
        let send = |message: &Message| self.send_one(call, &socket, message, flags);
        let sent = match call.number {
            libc::SYS_sendto => send(&Message::of_sendto(call)?),
            libc::SYS_sendmsg => send(&Message::of_header(call, call.args[1])?),
            _ => send_several(call, send),
        };
        sent.map(Answer::Done)
    }

    fn send_one(&self, call: &Call, socket: &Socket, message: &Message, flags: i32) -> io::Result<usize> {
        let target = match &message.to {
            None => None,
            Some(address) if !is_internet(socket)? => Some(Target::local(call, address.clone())?),
            Some(address) if socket.r#type()? == Type::DGRAM => {
                Some(self.guard.admit_datagram(internet_address(address)?, &message.data)?.into())
            }
            Some(address) if flags & libc::MSG_FASTOPEN != 0 => {
                Some(self.guard.admit_connection(internet_address(address)?, Protocol::Tcp)?.into())
            }
            // TCP ignores the address.
            Some(_) => None,
        };
        let (data, control) = ([IoSlice::new(&message.data)], message.control());
        let mut header = MsgHdr::new().with_buffers(&data).with_control(&control);
        if let Some(target) = &target {
            header = header.with_addr(&target.address);
        }
        // The broker's copy of the data is gone after this call, so the kernel must not go on reading it.
        socket.sendmsg(&header, (flags & !libc::MSG_ZEROCOPY) | libc::MSG_NOSIGNAL)
    }
}

/// Carries out a `sendmmsg`, which gives the number of messages sent, and fails only if the first one does.
fn send_several(call: &Call, send: impl Fn(&Message) -> io::Result<usize>) -> io::Result<usize> {
    let count = call.int(2).cast_unsigned().min(libc::UIO_MAXIOV.cast_unsigned()) as usize;
    for index in 0..count {
        let header = call.args[1].wrapping_add((index * size_of::<libc::mmsghdr>()) as u64);
        let send_whole = Message::of_header(call, header).and_then(|message| {
            let sent = send(&message)?;
            call.write(header + offset_of!(libc::mmsghdr, msg_len) as u64, &(sent as u32).to_ne_bytes())?;
            Ok(sent == message.data.len())
        });
        match send_whole {
            Ok(true) => {}
            Ok(false) => return Ok(index + 1),
            Err(error) if index == 0 => return Err(error),
            Err(_) => return Ok(index),
        }
    }
    Ok(count)
}

/// Whether the call's socket is of a kind on which a message's address leads to no other host.
fn cannot_address_hosts(call: &Call) -> bool {
    let protocol = xattr::get_deref(call.file(), "system.sockprotoname").ok().flatten().unwrap_or_default();
    ["UNIX", "TCP", "NETLINK"].iter().any(|name| protocol.starts_with(name.as_bytes()))
}

/// UDP would take an address without a family for an IPv4 one.
fn internet_address(address: &SockAddr) -> nix::Result<SocketAddr> {
    address.as_socket().ok_or(Errno::EAFNOSUPPORT)
}

/// An address as the broker has to give it to the kernel.
struct Target {
    address: SockAddr,
    /// The socket's file, if `address` leads to it through a descriptor.
    _file: Option<File>,
}

impl Target {
    /// An address on this machine. A relative path starts in the caller's folder, and not in the broker's.
    fn local(call: &Call, address: SockAddr) -> io::Result<Self> {
        let Some(padded) = address.as_pathname().filter(|path| path.is_relative()) else { return Ok(address.into()) };
        let path = padded.as_os_str().as_bytes().split(|byte| *byte == 0).next().unwrap_or_default();
        let path = OsStr::from_bytes(path);
        let file = File::options().read(true).custom_flags(libc::O_PATH).open(call.in_proc("cwd").join(path))?;
        Ok(Self { address: SockAddr::unix(format!("/proc/self/fd/{}", file.as_raw_fd()))?, _file: Some(file) })
    }
}

impl<Address: Into<SockAddr>> From<Address> for Target {
    fn from(address: Address) -> Self {
        Self { address: address.into(), _file: None }
    }
}
