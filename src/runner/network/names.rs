//! Knows which names stand for an address, since the kernel is only ever given the address. It learns them from
//! `/etc/hosts`, from the answers to a run's lookups, and by looking up the names that the rules spell out.

use std::{
    collections::{BTreeSet, HashMap},
    fs,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs as _},
    sync::Mutex,
    time::{Duration, Instant},
};

use super::{DNS_PORT, Item, item::Host};
use crate::runner::lock;

/// How long Terrace goes by its own lookup of a name.
const LOOKUP_HOLDS: Duration = Duration::from_secs(30);

/// How this machine finds the addresses of names.
#[derive(Debug, PartialEq)]
pub struct NameService {
    pub(super) resolvers: Vec<SocketAddr>,
    /// The domains that a resolver library tries behind a name.
    pub(super) search: Vec<String>,
    pub(super) hosts: Vec<(IpAddr, String)>,
}

impl NameService {
    pub fn of_machine() -> Self {
        let read = |path| String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned();
        Self::parse(&read("/etc/resolv.conf"), &read("/etc/hosts"))
    }

    fn parse(resolv_conf: &str, hosts_file: &str) -> Self {
        let values = |keys: &'static [&str]| {
            entries(resolv_conf).filter(move |(key, _)| keys.contains(key)).map(|(_, value)| value)
        };
        let resolver = |value: &str| Some(SocketAddr::new(value.split('%').next()?.parse().ok()?, DNS_PORT));
        let mut resolvers: Vec<_> = values(&["nameserver"]).filter_map(resolver).collect();
        if resolvers.is_empty() {
            resolvers.push((Ipv4Addr::LOCALHOST, DNS_PORT).into());
        }
        Self {
            resolvers,
            search: values(&["search", "domain"]).map(|domain| domain.trim_end_matches('.').to_owned()).collect(),
            hosts: entries(hosts_file).filter_map(|(ip, name)| Some((ip.parse().ok()?, name.to_owned()))).collect(),
        }
    }

    /// The name that a resolver was asked for, and then what a program may have asked its library for.
    pub(super) fn meanings(&self, question: &str) -> Vec<String> {
        let without = |domain: &String| question.strip_suffix(domain.as_str())?.strip_suffix('.');
        let mut meanings: Vec<_> = self.search.iter().filter_map(without).chain([question]).map(String::from).collect();
        meanings.sort_by_key(|name| std::cmp::Reverse(name.len()));
        meanings
    }
}

/// Each line's first word, with each of its other words.
fn entries(file: &str) -> impl Iterator<Item = (&str, &str)> {
    file.lines().flat_map(|line| {
        let mut words = line.split(['#', ';']).next().unwrap_or_default().split_whitespace();
        let key = words.next().unwrap_or_default();
        words.map(move |value| (key, value))
    })
}

/// Nothing is forgotten, because programs keep addresses for longer than DNS tells them to.
#[derive(Default)]
pub(super) struct KnownNames {
    by_address: Mutex<HashMap<IpAddr, BTreeSet<String>>>,
    looked_up_at: Mutex<HashMap<String, Instant>>,
}

impl KnownNames {
    pub fn new<'a>(service: &NameService, items: impl Iterator<Item = &'a Item>) -> Self {
        let known = Self::default();
        for (ip, name) in &service.hosts {
            known.learn(name, [*ip]);
        }
        // Libraries take `localhost` and all names below it for loopback, without asking anyone (RFC 6761).
        for item in items {
            let name = match &item.host {
                Host::Name(name) => name.clone(),
                Host::Subdomains(domain) => format!("*.{domain}"),
                Host::Any | Host::Range(_) => continue,
            };
            if is_localhost(&name) {
                known.learn(&name, [Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()]);
            }
        }
        known
    }

    pub fn learn(&self, name: &str, addresses: impl IntoIterator<Item = IpAddr>) {
        let mut by_address = lock(&self.by_address);
        for address in addresses {
            by_address.entry(address.to_canonical()).or_default().insert(name.to_owned());
        }
    }

    pub fn of(&self, address: IpAddr) -> Vec<String> {
        lock(&self.by_address).get(&address).into_iter().flatten().cloned().collect()
    }

    /// Looks up the names that `items` spell out for `port`. A run can know their addresses without a lookup that
    /// Terrace sees: from its code, or from a daemon that caches them.
    pub fn look_up(&self, items: &[Item], port: u16) {
        for item in items.iter().filter(|item| item.covers_port(port)) {
            let Host::Name(name) = &item.host else { continue };
            let is_fresh = lock(&self.looked_up_at).get(name).is_some_and(|at| at.elapsed() < LOOKUP_HOLDS);
            if !is_fresh && !is_localhost(name) {
                let found = (name.as_str(), port).to_socket_addrs().into_iter().flatten();
                self.learn(name, found.map(|address| address.ip()));
                lock(&self.looked_up_at).insert(name.clone(), Instant::now());
            }
        }
    }
}

fn is_localhost(name: &str) -> bool {
    name.rsplit('.').next() == Some("localhost")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_machines_files_give_its_resolvers_search_domains_and_hosts() {
        let resolv_conf =
            "# nameserver 10.0.0.9\nnameserver fe80::1%eth0\r\nsearch svc.local. local ; old\noptions ndots:5";
        let service = NameService::parse(resolv_conf, "10.0.0.7\tdb db.local # vault\n\nbroken line");

        assert_eq!(service.resolvers, ["[fe80::1]:53".parse().unwrap()]);
        assert_eq!(service.meanings("db.svc.local"), ["db.svc.local", "db.svc", "db"]);
        assert_eq!(KnownNames::new(&service, [].iter()).of([10, 0, 0, 7].into()), ["db", "db.local"]);
    }
}
