//! The order in which one queue's requests take effect and complete, and the fence.

use common::probe::{Finding, ProbeContext, Probed};
use common::require;
use common::verbs::Transport::Rc;

use super::lists::uneven;
use crate::bench::Bench;
use crate::buffer::PAGE;
use crate::link::Link;
use crate::message::Message;
use crate::mode::{
    CONNECTED, FETCH_ADD, OPERATIONS, Operation, READ, SEND, WRITE, WRITE_IMMEDIATE, both,
};
use crate::plan::{Plan, in_modes, on_bench};
use crate::transfer::{Transfer, finish_all, identify, opposite, start_all};

/// One packet, a few, and enough to keep a device busy while the next request starts.
const SIZES: [u32; 3] = [8, 5000, 24_000];

/// Whatever follows a WRITE finds its bytes in place.
pub(super) fn after_write(context: &ProbeContext) -> Probed {
    in_modes(context, both(CONNECTED), "each request saw the WRITE before it", |plan, sweep| {
        let link = plan.open()?;
        for size in SIZES {
            for operation in plan.operations(&[SEND, WRITE_IMMEDIATE, WRITE, READ, FETCH_ADD])? {
                sweep.case(format_args!("a write of {size} bytes, then a {operation}"), |_| {
                    let write = link.stage(Message::new(WRITE, size));
                    match operation {
                        SEND | WRITE_IMMEDIATE => is_in_place_for(&link, &write, operation),
                        WRITE => is_overwritten(&link, &write),
                        _ => is_fetched(&link, &write, operation),
                    }
                })?;
            }
        }
        Ok(())
    })
}

fn is_in_place_for(link: &Link<'_>, write: &Transfer<'_>, operation: Operation) -> Probed<()> {
    let next = link.stage(Message::new(operation, 8));
    next.post_receive()?;
    link.near.post(&[write.work(), next.work()])?;
    next.arrives()?;
    write.has_landed().map_err(|found| found.under("when the receive had completed"))?;
    write.completes().and_then(|()| next.completes())
}

fn is_overwritten(link: &Link<'_>, write: &Transfer<'_>) -> Probed<()> {
    let tail = write.payload[write.payload.len() - 8..].to_vec();
    let next = Transfer::carrying(&link.near, &link.far, Message::new(WRITE, 8), opposite(&tail));
    let (mut work, last) = (next.work(), link.stage(Message::new(SEND, 8)));
    work.remote = write.remote.remote_at(write.payload.len() - 8);
    last.post_receive()?;
    link.near.post(&[write.work(), work, last.work()])?;
    write.completes().and_then(|()| next.completes()).and_then(|()| last.finish())?;
    match write.remote.holds(write.payload.len() - 8, &next.payload) {
        // RFC 5040 leaves the order of placement open.
        Err(found) if link.near.context.is_iwarp() => Err(Finding::note(found.detail)),
        outcome => outcome,
    }
}

/// Fetches the last word of the WRITE.
fn is_fetched(link: &Link<'_>, write: &Transfer<'_>, operation: Operation) -> Probed<()> {
    let (next, last) = (link.stage(Message::new(operation, 8)), write.payload.len() - 8);
    let mut work = next.work();
    work.remote = write.remote.remote_at(last);
    link.near.post(&[write.work(), work])?;
    write.completes().and_then(|()| next.completes())?;
    next.local.holds(0, &write.payload[last..])
}

/// The far end can finish a later request first, but the completions must keep their order.
pub(super) fn after_read(context: &ProbeContext) -> Probed {
    const ROUNDS: u32 = 3;
    /// A software device that shares one processor could finish a shorter READ before it went on.
    const LONG: u32 = 1 << 20;
    /// Even then its scheduler hides the fault in about half of the rounds.
    const LONG_ROUNDS: u32 = 24;
    let claim = "no request completed before a READ or an atomic that was posted before it";
    let bench = Bench::new(context, LONG as usize + 16 * PAGE)?;
    on_bench(&bench, both(&[Rc]), claim, |plan, sweep| {
        let link = plan.open()?;
        let mut cases = Vec::new();
        for fetch in plan.operations(&[READ, FETCH_ADD])? {
            let first = Message::new(fetch, SIZES[2]);
            cases
                .extend(plan.operations(OPERATIONS)?.into_iter().map(|then| (first.clone(), then)));
        }
        if !plan.mode.is_extended {
            cases.push((Message::new(READ, plan.at_most(READ, LONG)), SEND));
        }
        for (first, then) in cases {
            let rounds = if first.size() > SIZES[2] { LONG_ROUNDS } else { ROUNDS };
            let messages = [first, Message::new(then, 8)];
            sweep.case(format_args!("{}, then {}", messages[0], messages[1]), |_| {
                (0..rounds).try_for_each(|_| complete_in_order(&link, &messages))
            })?;
        }
        Ok(())
    })
}

fn complete_in_order(link: &Link<'_>, messages: &[Message; 2]) -> Probed<()> {
    let transfers = link.stage_all(messages);
    start_all(&transfers)?;
    let limit = link.near.context.timeout;
    let first = link.near.sent.next(limit)?;
    let first = first.ok_or_else(|| Finding::fail(format!("no completion in {limit:?}")))?;
    require!(first.id() != transfers[1].id, "the second completed first");
    identify(&first, "the first completion", transfers[0].id, &link.near)?;
    transfers[0].has_landed()?;
    transfers[1].finish()
}

