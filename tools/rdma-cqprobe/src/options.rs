//! The command line.

use std::time::Duration;

use common::cli::units::{self, number};
use common::{Failure, Result};

use crate::probes::{ALL, Probe};

common::probe_options! {
    /// Checks that each active port's queues, completions and events keep the verbs contract.
    /// It needs no peer.
    pub(crate) struct Options {
        /// the probes to run (default: all)
        #[argh(positional, arg_name = "probe")]
        probes: Vec<String>,
        /// print the probes' names
        #[argh(switch)]
        pub(crate) list: bool,
        /// the entries to ask of the CQ under test
        #[argh(option, arg_name = "n", from_str_fn(depth))]
        pub(crate) cq_depth: Option<u32>,
        /// requests in flight at once
        #[argh(option, arg_name = "n", from_str_fn(depth))]
        pub(crate) outstanding: Option<u32>,
        /// the entries that one poll asks for
        #[argh(option, arg_name = "n", from_str_fn(depth))]
        pub(crate) poll_batch: Option<u32>,
        /// the send queue's depth
        #[argh(option, short = 't', arg_name = "n", from_str_fn(depth))]
        pub(crate) tx_depth: Option<u32>,
        /// the receive queue's depth
        #[argh(option, short = 'r', arg_name = "n", from_str_fn(depth))]
        pub(crate) rx_depth: Option<u32>,
        /// retries when no receive is posted, 0 to 7 (default: 0 and 6)
        #[argh(option, arg_name = "n", from_str_fn(retries))]
        pub(crate) rnr_retry: Option<u8>,
        /// retries when nothing answers, 0 to 7 (default: 6 and 7)
        #[argh(option, arg_name = "n", from_str_fn(retries))]
        pub(crate) retry_count: Option<u8>,
        /// repeat each probe for this long, or until it fails
        #[argh(option, short = 'D', arg_name = "time", from_str_fn(units::positive_time))]
        pub(crate) duration: Option<Duration>,
    }
}

fn depth(text: &str) -> Result<u32, String> {
    number::<u32, 1, 65_536>(text)
}

fn retries(text: &str) -> Result<u8, String> {
    number::<u8, 0, 7>(text)
}

impl Options {
    /// The probes that were named, each once. An option that none of them uses is an error.
    pub(crate) fn selection(&self) -> Result<Vec<&'static Probe>> {
        let mut selected: Vec<&Probe> = Vec::new();
        for name in &self.probes {
            for name in units::list(name).unwrap_or_else(|_| vec![name.clone()]) {
                let probe = named(&name)?;
                if selected.iter().all(|known| known.name != probe.name) {
                    selected.push(probe);
                }
            }
        }
        if selected.is_empty() {
            selected.extend(&ALL);
        }
        self.refuse_unused(&selected).map(|()| selected)
    }

    fn refuse_unused(&self, selected: &[&Probe]) -> Result<()> {
        if let Some(option) = self.shared().record_option().filter(|_| self.list) {
            return Err(Failure::usage(format!("{option} does not apply to --list")));
        }
        let given = [
            ("--cq-depth", self.cq_depth.is_some()),
            ("--outstanding", self.outstanding.is_some()),
            ("--poll-batch", self.poll_batch.is_some()),
            ("--tx-depth", self.tx_depth.is_some()),
            ("--rx-depth", self.rx_depth.is_some()),
            ("--rnr-retry", self.rnr_retry.is_some()),
            ("--retry-count", self.retry_count.is_some()),
        ];
        for (option, _) in given.into_iter().filter(|(_, given)| *given) {
            let uses = |probe: &&Probe| probe.options.contains(&option);
            if !selected.iter().any(uses) {
                let users: Vec<_> = ALL.iter().filter(uses).map(|probe| probe.name).collect();
                let cause = format!("{option} applies only to {}", users.join(", "));
                return Err(Failure::usage(cause));
            }
        }
        Ok(())
    }
}

fn named(name: &str) -> Result<&'static Probe> {
    let spelling = name.to_ascii_lowercase().replace('_', "-").replace("signaled", "signalled");
    ALL.iter().find(|probe| probe.name == spelling).ok_or_else(|| {
        Failure::usage(format!("no probe is called '{name}'; --list prints their names"))
    })
}
