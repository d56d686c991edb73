//! Meeting a perftest. It never hears of the test, so the plan comes from this end's options.

use std::cmp::Reverse;
use std::net::{IpAddr, Ipv6Addr};
use std::time::Duration;

use socket2::SockRef;

use super::defaults::with_defaults;
use super::messages::{Key, Parameters};
use super::pauses;
use super::peer::Peer;
use super::wire::Wire;
use crate::host::preference;
use crate::measure::agree::{self, AddressEntry, Meeting, PortEntry, Table};
use crate::measure::args::Invocation;
use crate::measure::peer::Channel;
use crate::measure::plan::{Amount, Plan, Side};
use crate::measure::session::Partner;
use crate::measure::watch::Control;
use crate::text::join;
use crate::verbs::{GidKind, Link, Op};
use crate::{Failure, Result};

/// Versions in hundredths: the first that can be met, and the one that sends its parameters.
const OLDEST: u32 = 570;
const WITH_PARAMETERS: u32 = 628;
/// The last that is known to lack immediate data.
const WITHOUT_IMMEDIATES: u32 = 606;
const PAGE: u32 = 4096;
const MAX_PAGE: u32 = 16 << 20;
const CACHE_LINE: u32 = 64;

/// Goes through the opening that follows the greetings.
pub(crate) fn meet<'a>(
    control: &'a Control,
    invocation: &Invocation,
    side: Side,
    channel: Channel,
    version: &str,
) -> Result<(Meeting, Box<dyn Partner + 'a>)> {
    let (options, watch) = (&invocation.options, &*control.watch);
    let address = SockRef::from(&channel.reader).peer_addr().ok().and_then(|far| far.as_socket());
    let far_host = address.map_or("perftest".into(), |far| far.ip().to_canonical().to_string());
    watch.introduce(&far_host);
    watch.step(format_args!("meeting perftest {version}"));
    let hundredths = (version.parse().unwrap_or(0.0) * 100.0_f64).round() as u32;
    let test = with_defaults(invocation)?;
    let mut plan = plan(&test, side, hundredths)?;

    let ports = agree::own_ports(options, None)?;
    let mut own = Table::of(&ports, false, options.gid_index, channel.route);
    if options.ipv6 {
        own.prefer_ipv6();
    }
    let place = choose_port(&own)?;
    watch.note(format_args!(
        "the far end is perftest {version}, which is not told the test; this end runs {}",
        summary(&test, &plan)
    ));
    let mut wire = Wire::new(watch, side, channel);
    let (port, asked) = (&own.ports[place], options.mtu);
    let (page, mtu, first_key) = watch.allowing(pauses::preparing(&plan), || {
        let (page, mtu) = open(&mut wire, port.mtu.min(asked.unwrap_or(u32::MAX)))?;
        if hundredths == WITH_PARAMETERS {
            swap_parameters(&mut wire, Parameters::new(&plan, mtu, port.reads))?;
        }
        Ok::<_, Failure>((page, mtu, (side == Side::Server).then(|| wire.peek_key()).transpose()?))
    })?;
    let by_gid = options.gid_index.is_some() || ports[place].attributes.needs_grh;
    let by_gid = first_key.map_or(by_gid, |key| key.gid.is_some());
    if !by_gid && plan.traffic_class.take().is_some() {
        watch.warn("--tclass has no effect: on InfiniBand perftest sends the class only with -x");
    }
    let address = choose_address(port, first_key, by_gid, &plan)?;
    let far = far_table(port, &port.addresses[address], mtu, by_gid);
    let peer = Peer::new(wire, (place, address), page, by_gid, options.report_gbits);
    let (check, max_memory) = (false, invocation.max_memory());
    Ok((Meeting { side, test, plan, ports, own, far, far_host, check, max_memory }, Box::new(peer)))
}

/// The plan as this end runs it, or what in it cannot work with a perftest.
fn plan(test: &Invocation, side: Side, version: u32) -> Result<Plan> {
    if version < OLDEST {
        return Err(Failure::could_not_start("that release speaks an older protocol")
            .remedy("use perftest 5.70 or later there (Debian 12 has 6.06), or rdma-toolkit"));
    }
    let (mut plan, given) = (Plan::new(test)?, &test.options);
    (plan.foreign, plan.immediate) = (true, given.imm);
    let is_seen = plan.uses_receives() || plan.ping_pong();
    // Only an end that sees all the traffic as it goes can cut it into intervals.
    let sees_all = !plan.both_ways && !plan.ping_pong() && (is_seen || plan.sends(side));
    let fraction = given.duration.is_some_and(|time| time.subsec_nanos() > 0);
    let refusals = [
        ("--verify", given.verify),
        ("--rdma-cm (-R)", given.rdma_cm),
        ("--mcg", given.mcg),
        ("--buffer-size", given.buffer_size.is_some()),
        ("--peer-dev", given.peer_dev.is_some()),
        ("--peer-gid-index", given.peer_gid_index.is_some()),
        ("--imm", given.imm && version <= WITHOUT_IMMEDIATES),
        ("--size with several sizes", plan.sizes.len() > 1 && !given.all),
        ("--all with --duration", given.all && given.duration.is_some()),
        ("--duration in parts of a second", fraction && (is_seen || plan.both_ways)),
        ("--warmup, in this tool,", is_seen && given.warmup > Some(Duration::ZERO)),
        (
            "--interval, in this test,",
            given.interval.is_some() && !sees_all && !given.run_infinitely,
        ),
        (
            "--run-infinitely with -b, in this tool,",
            given.run_infinitely && plan.both_ways && is_seen,
        ),
    ];
    if let Some((what, _)) = refusals.iter().find(|refusal| refusal.1) {
        return Err(Failure::usage(format!("{what} cannot work with a perftest at the far end"))
            .remedy("leave it out, or run rdma-toolkit on both ends"));
    }
    if is_seen || !plan.sends(side) {
        plan.given.warmup = Some(Duration::ZERO);
    }
    // perftest's client opens a ping-pong of SENDs, and its server one of WRITEs.
    plan.awaits_first = plan.ping_pong() && (side == plan.leader) == (plan.op == Op::Write);
    // Each end that sends keeps its own time.
    if plan.sends(side) {
        plan.leader = side;
    } else if !is_seen {
        plan.interval = None;
    }
    Ok(plan)
}

