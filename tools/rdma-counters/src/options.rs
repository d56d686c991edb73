//! The command line.

use std::fs::File;
use std::time::Duration;

use argh::{ArgsInfo, FromArgs};
use common::cli::units;
use common::record::{Bounds, Format, Printer};
use common::{Failure, Result};

use crate::records;

/// The kernel keeps a reading of a driver's counters for this long.
pub(crate) const LIFESPAN: Duration = Duration::from_millis(10);

/// Prints what crosses each port and what goes wrong there, at intervals or while a command runs.
#[derive(FromArgs, ArgsInfo)]
#[argh(
    example = "rdma-counters -d mlx5_0 -D 10",
    example = "rdma-counters --max errors=0 --max flaps=0 -- ./job"
)]
pub(crate) struct Options {
    /// devices, ports or netdevs, with commas between (default: all)
    #[argh(option, short = 'd', arg_name = "list", from_str_fn(units::list))]
    pub(crate) ib_dev: Option<Vec<String>>,
    /// the time between records (default: 1s; with a command, its whole length)
    #[argh(option, arg_name = "time", from_str_fn(long_enough))]
    interval: Option<Duration>,
    /// stop after this long (default: at a signal)
    #[argh(option, short = 'D', arg_name = "time", from_str_fn(long_enough))]
    pub(crate) duration: Option<Duration>,
    /// stop after this many intervals
    #[argh(option, short = 'n', arg_name = "n", from_str_fn(count))]
    pub(crate) iters: Option<u64>,
    /// a record for each counter that moved, under the driver's own name
    #[argh(switch)]
    pub(crate) raw: bool,
    /// the longest wait for a driver (default: 10s)
    #[argh(option, arg_name = "time", from_str_fn(units::positive_time))]
    timeout: Option<Duration>,
    /// exit with status 1 if a record has less, as in tx_gbps=300
    #[argh(option, arg_name = "column=value")]
    min: Vec<String>,
    /// exit with status 1 if a record has more, as in errors=0
    #[argh(option, arg_name = "column=value")]
    max: Vec<String>,
    /// write the records here, apart from the command's output
    #[argh(option, arg_name = "file")]
    output_file: Option<String>,
    /// table, tsv, csv or json (default: table)
    #[argh(option, default = "Format::Table")]
    format: Format,
    /// the columns to print, with commas between; help lists them
    #[argh(option, arg_name = "list")]
    columns: Option<String>,
    /// leave the header out
    #[argh(switch)]
    no_header: bool,
    /// after --, a command to run, and its arguments
    #[argh(positional)]
    pub(crate) command: Vec<String>,
}

fn long_enough(text: &str) -> Result<Duration, String> {
    let time = units::time(text)?;
    if time >= LIFESPAN { Ok(time) } else { Err(format!("expected at least {LIFESPAN:?}")) }
}

fn count(text: &str) -> Result<u64, String> {
    units::number::<_, 1, 1_000_000_000>(text)
}

impl Options {
    pub(crate) fn check(&self) -> Result<()> {
        let ends = [self.duration.is_some(), self.iters.is_some(), !self.command.is_empty()];
        if ends.into_iter().filter(|&is_given| is_given).count() > 1 {
            return Err(Failure::usage(
                "--duration, --iters and a command each end the run; give one",
            ));
        }
        if self.raw && self.min.len() + self.max.len() > 0 {
            return Err(Failure::usage("--min and --max judge the ports' columns, not --raw"));
        }
        Ok(())
    }

    /// `None` for one record over the whole of a command.
    pub(crate) fn interval(&self) -> Option<Duration> {
        self.interval.or(self.command.is_empty().then_some(Duration::from_secs(1)))
    }

    pub(crate) fn timeout(&self) -> Duration {
        self.timeout.unwrap_or(Duration::from_secs(10))
    }

    pub(crate) fn bounds(&self) -> Result<Bounds> {
        Bounds::new(&self.min, &self.max, &records::COLUMNS)
    }

    pub(crate) fn printer(&self) -> Result<Printer> {
        let (all, defaults) = match self.raw {
            true => (&records::RAW_COLUMNS[..], &records::RAW_DEFAULTS[..]),
            false => (&records::COLUMNS[..], &records::DEFAULTS[..]),
        };
        let chosen = self.columns.as_deref();
        let printer = Printer::new(self.format, all, defaults, chosen, !self.no_header)?;
        let Some(path) = self.output_file.as_deref().filter(|&path| path != "-") else {
            return Ok(printer);
        };
        let unwritable = |error| Failure::usage(format!("--output-file '{path}': {error}"));
        Ok(printer.into_file(File::create(path).map_err(unwritable)?))
    }
}
