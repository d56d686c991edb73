//! SRD, the transport of AWS's EFA: reliable, addressed for each message, and in no order.
//!
//! Each message is sent, answered and completed by itself, so one that fails leaves its queue pair
//! working. The disorder is deliberate: messages overtake each other, the pieces of a long one land
//! last first, and receives are not used in the order of their posting.

mod outcomes;
mod requester;
mod responder;

use std::collections::{BTreeMap, VecDeque};

use rdma_sys::ibv_qp_type::IBV_QPT_DRIVER;
use rdma_sys::ibv_wc_status::IBV_WC_REM_INV_RD_REQ_ERR;

use super::{Adapter, Id, Qp, carries};
use crate::config::{Fault, faults};
use crate::fabric::{Kind, MAX_PAYLOAD, Packet, Route};
use crate::os::Nanos;

/// Verbs know SRD as a driver's own type of queue pair.
pub(crate) const SRD: u32 = IBV_QPT_DRIVER;
/// The status of a message for a queue pair that does not exist, or does not work.
const NO_SUCH_QP: u32 = IBV_WC_REM_INV_RD_REQ_ERR;

/// An address handle that the adapter holds. A descriptor names it by its number.
pub(crate) struct Peer {
    pub handle: Id,
    pub pd: Id,
    pub route: Route,
}

pub(crate) type Peers = BTreeMap<u16, Peer>;

/// What an SRD queue pair has under way.
#[derive(Default)]
pub(super) struct Traffic {
    sends: requester::Sends,
    /// READs that are being answered. `offset` is where the part that is still to be sent ends.
    reads: VecDeque<Packet>,
    /// The last message passed over a receive, so the next takes that one.
    has_skipped: bool,
}

/// The offset and the length of the piece of a message that ends at `end`.
fn piece_before(end: u32) -> (u32, u32) {
    let length = end.min(MAX_PAYLOAD);
    (end - length, length)
}

impl Qp {
    pub(super) fn is_srd(&self) -> bool {
        self.setup.transport == SRD
    }

    /// A packet of SRD is as large as its longest SEND, whatever the port gives as its MTU.
    fn link_carries(&self, packet: &Packet) -> bool {
        let bytes = u64::from(packet.total.min(self.setup.device.max_msg));
        carries(self.port, 0) && faults().number(Fault::DropLarge).is_none_or(|most| bytes <= most)
    }
}

impl Adapter {
    pub(super) fn dispatch_srd(&mut self, packet: &Packet, payload: &[u8], now: Nanos) {
        match (self.qps.get_mut(&packet.to_qp).filter(|qp| qp.is_srd()), packet.kind) {
            (Some(qp), Kind::Request) => qp.serve_srd(&mut self.core, packet, payload, now),
            (Some(qp), _) => qp.hear_srd(&mut self.core, packet, payload, now),
            (None, Kind::Request) => self.core.answer(packet, Kind::Nak(NO_SUCH_QP), packet.due),
            (None, _) => {}
        }
    }
}
