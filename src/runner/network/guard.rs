//! Applies the rules to what one command's processes try, with the names that are known by then, and reports what it
//! refuses.

use std::{
    collections::{BTreeSet, HashMap, hash_map::Entry},
    io,
    net::{IpAddr, SocketAddr},
    sync::{Arc, Mutex},
};

use nix::errno::Errno;

use super::{
    Attempt, Ground, NameService, Refusal, Rules,
    dns::{Relay, Reply},
    names::KnownNames,
    rules::destination,
};
use crate::runner::lock;

/// A scan of the network would otherwise fill the log.
const MOST_REPORTED: usize = 100;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Protocol {
    Tcp,
    Udp,
}

pub struct Guard {
    rules: Rules,
    service: NameService,
    names: KnownNames,
    /// Where the relay for a resolver listens, once it was needed.
    relays: Mutex<HashMap<(SocketAddr, Protocol), SocketAddr>>,
    reported: Mutex<BTreeSet<Refusal>>,
    report: Box<dyn Fn(Refusal) + Send + Sync>,
}

impl Guard {
    pub fn new(rules: Rules, service: NameService, report: impl Fn(Refusal) + Send + Sync + 'static) -> Arc<Self> {
        let names = KnownNames::new(&service, rules.allowed().iter().chain(&rules.deny));
        let (relays, reported) = Default::default();
        Arc::new(Self { rules, service, names, relays, reported, report: Box::new(report) })
    }

    /// The address to connect to when a process asks for `address`. Fails with `EACCES` if the rules refuse it.
    pub fn admit_connection(self: &Arc<Self>, address: SocketAddr, protocol: Protocol) -> io::Result<SocketAddr> {
        let wanted = destination(address);
        if !self.screens_lookups_at(wanted) {
            self.judge(wanted, protocol)?;
            return Ok(in_family_of(address, wanted));
        }
        let relay = match lock(&self.relays).entry((wanted, protocol)) {
            Entry::Occupied(started) => *started.get(),
            Entry::Vacant(new) => *new.insert(Relay { guard: self.clone(), resolver: wanted, protocol }.start()?),
        };
        Ok(in_family_of(address, relay))
    }

    /// Like [`Guard::admit_connection`], for one datagram with its own address.
    pub fn admit_datagram(self: &Arc<Self>, address: SocketAddr, data: &[u8]) -> io::Result<SocketAddr> {
        let wanted = destination(address);
        if self.screens_lookups_at(wanted) {
            // The sender takes an answer only from the resolver itself, so the question is asked twice: here for the
            // addresses, and then by the sender.
            let relay = Relay { guard: self.clone(), resolver: wanted, protocol: Protocol::Udp };
            if let Reply::Refused(_) = relay.ask(data)? {
                return Err(Errno::EACCES.into());
            }
        } else {
            self.judge(wanted, Protocol::Udp)?;
        }
        Ok(in_family_of(address, wanted))
    }

    pub(super) fn allows_lookup(&self, resolver: SocketAddr, question: &str) -> bool {
        let mut meanings = self.service.meanings(question);
        let Err(ground) = self.rules.judge_lookup(resolver, &meanings) else { return true };
        self.note(Refusal { attempt: Attempt::Lookup(meanings.pop().unwrap_or_default()), ground });
        false
    }

    pub(super) fn learn(&self, question: &str, addresses: &[IpAddr]) {
        for name in self.service.meanings(question) {
            self.names.learn(&name, addresses.iter().copied());
        }
    }

    /// Whether the address is a resolver of this machine, and the rules turn on what it is asked.
    fn screens_lookups_at(&self, address: SocketAddr) -> bool {
        self.service.resolvers.contains(&address)
            && match self.rules.judge(address, &[]) {
                Ok(()) => self.rules.has_names(),
                Err(ground) => ground == Ground::NotAllowed,
            }
    }

    fn judge(&self, address: SocketAddr, protocol: Protocol) -> io::Result<()> {
        let after_looking_up = |items| {
            self.names.look_up(items, address.port());
            self.rules.judge(address, &self.names.of(address.ip()))
        };
        // The allowed names can be many, so they are looked up only if nothing else lets the address through.
        let verdict = match after_looking_up(&self.rules.deny) {
            Err(Ground::NotAllowed) => after_looking_up(self.rules.allowed()),
            verdict => verdict,
        };
        let Err(ground) = verdict else { return Ok(()) };
        let attempt = if protocol == Protocol::Tcp { Attempt::Tcp(address) } else { Attempt::Udp(address) };
        // Resolvers connect a UDP socket to each address of a name, only to sort them. That explains no failure.
        let is_sorting = protocol == Protocol::Udp
            && [0, 9, 53].contains(&address.port())
            && !self.names.of(address.ip()).is_empty();
        if !is_sorting {
            self.note(Refusal { attempt, ground });
        }
        Err(Errno::EACCES.into())
    }

    fn note(&self, refusal: Refusal) {
        let mut reported = lock(&self.reported);
        let kind = std::mem::discriminant(&refusal.attempt);
        let of_its_kind = reported.iter().filter(|other| std::mem::discriminant(&other.attempt) == kind).count();
        if of_its_kind < MOST_REPORTED && reported.insert(refusal.clone()) {
            (self.report)(refusal);
        }
    }
}

/// `address` in the form that a socket which was given `original` takes. The kernel must get the address that was
/// judged: it would take the unspecified one for whichever the socket is bound to.
fn in_family_of(mut original: SocketAddr, address: SocketAddr) -> SocketAddr {
    original.set_ip(match address.ip() {
        IpAddr::V4(ip) if original.is_ipv6() => ip.to_ipv6_mapped().into(),
        ip => ip,
    });
    original.set_port(address.port());
    original
}
