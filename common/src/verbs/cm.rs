//! Connecting RC queue pairs through rdma_cm, the only way on iWARP, and joining multicast groups.
//!
//! The queue pairs are made as usual and only named to rdma_cm. One thread can play both ends:
//! [`Dialer::dial`], [`Listener::accept`], then [`Id::finish`] on the dialled end and the accepted.

use std::net::{Ipv6Addr, SocketAddr};
use std::os::fd::BorrowedFd;
use std::ptr::null_mut;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rdma_sys::rdma_cm_event_type as Kind;
use rdma_sys::*;
use socket2::SockAddr;

use super::call::{Error, Result, blank, create, release, status};
use super::transition::entering;
use super::{Connection, Qp};
use crate::os;

const OPTION_LEVEL_ID: i32 = 0;
const OPTION_TOS: i32 = 0;
const AF_IB: u16 = 27;
const PORTS_TO_TRY: u32 = 16;

/// An address was bound, but librdmacm could not tell which device has it.
pub(crate) const NO_DEVICE: Error =
    Error { verb: "finding the address's device", errno: libc::ENODEV };

struct Events(*mut rdma_event_channel);

// SAFETY: librdmacm lets any thread use a channel.
unsafe impl Send for Events {}
// SAFETY: as above.
unsafe impl Sync for Events {}

/// What matters of an event, kept after it is acknowledged.
struct Event {
    kind: Kind::Type,
    id: *mut rdma_cm_id,
    /// Of a multicast join.
    group_lid: u16,
}

impl Events {
    fn new() -> Result<Arc<Self>> {
        // SAFETY: the call has no preconditions.
        let call = || unsafe { rdma_create_event_channel() };
        Ok(Arc::new(Self(create("rdma_create_event_channel", format_args!(""), call)?)))
    }

    /// The next event, which must be one of `wanted` and the outcome of `verb`.
    fn expect(&self, verb: &'static str, wanted: &[Kind::Type], limit: Duration) -> Result<Event> {
        let deadline = Instant::now() + limit;
        // SAFETY: the descriptor stays open as long as the channel.
        let fd = unsafe { BorrowedFd::borrow_raw((*self.0).fd) };
        while !os::wait_readable(&[fd], deadline.saturating_duration_since(Instant::now()))[0] {
            if Instant::now() >= deadline {
                return Err(Error { verb, errno: libc::ETIMEDOUT });
            }
        }
        let mut raw = null_mut();
        // SAFETY: the event is read only before it is acknowledged, and its union is plain data.
        let (event, code) = unsafe {
            status("rdma_get_cm_event", format_args!(""), || rdma_get_cm_event(self.0, &mut raw))?;
            let (kind, id, code) = ((*raw).event, (*raw).id, (*raw).status);
            let event = Event { kind, id, group_lid: (*raw).param.ud.ah_attr.dlid };
            rdma_ack_cm_event(raw);
            (event, code)
        };
        match event.kind {
            kind if wanted.contains(&kind) && code == 0 => Ok(event),
            Kind::RDMA_CM_EVENT_REJECTED => Err(Error { verb, errno: libc::ECONNREFUSED }),
            _ => Err(Error { verb, errno: if code < 0 { -code } else { libc::ECONNABORTED } }),
        }
    }
}

impl Drop for Events {
    fn drop(&mut self) {
        // SAFETY: every id on the channel holds it, so they are gone by now.
        unsafe { rdma_destroy_event_channel(self.0) }
    }
}

/// A connection or a group membership, which lasts until this is dropped.
pub(crate) struct Id {
    raw: *mut rdma_cm_id,
    events: Arc<Events>,
}

// SAFETY: librdmacm lets any thread use an id.
unsafe impl Send for Id {}

impl Id {
    fn new(events: &Arc<Events>, space: rdma_port_space::Type) -> Result<Self> {
        let mut raw = null_mut();
        // SAFETY: the channel is open, and `raw` is a valid place for the answer.
        let call = || unsafe { rdma_create_id(events.0, &mut raw, null_mut(), space) };
        status("rdma_create_id", format_args!(""), call)?;
        Ok(Self { raw, events: events.clone() })
    }

    fn for_connection(events: &Arc<Events>, traffic_class: u8) -> Result<Self> {
        let id = Self::new(events, rdma_port_space::RDMA_PS_TCP)?;
        if traffic_class != 0 {
            let value = (&raw const traffic_class).cast_mut().cast();
            // SAFETY: the option is one byte, which outlives the call.
            let call = || unsafe { rdma_set_option(id.raw, OPTION_LEVEL_ID, OPTION_TOS, value, 1) };
            status("rdma_set_option", format_args!("TOS {traffic_class}"), call)?;
        }
        Ok(id)
    }

