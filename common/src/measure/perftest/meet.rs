//! Meeting a perftest. It never hears of the test, so that comes from this end's options.

use std::cmp::Reverse;
use std::net::{IpAddr, Ipv6Addr};
use std::sync::Arc;

use socket2::SockRef;

use super::messages::{Key, Parameters};
use super::wire::Wire;
use super::{pauses, support};
use crate::connect::{AddressEntry, Path, PathRequest, Place, PortEntry, PortTable, Tables};
use crate::control::{Channel, Side};
use crate::host::preference;
use crate::measure::session::Settings;
use crate::measure::spec::{Direction, GpuRequest, Length, Sizes, TestSpec};
use crate::supervise::Supervisor;
use crate::verbs::{GidKind, LinkKind};
use crate::{Failure, Result};

/// The version, in hundredths, that sends its parameters.
const WITH_PARAMETERS: u32 = 628;
const PAGE: u32 = 4096;
const MAX_PAGE: u32 = 16 << 20;
const CACHE_LINE: u32 = 64;

/// What is settled before any queue is made.
pub(super) struct Opening {
    pub(super) spec: Arc<TestSpec>,
    /// The peer's end of it is known only from its first key.
    pub(super) path: Path,
    /// The least that each end offers behind an address: the larger of their pages.
    pub(super) page: usize,
    /// Whether the keys carry GIDs, as against LIDs alone.
    pub(super) goes_by_gid: bool,
}

/// A perftest does not name its host, so its address stands for that.
pub(super) fn peer_host(channel: &Channel) -> String {
    let address = SockRef::from(&channel.reader).peer_addr().ok().and_then(|peer| peer.as_socket());
    address.map_or("perftest".into(), |peer| peer.ip().to_canonical().to_string())
}

pub(super) fn open(
    supervisor: &Supervisor,
    settings: &Settings,
    wire: &mut Wire<'_>,
    version: &str,
    spec: Arc<TestSpec>,
    report_gbits: bool,
) -> Result<Opening> {
    let (side, choice) = (wire.side, &settings.port);
    let hundredths = (version.parse().unwrap_or(0.0) * 100.0_f64).round() as u32;
    let own_gpu = settings.memory.gpu.clone().unwrap_or_default();
    let follows = side == Side::Client && spec.gpus.is_at(Side::Server);
    support::check(&spec, settings, side, hundredths)?;
    let spec = spec.with_gpus(GpuRequest::only_at(side, own_gpu))?;
    if follows {
        supervisor.warn("--gpu holds for this end only: a perftest chooses its own memory");
    }
    let ports = choice.ports(None)?;
    let own = choice.table(&ports, false, wire.channel.route);
    let port_place = choose_port(&own)?;
    let port = &own.ports[port_place];
    let spec = spec.on_link(port.link)?;
    supervisor.activity.add_note(format_args!(
        "the peer is perftest {version}, which is not told the test; this end runs {}",
        summary(&spec)
    ));
    if port.link == LinkKind::Efa {
        supervisor.activity.add_note("on EFA perftest needs both -c and -x 0");
    }
    let (page, mtu, first_key) = supervisor.activity.allowing(pauses::preparing(&spec), || {
        let (page, mtu) = swap_page_and_mtu(wire, port.mtu.min(spec.path.mtu.unwrap_or(u32::MAX)))?;
        if hundredths == WITH_PARAMETERS {
            swap_parameters(wire, Parameters::new(&spec, report_gbits, mtu, port))?;
        }
        Ok::<_, Failure>((page, mtu, (side == Side::Server).then(|| wire.peek_key()).transpose()?))
    })?;
    let needs_gid = choice.gid_index.is_some() || ports[port_place].attributes.needs_grh;
    let goes_by_gid = first_key.map_or(needs_gid, |key| key.gid.is_some());
    if !goes_by_gid && spec.path.traffic_class.is_some() {
        supervisor
            .warn("--tclass has no effect: on InfiniBand perftest sends the class only with -x");
    }
    if !goes_by_gid && (port.link != LinkKind::InfiniBand || choice.gid_index.is_some()) {
        return Err(Failure::could_not_start(
            "this end needs a GID, and the peer goes by LID alone",
        )
        .remedy(match port.link {
            LinkKind::Efa => "give perftest -x 0, which it needs on EFA",
            _ => "use one kind of link, and on InfiniBand give both ends -x, or neither",
        }));
    }
    let place = Place { port: port_place, address: choose_address(port, first_key) };
    let peer = peer_table(port, &port.addresses[place.address], mtu, goes_by_gid);
    let request =
        if goes_by_gid { spec.path } else { PathRequest { traffic_class: None, ..spec.path } };
    let path = Path::new(&Tables { side, ports, own, peer }, request, place, Place::default())?;
    Ok(Opening { spec, path, page: page as usize, goes_by_gid })
}

