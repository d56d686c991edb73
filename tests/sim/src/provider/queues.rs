//! The commands that make and destroy queues. The provider has laid out each ring in its own
//! memory, and tells the driver where. Only the driver's limits are checked here.

use rdma_sys::ibv_qp_cap;
use rdma_sys::ibv_qp_type::{IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD};

use super::abi::{
    Buffers, Call, CreateCq, CreateQp, CreateSrq, Handle, Mlx4Qp, Mlx5Cq, Mlx5Qp, QpAnswer,
};
use super::completions::CompletionRing;
use super::context::{Context, Cq, Qp, Srq};
use super::descriptor::{MAX_DESCRIPTOR, SEGMENT};
use super::library::provider;
use super::rings::{BLOCK_SHIFT, ReceiveRing, Record, Ring, SendRing};
use crate::adapter::{self, Adapter, QpSetup, ReceiveQueue};
use crate::config::{Device, Provider};
use crate::{Errno, require};

pub(super) const VECTORS: u32 = 4;
pub(super) const MAX_RECEIVE_DESCRIPTOR: u32 = 512;

type Outcome<T = ()> = Result<T, Errno>;

pub(super) fn create_cq(context: &mut Context, adapter: &mut Adapter, call: &mut Call) -> Outcome {
    let request: CreateCq = call.request()?;
    let Mlx5Cq { buffers, cqe_size } = call.driver_request()?;
    require(context.has_doorbells, libc::EOPNOTSUPP)?;
    require(provider() == Provider::Mlx4 || cqe_size == 64, libc::EOPNOTSUPP)?;
    require(request.entries <= context.device.max_cqe && request.vector < VECTORS, libc::EINVAL)?;
    let channel = context.channels.get(&request.channel).cloned();
    require(channel.is_some() || request.channel < 0, libc::EBADF)?;

    let slots = (request.entries + 1).next_power_of_two();
    let ring = CompletionRing::new(&buffers, slots);
    let (id, user) = (adapter.core.new_id(), request.user);
    let events = channel.as_ref().map(|channel| channel.reporter(user));
    let cq = adapter::Cq::new(slots - 1, events, context.events.reporter(user));
    adapter.core.cqs.insert(id, cq.in_ring(Box::new(ring)));
    let arming = Record::at(buffers.record, 1);
    context.cqs.insert(id, Cq::new(user, channel, arming));
    call.answer(&[id, slots - 1]);
    call.driver_answer(&id);
    Ok(())
}

pub(super) fn destroy_cq(context: &mut Context, adapter: &mut Adapter, call: &mut Call) -> Outcome {
    let Handle { handle, .. } = call.request()?;
    adapter.core.require_unused(handle)?;
    let Cq { user, channel, .. } = context.cqs.remove(&handle).ok_or(libc::EINVAL)?;
    adapter.core.cqs.remove(handle);
    call.answer(&[channel.map_or(0, |it| it.retire(user)), context.events.retire(user)]);
    Ok(())
}

pub(super) fn create_srq(context: &mut Context, adapter: &mut Adapter, call: &mut Call) -> Outcome {
    let CreateSrq { user, pd, max_wr, max_sge, .. } = call.request()?;
    let (pd, device) = (context.domain(pd)?, context.device);
    require(device.max_srq > 0, libc::EOPNOTSUPP)?;
    // libmlx5 asks for up to twice what the program did.
    let deepest = device.max_qp_wr * if provider() == Provider::Mlx5 { 2 } else { 1 };
    require((1..=deepest).contains(&max_wr), libc::EINVAL)?;
    require(max_sge < MAX_RECEIVE_DESCRIPTOR / SEGMENT, libc::EINVAL)?;

    // A slot begins with the link to the next, and one slot always stays free.
    let stride = ((max_sge + 1) * SEGMENT).next_power_of_two().max(2 * SEGMENT);
    let buffers: Buffers = call.driver_request()?;
    let ring = Ring::new(buffers.ring, (max_wr + 1).next_power_of_two(), stride.ilog2());
    let (id, depth) = (adapter.core.new_id(), ring.slots - 1);
    let events = context.events.reporter(user);
    let queue = ReceiveQueue::new(pd, depth, stride / SEGMENT - 1, Some(events));
    adapter.core.receive_queues.insert(id, queue);
    adapter.core.hold(pd);
    let receives = ReceiveRing::shared(ring, Record::at(buffers.record, 0));
    context.srqs.insert(id, Srq { user, pd, receives, last_dealt: 0 });
    call.answer(&[id, depth, max_sge, id]);
    call.driver_answer(&id);
    Ok(())
}

pub(super) fn destroy_srq(
    context: &mut Context,
    adapter: &mut Adapter,
    call: &mut Call,
) -> Outcome {
    let Handle { handle, .. } = call.request()?;
    adapter.core.require_unused(handle)?;
    let srq = context.srqs.remove(&handle).ok_or(libc::EINVAL)?;
    adapter.core.receive_queues.remove(&handle);
    adapter.core.release(srq.pd);
    call.answer(&context.events.retire(srq.user));
    Ok(())
}

/// Where a queue pair's rings and their records are.
struct Layout {
    sends: Ring,
    receives: Ring,
    records: u64,
    user_index: u32,
    scatters_to_cqe: bool,
}

