//! Sound work does what it should.

use std::time::{Duration, Instant};

use rdma_sys::ibv_qp_type::{IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD};
use rdma_sys::ibv_wc_status::IBV_WC_SUCCESS;
use rdma_sys::*;

use super::rig::*;
use crate::plain::blank;
use crate::work::{INLINE, Op, SIGNALED};

fn moves_bytes(transport: u32, ops: &[Op]) {
    let (a, b) = pair(transport);
    for (&op, length) in ops.iter().flat_map(|op| [0, 1, 1025, 100_001].map(|length| (op, length)))
    {
        let (from, to) =
            if op == Op::Read { (b.bytes(), a.bytes()) } else { (a.bytes(), b.bytes()) };
        fastrand::fill(from);
        to.fill(0);
        let mut wr = a.request(7, op, length, &b);
        wr.imm_data_invalidated_rkey_union.imm_data = 42;
        if op.needs_receive() {
            b.receive(8, length);
        }
        a.post(&mut [wr]).unwrap();
        let sent = a.next();
        assert_eq!((sent.wr_id, sent.status, sent.opcode), (7, IBV_WC_SUCCESS, op.completes_as()));
        if op.needs_receive() {
            let got = b.next();
            let immediate = if op.has_immediate() { (42, 2) } else { (0, 0) };
            assert_eq!(
                (got.wr_id, got.byte_len, (got.immediate, got.flags)),
                (8, length, immediate)
            );
        }
        let length = length as usize;
        assert!(to[..length] == from[..length] && to[length] == 0);
    }
}

everywhere!(rc_moves_bytes, "roce", "", moves_bytes(IBV_QPT_RC, &Op::ALL[..5]));
everywhere!(uc_moves_bytes, "infiniband", "", moves_bytes(IBV_QPT_UC, &Op::ALL[..4]));
everywhere!(retransmission_loses_nothing, "roce", "retransmit=3", {
    moves_bytes(IBV_QPT_RC, &Op::ALL[..5]);
    assert_eq!(counter("hw_counters/packet_seq_err"), 6);
});

everywhere!(atomics_return_the_old_value, "roce", "", {
    let (a, b) = rc();
    for (op, old, new) in [(Op::CompareSwap, 0, 0), (Op::FetchAdd, 0, 5), (Op::CompareSwap, 5, 9)] {
        assert_eq!(a.attempt(op, 8, &b), IBV_WC_SUCCESS);
        assert_eq!([&a.bytes()[..8], &b.bytes()[..8]], [old, new].map(u64::to_ne_bytes));
    }
});

everywhere!(a_datagram_follows_its_header, "roce", "", {
    let (a, b) = pair(IBV_QPT_UD);
    a.bytes().fill(7);
    b.receive(1, 4136);
    assert_eq!(a.attempt(Op::Send, 4096, &b), IBV_WC_SUCCESS);
    let got = b.next();
    assert_eq!((got.byte_len, got.src_qp, got.flags), (4136, a.number(), 1));
    assert_eq!(b.bytes()[36..42], [10, 0, 0, 1, 7, 7]);
});

everywhere!(each_member_of_a_group_gets_one_copy, "infiniband", "", {
    let ((mut a, b), (c, d)) = (pair(IBV_QPT_UD), pair(IBV_QPT_UD));
    let group = ibv_gid { raw: [0xff; 16] };
    for member in [&b, &c, &c, &d] {
        assert_eq!(c!(ibv_attach_mcast(member.qp, &group, 0xc001)), 0);
        member.receive(1, 100);
    }
    assert_eq!(c!(ibv_detach_mcast(d.qp, &group, 0xc001)), 0);
    let address = &mut a.attr.ah_attr;
    (address.is_global, address.grh.dgid, address.dlid) = (1, group, 0xc001);
    a.attr.dest_qp_num = 0xff_ffff;
    a.attempt(Op::Send, 8, &b);
    assert_eq!([&b, &c, &d].map(|end| end.drain().len()), [1, 1, 0]);
    assert_eq!(c!(ibv_destroy_qp(b.qp)), libc::EBUSY);
});

pub(super) fn with_srq(init: &mut ibv_qp_init_attr_ex) {
    let attr = ibv_srq_attr { max_wr: DEPTH, max_sge: 1, srq_limit: 0 };
    init.srq =
        c!(ibv_create_srq(init.pd, &mut ibv_srq_init_attr { srq_context: init.qp_context, attr }));
}

everywhere!(an_srq_keeps_its_receives_when_a_queue_pair_fails, "roce", "", {
    let (a, mut b) = join(End::new(IBV_QPT_RC), End::with(IBV_QPT_RC, 64, with_srq), |_, _| {});
    assert_eq!([b.receive(1, 8), b.receive(2, 8)], [0, 0]);
    a.attempt(Op::Send, 8, &b);
    b.break_down();
    assert_eq!(b.drain(), [1]);
    assert_eq!(b.events(), [ibv_event_type::IBV_EVENT_QP_LAST_WQE_REACHED as u32]);
});

