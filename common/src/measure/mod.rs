//! The eight measuring tools. A measurement flows one way through these modules:
//!
//! `args` → `plan` → `agree` (over `peer`) → `queues` → `run` → `report`
//!
//! `session` walks that way, and `watch` stands beside it. `perftest` translates at its ends.

mod agree;
mod args;
mod peer;
mod perftest;
mod plan;
mod queues;
mod report;
mod run;
mod session;
mod tool;
mod watch;

use std::process::ExitCode;
use std::time::Duration;

pub use tool::Tool;

use crate::os::{self, Signals};
use crate::record::Column;
use crate::{Failure, Result, cli, text};
use args::{Invocation, Start};
use plan::Plan;
use report::Report;

/// The whole of a measuring tool.
pub fn main(tool: Tool) -> ExitCode {
    text::set_program(tool.name);
    let read = if perftest::is_link(tool) { perftest::read } else { Invocation::read };
    let invocation = cli::arguments().and_then(|arguments| read(tool, &arguments));
    invocation.and_then(start).unwrap_or_else(|failure| cli::finish(Err(failure)))
}

fn start(invocation: Invocation) -> Result<ExitCode> {
    let plan = Plan::new(&invocation)?;
    let printer = Report::new(&invocation, &plan)?.printer;
    queues::check_cpus(invocation.options.cpus.as_deref())?;
    // Under rdma_cm a provider may hold a descriptor for each queue pair.
    os::raise_descriptor_limit();
    if invocation.start == Start::Listen {
        return listen(&invocation).inspect_err(|failure| printer.print_failure(failure));
    }
    watch::supervise(&invocation.clone(), printer, move |control| {
        session::run(control, &invocation, plan)
    })
}

/// Listens, unless this host could serve no client.
fn listen(invocation: &Invocation) -> Result<ExitCode> {
    let options = invocation.options.clone();
    watch::within_deadline(invocation.timeout(), move || {
        let table =
            agree::Table::of(&agree::own_ports(&options, None)?, false, options.gid_index, None);
        table.unusable("server").map_or(Ok(()), |failure| Err(table.shown_in(failure, "server")))
    })?;
    peer::listen(invocation, &Signals::catch().map_err(Failure::could_not_start)?)
}

/// What a measuring tool would print with some options, for a program that runs it.
#[non_exhaustive]
pub struct Description {
    pub columns: Vec<Column>,
    /// The names of the default columns, with `device` first.
    pub defaults: Vec<&'static str>,
    /// The column to judge a result by.
    pub figure: &'static str,
    pub higher_is_better: bool,
    pub timeout: Duration,
    invocation: Invocation,
}

impl Description {
    /// Whether the option with this long name was given.
    pub fn has_option(&self, long: &str) -> bool {
        self.invocation.has(long.trim_start_matches('-'))
    }
}

/// Checks a measuring tool's name and options, without a device.
pub fn describe(tool: &str, words: &[String]) -> Result<Description> {
    let name = tool.rsplit('/').next().unwrap_or(tool);
    let tool = Tool::ALL.into_iter().find(|tool| tool.name == name).ok_or_else(|| {
        let all = text::join(Tool::ALL.map(|tool| tool.name), ", ");
        Failure::usage(format!("'{name}' is not a measuring tool; use one of {all}"))
    })?;
    let invocation = Invocation::read(tool, words)?;
    Ok(Description {
        columns: report::all_columns(tool.latency),
        defaults: report::default_columns(&Plan::new(&invocation)?),
        figure: if tool.latency { "p50_us" } else { "gbps" },
        higher_is_better: !tool.latency,
        timeout: invocation.timeout(),
        invocation,
    })
}
