//! rdma-diff: what changed between these two runs?
//!
//! `run` reads each file by what `columns` knows of its records, and `matching` finds the tests
//! that both have. `compare` makes findings of each test, `mesh` joins those of one port, and
//! `spread` tells a change from noise. `circumstances` says what else differed.

mod circumstances;
mod columns;
mod common_ground;
mod compare;
mod finding;
mod histogram;
mod matching;
mod mesh;
mod report;
mod run;
mod spread;
mod words;

use std::process::ExitCode;

use argh::{ArgsInfo, FromArgs};
use common::cli::{self, units};
use common::record::{Format, Printer};
use common::{Failure, Result, Status};

use columns::Criteria;
use report::Report;
use run::Run;
use words::Words;

/// Compares the records of two runs, and exits with status 1 if anything got worse.
#[derive(FromArgs, ArgsInfo)]
#[argh(
    example = "rdma-diff before.json after.json",
    example = "rdma-cqprobe | rdma-diff known-defects.txt -"
)]
struct Options {
    /// the least change that counts (default: 5 for a rate, 10 for a latency or a count)
    #[argh(option, arg_name = "percent", from_str_fn(percent))]
    tolerance: Option<f64>,
    /// the input's columns to judge, such as gbps,cpu_pct (default: the main ones)
    #[argh(option, arg_name = "list", from_str_fn(units::list))]
    figures: Option<Vec<String>>,
    /// table, tsv, csv or json (default: table)
    #[argh(option, default = "Format::Table")]
    format: Format,
    /// the columns to print, with commas between; help lists them
    #[argh(option, arg_name = "list")]
    columns: Option<String>,
    /// leave the header out
    #[argh(switch)]
    no_header: bool,
    /// the records from before, and those from after, in any format; - is standard input
    #[argh(positional)]
    file: Vec<String>,
}

fn percent(text: &str) -> Result<f64, String> {
    let percent = text.trim().trim_end_matches('%').trim_end().parse().ok();
    let percent = percent.filter(|percent| (0.0..=10_000.0).contains(percent));
    percent.ok_or_else(|| "expected a percentage from 0 to 10000, such as 5".into())
}

fn main() -> ExitCode {
    cli::main("rdma-diff", |options: Options| {
        let (all, chosen) = (&finding::COLUMNS, options.columns.as_deref());
        let mut printer =
            Printer::new(options.format, all, &finding::DEFAULTS, chosen, !options.no_header)?;
        Ok(run(&options, &mut printer).inspect_err(|failure| printer.print_failure(failure))?)
    })
}

fn run(options: &Options, printer: &mut Printer) -> Result<Status> {
    let [before, after] = &options.file[..] else {
        return Err(Failure::usage("name two files of records: rdma-diff BEFORE AFTER"));
    };
    if before == "-" && after == "-" {
        return Err(Failure::usage("only one of the two files can be standard input"));
    }
    let criteria = Criteria::new(options.tolerance, options.figures.as_deref())?;
    let mut words = Words::default();
    let runs =
        [Run::read(before, &criteria, &mut words)?, Run::read(after, &criteria, &mut words)?];
    Report::new(&runs, &words, &criteria)?.print(printer)
}
