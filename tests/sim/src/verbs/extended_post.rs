//! The `ibv_wr_*` calls, which build a batch and post all of it or none.

use std::ffi::c_int;

use rdma_sys::{ibv_data_buf, ibv_qp_ex, ibv_sge};

use super::domain::Ah;
use super::qp::Qp;
use crate::adapter::{self, Request};
use crate::config::{QpFault, fault, faults};
use crate::require;
use crate::work::{INLINE, Op, array};

#[derive(Default)]
pub(super) struct Batch {
    requests: Vec<Request>,
    started: bool,
    /// Requests that have been given their data.
    filled: usize,
}

pub(super) fn install(qp: &mut ibv_qp_ex) {
    qp.wr_start = operation!(start);
    qp.wr_complete = operation!(complete);
    qp.wr_abort = if fault(QpFault::AbortPosts) { operation!(complete) } else { operation!(abort) };
    qp.wr_rdma_write = operation!(write);
    qp.wr_rdma_write_imm = operation!(write_imm);
    qp.wr_send = operation!(send);
    qp.wr_send_imm = operation!(send_imm);
    qp.wr_rdma_read = operation!(read);
    qp.wr_atomic_cmp_swp = operation!(compare_swap);
    qp.wr_atomic_fetch_add = operation!(fetch_add);
    qp.wr_set_ud_addr = operation!(set_ud_addr);
    qp.wr_set_sge = operation!(set_sge);
    qp.wr_set_sge_list = operation!(set_sge_list);
    qp.wr_set_inline_data = operation!(set_inline_data);
    qp.wr_set_inline_data_list = operation!(set_inline_data_list);
}

extern "C" fn start(qp: &mut Qp) {
    abort(qp);
    qp.batch.started = true;
}

extern "C" fn abort(qp: &mut Qp) {
    qp.batch.requests.clear();
    (qp.batch.started, qp.batch.filled) = (false, 0);
}

extern "C" fn complete(qp: &mut Qp) -> c_int {
    let (number, batch) = (qp.number(), &mut qp.batch);
    let result = faults().enter("post_send").and_then(|()| {
        require(batch.started && batch.filled == batch.requests.len(), libc::EINVAL)?;
        adapter::send(number, |adapter| {
            let (qp, core) = adapter.qp(number);
            qp.post_sends(core, &mut batch.requests)
        })
    });
    abort(qp);
    result.err().unwrap_or(0)
}

/// Adds a request. Here it is the call that gives the data, not a flag, that makes it inline.
fn add(qp: &mut Qp, op: Op, key: u32, address: u64) -> &mut Request {
    let (id, flags) = (qp.base.wr_id, qp.base.wr_flags & !INLINE);
    qp.batch.requests.push(Request { id, op, flags, key, address, ..Request::default() });
    qp.batch.requests.last_mut().expect("just pushed")
}

extern "C" fn write(qp: &mut Qp, rkey: u32, address: u64) {
    add(qp, Op::Write, rkey, address);
}

extern "C" fn write_imm(qp: &mut Qp, rkey: u32, address: u64, immediate: u32) {
    add(qp, Op::WriteImm, rkey, address).immediate = immediate;
}

extern "C" fn send(qp: &mut Qp) {
    add(qp, Op::Send, 0, 0);
}

extern "C" fn send_imm(qp: &mut Qp, immediate: u32) {
    add(qp, Op::SendImm, 0, 0).immediate = immediate;
}

extern "C" fn read(qp: &mut Qp, rkey: u32, address: u64) {
    add(qp, Op::Read, rkey, address);
}

extern "C" fn compare_swap(qp: &mut Qp, rkey: u32, address: u64, compare: u64, swap: u64) {
    let request = add(qp, Op::CompareSwap, rkey, address);
    (request.compare_add, request.swap) = (compare, swap);
}

extern "C" fn fetch_add(qp: &mut Qp, rkey: u32, address: u64, amount: u64) {
    add(qp, Op::FetchAdd, rkey, address).compare_add = amount;
}

extern "C" fn set_ud_addr(qp: &mut Qp, ah: &Ah, remote_qp: u32, qkey: u32) {
    if let Some(request) = qp.batch.requests.last_mut() {
        (request.datagram, request.key) = (Some(ah.datagram_to(remote_qp)), qkey);
    }
}

fn fill(qp: &mut Qp, sges: Vec<ibv_sge>, inline: bool) {
    qp.batch.filled += 1;
    if let Some(request) = qp.batch.requests.last_mut() {
        (request.sges, request.is_buffer_list) = (sges, inline);
        request.flags |= u32::from(inline) * INLINE;
        request.copy_inline();
    }
}

extern "C" fn set_sge(qp: &mut Qp, lkey: u32, addr: u64, length: u32) {
    fill(qp, vec![ibv_sge { addr, length, lkey }], false);
}

extern "C" fn set_sge_list(qp: &mut Qp, count: usize, first: *const ibv_sge) {
    // SAFETY: the program passes an array of that length.
    let mut sges = unsafe { array(first, count) }.to_vec();
    if fault(QpFault::ListEven) && count > 1 {
        sges[1].length = sges[1].length.min(sges[0].length);
    }
    fill(qp, sges, false);
}

extern "C" fn set_inline_data(qp: &mut Qp, addr: *mut std::ffi::c_void, length: usize) {
    set_inline_data_list(qp, 1, &ibv_data_buf { addr, length });
}

extern "C" fn set_inline_data_list(qp: &mut Qp, count: usize, first: *const ibv_data_buf) {
    let as_sge = |buffer: &ibv_data_buf| {
        let length = buffer.length.try_into().unwrap_or(u32::MAX);
        ibv_sge { addr: buffer.addr as u64, length, lkey: 0 }
    };
    // SAFETY: the program passes an array of that length.
    fill(qp, unsafe { array(first, count) }.iter().map(as_sge).collect(), true);
}
