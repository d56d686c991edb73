//! The kernel's numbered commands: the table of them, and those that concern no ring.

use std::os::fd::IntoRawFd;

use rdma_sys::ibv_qp_attr;

use super::abi::{
    Call, CreateAh, Destination, DeviceAnswer, Handle, ModifyQp, ModifySrq, Multicast,
    QpAttributes, QueryQpAnswer, RegisterMemory, ReregisterMemory,
};
use super::context::Context;
use super::events::{COMPLETION, EventFile};
use super::library::provider;
use super::{efa, queues};
use crate::adapter::{Adapter, Change, Region, describe};
use crate::config::Provider;
use crate::fabric::Route;
use crate::plain::blank;
use crate::{Errno, require};

type Outcome = Result<(), Errno>;
pub(super) type Handler = fn(&mut Context, &mut Adapter, &mut Call) -> Outcome;

/// The verb that an `INVOKE_WRITE` stands for, and what carries it out.
pub(super) fn named_by(call: &Call) -> Result<(&'static str, Handler), Errno> {
    const EXTENDED_QUERY_DEVICE: u64 = 0x8000_0001;
    let command = call.input::<u64>(2)?;
    // libibverbs sends a command without its request, to learn whether this method exists.
    require(call.room(0) > 0, libc::ENOSPC)?;
    call.driver_answer(&());
    let (verb, shared): (_, Handler) = match command {
        1 | EXTENDED_QUERY_DEVICE => ("query_device", query_device),
        3 => ("alloc_pd", alloc_pd),
        4 => ("dealloc_pd", dealloc_pd),
        5 => ("create_ah", create_ah),
        8 => ("destroy_ah", destroy_ah),
        9 => ("reg_mr", reg_mr),
        11 => ("rereg_mr", rereg_mr),
        13 => ("dereg_mr", dereg_mr),
        17 => ("create_comp_channel", create_comp_channel),
        18 => ("create_cq", queues::create_cq),
        20 => ("destroy_cq", queues::destroy_cq),
        24 => ("create_qp", queues::create_qp),
        25 => ("query_qp", query_qp),
        26 => ("modify_qp", modify_qp),
        27 => ("destroy_qp", queues::destroy_qp),
        30 => ("attach_mcast", attach_mcast),
        31 => ("detach_mcast", detach_mcast),
        32 => ("create_srq", queues::create_srq),
        33 => ("modify_srq", modify_srq),
        34 => ("query_srq", query_srq),
        35 => ("destroy_srq", queues::destroy_srq),
        _ => return Err(libc::EOPNOTSUPP),
    };
    let own = efa::handler(verb).filter(|_| provider() == Provider::Efa);
    Ok((verb, own.unwrap_or(shared)))
}

/// Copies the fields that have the same name in two structs, whatever their widths.
macro_rules! copy {
    ($from:expr => $to:expr; $($field:ident)*) => { $($to.$field = $from.$field as _;)* };
}

pub(super) fn query_device(context: &mut Context, _: &mut Adapter, call: &mut Call) -> Outcome {
    const MELLANOX_OUI: u32 = 0x2c9;
    let mut parts = context.device.firmware.split('.').map(|part| part.parse().unwrap_or(0u16));
    let mut answer = DeviceAnswer {
        firmware: (0..3).fold(0, |sum, _| sum << 16 | u64::from(parts.next().unwrap_or(0))),
        vendor_id: if provider() == Provider::Efa { provider().vendor() } else { MELLANOX_OUI },
        vendor_part_id: provider().part(),
        response_length: size_of::<DeviceAnswer>() as u32,
        ..blank()
    };
    let attr = describe::device(context.device);
    copy! {
        attr => answer;
        node_guid sys_image_guid max_mr_size page_size_cap max_qp max_qp_wr device_cap_flags max_sge
        max_sge_rd max_cq max_cqe max_mr max_pd max_qp_rd_atom max_res_rd_atom max_qp_init_rd_atom
        atomic_cap max_mcast_grp max_mcast_qp_attach max_total_mcast_qp_attach max_ah max_srq
        max_srq_wr max_srq_sge max_pkeys phys_port_cnt
    }
    call.answer(&answer);
    Ok(())
}

fn alloc_pd(context: &mut Context, adapter: &mut Adapter, call: &mut Call) -> Outcome {
    let id = adapter.core.new_id();
    context.domains.insert(id);
    call.answer(&id);
    call.driver_answer(&id);
    Ok(())
}

fn dealloc_pd(context: &mut Context, adapter: &mut Adapter, call: &mut Call) -> Outcome {
    let pd = context.domain(call.request()?)?;
    adapter.core.require_unused(pd)?;
    context.domains.remove(&pd);
    Ok(())
}

pub(super) fn reg_mr(context: &mut Context, adapter: &mut Adapter, call: &mut Call) -> Outcome {
    let RegisterMemory { start, length, iova, pd, access, .. } = call.request()?;
    let pd = context.domain(pd)?;
    let (lkey, rkey) = adapter
        .core
        .regions
        .register(context.device, Region { pd, start, iova, length, access })?;
    adapter.core.hold(pd);
    context.regions.insert(lkey, pd);
    call.answer(&[lkey, lkey, rkey]);
    Ok(())
}

