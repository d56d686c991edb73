//! The ways in which work can use the memory under test.

use std::fmt;

use common::verbs::{AccessFlags, BufferUse, Op, Transport};

/// mlx5's library copies a message of up to 64 bytes into its receive by itself, with no key.
const SHORTEST_RECEIVE: u32 = 65;
pub(crate) const WORD: u32 = 8;

/// The part that the memory under test plays in a request.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Role {
    Write,
    Read,
    FetchAdd,
    WriteImmediate,
    CompareSwap,
    SendSource,
    WriteSource,
    ReadSink,
    AtomicSink,
    Receive,
    SharedReceive,
}

use Role::*;

/// The roles that an rkey guards.
pub(crate) const REMOTE: &[Role] = &[Write, Read, FetchAdd, WriteImmediate, CompareSwap];
/// Those that an lkey guards.
pub(crate) const LOCAL: &[Role] =
    &[SendSource, WriteSource, ReadSink, AtomicSink, Receive, SharedReceive];
pub(crate) const SOURCES: &[Role] = &[SendSource, WriteSource];
pub(crate) const SINKS: &[Role] = &[ReadSink, AtomicSink];
pub(crate) const RECEIVES: &[Role] = &[Receive, SharedReceive];
pub(crate) const EVERY: &[Role] = &[
    Write,
    Read,
    FetchAdd,
    WriteImmediate,
    CompareSwap,
    SendSource,
    WriteSource,
    ReadSink,
    AtomicSink,
    Receive,
    SharedReceive,
];

#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Way {
    pub(crate) transport: Transport,
    pub(crate) role: Role,
}

impl Way {
    pub(crate) fn op(self) -> Op {
        match self.role {
            Write | WriteImmediate | WriteSource => Op::Write,
            Read | ReadSink => Op::Read,
            FetchAdd | AtomicSink => Op::FetchAdd,
            CompareSwap => Op::CompareSwap,
            SendSource | Receive | SharedReceive => Op::Send,
        }
    }

    pub(crate) fn is_remote(self) -> bool {
        REMOTE.contains(&self.role)
    }

    pub(crate) fn is_receive(self) -> bool {
        RECEIVES.contains(&self.role)
    }

    /// Whether the request is posted by the queue pair that the memory belongs to.
    pub(crate) fn is_posted_here(self) -> bool {
        !self.is_remote() && !self.is_receive()
    }

    pub(crate) fn is_atomic(self) -> bool {
        matches!(self.op(), Op::FetchAdd | Op::CompareSwap)
    }

    pub(crate) fn is_reliable(self) -> bool {
        !matches!(self.transport, Transport::Uc | Transport::Ud)
    }

    /// The other ways share most of their checks with one of these, and get fewer of the cases that
    /// cost a connection each.
    pub(crate) fn is_main(self) -> bool {
        self.is_reliable()
            && matches!(self.role, Write | Read | FetchAdd | SendSource | ReadSink | Receive)
    }

    /// Whether the memory under test is only read.
    pub(crate) fn only_reads(self) -> bool {
        matches!(self.role, Read | SendSource | WriteSource)
    }

    /// The flag that its key must have.
    pub(crate) fn needs(self) -> AccessFlags {
        match self.role {
            Write | WriteImmediate => AccessFlags::REMOTE_WRITE,
            Read => AccessFlags::REMOTE_READ,
            FetchAdd | CompareSwap => AccessFlags::REMOTE_ATOMIC,
            SendSource | WriteSource => AccessFlags::NONE,
            ReadSink | AtomicSink | Receive | SharedReceive => AccessFlags::LOCAL_WRITE,
        }
    }

    /// As many of `flags` as a region can have and still refuse it.
    pub(crate) fn all_but_needed(self, flags: AccessFlags) -> AccessFlags {
        match self.needs() {
            AccessFlags::LOCAL_WRITE => {
                flags - self.needs() - AccessFlags::REMOTE_WRITE - AccessFlags::REMOTE_ATOMIC
            }
            needed => flags - needed,
        }
    }

    pub(crate) fn shortest(self) -> u32 {
        match self.role {
            _ if self.is_atomic() => WORD,
            Receive | SharedReceive => SHORTEST_RECEIVE,
            _ => 1,
        }
    }

    /// A length for cases in which it does not matter.
    pub(crate) fn usual_len(self) -> u32 {
        if self.is_atomic() { WORD } else { 96 }
    }

    /// What a device must claim to page the memory on demand.
    pub(crate) fn buffer_use(self) -> BufferUse {
        match self.role {
            Receive => BufferUse::Receive,
            SharedReceive => BufferUse::SharedReceive,
            _ => BufferUse::of(self.op()),
        }
    }
}

impl fmt::Display for Way {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let role = match self.role {
            Write => "WRITE target",
            Read => "READ target",
            FetchAdd => "fetch-add target",
            WriteImmediate => "WRITE-with-immediate target",
            CompareSwap => "compare-swap target",
            SendSource => "SEND source",
            WriteSource => "WRITE source",
            ReadSink => "READ sink",
            AtomicSink => "fetch-add sink",
            Receive => "receive",
            SharedReceive => "SRQ receive",
        };
        write!(f, "{} {role}", self.transport)
    }
}
