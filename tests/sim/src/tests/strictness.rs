//! Mistakes that Soft-RoCE may forgive, and an adapter does not.

use rdma_sys::ibv_event_type::{IBV_EVENT_CQ_ERR, IBV_EVENT_QP_ACCESS_ERR, IBV_EVENT_QP_FATAL};
use rdma_sys::ibv_qp_type::{IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD};
use rdma_sys::ibv_wc_status::*;
use rdma_sys::*;

use super::rig::*;
use crate::work::{INLINE, Op, SIGNALED, SOLICITED};

/// The status of a request that fills the buffer, after `change` has spoilt something.
fn status(op: Op, change: impl Fn(&mut End, &mut End)) -> u32 {
    let (a, b) = rc_with(change);
    a.attempt(op, if op.is_atomic() { 8 } else { BUFFER as u32 }, &b)
}

everywhere!(keys_bounds_and_access_are_checked, "roce", "", {
    let shift = |end: &mut End, by| end.mr.addr = end.mr.addr.wrapping_byte_offset(by);
    assert_eq!(status(Op::Write, |_, _| {}), IBV_WC_SUCCESS);
    assert_eq!(status(Op::Write, |a, _| a.mr.lkey = a.mr.rkey), IBV_WC_LOC_PROT_ERR);
    assert_eq!(status(Op::Write, |a, b| a.mr = b.mr), IBV_WC_LOC_PROT_ERR);
    assert_eq!(status(Op::Write, |a, _| shift(a, 1)), IBV_WC_LOC_PROT_ERR);
    assert_eq!(status(Op::Read, |a, _| a.mr = register(a.pd, 0)), IBV_WC_LOC_PROT_ERR);
    assert_eq!(status(Op::Write, |_, b| b.mr.rkey = b.mr.lkey), IBV_WC_REM_ACCESS_ERR);
    assert_eq!(status(Op::Write, |_, b| shift(b, 1)), IBV_WC_REM_ACCESS_ERR);
    assert_eq!(status(Op::Read, |_, b| shift(b, -1)), IBV_WC_REM_ACCESS_ERR);
    assert_eq!(status(Op::FetchAdd, |_, b| shift(b, 4)), IBV_WC_REM_INV_REQ_ERR);
    assert_eq!(status(Op::Read, |_, b| b.attr.max_dest_rd_atomic = 0), IBV_WC_REM_INV_REQ_ERR);
    for (op, all_but) in [(Op::Write, 0xd), (Op::Read, 0xb), (Op::FetchAdd, 0x7)] {
        assert_eq!(status(op, |_, b| b.mr = register(b.pd, all_but)), IBV_WC_REM_ACCESS_ERR);
        assert_eq!(status(op, |_, b| b.attr.qp_access_flags = all_but), IBV_WC_REM_INV_REQ_ERR);
    }
});

everywhere!(a_bad_request_breaks_both_ends, "roce", "", {
    let (a, b) = rc_with(|_, b| b.mr.rkey += 2);
    b.receive(1, 8);
    a.attempt(Op::Write, 8, &b);
    assert_eq!(b.events(), [IBV_EVENT_QP_ACCESS_ERR as u32]);
    assert_eq!([b.next().status, a.attempt(Op::Write, 8, &b)], [IBV_WC_WR_FLUSH_ERR; 2]);
});

everywhere!(a_receive_must_be_long_enough, "roce", "", {
    let (a, b) = rc();
    b.receive(1, 7);
    assert_eq!(a.attempt(Op::Send, 8, &b), IBV_WC_REM_INV_REQ_ERR);
    assert_eq!(b.next().status, IBV_WC_LOC_LEN_ERR);
});

through!(verbs mlx5: each_transition_takes_exactly_its_mask, "roce", "", {
    for mut end in [IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD].map(End::new) {
        end.aim_at(end.number());
        for (state, mask) in end.steps() {
            let lacking = (1..21).map(|bit| mask & !(1 << bit)).filter(|&less| less != mask);
            for wrong in lacking.chain([mask | ibv_qp_attr_mask::IBV_QP_CAP.0]) {
                assert_eq!(end.modify(state, wrong), libc::EINVAL, "{state} {wrong:#x}");
            }
            assert!(end.post(&mut [end.request(0, Op::Send, 8, &end)]).is_err());
            assert_eq!(end.modify(state, mask), 0);
        }
    }
});

