//! Every operation at the sizes and addresses where cutting it into packets can go wrong.

use common::probe::{Finding, ProbeContext, Probed, Sweep};
use common::verbs::{Attribute, Transport};

use crate::bench::Bench;
use crate::buffer::PAGE;
use crate::link::Link;
use crate::message::Message;
use crate::mode::{BY_HAND, CONNECTED, SEND_IMMEDIATE, WRITE_IMMEDIATE, both, classic};
use crate::mode::{EVERY, Operation, READ, RECEIVED, RELIABLE, SEGMENTED, SEND, SIZED, WRITE};
use crate::plan::{Plan, in_modes, on_bench};
use crate::rules::mtu_code;

const CLAIM: &str = "every byte and every field of the completions was right";

pub(super) fn send(context: &ProbeContext) -> Probed {
    of_every_size(context, SEND)
}

pub(super) fn send_immediate(context: &ProbeContext) -> Probed {
    of_every_size(context, SEND_IMMEDIATE)
}

pub(super) fn write(context: &ProbeContext) -> Probed {
    of_every_size(context, WRITE)
}

pub(super) fn write_immediate(context: &ProbeContext) -> Probed {
    of_every_size(context, WRITE_IMMEDIATE)
}

pub(super) fn read(context: &ProbeContext) -> Probed {
    of_every_size(context, READ)
}

/// Every size that a header or a completion might carry, and those round the powers of two.
fn small_sizes() -> impl Iterator<Item = u32> {
    (1..=66).chain((7..=13).flat_map(|power| (1 << power) - 1..=(1 << power) + 1))
}

/// A message of one to four packets whose last is full, nearly full or nearly empty, with every pad.
fn sizes_round(mtu: u32) -> impl Iterator<Item = u32> {
    (mtu - 4..=mtu + 4).chain((2..=3).flat_map(move |count| count * mtu - 1..=count * mtu + 1))
}

fn of_every_size(context: &ProbeContext, operation: Operation) -> Probed {
    let transports = match operation {
        SEND | SEND_IMMEDIATE => EVERY,
        READ => RELIABLE,
        _ => SEGMENTED,
    };
    in_modes(context, both(transports), CLAIM, |plan, sweep| {
        plan.operations(&[operation])?;
        let link = plan.open()?;
        let longest = plan.at_most(operation, u32::MAX);
        let carry = |sweep: &mut Sweep, sizes: &mut dyn Iterator<Item = u32>| {
            let possible = sizes.filter(|&size| size <= longest);
            link.sweep(sweep, possible.map(|size| Message::new(operation, size)))
        };
        carry(sweep, &mut small_sizes())?;
        if !plan.mode.is_connected() || context.is_iwarp() {
            let edge = longest.min(4 * plan.mtu);
            return carry(sweep, &mut sizes_round(plan.mtu).chain(edge - 1..=edge));
        }
        for mtu in (8..=plan.mtu.ilog2()).map(|power| 1 << power) {
            sweep.case(format_args!("path MTU {mtu}"), |sweep| {
                link.set(Attribute::Mtu, mtu_code(mtu));
                link.reconnect()?;
                carry(sweep, &mut sizes_round(mtu))
            })?;
        }
        Ok(())
    })
}

/// Each follows a queue's worth of longer messages, so that whatever is left in a slot would show.
fn without_bytes(context: &ProbeContext, operations: &[Operation]) -> Probed {
    // Nothing promises that SRD takes an empty list.
    let transports = if operations == [READ] { &[Transport::Rc] } else { BY_HAND };
    in_modes(context, both(transports), CLAIM, |plan, sweep| {
        let operations = plan.operations(operations)?;
        let link = Plan { depth: 4, ..plan }.open()?;
        let filler = vec![Message::new(operations[0], 24); 4];
        for _ in 0..=link.near.qp.granted().sends / 4 {
            link.carry_all(&filler)?;
        }
        for operation in operations {
            let empty = Message::new(operation, 0);
            sweep.case(&empty, |_| {
                let transfer = link.stage(empty.clone());
                transfer.start().and_then(|()| transfer.finish())
            })?;
            let mixed = [Message::new(operation, 5), empty.clone(), empty, Message::new(SEND, 8)];
            sweep.case("among others", |_| link.carry_all(&mixed))?;
        }
        Ok(())
    })
}

pub(super) fn empty(context: &ProbeContext) -> Probed {
    without_bytes(context, &[SEND, SEND_IMMEDIATE, WRITE, WRITE_IMMEDIATE])
}