    /// Binds the id to `address`, and so to its device.
    fn bind(&self, address: SocketAddr) -> Result<()> {
        let local = SockAddr::from(address);
        // SAFETY: the id is alive, and the address outlives the call.
        let bind = || unsafe { rdma_bind_addr(self.raw, local.as_ptr().cast_mut().cast()) };
        status("rdma_bind_addr", format_args!("{}", address.ip()), bind)?;
        // librdmacm finds a device by its node GUID. If that is 0 the call succeeds without a
        // device, and later calls follow the null pointer.
        // SAFETY: the id is alive.
        match unsafe { (*self.raw).verbs.is_null() } {
            true => Err(NO_DEVICE),
            false => Ok(()),
        }
    }

    /// Moves `qp` to `state` on the path that rdma_cm resolved, with `how`'s own choices laid over.
    fn advance(&self, qp: &Qp, state: ibv_qp_state::Type, how: &Connection) -> Result<()> {
        let (mut to, mut mask) = (entering(state), 0);
        // SAFETY: the id is alive, and both are valid places for the answer.
        let call = || unsafe { rdma_init_qp_attr(self.raw, &mut to, &mut mask) };
        status("rdma_init_qp_attr", format_args!(""), call)?;
        to.qp_access_flags = how.access.remote_bits();
        to.path_mtu = to.path_mtu.min(super::port::mtu_code(how.mtu));
        (to.max_rd_atomic, to.max_dest_rd_atomic) = (how.reads_issued, how.reads_served);
        (to.timeout, to.retry_cnt) = (how.retries.timeout, how.retries.count);
        (to.rnr_retry, to.min_rnr_timer) = (how.retries.rnr_count, how.retries.rnr_timer);
        if how.route.service_level != 0 {
            to.ah_attr.sl = how.route.service_level;
        }
        qp.modify(to, ibv_qp_attr_mask(mask as u32))
    }

    fn make_ready(&self, qp: &Qp, how: &Connection) -> Result<()> {
        use ibv_qp_state::{IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS};
        // An iWARP queue pair is moved by the kernel, when the connection is made.
        if self.is_iwarp() {
            return Ok(());
        }
        [IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS]
            .iter()
            .try_for_each(|&to| self.advance(qp, to, how))
    }

    fn is_iwarp(&self) -> bool {
        // SAFETY: the id is bound to a device by the time that this is asked.
        let transport = unsafe { (*(*(*self.raw).verbs).device).transport_type };
        transport == ibv_transport_type::IBV_TRANSPORT_IWARP
    }

    /// Fails unless rdma_cm chose the device that `qp` was made on.
    fn check_device(&self, qp: &Qp) -> Result<()> {
        // SAFETY: the id is bound to a device, and the queue pair is alive.
        let same =
            unsafe { (*(*(*self.raw).verbs).device).name == (*(*(*qp.raw).context).device).name };
        if same { Ok(()) } else { Err(Error { verb: "rdma_resolve_addr", errno: libc::ENODEV }) }
    }

    /// Waits until the connection is up. Connections on one dialer or listener go one at a time.
    pub(crate) fn finish(&self, qp: &Qp, how: &Connection, limit: Duration) -> Result<()> {
        let wanted = [Kind::RDMA_CM_EVENT_ESTABLISHED, Kind::RDMA_CM_EVENT_CONNECT_RESPONSE];
        let event = self.events.expect("rdma_connect", &wanted, limit)?;
        if event.kind == Kind::RDMA_CM_EVENT_ESTABLISHED || self.is_iwarp() {
            return Ok(());
        }
        self.make_ready(qp, how)?;
        // SAFETY: the id is alive, and has had its response.
        status("rdma_establish", format_args!(""), || unsafe { rdma_establish(self.raw) })
    }

    /// Joins an InfiniBand group at the subnet administrator, and gives the LID that it assigned.
    ///
    /// The kernel takes the group's parameters from the broadcast group of the bound address. Only
    /// an IPoIB address has one, so `local` is that and not the port's GID.
    pub(crate) fn join(local: SocketAddr, group: Ipv6Addr, limit: Duration) -> Result<(Self, u16)> {
        let id = Self::new(&Events::new()?, rdma_port_space::RDMA_PS_UDP)?;
        id.bind(local)?;
        let mut wanted = IbAddress::new(group);
        // SAFETY: the id is alive, and the address outlives the call.
        let join = || unsafe { rdma_join_multicast(id.raw, (&raw mut wanted).cast(), null_mut()) };
        status("rdma_join_multicast", format_args!("{group}"), join)?;
        let joined = [Kind::RDMA_CM_EVENT_MULTICAST_JOIN];
        let lid = id.events.expect("rdma_join_multicast", &joined, limit)?.group_lid;
        Ok((id, lid))
    }
}

impl Drop for Id {
    fn drop(&mut self) {
        // SAFETY: the id is ours, and every event was acknowledged when it was read.
        release("rdma_destroy_id", || unsafe { rdma_destroy_id(self.raw) });
    }
}

