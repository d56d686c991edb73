//! Queue pairs: creation, state and multicast.

use std::ffi::c_int;
use std::mem::MaybeUninit;

use rdma_sys::ibv_qp_state::{IBV_QPS_INIT, IBV_QPS_RTS};
use rdma_sys::ibv_qp_type::IBV_QPT_UC;
use rdma_sys::{
    ibv_qp_attr, ibv_qp_ex, ibv_qp_init_attr, ibv_qp_init_attr_ex, ibv_qp_init_attr_mask,
};

use super::cq::Cq;
use super::device::Context;
use super::domain::Pd;
use super::extended_post::{self, Batch};
use super::sink_post::{self, Sink};
use super::srq::Srq;
use super::{blank, c_pointer, create, destroy, status};
use crate::adapter::{self, QpSetup};
use crate::config::{Fault, QpFault, fault};
use crate::work::Op;
use crate::{Errno, require};

const HAS_PD: u32 = ibv_qp_init_attr_mask::IBV_QP_INIT_ATTR_PD.0;
const HAS_FLAGS: u32 = ibv_qp_init_attr_mask::IBV_QP_INIT_ATTR_CREATE_FLAGS.0;
const HAS_OPERATIONS: u32 = ibv_qp_init_attr_mask::IBV_QP_INIT_ATTR_SEND_OPS_FLAGS.0;

/// A classic queue pair is the beginning of an extended one.
#[repr(C)]
pub(crate) struct Qp {
    pub base: ibv_qp_ex,
    pub(super) sink: Option<Sink>,
    pub(super) batch: Batch,
    signal_all: bool,
}

impl Qp {
    pub(super) fn number(&self) -> u32 {
        self.base.qp_base.qp_num
    }

    pub(super) fn srq(&self) -> Option<&Srq> {
        // SAFETY: it is null or one of our handles, which cannot be destroyed while in use.
        unsafe { self.base.qp_base.srq.cast::<Srq>().as_ref() }
    }
}

pub(crate) extern "C" fn ibv_create_qp(pd: &Pd, init: &mut ibv_qp_init_attr) -> *mut Qp {
    let ibv_qp_init_attr { qp_context, send_cq, recv_cq, srq, cap, qp_type, sq_sig_all } = *init;
    let mut extended = ibv_qp_init_attr_ex {
        qp_context,
        send_cq,
        recv_cq,
        srq,
        cap,
        qp_type,
        sq_sig_all,
        ..blank()
    };
    (extended.comp_mask, extended.pd) = (HAS_PD, c_pointer(pd));
    let qp = create_qp_ex(pd.context(), &mut extended);
    init.cap = extended.cap;
    qp
}

pub(super) extern "C" fn create_qp_ex(
    context: &Context,
    init: &mut ibv_qp_init_attr_ex,
) -> *mut Qp {
    if init.qp_type == IBV_QPT_UC && fault(Fault::UcNoErrno) {
        return std::ptr::null_mut();
    }
    create("create_qp", || {
        let is_plain = init.comp_mask & !(HAS_PD | HAS_FLAGS | HAS_OPERATIONS) == 0
            && (init.comp_mask & HAS_FLAGS == 0 || init.create_flags == 0);
        require(is_plain, libc::EOPNOTSUPP)?;
        require(init.comp_mask & HAS_PD != 0, libc::EINVAL)?;
        let signal_all = init.sq_sig_all != 0;
        let mut qp =
            Box::new(Qp { base: blank(), sink: None, batch: Batch::default(), signal_all });
        let base = &mut qp.base.qp_base;
        (base.context, base.qp_context, base.pd) = (c_pointer(context), init.qp_context, init.pd);
        (base.send_cq, base.recv_cq, base.srq) = (init.send_cq, init.recv_cq, init.srq);
        base.qp_type = init.qp_type;

        let (setup, cqs) = check(context, init, &qp)?;
        if init.comp_mask & HAS_OPERATIONS != 0 {
            enable_operations(&mut qp.base, &setup, init.send_ops_flags)?;
        }
        let cap = setup.cap;
        let number = adapter::with(|adapter| adapter.create_qp(setup))?;
        (qp.base.qp_base.qp_num, qp.base.qp_base.handle, init.cap) = (number, number, cap);
        qp.sink = Sink::new(&qp, cqs, &cap, signal_all);
        adapter::with(|adapter| adapter.qp(number).0.sunk = qp.sink.as_ref().map(Sink::queues));
        Ok(qp)
    })
}

