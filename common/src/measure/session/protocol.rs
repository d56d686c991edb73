//! The steps of a session that depend on what runs at the peer.

use std::sync::Arc;

use super::monitor::BurstMonitor;
use super::publisher::Publisher;
use crate::Result;
use crate::connect::{Buffers, ChosenPath, Path, pairing};
use crate::measure::engine::{Lane, QpShape, QueueSettings};
use crate::measure::report::GpuInUse;
use crate::measure::spec::{Burst, Layout, PeerAbilities, Plan, Spacing, TestSpec};
use crate::verbs::AddressHandle;

/// A path, and the test as this end runs it there.
pub(crate) struct Agreement {
    pub(crate) plan: Plan,
    pub(crate) layout: Layout,
    pub(crate) chosen: ChosenPath,
}

impl Agreement {
    /// This end's part in `spec` on `path`, or what cannot be done there.
    pub(crate) fn plan_on(
        path: &Path,
        spec: &Arc<TestSpec>,
        peer: PeerAbilities,
        max_memory: u64,
    ) -> Result<(Plan, Layout)> {
        let plan = Plan::new(spec, path.side, peer, &path.limits)?;
        path.check_pkey_index()?;
        let layout =
            Layout::new(&plan, &path.port.device.limits, Spacing::of_this_machine(), max_memory)?;
        Ok((plan, layout))
    }

    /// `shape` where no list can be tried. It keeps the extended calls only at the user's word.
    pub(crate) fn unproved(&self, shape: QpShape) -> Result<QpShape> {
        let spec = &self.plan.spec;
        if spec.queues.post_calls.is_some() || spec.waives_trials {
            return Ok(shape);
        }
        shape.without_extended_calls(&self.plan, &self.chosen.domain)
    }

    /// Where this end's messages go over `path`, if each is addressed to one port.
    pub(crate) fn address_handle(&self, path: &Path) -> Result<Option<AddressHandle>> {
        let spec = &self.plan.spec;
        if spec.transport.is_addressed() && spec.multicast.is_none() && self.plan.sends() {
            let handle = AddressHandle::new(&self.chosen.domain, &path.route());
            return handle.map(Some).map_err(|error| pairing::explain(error, path));
        }
        Ok(None)
    }
}

/// In the order of their calls. Those from `next_burst` on are repeated.
pub(crate) trait PeerProtocol {
    /// By its end the peer's host is known to the supervisor.
    fn agree(&mut self) -> Result<Agreement>;

    /// Sees that messages leave and reach any GPU, if the peer joins in trials. `gpu` is this end's,
    /// and it gives the peer's.
    fn prove_memory(
        &mut self,
        agreement: &Agreement,
        buffers: &Buffers,
        gpu: Option<&GpuInUse>,
    ) -> Result<Option<GpuInUse>>;

    /// As much of `shape` as was seen to work, if the peer joins in trials.
    fn prove_shape(&mut self, agreement: &Agreement, shape: QpShape) -> Result<QpShape>;

    /// Connects the lanes, and gives the path with all that has been learnt of the peer's end.
    fn connect(&mut self, agreement: &Agreement, lanes: &mut [Lane]) -> Result<Path>;

    /// The burst that both ends run next, given the one in this end's plan. After the last it
    /// says goodbye.
    fn next_burst(&mut self, plan: &Plan, planned: Option<Burst>) -> Result<Option<Burst>>;

    /// Says that this end is ready for the burst, and gives the peer's settings for it.
    fn swap_settings(&mut self, own: &QueueSettings) -> Result<QueueSettings>;

    fn say_go(&mut self, plan: &Plan, burst: &Burst);

    fn hear_go(&mut self, plan: &Plan, burst: &Burst) -> Result<()>;

    /// Returns when the threads have finished, and the burst's records are out.
    fn follow(
        &mut self,
        monitor: &mut BurstMonitor<'_>,
        publisher: &mut Publisher<'_>,
    ) -> Result<()>;
}
