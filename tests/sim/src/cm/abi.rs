//! The commands of /dev/infiniband/rdma_cm, as rdma_user_cm.h lays them out. A struct stops after
//! the last field that the simulator uses.

use crate::plain::{Plain, structs};
use crate::socket_address::Storage;

/// Port spaces.
pub(super) const IPOIB: u16 = 0x002;
pub(super) const UDP: u16 = 0x111;

/// What one end of a connection tells the other.
#[repr(C)]
#[derive(Clone, Copy)]
pub(super) struct Parameters {
    pub qp: u32,
    pub qkey: u32,
    pub private_data: [u8; 256],
    pub private_length: u8,
    pub srq: u8,
    pub reads_served: u8,
    pub reads_issued: u8,
    pub flow_control: u8,
    pub retries: u8,
    pub rnr_retries: u8,
    pub valid: u8,
}

impl Plain for Parameters {}

structs! {
    Header { command: u32, request_bytes: u16, answer_bytes: u16 }
    CreateId { user: u64, answer: u64, space: u16 }
    Question { answer: u64, id: u32, option: u32 }
    Bind { id: u32, size: u16, reserved: u16, address: Storage }
    Resolve { id: u32, timeout: u32, sizes: [u16; 4], from: Storage, to: Storage }
    Connect { parameters: Parameters, id: u32 }
    Accept { user: u64, parameters: Parameters, id: u32 }
    Reject { id: u32, private_length: u8, reserved: [u8; 3], private_data: [u8; 256] }
    SetOption { value: u64, id: u32, level: u32, name: u32, length: u32 }
    Join { answer: u64, user: u64, id: u32, size: u16, flags: u16, group: Storage }

    AddressAnswer {
        guid: u64, port: u8, reserved: u8, pkey: u16, sizes: [u16; 2], from: Storage, to: Storage,
        device_index: u32,
    }
    PathAnswer {
        paths: u32, reserved: u32, flags: u32, padding: u32, service: u64, dgid: [u8; 16],
        sgid: [u8; 16], dlid: u16, slid: u16, hop_limit: u32, traffic_class: u8, reversible: u8,
        pkey: u16, sl: u16, mtu: u8,
    }
    AddressVector {
        dgid: [u8; 16], flow_label: u32, sgid_index: u8, hop_limit: u8, traffic_class: u8,
        reserved: u8, dlid: u16, sl: u8, path_bits: u8, static_rate: u8, is_global: u8, port: u8,
    }
    QpAnswer {
        mask: u32, state: u32, current_state: u32, mtu: u32, migration: u32, qkey: u32,
        rq_psn: u32, sq_psn: u32, far_qp: u32, access: u32, to: AddressVector, other: AddressVector,
        capacities: [u32; 5], pkey_indices: [u16; 2], draining: [u8; 2], reads_issued: u8,
        reads_served: u8, rnr_timer: u8, port: u8, timeout: u8, retries: u8, rnr_retries: u8,
    }
    ConnectionEvent { user: u64, id: u32, kind: u32, status: i32, parameters: Parameters }
    GroupEvent { user: u64, id: u32, kind: u32, status: i32, qp: u32, qkey: u32, to: AddressVector }
}

/// Where the answer to a command goes.
#[derive(Clone, Copy)]
pub(super) struct Answer {
    pub address: u64,
    pub bytes: u16,
}

impl Answer {
    pub(super) fn give<T>(self, value: &T) {
        crate::plain::copy_out(value, self.address as *mut _, self.bytes.into());
    }
}
