//! The command line.

use std::time::Duration;

use argh::{ArgsInfo, FromArgs};
use common::cli::units;
use common::record::{Column, Format, Printer};
use common::{Failure, Result, blame};

use crate::remote::{Launch, Via};
use crate::schedule::Pattern;

/// Runs a measuring tool between many hosts and names what is bad, or audits them.
#[derive(FromArgs, ArgsInfo)]
#[argh(
    example = "rdma-mesh --hosts 'gpu[01-64]' -d all -- rdma-writebw -s 1M",
    example = "rdma-mesh --suspects --min gbps=380 < flows.txt"
)]
pub(crate) struct Options {
    /// the hosts, as in 'gpu[01-64],head' (default: standard input, or the Slurm allocation)
    #[argh(option, arg_name = "list")]
    pub(crate) hosts: Vec<String>,
    /// a file of hosts
    #[argh(option, arg_name = "file")]
    pub(crate) host_file: Vec<String>,
    /// how to run a command on the host {} (default: 'ssh {}')
    #[argh(option, arg_name = "command")]
    pub(crate) via: Option<Via>,
    /// where rdma-mesh is on the hosts (default: on their PATH)
    #[argh(option, arg_name = "path")]
    pub(crate) peer_path: Option<String>,
    /// the rails to run at once, or all for the fastest (default: the first of the fastest)
    #[argh(option, short = 'd', arg_name = "list", from_str_fn(units::list))]
    pub(crate) ib_dev: Option<Vec<String>>,
    /// pairs, ring, incast, bisection or all-to-all (default: pairs)
    #[argh(option)]
    pub(crate) pattern: Option<Pattern>,
    /// pair unlike rails, in place of like ones
    #[argh(switch)]
    pub(crate) cross_rail: bool,
    /// repeat the pattern for this long, as a burn-in
    #[argh(option, arg_name = "time", from_str_fn(units::positive_time))]
    pub(crate) duration: Option<Duration>,
    /// the switches: Slurm's topology.conf, ibnetdiscover's output, or lines of host and switch
    #[argh(option, arg_name = "file")]
    pub(crate) topology: Option<String>,
    /// by design a leaf's uplinks carry its ports' total divided by this (default: 1)
    #[argh(option, arg_name = "n", from_str_fn(blame::oversubscription))]
    pub(crate) oversubscription: Option<f32>,
    /// the most flows at once (default: a whole round)
    #[argh(option, arg_name = "n", from_str_fn(flows))]
    pub(crate) flows: Option<usize>,
    /// how often a suspect runs again before it is blamed, 0 to 9 (default: 2)
    #[argh(option, arg_name = "n", from_str_fn(retries))]
    pub(crate) retries: Option<u8>,
    /// the longest silence of a host (default: the measuring tool's, 10s)
    #[argh(option, arg_name = "time", from_str_fn(units::positive_time))]
    pub(crate) timeout: Option<Duration>,
    /// the longest wait for a host to start (default: as --timeout)
    #[argh(option, arg_name = "time", from_str_fn(units::positive_time))]
    pub(crate) connect_timeout: Option<Duration>,
    /// print the flows that would run, and start nothing
    #[argh(switch)]
    pub(crate) dry_run: bool,
    /// judge saved records, from files or standard input, and print the suspects as records
    #[argh(switch)]
    pub(crate) suspects: bool,
    /// a flow with less is bad, as in gbps=380; a bound on a speed replaces the comparison
    #[argh(option, arg_name = "column=value")]
    pub(crate) min: Vec<String>,
    /// a flow with more is bad, as in p99_us=5
    #[argh(option, arg_name = "column=value")]
    pub(crate) max: Vec<String>,
    /// how much worse than healthy is slow (default: 15 for a rate, 50 for a latency)
    #[argh(option, arg_name = "percent", from_str_fn(percent))]
    pub(crate) tolerance: Option<f32>,
    /// table, tsv, csv or json (default: table)
    #[argh(option, default = "Format::Table")]
    format: Format,
    /// the columns to print, with commas between; help lists them
    #[argh(option, arg_name = "list")]
    columns: Option<String>,
    /// leave the header out
    #[argh(switch)]
    no_header: bool,
    /// be the peer on one host
    #[argh(switch, hidden_help)]
    pub(crate) agent: bool,
    /// after --, a measuring tool, a probe, rdma-ports or rdma-counters; with --suspects, files
    #[argh(positional)]
    pub(crate) tool: Vec<String>,
}

