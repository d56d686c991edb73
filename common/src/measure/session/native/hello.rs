//! The introductions: who the two ends are, which test they run, and which ports they have.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use crate::connect::{PortTable, Tables};
use crate::control::{Frame, Side};
use crate::host::Port;
use crate::measure::session::settings::Settings;
use crate::measure::spec::{GpuRequest, TestSpec};
use crate::supervise::{PeerLink, Supervisor};
use crate::{Failure, Result, Status, os};

/// The longest timeout that a listener takes over from a client.
const LONGEST_ADOPTED_TIMEOUT: Duration = Duration::from_secs(3600);

/// The `test` frame holds the client's options as they were typed, so that the server checks them
/// as the client did, and refuses by name one that it lacks. Only the command line knows those.
pub(crate) trait TestExchange {
    /// A client's test, and its frame.
    fn own_test(&self) -> (Arc<TestSpec>, Frame);

    /// The test in a client's frame, and the server's own options that it overrides.
    fn read_test(&self, frame: &Frame) -> Result<(Arc<TestSpec>, Vec<String>)>;
}

pub(super) struct Handshake {
    pub(super) spec: Arc<TestSpec>,
    pub(super) tables: Tables,
    /// Whether trial messages prove the path and the inline sizes.
    pub(super) sends_trials: bool,
    /// Whether the peer's release joins in the trial of a list.
    pub(super) peer_tries_lists: bool,
    pub(super) max_memory: u64,
}

fn hello(settings: &Settings) -> Frame {
    Frame::new("hello")
        .with("tool", settings.tool_name)
        .with("host", os::hostname())
        .with("version", env!("CARGO_PKG_VERSION"))
        .with("lists", true)
}

fn hear_hello(peer: &PeerLink) -> Result<Frame> {
    let frame = peer.expect("hello")?;
    if peer.host().is_some() { Ok(frame) } else { Err(frame.bad("host")) }
}

fn tries_lists(hello: &Frame) -> Result<bool> {
    Ok(hello.optional("lists")?.unwrap_or(false))
}

/// What the client asks of the server's port. On one host, the device that was named serves both
/// ends unless another is.
fn wanted_port(settings: &Settings, ports: &[Port]) -> (Option<String>, Option<u8>) {
    if !settings.is_loopback || settings.peer_device.is_some() {
        return (settings.peer_device.clone(), settings.peer_gid_index);
    }
    let device = match ports {
        [port] if settings.port.port_number.is_some() => Some(port.to_string()),
        _ => settings.port.device.clone(),
    };
    (device, settings.peer_gid_index.or(settings.port.gid_index))
}

/// The client's side. `route` is its address on the way to the server.
pub(super) fn meet_server(
    supervisor: &Supervisor,
    settings: &Settings,
    test: &dyn TestExchange,
    ports: Vec<Port>,
    route: Option<IpAddr>,
) -> Result<Handshake> {
    let (peer, (spec, test_frame)) = (&supervisor.peer, test.own_test());
    let (device, gid_index) = wanted_port(settings, &ports);
    let frame = hello(settings)
        .with("timeout-ms", settings.timeout().as_millis())
        .with_some("max-memory", settings.max_memory)
        .with_some("device", device)
        .with_some("gid-index", gid_index)
        .with("knows-gpus", true);
    let own = settings.port.table(&ports, spec.path.rdma_cm, route);
    peer.send(&frame);
    peer.send(&test_frame);
    own.send(peer);
    let answer = hear_hello(peer)?;
    let (sends_trials, peer_tries_lists) = (answer.get("check")?, tries_lists(&answer)?);
    let server = answer.optional("gpu")?.unwrap_or_default();
    let spec = spec.with_gpus(GpuRequest { server, ..spec.gpus.clone() })?;
    if sends_trials && spec.waives_trials {
        supervisor.warn(
            "the server checks the path all the same: \
             only its own --no-check lets it send to an unproved peer",
        );
    }
    let tables = Tables { side: Side::Client, ports, own, peer: PortTable::receive(peer)? };
    Ok(Handshake {
        spec,
        tables,
        sends_trials,
        peer_tries_lists,
        max_memory: settings.max_memory(),
    })
}

