//! One small queue pair for single messages, beside those that a test is about.
//!
//! It carries the trials of a path, of lists and of inline sizes, and the markers round a measured window.
//! It has a completion queue and two buffers of its own, so nothing that goes wrong on it can
//! disturb a test's counts.

use std::slice;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use super::create;
use super::pairing::{self, Connected};
use super::path::Path;
use crate::Result;
use crate::ledger::{self, QpAccounts};
use crate::supervise::Supervisor;
use crate::verbs::{self, Access, Capacity, Completion, CompletionStatus, Cq, Domain, Memory};
use crate::verbs::{MemoryKind, Op, Qp, QpSpec, SendBatch, Work};

/// The sends, or the receives, that are ever outstanding together.
const DEPTH: u32 = 8;
/// A wait polls flat out for this long, and then leaves the CPU to whoever it waits for.
const SPIN_TIME: Duration = Duration::from_micros(200);
const LONGEST_SLEEP: Duration = Duration::from_millis(2);

/// The fields are dropped in order, so the device lets go of the buffers before they go.
pub(crate) struct SideQp {
    connected: Connected,
    qp: Qp,
    cq: Arc<Cq>,
    pub(crate) outgoing: Arc<Memory>,
    pub(crate) incoming: Arc<Memory>,
    accounts: QpAccounts,
    marker_bytes: u32,
    /// The messages that have come since the last wait.
    arrived: u32,
    /// Whether work completed in error. That may be the path's fault; any other failure is the
    /// device's.
    pub(super) met_error: bool,
}

impl SideQp {
    /// A reliable one for messages of up to `bytes`.
    pub(crate) fn reliable(domain: &Arc<Domain>, bytes: u32) -> Result<Self> {
        let cq = create::cq(&domain.device, 2 * DEPTH, None)?;
        let depth = DEPTH.min(domain.device.limits.queue_depth);
        let capacity = Capacity { sends: depth, receives: depth, send_sges: 1, inline: 0 };
        let spec = QpSpec::new(domain, domain.device.reliable_transport(), capacity, &cq);
        Self::new(&spec, bytes, (Access::SOURCE, Access::LOCAL_WRITE))
    }

    /// `spec` has one completion queue, and `access` is that of the outgoing and the incoming buffer.
    pub(crate) fn new(spec: &QpSpec, bytes: u32, access: (Access, Access)) -> Result<Self> {
        let qp = create::qp(spec)?;
        let (len, need) = (bytes as usize, 2 * u64::from(bytes));
        let register = |access| create::memory(&spec.domain, MemoryKind::Host, len, access, need);
        Ok(Self {
            connected: Connected::default(),
            qp,
            cq: spec.send_cq.clone(),
            outgoing: register(access.0)?,
            incoming: register(access.1)?,
            accounts: QpAccounts::new(DEPTH, spec.domain.device.completes_in_order()),
            marker_bytes: spec.transport.shortest_message(),
            arrived: 0,
            met_error: false,
        })
    }

    /// Connects it to the peer's, which may then do what `access` allows. Both ends share the inner
    /// outcome.
    pub(crate) fn connect(
        &mut self,
        supervisor: &Supervisor,
        path: &Path,
        access: Access,
    ) -> Result<Result<()>> {
        let how = path.service_connection(access);
        let connected = pairing::to_peer(supervisor, path, &how, slice::from_ref(&self.qp))?;
        Ok(connected.map(|connected| self.connected = connected))
    }

    /// The number of the peer's queue pair, where it was connected by hand.
    pub(crate) fn peer_qp(&self) -> Option<u32> {
        self.connected.peer_qps.first().copied()
    }

    pub(crate) fn post_receive(&mut self, offset: usize, bytes: u32) -> Result<()> {
        let receive = (self.accounts.receives.next_posted, self.incoming.span(offset, bytes));
        let posted = self.qp.post_receive(&[receive]);
        posted.map_err(|refused| ledger::driver_fault(verbs::Error::from(refused)))?;
        self.accounts.receives.next_posted += 1;
        Ok(())
    }

    /// Posts `work` as one list, the way that the loops would. Its spans lie in `outgoing`, and
    /// only its last request may be signalled.
    pub(crate) fn post(&mut self, work: &[Work<'_>], extended: bool) -> Result<()> {
        let mut batch = SendBatch::new(work, work.len(), &self.outgoing);
        let (first, end) =
            (self.accounts.sends.posted, self.accounts.sends.posted + work.len() as u64);
        let post = || batch.post(&self.qp, work.len(), ledger::send_id(0, first, end), extended);
        verbs::marked("ibv_post_send", post).map_err(ledger::driver_fault)?;
        self.accounts.sends.posted = end;
        Ok(())
    }

    pub(crate) fn send(&mut self, bytes: u32) -> Result<()> {
        let outgoing = self.outgoing.clone();
        self.post(&[Work::new(0, Op::Send, outgoing.span(0, bytes))], false)
    }

    fn poll(&mut self) -> Result<()> {
        // The second entry is for a provider that writes past the end.
        let mut found = [Completion::default(), Completion::default()];
        match self.cq.poll(&mut found[..1]) {
            0 => Ok(()),
            1 => self.account(&found[0]),
            count => {
                let sends = self.accounts.sends.posted - self.accounts.sends.completed;
                Err(ledger::bad_count(count, 1, sends + self.accounts.receives.outstanding()))
            }
        }
    }

    fn account(&mut self, completion: &Completion) -> Result<()> {
        if completion.status() != CompletionStatus::SUCCESS {
            self.met_error = true;
            return Err(ledger::failed(&self.cq.device, completion, "a lone message"));
        }
        let id = completion.id();
        let accounted = match ledger::is_receive(id) {
            true => self.accounts.complete_receive(id).map(|()| self.arrived += 1),
            false => self.accounts.complete_send(id),
        };
        accounted.map_err(|fault| ledger::unsound(fault, id))
    }

    /// Whether `done` came true within `limit`. Each poll is marked, which counts as progress.
    pub(crate) fn wait(&mut self, limit: Duration, done: impl Fn(&Self) -> bool) -> Result<bool> {
        let start = Instant::now();
        loop {
            // The clock is read first, so that a thread that was kept off the CPU looks once more.
            let waited = start.elapsed();
            for _ in 0..2 {
                verbs::marked("ibv_poll_cq", || self.poll())?;
            }
            if done(self) || waited > limit {
                self.arrived = 0;
                return Ok(done(self));
            }
            if waited > SPIN_TIME {
                thread::sleep((waited / 8).min(LONGEST_SLEEP));
            }
        }
    }

    pub(crate) fn has_sent_all(&self) -> bool {
        self.accounts.sends.completed == self.accounts.sends.posted
    }

    pub(crate) fn has_received_all(&self) -> bool {
        self.accounts.receives.outstanding() == 0
    }

    pub(crate) fn expect_markers(&mut self, count: u32) -> Result<()> {
        // A marker may be empty, but siw refuses a receive with no SGE.
        (0..count).try_for_each(|_| self.post_receive(0, 1))
    }

    pub(crate) fn send_marker(&mut self) -> Result<()> {
        self.send(self.marker_bytes)
    }

    /// Whether a marker has come.
    pub(crate) fn take_marker(&mut self) -> Result<bool> {
        self.poll()?;
        let any = self.arrived > 0;
        self.arrived -= u32::from(any);
        Ok(any)
    }
}
