//! What holds only under a real provider. `strictness` and `transfers` run under them too.

use rdma_sys::ibv_event_type::{IBV_EVENT_CQ_ERR, IBV_EVENT_QP_FATAL};
use rdma_sys::ibv_qp_state::IBV_QPS_RESET;
use rdma_sys::ibv_qp_type::{IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD};
use rdma_sys::ibv_wc_status::*;
use rdma_sys::*;

use super::rig::*;
use super::strictness::writes;
use super::transfers::with_srq;
use crate::os::errno;
use crate::work::{INLINE, Op, SIGNALED, SOLICITED};

/// Sends inline messages of many sizes, so that descriptors straddle the end of the ring.
fn go_round(a: &End, b: &End, messages: u64) {
    for id in 0..messages {
        let length = id as usize * 7 % 128 + 1;
        fastrand::fill(&mut a.bytes()[..length]);
        assert_eq!(b.receive(id, 128), 0);
        a.send(id, Op::Send, length as u32, b, SIGNALED | INLINE);
        let (sent, got) = (a.next(), b.next());
        assert_eq!((sent.wr_id, got.wr_id, got.byte_len), (id, id, length as u32));
        assert_eq!(a.bytes()[..length], b.bytes()[..length]);
    }
}

through!(mlx4 mlx5: the_rings_outlast_their_16_bit_counts, "roce", "", {
    let (a, b) = rc();
    go_round(&a, &b, 66_000);
});

through!(mlx4 mlx5: an_srq_follows_its_links, "roce", "", {
    let (a, b) = join(End::new(IBV_QPT_RC), End::with(IBV_QPT_RC, 64, with_srq), |_, _| {});
    go_round(&a, &b, 200);
});

through!(mlx4 mlx5: a_reset_starts_the_rings_afresh, "roce", "", {
    let (mut a, mut b) = rc();
    go_round(&a, &b, 5);
    for end in [&mut a, &mut b] {
        assert_eq!(end.modify(IBV_QPS_RESET, 1), 0);
        end.connect();
    }
    go_round(&a, &b, 50);
});

through!(mlx4 mlx5: what_the_provider_lets_through_fails_in_its_completion, "roce", "", {
    let (a, b) = pair(IBV_QPT_UC);
    assert_eq!(a.attempt(Op::Read, 8, &b), IBV_WC_LOC_QP_OP_ERR);
    let (a, b) = rc();
    a.send(0, Op::Read, 8, &b, INLINE);
    assert_eq!(a.next().status, IBV_WC_LOC_QP_OP_ERR);
});

through!(mlx4 mlx5: a_descriptor_of_1024_bytes_stalls_until_it_is_flushed, "infiniband", "", {
    let most = if crate::config::config().host.devices[0].name == "mlx4_0" { 900 } else { 956 };
    let large = End::with(IBV_QPT_UD, 64, |init| init.cap.max_inline_data = most);
    let (mut a, b) = join(large, End::new(IBV_QPT_UD), |_, _| {});
    for (id, length) in [(0, most - 16), (1, most - 15), (2, 8)] {
        a.send(id, Op::Send, length, &b, SIGNALED | INLINE);
    }
    assert_eq!(a.drain(), [0]);
    a.break_down();
    assert_eq!(a.drain(), [1, 2]);
});

through!(mlx4: a_send_waits_for_rts, "roce", "", {
    let (mut a, mut b) = (End::new(IBV_QPT_RC), End::new(IBV_QPT_RC));
    a.aim_at(b.number());
    b.aim_at(a.number());
    b.connect();
    let [init, rtr, rts] = a.steps();
    assert_eq!([a.modify(init.0, init.1), a.modify(rtr.0, rtr.1)], [0, 0]);
    a.send(5, Op::Write, 8, &b, SIGNALED);
    assert_eq!(a.drain(), []);
    assert_eq!((a.modify(rts.0, rts.1), a.drain()), (0, vec![5]));
});

through!(mlx4 mlx5: a_cq_overruns_at_the_size_that_it_reports, "roce", "", {
    let (a, b) = join(End::with(IBV_QPT_RC, 4, |_| {}), End::new(IBV_QPT_RC), |_, _| {});
    assert_eq!(c!((*a.cq).cqe), 7);
    writes(&a, &b, 7, 1).unwrap();
    assert_eq!(a.events(), []);
    writes(&a, &b, 1, 1).unwrap();
    assert_eq!(a.events(), [IBV_EVENT_CQ_ERR as u32, IBV_EVENT_QP_FATAL as u32]);
    assert_eq!(a.drain().len(), 7);
});

through!(mlx4 mlx5: arming_sees_unpolled_completions_once, "roce", "", {
    let (a, b) = rc();
    let deliver = |flags| {
        b.receive(0, 8);
        a.send(0, Op::Send, 8, &b, flags);
    };
    deliver(0);
    b.arm(true);
    assert_eq!(b.notifications(), 0);
    b.arm(false);
    b.arm(false);
    assert_eq!(b.notifications(), 1);
    deliver(SOLICITED);
    deliver(0);
    b.arm(true);
    assert_eq!((b.notifications(), b.drain().len()), (1, 3));
    b.arm(false);
    assert_eq!(b.notifications(), 0);
});

through!(mlx4 mlx5: destroying_takes_back_unread_events, "roce", "", {
    let (a, b) = join(End::with(IBV_QPT_RC, 1, |_| {}), End::new(IBV_QPT_RC), |_, _| {});
    a.arm(false);
    writes(&a, &b, 3, 1).unwrap();
    assert_eq!(c!([ibv_destroy_qp(a.qp), ibv_destroy_cq(a.cq)]), [0, 0]);
    assert_eq!((a.notifications(), a.events()), (0, vec![]));
});

through!(mlx5: doorbell_pages_run_out, "roce doorbell_pages=4", "", {
    // One page is the context's, and one is the queue pair's.
    let end = End::new(IBV_QPT_RC);
    let alloc = || c!(verbs(end.context).alloc_td.unwrap()(end.context, &mut std::mem::zeroed()));
    assert_eq!((0..).take_while(|_| !alloc().is_null()).count(), 4);
    assert_eq!(errno(), libc::ENOMEM);
});

through!(mlx4 mlx5: the_kernels_verbs_can_fail, "roce", "fail=reg_mr:EFAULT:2,fail=post_send:EIO", {
    let end = End::new(IBV_QPT_RC);
    assert!(c!(ibv_reg_mr(end.pd, end.mr.addr, 8, 0)).is_null() && errno() == libc::EFAULT);
    assert_eq!(writes(&end, &end, 2, 1), Err((libc::EIO, Some(0))));
});
