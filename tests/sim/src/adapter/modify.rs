//! `ibv_modify_qp`: each transition needs some attributes, allows some more and refuses the rest.

use rdma_sys::ibv_mtu::{IBV_MTU_256, IBV_MTU_4096};
use rdma_sys::ibv_qp_state::{
    IBV_QPS_ERR, IBV_QPS_INIT, IBV_QPS_RESET, IBV_QPS_RTR, IBV_QPS_RTS, IBV_QPS_SQD,
};
use rdma_sys::ibv_qp_type::{IBV_QPT_RC, IBV_QPT_UD};
use rdma_sys::{ibv_qp_attr, ibv_qp_attr_mask};

use super::drain::has_sqd;
use super::{Core, Qp, SRD};
use crate::config::{Fault, Provider, QpFault, config, fault};
use crate::fabric::{PSN_MASK, Route};
use crate::plain::blank;
use crate::{Errno, require};

macro_rules! masks {
    ($($name:ident = $flag:ident,)*) => { $(const $name: u32 = ibv_qp_attr_mask::$flag.0;)* };
}
masks! {
    STATE = IBV_QP_STATE,
    CUR_STATE = IBV_QP_CUR_STATE,
    DRAIN_EVENT = IBV_QP_EN_SQD_ASYNC_NOTIFY,
    ACCESS = IBV_QP_ACCESS_FLAGS,
    PKEY = IBV_QP_PKEY_INDEX,
    PORT = IBV_QP_PORT,
    QKEY = IBV_QP_QKEY,
    AV = IBV_QP_AV,
    MTU = IBV_QP_PATH_MTU,
    TIMEOUT = IBV_QP_TIMEOUT,
    RETRY = IBV_QP_RETRY_CNT,
    RNR_RETRY = IBV_QP_RNR_RETRY,
    RQ_PSN = IBV_QP_RQ_PSN,
    SQ_PSN = IBV_QP_SQ_PSN,
    RD_ATOMIC = IBV_QP_MAX_QP_RD_ATOMIC,
    DEST_RD_ATOMIC = IBV_QP_MAX_DEST_RD_ATOMIC,
    RNR_TIMER = IBV_QP_MIN_RNR_TIMER,
    DEST_QP = IBV_QP_DEST_QPN,
}

/// The required and the optional attributes of a transition that exists.
fn rules(transport: u32, from: u32, to: u32) -> Option<(u32, u32)> {
    let rc = |mask| if transport == IBV_QPT_RC { mask } else { 0 };
    let srd = |mask| if transport == SRD { mask } else { 0 };
    let is_addressed = [IBV_QPT_UD, SRD].contains(&transport);
    let (rights, path) =
        if is_addressed { (QKEY, 0) } else { (ACCESS, AV | MTU | DEST_QP | RQ_PSN) };
    let running = CUR_STATE | rights | rc(RNR_TIMER);
    Some(match (from, to) {
        (IBV_QPS_RESET, IBV_QPS_ERR) => return None,
        (_, IBV_QPS_RESET | IBV_QPS_ERR) => (0, 0),
        (IBV_QPS_RESET, IBV_QPS_INIT) => (PKEY | PORT | rights, 0),
        (IBV_QPS_INIT, IBV_QPS_INIT) if fault(QpFault::TransitionRefused) => return None,
        (IBV_QPS_INIT, IBV_QPS_INIT) => (0, PKEY | PORT | rights),
        (IBV_QPS_INIT, IBV_QPS_RTR) => (path | rc(DEST_RD_ATOMIC | RNR_TIMER), PKEY | rights),
        (IBV_QPS_RTR, IBV_QPS_RTS) => {
            (SQ_PSN | rc(TIMEOUT | RETRY | RNR_RETRY | RD_ATOMIC), running | srd(RNR_RETRY))
        }
        (IBV_QPS_RTS | IBV_QPS_SQD, IBV_QPS_RTS) => (0, running),
        (IBV_QPS_RTS, IBV_QPS_SQD) if has_sqd() => (0, DRAIN_EVENT),
        (IBV_QPS_SQD, IBV_QPS_SQD) => (0, PKEY | rights | rc(RNR_TIMER)),
        (IBV_QPS_ERR, IBV_QPS_RTS) if fault(QpFault::TransitionAny) => (0, 0),
        _ => return None,
    })
}

/// Whether `mask` has all that is required, and nothing more that is not optional.
fn mask_fits(mask: u32, (required, optional): (u32, u32)) -> bool {
    let forgiven = if fault(QpFault::MaskMissing) { required & RNR_RETRY } else { 0 };
    let tolerated = if fault(QpFault::MaskExtra) { TIMEOUT & !required } else { 0 };
    (mask | forgiven) & !(STATE | optional | tolerated) == required
        || mask & STATE == 0 && fault(QpFault::MaskStateless)
}

