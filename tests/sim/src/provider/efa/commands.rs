//! The commands in which EFA's driver differs from the others, with the checks that Linux makes.

use std::sync::Arc;

use rdma_sys::ibv_qp_attr_mask as Mask;
use rdma_sys::ibv_qp_type::IBV_QPT_UD;
use rdma_sys::{ibv_access_flags, ibv_ah_attr};

use super::completions::CompletionRing;
use super::work::{RECEIVE_BYTES, ReceiveRing, SEND_BYTES, SendRing};
use crate::adapter::{self, Adapter, Peer, QpSetup, SRD};
use crate::config::{Device, Efa};
use crate::events::{Event, Listener, Reporter};
use crate::fabric::Route;
use crate::plain::{blank, structs};
use crate::provider::abi::{
    Call, CreateAh, CreateCq, CreateQp, ModifyQp, QpAnswer, RegisterMemory,
};
use crate::provider::commands::{self, Handler};
use crate::provider::context::{Context, Cq, Qp};
use crate::provider::queues::VECTORS;
use crate::provider::rings::Record;
use crate::{Errno, require};

type Outcome = Result<(), Errno>;

const LEAST_SENDS: u16 = 32;
/// The deepest receive queue is this many times the deepest send queue.
const RECEIVES_PER_SEND: u32 = 8;
/// How many descriptors one doorbell may announce.
const BATCH: u16 = 16;

// As /usr/include/rdma/efa-abi.h lays them out.
structs! {
    ContextAnswer {
        comp_mask: u32, commands: u32, sub_cqs: u16, inline: u16, send_ring_bytes: u32, batch: u16,
        least_sends: u16, wide_inline: u16,
    }
    DeviceAnswer {
        comp_mask: u32, sends: u32, receives: u32, send_sges: u16, receive_sges: u16,
        max_rdma: u32, capabilities: u32,
    }
    CqRequest { comp_mask: u32, entry_bytes: u32, sub_cqs: u16, flags: u8 }
    CqAnswer {
        comp_mask: u32, reserved: u32, ring_key: u64, ring_bytes: u64, index: u32,
        doorbell_offset: u32, doorbell_key: u64,
    }
    QpRequest { comp_mask: u32, receive_bytes: u32, send_bytes: u32, kind: u32, flags: u16, sl: u8 }
    QpRings {
        comp_mask: u32, offsets: [u32; 3], receive_key: u64, receive_bytes: u64,
        receive_doorbell_key: u64, send_doorbell_key: u64, send_key: u64,
    }
    QueryQp { response: u64, handle: u32, mask: u32 }
}

/// What carries out `verb`, if it is not what the other drivers share.
pub(in crate::provider) fn handler(verb: &str) -> Option<Handler> {
    Some(match verb {
        "query_device" => query_device,
        "reg_mr" => reg_mr,
        "create_ah" => create_ah,
        "create_cq" => create_cq,
        "create_qp" => create_qp,
        "modify_qp" => modify_qp,
        "query_qp" => query_qp,
        _ => return None,
    })
}

pub(in crate::provider) fn context_answer(device: &Device, call: &Call) {
    /// The driver adds its own part to the answers of `query_device` and `create_ah`.
    const EXTENDED_ANSWERS: u32 = 3;
    call.driver_answer(&ContextAnswer {
        comp_mask: 0,
        commands: EXTENDED_ANSWERS,
        sub_cqs: 1,
        inline: device.max_inline as u16,
        send_ring_bytes: device.max_qp_wr * SEND_BYTES,
        batch: BATCH,
        least_sends: LEAST_SENDS,
        wide_inline: device.max_inline as u16,
    });
}

fn query_device(context: &mut Context, adapter: &mut Adapter, call: &mut Call) -> Outcome {
    commands::query_device(context, adapter, call)?;
    let device = context.device;
    let Efa { reads, writes, retries_rnr, has_events, max_rdma } = device.efa;
    let bits = [(reads, 0), (retries_rnr, 1), (has_events, 2), (writes, 5)];
    call.driver_answer(&DeviceAnswer {
        comp_mask: 0,
        sends: device.max_qp_wr,
        receives: device.max_qp_wr * RECEIVES_PER_SEND,
        send_sges: device.max_sge as u16,
        receive_sges: device.max_sge as u16,
        max_rdma,
        capabilities: bits.iter().map(|&(has, bit)| u32::from(has) << bit).sum(),
    });
    Ok(())
}

