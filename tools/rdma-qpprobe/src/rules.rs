//! Which changes of state exist, and the attributes that each needs and allows.
//!
//! The source is ibv_modify_qp(3), and the table that Linux's `ib_modify_qp_is_ok` holds drivers to.
//! Attributes that depend on a capability of the device, such as an alternate path, are left out.

use common::verbs::Attribute::{self, *};
use common::verbs::{QpState, Transport};

/// The address vector, whose fields are all set together.
pub(crate) const PATH: Attribute = PeerLid;

/// One attribute for each bit of the mask.
pub(crate) const SETTABLE: [Attribute; 15] = [
    Access,
    PkeyIndex,
    Port,
    Qkey,
    PATH,
    Mtu,
    PeerQp,
    ReceivePsn,
    ReadsServed,
    RnrTimer,
    SendPsn,
    Timeout,
    RetryCount,
    RnrRetry,
    ReadsIssued,
];

/// The states from RESET to RTS, in order.
pub(crate) const WAY_UP: [QpState; 4] = [QpState::RESET, QpState::INIT, QpState::RTR, QpState::RTS];

pub(crate) fn exists(from: QpState, to: QpState) -> bool {
    matches!(
        (from, to),
        (_, QpState::RESET | QpState::ERR)
            | (QpState::RESET | QpState::INIT, QpState::INIT)
            | (QpState::INIT, QpState::RTR)
            | (QpState::RTR | QpState::RTS | QpState::SQD, QpState::RTS)
            | (QpState::RTS | QpState::SQD, QpState::SQD)
    )
}

fn rights(transport: Transport) -> Attribute {
    if transport == Transport::Ud { Qkey } else { Access }
}

/// What a queue pair needs to enter a state on its way up.
pub(crate) fn needed_for(transport: Transport, to: QpState) -> Vec<Attribute> {
    match (to, transport) {
        (QpState::INIT, _) => vec![PkeyIndex, Port, rights(transport)],
        (QpState::RTR, Transport::Uc) => vec![PATH, Mtu, PeerQp, ReceivePsn],
        (QpState::RTR, Transport::Rc) => vec![PATH, Mtu, PeerQp, ReceivePsn, ReadsServed, RnrTimer],
        (QpState::RTS, Transport::Rc) => vec![SendPsn, Timeout, RetryCount, RnrRetry, ReadsIssued],
        (QpState::RTS, _) => vec![SendPsn],
        _ => Vec::new(),
    }
}

pub(crate) fn needed(transport: Transport, from: QpState, to: QpState) -> Vec<Attribute> {
    let is_step_up = WAY_UP.windows(2).any(|step| step == [from, to]);
    if is_step_up { needed_for(transport, to) } else { Vec::new() }
}

pub(crate) fn optional(transport: Transport, from: QpState, to: QpState) -> Vec<Attribute> {
    match (from, to) {
        (QpState::INIT, QpState::INIT) => vec![PkeyIndex, Port, rights(transport)],
        (QpState::INIT, QpState::RTR) => vec![PkeyIndex, rights(transport)],
        (_, QpState::RTS) if transport == Transport::Rc => vec![Access, RnrTimer],
        (_, QpState::RTS) => vec![rights(transport)],
        _ => Vec::new(),
    }
}

pub(crate) fn forbidden(transport: Transport, from: QpState, to: QpState) -> Vec<Attribute> {
    let allowed = [needed(transport, from, to), optional(transport, from, to)].concat();
    SETTABLE.into_iter().filter(|attribute| !allowed.contains(attribute)).collect()
}

pub(crate) fn name(attribute: Attribute) -> String {
    if attribute == PATH { "ah_attr".into() } else { attribute.to_string() }
}

/// The `enum ibv_mtu` for a number of bytes.
pub(crate) fn mtu_code(bytes: u32) -> u32 {
    bytes.ilog2() - 7
}
