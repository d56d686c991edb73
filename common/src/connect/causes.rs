//! Why two addresses could not be connected, and the command that would show it.
//!
//! On RoCE the kernel resolves the peer's address inside `ibv_modify_qp`, `ibv_create_ah` and
//! `rdma_resolve_addr` (Linux's `drivers/infiniband/core/addr.c`). It takes the source GID's
//! interface, looks for a route from that address through that interface, and then waits for the
//! next hop's link address. Each of those steps fails with an errno of its own.

use std::net::IpAddr;

use super::path::{Path, Tables};
use super::port_table::PortTable;
use crate::failure::Kind;
use crate::ledger::CHECK_SECURITY_GROUP;
use crate::verbs::{self, Gid, LinkKind, cm};
use crate::{Failure, os};

/// The two addresses of a connection, as the end that makes it sees them.
pub(crate) struct Addresses<'a> {
    pub(crate) link: LinkKind,
    pub(crate) gid: &'a Gid,
    pub(crate) from: IpAddr,
    pub(crate) to: IpAddr,
}

impl<'a> Addresses<'a> {
    pub(crate) fn of(path: &'a Path) -> Self {
        let (from, to) = (path.address.ip, path.peer_address.ip);
        Self { link: path.limits.link, gid: &path.gid, from, to }
    }

    fn netdev(&self) -> &str {
        self.gid.netdev.as_deref().unwrap_or("INTERFACE")
    }

    /// Why a call that connects them failed.
    pub(crate) fn explain(&self, error: verbs::Error) -> Failure {
        if let Some(failure) = without_rdma_cm(error) {
            return failure;
        }
        if error == cm::NO_DEVICE {
            return Failure::could_not_start("librdmacm cannot use a device whose node GUID is 0")
                .remedy("give the virtual function a MAC address or a node GUID, or leave -R out");
        }
        let (Self { from, to, .. }, netdev, host) = (self, self.netdev(), os::hostname());
        let takes_an_address = error.verb.ends_with("to RTR") || error.verb == "ibv_create_ah";
        let resolves =
            error.verb == "rdma_resolve_addr" || (self.link == LinkKind::Roce && takes_an_address);
        let route = format!("`ip route get {to} from {from} oif {netdev}`");
        let (meaning, remedy) = match error.errno {
            // Without an IPv4 route through the interface, Linux takes the peer to be on its link.
            libc::ETIMEDOUT if resolves => (
                format!(
                    "no answer to {} for {to} or its gateway",
                    if to.is_ipv4() { "ARP" } else { "neighbour discovery" }
                ),
                format!(
                    "on {host}, see `ip neigh show {to}` and {route}; if the two ports are on \
                     rails that are not routed to each other, choose one rail with -d and --peer-dev"
                ),
            ),
            libc::ENETUNREACH | libc::EHOSTUNREACH if resolves => (
                format!("no route from {from} to {to}"),
                format!(
                    "{host} has no route from that address: see {route} and `ip rule`, and add one"
                ),
            ),
            libc::ENODEV | libc::ENXIO | libc::EADDRNOTAVAIL
                if resolves || error.verb == "rdma_bind_addr" =>
            {
                (
                    format!(
                        "the interface of {from}, {netdev}, is down, gone or in another network \
                         namespace"
                    ),
                    format!(
                        "on {host}, see `ip link show {netdev}` and `rdma-ports --gids`, and choose \
                         a GID of this namespace with -x"
                    ),
                )
            }
            libc::EINVAL if self.link == LinkKind::Efa && takes_an_address => (
                format!("the adapter refuses the address {to}"),
                "check that both instances are in one VPC and one Availability Zone".into(),
            ),
            libc::EINVAL if error.verb.starts_with("ibv_") => {
                return Failure::could_not_start(error).remedy(format_args!(
                    "the driver on {host} refused an attribute: see `dmesg` there, compare \
                     `ibv_devinfo -v` with -m, -o, -S, -x and --pkey-index, or leave them out"
                ));
            }
            _ if error.verb.starts_with("ibv_") => return error.into(),
            _ => return Failure::could_not_start(error).remedy(self.remedy_for_silence()),
        };
        Failure::could_not_start(format_args!("{error}: {meaning}")).remedy(remedy)
    }

    /// For addresses that both ends accepted, and between which nothing crosses.
    pub(crate) fn remedy_for_silence(&self) -> String {
        let Self { from, to, .. } = self;
        let ping = format!("on {}, try `ping -I {from} {to}`", os::hostname());
        match self.link {
            LinkKind::InfiniBand => "check that both ports are in one subnet and one partition \
                (`ibstat`, `ibtracert`, --pkey-index)"
                .into(),
            LinkKind::Roce => format!(
                "{ping}; check the cable and the VLAN, and that no firewall drops UDP port 4791"
            ),
            LinkKind::Iwarp => format!("{ping}; check that no firewall drops TCP between them"),
            LinkKind::Efa => CHECK_SECURITY_GROUP.into(),
        }
    }
}

/// The failure of a host on which rdma_cm cannot be opened at all, if `error` is that.
pub(crate) fn without_rdma_cm(error: verbs::Error) -> Option<Failure> {
    let remedy = match error.errno {
        _ if error.verb != "rdma_create_event_channel" => return None,
        libc::EACCES | libc::EPERM => "allow this user, or this container, to open that device",
        libc::ENODEV | libc::ENOENT | libc::ENOSYS | libc::ENXIO => {
            "load its module with `modprobe rdma_ucm`; in a container, pass that device in"
        }
        _ => return None,
    };
    let cause = format!("rdma_cm cannot be used, for want of /dev/infiniband/rdma_cm: {error}");
    let remedy = format!("on {}, {remedy}", os::hostname());
    Some(Failure::could_not_start(cause).of_kind(Kind::NoRdmaCm).remedy(remedy))
}

/// The end of a client's search. The `remedy` is that of the best pair, if there was any to try.
pub(super) fn no_pair(tables: &Tables, remedy: Option<String>) -> Failure {
    let mut failure =
        Failure::could_not_start("no pair of GIDs reaches each other").of_kind(Kind::NoPath);
    let mut remedy = remedy.unwrap_or_else(|| {
        "give both ends addresses of one kind on one network, \
         or choose with -d, -x, --peer-dev and --peer-gid-index"
            .into()
    });
    let ends = [("client", &tables.own), ("server", &tables.peer)];
    if let Some((whose, _)) = ends.iter().find(|(_, table)| has_only_link_local(table)) {
        failure = failure.evidence(format_args!("the {whose} offered only link-local GIDs"));
        remedy += "\nlink-local GIDs cross no router: give both ends' interfaces IP addresses";
    }
    failure.remedy(remedy)
}

/// InfiniBand's and EFA's GIDs look link-local too, but no router goes by them.
fn has_only_link_local(table: &PortTable) -> bool {
    let is_link_local = |ip| match ip {
        IpAddr::V4(v4) => v4.is_link_local(),
        IpAddr::V6(v6) => v6.is_unicast_link_local(),
    };
    table.ports.iter().all(|port| {
        let mut offered = port.addresses.iter().filter(|address| address.allowed);
        matches!(port.link, LinkKind::Roce | LinkKind::Iwarp)
            && offered.all(|address| is_link_local(address.ip))
    })
}
