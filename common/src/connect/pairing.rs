//! Connecting a queue pair to another: by hand, or through rdma_cm.
//!
//! [`connect`] is the one way to do it. Callers differ only in how they learn of the other queue
//! pair: over the control channel ([`to_peer`]), by owning it too ([`to_each_other`]), or by a
//! protocol of their own.

use std::net::{IpAddr, SocketAddr, SocketAddrV6};
use std::time::Duration;

use super::causes::Addresses;
use super::path::Path;
use crate::control::{Frame, Side};
use crate::supervise::{PeerLink, Supervisor};
use crate::verbs::{self, Connection, Qp, cm};
use crate::{Failure, Result, os};

/// Keeps a frame of queue pair numbers inside a line.
const NUMBERS_IN_A_FRAME: usize = 4096;
/// For each step of rdma_cm between two hosts.
const CM_WAIT: Duration = Duration::from_secs(3);
const PSN_MASK: u32 = 0xff_ffff;

/// The other queue pair of a connection.
#[derive(Clone, Copy)]
pub(crate) enum Counterpart<'a> {
    /// Its number, and the first packet sequence number of each direction.
    Known { qp: u32, send_psn: u32, receive_psn: u32 },
    /// It is behind an rdma_cm listener. Each step may take the time given.
    Listening(&'a cm::Dialer, Duration),
    /// It dials this listener.
    Dialling(&'a cm::Listener, Duration),
}

/// What must be kept for as long as a queue pair is to stay connected.
pub(crate) struct Bond {
    _cm_id: Option<cm::Id>,
}

/// A connection whose other end may have yet to answer.
struct Begun<'a> {
    qp: &'a Qp,
    how: &'a Connection,
    cm: Option<(cm::Id, Duration)>,
}

fn begin<'a>(qp: &'a Qp, how: &'a Connection, to: Counterpart<'_>) -> verbs::Result<Begun<'a>> {
    let cm = match to {
        Counterpart::Known { qp: number, send_psn, receive_psn } => {
            qp.connect(&Connection { send_psn, receive_psn, ..*how }, number)?;
            None
        }
        Counterpart::Listening(dialer, limit) => Some((dialer.dial(qp, how, limit)?, limit)),
        Counterpart::Dialling(listener, limit) => Some((listener.accept(qp, how, limit)?, limit)),
    };
    Ok(Begun { qp, how, cm })
}

impl Begun<'_> {
    fn finish(self) -> verbs::Result<Bond> {
        if let Some((id, limit)) = &self.cm {
            id.finish(self.qp, self.how, *limit)?;
        }
        Ok(Bond { _cm_id: self.cm.map(|(id, _)| id) })
    }
}

impl Counterpart<'_> {
    /// For a queue pair that only receives datagrams.
    pub(crate) const NONE: Self = Self::numbered(0);

    const fn numbered(qp: u32) -> Self {
        Self::Known { qp, send_psn: 0, receive_psn: 0 }
    }
}

/// Takes a new queue pair to RTS.
pub(crate) fn connect(qp: &Qp, how: &Connection, to: Counterpart<'_>) -> verbs::Result<Bond> {
    begin(qp, how, to)?.finish()
}

/// A first packet sequence number that an earlier run is unlikely to have used.
pub(crate) fn fresh_psn() -> u32 {
    os::now_ns() as u32 & PSN_MASK
}

/// Why a connection over `path` could not be made.
pub(crate) fn explain(error: verbs::Error, path: &Path) -> Failure {
    Addresses::of(path).explain(error).evidence(format!("the path is from {path}"))
}

