//! Questions about devices, ports and their tables.

use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;

use rdma_sys::{ibv_device_attr, ibv_device_attr_ex, ibv_gid_entry};

use super::device::Context;
use super::{blank, minus_one_on_error, status};
use crate::adapter::describe::{self, gid};
use crate::config::{GidType, Port};
use crate::plain::copy_out;
use crate::{Errno, require};

/// What the symbol `ibv_query_port` fills in, and where newer headers have `active_speed_ex`.
const LEGACY_PORT_BYTES: usize = 48;
const SPEED_EX_OFFSET: usize = 52;

pub(crate) extern "C" fn ibv_query_device(
    context: &Context,
    into: &mut MaybeUninit<ibv_device_attr>,
) -> c_int {
    status("query_device", || {
        into.write(describe::device(context.device));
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
        attr.orig_attr = describe::device(context.device);
        attr.device_cap_flags_ex = attr.orig_attr.device_cap_flags.into();
        attr.phys_port_cnt_ex = attr.orig_attr.phys_port_cnt.into();
        if context.device.has_odp() {
            let claims = &mut attr.odp_caps.per_transport_caps;
            [claims.rc_odp_caps, claims.uc_odp_caps, claims.ud_odp_caps] = context.device.odp;
            attr.odp_caps.general_caps = 1;
        }
        copy_out(&attr, into, bytes);
        Ok(())
    })
}

fn port(context: &Context, number: impl Into<u32>) -> Result<&'static Port, Errno> {
    context.device.port(number.into()).ok_or(libc::EINVAL)
}

pub(super) extern "C" fn query_port(
    context: &Context,
    number: u8,
    into: *mut c_void,
    bytes: usize,
) -> c_int {
    status("query_port", || {
        let port = port(context, number)?;
        copy_out(&describe::port(context.device, port), into, bytes);
        if bytes >= SPEED_EX_OFFSET + 4 {
            copy_out(&u32::from(port.speed_code), into.wrapping_byte_add(SPEED_EX_OFFSET), 4);
        }
        Ok(())
    })
}

pub(crate) extern "C" fn ibv_query_port(context: &Context, number: u8, into: *mut c_void) -> c_int {
    query_port(context, number, into, LEGACY_PORT_BYTES)
}

pub(crate) extern "C" fn ibv_query_gid(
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
pub(crate) extern "C" fn ibv_query_gid_type(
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

pub(crate) extern "C" fn _ibv_query_gid_ex(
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
        copy_out(&describe::gid_entry(port, gid(port, index)?.ok_or(libc::ENODATA)?), into, bytes);
        Ok(())
    })
}

pub(crate) extern "C" fn _ibv_query_gid_table(
    context: &Context,
    into: *mut c_void,
    room: usize,
    flags: u32,
    bytes: usize,
) -> isize {
    let table = describe::gid_table(context.device);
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

pub(crate) extern "C" fn ibv_query_pkey(
    context: &Context,
    number: u8,
    index: u32,
    into: &mut u16,
) -> c_int {
    minus_one_on_error("query_pkey", || {
        *into = port(context, number)?.pkeys().get(index as usize).ok_or(libc::EINVAL)?.to_be();
        Ok(())
    })
}

pub(crate) extern "C" fn ibv_get_pkey_index(context: &Context, number: u8, pkey: u16) -> c_int {
    let pkeys = port(context, number).map_or(&[][..], Port::pkeys);
    pkeys.iter().position(|known| known.to_be() == pkey).map_or(-1, |index| index as c_int)
}