fn reg_mr(context: &mut Context, adapter: &mut Adapter, call: &mut Call) -> Outcome {
    const OPTIONAL: u32 = 0x3ff << 20;
    let (RegisterMemory { access, .. }, efa) = (call.request()?, context.device.efa);
    let known = OPTIONAL
        | ibv_access_flags::IBV_ACCESS_LOCAL_WRITE.0
        | (u32::from(efa.reads) * ibv_access_flags::IBV_ACCESS_REMOTE_READ.0)
        | (u32::from(efa.writes) * ibv_access_flags::IBV_ACCESS_REMOTE_WRITE.0);
    require(access & !known == 0, libc::EOPNOTSUPP)?;
    commands::reg_mr(context, adapter, call)
}

/// Of an address the adapter takes only the destination's GID.
fn create_ah(context: &mut Context, adapter: &mut Adapter, call: &mut Call) -> Outcome {
    let request: CreateAh = call.request()?;
    let pd = context.domain(request.pd)?;
    let port = context.device.port(request.port_num.into()).ok_or(libc::EINVAL)?;
    require(request.is_global != 0 && request.dgid != [0; 16], libc::EINVAL)?;
    let route = Route::new(port, &ibv_ah_attr { dlid: 0, sl: 0, ..request.address() })?;
    let core = &mut adapter.core;
    let number = (0..u16::MAX).find(|it| !core.peers.contains_key(it)).ok_or(libc::ENOMEM)?;
    let handle = core.new_id();
    core.peers.insert(number, Peer { handle, pd, route });
    core.hold(pd);
    context.addresses.insert(handle, pd);
    call.answer(&handle);
    call.driver_answer(&[0, u32::from(number)]);
    Ok(())
}

/// The driver passes on no event of a CQ or of a queue pair.
struct Deaf;

impl Listener for Deaf {
    fn push(&self, _: Event) {}
}

fn unreported() -> Reporter {
    Reporter { queue: Arc::new(Deaf), element: 0 }
}

fn create_cq(context: &mut Context, adapter: &mut Adapter, call: &mut Call) -> Outcome {
    const HAS_DOORBELL: u32 = 1;
    let CreateCq { user, entries, vector, channel: fd, .. } = call.request()?;
    let CqRequest { entry_bytes, sub_cqs, .. } = call.driver_request()?;
    require(context.has_doorbells, libc::EOPNOTSUPP)?;
    let fits = entries.is_power_of_two() && entries <= context.device.max_cqe;
    let is_known = sub_cqs == 1 && [16, 32].contains(&entry_bytes);
    require(fits && is_known && vector < VECTORS, libc::EINVAL)?;
    let channel = context.channels.get(&fd).cloned();
    require(channel.is_some() || fd < 0, libc::EBADF)?;

    let (memory, doorbell) = (context.pages.take(entries * entry_bytes)?, context.pages.take(4)?);
    let (id, arming) = (adapter.core.new_id(), Record::at(doorbell.address(), 0));
    call.answer(&[id, entries]);
    call.driver_answer(&CqAnswer {
        comp_mask: HAS_DOORBELL,
        ring_key: memory.key,
        ring_bytes: memory.bytes(),
        doorbell_key: doorbell.key,
        ..blank()
    });
    let ring = CompletionRing::new(memory, doorbell, entries, entry_bytes);
    let events = channel.as_ref().map(|channel| channel.reporter(user));
    let cq = adapter::Cq::new(entries, events, unreported());
    adapter.core.cqs.insert(id, cq.in_ring(Box::new(ring)));
    context.cqs.insert(id, Cq::new(user, channel, arming));
    Ok(())
}

