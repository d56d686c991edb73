//! What each of the simulator's faults must do to a measuring tool.
//!
//! That depends on the work of the end that has it: a fault of posting does nothing to an end that
//! only lends its memory. Where timing decides whether a fault is met, either outcome is allowed,
//! but a failure must still have the right status and words.

use Role::*;

/// The work of the faulty end.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Role {
    /// The client of rdma-writebw or rdma-sendbw.
    Sender,
    /// Their server, when it takes a completion for each message.
    Receiver,
    /// The client of rdma-readbw or rdma-atomicbw.
    Reader,
    /// The client of rdma-readlat or rdma-atomiclat.
    LatencyReader,
    /// The ends of rdma-writelat or rdma-sendlat.
    PingClient,
    PingServer,
    /// A server that only lends its memory.
    Target,
}

const ALL: &[Role] = &[Sender, Receiver, Reader, LatencyReader, PingClient, PingServer, Target];
const POLLERS: &[Role] = &[Sender, Receiver, Reader, LatencyReader, PingClient, PingServer];
const POSTERS: &[Role] = &[Sender, Reader, LatencyReader, PingClient, PingServer];
const INLINERS: &[Role] = &[Sender, PingClient, PingServer];
const LATENCY: &[Role] = &[LatencyReader, PingClient, PingServer];
/// Those that take hundreds of completions. A bandwidth client signals only now and then.
const SIGNALLED: &[Role] = &[Receiver, LatencyReader, PingClient, PingServer];

pub(crate) struct Effect {
    /// The exit status; 0 for a fault that draws only a warning.
    pub(crate) status: i32,
    /// Standard error has one of these.
    pub(crate) words: &'static [&'static str],
    /// The roles in which the fault has this effect.
    pub(crate) certain: &'static [Role],
    /// Those in which it may have. In any other, the run succeeds.
    pub(crate) possible: &'static [Role],
}

impl Effect {
    const NONE: Self = Self::new(0, &[], &[]);