everywhere!(roce_needs_a_source_gid_of_the_same_family, "roce", "", {
    for (global, index, errno) in
        [(0, 3, libc::EINVAL), (1, 5, libc::EINVAL), (1, 9, libc::ENODATA)]
    {
        let mut end = End::new(IBV_QPT_RC);
        end.aim_at(end.number());
        (end.attr.ah_attr.is_global, end.attr.ah_attr.grh.sgid_index) = (global, index);
        assert_eq!(end.steps().map(|(state, mask)| end.modify(state, mask))[..2], [0, errno]);
    }
});

everywhere!(a_wrong_gid_mtu_psn_or_number_loses_the_packet, "roce", "", {
    let mistakes: [fn(&mut End); 6] = [
        |end| end.attr.ah_attr.grh.dgid.raw = [0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 255, 255, 10, 0, 0, 2],
        |end| end.attr.ah_attr.grh.sgid_index = 2,
        |end| end.attr.path_mtu = ibv_mtu::IBV_MTU_512,
        |end| (end.attr.sq_psn, end.attr.rq_psn) = (1, 1),
        |end| end.attr.dest_qp_num = end.number(),
        |end| end.attr.dest_qp_num = 0x1234,
    ];
    for mistake in mistakes {
        assert_eq!(status(Op::Write, |_, b| mistake(b)), IBV_WC_RETRY_EXC_ERR);
    }
    assert_eq!(status(Op::Write, |a, _| mistakes[0](a)), IBV_WC_RETRY_EXC_ERR);
    assert_eq!(counter("hw_counters/local_ack_timeout_err"), 7 * 8);
});

everywhere!(a_wrong_lid_or_partition_loses_the_packet, "infiniband", "", {
    assert_eq!(status(Op::Write, |_, _| {}), IBV_WC_SUCCESS);
    assert_eq!(status(Op::Write, |a, _| a.attr.ah_attr.dlid += 1), IBV_WC_RETRY_EXC_ERR);
    assert_eq!(status(Op::Write, |_, b| b.attr.ah_attr.dlid += 1), IBV_WC_RETRY_EXC_ERR);
    assert_eq!(status(Op::Write, |a, _| a.attr.pkey_index = 1), IBV_WC_RETRY_EXC_ERR);
});

everywhere!(a_path_mtu_above_the_ports_passes_only_small_packets, "roce mtu=512", "", {
    let (a, b) = rc();
    assert_eq!([512, 513].map(|bytes| a.attempt(Op::Write, bytes, &b)), [0, IBV_WC_RETRY_EXC_ERR]);
});

everywhere!(a_datagram_needs_its_key_a_receive_and_to_fit, "roce", "", {
    let (a, b) = pair(IBV_QPT_UD);
    let mut wrong_key = a.request(0, Op::Send, 8, &b);
    wrong_key.wr.ud.remote_qkey = QKEY + 1;
    a.send(0, Op::Send, 8, &b, 0);
    b.receive(1, 8192);
    a.post(&mut [wrong_key]).unwrap();
    assert_eq!((a.next().status, b.drain()), (IBV_WC_SUCCESS, vec![]));
    assert_eq!(a.attempt(Op::Send, 4097, &b), IBV_WC_LOC_LEN_ERR);
});

/// Posts WRITEs `0..count` as one list, signalling every `period`th.
pub(super) fn writes(
    a: &End,
    b: &End,
    count: u32,
    period: u32,
) -> Result<(), (i32, Option<usize>)> {
    let write = |id: u32| ibv_send_wr {
        send_flags: u32::from((id + 1) % period == 0) * SIGNALED,
        ..a.request(id.into(), Op::Write, 8, b)
    };
    a.post(&mut (0..count).map(write).collect::<Vec<_>>())
}

fn send_slots_are_freed_only_by_polling() {
    let (a, b) = rc();
    assert_eq!(writes(&a, &b, DEPTH + 1, 5), Err((libc::ENOMEM, Some(8))));
    assert_eq!(writes(&a, &b, 1, 1), Err((libc::ENOMEM, Some(0))));
    assert_eq!(a.drain(), [4]);
    assert_eq!(writes(&a, &b, DEPTH, 99), Err((libc::ENOMEM, Some(5))));
}

simulated!(send_slots_are_held, "roce", "", send_slots_are_freed_only_by_polling());
simulated!(the_sink_holds_send_slots, "sink", "", send_slots_are_freed_only_by_polling());

