//! Memory windows, which only a probe uses: binding them, and invalidating their keys.

use std::cell::Cell;
use std::ptr::null_mut;
use std::sync::Arc;

use rdma_sys::*;

use super::call::{Error, Refused, Result, blank, create, observed, status};
use super::completion::Completion;
use super::device::{Device, Domain};
use super::probe_regions::{AccessFlags, Region};
use super::probe_transfers::Transfer;
use super::qp::Qp;
use super::work::Work;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WindowType {
    One = 1,
    Two = 2,
}

crate::text::names!(WindowType { One = "type 1", Two = "type 2" });

impl Device {
    /// The types that its capability flags claim.
    pub fn window_types(&self) -> Result<Vec<WindowType>> {
        use ibv_device_cap_flags as Flags;
        // SAFETY: a plain C struct.
        let mut found: ibv_device_attr = unsafe { blank() };
        // SAFETY: the context is open, and `found` is a valid place for the answer.
        let call = || unsafe { ibv_query_device(self.raw(), &mut found) };
        status("ibv_query_device", format_args!("{}", self.name), call)?;
        let second = Flags::IBV_DEVICE_MEM_WINDOW_TYPE_2A | Flags::IBV_DEVICE_MEM_WINDOW_TYPE_2B;
        let types = [(WindowType::One, Flags::IBV_DEVICE_MEM_WINDOW), (WindowType::Two, second)];
        let claimed = types.into_iter().filter(|(_, flags)| found.device_cap_flags & flags.0 != 0);
        Ok(claimed.map(|(kind, _)| kind).collect())
    }
}

/// What a window is bound to.
#[derive(Clone, Copy)]
pub struct Binding<'a> {
    pub region: &'a Region,
    pub address: u64,
    pub len: u64,
    pub flags: AccessFlags,
}

/// It holds neither its region nor its queue pair, and should be freed before them.
pub struct Window {
    /// Null once it is freed.
    raw: Cell<*mut ibv_mw>,
    pub kind: WindowType,
    _domain: Arc<Domain>,
}

impl Window {
    pub fn new(domain: &Arc<Domain>, kind: WindowType) -> Result<Self> {
        const VERB: &str = "ibv_alloc_mw";
        // SAFETY: the context is open.
        let alloc = unsafe { (*domain.device.raw()).ops.alloc_mw };
        let alloc = alloc.ok_or(Error { verb: VERB, errno: libc::EOPNOTSUPP })?;
        // SAFETY: the domain is alive.
        let raw =
            create(VERB, format_args!("{kind}"), || unsafe { alloc(domain.raw, kind as u32) })?;
        Ok(Self { raw: Cell::new(raw), kind, _domain: domain.clone() })
    }

    fn raw(&self) -> *mut ibv_mw {
        assert!(!self.raw.get().is_null(), "the window is allocated");
        self.raw.get()
    }

    /// Its rkey, which each bind changes. Panics once it is freed.
    pub fn key(&self) -> u32 {
        // SAFETY: the window is alive.
        unsafe { (*self.raw()).rkey }
    }

    pub fn free(&self) -> Result<()> {
        let raw = self.raw.get();
        if !raw.is_null() {
            // SAFETY: the window is alive, and is not used again if the call succeeds.
            status("ibv_dealloc_mw", format_args!(""), || unsafe { ibv_dealloc_mw(raw) })?;
            self.raw.set(null_mut());
        }
        Ok(())
    }
}

impl Drop for Window {
    fn drop(&mut self) {
        let _ = self.free();
    }
}