/// Whether a CQ's doorbell asks for an event, and the last of those `raised` has been read.
pub(in crate::provider) fn is_armed(doorbell: Record, raised: u32) -> bool {
    let request = doorbell.read_little_endian();
    request >> 31 == 1 && request >> 29 & 3 == raised & 3
}

fn check_qp(context: &Context, request: &CreateQp, asked: &QpRequest) -> Outcome {
    let (device, cap) = (context.device, request.cap);
    let fits = cap.max_send_wr <= device.max_qp_wr
        && cap.max_recv_wr <= device.max_qp_wr * RECEIVES_PER_SEND
        && cap.max_send_sge.max(cap.max_recv_sge) <= device.max_sge
        && cap.max_inline_data <= device.max_inline;
    let has_cqs = [request.send_cq, request.recv_cq].iter().all(|cq| context.cqs.contains_key(cq));
    require(fits && has_cqs && asked.send_bytes == cap.max_send_wr * SEND_BYTES, libc::EINVAL)?;
    let is_known = [IBV_QPT_UD, SRD].contains(&request.transport.into());
    require(
        is_known && asked.kind == 0 && asked.flags == 0 && request.has_srq == 0,
        libc::EOPNOTSUPP,
    )
}

fn create_qp(context: &mut Context, adapter: &mut Adapter, call: &mut Call) -> Outcome {
    let (request, asked): (CreateQp, QpRequest) = (call.request()?, call.driver_request()?);
    check_qp(context, &request, &asked)?;
    let pages = &mut context.pages;
    let (sends, send_doorbell) = (pages.take(asked.send_bytes)?, pages.take(4)?);
    let (receives, receive_doorbell) = (pages.take(asked.receive_bytes)?, pages.take(4)?);
    let number = adapter.create_qp(QpSetup {
        device: context.device,
        transport: request.transport.into(),
        pd: context.domain(request.pd)?,
        send_cq: request.send_cq,
        recv_cq: request.recv_cq,
        srq: None,
        cap: request.cap,
        signal_all: false,
        errors: unreported(),
        user_index: 0,
        scatters_to_cqe: false,
    })?;
    call.answer(&QpAnswer { handle: number, number, cap: request.cap });
    call.driver_answer(&QpRings {
        receive_key: receives.key,
        receive_bytes: receives.bytes(),
        receive_doorbell_key: receive_doorbell.key,
        send_doorbell_key: send_doorbell.key,
        send_key: sends.key,
        ..blank()
    });
    let sends = SendRing::new(sends, send_doorbell, request.cap.max_send_wr);
    let slots = asked.receive_bytes / RECEIVE_BYTES;
    let receives = ReceiveRing::new(receives, receive_doorbell, slots);
    context.qps.insert(number, Qp::new(&request, sends, receives));
    Ok(())
}

/// The attributes that can be both set and asked for.
const ATTRIBUTES: u32 = Mask::IBV_QP_STATE.0
    | Mask::IBV_QP_PKEY_INDEX.0
    | Mask::IBV_QP_PORT.0
    | Mask::IBV_QP_QKEY.0
    | Mask::IBV_QP_SQ_PSN.0
    | Mask::IBV_QP_RNR_RETRY.0;

fn modify_qp(context: &mut Context, adapter: &mut Adapter, call: &mut Call) -> Outcome {
    let ModifyQp { mask, .. } = call.request()?;
    require(mask & !(ATTRIBUTES | Mask::IBV_QP_CUR_STATE.0) == 0, libc::EOPNOTSUPP)?;
    let sets_rnr = mask & Mask::IBV_QP_RNR_RETRY.0 != 0;
    require(!sets_rnr || context.device.efa.retries_rnr, libc::EINVAL)?;
    commands::modify_qp(context, adapter, call)
}

fn query_qp(context: &mut Context, adapter: &mut Adapter, call: &mut Call) -> Outcome {
    let QueryQp { mask, .. } = call.request()?;
    require(mask & !(ATTRIBUTES | Mask::IBV_QP_CAP.0) == 0, libc::EOPNOTSUPP)?;
    commands::query_qp(context, adapter, call)
}
