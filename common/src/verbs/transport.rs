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
    /// EFA's. To its caller such a queue pair is connected, since it addresses each message itself.
    Srd,
}

crate::text::names!(Transport { Rc = "RC", Uc = "UC", Ud = "UD", Srd = "SRD" });

impl Transport {
    pub(crate) const ALL: [Self; 4] = [Self::Rc, Self::Uc, Self::Ud, Self::Srd];

    pub(crate) fn supports(self, op: Op) -> bool {
        match self {
            Self::Rc => true,
            Self::Uc => op.carries_payload(),
            Self::Ud => op == Op::Send,
            Self::Srd => !op.is_atomic(),
        }
    }

    /// Whether a send's completion shows that the message arrived.
    pub(crate) fn is_reliable(self) -> bool {
        match self {
            Self::Rc | Self::Srd => true,
            Self::Uc | Self::Ud => false,
        }
    }

    /// Whether messages, and the bytes of each, arrive in the order in which they were sent.
    pub(crate) fn is_ordered(self) -> bool {
        match self {
            Self::Rc | Self::Uc => true,
            Self::Ud | Self::Srd => false,
        }
    }

    /// Whether each request must name its destination, as against the queue pair having one.
    pub(crate) fn is_addressed(self) -> bool {
        match self {
            Self::Rc | Self::Uc | Self::Srd => false,
            Self::Ud => true,
        }
    }

    /// Whether a message must fit in one packet.
    pub(crate) fn is_limited_to_mtu(self) -> bool {
        match self {
            Self::Rc | Self::Uc | Self::Srd => false,
            Self::Ud => true,
        }
    }

    /// Whether a queue pair takes retry counts and timers.
    pub(crate) fn has_retry_settings(self) -> bool {
        match self {
            Self::Rc => true,
            Self::Uc | Self::Ud | Self::Srd => false,
        }
    }

    /// Whether a queue pair has its own limit on outstanding reads and atomics.
    pub(crate) fn limits_reads(self) -> bool {
        match self {
            Self::Rc => true,
            Self::Uc | Self::Ud | Self::Srd => false,
        }
    }

    /// Whether its requests always go through the `ibv_wr_*` calls.
    pub(crate) fn has_only_extended_calls(self) -> bool {
        match self {
            Self::Rc | Self::Uc | Self::Ud => false,
            Self::Srd => true,
        }
    }

    /// The bytes of a message that need carry none. Nothing promises that SRD takes an empty one.
    pub(crate) fn shortest_message(self) -> u32 {
        match self {
            Self::Rc | Self::Uc | Self::Ud => 0,
            Self::Srd => 1,
        }
    }

    /// Whether rdma_cm can connect it, which is the only way on iWARP.
    pub(crate) fn connects_through_cm(self) -> bool {
        match self {
            Self::Rc => true,
            Self::Uc | Self::Ud | Self::Srd => false,
        }
    }

    pub(crate) fn has_multicast(self) -> bool {
        match self {
            Self::Rc | Self::Uc | Self::Srd => false,
            Self::Ud => true,
        }
    }

    /// The bytes before the payload in a receive buffer.
    pub(crate) fn receive_header(self) -> u32 {
        match self {
            Self::Rc | Self::Uc | Self::Srd => 0,
            Self::Ud => UD_HEADER,
        }
    }
}
