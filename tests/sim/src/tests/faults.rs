//! Each fault does what its name says. `strictness` has the same trials on a healthy device.

use std::ptr::null_mut;
use std::sync::mpsc;
use std::time::Duration;

use rdma_sys::ibv_event_type::*;
use rdma_sys::ibv_qp_type::{IBV_QPT_RC, IBV_QPT_UD};
use rdma_sys::ibv_wc_status::*;
use rdma_sys::*;

use super::rig::*;
use super::strictness::{flushed, inline_write, notifications, overrun, writes};
use super::transfers::{last_inline_byte, with_srq};
use crate::os::errno;
use crate::work::{Completion, Op, SIGNALED};

/// `name "FAULTS": trial => outcome;`
macro_rules! cases {
    ($($name:ident $faults:literal: $trial:expr => $outcome:expr;)*) => {
        $(simulated!($name, "roce", $faults, assert_eq!($trial, $outcome));)*
    };
}

const FULL: i32 = libc::ENOMEM;
const LOST: u32 = IBV_WC_RETRY_EXC_ERR;

cases! {
    no_kernel "no-kernel": (c!(ibv_get_device_list(null_mut())), errno()) => (null_mut(), libc::ENOSYS);
    no_device "no-device": presence() => [false, false, false];
    no_node "no-node": presence() => [false, true, false];
    no_provider "no-provider": presence() => [false, true, true];
    no_sm "no-sm": statuses([8]) => [LOST];
    dead_gid "dead-gid=3": statuses([8]) => [LOST];
    other_dead_gid "dead-gid=4-": statuses([8]) => [0];
    memlock "memlock": registrations(Some(3 << 19)) => [0, libc::ENOMEM, libc::ENOMEM];
    fail "fail=ibv_reg_mr:EPERM:3": registrations(None) => [0, libc::EPERM, 0];
    hang "hang=destroy_qp": returns(|| c!(ibv_destroy_qp(rc().0.qp))) => false;

    inline_clamp "inline-clamp": rc().0.cap.max_inline_data => 64;
    inline_refuse "inline-refuse": inline([64, 65]) => [Ok(Some(0)), Err(libc::EINVAL)];
    inline_hang "inline-hang=9-10": inline([8, 9, 11]) => [Ok(Some(0)), Ok(None), Ok(Some(0))];
    inline_error "inline-error": inline([65]) => [Ok(Some(IBV_WC_LOC_QP_OP_ERR))];
    inline_lkey "inline-lkey": inline([8]) => [Ok(Some(IBV_WC_LOC_PROT_ERR))];
    inline_corrupt "inline-corrupt": [64, 65].map(last_inline_byte) => [2, 3];
    inline_late "inline-late": last_inline_byte(8) => 9;
    inline_truncate "inline-truncate": [128, 129].map(last_inline_byte) => [2, 0];

    poll_full "poll-full=1": completions(4).len() => 64;
    poll_excess "poll-excess=1": poll_one_of(2) => (3, [5, 0, 0]);
    poll_past_end "poll-past-end=1": poll_one_of(2) => (1, [5, 0, 5]);
    poll_negative "poll-negative": rc().0.poll(&mut [Completion::default()]) < 0 => true;
    poll_blocks "poll-blocks": returns(|| rc().0.drain()) => false;
    lose_completion "lose-completion=2": completions(4) => [0, 2];
    repeat_completion "repeat-completion=2": completions(3) => [0, 1, 1, 2];
    reorder_completion "reorder-completion=3": completions(4) => [0, 2, 1, 3];
    wrong_id "wrong-id=2": completions(2) => [0, 0x5a5a_0000_5a5b];
    wrong_length "wrong-length=2": lengths(IBV_QPT_RC, 2) => [8, 9];
    cq_small "cq-small": overrun().0 => [0, 1];
    overrun_silent "overrun-silent": overrun() => (vec![0, 1, 2, 3], vec![]);

    sq_overwrite "sq-overwrite": completions(DEPTH + 1) => [8, 1, 2, 3, 4, 5, 6, 7];
    rq_overwrite "rq-overwrite": one_receive_too_many() => [0, FULL];
    srq_overwrite "srq-overwrite": one_receive_too_many() => [FULL, 0];
    bad_wr "bad-wr": refill() => Err((FULL, Some(0)));
    queue_clamp "queue-clamp": rc().0.cap.max_send_wr => DEPTH / 2;
    queue_short "queue-short": refill() => Err((FULL, Some(7)));
    slots_leak "slots-leak": refill() => Err((FULL, Some(1)));
    unsignalled_completes "unsignalled-completes": unsignalled() => [0, 1];
    rnr_gives_up "rnr-gives-up": unreceived(7).0.next().status => IBV_WC_RNR_RETRY_EXC_ERR;
    no_flush "no-flush": flushed() => [];
    no_flush_unsignalled "no-flush-unsignalled": flushed() => [1, 2, 3];
    no_flush_late "no-flush-late": flushed() => [0, 1, 2];

    lose_event "lose-event=2": notifications() => [0, 1, 0, 0, 1];
    double_event "double-event": notifications() => [0, 2, 0, 2, 2];
    unarmed_event "unarmed-event": notifications() => [1, 2, 0, 1, 1];
    solicited_missed "solicited-missed": notifications() => [0, 1, 0, 0, 1];
    solicited_error_missed "solicited-error-missed": notifications() => [0, 1, 0, 1, 0];
    channel_blocks "channel-blocks": returns(|| rc().0.notifications()) => false;
    destroy_waits "": returns(|| destroy_after_acknowledging(0)) => false;
    destroy_goes_on "": destroy_after_acknowledging(1) => 0;
    destroy_unacked "destroy-unacked": destroy_after_acknowledging(0) => 0;
    ack_ignored "ack-ignored": returns(|| destroy_after_acknowledging(1)) => false;

    async_event "async-event=20@1": events() => [vec![], vec![20], vec![]];
    port_down "port-down@1": (events()[1][0], statuses([8])) => (IBV_EVENT_PORT_ERR as u32, [LOST]);
    device_fatal "device-fatal": events()[0] => [IBV_EVENT_DEVICE_FATAL as u32];
    qp_fatal "qp-fatal@2": events()[2] => [IBV_EVENT_QP_FATAL as u32];
    error_completion "error-completion=10@1": statuses([8; 3]) => [0, 10, IBV_WC_WR_FLUSH_ERR];
    cable_cut "cable-cut@2": statuses([8; 3]) => [0, 0, LOST];
    drop_large "drop-large=512": statuses([512, 513]) => [0, LOST];
    flip_bit "flip-bit=2": [1, 1].map(last_inline_byte) => [2, 0x12];
    loss "loss=50%": (50..150).contains(&lengths(IBV_QPT_UD, 200).len()) => true;
}

