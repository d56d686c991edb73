//! The least that a program can do to stream 64-byte WRITEs: no ledger, no deadline, no peer.
//!
//! It shares no code with the tools, and prints its message count and its millions a second.

mod queue;

use std::process::ExitCode;
use std::ptr::null_mut;
use std::time::Instant;

use queue::{DEPTH, MESSAGE, PAGE, Queue, Style};
use rdma_sys::*;

const USAGE: &str = "usage: posting-floor DEVICE PORT GID_INDEX MESSAGES LIST CQ_MOD [KIND...]
LIST is at most 64. It must divide CQ_MOD, and CQ_MOD both 128 and MESSAGES.
Each KIND is extended-post, extended-poll or no-inline.";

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
    let [device, port, gid_index, messages, list, cq_mod, kinds @ ..] = words else {
        return Err(USAGE.into());
    };
    let (list, cq_mod, messages) = (number(list)?, number(cq_mod)?, number(messages)?);
    let divides = |part: usize, whole: usize| whole.checked_rem(part) == Some(0);
    if !(list <= PAGE / MESSAGE
        && divides(list, cq_mod)
        && divides(cq_mod, DEPTH)
        && divides(cq_mod, messages))
    {
        return Err(USAGE.into());
    }
    let mut style = Style { extended_post: false, extended_poll: false, inline: true };
    for kind in kinds {
        match kind.as_str() {
            "extended-post" => style.extended_post = true,
            "extended-poll" => style.extended_poll = true,
            "no-inline" => style.inline = false,
            _ => return Err(USAGE.into()),
        }
    }
    let queue = Queue::open(device, number(port)?, number(gid_index)?, style)?;
    let shape = Shape { calls: cq_mod / list, room: DEPTH / cq_mod, batches: messages / cq_mod };
    let start = Instant::now();
    match style {
        Style { extended_post: false, .. } => stream_classic(&queue, list, shape),
        Style { inline: true, .. } => stream_extended::<true>(&queue, list, shape),
        Style { inline: false, .. } => stream_extended::<false>(&queue, list, shape),
    }
    .ok_or("a request was refused, or failed")?;
    println!("{messages} {:.4}", messages as f64 / start.elapsed().as_secs_f64() / 1e6);
    Ok(())
}

/// There are `batches` of `calls` lists each, the last one signalled, with `room` of them in flight.
#[derive(Clone, Copy)]
struct Shape {
    calls: usize,
    room: usize,
    batches: usize,
}

#[inline(never)]
fn stream_classic(queue: &Queue, list: usize, shape: Shape) -> Option<()> {
    let (mut silent, mut signalled) = (queue.list(list, false), queue.list(list, true));
    let (silent, signalled) = (silent.as_mut_ptr(), signalled.as_mut_ptr());
    let (qp, mut bad) = (queue.qp, null_mut());
    // SAFETY: the queue pair and the lists outlive the loop.
    unsafe {
        let post = (*(*qp).context).ops.post_send?;
        stream(queue, shape, |is_last| post(qp, if is_last { signalled } else { silent }, &mut bad))
    }
}

#[inline(never)]
fn stream_extended<const INLINE: bool>(queue: &Queue, list: usize, shape: Shape) -> Option<()> {
    let ibv_mr { addr, lkey, rkey, .. } = *queue.region;
    let (first, last) = (addr as usize, addr as usize + (list - 1) * MESSAGE);
    // SAFETY: the queue pair was made with these calls, and the addresses are in its region.
    unsafe {
        let qp = ibv_qp_to_qp_ex(queue.qp);
        let write = |address: usize| {
            (*qp).wr_rdma_write.unwrap_unchecked()(qp, rkey, (address + PAGE) as u64);
            if INLINE {
                (*qp).wr_set_inline_data.unwrap_unchecked()(qp, address as *mut _, MESSAGE);
            } else {
                (*qp).wr_set_sge.unwrap_unchecked()(qp, lkey, address as u64, MESSAGE as u32);
            }
        };
        stream(queue, shape, |is_last| {
            (*qp).wr_start.unwrap_unchecked()(qp);
            (*qp).wr_flags = 0;
            let mut address = first;
            while address != last {
                write(address);
                address += MESSAGE;
            }
            if is_last {
                (*qp).wr_flags = ibv_send_flags::IBV_SEND_SIGNALED.0;
            }
            write(last);
            (*qp).wr_complete.unwrap_unchecked()(qp)
        })
    }
}

/// `post` posts one list, and is told whether that is its batch's last.
#[inline(always)]
fn stream(queue: &Queue, shape: Shape, mut post: impl FnMut(bool) -> i32) -> Option<()> {
    // SAFETY: the queues outlive the loop, and zeros are valid completions.
    unsafe {
        let (cq, poll) = (queue.cq, (*(*queue.cq).context).ops.poll_cq?);
        let mut completions: [ibv_wc; DEPTH] = std::mem::zeroed();
        let (mut posted, mut completed) = (0, 0);
        while completed < shape.batches {
            while posted < shape.batches.min(completed + shape.room) {
                for _ in 1..shape.calls {
                    (post(false) == 0).then_some(())?;
                }
                (post(true) == 0).then_some(())?;
                posted += 1;
            }
            completed += if queue.style.extended_poll {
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
