//! The network interfaces behind an Ethernet port: their speed, their MTU, and bonds of them.
//!
//! sysfs shows only the interfaces of this network namespace, while a GID table names those of
//! every namespace. The same name often stands in several. So an interface is only ever looked up
//! through a GID that is not foreign.

use std::net::IpAddr;
use std::path::PathBuf;

use super::sysfs::{entries, read};
use crate::verbs::{self, Gid};

/// Linux stacks no more interfaces on each other than this.
const DEEPEST_STACK: usize = 8;

/// Several links that act as one.
pub(super) struct Bond {
    pub(super) name: String,
    /// Each with its Gb/s, which is unknown while it has no link.
    pub(super) members: Vec<(String, Option<f64>)>,
}

pub(super) fn folder(netdev: &str) -> PathBuf {
    verbs::sysfs_root().join("class/net").join(netdev)
}

pub(super) fn mtu(netdev: &str) -> Option<u32> {
    read(&folder(netdev).join("mtu"))?.parse().ok()
}

/// A VLAN or a macvlan has its parent's, and a bond the sum of its working members'.
pub(super) fn gbps(netdev: &str) -> Option<f64> {
    let megabits: u32 = read(&folder(netdev).join("speed"))?.parse().ok()?;
    // Linux prints an unknown speed as -1, and did as the largest unsigned number.
    (megabits > 0 && megabits < u32::MAX).then(|| f64::from(megabits) / 1000.0)
}

/// Whether `gid` belongs to an interface here, which has `addresses`.
pub(super) fn is_here(gid: &Gid, addresses: &[IpAddr]) -> bool {
    // A port has its link-local GID even where IPv6 is off.
    let is_default = |netdev: &String| {
        gid.address.is_unicast_link_local()
            && read(&folder(netdev).join("ifindex")) == Some(gid.ifindex.to_string())
    };
    addresses.contains(&gid.ip()) || gid.netdev.as_ref().is_some_and(is_default)
}

/// The bond that `netdev` is, or lies on.
pub(super) fn bond_under(netdev: String) -> Option<Bond> {
    let lower = |name: &String| {
        entries(&folder(name)).iter().find_map(|it| Some(it.strip_prefix("lower_")?.to_owned()))
    };
    std::iter::successors(Some(netdev), lower).take(DEEPEST_STACK).find_map(|name| {
        let members = read(&folder(&name).join("bonding/slaves"))?;
        let members = members.split_whitespace().map(|it| (it.to_owned(), gbps(it))).collect();
        Some(Bond { name, members })
    })
}

/// The interfaces with a device of their own that `netdev` is, or lies on.
pub(super) fn physical_under(netdev: &str) -> Vec<String> {
    let (mut physical, mut level) = (Vec::new(), vec![netdev.to_owned()]);
    for _ in 0..DEEPEST_STACK {
        for name in std::mem::take(&mut level) {
            let files = entries(&folder(&name));
            if files.iter().any(|file| file == "device") {
                physical.push(name);
            } else {
                level.extend(
                    files.iter().filter_map(|it| it.strip_prefix("lower_")).map(Into::into),
                );
            }
        }
    }
    physical
}
