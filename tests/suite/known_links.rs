//! Every measuring tool, with options drawn at random, on links whose rate and delay are known.
//!
//! The plain tests assert what load cannot change: no figure beats the link, none is zero, and
//! nothing is lost. `scripts/bench accuracy` runs `accuracy` on an idle machine, where each figure
//! must also be within 5% of the truth, or come with the reason why not.

use harness::{Backend, Outcome, Record, Rig, on};

use crate::measuring::{BANDWIDTH, LATENCY, in_parallel, tools};

const TOLERANCE: f64 = 0.05;
/// For five significant digits.
const ROUNDING: f64 = 1.001;
const DEPTH: f64 = 128.0;
const OUTSTANDING_READS: f64 = 16.0;

#[derive(Debug)]
struct Case {
    tool: &'static str,
    gbps: f64,
    delay_ms: f64,
    transport: &'static str,
    size: u32,
    is_bidirectional: bool,
    qps: u32,
    threads: u32,
    has_intervals: bool,
    rate_limit: Option<f64>,
}

impl Case {
    /// The seeds take the tools in turn.
    fn new(seed: u64, delays_ms: &[f64]) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let tool = tools().nth(seed as usize % (BANDWIDTH.len() + LATENCY.len())).unwrap();
        let is_bandwidth = BANDWIDTH.contains(&tool);
        let transports: &[_] = match tool {
            _ if tool.contains("send") => &["RC", "UC", "UD"],
            _ if tool.contains("write") => &["RC", "UC"],
            _ => &["RC"],
        };
        let transport = *random.choice(transports).unwrap();
        let size = match transport {
            _ if tool.contains("atomic") => 8,
            "UD" => 4096,
            _ => random.choice([4 << 10, 64 << 10, 256 << 10, 1 << 20]).unwrap(),
        };
        let gbps = random.choice([0.1, 0.25, 0.5, 1.0, 2.0]).unwrap();
        // Without a delay, the simulator's own work is most of the time of a small message.
        let needs_delay = size == 8 || (!is_bandwidth && size < 256 << 10);
        let delays_ms = if needs_delay { &delays_ms[1..] } else { delays_ms };
        let mut sometimes = || is_bandwidth && random.u8(..3) == 0;
        let (is_bidirectional, threads) = (sometimes(), 1 + u32::from(sometimes()));
        let (qps, is_limited) = (threads + u32::from(sometimes()), sometimes());
        Self {
            tool,
            gbps,
            delay_ms: *random.choice(delays_ms).unwrap(),
            transport,
            size,
            is_bidirectional,
            qps,
            threads,
            has_intervals: random.u8(..3) == 0,
            rate_limit: is_limited.then_some(gbps / 2.0),
        }
    }

    fn is_bandwidth(&self) -> bool {
        BANDWIDTH.contains(&self.tool)
    }

    fn line(&self, seconds: f64) -> String {
        let mut line = format!("{} -D {seconds}", self.tool);
        if !self.tool.contains("atomic") {
            line += &format!(" -c {} -s {}", self.transport, self.size);
        }
        if self.is_bandwidth() {
            line += &format!(" -q {} --threads {}", self.qps, self.threads);
        }
        if self.is_bidirectional {
            line += " -b";
        }
        if self.has_intervals {
            line += &format!(" --interval {}", seconds / 2.0);
        }
        if let Some(limit) = self.rate_limit {
            line += &format!(" --rate-limit {limit}");
        }
        line
    }

    fn run(&self, rig: &mut Rig, seconds: f64) -> Outcome {
        for host in [&mut rig.a, &mut rig.b] {
            host.profile(&format!("roce rate={} delay={}ms", self.gbps, self.delay_ms));
        }
        rig.via(format!("{} --format json", self.line(seconds)))
    }

    fn is_one_sided_fetch(&self) -> bool {
        self.tool.contains("read") || self.tool.contains("atomic")
    }

    /// The Gb/s that the link, the rate limit and the queues allow, or the least microseconds.
    fn truth(&self) -> f64 {
        let bits = 8.0 * f64::from(self.size);
        let (crossing_ns, round_trip_ns) = (bits / self.gbps, 2e6 * self.delay_ms);
        if !self.is_bandwidth() {
            let delay_ns =
                if self.is_one_sided_fetch() { round_trip_ns } else { round_trip_ns / 2.0 };
            return (crossing_ns + delay_ns) / 1e3;
        }
        let depth = match self.transport {
            "RC" if self.is_one_sided_fetch() => OUTSTANDING_READS,
            "RC" => DEPTH,
            _ => f64::INFINITY,
        };
        let queues = depth * f64::from(self.qps) * bits / (round_trip_ns + crossing_ns);
        let one_way = self.rate_limit.unwrap_or(self.gbps).min(queues);
        if self.is_bidirectional { 2.0 * one_way } else { one_way }
    }

    /// The figure of the whole run, which intervals add up to.
    fn reported(&self, records: &[Record]) -> f64 {
        let column = |name| records.iter().map(move |record| record.number(name));
        if !self.is_bandwidth() {
            return column("p50_us").fold(0.0, f64::max);
        }
        let bits = column("messages").sum::<f64>() * 8.0 * f64::from(self.size);
        bits / column("seconds").sum::<f64>() / 1e9
    }

    /// Gives the figure.
    fn assert_possible(&self, outcome: &Outcome) -> f64 {
        let records = outcome.ok().records();
        assert!(!records.is_empty() && !outcome.stderr.contains("lost"), "{self:?}");
        for record in &records {
            let counted = if self.is_bandwidth() { "messages" } else { "samples" };
            assert!(record.count(counted) > 0, "{self:?}");
            assert!(["0", "-", "null"].contains(&record.text("lost")), "{self:?}");
            if !self.is_bandwidth() {
                assert!(record.number("min_us") * ROUNDING >= self.truth(), "{self:?}");
            }
        }
        let figure = self.reported(&records);
        assert!(!self.is_bandwidth() || figure <= self.truth() * ROUNDING, "{figure} of {self:?}");
        figure
    }
}