impl Qp {
    /// Posts a signalled bind, in the way of the window's type. A window of type 2 gets its old key
    /// plus `step` in the low byte, which is the program's to choose.
    pub fn post_bind(
        &self,
        id: u64,
        window: &Window,
        to: Binding<'_>,
        step: u8,
    ) -> std::result::Result<(), Refused> {
        assert!(!to.region.raw.is_null(), "the region is registered");
        let (mr, addr, length, mw) = (to.region.raw, to.address, to.len, window.raw());
        let bind_info = ibv_mw_bind_info { mr, addr, length, mw_access_flags: to.flags.0 };
        if window.kind == WindowType::One {
            let send_flags = ibv_send_flags::IBV_SEND_SIGNALED.0;
            let mut bind = ibv_mw_bind { wr_id: id, send_flags, bind_info };
            // SAFETY: the queue pair, the window and the region are alive.
            return posted("ibv_bind_mw", "a bind", || unsafe {
                match (*(*mw).context).ops.bind_mw {
                    // The check that verbs.h makes before it calls the provider.
                    Some(_) if (*mw).pd != (*mr).pd => libc::EPERM,
                    Some(bind_mw) => bind_mw(self.raw, mw, &mut bind),
                    None => libc::EOPNOTSUPP,
                }
            });
        }
        let rkey = window.key() & !0xff | u32::from((window.key() as u8).wrapping_add(step));
        let mut request = bare_request(id, ibv_wr_opcode::IBV_WR_BIND_MW);
        request.bind_mw_tso_union.bind_mw = bind_mw_t { mw, rkey, bind_info };
        self.post_request("a bind", request)?;
        // SAFETY: the window is alive. For this type the program keeps the key up to date.
        unsafe { (*mw).rkey = rkey };
        Ok(())
    }

    pub fn post_invalidate(&self, id: u64, key: u32) -> std::result::Result<(), Refused> {
        let mut request = bare_request(id, ibv_wr_opcode::IBV_WR_LOCAL_INV);
        request.imm_data_invalidated_rkey_union.invalidated_rkey = key;
        self.post_request("a local invalidate", request)
    }

    /// Posts `send` as a SEND that invalidates the peer's `key`.
    pub fn post_send_invalidate(
        &self,
        send: &Transfer<'_>,
        key: u32,
    ) -> std::result::Result<(), Refused> {
        let work: Work<'_> = send.work();
        let mut request = work.request();
        request.opcode = ibv_wr_opcode::IBV_WR_SEND_WITH_INV;
        request.sg_list = work.spans.as_ptr().cast::<ibv_sge>().cast_mut();
        request.imm_data_invalidated_rkey_union.invalidated_rkey = key;
        // libsiw 44 looks for the key here.
        request.wr.rdma = rdma_t { remote_addr: 0, rkey: key };
        self.post_request("a send with invalidate", request)
    }

    fn post_request(
        &self,
        what: &str,
        mut request: ibv_send_wr,
    ) -> std::result::Result<(), Refused> {
        posted("ibv_post_send", what, || {
            if !self.admit(None) {
                return libc::EINVAL;
            }
            // SAFETY: the queue pair is alive, and all that the request points at outlives the
            // call.
            unsafe { ibv_post_send(self.raw, &mut request, &mut null_mut()) }
        })
    }
}

fn bare_request(id: u64, opcode: ibv_wr_opcode::Type) -> ibv_send_wr {
    let send_flags = ibv_send_flags::IBV_SEND_SIGNALED.0;
    // SAFETY: a plain C struct.
    ibv_send_wr { wr_id: id, opcode, send_flags, ..unsafe { blank() } }
}

fn posted(
    verb: &'static str,
    what: &str,
    post: impl FnOnce() -> i32,
) -> std::result::Result<(), Refused> {
    let mut refused = Refused { verb, code: 0, at: None };
    let outcome = observed(verb, format_args!("{what}"), || {
        refused.code = post();
        if refused.code == 0 { Ok(()) } else { Err(refused.into()) }
    });
    outcome.map_err(|_| refused)
}

impl Completion {
    /// The key that a received SEND invalidated.
    pub fn invalidated_key(&self) -> Option<u32> {
        // SAFETY: both views of the union are a u32.
        let key = unsafe { self.0.imm_data_invalidated_rkey_union.invalidated_rkey };
        (self.0.wc_flags & ibv_wc_flags::IBV_WC_WITH_INV.0 != 0).then_some(key)
    }
}
