//! Just enough of a verbs program for the tests. Nothing is freed, since each has its own process.

use std::ptr::{self, null_mut};
use std::time::{Duration, Instant};

use rdma_sys::ibv_qp_state::{IBV_QPS_ERR, IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS};
use rdma_sys::ibv_qp_type::{IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD};
use rdma_sys::*;

use crate::events::Event;
use crate::plain::blank;
use crate::work::{Completion, Op, SIGNALED};

/// Calls into the C interface.
macro_rules! c {
    ($($call:tt)*) => {
        // SAFETY: the tests pass live handles and buffers.
        unsafe { $($call)* }
    };
}
pub(super) use c;

pub(super) const BUFFER: usize = 256 * 1024;
pub(super) const DEPTH: u32 = 8;
pub(super) const QKEY: u32 = 0x1234;
const ALL_ACCESS: u32 = 0xf;

/// A queue pair with a context, a CQ, a channel and a registered buffer of its own.
pub(super) struct End {
    pub context: *mut ibv_context,
    pub pd: *mut ibv_pd,
    pub channel: *mut ibv_comp_channel,
    pub cq: *mut ibv_cq,
    pub qp: *mut ibv_qp,
    pub cap: ibv_qp_cap,
    pub mr: ibv_mr,
    /// What `connect` sets.
    pub attr: ibv_qp_attr,
}

impl End {
    pub(super) fn new(transport: u32) -> Self {
        Self::with(transport, 64, |_| {})
    }

    pub(super) fn with(qp_type: u32, cqe: i32, change: impl Fn(&mut ibv_qp_init_attr_ex)) -> Self {
        let context = c!(ibv_open_device(*ibv_get_device_list(null_mut())));
        let (pd, channel) = c!((ibv_alloc_pd(context), ibv_create_comp_channel(context)));
        for fd in c!([(*channel).fd, (*context).async_fd]) {
            c!(libc::fcntl(fd, libc::F_SETFL, libc::O_NONBLOCK));
        }
        let cq = c!(ibv_create_cq(context, cqe, null_mut(), channel, 0));
        let mut init = ibv_qp_init_attr_ex { send_cq: cq, recv_cq: cq, qp_type, pd, ..blank() };
        (init.cap.max_send_wr, init.cap.max_recv_wr) = (DEPTH, DEPTH);
        (init.cap.max_send_sge, init.cap.max_recv_sge, init.cap.max_inline_data) = (1, 1, 128);
        change(&mut init);
        let qp = c!(ibv_create_qp(pd, (&raw mut init).cast()));
        assert!(!qp.is_null());
        let mr = register(pd, ALL_ACCESS);
        Self { context, pd, channel, cq, qp, cap: init.cap, mr, attr: blank() }
    }

    pub(super) fn number(&self) -> u32 {
        c!((*self.qp).qp_num)
    }