/// The settings that both ends must share, as perftest's flags.
fn summary(test: &Invocation, plan: &Plan) -> String {
    let flags = [
        Some(format!("-c {} -q {}", plan.transport, plan.qps)),
        Some(if test.options.all { "-a".into() } else { format!("-s {}", plan.largest()) }),
        Some(match plan.amount {
            _ if test.options.run_infinitely => "--run_infinitely".into(),
            Amount::Count(count) => format!("-n {count}"),
            Amount::Time(time) => format!("-D {}", time.as_secs_f64()),
        }),
        plan.both_ways.then(|| "-b".into()),
        test.options.reversed.then(|| "--reversed".into()),
    ];
    format!("{} {}", plan.op, join(flags.into_iter().flatten(), " "))
}

/// The port on the route to the peer, or else the first, which is perftest's default.
fn choose_port(table: &Table) -> Result<usize> {
    if let Some(failure) = table.unusable("host") {
        return Err(table.shown_in(failure, "this end's"));
    }
    let merit = |port: &PortEntry| {
        let allowed = port.addresses.iter().filter(|address| address.allowed);
        Reverse((allowed.map(|address| address.on_route > 0).max(), port.link != Link::Iwarp))
    };
    let place = (0..table.ports.len()).min_by_key(|&place| merit(&table.ports[place])).unwrap_or(0);
    if table.ports[place].link == Link::Iwarp {
        return Err(Failure::could_not_start(
            "iWARP needs rdma_cm (-R), which cannot work with a perftest at the far end",
        )
        .remedy("run rdma-toolkit on both ends"));
    }
    Ok(place)
}

/// Agrees on the page size and the MTU. The cache line only sets perftest's steps inside a page.
fn open(wire: &mut Wire<'_>, mtu: u32) -> Result<(u32, u32)> {
    let page = u32::from_be_bytes(wire.swap(PAGE.to_be_bytes())?).max(PAGE);
    if page > MAX_PAGE {
        return Err(wire.failure(format_args!("the far end says that its pages have {page} bytes")));
    }
    wire.swap(CACHE_LINE.to_be_bytes())?;
    let far_mtu = match wire.swap([b'0' + mtu.ilog2() as u8 - 7, 0])? {
        [digit @ b'1'..=b'5', _] => 128 << (digit - b'0'),
        _ => mtu,
    };
    Ok((page, mtu.min(far_mtu)))
}

fn swap_parameters(wire: &mut Wire<'_>, own: Parameters) -> Result<()> {
    if wire.side == Side::Client {
        wire.write(&own.0);
    } else if wire.peek(1)? != [0] {
        // Snapshots that call themselves 6.28 go straight on to a key.
        return Ok(());
    }
    let mut far = Parameters(wire.read(Parameters::SHORT)?);
    // The length is not announced, but the message is written in one piece.
    far.0.extend(wire.read(wire.unread().min(Parameters::LONG - Parameters::SHORT))?);
    if wire.side == Side::Server {
        wire.write(&own.0[..far.0.len()]);
    }
    match own.difference(&far) {
        Some(flag) => Err(wire.failure(format_args!("the two ends differ in {flag}"))),
        None => Ok(()),
    }
}

/// The best GID; on a server, of the kind that the client has.
fn choose_address(port: &PortEntry, far: Option<Key>, by_gid: bool, plan: &Plan) -> Result<usize> {
    if !by_gid && (port.link != Link::InfiniBand || plan.given.gid_index.is_some()) {
        return Err(Failure::could_not_start(
            "this end needs a GID, and the far end goes by LID alone",
        )
        .remedy("use one kind of link, and on InfiniBand give both ends -x, or neither"));
    }
    let class = |ip: IpAddr| preference(GidKind::RoceV2, ip);
    let wanted = far.and_then(|key| key.gid).map(|gid| class(gid.to_canonical()));
    let merit = |address: &AddressEntry| {
        let unlike = wanted.is_some_and(|wanted| wanted != class(address.ip));
        (!address.allowed, unlike, preference(address.kind, address.ip), Reverse(address.on_route))
    };
    Ok((0..port.addresses.len()).min_by_key(|&place| merit(&port.addresses[place])).unwrap_or(0))
}

/// All that is known of the far port before its key: its MTU, and that it suits this one.
fn far_table(port: &PortEntry, address: &AddressEntry, mtu: u32, by_gid: bool) -> Table {
    let subnet = Ipv6Addr::from_bits(address.gid.to_bits() >> 64 << 64);
    let addresses = vec![AddressEntry { gid: subnet, ip: subnet.into(), ..address.clone() }];
    let (name, firmware, gbps, guid) = Default::default();
    let port = PortEntry { name, firmware, gbps, guid, mtu, addresses, ..port.clone() };
    Table { ports: vec![port], gid_index: by_gid.then_some(0) }
}
