//! Devices, their limits, and protection domains.

use std::ffi::{CStr, c_char};
use std::path::PathBuf;
use std::sync::Arc;

use rdma_sys::*;

use super::call::{Error, Result, blank, create, release, status};
use super::completion::Completion;
use super::efa::{self, EfaError, SrdLimits};
use super::transport::Transport;

unsafe extern "C" {
    fn ibv_get_sysfs_path() -> *const c_char;
}

/// The text in a C array, which need not end in a NUL.
fn c_text(array: &[c_char]) -> String {
    let bytes = array.iter().map(|c| c.to_ne_bytes()[0]).take_while(|&byte| byte != 0);
    String::from_utf8_lossy(&bytes.collect::<Vec<_>>()).into_owned()
}

/// Where libibverbs looks for sysfs.
pub(crate) fn sysfs_root() -> PathBuf {
    // SAFETY: the library returns a string that lives as long as the process.
    let path = unsafe { CStr::from_ptr(ibv_get_sysfs_path()) };
    path.to_string_lossy().into_owned().into()
}

struct List(*mut *mut ibv_device);

impl Drop for List {
    fn drop(&mut self) {
        // SAFETY: the list came from ibv_get_device_list, and no `Listed` is left.
        unsafe { ibv_free_device_list(self.0) }
    }
}

/// A device that has not been opened.
pub(crate) struct Listed {
    raw: *mut ibv_device,
    _list: std::rc::Rc<List>,
}

pub(crate) fn list() -> Result<Vec<Listed>> {
    let mut count = 0;
    // SAFETY: `count` is a valid place for the answer.
    let call = || unsafe { ibv_get_device_list(&mut count) };
    let list = std::rc::Rc::new(List(create("ibv_get_device_list", format_args!(""), call)?));
    // SAFETY: the list holds `count` devices.
    let at = |index| unsafe { *list.0.add(index) };
    Ok((0..count as usize).map(|index| Listed { raw: at(index), _list: list.clone() }).collect())
}

impl Listed {
    fn fields(&self) -> &ibv_device {
        // SAFETY: the list keeps its devices alive.
        unsafe { &*self.raw }
    }

    pub(crate) fn name(&self) -> String {
        c_text(&self.fields().name)
    }

    /// The name of its node in /dev/infiniband.
    pub(crate) fn node(&self) -> String {
        c_text(&self.fields().dev_name)
    }

    pub(crate) fn open(&self) -> Result<Arc<Device>> {
        let name = self.name();
        // SAFETY: the list keeps its devices alive.
        let open = || unsafe { ibv_open_device(self.raw) };
        let context = Context(create("ibv_open_device", format_args!("{name}"), open)?);
        // SAFETY: a plain C struct.
        let mut found: ibv_device_attr = unsafe { blank() };
        // SAFETY: the context is open, and `found` is a valid place for the answer.
        let query = || unsafe { ibv_query_device(context.0, &mut found) };
        status("ibv_query_device", format_args!("{name}"), query)?;
        // SAFETY: the context is open.
        let srd = unsafe { efa::query(context.0) };
        Ok(Arc::new(Device {
            context,
            name,
            sysfs: c_text(&self.fields().ibdev_path).into(),
            firmware: c_text(&found.fw_ver),
            guid: u64::from_be(found.node_guid),
            ports: found.phys_port_cnt,
            iwarp: self.fields().transport_type == ibv_transport_type::IBV_TRANSPORT_IWARP,
            limits: Limits { srd, ..Limits::from(&found) },
        }))
    }
}

/// What a device says of itself.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Limits {
    pub qps: u32,
    pub queue_depth: u32,
    pub sges: u32,
    pub read_sges: u32,
    pub cq_depth: u32,
    /// 0 without shared receive queues.
    pub srq_depth: u32,
    pub srq_sges: u32,
    pub resizes_srqs: bool,
    pub reads_issued: u32,
    pub reads_served: u32,
    pub atomics: bool,
    /// Queue pairs in one multicast group; 0 without multicast.
    pub multicast_qps: u32,
    /// Only an EFA has them.
    pub(crate) srd: Option<SrdLimits>,
}

impl From<&ibv_device_attr> for Limits {
    fn from(found: &ibv_device_attr) -> Self {
        let count = |value: i32| value.max(0) as u32;
        let when = |supported: i32, value| if supported > 0 { count(value) } else { 0 };
        Self {
            qps: count(found.max_qp),
            queue_depth: count(found.max_qp_wr),
            sges: count(found.max_sge),
            read_sges: count(found.max_sge_rd),
            cq_depth: count(found.max_cqe),
            srq_depth: when(found.max_srq, found.max_srq_wr),
            srq_sges: count(found.max_srq_sge),
            resizes_srqs: found.device_cap_flags & ibv_device_cap_flags::IBV_DEVICE_SRQ_RESIZE.0
                != 0,
            reads_issued: count(found.max_qp_init_rd_atom),
            reads_served: count(found.max_qp_rd_atom),
            atomics: found.atomic_cap != ibv_atomic_cap::IBV_ATOMIC_NONE,
            multicast_qps: when(found.max_mcast_grp, found.max_mcast_qp_attach),
            srd: None,
        }
    }
}

