//! Telling each other of the GPUs, and seeing a message leave and reach each before relying on it.
//!
//! Memory that registers may still be out of the adapter's reach, and traffic then fails, hangs or
//! goes astray. Each trial has GPU memory at one end only, on a path that has carried host memory.
//! So a failure names the end and the direction.

use std::sync::Arc;

use crate::connect::{Buffers, SideQp};
use crate::control::{Frame, Side};
use crate::host::gpu::blame_the_bus;
use crate::measure::report::GpuInUse;
use crate::measure::session::protocol::Agreement;
use crate::pattern::Pattern;
use crate::supervise::{PeerLink, Supervisor};
use crate::verbs::{Access, Memory};
use crate::{Failure, Result};

/// Too many for any adapter to deliver in the completion.
const BYTES: u32 = 4096;

pub(super) fn swap_names(peer: &PeerLink, own: Option<&GpuInUse>) -> Result<Option<GpuInUse>> {
    let mut frame = Frame::new("gpu");
    if let Some(GpuInUse { vendor, index, bus_id, path, distance }) = own {
        frame = frame.with("vendor", vendor);
        frame = frame.with("index", index).with("bus-id", bus_id).with("path", path);
        frame = frame.with_some("distance", *distance);
    }
    let theirs = peer.swap(&frame)?;
    let Some(bus_id) = theirs.optional("bus-id")? else { return Ok(None) };
    let (index, path, distance) =
        (theirs.get("index")?, theirs.get("path")?, theirs.get("distance"));
    Ok(Some(GpuInUse {
        vendor: theirs.get("vendor")?,
        index,
        bus_id,
        path,
        distance: distance.ok(),
    }))
}

pub(super) fn prove(supervisor: &Supervisor, agreement: &Agreement, own: &Buffers) -> Result<()> {
    let Agreement { plan, chosen, .. } = agreement;
    let mut qp = SideQp::reliable(&chosen.domain, BYTES)?;
    qp.connect(supervisor, &chosen.path, Access::LOCAL_WRITE)??;
    let on_host = qp.incoming.clone();
    let on_gpu = match own {
        Buffers::Gpu(_) => {
            own.make(&chosen.domain, BYTES as usize, Access::LOCAL_WRITE, BYTES.into())?
        }
        _ => on_host.clone(),
    };
    let mut message = 0;
    for holder in [Side::Client, Side::Server] {
        if !plan.spec.gpus.is_at(holder) {
            continue;
        }
        let memory = if holder == plan.side { &on_gpu } else { &on_host };
        for sender in [Side::Client, Side::Server] {
            message += 1;
            let pattern = Pattern { stream: BYTES, message };
            let Err(symptom) = cross(supervisor, &mut qp, memory, pattern, sender == plan.side)?
            else {
                continue;
            };
            // Only the end with the GPU can look for the cause. Its report ends the other's wait.
            let (Buffers::Gpu(memory), true) = (own, holder == plan.side) else {
                return Err(supervisor.peer.next().out_of_turn());
            };
            let (port, gpu, path) = (&chosen.path.port, memory.gpu, memory.path);
            let action = if sender == holder { "read from" } else { "write to" };
            let cause = format!(
                "the {holder}'s {port} cannot {action} {gpu} by {path}, although host memory works"
            );
            let failure = Failure::could_not_start(cause).evidence(&symptom.cause);
            let failure = symptom.evidence.iter().fold(failure, Failure::evidence);
            return Err(blame_the_bus(failure, port, gpu));
        }
    }
    Ok(())
}

/// Sends `pattern` from `memory`, or receives it there. Both ends share the inner outcome.
fn cross(
    supervisor: &Supervisor,
    qp: &mut SideQp,
    memory: &Arc<Memory>,
    pattern: Pattern,
    is_sending: bool,
) -> Result<Result<()>> {
    let (peer, limit) = (&supervisor.peer, supervisor.activity.timeout());
    (qp.outgoing, qp.incoming) = (memory.clone(), memory.clone());
    if is_sending {
        pattern.write(memory, 0, BYTES);
    } else {
        pattern.spoil(memory, 0, BYTES);
        qp.post_receive(0, BYTES)?;
    }
    peer.verdict(Ok(()))??;
    let completion = |qp: &mut SideQp, done: fn(&SideQp) -> bool| match qp.wait(limit, done)? {
        true => Ok(()),
        false => Err(Failure::broke(format!("a lone message never completed in {limit:?}"))),
    };
    let sent = match is_sending {
        true => qp.send(BYTES).and_then(|()| completion(qp, SideQp::has_sent_all)),
        false => Ok(()),
    };
    if let Err(failure) = peer.verdict(sent)? {
        return Ok(Err(failure));
    }
    let received = completion(qp, SideQp::has_received_all).and_then(|()| {
        match pattern.mismatch(memory, 0, BYTES) {
            Some((at, ..)) => {
                Err(Failure::broke(format!("a lone message completed, but byte {at} is wrong")))
            }
            None => Ok(()),
        }
    });
    peer.verdict(received)
}
