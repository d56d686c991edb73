//! The command line.

use common::cli::units;
use common::verbs::{Op, Transport};
use common::{Failure, Result};

/// The largest request and the largest message. No adapter grants much over 1,000 bytes.
pub(crate) const MOST_BYTES: u32 = 4096;

common::probe_options! {
    /// Finds the largest inline message that each active port grants, and the largest that really
    /// arrives. It needs no peer.
    #[argh(example = "rdma-inline-probe -c RC", example = "rdma-inline-probe --op write --safe")]
    pub(crate) struct Options {
        /// RC, UC, UD or SRD (default: RC, UC and UD, and on EFA also SRD)
        #[argh(option, short = 'c', arg_name = "type")]
        connection: Option<Transport>,
        /// send or write (default: both)
        #[argh(option, from_str_fn(op))]
        op: Option<Op>,
        /// the inline bytes to ask for (default: the most that is granted)
        #[argh(option, short = 'I', arg_name = "bytes", from_str_fn(size))]
        pub(crate) inline_size: Option<u32>,
        /// try only this size (default: every size from 0 to one over the grant)
        #[argh(option, short = 's', arg_name = "bytes", from_str_fn(size))]
        pub(crate) size: Option<u32>,
        /// print only the largest size that is safe for all that was selected
        #[argh(switch)]
        pub(crate) safe: bool,
    }
}

fn op(text: &str) -> Result<Op, String> {
    let op = text.parse().ok().filter(|op| matches!(op, Op::Send | Op::Write));
    op.ok_or_else(|| "expected send or write, since nothing else can be inline".into())
}

fn size(text: &str) -> Result<u32, String> {
    let size = units::bytes(text)?.try_into().ok().filter(|&size| size <= MOST_BYTES);
    size.ok_or_else(|| format!("expected at most {MOST_BYTES} bytes"))
}

#[derive(Clone, Copy)]
pub(crate) struct Case {
    pub(crate) transport: Transport,
    pub(crate) op: Op,
}

const CASES: [(Transport, Op); 6] = [
    (Transport::Rc, Op::Send),
    (Transport::Rc, Op::Write),
    (Transport::Uc, Op::Send),
    (Transport::Uc, Op::Write),
    (Transport::Srd, Op::Send),
    (Transport::Ud, Op::Send),
];

impl Options {
    /// What selects `case` alone, at the same sizes.
    pub(crate) fn arguments_for(&self, Case { transport, op }: Case) -> Vec<String> {
        let mut words = vec!["-c".into(), transport.to_string(), "--op".into(), op.to_string()];
        for (option, bytes) in [("-I", self.inline_size), ("-s", self.size)] {
            if let Some(bytes) = bytes {
                words.extend([option.to_owned(), bytes.to_string()]);
            }
        }
        words
    }

    /// Scripts count on five records for a port without SRD.
    pub(crate) fn is_only_for_srd(&self, case: Case) -> bool {
        case.transport == Transport::Srd && self.connection.is_none()
    }

    pub(crate) fn cases(&self) -> Result<Vec<Case>> {
        let clash = self.size.map(|_| "--size").or(self.shared().record_option());
        if let Some(option) = clash.filter(|_| self.safe) {
            let reason = "which tries every size and prints one number";
            return Err(Failure::usage(format!("{option} does not apply to --safe, {reason}")));
        }
        let cases: Vec<_> = (CASES.into_iter())
            .map(|(transport, op)| Case { transport, op })
            .filter(|case| self.connection.is_none_or(|chosen| chosen == case.transport))
            .filter(|case| self.op.is_none_or(|chosen| chosen == case.op))
            .collect();
        if let Some(transport) = self.connection.filter(|_| cases.is_empty()) {
            return Err(Failure::usage(format!("-c {transport} has no --op write; use RC or UC")));
        }
        Ok(cases)
    }
}
