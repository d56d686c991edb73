//! Making queue pairs and shared receive queues.
//!
//! A queue pair holds everything that it was made from, so they are freed in the order that verbs
//! require. `transition` connects it, and `work` and `batch` post to it.

use std::cell::{Cell, RefCell};
use std::fmt;
use std::net::Ipv6Addr;
use std::ptr::null_mut;
use std::rc::Rc;
use std::sync::Arc;

use rdma_sys::*;

use super::address::AddressHandle;
use super::call::{Error, Result, blank, create, release, status};
use super::cq::Cq;
use super::device::Domain;
use super::srd::{self, Destination};
use super::transport::{Op, Transport};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Capacity {
    pub sends: u32,
    pub receives: u32,
    pub send_sges: u32,
    pub inline: u32,
}

impl From<ibv_qp_cap> for Capacity {
    fn from(cap: ibv_qp_cap) -> Self {
        Self {
            sends: cap.max_send_wr,
            receives: cap.max_recv_wr,
            send_sges: cap.max_send_sge,
            inline: cap.max_inline_data,
        }
    }
}

impl fmt::Display for Capacity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { sends, receives, send_sges, inline } = self;
        write!(f, "{sends} sends, {receives} receives, {send_sges} SGEs, {inline} inline bytes")
    }
}

#[derive(Clone)]
pub struct QpSpec {
    pub(crate) domain: Arc<Domain>,
    pub(crate) transport: Transport,
    pub(crate) capacity: Capacity,
    pub(crate) send_cq: Arc<Cq>,
    pub receive_cq: Arc<Cq>,
    pub srq: Option<Arc<Srq>>,
    pub receive_sges: u32,
    /// Whether every send completes, whatever its flags.
    pub signals_all: bool,
    /// The `ibv_wr_*` operations to ask for, from `Op::extended_flag`; 0 for none.
    pub(crate) extended_ops: u64,
}

impl QpSpec {
    /// A queue pair whose sends and receives both complete on `cq`.
    pub fn new(
        domain: &Arc<Domain>,
        transport: Transport,
        capacity: Capacity,
        cq: &Arc<Cq>,
    ) -> Self {
        let (send_cq, receive_cq) = (cq.clone(), cq.clone());
        let domain = domain.clone();
        Self {
            domain,
            transport,
            capacity,
            send_cq,
            receive_cq,
            srq: None,
            receive_sges: 1,
            signals_all: false,
            extended_ops: 0,
        }
    }

    /// The same, with the `ibv_wr_*` call for one more operation, and if `immediate` for that too.
    pub fn extended(self, op: Op, immediate: bool) -> Self {
        let extended_ops = self.extended_ops | op.call_flag(false) | op.call_flag(immediate);
        Self { extended_ops, ..self }
    }

    fn attributes(&self) -> ibv_qp_init_attr_ex {
        // SAFETY: a plain C struct.
        let mut wanted: ibv_qp_init_attr_ex = unsafe { blank() };
        wanted.send_cq = self.send_cq.raw;
        wanted.recv_cq = self.receive_cq.raw;
        wanted.srq = self.srq.as_ref().map_or(null_mut(), |srq| srq.raw);
        wanted.cap = ibv_qp_cap {
            max_send_wr: self.capacity.sends,
            max_recv_wr: self.capacity.receives,
            max_send_sge: self.capacity.send_sges,
            max_recv_sge: if self.srq.is_some() { 0 } else { self.receive_sges },
            max_inline_data: self.capacity.inline,
        };
        wanted.qp_type = match self.transport {
            Transport::Rc => ibv_qp_type::IBV_QPT_RC,
            Transport::Uc => ibv_qp_type::IBV_QPT_UC,
            Transport::Ud => ibv_qp_type::IBV_QPT_UD,
            Transport::Srd => ibv_qp_type::IBV_QPT_DRIVER,
        };
        wanted.sq_sig_all = self.signals_all.into();
        wanted.pd = self.domain.raw;
        wanted.send_ops_flags = self.extended_ops;
        wanted.comp_mask = (ibv_qp_init_attr_mask::IBV_QP_INIT_ATTR_PD
            | ibv_qp_init_attr_mask::IBV_QP_INIT_ATTR_SEND_OPS_FLAGS)
            .0;
        wanted
    }

