//! Choosing a path and proving it. The client proposes each pair of addresses; the server follows.

use std::fmt;
use std::hash::{BuildHasher, RandomState};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::rank::{Place, candidates};
use super::table::{AddressEntry, PortEntry};
use super::{Line, Meeting, join};
use crate::host::Port;
use crate::measure::peer::Frame;
use crate::measure::plan::{Ends, Layout, Plan, Side};
use crate::measure::run::Pattern;
use crate::measure::watch::Control;
use crate::verbs::{Access, Connection, Domain, Gid, Link, Retries, Route};
use crate::{Failure, Result};

const SMALL: u32 = 16;
/// How long a trial message gets while there is another pair to try, and when there is none.
const WAIT: Duration = Duration::from_secs(1);
const LAST_WAIT: Duration = Duration::from_secs(3);
/// The most trials that a server takes part in.
const MAX_TRIALS: usize = 256;

pub(crate) struct Path {
    pub(crate) side: Side,
    pub(crate) port: Port,
    pub(crate) gid: Gid,
    pub(crate) address: AddressEntry,
    /// The address for rdma_cm, if that makes the connections.
    pub(crate) socket: Option<SocketAddr>,
    pub(crate) far_port: PortEntry,
    pub(crate) far_address: AddressEntry,
    /// Whether packets carry a global header even inside an InfiniBand subnet.
    global: bool,
    pub(crate) ends: Ends,
    pub(crate) mtu: u32,
}

impl fmt::Display for Path {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} to {} {}", self.port, self.address, self.far_port.name, self.far_address)
    }
}

impl Path {
    fn new(meeting: &Meeting, own: Place, far: Place) -> Option<Self> {
        let (port, entry) = (meeting.ports.get(own.0)?, meeting.own.ports.get(own.0)?);
        let address = entry.addresses.get(own.1).filter(|address| address.allowed)?;
        let far_port = meeting.far.ports.get(far.0)?;
        let given = &meeting.plan.given;
        let mut addresses = port.addresses(given.rdma_cm).into_iter();
        let found =
            addresses.find(|found| found.gid.index == address.index && found.ip() == address.ip)?;
        let ends = Ends {
            link: entry.link,
            mtu: entry.mtu.min(far_port.mtu),
            max_message: entry.max_message.min(far_port.max_message),
            reads: entry.reads.min(far_port.reads),
        };
        let named = meeting.own.gid_index.or(meeting.far.gid_index).is_some();
        Some(Self {
            side: meeting.side,
            port: port.clone(),
            gid: found.gid,
            address: address.clone(),
            socket: found.socket,
            far_address: far_port.addresses.get(far.1)?.clone(),
            far_port: far_port.clone(),
            global: named || meeting.plan.traffic_class.is_some(),
            ends,
            mtu: given.mtu.unwrap_or(ends.mtu).min(ends.mtu),
        })
    }

    /// Whether both ends are one port, so that no link is crossed.
    pub(crate) fn is_one_port(&self) -> bool {
        let number = self.far_port.name.rsplit(':').next().and_then(|number| number.parse().ok());
        self.port.device.guid == self.far_port.guid && number == Some(self.port.number)
    }

    /// A perftest that goes by LID leaves only the subnet to be known.
    pub(crate) fn knows_far_gid(&self) -> bool {
        self.ends.link != Link::InfiniBand || self.far_address.gid.to_bits() as u64 != 0
    }

    pub(crate) fn route(&self, plan: &Plan) -> Route {
        let route =
            self.port.route(&self.gid, self.far_port.lid, self.far_address.gid, self.global);
        Route {
            service_level: plan.given.sl.unwrap_or(0),
            traffic_class: plan.traffic_class.unwrap_or(0),
            flow_label: plan.given.flow_label.unwrap_or(route.flow_label),
            ..route
        }
    }

    pub(crate) fn connection(&self, plan: &Plan, access: Access) -> Connection {
        let most = if plan.pushes() || plan.latency { 1 } else { u8::MAX.into() };
        let reads = plan.given.outs.unwrap_or(self.ends.reads.min(most) as u8);
        Connection {
            retries: plan.retries(),
            pkey_index: plan.given.pkey_index.unwrap_or(0),
            reads_issued: reads,
            reads_served: reads,
            ..Connection::new(self.route(plan), self.mtu, access)
        }
    }

    /// For queue pairs that serve the test and are not its subject, so keep the usual retries.
    pub(crate) fn service_connection(&self, plan: &Plan, access: Access) -> Connection {
        let usual = Retries::default();
        let retries = Retries { timeout: usual.timeout.max(plan.retries().timeout), ..usual };
        Connection { retries, ..self.connection(plan, access) }
    }
}

