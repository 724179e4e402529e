//! One item of an `allow` or a `deny`: how it is written, and what it matches.

use std::{
    fmt,
    net::{IpAddr, SocketAddr},
    str::FromStr,
};

use ipnet::{IpNet, Ipv4Net};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Item {
    pub(super) host: Host,
    /// None is every port.
    pub(super) port: Option<u16>,
}

/// Names are in lower case, without a final dot.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Host {
    Any,
    Name(String),
    /// `*.domain`: the names below it at any depth, and not the domain itself.
    Subdomains(String),
    /// A single address is the smallest range.
    Range(IpNet),
}

impl Item {
    /// `names` are those that are known to stand for the address.
    pub(super) fn matches(&self, address: SocketAddr, names: &[String]) -> bool {
        self.covers_port(address.port())
            && match &self.host {
                Host::Any => true,
                Host::Range(range) => range.contains(&address.ip()),
                Host::Name(_) | Host::Subdomains(_) => self.matches_any_name(names),
            }
    }

    /// Ports aside.
    pub(super) fn matches_any_name(&self, names: &[String]) -> bool {
        names.iter().map(|name| normal_name(name)).any(|name| match &self.host {
            Host::Any => true,
            Host::Name(own) => name == *own,
            Host::Subdomains(domain) => name.strip_suffix(domain).is_some_and(|start| start.ends_with('.')),
            Host::Range(_) => false,
        })
    }

    /// Whether the item is this very address, and not a range, a name or `*` that takes it in.
    pub(super) fn spells_out(&self, address: SocketAddr) -> bool {
        self.covers_port(address.port()) && self.host == Host::Range(address.ip().into())
    }

    pub(super) fn covers_port(&self, port: u16) -> bool {
        self.port.is_none_or(|own| own == port)
    }

    pub(super) fn is_everything(&self) -> bool {
        self.host == Host::Any && self.port.is_none()
    }
}

impl FromStr for Item {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let (host, port) = split_port(text);
        let host = parse_host(host).ok_or_else(|| {
            format!(
                "`{text}` is no name, address or range; write one such as `example.com`, `*.example.com:443`, \
                 `10.2.0.0/16`, `[fd00::1]:443` or `*`"
            )
        })?;
        let parse_port = |port: &str| match port.parse() {
            Ok(port @ 1..) => Ok(port),
            _ => Err(format!("the port in `{text}` is no number from 1 to 65535")),
        };
        Ok(Self { host, port: port.map(parse_port).transpose()? })
    }
}

/// The last colon of a bare IPv6 address starts no port.
fn split_port(text: &str) -> (&str, Option<&str>) {
    match text.rsplit_once(':') {
        Some((host, port)) if !host.contains(':') || host.ends_with(']') || host.contains('/') => {
            if port.starts_with("//") { (text, None) } else { (host, Some(port)) }
        }
        _ => (text, None),
    }
}

fn parse_host(text: &str) -> Option<Host> {
    let unbracketed = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(text);
    if let Ok(range) = unbracketed.parse::<IpAddr>().map(IpNet::from).or_else(|_| unbracketed.parse()) {
        return Some(Host::Range(unmapped(range).trunc()));
    }
    let name = normal_name(text);
    match name.strip_prefix("*.") {
        _ if name == "*" => Some(Host::Any),
        Some(domain) => is_host_name(domain).then(|| Host::Subdomains(domain.to_owned())),
        None => is_host_name(&name).then_some(Host::Name(name)),
    }
}

/// `::ffff:10.0.0.0/104` is `10.0.0.0/8`, in which form addresses are compared.
fn unmapped(range: IpNet) -> IpNet {
    let (IpNet::V6(_), IpAddr::V4(address)) = (range, range.addr().to_canonical()) else { return range };
    let prefix = range.prefix_len().checked_sub(96);
    prefix.and_then(|prefix| Ipv4Net::new(address, prefix).ok()).map_or(range, IpNet::V4)
}

fn normal_name(name: &str) -> String {
    name.strip_suffix('.').unwrap_or(name).to_ascii_lowercase()
}

/// A last label that starts with a digit is a slip in an address, such as `10.0.0.256` or `10.0.0.1-10.0.0.9`.
pub(super) fn is_host_name(name: &str) -> bool {
    let is_label = |label: &str| {
        (1..=63).contains(&label.len())
            && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
    };
    name.split('.').all(is_label)
        && name.rsplit('.').next().is_some_and(|last| !last.starts_with(|first: char| first.is_ascii_digit()))
}

impl fmt::Display for Item {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.host {
            Host::Any => f.write_str("*"),
            Host::Name(name) => f.write_str(name),
            Host::Subdomains(domain) => write!(f, "*.{domain}"),
            Host::Range(range) => write!(f, "{range}"),
        }?;
        self.port.map_or(Ok(()), |port| write!(f, ":{port}"))
    }
}

impl From<Item> for String {
    fn from(item: Item) -> Self {
        item.to_string()
    }
}

impl TryFrom<String> for Item {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}