impl Qp {
    /// Changes nothing unless all is well.
    pub(crate) fn modify(
        &mut self,
        core: &mut Core,
        new: &ibv_qp_attr,
        mask: u32,
    ) -> Result<(), Errno> {
        let has = |flag| mask & flag != 0;
        let state = if has(STATE) { new.qp_state } else { self.attr.qp_state };
        if self.port.iwarp {
            return self.modify_stream(core, state);
        }
        let rules = rules(self.setup.transport, self.attr.qp_state, state);
        if fault(QpFault::ModifyPartial) {
            self.store(new, mask & RNR_TIMER);
        }
        require(rules.is_some_and(|rules| mask_fits(mask, rules)), libc::EINVAL)?;
        let device = self.setup.device;
        let port = if has(PORT) { device.port(new.port_num.into()) } else { Some(self.port) };
        let port = port.ok_or(libc::EINVAL)?;
        let in_range = (!has(PKEY) || usize::from(new.pkey_index) < port.pkeys().len())
            && (!has(MTU) || (IBV_MTU_256..=IBV_MTU_4096).contains(&new.path_mtu))
            && (!has(AV) || new.ah_attr.port_num == port.number)
            && (!has(DEST_QP) || new.dest_qp_num <= PSN_MASK)
            && (!has(TIMEOUT) || new.timeout < 32 && new.retry_cnt < 8 && new.rnr_retry < 8)
            && (!has(RNR_TIMER) || new.min_rnr_timer < 32)
            && (!has(RD_ATOMIC) || u32::from(new.max_rd_atomic) <= device.max_rd_atom)
            && (!has(DEST_RD_ATOMIC) || u32::from(new.max_dest_rd_atomic) <= device.max_rd_atom);
        require(in_range || has(RD_ATOMIC) && fault(QpFault::ValuesUnchecked), libc::EINVAL)?;
        if has(AV) {
            self.route = Route::new(port, &new.ah_attr)?;
        }
        self.port = port;
        let is_ignored = state == self.attr.qp_state && fault(QpFault::OptionalIgnored);
        self.store(new, if is_ignored { mask & !QKEY } else { mask });
        match state {
            IBV_QPS_RESET => self.reset(core),
            IBV_QPS_ERR => self.enter_error(core),
            IBV_QPS_INIT => core.wire.switch.place(self.number, port),
            _ => {}
        }
        let before = std::mem::replace(&mut self.attr.qp_state, state);
        self.attr.cur_qp_state = state;
        self.follow_drain(core, before, has(DRAIN_EVENT) && new.en_sqd_async_notify != 0);
        Ok(())
    }

    /// The attributes as the driver reports them.
    pub(crate) fn query(&self) -> ibv_qp_attr {
        // SAFETY: the struct is plain data.
        let mut now = unsafe { std::ptr::read(&self.attr) };
        now.cur_qp_state = now.qp_state;
        // mlx5 keeps RoCE's SL as a priority, which it does not read back.
        let is_mlx5 = config().host.provider == Some(Provider::Mlx5);
        if fault(Fault::QuerySlZero) || is_mlx5 && self.port.ethernet {
            now.ah_attr.sl = 0;
        }
        if fault(Fault::QueryClassShifted) {
            now.ah_attr.grh.traffic_class >>= 2;
        }
        if fault(QpFault::QueryPsnNarrow) {
            now.rq_psn &= 0xffff;
        }
        if fault(Fault::QueryBlank) {
            now.ah_attr = blank();
        }
        now
    }

    /// From here on `rq_psn` and `sq_psn` advance with the traffic.
    fn store(&mut self, new: &ibv_qp_attr, mask: u32) {
        macro_rules! copy {
            ($($flag:ident $field:ident,)*) => {
                $(if mask & $flag != 0 { self.attr.$field = new.$field; })*
            };
        }
        copy! {
            ACCESS qp_access_flags, PKEY pkey_index, PORT port_num, QKEY qkey, AV ah_attr,
            MTU path_mtu, TIMEOUT timeout, RETRY retry_cnt, RNR_RETRY rnr_retry, RQ_PSN rq_psn,
            SQ_PSN sq_psn, RD_ATOMIC max_rd_atomic, DEST_RD_ATOMIC max_dest_rd_atomic,
            RNR_TIMER min_rnr_timer, DEST_QP dest_qp_num,
        }
        self.attr.rq_psn &= PSN_MASK;
        self.attr.sq_psn &= PSN_MASK;
    }
}
