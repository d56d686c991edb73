//! One small queue pair for single messages: the trials, and the markers around a window.

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use crate::Result;
use crate::host::diagnose;
use crate::measure::run::{bad_count, broken, failed};
use crate::verbs::{
    Access, AddressHandle, Capacity, Completion, Cq, Domain, Memory, Op, Outcome, Qp, QpSpec,
};
use crate::verbs::{SendBatch, Transport, Work, cm};

/// The sends, or the receives, that are ever outstanding together.
pub(super) const DEPTH: u32 = 8;
const SEND: u64 = 1;
const RECEIVE: u64 = 2;
/// A wait polls flat out for this long, and then leaves the CPU to whoever it waits for.
const EAGER: Duration = Duration::from_micros(200);

pub(crate) struct Line {
    pub(super) connections: Vec<cm::Id>,
    pub(super) qp: Qp,
    cq: Arc<Cq>,
    pub(super) address: Option<Arc<AddressHandle>>,
    pub(super) outgoing: Arc<Memory>,
    pub(super) incoming: Arc<Memory>,
    sends_due: u32,
    pub(super) receives_due: u32,
    arrived: u32,
    /// Whether work completed in error. That may be the path's fault; any other failure is the
    /// device's.
    pub(super) met_error: bool,
}

impl Line {
    /// An RC line for messages of up to `bytes`.
    pub(super) fn plain(domain: &Arc<Domain>, bytes: u32) -> Result<Self> {
        let cq = diagnose::make_cq(&domain.device, 2 * DEPTH, None)?;
        let depth = DEPTH.min(domain.device.limits.queue_depth);
        let capacity = Capacity { sends: depth, receives: depth, send_sges: 1, inline: 0 };
        let qp = diagnose::make_qp(&QpSpec::new(domain, Transport::Rc, capacity, &cq))?;
        Self::new(domain, qp, cq, bytes, Access::LOCAL_WRITE)
    }

    pub(super) fn new(
        domain: &Arc<Domain>,
        qp: Qp,
        cq: Arc<Cq>,
        bytes: u32,
        access: Access,
    ) -> Result<Self> {
        let register = |access| {
            diagnose::register(domain, bytes as usize, access, false, 2 * u64::from(bytes))
        };
        let (outgoing, incoming) = (register(Access::SOURCE)?, register(access)?);
        let (connections, address, sends_due, receives_due, arrived, met_error) =
            Default::default();
        Ok(Self {
            connections,
            qp,
            cq,
            address,
            outgoing,
            incoming,
            sends_due,
            receives_due,
            arrived,
            met_error,
        })
    }

    pub(super) fn post_receive(&mut self, bytes: u32) -> Result<()> {
        let posted = self.qp.post_receive(&[(RECEIVE, self.incoming.span(0, bytes))]);
        posted.map_err(|refused| broken(crate::verbs::Error::from(refused)))?;
        self.receives_due += 1;
        Ok(())
    }

    /// Posts `work`, whose span lies in `outgoing`, the way that the loops would.
    pub(super) fn post(&mut self, work: &Work<'_>, extended: bool) -> Result<()> {
        let mut batch =
            SendBatch::new(std::slice::from_ref(work), 1, &self.outgoing, self.address.as_ref());
        let posted = crate::verbs::observed("ibv_post_send", format_args!(""), || {
            batch.post(&self.qp, 1, SEND, extended)
        });
        posted.map_err(broken)?;
        self.sends_due += 1;
        Ok(())
    }

    pub(super) fn send(&mut self, bytes: u32) -> Result<()> {
        let outgoing = self.outgoing.clone();
        self.post(&Work::new(SEND, Op::Send, outgoing.span(0, bytes)), false)
    }

    fn poll(&mut self) -> Result<()> {
        let mut found = [Completion::default(), Completion::default()];
        let count = self.cq.poll(&mut found[..1]);
        match (count, found[0].id()) {
            (0, _) => {}
            (1, _) if found[0].outcome() != Outcome::SUCCESS => {
                self.met_error = true;
                return Err(failed(&found[0], "a lone message"));
            }
            (1, SEND) if self.sends_due > 0 => self.sends_due -= 1,
            (1, RECEIVE) if self.receives_due > 0 => {
                (self.receives_due, self.arrived) = (self.receives_due - 1, self.arrived + 1)
            }
            (1, id) => {
                return Err(broken(format_args!(
                    "the device reported an unknown completion, with id {id:#x}"
                )));
            }
            _ => return Err(bad_count(count, 1, (self.sends_due + self.receives_due).into())),
        }
        Ok(())
    }

    /// Whether `done` came true within `limit`. Each poll is observed, which counts as progress.
    pub(super) fn wait(&mut self, limit: Duration, done: impl Fn(&Self) -> bool) -> Result<bool> {
        let start = Instant::now();
        loop {
            // The clock is read first, so that a thread that was kept off the CPU looks once more.
            let waited = start.elapsed();
            for _ in 0..2 {
                crate::verbs::observed("ibv_poll_cq", format_args!(""), || Ok(self.poll()))??;
            }
            if done(self) || waited > limit {
                self.arrived = 0;
                return Ok(done(self));
            }
            if waited > EAGER {
                thread::sleep((waited / 8).min(Duration::from_millis(2)));
            }
        }
    }

    /// Whether all its sends have completed.
    pub(crate) fn is_idle(&self) -> bool {
        self.sends_due == 0
    }

    pub(crate) fn expect_markers(&mut self, count: u32) -> Result<()> {
        // A marker is empty, but siw refuses a receive with no SGE.
        (0..count).try_for_each(|_| self.post_receive(1))
    }

    pub(crate) fn send_marker(&mut self) -> Result<()> {
        self.send(0)
    }

    /// Whether a marker has come.
    pub(crate) fn take_marker(&mut self) -> Result<bool> {
        self.poll()?;
        let any = self.arrived > 0;
        self.arrived -= u32::from(any);
        Ok(any)
    }
}
