//! The real librdmacm on the simulator's kernel side.

use std::net::SocketAddr;
use std::ptr::null_mut;

use rdma_sys::ibv_qp_state::{IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS};
use rdma_sys::ibv_qp_type::{IBV_QPT_RC, IBV_QPT_UD};
use rdma_sys::ibv_wc_status::*;
use rdma_sys::rdma_cm_event_type::*;
use rdma_sys::rdma_port_space::{RDMA_PS_TCP, RDMA_PS_UDP};
use rdma_sys::*;

use super::rig::*;
use crate::os::errno;
use crate::plain::blank;
use crate::socket_address::{Address, Storage};
use crate::work::Op;

/// An id with a non-blocking channel of its own. Within one process, events come at once.
#[derive(Clone, Copy)]
struct Cm(*mut rdma_cm_id);

/// A socket address such as `10.0.0.1:7`, or else a GID.
fn address(text: &str) -> *mut libc::sockaddr {
    let ip = text.parse::<SocketAddr>().map(Address::Ip);
    let address = ip.unwrap_or_else(|_| Address::Gid(text.parse().unwrap()));
    Box::into_raw(Box::new(Storage::from(address))).cast()
}

fn errno_of(result: i32) -> i32 {
    if result == 0 { 0 } else { errno() }
}

impl Cm {
    fn new(space: u32) -> Self {
        let (channel, mut id) = (c!(rdma_create_event_channel()), null_mut());
        c!(libc::fcntl((*channel).fd, libc::F_SETFL, libc::O_NONBLOCK));
        assert_eq!(c!(rdma_create_id(channel, &mut id, null_mut(), space)), 0);
        Self(id)
    }

    fn bind(self, text: &str) -> i32 {
        errno_of(c!(rdma_bind_addr(self.0, address(text))))
    }

    fn listening_on(text: &str) -> Self {
        let id = Self::new(RDMA_PS_TCP);
        assert_eq!([id.bind(text), c!(rdma_listen(id.0, 1))], [0, 0]);
        id
    }

    /// An id that has found its way to `text`.
    fn towards(text: &str) -> Self {
        let id = Self::new(RDMA_PS_TCP);
        c!(rdma_set_option(id.0, 0, 0, Box::into_raw(Box::new(106u8)).cast(), 1));
        assert_eq!(c!(rdma_resolve_addr(id.0, null_mut(), address(text), 1000)), 0);
        id.expect(RDMA_CM_EVENT_ADDR_RESOLVED);
        assert_eq!(c!(rdma_resolve_route(id.0, 1000)), 0);
        id.expect(RDMA_CM_EVENT_ROUTE_RESOLVED);
        id
    }

    #[track_caller]
    fn expect(self, kind: u32) -> rdma_cm_event {
        let mut raw = null_mut();
        assert_eq!(errno_of(c!(rdma_get_cm_event((*self.0).channel, &mut raw))), 0);
        let event = c!(raw.read());
        c!(rdma_ack_cm_event(raw));
        assert_eq!(event.event, kind, "with status {}", event.status);
        event
    }

    /// Takes a queue pair to RTS, and gives the attributes of its path.
    fn make_ready(self, end: &End) -> ibv_qp_attr {
        let [_, path, _] = [IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS].map(|qp_state| {
            let (mut attr, mut mask) = (ibv_qp_attr { qp_state, ..blank() }, 0);
            assert_eq!(c!(rdma_init_qp_attr(self.0, &mut attr, &mut mask)), 0);
            assert_eq!(c!(ibv_modify_qp(end.qp, &mut attr, mask)), 0);
            attr
        });
        path
    }
}

fn parameters(end: &End) -> rdma_conn_param {
    let mut parameters: rdma_conn_param = c!(std::mem::zeroed());
    (parameters.responder_resources, parameters.initiator_depth) = (1, 1);
    rdma_conn_param { qp_num: end.number(), retry_count: 7, ..parameters }
}

struct Connection {
    ends: (End, End),
    ids: (Cm, Cm),
    /// Not on iWARP.
    path: Option<ibv_qp_attr>,
}

