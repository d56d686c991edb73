//! Choosing a path, and proving it with real messages.
//!
//! The client proposes each pair of addresses in the order of `rank`, and the server follows. A
//! trial sends a small message each way and then one of the full MTU, because a fabric that drops
//! only large packets is common and would otherwise look like a stall. Each message holds a token
//! that its receiver chose, so a server never sends traffic to an address that is not its client's.

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::causes::{Addresses, no_pair};
use super::path::{Path, PathRequest, Tables};
use super::port_table::Place;
use super::rank::{Candidate, candidates};
use super::side_qp::SideQp;
use crate::control::{Frame, Side};
use crate::failure::Kind;
use crate::pattern::Pattern;
use crate::supervise::Supervisor;
use crate::verbs::{Access, Domain, LinkKind};
use crate::{Failure, Result};

const SMALL_MESSAGE: u32 = 16;
/// How long a trial message gets while there is another pair to try, and when there is none.
const WAIT: Duration = Duration::from_secs(1);
const LAST_WAIT: Duration = Duration::from_secs(3);
/// The most trials that a server takes part in.
const MAX_TRIALS: usize = 256;
const LOWER_MTUS: [u32; 4] = [2048, 1024, 512, 256];
/// The failed pairs that a report lists.
const MAX_LISTED: usize = 6;
/// A round trip from which on it shapes a measurement. A busy host can fake one, so it is timed
/// again, this often at most.
pub(crate) const LONG_PATH: Duration = Duration::from_millis(1);
const RETIMINGS: usize = 3;

/// A path, and what was made on the way to it.
pub(crate) struct ChosenPath {
    /// Connected to the peer's, if it was needed.
    pub(crate) side_qp: Option<SideQp>,
    pub(crate) domain: Arc<Domain>,
    pub(crate) path: Path,
    /// How long a full packet and its acknowledgement took, if that was tried.
    pub(crate) round_trip: Option<Duration>,
    /// The least time in which any trial message was acknowledged.
    pub(crate) least_round_trip: Option<Duration>,
}

impl ChosenPath {
    /// Takes a path on trust.
    pub(crate) fn untried(path: Path) -> Result<Self> {
        let domain = Domain::new(&path.port.device)?;
        Ok(Self { side_qp: None, domain, path, round_trip: None, least_round_trip: None })
    }
}

/// One message each way.
struct Exchange {
    /// Until this end's was acknowledged, which does not depend on when the peer sent its own.
    round_trip: Duration,
    /// Whether the peer knows the frame `retime`.
    peer_retimes: bool,
}

enum TrialResult {
    Passed(Box<ChosenPath>),
    Failed(Failure),
    /// Small packets pass, and full ones do not.
    TooLarge(Failure),
}

/// Both ends make the same search, and come to the same outcome.
pub(crate) struct PathSearch<'a> {
    pub(crate) supervisor: &'a Supervisor,
    pub(crate) tables: &'a Tables,
    pub(crate) request: PathRequest,
    /// Whether messages prove the path. Without them, the first that connects is taken.
    pub(crate) sends_trials: bool,
    /// Whether the caller needs a [`SideQp`] even so.
    pub(crate) needs_side_qp: bool,
    /// After this the client tries no further pair.
    pub(crate) limit: Duration,
    /// Refuses a path on which the caller cannot do its work, which ends the search.
    pub(crate) check: &'a dyn Fn(&Path) -> Result<()>,
}

