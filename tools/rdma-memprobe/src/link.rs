//! A connection between the queue pair that the memory under test belongs to, and its partner.
//!
//! The partner has a protection domain of its own, and lives on `--peer-dev` if that is given. A
//! refusal breaks a connection, so there is a new one after each.

use std::rc::{Rc, Weak};
use std::sync::Arc;

use common::probe::{Finding, ProbeContext, Probed, Queue, Stream};
use common::verbs::{
    AccessFlags, AddressHandle, Capacity, Domain, Entry, Pages, Qp, QpSpec, Region,
};
use common::verbs::{Srq, Transport, Window};

use crate::way::{Role, Way};

const DEPTH: u32 = 4;
const CQ_DEPTH: u32 = 32;
const MOST_ENTRIES: u32 = 3;

/// What one end keeps from connection to connection.
pub(crate) struct End<'a> {
    pub(crate) context: &'a ProbeContext,
    pub(crate) domain: Arc<Domain>,
    /// The domain of its shared receive queues.
    pub(crate) srq_domain: Arc<Domain>,
    /// What its queue pairs let the other end do.
    pub(crate) qp_flags: AccessFlags,
    pub(crate) queue: Queue,
    /// Memory for what is not judged: a datagram's header, a marker, or an immediate's receive.
    spare: (Region, u64),
}

impl<'a> End<'a> {
    pub(crate) fn new(context: &'a ProbeContext, flags: AccessFlags) -> Probed<Self> {
        let (domain, pages) = (Domain::new(&context.port.device)?, Pages::new(1)?);
        let spare = Region::new(&domain, &pages, (0, 64), None, AccessFlags::LOCAL_WRITE)?;
        Ok(Self {
            context,
            srq_domain: domain.clone(),
            domain,
            qp_flags: flags,
            queue: context.queue(CQ_DEPTH, None)?,
            spare: (spare, pages.address()),
        })
    }

    pub(crate) fn spare(&self, len: u32) -> Entry {
        Entry { address: self.spare.1, len, key: self.spare.0.keys().0 }
    }

    /// The longest list that its queue pairs take.
    pub(crate) fn most_entries(&self) -> u32 {
        self.context.port.device.limits.sges.min(MOST_ENTRIES)
    }

    fn queue_pair(&self, transport: Transport, is_shared: bool) -> Probed<Qp> {
        let (limits, sges) = (self.context.port.device.limits, self.most_entries());
        let capacity = Capacity { sends: DEPTH, receives: DEPTH, send_sges: sges, inline: 0 };
        let mut spec = QpSpec::new(&self.domain, transport, capacity, &self.queue.cq);
        spec.receive_sges = sges;
        if is_shared {
            spec.srq = Some(Srq::with_sges(&self.srq_domain, DEPTH, sges.min(limits.srq_sges))?);
        }
        match Qp::new(&spec) {
            Ok(qp) => Ok(qp),
            Err(error) if error.declines_feature() => {
                Err(Finding::skip(format_args!("{} has no {transport}", self.context.port)))
            }
            // This says why.
            Err(_) => Ok(self.context.queue_pair(&spec)?),
        }
    }
}

pub(crate) struct Link {
    /// The queue pair of the memory under test.
    pub(crate) own: Qp,
    pub(crate) partner: Qp,
    kind: (Transport, bool),
    /// On UD, the way to the partner and the way back.
    handles: Option<[AddressHandle; 2]>,
    /// Some devices cannot destroy a queue pair while these are bound to it.
    windows: Vec<Weak<Window>>,
    _stream: Stream,
}

impl Link {
    pub(crate) fn new(ends: [&End<'_>; 2], way: Way) -> Probed<Self> {
        let kind @ (transport, is_shared) = Self::kind_for(way);
        let own = ends[0].queue_pair(transport, is_shared)?;
        let partner = ends[1].queue_pair(transport, false)?;
        let granting = [(&own, ends[0].qp_flags), (&partner, ends[1].qp_flags)];
        let stream = ends[0].context.connect_granting(granting)?;
        let handle = |end: &End<'_>| end.context.attributes().address_handle(&end.domain);
        let handles = match transport {
            Transport::Ud => Some([handle(ends[0])?, handle(ends[1])?]),
            _ => None,
        };
        Ok(Self { own, partner, kind, handles, windows: Vec::new(), _stream: stream })
    }

    fn kind_for(way: Way) -> (Transport, bool) {
        (way.transport, way.role == Role::SharedReceive)
    }

    pub(crate) fn suits(&self, way: Way) -> bool {
        self.kind == Self::kind_for(way)
    }

    /// The queue pair that posts the request, and then the one that it goes to.
    pub(crate) fn direction(&self, way: Way) -> [&Qp; 2] {
        if way.is_posted_here() { [&self.own, &self.partner] } else { [&self.partner, &self.own] }
    }

    pub(crate) fn datagram(&self, way: Way) -> Option<(&AddressHandle, u32)> {
        let handle = &self.handles.as_ref()?[usize::from(!way.is_posted_here())];
        Some((handle, self.direction(way)[1].number()))
    }

    /// Frees `window` before the queue pairs are destroyed.
    pub(crate) fn outlive(&mut self, window: &Rc<Window>) {
        self.windows.push(Rc::downgrade(window));
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        for window in self.windows.iter().filter_map(Weak::upgrade) {
            let _ = window.free();
        }
    }
}
