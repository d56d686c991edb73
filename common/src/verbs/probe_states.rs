//! A queue pair's states and attributes, one by one and unchecked.
//!
//! `transition` makes only the calls that are right. A probe must also make the wrong ones, so here
//! any attribute may have any value and go with any change of state.

use std::fmt;
use std::net::Ipv6Addr;
use std::sync::Arc;

use rdma_sys::ibv_qp_attr_mask as Mask;
use rdma_sys::*;

use super::call::{Result, blank, status};
use super::port::mtu_code;
use super::transition::QpState;
use super::{AddressHandle, Connection, Domain, Gid, QKEY, Qp};

impl QpState {
    pub const RESET: Self = Self(ibv_qp_state::IBV_QPS_RESET);
    pub const INIT: Self = Self(ibv_qp_state::IBV_QPS_INIT);
    pub const RTR: Self = Self(ibv_qp_state::IBV_QPS_RTR);
    pub const RTS: Self = Self(ibv_qp_state::IBV_QPS_RTS);
    pub const SQD: Self = Self(ibv_qp_state::IBV_QPS_SQD);
    pub const SQE: Self = Self(ibv_qp_state::IBV_QPS_SQE);
    pub const ERR: Self = Self(ibv_qp_state::IBV_QPS_ERR);
}

macro_rules! attributes {
    ($($variant:ident $mask:ident $($field:ident).+,)*) => {
        /// A field of `struct ibv_qp_attr`, which it displays as. Those of the address vector are
        /// all set together.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[non_exhaustive]
        pub enum Attribute { $($variant),* }

        impl Attribute {
            fn mask(self) -> u32 {
                match self { $(Self::$variant => Mask::$mask.0),* }
            }
        }

        impl fmt::Display for Attribute {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(match self { $(Self::$variant => stringify!($($field).+)),* })
            }
        }

        #[allow(clippy::unnecessary_cast, reason = "the fields have several widths")]
        impl Attributes {
            /// In verbs' own codes.
            pub fn get(&self, attribute: Attribute) -> u32 {
                match attribute { $(Attribute::$variant => self.0.$($field).+ as u32),* }
            }

            /// A value is cut to the width of its field in C.
            pub fn set(&mut self, attribute: Attribute, value: u32) {
                match attribute { $(Attribute::$variant => self.0.$($field).+ = value as _),* }
            }
        }
    };
}

attributes! {
    CurrentState IBV_QP_CUR_STATE cur_qp_state,
    DrainEvent IBV_QP_EN_SQD_ASYNC_NOTIFY en_sqd_async_notify,
    Draining IBV_QP_STATE sq_draining,
    Access IBV_QP_ACCESS_FLAGS qp_access_flags,
    PkeyIndex IBV_QP_PKEY_INDEX pkey_index,
    Port IBV_QP_PORT port_num,
    Qkey IBV_QP_QKEY qkey,
    Mtu IBV_QP_PATH_MTU path_mtu,
    Timeout IBV_QP_TIMEOUT timeout,
    RetryCount IBV_QP_RETRY_CNT retry_cnt,
    RnrRetry IBV_QP_RNR_RETRY rnr_retry,
    RnrTimer IBV_QP_MIN_RNR_TIMER min_rnr_timer,
    SendPsn IBV_QP_SQ_PSN sq_psn,
    ReceivePsn IBV_QP_RQ_PSN rq_psn,
    ReadsIssued IBV_QP_MAX_QP_RD_ATOMIC max_rd_atomic,
    ReadsServed IBV_QP_MAX_DEST_RD_ATOMIC max_dest_rd_atomic,
    PeerQp IBV_QP_DEST_QPN dest_qp_num,
    PeerLid IBV_QP_AV ah_attr.dlid,
    IsGlobal IBV_QP_AV ah_attr.is_global,
    SourceGid IBV_QP_AV ah_attr.grh.sgid_index,
    TrafficClass IBV_QP_AV ah_attr.grh.traffic_class,
    HopLimit IBV_QP_AV ah_attr.grh.hop_limit,
    FlowLabel IBV_QP_AV ah_attr.grh.flow_label,
    SendDepth IBV_QP_CAP cap.max_send_wr,
    ReceiveDepth IBV_QP_CAP cap.max_recv_wr,
    SendSges IBV_QP_CAP cap.max_send_sge,
    ReceiveSges IBV_QP_CAP cap.max_recv_sge,
}

