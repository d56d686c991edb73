//! Questions about devices, ports and their tables.

use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;

use rdma_sys::ibv_port_state::IBV_PORT_DOWN;
use rdma_sys::{
    ibv_atomic_cap, ibv_device_attr, ibv_device_attr_ex, ibv_device_cap_flags, ibv_gid,
    ibv_gid_entry, ibv_mtu, ibv_port_attr,
};

use super::device::{Context, set_text};
use super::{blank, minus_one_on_error, status};
use crate::adapter::{self, Qp};
use crate::config::{Device, GID_TABLE_LENGTH, Gid, GidType, Port};
use crate::{Errno, os, require};

/// What the symbol `ibv_query_port` fills in, and where newer headers have `active_speed_ex`.
const LEGACY_PORT_BYTES: usize = 48;
const SPEED_EX_OFFSET: usize = 52;
const LOOPBACK_INTERFACE: u32 = 1;

/// Gives a caller as much of `value` as its own headers know, and zeroes for what only they do.
fn copy_out<T>(value: &T, into: *mut c_void, bytes: usize) {
    // SAFETY: the caller's struct has `bytes` bytes.
    unsafe {
        into.write_bytes(0, bytes);
        into.copy_from_nonoverlapping(std::ptr::from_ref(value).cast(), bytes.min(size_of::<T>()));
    }
}

fn describe(device: &Device) -> ibv_device_attr {
    const PLENTY: c_int = 1 << 24;
    let mut attr = ibv_device_attr {
        node_guid: device.guid().to_be(),
        sys_image_guid: device.guid().to_be(),
        max_mr_size: device.max_mr_size,
        page_size_cap: !(os::page_size() - 1),
        vendor_id: 0x02_005e,
        max_qp: device.max_qp as c_int,
        max_qp_wr: device.max_qp_wr as c_int,
        device_cap_flags: ibv_device_cap_flags::IBV_DEVICE_RC_RNR_NAK_GEN.0,
        max_sge: device.max_sge as c_int,
        max_sge_rd: device.max_sge as c_int,
        max_cq: PLENTY,
        max_cqe: device.max_cqe as c_int,
        max_mr: PLENTY,
        max_pd: PLENTY,
        max_ah: PLENTY,
        max_qp_rd_atom: device.max_rd_atom as c_int,
        max_qp_init_rd_atom: device.max_rd_atom as c_int,
        max_res_rd_atom: PLENTY,
        atomic_cap: u32::from(device.atomics) * ibv_atomic_cap::IBV_ATOMIC_HCA,
        max_mcast_grp: device.max_mcast_grp as c_int,
        max_srq: device.max_srq as c_int,
        max_pkeys: device.ports[0].pkeys().len() as u16,
        phys_port_cnt: device.ports.len() as u8,
        ..blank()
    };
    set_text(&mut attr.fw_ver, device.firmware.as_bytes());
    if device.max_srq > 0 {
        (attr.max_srq_wr, attr.max_srq_sge) = (attr.max_qp_wr, attr.max_sge);
    }
    if device.max_mcast_grp > 0 {
        attr.max_mcast_qp_attach = Qp::MAX_A_GROUP;
        attr.max_total_mcast_qp_attach = attr.max_mcast_grp.saturating_mul(Qp::MAX_A_GROUP);
    }
    attr
}

#[unsafe(no_mangle)]
extern "C" fn ibv_query_device(
    context: &Context,
    into: &mut MaybeUninit<ibv_device_attr>,
) -> c_int {
    status("query_device", || {
        into.write(describe(context.device));
        Ok(())
    })
}

pub(super) extern "C" fn query_device_ex(
    context: &Context,
    _input: *const c_void,
    into: *mut c_void,
    bytes: usize,
) -> c_int {
    status("query_device", || {
        let mut attr: ibv_device_attr_ex = blank();
        attr.orig_attr = describe(context.device);
        attr.device_cap_flags_ex = attr.orig_attr.device_cap_flags.into();
        attr.phys_port_cnt_ex = attr.orig_attr.phys_port_cnt.into();
        copy_out(&attr, into, bytes);
        Ok(())
    })
}

fn port(context: &Context, number: impl Into<u32>) -> Result<&'static Port, Errno> {
    context.device.port(number.into()).ok_or(libc::EINVAL)
}