/// A fenced request starts only when the READs and atomics before it are over. So it can send on
/// what they have fetched, or overwrite what they have read.
pub(super) fn fence(context: &ProbeContext) -> Probed {
    let claim = "a fenced request waited for every READ and atomic before it";
    in_modes(context, both(&[Rc]), claim, |plan, sweep| {
        let link = plan.open()?;
        let mut fetches = SIZES.map(|size| Message::new(READ, size)).to_vec();
        fetches.extend(plan.has(FETCH_ADD).then(|| Message::new(FETCH_ADD, 8)));
        for fetch in fetches {
            for count in [1, 2] {
                for operation in [SEND, WRITE] {
                    let case =
                        format!("{count} of {fetch}, then a fenced {operation} of the result");
                    sweep
                        .case(case, |_| passes_on(&link, &vec![fetch.clone(); count], operation))?;
                }
            }
            if fetch.operation == READ {
                let case = format!("{fetch}, then a fenced write over its source");
                sweep.case(case, |_| reads_the_old_bytes(&link, fetch))?;
            }
        }
        Ok(())
    })
}

fn passes_on(link: &Link<'_>, fetches: &[Message], operation: Operation) -> Probed<()> {
    let fetches = link.stage_all(fetches);
    let last = &fetches[fetches.len() - 1];
    let message = Message { fenced: true, ..Message::new(operation, last.message.size()) };
    let fenced = Transfer::carrying(&link.near, &link.far, message, last.payload.clone());
    let mut work: Vec<_> = fetches.iter().chain([&fenced]).map(Transfer::work).collect();
    work[fetches.len()].spans = last.local.spans();
    fenced.post_receive()?;
    link.near.post(&work)?;
    finish_all(&fetches)?;
    fenced.finish()
}

fn reads_the_old_bytes(link: &Link<'_>, read: Message) -> Probed<()> {
    let read = link.stage(read);
    let write = link.stage(Message { fenced: true, ..Message::new(WRITE, 8) });
    let mut work = write.work();
    work.remote = read.remote.remote_at(read.payload.len() - 8);
    link.near.post(&[read.work(), work])?;
    read.completes().and_then(|()| write.completes())?;
    link.still_works()?;
    read.local.holds(0, &read.payload)
}

/// The flag is valid on any request of an RC queue pair, and with nothing to wait for.
pub(super) fn fenced_fetch(context: &ProbeContext) -> Probed {
    let claim = "a fenced READ or atomic was carried out, alone and after another";
    in_modes(context, both(&[Rc]), claim, |plan, sweep| {
        let link = plan.open()?;
        for operation in plan.operations(&OPERATIONS[4..])? {
            let fenced = Message { fenced: true, ..Message::new(operation, 100) };
            link.sweep(sweep, [fenced.clone()])?;
            sweep.case("after a read", |_| link.carry_all(&[Message::new(READ, 5000), fenced]))?;
        }
        Ok(())
    })
}

/// The same pseudo-random traffic in every run: all operations and flags, in both directions at once.
pub(super) fn mixed(context: &ProbeContext) -> Probed {
    const ROUNDS: u32 = 12;
    const EACH_WAY: usize = 10;
    let claim = "a mixture of all operations in both directions arrived whole and in order";
    in_modes(context, both(CONNECTED), claim, |plan, sweep| {
        let plan = Plan { depth: 16, sges: 4, inline: 32, ..plan }.with_small_packets();
        let (link, mut random) = (plan.open()?, fastrand::Rng::with_seed(1));
        for round in 1..=ROUNDS {
            let mut some = || -> Probed<Vec<_>> {
                (1..=EACH_WAY)
                    .map(|at| any_message(&plan, &link, &mut random, at == EACH_WAY))
                    .collect()
            };
            let forward = link.stage_all(&some()?);
            let back: Vec<_> =
                some()?.into_iter().map(|message| link.stage_back(message)).collect();
            sweep.case(format_args!("round {round}"), |_| {
                start_all(&forward).and_then(|()| start_all(&back))?;
                finish_all(&forward).and_then(|()| finish_all(&back))
            })?;
        }
        Ok(())
    })
}

/// The last of a list is signalled, which frees the slots of the rest.
fn any_message(
    plan: &Plan<'_>,
    link: &Link<'_>,
    random: &mut fastrand::Rng,
    is_last: bool,
) -> Probed<Message> {
    let operations = plan.operations(OPERATIONS)?;
    let operation = operations[random.usize(..operations.len())];
    let (count, size) = (random.u32(1..=plan.longest_list(operation)), 1 << random.u32(3..11));
    let size = random.u32(size / 2..size);
    let mut message = match count {
        _ if count == 1 || operation.is_atomic() => Message::new(operation, size),
        _ if plan.mode.is_extended => {
            Message::gathered(operation, vec![size / count; count as usize])
        }
        _ => Message::gathered(operation, uneven(count, 2 * size)),
    };
    let room = link.near.qp.granted().inline.min(link.far.qp.granted().inline);
    message.inline = !operation.fetches() && count == 1 && size <= room && random.bool();
    message.fenced = plan.mode.is_reliable() && !operation.fetches() && random.u32(..4) == 0;
    message.solicited = operation.needs_receive() && random.bool();
    message.signalled = is_last || random.bool();
    Ok(message)
}
