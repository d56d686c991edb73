//! rdma-plot: what do these records look like?
//!
//! Records are gathered into one of three charts, which `terminal` or `svg` then draws.

mod axis;
mod bars;
mod chart;
mod curves;
mod gather;
mod heat;
mod series;
mod svg;
mod table;
mod terminal;

use std::env;
use std::io::{self, IsTerminal};
use std::process::ExitCode;

use argh::{ArgsInfo, FromArgs};
use common::blame::{self, Topology};
use common::cli::{self, units};
use common::{Failure, Result, Status, os, record};

const WIDTHS: std::ops::RangeInclusive<usize> = 40..=2000;

/// Draws records: a sweep over size, intervals over time, a histogram, or a mesh as a heat map.
#[derive(FromArgs, ArgsInfo)]
#[argh(
    example = "rdma-writebw -a node2 | rdma-plot",
    example = "rdma-plot --svg before.txt after.txt > change.svg"
)]
struct Options {
    /// what to draw: Y alone, or X,Y with any number of Y (default: chosen from the records)
    #[argh(option, arg_name = "list", from_str_fn(units::list))]
    columns: Option<Vec<String>>,
    /// for a mesh, the switches, as for rdma-mesh
    #[argh(option, arg_name = "file")]
    topology: Option<String>,
    /// for a mesh, what its uplinks are designed to give, as for rdma-mesh (default: 1)
    #[argh(option, arg_name = "n", from_str_fn(blame::oversubscription))]
    oversubscription: Option<f32>,
    /// write SVG to standard output
    #[argh(switch)]
    svg: bool,
    /// use only ASCII (default: unless the locale is UTF-8)
    #[argh(switch)]
    ascii: bool,
    /// characters across, 40 to 2000 (default: the terminal's, or 80)
    #[argh(option, arg_name = "n", from_str_fn(width))]
    width: Option<usize>,
    /// lines for a curve or a histogram, 5 to 200 (default: 16)
    #[argh(option, arg_name = "n", default = "16", from_str_fn(height))]
    height: usize,
    /// records in any format; several files overlay (default: standard input)
    #[argh(positional)]
    file: Vec<String>,
}

fn width(text: &str) -> Result<usize, String> {
    units::number::<_, { *WIDTHS.start() as u64 }, { *WIDTHS.end() as u64 }>(text)
}

fn height(text: &str) -> Result<usize, String> {
    units::number::<_, 5, 200>(text)
}

fn main() -> ExitCode {
    cli::main("rdma-plot", |options: Options| {
        // Ctrl-C also ends the tool that feeds the pipe, and what it has printed is still drawn.
        let is_fed = options.file.is_empty() && !io::stdin().is_terminal();
        let signals = is_fed.then(os::Signals::catch).transpose()?;
        let status = run(options);
        if let Some(signal) = signals.and_then(|signals| signals.take()) {
            os::die_by(signal);
        }
        Ok(status?)
    })
}

fn run(mut options: Options) -> Result<Status> {
    if options.svg && (options.ascii || options.width.is_some()) {
        return Err(Failure::usage("--ascii and --width are for the terminal, not --svg"));
    }
    if options.file.is_empty() {
        if io::stdin().is_terminal() {
            return Err(Failure::usage("no records: name a file, or pipe a tool's output in"));
        }
        options.file.push("-".into());
    }
    let columns = options.columns.iter().flatten().map(|name| name.to_lowercase());
    let topology = options.topology.as_deref().map(Topology::read).transpose()?.unwrap_or_default();
    let fabric = heat::Fabric { topology, oversubscription: options.oversubscription };
    let chart =
        gather::chart(&options.file, &columns.collect::<Vec<_>>(), options.height, &fabric)?;
    let is_about_a_fabric = options.topology.is_some() || options.oversubscription.is_some();
    if is_about_a_fabric && !matches!(chart, chart::Chart::Heat(_)) {
        return Err(Failure::usage(
            "--topology and --oversubscription are for the records of a mesh",
        ));
    }
    record::write_stdout(&match options.svg {
        true => svg::draw(&chart, options.height),
        false => terminal::draw(&chart, &screen(&options)),
    })?;
    Ok(Status::Yes)
}

fn screen(options: &Options) -> terminal::Screen {
    let set = |name: &str| env::var(name).ok().filter(|value| !value.is_empty());
    let locale = ["LC_ALL", "LC_CTYPE", "LANG"].into_iter().find_map(set).unwrap_or_default();
    let width = options.width.or_else(|| set("COLUMNS")?.parse().ok()).or_else(os::terminal_width);
    terminal::Screen {
        width: width.unwrap_or(80).clamp(*WIDTHS.start(), *WIDTHS.end()),
        height: options.height,
        unicode: !options.ascii && locale.to_lowercase().replace('-', "").contains("utf8"),
        colour: record::in_colour(),
    }
}
