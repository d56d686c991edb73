//! What only UD has: the header before the payload, Q_Keys, an address for each message, and the MTU.

use std::net::{Ipv4Addr, Ipv6Addr};

use common::probe::{Finding, ProbeContext, Probed, SETTLE};
use common::require;
use common::verbs::Transport::Ud;
use common::verbs::{Attribute, CompletionStatus, GidKind, UD_HEADER};

use crate::end::End;
use crate::link::Link;
use crate::message::Message;
use crate::mode::{SEND, SEND_IMMEDIATE, both};
use crate::plan::{FAR, NEAR, Plan, in_modes};
use crate::rules::WAY_UP;
use crate::transfer::{Transfer, finish_all, start_all};

/// `IBV_WC_GRH`.
const HAS_HEADER: u32 = 1;
/// In a request's Q_Key, this bit asks for the queue pair's own.
const OWN_QKEY: u32 = 1 << 31;

/// What the 40 bytes say, in either of their forms.
struct Header {
    source: Ipv6Addr,
    destination: Ipv6Addr,
    class: u8,
    /// The bytes of the message, going by the header's length.
    payload: i32,
}

impl Header {
    /// A UDP header, the two transport headers of a datagram, and the checksum.
    const UDP: i32 = 8;
    const TRANSPORT: i32 = 12 + 8 + 4;

    fn read(bytes: &[u8], is_ipv4: bool) -> Probed<Self> {
        let length = |at: usize| i32::from(u16::from_be_bytes([bytes[at], bytes[at + 1]]));
        let (version, due) = if is_ipv4 { (bytes[20] >> 4, 4) } else { (bytes[0] >> 4, 6) };
        require!(version == due, "the header's version is {version}; expected {due}");
        if is_ipv4 {
            let address = |at: usize| {
                Ipv4Addr::from(std::array::from_fn::<_, 4, _>(|it| bytes[at + it])).to_ipv6_mapped()
            };
            let payload = length(22) - 20 - Self::UDP - Self::TRANSPORT;
            return Ok(Self {
                source: address(32),
                destination: address(36),
                class: bytes[21],
                payload,
            });
        }
        let address =
            |at: usize| Ipv6Addr::from(std::array::from_fn::<_, 16, _>(|it| bytes[at + it]));
        let payload = length(4) - Self::TRANSPORT - if bytes[6] == 17 { Self::UDP } else { 0 };
        let class = bytes[0] << 4 | bytes[1] >> 4;
        Ok(Self { source: address(8), destination: address(24), class, payload })
    }
}

pub(super) fn header(context: &ProbeContext) -> Probed {
    let claim = "the header gave both addresses, the traffic class and the length";
    in_modes(context, both(&[Ud]), claim, |plan, sweep| {
        if context.has_srd() {
            return Err(Finding::skip("the device has no global header"));
        }
        let mut link = plan.open()?;
        for (class, size) in [(0, 8), (0xa8, 200), (0x54, plan.mtu)] {
            link.near.set(Attribute::TrafficClass, class);
            link.near.values.borrow_mut().route_to(context.gid(), context.far().source_gid());
            link.near.handle = Some(link.near.values.borrow().address_handle(&context.domain)?);
            sweep.case(format_args!("{size} bytes in traffic class {class:#x}"), |_| {
                has_its_header(&link, size, class as u8)
            })?;
        }
        Ok(())
    })
}

fn has_its_header(link: &Link<'_>, size: u32, class: u8) -> Probed<()> {
    let (context, transfer) = (link.near.context, link.stage(Message::new(SEND, size)));
    transfer.start().and_then(|()| transfer.completes())?;
    let entry = transfer.receive_completion()?;
    transfer.is_announced_by(&entry).and_then(|()| transfer.has_landed())?;
    require!(entry.flags() & HAS_HEADER != 0, "the receive's completion lacks IBV_WC_GRH");
    let (source, destination) = (context.source_gid(), context.far().source_gid());
    let is_ipv4 = context.gid().kind == GidKind::RoceV2 && source.to_ipv4_mapped().is_some();
    let header = Header::read(&transfer.receive.buffer.read()[..UD_HEADER as usize], is_ipv4)?;
    require!(
        header.source == source,
        "the header's source is {}; expected {source}",
        header.source
    );
    let found = header.destination;
    require!(found == destination, "the header's destination is {found}; expected {destination}");
    let found = header.payload;
    require!(found == size as i32, "the header's length is that of {found} bytes");
    // The two low bits are for congestion, and a switch may rewrite the rest.
    let (found, is_kept) = (header.class, header.class >> 2 == class >> 2);
    require!(is_kept || context.has_peer(), "the header's traffic class is {found:#x}");
    if is_kept { Ok(()) } else { Err(Finding::note(format!("it arrived in class {found:#x}"))) }
}

/// A wrong message is followed by a right one, which must be what the receive gets.
fn is_passed_over(link: &Link<'_>, wrong: Message) -> Probed<()> {
    let (wrong, right) = (link.stage(wrong), link.stage(Message::new(SEND, 20)));
    right.post_receive()?;
    wrong.post().and_then(|()| wrong.completes())?;
    right.post().and_then(|()| right.completes())?;
    let entry = right.receive_completion()?;
    require!(entry.bytes() != UD_HEADER + wrong.message.size(), "it was delivered");
    right.is_announced_by(&entry).and_then(|()| right.has_landed())
}

