//! What perftest says on its TCP connection, as bytes and back.

use std::net::Ipv6Addr;

use super::support::duration;
use crate::connect::PortEntry;
use crate::measure::spec::{Length, Sizes, TestSpec};
use crate::text::join;
use crate::verbs::{Op, Remote, Transport};

/// One queue pair's address. Saying it again is perftest's barrier.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Key {
    pub(super) lid: u16,
    /// The reads and atomics that it lets the other end have outstanding.
    pub(super) reads: u32,
    pub(super) qp: u32,
    pub(super) psn: u32,
    pub(super) target: Remote,
    /// Only the long form has one.
    pub(super) gid: Option<Ipv6Addr>,
}

impl Key {
    pub(super) const SHORT: usize = 59;
    const LONG: usize = 108;

    /// The length of the key that these [`Self::SHORT`] bytes begin.
    pub(super) fn length(start: &[u8]) -> usize {
        if start.last() == Some(&b':') { Self::LONG } else { Self::SHORT }
    }

    pub(super) fn encode(&self) -> Vec<u8> {
        let Self { lid, reads, qp, psn, target: Remote { address, key }, gid } = self;
        let tail = gid.map_or("00000000".into(), |gid| {
            join(gid.octets().map(|byte| format!("{byte:02x}:")), "") + "00000000:"
        });
        format!("{lid:04x}:{reads:04x}:{qp:06x}:{psn:06x}:{key:08x}:{address:016x}:{tail}\0").into()
    }

    pub(super) fn decode(bytes: &[u8]) -> Option<Self> {
        let text = std::str::from_utf8(bytes).ok()?.strip_suffix('\0')?;
        let fields = text.split_terminator(':').map(|field| u64::from_str_radix(field, 16).ok());
        let [lid, reads, qp, psn, key, address, ref gid @ .., _] =
            fields.collect::<Option<Vec<_>>>()?[..]
        else {
            return None;
        };
        let gid: Vec<u8> = gid.iter().map(|&byte| byte.try_into().ok()).collect::<Option<_>>()?;
        let bits24 = |value: u64| (value < 1 << 24).then_some(value as u32);
        Some(Self {
            lid: lid.try_into().ok()?,
            reads: bits24(reads)?,
            qp: bits24(qp)?,
            psn: bits24(psn)?,
            target: Remote { address, key: key.try_into().ok()? },
            gid: if bytes.len() == Self::LONG {
                Some(<[u8; 16]>::try_from(gid).ok()?.into())
            } else {
                None
            },
        })
    }
}

/// One end's result for the messages that it started.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct PeerResult {
    pub(super) size: u64,
    pub(super) messages: u64,
    /// In the unit that its sender prints, which the message does not name.
    pub(super) bandwidth: f64,
    pub(super) peak: f64,
    pub(super) mpps: f64,
}

impl PeerResult {
    pub(super) fn encode(&self) -> [u64; 5] {
        let Self { size, messages, bandwidth, peak, mpps } = *self;
        [size, messages, peak.to_bits(), bandwidth.to_bits(), mpps.to_bits()]
    }

    pub(super) fn decode([size, messages, peak, bandwidth, mpps]: [u64; 5]) -> Self {
        let [peak, bandwidth, mpps] = [peak, bandwidth, mpps].map(f64::from_bits);
        Self { size, messages, bandwidth, peak, mpps }
    }

    /// How long the messages took, from the one figure that has a fixed unit.
    pub(super) fn window_ns(&self) -> Option<u64> {
        Some(self.messages as f64 / self.mpps * 1e3)
            .filter(|ns| (1.0..1e18).contains(ns))
            .map(|ns| ns as u64)
    }
}

/// The description of the test that 6.28 insists on. It is a C structure of x86-64.
pub(super) struct Parameters(pub(super) Vec<u8>);

impl Parameters {
    /// A build without mlx5 support lacks the last eight bytes.
    pub(super) const SHORT: usize = 312;
    pub(super) const LONG: usize = 320;
    const READS_AT: usize = 224;
    /// Where each field that must match ends, and the flag that sets it.
    const FIELDS: [(usize, &str); 12] = [
        (4, "-a or --run_infinitely"),
        (8, "-c"),
        (16, "the tool"),
        (20, "-A"),
        (24, "-D"),
        (28, "--report_gbits"),
        (40, "-s"),
        (48, "-n"),
        (52, "--aes_xts"),
        (56, "-q"),
        (60, "-D"),
        (80, "a vendor's flag or --data_validation"),
    ];

    pub(super) fn new(spec: &TestSpec, report_gbits: bool, mtu: u32, port: &PortEntry) -> Self {
        let transport = match spec.transport {
            Transport::Rc => 0,
            Transport::Uc => 1,
            Transport::Ud => 2,
            Transport::Srd => 6,
        };
        let most = match (spec.transport, spec.op) {
            (Transport::Ud, _) => mtu,
            (Transport::Srd, Op::Send) => port.max_message,
            _ => u32::MAX,
        };
        let verb = match spec.op {
            Op::Send => u32::from(spec.asks_for_immediate),
            Op::Write => 2 + u32::from(spec.asks_for_immediate),
            Op::Read => 4,
            Op::FetchAdd | Op::CompareSwap => 5,
        };
        let count = if let Length::Count(count) = spec.length { count } else { 0 };
        let words = [
            if spec.is_endless() { 2 } else { (spec.sizes == Sizes::Sweep).into() },
            transport,
            verb,
            (!spec.is_latency).into(),
            (spec.op == Op::FetchAdd).into(),
            (count == 0).into(),
            (!report_gbits).into(),
            0,
            0,
            spec.sizes.largest().min(most),
            (count >> 32) as u32,
            count as u32,
            0,
            spec.qps,
            duration(spec).map_or(5, |time| time.as_secs() as u32),
        ];
        let mut bytes: Vec<u8> = words.into_iter().flat_map(u32::to_be_bytes).collect();
        bytes.resize(Self::LONG, 0);
        bytes[Self::READS_AT..][..4].copy_from_slice(&port.reads.to_ne_bytes());
        Self(bytes)
    }

    /// The first flag in which the two differ.
    pub(super) fn difference(&self, other: &Self) -> Option<&'static str> {
        let is_padding = |at| (28..32).contains(&at) || at >= 76;
        let at = (0..80).find(|&at| self.0[at] != other.0[at] && !is_padding(at))?;
        Self::FIELDS.iter().find(|field| at < field.0).map(|field| field.1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_damaged_key_is_refused_or_read_as_what_it_says() {
        let mut refused = 0;
        for seed in 0..20_000 {
            let mut random = fastrand::Rng::with_seed(seed);
            let key = Key {
                lid: random.u16(..),
                reads: random.u32(..256),
                qp: random.u32(..1 << 24),
                psn: random.u32(..1 << 24),
                target: Remote { address: random.u64(..), key: random.u32(..) },
                gid: random.bool().then(|| random.u128(..).into()),
            };
            let mut bytes = key.encode();
            assert_eq!(Key::length(&bytes[..Key::SHORT]), bytes.len(), "seed {seed}");
            assert_eq!(Key::decode(&bytes), Some(key), "seed {seed}");
            let at = random.usize(..bytes.len());
            bytes[at] = [b':', 0, b'f', random.u8(..)][random.usize(..4)];
            match Key::decode(&bytes) {
                Some(read) => assert!(read.qp.max(read.psn) < 1 << 24, "seed {seed}"),
                None => refused += 1,
            }
        }
        assert!(refused > 5000);
    }
}
