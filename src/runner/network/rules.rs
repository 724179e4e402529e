//! The network rules of one run, and the decisions that follow from them. No I/O.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use serde::{Deserialize, Serialize};

use super::{Ground, Item, item::Host, metadata};

/// The default refuses nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rules {
    /// If there is a list, even an empty one, all else is refused.
    pub allow: Option<Vec<Item>>,
    /// Wins over `allow`.
    pub deny: Vec<Item>,
    /// Whether a cloud's metadata service is refused unless `allow` spells out its address.
    pub closes_metadata: bool,
}

impl Rules {
    /// Whether the run may send to `address`. `names` are those that are known to stand for it.
    pub fn judge(&self, address: SocketAddr, names: &[String]) -> Result<(), Ground> {
        let address = destination(address);
        let forms = || [Some(address), behind_nat64(address)].into_iter().flatten();
        let lists = |items: &[Item]| items.iter().any(|item| forms().any(|form| item.matches(form, names)));
        let is_closed = |form| metadata::is_service(form) && !self.allowed().iter().any(|item| item.spells_out(form));
        if lists(&self.deny) {
            Err(Ground::Denied)
        } else if self.closes_metadata && forms().any(is_closed) {
            Err(Ground::Metadata)
        } else if self.allow.as_deref().is_some_and(|allow| !lists(allow)) {
            Err(Ground::NotAllowed)
        } else {
            Ok(())
        }
    }

    /// Whether the run may ask the machine's `resolver` for a name, which `names` has with and without its search
    /// domain. A question reaches whoever owns the name, and so can carry a secret out.
    pub fn judge_lookup(&self, resolver: SocketAddr, names: &[String]) -> Result<(), Ground> {
        if self.deny.iter().any(|item| item.port.is_none() && item.matches_any_name(names)) {
            return Err(Ground::Denied);
        }
        match self.judge(resolver, &[]) {
            Err(Ground::NotAllowed) if self.allowed().iter().any(|item| item.matches_any_name(names)) => Ok(()),
            verdict => verdict,
        }
    }

    /// Whether anything but metadata services is refused.
    pub fn restricts_hosts(&self) -> bool {
        !self.deny.is_empty() || self.allow.as_ref().is_some_and(|allow| !allow.iter().any(Item::is_everything))
    }

    /// Whether a decision can turn on a name.
    pub fn has_names(&self) -> bool {
        let is_name = |item: &Item| matches!(item.host, Host::Name(_) | Host::Subdomains(_));
        self.restricts_hosts() && self.allowed().iter().chain(&self.deny).any(is_name)
    }

    pub(super) fn allowed(&self) -> &[Item] {
        self.allow.as_deref().unwrap_or_default()
    }
}

/// Where packets for `address` go: an IPv4-mapped address is the IPv4 one, and the unspecified one is this machine.
pub(super) fn destination(address: SocketAddr) -> SocketAddr {
    let ip = match address.ip().to_canonical() {
        IpAddr::V4(Ipv4Addr::UNSPECIFIED) => Ipv4Addr::LOCALHOST.into(),
        IpAddr::V6(Ipv6Addr::UNSPECIFIED) => Ipv6Addr::LOCALHOST.into(),
        ip => ip,
    };
    SocketAddr::new(ip, address.port())
}

/// The IPv4 address to which a gateway translates one in `64:ff9b::/96` (RFC 6052).
fn behind_nat64(address: SocketAddr) -> Option<SocketAddr> {
    let IpAddr::V6(ip) = address.ip() else { return None };
    let [0, 0x64, 0xff, 0x9b, 0, 0, 0, 0, 0, 0, 0, 0, embedded @ ..] = ip.octets() else { return None };
    Some(SocketAddr::from((embedded, address.port())))
}
