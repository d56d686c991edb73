//! The run: a look at the ports, a wait, another look, and the records of what lay between.

use std::collections::{BTreeSet, HashSet};
use std::os::fd::AsFd;
use std::process::ExitStatus;
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use common::host::diagnose;
use common::os::{self, Signals};
use common::record::{Bounds, Printer, Record, Value};
use common::{Failure, Result, Status, text};

use crate::command::{self, Job};
use crate::options::{LIFESPAN, Options};
use crate::ports::{self, Sample, Sampler, Samples};
use crate::records::{self, Interval};

pub(crate) fn run(options: &Options) -> Result<Status> {
    options.check()?;
    let (bounds, printer) = (options.bounds()?, options.printer()?);
    let watch = Watch::begin(options, bounds, printer.clone());
    let status = watch.and_then(|watch| match options.command.is_empty() {
        true => watch.alone(),
        false => watch.beside(&Job::start(&options.command)?),
    });
    status.inspect_err(|failure| printer.print_failure(failure))
}

struct Watch<'a> {
    options: &'a Options,
    bounds: Bounds,
    printer: Printer,
    sampler: Sampler,
    start: Instant,
    earlier: Samples,
    /// What has been warned of.
    warned: HashSet<String>,
    has_printed: bool,
    status: Status,
}

impl<'a> Watch<'a> {
    fn begin(options: &'a Options, bounds: Bounds, printer: Printer) -> Result<Self> {
        let (names, is_raw) = (options.ib_dev.clone(), options.raw);
        let columns: Vec<_> = printer.columns().chain(bounds.columns()).collect();
        let counts = records::counted_for(&columns);
        let (sampler, earlier) = diagnose::within(options.timeout(), move || {
            let sampler =
                Sampler { ports: ports::select(names.as_deref())?, columns, counts, is_raw };
            let first = sampler.sample();
            Ok((sampler, first))
        })?;
        let start = earlier.values().map(|sample| sample.taken).min().unwrap_or_else(Instant::now);
        let (warned, status) = (HashSet::new(), Status::Yes);
        Ok(Self {
            options,
            bounds,
            printer,
            sampler,
            start,
            earlier,
            warned,
            has_printed: false,
            status,
        })
    }

    /// The time from the start to the end of the running interval. Intervals that were missed, as
    /// behind a slow reader, join it.
    fn next_due(&self) -> Duration {
        let Some(interval) = self.options.interval() else { return Duration::MAX };
        let past = self.start.elapsed().as_nanos() / interval.as_nanos();
        Duration::from_nanos(((past + 1) * interval.as_nanos()) as u64)
    }

    fn alone(mut self) -> Result<Status> {
        let signals = Signals::catch().map_err(Failure::could_not_start)?;
        let end = self.options.duration.unwrap_or(Duration::MAX);
        for _ in 0..self.options.iters.unwrap_or(u64::MAX) {
            let (due, mut caught) = (self.next_due().min(end), signals.take());
            while caught.is_none() && self.start.elapsed() < due {
                os::wait_readable(&[signals.as_fd()], due.saturating_sub(self.start.elapsed()));
                caught = signals.take();
            }
            self.report()?;
            if let Some(signal) = caught {
                os::die_by(signal);
            }
            if due == end {
                break;
            }
        }
        Ok(self.finish())
    }

    fn beside(mut self, job: &Job) -> Result<Status> {
        let (ending, mut reported) = self.report_until_the_end(job);
        if reported.is_ok() {
            // A reading from before the job's last moment must have expired.
            thread::sleep(2 * LIFESPAN);
            reported = self.report();
        }
        if let (Err(failure), false) = (&reported, ending.success()) {
            self.printer.print_failure(failure);
            text::say(failure);
        }
        let status = reported.map(|()| self.finish());
        command::pass_on_failure(ending);
        status
    }

    /// A failure here is no reason to leave the job.
    fn report_until_the_end(&mut self, job: &Job) -> (ExitStatus, Result<()>) {
        let mut reported = Ok(());
        loop {
            if let Some(ending) = job.wait(self.next_due().saturating_sub(self.start.elapsed())) {
                return (ending, reported);
            }
            reported = reported.and_then(|()| self.report());
        }
    }

    fn finish(&self) -> Status {
        if self.options.raw && !self.has_printed {
            text::say("no counter moved");
        }
        self.status
    }

    /// Ends an interval, and prints and judges its records.
    fn report(&mut self) -> Result<()> {
        let (sampler, at) = (self.sampler.clone(), self.start.elapsed());
        let later = diagnose::within(self.options.timeout(), move || Ok(sampler.sample()));
        let later = later.map_err(|failure| Failure::broke(failure.one_line()))?;
        let outline = Record::default()
            .with("at_s", at.as_secs_f64())
            .with("time", Value::text(humantime::format_rfc3339_seconds(SystemTime::now())))
            .with("host", os::hostname());
        let records = self.records(&later, &outline);
        self.earlier = later;
        for record in &records {
            self.printer.make_room(record);
        }
        for record in &records {
            self.printer.print(record)?;
            self.has_printed = true;
        }
        for record in &records {
            for miss in self.bounds.missed(record) {
                text::say(text::printable(&format!("{}: {miss}", record.get("device"))));
                self.status = Status::No;
            }
        }
        Ok(())
    }

    /// A port that has gone has one last record, in which all is unknown.
    fn records(&mut self, later: &Samples, outline: &Record) -> Vec<Record> {
        let (absent, mut records) = (Sample::absent(), Vec::new());
        let counts = &self.sampler.counts;
        let judged = records::counted_for(&Vec::from_iter(self.bounds.columns()));
        for name in BTreeSet::from_iter(self.earlier.keys().chain(later.keys())) {
            let [earlier, later] = [&self.earlier, later].map(|it| it.get(name).unwrap_or(&absent));
            let interval = Interval { earlier, later };
            let record = outline.clone().with("device", name.as_str());
            match self.options.raw {
                true => records.extend(interval.raw(&record)),
                false => records.push(interval.summary(record, counts)),
            }
            let mut losses = interval.losses(counts);
            for count in interval.uncounted(&judged) {
                losses.push(format!("its driver has no counter of {count}; -d chooses the ports"));
            }
            for loss in losses {
                // The count at its end differs from interval to interval.
                let kind = loss.trim_end_matches(|c: char| c.is_ascii_digit());
                if self.warned.insert(format!("{name} {kind}")) {
                    text::warn(format_args!("{name}: {loss}"));
                }
            }
        }
        records
    }
}
