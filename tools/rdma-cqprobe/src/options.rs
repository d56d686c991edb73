//! The command line.

use std::time::Duration;

use common::cli::units::{self, number};

common::probe_options! {
    /// Checks that each active port's queues, completions and events keep the verbs contract.
    /// It needs no peer.
    pub(crate) struct Options {
        /// the probes to run (default: all)
        #[argh(positional, arg_name = "probe")]
        pub(crate) probes: Vec<String>,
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