/// A path that works, and the plan as it runs there.
pub(crate) struct Agreement {
    pub(crate) plan: Plan,
    pub(crate) layout: Layout,
    pub(crate) line: Option<Line>,
    pub(crate) domain: Arc<Domain>,
    pub(crate) path: Path,
    /// How long a full packet and its acknowledgement took, if that was tried.
    pub(crate) round_trip: Option<Duration>,
}

enum Trial {
    Passed(Box<Agreement>),
    Failed(Failure),
    /// Small packets pass, and full ones do not.
    TooLarge(Failure),
}

pub(crate) fn choose(control: &Control, meeting: &Meeting, limit: Duration) -> Result<Agreement> {
    control.watch.step("choosing a path");
    if meeting.side == Side::Client {
        return propose(control, meeting, limit);
    }
    for _ in 0..MAX_TRIALS {
        let frame = control.expect("try")?;
        let place = |port, address| Ok::<_, Failure>((frame.get(port)?, frame.get(address)?));
        let path = Path::new(
            meeting,
            place("server-port", "server-address")?,
            place("client-port", "client-address")?,
        );
        let mut path = path.ok_or_else(|| frame.bad("server-address"))?;
        let lower: Option<u32> = frame.optional("lower-mtu")?;
        path.mtu = path.mtu.min(lower.unwrap_or(u32::MAX).max(256));
        match trial(control, meeting, path, frame.get("last")?)? {
            Trial::Passed(agreement) if lower.is_none() => return Ok(*agreement),
            _ => {}
        }
    }
    Err(Failure::could_not_start(format!("the client tried more than {MAX_TRIALS} paths")))
}

fn propose(control: &Control, meeting: &Meeting, limit: Duration) -> Result<Agreement> {
    let with_tables =
        |failure| meeting.far.shown_in(meeting.own.shown_in(failure, "client"), "server");
    if let Some(failure) = meeting.own.unusable("client").or(meeting.far.unusable("server")) {
        return Err(with_tables(failure));
    }
    let (candidates, deadline) = (candidates(&meeting.own, &meeting.far), Instant::now() + limit);
    let mut failure = Failure::could_not_start("no pair of GIDs reaches each other")
        .remedy("give both ends addresses of one kind on one network, or choose with -d, -x, --peer-dev and --peer-gid-index");
    for (number, &(own, far)) in candidates.iter().enumerate().take(MAX_TRIALS - 4) {
        let attempt = |lower_mtu: Option<u32>| {
            let mut path = Path::new(meeting, own, far)
                .ok_or_else(|| Failure::could_not_start("an address has vanished"))?;
            path.mtu = lower_mtu.unwrap_or(path.mtu);
            let (last, described) = (number + 1 == candidates.len(), (path.to_string(), path.mtu));
            let frame = Frame::new("try").with("client-port", own.0).with("client-address", own.1);
            let frame = frame.with("server-port", far.0).with("server-address", far.1);
            // What the test cannot do here is refused before the server hears of the path.
            fit(meeting, &path)?;
            control.send(&frame.with("last", last).with_some("lower-mtu", lower_mtu));
            Ok::<_, Failure>((trial(control, meeting, path, last)?, described))
        };
        match attempt(None)? {
            (Trial::Passed(agreement), (path, _)) => {
                if (own.0, far.0) != (candidates[0].0.0, candidates[0].1.0) {
                    control.watch.warn_both(format_args!(
                        "moved to another port, {path}, because {}",
                        failure.evidence[0]
                    ));
                }
                return Ok(*agreement);
            }
            (Trial::TooLarge(why), (path, mtu)) => {
                return Err(largest_mtu(mtu, |mtu| Ok(attempt(Some(mtu))?.0))?
                    .evidence(path)
                    .evidence(&why.cause));
            }
            (Trial::Failed(why), (path, _)) if number < 6 => {
                failure = failure.evidence(format!("{path}: {}", why.cause))
            }
            (Trial::Failed(_), _) => {}
        }
        if Instant::now() > deadline && number + 1 < candidates.len() {
            let untried = candidates.len() - number - 1;
            failure =
                failure.evidence(format!("--connect-timeout ran out with {untried} pairs untried"));
            break;
        }
    }
    Err(with_tables(failure))
}

