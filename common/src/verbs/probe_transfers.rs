//! Work requests with any addresses, lengths and keys, for a probe to see whether they are refused.
//!
//! None of them is inline, so the library reads nothing at these addresses. Some providers do copy
//! a small message into its receive by themselves, unchecked. That can crash the process, which is
//! why a probe has one to itself.

use rdma_sys::ibv_sge;

use super::address::AddressHandle;
use super::call::Refused;
use super::memory::{Remote, Span};
use super::qp::Qp;
use super::transport::Op;
use super::work::Work;

/// An entry of a gather or scatter list, or the target of a one-sided request.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Entry {
    pub address: u64,
    pub len: u32,
    pub key: u32,
}

impl Entry {
    pub(super) fn sge(self) -> ibv_sge {
        ibv_sge { addr: self.address, length: self.len, lkey: self.key }
    }
}

/// An empty entry is left out, since adapters read a length of 0 as 2 GiB.
fn spans(entries: &[Entry]) -> Vec<Span<'static>> {
    entries.iter().filter(|entry| entry.len > 0).map(|entry| Span::unchecked(entry.sge())).collect()
}

/// One signalled request for a send queue.
pub struct Transfer<'a> {
    pub id: u64,
    pub op: Op,
    pub immediate: Option<u32>,
    pub local: &'a [Entry],
    /// Its length is not used.
    pub remote: Entry,
    pub operands: [u64; 2],
    pub datagram: Option<(&'a AddressHandle, u32)>,
}

impl Transfer<'_> {
    pub(super) fn work(&self) -> Work<'_> {
        let mut work = Work::new(self.id, self.op, Span::unchecked(Entry::default().sge()));
        work.spans = spans(self.local);
        work.remote = Remote { address: self.remote.address, key: self.remote.key };
        (work.immediate, work.operands) = (self.immediate, self.operands);
        work.datagram = self.datagram;
        work
    }
}

impl Qp {
    pub fn post_transfers(&self, list: &[Transfer<'_>]) -> Result<(), Refused> {
        self.post_send(&list.iter().map(Transfer::work).collect::<Vec<_>>())
    }

    /// Posts one receive, to the queue pair's SRQ if it has one.
    pub fn post_entries(&self, id: u64, entries: &[Entry]) -> Result<(), Refused> {
        self.post_scatter(id, &spans(entries))
    }
}