/// The settings that both ends must share, as perftest's flags.
fn summary(spec: &TestSpec) -> String {
    let sizes = match &spec.sizes {
        Sizes::Sweep => "-a".into(),
        sizes => format!("-s {}", sizes.largest()),
    };
    let length = match spec.length {
        Length::Count(count) => format!("-n {count}"),
        Length::Time(time) => format!("-D {}", time.as_secs_f64()),
        Length::Endless { .. } => "--run_infinitely".into(),
    };
    let direction = match spec.direction {
        Direction::ClientToServer => "",
        Direction::ServerToClient => " --reversed",
        Direction::BothWays => " -b",
    };
    format!("{} -c {} -q {} {sizes} {length}{direction}", spec.op, spec.transport, spec.qps)
}

/// The port on the route to the peer, or else the first, which is perftest's default.
fn choose_port(table: &PortTable) -> Result<usize> {
    if let Some(failure) = table.unusable("host") {
        return Err(table.shown_in(failure, "this end's"));
    }
    let merit = |port: &PortEntry| {
        let allowed = port.addresses.iter().filter(|address| address.allowed);
        Reverse((allowed.map(|address| address.on_route > 0).max(), port.link != LinkKind::Iwarp))
    };
    let place = (0..table.ports.len()).min_by_key(|&place| merit(&table.ports[place])).unwrap_or(0);
    if table.ports[place].link == LinkKind::Iwarp {
        return Err(Failure::could_not_start(
            "iWARP needs rdma_cm (-R), which cannot work with a perftest at the peer",
        )
        .remedy("run rdma-toolkit on both ends"));
    }
    Ok(place)
}

/// Agrees on the page size and the MTU. The cache line only sets perftest's steps inside a page.
fn swap_page_and_mtu(wire: &mut Wire<'_>, mtu: u32) -> Result<(u32, u32)> {
    let page = u32::from_be_bytes(wire.swap(PAGE.to_be_bytes())?).max(PAGE);
    if page > MAX_PAGE {
        return Err(wire.failure(format_args!("the peer says that its pages have {page} bytes")));
    }
    wire.swap(CACHE_LINE.to_be_bytes())?;
    let peer_mtu = match wire.swap([b'0' + mtu.ilog2() as u8 - 7, 0])? {
        [digit @ b'1'..=b'5', _] => 128 << (digit - b'0'),
        _ => mtu,
    };
    Ok((page, mtu.min(peer_mtu)))
}

fn swap_parameters(wire: &mut Wire<'_>, own: Parameters) -> Result<()> {
    if wire.side == Side::Client {
        wire.write(&own.0);
    } else if wire.peek(1)? != [0] {
        // Snapshots that call themselves 6.28 go straight on to a key.
        return Ok(());
    }
    let mut peer = Parameters(wire.read(Parameters::SHORT)?);
    // The length is not announced, but the message is written in one piece.
    peer.0.extend(wire.read(wire.unread().min(Parameters::LONG - Parameters::SHORT))?);
    if wire.side == Side::Server {
        wire.write(&own.0[..peer.0.len()]);
    }
    match own.difference(&peer) {
        Some(flag) => Err(wire.failure(format_args!("the two ends differ in {flag}"))),
        None => Ok(()),
    }
}

/// The best GID; on a server, of the kind that the client has.
fn choose_address(port: &PortEntry, peer: Option<Key>) -> usize {
    let class = |ip: IpAddr| preference(GidKind::RoceV2, ip);
    let wanted = peer.and_then(|key| key.gid).map(|gid| class(gid.to_canonical()));
    let merit = |address: &AddressEntry| {
        let unlike = wanted.is_some_and(|wanted| wanted != class(address.ip));
        (!address.allowed, unlike, preference(address.kind, address.ip), Reverse(address.on_route))
    };
    (0..port.addresses.len()).min_by_key(|&place| merit(&port.addresses[place])).unwrap_or(0)
}

/// All that is known of the peer's port before its key: its MTU, and that it suits this one.
fn peer_table(port: &PortEntry, address: &AddressEntry, mtu: u32, goes_by_gid: bool) -> PortTable {
    let subnet = Ipv6Addr::from_bits(address.gid.to_bits() >> 64 << 64);
    let addresses = vec![AddressEntry { gid: subnet, ip: subnet.into(), ..address.clone() }];
    let (name, firmware) = (String::new(), String::new());
    let port = PortEntry { name, firmware, gbps: None, guid: 0, mtu, addresses, ..port.clone() };
    PortTable { ports: vec![port], gid_index: goes_by_gid.then_some(0) }
}
