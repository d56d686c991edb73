//! The exchange of queue pair addresses, which perftest calls keys.
//!
//! It has no other way to wait for its peer, so it sends a key again wherever it needs a barrier.

use super::messages::Key;
use super::wire::Wire;
use crate::connect::Path;
use crate::measure::spec::Plan;
use crate::verbs::Op;
use crate::{Failure, Result};

/// Each queue pair's key, and the peer's.
#[derive(Default)]
pub(super) struct Keys(pub(super) Vec<(Key, Key)>);

impl Keys {
    /// The first exchange, in which each end learns the other's.
    pub(super) fn learn(wire: &mut Wire<'_>, path: &Path, own: &[Key]) -> Result<Self> {
        let mut keys: Vec<(Key, Key)> = Vec::new();
        for &key in own {
            let peer = wire.exchange(&key.encode(), Wire::read_key)?;
            if keys.first().is_some_and(|(_, first)| first.qp == peer.qp) {
                let (has, due) = (keys.len(), own.len());
                return Err(
                    wire.failure(format_args!("the peer has -q {has}, and this end -q {due}"))
                );
            }
            let is_ipv4 = |key: Key| key.gid.map(|gid| gid.to_ipv4_mapped().is_some());
            if is_ipv4(key) != is_ipv4(peer) {
                let peer = peer.gid.map_or("none".into(), |gid| gid.to_canonical().to_string());
                return Err(Failure::could_not_start("the two ends' GIDs are not of one kind")
                    .evidence(format!("this end has {}, and the peer {peer}", path.address))
                    .remedy("choose them with -x on both ends"));
            }
            keys.push((key, peer));
        }
        Ok(Self(keys))
    }

    /// The exchanges between connecting and the first burst, which differ from tool to tool.
    pub(super) fn finish_set_up(&self, wire: &mut Wire<'_>, plan: &Plan) -> Result<()> {
        let is_send = plan.spec.op == Op::Send;
        if is_send || plan.spec.is_latency {
            self.barrier(wire)?;
        }
        for index in 0..self.0.len() {
            self.repeat(wire, index)?;
        }
        if is_send { Ok(()) } else { self.barrier(wire) }
    }

    pub(super) fn barrier(&self, wire: &mut Wire<'_>) -> Result<()> {
        self.repeat(wire, 0)
    }

    /// This end's half of a barrier.
    pub(super) fn say_first(&self, wire: &mut Wire<'_>) {
        wire.write(&self.0[0].0.encode());
    }

    /// The peer's half of a barrier.
    pub(super) fn hear_first(&self, wire: &mut Wire<'_>) -> Result<()> {
        hear_again(wire, self.0[0].1)
    }

    fn repeat(&self, wire: &mut Wire<'_>, index: usize) -> Result<()> {
        let (own, peer) = self.0[index];
        wire.exchange(&own.encode(), |wire| hear_again(wire, peer))
    }
}

fn hear_again(wire: &mut Wire<'_>, known: Key) -> Result<()> {
    if wire.read_key()?.qp == known.qp {
        return Ok(());
    }
    Err(wire.failure("the peer has more queue pairs (-q) than this one, or is another tool"))
}
