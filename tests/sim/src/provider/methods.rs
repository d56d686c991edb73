//! The ioctl through which libibverbs asks everything of the kernel.
//!
//! Only the methods that have no older command are answered here. libibverbs takes EPROTONOSUPPORT
//! for the rest, and sends the older command through the method `INVOKE_WRITE`.

use std::ffi::{c_int, c_void};
use std::os::fd::IntoRawFd;

use rdma_sys::ibv_gid_entry;

use super::abi::{Call, DRIVER, Mlx4Context, Mlx5Context, PortAnswer};
use super::commands::{self, Handler};
use super::context::{self, Context};
use super::descriptor::MAX_DESCRIPTOR;
use super::library::provider;
use super::queues::{MAX_RECEIVE_DESCRIPTOR, VECTORS};
use crate::adapter::{self, Adapter, describe};
use crate::config::{Port, Provider};
use crate::plain::blank;
use crate::{Errno, os, require};

const DEVICE: u16 = 0;
const ASYNC_EVENT: u16 = 16;
/// mlx5's doorbell pages.
const UAR: u16 = DRIVER + 8;
const ALLOCATE: u16 = DRIVER;
const FREE: u16 = DRIVER + 1;

/// # Safety
/// `header` is followed by its attributes, whose pointers are good for their lengths.
pub(crate) unsafe fn ioctl(fd: c_int, header: *mut c_void) -> Result<(), Errno> {
    // SAFETY: the caller's promise.
    let mut call = unsafe { Call::new(header) };
    let (verb, handler): (&str, Handler) = match (call.object, call.method) {
        (DEVICE, 0) => commands::named_by(&call)?,
        (DEVICE, 2) => ("query_port", query_port),
        (DEVICE, 3) => ("get_context", get_context),
        (DEVICE, 5) => ("query_gid_table", query_gid_table),
        (DEVICE, 6) => ("query_gid", query_gid),
        (ASYNC_EVENT, 0) => ("get_async_fd", get_async_fd),
        (UAR, ALLOCATE) => ("alloc_page", allocate_page),
        (UAR, FREE) => ("free_page", free_page),
        _ => return Err(libc::EPROTONOSUPPORT),
    };
    context::enter(verb)?;
    adapter::with(|adapter| {
        context::with(adapter, fd, |context, adapter| handler(context, adapter, &mut call))
    })
}

fn get_context(context: &mut Context, _: &mut Adapter, call: &mut Call) -> Result<(), Errno> {
    /// The kernel takes hints such as relaxed ordering among a region's access flags.
    const OPTIONAL_ACCESS: u64 = 1;
    /// mlx5's kernel driver makes the address handles of RoCE.
    const CREATES_AH: u8 = 2;
    /// libmlx4 finds a queue pair by the low bits of its number, which this keeps apart.
    const QP_TABLE: u32 = 1 << 22;
    call.output(0, &VECTORS);
    call.output(1, &OPTIONAL_ACCESS);
    let device = context.device;
    match provider() {
        Provider::Efa => super::efa::context_answer(device, call),
        Provider::Mlx4 => call.driver_answer(&Mlx4Context {
            qp_table: QP_TABLE,
            register_size: 512,
            registers: 8,
            ..blank()
        }),
        // Without static registers, libmlx5 asks for each doorbell page when it needs it.
        Provider::Mlx5 => call.driver_answer(&Mlx5Context {
            qp_table: QP_TABLE,
            register_size: 512,
            cache_line: 64,
            max_send_descriptor: MAX_DESCRIPTOR as u16,
            max_receive_descriptor: MAX_RECEIVE_DESCRIPTOR as u16,
            max_send_blocks: device.max_qp_wr,
            max_receives: device.max_qp_wr,
            max_shared_receives: device.max_qp_wr,
            ports: device.ports.len() as u16,
            response_length: size_of::<Mlx5Context>() as u32,
            cqe_version: 1,
            commands: CREATES_AH,
            ..blank()
        }),
    }
    Ok(())
}

fn get_async_fd(context: &mut Context, _: &mut Adapter, call: &mut Call) -> Result<(), Errno> {
    let handle = call.handle(0)?;
    *handle = context.async_fd.take().ok_or(libc::EINVAL)?.into_raw_fd() as u64;
    Ok(())
}

fn allocate_page(
    context: &mut Context,
    adapter: &mut Adapter,
    call: &mut Call,
) -> Result<(), Errno> {
    require(context.doorbell_pages.len() < context.device.doorbell_pages as usize, libc::ENOMEM)?;
    let id = adapter.core.new_id();
    *call.handle(DRIVER)? = id.into();
    context.doorbell_pages.insert(id);
    // The offset to map, the length, and the page's number.
    call.output(DRIVER + 2, &0u64);
    call.output(DRIVER + 3, &(os::page_size() as u32));
    call.output(DRIVER + 4, &id);
    Ok(())
}

fn free_page(context: &mut Context, _: &mut Adapter, call: &mut Call) -> Result<(), Errno> {
    require(context.doorbell_pages.remove(&(*call.handle(DRIVER)? as u32)), libc::EINVAL)
}

fn port(context: &Context, call: &Call) -> Result<&'static Port, Errno> {
    context.device.port(call.input::<u64>(0)? as u32).ok_or(libc::EINVAL)
}

fn query_port(context: &mut Context, _: &mut Adapter, call: &mut Call) -> Result<(), Errno> {
    const IP_BASED_GIDS: u32 = 1 << 26;
    let port = port(context, call)?;
    let attr = describe::port(context.device, port);
    let answer = PortAnswer {
        port_cap_flags: u32::from(port.ethernet) * IP_BASED_GIDS,
        max_msg_sz: attr.max_msg_sz,
        gid_tbl_len: attr.gid_tbl_len,
        pkey_tbl_len: attr.pkey_tbl_len,
        lid: attr.lid,
        sm_lid: attr.sm_lid,
        state: attr.state as u8,
        max_mtu: attr.max_mtu as u8,
        active_mtu: attr.active_mtu as u8,
        max_vl_num: attr.max_vl_num,
        active_width: attr.active_width,
        active_speed: attr.active_speed,
        phys_state: attr.phys_state,
        link_layer: attr.link_layer,
        flags: attr.flags,
        active_speed_ex: port.speed_code,
        ..blank()
    };
    call.output(1, &answer);
    Ok(())
}

fn query_gid(context: &mut Context, _: &mut Adapter, call: &mut Call) -> Result<(), Errno> {
    let port = port(context, call)?;
    require(call.input::<u32>(2)? == 0, libc::EINVAL)?;
    let gid = describe::gid(port, call.input::<u64>(1)? as u32)?.ok_or(libc::ENODATA)?;
    call.output(3, &describe::gid_entry(port, gid));
    Ok(())
}

fn query_gid_table(context: &mut Context, _: &mut Adapter, call: &mut Call) -> Result<(), Errno> {
    let (table, bytes) = (describe::gid_table(context.device), call.input::<u64>(0)? as usize);
    let fits = bytes >= size_of::<ibv_gid_entry>() && table.len() <= call.room(2) / bytes;
    require(fits && call.input::<u32>(1)? == 0, libc::EINVAL)?;
    for (index, entry) in table.iter().enumerate() {
        call.output_at(2, index * bytes, bytes, entry);
    }
    call.output(3, &(table.len() as u64));
    Ok(())
}