    pub(super) fn bytes(&self) -> &'static mut [u8] {
        c!(std::slice::from_raw_parts_mut(self.mr.addr.cast(), BUFFER))
    }

    /// Fills in `attr` for a sound connection.
    pub(super) fn aim_at(&mut self, peer: u32) {
        let port = &crate::config::config().host.devices[0].ports[0];
        let attr = &mut self.attr;
        (attr.port_num, attr.qp_access_flags, attr.qkey) = (1, ALL_ACCESS, QKEY);
        (attr.dest_qp_num, attr.path_mtu) = (peer, ibv_mtu::IBV_MTU_1024);
        // The numbers wrap within the first long message.
        (attr.sq_psn, attr.rq_psn) = (0xff_fff0, 0xff_fff0);
        (attr.timeout, attr.retry_cnt, attr.rnr_retry, attr.min_rnr_timer) = (4, 7, 7, 12);
        (attr.max_rd_atomic, attr.max_dest_rd_atomic) = (2, 2);
        (attr.ah_attr.port_num, attr.ah_attr.dlid) = (1, port.lid());
        if let Some(gid) = port.gid(3) {
            (attr.ah_attr.is_global, attr.ah_attr.grh.sgid_index) = (1, 3);
            attr.ah_attr.grh.dgid.raw = gid.address.octets();
        }
    }

    /// The states on the way to RTS, each with exactly the attributes that it needs.
    pub(super) fn steps(&self) -> [(u32, u32); 3] {
        let masks = match c!((*self.qp).qp_type) {
            IBV_QPT_UD => [0x71, 0x1, 0x1_0001],
            IBV_QPT_UC => [0x39, 0x10_1181, 0x1_0001],
            _ => [0x39, 0x12_9181, 0x1_2e01],
        };
        [(IBV_QPS_INIT, masks[0]), (IBV_QPS_RTR, masks[1]), (IBV_QPS_RTS, masks[2])]
    }

    pub(super) fn modify(&mut self, state: u32, mask: u32) -> i32 {
        self.attr.qp_state = state;
        c!(ibv_modify_qp(self.qp, &mut self.attr, mask as i32))
    }

    pub(super) fn connect(&mut self) {
        for (state, mask) in self.steps() {
            assert_eq!(self.modify(state, mask), 0);
        }
    }

    pub(super) fn break_down(&mut self) {
        assert_eq!(self.modify(IBV_QPS_ERR, 1), 0);
    }

    /// A signalled request from the start of this end's buffer to the start of the peer's.
    pub(super) fn request(&self, wr_id: u64, op: Op, length: u32, peer: &End) -> ibv_send_wr {
        let mut wr: ibv_send_wr = c!(std::mem::zeroed());
        (wr.wr_id, wr.opcode, wr.send_flags) = (wr_id, op as u32, SIGNALED);
        (wr.sg_list, wr.num_sge) = (self.sge(length), 1);
        let (remote_addr, rkey) = (peer.mr.addr as u64, peer.mr.rkey);
        if c!((*self.qp).qp_type) == IBV_QPT_UD {
            let ah = c!(ibv_create_ah(self.pd, &mut { self.attr.ah_attr }));
            wr.wr.ud = ud_t { ah, remote_qpn: self.attr.dest_qp_num, remote_qkey: QKEY };
        } else if op.is_atomic() {
            wr.wr.atomic = atomic_t { remote_addr, rkey, compare_add: 5, swap: 9 };
        } else {
            wr.wr.rdma = rdma_t { remote_addr, rkey };
        }
        wr
    }

    fn sge(&self, length: u32) -> *mut ibv_sge {
        Box::leak(Box::new(ibv_sge { addr: self.mr.addr as u64, length, lkey: self.mr.lkey }))
    }

    /// Posts a list, and gives the errno and the index of the request that is refused.
    pub(super) fn post(&self, list: &mut [ibv_send_wr]) -> Result<(), (i32, Option<usize>)> {
        for index in 1..list.len() {
            list[index - 1].next = &raw mut list[index];
        }
        let mut bad = null_mut();
        match c!(ibv_post_send(self.qp, list.as_mut_ptr(), &mut bad)) {
            0 => Ok(()),
            errno => Err((errno, list.iter().position(|wr| ptr::eq(wr, bad)))),
        }
    }

    pub(super) fn send(&self, id: u64, op: Op, length: u32, peer: &End, flags: u32) {
        let wr = ibv_send_wr { send_flags: flags, ..self.request(id, op, length, peer) };
        self.post(&mut [wr]).unwrap();
    }

    /// The status that one request completes with.
    pub(super) fn attempt(&self, op: Op, length: u32, peer: &End) -> u32 {
        self.send(0, op, length, peer, SIGNALED);
        self.next().status
    }

    pub(super) fn receive(&self, wr_id: u64, length: u32) -> i32 {
        let mut wr = ibv_recv_wr { wr_id, next: null_mut(), sg_list: self.sge(length), num_sge: 1 };
        match c!((*self.qp).srq) {
            srq if srq.is_null() => c!(ibv_post_recv(self.qp, &mut wr, &mut null_mut())),
            srq => c!(ibv_post_srq_recv(srq, &mut wr, &mut null_mut())),
        }
    }

    pub(super) fn poll(&self, into: &mut [Completion]) -> i32 {
        c!(ibv_poll_cq(self.cq, into.len() as i32, into.as_mut_ptr().cast()))
    }

    pub(super) fn next(&self) -> Completion {
        let (mut one, start) = ([Completion::default()], Instant::now());
        while self.poll(&mut one) == 0 {
            assert!(start.elapsed() < Duration::from_secs(20), "no completion came");
        }
        one[0]
    }

    /// The identifiers of all completions. Within one process, small work is done when posted.
    pub(super) fn drain(&self) -> Vec<u64> {
        let mut all = [Completion::default(); 64];
        let count = self.poll(&mut all) as usize;
        all[..count].iter().map(|completion| completion.wr_id).collect()
    }

    pub(super) fn arm(&self, solicited_only: bool) {
        assert_eq!(c!(ibv_req_notify_cq(self.cq, solicited_only.into())), 0);
    }

    /// Takes the waiting completion events, without acknowledging them, and counts them.
    pub(super) fn notifications(&self) -> usize {
        let take = || c!(ibv_get_cq_event(self.channel, &mut null_mut(), &mut null_mut()));
        (0..).take_while(|_| take() == 0).count()
    }

    /// The types of the waiting asynchronous events.
    pub(super) fn events(&self) -> Vec<u32> {
        let mut event = Event { element: 0, kind: 0 };
        let take = || {
            let place = (&raw mut event).cast();
            (c!(ibv_get_async_event(self.context, place)) == 0).then(|| {
                c!(ibv_ack_async_event(place));
                event.kind
            })
        };
        std::iter::from_fn(take).collect()
    }
}

