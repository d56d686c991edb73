//! Fetch-and-add and compare-and-swap: their arithmetic, their alignment, and that they are atomic.

use common::probe::{ProbeContext, Probed};
use common::require;
use common::verbs::CompletionStatus;
use common::verbs::Transport::Rc;

use super::fields::bit_patterns;
use crate::buffer::{Buffer, PAGE};
use crate::link::Link;
use crate::message::Message;
use crate::mode::{ATOMICS, COMPARE_SWAP, FETCH_ADD, Operation, both};
use crate::plan::{Plan, in_modes};
use crate::transfer::Transfer;

/// Its bytes all differ, so that any change of their order shows.
const MIXED: u64 = 0x0123_4567_89ab_cdef;

fn atomic(operation: Operation, words: [u64; 3]) -> Message {
    Message { words: Some(words), ..Message::new(operation, 8) }
}

pub(super) fn fetch_add(context: &ProbeContext) -> Probed {
    let claim = "every bit was added, every carry was made, and the old value came back";
    in_modes(context, both(&[Rc]), claim, |plan, sweep| {
        plan.operations(&[FETCH_ADD])?;
        let link = plan.open()?;
        let add = |found, added| atomic(FETCH_ADD, [found, added, 0]);
        link.sweep(sweep, bit_patterns(64).map(|added| add(0, added)))?;
        link.sweep(sweep, (0..64).map(|bit| add(u64::MAX >> (63 - bit), 1)))?;
        link.sweep(sweep, [add(MIXED, 0), add(MIXED, MIXED), add(MIXED, MIXED.wrapping_neg())])?;
        let at = |offset| Message { in_page: Some([offset; 2]), ..Message::new(FETCH_ADD, 8) };
        link.sweep(sweep, [0, 8, 56, 2048, PAGE - 8].map(at))
    })
}

pub(super) fn compare_swap(context: &ProbeContext) -> Probed {
    let claim = "every bit was compared and swapped, and the old value came back";
    in_modes(context, both(&[Rc]), claim, |plan, sweep| {
        plan.operations(&[COMPARE_SWAP])?;
        let link = plan.open()?;
        let swap = |found, compared, new| atomic(COMPARE_SWAP, [found, compared, new]);
        link.sweep(sweep, bit_patterns(64).map(|value| swap(!value, !value, value)))?;
        link.sweep(sweep, (0..64).map(|bit| swap(MIXED, MIXED ^ 1 << bit, !MIXED)))?;
        link.sweep(sweep, [swap(MIXED, MIXED.swap_bytes(), 0), swap(1, 2, 1), swap(0, u64::MAX, 5)])
    })
}

pub(super) fn alignment(context: &ProbeContext) -> Probed {
    let claim = "an atomic at an unaligned address was refused or failed, and changed nothing";
    in_modes(context, both(&[Rc]), claim, |plan, sweep| {
        let operations = plan.operations(ATOMICS)?;
        let link = plan.open()?;
        for skew in 1..8 {
            for &operation in &operations {
                let message =
                    Message { in_page: Some([0, 64 + skew]), ..Message::new(operation, 8) };
                sweep.case(message.to_string(), |_| {
                    let transfer = link.stage(message);
                    if transfer.post().is_ok() {
                        let status = transfer.completion()?.status();
                        require!(status != CompletionStatus::SUCCESS, "it completed with {status}");
                        link.reconnect()?;
                    }
                    transfer.remote.is_untouched()
                })?;
            }
        }
        Ok(())
    })
}

/// Posts `each` atomics on every link, all at `word`, and gives what they found.
fn race(
    links: &[Link<'_>],
    word: &Buffer<'_>,
    each: usize,
    message: impl Fn(usize) -> Message,
) -> Probed<Vec<u64>> {
    let stage = |(index, link)| Link::stage_all(link, &vec![message(index); each]);
    let batches: Vec<_> = links.iter().enumerate().map(stage).collect();
    for batch in &batches {
        let mut work: Vec<_> = batch.iter().map(Transfer::work).collect();
        work.iter_mut().for_each(|work| work.remote = word.remote());
        batch[0].from.post(&work)?;
    }
    let found = |transfer: &Transfer<'_>| transfer.completes().map(|()| transfer.local.word());
    batches.iter().flatten().map(found).collect()
}

pub(super) fn contention(context: &ProbeContext) -> Probed {
    const PAIRS: usize = 4;
    const EACH: usize = 16;
    const ROUNDS: u64 = 4;
    /// The count passes 2^32 on its way.
    const START: u64 = (1 << 32) - 100;
    let claim = "atomics from several queue pairs on one word took effect one at a time";
    in_modes(context, both(&[Rc]), claim, |plan, sweep| {
        plan.operations(ATOMICS)?;
        let plan = Plan { reads: EACH as u32, ..plan };
        let links = (0..PAIRS).map(|_| plan.open()).collect::<Probed<Vec<_>>>()?;
        let fresh =
            |value: u64| links[0].far.arena.buffer("word", &[8], None, value.to_ne_bytes().into());
        for round in 0..ROUNDS {
            let (count, first) = ((PAIRS * EACH) as u64, START + round * 40);
            sweep.case(format_args!("{count} fetch-adds of 1 from {PAIRS} queue pairs"), |_| {
                let word = fresh(first);
                let mut found = race(&links, &word, EACH, |_| atomic(FETCH_ADD, [0, 1, 0]))?;
                word.holds_word(first + count)?;
                found.sort_unstable();
                let is_each_once = found.into_iter().eq(first..first + count);
                require!(is_each_once, "they did not each find a value of their own");
                Ok(())
            })?;
            sweep.case(format_args!("a compare-swap from each of {PAIRS} queue pairs"), |_| {
                let (word, claim_by) = (fresh(first), |index: usize| MIXED + index as u64);
                let found =
                    race(&links, &word, 1, |it| atomic(COMPARE_SWAP, [0, first, claim_by(it)]))?;
                let winners: Vec<_> = (0..PAIRS).filter(|&index| found[index] == first).collect();
                require!(winners.len() == 1, "{} of them won; expected 1", winners.len());
                word.holds_word(claim_by(winners[0]))
            })?;
        }
        Ok(())
    })
}