fn describe_port(device: &Device, port: &Port) -> ibv_port_attr {
    const GRH_REQUIRED: u8 = 1;
    let state = adapter::port_state(port);
    let (disabled, link_up, infiniband, ethernet) = (3, 5, 1, 2);
    ibv_port_attr {
        state,
        max_mtu: ibv_mtu::IBV_MTU_4096,
        active_mtu: port.mtu.ilog2() - 7,
        gid_tbl_len: GID_TABLE_LENGTH as c_int,
        max_msg_sz: device.max_msg,
        pkey_tbl_len: port.pkeys().len() as u16,
        lid: port.lid(),
        sm_lid: port.lid().min(1),
        max_vl_num: 1,
        active_width: port.width_code,
        active_speed: port.speed_code.min(128) as u8,
        phys_state: if state == IBV_PORT_DOWN { disabled } else { link_up },
        link_layer: if port.ethernet { ethernet } else { infiniband },
        flags: u8::from(port.ethernet) * GRH_REQUIRED,
        ..blank()
    }
}

pub(super) extern "C" fn query_port(
    context: &Context,
    number: u8,
    into: *mut c_void,
    bytes: usize,
) -> c_int {
    status("query_port", || {
        let port = port(context, number)?;
        copy_out(&describe_port(context.device, port), into, bytes);
        if bytes >= SPEED_EX_OFFSET + 4 {
            copy_out(&u32::from(port.speed_code), into.wrapping_byte_add(SPEED_EX_OFFSET), 4);
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn ibv_query_port(context: &Context, number: u8, into: *mut c_void) -> c_int {
    query_port(context, number, into, LEGACY_PORT_BYTES)
}

/// An entry of the GID table, or `None` for a hole.
fn gid(port: &Port, index: u32) -> Result<Option<&Gid>, Errno> {
    require(index < GID_TABLE_LENGTH, libc::EINVAL).map(|()| port.gid(index))
}

fn entry(port: &Port, gid: &Gid) -> ibv_gid_entry {
    ibv_gid_entry {
        gid: ibv_gid { raw: gid.address.octets() },
        gid_index: gid.index,
        port_num: port.number.into(),
        gid_type: gid.kind as u32,
        ndev_ifindex: u32::from(port.ethernet) * LOOPBACK_INTERFACE,
    }
}

#[unsafe(no_mangle)]
extern "C" fn ibv_query_gid(
    context: &Context,
    number: u8,
    index: u32,
    into: &mut [u8; 16],
) -> c_int {
    minus_one_on_error("query_gid", || {
        *into = gid(port(context, number)?, index)?.map_or([0; 16], |gid| gid.address.octets());
        Ok(())
    })
}

/// Private to rdma-core, whose `ibv_devinfo` calls it: 1 is RoCE v2, and 0 anything else.
#[unsafe(no_mangle)]
extern "C" fn ibv_query_gid_type(
    context: &Context,
    number: u8,
    index: u32,
    into: &mut u32,
) -> c_int {
    minus_one_on_error("query_gid", || {
        let gid = gid(port(context, number)?, index)?;
        *into = gid.is_some_and(|gid| gid.kind == GidType::RoceV2).into();
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn _ibv_query_gid_ex(
    context: &Context,
    number: u32,
    index: u32,
    into: *mut c_void,
    flags: u32,
    bytes: usize,
) -> c_int {
    status("query_gid", || {
        require(flags == 0 && bytes >= size_of::<ibv_gid_entry>(), libc::EINVAL)?;
        let port = port(context, number)?;
        copy_out(&entry(port, gid(port, index)?.ok_or(libc::ENODATA)?), into, bytes);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn _ibv_query_gid_table(
    context: &Context,
    into: *mut c_void,
    room: usize,
    flags: u32,
    bytes: usize,
) -> isize {
    let ports = context.device.ports.iter();
    let table: Vec<_> =
        ports.flat_map(|port| port.gids.iter().map(|gid| entry(port, gid))).collect();
    let errno = status("query_gid_table", || {
        let fits = bytes >= size_of::<ibv_gid_entry>() && table.len() <= room;
        require(flags == 0 && fits, libc::EINVAL)?;
        for (index, entry) in table.iter().enumerate() {
            copy_out(entry, into.wrapping_byte_add(index * bytes), bytes);
        }
        Ok(())
    });
    if errno == 0 { table.len() as isize } else { -errno as isize }
}

#[unsafe(no_mangle)]
extern "C" fn ibv_query_pkey(context: &Context, number: u8, index: u32, into: &mut u16) -> c_int {
    minus_one_on_error("query_pkey", || {
        *into = port(context, number)?.pkeys().get(index as usize).ok_or(libc::EINVAL)?.to_be();
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn ibv_get_pkey_index(context: &Context, number: u8, pkey: u16) -> c_int {
    let pkeys = port(context, number).map_or(&[][..], Port::pkeys);
    pkeys.iter().position(|known| known.to_be() == pkey).map_or(-1, |index| index as c_int)
}