/// The server's side. `route` is its address on the way to the client.
pub(super) fn meet_client(
    supervisor: &Supervisor,
    settings: &Settings,
    test: &dyn TestExchange,
    route: Option<IpAddr>,
) -> Result<Handshake> {
    let peer = &supervisor.peer;
    let frame = hear_hello(peer)?;
    check_tool(settings, &frame)?;
    if let (None, Some(ms)) = (settings.timeout, frame.optional("timeout-ms")?) {
        supervisor.activity.set_timeout(Duration::from_millis(ms).min(LONGEST_ADOPTED_TIMEOUT));
    }
    let max_memory = match (settings.max_memory, frame.optional("max-memory")?) {
        (None, Some(clients)) if settings.is_the_clients_own => clients,
        _ => settings.max_memory(),
    };
    let read = test.read_test(&peer.expect("test")?);
    let (spec, overridden) = read.map_err(|failure| failure.with_status(Status::CouldNotStart))?;
    let spec = settle_gpus(settings, &spec, &frame)?;
    if !overridden.is_empty() {
        let options = overridden.join(", ");
        supervisor.warn(format_args!("the client describes the test, and overrides {options}"));
    }
    let peer_table = PortTable::receive(peer)?;
    let gid_index = gid_index(settings.port.gid_index, frame.optional("gid-index")?)?;
    let ports = settings.port.ports(frame.text("device"))?;
    let own = PortTable::of(&ports, spec.path.rdma_cm, gid_index, route);
    let sends_trials = sends_trials(settings, &spec);
    let gpu = spec.gpus.is_at(Side::Server).then_some(&spec.gpus.server);
    peer.send(&hello(settings).with("check", sends_trials).with_some("gpu", gpu));
    own.send(peer);
    let tables = Tables { side: Side::Server, ports, own, peer: peer_table };
    Ok(Handshake { spec, tables, sends_trials, peer_tries_lists: tries_lists(&frame)?, max_memory })
}

fn check_tool(settings: &Settings, hello: &Frame) -> Result<()> {
    let (own, theirs) = (settings.tool_name, hello.get::<String>("tool")?);
    if own == theirs {
        return Ok(());
    }
    let cause = format!("the wrong tool: the server is {own}, and the client is {theirs:.64}");
    Err(Failure::could_not_start(cause).remedy("run the same tool on both ends"))
}

/// The client's test, with the server's own choice of a GPU.
fn settle_gpus(settings: &Settings, spec: &TestSpec, hello: &Frame) -> Result<Arc<TestSpec>> {
    let gpus = spec.gpus.at_server(settings.memory.gpu.as_ref(), settings.is_the_clients_own)?;
    if gpus.is_at(Side::Server) && hello.text("knows-gpus").is_none() {
        return Err(Failure::could_not_start("the client's release cannot do the server's --gpu")
            .remedy("leave the option out, or install the same release on both ends"));
    }
    spec.with_gpus(gpus).map_err(|failure| failure.with_status(Status::CouldNotStart))
}

fn gid_index(own: Option<u8>, asked: Option<u8>) -> Result<Option<u8>> {
    match (own, asked) {
        (Some(own), Some(asked)) if own != asked => {
            let cause =
                format!("--peer-gid-index {asked} contradicts the server's --gid-index {own}");
            Err(Failure::could_not_start(cause).remedy("give only one of them"))
        }
        _ => Ok(own.or(asked)),
    }
}

/// A stranger must not be able to aim a server's traffic at an address that is not its own. So a
/// client's waiver counts only if the server agrees, or will send nothing but acknowledgements.
fn sends_trials(server: &Settings, spec: &TestSpec) -> bool {
    let agrees = server.is_the_clients_own || server.waives_trials;
    !spec.waives_trials || (!agrees && spec.transmits_from(Side::Server))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::measure::spec::Direction;
    use crate::verbs::Op;

    #[test]
    fn a_stranger_s_waiver_counts_only_where_the_server_would_not_transmit() {
        let waived = |op| TestSpec { waives_trials: true, ..TestSpec::plain(op) };
        let listener = Settings::default();
        assert!(!sends_trials(&listener, &waived(Op::Write)));
        for spec in [
            TestSpec::plain(Op::Write),
            waived(Op::Read),
            TestSpec { is_latency: true, ..waived(Op::Send) },
            TestSpec { verify: true, ..waived(Op::Write) },
            TestSpec { direction: Direction::ServerToClient, ..waived(Op::Write) },
        ] {
            assert!(sends_trials(&listener, &spec), "{spec:?}");
            for server in [
                Settings { waives_trials: true, ..Settings::default() },
                Settings { is_the_clients_own: true, ..Settings::default() },
            ] {
                assert_eq!(sends_trials(&server, &spec), !spec.waives_trials, "{spec:?}");
            }
        }
    }
}
