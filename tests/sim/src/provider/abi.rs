//! The kernel's interface to libibverbs and the two providers, as the headers in
//! /usr/include/rdma lay it out. A struct stops after the last field that the model uses.

use std::ffi::{c_ulong, c_void};

use rdma_sys::{ibv_ah_attr, ibv_qp_cap};

use crate::Errno;
use crate::plain::{Plain, blank, copy_in, copy_out, structs};
use crate::work::array;

/// `RDMA_VERBS_IOCTL`.
pub(crate) const VERBS_IOCTL: c_ulong = 0xc018_1b01;
/// Where the numbers of a driver's own objects, methods and attributes begin.
pub(super) const DRIVER: u16 = 0x1000;

structs! {
    Header { length: u16, object: u16, method: u16, attributes: u16, reserved: [u64; 2] }
    Attribute { id: u16, length: u16, flags: u32, data: u64 }

    DeviceAnswer {
        firmware: u64, node_guid: u64, sys_image_guid: u64, max_mr_size: u64, page_size_cap: u64,
        vendor_id: u32, vendor_part_id: u32, hw_ver: u32, max_qp: i32, max_qp_wr: i32,
        device_cap_flags: u32, max_sge: i32, max_sge_rd: i32, max_cq: i32, max_cqe: i32,
        max_mr: i32, max_pd: i32, max_qp_rd_atom: i32, max_ee_rd_atom: i32, max_res_rd_atom: i32,
        max_qp_init_rd_atom: i32, max_ee_init_rd_atom: i32, atomic_cap: u32, unused: [u32; 5],
        max_mcast_grp: i32, max_mcast_qp_attach: i32, max_total_mcast_qp_attach: i32, max_ah: i32,
        fast_regions: [u32; 2], max_srq: i32, max_srq_wr: i32, max_srq_sge: i32, max_pkeys: u16,
        local_ca_ack_delay: u8, phys_port_cnt: u8, reserved: u32, comp_mask: u32,
        response_length: u32,
    }
    PortAnswer {
        port_cap_flags: u32, max_msg_sz: u32, violations: [u32; 2], gid_tbl_len: i32,
        pkey_tbl_len: u16, lid: u16, sm_lid: u16, state: u8, max_mtu: u8, active_mtu: u8, lmc: u8,
        max_vl_num: u8, subnet: [u8; 3], active_width: u8, active_speed: u8, phys_state: u8,
        link_layer: u8, flags: u8, reserved: u8, port_cap_flags2: u16, active_speed_ex: u16,
    }
    Handle { response: u64, handle: u32 }
    RegisterMemory { response: u64, start: u64, length: u64, iova: u64, pd: u32, access: u32 }
    ReregisterMemory {
        response: u64, handle: u32, which: u32, start: u64, length: u64, iova: u64, pd: u32,
        access: u32,
    }
    CreateAh {
        response: u64, user: u64, pd: u32, reserved: u32, dgid: [u8; 16], flow_label: u32,
        sgid_index: u8, hop_limit: u8, traffic_class: u8, padding: u8, dlid: u16, sl: u8,
        src_path_bits: u8, static_rate: u8, is_global: u8, port_num: u8,
    }
    CreateCq { response: u64, user: u64, entries: u32, vector: u32, channel: i32 }
    CreateSrq { response: u64, user: u64, pd: u32, max_wr: u32, max_sge: u32 }
    ModifySrq { handle: u32, mask: u32, max_wr: u32, limit: u32 }
    CreateQp {
        response: u64, user: u64, pd: u32, send_cq: u32, recv_cq: u32, srq: u32, cap: ibv_qp_cap,
        signal_all: u8, transport: u8, has_srq: u8,
    }
    QpAnswer { handle: u32, number: u32, cap: ibv_qp_cap }
    Destination {
        dgid: [u8; 16], flow_label: u32, dlid: u16, reserved: u16, sgid_index: u8, hop_limit: u8,
        traffic_class: u8, sl: u8, src_path_bits: u8, static_rate: u8, is_global: u8, port_num: u8,
    }
    QpAttributes {
        qkey: u32, rq_psn: u32, sq_psn: u32, dest_qp_num: u32, qp_access_flags: u32,
        pkey_index: u16, alt_pkey_index: u16, qp_state: u8, cur_qp_state: u8, path_mtu: u8,
        path_mig_state: u8, draining: u8, max_rd_atomic: u8, max_dest_rd_atomic: u8,
        min_rnr_timer: u8, port_num: u8, timeout: u8, retry_cnt: u8, rnr_retry: u8,
        alternative: [u8; 2], signal_all: u8,
    }
    ModifyQp { to: Destination, other: Destination, handle: u32, mask: u32, attr: QpAttributes }
    QueryQpAnswer { to: Destination, other: Destination, cap: ibv_qp_cap, attr: QpAttributes }
    Multicast { gid: [u8; 16], qp: u32, lid: u16 }

    Buffers { ring: u64, record: u64 }
    Mlx4Context { caps: u32, qp_table: u32, register_size: u16, registers: u16, cqe_size: u32 }
    Mlx4Qp { buffers: Buffers, log_slots: u8, log_stride: u8 }
    Mlx5Context {
        qp_table: u32, register_size: u32, static_registers: u32, cache_line: u32,
        max_send_descriptor: u16, max_receive_descriptor: u16, max_send_blocks: u32,
        max_receives: u32, max_shared_receives: u32, ports: u16, flow_actions: u16, comp_mask: u32,
        response_length: u32, cqe_version: u8, commands: u8,
    }
    Mlx5Cq { buffers: Buffers, cqe_size: u32 }
    Mlx5Qp {
        buffers: Buffers, send_blocks: u32, receives: u32, receive_shift: u32, flags: u32,
        user_index: u32,
    }
}

