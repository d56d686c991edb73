//! The least that a program can do to stream 64-byte WRITEs: no ledger, no deadline, no peer.
//!
//! It shares no code with the tools, and prints its message count and its millions a second.

mod queue;

use std::process::ExitCode;
use std::ptr::null_mut;
use std::time::Instant;

use queue::{DEPTH, Queue};
use rdma_sys::*;

const USAGE: &str =
    "usage: posting-floor DEVICE PORT GID_INDEX LIST CQ_MOD MESSAGES classic|extended
LIST must divide CQ_MOD, and CQ_MOD both 128 and MESSAGES. The last word picks the poll calls.";

type Result<T> = std::result::Result<T, String>;

fn main() -> ExitCode {
    let words: Vec<String> = std::env::args().skip(1).collect();
    measure(&words).map_or_else(
        |cause| {
            eprintln!("posting-floor: {cause}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

fn number<T: std::str::FromStr>(word: &str) -> Result<T> {
    word.parse().map_err(|_| format!("bad number '{word}'\n{USAGE}"))
}

fn measure(words: &[String]) -> Result<()> {
    let [device, port, gid_index, list, cq_mod, messages, polling] = words else {
        return Err(USAGE.into());
    };
    let (list, cq_mod, messages) = (number(list)?, number(cq_mod)?, number(messages)?);
    let divides = |part: usize, whole: usize| whole.checked_rem(part) == Some(0);
    let known = matches!(polling.as_str(), "classic" | "extended");
    if !(known && divides(list, cq_mod) && divides(cq_mod, DEPTH) && divides(cq_mod, messages)) {
        return Err(USAGE.into());
    }
    let extended = polling == "extended";
    let queue = Queue::open(device, number(port)?, number(gid_index)?, extended)?;
    let (mut silent, mut signalled) = (queue.list(list, false), queue.list(list, true));
    let lists = (silent.as_mut_ptr(), signalled.as_mut_ptr());
    let stream = if extended { stream::<true> } else { stream::<false> };
    let start = Instant::now();
    stream(&queue, lists, cq_mod / list, DEPTH / cq_mod, messages / cq_mod)
        .ok_or("a request was refused, or failed")?;
    println!("{messages} {:.4}", messages as f64 / start.elapsed().as_secs_f64() / 1e6);
    Ok(())
}

/// Posts `batches` of `calls` lists each, the last one signalled, with `room` of them in flight.
#[inline(never)]
fn stream<const EXTENDED: bool>(
    queue: &Queue,
    (silent, signalled): (*mut ibv_send_wr, *mut ibv_send_wr),
    calls: usize,
    room: usize,
    batches: usize,
) -> Option<()> {
    let (qp, cq, mut bad) = (queue.qp, queue.cq, null_mut());
    // SAFETY: the queues and the lists outlive the loop, and zeros are valid completions.
    unsafe {
        let ops = &(*(*qp).context).ops;
        let (post, poll) = (ops.post_send?, ops.poll_cq?);
        let mut completions: [ibv_wc; DEPTH] = std::mem::zeroed();
        let (mut posted, mut completed) = (0, 0);
        while completed < batches {
            while posted < batches.min(completed + room) {
                for _ in 1..calls {
                    (post(qp, silent, &mut bad) == 0).then_some(())?;
                }
                (post(qp, signalled, &mut bad) == 0).then_some(())?;
                posted += 1;
            }
            completed += if EXTENDED {
                poll_extended(cq.cast())?
            } else {
                let count = poll(cq, DEPTH as i32, completions.as_mut_ptr());
                let polled = completions.get(..count as usize)?;
                polled.iter().all(|completion| completion.status == 0).then_some(polled.len())?
            };
        }
    }
    Some(())
}

/// # Safety
/// `cq` must be alive, and have come from `ibv_create_cq_ex`.
#[inline(always)]
unsafe fn poll_extended(cq: *mut ibv_cq_ex) -> Option<usize> {
    // SAFETY: as the caller promises.
    unsafe {
        let (next, mut count) = ((*cq).next_poll?, 0);
        let mut code = (*cq).start_poll?(cq, &mut ibv_poll_cq_attr { comp_mask: 0 });
        while code == 0 && (*cq).status == 0 {
            count += 1;
            code = next(cq);
        }
        if count > 0 {
            (*cq).end_poll?(cq);
        }
        (code == libc::ENOENT).then_some(count)
    }
}