/// The receive queue comes first, and the send queue is counted in blocks.
fn mlx5_layout(device: &Device, call: &Call) -> Outcome<Layout> {
    const SCATTER_CQE: u32 = 1 << 1;
    /// The last gives the queue pair a doorbell page of its choice.
    const KNOWN_FLAGS: u32 = SCATTER_CQE | 1 << 8 | 1 << 10;
    let asked: Mlx5Qp = call.driver_request()?;
    require(asked.flags & !KNOWN_FLAGS == 0, libc::EOPNOTSUPP)?;
    let fits = |slots: u32| slots == 0 || slots.is_power_of_two() && slots <= device.max_qp_wr;
    require(fits(asked.send_blocks) && fits(asked.receives), libc::EINVAL)?;
    require(asked.receive_shift <= MAX_RECEIVE_DESCRIPTOR.ilog2(), libc::EINVAL)?;
    let receives = Ring::new(asked.buffers.ring, asked.receives, asked.receive_shift);
    let sends = Ring::new(receives.end(), asked.send_blocks, BLOCK_SHIFT);
    Ok(Layout {
        sends,
        receives,
        records: asked.buffers.record,
        user_index: asked.user_index,
        scatters_to_cqe: asked.flags & SCATTER_CQE != 0,
    })
}

/// The driver sizes the receive queue, and the queue with the larger stride comes first.
fn mlx4_layout(device: &Device, request: &CreateQp, call: &Call) -> Outcome<Layout> {
    let Mlx4Qp { buffers, log_slots, log_stride } = call.driver_request()?;
    let deepest = (device.max_qp_wr + Provider::MLX4_SPARE_SLOTS).next_power_of_two();
    let (log_slots, log_stride) = (u32::from(log_slots), u32::from(log_stride));
    let strides = BLOCK_SHIFT..=MAX_DESCRIPTOR.ilog2();
    require(log_slots <= deepest.ilog2() && strides.contains(&log_stride), libc::EINVAL)?;
    let cap = request.cap;
    require(
        cap.max_recv_wr <= device.max_qp_wr && cap.max_recv_sge <= device.max_sge,
        libc::EINVAL,
    )?;
    let slots = if request.has_srq != 0 { 0 } else { cap.max_recv_wr.next_power_of_two() };
    let shift = (cap.max_recv_sge.next_power_of_two() * SEGMENT).ilog2();
    let mut receives = Ring::new(buffers.ring, slots, shift);
    let mut sends = Ring::new(buffers.ring, 1 << log_slots, log_stride);
    if shift > log_stride {
        sends.base = receives.end();
    } else {
        receives.base = sends.end();
    }
    Ok(Layout { sends, receives, records: buffers.record, user_index: 0, scatters_to_cqe: false })
}

pub(super) fn create_qp(context: &mut Context, adapter: &mut Adapter, call: &mut Call) -> Outcome {
    let request: CreateQp = call.request()?;
    let (device, transport) = (context.device, request.transport.into());
    require([IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD].contains(&transport), libc::EOPNOTSUPP)?;
    let srq = (request.has_srq != 0).then_some(request.srq);
    let has_cqs = [request.send_cq, request.recv_cq].iter().all(|cq| context.cqs.contains_key(cq));
    require(has_cqs && srq.is_none_or(|srq| context.srqs.contains_key(&srq)), libc::EINVAL)?;
    let Layout { sends, receives, records, user_index, scatters_to_cqe } = match provider() {
        Provider::Mlx4 => mlx4_layout(device, &request, call)?,
        _ => mlx5_layout(device, call)?,
    };
    // The provider knows the send queue's real limits, and keeps the program to them.
    let granted = ibv_qp_cap {
        max_recv_wr: receives.slots,
        max_recv_sge: if receives.slots == 0 { 0 } else { receives.stride() / SEGMENT },
        ..request.cap
    };
    let number = adapter.create_qp(QpSetup {
        device,
        transport,
        pd: context.domain(request.pd)?,
        send_cq: request.send_cq,
        recv_cq: request.recv_cq,
        srq,
        cap: ibv_qp_cap { max_send_wr: sends.slots, max_inline_data: MAX_DESCRIPTOR, ..granted },
        signal_all: false,
        errors: context.events.reporter(request.user),
        user_index,
        scatters_to_cqe,
    })?;
    let sends = SendRing::new(sends, Record::at(records, 1), number);
    let receives = ReceiveRing::private(receives, Record::at(records, 0));
    context.qps.insert(number, Qp::new(&request, sends, receives));
    if let Some(id) = srq.filter(|_| device.sink) {
        adapter.sink_shared_receives(id, &mut context.srq(id)?.last_dealt);
    }
    call.answer(&QpAnswer { handle: number, number, cap: granted });
    Ok(())
}

pub(super) fn destroy_qp(context: &mut Context, adapter: &mut Adapter, call: &mut Call) -> Outcome {
    let Handle { handle, .. } = call.request()?;
    let user = context.qp(handle)?.user;
    adapter.destroy_qp(handle)?;
    context.qps.remove(&handle);
    call.answer(&context.events.retire(user));
    Ok(())
}
