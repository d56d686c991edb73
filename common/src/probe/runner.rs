//! Running every case on every port, printing the records, and the exit status.

use std::time::{Duration, Instant};

use anyhow::Context;

use super::child::{self, Ended};
use super::context::ProbeContext;
use super::finding::{Finding, Probed};
use super::job::Job;
use super::options::Shared;
use super::survey::{self, Target};
use super::tap::Tap;
use crate::os::{self, Signals};
use crate::record::{Printer, Record, Value, Verdict};
use crate::text::{join, printable, say, warn};
use crate::verbs::Gid;
use crate::{Failure, Result, Status};

/// How long a GID has to carry a message while there are others to try.
const FIRST_TRY: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Report {
    /// Every record that was not a SKIP.
    pub judged: Vec<Record>,
    failed: bool,
    /// The command that runs each case that failed.
    reruns: Vec<String>,
    last_skip: String,
    /// Why cases could not be run, each reason once.
    troubles: Vec<Failure>,
}

impl Report {
    /// An error if any case could not be run, or if all were skipped.
    pub fn complete(&mut self) -> Result<()> {
        let last = self.troubles.pop();
        self.troubles.drain(..).for_each(say);
        match last {
            Some(failure) => Err(failure),
            None if self.judged.is_empty() => {
                Err(Failure::could_not_start("every probe was skipped").evidence(&self.last_skip))
            }
            None => Ok(()),
        }
    }

    /// A FAIL is an answer, whatever else could not be run.
    pub fn status(mut self) -> Result<Status> {
        if !self.failed {
            return self.complete().map(|()| Status::Yes);
        }
        self.troubles.iter().for_each(say);
        for command in &self.reruns {
            say(format_args!("rerun a FAIL with: {}", printable(command)));
        }
        Ok(Status::No)
    }

    fn add_trouble(&mut self, failure: Failure) {
        if self.troubles.iter().all(|known| known.headline() != failure.headline()) {
            self.troubles.push(failure);
        }
    }
}

/// One thing to try on each port.
pub struct Case {
    /// The columns that tell it from the others.
    pub labels: Vec<(&'static str, String)>,
    /// What makes the tool run just this case.
    pub arguments: Vec<String>,
    /// Whether a port without SRD gets no record of it, not even a SKIP.
    pub is_only_for_srd: bool,
}

impl Case {
    fn is_for(&self, target: &Target) -> bool {
        target.has_srd || !self.is_only_for_srd
    }