    /// Makes the queue pair of its own `attributes`, and gives its extended form if that was asked for.
    fn create(
        &self,
        attributes: &mut ibv_qp_init_attr_ex,
    ) -> Result<(*mut ibv_qp, *mut ibv_qp_ex)> {
        let (place, context) = (std::ptr::from_mut(attributes), self.domain.device.raw());
        let (transport, capacity) = (self.transport, self.capacity);
        // SAFETY: everything that the attributes point at is alive, and the extended struct
        // begins with the plain one.
        unsafe {
            if self.extended_ops == 0 {
                let call = || ibv_create_qp(self.domain.raw, place.cast());
                let raw = create("ibv_create_qp", format_args!("{transport}, {capacity}"), call)?;
                return Ok((raw, null_mut()));
            }
            let verb = "ibv_create_qp_ex";
            let create_ex = extended_op!(context, create_qp_ex);
            let create_ex = create_ex.ok_or(Error { verb, errno: libc::EOPNOTSUPP })?;
            let call = || create_ex(context, place);
            let raw = create(verb, format_args!("{transport}, {capacity}"), call)?;
            Ok((raw, ibv_qp_to_qp_ex(raw)))
        }
    }
}

pub(super) type PostFn =
    unsafe extern "C" fn(*mut ibv_qp, *mut ibv_send_wr, *mut *mut ibv_send_wr) -> i32;

pub struct Qp {
    pub(super) raw: *mut ibv_qp,
    /// What posts a list of requests, and its first argument: `ibv_post_send` and `raw`, or their
    /// stand-ins for SRD.
    pub(super) post: (PostFn, *mut ibv_qp),
    /// `post` points into it, which a `Box` would not allow. It is never cloned.
    pub(super) destination: Option<Rc<Destination>>,
    /// Null unless the `ibv_wr_*` calls were asked for, and a caller may use them itself.
    pub(super) extended: *mut ibv_qp_ex,
    pub(super) transport: Transport,
    granted: Capacity,
    granted_receive_sges: u32,
    group: Option<(Ipv6Addr, u16)>,
    /// Every address handle that was posted here, since a send may still be using it.
    handles: RefCell<Vec<AddressHandle>>,
    /// What `admit` last accepted: an address handle, or null for none.
    admitted: Cell<Option<*mut ibv_ah>>,
    /// It keeps the domain and the other queues alive.
    pub(super) spec: Box<QpSpec>,
}

// SAFETY: a queue pair may move between threads. One in a thread domain never leaves its `QpSet`.
unsafe impl Send for Qp {}

impl Qp {
    pub fn new(spec: &QpSpec) -> Result<Self> {
        let (mut wanted, device) = (spec.attributes(), &spec.domain.device);
        let (transport, capacity) = (spec.transport, spec.capacity);
        // SAFETY: the context is open.
        let post_send = unsafe { (*device.raw()).ops.post_send };
        let post_send =
            post_send.ok_or(Error { verb: "ibv_post_send", errno: libc::EOPNOTSUPP })?;
        let (raw, extended, destination) = match transport {
            // SAFETY: everything that the attributes point at is alive.
            Transport::Srd => unsafe {
                let (context, srd) = (device.raw(), device.limits.srd);
                let (raw, destination) =
                    srd::create_qp(context, srd, &mut wanted, format_args!("SRD, {capacity}"))?;
                (raw, null_mut(), Some(destination))
            },
            Transport::Rc | Transport::Uc | Transport::Ud => {
                let (raw, extended) = spec.create(&mut wanted)?;
                (raw, extended, None)
            }
        };
        let post: (PostFn, _) = match destination.as_deref() {
            Some(to) => (srd::post_list, std::ptr::from_ref(to).cast_mut().cast()),
            None => (post_send, raw),
        };
        Ok(Self {
            raw,
            post,
            destination,
            extended,
            transport,
            granted: wanted.cap.into(),
            granted_receive_sges: wanted.cap.max_recv_sge,
            group: None,
            handles: RefCell::default(),
            admitted: Cell::new(None),
            spec: Box::new(spec.clone()),
        })
    }

    /// Whether a send that goes to `handle` may be posted here. A provider follows the handle of
    /// an addressed send unchecked, so there must be one, and from now on it is kept.
    #[inline]
    pub(super) fn admit(&self, handle: Option<&AddressHandle>) -> bool {
        let raw = handle.map_or(null_mut(), AddressHandle::raw);
        self.admitted.get() == Some(raw) || self.admit_another(handle)
    }

