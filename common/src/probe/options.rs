//! The options and columns that every probing tool has.

use std::str::FromStr;
use std::time::Duration;

use super::tap;
use crate::cli::units;
use crate::record::{Column, Format, Printer};
use crate::{Failure, Result, text};

/// Writes a tool's options: its own, then the shared ones, which `shared()` gathers.
#[macro_export]
macro_rules! probe_options {
    ($(#[$($meta:tt)*])* $vis:vis struct $name:ident { $($own:tt)* }) => {
        #[derive(argh::FromArgs, argh::ArgsInfo)]
        $(#[$($meta)*])*
        $vis struct $name {
            $($own)*
            /// devices, ports or netdevs, with commas between (default: every active port)
            #[argh(option, short = 'd', arg_name = "list", from_str_fn($crate::cli::units::list))]
            ib_dev: Option<Vec<String>>,
            /// a second local port, for the other queue pair (default: the same port)
            #[argh(option, arg_name = "port")]
            peer_dev: Option<String>,
            /// the GID to use (default: the best that works)
            #[argh(option, short = 'x', arg_name = "n", from_str_fn($crate::probe::gid_index))]
            gid_index: Option<u32>,
            /// the longest wait without progress (default: 10s)
            #[argh(option, arg_name = "time", from_str_fn($crate::cli::units::positive_time))]
            timeout: Option<std::time::Duration>,
            /// table, tsv, csv, json or tap (default: table)
            #[argh(option)]
            format: Option<$crate::probe::Output>,
            /// the columns to print; 'help' lists them
            #[argh(option, arg_name = "list")]
            columns: Option<String>,
            /// leave out the header line
            #[argh(switch)]
            no_header: bool,
            /// report versions and the verbs calls made, on standard error
            #[argh(switch, short = 'v')]
            verbose: bool,
        }

        impl $name {
            $vis fn shared(&self) -> $crate::probe::Shared {
                $crate::probe::Shared {
                    devices: self.ib_dev.clone().unwrap_or_default(),
                    gid_index: self.gid_index,
                    timeout: self.timeout.unwrap_or($crate::probe::Shared::TIMEOUT),
                    peer: self.peer_dev.clone(),
                    format: self.format.and_then($crate::probe::Output::records),
                    tap: self.format == Some($crate::probe::Output::Tap),
                    columns: self.columns.clone(),
                    no_header: self.no_header,
                    verbose: self.verbose,
                }
            }
        }
    };
}

pub fn gid_index(text: &str) -> Result<u32, String> {
    units::number::<u32, 0, 255>(text)
}

/// The value of `--format`.
#[doc(hidden)]
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Output {
    Records(Format),
    Tap,
}

impl Output {
    pub fn records(self) -> Option<Format> {
        match self {
            Self::Records(format) => Some(format),
            Self::Tap => None,
        }
    }
}

impl FromStr for Output {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.eq_ignore_ascii_case("tap") {
            return Ok(Self::Tap);
        }
        text.parse().map(Self::Records).map_err(|expected| format!("{expected}, tap"))
    }
}

pub struct Shared {
    pub devices: Vec<String>,
    pub gid_index: Option<u32>,
    pub timeout: Duration,
    pub peer: Option<String>,
    pub format: Option<Format>,
    pub tap: bool,
    pub columns: Option<String>,
    pub no_header: bool,
    pub verbose: bool,
}

const DEVICE: Column = Column::text("device", 0, "the device and its port");
const VERDICT: Column = Column::text("verdict", 0, "PASS, FAIL, NOTE or SKIP");
const DETAIL: Column = Column::text("detail", 0, "what was expected, and what was observed");
const CONTEXT: [Column; 7] = [
    Column::text("host", 0, "this host's name"),
    Column::text("kernel", 0, "the kernel's release"),
    Column::text("firmware", 0, "the device's firmware"),
    Column::number("gid_index", 0, "the GID that was used"),
    Column::number("seconds", 9, "how long the probe took"),
    Column::text("peer_device", 0, "the port of the other queue pair"),
    Column::text("rerun", 0, "the command that runs just this probe"),
];

impl Shared {
    /// The default of `--timeout`.
    pub const TIMEOUT: Duration = Duration::from_secs(10);

    /// The command that runs a tool with `arguments` on `port` alone, and otherwise as now.
    pub(super) fn rerun(&self, arguments: &[String], port: &str) -> String {
        let mut words = [&[text::program().to_owned()], arguments].concat();
        let timeout = (self.timeout != Self::TIMEOUT).then_some(self.timeout.as_secs_f64());
        let options = [
            ("-d", Some(port.to_owned())),
            ("--peer-dev", self.peer.clone()),
            ("-x", self.gid_index.map(|index| index.to_string())),
            ("--timeout", timeout.map(|seconds| seconds.to_string())),
        ];
        for (option, value) in options {
            if let Some(value) = value {
                words.extend([option.to_owned(), value]);
            }
        }
        shell_words::join(words)
    }

    /// A printer whose default columns are `device`, the tool's `own`, `verdict` and `detail`.
    pub fn printer(&self, own: &[Column]) -> Result<Printer> {
        self.printer_with(own, &[])
    }

    /// The same, with `further` columns that are printed only on request.
    pub fn printer_with(&self, own: &[Column], further: &[Column]) -> Result<Printer> {
        if self.tap && (self.columns.is_some() || self.no_header) {
            let option = if self.no_header { "--no-header" } else { "--columns" };
            return Err(Failure::usage(format!("{option} does not apply to --format tap")));
        }
        let columns =
            |context: &[Column]| [&[DEVICE], own, &[VERDICT], context, &[DETAIL]].concat();
        let defaults: Vec<_> = columns(&[]).iter().map(|column| column.name).collect();
        let (format, chosen) = (self.format.unwrap_or_default(), self.columns.as_deref());
        Printer::new(
            format,
            &columns(&[&CONTEXT, further].concat()),
            &defaults,
            chosen,
            !self.no_header,
        )
    }

    /// Puts a failure on standard output too, in the formats that have a place for one.
    pub fn print_failure(&self, printer: &Printer, failure: &Failure) {
        if self.tap { tap::bail_out(failure) } else { printer.print_failure(failure) }
    }

    /// The first option given that shapes records, for a mode that prints none to refuse.
    pub fn record_option(&self) -> Option<&'static str> {
        let given = [self.format.is_some() || self.tap, self.columns.is_some(), self.no_header];
        let names = ["--format", "--columns", "--no-header"];
        names.into_iter().zip(given).find_map(|(name, given)| given.then_some(name))
    }
}
