//! The transports and the operations, and what each transport can do.
//!
//! The measuring tools ask these questions and never compare a transport with a name. So a new
//! transport is a new case here, and in `qp.rs` and `transition.rs`, which make and connect it.

/// The bytes before the payload in every UD receive buffer.
pub const UD_HEADER: u32 = 40;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Op {
    Send,
    Write,
    Read,
    FetchAdd,
    CompareSwap,
}

crate::text::names!(Op {
    Send = "send",
    Write = "write",
    Read = "read",
    FetchAdd = "fetch-add",
    CompareSwap = "compare-swap"
});

impl Op {
    /// Whether the payload travels with the request, as against coming back with the response.
    pub(crate) fn carries_payload(self) -> bool {
        matches!(self, Self::Send | Self::Write)
    }

    pub(crate) fn is_atomic(self) -> bool {
        matches!(self, Self::FetchAdd | Self::CompareSwap)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transport {
    Rc,
    Uc,
    Ud,
}

crate::text::names!(Transport { Rc = "RC", Uc = "UC", Ud = "UD" });

impl Transport {
    pub(crate) const ALL: [Self; 3] = [Self::Rc, Self::Uc, Self::Ud];

    /// The transport of the queue pairs that serve a test and are not its subject.
    pub(crate) const SERVICE: Self = Self::Rc;

    pub(crate) fn supports(self, op: Op) -> bool {
        match self {
            Self::Rc => true,
            Self::Uc => op.carries_payload(),
            Self::Ud => op == Op::Send,
        }
    }

    /// Whether a send's completion shows that the message arrived.
    pub(crate) fn is_reliable(self) -> bool {
        match self {
            Self::Rc => true,
            Self::Uc | Self::Ud => false,
        }
    }

    /// Whether messages, and the bytes of each, arrive in the order in which they were sent.
    pub(crate) fn is_ordered(self) -> bool {
        match self {
            Self::Rc | Self::Uc => true,
            Self::Ud => false,
        }
    }

    /// Whether each message names its destination, as against the queue pair having one.
    pub(crate) fn is_addressed(self) -> bool {
        match self {
            Self::Rc | Self::Uc => false,
            Self::Ud => true,
        }
    }

    /// Whether a message must fit in one packet.
    pub(crate) fn is_limited_to_mtu(self) -> bool {
        match self {
            Self::Rc | Self::Uc => false,
            Self::Ud => true,
        }
    }

    /// Whether a queue pair takes retry counts and timers.
    pub(crate) fn has_retry_settings(self) -> bool {
        match self {
            Self::Rc => true,
            Self::Uc | Self::Ud => false,
        }
    }

    /// Whether rdma_cm can connect it, which is the only way on iWARP.
    pub(crate) fn connects_through_cm(self) -> bool {
        match self {
            Self::Rc => true,
            Self::Uc | Self::Ud => false,
        }
    }

    pub(crate) fn has_multicast(self) -> bool {
        match self {
            Self::Rc | Self::Uc => false,
            Self::Ud => true,
        }
    }

    /// The bytes before the payload in a receive buffer.
    pub(crate) fn receive_header(self) -> u32 {
        match self {
            Self::Rc | Self::Uc => 0,
            Self::Ud => UD_HEADER,
        }
    }
}
