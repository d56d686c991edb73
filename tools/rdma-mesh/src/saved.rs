//! `--suspects`: the judgement of saved records, as records.

use std::io::{self, IsTerminal};

use common::blame::{Criteria, Ledger};
use common::record::{self, Lines, Row};
use common::{Failure, Result, Status, measure};

use crate::judge::{self, Report, Run};
use crate::options::Options;

pub(crate) fn judge(options: &Options) -> Result<Status> {
    if let Some(option) = options.only_for_a_run() {
        return Err(Failure::usage(format!(
            "{option} has no effect with --suspects, which runs nothing"
        )));
    }
    let mut printer = options.printer(&judge::COLUMNS, &judge::DEFAULTS)?;
    let mut run = Run::default();
    let mut ledger =
        read(options, &mut run).inspect_err(|failure| printer.print_failure(failure))?;
    let report = Report::new(&mut ledger, &run);
    for record in report.records() {
        printer.make_room(&record);
    }
    for record in report.records() {
        printer.print(&record)?;
    }
    report.say_summary();
    Ok(report.status())
}

fn read(options: &Options, run: &mut Run) -> Result<Ledger> {
    let none = || Failure::usage("--suspects: name a file of records, or pipe them in");
    if options.tool.is_empty() && io::stdin().is_terminal() {
        return Err(none());
    }
    let mut ledger = None;
    for file in
        options.tool.iter().map(String::as_str).chain(options.tool.is_empty().then_some("-"))
    {
        record::read(Lines::open(file)?, |row| {
            let ledger = match &mut ledger {
                Some(ledger) => ledger,
                none => none.insert(Ledger::new(criteria(options, row)?)),
            };
            require_columns(row, &ledger.criteria)?;
            require_same(&mut run.op, row, "op")?;
            require_same(&mut run.dir, row, "dir")?;
            ledger.add(row)
        })?;
    }
    ledger.ok_or_else(none)
}

/// The bandwidth tools all have the same columns, and so have the latency tools.
fn criteria(options: &Options, first: &Row) -> Result<Criteria> {
    let is_latency = first.columns().iter().any(|column| column.ends_with("_us"));
    let is_latency = is_latency && !first.has("gbps");
    let tool = measure::describe(if is_latency { "rdma-sendlat" } else { "rdma-sendbw" }, &[])?;
    judge::criteria(options, &tool)
}

fn require_columns(row: &Row, criteria: &Criteria) -> Result<()> {
    let compared = criteria.comparison.judges().then_some(criteria.figure.as_str());
    let mut needed = ["from", "to"].into_iter().chain(compared);
    let missing = needed.find(|column| !row.has(column));
    match missing.or_else(|| criteria.bounds.columns().find(|column| !row.has(column))) {
        Some(column) => {
            Err(row
                .wrong(format_args!("no column {column}; --suspects takes the records of a mesh")))
        }
        None => Ok(()),
    }
}

/// Figures of different tests cannot be compared.
fn require_same(known: &mut String, row: &Row, column: &str) -> Result<()> {
    match row.text(column) {
        Some(value) if known.is_empty() => *known = value.into(),
        Some(value) if !value.eq_ignore_ascii_case(known) => {
            let why = format!("{column} is {value}, but was {known}; judge one test at a time");
            return Err(row.wrong(why));
        }
        _ => {}
    }
    Ok(())
}