/// Posts two WRITEs through `ibv_wr_*`, and polls them through `ibv_start_poll`.
fn extended_calls() -> (End, End) {
    let (mut a, b) = (End::new(IBV_QPT_RC), End::new(IBV_QPT_RC));
    let verbs = verbs(a.context);
    let cq =
        c!(verbs.create_cq_ex.unwrap()(a.context, &mut ibv_cq_init_attr_ex { cqe: 8, ..blank() }));
    let (send_cq, recv_cq, pd, cap) = (cq.cast(), a.cq, a.pd, a.cap);
    let mut init =
        ibv_qp_init_attr_ex { send_cq, recv_cq, pd, cap, qp_type: IBV_QPT_RC, ..blank() };
    (init.comp_mask, init.send_ops_flags) = (0x41, 1);
    a.qp = c!(verbs.create_qp_ex.unwrap()(a.context, &mut init));
    let (a, b) = join(a, b, |_, _| {});
    let qp = c!(ibv_qp_to_qp_ex(a.qp));
    let batch = |count| {
        c!(ibv_wr_start(qp));
        for id in 0..count {
            c!(((*qp).wr_id, (*qp).wr_flags) = (id, SIGNALED));
            c!(ibv_wr_rdma_write(qp, b.mr.rkey, b.mr.addr as u64 + id));
            c!(ibv_wr_set_inline_data(qp, (&raw const id).cast_mut().cast(), 4));
        }
        c!(ibv_wr_complete(qp))
    };
    assert_eq!([batch(u64::from(init.cap.max_send_wr) + 1), batch(2)], [libc::ENOMEM, 0]);
    let first = c!((ibv_start_poll(cq, &mut ibv_poll_cq_attr { comp_mask: 0 }), (*cq).wr_id));
    assert_eq!([first, c!((ibv_next_poll(cq), (*cq).wr_id))], [(0, 0), (0, 1)]);
    assert_eq!(c!(ibv_wc_read_opcode(cq)), ibv_wc_opcode::IBV_WC_RDMA_WRITE);
    assert_eq!(c!(ibv_next_poll(cq)), libc::ENOENT);
    c!(ibv_end_poll(cq));
    (a, b)
}

through!(verbs mlx5: a_batch_is_posted_whole_or_not_at_all, "roce", "", {
    assert_eq!(extended_calls().1.bytes()[..3], [0, 1, 0]);
});

through!(verbs mlx5: the_sink_counts_a_batch_and_moves_nothing, "sink", "", {
    let (a, b) = extended_calls();
    c!(ibv_destroy_qp(a.qp));
    assert_eq!(b.bytes()[..3], [0; 3]);
    assert_eq!(["counters/port_xmit_packets", "counters/port_xmit_data"].map(counter), [2, 2]);
});

everywhere!(the_sink_completes_a_receive_with_its_length, "sink", "", {
    for end in [End::new(IBV_QPT_RC), End::with(IBV_QPT_RC, 64, with_srq)] {
        let (end, _) = join(end, End::new(IBV_QPT_RC), |_, _| {});
        end.arm(false);
        end.receive(3, 77);
        let got = end.next();
        assert_eq!((got.wr_id, got.byte_len, got.opcode), (3, 77, ibv_wc_opcode::IBV_WC_RECV));
        assert_eq!(end.notifications(), 1);
    }
});

everywhere!(the_sink_takes_any_request_and_can_signal_all, "sink", "", {
    let all = End::with(IBV_QPT_RC, 64, |init| init.sq_sig_all = 1);
    let (a, b) = join(all, End::new(IBV_QPT_RC), |_, _| {});
    for (end, completions) in [(&a, &[0, 1, 2][..]), (&b, &[2])] {
        let mut list = [0, 1, 2].map(|id| end.request(id, Op::Write, 8, end));
        (list[0].send_flags, list[1].send_flags, list[1].num_sge) = (0, 0, 0);
        end.post(&mut list).unwrap();
        assert_eq!(end.drain(), completions);
        c!(ibv_destroy_qp(end.qp));
    }
    assert_eq!(["counters/port_xmit_packets", "counters/port_xmit_data"].map(counter), [6, 8]);
});

everywhere!(counters_count_packets_and_words, "roce", "", {
    let (a, b) = rc();
    a.attempt(Op::Write, 4100, &b);
    assert_eq!(["counters/port_xmit_packets", "counters/port_rcv_data"].map(counter), [5, 1025]);
});

fn takes_at_least(milliseconds: u64, op: Op, length: u32) {
    let ((a, b), start) = (rc(), Instant::now());
    assert_eq!(a.attempt(op, length, &b), IBV_WC_SUCCESS);
    assert!(start.elapsed() >= Duration::from_millis(milliseconds));
}

everywhere!(a_delay_is_kept_both_ways, "roce delay=20ms", "", takes_at_least(40, Op::Write, 1));
everywhere!(a_send_rate_is_kept, "roce send_rate=0.04", "", takes_at_least(50, Op::Write, 250_000));
everywhere!(
    a_receive_rate_is_kept,
    "roce receive_rate=0.04",
    "",
    takes_at_least(50, Op::Read, 250_000)
);
everywhere!(a_pair_is_slow, "roce; pair 1 1 rate=0.04", "", takes_at_least(50, Op::Write, 250_000));

/// The last byte that arrives of an inline WRITE whose source is spoilt right after the post.
pub(super) fn last_inline_byte(length: u32) -> u8 {
    let (a, b) = rc();
    a.bytes().fill(2);
    a.send(0, Op::Write, length, &b, SIGNALED | INLINE);
    a.bytes().fill(9);
    assert_eq!(a.next().status, IBV_WC_SUCCESS);
    b.bytes()[length as usize - 1]
}

everywhere!(inline_data_is_copied_at_the_post, "roce", "", assert_eq!(last_inline_byte(128), 2));