/// Whether the first device is in the list, in sysfs and in /dev.
fn presence() -> [bool; 3] {
    let listed = c!(!(*ibv_get_device_list(null_mut())).is_null());
    let sysfs = crate::config::config().sysfs.join("class/infiniband/sim0");
    [listed, sysfs.exists(), std::path::Path::new("/dev/infiniband/uverbs0").exists()]
}

/// The errnos of three more registrations of a mebibyte.
fn registrations(limit: Option<u64>) -> [i32; 3] {
    if let Some(bytes) = limit {
        c!(libc::setrlimit(
            libc::RLIMIT_MEMLOCK,
            &libc::rlimit { rlim_cur: bytes, rlim_max: bytes }
        ));
    }
    let (end, buffer) = (End::new(IBV_QPT_RC), vec![0u8; 1 << 20].leak());
    let register = || c!(ibv_reg_mr(end.pd, buffer.as_ptr().cast_mut().cast(), buffer.len(), 0));
    [(); 3].map(|()| if register().is_null() { errno() } else { 0 })
}

fn returns<T>(call: impl FnOnce() -> T + Send + 'static) -> bool {
    let (done, wait) = mpsc::channel();
    std::thread::spawn(move || {
        call();
        done.send(())
    });
    wait.recv_timeout(Duration::from_millis(200)) != Err(mpsc::RecvTimeoutError::Timeout)
}

fn statuses<const N: usize>(lengths: [u32; N]) -> [u32; N] {
    let (a, b) = rc();
    lengths.map(|length| a.attempt(Op::Write, length, &b))
}

/// For each inline WRITE, with no valid lkey: its refusal, or its status if it completes.
fn inline<const N: usize>(lengths: [u32; N]) -> [Result<Option<u32>, i32>; N] {
    lengths.map(|length| try_inline(rc_with(|a, _| a.mr.lkey = 0), length))
}

fn try_inline((a, b): (End, End), length: u32) -> Result<Option<u32>, i32> {
    let mut one = [Completion::default()];
    inline_write(&a, &b, length).map(|()| (a.poll(&mut one) == 1).then_some(one[0].status))
}

