//! What the sweeps range over: transports, the two sets of calls, and operations.

use std::fmt;

use common::verbs::Transport::{self, Rc, Srd, Uc, Ud};
use common::verbs::{Op, UD_HEADER};

pub(crate) const EVERY: &[Transport] = &[Rc, Uc, Ud, Srd];
/// Those whose states a program sets one by one.
pub(crate) const BY_HAND: &[Transport] = &[Rc, Uc, Ud];
pub(crate) const CONNECTED: &[Transport] = &[Rc, Uc];
/// Those whose messages may be longer than a packet.
pub(crate) const SEGMENTED: &[Transport] = &[Rc, Uc, Srd];
pub(crate) const RELIABLE: &[Transport] = &[Rc, Srd];

#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Mode {
    pub(crate) transport: Transport,
    /// Whether it posts with `ibv_wr_*` and polls with `ibv_start_poll`. SRD has one mode, since it
    /// has only one way to post.
    pub(crate) is_extended: bool,
}

pub(crate) fn classic(transports: &[Transport]) -> Vec<Mode> {
    transports.iter().map(|&transport| Mode { transport, is_extended: false }).collect()
}

pub(crate) fn extended(transports: &[Transport]) -> Vec<Mode> {
    let with_two = transports.iter().filter(|&&transport| transport != Srd);
    with_two.map(|&transport| Mode { transport, is_extended: true }).collect()
}

pub(crate) fn both(transports: &[Transport]) -> Vec<Mode> {
    [classic(transports), extended(transports)].concat()
}

impl Mode {
    pub(crate) fn is_reliable(self) -> bool {
        RELIABLE.contains(&self.transport)
    }

    pub(crate) fn is_connected(self) -> bool {
        CONNECTED.contains(&self.transport)
    }

    /// The bytes before the payload in a receive buffer.
    pub(crate) fn header(self) -> u32 {
        if self.transport == Ud { UD_HEADER } else { 0 }
    }
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.transport, if self.is_extended { ", extended calls" } else { "" })
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Operation {
    pub(crate) op: Op,
    pub(crate) has_immediate: bool,
}

pub(crate) const SEND: Operation = Operation { op: Op::Send, has_immediate: false };
pub(crate) const SEND_IMMEDIATE: Operation = Operation { op: Op::Send, has_immediate: true };
pub(crate) const WRITE: Operation = Operation { op: Op::Write, has_immediate: false };
pub(crate) const WRITE_IMMEDIATE: Operation = Operation { op: Op::Write, has_immediate: true };
pub(crate) const READ: Operation = Operation { op: Op::Read, has_immediate: false };
pub(crate) const FETCH_ADD: Operation = Operation { op: Op::FetchAdd, has_immediate: false };
pub(crate) const COMPARE_SWAP: Operation = Operation { op: Op::CompareSwap, has_immediate: false };

pub(crate) const OPERATIONS: &[Operation] =
    &[SEND, SEND_IMMEDIATE, WRITE, WRITE_IMMEDIATE, READ, FETCH_ADD, COMPARE_SWAP];
/// Those that have a length of the program's choice.
pub(crate) const SIZED: &[Operation] = &[SEND, SEND_IMMEDIATE, WRITE, WRITE_IMMEDIATE, READ];
/// Those that use up a receive.
pub(crate) const RECEIVED: &[Operation] = &[SEND, SEND_IMMEDIATE, WRITE_IMMEDIATE];
pub(crate) const ATOMICS: &[Operation] = &[FETCH_ADD, COMPARE_SWAP];

impl Operation {
    pub(crate) fn is_atomic(self) -> bool {
        ATOMICS.contains(&self)
    }

    /// Whether data comes back.
    pub(crate) fn fetches(self) -> bool {
        self == READ || self.is_atomic()
    }

    pub(crate) fn needs_receive(self) -> bool {
        RECEIVED.contains(&self)
    }

    /// The `ibv_wc_opcode` of its completion, and the name of that.
    pub(crate) fn completes_as(self) -> (u32, &'static str) {
        match self.op {
            Op::Send => (0, "IBV_WC_SEND"),
            Op::Write => (1, "IBV_WC_RDMA_WRITE"),
            Op::Read => (2, "IBV_WC_RDMA_READ"),
            Op::CompareSwap => (3, "IBV_WC_COMP_SWAP"),
            Op::FetchAdd => (4, "IBV_WC_FETCH_ADD"),
        }
    }

    /// The same for the receive that it uses up.
    pub(crate) fn arrives_as(self) -> (u32, &'static str) {
        if self.op == Op::Send { (128, "IBV_WC_RECV") } else { (129, "IBV_WC_RECV_RDMA_WITH_IMM") }
    }
}

impl fmt::Display for Operation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.op, if self.has_immediate { " with immediate" } else { "" })
    }
}