pub struct Attributes(ibv_qp_attr);

impl Clone for Attributes {
    fn clone(&self) -> Self {
        // SAFETY: the struct is plain integers.
        Self(unsafe { std::ptr::read(&self.0) })
    }
}

impl Attributes {
    /// The port, the path and the timers of `how`.
    pub(crate) fn of(how: &Connection) -> Self {
        // SAFETY: a plain C struct.
        let mut all: ibv_qp_attr = unsafe { blank() };
        (all.port_num, all.pkey_index, all.qkey) = (how.route.port, how.pkey_index, QKEY);
        (all.ah_attr, all.path_mtu) = (how.route.attributes(), mtu_code(how.mtu));
        (all.timeout, all.retry_cnt) = (how.retries.timeout, how.retries.count);
        (all.rnr_retry, all.min_rnr_timer) = (how.retries.rnr_count, how.retries.rnr_timer);
        Self(all)
    }

    pub fn state(&self) -> QpState {
        QpState(self.0.qp_state)
    }

    pub fn peer_gid(&self) -> Ipv6Addr {
        // SAFETY: both members of the union are plain bytes.
        unsafe { self.0.ah_attr.grh.dgid.raw }.into()
    }

    /// Gives the path a global header with these addresses, even where a LID would do.
    pub fn route_to(&mut self, from: &Gid, to: Ipv6Addr) {
        let path = &mut self.0.ah_attr;
        (path.is_global, path.grh.sgid_index) = (1, from.index as u8);
        (path.grh.dgid.raw, path.grh.hop_limit) = (to.octets(), path.grh.hop_limit.max(1));
    }

    /// A handle for datagrams that follow the address vector.
    pub fn address_handle(&self, domain: &Arc<Domain>) -> Result<AddressHandle> {
        let to = self.peer_gid().to_canonical();
        AddressHandle::at(domain, self.clone().0.ah_attr, format_args!("to {to}"))
    }
}

fn mask_of(attributes: &[Attribute], with_state: bool) -> i32 {
    let state = if with_state { Mask::IBV_QP_STATE.0 } else { 0 };
    attributes.iter().fold(state, |mask, attribute| mask | attribute.mask()) as i32
}

impl Qp {
    /// `ibv_modify_qp` with exactly `which` of `values`, and with a state only if one is given.
    pub fn change(
        &self,
        state: Option<QpState>,
        which: &[Attribute],
        values: &Attributes,
    ) -> Result<()> {
        let (mut to, mask) = (values.clone().0, mask_of(which, state.is_some()));
        to.qp_state = state.unwrap_or(QpState::RESET).0;
        let name = state.map_or("the same state".into(), |state| state.to_string());
        // SAFETY: the queue pair is alive, and the attributes outlive the call.
        let call = || unsafe { ibv_modify_qp(self.raw, &mut to, mask) };
        status(
            "ibv_modify_qp",
            format_args!("QP {} to {name}, mask {mask:#x}", self.number()),
            call,
        )
    }

    /// `ibv_query_qp` for the state and `which`. Other fields of the answer mean nothing.
    pub fn read_back(&self, which: &[Attribute]) -> Result<Attributes> {
        Ok(Attributes(self.query_both(which)?.0))
    }

    /// Whether `ibv_query_qp` says that every send completes, whatever its flags.
    pub fn reports_signalling_all(&self) -> Result<bool> {
        Ok(self.query_both(&[])?.1.sq_sig_all != 0)
    }

    fn query_both(&self, which: &[Attribute]) -> Result<(ibv_qp_attr, ibv_qp_init_attr)> {
        // SAFETY: plain C structs.
        let (mut found, mut made): (ibv_qp_attr, ibv_qp_init_attr) = unsafe { (blank(), blank()) };
        // SAFETY: the queue pair is alive, and both structs are valid places for the answer.
        let call =
            || unsafe { ibv_query_qp(self.raw, &mut found, mask_of(which, true), &mut made) };
        status("ibv_query_qp", format_args!("QP {}", self.number()), call)?;
        Ok((found, made))
    }
}
