//! Choosing the memory for this end's buffers, once the port is known.

use std::time::Duration;

use super::protocol::{Agreement, PeerProtocol};
use super::settings::Settings;
use crate::connect::Buffers;
use crate::host::Port;
use crate::host::gpu::{self, GpuMemory};
use crate::measure::engine::Lane;
use crate::measure::report::GpuInUse;
use crate::measure::spec::Plan;
use crate::supervise::Supervisor;
use crate::verbs::{self, BufferUse, Op, SharedFile};
use crate::{Failure, Result, text};

/// Without persistence mode, a driver may take this many timeouts more to start all its GPUs.
const TIMEOUTS_TO_START: u32 = 2;

pub(super) struct Placed {
    pub(super) buffers: Buffers,
    pub(super) gpu: Option<GpuInUse>,
    pub(super) peer_gpu: Option<GpuInUse>,
}

pub(super) fn place(
    supervisor: &Supervisor,
    settings: &Settings,
    protocol: &mut dyn PeerProtocol,
    agreement: &Agreement,
) -> Result<Placed> {
    let timeouts = if agreement.plan.spec.gpus.is_at_either_end() { TIMEOUTS_TO_START } else { 0 };
    supervisor.activity.allowing(timeouts * supervisor.activity.timeout(), || {
        let (buffers, gpu) = choose(supervisor, settings, agreement)?;
        let peer_gpu = protocol.prove_memory(agreement, &buffers, gpu.as_ref())?;
        Ok(Placed { buffers, gpu, peer_gpu })
    })
}

/// The buffers' place, and how records name it if that is a GPU.
fn choose(
    supervisor: &Supervisor,
    settings: &Settings,
    agreement: &Agreement,
) -> Result<(Buffers, Option<GpuInUse>)> {
    let (spec, side) = (&agreement.plan.spec, agreement.plan.side);
    if spec.buffers.is_on_demand {
        check_on_demand(&agreement.plan, &agreement.chosen.path.port)?;
    }
    let adds_immediate = agreement.plan.immediate && !spec.asks_for_immediate;
    if spec.gpus.is_at_either_end() && spec.is_latency && adds_immediate {
        let op = if spec.op == Op::Write { "WRITE" } else { "SEND" };
        supervisor.warn(format_args!(
            "the CPU cannot watch GPU memory, so this measures {op} with immediate"
        ));
    }
    match (&settings.memory.file, spec.gpus.is_at(side)) {
        (None, false) => Ok((Buffers::Host(spec.buffers.kind), None)),
        (None, true) => open_gpu(supervisor, settings, agreement),
        (Some((name, offset)), false) => match SharedFile::open(name, *offset) {
            Ok(file) => Ok((Buffers::File(file), None)),
            Err(error) => Err(Failure::could_not_start(format!("--mmap {name}: {error}"))
                .remedy("give a file that can be read and written, and an offset of whole pages")),
        },
        (Some(_), true) => Err(Failure::could_not_start("--gpu contradicts the server's --mmap")
            .remedy("add --peer-gpu none")),
    }
}

/// Refuses `--odp` unless the device claims it for all that this end's buffers are used for.
fn check_on_demand(plan: &Plan, port: &Port) -> Result<()> {
    let (spec, transport) = (&plan.spec, plan.spec.transport);
    let Some(claimed) = port.device.on_demand_uses(transport)? else {
        return Err(Failure::could_not_start(format!("--odp: {port} has no on-demand paging"))
            .remedy("leave it out, or use a device and a kernel that have it"));
    };
    let of_target = match spec.op {
        Op::Send if spec.queues.shares_receive_queue => BufferUse::SharedReceive,
        Op::Send => BufferUse::Receive,
        op => BufferUse::of(op),
    };
    for (is_used, usage) in [(plan.sends(), BufferUse::of(spec.op)), (plan.peer_sends(), of_target)]
    {
        if is_used && !claimed.contains(&usage) {
            let has = if claimed.is_empty() { "nothing".into() } else { text::join(claimed, ", ") };
            return Err(Failure::could_not_start(format!(
                "--odp: {port} has no on-demand paging for {usage} on {transport}"
            ))
            .evidence(format!("on {transport} it has it for {has}"))
            .remedy("leave it out, or measure one that the device has"));
        }
    }
    Ok(())
}

/// The first step of a warm-up under `--odp`, whose messages alone need not reach every page.
pub(super) fn prefetch(supervisor: &Supervisor, plan: &Plan, lanes: &[Lane]) {
    if !plan.spec.buffers.is_on_demand || plan.spec.warmup == Some(Duration::ZERO) {
        return;
    }
    for buffer in lanes.iter().flat_map(Lane::buffers) {
        supervisor.activity.step("mapping the buffers' pages");
        if let Err(error) = buffer.prefetch() {
            return supervisor.warn_both(format_args!(
                "--odp: {error}, so pages that the warm-up does not reach fault in the measurement"
            ));
        }
    }
}

fn open_gpu(
    supervisor: &Supervisor,
    Settings { memory: asked, .. }: &Settings,
    Agreement { plan, chosen, .. }: &Agreement,
) -> Result<(Buffers, Option<GpuInUse>)> {
    let (request, port) = (&plan.spec.gpus, &chosen.path.port);
    supervisor.activity.step("opening the GPU");
    let found = gpu::choose(port, request.of(plan.side), asked.gpu_vendor)?;
    let (gpu, path) = (found.gpu, asked.gpu_path.unwrap_or(request.path));
    let memory = GpuMemory::find(&chosen.domain, gpu, path, asked.maps_through_pcie)?;
    verbs::turn_scatter_off();
    let warnings = match gpu.is_integrated {
        true => [Some(format!("{gpu} is integrated, so this measures host memory")), None],
        false => [found.warning, gpu::acs_warning(port, gpu)],
    };
    for warning in warnings.into_iter().flatten() {
        supervisor.warn_both(warning);
    }
    supervisor.activity.add_note(format_args!("the buffers are on {gpu}"));
    let (bus_id, path) = (gpu.bus_id.clone(), memory.path);
    let in_use =
        GpuInUse { vendor: gpu.vendor, index: gpu.index, bus_id, path, distance: found.distance };
    Ok((Buffers::Gpu(memory), Some(in_use)))
}