fn connect(to: &str) -> Connection {
    let is_iwarp = crate::config::config().host.devices[0].is_iwarp();
    let (a, b) = (End::new(IBV_QPT_RC), End::new(IBV_QPT_RC));
    let (listener, near) = (Cm::listening_on(to), Cm::towards(to));
    assert_eq!(c!(rdma_connect(near.0, &mut parameters(&a))), 0);
    let far = Cm(listener.expect(RDMA_CM_EVENT_CONNECT_REQUEST).id);
    if !is_iwarp {
        far.make_ready(&b);
    }
    assert_eq!(c!(rdma_accept(far.0, &mut parameters(&b))), 0);
    near.expect(if is_iwarp { RDMA_CM_EVENT_ESTABLISHED } else { RDMA_CM_EVENT_CONNECT_RESPONSE });
    let path = (!is_iwarp).then(|| near.make_ready(&a));
    assert!(is_iwarp || c!(rdma_establish(near.0)) == 0);
    far.expect(RDMA_CM_EVENT_ESTABLISHED);
    assert_eq!([a.attempt(Op::Write, 5000, &b), b.attempt(Op::Read, 5000, &a)], [0, 0]);
    Connection { ends: (a, b), ids: (near, far), path }
}

/// Whether the path is global, and its GID index, class and MTU.
fn path_to(address: &str) -> (u8, u8, u8, u32) {
    let ibv_qp_attr { ah_attr: to, path_mtu, .. } = connect(address).path.unwrap();
    (to.is_global, to.grh.sgid_index, to.grh.traffic_class, 128 << path_mtu)
}

everywhere!(roce_uses_the_v2_gid_of_the_address, "roce", "", {
    assert_eq!(path_to("10.0.0.1:7"), (1, 3, 106, 4096));
    assert_eq!(path_to("[fd00::1]:7"), (1, 5, 106, 4096));
});

simulated!(a_vlans_mtu_limits_only_rdma_cm, "vlan", "", {
    assert_eq!(path_to("10.0.0.1:7"), (1, 3, 106, 1024));
    let (a, b) = rc_with(|a, b| (a.attr.path_mtu, b.attr.path_mtu) = (5, 5));
    assert_eq!(a.attempt(Op::Write, 5000, &b), IBV_WC_SUCCESS);
});

everywhere!(infiniband_has_no_class, "infiniband", "", {
    assert_eq!(path_to("10.0.0.1:7"), (0, 0, 0, 4096));
});

simulated!(iwarp_reads_only_into_memory_that_the_far_end_may_write, "iwarp max_inline=128", "", {
    let (mut a, b) = connect("10.0.0.1:7").ends;
    a.mr = register(a.pd, ibv_access_flags::IBV_ACCESS_LOCAL_WRITE.0);
    assert_eq!(a.attempt(Op::Read, 8, &b), IBV_WC_LOC_PROT_ERR);
});

simulated!(iwarp_has_no_immediates_retries_or_connecting_by_hand, "iwarp max_inline=128", "", {
    let (a, b) = connect("10.0.0.1:7").ends;
    assert!(a.post(&mut [a.request(0, Op::SendImm, 8, &b)]).is_err());
    assert_eq!(a.attempt(Op::Send, 8, &b), IBV_WC_RNR_RETRY_EXC_ERR);
    let mut end = End::new(IBV_QPT_RC);
    end.aim_at(end.number());
    assert_eq!(end.steps().map(|(state, mask)| end.modify(state, mask))[2], libc::EINVAL);
});

simulated!(ending_an_iwarp_connection_flushes_both_ends, "iwarp max_inline=128", "", {
    let Connection { ends: (a, b), ids: (near, far), .. } = connect("10.0.0.1:7");
    assert_eq!([a.receive(1, 8), b.receive(2, 8)], [0, 0]);
    assert_eq!(c!(rdma_destroy_id(near.0)), 0);
    far.expect(RDMA_CM_EVENT_DISCONNECTED);
    assert_eq!([a.next().status, b.next().status], [IBV_WC_WR_FLUSH_ERR; 2]);
});

simulated!(both_ends_hear_of_a_disconnection, "roce", "", {
    let (near, far) = connect("10.0.0.1:7").ids;
    assert_eq!(c!(rdma_disconnect(near.0)), 0);
    for id in [near, far] {
        id.expect(RDMA_CM_EVENT_DISCONNECTED);
        assert_eq!(errno_of(c!(rdma_get_cm_event((*id.0).channel, &mut null_mut()))), libc::EAGAIN);
    }
});