struct Context(*mut ibv_context);

// SAFETY: libibverbs lets any thread use a context.
unsafe impl Send for Context {}
// SAFETY: as above.
unsafe impl Sync for Context {}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: everything made from the context holds the device, so it is gone by now.
        release("ibv_close_device", || unsafe { ibv_close_device(self.0) });
    }
}

pub struct Device {
    context: Context,
    pub(crate) name: String,
    pub firmware: String,
    pub limits: Limits,
    pub(crate) sysfs: PathBuf,
    pub(crate) guid: u64,
    pub(crate) ports: u8,
    pub(super) iwarp: bool,
}

impl Device {
    pub(super) fn raw(&self) -> *mut ibv_context {
        self.context.0
    }

    pub(crate) fn is_efa(&self) -> bool {
        self.limits.srd.is_some()
    }

    /// RC, or SRD on a device that has that instead. It carries the messages that serve a test.
    pub fn reliable_transport(&self) -> Transport {
        if self.is_efa() { Transport::Srd } else { Transport::Rc }
    }

    /// Whether a queue's work completes in the order of its posting, so that one completion can
    /// stand for the sends before it. EFA promises that on neither of its transports.
    pub(crate) fn completes_in_order(&self) -> bool {
        !self.is_efa()
    }

    /// What the vendor error of a failed completion means, where that says more than its status.
    pub(crate) fn efa_error(&self, completion: &Completion) -> Option<EfaError> {
        EfaError::of(completion.vendor_error()).filter(|_| self.is_efa())
    }
}

/// A protection domain.
pub struct Domain {
    pub(super) raw: *mut ibv_pd,
    /// Dropped after `raw` is freed, as verbs requires.
    _thread: Option<ThreadDomain>,
    pub(crate) device: Arc<Device>,
}

// SAFETY: libibverbs lets any thread use a protection domain.
unsafe impl Send for Domain {}
// SAFETY: as above.
unsafe impl Sync for Domain {}

struct ThreadDomain {
    raw: *mut ibv_td,
    parent: Arc<Domain>,
}

impl Domain {
    pub fn new(device: &Arc<Device>) -> Result<Arc<Self>> {
        // SAFETY: the context is open.
        let raw =
            create("ibv_alloc_pd", format_args!(""), || unsafe { ibv_alloc_pd(device.raw()) })?;
        Ok(Arc::new(Self { raw, _thread: None, device: device.clone() }))
    }

    /// The same domain for queue pairs that one thread at a time uses, so that the provider may
    /// leave out its locks.
    ///
    /// # Safety
    /// No two queue pairs of the new domain may ever be in use on two threads at once.
    pub(super) unsafe fn for_one_thread(self: &Arc<Self>) -> Result<Arc<Self>> {
        let context = self.device.raw();
        let missing = Error { verb: "ibv_alloc_td", errno: libc::EOPNOTSUPP };
        // SAFETY: the context and the domain are open, and both attribute structs are plain C.
        unsafe {
            let alloc_td = extended_op!(context, alloc_td).ok_or(missing)?;
            let alloc_parent = extended_op!(context, alloc_parent_domain).ok_or(missing)?;
            let raw = create("ibv_alloc_td", format_args!(""), || alloc_td(context, &mut blank()))?;
            let thread = ThreadDomain { raw, parent: self.clone() };
            let mut wanted: ibv_parent_domain_init_attr = blank();
            (wanted.pd, wanted.td) = (self.raw, thread.raw);
            let alloc = || alloc_parent(context, &mut wanted);
            let raw = create("ibv_alloc_parent_domain", format_args!(""), alloc)?;
            Ok(Arc::new(Self { raw, _thread: Some(thread), device: self.device.clone() }))
        }
    }
}

impl Drop for Domain {
    fn drop(&mut self) {
        // SAFETY: everything made in the domain holds it, so it is gone by now.
        release("ibv_dealloc_pd", || unsafe { ibv_dealloc_pd(self.raw) });
    }
}

impl Drop for ThreadDomain {
    fn drop(&mut self) {
        // SAFETY: the context is open, and the domain that used this one has been freed.
        release("ibv_dealloc_td", || unsafe {
            extended_op!(self.parent.device.raw(), dealloc_td).map_or(0, |free| free(self.raw))
        });
    }
}
