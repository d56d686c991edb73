//! What a device says of itself, its ports and their GIDs, through either front end.

use std::ffi::c_int;

use rdma_sys::ibv_port_state::IBV_PORT_DOWN;
use rdma_sys::{
    ibv_atomic_cap, ibv_device_attr, ibv_device_cap_flags, ibv_gid, ibv_gid_entry, ibv_mtu,
    ibv_port_attr,
};

use super::{Qp, port_state};
use crate::config::{Device, GID_TABLE_LENGTH, Gid, Interface, Port, config};
use crate::plain::{blank, set_text};
use crate::{Errno, os, require};

pub(crate) fn device(device: &Device) -> ibv_device_attr {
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
        max_sge_rd: if device.ports[0].efa { 1 } else { device.max_sge as c_int },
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
    if device.has_windows() && config().host.provider.is_none() {
        attr.max_mw = PLENTY;
        attr.device_cap_flags |= ibv_device_cap_flags::IBV_DEVICE_MEM_WINDOW.0
            | ibv_device_cap_flags::IBV_DEVICE_MEM_WINDOW_TYPE_2B.0;
    }
    if device.max_srq > 0 {
        (attr.max_srq_wr, attr.max_srq_sge) = (attr.max_qp_wr, attr.max_sge);
        if crate::config::config().host.provider.is_none() {
            attr.device_cap_flags |= ibv_device_cap_flags::IBV_DEVICE_SRQ_RESIZE.0;
        }
    }
    if device.max_mcast_grp > 0 {
        attr.max_mcast_qp_attach = Qp::MAX_A_GROUP;
        attr.max_total_mcast_qp_attach = attr.max_mcast_grp.saturating_mul(Qp::MAX_A_GROUP);
    }
    attr
}

pub(crate) fn port(device: &Device, port: &Port) -> ibv_port_attr {
    const GRH_REQUIRED: u8 = 1;
    let state = port_state(port);
    let (disabled, link_up, unspecified, infiniband, ethernet) = (3, 5, 0, 1, 2);
    ibv_port_attr {
        state,
        max_mtu: ibv_mtu::IBV_MTU_4096,
        active_mtu: port.mtu.ilog2() - 7,
        gid_tbl_len: if port.iwarp || port.efa { 1 } else { GID_TABLE_LENGTH as c_int },
        max_msg_sz: device.max_msg,
        pkey_tbl_len: port.pkeys().len() as u16,
        lid: port.lid(),
        sm_lid: port.lid().min(1),
        max_vl_num: 1,
        active_width: port.width_code,
        active_speed: port.speed_code.min(128) as u8,
        phys_state: if state == IBV_PORT_DOWN { disabled } else { link_up },
        link_layer: match port.ethernet {
            _ if port.efa => unspecified,
            true => ethernet,
            false => infiniband,
        },
        flags: u8::from(port.ethernet && !port.iwarp) * GRH_REQUIRED,
        ..blank()
    }
}

/// An entry of the GID table, or `None` for a hole.
pub(crate) fn gid(port: &Port, index: u32) -> Result<Option<&Gid>, Errno> {
    require(index < GID_TABLE_LENGTH, libc::EINVAL).map(|()| port.gid(index))
}

pub(crate) fn gid_entry(port: &Port, gid: &Gid) -> ibv_gid_entry {
    ibv_gid_entry {
        gid: ibv_gid { raw: gid.address.octets() },
        gid_index: gid.index,
        port_num: port.number.into(),
        gid_type: gid.kind as u32,
        ndev_ifindex: match (port.ethernet, gid.foreign) {
            (false, _) => 0,
            (true, false) => Interface::INDEX,
            (true, true) => Interface::FOREIGN_INDEX,
        },
    }
}

pub(crate) fn gid_table(device: &Device) -> Vec<ibv_gid_entry> {
    let ports = device.ports.iter();
    ports.flat_map(|port| port.gids.iter().map(|gid| gid_entry(port, gid))).collect()
}