pub(super) fn qkey(context: &ProbeContext) -> Probed {
    let claim = "a datagram arrived only if every bit of its Q_Key was the receiver's";
    in_modes(context, both(&[Ud]), claim, |plan, sweep| {
        let link = plan.open()?;
        let (first, with) = (link.far.get(Attribute::Qkey), |qkey| Message {
            qkey: Some(qkey),
            ..Message::new(SEND, 8)
        });
        for bit in 0..31 {
            let wrong = with(first ^ 1 << bit);
            sweep.case(format!("{wrong} to {first:#x}"), |_| is_passed_over(&link, wrong))?;
        }
        // The sender keeps its first Q_Key, which must play no part.
        for new in [0x7fff_ffff, 0x5555_5555, 1] {
            sweep.case(format_args!("the receiver's changed to {new:#x} in RTS"), |_| {
                link.far.set(Attribute::Qkey, new);
                link.far.change(None, &[Attribute::Qkey])?;
                link.carry(with(new))?;
                is_passed_over(&link, with(first)).map_err(|found| found.under("the old one"))
            })?;
        }
        Ok(())
    })
}

pub(super) fn own_qkey(context: &ProbeContext) -> Probed {
    let claim = "a Q_Key with its top bit set stood for the sender's own";
    in_modes(context, both(&[Ud]), claim, |plan, sweep| {
        if context.has_srd() {
            return Err(Finding::skip("the rule is InfiniBand's, and this device is not"));
        }
        let link = plan.open()?;
        for qkey in [OWN_QKEY, u32::MAX] {
            let message = Message { qkey: Some(qkey), ..Message::new(SEND, 8) };
            // The next datagram shows at once that this one is not coming.
            let transfers =
                link.stage_all(&[message.clone().received_in(vec![100]), Message::new(SEND, 9)]);
            sweep.case(message, |_| {
                transfers.iter().try_for_each(Transfer::start)?;
                transfers.iter().try_for_each(Transfer::completes)?;
                let first = transfers[0].receive_completion()?.bytes();
                if first != UD_HEADER + 8 && link.far.received.next(5 * SETTLE)?.is_none() {
                    link.near.bench.has_lost_a_message.set(true);
                    require!(false, "it did not arrive, and the next datagram did");
                }
                if first == UD_HEADER + 8 { transfers[1].arrives() } else { Ok(()) }
            })?;
        }
        Ok(())
    })
}

/// The specification has such a send complete without an error, and adapters commonly fail it.
pub(super) fn oversize(context: &ProbeContext) -> Probed {
    in_modes(context, both(&[Ud]), "no part of a datagram beyond the MTU arrived", |plan, sweep| {
        let mtu = context.port.attributes.mtu;
        for size in [mtu + 1, 2 * mtu] {
            let message = Message::new(SEND, size);
            sweep.case(message.to_string(), |_| {
                let link = plan.open()?;
                let transfer = link.stage(message);
                transfer.post_receive()?;
                let is_sent = transfer.post().is_ok()
                    && transfer.completion()?.status() == CompletionStatus::SUCCESS;
                let Some(entry) = link.far.received.next(SETTLE)? else {
                    let mut next = link.stage(Message::new(SEND, 8));
                    next.receive = transfer.receive;
                    return if is_sent { next.post().and_then(|()| next.finish()) } else { Ok(()) };
                };
                let judged = transfer.is_announced_by(&entry).and_then(|()| transfer.has_landed());
                judged.map_err(|found| found.under("it arrived, but not whole"))?;
                Err(Finding::note("it arrived whole"))
            })?;
        }
        Ok(())
    })
}

fn ready_ends<'a>(plan: &Plan<'a>, side: usize, count: u32) -> Probed<Vec<End<'a>>> {
    let ready = |index| {
        let end = plan.end(side)?;
        end.set(Attribute::Qkey, 0x1000 * (side as u32 + 1) + index);
        end.advance(&WAY_UP[1..]).map(|()| end)
    };
    (0..count).map(ready).collect()
}

/// Each request of a list has its own destination, and each completion names its own source.
pub(super) fn addressing(context: &ProbeContext) -> Probed {
    const ENDS: u32 = 3;
    let claim = "each datagram reached the queue pair that it named, and named its sender";
    in_modes(context, both(&[Ud]), claim, |plan, sweep| {
        let (senders, receivers) = (ready_ends(&plan, NEAR, ENDS)?, ready_ends(&plan, FAR, ENDS)?);
        for operation in [SEND, SEND_IMMEDIATE] {
            for (index, sender) in senders.iter().enumerate() {
                let stage = |to| Transfer::new(sender, to, Message::new(operation, 100));
                let mut transfers: Vec<_> = receivers.iter().map(stage).collect();
                transfers.rotate_left(index);
                sweep.case(format_args!("one list from sender {} to {ENDS}", index + 1), |_| {
                    start_all(&transfers)?;
                    if !context.has_srd() {
                        return finish_all(&transfers);
                    }
                    // EFA keeps no order among the completions of a list.
                    for _ in &transfers {
                        require!(
                            sender.sent.next(context.timeout)?.is_some(),
                            "one did not complete"
                        );
                    }
                    transfers.iter().try_for_each(Transfer::arrives)
                })?;
            }
        }
        Ok(())
    })
}