/// The table of a context's extended operations.
pub(super) fn verbs(context: *mut ibv_context) -> &'static verbs_context {
    c!(&*context.byte_sub(std::mem::offset_of!(verbs_context, context)).cast())
}

pub(super) fn register(pd: *mut ibv_pd, access: u32) -> ibv_mr {
    let buffer = vec![0u64; BUFFER / 8].leak();
    c!(*ibv_reg_mr(pd, buffer.as_mut_ptr().cast(), BUFFER, access as i32))
}

/// Connects two ends, after `change` has had its way with them.
pub(super) fn join(mut a: End, mut b: End, change: impl Fn(&mut End, &mut End)) -> (End, End) {
    a.aim_at(b.number());
    b.aim_at(a.number());
    change(&mut a, &mut b);
    a.connect();
    b.connect();
    (a, b)
}

pub(super) fn pair(transport: u32) -> (End, End) {
    join(End::new(transport), End::new(transport), |_, _| {})
}

pub(super) fn rc() -> (End, End) {
    pair(IBV_QPT_RC)
}

pub(super) fn rc_with(change: impl Fn(&mut End, &mut End)) -> (End, End) {
    join(End::new(IBV_QPT_RC), End::new(IBV_QPT_RC), change)
}

pub(super) fn counter(name: &str) -> u64 {
    let config = crate::config::config();
    let device = &config.host.devices[0].name;
    let path = config.sysfs.join(format!("class/infiniband/{device}/ports/1/{name}"));
    crate::adapter::with(|adapter| adapter.publish_counters());
    std::fs::read_to_string(path).unwrap().trim().parse().unwrap()
}

/// Polls until a counter has passed `count`, and checks that nothing completes meanwhile.
pub(super) fn retries_past(end: &End, name: &str, count: u64) {
    let start = Instant::now();
    while counter(name) <= count {
        assert_eq!(end.drain(), []);
        assert!(start.elapsed() < Duration::from_secs(20), "{name} stays at {}", counter(name));
    }
}
