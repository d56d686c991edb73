//! The combinations of options that verbs cannot do, or that would have no effect.

use std::time::Duration;

use super::{Plan, PostCalls, stride};
use crate::measure::args::Invocation;
use crate::verbs::{Op, Transport};
use crate::{Failure, Result};

const EXCLUSIVE: [(&str, &str); 13] = [
    ("size", "all"),
    ("iters", "duration"),
    ("iters", "run-infinitely"),
    ("all", "run-infinitely"),
    ("bidirectional", "reversed"),
    ("tclass", "tos"),
    ("histogram", "interval"),
    ("verify", "buffer-size"),
    ("mcg", "use-srq"),
    ("rdma-cm", "pkey-index"),
    ("rdma-cm", "flow-label"),
    ("margin", "interval"),
    ("margin", "run-infinitely"),
];

pub(super) const RETRY_OPTIONS: [&str; 4] =
    ["qp-timeout", "retry-count", "rnr-retry", "min-rnr-timer"];

pub(super) fn require(holds: bool, otherwise: impl std::fmt::Display) -> Result<()> {
    if holds { Ok(()) } else { Err(Failure::usage(otherwise)) }
}

impl Plan {
    pub(super) fn check(&self, invocation: &Invocation) -> Result<()> {
        for (one, other) in EXCLUSIVE {
            let both = invocation.has(one) && invocation.has(other);
            require(!both, format_args!("--{one} and --{other} exclude each other; give one"))?;
        }
        let needs = |options: &[&str], holds: bool, what: &str| {
            let given = options.iter().find(|option| invocation.has(option));
            given.map_or(Ok(()), |option| require(holds, format_args!("--{option} needs {what}")))
        };
        let receives = "receives, which a WRITE uses only with --imm or --verify";
        needs(
            &["rx-depth", "use-srq", "rnr-retry", "min-rnr-timer"],
            self.uses_receives(),
            receives,
        )?;
        needs(&RETRY_OPTIONS, !self.lossy(), "-c RC, since only RC retries")?;
        needs(&["rdma-cm"], !self.lossy(), "-c RC")?;
        needs(
            &["mcg"],
            self.transport == Transport::Ud && self.qps == 1,
            "-c UD and one queue pair",
        )?;
        needs(&["mcg-qps", "mgid"], self.multicast.is_some(), "--mcg")?;
        needs(
            &["events"],
            !self.watches_memory(),
            "--imm here, since a plain WRITE gives no event",
        )?;
        needs(&["run-infinitely"], self.sizes.len() == 1, "a single size")?;
        let margins = self.given.margin.map(|margin| margin.saturating_mul(2));
        needs(&["margin"], margins < self.given.duration, "a --duration of more than twice it")?;
        self.check_transport()?;
        self.check_amounts()
    }

    fn check_transport(&self) -> Result<()> {
        let (op, transport) = (self.op, self.transport);
        let valid = match op {
            Op::Send => "",
            Op::Write if transport == Transport::Ud => "RC or UC",
            Op::Write => "",
            _ if self.lossy() => "RC",
            _ => "",
        };
        require(
            valid.is_empty(),
            format_args!("--connection {transport}: {op} works only on {valid}"),
        )?;
        let verified_write = op == Op::Write && self.given.verify;
        let why = "a lost WRITE would leave the two ends' slots out of step";
        require(
            !verified_write || !self.lossy(),
            format_args!("--verify needs -c RC here: {why}"),
        )?;
        let extended = self.given.post_calls == Some(PostCalls::Extended);
        let plain = "RC or UC, without immediates or --verify";
        require(
            !extended || self.allows_extended_calls(),
            format_args!("--post-calls extended needs {plain}"),
        )?;
        let largest = self.given.size.as_ref().map_or(0, |_| self.largest());
        let fits = transport != Transport::Ud || largest <= self.given.mtu.unwrap_or(4096);
        require(
            fits,
            format_args!(
                "--size {largest}: a UD message is at most one MTU, and no MTU is above 4096"
            ),
        )?;
        self.check_credits()
    }

    /// Credits count one queue pair's receives, which a shared queue does not keep apart.
    pub(super) fn check_credits(&self) -> Result<()> {
        let shared = self.credits && self.given.use_srq && self.qps > self.threads;
        require(
            !shared,
            "--use-srq needs one queue pair a thread on iWARP and for a verified WRITE",
        )
    }

    fn check_amounts(&self) -> Result<()> {
        let (given, threads) = (&self.given, self.threads);
        require(self.qps >= threads, format_args!("--qp must be at least --threads ({threads})"))?;
        for (option, batch) in [("post-list", given.post_list), ("cq-mod", given.cq_mod)] {
            let depth = given.tx_depth.unwrap_or(u32::MAX);
            require(
                batch <= Some(depth),
                format_args!("--{option} must be at most --tx-depth ({depth})"),
            )?;
        }
        let often = self.interval.is_some_and(|interval| interval < Duration::from_millis(10));
        require(!often, "--duration is the interval under --run-infinitely, so at least 10ms")?;
        let both = given.run_infinitely && given.duration.is_some() && given.interval.is_some();
        require(!both, "--duration is the interval under --run-infinitely; give it or --interval")?;
        let least = stride(self.largest() + self.header()) as u64 * u64::from(threads);
        let enough = given.buffer_size.is_none_or(|size| size >= least);
        require(
            enough,
            format_args!("--buffer-size must be at least {least}: a message for each thread"),
        )
    }
}