    fn name(&self, target: &Target) -> String {
        format!("{} {}", target.name, join(self.labels.iter().map(|(_, value)| value), " "))
    }
}

#[deprecated = "use run_cases"]
pub fn run(
    shared: &Shared,
    printer: Option<&mut Printer>,
    cases: &[Vec<(&'static str, String)>],
    probe: impl Fn(&ProbeContext, usize) -> Probed,
) -> Result<Report> {
    let case = |labels: &Vec<_>| Case {
        labels: labels.clone(),
        arguments: Vec::new(),
        is_only_for_srd: false,
    };
    run_cases(shared, printer, &cases.iter().map(case).collect::<Vec<_>>(), probe)
}

/// Runs `probe` on each port for each of `cases`.
///
/// In a child process this does one job and does not return, so whatever comes before it must
/// print nothing and give the same cases again.
pub fn run_cases(
    shared: &Shared,
    mut printer: Option<&mut Printer>,
    cases: &[Case],
    probe: impl Fn(&ProbeContext, usize) -> Probed,
) -> Result<Report> {
    if let Some(job) = Job::own() {
        job.work(shared, probe);
    }
    let targets = survey::targets(shared)?;
    if let Some(printer) = &mut printer {
        for target in &targets {
            cases.iter().for_each(|case| printer.make_room(&labelled(target, case)));
        }
    }
    let signals = Signals::catch().context("catching signals")?;
    let count = |target| cases.iter().filter(|case| case.is_for(target)).count();
    let tap = shared.tap.then(|| Tap::begin(targets.iter().map(count).sum())).transpose()?;
    let mut runner = Runner { shared, printer, tap, signals, report: Report::default() };
    runner.tell(survey::versions());
    for target in &targets {
        match runner.choose_gid(target) {
            Ok(gid) => runner.probe_port(target, gid, cases)?,
            Err(failure) => runner.leave_out(target, cases, failure)?,
        }
    }
    runner.signals.take().map_or(Ok(runner.report), |signal| os::die_by(signal))
}

fn labelled(target: &Target, case: &Case) -> Record {
    let label =
        |record: Record, (column, value): &(_, String)| record.with(*column, value.as_str());
    case.labels.iter().fold(target.columns.clone(), label)
}

struct Runner<'a> {
    shared: &'a Shared,
    printer: Option<&'a mut Printer>,
    tap: Option<Tap>,
    signals: Signals,
    report: Report,
}

impl Runner<'_> {
    fn tell(&self, news: impl std::fmt::Display) {
        if self.shared.verbose {
            say(news);
        }
    }

    fn job(&self, to: &Target, gid: &Gid, timeout: Duration, case: Option<usize>) -> Result<Ended> {
        let peer = to.peer_for(gid);
        let job = Job { port: to.name.clone(), gid_index: gid.index, peer, timeout, case };
        child::run(&job, self.shared, &self.signals)
    }

    /// The best GID that carries a message. A provider that misbehaves is left to the probes.
    fn choose_gid<'t>(&self, target: &'t Target) -> Result<&'t Gid> {
        self.tell(&target.description);
        let (gids, timeout) = (target.gids.as_ref().map_err(Clone::clone)?, self.shared.timeout);
        let try_gid = |gid, timeout| {
            let ended = self.job(target, gid, timeout, None)?;
            ended.signal.inspect(|&signal| os::die_by(signal));
            ended.finding.and_then(|finding| finding.trouble).map_or(Ok(gid), Err)
        };
        let mut first_failure = None;
        for gid in gids.iter().filter(|_| gids.len() > 1) {
            match (try_gid(gid, timeout.min(FIRST_TRY)), &first_failure) {
                (Ok(_), None) => return Ok(gid),
                (Ok(_), Some(why)) => {
                    let (port, best) = (&target.name, &gids[0]);
                    warn(format_args!("{port} fell back to {gid}, because with {best}: {why}"));
                    return Ok(gid);
                }
                (Err(failure), _) => _ = first_failure.get_or_insert(failure.headline()),
            }
        }
        try_gid(&gids[0], timeout).map_err(|failure| {
            if !failure.step.is_empty() {
                return failure;
            }
            let tried = format!("tried {}", join(gids, ", "));
            failure.during(format_args!("checking {}", target.name)).evidence(tried)
        })
    }

    fn probe_port(&mut self, target: &Target, gid: &Gid, cases: &[Case]) -> Result<()> {
        self.tell(format_args!("{}: using {gid}", target.name));
        for (index, case) in cases.iter().enumerate().filter(|(_, case)| case.is_for(target)) {
            self.tell(format_args!("{}:", case.name(target)));
            let start = Instant::now();
            let ended = self.job(target, gid, self.shared.timeout, Some(index))?;
            let signal = ended.signal;
            let record = labelled(target, case).with("gid_index", gid.index);
            let record = record.with("seconds", start.elapsed().as_secs_f64());
            self.record(target, case, record, ended)?;
            signal.inspect(|&signal| os::die_by(signal));
        }
        Ok(())
    }

    /// TAP's plan has promised a line for each case, even on a port that cannot be probed.
    fn leave_out(&mut self, target: &Target, cases: &[Case], failure: Failure) -> Result<()> {
        if let Some(tap) = &mut self.tap {
            for case in cases.iter().filter(|case| case.is_for(target)) {
                tap.test(&case.name(target), &Finding::from(failure.clone()), "")?;
            }
        }
        self.report.add_trouble(failure);
        Ok(())
    }

    fn record(&mut self, target: &Target, case: &Case, record: Record, ended: Ended) -> Result<()> {
        let Some(finding) = ended.finding else { return Ok(()) };
        let rerun = self.shared.rerun(&case.arguments, &target.name);
        let record = (ended.columns.into_iter())
            .fold(record, |record, (column, value)| record.with(column, value))
            .with("verdict", Value::text(finding.verdict))
            .with("rerun", rerun.as_str())
            .with("detail", finding.detail.as_str());
        match (&mut self.tap, &mut self.printer) {
            (Some(tap), _) => tap.test(&case.name(target), &finding, &rerun)?,
            (None, Some(printer)) => {
                printer.print(&record)?;
                if finding.verdict == Verdict::Fail {
                    self.report.reruns.push(rerun);
                }
            }
            (None, None) => self.tell(format_args!("  {} {}", finding.verdict, finding.detail)),
        }
        self.report.failed |= finding.verdict == Verdict::Fail;
        if let Some(failure) = finding.trouble {
            self.report.add_trouble(failure);
        }
        match finding.verdict {
            Verdict::Skip => self.report.last_skip = finding.detail,
            _ => self.report.judged.push(record),
        }
        Ok(())
    }
}