fn asking_for(inline: u32) -> (End, End) {
    let ask = |init: &mut ibv_qp_init_attr_ex| {
        (init.cap.max_inline_data, init.cap.max_send_wr) = (inline, 100)
    };
    join(End::with(IBV_QPT_RC, 64, ask), End::new(IBV_QPT_RC), |_, _| {})
}

simulated!(inline_928, "roce", "inline-928", {
    let (a, b) = asking_for(512);
    assert_eq!((a.cap.max_inline_data, a.cap.max_send_wr, a.cap.max_send_sge), (928, 125, 32));
    b.receive(1, 928);
    a.send(0, Op::Send, 928, &b, crate::work::INLINE);
    assert_eq!(b.next().byte_len, 928);
    assert_eq!(
        [912, 913].map(|length| try_inline(asking_for(512), length)),
        [Ok(Some(0)), Ok(None)]
    );
});

simulated!(inline_any, "roce", "inline-any", {
    let outcomes = [512, 513].map(|length| try_inline(asking_for(1 << 20), length));
    assert_eq!(outcomes, [Ok(Some(0)), Err(libc::EINVAL)]);
});

/// Polls one completion into the first `room` places of three.
fn poll_one_of(room: usize) -> (i32, [u64; 3]) {
    let ((a, b), mut array) = (rc(), [Completion::default(); 3]);
    a.send(5, Op::Write, 8, &b, SIGNALED);
    (a.poll(&mut array[..room]), array.map(|it| it.wr_id))
}

fn completions(count: u32) -> Vec<u64> {
    let (a, b) = rc();
    writes(&a, &b, count, 1).unwrap();
    a.drain()
}

fn unsignalled() -> Vec<u64> {
    let (a, b) = rc();
    writes(&a, &b, 2, 2).unwrap();
    a.drain()
}

/// The lengths that arrive of `count` small SENDs.
fn lengths(transport: u32, count: usize) -> Vec<u32> {
    let ((a, b), mut one) = (pair(transport), [Completion::default()]);
    let arrives = |_| {
        b.receive(0, 64);
        a.attempt(Op::Send, 8, &b);
        (b.poll(&mut one) == 1).then_some(one[0].byte_len)
    };
    (0..count).filter_map(arrives).collect()
}

/// What a full receive queue says to one more, and then a full SRQ.
fn one_receive_too_many() -> [i32; 2] {
    [rc().0, End::with(IBV_QPT_RC, 64, with_srq)].map(|end| {
        (0..DEPTH).for_each(|_| assert_eq!(end.receive(0, 8), 0));
        end.receive(0, 8)
    })
}

/// Fills and empties the send queue, and then posts one request too many.
fn refill() -> Result<(), (i32, Option<usize>)> {
    let (a, b) = rc();
    writes(&a, &b, DEPTH, DEPTH)?;
    a.drain();
    writes(&a, &b, DEPTH + 1, DEPTH)
}

fn unreceived(rnr_retry: u8) -> (End, End) {
    let (a, b) = rc_with(|a, _| a.attr.rnr_retry = rnr_retry);
    a.send(0, Op::Send, 8, &b, SIGNALED);
    (a, b)
}

simulated!(rnr_limit_ignored, "roce", "rnr-limit-ignored", {
    retries_past(&unreceived(1).0, "hw_counters/rnr_nak_retry_err", 10);
});

simulated!(rnr_no_resend, "roce", "rnr-no-resend", {
    let (a, b) = unreceived(7);
    b.receive(0, 8);
    std::thread::sleep(Duration::from_millis(20));
    assert_eq!(a.drain(), []);
});

fn retries_for_ever(retry_cnt: u8) {
    let (a, b) = rc_with(|a, _| a.attr.retry_cnt = retry_cnt);
    a.send(0, Op::Write, 8, &b, SIGNALED);
    retries_past(&a, "hw_counters/local_ack_timeout_err", 20);
}

simulated!(retry_limit_ignored, "roce", "retry-limit-ignored,cable-cut", retries_for_ever(1));
simulated!(retry_7_forever, "roce", "retry-7-forever,cable-cut", retries_for_ever(7));

fn destroy_after_acknowledging(count: u32) -> i32 {
    let (a, b) = rc();
    a.arm(false);
    a.attempt(Op::Write, 8, &b);
    assert_eq!(a.notifications(), 1);
    c!(ibv_ack_cq_events(a.cq, count));
    c!(ibv_destroy_qp(a.qp) + ibv_destroy_cq(a.cq))
}

/// The asynchronous events after each of three messages.
fn events() -> [Vec<u32>; 3] {
    let (a, b) = rc();
    [(); 3].map(|()| {
        a.attempt(Op::Write, 8, &b);
        a.events()
    })
}
