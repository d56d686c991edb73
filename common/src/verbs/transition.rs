//! Taking a queue pair through its states by hand, and reading it back.

use rdma_sys::ibv_qp_attr_mask as Mask;
use rdma_sys::*;

use super::call::{Result, blank, status};
use super::port::{mtu_bytes, mtu_code};
use super::{Access, AddressHandle, Capacity, QKEY, Qp, Route, Transport};

/// RC's retry counts and timers, in verbs' own codes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Retries {
    pub timeout: u8,
    pub count: u8,
    pub rnr_count: u8,
    pub rnr_timer: u8,
}

impl Default for Retries {
    /// 67 ms seven times for an acknowledgement; 0.64 ms without end for a receive.
    fn default() -> Self {
        Self { timeout: 14, count: 7, rnr_count: 7, rnr_timer: 12 }
    }
}

/// How to connect, apart from the peer queue pair's number.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub(crate) struct Connection {
    pub(crate) route: Route,
    pub(crate) mtu: u32,
    pub(crate) retries: Retries,
    /// What the peer may do through this queue pair.
    pub(crate) access: Access,
    pub(crate) pkey_index: u16,
    pub(crate) reads_issued: u8,
    pub(crate) reads_served: u8,
    pub(crate) send_psn: u32,
    pub(crate) receive_psn: u32,
}

impl Connection {
    pub(crate) fn new(route: Route, mtu: u32, access: Access) -> Self {
        Self {
            route,
            mtu,
            retries: Retries::default(),
            access,
            pkey_index: 0,
            reads_issued: 0,
            reads_served: 0,
            send_psn: 0,
            receive_psn: 0,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct QpState(pub(super) u32);

impl std::fmt::Display for QpState {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let names = ["RESET", "INIT", "RTR", "RTS", "SQD", "SQE", "ERR"];
        f.write_str(names.get(self.0 as usize).unwrap_or(&"unknown"))
    }
}

/// What `ibv_query_qp` reports.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Queried {
    pub(crate) state: QpState,
    pub capacity: Capacity,
    /// Unknown if the driver leaves it blank.
    pub(crate) mtu: Option<u32>,
    pub(crate) service_level: u8,
    /// Unknown without a global header.
    pub(crate) traffic_class: Option<u8>,
}

pub(super) fn entering(state: ibv_qp_state::Type) -> ibv_qp_attr {
    // SAFETY: a plain C struct.
    ibv_qp_attr { qp_state: state, ..unsafe { blank() } }
}

impl Qp {
    /// Takes a new queue pair to RTS. UD ignores `peer_qp` and the route's destination.
    pub(crate) fn connect(&self, how: &Connection, peer_qp: u32) -> Result<()> {
        if let Some(destination) = &self.destination {
            let handle = AddressHandle::new(&self.spec.domain, &how.route)?;
            destination.peer.get_or_init(|| (handle, peer_qp));
        }
        self.initialise(how)?;
        self.ready_to_receive(how, peer_qp)?;
        self.ready_to_send(how)
    }

    fn initialise(&self, how: &Connection) -> Result<()> {
        let mut to = entering(ibv_qp_state::IBV_QPS_INIT);
        (to.pkey_index, to.port_num) = (how.pkey_index, how.route.port);
        (to.qkey, to.qp_access_flags) = (QKEY, how.access.remote_bits());
        let own = match self.transport {
            Transport::Ud | Transport::Srd => Mask::IBV_QP_QKEY,
            Transport::Rc | Transport::Uc => Mask::IBV_QP_ACCESS_FLAGS,
        };
        self.modify(to, own | Mask::IBV_QP_PKEY_INDEX | Mask::IBV_QP_PORT)
    }