simulated!(a_request_that_nobody_takes_is_rejected, "roce", "", {
    let end = End::new(IBV_QPT_RC);
    let ask = || {
        let id = Cm::towards("10.0.0.1:7");
        assert_eq!(c!(rdma_connect(id.0, &mut parameters(&end))), 0);
        id
    };
    let reason = |id: Cm| id.expect(RDMA_CM_EVENT_REJECTED).status;
    assert_eq!(reason(ask()), 8);
    let (listener, refused, unread) = (Cm::listening_on("0.0.0.0:7"), ask(), ask());
    c!(rdma_reject(listener.expect(RDMA_CM_EVENT_CONNECT_REQUEST).id, null_mut(), 0));
    assert_eq!(c!(rdma_destroy_id(listener.0)), 0);
    assert_eq!([refused, unread].map(reason), [28, 8]);
});

simulated!(only_a_free_port_of_this_namespaces_addresses_binds, "pod", "", {
    let bind = |text| Cm::new(RDMA_PS_TCP).bind(text);
    assert_eq!(["10.0.0.1:7", "10.0.8.1:7"].map(bind), [libc::EADDRNOTAVAIL; 2]);
    assert_eq!(["10.0.16.1:7", "0.0.0.0:7"].map(bind), [0, libc::EADDRINUSE]);
});

simulated!(a_dead_gid_resolves_nothing, "roce", "dead-gid=3", {
    let id = Cm::new(RDMA_PS_TCP);
    assert_eq!(c!(rdma_resolve_addr(id.0, null_mut(), address("10.0.0.2:7"), 1000)), 0);
    assert_eq!(id.expect(RDMA_CM_EVENT_ADDR_ERROR).status, -libc::ETIMEDOUT);
});

simulated!(a_guid_of_0_leaves_an_id_without_a_device, "vf", "", {
    let id = Cm::new(RDMA_PS_TCP);
    assert_eq!((id.bind("10.0.0.1:7"), c!((*id.0).verbs)), (0, null_mut()));
});

simulated!(without_its_node_there_is_no_channel, "roce", "no-rdma-cm", {
    assert_eq!((c!(rdma_create_event_channel()), errno()), (null_mut(), libc::ENOENT));
});

const PORT_GID: &str = "fe80::200:5e00:0:101";

/// Where a group's datagrams go, for an id that is bound to `local`.
fn join_group(local: &str, group: &str) -> Result<ibv_ah_attr, i32> {
    let id = Cm::new(RDMA_PS_UDP);
    for errno in
        [id.bind(local), errno_of(c!(rdma_join_multicast(id.0, address(group), null_mut())))]
    {
        crate::require(errno == 0, errno)?;
    }
    let to = c!(id.expect(RDMA_CM_EVENT_MULTICAST_JOIN).param.ud.ah_attr);
    assert_eq!(c!([rdma_leave_multicast(id.0, address(group)), rdma_destroy_id(id.0)]), [0, 0]);
    Ok(to)
}

everywhere!(a_join_needs_the_ipoib_address, "infiniband", "", {
    assert_eq!(join_group(PORT_GID, "ff15::7").err(), Some(libc::EADDRNOTAVAIL));
    let [to, other] = ["ff15::7", "239.1.2.3:0"].map(|it| join_group("10.0.0.1:0", it).unwrap());
    assert_eq!(
        c!(other.grh.dgid.raw),
        "ff12:4001:ffff::f01:203".parse::<std::net::Ipv6Addr>().unwrap().octets()
    );
    assert_ne!(to.dlid, other.dlid);
    let (mut a, b) = pair(IBV_QPT_UD);
    assert_eq!([c!(ibv_attach_mcast(b.qp, &to.grh.dgid, to.dlid)), b.receive(1, 100)], [0, 0]);
    (a.attr.ah_attr, a.attr.dest_qp_num) = (to, 0xff_ffff);
    a.attempt(Op::Send, 8, &b);
    assert_eq!(b.drain(), [1]);
});

simulated!(without_ipoib_nothing_joins, "no-ipoib", "", {
    for local in [PORT_GID, "10.0.0.1:0"] {
        assert_eq!(join_group(local, "ff15::7").err(), Some(libc::EADDRNOTAVAIL));
    }
});
