//! A run: the pattern's rounds, then the suspects again, with a record for each flow.

use std::collections::{BTreeSet, HashSet};
use std::io;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use common::record::{Bounds, Printer, Record, Value, Verdict};
use common::{Failure, Result, Status, os, text};

use crate::hosts;
use crate::judge::{Judgement, Ledger, Standard};
use crate::options::Options;
use crate::progress::{Progress, time_left};
use crate::remote::{self, Fleet, FlowResult, Launch};
use crate::schedule::{self, Pair, Pattern, Schedule};
use crate::test::Test;

const MAX_RAILS: usize = 64;
/// A port that fails with this many sound partners in a row is not worth a timeout every round.
const FAILURES_IN_A_ROW: usize = 3;
/// In a ring a port has two partners. A suspect meets this many more, in case both are bad.
const WITNESSES: usize = 2;
const MAX_WARNINGS: usize = 20;

/// A pair of ports, and which try of theirs this is.
type Attempt = (Pair, u8);

#[derive(Clone, Default)]
struct History {
    has_passed: bool,
    /// The partners that it has failed with since it last passed.
    failing_with: BTreeSet<usize>,
}

struct Survey {
    fleet: Fleet,
    test: Test,
    schedule: Schedule,
    flows_at_once: usize,
    bounds: Bounds,
    printer: Printer,
    ledger: Ledger,
    progress: Progress,
    histories: Vec<History>,
    warned: HashSet<String>,
    failed: usize,
}

pub(crate) fn run(options: &Options) -> Result<Status> {
    let mut survey = Survey::new(options)?;
    if options.dry_run {
        return survey.list().map(|()| Status::Yes);
    }
    let ran = survey.start().and_then(|()| survey.rounds());
    let ran = ran.and_then(|()| survey.confirm(options.retries.unwrap_or(2)));
    survey.progress.clear();
    survey.fleet.stop();
    ran.inspect_err(|failure| survey.printer.print_failure(failure))?;
    let judgement = survey.ledger.judge();
    if let Some(signal) = survey.fleet.interrupted {
        text::say("interrupted; this judges only the flows that had ended");
        judgement.report();
        os::die_by(signal);
    }
    judgement.report();
    Ok(judgement.status())
}

fn launch(options: &Options, test: &Test) -> Result<Launch> {
    let rails = options.ib_dev.clone().unwrap_or_else(|| vec![String::new()]);
    if rails.len() > MAX_RAILS || rails.iter().collect::<HashSet<_>>().len() < rails.len() {
        return Err(Failure::usage(format!("--ib-dev takes up to {MAX_RAILS} devices, each once")));
    }
    let timeout = options.timeout.unwrap_or(test.tool.timeout);
    Ok(Launch {
        via: options.via.clone().unwrap_or_default(),
        agent: options.peer_path.clone().unwrap_or("rdma-mesh".into()),
        rails,
        timeout,
        connect_timeout: options.connect_timeout.unwrap_or(timeout),
    })
}

impl Survey {
    fn new(options: &Options) -> Result<Self> {
        let test = Test::new(&options.tool)?;
        let planned = ["from", "from_device", "to", "to_device", "round"].to_vec();
        let defaults = if options.dry_run { planned } else { test.defaults() };
        let printer = options.printer(&test.columns(), &defaults)?;
        let standard = Standard::new(options, &test.tool)?;
        let launch = launch(options, &test)?;
        let hosts = hosts::gather(&options.hosts, &options.host_file)?;
        let pattern = options.pattern.unwrap_or_default();
        Ok(Self {
            schedule: Schedule { pattern, hosts: hosts.len(), both_ways: test.both_ways() },
            histories: vec![History::default(); hosts.len() * launch.rails.len()],
            fleet: Fleet::new(hosts, launch)?,
            flows_at_once: options.flows.unwrap_or(usize::MAX),
            bounds: standard.bounds.clone(),
            ledger: Ledger::new(standard),
            progress: Progress::default(),
            warned: HashSet::new(),
            failed: 0,
            test,
            printer,
        })
    }