pub(super) fn empty_read(context: &ProbeContext) -> Probed {
    without_bytes(context, &[READ])
}

pub(super) fn empty_receive(context: &ProbeContext) -> Probed {
    in_modes(context, classic(CONNECTED), CLAIM, |plan, sweep| {
        let link = plan.open()?;
        for operation in plan.operations(RECEIVED)? {
            let size = if operation == WRITE_IMMEDIATE { 100 } else { 0 };
            let transfer = link.stage(Message::new(operation, size).received_in(Vec::new()));
            sweep.case(&transfer.message, |_| {
                transfer.post_receive().map_err(|_| Finding::note("the receive was refused"))?;
                transfer.post().and_then(|()| transfer.finish())
            })?;
        }
        Ok(())
    })
}

/// Beyond 16 bits of length, and beyond the packets that a sender leaves unacknowledged.
pub(super) fn large(context: &ProbeContext) -> Probed {
    const LARGEST: u32 = (1 << 20) + 4099;
    let bench = Bench::new(context, LARGEST as usize + 2 * PAGE)?;
    on_bench(&bench, classic(SEGMENTED), CLAIM, |plan, sweep| {
        let plan = Plan { sges: 3, ..plan };
        let link = plan.open()?;
        // A fabric may drop a long burst, and UC would not send it again.
        let largest = if plan.mode.is_reliable() { LARGEST } else { 0x1_0003 };
        for operation in plan.operations(&[SEND, WRITE, READ])? {
            let sizes = [0xffff, 0x1_0000, 0x1_0001, largest];
            let messages = sizes.map(|size| Message::new(operation, plan.at_most(operation, size)));
            link.sweep(sweep, messages)?;
            if plan.longest_list(operation) == 3 && plan.at_most(operation, largest) == largest {
                let (third, quarter) = (largest / 3, largest / 4);
                let mut gathered = Message::gathered(operation, vec![quarter + 1, 3, third]);
                if operation == SEND {
                    gathered = gathered.received_in(vec![1, third + 2, quarter + 1]);
                }
                link.sweep(sweep, [gathered.clone()])?;
                unsignalled(&link, sweep, gathered)?;
            }
        }
        in_small_packets(&plan, &link, sweep)
    })
}

/// A driver may send from the program's own pages when no completion will give them back.
fn unsignalled(link: &Link<'_>, sweep: &mut Sweep, message: Message) -> Probed<()> {
    if !link.near.mode.is_connected() {
        return Ok(());
    }
    let messages = [Message { signalled: false, ..message }, Message::new(SEND, 8)];
    sweep.case("before a signalled send", |_| link.carry_all(&messages))
}

fn in_small_packets(plan: &Plan<'_>, link: &Link<'_>, sweep: &mut Sweep) -> Probed<()> {
    let mtu = plan.clone().with_small_packets().mtu;
    if mtu == plan.mtu || !plan.mode.is_reliable() {
        return Ok(());
    }
    sweep.case(format_args!("path MTU {mtu}"), |sweep| {
        link.set(Attribute::Mtu, mtu_code(mtu));
        link.reconnect()?;
        link.sweep(
            sweep,
            [SEND, WRITE, READ].map(|operation| Message::new(operation, 300 * mtu + 1)),
        )
    })
}

/// Both buffers at every offset in a word, and across the end of a page at every byte of a word.
pub(super) fn alignment(context: &ProbeContext) -> Probed {
    in_modes(context, classic(EVERY), CLAIM, |plan, sweep| {
        let link = plan.open()?;
        let operations = plan.operations(SIZED)?;
        for operation in operations.into_iter().filter(|operation| !operation.has_immediate) {
            let at = |size, near: usize, far: usize| Message {
                in_page: Some([near % PAGE, far % PAGE]),
                ..Message::new(operation, plan.at_most(operation, size))
            };
            link.sweep(sweep, (0..8).flat_map(|skew| [at(3, skew, 7 - skew), at(61, skew, skew)]))?;
            link.sweep(sweep, (0..=9).map(|back| at(9, PAGE - back, PAGE - 9 + back)))?;
            let whole = [(4096, 0, 0), (4096, 1, 4095), (4097, 0, 4095), (8190, 4095, 1)];
            link.sweep(sweep, whole.map(|(size, near, far)| at(size, near, far)))?;
            for (size, near, far) in whole {
                unsignalled(&link, sweep, at(2 * size, near, far))?;
            }
        }
        Ok(())
    })
}
