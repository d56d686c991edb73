//! `--suspects`: the judgement of saved records, as records.

use std::io::{self, IsTerminal};

use common::record::{self, Lines, Record, Row};
use common::{Failure, Result, Status, measure, text};

use crate::judge::{self, Ledger, Standard};
use crate::options::Options;

const TEXTS: [&str; 8] =
    ["from", "from_device", "to", "to_device", "verdict", "op", "dir", "detail"];

pub(crate) fn judge(options: &Options) -> Result<Status> {
    if let Some(option) = options.only_for_a_run() {
        return Err(Failure::usage(format!(
            "{option} has no effect with --suspects, which runs nothing"
        )));
    }
    let mut printer = options.printer(&judge::COLUMNS, &judge::DEFAULTS)?;
    let ledger = read(options).inspect_err(|failure| printer.print_failure(failure));
    let judgement = ledger?.judge();
    let records = || judgement.records();
    records().for_each(|record| printer.make_room(&record));
    records().try_for_each(|record| printer.print(&record))?;
    text::say(judgement.summary());
    Ok(judgement.status())
}

fn read(options: &Options) -> Result<Ledger> {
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
                none => none.insert(Ledger::new(standard(options, row)?)),
            };
            let record = to_record(row, ledger.standard())?;
            ledger.add(&record).map_err(|why| row.wrong(why))
        })?;
    }
    ledger.ok_or_else(none)
}

/// The bandwidth tools all have the same columns, and so have the latency tools.
fn standard(options: &Options, first: &Row) -> Result<Standard> {
    let is_latency = first.columns().iter().any(|column| column.ends_with("_us"));
    let is_latency = is_latency && !first.has("gbps");
    Standard::new(
        options,
        &measure::describe(if is_latency { "rdma-sendlat" } else { "rdma-sendbw" }, &[])?,
    )
}

fn to_record(row: &Row, standard: &Standard) -> Result<Record> {
    let needed = ["from", "to"].into_iter().chain(standard.columns());
    if let Some(column) = needed.into_iter().find(|column| !row.has(column)) {
        return Err(
            row.wrong(format_args!("no column {column}; --suspects takes the records of a mesh"))
        );
    }
    let mut record =
        TEXTS.into_iter().fold(Record::default(), |record, name| record.with(name, row.text(name)));
    for column in ["try", "bytes", standard.figure].into_iter().chain(standard.bounds.columns()) {
        record = record.with(column, row.number(column)?);
    }
    Ok(record)
}
