//! The addresses at which clouds hand out the credentials of a machine, a task or a pod to whoever asks from there.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use super::DNS_PORT;

const IPV4: &[Ipv4Addr] = &[
    // AWS, Azure, Google Cloud, Oracle Cloud, OpenStack and most others
    Ipv4Addr::new(169, 254, 169, 254),
    // ECS's task roles
    Ipv4Addr::new(169, 254, 170, 2),
    // EKS Pod Identity
    Ipv4Addr::new(169, 254, 170, 23),
    // GKE's Workload Identity
    Ipv4Addr::new(169, 254, 169, 252),
    // Azure's WireServer
    Ipv4Addr::new(168, 63, 129, 16),
    // Alibaba Cloud
    Ipv4Addr::new(100, 100, 100, 200),
    // Oracle Cloud Classic
    Ipv4Addr::new(192, 0, 0, 192),
    // Scaleway
    Ipv4Addr::new(169, 254, 42, 42),
    // Tencent Cloud
    Ipv4Addr::new(169, 254, 0, 23),
];

const IPV6: &[Ipv6Addr] = &[
    // AWS
    Ipv6Addr::new(0xfd00, 0xec2, 0, 0, 0, 0, 0, 0x254),
    // EKS Pod Identity
    Ipv6Addr::new(0xfd00, 0xec2, 0, 0, 0, 0, 0, 0x23),
    // Google Cloud
    Ipv6Addr::new(0xfd20, 0xce, 0, 0, 0, 0, 0, 0x254),
    // Oracle Cloud
    Ipv6Addr::new(0xfd00, 0xc1, 0, 0, 0, 0, 0xa9fe, 0xa9fe),
    // OpenStack
    Ipv6Addr::new(0xfe80, 0, 0, 0, 0, 0, 0xa9fe, 0xa9fe),
    // Akamai
    Ipv6Addr::new(0xfd00, 0xa9fe, 0xa9fe, 0, 0, 0, 0, 1),
    // Scaleway
    Ipv6Addr::new(0xfd00, 0x42, 0, 0, 0, 0, 0, 0x42),
];

/// Google Cloud, Azure and Oracle Cloud answer DNS at these addresses too, which no plan can do without.
pub(super) fn is_service(address: SocketAddr) -> bool {
    address.port() != DNS_PORT
        && match address.ip() {
            IpAddr::V4(ip) => IPV4.contains(&ip),
            IpAddr::V6(ip) => IPV6.contains(&ip),
        }
}