    /// `record` with the names of a flow's two ends.
    fn named(&self, record: Record, [from, to]: Pair) -> Record {
        let fleet = &self.fleet;
        let record = record.with("from", fleet.host(from)).with("from_device", fleet.device(from));
        record.with("to", fleet.host(to)).with("to_device", fleet.device(to))
    }

    fn make_room(&mut self) {
        for port in 0..self.fleet.ports() {
            self.printer.make_room(&self.named(Record::default(), [port, port]));
        }
    }

    /// The same pairs of hosts on every rail.
    fn on_every_rail(&self, leg: &[Pair], attempt: u8) -> Vec<Attempt> {
        let rails = self.fleet.rails();
        let flows = |pair: Pair| (0..rails).map(move |rail| pair.map(|host| host * rails + rail));
        leg.iter().copied().flat_map(flows).map(|ports| (ports, attempt)).collect()
    }

    fn list(&mut self) -> Result<()> {
        self.make_room();
        for round in 0..self.schedule.rounds() {
            for (pair, _) in self.on_every_rail(&self.schedule.legs(round).concat(), 1) {
                let record = self.named(Record::default(), pair);
                self.printer.print(&record.with("round", round as u64 + 1))?;
            }
        }
        Ok(())
    }

    fn start(&mut self) -> Result<()> {
        self.fleet.start(|text| self.progress.show(text))?;
        self.make_room();
        let fleet = &self.fleet;
        for port in 0..fleet.ports() {
            let (host, device) = (fleet.host(port), fleet.device(port));
            if self.ledger.port(host, device) != port {
                let cause = format!("--ib-dev: two of the names mean {device} on {host}");
                return Err(Failure::usage(cause));
            }
        }
        let obstacles: Option<Vec<_>> =
            (0..fleet.ports()).map(|port| fleet.obstacle(port)).collect();
        obstacles.filter(|_| fleet.interrupted.is_none()).map_or(Ok(()), |obstacles| {
            Err(Failure::could_not_start("no host has a port that can be used")
                .evidence(&obstacles[0])
                .remedy(
                    "check that --via runs a command on a host without asking for anything,\n\
                     that rdma-mesh is on that command's PATH (or give --peer-path),\n\
                     and that rdma-ports --check passes there",
                ))
        })
    }

    fn rounds(&mut self) -> Result<()> {
        let (start, rounds) = (Instant::now(), self.schedule.rounds());
        for round in 0..rounds {
            let legs = self.schedule.legs(round);
            for (index, leg) in legs.iter().enumerate() {
                let left =
                    time_left(start.elapsed(), round * legs.len() + index, rounds * legs.len());
                let stage = format!("round {} of {rounds}{left}", round + 1);
                self.measure(&self.on_every_rail(leg, 1), Some(round as u64 + 1), &stage)?;
            }
        }
        Ok(())
    }

    /// Runs suspect flows again until each has passed once or had all its tries.
    fn confirm(&mut self, retries: u8) -> Result<()> {
        let mut witnessed = HashSet::new();
        while self.fleet.interrupted.is_none() && retries > 0 {
            let judgement = self.ledger.judge();
            let mut flows = judgement.to_run_again(retries);
            if self.schedule.pattern == Pattern::Ring {
                flows.extend(self.witnesses(&judgement, &mut witnessed));
            }
            let Some(attempt) = flows.iter().map(|(_, attempt)| *attempt).max() else { break };
            let batches = match self.schedule.pattern {
                // Sharing the port is the test, so a flow cannot be tried alone.
                Pattern::Incast => vec![self.on_every_rail(&self.schedule.legs(0)[0], attempt)],
                _ => schedule::apart(flows, |(pair, _)| *pair),
            };
            let start = Instant::now();
            for (done, batch) in batches.iter().enumerate() {
                let left = time_left(start.elapsed(), done, batches.len());
                self.measure(batch, None, &format!("running suspects again{left}"))?;
            }
        }
        Ok(())
    }