/// What `-d` asks for.
#[derive(PartialEq)]
pub(crate) enum Devices<'a> {
    /// The first of the fastest rails.
    First,
    /// All of the fastest rails.
    All,
    Named(&'a [String]),
}

fn flows(text: &str) -> Result<usize, String> {
    units::number::<_, 1, 1_000_000>(text)
}

fn retries(text: &str) -> Result<u8, String> {
    units::number::<_, 0, 9>(text)
}

fn percent(text: &str) -> Result<f32, String> {
    let percent = text.trim().trim_end_matches('%').parse().ok();
    let percent = percent.filter(|percent| (1.0..=10_000.0).contains(percent));
    percent.ok_or_else(|| "expected a percentage from 1 to 10000, such as 15".into())
}

impl Options {
    pub(crate) fn printer(&self, all: &[Column], defaults: &[&str]) -> Result<Printer> {
        Printer::new(self.format, all, defaults, self.columns.as_deref(), !self.no_header)
    }

    /// For a failure that comes before the columns are known.
    pub(crate) fn print_failure(&self, failure: &Failure) {
        if let Ok(printer) = Printer::new(self.format, &[], &[], None, false) {
            printer.print_failure(failure);
        }
    }

    pub(crate) fn devices(&self) -> Result<Devices<'_>> {
        let is_all = |name: &String| name.eq_ignore_ascii_case("all");
        match self.ib_dev.as_deref() {
            None => Ok(Devices::First),
            Some([only]) if is_all(only) => Ok(Devices::All),
            Some(names) if names.iter().any(is_all) => {
                Err(Failure::usage("--ib-dev takes either all or a list of devices"))
            }
            Some(names) => Ok(Devices::Named(names)),
        }
    }

    /// `timeout` is the tool's.
    pub(crate) fn launch(&self, timeout: Duration) -> Launch {
        let timeout = self.timeout.unwrap_or(timeout);
        Launch {
            via: self.via.clone().unwrap_or_default(),
            agent: self.peer_path.clone().unwrap_or("rdma-mesh".into()),
            timeout,
            connect_timeout: self.connect_timeout.unwrap_or(timeout),
        }
    }

    /// The options that reach the hosts, as for a shell, each after a space.
    pub(crate) fn launch_words(&self) -> String {
        let given = [
            ("--via", self.via.as_ref().map(Via::text)),
            ("--peer-path", self.peer_path.as_deref()),
        ];
        let word = |(option, value): (_, Option<_>)| {
            Some(format!(" {option} {}", shell_words::quote(value?)))
        };
        given.into_iter().filter_map(word).collect()
    }

    /// The first option given that an audit cannot use.
    pub(crate) fn only_for_flows(&self) -> Option<&'static str> {
        let given = [
            ("--topology", self.topology.is_some()),
            ("--oversubscription", self.oversubscription.is_some()),
            ("--tolerance", self.tolerance.is_some()),
        ];
        first_given(&given).or(self.only_for_running_flows())
    }

    fn only_for_running_flows(&self) -> Option<&'static str> {
        first_given(&[
            ("--pattern", self.pattern.is_some()),
            ("--cross-rail", self.cross_rail),
            ("--duration", self.duration.is_some()),
            ("--flows", self.flows.is_some()),
            ("--retries", self.retries.is_some()),
            ("--dry-run", self.dry_run),
        ])
    }

    /// The first option given that only a run can use.
    pub(crate) fn only_for_a_run(&self) -> Option<&'static str> {
        let given = [
            ("--hosts", !self.hosts.is_empty()),
            ("--host-file", !self.host_file.is_empty()),
            ("--via", self.via.is_some()),
            ("--peer-path", self.peer_path.is_some()),
            ("--ib-dev", self.ib_dev.is_some()),
            ("--timeout", self.timeout.is_some()),
            ("--connect-timeout", self.connect_timeout.is_some()),
        ];
        first_given(&given).or(self.only_for_running_flows())
    }
}

fn first_given(options: &[(&'static str, bool)]) -> Option<&'static str> {
    options.iter().find(|(_, given)| *given).map(|(name, _)| *name)
}