    fn ready_to_receive(&self, how: &Connection, peer_qp: u32) -> Result<()> {
        let mut to = entering(ibv_qp_state::IBV_QPS_RTR);
        (to.ah_attr, to.path_mtu) = (how.route.attributes(), mtu_code(how.mtu));
        (to.dest_qp_num, to.rq_psn) = (peer_qp, how.receive_psn);
        (to.max_dest_rd_atomic, to.min_rnr_timer) = (how.reads_served, how.retries.rnr_timer);
        let path =
            Mask::IBV_QP_AV | Mask::IBV_QP_PATH_MTU | Mask::IBV_QP_DEST_QPN | Mask::IBV_QP_RQ_PSN;
        let mask = match self.transport {
            Transport::Ud | Transport::Srd => Mask(0),
            Transport::Uc => path,
            Transport::Rc => path | Mask::IBV_QP_MAX_DEST_RD_ATOMIC | Mask::IBV_QP_MIN_RNR_TIMER,
        };
        self.modify(to, mask)
    }

    fn ready_to_send(&self, how: &Connection) -> Result<()> {
        let mut to = entering(ibv_qp_state::IBV_QPS_RTS);
        (to.sq_psn, to.max_rd_atomic) = (how.send_psn, how.reads_issued);
        let Retries { timeout, count, rnr_count, .. } = how.retries;
        (to.timeout, to.retry_cnt, to.rnr_retry) = (timeout, count, rnr_count);
        let retries = Mask::IBV_QP_TIMEOUT | Mask::IBV_QP_RETRY_CNT | Mask::IBV_QP_RNR_RETRY;
        let srd = self.spec.domain.device.limits.srd;
        let mask = match self.transport {
            Transport::Rc => retries | Mask::IBV_QP_MAX_QP_RD_ATOMIC,
            Transport::Srd if srd.is_some_and(|srd| srd.retries_rnr) => Mask::IBV_QP_RNR_RETRY,
            Transport::Uc | Transport::Ud | Transport::Srd => Mask(0),
        };
        self.modify(to, mask | Mask::IBV_QP_SQ_PSN)
    }

    /// Moves to the error state, which flushes all outstanding work.
    pub fn fail(&self) -> Result<()> {
        self.modify(entering(ibv_qp_state::IBV_QPS_ERR), Mask(0))
    }

    pub(super) fn modify(&self, mut to: ibv_qp_attr, mask: Mask) -> Result<()> {
        let verb = match to.qp_state {
            ibv_qp_state::IBV_QPS_INIT => "ibv_modify_qp to INIT",
            ibv_qp_state::IBV_QPS_RTR => "ibv_modify_qp from INIT to RTR",
            ibv_qp_state::IBV_QPS_RTS => "ibv_modify_qp from RTR to RTS",
            _ => "ibv_modify_qp to ERR",
        };
        let mask = (mask | Mask::IBV_QP_STATE).0 as i32;
        // SAFETY: the queue pair is alive, and the attributes outlive the call.
        let call = || unsafe { ibv_modify_qp(self.raw, &mut to, mask) };
        status(verb, format_args!("QP {}, mask {mask:#x}", self.number()), call)
    }

    pub fn query(&self) -> Result<Queried> {
        // SAFETY: plain C structs.
        let (mut found, mut made): (ibv_qp_attr, ibv_qp_init_attr) = unsafe { (blank(), blank()) };
        // EFA refuses to be asked for a path, which none of its queue pairs has.
        let path = Mask::IBV_QP_AV | Mask::IBV_QP_PATH_MTU;
        let path = if self.spec.domain.device.is_efa() { Mask(0) } else { path };
        let mask = Mask::IBV_QP_STATE | Mask::IBV_QP_CAP | path;
        // SAFETY: the queue pair is alive, and both structs are valid places for the answer.
        let call = || unsafe { ibv_query_qp(self.raw, &mut found, mask.0 as i32, &mut made) };
        status("ibv_query_qp", format_args!("QP {}", self.number()), call)?;
        Ok(Queried {
            state: QpState(found.qp_state),
            capacity: found.cap.into(),
            mtu: (found.path_mtu != 0).then(|| mtu_bytes(found.path_mtu)),
            service_level: found.ah_attr.sl,
            traffic_class: (found.ah_attr.is_global != 0)
                .then_some(found.ah_attr.grh.traffic_class),
        })
    }
}