/// Converts between the kernel's address vectors and verbs'.
macro_rules! address {
    ($($name:ident)*) => {$(
        impl $name {
            pub(super) fn address(&self) -> ibv_ah_attr {
                let Self { dlid, sl, src_path_bits, static_rate, is_global, port_num, .. } = *self;
                let mut to = ibv_ah_attr {
                    dlid, sl, src_path_bits, static_rate, is_global, port_num, ..blank()
                };
                (to.grh.dgid.raw, to.grh.flow_label) = (self.dgid, self.flow_label);
                (to.grh.sgid_index, to.grh.hop_limit) = (self.sgid_index, self.hop_limit);
                to.grh.traffic_class = self.traffic_class;
                to
            }
        }
    )*};
}
address!(Destination CreateAh);

impl Destination {
    pub(super) fn of(attr: &ibv_ah_attr) -> Self {
        let ibv_ah_attr { grh, dlid, sl, src_path_bits, static_rate, is_global, port_num } = *attr;
        Self {
            // SAFETY: both members of the union are plain bytes.
            dgid: unsafe { grh.dgid.raw },
            flow_label: grh.flow_label,
            dlid,
            reserved: 0,
            sgid_index: grh.sgid_index,
            hop_limit: grh.hop_limit,
            traffic_class: grh.traffic_class,
            sl,
            src_path_bits,
            static_rate,
            is_global,
            port_num,
        }
    }
}

/// One ioctl: a method of an object, with attributes that carry its inputs and outputs.
pub(super) struct Call<'a> {
    pub object: u16,
    pub method: u16,
    attributes: &'a mut [Attribute],
}

impl Call<'_> {
    /// # Safety
    /// `header` is followed by its attributes, whose pointers are good for their lengths.
    pub(super) unsafe fn new(header: *mut c_void) -> Self {
        let header = header.cast::<Header>();
        // SAFETY: the caller's promise.
        unsafe {
            let Header { object, method, attributes, .. } = *header;
            let attributes =
                std::slice::from_raw_parts_mut(header.add(1).cast(), attributes.into());
            Self { object, method, attributes }
        }
    }

    fn find(&self, id: u16) -> Option<&Attribute> {
        self.attributes.iter().find(|attribute| attribute.id == id)
    }

    /// The bytes that an output has room for.
    pub(super) fn room(&self, id: u16) -> usize {
        self.find(id).map_or(0, |attribute| attribute.length.into())
    }

    /// An input, which is in the attribute itself if it fits there.
    pub(super) fn input<T: Plain>(&self, id: u16) -> Result<T, Errno> {
        let attribute = self.find(id).ok_or(libc::EINVAL)?;
        let length = usize::from(attribute.length);
        Ok(match attribute.data.to_ne_bytes().get(..length) {
            Some(within) => copy_in(within),
            // SAFETY: `new` was promised this.
            None => copy_in(unsafe { array(attribute.data as *const u8, length) }),
        })
    }

    /// Fills an output, if the caller wants it.
    pub(super) fn output<T>(&self, id: u16, value: &T) {
        self.output_at(id, 0, self.room(id), value);
    }

    /// Fills `bytes` of an output from `offset`.
    pub(super) fn output_at<T>(&self, id: u16, offset: usize, bytes: usize, value: &T) {
        if let Some(attribute) = self.find(id).filter(|it| offset + bytes <= it.length.into()) {
            copy_out(value, (attribute.data as usize + offset) as *mut c_void, bytes);
        }
    }

    /// The handle that names an object.
    pub(super) fn handle(&mut self, id: u16) -> Result<&mut u64, Errno> {
        let attribute = self.attributes.iter_mut().find(|attribute| attribute.id == id);
        attribute.map(|attribute| &mut attribute.data).ok_or(libc::EINVAL)
    }

    /// A command's own request, and the driver's part of it.
    pub(super) fn request<T: Plain>(&self) -> Result<T, Errno> {
        self.input(0)
    }

    pub(super) fn driver_request<T: Plain>(&self) -> Result<T, Errno> {
        self.input(DRIVER)
    }

    /// A command's own answer, and the driver's part of it.
    pub(super) fn answer<T>(&self, value: &T) {
        self.output(1, value);
    }

    pub(super) fn driver_answer<T>(&self, value: &T) {
        self.output(DRIVER + 1, value);
    }
}
