//! The real libefa over the model: that SRD is as hard on a program as the README says.

use std::ffi::c_void;
use std::ptr::null_mut;

use rdma_sys::ibv_qp_state::{IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS};
use rdma_sys::ibv_qp_type::IBV_QPT_DRIVER;
use rdma_sys::ibv_wc_status::IBV_WC_SUCCESS;
use rdma_sys::*;

use super::rig::*;
use crate::plain::blank;
use crate::work::{Op, SIGNALED};

const MESSAGES: u32 = 64;
const SEND_AND_READ: u64 = 0x14;
const LOCAL_WRITE_AND_REMOTE_READ: u32 = 0x5;

type CreateQp =
    extern "C" fn(*mut ibv_context, *mut ibv_qp_init_attr_ex, *mut [u64; 2], u32) -> *mut ibv_qp;

/// An SRD queue pair that is ready to send.
fn srd() -> End {
    let context = c!(ibv_open_device(*ibv_get_device_list(null_mut())));
    let (pd, cq) =
        c!((ibv_alloc_pd(context), ibv_create_cq(context, 256, null_mut(), null_mut(), 0)));
    let mut init = ibv_qp_init_attr_ex { send_cq: cq, recv_cq: cq, pd, ..blank() };
    // The mask names the protection domain and the operations.
    (init.qp_type, init.comp_mask) = (IBV_QPT_DRIVER, 0x41);
    init.send_ops_flags = SEND_AND_READ;
    (init.cap.max_send_wr, init.cap.max_recv_wr) = (MESSAGES, MESSAGES);
    (init.cap.max_send_sge, init.cap.max_recv_sge) = (1, 1);
    let library = c!(libc::dlopen(c"libefa.so.1".as_ptr(), libc::RTLD_NOW));
    let create = c!(libc::dlsym(library, c"efadv_create_qp_ex".as_ptr()));
    let create = c!(std::mem::transmute::<*mut c_void, CreateQp>(create));
    let qp = create(context, &mut init, &mut [0; 2], 16);
    let (mr, channel) = (register(pd, LOCAL_WRITE_AND_REMOTE_READ), null_mut());
    let mut end = End { context, pd, channel, cq, qp, cap: init.cap, mr, attr: blank() };
    (end.attr.port_num, end.attr.qkey) = (1, QKEY);
    for (state, mask) in [(IBV_QPS_INIT, 0x71), (IBV_QPS_RTR, 0x1), (IBV_QPS_RTS, 0x1_0001)] {
        assert_eq!(end.modify(state, mask), 0);
    }
    end
}

/// An address handle for the one port that every end is on.
fn handle(end: &End) -> *mut ibv_ah {
    let mut attr = ibv_ah_attr { is_global: 1, port_num: 1, ..blank() };
    assert_eq!(c!(ibv_query_gid(end.context, 1, 0, &mut attr.grh.dgid)), 0);
    c!(ibv_create_ah(end.pd, &mut attr))
}

/// Posts a SEND or a READ for each of `lengths` in one batch. Its length is also its id.
fn post(from: &End, op: Op, lengths: &[u32], to: &End) {
    let (qp, handle) = (c!(ibv_qp_to_qp_ex(from.qp)), handle(from));
    c!(ibv_wr_start(qp));
    for &length in lengths {
        c!(((*qp).wr_id, (*qp).wr_flags) = (length.into(), SIGNALED));
        match op {
            Op::Read => c!(ibv_wr_rdma_read(qp, to.mr.rkey, to.mr.addr as u64)),
            _ => c!(ibv_wr_send(qp)),
        }
        c!(ibv_wr_set_sge(qp, from.mr.lkey, from.mr.addr as u64, length));
        c!(ibv_wr_set_ud_addr(qp, handle, to.number(), QKEY));
    }
    assert_eq!(c!(ibv_wr_complete(qp)), 0);
}

through!(efa: every_message_comes_once_and_nothing_is_in_order, "roce", "", {
    let (a, b, lengths) = (srd(), srd(), Vec::from_iter(1..=MESSAGES));
    lengths.iter().for_each(|&id| assert_eq!(b.receive(id.into(), MESSAGES), 0));
    post(&a, Op::Send, &lengths, &b);
    let sent = Vec::from_iter(lengths.iter().map(|_| a.next().wr_id as u32));
    let arrivals = lengths.iter().map(|_| b.next());
    let (arrived, used): (Vec<_>, Vec<_>) = arrivals.map(|it| (it.byte_len, it.wr_id as u32)).unzip();
    // The few late messages alone would turn the order back about 4 times, and the choice some 30.
    let steps_back = arrived.windows(2).filter(|pair| pair[1] < pair[0]).count();
    assert!(steps_back >= 12, "{arrived:?}");
    for mut order in [sent, arrived, used] {
        assert_ne!(order, lengths);
        order.sort_unstable();
        assert_eq!(order, lengths);
    }
});

through!(efa: a_read_needs_an_address_handle_at_the_responder, "roce", "", {
    let (a, b) = (srd(), srd());
    b.bytes()[..8].fill(7);
    post(&a, Op::Read, &[8], &b);
    assert_eq!((a.next().vendor_err, a.bytes()[0]), (14, 0));
    handle(&b);
    post(&a, Op::Read, &[8], &b);
    assert_eq!((a.next().status, a.bytes()[7]), (IBV_WC_SUCCESS, 7));
});
