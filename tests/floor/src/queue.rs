//! A queue pair that is connected to itself. Nothing is freed before the process ends.

use std::ffi::CStr;
use std::io::Error;
use std::mem::{offset_of, zeroed};
use std::ptr::null_mut;

use rdma_sys::ibv_qp_attr_mask as Mask;
use rdma_sys::*;

use crate::Result;

pub(crate) const DEPTH: usize = 128;
pub(crate) const MESSAGE: usize = 64;
pub(crate) const PAGE: usize = 4096;
/// Local and remote writes.
const ACCESS: u32 = 3;

#[repr(align(4096))]
struct Pages([u8; 2 * PAGE]);

#[derive(Clone, Copy)]
pub(crate) struct Style {
    pub(crate) extended_post: bool,
    pub(crate) extended_poll: bool,
    pub(crate) inline: bool,
}

pub(crate) struct Queue {
    pub(crate) style: Style,
    pub(crate) qp: *mut ibv_qp,
    pub(crate) cq: *mut ibv_cq,
    pub(crate) region: &'static ibv_mr,
}

fn made<T>(verb: &str, object: *mut T) -> Result<*mut T> {
    if object.is_null() { Err(format!("{verb}: {}", Error::last_os_error())) } else { Ok(object) }
}

fn done(verb: &str, code: i32) -> Result<()> {
    if code == 0 { Ok(()) } else { Err(format!("{verb} returned {code}")) }
}

impl Queue {
    pub(crate) fn open(device: &str, port: u8, gid_index: u8, style: Style) -> Result<Self> {
        let context = open_device(device)?;
        let pages = &mut Box::leak(Box::new(Pages([0; 2 * PAGE]))).0;
        // SAFETY: each object is checked before it is used, and the attributes are plain C.
        unsafe {
            let domain = made("ibv_alloc_pd", ibv_alloc_pd(context))?;
            let region = ibv_reg_mr(domain, pages.as_mut_ptr().cast(), pages.len(), ACCESS as i32);
            let region = &*made("ibv_reg_mr", region)?;
            let cq = made("creating a CQ", create_cq(context, style.extended_poll))?;
            let qp = made("creating a queue pair", create_qp(unshared(domain), cq, style))?;
            let queue = Self { style, qp, cq, region };
            queue.connect(port, gid_index).map(|()| queue)
        }
    }

    fn connect(&self, port: u8, gid_index: u8) -> Result<()> {
        // SAFETY: the queue pair is alive, and the attributes are plain C.
        unsafe {
            let context = (*self.qp).context;
            let (mut to, mut found): (ibv_qp_attr, ibv_port_attr) = (zeroed(), zeroed());
            done("ibv_query_port", ibv_query_port(context, port, (&raw mut found).cast()))?;
            let route = &mut to.ah_attr;
            (route.port_num, route.dlid, route.is_global) = (port, found.lid, 1);
            (route.grh.sgid_index, route.grh.hop_limit) = (gid_index, 1);
            let gid = &mut route.grh.dgid;
            done("ibv_query_gid", ibv_query_gid(context, port, gid_index.into(), gid))?;
            (to.port_num, to.qp_access_flags, to.path_mtu) = (port, ACCESS, found.active_mtu);
            (to.dest_qp_num, to.timeout, to.retry_cnt) = ((*self.qp).qp_num, 14, 6);
            let init = Mask::IBV_QP_PKEY_INDEX | Mask::IBV_QP_PORT | Mask::IBV_QP_ACCESS_FLAGS;
            let path = Mask::IBV_QP_AV | Mask::IBV_QP_PATH_MTU | Mask::IBV_QP_DEST_QPN;
            let rtr = Mask::IBV_QP_RQ_PSN | Mask::IBV_QP_MAX_DEST_RD_ATOMIC;
            let retries = Mask::IBV_QP_TIMEOUT | Mask::IBV_QP_RETRY_CNT | Mask::IBV_QP_RNR_RETRY;
            let rts = Mask::IBV_QP_SQ_PSN | Mask::IBV_QP_MAX_QP_RD_ATOMIC;
            for mask in [init, path | rtr | Mask::IBV_QP_MIN_RNR_TIMER, retries | rts] {
                to.qp_state += 1;
                let mask = (mask | Mask::IBV_QP_STATE).0 as i32;
                done("ibv_modify_qp", ibv_modify_qp(self.qp, &mut to, mask))?;
            }
        }
        Ok(())
    }

