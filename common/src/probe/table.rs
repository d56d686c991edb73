//! A tool that is a table of probes: its options, choosing probes by name, `--list` and `-D`.
//!
//! Such a tool declares its options with [`table_options!`](crate::table_options), lists its
//! probes in a static table, and gives both to [`main`].

use std::process::ExitCode;
use std::time::{Duration, Instant};

use argh::{ArgsInfo, FromArgs};

use super::context::ProbeContext;
use super::finding::Probed;
use super::options::Shared;
use super::runner::{Case, run_cases};
use crate::cli::units;
use crate::record::{Column, Printer, Verdict, write_stdout};
use crate::text::join;
use crate::{Failure, Result, Status};

const PROBE: Column = Column::text("probe", 0, "the probe's name");

/// How often a soak brings up to date what an interrupt would print.
const SOAK_REPORT: Duration = Duration::from_millis(100);

/// Writes the options of a table of probes: the tool's own, then those that all such tools have.
#[macro_export]
macro_rules! table_options {
    ($(#[$($meta:tt)*])* $vis:vis struct $name:ident { $($own:tt)* }) => {
        $crate::probe_options! {
            $(#[$($meta)*])*
            $vis struct $name {
                /// the probes to run (default: all)
                #[argh(positional, arg_name = "probe")]
                probes: Vec<String>,
                /// print the probes' names
                #[argh(switch)]
                list: bool,
                $($own)*
                /// repeat each probe for this long, or until it fails
                #[argh(option, short = 'D', arg_name = "time")]
                #[argh(from_str_fn($crate::cli::units::positive_time))]
                duration: Option<std::time::Duration>,
            }
        }

        impl $crate::probe::TableOptions for $name {
            fn request(&self) -> $crate::probe::Request {
                let (probes, list, duration) = (self.probes.clone(), self.list, self.duration);
                $crate::probe::Request { shared: self.shared(), probes, list, duration }
            }
        }
    };
}

/// What `table_options!` implements.
#[doc(hidden)]
pub trait TableOptions: FromArgs + ArgsInfo {
    fn request(&self) -> Request;
}

#[doc(hidden)]
pub struct Request {
    pub shared: Shared,
    pub probes: Vec<String>,
    pub list: bool,
    pub duration: Option<Duration>,
}

/// The tool's own options that the user gave: each one's long name, and its value.
pub type Given = Vec<(&'static str, String)>;

/// A row of a tool's table. Its function sets up, provokes, observes and judges; an `Ok` is a PASS
/// or a NOTE.
pub struct Probe<O> {
    name: &'static str,
    run: Run<O>,
    /// The tool's own options that change what it does.
    options: &'static [&'static str],
}

enum Run<O> {
    Plain(fn(&ProbeContext) -> Probed),
    WithOptions(fn(&ProbeContext, &O) -> Probed),
}

impl<O> Probe<O> {
    pub const fn new(name: &'static str, run: fn(&ProbeContext) -> Probed) -> Self {
        Self { name, run: Run::Plain(run), options: &[] }
    }

    pub const fn with_options(
        name: &'static str,
        run: fn(&ProbeContext, &O) -> Probed,
        options: &'static [&'static str],
    ) -> Self {
        Self { name, run: Run::WithOptions(run), options }
    }

    fn once(&self, context: &ProbeContext, options: &O) -> Probed {
        match self.run {
            Run::Plain(run) => run(context),
            Run::WithOptions(run) => run(context, options),
        }
    }

    /// Repeats until it fails or the time is up. A NOTE outlives later passes.
    fn soak(&self, context: &ProbeContext, options: &O, duration: Duration) -> Probed {
        let (start, mut report_due) = (Instant::now(), Duration::ZERO);
        let (mut runs, mut noted) = (0u64, None);
        loop {
            runs += 1;
            let finding =
                self.once(context, options).map_err(|end| end.and(format!("in run {runs}")))?;
            if finding.verdict == Verdict::Note {
                noted = Some(finding.clone());
            }
            let finding = noted.clone().unwrap_or(finding).and(format!("no FAIL in {runs} runs"));
            if start.elapsed() >= duration {
                return Ok(finding);
            }
            if start.elapsed() >= report_due {
                context.so_far(&finding);
                report_due = start.elapsed() + SOAK_REPORT;
            }
        }
    }

    fn case(&self, given: &Given, duration: Option<Duration>) -> Case {
        let mut arguments = vec![self.name.to_owned()];
        for (option, value) in given.iter().filter(|(option, _)| self.options.contains(option)) {
            arguments.extend([(*option).to_owned(), value.clone()]);
        }
        if let Some(duration) = duration {
            arguments.extend(["-D".to_owned(), duration.as_secs_f64().to_string()]);
        }
        Case { labels: vec![(PROBE.name, self.name.to_owned())], arguments, is_only_for_srd: false }
    }
}

/// The whole of a tool's `main`. A tool without options of its own gives `|_| Vec::new()`.
pub fn main<O: TableOptions>(
    name: &'static str,
    table: &[Probe<O>],
    given: fn(&O) -> Given,
) -> ExitCode {
    crate::cli::main(name, |options: O| {
        let request = options.request();
        let mut printer = request.shared.printer(&[PROBE])?;
        let status = run(table, &options, &request, &given(&options), &mut printer);
        Ok(status.inspect_err(|failure| request.shared.print_failure(&printer, failure))?)
    })
}

fn run<O>(
    table: &[Probe<O>],
    options: &O,
    request: &Request,
    given: &Given,
    printer: &mut Printer,
) -> Result<Status> {
    let selected = select(table, &request.probes)?;
    refuse_unused(table, &selected, given)?;
    if request.list {
        if let Some(option) = request.shared.record_option() {
            return Err(Failure::usage(format!("{option} does not apply to --list")));
        }
        write_stdout(&selected.iter().flat_map(|probe| [probe.name, "\n"]).collect::<String>())?;
        return Ok(Status::Yes);
    }
    let cases: Vec<_> = selected.iter().map(|probe| probe.case(given, request.duration)).collect();
    let one = |context: &ProbeContext, case: usize| match request.duration {
        Some(duration) => selected[case].soak(context, options, duration),
        None => selected[case].once(context, options),
    };
    run_cases(&request.shared, Some(printer), &cases, one)?.status()
}

/// The probes that were named, each once, or else all.
fn select<'t, O>(table: &'t [Probe<O>], words: &[String]) -> Result<Vec<&'t Probe<O>>> {
    let mut selected: Vec<&Probe<O>> = Vec::new();
    for word in words {
        for name in units::list(word).unwrap_or_else(|_| vec![word.clone()]) {
            let probe = named(table, &name)?;
            if selected.iter().all(|known| known.name != probe.name) {
                selected.push(probe);
            }
        }
    }
    if selected.is_empty() {
        selected.extend(table);
    }
    Ok(selected)
}

fn named<'t, O>(table: &'t [Probe<O>], name: &str) -> Result<&'t Probe<O>> {
    let spelling = name.to_ascii_lowercase().replace('_', "-").replace("signaled", "signalled");
    table.iter().find(|probe| probe.name == spelling).ok_or_else(|| {
        Failure::usage(format!("no probe is called '{name}'; --list prints their names"))
    })
}

fn refuse_unused<O>(table: &[Probe<O>], selected: &[&Probe<O>], given: &Given) -> Result<()> {
    for (option, _) in given {
        let uses = |probe: &&Probe<O>| probe.options.contains(option);
        if !selected.iter().any(uses) {
            let users = join(table.iter().filter(uses).map(|probe| probe.name), ", ");
            return Err(Failure::usage(format!("{option} applies only to {users}")));
        }
    }
    Ok(())
}
