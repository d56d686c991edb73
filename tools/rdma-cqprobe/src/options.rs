//! The command line.

use common::cli::units::number;
use common::probe::Given;

common::table_options! {
    /// Checks that each active port's queues, completions and events keep the verbs contract.
    /// It needs no peer.
    #[argh(example = "rdma-cqprobe -d mlx5_0", example = "rdma-cqprobe -v poll-count -D 10m")]
    pub(crate) struct Options {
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
    }
}

impl Options {
    pub(crate) fn given(&self) -> Given {
        let all = [
            ("--cq-depth", self.cq_depth),
            ("--outstanding", self.outstanding),
            ("--poll-batch", self.poll_batch),
            ("--tx-depth", self.tx_depth),
            ("--rx-depth", self.rx_depth),
            ("--rnr-retry", self.rnr_retry.map(u32::from)),
            ("--retry-count", self.retry_count.map(u32::from)),
        ];
        all.into_iter().filter_map(|(option, value)| Some((option, value?.to_string()))).collect()
    }
}

fn depth(text: &str) -> Result<u32, String> {
    number::<u32, 1, 65_536>(text)
}

fn retries(text: &str) -> Result<u8, String> {
    number::<u8, 0, 7>(text)
}
