//! The network rules at work. Every address here is a listener of the test's own, on loopback.

mod inside;

use std::{
    io::Read as _,
    net::{SocketAddr, TcpListener, UdpSocket},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    thread,
};

use super::{OWNERS, script};
use crate::kit::{machine::Machine, prelude::*};

const PREPARES: &str = "{match: '**', before_init: [[sh, prepare.sh]]}";
const CURL: &str = "curl --silent --noproxy '*'";

/// Listens for TCP and UDP on one port. It reads each connection to its end.
struct Host {
    address: SocketAddr,
    connections: Arc<AtomicUsize>,
    udp: UdpSocket,
}

impl Host {
    fn start(ip: &str, port: u16) -> Self {
        let bind_both = || {
            let tcp = TcpListener::bind((ip, port)).ok()?;
            Some((UdpSocket::bind(tcp.local_addr().ok()?).ok()?, tcp))
        };
        let (udp, tcp) = wait_for("a port for both protocols", bind_both);
        udp.set_nonblocking(true).unwrap();
        let host = Self { address: tcp.local_addr().unwrap(), connections: Arc::default(), udp };
        let connections = host.connections.clone();
        thread::spawn(move || {
            for mut stream in tcp.incoming().flatten() {
                connections.fetch_add(1, SeqCst);
                let _ = stream.read(&mut [0; 1024]);
            }
        });
        host
    }

    fn connections(&self) -> usize {
        self.connections.load(SeqCst)
    }

    fn datagrams(&self) -> Vec<String> {
        let mut buffer = [0; 64];
        let next = || self.udp.recv(&mut buffer).ok().map(|length| String::from_utf8_lossy(&buffer[..length]).into());
        std::iter::from_fn(next).collect()
    }
}

#[test]
fn no_way_of_sending_gets_past_the_rules_and_every_way_reaches_what_they_allow() {
    let program = std::env::current_exe().unwrap().display().to_string();
    for machine in [Machine::Ordinary, Machine::WithoutNamespaces] {
        let world = World::create();
        let allowed = Host::start("127.0.0.2", 0);
        let (other, local) =
            (Host::start("127.0.0.3", allowed.address.port()), Host::start("::1", allowed.address.port()));
        let config = format!("network: [{{ plan: {{ allow: [127.0.0.1, '{}'] }} }}]", allowed.address);
        world.server().on(machine).env("TERRACE_SANDBOX_PATHS", &program).config(&config).start();
        let probe = format!("PORT={} {program} --ignored runs::network::inside", allowed.address.port());
        let repo = world.repo(layer("app", "v1") + file("app/prepare.sh", probe) + owners(OWNERS) + rules([PREPARES]));

        let pull = ALICE.opens(&repo, layer("app", "v2"));

        let has_ended = |status: &String| status == "failed" || status == "needs approval";
        let status = wait_for("the plan", || pull.rows().get("app").map(|row| row.status.clone()).filter(has_ended));
        assert_eq!(status, "needs approval");
        let mut arrived = allowed.datagrams();
        arrived.sort();
        assert_eq!(arrived, ["connected", "mapped", "sendmmsg", "sendmsg", "sendto"]);
        assert!(allowed.connections() > 0);
        for refused in [other, local] {
            assert_eq!((refused.connections(), refused.datagrams()), (0, Vec::new()));
        }
    }
}

#[test]
fn a_failure_names_what_was_refused_also_to_a_process_that_has_detached() {
    let world = World::create();
    let (by_name, other) = (Host::start("127.0.0.1", 0), Host::start("127.0.0.3", 0));
    let backend = world.backend.url().trim_start_matches("http://");
    let port = by_name.address.port();
    world.server().config(&format!("network: [{{ plan: {{ allow: ['{backend}', 'LocalHost:{port}'] }} }}]")).start();
    let detached = format!("(setsid env -i PATH=$PATH {CURL} {} &) | cat", other.address);
    let prepare = format!(
        "{CURL} -4 localhost:{port}; {detached}; bash -c 'echo >/dev/udp/127.0.0.3/{}' 2>&-",
        other.address.port()
    );
    let repo = world.repo(layer("app", "v1") + file("app/prepare.sh", prepare) + owners(OWNERS) + rules([PREPARES]));

    let pull = ALICE.opens(&repo, layer("app", "v2"));

    pull.wait_status("app", "failed");
    let expected = format!(
        "Terrace refused this run:\n- a connection to {0}, which no `allow` lists\n- UDP to {0}, which no `allow` lists\n\
         If the run needs that, change `network` in the server's TERRACE_CONFIG.",
        other.address
    );
    assert!(pull.summary().contains(&expected));
    assert_eq!((by_name.connections(), other.connections(), other.datagrams()), (1, 0, Vec::new()));
}

#[test]
fn an_apply_whose_worker_dies_stays_bound_by_its_rules_and_saves_its_state() {
    let world = World::create();
    let (denied, gate) = (Host::start("127.0.0.3", 0), world.gate("apply"));
    let server = world.server().config("network: [{ apply: { deny: [127.0.0.3] } }]").start();
    let calls = script("calls", &format!("{CURL} {}; {CURL} {}; true", gate.url(), denied.address));
    let pull = ALICE.opens(&world.repo(layer("app", "v1") + owners(OWNERS)), layer("app", "v2").with(calls));
    pull.wait_status("app", "needs approval");
    BOB.approves(&pull);
    gate.wait_arrivals(1);

    server.crash();
    gate.open();

    wait_until("the engine to release its lock", || world.backend.lock_id("app").is_none());
    assert_eq!((world.state("app").value(), denied.connections()), (Some("v2"), 0));
}