    const fn new(status: i32, certain: &'static [Role], words: &'static [&'static str]) -> Self {
        Self { status, words, certain, possible: &[] }
    }

    fn possibly(self, possible: &'static [Role]) -> Self {
        Self { possible, ..self }
    }
}

/// The tools do not rely on what these break, or these runs never come near it.
const HARMLESS: [&str; 36] = [
    "no-rdma-cm",
    "uc-no-errno",
    "query-blank",
    "query-sl-zero",
    "query-class-shifted",
    "old-eth-speed",
    "congestion=100",
    "memlock",
    "inline-928",
    "inline-clamp=64",
    "inline-any",
    "inline-truncate",
    "inline-lkey",
    "poll-past-end=50",
    "overrun-silent",
    "sq-overwrite",
    "rq-overwrite",
    "srq-overwrite",
    "bad-wr",
    "rnr-gives-up",
    "rnr-no-resend",
    "rnr-limit-ignored",
    "retry-limit-ignored",
    "retry-7-forever",
    "no-flush",
    "no-flush-unsignalled",
    "no-flush-late",
    "double-event",
    "unarmed-event",
    "solicited-missed",
    "solicited-error-missed",
    "channel-blocks",
    "destroy-unacked",
    "loss=1",
    "retransmit=100",
    // This strikes the first trial of a path, and the next pair of GIDs is taken.
    "error-completion=21",
];

#[track_caller]
pub(crate) fn effect(fault: &str) -> Effect {
    let warns = |roles, words| Effect::new(0, roles, words);
    let cannot_start = |words| Effect::new(3, ALL, words);
    let breaks = |roles, words| Effect::new(4, roles, words);
    match fault {
        _ if HARMLESS.contains(&fault) => Effect::NONE,

        "no-kernel" => cannot_start(&["no RDMA support"]),
        "no-device" => cannot_start(&["no RDMA device"]),
        "no-node" => cannot_start(&["/dev/infiniband/uverbs"]),
        "no-provider" => cannot_start(&["no provider"]),
        "no-sm" => cannot_start(&["no active port"]),
        "dead-gid=0-" | "port-down" | "cable-cut" => cannot_start(&["no pair of GIDs"]),
        "device-fatal" => cannot_start(&["Input/output error"]),
        // It strikes a trial of the path, and another trial may take that one's place.
        "qp-fatal" => Effect::new(3, &[], &["choosing a path"]).possibly(ALL),
        "drop-large=1024" => cannot_start(&["MTU that works is 1024"]),

        "pcie-slow" | "pcie-uplink-slow" => warns(ALL, &["PCIe link"]),
        // Verified messages never go through the extended calls.
        "wr-list-error" | "wr-list-stall" => {
            warns(&[], &["--post-calls classic"]).possibly(&[Sender, Reader])
        }
        "async-event=99" => warns(ALL, &["unknown type 99"]),
        "inline-refuse=65-" | "inline-hang=65-" | "inline-error=65-" | "inline-corrupt=65-"
        | "inline-late=1-" => warns(INLINERS, &["falling back to -I"]),

        "flip-bit=100" => {
            Effect::new(1, &[Sender, PingClient, PingServer, Target], &["did not verify"])
        }

        "poll-full=50" => breaks(&[PingServer], &["completion"]).possibly(POLLERS),
        "poll-excess=50" => breaks(LATENCY, &["ibv_poll_cq returned"]).possibly(POLLERS),
        "poll-negative" => breaks(LATENCY, &["ibv_poll_cq failed"]).possibly(ALL),
        "poll-blocks" => breaks(LATENCY, &["has not returned", "stalled"]).possibly(ALL),
        "lose-completion=300" => breaks(SIGNALLED, &["was lost", "stalled"]),
        "repeat-completion=300" => breaks(SIGNALLED, &["repeated a completion", "overran"]),
        "reorder-completion=10" => breaks(&[Receiver], &["out of order"]).possibly(POLLERS),
        "wrong-id=300" => breaks(SIGNALLED, &["unknown completion"]),
        "wrong-length=300" => {
            breaks(&[Receiver, PingServer], &["bytes arrived where"]).possibly(&[PingClient])
        }
        // A receiver that falls behind for a moment fills more than half of its queue.
        "cq-small" => breaks(&[], &["overran"]).possibly(&[Receiver, PingClient, PingServer]),
        "queue-clamp" => breaks(ALL, &["smaller than it was asked", "ibv_post_recv failed"]),
        "queue-short" => breaks(&[Sender, Reader, Receiver], &["Cannot allocate memory"])
            .possibly(&[PingClient, PingServer]),
        "unsignalled-completes" => {
            breaks(&[Sender, Reader], &["unknown completion"]).possibly(&[PingServer])
        }
        "slots-leak" => {
            breaks(&[Sender, Reader], &["ibv_post_send failed"]).possibly(&[PingServer])
        }
        "ack-ignored" => breaks(&[], &["ibv_destroy_cq has not returned"]).possibly(POLLERS),
        "lose-event=1" => breaks(LATENCY, &["stalled"]).possibly(POLLERS),

        // A receiver of verified WRITEs posts credits.
        "fail=post_send:ENOMEM@50" => {
            breaks(POSTERS, &["ibv_post_send failed"]).possibly(&[Receiver])
        }
        "hang=post_send@50" => breaks(POSTERS, &["stalled"]).possibly(&[Receiver]),
        "error-completion=21@50" => breaks(POSTERS, &["IBV_WC_GENERAL_ERR"]).possibly(&[Receiver]),
        "fail=poll_cq:EIO@50" => breaks(POLLERS, &["ibv_poll_cq failed"]),
        "crash=poll_cq@50" => breaks(POLLERS, &["is gone"]),
        "port-down@50" => breaks(ALL, &["IBV_EVENT_PORT_ERR"]),
        "device-fatal@50" => breaks(ALL, &["IBV_EVENT_DEVICE_FATAL"]),
        "qp-fatal@50" => breaks(ALL, &["IBV_EVENT_QP_FATAL"]),
        "cable-cut@50" => breaks(ALL, &["IBV_WC_RETRY_EXC_ERR", "stalled"]),

        _ => panic!(
            "tests/sim/README.md lists the fault '{fault}', but nothing says what it must do to a \
             measuring tool. Add it to HARMLESS or to effect() in {}.",
            file!()
        ),
    }
}