/// The failure of a path that drops packets of `mtu` bytes.
fn largest_mtu(mtu: u32, attempt: impl Fn(u32) -> Result<Trial>) -> Result<Failure> {
    let dropped = format!("small packets pass, but not those of the full MTU of {mtu}");
    let raise = "raise the MTU of every switch and router on the way";
    for lower in [2048, 1024, 512, 256].into_iter().filter(|&lower| lower < mtu) {
        if let Trial::Passed(_) = attempt(lower)? {
            let cause = format!("{dropped}; the largest MTU that works is {lower}");
            return Ok(
                Failure::could_not_start(cause).remedy(format!("use -m {lower}, or {raise}"))
            );
        }
    }
    Ok(Failure::could_not_start(format!("{dropped}, nor of any smaller MTU")).remedy(raise))
}

fn fit(meeting: &Meeting, path: &Path) -> Result<(Plan, Layout)> {
    let plan = meeting.plan.cut_to(&path.ends).on_path(&meeting.test, &path.ends)?;
    let pkeys = path.port.attributes.pkeys;
    if let Some(index) = plan.given.pkey_index.filter(|&index| index >= pkeys.max(1)) {
        let cause =
            format!("--pkey-index {index} is beyond the {pkeys} partition keys of {}", path.port);
        return Err(Failure::could_not_start(cause).remedy("use a lower index"));
    }
    let layout = Layout::new(&plan, meeting.side, &path.port.device.limits, meeting.max_memory)?;
    Ok((plan, layout))
}

fn untried(meeting: &Meeting, path: Path) -> Result<Agreement> {
    let (plan, layout) = fit(meeting, &path)?;
    let domain = Domain::new(&path.port.device)?;
    Ok(Agreement { plan, layout, line: None, domain, path, round_trip: None })
}

/// Takes a path on trust, for a peer that joins in no trial.
pub(crate) fn assume(meeting: &Meeting, own: Place, far: Place) -> Result<Agreement> {
    let path = Path::new(meeting, own, far);
    untried(meeting, path.ok_or_else(|| Failure::could_not_start("an address has vanished"))?)
}

/// Both ends run this together, and come to the same outcome.
fn trial(control: &Control, meeting: &Meeting, path: Path, last: bool) -> Result<Trial> {
    let mut agreement = Box::new(untried(meeting, path)?);
    let Agreement { plan, path, domain, .. } = &*agreement;
    if !meeting.check && !plan.uses_markers() {
        return Ok(Trial::Passed(agreement));
    }
    let mut line = Line::plain(domain, path.mtu)?;
    match join(control, path, &path.service_connection(plan, Access::SOURCE), &[&line.qp])? {
        Ok(joined) => line.connections = joined.connections,
        Err(failure) => return Ok(Trial::Failed(failure)),
    }
    if meeting.check {
        if let Err(failure) =
            exchange(control, &mut line, SMALL, if last { LAST_WAIT } else { WAIT })?
        {
            return Ok(Trial::Failed(failure));
        }
        match exchange(control, &mut line, path.mtu, 2 * WAIT)? {
            Ok(round_trip) => agreement.round_trip = Some(round_trip),
            Err(failure) if path.ends.link == Link::Iwarp => return Ok(Trial::Failed(failure)),
            Err(failure) => return Ok(Trial::TooLarge(failure)),
        }
    }
    agreement.line = Some(line);
    Ok(Trial::Passed(agreement))
}

/// Sends one message each way. Each holds a token that its receiver chose, which proves that the
/// peer on the control channel is the one at this address.
fn exchange(
    control: &Control,
    line: &mut Line,
    bytes: u32,
    limit: Duration,
) -> Result<Result<Duration>> {
    let pattern = |token: u64| Pattern { stream: (token >> 32) as u32, message: token as u32 };
    let token = RandomState::new().hash_one(bytes);
    line.post_receive(bytes)?;
    let far_token = control.swap(&Frame::new("token").with("value", token))?.get("value")?;
    pattern(far_token).write(&line.outgoing, 0, bytes);
    let start = Instant::now();
    line.send(bytes)?;
    let done = line.wait(limit, |line| line.is_idle() && line.receives_due == 0);
    let outcome = match done {
        Ok(true) => match pattern(token).mismatch(&line.incoming, 0, bytes) {
            None => Ok(start.elapsed()),
            Some((at, ..)) => {
                let cause =
                    format!("a trial message of {bytes} bytes arrived with byte {at} wrong");
                return Err(Failure::broke(cause)
                    .remedy("suspect the adapters, their firmware, PCIe or memory"));
            }
        },
        Ok(false) => Err(Failure::could_not_start(format!(
            "a message of {bytes} bytes did not cross in {limit:?}"
        ))),
        Err(failure) if line.met_error => Err(failure),
        Err(failure) => return Err(failure),
    };
    control.verdict(outcome)
}
