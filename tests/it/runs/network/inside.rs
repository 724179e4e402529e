//! Tests that a plan runs, from a second copy of this test program. The plan may reach 127.0.0.1, and 127.0.0.2 at the
//! port in the variable `PORT`.

use std::{
    io::{self, ErrorKind::PermissionDenied, IoSlice, Read as _, Write as _},
    mem,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, TcpStream, UdpSocket},
    os::{
        fd::AsRawFd as _,
        unix::net::{UnixListener, UnixStream},
    },
    sync::atomic::{AtomicBool, AtomicU8, Ordering::Relaxed},
    thread,
};

use nix::{errno::Errno, libc};
use socket2::{Domain, MsgHdr, Protocol, SockAddr, Socket, Type};

const ALLOWED: Ipv4Addr = Ipv4Addr::new(127, 0, 0, 2);
const OTHER: Ipv4Addr = Ipv4Addr::new(127, 0, 0, 3);

fn at(ip: impl Into<std::net::IpAddr>) -> SocketAddr {
    SocketAddr::new(ip.into(), std::env::var("PORT").unwrap().parse().unwrap())
}

fn socket(domain: Domain, kind: Type) -> Socket {
    Socket::new(domain, kind, None).unwrap()
}

fn sendmmsg(socket: &Socket, to: &SockAddr) -> io::Result<usize> {
    let mut data = IoSlice::new(b"sendmmsg");
    // SAFETY: zero is valid for every field, `IoSlice` is an `iovec`, and all that is pointed to outlives the call.
    unsafe {
        let mut message: libc::mmsghdr = mem::zeroed();
        (message.msg_hdr.msg_name, message.msg_hdr.msg_namelen) = (to.as_ptr().cast_mut().cast(), to.len());
        (message.msg_hdr.msg_iov, message.msg_hdr.msg_iovlen) = ((&raw mut data).cast(), 1);
        Errno::result(libc::sendmmsg(socket.as_raw_fd(), &mut message, 1, 0))?;
        Ok(message.msg_len as usize)
    }
}

/// How many bytes each way sent.
fn send_in_every_way(ip: Ipv4Addr) -> [Result<usize, io::ErrorKind>; 8] {
    let (to, mapped) = (SockAddr::from(at(ip)), SockAddr::from(at(ip.to_ipv6_mapped())));
    let (udp, tcp) = (|| socket(Domain::IPV4, Type::DGRAM), || socket(Domain::IPV4, Type::STREAM));
    let connected = |socket: Socket, to| socket.connect(to).map(|()| socket);
    let parts = [IoSlice::new(b"send"), IoSlice::new(b"msg")];
    [
        udp().send_to(b"sendto", &to),
        udp().sendmsg(&MsgHdr::new().with_addr(&to).with_buffers(&parts), 0),
        sendmmsg(&udp(), &to),
        connected(udp(), &to).and_then(|socket| socket.send(b"connected")),
        socket(Domain::IPV6, Type::DGRAM).send_to(b"mapped", &mapped),
        connected(tcp(), &to).and_then(|socket| socket.send_vectored(&parts)),
        connected(socket(Domain::IPV6, Type::STREAM), &mapped).and_then(|socket| socket.send(b"mapped")),
        tcp().send_to_with_flags(b"fast", &to, libc::MSG_FASTOPEN),
    ]
    .map(|sent| sent.map_err(|error| error.kind()))
}

#[test]
#[ignore = "runs inside a plan"]
fn each_call_that_takes_an_address_is_judged() {
    assert_eq!(send_in_every_way(ALLOWED), [6, 7, 8, 9, 6, 7, 6, 4].map(Ok));
    assert_eq!(send_in_every_way(OTHER), [Err(PermissionDenied); 8]);
    for ip in [Ipv6Addr::LOCALHOST, Ipv6Addr::UNSPECIFIED] {
        assert_eq!(TcpStream::connect(at(ip)).unwrap_err().kind(), PermissionDenied);
    }

    // The kernel would take the unspecified address for the socket's own.
    UdpSocket::bind((OTHER, 0)).unwrap().send_to(b"unspecified", at(Ipv4Addr::UNSPECIFIED)).unwrap();
}

#[test]
#[ignore = "runs inside a plan"]
fn what_no_filter_could_watch_is_not_available() {
    // SAFETY: the call would fill in 120 bytes.
    let ring = unsafe { libc::syscall(libc::SYS_io_uring_setup, 1, [0u8; 120].as_mut_ptr()) };
    assert_eq!(Errno::result(ring), Err(Errno::ENOSYS));
    assert!(Socket::new(Domain::IPV4, Type::STREAM, Some(Protocol::MPTCP)).is_err());
}

#[test]
#[ignore = "runs inside a plan"]
fn an_address_that_another_thread_rewrites_is_used_as_it_was_judged() {
    let [port_high, port_low] = at(ALLOWED).port().to_be_bytes();
    let address =
        [libc::AF_INET as u8, 0, port_high, port_low, 127, 0, 0, 2, 0, 0, 0, 0, 0, 0, 0, 0].map(AtomicU8::new);
    let is_over = AtomicBool::new(false);
    let results: Vec<_> = thread::scope(|scope| {
        scope.spawn(|| {
            while !is_over.load(Relaxed) {
                // Swaps 127.0.0.2 and 127.0.0.3.
                address[7].fetch_xor(1, Relaxed);
            }
        });
        let connect = |_| {
            let socket = socket(Domain::IPV4, Type::STREAM);
            // SAFETY: the call reads the 16 bytes.
            let result = Errno::result(unsafe { libc::connect(socket.as_raw_fd(), address.as_ptr().cast(), 16) });
            result.map(|_| socket.peer_addr().ok().and_then(|peer| peer.as_socket()))
        };
        let results = (0..100).map(connect).collect();
        is_over.store(true, Relaxed);
        results
    });

    assert!(results.iter().all(|result| [Ok(Some(at(ALLOWED))), Err(Errno::EACCES)].contains(result)), "{results:?}");
}

#[test]
#[ignore = "runs inside a plan"]
fn sockets_behave_as_ever_where_the_rules_have_no_say() {
    let listener = UnixListener::bind("relative.socket").unwrap();
    UnixStream::connect("relative.socket").unwrap().write_all(b"unix").unwrap();
    assert_eq!(io::read_to_string(listener.accept().unwrap().0).unwrap(), "unix");

    let port = UdpSocket::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    UdpSocket::bind(port).expect("a closed socket frees its port");

    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    drop(TcpStream::connect(listener.local_addr().unwrap()).unwrap());
    assert_eq!(listener.accept().unwrap().0.read(&mut [0]).unwrap(), 0, "a closed connection ends");
}