    /// A chain of WRITEs from the first page to the second, each to its own cache line.
    pub(crate) fn list(&self, length: usize, signal_last: bool) -> Vec<ibv_send_wr> {
        let ibv_mr { addr, lkey, rkey, .. } = *self.region;
        // SAFETY: a plain C struct.
        let mut list: Vec<ibv_send_wr> = (0..length).map(|_| unsafe { zeroed() }).collect();
        let address = |index| (addr as usize + index * MESSAGE % PAGE) as u64;
        let span = |index| ibv_sge { addr: address(index), length: MESSAGE as u32, lkey };
        let spans = Vec::from_iter((0..length).map(span)).leak();
        let mut next: *mut ibv_send_wr = null_mut();
        for (request, span) in list.iter_mut().zip(spans).rev() {
            request.opcode = ibv_wr_opcode::IBV_WR_RDMA_WRITE;
            if self.style.inline {
                request.send_flags = ibv_send_flags::IBV_SEND_INLINE.0;
            }
            if signal_last && next.is_null() {
                request.send_flags |= ibv_send_flags::IBV_SEND_SIGNALED.0;
            }
            request.wr.rdma = rdma_t { remote_addr: span.addr + PAGE as u64, rkey };
            (request.sg_list, request.num_sge, request.next) = (span, 1, next);
            next = request;
        }
        list
    }
}

fn open_device(name: &str) -> Result<*mut ibv_context> {
    let mut count = 0;
    // SAFETY: the list holds `count` devices, each with a terminated name.
    unsafe {
        let list = made("ibv_get_device_list", ibv_get_device_list(&mut count))?;
        let mut devices = std::slice::from_raw_parts(list, count as usize).iter().copied();
        let device = devices
            .find(|&device| CStr::from_ptr((*device).name.as_ptr()).to_bytes() == name.as_bytes());
        made("ibv_open_device", ibv_open_device(device.ok_or(format!("there is no {name}"))?))
    }
}

/// # Safety
/// `context` must be open.
unsafe fn extended<'a>(context: *mut ibv_context) -> &'a verbs_context {
    // SAFETY: libibverbs keeps every context at the end of an extended one.
    unsafe { &*context.byte_sub(offset_of!(verbs_context, context)).cast::<verbs_context>() }
}

/// # Safety
/// `context` must be open.
unsafe fn create_cq(context: *mut ibv_context, is_extended: bool) -> *mut ibv_cq {
    // SAFETY: as the caller promises, and the attributes are plain C.
    unsafe {
        if !is_extended {
            return ibv_create_cq(context, DEPTH as i32, null_mut(), null_mut(), 0);
        }
        let mut wanted = ibv_cq_init_attr_ex { cqe: DEPTH as u32, ..zeroed() };
        let create = extended(context).create_cq_ex;
        create.map_or(null_mut(), |create| create(context, &mut wanted).cast())
    }
}

/// A domain whose queue pairs take no locks, where the provider has such; or else `pd`.
///
/// # Safety
/// `pd` must be alive.
unsafe fn unshared(pd: *mut ibv_pd) -> *mut ibv_pd {
    // SAFETY: as the caller promises, and the attributes are plain C.
    unsafe {
        let (context, calls) = ((*pd).context, extended((*pd).context));
        let td = calls.alloc_td.map_or(null_mut(), |alloc| alloc(context, &mut zeroed()));
        let Some(alloc) = calls.alloc_parent_domain.filter(|_| !td.is_null()) else { return pd };
        let parent = alloc(context, &mut ibv_parent_domain_init_attr { pd, td, ..zeroed() });
        if parent.is_null() { pd } else { parent }
    }
}

/// # Safety
/// `pd` and `cq` must be alive.
unsafe fn create_qp(pd: *mut ibv_pd, cq: *mut ibv_cq, style: Style) -> *mut ibv_qp {
    // SAFETY: as the caller promises. The extended attributes begin with the plain ones.
    unsafe {
        let mut wanted = ibv_qp_init_attr_ex { send_cq: cq, recv_cq: cq, pd, ..zeroed() };
        wanted.qp_type = ibv_qp_type::IBV_QPT_RC;
        (wanted.cap.max_send_wr, wanted.cap.max_send_sge) = (DEPTH as u32, 1);
        wanted.cap.max_recv_wr = 1;
        wanted.cap.max_inline_data = if style.inline { MESSAGE as u32 } else { 0 };
        if !style.extended_post {
            return ibv_create_qp(pd, (&raw mut wanted).cast());
        }
        wanted.send_ops_flags = ibv_qp_create_send_ops_flags::IBV_QP_EX_WITH_RDMA_WRITE.0.into();
        wanted.comp_mask = (ibv_qp_init_attr_mask::IBV_QP_INIT_ATTR_PD
            | ibv_qp_init_attr_mask::IBV_QP_INIT_ATTR_SEND_OPS_FLAGS)
            .0;
        let create = extended((*pd).context).create_qp_ex;
        create.map_or(null_mut(), |create| create((*pd).context, &mut wanted))
    }
}