/// Connects two queue pairs of this process, through rdma_cm if that has `addresses` to use.
pub(crate) fn to_each_other(
    [one, other]: [&Qp; 2],
    [how, other_how]: &[Connection; 2],
    addresses: Option<[SocketAddr; 2]>,
    limit: Duration,
) -> verbs::Result<[Bond; 2]> {
    let Some([address, mut listening]) = addresses else {
        let by_hand = |qp: &Qp, how: &Connection, to: &Qp| {
            qp.connect(how, to.number()).map(|()| Bond { _cm_id: None })
        };
        return Ok([by_hand(one, how, other)?, by_hand(other, other_how, one)?]);
    };
    let listener = cm::Listener::bind(listening, other_how.route.traffic_class)?;
    listening.set_port(listener.port());
    let dialer = cm::Dialer::new(address, listening)?;
    let dialled = begin(one, how, Counterpart::Listening(&dialer, limit))?;
    let accepted = begin(other, other_how, Counterpart::Dialling(&listener, limit))?;
    Ok([dialled.finish()?, accepted.finish()?])
}

/// Queue pairs that are connected to the peer's.
#[derive(Default)]
pub(crate) struct Connected {
    /// The numbers of the peer's, where they were connected by hand.
    pub(crate) peer_qps: Vec<u32>,
    pub(crate) bonds: Vec<Bond>,
}

/// Connects each of `qps` to the peer's in the same place. Both ends share the inner outcome.
pub(crate) fn to_peer(
    supervisor: &Supervisor,
    path: &Path,
    how: &Connection,
    qps: &[Qp],
) -> Result<Result<Connected>> {
    let peer = &supervisor.peer;
    let connected = match path.socket {
        Some(local) => {
            supervisor.activity.allowing(CM_WAIT, || through_cm(peer, path, local, how, qps))?
        }
        None => by_hand(peer, how, qps)?,
    };
    peer.verdict(connected.map_err(|error| explain(error, path)))
}

fn by_hand(peer: &PeerLink, how: &Connection, qps: &[Qp]) -> Result<verbs::Result<Connected>> {
    let (send_psn, mut receive_psn, mut peer_qps) = (fresh_psn(), 0, Vec::new());
    for chunk in qps.chunks(NUMBERS_IN_A_FRAME) {
        let own = Frame::new("qps").with("psn", send_psn);
        let answer = peer.swap(&own.with_list("numbers", chunk.iter().map(Qp::number)))?;
        let numbers = answer.list::<u32>("numbers")?;
        if numbers.len() != chunk.len() {
            return Err(answer.bad("numbers"));
        }
        peer_qps.extend(numbers);
        receive_psn = answer.get::<u32>("psn")? & PSN_MASK;
    }
    let known = |&qp| Counterpart::Known { qp, send_psn, receive_psn };
    let bonds = connect_all(qps, how, peer_qps.iter().map(known));
    Ok(bonds.map(|bonds| Connected { peer_qps, bonds }))
}

fn through_cm(
    peer: &PeerLink,
    path: &Path,
    local: SocketAddr,
    how: &Connection,
    qps: &[Qp],
) -> Result<verbs::Result<Connected>> {
    let all = |to: Counterpart<'_>| {
        let bonds = connect_all(qps, how, std::iter::repeat(to))?;
        Ok(Connected { peer_qps: Vec::new(), bonds })
    };
    if path.side == Side::Server {
        let listener = cm::Listener::bind(local, how.route.traffic_class);
        let port = listener.as_ref().ok().map(cm::Listener::port);
        peer.send(&Frame::new("listening").with_some("port", port));
        return Ok(listener.and_then(|listener| all(Counterpart::Dialling(&listener, CM_WAIT))));
    }
    // If the server could not listen, its verdict says why.
    let Some(port) = peer.expect("listening")?.optional("port")? else {
        return Ok(Ok(Connected::default()));
    };
    let server = match (local, path.peer_address.ip) {
        (SocketAddr::V6(local), IpAddr::V6(ip)) => {
            SocketAddrV6::new(ip, port, 0, local.scope_id()).into()
        }
        (_, ip) => SocketAddr::new(ip, port),
    };
    let dialer = cm::Dialer::new(local, server);
    Ok(dialer.and_then(|dialer| all(Counterpart::Listening(&dialer, CM_WAIT))))
}

fn connect_all<'a>(
    qps: &[Qp],
    how: &Connection,
    counterparts: impl Iterator<Item = Counterpart<'a>>,
) -> verbs::Result<Vec<Bond>> {
    qps.iter().zip(counterparts).map(|(qp, to)| connect(qp, how, to)).collect()
}