fn rereg_mr(context: &mut Context, adapter: &mut Adapter, call: &mut Call) -> Outcome {
    let ReregisterMemory { handle, which, start, length, iova, pd, access, .. } = call.request()?;
    let old = *context.regions.get(&handle).ok_or(libc::EINVAL)?;
    let pd = if which & 2 == 0 { old } else { context.domain(pd)? };
    let change = Change { which, to: Region { pd, start, iova, length, access } };
    context.regions.insert(handle, adapter.core.reregister(context.device, handle, change)?);
    call.answer(&[handle, handle + 1]);
    Ok(())
}

fn dereg_mr(context: &mut Context, adapter: &mut Adapter, call: &mut Call) -> Outcome {
    let lkey = call.request()?;
    adapter.core.release(context.regions.remove(&lkey).ok_or(libc::EINVAL)?);
    adapter.core.regions.deregister(lkey);
    Ok(())
}

/// Only libmlx5 asks, and only on RoCE. The address itself travels in each descriptor.
fn create_ah(context: &mut Context, adapter: &mut Adapter, call: &mut Call) -> Outcome {
    let request: CreateAh = call.request()?;
    let pd = context.domain(request.pd)?;
    let port = context.device.port(request.port_num.into()).ok_or(libc::EINVAL)?;
    Route::new(port, &request.address())?;
    let id = adapter.core.new_id();
    adapter.core.hold(pd);
    context.addresses.insert(id, pd);
    call.answer(&id);
    Ok(())
}

fn destroy_ah(context: &mut Context, adapter: &mut Adapter, call: &mut Call) -> Outcome {
    let handle = call.request()?;
    adapter.core.release(context.addresses.remove(&handle).ok_or(libc::EINVAL)?);
    adapter.core.peers.retain(|_, peer| peer.handle != handle);
    Ok(())
}

fn create_comp_channel(context: &mut Context, _: &mut Adapter, call: &mut Call) -> Outcome {
    let (channel, theirs) = EventFile::new(COMPLETION)?;
    let fd = theirs.into_raw_fd();
    context.channels.insert(fd, channel);
    call.answer(&fd);
    Ok(())
}

macro_rules! copy_qp_attributes {
    ($from:expr => $to:expr) => {
        copy! {
            $from => $to;
            qkey rq_psn sq_psn dest_qp_num qp_access_flags pkey_index qp_state cur_qp_state path_mtu
            max_rd_atomic max_dest_rd_atomic min_rnr_timer port_num timeout retry_cnt rnr_retry
        }
    };
}

pub(super) fn modify_qp(context: &mut Context, adapter: &mut Adapter, call: &mut Call) -> Outcome {
    let request: ModifyQp = call.request()?;
    let rings = context.qp(request.handle)?;
    let mut attr = ibv_qp_attr { ah_attr: request.to.address(), ..blank() };
    copy_qp_attributes!(request.attr => attr);
    attr.en_sqd_async_notify = request.attr.draining;
    // Packets that have arrived meet the state from before.
    adapter.progress();
    let (qp, core) = adapter.qp(request.handle);
    qp.modify(core, &attr, request.mask)?;
    rings.receives.fetch(qp, core);
    rings.sends.fetch(qp, core);
    adapter.progress();
    Ok(())
}

pub(super) fn query_qp(context: &mut Context, adapter: &mut Adapter, call: &mut Call) -> Outcome {
    let Handle { handle, .. } = call.request()?;
    context.qp(handle)?;
    let now = adapter.qp(handle).0.query();
    let mut attr: QpAttributes = blank();
    copy_qp_attributes!(now => attr);
    (attr.draining, attr.signal_all) = (now.sq_draining, context.qp(handle)?.signals_all.into());
    let to = Destination::of(&now.ah_attr);
    call.answer(&QueryQpAnswer { to, other: blank(), cap: now.cap, attr });
    Ok(())
}

fn attach_mcast(context: &mut Context, adapter: &mut Adapter, call: &mut Call) -> Outcome {
    let Multicast { gid, qp, lid } = call.request()?;
    let groups = &mut context.qp(qp)?.groups;
    adapter.attach(qp, gid, lid)?;
    groups.insert((gid, lid));
    Ok(())
}

fn detach_mcast(context: &mut Context, adapter: &mut Adapter, call: &mut Call) -> Outcome {
    let Multicast { gid, qp, lid } = call.request()?;
    context.qp(qp)?.groups.remove(&(gid, lid));
    adapter.detach(qp, gid, lid)
}

fn modify_srq(context: &mut Context, adapter: &mut Adapter, call: &mut Call) -> Outcome {
    let ModifySrq { handle, mask, limit, .. } = call.request()?;
    context.srq(handle)?;
    adapter.core.receive_queue(handle).modify(mask, limit)
}

fn query_srq(context: &mut Context, adapter: &mut Adapter, call: &mut Call) -> Outcome {
    let Handle { handle, .. } = call.request()?;
    context.srq(handle)?;
    let queue = adapter.core.receive_queue(handle);
    call.answer(&[queue.depth, queue.max_sge, queue.limit]);
    Ok(())
}