    /// Flows between each newly suspected port and some ports of its rail that are beyond suspicion.
    fn witnesses(&self, judgement: &Judgement, witnessed: &mut HashSet<usize>) -> Vec<Attempt> {
        let (rails, hosts) = (self.fleet.rails(), self.schedule.hosts);
        let suspects = judgement.suspect_ports();
        let fresh: Vec<_> =
            suspects.iter().copied().filter(|&port| witnessed.insert(port)).collect();
        let mut flows = Vec::new();
        for port in fresh {
            let strangers = (2..hosts - 1).map(|step| (port + step * rails) % (hosts * rails));
            let sound =
                |other: &usize| !witnessed.contains(other) && self.fleet.obstacle(*other).is_none();
            for other in strangers.filter(sound).take(WITNESSES) {
                flows.push(([port, other], 1));
                flows.extend((!self.schedule.both_ways).then_some(([other, port], 1)));
            }
        }
        flows
    }

    fn measure(&mut self, flows: &[Attempt], round: Option<u64>, stage: &str) -> Result<()> {
        for batch in flows.chunks(self.flows_at_once) {
            if self.fleet.interrupted.is_some() {
                break;
            }
            self.progress.show(&format!("{stage}, {} failed", self.failed));
            let pairs: Vec<_> = batch.iter().map(|(pair, _)| *pair).collect();
            let outcomes = remote::run_together(&mut self.fleet, &self.test, &pairs);
            self.progress.clear();
            for (&(pair, attempt), outcome) in batch.iter().zip(outcomes.unwrap_or_default()) {
                self.remember(pair, &outcome);
                for record in self.with_verdicts(outcome) {
                    self.keep(self.named(record, pair).with("try", attempt).with("round", round))?;
                }
            }
        }
        Ok(())
    }

    fn with_verdicts(&self, outcome: FlowResult) -> Vec<Record> {
        let judged = |record: Record, detail: String| {
            let verdict = if detail.is_empty() { Verdict::Pass } else { Verdict::Fail };
            record.with("verdict", Value::text(verdict)).with("detail", detail)
        };
        let measured = outcome.records.into_iter().map(|record| {
            let missed = self.bounds.missed(&record).join("; ");
            judged(record, missed)
        });
        let blank = Record::default().with("dir", self.schedule.both_ways.then_some("both"));
        measured.chain(outcome.failure.map(|why| judged(blank, why))).collect()
    }

    fn keep(&mut self, record: Record) -> Result<()> {
        // While a reader such as less holds the output up, the hosts must still hear from us.
        while !os::wait_writable(io::stdout().as_fd(), Duration::ZERO) {
            if self.fleet.interrupted.is_some() {
                return Ok(());
            }
            self.fleet.idle();
        }
        self.failed += usize::from(*record.get("detail") != Value::Unknown);
        self.printer.print(&record)?;
        self.ledger.add(&record).map_err(Failure::broke)
    }

    /// Passes on each warning once, and gives up on a port that nothing gets through.
    fn remember(&mut self, pair: Pair, outcome: &FlowResult) {
        for (port, warning) in &outcome.warnings {
            let warning = format!("{}: {warning}", self.fleet.host(*port));
            if self.warned.len() < MAX_WARNINGS && self.warned.insert(warning.clone()) {
                text::warn(warning);
            }
        }
        if pair.iter().any(|&port| self.fleet.obstacle(port).is_some()) {
            return;
        }
        for (port, partner) in [(pair[0], pair[1]), (pair[1], pair[0])] {
            let Some(why) = outcome.failure.as_ref().filter(|_| outcome.records.is_empty()) else {
                self.histories[port] = History { has_passed: true, ..History::default() };
                continue;
            };
            self.histories[port].failing_with.insert(partner);
            let is_sound = |partner: &&usize| {
                let History { has_passed, failing_with } = &self.histories[**partner];
                *has_passed && failing_with.iter().all(|&other| other == port)
            };
            let sound = self.histories[port].failing_with.iter().filter(is_sound).count();
            if sound >= FAILURES_IN_A_ROW {
                self.fleet
                    .give_up(port, format!("it failed with {sound} partners in a row: {why}"));
            }
        }
    }
}