everywhere!(receive_slots_are_held, "roce", "", {
    let (a, b) = rc();
    (0..DEPTH).for_each(|id| assert_eq!(b.receive(id.into(), 8), 0));
    a.attempt(Op::Send, 8, &b);
    assert_eq!(b.receive(9, 8), libc::ENOMEM);
    assert_eq!((b.drain(), b.receive(9, 8)), (vec![0], 0));
});

pub(super) fn inline_write(a: &End, b: &End, length: u32) -> Result<(), i32> {
    let wr = ibv_send_wr { send_flags: SIGNALED | INLINE, ..a.request(0, Op::Write, length, b) };
    a.post(&mut [wr]).map_err(|refusal| refusal.0)
}

simulated!(inline_data_ends_at_the_grant_and_needs_no_key, "roce", "", {
    let (a, b) = rc_with(|a, _| a.mr.lkey = 0);
    assert_eq!([128, 129].map(|length| inline_write(&a, &b, length)), [Ok(()), Err(libc::EINVAL)]);
    assert_eq!(a.next().status, IBV_WC_SUCCESS);
});

/// What comes of six completions into a CQ of four: their identifiers, and the events.
pub(super) fn overrun() -> (Vec<u64>, Vec<u32>) {
    let (a, b) = join(End::with(IBV_QPT_RC, 4, |_| {}), End::new(IBV_QPT_RC), |_, _| {});
    writes(&a, &b, 6, 1).unwrap();
    (a.drain(), a.events())
}

simulated!(a_cq_overruns_at_its_size, "roce", "", {
    let events = vec![IBV_EVENT_CQ_ERR as u32, IBV_EVENT_QP_FATAL as u32];
    assert_eq!(overrun(), (vec![0, 1, 2, 3], events));
});

everywhere!(rnr_retries_are_counted, "roce", "", {
    assert_eq!(status(Op::Send, |a, _| a.attr.rnr_retry = 6), IBV_WC_RNR_RETRY_EXC_ERR);
    assert_eq!(counter("hw_counters/rnr_nak_retry_err"), 7);
    let (a, b) = rc();
    (0..3).for_each(|id| a.send(id, Op::Send, 8, &b, SIGNALED));
    retries_past(&a, "hw_counters/rnr_nak_retry_err", 20);
    (0..3).for_each(|id| assert_eq!(b.receive(id, 8), 0));
    assert_eq!([(); 3].map(|()| (a.next().wr_id, b.next().wr_id)), [(0, 0), (1, 1), (2, 2)]);
});

/// What is flushed of an unsignalled send, a signalled one, a receive, and a send posted in ERR.
pub(super) fn flushed() -> Vec<u64> {
    let (mut a, b) = rc();
    a.send(0, Op::Send, 8, &b, 0);
    a.send(1, Op::Send, 8, &b, SIGNALED);
    a.receive(2, 8);
    a.break_down();
    a.send(3, Op::Send, 8, &b, SIGNALED);
    a.drain()
}

everywhere!(all_work_is_flushed, "roce", "", assert_eq!(flushed(), [0, 1, 2, 3]));

/// The events for: no arming; one arming and two completions; and on a solicited-only CQ an
/// unsolicited receive, a solicited one and an error.
pub(super) fn notifications() -> [usize; 5] {
    let (a, mut b) = rc();
    let deliver = |b: &End, count, flags| {
        for _ in 0..count {
            b.receive(0, 8);
            a.send(0, Op::Send, 8, b, flags);
        }
        b.notifications()
    };
    let unarmed = deliver(&b, 1, 0);
    b.arm(false);
    let armed = deliver(&b, 2, 0);
    b.arm(true);
    let [unsolicited, solicited] = [0, SOLICITED].map(|flags| deliver(&b, 1, flags));
    b.arm(true);
    b.receive(0, 8);
    b.break_down();
    [unarmed, armed, unsolicited, solicited, b.notifications()]
}

everywhere!(one_arming_gives_one_event, "roce", "", assert_eq!(notifications(), [0, 1, 0, 1, 1]));

everywhere!(what_is_in_use_cannot_be_destroyed, "roce", "", {
    let end = End::new(IBV_QPT_RC);
    let results =
        c!([ibv_destroy_cq(end.cq), ibv_destroy_comp_channel(end.channel), ibv_dealloc_pd(end.pd)]);
    assert_eq!(results, [libc::EBUSY; 3]);
    assert_eq!(
        c!([ibv_destroy_qp(end.qp), ibv_destroy_cq(end.cq), ibv_destroy_comp_channel(end.channel)]),
        [0; 3]
    );
});
