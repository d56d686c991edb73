//! Gather and scatter lists of every length, with uneven and empty entries.

use common::probe::{Finding, ProbeContext, Probed, Sweep};

use crate::link::Link;
use crate::message::Message;
use crate::mode::{EVERY, Mode, READ, SEND, WRITE, both, classic, extended};
use crate::plan::{Plan, in_modes};

const CLAIM: &str = "every byte came from its entry and went to its entry";
/// No device is known to have more, and a sweep is the square of it.
const LONGEST: u32 = 64;
/// Entries of these lengths end before, on and after the ends of small packets, and span several.
const UNEVEN: [u32; 11] = [1, 255, 3, 256, 14, 700, 2, 61, 257, 8, 130];

/// `count` lengths, which together are at most `room` bytes.
pub(super) fn uneven(count: u32, room: u32) -> Vec<u32> {
    let all = UNEVEN.iter().cycle().skip(count as usize).take(count as usize);
    let lengths: Vec<u32> = all.copied().collect();
    let excess = lengths.iter().sum::<u32>().div_ceil(room.saturating_sub(count).max(1));
    lengths.into_iter().map(|length| length.div_ceil(excess)).collect()
}

/// The lists of `count` entries in which the first, the last, and every other one is empty.
fn with_gaps(count: u32, room: u32) -> Vec<Vec<u32>> {
    let tests: [&dyn Fn(u32) -> bool; 4] =
        [&|at| at == 0, &|at| at == count - 1, &|at| at % 2 == 1, &|at| at != count / 2];
    let with = |is_empty: &dyn Fn(u32) -> bool| {
        let numbered = (0..).zip(uneven(count, room));
        numbered.map(|(at, length)| if is_empty(at) { 0 } else { length }).collect()
    };
    tests.map(with).to_vec()
}

fn has_inner_gap(list: &[u32]) -> bool {
    list.windows(2).any(|two| two[0] == 0 && two[1] > 0)
}

/// Some lengths of list, where every one would add nothing.
fn some_counts(most: u32) -> impl Iterator<Item = u32> {
    (2..=most).filter(move |&count| count <= 4 || count == most)
}

fn with_long_lists(
    context: &ProbeContext,
    modes: Vec<Mode>,
    cases: impl Fn(&Plan<'_>, &Link<'_>, &mut Sweep) -> Probed<()>,
) -> Probed {
    in_modes(context, modes, CLAIM, |plan, sweep| {
        let mut plan = Plan { sges: LONGEST.min(plan.limit(|limits| limits.sges)), ..plan };
        // A descriptor has room for fewer entries beside some headers than the device's limit.
        while plan.sges > 1 && plan.unconnected().is_err() {
            plan.sges -= 1;
        }
        let plan = plan.with_small_packets();
        cases(&plan, &plan.open()?, sweep)
    })
}

/// Sweeps the lists that `lists` gives for an operation's longest list and longest message.
fn gathering(
    (plan, link): (&Plan<'_>, &Link<'_>),
    sweep: &mut Sweep,
    lists: impl Fn(u32, u32) -> Vec<Vec<u32>>,
) -> Probed<()> {
    for operation in plan.operations(&[SEND, WRITE, READ])? {
        let mut lists = lists(plan.longest_list(operation), plan.at_most(operation, 8192));
        if plan.context().is_iwarp() && lists.iter().any(|list| has_inner_gap(list)) {
            let why =
                "an empty entry before data, on which Linux's software iWARP crashes the kernel";
            sweep.case("", |_| Err(Finding::skip(why)))?;
            lists.retain(|list| !has_inner_gap(list));
        }
        link.sweep(sweep, lists.into_iter().map(|list| Message::gathered(operation, list)))?;
    }
    Ok(())
}

pub(super) fn gather(context: &ProbeContext) -> Probed {
    with_long_lists(context, both(EVERY), |plan, link, sweep| {
        gathering((plan, link), sweep, |most, room| {
            // The extended calls' uneven lists have a probe of their own.
            let list = |count: u32| match plan.mode.is_extended {
                true => vec![(count + 100).min(room / count); count as usize],
                false => uneven(count, room),
            };
            (1..=most).map(list).collect()
        })
    })
}

pub(super) fn gather_extended(context: &ProbeContext) -> Probed {
    with_long_lists(context, extended(EVERY), |plan, link, sweep| {
        gathering((plan, link), sweep, |most, room| {
            let gapped = some_counts(most).flat_map(|count| with_gaps(count, room));
            (2..=most).map(|count| uneven(count, room)).chain(gapped).collect()
        })
    })
}

/// A SEND that fills these entries, but for `spare` bytes.
pub(super) fn filling(plan: &Plan<'_>, mut lengths: Vec<u32>, spare: u32) -> Message {
    let size = lengths.iter().sum::<u32>();
    // UD's header then ends inside an entry, or between two.
    if let Some(last) = lengths.iter_mut().rfind(|length| **length > 0) {
        *last += plan.mode.header();
    }
    Message::new(SEND, size.saturating_sub(spare).max(1)).received_in(lengths)
}

pub(super) fn scatter(context: &ProbeContext) -> Probed {
    with_long_lists(context, classic(EVERY), |plan, link, sweep| {
        let (most, room) = (plan.longest_list(SEND), plan.at_most(SEND, 8192));
        for count in 1..=most {
            let lengths = uneven(count, room);
            let half = lengths.iter().sum::<u32>() / 2;
            link.sweep(sweep, [0, half].map(|spare| filling(plan, lengths.clone(), spare)))?;
        }
        let header = plan.mode.header();
        if header > 0 && most > 1 {
            let split =
                |first| Message::new(SEND, 50).received_in(vec![first, header + 50 - first]);
            link.sweep(sweep, [20, header - 1, header, header + 1].map(split))?;
        }
        Ok(())
    })
}

pub(super) fn empty_entries(context: &ProbeContext) -> Probed {
    with_long_lists(context, classic(EVERY), |plan, link, sweep| {
        let gapped = |most, room| -> Vec<_> {
            some_counts(most).flat_map(|count| with_gaps(count, room)).collect()
        };
        gathering((plan, link), sweep, gapped)?;
        let lists = gapped(plan.longest_list(SEND), plan.at_most(SEND, 8192));
        link.sweep(sweep, lists.into_iter().map(|lengths| filling(plan, lengths, 0)))
    })
}

/// A list that is longer than was granted is refused, or else works.
pub(super) fn too_long(context: &ProbeContext) -> Probed {
    let claim = "a list with one entry too many was refused, and had no effect";
    in_modes(context, both(EVERY), claim, |plan, sweep| {
        for sges in [1, 2] {
            let link = Plan { sges, ..plan.clone() }.open()?;
            let sends = vec![9; link.near.qp.granted().send_sges as usize + 1];
            let receives = vec![9; link.far.qp.granted_receive_sges() as usize + 1];
            for message in [Message::gathered(SEND, sends), filling(&plan, receives, 0)] {
                sweep.case(message.to_string(), |_| refused_or_carried(&link, message))?;
            }
        }
        Ok(())
    })
}

fn refused_or_carried(link: &Link<'_>, message: Message) -> Probed<()> {
    let transfer = link.stage(message);
    if transfer.post_receive().is_err() {
        return link.still_works();
    }
    if transfer.post().is_ok() {
        transfer.finish().map_err(|found| found.under("it was accepted"))?;
        return Err(Finding::note("it was accepted, and worked"));
    }
    let mut next = link.stage(Message::new(SEND, 7));
    next.receive = transfer.receive;
    next.post().and_then(|()| next.finish()).map_err(|found| found.under("after the refusal"))
}
