//! Another of our own tools as the session's peer.

use super::hello::{self, Handshake, TestExchange};
use super::{follow, frames, gpu, inline, lanes, lists};
use crate::connect::{Buffers, Path, PathSearch};
use crate::control::{Channel, Frame, Side};
use crate::host::Port;
use crate::measure::engine::{Lane, QpShape, QueueSettings};
use crate::measure::report::GpuInUse;
use crate::measure::session::monitor::BurstMonitor;
use crate::measure::session::protocol::{Agreement, PeerProtocol};
use crate::measure::session::publisher::Publisher;
use crate::measure::session::settings::Settings;
use crate::measure::spec::{Burst, Layout, PeerAbilities, Plan};
use crate::supervise::Supervisor;
use crate::{Result, text};

pub(crate) struct NativeProtocol<'a> {
    supervisor: &'a Supervisor,
    settings: &'a Settings,
    handshake: Handshake,
}

impl<'a> NativeProtocol<'a> {
    /// Goes through the introductions that follow the greetings. A client has found its `ports`.
    pub(crate) fn meet(
        supervisor: &'a Supervisor,
        settings: &'a Settings,
        (side, channel): (Side, Channel),
        ports: Vec<Port>,
        test: &dyn TestExchange,
    ) -> Result<Self> {
        let route = channel.route;
        supervisor.peer.attach(channel);
        let handshake = match side {
            Side::Client => hello::meet_server(supervisor, settings, test, ports, route)?,
            Side::Server => hello::meet_client(supervisor, settings, test, route)?,
        };
        Ok(Self { supervisor, settings, handshake })
    }

    fn plan_on(&self, path: &Path) -> Result<(Plan, Layout)> {
        let Handshake { spec, max_memory, .. } = &self.handshake;
        Agreement::plan_on(path, spec, PeerAbilities::FULL, *max_memory)
    }
}

impl PeerProtocol for NativeProtocol<'_> {
    fn agree(&mut self) -> Result<Agreement> {
        let Handshake { spec, tables, sends_trials, .. } = &self.handshake;
        let search = PathSearch {
            supervisor: self.supervisor,
            tables,
            request: spec.path,
            sends_trials: *sends_trials,
            needs_side_qp: spec.needs_markers(),
            limit: self.settings.connect_timeout(),
            check: &|path| self.plan_on(path).map(drop),
        };
        let chosen = search.run()?;
        if self.settings.shows_progress() {
            let (path, host) = (&chosen.path, self.supervisor.peer.host().unwrap_or_default());
            let trip = if spec.is_ping_pong() { "; figures are half a round trip" } else { "" };
            text::say(text::printable(&format!("{path} on {host}, MTU {}{trip}", path.mtu)));
        }
        let (plan, layout) = self.plan_on(&chosen.path)?;
        Ok(Agreement { plan, layout, chosen })
    }

    fn prove_memory(
        &mut self,
        agreement: &Agreement,
        buffers: &Buffers,
        own: Option<&GpuInUse>,
    ) -> Result<Option<GpuInUse>> {
        if !agreement.plan.spec.gpus.is_at_either_end() {
            return Ok(None);
        }
        self.supervisor.activity.step("checking GPU memory");
        let theirs = gpu::swap_names(&self.supervisor.peer, own)?;
        if self.handshake.sends_trials {
            gpu::prove(self.supervisor, agreement, buffers)?;
        }
        Ok(theirs)
    }

    fn prove_shape(&mut self, agreement: &Agreement, shape: QpShape) -> Result<QpShape> {
        let Handshake { sends_trials, peer_tries_lists, .. } = self.handshake;
        let plan = &agreement.plan;
        let tries_lists = sends_trials && peer_tries_lists && plan.allows_extended_calls();
        let mut shape = if tries_lists { shape } else { agreement.unproved(shape)? };
        if sends_trials && plan.spec.op.carries_payload() {
            shape = inline::prove(self.supervisor, agreement, shape)?;
        }
        if tries_lists { lists::prove(self.supervisor, agreement, shape) } else { Ok(shape) }
    }

    fn connect(&mut self, agreement: &Agreement, lanes: &mut [Lane]) -> Result<Path> {
        lanes::connect(self.supervisor, agreement, lanes)?;
        Ok(agreement.chosen.path.clone())
    }

    fn next_burst(&mut self, plan: &Plan, planned: Option<Burst>) -> Result<Option<Burst>> {
        let (peer, bye) = (&self.supervisor.peer, Frame::new("bye"));
        if plan.side == Side::Client {
            match &planned {
                Some(burst) => peer.send(&frames::burst_frame(burst)),
                None => drop(peer.swap(&bye)?),
            }
            return Ok(planned);
        }
        let frame = peer.next();
        match frame.kind() {
            "burst" => frames::read_burst(&frame, &plan.sizes).map(Some),
            "bye" => {
                peer.send(&bye);
                Ok(None)
            }
            _ => Err(frame.out_of_turn()),
        }
    }

    fn swap_settings(&mut self, own: &QueueSettings) -> Result<QueueSettings> {
        Ok(frames::read_ready(&self.supervisor.peer.swap(&frames::ready_frame(own))?))
    }

    fn say_go(&mut self, _: &Plan, burst: &Burst) {
        self.supervisor.peer.send(&Frame::new("go").with("warmup", u8::from(burst.is_warmup)));
    }

    fn hear_go(&mut self, _: &Plan, _: &Burst) -> Result<()> {
        self.supervisor.peer.expect("go").map(drop)
    }

    fn follow(
        &mut self,
        monitor: &mut BurstMonitor<'_>,
        publisher: &mut Publisher<'_>,
    ) -> Result<()> {
        follow::follow(&self.supervisor.peer, monitor, publisher)
    }
}