/// The queue pair as granted, and its send and receive CQs.
fn check<'a>(
    context: &Context,
    init: &ibv_qp_init_attr_ex,
    qp: &Qp,
) -> Result<(QpSetup, [&'a Cq; 2]), Errno> {
    // SAFETY: each is null or one of our handles.
    let (Some(pd), Some(send_cq), Some(recv_cq)) = (unsafe {
        (init.pd.as_ref(), init.send_cq.cast::<Cq>().as_ref(), init.recv_cq.cast::<Cq>().as_ref())
    }) else {
        return Err(libc::EINVAL);
    };
    let owners = [pd.context, send_cq.base.context, recv_cq.base.context];
    require(owners == [c_pointer(context); 3], libc::EINVAL)?;
    let mut setup = QpSetup {
        device: context.device,
        transport: init.qp_type,
        pd: pd.handle,
        send_cq: send_cq.base.handle,
        recv_cq: recv_cq.base.handle,
        srq: qp.srq().map(|srq| srq.base.handle),
        cap: init.cap,
        signal_all: qp.signal_all && !fault(QpFault::SignalAllIgnored),
        errors: context.reporter(qp),
        user_index: 0,
        scatters_to_cqe: false,
    };
    setup.cap = adapter::grant(&setup)?;
    Ok((setup, [send_cq, recv_cq]))
}

/// Fills in the `ibv_wr_*` calls. Bit N of `wanted` is opcode N; the rest stay null.
fn enable_operations(qp: &mut ibv_qp_ex, setup: &QpSetup, wanted: u64) -> Result<(), Errno> {
    let supported = Op::ALL.into_iter().filter(|&op| adapter::Qp::supports(setup, op));
    require(wanted & !supported.map(|op| 1 << op as u64).sum::<u64>() == 0, libc::EOPNOTSUPP)?;
    if setup.device.sink {
        sink_post::install(qp)
    } else {
        extended_post::install(qp)
    }
    for op in Op::ALL.into_iter().filter(|&op| wanted >> op as u64 & 1 == 0) {
        match op {
            Op::Write => qp.wr_rdma_write = None,
            Op::WriteImm => qp.wr_rdma_write_imm = None,
            Op::Send => qp.wr_send = None,
            Op::SendImm => qp.wr_send_imm = None,
            Op::Read => qp.wr_rdma_read = None,
            Op::CompareSwap => qp.wr_atomic_cmp_swp = None,
            Op::FetchAdd => qp.wr_atomic_fetch_add = None,
        }
    }
    Ok(())
}

pub(crate) extern "C" fn ibv_qp_to_qp_ex(qp: &Qp) -> Option<&Qp> {
    qp.base.wr_start.and(Some(qp))
}

pub(crate) extern "C" fn ibv_modify_qp(qp: &mut Qp, attr: &ibv_qp_attr, mask: u32) -> c_int {
    status("modify_qp", || {
        require(!adapter::is_dead(), libc::EIO)?;
        let state = adapter::with(|adapter| {
            // Packets that have arrived meet the state from before.
            adapter.progress();
            let (inner, core) = adapter.qp(qp.number());
            inner.modify(core, attr, mask).map(|()| inner.attr.qp_state)
        })?;
        match (&qp.sink, std::mem::replace(&mut qp.base.qp_base.state, state) == state, state) {
            (Some(sink), false, IBV_QPS_INIT) => sink.receives.queue.open(),
            (Some(sink), false, IBV_QPS_RTS) => sink.sends.queue.open(),
            _ => {}
        }
        Ok(())
    })
}

pub(crate) extern "C" fn ibv_query_qp(
    qp: &mut Qp,
    attr: &mut MaybeUninit<ibv_qp_attr>,
    _mask: u32,
    init: &mut MaybeUninit<ibv_qp_init_attr>,
) -> c_int {
    status("query_qp", || {
        let now = adapter::with(|adapter| adapter.qp(qp.number()).0.query());
        let base = &mut qp.base.qp_base;
        base.state = now.qp_state;
        init.write(ibv_qp_init_attr {
            qp_context: base.qp_context,
            send_cq: base.send_cq,
            recv_cq: base.recv_cq,
            srq: base.srq,
            cap: now.cap,
            qp_type: base.qp_type,
            sq_sig_all: (qp.signal_all || fault(QpFault::QuerySignalsAll)).into(),
        });
        attr.write(now);
        Ok(())
    })
}

/// Only a message's last byte is sure to land after the rest.
pub(crate) extern "C" fn ibv_query_qp_data_in_order(_: &Qp) -> c_int {
    0
}

pub(crate) extern "C" fn ibv_destroy_qp(handle: *mut Qp) -> c_int {
    destroy("destroy_qp", handle, |qp| {
        adapter::with(|adapter| adapter.destroy_qp(qp.number()))?;
        sink_post::leave_srq(qp);
        Context::of(qp.base.qp_base.context).events.retire(handle as usize);
        Ok(())
    })
}

pub(crate) extern "C" fn ibv_attach_mcast(qp: &Qp, gid: &[u8; 16], lid: u16) -> c_int {
    status("attach_mcast", || adapter::with(|adapter| adapter.attach(qp.number(), *gid, lid)))
}

pub(crate) extern "C" fn ibv_detach_mcast(qp: &Qp, gid: &[u8; 16], lid: u16) -> c_int {
    status("detach_mcast", || adapter::with(|adapter| adapter.detach(qp.number(), *gid, lid)))
}
