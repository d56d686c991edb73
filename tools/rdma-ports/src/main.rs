//! rdma-ports: which ports does this host have, and is it ready?

mod check;
mod list;

use std::process::ExitCode;
use std::time::Duration;

use argh::{ArgsInfo, FromArgs};
use common::cli::{self, units};
use common::host::{self, diagnose};
use common::record::{Bounds, Column, Format, Printer, Record};
use common::{Failure, Result, Status, text};

/// Lists this host's RDMA ports, or checks what would stop RDMA working or slow it.
#[derive(FromArgs, ArgsInfo)]
#[argh(example = "rdma-ports --gids", example = "rdma-ports --check -d mlx5_0,mlx5_1")]
struct Options {
    /// devices, ports or netdevs, with commas between (default: all)
    #[argh(option, short = 'd', arg_name = "list", from_str_fn(units::list))]
    ib_dev: Option<Vec<String>>,
    /// one record a GID
    #[argh(switch)]
    gids: bool,
    /// one record for each port and GPU
    #[argh(switch)]
    gpus: bool,
    /// one verdict for each thing that could be wrong
    #[argh(switch)]
    check: bool,
    /// the longest wait for a driver (default: 10s)
    #[argh(option, arg_name = "time", from_str_fn(units::positive_time))]
    timeout: Option<Duration>,
    /// exit with status 1 if a record has less, as in gbps=400
    #[argh(option, arg_name = "column=value")]
    min: Vec<String>,
    /// exit with status 1 if a record has more
    #[argh(option, arg_name = "column=value")]
    max: Vec<String>,
    /// table, tsv, csv or json (default: table)
    #[argh(option, default = "Format::Table")]
    format: Format,
    /// the columns to print, with commas between; help lists them
    #[argh(option, arg_name = "list")]
    columns: Option<String>,
    /// leave the header out
    #[argh(switch)]
    no_header: bool,
}

fn main() -> ExitCode {
    cli::main("rdma-ports", |options| Ok(run(options)?))
}

fn run(options: Options) -> Result<Status> {
    let (columns, defaults): (&[Column], &[&str]) = match (options.check, options.gids) {
        (true, true) => return Err(Failure::usage("give --check or --gids, not both")),
        (true, _) | (_, true) if options.gpus => {
            return Err(Failure::usage("give --gpus without --check or --gids"));
        }
        (true, _) if options.min.len() + options.max.len() > 0 => {
            return Err(Failure::usage("--min and --max judge the list of ports, not --check"));
        }
        (true, _) => (&check::COLUMNS, &check::DEFAULTS),
        (_, true) => (&list::GID_COLUMNS, &list::GID_DEFAULTS),
        _ if options.gpus => (&list::GPU_COLUMNS, &list::GPU_DEFAULTS),
        _ => (&list::PORT_COLUMNS, &list::PORT_DEFAULTS),
    };
    let bounds = Bounds::new(&options.min, &options.max, columns)?;
    let chosen = options.columns.as_deref();
    let mut printer = Printer::new(options.format, columns, defaults, chosen, !options.no_header)?;
    let (records, mut status) = gather(options).inspect_err(|why| printer.print_failure(why))?;
    records.iter().for_each(|record| printer.make_room(record));
    for record in &records {
        printer.print(record)?;
        for miss in bounds.missed(record) {
            text::say(format_args!("{}: {miss}", record.get("device")));
            status = Status::No;
        }
    }
    Ok(status)
}

fn gather(options: Options) -> Result<(Vec<Record>, Status)> {
    let names = options.ib_dev.unwrap_or_default();
    let timeout = options.timeout.unwrap_or(Duration::from_secs(10));
    if options.check {
        return check::all(&names, timeout);
    }
    let records = diagnose::within(timeout, move || {
        let ports = host::all_ports(&names)?;
        if options.gpus {
            return Ok(ports.iter().map(list::gpus).collect::<Result<Vec<_>>>()?.concat());
        }
        let records = match options.gids {
            true => ports.iter().flat_map(list::gids).collect(),
            false => ports.iter().map(list::port).collect::<Vec<_>>(),
        };
        ports.first().filter(|_| records.is_empty()).map(diagnose::no_gid).map_or(Ok(records), Err)
    })?;
    Ok((records, Status::Yes))
}