impl PathSearch<'_> {
    pub(crate) fn run(&self) -> Result<ChosenPath> {
        self.supervisor.activity.step("choosing a path");
        match self.tables.side {
            Side::Client => self.propose(),
            Side::Server => self.follow(),
        }
    }

    fn follow(&self) -> Result<ChosenPath> {
        for _ in 0..MAX_TRIALS {
            let frame = self.supervisor.peer.expect("try")?;
            let own =
                Place { port: frame.get("server-port")?, address: frame.get("server-address")? };
            let peer =
                Place { port: frame.get("client-port")?, address: frame.get("client-address")? };
            let path = Path::new(self.tables, self.request, own, peer);
            let mut path = path.map_err(|_| frame.bad("server-address"))?;
            let lower_mtu: Option<u32> = frame.optional("lower-mtu")?;
            path.mtu = path.mtu.min(lower_mtu.unwrap_or(u32::MAX).max(256));
            (self.check)(&path)?;
            match self.trial(path, frame.get("last")?)? {
                TrialResult::Passed(chosen) if lower_mtu.is_none() => return Ok(*chosen),
                _ => {}
            }
        }
        Err(Failure::could_not_start(format!("the client tried more than {MAX_TRIALS} paths")))
    }

    fn propose(&self) -> Result<ChosenPath> {
        let Tables { own, peer, .. } = self.tables;
        let with_tables = |failure| peer.shown_in(own.shown_in(failure, "client"), "server");
        if let Some(failure) = own.unusable("client").or(peer.unusable("server")) {
            return Err(with_tables(failure));
        }
        let (candidates, deadline) = (candidates(own, peer), Instant::now() + self.limit);
        // The remedy is that of the best pair, which is the one that was meant to work.
        let (mut failed, mut remedy) = (Vec::new(), None);
        for (number, candidate) in candidates.iter().enumerate().take(MAX_TRIALS - LOWER_MTUS.len())
        {
            let untried = candidates.len() - number - 1;
            let path = Path::new(self.tables, self.request, candidate.own, candidate.peer)?;
            // What cannot be done here is refused before the server hears of the path.
            (self.check)(&path)?;
            match self.attempt(candidate, &path, None, untried == 0)? {
                TrialResult::Passed(chosen) => {
                    if let Some(first) = failed.first() {
                        let change = match candidate.has_the_ports_of(&candidates[0]) {
                            true => "fell back to",
                            false => "moved to another port,",
                        };
                        let path = with_netdev(&path);
                        self.supervisor.warn_both(format_args!("{change} {path}, because {first}"));
                    }
                    return Ok(*chosen);
                }
                TrialResult::TooLarge(why) => {
                    let failure = self.find_largest_mtu(candidate, &path, untried == 0)?;
                    return Err(failure.evidence(path).evidence(&why.cause));
                }
                TrialResult::Failed(why) if why.kind == Kind::NoRdmaCm => return Err(why),
                TrialResult::Failed(why) if number < MAX_LISTED => {
                    failed.push(format!("{}: {}", with_netdev(&path), why.cause));
                    remedy.get_or_insert(why.into_parts().remedy);
                }
                TrialResult::Failed(_) => {}
            }
            if Instant::now() > deadline && untried > 0 {
                failed.push(format!("--connect-timeout ran out with {untried} pairs untried"));
                break;
            }
        }
        let failure = no_pair(self.tables, remedy);
        Err(with_tables(failed.iter().fold(failure, Failure::evidence)))
    }

    /// Tells the server which pair comes next, and tries it.
    fn attempt(
        &self,
        Candidate { own, peer }: &Candidate,
        path: &Path,
        lower_mtu: Option<u32>,
        is_last: bool,
    ) -> Result<TrialResult> {
        let frame = Frame::new("try")
            .with("client-port", own.port)
            .with("client-address", own.address)
            .with("server-port", peer.port)
            .with("server-address", peer.address)
            .with("last", is_last)
            .with_some("lower-mtu", lower_mtu);
        self.supervisor.peer.send(&frame);
        let mut path = path.clone();
        path.mtu = lower_mtu.unwrap_or(path.mtu);
        self.trial(path, is_last)
    }

    /// The failure of a path that drops packets of its full MTU.
    fn find_largest_mtu(
        &self,
        candidate: &Candidate,
        path: &Path,
        is_last: bool,
    ) -> Result<Failure> {
        let dropped = format!("small packets pass, but not those of the full MTU of {}", path.mtu);
        let raise = "raise the MTU of every switch and router on the way";
        for lower in LOWER_MTUS.into_iter().filter(|&lower| lower < path.mtu) {
            if let TrialResult::Passed(_) = self.attempt(candidate, path, Some(lower), is_last)? {
                let cause = format!("{dropped}; the largest MTU that works is {lower}");
                let remedy = format!("use -m {lower}, or {raise}");
                return Ok(Failure::could_not_start(cause).remedy(remedy));
            }
        }
        Ok(Failure::could_not_start(format!("{dropped}, nor of any smaller MTU")).remedy(raise))
    }

    fn trial(&self, path: Path, is_last: bool) -> Result<TrialResult> {
        let mut chosen = Box::new(ChosenPath::untried(path)?);
        if !self.sends_trials && !self.needs_side_qp {
            return Ok(TrialResult::Passed(chosen));
        }
        let path = &chosen.path;
        let mut side_qp = SideQp::reliable(&chosen.domain, path.largest_packet())?;
        if let Err(failure) = side_qp.connect(self.supervisor, path, Access::SOURCE)? {
            return Ok(TrialResult::Failed(failure));
        }
        if self.sends_trials {
            let wait = if is_last { LAST_WAIT } else { WAIT };
            let small = match self.exchange(path, &mut side_qp, SMALL_MESSAGE, wait)? {
                Ok(small) => small,
                Err(failure) => return Ok(TrialResult::Failed(failure)),
            };
            let full = match self.exchange(path, &mut side_qp, path.largest_packet(), 2 * WAIT)? {
                Ok(full) => full.round_trip,
                // TCP and SRD find their own packet sizes.
                Err(mut failure) if matches!(path.limits.link, LinkKind::Iwarp | LinkKind::Efa) => {
                    let bytes = path.largest_packet();
                    let finding = format!("small messages pass, but not one of {bytes} bytes: ");
                    failure.cause.insert_str(0, &finding);
                    return Ok(TrialResult::Failed(failure));
                }
                Err(failure) => return Ok(TrialResult::TooLarge(failure)),
            };
            let mut least = small.round_trip.min(full);
            for _ in 0..RETIMINGS {
                if !small.peer_retimes || !self.either_would_retime(least)? {
                    break;
                }
                match self.exchange(path, &mut side_qp, SMALL_MESSAGE, LAST_WAIT)? {
                    Ok(again) => least = least.min(again.round_trip),
                    Err(failure) => return Ok(TrialResult::Failed(failure)),
                }
            }
            (chosen.round_trip, chosen.least_round_trip) = (Some(full), Some(least));
        }
        chosen.side_qp = Some(side_qp);
        Ok(TrialResult::Passed(chosen))
    }

    fn either_would_retime(&self, round_trip: Duration) -> Result<bool> {
        let is_wanted = round_trip >= LONG_PATH;
        let answer = self.supervisor.peer.swap(&Frame::new("retime").with("wanted", is_wanted))?;
        Ok(is_wanted || answer.get("wanted")?)
    }

    /// Sends one message each way. The inner failure is the path's.
    fn exchange(
        &self,
        path: &Path,
        qp: &mut SideQp,
        bytes: u32,
        limit: Duration,
    ) -> Result<Result<Exchange>> {
        let peer = &self.supervisor.peer;
        let pattern = |token: u64| Pattern { stream: (token >> 32) as u32, message: token as u32 };
        let token = RandomState::new().hash_one(bytes);
        qp.post_receive(0, bytes)?;
        let answer = peer.swap(&Frame::new("token").with("value", token).with("retimes", true))?;
        let peer_retimes = answer.optional("retimes")?.unwrap_or(false);
        pattern(answer.get("value")?).write(&qp.outgoing, 0, bytes);
        let start = Instant::now();
        qp.send(bytes)?;
        let sent = qp.wait(limit, SideQp::has_sent_all);
        let round_trip = start.elapsed();
        let left = limit.saturating_sub(round_trip);
        let crossed = sent.and_then(|sent| Ok(sent && qp.wait(left, SideQp::has_received_all)?));
        let outcome = match crossed {
            Ok(true) => match pattern(token).mismatch(&qp.incoming, 0, bytes) {
                None => Ok(Exchange { round_trip, peer_retimes }),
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
            Err(failure) if qp.met_error => Err(failure),
            Err(failure) => return Err(failure),
        };
        let remedy = || Addresses::of(path).remedy_for_silence();
        peer.verdict(outcome.map_err(|failure| failure.remedy(remedy())))
    }
}

fn with_netdev(path: &Path) -> String {
    path.gid.netdev.as_ref().map_or(path.to_string(), |netdev| format!("{path} (from {netdev})"))
}