    #[cold]
    fn admit_another(&self, handle: Option<&AddressHandle>) -> bool {
        if handle.is_some() != self.transport.is_addressed() {
            return false;
        }
        let mut kept = self.handles.borrow_mut();
        if let Some(handle) = handle {
            if kept.iter().all(|known| known.raw() != handle.raw()) {
                kept.push(handle.clone());
            }
        }
        self.admitted.set(Some(handle.map_or(null_mut(), AddressHandle::raw)));
        true
    }

    pub fn number(&self) -> u32 {
        // SAFETY: the queue pair is alive.
        unsafe { (*self.raw).qp_num }
    }

    pub(crate) fn domain(&self) -> &Arc<Domain> {
        &self.spec.domain
    }

    pub(crate) fn is_addressed(&self) -> bool {
        self.transport.is_addressed()
    }

    /// What `ibv_create_qp` wrote back.
    pub fn granted(&self) -> Capacity {
        self.granted
    }

    pub fn granted_receive_sges(&self) -> u32 {
        self.granted_receive_sges
    }

    pub(super) fn extended_ops(&self) -> u64 {
        self.spec.extended_ops
    }

    pub fn has_extended_calls(&self) -> bool {
        !self.extended.is_null()
    }

    /// The queue pair cannot be destroyed until [`Qp::detach_from`] has undone this.
    pub fn attach_to(&self, group: Ipv6Addr, lid: u16) -> Result<()> {
        let gid = ibv_gid { raw: group.octets() };
        // SAFETY: the queue pair is alive, and the GID outlives the call.
        let call = || unsafe { ibv_attach_mcast(self.raw, &gid, lid) };
        status("ibv_attach_mcast", format_args!("{group}"), call)
    }

    /// Attaches to one multicast group until dropped. Joining it on the fabric is a separate step.
    pub(super) fn attach(&mut self, group: Ipv6Addr, lid: u16) -> Result<()> {
        self.attach_to(group, lid)?;
        self.group = Some((group, lid));
        Ok(())
    }
}

impl Drop for Qp {
    fn drop(&mut self) {
        if let Some((group, lid)) = self.group {
            let gid = ibv_gid { raw: group.octets() };
            // SAFETY: the queue pair is alive, and the GID outlives the call.
            release("ibv_detach_mcast", || unsafe { ibv_detach_mcast(self.raw, &gid, lid) });
        }
        // SAFETY: the queue pair is ours, and what it uses is released only afterwards.
        release("ibv_destroy_qp", || unsafe { ibv_destroy_qp(self.raw) });
    }
}

pub struct Srq {
    pub(super) raw: *mut ibv_srq,
    depth: u32,
    _domain: Arc<Domain>,
}

// SAFETY: libibverbs lets any thread use a shared receive queue.
unsafe impl Send for Srq {}
// SAFETY: as above.
unsafe impl Sync for Srq {}

impl Srq {
    pub(crate) fn new(domain: &Arc<Domain>, depth: u32) -> Result<Arc<Self>> {
        Self::with_sges(domain, depth, 1)
    }

    pub fn with_sges(domain: &Arc<Domain>, depth: u32, sges: u32) -> Result<Arc<Self>> {
        let attr = ibv_srq_attr { max_wr: depth, max_sge: sges, srq_limit: 0 };
        let mut wanted = ibv_srq_init_attr { srq_context: null_mut(), attr };
        // SAFETY: the domain is alive, and the attributes outlive the call.
        let call = || unsafe { ibv_create_srq(domain.raw, &mut wanted) };
        let raw = create("ibv_create_srq", format_args!("{depth} receives"), call)?;
        Ok(Arc::new(Self { raw, depth: wanted.attr.max_wr, _domain: domain.clone() }))
    }

    /// What `ibv_create_srq` wrote back.
    pub fn depth(&self) -> u32 {
        self.depth
    }
}

impl Drop for Srq {
    fn drop(&mut self) {
        // SAFETY: every queue pair on the queue holds it, so they are gone by now.
        release("ibv_destroy_srq", || unsafe { ibv_destroy_srq(self.raw) });
    }
}