fn check_seeds(seeds: std::ops::Range<u64>, delays_ms: &[f64]) {
    let cases = Vec::from_iter(seeds.map(|seed| Case::new(seed, delays_ms)));
    in_parallel(&cases, |rig, case| _ = case.assert_possible(&case.run(rig, 0.1)));
}

#[test]
fn no_figure_beats_its_link_is_zero_or_loses_a_message() {
    check_seeds(0..32, &[0.0, 1.0, 2.0, 5.0]);
}

const ALL_DELAYS_MS: [f64; 6] = [0.0, 2.0, 5.0, 10.0, 25.0, 50.0];

on!(nor_does_one_on_a_long_path: sim_full);
fn nor_does_one_on_a_long_path(_: &Rig) {
    check_seeds(100..196, &ALL_DELAYS_MS);
}

on!(accuracy: sim_full);
/// Prints a line for each of `RDMA_TEST_SEEDS`, for `scripts/bench accuracy` to judge: the seed, the
/// tool, the figure, the truth, whether a warning says why they differ, and the case.
fn accuracy(_: &Rig) {
    let seeds = std::env::var("RDMA_TEST_SEEDS").map_or(8, |seeds| seeds.parse().unwrap());
    for seed in 0..seeds {
        let case = Case::new(seed, &ALL_DELAYS_MS);
        let outcome = case.run(&mut Rig::new(Backend::Sim), 1.0);
        let (figure, truth) = (case.assert_possible(&outcome), case.truth());
        let is_explained = (figure / truth - 1.0).abs() > TOLERANCE
            && ["limits the rate", "may be too"].iter().any(|why| outcome.stderr.contains(why));
        println!("\nfigure {seed} {} {figure} {truth} {is_explained} {case:?}", case.tool);
    }
}