/// `struct sockaddr_ib`, which names a group by its GID.
#[repr(C)]
struct IbAddress {
    family: u16,
    pkey: u16,
    flow: u32,
    gid: [u8; 16],
    service: [u64; 3],
}

impl IbAddress {
    fn new(gid: Ipv6Addr) -> Self {
        Self { family: AF_IB, pkey: 0xffff, flow: 0, gid: gid.octets(), service: [0; 3] }
    }
}

fn parameters(qp: &Qp, how: &Connection) -> rdma_conn_param {
    rdma_conn_param {
        responder_resources: how.reads_served,
        initiator_depth: how.reads_issued,
        retry_count: how.retries.count,
        rnr_retry_count: how.retries.rnr_count,
        qp_num: qp.number(),
        // SAFETY: a plain C struct.
        ..unsafe { blank() }
    }
}

/// rdma_cm picks a port that is free among its own ids. Software iWARP then binds a TCP socket to
/// the same number, which any program may hold. Each new id gets another port.
fn on_a_free_port(attempt: &dyn Fn() -> Result<Id>) -> Result<Id> {
    for _ in 1..PORTS_TO_TRY {
        match attempt() {
            Err(Error { errno: libc::EADDRINUSE, .. }) => {}
            outcome => return outcome,
        }
    }
    attempt()
}

pub(crate) struct Listener(Id);

impl Listener {
    /// Listens on a free port of `address`.
    pub(crate) fn bind(address: SocketAddr, traffic_class: u8) -> Result<Self> {
        on_a_free_port(&|| Self::bind_once(address, traffic_class)).map(Self)
    }

    fn bind_once(address: SocketAddr, traffic_class: u8) -> Result<Id> {
        let id = Id::for_connection(&Events::new()?, traffic_class)?;
        id.bind(address)?;
        // SAFETY: the id is alive.
        status("rdma_listen", format_args!(""), || unsafe { rdma_listen(id.raw, 8) })?;
        Ok(id)
    }

    pub(crate) fn port(&self) -> u16 {
        // SAFETY: the id is alive.
        u16::from_be(unsafe { rdma_get_src_port(self.0.raw) })
    }

    /// Waits for a request and answers it with `qp`.
    pub(crate) fn accept(&self, qp: &Qp, how: &Connection, limit: Duration) -> Result<Id> {
        let events = &self.0.events;
        let request =
            events.expect("rdma_listen", &[Kind::RDMA_CM_EVENT_CONNECT_REQUEST], limit)?;
        let id = Id { raw: request.id, events: events.clone() };
        id.check_device(qp)?;
        id.make_ready(qp, how)?;
        // SAFETY: the id is alive, and the parameters outlive the call.
        let accept = || unsafe { rdma_accept(id.raw, &mut parameters(qp, how)) };
        status("rdma_accept", format_args!("QP {}", qp.number()), accept)?;
        Ok(id)
    }
}

pub(crate) struct Dialer {
    events: Arc<Events>,
    from: SocketAddr,
    to: SocketAddr,
}

impl Dialer {
    pub(crate) fn new(from: SocketAddr, to: SocketAddr) -> Result<Self> {
        Ok(Self { events: Events::new()?, from, to })
    }

    /// Resolves the path and asks the listener for a connection to `qp`.
    pub(crate) fn dial(&self, qp: &Qp, how: &Connection, limit: Duration) -> Result<Id> {
        on_a_free_port(&|| self.dial_once(qp, how, limit))
    }

    fn dial_once(&self, qp: &Qp, how: &Connection, limit: Duration) -> Result<Id> {
        let id = Id::for_connection(&self.events, how.route.traffic_class)?;
        id.bind(self.from)?;
        let to = SockAddr::from(self.to);
        let destination = to.as_ptr().cast_mut().cast();
        let milliseconds = limit.as_millis().min(i32::MAX as u128) as i32;
        // SAFETY: the id is alive, and the addresses and parameters outlive their calls.
        unsafe {
            let resolve = || rdma_resolve_addr(id.raw, null_mut(), destination, milliseconds);
            status("rdma_resolve_addr", format_args!("{}", self.to), resolve)?;
            self.events.expect("rdma_resolve_addr", &[Kind::RDMA_CM_EVENT_ADDR_RESOLVED], limit)?;
            id.check_device(qp)?;
            let route = || rdma_resolve_route(id.raw, milliseconds);
            status("rdma_resolve_route", format_args!(""), route)?;
            self.events.expect(
                "rdma_resolve_route",
                &[Kind::RDMA_CM_EVENT_ROUTE_RESOLVED],
                limit,
            )?;
            let connect = || rdma_connect(id.raw, &mut parameters(qp, how));
            status("rdma_connect", format_args!("QP {}", qp.number()), connect)?;
        }
        Ok(id)
    }
}
